"""Intervals, bias corrections and covariances against R's, in units of the standard error."""

import jax.numpy as jnp
import numpy as np
import pytest
from r_cases import answers, arguments, fitted, numbers
from scipy import stats

import likelab as lk

REGULAR = ["aircondit_gamma", "cars", "dobson", "mtcars", "puromycin"]
ALL = [*REGULAR, "bod", "endometrial", "ovarian_weibull", "portpirie_gev"]


def assert_within(found, expected, errors, tolerance):
    """The first rows of ``found`` are R's, to ``tolerance`` standard errors; infinite ones exactly."""
    expected, errors = numbers(expected), np.nan_to_num(numbers(errors), posinf=1.0)
    found = np.asarray(found, dtype=float)[: len(expected)]
    np.testing.assert_allclose(found.T / errors, expected.T / errors, rtol=0, atol=tolerance)


def ends(fit, **options):
    return lk.intervals(fit, **options)[["lower", "upper"]]


def errors(fit, method):
    return np.sqrt(np.diag(lk.covariance(fit, method)))


@pytest.mark.parametrize("name", ALL)
def test_profile_ends(name):
    known = answers(name)
    assert_within(ends(fitted(name), method="profile"), known["profile95"], known["se_observed"], 1e-5)


@pytest.mark.parametrize("name", REGULAR)
def test_rstar_ends(name):
    known = answers(name)
    assert_within(ends(fitted(name), method="rstar"), known["rstar95"], known["se_observed"], 1e-4)


@pytest.mark.parametrize("name", ALL)
def test_the_default_is_the_best_that_the_model_allows(name):
    best = "exact" if name == "cars" else "rstar" if name in [*REGULAR, "bod"] else "calibrated"
    best = "profile" if name == "portpirie_gev" else best
    assert set(lk.intervals(fitted(name), replicates=200)["method"]) == {best}


def test_exact_intervals():
    known = answers("cars")["lm"]
    expected = [*known["t_ci95"].values(), known["sigma_ci95"], np.square(known["sigma_ci95"])]
    np.testing.assert_allclose(ends(fitted("cars")), expected, rtol=1e-10)


@pytest.mark.parametrize("level", ["0.99", "0.997", "0.999"])
def test_open_ends(level):
    known = answers("bod")
    found = ends(fitted("bod"), method="profile", level=float(level))
    assert_within(found, known["open_ended"]["profile_lr"][level], known["nls"]["se_gauss_newton"], 1e-4)


def test_the_hundred_year_level():
    known = answers("portpirie_gev")["return_level_100"]
    fit = fitted("portpirie_gev")
    np.testing.assert_allclose(ends(fit).loc["level"], known["profile95"], rtol=0, atol=1e-5 * known["se_delta"])
    np.testing.assert_allclose(ends(fit, method="wald").loc["level"], known["delta95"], rtol=1e-7)


@pytest.mark.parametrize("name", REGULAR)
def test_cox_snell(name):
    known = answers(name)
    found = lk.bias(fitted(name), method="cox-snell")["corrected"]
    assert_within(found, known["bias_corrected"], known["se_observed"], 1e-6)


def test_the_bias_of_a_quantity_is_that_of_the_model_written_in_it():
    model, keywords = arguments("aircondit_gamma")
    fit = lk.fit(model.derive(log_shape=lambda shape: jnp.log(shape), log_rate=lambda rate: jnp.log(rate)), **keywords)
    expected = numbers(answers("aircondit_gamma")["reparametrised"]["log"]["bias_corrected"])
    np.testing.assert_allclose(lk.bias(fit)["corrected"][2:], expected, rtol=1e-7)


@pytest.mark.parametrize("name", [*REGULAR, "endometrial"])
def test_firth(name):
    known, fit = answers(name), fitted(name, "firth")
    scale = known["se_expected_at_bias_reduced"]
    assert fit.status == "ok"
    assert_within(fit.estimate, known["bias_reduced"], scale, 1e-6)
    assert_within(fit.stderr, scale, scale, 1e-6)


def test_firth_intervals_are_finite_under_separation():
    known = answers("endometrial")
    found = ends(fitted("endometrial", "firth"))
    assert_within(found, known["profile95_penalized"], known["se_expected_at_bias_reduced"], 1e-5)


@pytest.mark.parametrize("name", [name for name in ALL if name != "endometrial"])
def test_observed_and_sandwich_covariances(name):
    known, fit = answers(name), fitted(name)
    scale = np.outer(numbers(known["se_observed"]), numbers(known["se_observed"]))
    for method in ("hessian", "numerical"):
        np.testing.assert_allclose(lk.covariance(fit, method) / scale, known["cov_observed"] / scale, atol=1e-6)
    np.testing.assert_allclose(errors(fit, "sandwich"), numbers(known["se_hc0"]), rtol=1e-6)


def test_the_finite_parameters_keep_their_errors_under_separation():
    known, fit = answers("endometrial"), fitted("endometrial")
    for method, key in (("hessian", "se_observed"), ("numerical", "se_observed"), ("sandwich", "se_hc0")):
        found = errors(fit, method)
        assert np.isnan(found[1])
        np.testing.assert_allclose(found[[0, 2, 3]], [known[key][k] for k in ("b0", "b_PI", "b_EH")], rtol=1e-5)


@pytest.mark.parametrize("name", REGULAR)
def test_fisher_covariance(name):
    np.testing.assert_allclose(errors(fitted(name), "fisher"), numbers(answers(name)["se_expected"]), rtol=1e-7)


@pytest.mark.parametrize("name", ["cars", "dobson", "mtcars"])
def test_hc3_and_its_interval(name):
    expected, fit = numbers(answers(name)["se_hc3"]), fitted(name)
    np.testing.assert_allclose(errors(fit, "hc3")[: len(expected)], expected, rtol=1e-7)
    widths = np.ptp(ends(fit, method="sandwich").to_numpy(), axis=1)[: len(expected)]
    np.testing.assert_allclose(widths, 2 * stats.t.ppf(0.975, fit.n - len(expected)) * expected, rtol=1e-7)


@pytest.mark.parametrize("name", ["bod", "puromycin"])
def test_least_squares_covariance(name):
    expected = numbers(answers(name)["nls"]["se_gauss_newton"])
    np.testing.assert_allclose(errors(fitted(name), "least-squares")[:2], expected, rtol=1e-7)
