"""How often nominal 95% intervals cover the truth in small samples: Wald, profile, and likelab's default.

    python benchmarks/coverage.py [--replicates 20000] [design ...]

Prints the tables of docs/coverage.md. An interval that could not be computed counts as a miss. The exit code is 1
if the default covers less than 93.5% or more than 96.5% for any row of a regular continuous design.
"""

import argparse
import sys
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import likelab as lk

METHODS = ("wald", "profile", "auto")
TARGET = (93.5, 96.5)
POSITIVE = (0, None)
PUROMYCIN = np.repeat([0.02, 0.06, 0.11, 0.22, 0.56, 1.10], 2)


class Design(NamedTuple):
    description: str
    model: lk.Model
    truth: dict[str, float]
    rows: dict[str, Any]
    """``x``, ``n`` and ``yerr``, as ``lk.study`` takes them."""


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

OTHERS = {
    "logistic": Design(
        "logistic regression, 20 points on -2..2",
        lk.Model(lambda x, a, b: dist.Bernoulli(logits=a + b * x), {"a": 0, "b": 0}),
        {"a": 0.3, "b": 1.5},
        {"x": np.linspace(-2, 2, 20)},
    ),
    "poisson": Design(
        "Poisson regression, 8 points on -1..1",
        lk.Model(lambda x, a, b: dist.Poisson(jnp.exp(a + b * x)), {"a": 0, "b": 0}),
        {"a": 0.5, "b": 0.8},
        {"x": np.linspace(-1, 1, 8)},
    ),
    "proportion": Design(
        "a proportion, from 20 trials",
        lk.Model(lambda x, p: dist.Bernoulli(probs=p), {"p": 0.5}, bounds={"p": (0, 1)}),
        {"p": 0.1},
        {"n": 20},
    ),
    "on-a-bound": Design(
        "the decay, with `c >= 0` and a true `c` of 0",
        lk.Curve(lambda x, a, k, c: a * jnp.exp(-k * x) + c, {"a": 4, "k": 0.3, "c": 0.5}, bounds=positive("c")),
        {"a": 5, "k": 0.5, "c": 0, "sigma": 0.2},
        {"x": np.linspace(0, 10, 10)},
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
    ),
    "uniform": Design(
        "uniform on 0..top, 10 points: the estimate is the edge of the support",
        lk.Model(lambda x, top: dist.Uniform(0, top), {"top": 3}, bounds=positive("top")),
        {"top": 2},
        {"n": 10},
    ),
}


def measure(name: str, design: Design, replicates: int) -> np.ndarray:
    """Print a design's rows of the table, and return the default interval's coverage in per cent."""
    study = lk.study(design.model, truth=design.truth, replicates=replicates, intervals=METHODS, **design.rows)
    summary = study.summary.drop(index="sigma2", errors="ignore")
    coverage = 100 * summary[[f"coverage_{method}" for method in METHODS]]
    failures = study.status[study.status != "ok"].value_counts()
    not_ok = ", ".join(f"{count:,} {status}" for status, count in failures.items() if count) or "0"
    heading = f"**{name}**: {design.description}"
    for row, shares in coverage.iterrows():
        cells = [heading, f"`{row}`", f"{summary.truth[row]:.4g}", *(f"{share:.1f}" for share in shares), not_ok]
        print(f"| {' | '.join(cells)} |", flush=True)
        heading = not_ok = ""
    return coverage["coverage_auto"].to_numpy()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("designs", nargs="*", help=f"any of {', '.join(REGULAR | OTHERS)}; by default, all")
    parser.add_argument("--replicates", type=int, default=20_000)
    options = parser.parse_args()
    if unknown := set(options.designs) - set(REGULAR | OTHERS):
        parser.error(f"there is no design called {', '.join(sorted(unknown))}")
    missed = []
    for title, designs in (("Regular continuous designs", REGULAR), ("Discrete and boundary designs", OTHERS)):
        print(f"\n## {title}\n\n| Design | Row | Truth | Wald | Profile | Default | Fits not `ok` |")
        print("|---|---|--:|--:|--:|--:|---|")
        for name in (name for name in designs if name in (options.designs or designs)):
            coverage = measure(name, designs[name], options.replicates)
            if designs is REGULAR and not ((coverage >= TARGET[0]) & (coverage <= TARGET[1])).all():
                missed.append(name)
    if missed:
        print(f"\nThe default interval is outside {TARGET[0]}-{TARGET[1]}% in: {', '.join(missed)}", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
