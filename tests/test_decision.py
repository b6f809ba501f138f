"""The verdict, the intervals to quote, the findings and the plots follow one decision, which names the cause."""

import copy
import dataclasses
import json
import re

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import statsmodels.api as sm
from figure_tools import band_at, bare_axes, drawn
from scipy import signal, stats

import likelab as lk
from likelab.comparisons.checks.structure import groupings, is_sorted_by_response
from likelab.models.advice import COMMAND, advising

N = 100
X = np.linspace(0, 1, N)
LINE = lk.Polynomial(1)
POISSON = lk.Model(lambda x, a, b: dist.Poisson(jnp.exp(a + b * x)), {"a": 0.0, "b": 0.0})
TIMES = lk.datasets.olympics()


def noise(seed=0, n=N):
    return np.random.default_rng(seed).normal(size=n)


def examined(model=LINE, **data):
    return lk.compare(lk.fit(model, **data), routes=["analytic", "hessian"])


def kinds(report):
    return [doubt.kind for doubt in report.doubts]


def quotes_nothing(report):
    words = " ".join([*report.verdict, *report.findings])
    return set(report.best["method"]) == {"none"} and 'method="sandwich"' not in words and "rescale" not in words


@pytest.fixture(scope="module")
def olympics():
    return examined(data=TIMES, x="year", y="seconds")


def test_1896_is_named_first_with_how_far_the_answer_moves(olympics):
    cause, *symptoms = olympics.doubts
    rest = stats.linregress(TIMES["year"][1:], TIMES["seconds"][1:])
    assert cause.kind == "influential rows" and "year = 1896" in cause and "year = 1896" in olympics.verdict[1]
    assert f"to {rest.slope:.4g}" in cause and f"to {rest.intercept:.4g}" in cause
    assert symptoms and all("influential rows can account" in symptom for symptom in symptoms)
    assert not examined(data=TIMES[1:], x="year", y="seconds").doubts


def test_the_verdict_the_table_and_the_plots_agree(olympics):
    peer = sm.OLS(TIMES["seconds"], sm.add_constant(TIMES["year"])).fit(cov_type="HC3", use_t=True)
    assert olympics.best[["lower", "upper"]].to_numpy()[:2] == pytest.approx(peer.conf_int().to_numpy())
    assert list(olympics.best["method"]) == ["sandwich", "sandwich", "none", "none"]
    assert olympics.verdict[1].endswith("for 'w0' and 'w1'. No interval is known to cover for 'sigma' and 'sigma2'.")
    assert not any("quote" in finding.lower() for finding in olympics.findings)
    assert json.loads(olympics.to_json())["best"]["sigma"]["lower"] is None

    ax = lk.plot.fit(olympics, ax=bare_axes())
    assert band_at(ax, "95% sandwich band", 2012) == pytest.approx(peer.get_prediction([1, 2012]).conf_int()[0])
    assert list(drawn(ax, "influential row").get_xdata()) == [1896]
    assert not any("new observation" in text.get_text() for text in ax.get_legend().get_texts())
    quoted = drawn(lk.plot.intervals(olympics, "w1", ax=bare_axes()), "to quote")
    assert quoted.get_xdata() == pytest.approx(peer.conf_int().loc["year"].to_numpy())


def test_outliers_that_mask_each_other_are_found_together():
    y = X + noise() + 9 * np.isin(np.arange(N), [17, 60, 61])
    assert re.findall(r"row (\d+)", examined(x=X, y=y).verdict[1]) == ["17", "60", "61"]


def test_an_outlier_that_pulls_the_line_to_itself_is_found():
    x = np.append(X[:-1], 9.0)
    report = examined(x=x, y=np.append((3 * x + noise())[:-1], -5.0))
    assert kinds(report)[0] == "influential rows" and "row 99" in report.doubts[0]
    # The slope rests on that one row, so its sandwich error is one squared residual.
    assert report.best.loc["w1", "method"] == "none"


@pytest.mark.parametrize("n", [7, N])
def test_a_gross_misfit_is_not_blamed_on_the_noise(n):
    x = np.linspace(0, 1, n)
    report = examined(x=x, y=60 * x**2 + 0.3 * noise(n=n), yerr=0.3)
    assert "misfit" in kinds(report) and "mean" in report.verdict[1] and quotes_nothing(report)
    ax = lk.plot.fit(report, ax=bare_axes())
    assert "No band" in ax.get_title() and not any("band" in str(area.get_label()) for area in ax.collections)


def test_a_narrow_peak_in_shuffled_rows_is_a_wrong_mean():
    x = np.random.default_rng(0).permutation(X)
    report = examined(x=x, y=np.sin(40 * x) + 0.3 * noise())
    assert kinds(report)[0] == "curvature" and quotes_nothing(report)


def test_serial_noise_comes_before_the_bend_that_it_mimics():
    report = examined(x=X, y=signal.lfilter([1], [1, -0.9], noise()))
    assert kinds(report)[0] == "serial correlation" and "curvature" in kinds(report)
    assert "lk.AR1" in report.verdict[1] and quotes_nothing(report)


def test_groups_come_before_the_serial_correlation_that_they_cause_and_cluster_mends_them():
    subject = np.arange(N) // 5
    table = {"subject": [f"s{k}" for k in subject], "x": np.tile(X[::20], 20), "y": 2 * noise(1)[subject] + noise()}
    report = examined(data=table, x="x", y="y")
    assert kinds(report)[:2] == ["grouping", "serial correlation"] and "grouping can account" in report.doubts[1]
    assert "cluster= on 'subject'" in report.verdict[1] and quotes_nothing(report)

    mended = lk.compare(lk.fit(LINE, data=table, x="x", y="y", cluster="subject"))
    assert mended.passed and not mended.doubts and mended.tested == ["curvature"]
    assert list(mended.best["method"]) == ["cluster", "cluster", "none", "none"]
    assert set(mended.skipped) == {"simulation", "posterior"}
    bent = table | {"y": table["y"] + 30 * table["x"] ** 2}
    assert kinds(examined(data=bent, x="x", y="y", cluster="subject")) == ["curvature"]


def test_only_columns_that_could_group_the_rows_are_tested():
    y, site = noise(), np.arange(N) % 4
    others = {"high": y > 0, "class": np.round(y), "id": np.arange(N), "notes": [[k] for k in site], "one": 1}
    table = pd.DataFrame({"x": site // 2, "y": y, "site": site, "again": site + 10, **others})
    design = lk.fit(LINE, data=table, x="x", y="y").problem.design
    assert list(groupings(design, y, None)) == ["site"]
    assert not examined(data=table, x="x", y="y").doubts


@pytest.mark.parametrize("seed", range(5))
def test_sorted_rows_are_told_from_a_series(seed):
    rng, group = np.random.default_rng(seed), np.arange(N) // 20
    x, y = rng.normal(size=(2, N))
    within = y[np.lexsort([y, group])]
    assert is_sorted_by_response(within, [x], [group]) and is_sorted_by_response(within, [x], [])
    assert is_sorted_by_response(1.0 * (within > 0), [1.0 * group], [])
    series = signal.lfilter([1], [1, -0.95], y)
    assert not is_sorted_by_response(series, [x], [group]) and not is_sorted_by_response(series, [], [])
    assert not is_sorted_by_response(1000 * X + series, [X], [])


def test_the_verdict_says_what_was_tested_and_what_could_not_be():
    group = np.repeat([0.0, 1.0], N // 2)
    report = examined(x=group, y=np.sort(noise().reshape(2, -1)).ravel())
    assert not report.doubts and "heavy tails" in report.tested and "serial correlation" not in report.tested
    assert "Not tested" in report.verdict[1] and "serial correlation (the rows are sorted by 'y')" in report.verdict[1]
    assert json.loads(report.to_json())["untested"].keys() == {"grouping", "serial correlation"}


@pytest.mark.parametrize(
    ("rho", "lag", "order", "method"), [(0.97, 1, 1, "none"), (0.97, 2, -1, "none"), (0.2, 1, 1, "approximate")]
)
def test_a_lagged_response_is_not_exact(rho, lag, order, method):
    y = signal.lfilter([1], [1, -rho], noise(n=N + lag))
    report = examined(x=y[:-lag][::order], y=y[lag:][::order])
    assert report.findings[0].kind == "lagged response" and f"lagged by {lag} row" in report.findings[0]
    assert report.best.loc["w1", "method"] == method and bool(report.doubts) == (method == "none")


def test_a_spread_gets_no_sandwich_whatever_it_is_called():
    model = lk.Model(lambda x, a, b, s: dist.Normal(a + b * x, s), {"a": 0, "b": 0, "s": 1})
    model = model.derive(end=lambda a, b: a + b, top=lambda a, s: a + 2 * s)
    best = examined(model, x=X, y=X + (0.1 + X) * noise()).best
    assert best["method"].to_dict() == {"a": "sandwich", "b": "sandwich", "s": "none", "end": "sandwich", "top": "none"}


def test_overdispersed_counts_get_the_sandwich_and_a_small_p_value():
    y = np.random.default_rng(0).negative_binomial(4, 4 / (4 + np.exp(2 + X)))
    report = examined(POISSON, x=X, y=y)
    peer = sm.GLM(y, sm.add_constant(X), sm.families.Poisson()).fit()
    assert set(report.best["method"]) == {"sandwich"} and f"Chi-square is {peer.pearson_chi2:.4g}" in report.doubts[0]
    assert report.fit.pvalue == pytest.approx(stats.chi2.sf(peer.pearson_chi2, N - 2), rel=1e-5)


def test_the_p_value_of_sparse_counts_holds_its_size():
    count, rate = 300, np.exp(-3.5 + 5 * X)
    fits = [lk.fit(POISSON, x=X, y=y) for y in np.random.default_rng(0).poisson(rate, (count, N))]
    most = stats.binom.ppf(0.999, count, 0.05)
    assert 3 < sum(fit.pvalue < 0.05 for fit in fits) <= most < sum(stats.chi2.sf(f.chi2, f.dof) < 0.05 for f in fits)


def test_binomial_counts_have_a_goodness_of_fit_and_single_trials_have_none():
    y = np.random.default_rng(0).binomial(40, 0.3, N)
    fit = lk.fit(lk.Model(lambda x, p: dist.Binomial(40, p), {"p": 0.5}, bounds={"p": (0, 1)}), y=y)
    peer = stats.chi2_contingency([y, 40 - y])
    assert [fit.chi2, fit.pvalue] == pytest.approx([peer.statistic, peer.pvalue]) and "chi2: " in repr(fit)
    assert np.isnan(lk.fit(lk.Model(lambda x, t: dist.Binomial(1, logits=t), {"t": 0}), y=y > 12).chi2)


@pytest.fixture(scope="module")
def no_signal():
    search = lk.Curve(lambda x, signal: signal + 0 * x, {"signal": 1}, bounds={"signal": (0, None)})
    with pytest.warns(lk.FitWarning, match="boundary"):
        return lk.fit(search, x=X, y=noise() - 0.15, yerr=1.0)


def test_an_estimate_on_its_bound_is_a_result_with_an_upper_limit(no_signal):
    report = lk.compare(no_signal, routes=["hessian", "profile"])
    upper = lk.intervals(no_signal).loc["signal", "upper"]
    assert report.passed and f"an upper limit of {upper:.4g} for 'signal', at 95%" in report.verdict[0]


def test_an_estimate_that_is_wrongly_on_its_bound_fails(no_signal):
    wrong = copy.deepcopy(no_signal.fitted.solution)
    other = lk.fit(no_signal.model, x=X, y=noise() + 0.5, yerr=1.0).fitted
    wrong.loglik[:] = other.objective.value(wrong.z)
    report = lk.compare(lk.Fit(dataclasses.replace(other, solution=wrong)), routes=["hessian"])
    assert not report.checks.loc["highest point within the bounds", "passed"] and "FAILED" in report.verdict[0]


def test_an_interval_that_its_own_simulation_shows_to_miss_is_not_quoted(monkeypatch):
    monkeypatch.setattr("likelab.inference.confidence.pivots.t_quantile", lambda level, dof: 1.0)
    report = lk.compare(lk.fit(LINE, x=X, y=noise()), routes=["analytic", "simulation"])
    assert list(report.best["method"]) == ["none", "none", "exact", "exact"]


def test_the_page_sets_commands_as_code_and_names_as_text():
    with advising(COMMAND):
        page = examined(data=TIMES.rename(columns={"year": "`year`"}), x="`year`", y="seconds").to_html()
    assert "<code>likelab fit --intervals sandwich</code>" in page
    assert "`year` = 1896" in page and "`" not in page.replace("`year`", "")
