"""Diagnostics and plots on each kind of data."""

import numpy as np
import pytest
from data_kinds import COVARIANCE, DOSES, LINE, NOISE, TRUNCATED, N, X, fit_of, line, scaled
from figure_tools import assert_legible, bare_axes, drawn
from matplotlib.figure import Figure
from scipy import stats

import likelab as lk
from likelab.comparisons.plot.distributions import observed_survival
from likelab.comparisons.plot.drawing.marks import spans_decades


@pytest.mark.parametrize("kind", ["ycov", "cluster"])
def test_every_route_runs_or_says_why_not(kind, tmp_path):
    report = lk.compare(fit_of(kind))
    report.assert_passed()
    assert report.tested and not report.doubts and all("cluster" in reason for reason in report.skipped.values())
    assert report.save(tmp_path / "report.html").read_text().count("<img") >= 3


def test_counts_are_diagnosed_as_the_rows_that_they_stand_for():
    x, y, counts = X[:12], LINE[:12] + 3 * (X[:12] - 2) ** 2, np.arange(12) % 3 + 1
    short = lk.compare(lk.fit(line, x=x, y=y, counts=counts), routes=["hessian"])
    long = lk.compare(lk.fit(line, x=np.repeat(x, counts), y=np.repeat(y, counts)), routes=["hessian"])
    assert short.doubts[0] == long.doubts[0] and short.doubts[0].kind == "curvature"
    assert "counts" in short.untested["serial correlation"]


def test_residuals_are_whitened_so_a_wrong_covariance_shows():
    fit = fit_of("ycov")
    whitened = np.linalg.solve(np.linalg.cholesky(COVARIANCE), fit.residuals)
    assert lk.plot.residuals(fit, "order", ax=bare_axes()).lines[1].get_ydata() == pytest.approx(whitened)
    report = lk.compare(lk.fit(line, x=X, y=LINE + 2 * (-1) ** np.arange(N), ycov=COVARIANCE), routes=["hessian"])
    assert (
        report.doubts[0].kind == "serial correlation" and "the correlation that the model states" in report.verdict[1]
    )


def test_a_joint_fit_names_the_part_in_doubt_and_has_a_panel_for_each():
    parts = {"good": scaled.on(x=X, y=LINE), "bent": scaled.on(x=X, y=LINE + 2 * (X - 3.25) ** 2 - 5)}
    report = lk.compare(lk.fit(parts | {"lab": lk.measured(gain=(1.1, 0.2))}), routes=["hessian"])
    assert report.doubts[0].kind == "curvature" and "of 'bent'" in report.doubts[0]
    figure, (gain, b) = lk.plot.fit(report, figure=Figure()), report.fit.estimate[["gain", "b"]]
    assert [ax.get_title() for ax in figure.axes] == ["good", "bent", "lab"] and assert_legible(figure)
    grid, curve = drawn(lk.plot.fit(report, part="bent", ax=bare_axes()), "fit").get_data()
    assert curve == pytest.approx(gain * (1 + b * grid))
    assert figure.axes[2].lines[1].get_xdata() == pytest.approx([(1.1 - gain) / 0.2])
    assert len(lk.plot.residuals(report, figure=Figure()).axes) == 6
    with pytest.raises(lk.ModelError, match="part must name a part or a response"):
        lk.plot.fit(report, part="other")


def test_each_group_has_its_curve_on_a_logarithmic_axis():
    fit = fit_of("by")
    ax = lk.plot.fit(fit, covariance="hessian", ax=bare_axes())
    assert ax.get_xscale() == "log" and {"drug = new", "drug = old"} <= set(assert_legible(ax))
    for drug in ("new", "old"):
        colour = drawn(ax, f"drug = {drug}").get_color()
        points, _, curve = (own for own in ax.lines if own.get_color() == colour)
        assert points.get_ydata() == pytest.approx(DOSES.query("drug == @drug")["effect"].to_numpy())
        dose, effect = curve.get_data()
        assert effect == pytest.approx(fit.estimate["top"] * dose / (dose + fit.estimate[f"ec50[{drug}]"]))


def test_only_values_that_are_spread_in_their_logs_span_decades():
    assert spans_decades(np.array([0, 0.01, 0.1, 1, 10]))
    assert not any(map(spans_decades, [np.linspace(0.001, 1, 50), np.geomspace(1, 50, 9), np.array([-1, 0.01, 1, 99])]))


def test_complex_data_lie_in_their_plane_and_each_part_has_its_own_plot():
    fit = fit_of("complex")
    ax, radius = lk.plot.fit(fit, covariance="hessian", ax=bare_axes()), fit.estimate["r"] / 2
    assert drawn(ax, "data").get_xydata() @ [1, 1j] == pytest.approx(fit.y)
    assert np.abs(drawn(ax, "fit").get_xydata() @ [1, 1j] - radius) == pytest.approx(radius)
    ax = lk.plot.fit(fit, covariance="hessian", part="imaginary", ax=bare_axes())
    assert drawn(ax, "data").get_ydata() == pytest.approx(fit.y.imag)


def test_errors_in_x_and_intervals_are_bars():
    ax = lk.plot.fit(fit_of("xerr"), covariance="hessian", ax=bare_axes())
    across = np.array(ax.collections[1].get_segments())
    assert across[..., 0] == pytest.approx((X + 0.2 * NOISE[1])[:, None] + [-0.2, 0.2])
    ax = lk.plot.fit(fit_of("between"), covariance="hessian", ax=bare_axes())
    ranges = np.array(drawn(ax, "truth is within").get_segments())[..., 1]
    assert ranges == pytest.approx(2 * np.floor(LINE / 2)[:, None] + [0, 2])


def test_the_observed_survival_allows_for_late_entry_intervals_and_counts():
    y, entry = np.sort(TRUNCATED["y"]), TRUNCATED["truncated"][0][np.argsort(TRUNCATED["y"])]
    values, above = observed_survival(y, np.zeros(N), window=(entry, np.full(N, np.inf)))
    at_risk = ((entry[:, None] <= y) & (y <= y[:, None])).sum(axis=0)
    assert above[np.searchsorted(values, y)] == pytest.approx(np.cumprod(1 - 1 / at_risk), abs=1e-4)
    low, counts = np.arange(3.0), np.array([5.0, 3, 2])
    assert observed_survival(low, np.full(3, 2.0), low + 1, counts)[1] == pytest.approx([1, 0.5, 0.2, 0])


def test_a_table_of_counts_is_drawn_as_its_shares():
    fit = fit_of("counts")
    ax = lk.plot.fit(fit, ax=bare_axes())
    assert drawn(ax, "data").get_data().values == pytest.approx(np.array([109, 65, 22, 3, 1]) / 200)
    assert drawn(ax, "fit").get_ydata() == pytest.approx(stats.poisson.pmf(range(5), 0.61))
    assert len(lk.plot.residuals(fit, "normal", ax=bare_axes()).lines[-1].get_ydata()) == 200


def test_a_likelihood_with_a_loop_of_its_own_is_sampled():
    """XLA aborted the process on this one. A line's errors in x widen its noise to a known marginal form."""
    fit = fit_of("xerr")
    slopes = lk.posterior(fit)["posterior"]["w1"].to_numpy()
    x, grid = X + 0.2 * NOISE[1], np.linspace(1, 3, 2001)[:, None]
    variance, left = 1 + (0.2 * grid[:, 0]) ** 2, LINE - grid * x
    weights = np.sqrt(variance) * np.exp(-N * left.var(axis=1) / variance / 2)
    assert slopes.mean() == pytest.approx(weights @ grid[:, 0] / weights.sum(), abs=0.1 * fit.stderr["w1"])
