"""Order selection against statsmodels and brute force."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.tools.eval_measures import aicc

import likelab as lk

X = np.linspace(-5, 5, 40)
Y = 5 * X**3 - X**2 + X + np.random.default_rng(0).normal(0, 17, 40)


def test_criteria_match_statsmodels_and_brute_force():
    degrees = [4, 1, 3]
    table = lk.select([lk.Polynomial(degree) for degree in degrees], x=X, y=Y)
    assert list(table.index) == [f"Polynomial({degree})" for degree in degrees]
    for degree, (_, row) in zip(degrees, table.iterrows(), strict=True):
        peer, size, left_out = sm.OLS(Y, np.vander(X, degree + 1)).fit(), degree + 2, 0.0
        for k in range(40):
            weights, rss, *_ = np.polyfit(np.delete(X, k), np.delete(Y, k), degree, full=True)
            left_out += stats.norm.logpdf(Y[k], np.polyval(weights, X[k]), np.sqrt(rss[0] / 39))
        expected = [peer.llf, peer.aic + 2, aicc(peer.llf, 40, size), peer.bic + np.log(40), -2 * left_out]
        assert list(row[["loglik", "aic", "aicc", "bic", "loo"]]) == pytest.approx(expected, rel=1e-10)
    odds = np.exp(-(table["aicc"] - table["aicc"].min()) / 2)
    np.testing.assert_allclose(table["weight"], odds / odds.sum())
    assert table["weight"].idxmax() == "Polynomial(3)"


def test_failed_fits_are_marked_and_not_ranked():
    table = lk.select(
        {"flat": lk.Gaussian(), "through all": lk.Polynomial(5), "too many": lk.Polynomial(6)}, x=X[:6], y=Y[:6]
    )
    assert list(table["status"]) == ["ok", "unbounded", "unidentified"]
    assert table.iloc[1:][["aic", "loo", "weight"]].isna().all().all() and table.loc["flat", "weight"] == 1
    assert "6 distinct" in table.loc["too many", "message"]


def test_weights_come_from_aic_where_no_aicc_is_finite():
    table = lk.select([lk.Polynomial(0), lk.Polynomial(1)], x=X[:3], y=Y[:3])
    odds = np.exp([-sm.OLS(Y[:3], np.vander(X[:3], size)).fit().aic / 2 for size in (1, 2)])
    np.testing.assert_allclose(table["weight"], odds / odds.sum())
