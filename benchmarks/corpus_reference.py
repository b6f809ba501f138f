"""The corpus's independent answers, by SciPy alone: each maximum from many starts, and profiles by brute force."""

import hashlib
import json
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats

from benchmarks.corpus_families import Family

CACHE = Path(os.environ.get("LIKELAB_CORPUS_CACHE", Path(__file__).parents[1] / ".corpus_cache"))
CURVE_STARTS, OTHER_STARTS = 16, 5
CUTOFF = stats.chi2.ppf(0.95, 1) / 2
# By how much of the log-likelihood a profile must miss the cutoff to refute an end.
END_TOLERANCE = 0.05


class Reference(NamedTuple):
    loglik: float
    estimate: list[float]
    regular: bool
    """Whether the maximum is inside the bounds, with every parameter well determined."""


def _limits(family: Family) -> np.ndarray:
    pairs = np.array([family.bounds.get(name, (None, None)) for name in family.ranges], float)
    return np.where(np.isnan(pairs), [-np.inf, np.inf], pairs).T


def _maximum(family: Family, y: np.ndarray, start: np.ndarray, fixed: int | None = None) -> tuple[float, np.ndarray]:
    free, (low, high) = np.arange(len(start)) != fixed, _limits(family)

    def whole(part: np.ndarray) -> np.ndarray:
        point = start.copy()
        point[free] = part
        return point

    def residuals(part: np.ndarray) -> np.ndarray:
        return np.nan_to_num(y - family.mean(np, family.x, *whole(part)), nan=1e9, posinf=1e9, neginf=-1e9)

    def cost(part: np.ndarray) -> float:
        point = whole(part)
        return min(-family.loglik(y, point), 1e300) if ((point >= low) & (point <= high)).all() else 1e300

    found = start[free]
    if family.mean:
        found = optimize.leastsq(residuals, found, full_output=True, ftol=1e-12, xtol=1e-12)[0]
    if free.any() and (family.corners or not family.mean):
        found = optimize.minimize(cost, found, method="Nelder-Mead", options={"fatol": 1e-6, "maxfev": 2000}).x
    return -cost(found), whole(found)


def _is_regular(family: Family, y: np.ndarray, estimate: np.ndarray) -> bool:
    size = np.array([max(abs(each.low), abs(each.high)) for each in family.ranges.values()])
    steps = np.diag(1e-4 * size)

    def second(a: np.ndarray, b: np.ndarray) -> float:
        return sum(i * j * family.loglik(y, estimate + i * a + j * b) for i in (1, -1) for j in (1, -1)) / 4e-8

    information = -np.array([[second(a, b) for a in steps] for b in steps])
    return bool(np.isfinite(information).all() and np.linalg.eigvalsh(information)[0] > 1)


@np.errstate(all="ignore")
def reference(family: Family, seed: int) -> Reference:
    """The best of searches from the truth and from other values that the truth could have had."""
    truth, y = family.data(seed)
    path = CACHE / f"{hashlib.sha256(family.name.encode() + y.tobytes()).hexdigest()[:20]}.json"
    if path.exists():
        return Reference(*json.loads(path.read_text()))
    rng = np.random.default_rng(seed)
    starts = [truth, *(family.truth(rng) for _ in range(CURVE_STARTS if family.mean else OTHER_STARTS))]
    if len(truth) == 1:
        starts += list(y[:, None])
    maxima = [_maximum(family, y, start) for start in starts]
    proper = [found for found in maxima if family.proper(*found[1])]
    loglik, estimate = max(proper, key=lambda found: found[0], default=(-np.inf, truth))
    answer = Reference(loglik, list(estimate), bool(proper) and _is_regular(family, y, estimate))
    CACHE.mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=CACHE, delete=False) as file:
        json.dump(answer, file)
    Path(file.name).replace(path)
    return answer


@np.errstate(all="ignore")
def refutation(family: Family, y: np.ndarray, estimate: np.ndarray, axis: int, end: float, error: float) -> str | None:
    """Why a profile refutes this end of a 95% interval, if it does. An open end is tried at 20 standard errors.

    The end is "short" if the profile, followed from the estimate so that labels are kept, is still above the cutoff.
    It is "long" if no start at all reaches the cutoff there.
    """
    (low, high), top = _limits(family), family.loglik(y, estimate)
    closed = low[axis] < end < high[axis]
    if not closed:
        inside = estimate[axis] + 0.999 * (np.array([low[axis], high[axis]]) - estimate[axis])
        end = np.clip(estimate[axis] + np.sign(end - estimate[axis]) * 20 * error, *inside)
    point = estimate.copy()
    for target in np.linspace(estimate[axis], end, 9)[1:]:
        point[axis] = target
        value, point = _maximum(family, y, point, axis)
    if closed and top - value < CUTOFF - END_TOLERANCE and family.proper(*point):
        return f"short: the profile has fallen by only {top - value:.3g}"
    rng = np.random.default_rng(0)
    for _ in range(CURVE_STARTS):
        if top - value < CUTOFF + END_TOLERANCE:
            return None
        start = family.truth(rng)
        start[axis] = end
        value = max(value, _maximum(family, y, start, axis)[0])
    return f"long: the profile has fallen by {top - value:.3g} at {end:.6g}"
