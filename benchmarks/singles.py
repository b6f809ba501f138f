"""One fit at a time: huge, tiny, and with its intervals."""

import tracemalloc
from collections.abc import Iterator

import jax.numpy as jnp
import lmfit
import numpy as np
import statsmodels.api as sm

import likelab as lk
from benchmarks.batches import X, curves
from benchmarks.timing import Row, agree, timed


def huge_fit() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 3, 10_000_000)
    y = np.sin(x) + rng.normal(size=len(x))
    ours, fit = timed(lambda: lk.fit(lk.Polynomial(8), x=x, y=y))
    theirs, found = timed(lambda: np.polyfit(x, y, 8), repeats=2, warm=False)
    agree(fit.estimate[:-1], found[::-1], fit.stderr[:-1], 1e-6)
    tracemalloc.start()
    lk.fit(lk.Polynomial(8), x=x, y=y)
    memory = tracemalloc.get_traced_memory()[1] / (x.nbytes + y.nbytes)
    tracemalloc.stop()
    work = f"`fit`, 10 million rows, degree 8, in {memory:.2f} times the input's memory"
    yield Row(work, ours, "`numpy.polyfit`", theirs, 5)


def _small_linear_row(degree: int) -> Row:
    rng = np.random.default_rng(0)
    data = [(x := rng.uniform(0, 10, n), 1 + x + rng.normal(size=n)) for n in range(10, 210)]

    def by_likelab() -> list[tuple[object, object]]:
        fits = (lk.fit(lk.Polynomial(degree), x=x, y=y) for x, y in data)
        return [(fit.estimate, fit.stderr) for fit in fits]

    def by_statsmodels() -> list[tuple[object, object]]:
        fits = (sm.OLS(y, np.vander(x, degree + 1, increasing=True)).fit() for x, y in data)
        return [(fit.params, fit.bse) for fit in fits]

    (ours, mine), (theirs, found) = timed(by_likelab, 5), timed(by_statsmodels, 5)
    agree(np.array(mine)[..., :-1], found, np.array(found)[:, 1:], 1e-8)
    return Row(f"`fit`, degree {degree}, 200 different lengths", ours / 200, "statsmodels", theirs / 200, 1)


def small_linear_fits() -> Iterator[Row]:
    yield from map(_small_linear_row, (1, 3))


def _small_curve_rows(name: str) -> Iterator[Row]:
    (in_numpy, start, truth), in_jax = curves(np)[name], curves(jnp)[name][0]
    data = in_numpy(X, *truth) + np.random.default_rng(0).normal(0, 0.2, (50, len(X)))
    model, peer = lk.Curve(in_jax, start), lmfit.Model(in_numpy)
    ours, fits = timed(lambda: [lk.fit(model, x=X, y=y) for y in data])
    theirs, found = timed(lambda: [peer.fit(y, x=X, **start) for y in data])
    agree(fits[0].estimate[:-1], list(found[0].best_values.values()), fits[0].stderr[:-1], 1e-2)
    yield Row(f"`fit`, one {name} curve", ours / len(data), "lmfit", theirs / len(data), 1)
    if len(start) == 4:
        ours, table = timed(lambda: lk.intervals(fits[0]))
        theirs, ends = timed(lambda: lmfit.conf_interval(found[0], found[0], sigmas=[0.95]))
        theirs_ends = [[ends[label][0][1], ends[label][-1][1]] for label in start]
        agree(table[["lower", "upper"]][:4], theirs_ends, fits[0].stderr.to_numpy()[:4, None], 0.1)
        yield Row(f"`intervals`, one {name} curve", ours, "lmfit's `conf_interval`", theirs, 1)


def small_curves() -> Iterator[Row]:
    for name in curves(np):
        yield from _small_curve_rows(name)
