"""Maxima at infinity, on slanting edges and where a formula is 0 / 0, against the simpler models that they become."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from curve_cases import failed, logistic
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import likelab as lk
from likelab.inference.optimise.diagnosis import polished

HALF_CHI2 = stats.chi2.ppf(0.95, 1) / 2
POSITIVE = (0, None)
X = np.arange(1.0, 9.0)
STRAIGHT = 0.3 * X + 0.004 * X**2 + np.random.default_rng(0).normal(0, 0.05, 8)


def ends(fit, method="profile"):
    return lk.intervals(fit, method=method)[["lower", "upper"]]


def fall(fit, residuals, start):
    """How far a curve's log-likelihood lies below the fit's, at the least squares that SciPy finds."""
    squares = 2 * optimize.least_squares(residuals, start, xtol=1e-14, ftol=1e-14, x_scale="jac").cost
    return fit.n / 2 * np.log(squares / fit.n / fit.estimate["sigma"] ** 2)


def test_quantities_have_their_limits_under_separation():
    quantities = {"ld50": lambda a, b: -a / b, "at_2": lambda a, b: a + 2 * b, "at_3": lambda a, b: a + 3 * b}
    model, x = lk.Model(logistic, {"a": 0, "b": 0}).derive(**quantities), np.repeat(np.arange(5.0), 10)
    partly, wholly = (failed("unbounded", ["a", "b"], model, x=x, y=np.arange(50) >= first) for first in (26, 30))
    assert_allclose(lk.intervals(partly, method="wald").estimate[2:], [2, special.logit(0.4), np.inf], rtol=1e-4)
    # Any other row can be fitted perfectly, which leaves ten successes in ten.
    assert special.expit(ends(wholly).lower["at_3"]) == pytest.approx(np.exp(-HALF_CHI2 / 10), rel=1e-5)


def test_a_saturating_curve_that_straightens_until_it_has_no_digits():
    model = lk.Curve(lambda x, v, k: v * (1 - jnp.exp(-k * x)), {"v": 5, "k": 0.5}, bounds={"k": POSITIVE})
    fit = failed("unbounded", ["v"], model.derive(slope=lambda v, k: v * k), x=X, y=STRAIGHT)
    assert lk.intervals(fit, method="wald").estimate["slope"] == pytest.approx(X @ STRAIGHT / (X @ X), rel=1e-5)


def test_a_shape_whose_bound_is_the_gompertz_curve():
    x = np.arange(0.0, 24, 2)

    def misses(top, rate, time):
        return y - top * np.exp(-np.exp(-rate * (x - time)))

    def richards(x, top, rate, time, shape):
        return top / (1 + shape * jnp.exp(-rate * (x - time))) ** (1 / shape)

    y = 1000 * (1 - np.exp(-0.2 * x)) ** 4 + np.random.default_rng(0).normal(0, 20, 12)
    model = lk.Curve(richards, {"top": 900, "rate": 0.3, "time": 8, "shape": 1}, bounds={"shape": POSITIVE})
    fit = failed("boundary", ["shape"], model, x=x, y=y)
    assert fall(fit, lambda p: misses(*p), [1000, 0.3, 9]) == pytest.approx(0, abs=1e-4)


def test_two_rates_that_are_best_equal():
    x = np.array([0.5, 1, 2, 3, 4, 6, 8, 12])

    def bateman(x, a, ka, ke):
        return a * (jnp.exp(-ke * x) - jnp.exp(-ka * x)) / (ka - ke)

    y = 4 * x**1.4 * np.exp(-0.6 * x) + np.random.default_rng(0).normal(0, 0.2, 8)
    fit = lk.fit(lk.Curve(bateman, {"a": 5, "ka": 1.5, "ke": 0.1}), x=x, y=y)
    assert fall(fit, lambda p: y - p[0] * x * np.exp(-p[1] * x), [4, 0.5]) == pytest.approx(0, abs=1e-5)
    plain, corrected = ends(fit).loc["ka"], ends(fit, "auto").loc["ka"]
    for ka in plain:
        found = fall(fit, lambda p, ka=ka: y - p[0] * (np.exp(-p[1] * x) - np.exp(-ka * x)) / (ka - p[1]), [4, 0.5])
        assert found == pytest.approx(HALF_CHI2, abs=1e-4)
    assert corrected.lower < plain.lower < plain.upper < corrected.upper
    with pytest.raises(lk.ModelError, match="singular"):
        lk.bias(fit)


def test_a_far_fit_on_a_plateau_does_not_end_the_search():
    x = np.geomspace(1, 100, 10)
    model = lk.Curve(lambda x, a, b, c: a * x**b + c, {"a": 1, "b": 0.5, "c": 0})
    # The search for the first met a plateau, and that for the second leapt to the branch of negative a.
    for seed in (13, 16):
        y = 2 * x**0.3 + 1 + np.random.default_rng(seed).normal(0, 0.5, 10)
        fit = lk.fit(model, x=x, y=y)
        a = ends(fit).lower["a"]
        assert a > 0
        assert fall(fit, lambda p, a=a, y=y: y - a * x ** p[0] - p[1], [0.3, 1]) == pytest.approx(HALF_CHI2, abs=1e-5)


def test_a_second_exponential_that_is_not_needed_leaves_both_rates_open():
    x = np.linspace(0, 10, 40)
    y = 5 * np.exp(-0.5 * x) + np.random.default_rng(6).normal(0, 0.1, 40)
    model = lk.Curve(
        lambda x, a, k, b, m: a * jnp.exp(-k * x) + b * jnp.exp(-m * x), {"a": 3, "k": 1, "b": 2, "m": 0.2}
    )
    fit = lk.fit(model, x=x, y=y)
    assert fall(fit, lambda p: y - p[0] * np.exp(-p[1] * x), [5, 0.5]) < HALF_CHI2
    assert (ends(fit).loc[["k", "m"]] == [-np.inf, np.inf]).all(axis=None)


def test_quantities_of_a_proportion_that_is_0():
    model = lk.Model(
        lambda x, p, q: dist.Binomial(20, probs=jnp.where(x > 0, p, q)),
        {"p": 0.5, "q": 0.5},
        bounds={"p": (0, 1), "q": (0, 1)},
    ).derive(ratio=lambda p, q: p / q, steep=lambda p, q: p + jnp.sqrt(q))
    fit = failed("boundary", ["q"], model, x=[1, 0], y=[5, 0])
    table = ends(fit)

    def held(q_of, highest):
        def cost(p):
            return -stats.binom.logpmf([5, 0], 20, [p, q_of(p)]).sum()

        return fit.loglik + optimize.minimize_scalar(cost, bounds=(0, highest), options={"xatol": 1e-10}).fun

    assert table.upper["ratio"] == np.inf
    assert held(lambda p: p / table.lower["ratio"], 1) == pytest.approx(HALF_CHI2, abs=1e-5)
    for end in table.loc["steep"]:
        assert held(lambda p, end=end: (end - p) ** 2, end) == pytest.approx(HALF_CHI2, abs=1e-4)


def test_a_category_that_nobody_chose():
    model = lk.Model(lambda x, p, q: dist.Categorical(jnp.array([p, q, 1 - p - q])), {"p": 0.3, "q": 0.3})
    fit = failed("boundary", ["p", "q"], model, y=[0] * 7 + [1] * 5)
    assert_allclose(fit.estimate, [7 / 12, 5 / 12], atol=1e-5)
    falls = stats.binom.logpmf(7, 12, 7 / 12) - stats.binom.logpmf(7, 12, ends(fit).loc["p"])
    assert_allclose(falls, HALF_CHI2, atol=1e-5)


def test_a_search_without_derivatives_keeps_the_noise_of_its_curve():
    fit = lk.fit(lk.Curve(lambda x, a, b: a + b * x, {"a": 5, "b": 5}), x=X, y=STRAIGHT)
    start = np.array([[5.0, 5.0, 1.0]])
    a, b, sigma = polished(fit.fitted.objective, start, start)[0][0]
    assert sigma == pytest.approx(np.sqrt(np.mean((STRAIGHT - a - b * X) ** 2)))


def test_calibration_with_an_estimate_on_its_bound():
    model = lk.Curve(lambda x, a, b: a + b * x, {"a": 5, "b": 5}, bounds={"a": POSITIVE})
    found = lk.invert(failed("boundary", ["a"], model, x=X, y=STRAIGHT), 1.0).iloc[0]
    slope = X @ STRAIGHT / (X @ X)
    # The band's lower side is that of a line through 0.
    reach = stats.t.ppf(0.975, 6) * np.sqrt(((STRAIGHT - slope * X) ** 2).sum() / 6 * (1 + found.upper**2 / (X @ X)))
    assert slope * found.upper - 1 == pytest.approx(reach, rel=1e-5)
    assert found.lower < 1 / slope - 0.4


def test_a_weak_peak_in_counts_is_found_from_a_poor_background():
    x = np.arange(100.0, 160, 2)

    def rate(x, s, m, b, t, exp=jnp.exp):
        return s * exp(-((x - m) ** 2) / 8) + b * exp(-(x - 100) / t)

    start, truth = {"s": 5, "m": 124, "b": 20, "t": 20}, [8, 125, 30, 30]
    model = lk.Model(lambda x, s, m, b, t: dist.Poisson(rate(x, s, m, b, t)), start, bounds={"s": POSITIVE})
    for seed in (32, 44):
        y = np.random.default_rng(seed).poisson(rate(x, *truth, np.exp))
        best = optimize.minimize(lambda p, y=y: -stats.poisson.logpmf(y, rate(x, *p, np.exp)).sum(), truth)
        assert lk.fit(model, x=x, y=y).loglik > -best.fun - 1e-6
