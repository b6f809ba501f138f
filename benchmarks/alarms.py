"""How often lk.compare is wrong: python -m benchmarks.alarms {false,true,checks} [word in a row's name]."""

import sys
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy import signal, special, stats

import likelab as lk

LINE = lk.Polynomial(1)
DECAY = lk.Curve(lambda x, a, k: a * jnp.exp(-k * x), {"a": 4.0, "k": 1.0})
POISSON = lk.Model(lambda x, a, b: dist.Poisson(jnp.exp(a + b * x)), {"a": 0.0, "b": 0.0})
LOGISTIC = lk.Model(lambda x, a, b: dist.Bernoulli(logits=a + b * x), {"a": 0.0, "b": 0.0})
GAMMA = lk.Model(
    lambda x, shape, rate: dist.Gamma(shape, rate),
    {"shape": 1.0, "rate": 1.0},
    bounds={"shape": (0, None), "rate": (0, None)},
)
SEEDS = range(200)
MONTE_CARLO = ("simulated = exact moments", "simulated = exact coverage", "sampled = exact posterior", "healthy chains")


class Design(NamedTuple):
    name: str
    model: lk.Model
    n: int
    reports: int
    draw: Callable[[np.random.Generator, Any], Any]
    yerr: float | None = None


def line(rng: np.random.Generator, x: Any) -> Any:
    return rng.normal(1 + 2 * x, 0.3)


def bow_tie(rng: np.random.Generator, x: Any) -> Any:
    """Uneven noise, on which the exact interval of the slope covers about 85%."""
    return rng.normal(x, 0.1 + np.abs(2 * x - 1))


TRUE_MODELS = (
    *(Design("Line", LINE, n, 1000, line) for n in (8, 30, 200)),
    Design("Gaussian", lk.Gaussian(), 20, 1000, lambda rng, x: rng.normal(5, 2, len(x))),
    Design("Line with yerr", LINE, 30, 1000, line, yerr=0.3),
    Design("Exponential decay", DECAY, 25, 400, lambda rng, x: rng.normal(5 * np.exp(-2 * x), 0.3)),
    Design("Poisson regression", POISSON, 40, 400, lambda rng, x: rng.poisson(np.exp(0.5 + 1.5 * x))),
    Design("Logistic regression", LOGISTIC, 60, 400, lambda rng, x: rng.binomial(1, special.expit(3 * x - 1.5))),
)
VIOLATIONS = (
    Design("Line, bent by 4 sd", LINE, 50, 100, lambda rng, x: line(rng, x) + 4.8 * (x - 0.5) ** 2),
    Design("Line, sd 0.1 + x", LINE, 50, 100, lambda rng, x: rng.normal(x, 0.1 + x)),
    *(Design("Line, sd 0.1 + abs(2x - 1)", LINE, n, 100, bow_tie) for n in (50, 100)),
    Design("Line, t noise with 2 dof", LINE, 100, 100, lambda rng, x: x + rng.standard_t(2, len(x))),
    Design("Line, exponential noise", LINE, 100, 100, lambda rng, x: x + rng.exponential(size=len(x))),
    Design("Line, AR(1) noise at 0.7", LINE, 50, 100, lambda rng, x: signal.lfilter([1], [1, -0.7], rng.normal(0 * x))),
    Design("Line, yerr half the truth", LINE, 30, 100, line, yerr=0.15),
    Design("Poisson, overdispersed", POISSON, 40, 50, lambda rng, x: rng.negative_binomial(4, 4 / (4 + np.exp(2 + x)))),
)


def alarms(design: Design) -> str:
    """Fresh data for each report, and the default seed, as a user would have."""
    rng, x, count = np.random.default_rng(2024), np.linspace(0, 1, design.n), design.reports
    arguments = {"x": x if design.model.takes_x else None, "yerr": design.yerr}
    fits = (lk.fit(design.model, y=design.draw(rng, x), **arguments) for _ in range(count))
    doubts = [lk.compare(fit, routes=["hessian"]).doubts for fit in fits]
    raised, kinds = sum(map(bool, doubts)), Counter(doubt.kind for found in doubts for doubt in found)
    low, high = stats.binomtest(raised, count).proportion_ci()
    commonest = ", ".join(f"{kind} {times / count:.0%}" for kind, times in kinds.most_common(2))
    return f"| {design.name} | {design.n} | {count:,} | {raised / count:.1%} | {low:.1%} to {high:.1%} | {commonest} |"


def checks(word: str) -> None:
    """One fit, and a new seed for each report."""
    fits = {
        "Gaussian, N = 3": lk.fit(lk.Gaussian(), y=[4.1, 5.3, 7.9]),
        "Olympic line": lk.fit(LINE, data=lk.datasets.olympics(), x="year", y="seconds"),
        "Gamma, N = 12": lk.fit(GAMMA, y=np.random.default_rng(2024).gamma(0.8, 100, 12)),
    }
    print("| Fit | Check | Reports | Failed | Median | 99% | Largest |\n" + "|---" * 7 + "|")
    for name, fit in fits.items():
        if word not in name:
            continue
        made = pd.concat(lk.compare(fit, routes=["simulation", "posterior"], seed=seed).checks for seed in SEEDS)
        ratios = (made["discrepancy"] / made["tolerance"])[made.index.isin(MONTE_CARLO)]
        for check, own in ratios.groupby(level=0, sort=False):
            spread = " | ".join(f"{ratio:.2f}" for ratio in own.quantile([0.5, 0.99, 1]))
            print(f"| {name} | {check} | {len(own)} | {(own > 1).sum()} | {spread} |", flush=True)


def main(part: str, word: str = "") -> None:
    warnings.simplefilter("ignore", lk.FitWarning)
    if part == "checks":
        checks(word)
        return
    print("| Data | N | Reports | Any alarm | 95% interval | Commonest |\n" + "|---" * 6 + "|")
    for design in {"false": TRUE_MODELS, "true": VIOLATIONS}[part]:
        if word in design.name:
            print(alarms(design), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
