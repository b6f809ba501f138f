"""Coverage in a small design of each kind in docs/data.md, and the cost of a long AR(1) series.

python -m benchmarks.real_data [replicates] [part of a design's name]...
python -m benchmarks.real_data long
"""

import resource
import sys
import time
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd

import likelab as lk

X = np.linspace(0, 4, 8)
CLUSTER = np.repeat(np.arange(10), [3, 8, 4, 6, 5, 5, 7, 3, 6, 4])
DOSES = pd.DataFrame({"dose": np.tile([0.02, 0.06, 0.11, 0.22, 0.56, 1.1], 2), "state": np.repeat(["a", "b"], 6)})

decay = lk.Curve(lambda x, a, k: a * jnp.exp(-k * x), {"a": 4, "k": 0.4})
trend = lk.Model(lambda x, a, b, sd, rho: lk.AR1(a + b * x, sd, rho), {"a": 0, "b": 0, "sd": 1, "rho": 0.3})
weibull = lk.Model(lambda x, scale, shape: dist.Weibull(scale, shape), {"scale": 1, "shape": 1.5})
DECAY, TREND = {"a": 5, "k": 0.5}, {"a": 0, "b": 0.1, "sd": 1, "rho": 0.6}


def clustered(rng: np.random.Generator, x: Any) -> np.ndarray:
    return x + rng.normal(size=10)[CLUSTER] + rng.normal(size=len(CLUSTER))


def designs() -> dict[str, tuple[Any, dict[str, Any], dict[str, Any]]]:
    """Each one's model, truth and further arguments of ``study``."""
    gained = lk.Curve(lambda x, gain, a, k: gain * a * jnp.exp(-k * x), {"gain": 1, "a": 4, "k": 0.4})
    both = lk.Curve(lambda x, a, k: a * jnp.stack([jnp.exp(-k * x), -jnp.expm1(-k * x)], 1), {"a": 4, "k": 0.4})
    circuit = lk.Curve(lambda x, r, tau: r / (1 + 1j * x * tau), {"r": 4, "tau": 0.4})
    enzyme = lk.Curve(lambda x, vmax, k: vmax * x / (k + x), {"vmax": 200, "k": 0.1}).by("state", "vmax")
    edges = np.array([0, 0.4, 0.8, 1.2, 1.6, np.inf])
    return {
        "A trend under AR(1) noise of 0.6, N = 30": (trend.on(x=np.arange(30)), TREND, {}),
        "York's line, 8 points": (lk.Polynomial(1).on(x=X, xerr=0.1 + X / 10, yerr=0.3), {"w0": 1, "w1": 1}, {}),
        "Two decays of 8 points and a measured gain": (
            {"one": decay.on(x=X), "two": gained.on(x=X), "gain": lk.measured(gain=(2, 0.1))},
            DECAY | {"gain": 2, "sigma": {"one": 0.2, "two": 0.5}},
            {},
        ),
        "A line in 10 unequal clusters": (
            lk.Polynomial(1).on(x=CLUSTER % 2 + np.linspace(0, 1, len(CLUSTER)), cluster=CLUSTER),
            {"w0": 0, "w1": 1},
            {"generate": clustered},
        ),
        "An enzyme in two groups of 6": (
            enzyme.on(data=DOSES, x="dose"),
            {"vmax": [210, 160], "k": 0.06, "sigma": 10},
            {},
        ),
        "A decay with a rescaled covariance, N = 8": (
            decay.on(x=X, ycov=0.6 ** np.abs(X - X[:, None]), rescale=True),
            DECAY | {"sigma": 0.2},
            {},
        ),
        "Two responses, N = 8": (both, DECAY | {"sigma": [0.1, 0.4]}, {"x": X}),
        "A complex curve, N = 8": (circuit, {"r": 5, "tau": 0.5, "sigma": 0.3}, {"x": X}),
        "Weibull lives with delayed entry, N = 20": (
            weibull,
            {"scale": 1, "shape": 2},
            {"n": 20, "truncated": (np.linspace(0, 0.7, 20), None)},
        ),
        "Weibull lives in 5 classes, N = 25": (
            weibull.on(between=(edges[:-1], edges[1:]), counts=[4, 8, 7, 4, 2]),
            {"scale": 1, "shape": 2},
            {},
        ),
    }


def long_series() -> None:
    for rows in (250_000, 1_000_000):
        x = np.arange(rows) / rows
        y, begin = lk.simulate(trend, truth=TREND, x=x), time.process_time()
        fit = lk.fit(trend, x=x, y=y)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        print(f"{rows:,} rows: {fit.status}, {time.process_time() - begin:.1f} CPU-s, a peak of {peak:,.0f} MB")


def main(replicates: str = "4000", *names: str) -> None:
    if replicates == "long":
        return long_series()
    print("| Design | Wald | Default |\n|---|--:|--:|")
    for name, (model, truth, more) in designs().items():
        if not names or any(part in name for part in names):
            table = lk.study(model, truth=truth, replicates=int(replicates), **more).summary
            spans = [100 * table[f"coverage_{method}"].agg(["min", "max"]) for method in ("wald", "auto")]
            print(f"| {name} | {' | '.join(f'{low:.1f} to {high:.1f}' for low, high in spans)} |", flush=True)
            print(table["coverage_auto"].round(3).to_dict(), file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
