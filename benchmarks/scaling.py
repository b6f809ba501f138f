"""How each call's time grows with the rows and the parameters: python -m benchmarks.scaling."""

import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import likelab as lk

SIZES = ((10, 2), (1000, 2), (1000, 10), (1000, 50), (100_000, 2), (100_000, 10), (100_000, 50))
KINDS = ("linear", "curve", "logistic")


def _problem(kind: str, n: int, size: int) -> tuple[Any, Any, Any]:
    """A model with ``size`` parameters besides any noise, and its data."""
    rng = np.random.default_rng(1)
    x, start = rng.normal(size=(n, size - 1)), {"a": 0.0, "b": np.zeros(size - 1)}
    linear = 0.3 + x.sum(axis=1) / (2 * size**0.5)
    if kind == "linear":
        return lk.Linear(), x, linear + rng.normal(size=n)
    if kind == "curve":
        return lk.Curve(lambda x, a, b: jnp.exp(a + x @ b), start), x, np.exp(linear) + rng.normal(0, 0.2, n)
    return (
        lk.Model(lambda x, a, b: dist.Bernoulli(logits=a + x @ b), start),
        x,
        rng.binomial(1, 1 / (1 + np.exp(-linear))),
    )


def _line(kind: str, n: int, size: int) -> str:
    model, x, y = _problem(kind, n, size)
    cells = []

    def first_call(call: Callable[[], Any]) -> Any:
        begin = time.perf_counter()
        result = call()
        cells.append(f"{time.perf_counter() - begin:.2f}")
        return result

    fit = first_call(lambda: lk.fit(model, x=x, y=y))
    for call in (lk.intervals, lk.bias, lk.predict, lambda fit: lk.select([model], x=x, y=y)):
        first_call(lambda call=call: call(fit))
    report = first_call(lambda: lk.compare(fit))
    first_call(report.to_html)
    report.assert_passed()
    skipped = ", ".join(route for route in report.skipped if route != "analytic")
    return f"| {kind} | {n:,} | {size} | {' | '.join(cells)} | {report.replicates:,} | {skipped} |"


if __name__ == "__main__":
    warnings.simplefilter("ignore", lk.FitWarning)
    calls = "fit | intervals | bias | predict | select | compare | report"
    print(f"| Model | N | Parameters | {calls} | Replicates | Skipped |")
    print("|---" * 12 + "|")
    for kind in sys.argv[1:] or KINDS:
        for n, size in SIZES:
            print(_line(kind, n, size), flush=True)
