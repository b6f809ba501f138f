"""One argument's values in, a checked float64 array out; or an error that names the row at fault."""

import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from likelab.models.arrays import Floats
from likelab.models.containers import is_categorical, labels_of, listed, row_name, unpacked
from likelab.models.errors import DataError

DAY = pd.Timedelta(days=1)
# Squares of anything larger overflow, and squares of anything smaller vanish.
LARGEST, SMALLEST = 1e150, 1e-150


def numbers(
    values: Any,
    name: str,
    origins: dict[str, pd.Timestamp] | None = None,
    *,
    unit: Any = None,
    scalar: bool = False,
    stacked: bool = False,
    infinite: bool = False,
) -> Floats:
    """A finite float64 copy, in ``unit``; a stack of data sets, which no result keeps, is not copied.

    Dates are allowed where ``origins`` is there to record their start.
    """
    array = unpacked(values, name, unit)
    if array.ndim == 0 and not scalar:
        raise DataError(f"'{name}' must hold one value a row; it is {values!r:.80}.")
    array = np.atleast_1d(array)
    if array.size == 0:
        raise DataError(f"'{name}' is empty: there are no rows to fit.")
    if isinstance(array, np.ma.MaskedArray):
        refuse(np.ma.getmaskarray(array), array.data, values, name, "and is masked. Drop masked rows first", stacked)
    if array.dtype.kind == "M" or (array.dtype.kind == "O" and isinstance(array.flat[0], datetime.date)):
        array = _days(array, getattr(getattr(values, "dtype", None), "time_zone", None), name, origins)
    elif array.dtype.kind == "m":
        raise DataError(f"'{name}' holds durations. Divide them by a unit, such as pandas.Timedelta(hours=1).")
    elif array.dtype.kind not in "fiub":
        array = _from_objects(array.astype(object), values, name, stacked)
    result = np.array(array, dtype=np.float64, order="C", copy=None if stacked else True)
    if infinite:
        refuse(np.isnan(result), result, values, name, "but an open end must be written as infinity")
        return result
    largest = max(result.max(), -result.min())
    if not largest < LARGEST:
        why = "and every value must be finite. Drop or fill missing rows first"
        refuse(~np.isfinite(result), result, values, name, why, stacked)
    if not stacked and (largest >= LARGEST or 0 < largest < SMALLEST):
        raise DataError(f"'{name}' reaches {largest:.3g}. Rescale it to lie between {SMALLEST:g} and {LARGEST:g}.")
    return result


def _is_number(cell: Any) -> bool:
    if isinstance(cell, int):
        return abs(cell) < 1e308
    # An array or a quantity has a shape, and float() would drop what else it holds.
    bare = isinstance(cell, np.number | np.bool) or not hasattr(type(cell), "shape")
    return bare and hasattr(cell, "__float__") and not isinstance(cell, str | complex)


def _from_objects(cells: np.ndarray, values: Any, name: str, stacked: bool) -> np.ndarray:
    cells = np.where(pd.isna(cells), np.nan, cells)
    bad = ~np.vectorize(_is_number, otypes=[bool])(cells)
    refuse(bad, cells, values, name, "but must hold real numbers, not text or other objects", stacked)
    return cells


def _days(dates: np.ndarray, zone: Any, name: str, origins: dict[str, pd.Timestamp] | None) -> np.ndarray:
    """Days since the column's origin. ``zone`` is that of an array which holds UTC, as polars gives."""
    if origins is None or dates.ndim != 1:
        raise DataError(f"'{name}' holds dates, which can serve only as a column of x.")
    present = dates[~pd.isna(dates)] if dates.dtype.kind == "O" else ()
    if others := [cell for cell in present if not isinstance(cell, datetime.date | np.datetime64)]:
        raise DataError(f"'{name}' mixes dates with other values, such as {others[0]!r}.")
    zones = [getattr(cell, "tzinfo", None) for cell in present] or [zone]
    if name in origins:
        zones.append(origins[name].tz)
    if len({each is None for each in zones}) > 1:
        raise DataError(
            f"Some times of '{name}' have a time zone and some have none, so the hours between them are unknown. "
            "Give them all one, with tz_localize."
        )
    try:
        stamps = pd.to_datetime(dates, utc=True).tz_convert(None if zones[0] is None else "UTC")
        return np.asarray((stamps - origins.setdefault(name, stamps.min())) / DAY)
    except (OverflowError, ValueError) as error:
        raise DataError(f"'{name}' holds dates that are out of range: {error}") from error


def _labels(values: Any, name: str) -> pd.Categorical:
    cells = values if is_categorical(values) else np.atleast_1d(unpacked(values, name, None))
    if cells.ndim != 1:
        raise DataError(f"'{name}' must be one column of labels; its shape is {cells.shape}.")
    missing = np.asarray(pd.isna(cells)) | np.ma.getmask(cells)
    refuse(missing, np.asarray(cells), values, name, "and every row needs a label. Drop or fill missing rows first")
    try:
        return pd.Categorical(cells)
    except TypeError as error:
        raise DataError(f"'{name}' must hold labels, such as names or numbers ({error}).") from error


def factor(values: Any, name: str) -> tuple[Floats, pd.Index]:
    """Each row's position among the levels that occur, and those: in a categorical's own order, or else sorted."""
    labels = _labels(values, name).remove_unused_categories()
    return labels.codes.astype(np.float64), labels.categories


def codes_among(values: Any, name: str, levels: pd.Index) -> Floats:
    labels = np.asarray(_labels(values, name))
    codes = levels.get_indexer(labels)
    refuse(codes < 0, labels, values, name, f"but the fitted levels are {listed(levels.tolist()):.300}")
    return codes.astype(np.float64)


def one_column(values: Floats, name: str, advice: str = "") -> Floats:
    if values.shape[1:] not in ((), (1,)):
        raise DataError(f"'{name}' must be one column; its shape is {values.shape}.{advice}")
    return values.reshape(-1)


def same_length(columns: Mapping[str, Floats], expected: tuple[str, int] | None = None) -> int:
    lengths = [(name, len(column)) for name, column in columns.items()]
    first, n = expected or lengths[0]
    for name, length in lengths:
        if length != n:
            raise DataError(f"The lengths differ: '{name}' has {length} rows, but '{first}' has {n}.")
    return n


def refuse(bad: np.ndarray, array: np.ndarray, source: Any, name: str, why: str, stacked: bool = False) -> None:
    """Raise an error for the first bad cell, named by the labels of ``source``."""
    if not bad.any():
        return
    place = tuple(np.argwhere(bad)[0])
    where = row_name(labels_of(source), int(place[0]))
    if stacked and len(place) == 2:
        where = f"data set {place[0]}, row {place[1]}"
    cell = array[place]
    shown = repr(cell) if isinstance(cell, str) else "NaN" if isinstance(cell, float) and cell != cell else str(cell)
    others = int(bad.sum()) - 1
    raise DataError(f"'{name}' is {shown:.80} in {where}{f' (and {others:,} more)' if others else ''}, {why}.")
