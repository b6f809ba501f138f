"""How often lk.compare is wrong: python -m benchmarks.alarms {false,true,advice,checks} [word] [share].

The word picks rows by their name, and the share cuts the number of reports.
"""

import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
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
    options: Callable[[Any], dict[str, Any]] = lambda x: {}
    """Further arguments of ``fit``, for these x."""
    spacing: Callable[[Any], Any] = lambda x: x
    slope: float = 1.0


def line(rng: np.random.Generator, x: Any) -> Any:
    return rng.normal(1 + 2 * x, 0.3)


def bow_tie(rng: np.random.Generator, x: Any) -> Any:
    """Uneven noise, on which the exact interval of the slope covers about 85%."""
    return rng.normal(x, 0.1 + np.abs(2 * x - 1))


def with_labels(x: Any) -> dict[str, Any]:
    """Ten subjects who are each seen along all of x, and two columns that mean nothing."""
    rows = np.arange(len(x))
    return {"data": {"subject": rows % 10, "batch": rows // 8, "side": rows // 3 % 2}}


def by_subject(rng: np.random.Generator, x: Any) -> Any:
    return rng.normal(x + rng.normal(size=10)[np.arange(len(x)) % 10])


def one_outlier(rng: np.random.Generator, x: Any) -> Any:
    return rng.normal(x) + rng.choice([-6, 6]) * (np.arange(len(x)) == rng.integers(len(x)))


def overdispersed(rng: np.random.Generator, x: Any) -> Any:
    return rng.negative_binomial(4, 4 / (4 + np.exp(2 + x)))


TRUE_MODELS = (
    *(Design("Line", LINE, n, 1000, line) for n in (8, 30, 200)),
    Design("Line, three columns of labels", LINE, 40, 1000, line, with_labels),
    Design("Line, 10 clusters", LINE, 40, 400, by_subject, lambda x: {"cluster": np.arange(len(x)) % 10}),
    Design("Gaussian", lk.Gaussian(), 20, 1000, lambda rng, x: rng.normal(5, 2, len(x))),
    Design("Line with yerr", LINE, 30, 1000, line, lambda x: {"yerr": 0.3}),
    Design("Exponential decay", DECAY, 25, 200, lambda rng, x: rng.normal(5 * np.exp(-2 * x), 0.3)),
    Design("Poisson regression", POISSON, 40, 200, lambda rng, x: rng.poisson(np.exp(0.5 + 1.5 * x))),
    Design("Logistic regression", LOGISTIC, 60, 200, lambda rng, x: rng.binomial(1, special.expit(3 * x - 1.5))),
)
VIOLATIONS = (
    Design("Line, bent by 4 sd", LINE, 50, 100, lambda rng, x: line(rng, x) + 4.8 * (x - 0.5) ** 2),
    Design(
        "Line, bent by 40 times yerr", LINE, 8, 100, lambda rng, x: line(rng, x) + 48 * x**2, lambda x: {"yerr": 0.3}
    ),
    Design("Line, AR(1) noise at 0.7", LINE, 50, 100, lambda rng, x: signal.lfilter([1], [1, -0.7], rng.normal(0 * x))),
    Design("Line, 10 subjects", LINE, 40, 100, by_subject, with_labels),
)
# Here the mean is right, so there is a true slope for an interval to cover.
WRONG_NOISE = (
    Design("One row off by 6 sd", LINE, 28, 400, one_outlier),
    Design("t noise with 3 dof", LINE, 50, 400, lambda rng, x: x + rng.standard_t(3, len(x))),
    Design("Exponential noise", LINE, 50, 400, lambda rng, x: x + rng.exponential(size=len(x))),
    Design(
        "Log-normal noise, sd rising", LINE, 30, 400, lambda rng, x: x + (0.1 + x) * (rng.lognormal(0 * x) - 1.6487)
    ),
    Design("sd 0.1 + x", LINE, 50, 400, lambda rng, x: rng.normal(x, 0.1 + x)),
    *(Design("sd 0.1 + abs(2x - 1)", LINE, n, 400, bow_tie) for n in (20, 50)),
    Design("sd x, over 4 decades of x", LINE, 30, 400, lambda rng, x: rng.normal(x, x), spacing=lambda x: 1e4**x),
    Design("yerr half the truth", LINE, 30, 400, line, lambda x: {"yerr": 0.15}, slope=2.0),
    Design("Poisson, overdispersed", POISSON, 40, 100, overdispersed),
)


def reports(design: Design, share: float) -> Iterator[lk.Comparison]:
    """Fresh data for each report, and the default seed, as a user would have."""
    rng, x = np.random.default_rng(2024), design.spacing(np.linspace(0, 1, design.n))
    arguments = {"x": x if design.model.takes_x else None, **design.options(x)}
    for _ in range(round(share * design.reports)):
        yield lk.compare(lk.fit(design.model, y=design.draw(rng, x), **arguments), routes=["hessian"])


def alarms(design: Design, share: float) -> str:
    doubts = [report.doubts for report in reports(design, share)]
    kinds, count = Counter(found[0].kind for found in doubts if found), len(doubts)
    low, high = stats.binomtest(kinds.total(), count).proportion_ci()
    commonest = ", ".join(f"{kind} {times / count:.0%}" for kind, times in kinds.most_common(2))
    return f"| {count:,} | {kinds.total() / count:.1%} | {low:.1%} to {high:.1%} | {commonest} |"


def advice(design: Design, share: float) -> str:
    """Among reports with an alarm: how often the slope's sandwich interval covers, where it is quoted and where not."""
    hits: dict[bool, list[bool]] = {True: [], False: []}
    kinds, count = Counter[str](), round(share * design.reports)
    for report in filter(lambda report: report.doubts, reports(design, share)):
        lower, upper = report.intervals["sandwich"].iloc[1]
        hits[report.best["method"].iloc[1] == "sandwich"].append(lower <= design.slope <= upper)
        kinds[report.doubts[0].kind] += 1
    cells = " | ".join(f"{np.mean(own):.1%} of {len(own)}" if own else "" for own in hits.values())
    return f"| {kinds.total() / count:.0%} | {kinds.most_common(1)[0][0]} | {cells} |"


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


def main(part: str, word: str = "", share: str = "1") -> None:
    warnings.simplefilter("ignore", lk.FitWarning)
    if part == "checks":
        checks(word)
        return
    columns = (
        "Any alarm | Commonest cause | Quoted | Withheld"
        if part == "advice"
        else "Reports | Any alarm | 95% interval | Commonest causes"
    )
    print(f"| Data | N | {columns} |\n" + "|---" * 6 + "|")
    for design in {"false": TRUE_MODELS, "true": VIOLATIONS, "advice": WRONG_NOISE}[part]:
        if word in design.name:
            cells = (advice if part == "advice" else alarms)(design, float(share))
            print(f"| {design.name} | {design.n} {cells}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
