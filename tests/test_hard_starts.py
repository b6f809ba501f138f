"""Problems that have a regular maximum, where other fitters report a wrong one."""

import jax.numpy as jnp
import numpy as np
import pytest
from curve_cases import DECAYING, NOISE, RISING, N, X, decay, gamma, line, logistic, normal_line, peak
from numpy.testing import assert_allclose
from scipy import optimize, stats

import likelab as lk


def by_scipy(function, y, truth, x=X):
    """The least-squares estimate and errors, found from the truth."""
    estimate, cov = optimize.curve_fit(
        function, x, y, truth, method="trf", jac="cs", xtol=1e-15, ftol=1e-15, gtol=1e-15
    )
    return estimate, np.sqrt(np.diag(cov))


def numpy_decay(x, a, k, c):
    return a * np.exp(-k * x) + c


def numpy_peak(x, a, m, w, c):
    return a * np.exp(-0.5 * ((x - m) / w) ** 2) + c


def assert_matches(fit, estimate, stderr, units=1.0):
    assert fit.status == "ok"
    assert_allclose(fit.estimate.iloc[:-1], estimate * units, rtol=1e-6)
    assert_allclose(fit.stderr.iloc[:-1], stderr * units, rtol=1e-6)


@pytest.mark.parametrize("origin", [1.7e9, 1.7e12])
@pytest.mark.parametrize("bounds", [None, {"b": (0, 10)}, {"a": (-1e15, 5), "b": (0, None)}])
def test_a_line_through_timestamps(origin, bounds):
    fit = lk.fit(lk.Curve(line, {"a": 0, "b": 0}, bounds=bounds), x=origin + np.arange(N), y=RISING)
    peer = stats.linregress(np.arange(N), RISING)
    assert_allclose([fit.estimate["b"], fit.stderr["b"]], [peer.slope, peer.stderr], rtol=1e-6 * origin / 1.7e9)


@pytest.mark.parametrize("unit", [1e-20, 1e20])
@pytest.mark.parametrize("start_knows", [True, False])
def test_extreme_units(unit, start_knows):
    guess, peer = unit if start_knows else 1.0, by_scipy(numpy_decay, DECAYING, [5, 0.8, 1])
    model = lk.Curve(decay, {"a": guess, "k": 1, "c": guess}, bounds={"a": (0, None)})
    assert_matches(lk.fit(model, x=X, y=DECAYING * unit), *peer, np.array([unit, 1, unit]))
    model = lk.Curve(decay, {"a": 1, "k": 1 / guess, "c": 1})
    assert_matches(lk.fit(model, x=X * unit, y=DECAYING), *peer, np.array([1, 1 / unit, 1]))
    shape, _, scale = stats.gamma.fit(DECAYING, floc=0)
    fit = lk.fit(lk.Model(gamma, {"shape": 1, "rate": 1 / guess}), y=DECAYING * unit)
    assert_allclose(fit.estimate, [shape, 1 / scale / unit], rtol=1e-8)


@pytest.mark.parametrize("start", [0, 1])
def test_an_estimate_of_exactly_zero(start):
    x, y = X - 2.5, NOISE + NOISE[::-1]
    fit = lk.fit(lk.Curve(line, {"a": start, "b": start}), x=x, y=y)
    assert abs(fit.estimate["b"]) < 1e-14
    assert fit.stderr["b"] == pytest.approx(stats.linregress(x, y).stderr, rel=1e-10)


@pytest.mark.parametrize(
    "start", [(0, 0, 0), (1, 1e4, 0), (1, -500, 0)], ids=["on a saddle", "on a plateau", "overflowing"]
)
def test_bad_starts_of_a_curve(start):
    fit = lk.fit(lk.Curve(decay, dict(zip("akc", start, strict=True))), x=X + 1, y=DECAYING)
    assert_matches(fit, *by_scipy(numpy_decay, DECAYING, [11, 0.8, 1], X + 1))


@pytest.mark.parametrize("scale", [0, -1])
def test_a_start_where_the_likelihood_is_not_finite(scale):
    fit = lk.fit(lk.Model(normal_line, {"a": 0, "b": 0, "s": scale}), x=X, y=RISING)
    assert_allclose(fit.estimate[["b", "a"]], np.polyfit(X, RISING, 1), rtol=1e-10)


def test_a_saturated_logistic_start():
    far, near = (lk.fit(lk.Model(logistic, {"a": s, "b": s}), x=X, y=X + NOISE > 2.5) for s in (100, 0))
    assert_allclose(far.estimate, near.estimate, rtol=1e-8)


def test_a_maximum_on_the_far_side_of_infinity():
    """From k > 0 the search can only straighten the curve, but the data bend the other way."""
    y = 5 - X - 0.03 * X**2 + 0.1 * NOISE
    fit = lk.fit(lk.Curve(decay, {"a": 1, "k": 1, "c": 0}), x=X, y=y)
    assert_allclose(fit.estimate.iloc[:-1], by_scipy(numpy_decay, y, [-40, -0.03, 45])[0], rtol=1e-5)


def scattered_peaks(count):
    rng = np.random.default_rng(1)
    truths = rng.uniform([2, 0.5, 0.1, 0], [8, 4.5, 0.4, 2], (count, 4))
    return truths, np.array([numpy_peak(X, *truth) + 0.2 * rng.normal(size=N) for truth in truths])


def test_a_peak_is_found_wherever_it_lies_and_keeps_its_sign():
    model, messages = lk.Curve(peak, {"a": 1, "m": 2.5, "w": 0.5, "c": 0}), []
    for truth, y in zip(*scattered_peaks(20), strict=True):
        fit = lk.fit(model, x=X, y=y)
        assert_matches(fit, *by_scipy(numpy_peak, y, truth))
        messages.append(fit.message)
    assert any("lower maximum" in message and "'m'" in message for message in messages)


def test_a_batch_finds_its_peaks_too():
    truths, ys = scattered_peaks(20)
    fits = lk.fit_many(lk.Curve(peak, {"a": 1, "m": 2.5, "w": 0.5, "c": 0}), x=X, y=ys)
    expected = [by_scipy(numpy_peak, y, truth)[0] for truth, y in zip(truths, ys, strict=True)]
    assert_allclose(fits.estimate.iloc[:, :-1], expected, rtol=1e-6)


def test_a_frequency_is_found_from_a_neighbouring_lobe():
    y = 3 * np.sin(6 * X + 1) + 0.3 * NOISE
    fit = lk.fit(lk.Curve(lambda x, a, w, p: a * jnp.sin(w * x + p), {"a": 1, "w": 4, "p": 0}), x=X, y=y)
    expected, _ = by_scipy(lambda x, a, w, p: a * np.sin(w * x + p), y, [3, 6, 1])
    assert fit.estimate["w"] == pytest.approx(expected[1], rel=1e-8)


def test_one_hopeless_data_set_does_not_spoil_a_batch():
    model = lk.Curve(decay, {"a": 1, "k": 1, "c": 0})
    ys = lk.simulate(model, truth={"a": 5, "k": 0.8, "c": 1, "sigma": 0.1}, x=X, size=12)
    clean = lk.fit_many(model, x=X, y=ys)
    ys[3], ys[8] = 7.0, X
    with pytest.warns(lk.FitWarning, match=r"fits\.fit\(3\)"):
        spoiled = lk.fit_many(model, x=X, y=ys)
    assert list(spoiled.status.index[spoiled.status != "ok"]) == [3, 8]
    assert spoiled.status[8] != "non-smooth"
    assert_allclose(spoiled.estimate.drop([3, 8]), clean.estimate.drop([3, 8]), rtol=1e-12)
    assert_allclose(spoiled.stderr.drop([3, 8]), clean.stderr.drop([3, 8]), rtol=1e-12)


def test_growth_against_calendar_years_follows_its_valley_over_67_powers_of_ten():
    years = np.arange(1990.0, 2020.0)
    y = 100 * np.exp(0.08 * (years - 1990)) + np.random.default_rng(5).normal(0, 10, 30)
    fit = lk.fit(lk.Curve(lambda x, a, b: a * jnp.exp(b * x), {"a": 1, "b": 0.01}), x=years, y=y)
    estimate, errors = by_scipy(lambda t, a, b: a * np.exp(b * t), y, [100, 0.08], years - 1990)
    assert_allclose([fit.estimate["b"], fit.stderr["b"]], [estimate[1], errors[1]], rtol=1e-6)


def test_a_narrow_line_is_found_from_a_start_outside_the_spectrum():
    x, truth = 650 + 2 * X, [50, 656.3, 0.2, 10]

    def line_shape(x, a, m, w, c):
        return a * np.exp(-0.5 * ((x - m) / w) ** 2) + c

    y = line_shape(x, *truth) + 2 * NOISE
    fit = lk.fit(lk.Curve(peak, {"a": 1, "m": 1, "w": 1, "c": 1}), x=x, y=y)
    assert_allclose(fit.estimate[:4], by_scipy(line_shape, y, truth, x)[0], rtol=1e-6)


def test_a_curve_with_only_its_noise_free_may_fit_badly():
    fit = lk.fit(lk.Curve(lambda x, b: b * x, {"b": 1}).fix(b=-3), x=X, y=RISING)
    assert fit.estimate["sigma"] == pytest.approx(np.sqrt(np.mean((RISING + 3 * X) ** 2)))


def test_a_second_peak_that_wanders_off_is_brought_back():
    def two_peaks(x, a, m, s, b, n, t, exp=jnp.exp):
        return a * exp(-(((x - m) / s) ** 2)) + b * exp(-(((x - n) / t) ** 2))

    x, truth = np.linspace(0, 100, 200), [5, 30, 2, 3, 70, 1.5]
    y = two_peaks(x, *truth, np.exp) + np.random.default_rng(1).normal(0, 0.2, 200)
    fit = lk.fit(lk.Curve(two_peaks, {"a": 18, "m": 123, "s": 1, "b": 4, "n": 44, "t": 1.5}), x=x, y=y)
    estimate, _ = by_scipy(lambda x, *p: two_peaks(x, *p, np.exp), y, truth, x)
    assert_allclose(sorted(fit.estimate[["m", "n"]]), estimate[[1, 4]], rtol=1e-6)
