"""Functions written for curve_fit, lmfit and iminuit, taken unchanged."""

import math
import os
import pickle
import signal
import threading
import time

import cloudpickle
import jax
import jax.numpy as jnp
import lmfit
import numpy as np
import pandas as pd
import pytest
from curve_cases import DECAYING, NOISE, N, X, failed
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import likelab as lk
from likelab.models.arrays import float64
from likelab.models.tracing import adapting
from likelab.models.tracing.differences import Direction, Point
from likelab.models.tracing.user_code import boxes_in, trace_user_code

START = {"a": 4.0, "k": 1.0, "c": 0.5}


def formula(x, a, k, c):
    return a * np.exp(-k * x) + c


def opaque(x, a, k, c):
    return a * np.exp(-max(k, 1e-15) * x) + c


def solved(x, a, k, c):
    return integrate.solve_ivp(lambda t, y: -k * (y - c), (0, 6), [a + c], t_eval=x, rtol=1e-10, atol=1e-12).y[0]


def catching(x, a, k, c):
    try:
        return opaque(x, a, k, c)
    except Exception:
        return np.full(len(x), 1e10)


def overwriting(x, a, k, c):
    x *= -float(k)
    return a * np.exp(x) + c


def by_rows(x, a, k, c):
    return [a * math.exp(-k * value) + c for value in x]


@pytest.fixture(scope="module")
def twin():
    return lk.fit(lk.Curve(lambda x, a, k, c: a * jnp.exp(-k * x) + c, START), x=X, y=DECAYING)


@pytest.fixture(scope="module")
def boxed():
    return lk.fit(lk.Curve(opaque, START), x=X, y=DECAYING)


def traced(function, x=X, **start):
    return trace_user_code(lambda values, x: adapting.call(function, (x,), values), "It", start, x)


@pytest.mark.parametrize(
    "function", [formula, opaque, solved, catching, overwriting, by_rows, lambda x, *p: opaque(x, *p)]
)
def test_agreement_with_curve_fit(function):
    estimate, covariance = optimize.curve_fit(formula, X, DECAYING, list(START.values()), xtol=1e-14, ftol=1e-14)
    fit = lk.fit(lk.Curve(function, START), x=X, y=DECAYING)
    assert_allclose([*fit.estimate[:3], *fit.stderr[:3]], [*estimate, *np.sqrt(covariance.diagonal())], rtol=1e-6)
    assert ("finite differences" in repr(fit)) == (fit.derivatives != "autodiff") == (function is not formula)


def test_a_composite_of_lmfit_keeps_its_own_sigma():
    peer, start = lmfit.models.GaussianModel() + lmfit.models.ConstantModel(), {"amplitude": 3, "center": 2, "sigma": 1}
    y = peer.eval(x=X, amplitude=4, center=2.3, sigma=0.6, c=1) + 0.1 * NOISE
    expected = peer.fit(y, x=X, **start, c=0.5, fit_kws={"xtol": 1e-13, "ftol": 1e-13}).params
    fit = lk.fit(lk.Curve(lambda x, **p: peer.eval(x=x, **p), start | {"c": 0.5}), x=X, y=y)
    assert list(fit.estimate.index) == [*start, "c", "noise"]
    for name in [*start, "c"]:
        assert fit.estimate[name] == pytest.approx(expected[name].value, rel=1e-5)
        # lmfit's errors come from one-sided differences with a step of 1e-5.
        assert fit.stderr[name] == pytest.approx(expected[name].stderr, rel=1e-4)


def test_a_black_box_gets_the_intervals_bias_and_bands_of_its_twin(boxed, twin):
    for route in (lk.intervals, lk.bias, lambda fit: lk.predict(fit, [0.3, 7.0])):
        assert_allclose(*(route(fit).select_dtypes("number") for fit in (boxed, twin)), rtol=1e-5, atol=1e-9)


def test_the_check_by_finite_differences_is_skipped(boxed):
    comparison = lk.compare(boxed, routes=["autodiff", "numerical"])
    assert comparison.passed and "would not be independent" in " ".join(repr(comparison).split())


def test_a_batch_equals_its_single_fits_and_a_worker_gets_the_same(boxed):
    rows = formula(X, 5, 0.8, 1) + 0.1 * np.random.default_rng(1).normal(size=(5, N))
    model = pickle.loads(cloudpickle.dumps(boxed.problem)).model
    singles = [lk.fit(boxed.model, x=X, y=y).estimate for y in rows]
    assert_allclose(lk.fit_many(model, x=X, y=rows).estimate, singles, rtol=1e-7)


def test_a_log_density_from_scipy_with_a_quantity():
    y = stats.gamma.rvs(3, scale=2, size=N, random_state=0)
    model = lk.Model.from_logpdf(lambda x, y, k, s: stats.gamma.logpdf(y, k, scale=s), {"k": 1, "s": 1})
    fit = lk.fit(model.derive(median=lambda k, s: stats.gamma.median(k, scale=s), rate=lambda s: np.reciprocal(s)), y=y)
    k, _, s = stats.gamma.fit(y, floc=0)
    information = N * np.array([[special.polygamma(1, k), 1 / s], [1 / s, k / s**2]])
    assert_allclose(fit.estimate, [k, s], rtol=1e-7)
    assert_allclose(fit.cov, np.linalg.inv(information), rtol=1e-5)
    found = lk.intervals(fit, method="wald")["estimate"]
    assert_allclose(found[["median", "rate"]], [stats.gamma.median(k, scale=s), 1 / s], rtol=1e-7)


def masked(x, a):
    y = np.zeros_like(x)
    y += a - x
    y[y < 0] = 0
    return y**2


@float64
@pytest.mark.parametrize(
    "function",
    [
        masked,
        lambda x, a: np.where(x > a, a * np.sqrt(x - a), 0),
        lambda x, a: special.erf(a * x) + np.polyval([a, 1], x),
        lambda x, a: np.interp(x - a, [-9.0, 9.0], [1.0, 4.0]),
        lambda x, a: np.exp(a * special.j0(np.asarray(x))),
    ],
)
def test_numpys_dispatch_gives_exact_derivatives(function):
    recorded, weights = traced(function, a=np.array(1.3)), np.arange(N)
    slope = jax.jit(jax.grad(lambda a: recorded({"a": a}, X) @ weights))(1.7)
    with np.errstate(invalid="ignore"):
        assert slope == pytest.approx((function(X, 1.7 + 1e-6) - function(X, 1.7 - 1e-6)) @ weights / 2e-6, rel=1e-7)
    assert not boxes_in(recorded)


@float64
def test_a_trace_that_gives_other_values_is_not_used():
    def through_a_view(x, a):
        y = np.exp(a * x)
        head = y[:5]
        head *= 1 + a
        return y

    recorded = traced(through_a_view, a=np.array(0.0))
    assert_allclose(recorded({"a": 0.5}, X), through_a_view(X, 0.5))
    assert "other values" in boxes_in(recorded)[0].reason


@float64
def test_three_derivatives_in_either_mode_and_the_slope_in_x():
    recorded = traced(opaque, **{name: np.array(value) for name, value in START.items()})

    def derivatives(function):
        def total(p):
            return jnp.sin(function(p[3] * X, *p[:3])).sum()

        return jax.jit(lambda p: (jax.grad(total)(p), jax.hessian(total)(p), jax.jacfwd(jax.hessian(total))(p)))

    point = np.array([2.0, 0.7, 0.0, 1.1])
    found = derivatives(lambda x, a, k, c: recorded({"a": a, "k": k, "c": c}, x))(point)
    expected = derivatives(lambda x, a, k, c: a * jnp.exp(-k * x) + c)(point)
    for one, other, tolerance in zip(found, expected, (1e-10, 1e-6, 1e-4), strict=True):
        assert_allclose(one, other, atol=tolerance * np.abs(other).max())


@pytest.mark.parametrize("noise", [0.0, 1e-9])
def test_steps_suit_any_units_and_their_error_is_measured(noise):
    rng = np.random.default_rng(0)
    for _ in range(100):
        width, height = 10 ** rng.uniform(-9, 9, 2)
        centre, base = width * rng.choice([0, 1e-17, 1, 1e3, 1e7]), height * rng.choice([0, 1, 1e3])
        size = width * 10 ** rng.uniform(-2, 2) if noise else 1.0
        x = centre + width * np.linspace(-3, 3, 20)

        def peak(p, x=x, base=base, height=height):
            return base + p[0] * np.exp(-(((x - p[1]) / p[2]) ** 2) / 2) + noise * height * rng.normal(size=20)

        point = Point(peak, np.array([height, centre, width]), [Direction(slice(k, k + 1), size) for k in range(3)])
        u = (x - centre) / width
        for k, factor in enumerate([1, height * u / width, height * u**2 / width]):
            exact = factor * np.exp(-(u**2) / 2)
            error = np.abs(point.derivative((k,)) - exact).max() / np.abs(exact).max()
            assert error < (1e-5 if noise else 1e-8) and error < 5 * point.stencil(k).error + 1e-15


def test_an_impossible_trial_point_is_passed_over_and_a_bound_is_kept():
    def fussy(x, a, k, c):
        if k > 1.05:
            raise OverflowError
        return formula(x, a, k, min(c, 0.9)) if a > 0 else np.nan * x

    fit = failed("boundary", ["c"], lk.Curve(fussy, START | {"a": 0.5}, bounds={"c": (None, 0.9)}), x=X, y=DECAYING)
    expected = optimize.curve_fit(lambda x, a, k: formula(x, a, k, 0.9), X, DECAYING, xtol=1e-14, ftol=1e-14)[0]
    assert_allclose(fit.estimate[:3], [*expected, 0.9], rtol=1e-6)


@float64
def test_differences_are_one_sided_at_a_bound_and_at_an_edge():
    def function(x, a, b):
        return math.exp(max(a, 0)) * (math.exp(b) if b <= 1 else math.log(-b)) * x

    bounds = {"a": (np.zeros(()), np.array(np.inf)), "b": (np.array(-np.inf), np.array(np.inf))}
    start = {"a": np.array(0.5), "b": np.array(0.5)}
    recorded = trace_user_code(lambda values: adapting.call(function, (np.ones(1),), values, bounds), "It", start)
    hessian = jax.jit(jax.hessian(lambda p: recorded({"a": p[0], "b": p[1]})[0]))(np.array([0.0, 1.0]))
    assert_allclose(hessian, np.e, rtol=1e-5)


@float64
def test_a_solver_is_stopped_at_a_stiff_trial_point():
    recorded = traced(lambda x, k: solved(x, 1.0, k, 0.0), k=np.array(0.01))
    assert np.isfinite(recorded({"k": 30.0}, X)).all() and np.isnan(recorded({"k": 1e12}, X)).all()


@pytest.mark.parametrize(
    ("model", "complaint"),
    [
        (lk.Curve(lambda x, a: math.log(-a) * x, {"a": 1}), "At the start.*ValueError"),
        (lk.Curve(lambda x, a: float(a) * x + np.random.normal(size=N), {"a": 1}), "random numbers"),
        (lk.Curve(lambda x, a: np.asarray(float(a) * jnp.exp(x)), {"a": 1}), "NumPy throughout"),
        (lk.Curve(lambda x, a: float(a) * x[1:], {"a": 1}), r"shape \(49,\)"),
        (lk.Curve(lambda x, a: float(a[0]) * x, {"a": np.ones(101)}), "limited to 100"),
        (lk.Model.from_logpdf(lambda x, y, a: stats.norm.logpdf(y, mean=a), {"a": 1}), "TypeError.*mean"),
    ],
)
def test_the_users_own_errors_are_shown(model, complaint):
    with pytest.raises(lk.ModelError, match=complaint):
        lk.fit(model, x=X, y=DECAYING)


def test_an_earlier_fit_keeps_a_captured_value_or_says_that_it_cannot(twin, monkeypatch):
    gain = 1.0
    monkeypatch.setenv("GAIN", "1")
    model = lk.Curve(lambda x, a, k, c: opaque(x, a * gain * float(os.environ["GAIN"]), k, c), START)
    first = lk.fit(model, x=X, y=DECAYING)
    gain = 2.0
    assert lk.fit(model, x=X, y=DECAYING).estimate["a"] == pytest.approx(twin.estimate["a"] / 2)
    assert_allclose(
        lk.covariance(first, "bootstrap", replicates=20), lk.covariance(twin, "bootstrap", replicates=20), 1e-4
    )
    monkeypatch.setenv("GAIN", "3")
    with pytest.raises(lk.ModelError, match="has changed"):
        lk.intervals(first)


def test_ctrl_c_stops_a_batch(capfd):
    running, calls = threading.Event(), []

    def slow(x, a, k, c):
        if k != START["k"] and threading.current_thread() is not threading.main_thread():
            running.set()
            calls.append(time.sleep(0.2))
        return opaque(x, a, k, c)

    def interrupt():
        running.wait(60)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        lk.fit_many(lk.Curve(slow, START), x=X, y=DECAYING + np.arange(16)[:, None])
    assert 0 < len(calls) < 8 and not capfd.readouterr().err


def test_errors_in_x_and_copies_by_group_match_the_traced_twin(boxed, twin):
    errors = {"x": X, "y": DECAYING, "xerr": np.full(N, 0.02), "yerr": np.full(N, 0.1)}
    assert_allclose(*(lk.fit(fit.model, **errors).estimate for fit in (boxed, twin)), rtol=1e-6)
    with pytest.raises(lk.ModelError, match="depends on the others"):
        lk.fit(lk.Curve(lambda x, a, k, c: opaque(x - x.mean(), a, k, c), START), **errors)
    grouped = {"data": pd.DataFrame({"x": X, "y": DECAYING, "g": np.arange(N) % 2}), "x": "x", "y": "y"}
    assert_allclose(*(lk.fit(fit.model.by("g", "a"), **grouped).estimate for fit in (boxed, twin)), rtol=1e-7)


@float64
@pytest.mark.parametrize("scalar", [float, np.positive])
def test_complex_results_and_several_responses(scalar):
    def slope(function):
        recorded = traced(function, a=np.array(1.0))
        return jax.jit(jax.jacfwd(lambda a: recorded({"a": a}, X)))(2.0)

    assert_allclose(slope(lambda x, a: np.exp(1j * scalar(a) * x)), 1j * X * np.exp(2j * X), atol=1e-9)
    assert_allclose(slope(lambda x, a: (scalar(a) * x, a**2)), np.column_stack([X, np.full(N, 4)]), atol=1e-9)


def test_a_function_in_single_precision_converges_as_far_as_it_can(twin):
    fit = lk.fit(lk.Curve(lambda x, a, k, c: opaque(x, a, k, c).astype(np.float32), START), x=X, y=DECAYING)
    assert_allclose((fit.estimate - twin.estimate) / twin.stderr, 0, atol=1e-3)
    assert_allclose(fit.stderr, twin.stderr, rtol=1e-3)
    assert 1e-7 < float(fit.derivatives.split()[-1]) < 1e-3


def test_an_ode_predicts_although_it_needs_its_times_in_order():
    def loosely(x, a, k, c):
        return integrate.solve_ivp(lambda t, y: -k * (y - c), (0, x[-1]), [a + c], t_eval=x).y[0]

    fit, later = lk.fit(lk.Curve(loosely, START), x=X, y=DECAYING), np.array([1.0, 9.0])
    assert_allclose(lk.predict(fit, later)["mean"], formula(later, *fit.estimate[:3]), rtol=3e-3)
