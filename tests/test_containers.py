"""What a container carries beside its numbers is honoured or refused, never dropped."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import likelab as lk

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"a": RNG.uniform(0, 10, 12), "b": RNG.uniform(0, 10, 12), "sd": RNG.uniform(1, 2, 12), "side": 0})
FRAME["y"] = 2 * FRAME.a - FRAME.b + RNG.normal(0, 1e-3, 12)
MOVED = FRAME.sort_values("a")
LINE = lk.Polynomial(1)


@pytest.fixture(scope="module")
def plane():
    return lk.fit(lk.Linear(), data=FRAME, x=["a", "b"], y="y")


@pytest.mark.parametrize(
    "changes",
    [
        {"x": MOVED.a},
        {"x": MOVED[["a"]]},
        {"y": MOVED[["y"]]},
        {"x": {"a": FRAME.a, "b": MOVED.b}, "y": FRAME.y.to_numpy()},
        {"yerr": MOVED.sd},
        {"censored": MOVED.side},
        {"counts": MOVED.side + 2},
        {"cluster": MOVED.a > 5},
        {"yerr": 1, "xerr": MOVED.sd},
        {"truncated": (MOVED.side - 99, None)},
        {"ycov": pd.DataFrame(np.eye(12), MOVED.index, MOVED.index)},
        {"data": MOVED, "x": "a"},
        {"x": FRAME.a.set_axis(pd.array([None, *range(11)], "Int64"))},
        {"x": FRAME.a[:-1], "y": FRAME.y[1:]},
        {"x": MOVED.a.rename(str), "y": FRAME.y.rename(str)},
        {"x": xr.DataArray(MOVED.a), "y": xr.DataArray(FRAME.y)},
    ],
)
def test_rows_with_other_labels_are_not_paired(changes):
    with pytest.raises(lk.DataError, match=r"labelled differently.*to_numpy"):
        lk.fit(lk.Linear(), **({"x": FRAME.a, "y": FRAME.y} | changes))


@pytest.mark.parametrize(
    "call",
    [
        lambda: lk.fit_many(LINE, x=MOVED.a, y=FRAME[["y", "b"]].T),
        lambda: lk.fit_many(LINE, x=MOVED.a, y=[FRAME.y, FRAME.b]),
        lambda: lk.fit_many(LINE, x=FRAME.a.to_numpy(), y=[FRAME.y, MOVED.b]),
        lambda: lk.simulate(LINE, truth={"w0": 0, "w1": 1}, x=FRAME.a, yerr=MOVED.sd),
        lambda: lk.predict(lk.fit(LINE, data=FRAME, x="a", y="y", yerr="sd"), yerr=MOVED.sd),
        lambda: lk.predict(lk.fit(LINE, data=FRAME, x="a", y="y", yerr="sd"), FRAME.a, yerr=MOVED.sd),
        lambda: lk.predict(lk.fit(lk.Linear(), data=FRAME, x=["a", "b"], y="y"), {"a": FRAME.a, "b": MOVED.b}),
        lambda: lk.invert(lk.fit(LINE, data=FRAME, x="a", y="y"), FRAME.y, yerr=MOVED.sd),
    ],
)
def test_labels_are_checked_in_every_call(call):
    with pytest.raises(lk.DataError, match="labelled differently"):
        call()


def test_equal_labels_may_repeat_and_be_in_any_order():
    twice = pd.concat([MOVED, MOVED])
    assert lk.fit(lk.Linear(), x=twice[["a", "b"]], y=twice.y).estimate["a"] == pytest.approx(2, abs=1e-3)


ROW = pd.Series({"b": 1.0, "note": "new", "a": 7.0})


@pytest.mark.parametrize(
    "x",
    [ROW, [ROW], [dict(ROW)], dict(ROW), next(ROW.to_frame().T.itertuples()), [7, 1], pd.Series([7, 1]),
     np.array([(1.0, 7.0)], [("b", float), ("a", float)])],
)  # fmt: skip
def test_a_new_row_is_read_by_its_labels(plane, x):
    assert lk.predict(plane, x)["mean"].item() == pytest.approx(13, abs=0.01)


def test_a_labelled_row_is_one_row_of_a_single_predictor():
    fit = lk.fit(LINE, x=FRAME.a, y=3 * FRAME.a + FRAME.sd / 1000)
    assert lk.predict(fit, FRAME.iloc[4])["mean"].item() == pytest.approx(3 * FRAME.a[4], abs=0.01)


def test_a_row_with_other_labels_is_refused(plane):
    with pytest.raises(lk.DataError, match="no column 'a'"):
        lk.predict(plane, pd.Series({"A": 7.0, "b": 1.0}))


def test_masks_are_seen_wherever_they_are(plane):
    row = np.ma.masked_equal([1.0, -999.0], -999.0)
    for call in (
        lambda: lk.predict(plane, row),
        lambda: lk.predict(plane, [[2.0, 3.0], row]),
        lambda: lk.fit(lk.Linear(), x=[[2.0, 3.0], row, [1.0, 1.0], [0.0, 5.0]], y=[1, 2, 3, 4]),
    ):
        with pytest.raises(lk.DataError, match=r"-999.*masked"):
            call()


@pytest.mark.parametrize("model", [LINE, lk.Linear()])
def test_categories_get_no_slope(model):
    group = pd.Series(np.repeat([1, 2, 3], 4), dtype="category", name="group")
    for x in (group, group.to_frame(), group.array):
        with pytest.raises(lk.DataError, match=r"categorical.*Regression"):
            lk.fit(model, x=x, y=FRAME.y)


def test_the_advice_for_categories_gives_the_group_means():
    x = pd.DataFrame({"group": pd.Categorical(np.repeat([1, 2, 3], 4))})
    means = FRAME.y.groupby(x.group, observed=True).mean()
    fit = lk.fit(lk.Linear(), x=pd.get_dummies(x, drop_first=True), y=FRAME.y)
    assert fit.estimate["group_3"] == pytest.approx(means[3] - means[1])


HOURS = pd.date_range("2024-01-01", periods=12, freq="h", tz="Asia/Tokyo")
COUNT = np.arange(12.0) + FRAME.sd.to_numpy() / 1e4


@pytest.mark.parametrize("form", [pd.Series, list, lambda hours: pl.Series(list(hours.to_pydatetime()))])
def test_zoned_times_meet_only_zoned_times(form):
    fit = lk.fit(LINE, x=form(HOURS), y=COUNT)
    assert "since 2023-12-31 15:00:00 UTC" in str(fit)
    assert lk.predict(fit, [pd.Timestamp("2024-01-01 01:00", tz="Europe/Paris")])["mean"].item() == pytest.approx(
        9, 1e-3
    )
    for naive in ([pd.Timestamp("2024-01-01")], np.array(["2024-01-01"], "M8[D]"), datetime.date(2024, 1, 1)):
        with pytest.raises(lk.DataError, match="time zone"):
            lk.predict(fit, naive)
    with pytest.raises(lk.DataError, match="time zone"):
        lk.predict(lk.fit(LINE, x=HOURS.tz_localize(None), y=COUNT), form(HOURS))


def test_one_column_holds_one_kind_of_time():
    with pytest.raises(lk.DataError, match="time zone"):
        lk.fit(LINE, x=[*HOURS[:-1], datetime.datetime(2024, 1, 2)], y=COUNT)


class Unit:
    """As much of a unit as astropy, pint and unyt have in common."""

    __array_ufunc__ = None

    def __init__(self, name, base, factor=1.0, offset=0.0):
        self.name, self.base, self.factor, self.offset = name, base, factor, offset

    def __str__(self):
        return self.name

    def __rmul__(self, values):
        quantity = np.array(values, float).view(Quantity)
        quantity.unit = self
        return quantity


class Quantity(np.ndarray):
    def to(self, unit):
        if unit.base != self.unit.base:
            raise TypeError("not convertible")
        return (np.asarray(self) * self.unit.factor + self.unit.offset - unit.offset) / unit.factor * unit


JY, MJY, METRE, KM = Unit("Jy", "flux"), Unit("mJy", "flux", 1e-3), Unit("m", "length"), Unit("km", "length", 1e3)
KELVIN, CELSIUS = Unit("K", "heat"), Unit("C", "heat", offset=273.15)
A, SD = FRAME.a.to_numpy(), FRAME.sd.to_numpy()


def test_quantities_are_converted_to_the_fitted_units():
    fit, bare = lk.fit(LINE, x=A * METRE, y=2 * A * JY, yerr=SD * MJY), lk.fit(LINE, x=A, y=2 * A, yerr=SD / 1000)
    np.testing.assert_allclose(fit.stderr, bare.stderr)
    np.testing.assert_allclose(
        lk.predict(fit, [3 * METRE, 1 * KM], yerr=5 * MJY), lk.predict(bare, [3, 1e3], yerr=5e-3)
    )
    np.testing.assert_allclose(lk.invert(fit, 8000 * MJY, yerr=5 * MJY), lk.invert(bare, 8, yerr=5e-3))


@pytest.mark.parametrize(
    ("y", "yerr", "cause"),
    [
        (A * JY, SD * METRE, "no multiple of Jy"),
        (A * KELVIN, SD * CELSIUS, "no multiple of K"),
        (A, SD * MJY, "no unit"),
        (xr.DataArray(A, attrs={"units": "Jy"}), xr.DataArray(SD, attrs={"units": "mJy"}), "in mJy"),
    ],
)
def test_units_that_do_not_convert_are_refused(y, yerr, cause):
    with pytest.raises(lk.DataError, match=cause):
        lk.fit(LINE, x=A, y=y, yerr=yerr)


@pytest.mark.parametrize("argument", ["yerr", "censored"])
def test_fit_many_does_not_advise_fit_many(argument):
    with pytest.raises(lk.DataError) as caught:
        lk.fit_many(LINE, x=A, y=np.ones((3, 12)), **{argument: np.ones((12, 5))})
    assert argument in str(caught.value) and "fit_many" not in str(caught.value)
