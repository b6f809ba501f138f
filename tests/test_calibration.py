"""Calibrated intervals against exact ones, and the studies that measure them."""

import itertools

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import optimize, special, stats

import likelab as lk
from likelab.inference.confidence.outcomes import enumerated

pytestmark = pytest.mark.filterwarnings("ignore:The fit is:likelab.FitWarning")
PROPORTION = lk.Model(lambda x, p: dist.Bernoulli(p), {"p": 0.3}, bounds={"p": (0, 1)})
BOUNDED_MEAN = lk.Curve(lambda x, m: m + 0 * x, {"m": 1.0}, bounds={"m": (0, None)})


def mid_p_ends(events, n):
    def tail(p, side):
        further = stats.binom.sf(events, n, p) if side < 0 else stats.binom.cdf(events - 1, n, p)
        return further + stats.binom.pmf(events, n, p) / 2 - 0.025

    return [float(side > 0) if events == n * (side > 0) else optimize.brentq(tail, 0, 1, (side,)) for side in (-1, 1)]


@pytest.mark.parametrize("events", [0, 1, 4, 20])
def test_a_proportion_has_the_mid_p_interval(events):
    row = lk.intervals(lk.fit(PROPORTION, y=np.arange(20) < events)).loc["p"]
    assert row["method"] == "calibrated"
    np.testing.assert_allclose([row.lower, row.upper], mid_p_ends(events, 20), rtol=1e-4)


def test_no_events_in_many_rows_that_are_given_as_counts():
    fit = lk.fit(PROPORTION, y=[0, 1], counts=[5000, 0])
    assert lk.intervals(fit).upper["p"] == pytest.approx(1 - 0.05 ** (1 / 5000), rel=1e-4)


def test_a_study_of_a_proportion_is_that_of_its_intervals():
    study = lk.study(PROPORTION, truth={"p": 0.16}, n=20, replicates=150, intervals="auto")
    ends = np.array([mid_p_ends(round(20 * p), 20) for p in study.estimates["p"]])
    expected = (ends[:, 0] <= 0.16) & (ends[:, 1] >= 0.16)
    assert not expected.all()
    np.testing.assert_array_equal(study.to_frame().covered_auto, expected)


def test_an_enumeration_has_the_probabilities_of_the_sufficient_statistic():
    x = np.array([0.0, 1, 1, 2, 3, 3, 3, 5])
    model = lk.Model(lambda x, a, b: dist.Bernoulli(logits=a + b * x), {"a": 0, "b": 0})
    points = np.array([[-1.0, 1e-17], [0.5, -0.4]])
    found = enumerated(lk.fit(model, x=x, y=[0, 1, 0, 0, 1, 0, 1, 1]).problem, points)
    every = np.array(list(itertools.product([0, 1], repeat=8)))
    same = (every @ (100 + x))[:, None] == found.y.values @ (100 + x)
    chances = stats.bernoulli.pmf(every, special.expit(points[:, :1] + points[:, 1:] * x)[:, None]).prod(axis=2)
    assert (same.sum(axis=1) == 1).all()
    np.testing.assert_allclose(found.weights, chances @ same, rtol=1e-9)


def test_the_edge_of_a_uniform_has_its_exact_interval():
    fit = lk.fit(lk.Model(lambda x, top: dist.Uniform(0, top), {"top": 3}), y=np.linspace(0.1, 1, 8))
    row = lk.intervals(fit, replicates=1000).loc["top"]
    assert row.lower == pytest.approx(1)
    assert row.upper**-8 == pytest.approx(0.05, abs=3 * np.sqrt(0.05 * 0.95 / 1000))


def test_an_estimate_far_past_its_bound_keeps_an_upper_limit():
    """The classical interval of a mean 3 errors below 0 is empty. Here r must reach the one-sided quantile."""
    row = lk.intervals(lk.fit(BOUNDED_MEAN, x=[0.0], y=[-3.0], yerr=1), replicates=1000).loc["m"]
    assert (row.lower, row["method"]) == (0, "calibrated")
    assert np.sqrt(row.upper**2 + 6 * row.upper) == pytest.approx(stats.norm.ppf(0.95), abs=0.05)


def test_a_test_on_a_bound_has_its_size_and_power():
    for truth, expected in ((0, 0.05), (2, stats.norm.sf(stats.norm.ppf(0.95) - 2))):
        options = {"x": [0.0], "yerr": 1, "replicates": 2000, "intervals": ()}
        row = lk.study(BOUNDED_MEAN, truth={"m": truth}, tests={"m": 0}, **options).summary.loc["m"]
        assert row.rejection == pytest.approx(expected, abs=4 * row.rejection_mcse)


def test_calibration_gives_the_exact_intervals_of_a_normal_sample():
    y, draws = [1.0, 2.0, 3.0, 6.0, 2.5], 4000
    fit = lk.fit(lk.Curve(lambda x, m: m + 0 * x, {"m": 1.0}), x=np.zeros(5), y=y)
    table = lk.intervals(fit, method="calibrated", replicates=draws)
    tails = [
        stats.t.sf(np.abs(table.loc["m", ["lower", "upper"]].to_numpy(float) - np.mean(y)) / stats.sem(y), 4),
        [
            stats.chi2.sf(5 * np.var(y) / table.lower["sigma2"], 4),
            stats.chi2.cdf(5 * np.var(y) / table.upper["sigma2"], 4),
        ],
    ]
    np.testing.assert_allclose(tails, 0.025, atol=3.5 * np.sqrt(0.025 / draws))
    assert table.equals(lk.intervals(fit, method="calibrated", replicates=draws))


def test_pooled_draws_calibrate_a_censored_study():
    model = lk.Model(lambda x, m, s: dist.Gumbel(m, s), {"m": 0, "s": 1}, bounds={"s": (0, None)})
    options = {"n": 8, "censor_at": 1.0, "replicates": 2048, "level": 0.8, "intervals": ["profile", "auto"]}
    summary = lk.study(model, truth={"m": 0, "s": 1}, **options).summary
    assert (np.abs(summary.coverage_auto - 0.8) < 4 * summary.coverage_auto_mcse).all()
    assert summary.coverage_profile["s"] < 0.77


@pytest.mark.parametrize("method", ["wald", "sandwich"])
def test_no_interval_passes_a_bound(method):
    t = np.linspace(0, 2, 12)
    decay = lk.Curve(lambda x, a, life: a * jnp.exp(-x / life), {"a": 5, "life": 8}, bounds={"life": (0, None)})
    y = 5 * np.exp(-t / 8) + np.random.default_rng(3).normal(0, 0.5, 12)
    table = lk.intervals(lk.fit(decay.derive(half=lambda life: 0.7 * life), x=t, y=y), method=method)
    assert list(table.lower[["life", "half"]]) == [0, 0]


def test_what_cannot_be_calibrated_is_refused():
    density = lk.fit(lk.Model.from_logpdf(lambda x, y, rate: jnp.log(rate) - rate * y, {"rate": 1}), y=[1.0, 2.0])
    with pytest.raises(lk.ModelError, match="cannot draw data"):
        lk.intervals(density, method="calibrated")
    with pytest.raises(lk.ModelError, match="cannot show a tail"):
        lk.intervals(lk.fit(PROPORTION, y=np.arange(20) < 4), replicates=100, level=0.999)


def test_an_edge_that_is_too_costly_to_calibrate_is_warned_of():
    fit = lk.fit(lk.Model(lambda x, top: dist.Uniform(0, top), {"top": 3}), y=np.linspace(0.1, 1, 4000))
    with pytest.warns(lk.FitWarning, match="too short"):
        assert lk.intervals(fit).loc["top", "method"] == "profile"
