"""Models that hold a loop, such as a root finder or an ODE solver, against the same curve in closed form."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax.experimental.ode import odeint
from numpy.testing import assert_allclose
from scipy import optimize

import likelab as lk
from likelab.comparisons.checks.simulation import refit_cost
from likelab.models.arrays import float64
from likelab.models.data import read_data
from likelab.models.problem import Problem
from likelab.models.tracing.reverse_mode import without_rules

X = np.linspace(0.5, 6, 14)
Y = np.sqrt(2 + 3 * X) + np.random.default_rng(0).normal(0, 0.05, len(X))
START = {"a": 1.0, "b": 1.0}


def by_newton(x, a, b):
    square = a + b * x

    def unsettled(state):
        return (state[1] < 60) & (jnp.abs(state[0] ** 2 / square - 1).max() > 1e-15)

    return jax.lax.while_loop(unsettled, lambda s: ((s[0] + square / s[0]) / 2, s[1] + 1), (jnp.ones_like(x), 0))[0]


def test_a_while_loop_gives_the_fit_intervals_and_posterior_of_its_formula():
    fit = lk.fit(lk.Curve(by_newton, START), x=X, y=Y)
    estimate, covariance = optimize.curve_fit(lambda x, a, b: np.sqrt(a + b * x), X, Y, xtol=1e-14, ftol=1e-14)
    errors = np.sqrt(covariance.diagonal())
    assert_allclose(fit.estimate[:2], estimate, rtol=1e-7)
    assert_allclose(fit.stderr[:2], errors, rtol=1e-5)

    lowest_b = lk.intervals(fit, method="profile").loc["b", "lower"]
    rss = optimize.minimize_scalar(lambda a: np.sum((Y - np.sqrt(a + lowest_b * X)) ** 2), (1, 3)).fun
    assert len(X) * np.log(rss / np.sum(fit.residuals**2)) == pytest.approx(3.841459, abs=1e-5)

    draws = lk.posterior(fit, chains=2)["posterior"]["b"].to_numpy()
    assert draws.mean() == pytest.approx(estimate[1], abs=0.15 * errors[1])
    assert draws.std() == pytest.approx(errors[1] * np.sqrt(12 / 10), rel=0.15)


def test_a_diffrax_model_gives_the_fit_of_its_solution():
    def solved(x, a, b):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, _: b / (2 * y)),
            diffrax.Tsit5(),
            t0=0.0,
            t1=x.max(),
            dt0=None,
            y0=jnp.sqrt(a),
            saveat=diffrax.SaveAt(ts=x),
            stepsize_controller=diffrax.PIDController(rtol=1e-12, atol=1e-12),
            adjoint=diffrax.ForwardMode(),
            throw=False,
        ).ys

    fit = lk.fit(lk.Curve(solved, START), x=X, y=Y)
    estimate, covariance = optimize.curve_fit(lambda x, a, b: np.sqrt(a + b * x), X, Y, xtol=1e-14, ftol=1e-14)
    assert_allclose(fit.estimate[:2], estimate, rtol=1e-7)
    assert_allclose(fit.stderr[:2], np.sqrt(covariance.diagonal()), rtol=1e-5)


def by_odeint(x, a, b):
    return odeint(lambda y, t: b / (2 * y), jnp.sqrt(a), jnp.append(0.0, x), rtol=1e-12, atol=1e-12)[1:]


def test_a_solver_with_only_reverse_derivatives_gives_the_fit_of_its_solution():
    fit = lk.fit(lk.Curve(by_odeint, START), x=X, y=Y)
    estimate, covariance = optimize.curve_fit(lambda x, a, b: np.sqrt(a + b * x), X, Y, xtol=1e-14, ftol=1e-14)
    assert_allclose([*fit.estimate[:2], *fit.stderr[:2]], [*estimate, *np.sqrt(covariance.diagonal())], rtol=1e-6)


def test_a_rule_that_differs_from_the_functions_own_steps_is_refused():
    root = jax.custom_vjp(lambda square: jax.lax.stop_gradient(jnp.sqrt(square)))
    root.defvjp(lambda square: (jnp.sqrt(square),) * 2, lambda value, slope: (slope / (2 * value),))
    with pytest.raises(lk.ModelError, match="custom_jvp"):
        lk.fit(lk.Curve(lambda x, a, b: root(a + b * x), START), x=X, y=Y)


def test_a_distribution_around_such_a_solver_is_refused_with_the_way_out():
    model = lk.Model(lambda x, a, b: dist.Normal(by_odeint(x, a, b)), START)
    with pytest.raises(lk.ModelError, match=r"custom_vjp.*diffrax\.ForwardMode"):
        lk.fit(model, x=X, y=Y)


@float64
def test_such_a_solver_gives_up_on_a_stiff_trial_point():
    decay = jax.jit(lambda k: without_rules(lambda k: odeint(lambda y, t: -k * y, 1.0, X), k))
    assert_allclose(decay(np.ones(())), np.exp(X[0] - X), atol=1e-6)
    assert np.isnan(decay(np.array(1e12))[1:]).all()


def test_a_comparison_budgets_for_the_length_of_a_loop():
    def cost(steps):
        def by_euler(x, a, b):
            return jax.lax.fori_loop(0, steps, lambda _, y: y + x / steps * b / (2 * y), jnp.sqrt(a) + 0 * x)

        return refit_cost(Problem.bind(lk.Curve(by_euler, START), read_data({"x": X})[0]))

    assert cost(10_000) / cost(1000) == pytest.approx(10, rel=0.05)
