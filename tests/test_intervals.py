"""Intervals and bias on models whose answers are known in closed form, or by brute force with SciPy."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
import statsmodels.api as sm
from r_cases import POSITIVE, answers, arguments, data, fitted, numbers
from scipy import optimize, special, stats

import likelab as lk

HALF_CHI2 = stats.chi2.ppf(0.95, 1) / 2
X = np.arange(8.0)
WEAK = np.array([0.1, -0.3, 0.5, 0.2, 0.9, -0.1, 0.6, 0.7])
STRONG = WEAK + 0.5 * X - 2
LINE = lk.Polynomial(1).derive(root=lambda w0, w1: -w0 / w1, at_nine=lambda w0, w1: w0 + 9 * w1)


def ends(fit, **options):
    return lk.intervals(fit, **options)[["lower", "upper"]]


def quietly_fitted(model, **keywords):
    with pytest.warns(lk.FitWarning):
        return lk.fit(model, **keywords)


def fieller_root(y, square):
    """The x at which the fitted line is ``sqrt(square)`` standard errors from 0."""
    line = sm.OLS(y, sm.add_constant(X)).fit()
    form = np.outer(line.params, line.params) - square * line.cov_params()
    return np.sort(np.roots([form[1, 1], 2 * form[0, 1], form[0, 0]]))


def test_a_ratio_in_a_linear_model_has_fiellers_interval():
    table = lk.intervals(lk.fit(LINE, x=X, y=STRONG))
    expected = fieller_root(STRONG, stats.t.ppf(0.975, 6) ** 2)
    np.testing.assert_allclose(table.loc["root", ["lower", "upper"]].to_numpy(float), expected, atol=0.02)
    profile = ends(lk.fit(LINE, x=X, y=STRONG), method="profile").loc["root"]
    np.testing.assert_allclose(profile, fieller_root(STRONG, 6 * np.expm1(2 * HALF_CHI2 / 8)), rtol=1e-7)
    assert list(table["method"][["root", "at_nine"]]) == ["rstar", "exact"]


def test_a_ratio_has_no_ends_when_its_denominator_may_be_zero():
    assert list(ends(lk.fit(LINE, x=X, y=WEAK)).loc["root"]) == [-np.inf, np.inf]


def test_quantities_that_are_constant_or_have_a_least_value():
    model = lk.Polynomial(1).derive(three=lambda: 3.0, norm=lambda w0, w1: w0**2 + w1**2)
    table = ends(lk.fit(model, x=X, y=WEAK), method="profile", level=0.999)
    assert list(table.loc["three"]) == [3, 3]
    assert table.lower["norm"] == pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize("level", [0.9, 0.99])
def test_a_curve_with_few_degrees_of_freedom_is_exact_where_it_is_linear(level):
    x, y = X[:5], WEAK[:5]
    curve = lk.fit(lk.Curve(lambda x, w: jnp.polyval(w[::-1], x), {"w": np.zeros(4)}), x=x, y=y)
    cubic = sm.OLS(y, np.vander(x, 4, increasing=True)).fit()
    sigma = np.sqrt(cubic.ssr / stats.chi2.ppf([(1 + level) / 2, (1 - level) / 2], 1))
    np.testing.assert_allclose(ends(curve, level=level)[:5], [*cubic.conf_int(1 - level), sigma], rtol=1e-6)


def test_known_errors_give_normal_intervals():
    yerr = 0.2 + X / 10
    line = sm.WLS(STRONG, sm.add_constant(X), weights=yerr**-2.0).fit(cov_type="fixed scale")
    for model in (lk.Polynomial(1), lk.Curve(lambda x, a, b: a + b * x, {"a": 0, "b": 0})):
        np.testing.assert_allclose(ends(lk.fit(model, x=X, y=STRONG, yerr=yerr)), line.conf_int(), rtol=1e-6)


def test_an_ill_conditioned_polynomial_written_as_a_plain_model():
    model = lk.Model(lambda x, w, s: dist.Normal(jnp.polyval(w, x), s), {"w": np.zeros(4), "s": 1})
    keywords = {"data": lk.datasets.olympics(), "x": "year", "y": "seconds"}
    fit = lk.fit(model.derive(variance=lambda s: s**2), **keywords)
    table = lk.bias(fit)
    assert table.bias["variance"] == pytest.approx(-table.estimate["variance"] * 4 / fit.n, rel=1e-8)
    np.testing.assert_allclose(table.bias[:4] / fit.stderr[:4], 0, atol=1e-8)
    # The likelihood ratio of a weight is a function of its t statistic.
    built_in = lk.fit(lk.Polynomial(3), **keywords)
    half = np.sqrt(built_in.dof * np.expm1(2 * HALF_CHI2 / fit.n)) * built_in.stderr[3::-1].to_numpy()
    np.testing.assert_allclose(ends(fit, method="profile").upper[:4], built_in.estimate[3::-1] + half, rtol=1e-6)


def test_the_exact_bias_of_sigma():
    fit = fitted("cars")
    table, rss = lk.bias(fit), answers("cars")["lm"]["rss"]
    assert table.corrected["sigma2"] == pytest.approx(rss / 47)
    assert table.corrected["sigma"] == pytest.approx(np.sqrt(rss) / stats.chi.mean(47))


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_units_do_not_matter(unit):
    table, known = data("puromycin"), answers("puromycin")
    model = lk.Curve(lambda x, Vm, K: Vm * x / (K + x), {"Vm": 200 * unit, "K": 0.1e-9})
    fit, units = lk.fit(model, x=table.conc * 1e-9, y=table.rate * unit), np.array([unit, 1e-9, unit])
    np.testing.assert_allclose(ends(fit)[:3] / units[:, None], numbers(known["rstar95"]), rtol=1e-6)
    np.testing.assert_allclose(lk.bias(fit).corrected[:3] / units, numbers(known["bias_corrected"]), rtol=1e-6)


def test_a_log_density_finds_its_own_support():
    """An exponential rate has a bias of rate / N to first order, and an exact interval that r* all but equals."""
    y = data("aircondit_gamma").hours
    fit = lk.fit(lk.Model.from_logpdf(lambda x, y, rate: jnp.log(rate) - rate * y, {"rate": 0.01}), y=y)
    assert lk.bias(fit).bias["rate"] == pytest.approx(fit.estimate["rate"] / 12, rel=1e-8)
    np.testing.assert_allclose(ends(fit).loc["rate"], stats.gamma.ppf([0.025, 0.975], 12) / y.sum(), rtol=1e-4)


def test_a_log_normal_is_a_normal_of_the_logs():
    y = np.exp(3 * WEAK)
    logged = lk.fit(lk.Model(lambda x, mu, s: dist.LogNormal(mu, s), {"mu": 0, "s": 1}), y=y)
    np.testing.assert_allclose(ends(logged), ends(lk.fit(lk.Gaussian(), y=np.log(y)), method="rstar")[:2], atol=2e-3)


def test_firth_for_binomial_counts():
    x, successes = np.arange(4.0), np.array([1, 1, 3, 4])
    start = {"b0": 0.0, "b": np.zeros(1)}
    grouped = lk.Model(lambda x, b0, b: dist.Binomial(5, logits=b0 + x * b), start)
    firth = lk.fit(grouped, x=x, y=successes, method="firth")
    # Firth's estimate is the ML estimate after half of each row's leverage is added to both outcomes.
    design, p = sm.add_constant(x), special.expit(firth.estimate["b0"] + x * firth.estimate["b[0]"])
    weighted = design * np.sqrt(5 * p * (1 - p))[:, None]
    leverage = np.diag(weighted @ np.linalg.pinv(weighted))
    np.testing.assert_allclose(design.T @ (successes + leverage / 2 - (5 + leverage) * p), 0, atol=1e-8)


def test_a_fixed_parameter_leaves_the_others_their_own_interval():
    model, keywords = arguments("puromycin")
    through_origin = lk.fit(
        lk.Polynomial(1, intercept=False), x=keywords["x"] / (0.06 + keywords["x"]), y=keywords["y"]
    )
    held = lk.fit(model.fix(K=0.06), **keywords)
    np.testing.assert_allclose(ends(held), ends(through_origin, method="rstar"), rtol=1e-6)


@pytest.mark.parametrize("bounds", [{"rate": POSITIVE}, {}])
def test_no_events_give_an_upper_limit(bounds):
    fit = quietly_fitted(lk.Model(lambda x, rate: dist.Poisson(rate), {"rate": 1}, bounds=bounds), y=np.zeros(5))
    np.testing.assert_allclose(ends(fit, method="profile").loc["rate"], [0, HALF_CHI2 / 5], atol=1e-7)
    # Half the chance of no events is 2.5%.
    np.testing.assert_allclose(ends(fit).loc["rate"], [0, -np.log(0.05) / 5], atol=1e-5)
    with pytest.raises(lk.ModelError, match="not regular"):
        lk.bias(fit)


def test_an_estimate_that_ran_to_infinity_has_its_finite_end():
    y = np.random.default_rng(1).uniform(size=50)
    model = lk.Model(lambda x, df, m, s: dist.StudentT(df, m, s), {"df": 5, "m": 0, "s": 1})
    with pytest.warns(lk.FitWarning, match="no finite estimate of 'df'"):
        lower, upper = ends(lk.fit(model, y=y), method="profile").loc["df"]
    held = stats.t.logpdf(y, *stats.t.fit(y, f0=lower)).sum()
    assert stats.norm.logpdf(y, y.mean(), y.std()).sum() - held == pytest.approx(HALF_CHI2, abs=1e-4)
    assert upper == np.inf


def test_a_truncated_normal_that_may_be_an_exponential_has_open_ends():
    y = np.random.default_rng(2).gamma(1.25, size=60)
    fit = lk.fit(lk.Model(lambda x, m, s: dist.TruncatedNormal(m, s, low=0.0), {"m": 0, "s": 1}), y=y)
    m, s = fit.estimate
    assert fit.loglik == pytest.approx(stats.truncnorm.logpdf(y, -m / s, np.inf, m, s).sum(), rel=1e-10)
    assert fit.loglik - stats.expon.logpdf(y, scale=y.mean()).sum() < HALF_CHI2
    assert np.diag(ends(fit, method="profile")).tolist() == [-np.inf, np.inf]


def test_a_rate_is_open_where_the_curve_overflows_on_a_plateau():
    x = np.linspace(0, 10, 10)
    y = 5 * np.exp(-0.5 * x) + 1 + np.random.default_rng(2).normal(0, 2, 10)
    fit = lk.fit(lk.Curve(lambda x, a, k, c: a * jnp.exp(-k * x) + c, {"a": 5, "k": 0.5, "c": 1}), x=x, y=y)
    # As k falls without limit, the curve becomes a constant with a spike on the last row.
    assert 5 * np.log(y[:-1].var() * 0.9 / fit.estimate["sigma"] ** 2) < HALF_CHI2
    assert ends(fit, method="profile").loc["k", "lower"] == -np.inf


def test_a_moving_support_is_told_so_and_profiled():
    y = np.abs(WEAK)
    fit = quietly_fitted(lk.Model(lambda x, top: dist.Uniform(0, top), {"top": 3}), y=y)
    np.testing.assert_allclose(ends(fit, method="profile").loc["top"], [0.9, 0.9 * np.exp(HALF_CHI2 / 8)], rtol=1e-6)
    with pytest.raises(lk.ModelError, match="support moves"):
        lk.intervals(fit, method="rstar")


def test_a_kink_is_told_so_and_profiled():
    y = WEAK[:7]
    model = lk.Model(lambda x, loc, scale: dist.Laplace(loc, scale), {"loc": 0, "scale": 1})
    fit = quietly_fitted(model, y=y)
    spread = np.abs(y[:, None] - ends(fit, method="profile").loc["loc"].to_numpy()).sum(axis=0)
    np.testing.assert_allclose(7 * np.log(spread / np.abs(y - np.median(y)).sum()), HALF_CHI2, rtol=1e-5)
    with pytest.raises(lk.ModelError, match="kink"):
        lk.bias(fit)


def test_a_large_regression_has_the_ends_that_refitting_with_an_offset_gives():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(3000, 11)) / 4
    y = rng.poisson(np.exp(x.sum(axis=1) / 2))
    model = lk.Model(lambda x, b: dist.Poisson(jnp.exp(x @ b)), {"b": np.zeros(11)})
    fit, full = lk.fit(model, x=x, y=y), sm.GLM(y, x, sm.families.Poisson()).fit(tol=1e-13)

    def signed_roots(psi):
        """r and r*, whose u has a closed form for a canonical link."""
        held = sm.GLM(y, x[:, 1:], sm.families.Poisson(), offset=psi * x[:, 0]).fit(tol=1e-13)
        r = np.sign(full.params[0] - psi) * np.sqrt(2 * (full.llf - held.llf))
        u = (full.params[0] - psi) * np.sqrt(np.linalg.det(held.cov_params()) / np.linalg.det(full.cov_params()))
        return r, r + np.log(u / r) / r

    for column, method in enumerate(["profile", "rstar"]):
        found = [signed_roots(end)[column] for end in ends(fit, method=method).iloc[0]]
        np.testing.assert_allclose(found, stats.norm.ppf([0.975, 0.025]), atol=2e-6)


def test_the_studentised_bootstrap_is_exact_for_a_linear_model():
    fit, replicates = fitted("cars"), 20_000
    found, exact = ends(fit, method="bootstrap", replicates=replicates)[:4], ends(fit)[:4]
    # A 2.5% quantile of n draws errs by this many of their standard deviations, and the pivots are about normal.
    error = np.sqrt(0.025 * 0.975 / replicates) / stats.norm.pdf(1.96)
    assert (np.abs(found - exact).max(axis=1) < 5 * error * fit.stderr).all()


def test_the_bootstrap_covariance_and_bias_of_a_linear_model():
    fit, replicates = fitted("cars"), 20_000
    found = np.diag(lk.covariance(fit, "bootstrap", replicates=replicates))[:3]
    np.testing.assert_allclose(found, np.diag(lk.covariance(fit, "analytic"))[:3], rtol=4 * np.sqrt(2 / replicates))
    variance = fit.estimate["sigma"] ** 2
    bias = lk.bias(fit, method="bootstrap", replicates=replicates).bias["sigma2"]
    assert bias == pytest.approx(-variance * 3 / 50, abs=4 * variance * np.sqrt(2 / 50 / replicates))


def test_warnings_point_at_the_callers_line():
    lone = lk.fit(lk.Polynomial(1), x=[0, 0, 0, 1], y=[1, 2, 3, 9])
    calls = {
        "leverage 1": lambda: lk.covariance(lone, "hc3"),
        "could not be computed": lambda: lk.intervals(lone, method="sandwich"),
        "never reaches": lambda: lk.invert(fitted("puromycin"), 500),
    }
    for message, call in calls.items():
        with pytest.warns(lk.FitWarning, match=message) as caught:
            call()
        assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lk.intervals(fitted("cars"), level=95), "between 0 and 1"),
        (lambda: lk.intervals(fitted("cars"), method="bca"), "one of"),
        (lambda: lk.intervals(fitted("puromycin"), method="exact"), "Exact intervals exist only"),
        (lambda: lk.bias(fitted("ovarian_weibull")), "censored"),
        (lambda: lk.bias(fitted("mtcars", "firth")), "no second correction"),
        (lambda: lk.covariance(fitted("mtcars"), "least-squares"), "only for uncensored curves"),
    ],
)
def test_what_cannot_be_done_is_refused_with_the_reason(call, message):
    with pytest.raises(lk.ModelError, match=message):
        call()


def test_a_profile_against_scipy():
    table, fit = data("puromycin"), fitted("puromycin")
    grid = np.array([0.02, 0.05, 0.1, 0.5])
    shapes = table.conc.to_numpy() / (grid[:, None] + table.conc.to_numpy())
    rss = np.array([np.linalg.lstsq(shape[:, None], table.rate)[1][0] for shape in shapes])
    np.testing.assert_allclose(lk.profile(fit, K=grid), -6 * (np.log(2 * np.pi * rss / 12) + 1), rtol=1e-10)
    assert lk.profile(fit, sigma=-1) == -np.inf
    known = answers("portpirie_gev")
    heights = lk.profile(fitted("portpirie_gev"), level=known["return_level_100"]["profile95"])
    np.testing.assert_allclose(heights, known["loglik"] - HALF_CHI2, atol=1e-8)


def test_a_contour_lies_where_the_likelihood_ratio_says():
    table, fit = data("puromycin"), fitted("puromycin")
    points = lk.contour(fit, "Vm", "K", points=24).to_numpy()
    means = points[:, :1] * table.conc.to_numpy() / (points[:, 1:] + table.conc.to_numpy())
    ratio = 12 * np.log(((table.rate.to_numpy() - means) ** 2).sum(axis=1) / answers("puromycin")["nls"]["rss"])
    np.testing.assert_allclose(ratio, stats.chi2.ppf(0.95, 2), rtol=1e-6)


def test_a_two_parameter_profile_of_a_censored_polynomial():
    censored = X > 5
    fit = lk.fit(lk.Polynomial(2), x=X, y=STRONG, censored=censored)

    def cost(free):
        law = stats.norm(free[0] + 0.7 * X - 0.01 * X**2, np.exp(free[1]))
        return -np.where(censored, law.logsf(STRONG), law.logpdf(STRONG)).sum()

    assert lk.profile(fit, w1=0.7, w2=-0.01) == pytest.approx(-optimize.minimize(cost, [0, 0]).fun, abs=1e-7)
