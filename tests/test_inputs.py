"""Data in every accepted form give one answer, and bad data give an error that names the cause."""

import datetime
import decimal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

import likelab as lk

X, Y = [1.0, 2.0, 3.0, 4.0, 6.0], [1.0, 3.0, 2.0, 5.0, 8.0]
LINE = np.polynomial.polynomial.polyfit(X, Y, 1)


@pytest.mark.parametrize(
    "data",
    [
        {"x": X, "y": Y},
        {"x": tuple(map(int, X)), "y": np.array(Y, np.float32)},
        {"x": list(map(decimal.Decimal, X)), "y": list(jnp.array(Y))},
        {"x": jnp.array(X), "y": jnp.array(Y)},
        {"x": np.array(X)[:, None], "y": np.array(Y)[:, None]},
        {"x": pd.Series(X, dtype="Int64"), "y": pd.Series(Y, index=list("abcde"))},
        {"x": pl.Series("t", X), "y": pl.Series("v", Y)},
        {"data": pd.DataFrame({"t": X, "v": Y}), "x": "t", "y": "v"},
        {"data": pl.DataFrame({"t": X, "v": Y}), "x": ["t"], "y": "v"},
        {"data": {"t": X, "v": Y}, "x": "t", "y": Y},
    ],
)
def test_every_container_gives_the_same_line(data):
    np.testing.assert_allclose(lk.fit(lk.Polynomial(1), **data).estimate[:2], LINE, rtol=1e-13)


@pytest.mark.parametrize("form", [pd.Series, np.array, list, lambda days: pl.Series(list(days)), pd.DatetimeIndex])
def test_dates_count_as_days_from_a_printed_origin(form):
    days = [datetime.datetime(2024, 2, 26) + datetime.timedelta(days=day) for day in X]
    fit = lk.fit(lk.Polynomial(1), x=form(days), y=Y)
    assert fit.estimate["w1"] == pytest.approx(LINE[1], rel=1e-13)
    assert "days since 2024-02-27" in str(fit)
    assert lk.predict(fit, [datetime.date(2024, 3, 7)])["mean"].item() == pytest.approx(LINE @ [1, 10], rel=1e-13)


def test_a_fit_keeps_its_own_copy_of_the_data():
    x, y = np.array(X), np.array(Y)
    fit = lk.fit(lk.Polynomial(1), x=x, y=y)
    x[:], y[:] = 0, 0
    np.testing.assert_allclose(fit.residuals, np.array(Y) - LINE[0] - LINE[1] * np.array(X), atol=1e-13)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"y": [1, 2, np.nan, 4, 5]}, "'y' is NaN in row 2"),
        ({"y": [1, 2, None, 4, 5]}, "'y' is NaN in row 2"),
        ({"y": pd.Series([1, 2, pd.NA, 4, 5], dtype="Int64")}, "'y' is NaN in row 2"),
        ({"y": np.ma.masked_equal(Y, 2.0)}, "row 2.*masked"),
        ({"x": [1, 2, 3, np.inf, 5]}, "'x' is inf in row 3"),
        ({"x": pd.to_datetime(["2020-01-01", None, "2020-01-03", "2020-01-04", "2020-01-05"])}, "row 1"),
        ({"x": X[:4]}, "'x' has 4 rows, but 'y' has 5"),
        ({"x": [], "y": []}, "no rows"),
        ({"y": [1, 2, "high", 4, 5]}, "'high' in row 2"),
        ({"y": np.array(Y) * 1j}, "need a Curve"),
        ({"x": np.array(X) * 1j}, "real numbers"),
        ({"y": None}, "No y"),
        ({"x": None}, "needs one column of x"),
        ({"yerr": [1, 1, 0, 1, 1]}, "row 2.*greater than 0"),
        ({"yerr": -1.0}, "greater than 0"),
        ({"rescale": True}, "no yerr"),
        ({"censored": [0, 0, 2, 0, 0]}, "censored must be"),
        ({"x": [1, 1, 1, 1, 1]}, "2 weights.*only 1 distinct"),
        ({"y": np.ones((5, 2))}, "fit_many"),
        ({"data": {"time": X, "v": Y}, "x": "tiem", "y": "v"}, "no column 'tiem'.*'time', 'v'"),
        ({"data": pl.LazyFrame({"t": X}), "x": "t"}, "collect it"),
        ({"x": "time"}, "pass the table as data="),
    ],
)
@pytest.mark.filterwarnings("ignore:Determining the column names")
def test_bad_data_are_refused_by_name(changes, cause):
    with pytest.raises(lk.DataError, match=cause):
        lk.fit(lk.Polynomial(1), **({"x": X, "y": Y} | changes))


def test_collinear_columns_are_named():
    frame = pd.DataFrame({"a": X, "b": Y, "total": np.add(X, Y) * 0.1})
    with pytest.raises(lk.DataError, match="'total' is collinear with 'a' and 'b'"):
        lk.fit(lk.Linear(), x=frame, y=[1, 0, 2, 0, 3])


@pytest.mark.parametrize("method", ["analytic", "autodiff"])
def test_constant_y_has_no_errors(method):
    with pytest.warns(lk.FitWarning, match="y is constant"):
        fit = lk.fit(lk.Polynomial(1), x=X, y=[0.1] * 5, method=method)
    assert fit.status == "unbounded" and fit.stderr.isna().all()
    assert list(fit.estimate) == pytest.approx([0.1, 0, 0], abs=1e-15)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: lk.Polynomial(10**6), "limit is 50"),
        (lambda: lk.Polynomial(1.5), "whole number"),
        (lambda: lk.Polynomial(1).fix(w2=0), "fix names 'w2'"),
        (lambda: lk.fit(lk.Linear(), x=np.ones((3, 600)), y=[1, 2, 3]), "limit is 500"),
        (lambda: lk.fit(lk.Polynomial(1), x=X, y=Y, method="newton"), "must be one of"),
        (lambda: lk.study(lk.Gaussian(), truth={"mu": 0, "sigma": 1}, n=5, replicates=10**12), "limit is"),
        (lambda: lk.simulate(lk.Gaussian(), truth={"mu": 0}, n=5), "no value for 'sigma'"),
        (lambda: lk.simulate(lk.Gaussian(), truth={"mu": 0, "sigma": -1}, n=5), "outside its range"),
    ],
)
def test_bad_requests_are_refused_by_name(call, cause):
    with pytest.raises(lk.ModelError, match=cause):
        call()


def test_control_characters_in_a_name_are_shown_and_not_sent_to_the_terminal():
    shown = repr(lk.fit(lk.Linear(), x={"dose\x1b[2J": [1, 2, 3, 5]}, y=[2, 3, 5, 4]))
    assert "\x1b" not in shown and r"dose\x1b[2J" in shown
