"""Fit generated problems, and count what goes wrong: python -m benchmarks.corpus [--seeds 4] [--ends] [family ...].

Each family's data sets are fitted from three starts and in two systems of units, one at a time and as a batch. The
maxima come from SciPy (corpus_reference.py), and are kept in .corpus_cache, or in $LIKELAB_CORPUS_CACHE.
"""

import argparse
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import likelab as lk
from benchmarks.corpus_families import FAMILIES, Family
from benchmarks.corpus_reference import Reference, reference, refutation

BELOW = 0.5
OTHER_UNITS = (1e3, 1e-4)
FAULTS = ("ok below the maximum", "wrong status", "crash", "batch differs", "refuted end")


class Setting(NamedTuple):
    name: str
    start: np.ndarray
    x_unit: float
    y_unit: float


def settings(family: Family) -> Iterator[Setting]:
    """A typical start, one that is off by factors of up to 3, and ones. Only the last ignores the units."""
    shares = np.array([family.bounds.get(name) == (0, 1) for name in family.ranges])
    rough = family.typical * 3 ** family.generator(2**31).uniform(-1, 1, len(shares))
    other = tuple(unit if scales else 1.0 for unit, scales in zip(OTHER_UNITS, family.scales, strict=True))
    for label, units in {"": (1.0, 1.0), ", other units": other}.items():
        if label and other == (1.0, 1.0):
            return
        scale = family.units(*units)
        for name, start in {"typical": family.typical * scale, "rough": rough * scale, "ones": 1.0}.items():
            yield Setting(name + label, np.where(shares, 0.5, start), *units)


def _judged(family: Family, fit: Any, best: Reference, shift: float) -> Iterator[tuple[str, str]]:
    gap = best.loglik - shift - fit.loglik
    if fit.status == "ok" and gap > BELOW:
        yield "ok below the maximum", f"by {gap:.3g}"
    expected = fit.status == "ok" or (family.corners and fit.status == "non-smooth" and gap <= BELOW)
    if not expected and best.regular and not -np.inf < gap < -1e-3:
        yield "wrong status", f"{fit.status}, {gap:.3g} below a regular maximum"


def _differs(fit: Any, fits: Any, member: int) -> bool:
    """Estimates without a standard error lie anywhere on a ridge, so there the heights are compared."""
    apart = np.abs(fits.estimate.iloc[member] - fit.estimate) > 1e-2 * fit.stderr
    same_height = np.isclose(np.asarray(fits.loglik)[member], fit.loglik, rtol=0, atol=1e-2, equal_nan=True)
    return fits.status.iloc[member] != fit.status or not same_height or bool(apart.any())


def _ends(family: Family, fit: Any, y: np.ndarray) -> Iterator[tuple[str, str]]:
    table, names = lk.intervals(fit, method="profile"), list(family.ranges)
    for axis, name in enumerate(names):
        for side in ("lower", "upper"):
            end, estimate = table.loc[name, side], fit.estimate[names].to_numpy()
            reason = "missing" if np.isnan(end) else refutation(family, y, estimate, axis, end, fit.stderr[name])
            yield ("refuted end", f"{side} {name} = {end:.6g}, {reason}") if reason else ("ends", "")


def outcomes(family: Family, seeds: range, ends: bool) -> Iterator[tuple[str, str]]:
    """Each fit, end and fault, as its kind and a description."""
    responses = np.array([family.data(seed)[1] for seed in seeds])
    for setting in settings(family):
        model, x, ys = family.model(setting.start), family.x * setting.x_unit, responses * setting.y_unit
        try:
            fits = lk.fit_many(model, x=x, y=ys)
        except Exception as error:
            fits = None
            yield "crash", f"{setting.name}, the batch: {error!r}"
        for member, seed in enumerate(seeds):
            yield "fits", ""
            try:
                fit = lk.fit(model, x=x, y=ys[member])
                found = list(_judged(family, fit, reference(family, seed), len(x) * np.log(setting.y_unit)))
                if fits is not None and _differs(fit, fits, member):
                    gap = np.asarray(fits.loglik)[member] - fit.loglik
                    found.append(("batch differs", f"{fit.status} alone, {fits.status.iloc[member]} {gap:+.3g}"))
                if ends and setting.name == "typical" and fit.status == "ok" and not found:
                    found += _ends(family, fit, ys[member])
            except Exception as error:
                found = [("crash", repr(error))]
            yield from ((kind, f"{setting.name}, seed {seed}: {detail}") for kind, detail in found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help=f"words in the names of: {', '.join(FAMILIES)}")
    parser.add_argument("--seeds", type=int, default=4, help="data sets in each family")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--ends", action="store_true", help="also test the profile intervals, from the typical start")
    parser.add_argument("--list", action="store_true", help="describe each fault")
    options = parser.parse_args()
    warnings.simplefilter("ignore", lk.FitWarning)
    columns = ["fits", *FAULTS[:-1], *(["ends", FAULTS[-1]] if options.ends else [])]
    print(f"| Family | {' | '.join(columns)} | CPU seconds |\n" + "|---" * (len(columns) + 2) + "|")
    total, begun = Counter[str](), time.process_time()

    def row(name: str, counts: Counter[str], since: float) -> None:
        cells = " | ".join(str(counts[column]) for column in columns)
        print(f"| {name} | {cells} | {time.process_time() - since:.0f} |", flush=True)

    for name, family in FAMILIES.items():
        if any(word in name for word in options.families or [""]):
            since = time.process_time()
            found = list(outcomes(family, range(options.first, options.first + options.seeds), options.ends))
            total += (counts := Counter(kind for kind, _ in found))
            row(name, counts, since)
            for kind, detail in found:
                if options.list and kind in FAULTS:
                    print(f"    {kind}: {detail}")
    row("all", total, begun)


if __name__ == "__main__":
    main()
