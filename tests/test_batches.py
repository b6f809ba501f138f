"""Batches whose data sets have their own predictors, errors, censoring, masks and lengths."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize

import likelab as lk

decay = lk.Curve(lambda x, a, k: a * jnp.exp(-k * x), {"a": 3, "k": 1}).derive(life=lambda k: 1 / k)


def image(count, rows=16):
    rng = np.random.default_rng(0)
    x, yerr = rng.uniform(0, 3, (count, rows)), rng.uniform(0.05, 0.2, (count, rows))
    y = 5 * np.exp(-0.8 * x) + yerr * rng.normal(size=x.shape)
    bad = rng.random(x.shape) < 0.15
    return x, np.ma.array(np.where(bad, -999.0, y), mask=bad), yerr


@pytest.mark.parametrize(("count", "rescale"), [(5, False), (300, False), (300, True)])
def test_each_data_set_gets_the_fit_of_its_own_rows(count, rescale):
    x, y, yerr = image(count)
    fits = lk.fit_many(decay, x=x, y=y, yerr=yerr, rescale=rescale)
    assert fits.missing.tolist() == y.mask.sum(axis=1).tolist() and (fits.n + fits.missing == 16).all()
    assert f"{y.mask.sum()} rows were left out" in repr(fits)
    for k in range(0, count, count // 5):
        own = [values[k][~y.mask[k]] for values in (x, y.data, yerr)]
        estimate, cov, found = optimize.curve_fit(
            lambda x, a, k: a * np.exp(-k * x),
            *own[:2],
            [5, 1],
            own[2],
            not rescale,
            full_output=True,
            xtol=1e-14,
            ftol=1e-14,
        )[:3]
        np.testing.assert_allclose(fits.estimate.loc[k, ["a", "k", "life"]], [*estimate, 1 / estimate[1]], rtol=1e-6)
        if rescale:
            errors = np.sqrt(cov.diagonal())
            np.testing.assert_allclose(
                fits.stderr.loc[k, ["a", "k", "life"]], [*errors, errors[1] / estimate[1] ** 2], rtol=1e-5
            )
        else:
            assert fits.chi2[k] == pytest.approx(np.sum(found["fvec"] ** 2))
        assert fits.loglik[k] == pytest.approx(fits.fit(k).loglik, abs=1e-8)
    assert list(fits.quantities) == ["life"]


@pytest.mark.parametrize("count", [4, 220])
def test_a_long_table_in_any_order(count):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"well": np.repeat([f"w{k:03}" for k in range(count)], rng.integers(5, 12, count))})
    frame = frame.assign(t=rng.uniform(0, 1, len(frame)), y=rng.normal(size=len(frame))).sample(frac=1, random_state=0)
    frame.loc[0, "y"] = np.nan
    frame.loc[len(frame)] = "zero", 0.5, 1.0
    with pytest.raises(lk.DataError, match="NaN"):
        lk.fit_many(lk.Polynomial(1), data=frame, x="t", y="y", by="well")
    with pytest.warns(lk.FitWarning, match=r"1 unidentified.*'zero'"):
        fits = lk.fit_many(lk.Polynomial(1), data=frame, x="t", y="y", by="well", missing="drop")
    assert fits.missing.sum() == fits.missing["w000"] == 1
    table = lk.intervals(fits)
    for name, rows in frame.dropna().query("well < 'w004'").groupby("well"):
        alone = sm.OLS(rows.y, sm.add_constant(rows.t)).fit()
        found = [*fits.estimate.loc[name][:2], *fits.stderr.loc[name][:2], fits.loglik[name]]
        np.testing.assert_allclose(found, [*alone.params, *alone.bse, alone.llf], rtol=1e-7)
        np.testing.assert_allclose(table.loc[name].iloc[:2, 1:3], alone.conf_int(), rtol=1e-9)
    assert table.loc["zero", "lower"].isna().all()


def test_own_censoring():
    rng = np.random.default_rng(2)
    waits, limits = rng.exponential(size=(210, 20)), rng.uniform(0.5, 3, (210, 1))
    y, above = np.minimum(waits, limits), waits > limits
    fits = lk.fit_many(lk.Model(lambda x, rate: dist.Exponential(rate), {"rate": 1}), y=y, censored=above)
    np.testing.assert_allclose(fits.estimate["rate"], (~above).sum(axis=1) / y.sum(axis=1), rtol=1e-7)


def test_a_function_that_mixes_its_rows_is_not_padded():
    x, y, _ = image(2, 8)
    centred = lk.Curve(lambda x, a, b: a + b * (x - x.mean()), {"a": 0, "b": 0})
    y.mask[0], y.mask[1] = np.arange(8) < 3, False
    y.data[1] = np.arange(8)
    np.testing.assert_allclose(lk.fit_many(centred, x=x, y=y).estimate["a"], y.mean(axis=1), rtol=1e-7)


def test_a_bad_cell_is_named_and_a_changed_array_is_noticed():
    x, y, yerr = image(3)
    yerr[2, np.argmin(y.mask[2])] = 0
    with pytest.raises(lk.DataError, match=r"'yerr' is 0\.0 in data set 2, row"):
        lk.fit_many(decay, x=x, y=y, yerr=yerr)
    fits = lk.fit_many(lk.Gaussian(), y=x)
    x *= 2
    with pytest.raises(lk.DataError, match="changed since"):
        lk.intervals(fits)
