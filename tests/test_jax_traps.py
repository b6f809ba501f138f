"""Places where JAX and NumPyro, used plainly, give a wrong number or compile again."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import numpyro.distributions as dist
import pytest
from curve_cases import DECAYING, NOISE, RISING, N, X, decay, line, logistic
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import likelab as lk
from likelab.models.arrays import float64
from likelab.models.data import read_data
from likelab.models.distributions.gamma import log_gamma
from likelab.models.problem import Problem


@float64
def row_loglik(function, value, y, censored=0):
    """One row's log-likelihood under a model of one parameter, and its slope."""
    design, response = read_data({"y": [y], "censored": [censored]})
    term = Problem.bind(lk.Model(function, {"t": value}), design).term
    both = jax.jit(lambda z: jax.jvp(lambda at: term.loglik(at, response)[0], (z,), (np.ones(1),)))
    return [float(part) for part in both(np.array([value]))]


@pytest.fixture
def compilations():
    seen = []

    def listener(event, duration, **_):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listener)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listener)


def test_new_data_of_the_same_shape_compile_nothing(compilations):
    def refit(seed):
        rng = np.random.default_rng(seed)
        x = np.sort(rng.uniform(0, 5, 47))
        y = 5 * np.exp(-0.8 * x) + 1 + 0.1 * rng.normal(size=47)
        return lk.fit(lk.Curve(lambda x, a, k, c: decay(x, a, k, c), {"a": 1 + seed, "k": 1, "c": 0}), x=x, y=y)

    first = refit(0)
    assert 0 < len(compilations) <= 4
    compilations.clear()
    assert refit(1).loglik != first.loglik
    assert not compilations


def test_a_changed_captured_value_changes_the_fit(compilations):
    factor, column = 1.0, X.copy()
    model = lk.Curve(lambda x, b: factor * b * column, {"b": 1})
    first = lk.fit(model, y=5 * X + NOISE)
    compilations.clear()
    column *= 2
    assert lk.fit(model, y=5 * X + NOISE).estimate["b"] == pytest.approx(first.estimate["b"] / 2)
    assert not compilations
    factor = 4.0
    assert lk.fit(model, y=5 * X + NOISE).estimate["b"] == pytest.approx(first.estimate["b"] / 8)
    assert_allclose(first.residuals, 5 * X + NOISE - first.estimate["b"] * X, atol=1e-12)


def test_import_and_use_change_no_global_setting():
    script = """
import jax, numpy, numpyro.distributions as dist, warnings
def settings():
    return dict(jax.config.values), numpy.geterr(), list(warnings.filters), dist.Distribution._validate_args
before = settings()
import likelab as lk
lk.fit(lk.Model(lambda x, r: dist.Poisson(r), {"r": 1}), y=[1, 2, 4])
assert settings() == before
assert jax.numpy.ones(1).dtype == "float32"
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)


def test_float64_in_another_thread():
    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(lk.fit, lk.Curve(line, {"a": 0, "b": 0}), x=X, y=RISING).result()
    assert_allclose(fit.estimate[["b", "a"]], np.polyfit(X, RISING, 1), rtol=1e-13)


def test_a_float32_constant_is_pointed_out():
    column = jnp.asarray(X, jnp.float32)
    with pytest.warns(lk.FitWarning, match="float32"):
        lk.simulate(lk.Curve(lambda x, b: b * column, {"b": 1}), truth={"b": 1, "sigma": 1}, n=N)


def test_the_gradient_at_a_logit_of_zero():
    assert row_loglik(lambda x, t: dist.Bernoulli(logits=t), 0.0, 0.0) == pytest.approx([-np.log(2), -0.5])
    assert row_loglik(lambda x, t: dist.Binomial(10, logits=t), 0.0, 3.0)[1] == pytest.approx(-2)


def test_a_wrong_gradient_at_the_start_is_not_taken_for_a_maximum():
    model = lk.Model.from_logpdf(lambda x, y, a: logistic(0, a, 0).log_prob(y), {"a": 0})
    with pytest.warns(lk.FitWarning, match="unbounded"):
        lk.fit(model, y=np.zeros(N))


def test_probabilities_are_not_clipped():
    assert row_loglik(lambda x, t: dist.Bernoulli(probs=jnp.exp(t)), -100.0, 1.0) == pytest.approx([-100, 1])


def student_tail(df, y):
    return mpmath.betainc(df / 2, 0.5, 0, df / (df + y**2), regularized=True) / 2


@pytest.mark.parametrize(
    ("function", "value", "y", "side", "tail"),
    [
        (lambda x, t: dist.Normal(0, t), 1.0, 21.0, 1, lambda t, y: mpmath.ncdf(-y / t)),
        (lambda x, t: dist.Weibull(1, t), 100.0, 1e-5, -1, lambda t, y: -mpmath.expm1(-(y**t))),
        (lambda x, t: dist.Gamma(t), 2.5, 300.0, 1, lambda t, y: mpmath.gammainc(t, y, regularized=True)),
        (lambda x, t: dist.Gamma(t), 0.05, 1e-30, -1, lambda t, y: mpmath.gammainc(t, 0, y, regularized=True)),
        (lambda x, t: dist.StudentT(t), 0.7, 3.0, 1, student_tail),
        (lambda x, t: dist.StudentT(t), 3.0, 1e8, 1, student_tail),
        (lambda x, t: dist.Beta(2, t), 30.0, 0.999, 1, lambda t, y: mpmath.betainc(t, 2, 0, 1 - y, regularized=True)),
    ],
)
def test_far_and_heavy_tails(function, value, y, side, tail):
    def exact(t):
        return mpmath.log(tail(t, mpmath.mpf(y)))

    with mpmath.workdps(40):
        expected = [float(exact(mpmath.mpf(value))), float(mpmath.diff(exact, value))]
    assert_allclose(row_loglik(function, value, y, side), expected, rtol=1e-9)


def test_numpyros_censoring_wrapper_is_not_clipped():
    def function(x, t):
        return dist.RightCensoredDistribution(dist.Exponential(t), censored=np.ones(1, bool))

    assert row_loglik(function, 1.0, 100.0) == pytest.approx([-100, -100])


@pytest.mark.parametrize("size", [0.3, 12.0, 1e9])
def test_the_negative_binomial_density(size):
    with mpmath.workdps(40):
        k = mpmath.mpf(size)
        exact = mpmath.binomial(k + 8, 9) * (k / (k + 7)) ** k * (7 / (k + 7)) ** 9
    found = row_loglik(lambda x, t: dist.NegativeBinomial2(7.0, t), size, 9.0)[0]
    assert found == pytest.approx(float(mpmath.log(exact)), abs=1e-12)


def test_the_derivatives_of_log_gamma():
    t, function = np.geomspace(1e-6, 1e9, 60), log_gamma
    for order in range(3):
        function = jax.grad(function)
        assert_allclose(float64(jax.jit(jax.vmap(function)))(t), special.polygamma(order, t), rtol=1e-13, atol=0)


def test_a_scalar_poisson_draws_every_row_with_the_right_variance():
    y = lk.simulate(lk.Model(lambda x, r: dist.Poisson(r), {"r": 1}), truth={"r": 1e8}, n=4000)
    assert y.var() / 1e8 == pytest.approx(1, abs=4 * np.sqrt(2 / 4000))


def test_a_power_at_x_of_zero():
    def hill(x, v, k, n):
        return v * (x / k) ** n / (1 + (x / k) ** n)

    y = hill(X, 4, 2, 2) + 0.1 * NOISE
    expected, _ = optimize.curve_fit(hill, X, y, [4, 2, 2], xtol=1e-14, ftol=1e-14)
    assert_allclose(lk.fit(lk.Curve(hill, {"v": 3, "k": 1, "n": 1}), x=X, y=y).estimate.iloc[:3], expected, rtol=1e-6)


@pytest.mark.parametrize("shape", [0.0, -1e-9, 0.03])
def test_the_gev_near_shape_zero(shape):
    def exact(xi):
        gumbel = mpmath.log1p(1.5 * xi) / xi if xi else mpmath.mpf(1.5)
        return -(1 + xi) * gumbel - mpmath.exp(-gumbel)

    found = row_loglik(lambda x, t: lk.GEV(0, 1, t), shape, 1.5)
    with mpmath.workdps(40):
        assert_allclose(found, [stats.genextreme.logpdf(1.5, -shape), float(mpmath.diff(exact, shape))], rtol=1e-12)


def test_a_function_sees_all_of_x_and_no_padding():
    fit = lk.fit(lk.Curve(lambda x, a, b: a + b * (x - x.mean()), {"a": 0, "b": 0}), x=X, y=DECAYING)
    assert fit.estimate["a"] == pytest.approx(DECAYING.mean(), rel=1e-12)
