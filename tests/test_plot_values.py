"""What the plots draw, against closed forms and peers."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import statsmodels.api as sm
from figure_tools import assert_legible, band_at, bare_axes, drawn
from matplotlib.figure import Figure
from scipy import stats

import likelab as lk
from likelab.comparisons.plot.distributions import observed_survival
from likelab.comparisons.plot.regions import Span, surface

TIMES = lk.datasets.olympics()
YEAR, SECONDS, N = TIMES["year"].to_numpy(float), TIMES["seconds"].to_numpy(), len(TIMES)
OLS = sm.OLS(SECONDS, sm.add_constant(YEAR)).fit()


@pytest.fixture(scope="module")
def olympics():
    return lk.fit(lk.Polynomial(1), data=TIMES, x="year", y="seconds")


def test_the_bands_are_those_of_statsmodels(olympics):
    ax = lk.plot.fit(olympics, level=0.9, ax=bare_axes())
    peer = OLS.get_prediction([1, 2012]).summary_frame(alpha=0.1).iloc[0]
    assert drawn(ax, "fit").get_xydata()[-1] == pytest.approx([2012, peer["mean"]])
    assert band_at(ax, "90% band of the curve", 2012) == pytest.approx(peer[["mean_ci_lower", "mean_ci_upper"]].values)
    assert band_at(ax, "90% band of a new", 2012) == pytest.approx(peer[["obs_ci_lower", "obs_ci_upper"]].values)
    assert drawn(ax, "data").get_xydata() == pytest.approx(TIMES.to_numpy())


def test_the_curve_goes_where_it_is_asked(olympics):
    line = drawn(lk.plot.fit(olympics, x=[2050, 1900], ax=bare_axes()), "fit")
    assert line.get_ydata() == pytest.approx(OLS.predict([[1, 1900], [1, 2050]]))


def test_a_narrow_peak_is_not_stepped_over():
    x = np.linspace(0, 100, 1500)
    model = lk.Curve(lambda x, height: height / (1 + ((x - 50.27) / 0.2) ** 2), start={"height": 1})
    fit = lk.fit(model, x=x, y=lk.simulate(model, truth={"height": 8, "sigma": 0.1}, x=x))
    assert drawn(lk.plot.fit(fit, ax=bare_axes()), "fit").get_ydata().max() > 0.97 * fit.estimate["height"]


def test_dates_stay_dates_and_error_bars_are_standard_deviations():
    days, y = pd.date_range("2021-03-01", periods=6, freq="10D"), np.array([1.0, 3, 2, 5, 4, 7])
    fit = lk.fit(lk.Polynomial(1), x=pd.Series(days, name="day"), y=y, yerr=0.3)
    ax = lk.plot.fit(fit, ax=bare_axes())
    assert list(drawn(ax, "data").get_xdata()) == list(days)
    assert np.array(ax.collections[0].get_segments())[..., 1] == pytest.approx(y[:, None] + [-0.3, 0.3])
    assert "Apr" in assert_legible(ax)
    scaled = lk.plot.residuals(fit, ax=bare_axes()).lines[-1].get_ydata()
    assert scaled == pytest.approx(sm.OLS(y, sm.add_constant(np.arange(6))).fit().resid / 0.3)


def test_without_x_the_density_lies_on_the_histogram():
    y = 1e6 + np.random.default_rng(0).normal(size=200)
    ax = lk.plot.fit(lk.fit(lk.Gaussian(), y=y), ax=bare_axes())
    grid, density = drawn(ax, "fit").get_data()
    assert density == pytest.approx(stats.norm.pdf(grid, y.mean(), y.std()), rel=1e-6)
    heights, edges, _ = drawn(ax, "data").get_data()
    assert heights @ np.diff(edges) == pytest.approx(1)


def test_a_far_outlier_is_counted_and_does_not_flatten_the_histogram():
    y = np.append(np.random.default_rng(0).normal(size=200), 1e4)
    ax = lk.plot.fit(lk.fit(lk.Gaussian(), y=y), ax=bare_axes())
    assert ax.get_xlim()[1] < 10 and "1 far out" in ax.get_title()


def test_counts_get_probabilities_and_residuals_within_their_own_step():
    y = np.random.default_rng(1).poisson(2.5, 80)
    fit, law = lk.fit(lk.Model(lambda x, rate: dist.Poisson(rate), {"rate": 1}), y=y), stats.poisson(y.mean())
    grid, chances = drawn(lk.plot.fit(fit, ax=bare_axes()), "fit").get_data()
    assert chances == pytest.approx(law.pmf(grid))
    places = stats.norm.cdf(lk.plot.residuals(fit, "order", ax=bare_axes()).lines[1].get_ydata())
    shares = (places - law.cdf(y - 1)) / law.pmf(y)
    assert ((shares > 0) & (shares < 1)).all() and stats.kstest(shares, "uniform").pvalue > 1e-3


def test_censored_lifetimes_get_a_survival_curve_and_quantile_residuals():
    life, stop = np.random.default_rng(2).exponential(2, (2, 50))
    y, censored = np.minimum(life, stop), life > stop
    fit = lk.fit(lk.Model(lambda x, rate: dist.Exponential(rate), {"rate": 1}), y=y, censored=censored)
    law, ax = stats.expon(scale=y.sum() / (~censored).sum()), lk.plot.fit(fit, ax=bare_axes())
    times, above = drawn(ax, "data").get_data()
    kaplan_meier = stats.ecdf(stats.CensoredData.right_censored(y, censored)).sf
    assert above == pytest.approx(kaplan_meier.evaluate(times), abs=1e-4)
    assert drawn(ax, "fit").get_ydata() == pytest.approx(law.sf(drawn(ax, "fit").get_xdata()))
    ax, scores = lk.plot.residuals(fit, "order", ax=bare_axes()), stats.norm.ppf(law.cdf(y))
    assert ax.lines[1].get_ydata() == pytest.approx(scores[~censored])
    assert (drawn(ax, "censored: truth is above").get_ydata() > scores[censored]).all()


def test_rows_censored_from_below_mirror_those_from_above():
    value, limit = np.random.default_rng(3).normal(size=(2, 60))
    y, censored = np.maximum(value, limit), value < limit
    values, above = observed_survival(y, -1.0 * censored)
    mirrored = stats.ecdf(stats.CensoredData.right_censored(-y, censored)).sf
    assert above == pytest.approx(1 - mirrored.evaluate(-values - 1e-9), abs=1e-4)


def test_a_model_with_no_mean_gets_its_median():
    x = np.linspace(0, 5, 30)
    model = lk.Model(lambda x, slope: dist.Cauchy(slope * x, 0.5), {"slope": 1})
    fit = lk.fit(model, x=x, y=2 * x + np.random.default_rng(0).normal(0, 0.5, 30))
    grid, median = drawn(lk.plot.fit(fit, ax=bare_axes()), "fitted median").get_data()
    # The median of 10,000 Cauchy draws has a standard error of pi * scale / 200.
    assert median == pytest.approx(fit.estimate["slope"] * grid, abs=5 * np.pi * 0.5 / 200)


def test_intervals_end_where_their_formulas_do(olympics):
    ax = lk.plot.intervals(olympics, "w1", ax=bare_axes())
    wald = OLS.params[1] + stats.norm.ppf([0.025, 0.975]) * OLS.bse[1] * np.sqrt((N - 2) / N)
    assert drawn(ax, "Wald").get_xdata() == pytest.approx(wald)
    assert drawn(ax, "exact").get_xdata() == pytest.approx(OLS.conf_int()[1])
    assert drawn(ax, "profile").get_color() == lk.plot.COLOURS["profile"]


def test_open_and_missing_ends_are_marked():
    columns = {"estimate": [np.inf, 1, 2], "lower": [3, np.nan, np.nan], "upper": [np.inf, 2, np.nan]}
    table = pd.DataFrame(columns | {"method": "profile"}, ["open", "half", "none"])
    first, second, third = lk.plot.intervals(table, figure=Figure()).axes
    assert [line.get_marker() for line in first.lines].count(">") == 1
    assert [text.get_text().strip() for text in (*second.texts, *third.texts)] == ["?", "no interval"]
    assert "no interval" in assert_legible(lk.plot.intervals(table, ax=bare_axes()))


def test_the_profile_of_sigma_is_its_closed_form(olympics):
    ax, best = lk.plot.profile(olympics, "sigma", ax=bare_axes()), np.sqrt(OLS.ssr / N)
    sigma, height = drawn(ax, "profile").get_data()
    assert height == pytest.approx(-N * np.log(sigma / best) - N / 2 * (best**2 / sigma**2 - 1), abs=1e-8)
    sigma, height = drawn(ax, "Hessian").get_data()
    assert height == pytest.approx(-N * (sigma / best - 1) ** 2, abs=1e-8)


@pytest.mark.parametrize("rows", [N, 6000])
def test_a_thin_ridge_is_sheared_as_its_label_says(rows):
    x = YEAR if rows == N else np.linspace(1900, 2000, rows)
    y = SECONDS if rows == N else np.random.default_rng(0).normal(size=rows)
    fit, peer = lk.fit(lk.Polynomial(1), x=x, y=y), sm.OLS(y, sm.add_constant(x)).fit()
    ax = lk.plot.likelihood(fit, levels=0.95, ax=bare_axes())
    _, plus, slope, _, _, minus, pivot = ax.get_ylabel().replace("−", "-").strip(")").split()

    def squares(points):
        """The residual sum of squares at points of the plot, relative to the least."""
        w0, shown = points.T
        w1 = shown - float(plus + slope) * (w0 + float(minus + pivot))
        return ((y - w0[:, None] - w1[:, None] * x) ** 2).sum(axis=1) / peer.ssr

    contour, cutoff = ax.collections[-1].get_paths()[0].vertices, stats.chi2.ppf(0.95, 2)
    assert rows * np.log(squares(contour)) == pytest.approx(cutoff, rel=0.01)
    assert rows * (squares(drawn(ax, "Hessian").get_xydata()) - 1) == pytest.approx(cutoff, rel=1e-6)
    assert abs(np.corrcoef(contour.T)[0, 1]) < 0.2 and np.ptp(contour[:, 1]) > 0.6 * np.ptp(ax.get_ylim())


def test_the_grid_follows_a_curved_ridge():
    def fall(x, y):
        return (x**2 + ((y - x**2) / 0.01) ** 2) / 2

    open_ended = (-np.inf, np.inf)
    x, y, roots = surface(fall, Span(-3, 3, 0, 1, open_ended), Span(-1, 9, 0, 0.01, open_ended), 2.5, heavy=False)
    central = np.abs(x[0]) < 2
    assert ((roots < 2.5).mean(axis=0)[central] > 0.5).all() and (roots[[0, -1]] > 2.5).all()
    assert roots[roots < 3] == pytest.approx(np.sqrt(2 * fall(x, y))[roots < 3])


def test_a_sweep_draws_the_known_bias_and_coverage():
    sizes = np.array([12, 3, 6])
    study = lk.study(lk.Gaussian(), truth={"mu": 0, "sigma": 1}, n=list(sizes), replicates=4000)
    n, covered = drawn(lk.plot.study(study, "mu", ax=bare_axes()), "Wald").get_data()
    assert list(n) == [3, 6, 12]
    exact = 2 * stats.t.cdf(1.959964 * np.sqrt((n - 1) / n), n - 1) - 1
    assert (np.abs(covered - exact) < 4 * np.sqrt(exact * (1 - exact) / 4000)).all()
    bias = lk.plot.study(study, "sigma2", kind="bias", ax=bare_axes()).lines[-1].get_ydata()
    assert (np.abs(bias + 1 / n) < 4 * np.sqrt(2 * (n - 1) / 4000) / n).all()


def test_selection_draws_differences_and_names_the_failures():
    x, y = np.arange(7.0), np.array([0.1, 1.2, 3.9, 9.3, 15.8, 25.1, 35.7])
    ax = lk.plot.selection(lk.select([lk.Polynomial(d) for d in (1, 2, 6)], x=x, y=y), ax=bare_axes())
    line, parabola = (sm.OLS(y, np.vander(x, size)).fit().bic for size in (2, 3))
    assert drawn(ax, "BIC").get_xdata() == pytest.approx([line - parabola, 0, np.nan], nan_ok=True)
    assert "not ranked: unbounded" in assert_legible(ax)
