"""One search in any batch: the multistart, its screen, the choice among equal maxima, and the compiled loop."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from curve_cases import NOISE, N, X, decay, gamma, logistic, peak
from numpy.testing import assert_allclose
from scipy import optimize, special

import likelab as lk
from likelab.inference.optimise import search
from likelab.inference.optimise.compiled_loop import levenberg_marquardt
from likelab.inference.optimise.newton import maximise
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.whitening import solved, whitener
from likelab.inference.solution import lengths

RNG = np.random.default_rng
UNEVEN = np.sort(RNG(0).uniform(0, 5, N))


def wave(x, a, w, p, c):
    return a * jnp.sin(w * x + p) + c


def hinge(x, a, b, c, k):
    return a + b * x + c * jnp.maximum(x - k, 0)


def two_peaks(x, a, m, s, b, n, t):
    return peak(x, a, m, s, 0) + peak(x, b, n, t, 0)


def test_waves_are_found_from_ones_in_a_batch_as_alone():
    rng, model = RNG(1), lk.Curve(wave, dict.fromkeys("awpc", 1))
    w, p = rng.uniform(1.5, 16, (12, 1)), rng.uniform(-1.5, 3.5, (12, 1))
    ys = 3 * np.sin(w * UNEVEN + p) + 5 + 0.1 * rng.normal(size=(12, N))
    fits = lk.fit_many(model, x=UNEVEN, y=ys)
    assert_allclose(fits.estimate[["a", "w", "p"]], np.hstack([3 + 0 * w, w, p]), atol=0.15)
    for member in (0, 5):
        assert_allclose(lk.fit(model, x=UNEVEN, y=ys[member]).estimate, fits.estimate.iloc[member], rtol=1e-6)


@pytest.mark.parametrize(("start", "alias"), [(1, 0), (70, 1)])
def test_of_aliases_the_nearest_to_the_start_is_given(start, alias):
    model = lk.Curve(wave, {"a": 1, "w": start, "p": 0, "c": 0})
    fit = lk.fit(model, x=X, y=2 * np.sin(19 * X + 0.5) + 0.1 * NOISE)
    assert_allclose(fit.estimate[["a", "w", "p"]], [2, 19 + alias * 2 * np.pi / X[1], 0.5], atol=0.1)


@pytest.mark.parametrize(("m", "n"), [(4.4, 4.9), (4.9, 4.4), (1, 1)])
def test_components_keep_the_order_of_the_start(m, n):
    y = 5 * np.exp(-((X - 1) ** 2) / 0.08) + 2 * np.exp(-((X - 3) ** 2) / 0.32) + 0.05 * NOISE
    fit = lk.fit(lk.Curve(two_peaks, {"a": 1, "m": m, "s": 1, "b": 1, "n": n, "t": 1}), x=X, y=y)
    left, right = ("ams", "bnt") if m <= n else ("bnt", "ams")
    truth = [5, 1, 0.2, 2, 3, 0.4]
    found, cov = optimize.curve_fit(
        lambda x, a, m, s, b, n, t: a * np.exp(-(((x - m) / s) ** 2) / 2) + b * np.exp(-(((x - n) / t) ** 2) / 2),
        X,
        y,
        truth,
    )
    assert_allclose(fit.estimate[list(left + right)], found, rtol=1e-5)
    assert_allclose(fit.stderr[list(left + right)], np.sqrt(cov.diagonal()), rtol=1e-3)


def least_squares_at(k, y):
    design = np.column_stack([X**0, X, np.maximum(X - k, 0)])
    return np.linalg.lstsq(design, y)[0], np.sum((y - design @ np.linalg.lstsq(design, y)[0]) ** 2)


@pytest.mark.filterwarnings("ignore::likelab.FitWarning")
def test_broken_lines_reach_the_best_corner_and_their_errors_allow_for_it():
    ys = 1 + 0.2 * X + 1.2 * np.maximum(X - 3, 0) + 0.4 * RNG(2).normal(size=(12, N))
    fits = lk.fit_many(lk.Curve(hinge, {"a": 0, "b": 0, "c": 1, "k": 1}), x=X, y=ys)
    assert set(fits.status) == {"ok", "non-smooth"}
    for y, (_, estimate), (_, stderr) in zip(ys, fits.estimate.iterrows(), fits.stderr.iterrows(), strict=True):
        squares = min(least_squares_at(k, y)[1] for k in np.linspace(0, 5, 4 * 49 + 1)[4:-4])
        assert N / 2 * np.log(N * estimate["sigma"] ** 2 / squares) < 0.011
        errors = []
        for k in estimate["k"] + np.array([-1e-6, 1e-6]):
            jacobian = np.column_stack([X**0, X, np.maximum(X - k, 0), k < X])
            errors.append(estimate["sigma"] * np.sqrt(np.linalg.inv(jacobian.T @ jacobian)[1, 1] * N / (N - 4)))
        assert min(errors) * 0.999 < stderr["b"] < max(errors) * 1.001


def test_a_joint_fit_finds_a_shared_frequency():
    one, other = (lk.Curve(wave, dict.fromkeys("awpc", 1)).on(x=x, y=np.sin(11 * x) + 0.1 * NOISE) for x in (X, UNEVEN))
    assert lk.fit({"one": one, "other": other}).estimate["w"] == pytest.approx(11, abs=0.05)


def exponential(x, y, rate):
    return jnp.log(rate) - rate * y


SOUND = {
    "curve": (lk.Curve(decay, {"a": 4, "k": 1, "c": 0}), lambda r, s: 5 * np.exp(-0.8 * X) + r.normal(0, 0.2, s)),
    "logistic": (lk.Model(logistic, {"a": 0, "b": 0}), lambda r, s: r.random(s) < special.expit(X - 2.5)),
    "gamma": (lk.Model(gamma, {"shape": 1, "rate": 1}), lambda r, s: r.gamma(3, size=s)),
    "log-density": (lk.Model.from_logpdf(exponential, {"rate": 1}), lambda r, s: r.exponential(3, s)),
    "probit": (
        lk.Model(lambda x, a, b: dist.Bernoulli(probs=dist.Normal().cdf(a + b * x)), {"a": 0, "b": 0}),
        lambda r, s: r.normal(size=s) < 0.3 * X - 0.5,
    ),
}


@pytest.mark.parametrize("kind", SOUND)
def test_sound_fits_skip_the_multistart_and_the_loop_agrees_with_the_solver(kind, monkeypatch):
    (model, draw), count = SOUND[kind], 200
    ys = draw(RNG(3), (count, N)).astype(float)
    monkeypatch.setattr(search, "multistart", lambda *arguments: pytest.fail("the screen fired"))
    fitted = lk.fit(model, x=X, y=ys[0]).fitted
    assert (lk.fit_many(model, x=X, y=ys).status == "ok").all()

    objective = Objective.of(fitted.problem, fitted.response.with_values(ys))
    loop, solver = (route(objective, search.starts(objective)) for route in (levenberg_marquardt, maximise))
    assert solver.converged.all() and loop.converged.mean() > 0.95
    loop, solver = loop.take(loop.converged), solver.take(loop.converged)
    assert (np.abs(loop.z - solver.z) < 1e-6 * lengths(solver.root)).all()
    assert_allclose(loop.value, solver.value, rtol=1e-11, atol=1e-11)
    assert_allclose(lengths(loop.root), lengths(solver.root), rtol=1e-5)
    assert_allclose(lengths(loop.gauss_newton_root), lengths(solver.gauss_newton_root), rtol=1e-5)


def test_a_singular_member_disturbs_no_other():
    nearly = [[1, 1 - 1e-15], [1 - 1e-15, 1]]
    matrices = np.array([2 * np.eye(2), nearly, np.ones((2, 2)), np.full((2, 2), np.nan)])
    answers = solved(matrices, np.ones((4, 2, 1)))
    assert (answers[0] == 0.5).all() and np.isnan(answers[2:]).all()
    alone = [whitener(matrix[None]).definite[0] for matrix in matrices]
    assert alone == list(whitener(matrices).definite) == [True, False, False, False]
