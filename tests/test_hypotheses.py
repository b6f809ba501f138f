"""Likelihood-ratio tests against statsmodels, exact distributions, and the intervals that they invert."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from r_cases import arguments, fitted
from scipy import stats

import likelab as lk

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"g": list("abc") * 8, "x": RNG.normal(size=24), "site": np.arange(24) // 3})
TABLE["y"] = 0.5 * TABLE.x + (TABLE.g == "b") + RNG.normal(size=24)


def regression(formula, **more):
    return lk.fit(lk.Regression(formula), data=TABLE, **more)


def test_a_linear_model_has_f_and_t_tests():
    fit, peer = regression("y ~ g + x"), smf.ols("y ~ g + x", TABLE).fit()
    smaller = smf.ols("y ~ x", TABLE).fit()
    expected = [2 * (peer.llf - smaller.llf), 2, peer.compare_f_test(smaller)[1]]
    terms = lk.lr_test(fit)
    for test in (lk.lr_test(fit, regression("y ~ x")), lk.lr_test(fit, {"g[b]": 0, "g[c]": 0}), terms.loc["g"]):
        assert test.method == "exact"
        np.testing.assert_allclose([test.statistic, test.df, test.pvalue], expected, rtol=1e-9)
    assert terms.pvalue["x"] == pytest.approx(peer.pvalues["x"])
    assert lk.lr_test(fit, x=0.3).pvalue == pytest.approx(peer.t_test("x = 0.3").pvalue)
    assert lk.lr_test(fit, sigma=2).pvalue == pytest.approx(2 * stats.chi2.cdf(peer.ssr / 4, 20))


@pytest.mark.parametrize(
    ("fit", "names"),
    [
        (lambda: fitted("puromycin"), ["K", "sigma"]),
        (lambda: fitted("bod"), ["sigma2"]),
        (lambda: regression("y ~ x", cluster="site"), ["x", "sigma"]),
    ],
)
def test_the_end_of_an_interval_has_its_levels_p_value(fit, names):
    table = lk.intervals(fit := fit(), level=0.9)
    for name in names:
        for end in ("lower", "upper"):
            test = lk.lr_test(fit, {name: table.loc[name, end]})
            assert (test.pvalue, test.method) == (pytest.approx(0.1, rel=1e-4), table.loc[name, "method"])


def test_a_smaller_model_in_other_words_is_the_test_of_its_values():
    model, keywords = arguments("aircondit_gamma")
    fit, y = lk.fit(model, **keywords), keywords["y"]
    smaller = lk.fit(lk.Model(lambda x, mean: dist.Exponential(1 / mean), {"mean": 100}), y=y)
    test = lk.lr_test(fit, smaller)
    assert test.statistic == pytest.approx(2 * (fit.loglik - stats.expon.logpdf(y, scale=np.mean(y)).sum()))
    assert (test.pvalue, test.method) == (pytest.approx(lk.lr_test(fit, shape=1).pvalue, rel=1e-5), "rstar")
    with pytest.raises(lk.ModelError, match="not nested"):
        lk.lr_test(fit, lk.fit(lk.Model(lambda x, s: dist.HalfNormal(s), {"s": 100}), y=y))


def test_a_signal_over_a_known_background_has_the_poisson_tail():
    fit = lk.fit(lk.Model(lambda x, s: dist.Poisson(s + 3), {"s": 1}, bounds={"s": (0, None)}), y=[7])
    assert lk.lr_test(fit, s=0).pvalue == pytest.approx(stats.poisson.sf(6, 3), rel=1e-6)
    assert lk.intervals(fit).lower["s"] > 0
    plain = lk.lr_test(fit, s=0, method="profile")
    assert plain.pvalue == pytest.approx(stats.norm.sf(np.sqrt(2 * (7 * np.log(7 / 3) - 4))))


def test_several_values_of_a_small_curve_are_calibrated_to_its_f_test():
    x, y = TABLE.x[:6], TABLE.y[:6]
    fit = lk.fit(lk.Curve(lambda x, w: jnp.polyval(w, x), {"w": np.zeros(3)}), x=x, y=y)
    peer = smf.ols("y ~ x + I(x**2)", TABLE[:6]).fit().f_test(np.eye(3)).pvalue
    test = lk.lr_test(fit, w=0, replicates=2000)
    assert (test.df, test.method) == (3, "calibrated")
    assert test.pvalue == pytest.approx(peer, abs=3 * np.sqrt(peer * (1 - peer) / 2000))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: lk.lr_test(fit, regression("y ~ g")), "second fit must be of the smaller"),
        (lambda fit: lk.lr_test(regression("y ~ g"), fit), "not nested"),
        (lambda fit: lk.lr_test(fit, regression("x ~ 1")), "different data"),
        (lambda fit: lk.lr_test(fit, lk.fit(lk.Gaussian(), y=TABLE.y[1:])), "different data"),
        (lambda fit: lk.lr_test(fit, regression("y ~ 1"), x=0), "not both"),
        (lambda fit: lk.lr_test(fit, slope=0), "names 'slope'"),
        (lambda fit: lk.lr_test(fit, sigma=-1), "outside"),
        (lambda fit: lk.lr_test(fit, x=[0, 1]), "shape"),
        (lambda fit: lk.lr_test(fit, sigma=1, sigma2=1), "freely"),
        (lambda fit: lk.lr_test(lk.fit(lk.Gaussian(), y=TABLE.y)), "no terms"),
    ],
)
def test_what_is_no_test_is_refused(call, message):
    with pytest.raises((lk.ModelError, lk.DataError), match=message):
        call(regression("y ~ x"))


def test_a_strong_signal_is_not_held_at_the_floor_of_the_simulation():
    """On a bound at 0, the exact p-value is the normal tail of the standardised mean: here 1e-9."""
    y = np.random.default_rng(0).normal(size=12)
    y += 6 / np.sqrt(12) - y.mean()
    signal = lk.Model(lambda x, s: dist.Normal(s, 1.0), {"s": 1}, bounds={"s": (0, None)})
    test = lk.lr_test(lk.fit(signal, y=y), s=0)
    assert test.method == "calibrated" and stats.norm.isf(test.pvalue) == pytest.approx(6, abs=0.5)
