"""Bands, calibration and leave-one-out, against statsmodels, Fieller's formula and refitting by hand."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import statsmodels.api as sm
from r_cases import answers, arguments, data, fitted
from scipy import optimize, special, stats

import likelab as lk

X = np.arange(8.0)
NOISE = np.array([0.1, -0.3, 0.5, 0.2, 0.9, -0.1, 0.6, 0.7])
Y = NOISE + 2 * X
NEW = np.array([-2.0, 3.5, 12.0])
COLUMNS = ["mean", "stderr", "lower", "upper", "obs_lower", "obs_upper"]
CURVE = lk.Curve(lambda x, a, b: a + b * x, {"a": 0, "b": 0})
LOGISTIC = lk.Model(lambda x, a, b: dist.Bernoulli(logits=a + b * x), {"a": 0, "b": 0})


def by_statsmodels(x, y, new, level=0.95):
    line = sm.OLS(y, sm.add_constant(x)).fit()
    return line.get_prediction(sm.add_constant(new, has_constant="add")).summary_frame(1 - level).to_numpy()


@pytest.mark.parametrize("model", [lk.Polynomial(1), CURVE])
def test_a_line_has_the_exact_bands_however_it_is_written(model):
    fit = lk.fit(model, x=X, y=Y)
    expected = by_statsmodels(X, Y, NEW, 0.9)
    np.testing.assert_allclose(lk.predict(fit, NEW, level=0.9)[COLUMNS], expected, rtol=1e-6)
    whole = lk.predict(fit, NEW, level=0.9, simultaneous=True)
    working_hotelling = expected[:, 0] + np.sqrt(2 * stats.f.ppf(0.9, 2, 6)) * expected[:, 1]
    np.testing.assert_allclose(whole.upper, working_hotelling, rtol=1e-6)


def test_a_curve_that_uses_numpy_on_x():
    fit = lk.fit(lk.Curve(lambda x, a, b: a + b * np.cbrt(x), {"a": 0, "b": 0}), x=X**3, y=Y)
    np.testing.assert_allclose(lk.predict(fit, NEW**3)[COLUMNS], by_statsmodels(X, Y, NEW), rtol=1e-6)
    np.testing.assert_allclose(np.cbrt(lk.invert(fit, 7.0).iloc[0]), fieller(Y, 7.0), rtol=1e-6)


def test_a_curve_whose_rows_depend_on_each_other_is_refused_at_new_x():
    fit = lk.fit(lk.Curve(lambda x, a, b: a + b * (x - x.mean()), {"a": 0, "b": 0}), x=X, y=Y)
    np.testing.assert_allclose(lk.predict(fit)[COLUMNS], by_statsmodels(X, Y, X), rtol=1e-6)
    with pytest.raises(lk.ModelError, match="depends on the others"):
        lk.predict(fit, NEW)


def test_several_predictors_go_by_name():
    table = data("mtcars")
    fit, new = lk.fit(lk.Linear(), data=table, x=["wt", "am"], y="hp"), pd.DataFrame({"am": [0, 1], "wt": [2.0, 4.0]})
    expected = by_statsmodels(table[["wt", "am"]], table.hp, new[["wt", "am"]])
    np.testing.assert_allclose(lk.predict(fit, new)[COLUMNS], expected, rtol=1e-10)


def test_dates_count_from_the_first_fitted_day():
    first = pd.Timestamp("2020-02-27")
    fit = lk.fit(lk.Polynomial(1), x=first + pd.to_timedelta(X, "D"), y=Y)
    found = lk.predict(fit, first + pd.to_timedelta(NEW, "D"))
    np.testing.assert_allclose(found[COLUMNS], by_statsmodels(X, Y, NEW), rtol=1e-10)


def test_a_new_observation_with_its_own_error():
    yerr = 0.2 + X / 10
    fit = lk.fit(lk.Polynomial(1), x=X, y=Y, yerr=yerr)
    line = sm.WLS(Y, sm.add_constant(X), weights=yerr**-2.0).fit(cov_type="fixed scale")
    design = sm.add_constant(NEW)
    half = stats.norm.ppf(0.975) * np.sqrt(np.diag(design @ line.cov_params() @ design.T) + 0.3**2)
    np.testing.assert_allclose(lk.predict(fit, NEW, yerr=0.3).obs_upper, design @ line.params + half, rtol=1e-10)
    assert lk.predict(fit, NEW).obs_upper.isna().all()


def test_a_curves_band_is_the_f_test_of_each_value():
    table, rss = data("puromycin"), answers("puromycin")["nls"]["rss"]

    def statistic(at, value):
        def misfit(k):
            return ((table.rate - value * (k + at) / at * table.conc / (k + table.conc)) ** 2).sum()

        return (optimize.minimize_scalar(misfit, (0.04, 0.08), tol=1e-12).fun / rss - 1) * 10

    band = lk.predict(fitted("puromycin"), [0.01, 0.3, 5.0])
    found = [statistic(at, end) for at, row in band.iterrows() for end in (row.lower, row.upper)]
    np.testing.assert_allclose(found, stats.f.ppf(0.95, 1, 10), rtol=1e-6)


def test_the_band_does_not_depend_on_how_many_points_are_asked_for():
    fit, grid = fitted("puromycin"), np.linspace(0, 1.2, 20_001)
    many, few = lk.predict(fit, grid).iloc[::2777], lk.predict(fit, grid[::2777])
    np.testing.assert_allclose(many, few, atol=1e-3)


def test_a_probabilitys_band_is_that_of_its_logit():
    """At x = 0 the logit is the intercept, whose r* interval R gave."""
    band = lk.predict(fitted("mtcars"), [[0.0, 0.0], [3.0, 120.0]])
    expected = answers("mtcars")["rstar95"]["b0"][0]
    assert special.logit(band.lower[0]) == pytest.approx(expected, abs=1e-3)
    assert 0 < band.lower[1] < band["mean"][1] < band.upper[1] < 1
    assert (band.obs_lower[1], band.obs_upper[1]) == (0, 1)


def test_with_many_rows_the_band_is_walds_on_the_scale_of_the_link():
    rng = np.random.default_rng(0)
    x = rng.normal(size=6000)
    y = rng.random(6000) < special.expit(2 * x)
    glm = sm.GLM(y * 1.0, sm.add_constant(x), sm.families.Binomial()).fit(tol=1e-12)
    band = lk.predict(lk.fit(LOGISTIC, x=x, y=y), x[:100])
    expected = glm.get_prediction(sm.add_constant(x[:100])).conf_int()
    np.testing.assert_allclose(band[["lower", "upper"]], expected, rtol=1e-6)


def test_separation_leaves_the_band_wide():
    y = X > 4
    with pytest.warns(lk.FitWarning):
        fit = lk.fit(LOGISTIC, x=X, y=y)
    band = lk.predict(fit, [3.0, 6.0])
    for at, end in ((3, band.upper[3]), (6, band.lower[6])):
        glm = sm.GLM(y * 1.0, X - at, sm.families.Binomial(), offset=np.full(8, special.logit(end))).fit()
        assert -2 * glm.llf == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-5)


def test_a_firth_fit_allows_either_outcome_beside_the_gap():
    band = lk.predict(lk.fit(LOGISTIC, x=X, y=X > 4, method="firth"), [4.0, 5.0])
    assert ((band.lower > 0) & (band.upper < 1)).all()
    assert band[["obs_lower", "obs_upper"]].to_numpy().tolist() == [[0, 1], [0, 1]]


def test_a_new_observation_under_a_plain_model_allows_for_the_estimates_error():
    model = lk.Model(lambda x, a, b, s: dist.Normal(a + b * x, s), {"a": 0, "b": 0, "s": 1})
    found, expected = lk.predict(lk.fit(model, x=X, y=Y), NEW), by_statsmodels(X, Y, NEW)
    half = expected[:, 5] - expected[:, 0]
    # The relative error of a 97.5% quantile of t(6), from 20,000 resampled draws that are worth about 4,000.
    error = np.sqrt(0.025 * 0.975 / 4000) / stats.t.pdf(2.447, 6) / 2.447
    np.testing.assert_allclose((found.obs_upper - found.obs_lower) / 2, half, rtol=3 * error / np.sqrt(2))


def test_a_model_with_no_mean_is_refused():
    model = lk.Model.from_logpdf(lambda x, y, rate: jnp.log(rate) - rate * y, {"rate": 0.01})
    with pytest.raises(lk.ModelError, match="no mean"):
        lk.predict(lk.fit(model, y=data("aircondit_gamma").hours))


def fieller(y, reading, noise=None):
    line = sm.OLS(y, sm.add_constant(X)).fit()
    shifted, square = line.params - [reading, 0], stats.t.ppf(0.975, 6) ** 2
    variances = line.cov_params() + np.diag([line.scale if noise is None else noise**2, 0])
    form = np.outer(shifted, shifted) - square * variances
    return [-shifted[0] / shifted[1], *np.sort(np.roots([form[1, 1], 2 * form[0, 1], form[0, 0]]))]


@pytest.mark.parametrize("model", [lk.Polynomial(1), CURVE])
def test_inverting_a_line_gives_fiellers_interval(model):
    for y in (Y, -Y):
        fit, readings = lk.fit(model, x=X, y=y), [-40.0, 0.3, 7.0, 100.0]
        np.testing.assert_allclose(lk.invert(fit, readings), [fieller(y, value) for value in readings], rtol=1e-8)
    np.testing.assert_allclose(lk.invert(fit, -7, yerr=2.0).iloc[0], fieller(y, -7, 2.0), rtol=1e-8)


@pytest.mark.parametrize("model", [lk.Polynomial(1), CURVE])
def test_a_slope_in_doubt_gives_no_ends(model):
    table = lk.invert(lk.fit(model, x=X, y=NOISE), [0.3, 5.0])
    assert (table.lower == -np.inf).all()
    assert (table.upper == np.inf).all()
    assert table.estimate[5.0] == pytest.approx(fieller(NOISE, 5.0)[0])


def test_inverting_a_curve_that_levels_off():
    fit = fitted("puromycin")
    top, k = fit.estimate[["Vm", "K"]]
    table = lk.invert(fit, [100.0, 205.0])
    np.testing.assert_allclose(table.estimate, k * table.index / (top - table.index), rtol=1e-9)
    at_ends = lk.predict(fit, table.loc[100.0, ["lower", "upper"]].to_numpy(), covariance="least-squares")
    np.testing.assert_allclose([at_ends.obs_upper.iloc[0], at_ends.obs_lower.iloc[1]], 100, rtol=1e-9)
    assert table.upper[205.0] == np.inf


def test_a_reading_above_the_plateau_has_a_lower_limit_at_most():
    with pytest.warns(lk.FitWarning, match="never reaches y = 220"):
        table = lk.invert(fitted("puromycin"), [220.0, 500.0])
    assert table.estimate.isna().all()
    assert table.lower[220.0] > 0.3
    assert table.upper[220.0] == np.inf
    assert table.loc[500.0].isna().all()


def test_a_reading_that_the_curve_meets_twice_is_refused():
    fit = lk.fit(lk.Polynomial(2), x=X, y=NOISE + (X - 2) ** 2)
    with pytest.raises(lk.DataError, match="more than once"):
        lk.invert(fit, 2.0)
    roots = np.roots(np.polyfit(X, fit.y - 16, 2))
    assert lk.invert(fit, 16.0).estimate.iloc[0] == pytest.approx(roots.max())


def test_leave_one_out_of_a_linear_model():
    model, keywords = arguments("cars")
    row = lk.select([model], **keywords).iloc[0]
    assert row.loo_mse == pytest.approx(answers("cars")["lm"]["press"] / 50, rel=1e-10)
    influence = sm.OLS(keywords["y"], np.vander(keywords["x"], 3)).fit().get_influence()
    densities = stats.norm.logpdf(influence.resid_press, scale=np.sqrt(influence.sigma2_not_obsi * 46 / 49))
    assert row.loo == pytest.approx(-2 * densities.sum(), rel=1e-10)


def test_leave_one_out_of_a_curve():
    model, keywords = arguments("puromycin")
    x, y, total = keywords["x"].to_numpy(), keywords["y"].to_numpy(), 0.0
    for row in range(12):
        kept = np.arange(12) != row
        best = optimize.curve_fit(model.function, x[kept], y[kept], [200, 0.1], xtol=1e-14, ftol=1e-14)[0]
        residuals = y - model.function(x, *best)
        total += stats.norm.logpdf(residuals[row], scale=np.sqrt(np.mean(residuals[kept] ** 2)))
    assert lk.select([model], **keywords).loo.iloc[0] == pytest.approx(-2 * total, rel=1e-7)


@pytest.mark.parametrize(("rows", "method", "tolerance"), [(150, "refit", 1e-4), (3000, "one-step", 0.005)])
def test_leave_one_out_of_a_regression_with_an_outlier(rows, method, tolerance):
    rng = np.random.default_rng(1)
    x = sm.add_constant(rng.normal(size=(rows, 3)) / 2)
    y = rng.poisson(np.exp(x.sum(axis=1) / 2)) * 1.0
    x[0, 1], y[0] = 8, 3
    full, total = sm.GLM(y, x, sm.families.Poisson()).fit().params, 0.0
    for row in range(rows):
        others, counts, b = np.delete(x, row, axis=0), np.delete(y, row), full.copy()
        for _ in range(12 if row == 0 else 3):
            rate = np.exp(others @ b)
            b += np.linalg.solve(others.T * rate @ others, others.T @ (counts - rate))
        total += y[row] * x[row] @ b - np.exp(x[row] @ b) - special.gammaln(y[row] + 1)
    model = lk.Model(lambda x, b: dist.Poisson(jnp.exp(x @ b)), {"b": np.zeros(4)})
    found = lk.select([model], x=x, y=y).iloc[0]
    assert found.loo_method == method
    assert found.loo == pytest.approx(-2 * total, abs=tolerance)


def test_a_row_that_alone_prevents_separation_cannot_be_predicted():
    assert lk.select([LOGISTIC], x=X, y=[0, 0, 0, 1, 0, 1, 1, 1]).loo.iloc[0] == np.inf
