"""How often nominal 95% intervals cover the truth in small samples: Wald, profile, and likelab's default.

    python benchmarks/coverage.py [--replicates N] [--loop N] [design ...]

Prints the tables of docs/coverage.md. An interval that could not be computed counts as a miss. The exit code is 1 if
the default misses its target in any design. --loop instead compares a study with a loop over fit and intervals.
"""

import argparse
import sys
import time
import warnings
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy import stats

import likelab as lk

METHODS = ("wald", "profile", "auto")
# In per cent. A discrete design has a target for its mean over the true values, and a floor for each.
TARGET, AT_A_BOUND, DISCRETE_MEAN, DISCRETE_FLOOR = (93.5, 96.5), (93.5, 97.5), (94.5, 97.5), 91.0
POSITIVE = (0, None)
PUROMYCIN = np.repeat([0.02, 0.06, 0.11, 0.22, 0.56, 1.10], 2)
GROUP = np.repeat(np.arange(6), [3, 7, 4, 6, 5, 5])


class Design(NamedTuple):
    description: str
    model: lk.Model
    truth: dict[str, float]
    rows: dict[str, Any]
    """``x``, ``n`` and ``yerr``, as ``lk.study`` takes them."""
    replicates: int = 20_000
    target: tuple[float, float] = TARGET
    grid: dict[str, np.ndarray] | None = None
    """For a discrete design, the true values that the parameters take in turn."""


def positive(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, POSITIVE)


REGULAR = {
    "michaelis-menten": Design(
        "`vmax x / (k + x)` at the 12 Puromycin concentrations",
        lk.Curve(lambda x, vmax, k: vmax * x / (k + x), {"vmax": 200, "k": 0.1}),
        {"vmax": 212.7, "k": 0.0641, "sigma": 10.9},
        {"x": PUROMYCIN},
    ),
    "decay": Design(
        "`a exp(-k x) + c` at 10 points on 0..10",
        lk.Curve(lambda x, a, k, c: a * jnp.exp(-k * x) + c, {"a": 4, "k": 0.3, "c": 0.5}).derive(
            half_life=lambda k: jnp.log(2) / k
        ),
        {"a": 5, "k": 0.5, "c": 1, "sigma": 0.2},
        {"x": np.linspace(0, 10, 10)},
    ),
    "weibull": Design(
        "Weibull, 8 points",
        lk.Model(
            lambda x, scale, shape: dist.Weibull(scale, shape),
            {"scale": 1, "shape": 1},
            bounds=positive("scale", "shape"),
        ),
        {"scale": 2, "shape": 1.5},
        {"n": 8},
    ),
    "gumbel": Design(
        "Gumbel, 10 points, with the 100-year level",
        lk.Model(
            lambda x, loc, scale: dist.Gumbel(loc, scale), {"loc": 0, "scale": 1}, bounds=positive("scale")
        ).derive(level=lambda loc, scale: loc - scale * jnp.log(-jnp.log(0.99))),
        {"loc": 1, "scale": 2},
        {"n": 10},
    ),
    "gamma": Design(
        "Gamma, 10 points, with the mean",
        lk.Model(
            lambda x, shape, rate: dist.Gamma(shape, rate), {"shape": 1, "rate": 1}, bounds=positive("shape", "rate")
        ).derive(mean=lambda shape, rate: shape / rate),
        {"shape": 2, "rate": 0.5},
        {"n": 10},
    ),
    "beta": Design(
        "Beta, 10 points",
        lk.Model(lambda x, a, b: dist.Beta(a, b), {"a": 1, "b": 1}, bounds=positive("a", "b")),
        {"a": 2, "b": 5},
        {"n": 10},
    ),
    "log-normal": Design(
        "log-normal, 6 points, with the mean",
        lk.Model(lambda x, mu, s: dist.LogNormal(mu, s), {"mu": 0, "s": 1}, bounds=positive("s")).derive(
            mean=lambda mu, s: jnp.exp(mu + s**2 / 2)
        ),
        {"mu": 1, "s": 0.7},
        {"n": 6},
    ),
    "line": Design(
        "a straight line at 6 points on 0..5, with its root",
        lk.Polynomial(1).derive(root=lambda w0, w1: -w0 / w1),
        {"w0": -3, "w1": 2, "sigma": 0.5},
        {"x": np.arange(6.0)},
    ),
    "peak": Design(
        "a Gaussian peak on a background, 15 points on -4..4",
        lk.Curve(
            lambda x, height, centre, width, floor: height * jnp.exp(-(((x - centre) / width) ** 2) / 2) + floor,
            {"height": 8, "centre": 0, "width": 1.5, "floor": 0},
            bounds=positive("width"),
        ),
        {"height": 10, "centre": 0.3, "width": 1, "floor": 2, "sigma": 0.7},
        {"x": np.linspace(-4, 4, 15)},
    ),
    "dose-response": Design(
        "a four-parameter logistic curve at 12 doses from 0.01 to 100",
        lk.Curve(
            lambda x, bottom, top, ec50, hill: bottom + (top - bottom) / (1 + (ec50 / x) ** hill),
            {"bottom": 0, "top": 90, "ec50": 2, "hill": 1},
            bounds=positive("ec50"),
        ),
        {"bottom": 5, "top": 100, "ec50": 1, "hill": 1.2, "sigma": 4},
        {"x": np.geomspace(0.01, 100, 12)},
    ),
    "power-law": Design(
        "`a x**b` at 6 points on 1..10, with known errors of 25%",
        lk.Curve(lambda x, a, b: a * x**b, {"a": 1, "b": 1}),
        {"a": 2, "b": 1.5},
        {"x": np.linspace(1, 10, 6), "yerr": 0.5 * np.linspace(1, 10, 6) ** 1.5},
    ),
    "exponential-regression": Design(
        "exponential lifetimes with a log-linear mean, 8 points on -1..1",
        lk.Model(lambda x, a, b: dist.Exponential(jnp.exp(-a - b * x)), {"a": 0, "b": 0}),
        {"a": 1, "b": 0.8},
        {"x": np.linspace(-1, 1, 8)},
    ),
    "student-regression": Design(
        "a line with Student-t noise of 5 degrees of freedom, 12 points on -1..1",
        lk.Model(lambda x, a, b, s: dist.StudentT(5, a + b * x, s), {"a": 0, "b": 0, "s": 1}, bounds=positive("s")),
        {"a": 1, "b": 2, "s": 0.5},
        {"x": np.linspace(-1, 1, 12)},
    ),
    "growing-noise": Design(
        "a line with noise `exp(c + d x)`, 20 points on -1..1",
        lk.Model(lambda x, a, b, c, d: dist.Normal(a + b * x, jnp.exp(c + d * x)), dict.fromkeys("abcd", 0)),
        {"a": 1, "b": 2, "c": -0.5, "d": 0.7},
        {"x": np.linspace(-1, 1, 20)},
    ),
}

LOCATION_SCALE = {"start": {"loc": 0, "scale": 1}, "bounds": positive("scale")}
IRREGULAR = {
    "on-a-bound": Design(
        "the decay, with `c >= 0` and a true `c` of 0",
        lk.Curve(lambda x, a, k, c: a * jnp.exp(-k * x) + c, {"a": 4, "k": 0.3, "c": 0.5}, bounds=positive("c")),
        {"a": 5, "k": 0.5, "c": 0, "sigma": 0.2},
        {"x": np.linspace(0, 10, 10)},
        10_000,
        AT_A_BOUND,
    ),
    "near-a-bound": Design(
        "a mean that cannot be negative, one standard error above 0, 5 points",
        lk.Curve(lambda x, mean: mean + 0 * x, {"mean": 1}, bounds=positive("mean")),
        {"mean": 0.45, "sigma": 1},
        {"x": np.zeros(5)},
        10_000,
        AT_A_BOUND,
    ),
    "gev": Design(
        "GEV, 30 points: the support moves",
        lk.Model(
            lambda x, loc, scale, shape: lk.GEV(loc, scale, shape),
            {"loc": 0, "scale": 1, "shape": 0},
            bounds=positive("scale"),
        ),
        {"loc": 0, "scale": 1, "shape": 0.1},
        {"n": 30},
        10_000,
    ),
    "uniform": Design(
        "uniform on 0..top, 10 points: the estimate is the edge of the support",
        lk.Model(lambda x, top: dist.Uniform(0, top), {"top": 3}, bounds=positive("top")),
        {"top": 2},
        {"n": 10},
        5000,
    ),
    "laplace": Design(
        "Laplace, 9 points: the maximum is a kink",
        lk.Model(lambda x, loc, scale: dist.Laplace(loc, scale), **LOCATION_SCALE),
        {"loc": 1, "scale": 2},
        {"n": 9},
        2500,
    ),
    "censored-weibull": Design(
        "Weibull regression, 20 points on -1..1, 40% censored",
        lk.Model(
            lambda x, a, b, shape: dist.Weibull(jnp.exp(a + b * x), shape),
            {"a": 0, "b": 0, "shape": 1},
            bounds=positive("shape"),
        ),
        {"a": 0, "b": 0.5, "shape": 1.5},
        {"x": np.linspace(-1, 1, 20), "censor_at": 0.92},
        10_000,
    ),
    "censored-exponential": Design(
        "exponential lifetimes, 12 points, 60% censored",
        lk.Model(lambda x, rate: dist.Exponential(rate), {"rate": 1}, bounds=positive("rate")),
        {"rate": 1},
        {"n": 12, "censor_at": 0.51},
        10_000,
    ),
    "censored-log-normal": Design(
        "log-normal, 15 points, 50% censored",
        lk.Model(lambda x, loc, scale: dist.LogNormal(loc, scale), **LOCATION_SCALE),
        {"loc": 0, "scale": 0.7},
        {"n": 15, "censor_at": 1.0},
        10_000,
    ),
    "tobit": Design(
        "a straight line at 12 points on 0..5, 30% censored",
        lk.Polynomial(1),
        {"w0": 0, "w1": 1, "sigma": 1},
        {"x": np.linspace(0, 5, 12), "censor_at": 3.65},
        5000,
    ),
    "random-intercept": Design(
        "6 groups of 3 to 7 rows with a random intercept, half of them treated",
        lk.Curve(lambda x, base, effect: base + effect * x["treated"], {"base": 0, "effect": 0}).random(
            "group", "base"
        ),
        {"base": 0, "effect": 1, "sd(base|group)": 1, "sigma": 1},
        {"data": {"group": GROUP, "treated": GROUP % 2}, "x": ["treated"]},
        2500,
    ),
}

PROPORTION = lk.Model(lambda x, p: dist.Bernoulli(probs=p), {"p": 0.5}, bounds={"p": (0, 1)})
LOGISTIC = lk.Model(lambda x, a, b: dist.Bernoulli(logits=a + b * x), {"a": 0, "b": 0})
DISCRETE = {
    "proportion-10": Design(
        "a proportion, from 10 trials", PROPORTION, {}, {"n": 10}, grid={"p": np.linspace(0.005, 0.5, 100)}
    ),
    "proportion-30": Design(
        "a proportion, from 30 trials", PROPORTION, {}, {"n": 30}, grid={"p": np.linspace(0.005, 0.5, 100)}
    ),
    "signal": Design(
        "a Poisson signal over a known background of 0.6 a row, 5 rows",
        lk.Model(lambda x, s: dist.Poisson(s + 0.6), {"s": 1}, bounds=positive("s")),
        {},
        {"n": 5},
        grid={"s": np.linspace(0, 2, 101)},
    ),
    "two-groups": Design(
        "the log odds ratio of two groups of 10",
        LOGISTIC,
        {},
        {"x": np.repeat([0.0, 1], 10)},
        2000,
        grid={"a": np.linspace(-0.2, -2.3, 8), "b": np.linspace(0, 2.8, 8)},
    ),
    "logistic": Design(
        "logistic regression, 20 points on -2..2",
        LOGISTIC,
        {},
        {"x": np.linspace(-2, 2, 20)},
        2000,
        grid={"a": np.linspace(-1.2, 0.9, 8), "b": np.linspace(0, 2.1, 8)},
    ),
    "poisson": Design(
        "Poisson regression, 8 points on -1..1, with 4 to 17 events expected",
        lk.Model(lambda x, a, b: dist.Poisson(jnp.exp(a + b * x)), {"a": 0, "b": 0}),
        {},
        {"x": np.linspace(-1, 1, 8)},
        2000,
        grid={"a": np.linspace(-1, 0.75, 8), "b": np.linspace(1.4, 0, 8)},
    ),
}
DESIGNS = REGULAR | IRREGULAR | DISCRETE


def line(*cells: Any) -> None:
    print(f"| {' | '.join(f'{cell:.1f}' if isinstance(cell, float) else cell for cell in cells)} |", flush=True)


def continuous(name: str, design: Design, replicates: int) -> bool:
    """Print a design's rows of the table, and return whether the default interval met its target."""
    study = lk.study(design.model, truth=design.truth, replicates=replicates, intervals=METHODS, **design.rows)
    summary = study.summary.drop(index="sigma2", errors="ignore")
    coverage = 100 * summary[[f"coverage_{method}" for method in METHODS]]
    failures = study.status[study.status != "ok"].value_counts()
    not_ok = ", ".join(f"{count:,} {status}" for status, count in failures.items() if count) or "0"
    heading, last = f"**{name}**: {design.description}", not_ok + f" of {replicates:,}" * (name not in REGULAR)
    for row, shares in coverage.iterrows():
        line(heading, f"`{row}`".replace("|", "\\|"), f"{summary.truth[row]:.4g}", *shares, last)
        heading = last = ""
    return bool(coverage["coverage_auto"].between(*design.target).all())


def summed(design: Design, method: str) -> np.ndarray:
    """The exact coverage of a proportion or a signal, by a plain loop over the totals that its rows can have."""
    ((name, values),), n = design.grid.items(), design.rows["n"]
    totals = np.arange(n + 1 if design.model is PROPORTION else 40)
    fits = (lk.fit(design.model, y=(total + np.arange(n)) // n) for total in totals)
    lower, upper = np.array([lk.intervals(fit, method=method).loc[name, ["lower", "upper"]] for fit in fits], float).T
    values = values[:, None]
    chances = (
        stats.binom.pmf(totals, n, values)
        if design.model is PROPORTION
        else stats.poisson.pmf(totals, n * (values + 0.6))
    )
    return 100 * np.sum(chances * (lower <= values) * (values <= upper), axis=1)


def discrete(name: str, design: Design, replicates: int) -> bool:
    grid = pd.DataFrame(design.grid)
    if grid.shape[1] > 1:
        options = {"replicates": replicates, "intervals": METHODS[1:], **design.rows}
        studies = [lk.study(design.model, truth=dict(truth), seed=k, **options) for k, truth in grid.iterrows()]
        shares = np.array([study.summary[["coverage_profile", "coverage_auto"]] for study in studies])
        rows = dict(zip(grid, 100 * shares.transpose(1, 2, 0), strict=True))
    else:
        rows = {row: np.array([summed(design, method) for method in METHODS[1:]]) for row in grid}
    heading = f"**{name}**: {design.description}"
    for row, (profile, default) in rows.items():
        values = f"{len(grid)} from {grid[row].iloc[0]:g} to {grid[row].iloc[-1]:g}"
        line(heading, f"`{row}`", values, profile.mean(), profile.min(), default.mean(), default.min())
        heading = ""
    return all(
        DISCRETE_MEAN[0] <= own.mean() <= DISCRETE_MEAN[1] and own.min() >= DISCRETE_FLOOR for _, own in rows.values()
    )


def loop(name: str, design: Design, count: int) -> None:
    """Whether a study counts what a user would get, on the first of its own data sets. At 80% there are more misses."""
    truth = design.truth or {row: np.median(values) for row, values in design.grid.items()}
    study = lk.study(design.model, truth=truth, replicates=2560, intervals="auto", level=0.8, **design.rows)
    counted = study.to_frame().pivot(index="replicate", columns="name", values="covered_auto")[list(truth)][:count]
    rows = {key: value for key, value in design.rows.items() if key != "censor_at"}
    limit, looped = design.rows.get("censor_at"), []
    for seed, y in enumerate(lk.simulate(design.model, truth=truth, size=2560, **rows)[:count]):
        seen = {"y": y} if limit is None else {"y": np.minimum(y, limit), "censored": y > limit}
        fit = lk.fit(design.model, **seen, **{key: value for key, value in rows.items() if key != "n"})
        table = lk.intervals(fit, level=0.8, replicates=1000, seed=seed)
        looped.append([table.lower[row] <= value <= table.upper[row] for row, value in truth.items()])
    differ = np.count_nonzero(counted.to_numpy() != looped)
    line(name, str(counted.size), 100 * counted.to_numpy().mean(), 100 * np.mean(looped), str(differ))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("designs", nargs="*", help=f"any of {', '.join(DESIGNS)}; by default, all")
    parser.add_argument("--replicates", type=int, help="by default, each design's own number")
    parser.add_argument("--loop", type=int, metavar="N", help="loop over this many data sets")
    options = parser.parse_args()
    if unknown := set(options.designs) - set(DESIGNS):
        parser.error(f"there is no design called {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore", lk.FitWarning)
    missed = []
    for name in options.designs or DESIGNS:
        design, begun = DESIGNS[name], time.process_time()
        if options.loop:
            loop(name, design, options.loop)
        elif not (discrete if design.grid else continuous)(name, design, options.replicates or design.replicates):
            missed.append(name)
        print(f"{name}: {time.process_time() - begun:.0f} CPU-seconds", file=sys.stderr)
    if missed:
        print(f"The default interval misses its target in: {', '.join(missed)}", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
