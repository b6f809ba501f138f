"""Likelihoods with no regular maximum get the right status, and a message that names the parameters."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from curve_cases import DECAYING, NOISE, RISING, N, X, decay, failed, gamma, line, logistic, normal_line
from numpy.testing import assert_allclose
from scipy import stats

import likelab as lk

ONES = {"a": 1, "b": 1, "c": 1}
LOGISTIC = lk.Model(logistic, {"a": 0, "b": 0})
STRAIGHT = stats.linregress(X, RISING)


def test_a_parameter_with_no_effect():
    fit = failed("unidentified", ["c"], lk.Curve(lambda x, a, b, c: a + b * x, ONES), x=X, y=RISING)
    assert_allclose(fit.stderr[["a", "b"]], [STRAIGHT.intercept_stderr, STRAIGHT.stderr], rtol=1e-8)


@pytest.mark.parametrize("origin", [0, 1e6])
def test_two_parameters_that_enter_as_a_sum(origin):
    fit = failed("unidentified", ["a", "c"], lk.Curve(lambda x, a, b, c: a + c + b * x, ONES), x=X + origin, y=RISING)
    assert_allclose([fit.estimate["b"], fit.stderr["b"]], [STRAIGHT.slope, STRAIGHT.stderr], rtol=1e-7)


def test_a_predictor_that_never_varies():
    failed("unidentified", ["a", "b"], lk.Curve(line, {"a": 1, "b": 1}), x=np.full(N, 2.0), y=RISING)


def test_an_estimate_on_its_bound_is_the_fit_with_it_held():
    fit = failed("boundary", ["a"], lk.Curve(line, {"a": 5, "b": 1}, bounds={"a": (4, None)}), x=X, y=RISING)
    assert fit.estimate["a"] == 4
    assert fit.estimate["b"] == pytest.approx(X @ (RISING - 4) / (X @ X), rel=1e-10)
    assert fit.stderr["b"] > 0


def test_a_start_on_a_bound_leaves_it():
    fit = lk.fit(lk.Curve(line, {"a": 0, "b": 0}, bounds={"a": (0, None), "b": (0, 9)}), x=X, y=RISING)
    assert_allclose(fit.estimate[["a", "b"]], [STRAIGHT.intercept, STRAIGHT.slope], rtol=1e-10)


@pytest.mark.parametrize("bounds", [None, {"p": (0, 1)}])
def test_a_probability_of_one(bounds):
    model = lk.Model(lambda x, p: dist.Bernoulli(probs=p), {"p": 0.5}, bounds=bounds)
    assert failed("boundary", ["p"], model, y=np.ones(N)).estimate["p"] == pytest.approx(1, abs=1e-10)


@pytest.mark.parametrize(
    ("x", "y", "limits"),
    [
        (X, X > 2.2, [-np.inf, np.inf]),
        (1e4 + 1e3 * X, X < 2.2, [np.inf, -np.inf]),
        (X.round(), X.round() + 0.1 * NOISE > 2, [-np.inf, np.inf]),
    ],
    ids=["complete", "in large units", "quasi-complete"],
)
def test_separation(x, y, limits):
    assert list(failed("unbounded", ["a", "b"], LOGISTIC, x=x, y=y).estimate) == limits


def test_a_batch_is_unbounded_just_where_it_is_separated():
    ys = 6 * (X - 2.5) + np.random.default_rng(0).logistic(size=(40, N)) > 0
    with pytest.warns(lk.FitWarning):
        fits = lk.fit_many(LOGISTIC, x=X, y=ys)
    separated = np.diff(ys, axis=1).sum(axis=1) == 1
    assert 5 < separated.sum() < 35
    assert list(fits.status) == list(np.where(separated, "unbounded", "ok"))


def test_counts_with_no_overdispersion():
    y = np.random.default_rng(0).binomial(10, 0.5, N)
    model = lk.Model(lambda x, m, k: dist.NegativeBinomial2(m, k), {"m": 1, "k": 1}, bounds={"k": (0, None)})
    fit = failed("unbounded", ["k"], model, y=y)
    assert fit.estimate["k"] == np.inf
    assert_allclose([fit.estimate["m"], fit.stderr["m"]], [y.mean(), np.sqrt(y.mean() / N)], rtol=1e-6)


def test_every_row_censored():
    model = lk.Model(lambda x, life: dist.Exponential(1 / life), {"life": 1})
    assert failed("unbounded", ["life"], model, y=X + 1, censored=np.ones(N)).estimate["life"] == np.inf


def weibull(x, y, threshold, scale, shape):
    standard = (y - threshold) / scale
    return jnp.log(shape / scale) + (shape - 1) * jnp.log(standard) - standard**shape


@pytest.mark.parametrize("shape", [0.5, 0.9])
@pytest.mark.parametrize("bounded", [False, True])
def test_a_three_parameter_weibull_with_no_maximum(shape, bounded):
    y = 10 + 2 * np.random.default_rng(1).weibull(shape, N)
    bounds = {"threshold": (None, y.min())} if bounded else None
    model = lk.Model.from_logpdf(weibull, {"threshold": 9, "scale": 1, "shape": 1}, bounds=bounds)
    assert failed("unbounded", ["threshold"], model, y=y).loglik == np.inf


def test_a_three_parameter_weibull_with_a_maximum():
    y = 10 + 2 * np.random.default_rng(3).weibull(3, N)
    fit = lk.fit(lk.Model.from_logpdf(weibull, {"threshold": 9, "scale": 1, "shape": 1}), y=y)
    assert fit.loglik == pytest.approx(stats.weibull_min.logpdf(y, *stats.weibull_min.fit(y, 3, loc=9.5)).sum(), 1e-8)


def mixture(x, w, m1, m2, s1, s2):
    components = dist.Normal(jnp.array([m1, m2]), jnp.array([s1, s2]))
    return dist.MixtureSameFamily(dist.Categorical(jnp.array([w, 1 - w])), components)


@pytest.mark.parametrize("ties", [1, 10])
def test_a_mixture_component_that_collapses(ties):
    model = lk.Model(mixture, {"w": 0.8, "m1": 0, "m2": 7, "s1": 1, "s2": 1})
    failed("unbounded", ["m2", "s2"], model, y=np.append(NOISE[ties:], np.full(ties, 8.0)))


def test_a_mixture_started_on_its_saddle():
    y = NOISE + 8 * (X > 3)
    fit = lk.fit(lk.Model(mixture, {"w": 0.5, "m1": 0, "m2": 0, "s1": 1, "s2": 1}), y=y)
    assert_allclose(np.sort(fit.estimate[["m1", "m2"]]), [y[X <= 3].mean(), y[X > 3].mean()], atol=1e-5)


@pytest.mark.parametrize("y", [3 + NOISE, 3 + NOISE[1:], (2 * NOISE).round()], ids=["even", "odd", "ties"])
def test_a_laplace_location(y):
    fit = failed("non-smooth", ["m"], lk.Model(lambda x, m, s: dist.Laplace(m, s), {"m": 0, "s": 1}), y=y)
    low, high = (np.quantile(y, 0.5, method=method) for method in ("lower", "higher"))
    scale = np.abs(y - low).mean()
    assert low - 1e-8 <= fit.estimate["m"] <= high + 1e-8
    assert_allclose([fit.estimate["s"], fit.stderr["s"]], [scale, scale / np.sqrt(len(y))], rtol=1e-7)


def test_a_threshold_is_not_taken_for_a_parameter_with_no_effect():
    y, model = 2 * (X > 3) + 0.1 * NOISE, lk.Curve(lambda x, a, b, c: jnp.where(x > c, a, b), ONES)
    fit = failed("non-smooth", ["c"], model, x=X, y=y)
    assert_allclose(fit.estimate[["a", "b"]], [y[X > 3].mean(), y[X <= 3].mean()], rtol=1e-8)


def test_a_sigmoid_that_sharpens_into_a_step():
    y = 2 * (X > 2.5) + 0.05 * NOISE
    y[24:26] = -0.1, 2.1
    model = lk.Curve(lambda x, a, m, w: a / (1 + jnp.exp((m - x) / w)), {"a": 1, "m": 2, "w": 1})
    assert failed("boundary", ["w"], model, x=X, y=y).estimate["w"] < (X[1] - X[0]) / 10


@pytest.mark.parametrize("start", [1, 10], ids=["impossible start", "possible start"])
def test_the_ends_of_a_uniform(start):
    y = np.random.default_rng(0).uniform(0, 7, N)
    model = lk.Model(lambda x, low, high: dist.Uniform(low, high), {"low": -1, "high": start})
    assert_allclose(failed("boundary", ["low", "high"], model, y=y).estimate, [y.min(), y.max()], atol=1e-9)


def test_perfect_fits():
    curve = lk.Curve(decay, {"a": 1, "k": 1, "c": 0})
    fit = failed("unbounded", ["sigma"], curve, x=X, y=5 * np.exp(-0.8 * X) + 1)
    assert_allclose(fit.estimate, [5, 0.8, 1, 0], rtol=1e-12)
    failed("unbounded", ["a", "b", "s"], lk.Model(normal_line, {"a": 0, "b": 0, "s": 1}), x=X, y=2 + 3 * X)
    failed("unbounded", ["shape", "rate"], lk.Model(gamma, {"shape": 1, "rate": 1}), y=np.full(N, 2.0))


@pytest.mark.parametrize(
    ("function", "y", "complaint"),
    [
        (gamma, NOISE, r"-0\.13\d* in row 1, outside the support"),
        (gamma, X, "0 in row 0, .* strictly between 0 and inf"),
        (lambda x, shape, rate: dist.Poisson(shape * rate), X, "row 1, .* whole numbers"),
        (lambda x, shape, rate: dist.Bernoulli(logits=shape * rate), X.round(), "2 in row 15"),
    ],
)
def test_data_outside_the_support(function, y, complaint):
    with pytest.raises(lk.DataError, match=complaint):
        lk.fit(lk.Model(function, {"shape": 1, "rate": 1}), y=y)


def test_a_zero_is_possible_for_an_exponential():
    assert lk.fit(lk.Model(lambda x, r: dist.Exponential(r), {"r": 1}), y=X).estimate["r"] == pytest.approx(1 / 2.5)


def test_a_likelihood_that_is_finite_nowhere():
    with pytest.raises(lk.ModelError, match=r"'a', 'b' and 's'.*not finite in row 0"):
        lk.fit(
            lk.Model(lambda x, a, b, s: normal_line(jnp.log(x - 1), a, b, s), {"a": 0, "b": 1, "s": 1}), x=X, y=DECAYING
        )
