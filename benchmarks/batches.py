"""Many small fits: ``fit_many`` and ``study`` beside loops and hand-vectorised code."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import optimistix
import statsmodels.api as sm
from scipy import optimize, stats

import likelab as lk
from benchmarks.timing import Row, agree, timed

COUNT, LOOPED = 100_000, 500
X = np.linspace(0, 10, 50)


def curves(xp: Any) -> dict[str, tuple[Callable[..., Any], dict[str, float], list[float]]]:
    """Each curve in the given array library, with its start and its true values."""
    return {
        "decay": (lambda x, a, k, c: a * xp.exp(-k * x) + c, {"a": 4, "k": 0.4, "c": 0.5}, [5, 0.5, 1]),
        "saturation": (lambda x, v, k, c: v * x / (k + x) + c, {"v": 4, "k": 1.5, "c": 0.5}, [5, 2, 1]),
        "peak": (
            lambda x, a, m, s, c: a * xp.exp(-(((x - m) / s) ** 2) / 2) + c,
            {"a": 4, "m": 4.5, "s": 1.3, "c": 0.5},
            [5, 5, 1, 1],
        ),
    }


def _curve_rows(name: str) -> Iterator[Row]:
    (in_numpy, start, truth), in_jax = curves(np)[name], curves(jnp)[name][0]
    y, first = in_numpy(X, *truth) + np.random.default_rng(0).normal(0, 0.2, (COUNT, len(X))), list(start.values())
    model, work = lk.Curve(in_jax, start), f"`fit_many`, {name} curve, N = 50, {len(start)} parameters"
    ours, fits = timed(lambda: lk.fit_many(model, x=X, y=y))
    estimate, stderr = fits.estimate.to_numpy()[:, :-1], fits.stderr.to_numpy()[:, :-1]

    theirs, found = timed(lambda: [optimize.curve_fit(in_numpy, X, row, first) for row in y[:LOOPED]])
    agree(estimate[:LOOPED], [values for values, _ in found], stderr[:LOOPED], 1e-2)
    agree(stderr[:LOOPED], [np.sqrt(cov.diagonal()) for _, cov in found], stderr[:LOOPED], 1e-2)
    yield Row(work, ours / COUNT, "`curve_fit` loop", theirs / LOOPED, 50)

    @jax.jit
    @jax.vmap
    def vectorised(row: Any) -> Any:
        solver = optimistix.LevenbergMarquardt(rtol=1e-8, atol=1e-8)
        return optimistix.least_squares(
            lambda p, _: in_jax(X, *p) - row, solver, jnp.array(first, float), throw=False
        ).value

    with jax.enable_x64(True):
        theirs, found = timed(lambda: np.asarray(vectorised(y[:5000])))
    agree(estimate[:5000], found, stderr[:5000], 1e-2)
    yield Row(work, ours / COUNT, "`vmap` of optimistix", theirs / 5000, 15)


def _image_row() -> Row:
    (in_numpy, start, truth), rng = curves(np)["decay"], np.random.default_rng(0)
    errors, bad = rng.uniform(0.1, 0.3, (COUNT, len(X))), rng.random((COUNT, len(X))) < 0.05
    y, model = in_numpy(X, *truth) + rng.normal(0, errors), lk.Curve(in_numpy, start)
    ours, fits = timed(lambda: lk.fit_many(model, x=X, y=np.ma.array(y, mask=bad), yerr=errors))

    def by_loop(k: int) -> Any:
        kept = ~bad[k]
        return optimize.curve_fit(in_numpy, X[kept], y[k, kept], list(start.values()), errors[k, kept], True)[0]

    theirs, found = timed(lambda: list(map(by_loop, range(LOOPED))))
    agree(fits.estimate[:LOOPED], found, fits.stderr[:LOOPED], 1e-2)
    work = "`fit_many`, NumPy decay curve, N = 50, with its own errors and mask"
    return Row(work, ours / COUNT, "`curve_fit` loop", theirs / LOOPED, 50)


def curve_batches() -> Iterator[Row]:
    for name in curves(np):
        yield from _curve_rows(name)
    yield _image_row()


def _regression_row(kind: str, n: int, slopes: int) -> Row:
    rng = np.random.default_rng(0)
    x = rng.uniform(-1.5, 1.5, (n, slopes))
    linear, start = 0.5 + x @ np.linspace(0.8, -0.5, slopes), {"a": 0.0, "b": np.zeros(slopes)}
    if kind == "logistic":
        model, peer = lk.Model(lambda x, a, b: dist.Bernoulli(logits=a + x @ b), start), sm.Logit
        y = rng.binomial(1, 1 / (1 + np.exp(-linear)), (COUNT, n)).astype(float)
    else:
        model, peer = lk.Model(lambda x, a, b: dist.Poisson(jnp.exp(a + x @ b)), start), sm.Poisson
        y = rng.poisson(np.exp(linear), (COUNT, n)).astype(float)
    ours, fits = timed(lambda: lk.fit_many(model, x=x, y=y))
    design = sm.add_constant(x)

    def loop() -> Any:
        results = (peer(row, design).fit(np.zeros(slopes + 1), disp=0) for row in y[:LOOPED])
        return np.array([(result.params, result.bse) for result in results])

    theirs, found = timed(loop)
    agree(np.stack([fits.estimate, fits.stderr], axis=1)[:LOOPED], found, found[:, 1:], 1e-5)
    work = f"`fit_many`, {kind}, N = {n}, {slopes + 1} parameters"
    return Row(work, ours / COUNT, "statsmodels loop", theirs / LOOPED, 100)


def regression_batches() -> Iterator[Row]:
    for kind, n, slopes in (("logistic", 100, 1), ("logistic", 80, 3), ("Poisson", 60, 1), ("Poisson", 100, 2)):
        yield _regression_row(kind, n, slopes)


def _study_by_hand(design: Any, weights: Any, sigma: float, count: int) -> Any:
    """The mean, spread and both coverages of the weights and the noise, as one would vectorise them."""
    (n, size), rng = design.shape, np.random.default_rng(0)
    y = design @ weights + sigma * rng.standard_normal((count, n))
    found = y @ np.linalg.pinv(design).T
    rss = ((y - found @ design.T) ** 2).sum(axis=1)
    miss = np.abs(found - weights) / np.sqrt(rss[:, None] * np.linalg.inv(design.T @ design).diagonal())
    wald, exact = miss * n**0.5 < stats.norm.ppf(0.975), miss * (n - size) ** 0.5 < stats.t.ppf(0.975, n - size)
    return found.mean(axis=0), found.std(axis=0), wald.mean(axis=0), exact.mean(axis=0), (rss / n).mean()


def _polynomial_study_rows(degree: int, n: int) -> Iterator[Row]:
    x, weights, count = np.linspace(-5, 5, n), np.resize([0.0, 1, -1, 5], degree + 1), 500_000
    truth = {f"w{k}": weight for k, weight in enumerate(weights)} | {"sigma": 17.3}
    design, work = np.vander(x, degree + 1, increasing=True), f"`study`, degree {degree}, N = {n}"
    ours, summary = timed(lambda: lk.study(lk.Polynomial(degree), truth=truth, x=x, replicates=count).summary)
    theirs, (mean, sd, wald, *_) = timed(lambda: _study_by_hand(design, weights, 17.3, count))
    agree(summary["mean"][: degree + 1], mean, sd / count**0.5, 6)
    agree(summary["coverage_wald"][: degree + 1], wald, 0.3 / count**0.5, 6)
    yield Row(work, ours / count, "hand-vectorised NumPy", theirs / count, 2)

    def loop() -> None:
        rng = np.random.default_rng(0)
        for _ in range(LOOPED):
            sm.OLS(design @ weights + rng.normal(0, 17.3, n), design).fit().conf_int()

    yield Row(work, ours / count, "statsmodels loop", timed(loop)[0] / LOOPED, 100)


def polynomial_studies() -> Iterator[Row]:
    for degree, n in ((3, 80), (1, 30)):
        yield from _polynomial_study_rows(degree, n)


def _coverage_row(name: str, n: int) -> Row:
    function, start, values = curves(jnp)[name]
    model, truth = lk.Curve(function, start), dict(zip(start, values, strict=True)) | {"sigma": 0.2}

    def run(*methods: str) -> float:
        return timed(lambda: lk.study(model, truth=truth, x=np.linspace(0, 10, n), intervals=methods).summary)[0]

    return Row(
        f"`study` with r*, 10,000 {name} curves, N = {n}", run("wald", "rstar"), "Wald alone", run("wald"), 1 / 8
    )


def coverage_studies() -> Iterator[Row]:
    for name, n in (("decay", 10), ("decay", 50), ("saturation", 20), ("peak", 50)):
        yield _coverage_row(name, n)
