"""Users' data in, checked float64 arrays out: the design, and the response that goes with it."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from likelab.models.arrays import Floats
from likelab.models.errors import DataError

Predictors: TypeAlias = Floats | dict[str, Floats] | None

DAY = pd.Timedelta(days=1)
# Squares of anything larger overflow, and squares of anything smaller vanish.
LARGEST, SMALLEST = 1e150, 1e-150


@dataclass(frozen=True, eq=False)
class Design:
    """Everything about a data set except its response."""

    n: int
    x: Predictors = None
    yerr: Floats | None = None
    rescale: bool = False
    censored: Floats | None = None
    x_name: str = "x"
    y_name: str = "y"
    origins: Mapping[str, pd.Timestamp] = field(default_factory=dict)
    """Dates count as days since these, by column name."""
    labels: pd.Index | None = None
    """What the user's table calls the rows."""

    def row_name(self, row: int) -> str:
        return _row_name(self.labels, row)

    @property
    def columns(self) -> dict[str, Floats]:
        """The predictors, one named column each."""
        return columns_of(self.x, self.x_name)

    @property
    def known_noise(self) -> bool:
        return self.yerr is not None and not self.rescale

    @property
    def date_notes(self) -> list[str]:
        return [
            f"'{name}' is in days since {str(origin).removesuffix(' 00:00:00')}."
            for name, origin in self.origins.items()
        ]

    def new_predictors(self, x: Any) -> Predictors:
        """Read new values of ``x`` into the form that the fitted ones have."""
        origins = dict(self.origins)
        if isinstance(self.x, dict):
            if not _is_table(x):
                table = np.asarray(x)
                table = table.reshape(-1, 1) if len(self.x) == 1 else np.atleast_2d(table)
                if table.shape[1:] != (len(self.x),):
                    raise DataError(f"The new x needs the columns {_listed(self.x)}; its shape is {table.shape}.")
                x = dict(zip(self.x, table.T, strict=True))
            fresh: Predictors = {name: _numbers(_column(x, name), name, origins, scalar=True) for name in self.x}
        elif self.x is None:
            raise DataError("This fit has no x, so it cannot be given new values of x.")
        elif self.x.ndim == 1:
            values = _column(x, self.x_name) if _is_table(x) else x
            fresh = _one_column(_numbers(values, self.x_name, origins, scalar=True), self.x_name)
        else:
            fresh = _numbers(x, self.x_name, origins, scalar=True)
            fresh = fresh.reshape(-1, 1) if self.x.shape[1:] == (1,) else np.atleast_2d(fresh)
            if fresh.shape[1:] != self.x.shape[1:]:
                raise DataError(f"The new x has shape {fresh.shape}, but the fitted x has shape {self.x.shape}.")
        if origins.keys() != self.origins.keys():
            raise DataError("The new x holds dates, but the fitted x held numbers.")
        _same_length(columns_of(fresh, self.x_name))
        return fresh


def columns_of(x: Predictors, name: str = "x") -> dict[str, Floats]:
    if x is None or isinstance(x, dict):
        return x or {}
    if x.ndim == 1:
        return {name: x}
    return {f"{name}{k + 1}": column for k, column in enumerate(x.reshape(len(x), -1).T)}


def read_data(
    y: Any, x: Any, data: Any, yerr: Any, rescale: bool, censored: Any, *, many: bool = False
) -> tuple[Design, Floats]:
    """Check a data set, or with ``many`` a stack of them, and split it into its design and its response."""
    if y is None:
        raise DataError("No y was given. Pass y=values, or data=table with y='column'.")
    y, y_name = _resolve(y, data, "y")
    response = _numbers(y, y_name, stacked=many)
    if not many:
        response = _one_column(response, y_name)
    elif response.ndim != 2:
        raise DataError(f"y must have a row for each data set (R x N); its shape is {response.shape}.")
    labels = y.index if isinstance(y, pd.Series) else None
    return read_design(x, response.shape[-1], data, yerr, rescale, censored, y_name, labels), response


def read_design(
    x: Any,
    n: int | None,
    data: Any = None,
    yerr: Any = None,
    rescale: bool = False,
    censored: Any = None,
    y_name: str = "y",
    labels: pd.Index | None = None,
) -> Design:
    """Check the predictors, errors and censoring of ``n`` rows. Without ``n``, ``x`` gives the number."""
    origins: dict[str, pd.Timestamp] = {}
    x, x_name = _resolve(x, data, "x")
    if _is_table(x):
        names = list(x.keys() if isinstance(x, Mapping) else x.columns)
        x = {str(name): _one_column(_numbers(_column(x, name), str(name), origins), str(name)) for name in names}
    elif x is not None:
        x = _numbers(x, x_name, origins)
    lengths = dict(x) if isinstance(x, dict) else {} if x is None else {x_name: x}
    if n is None and not lengths:
        raise DataError("Give x, or the number of rows n.")
    n = _same_length(lengths, None if n is None else (y_name, n))
    if rescale and yerr is None:
        raise DataError("rescale=True makes yerr relative, but no yerr was given.")
    errors, sides = read_errors(yerr, n, data), _censoring(censored, n, data)
    return Design(n, x, errors, bool(rescale), sides, x_name, y_name, origins, labels)


def read_errors(yerr: Any, n: int, data: Any = None) -> Floats | None:
    """Check standard deviations: one for all rows, or one a row."""
    if yerr is None:
        return None
    yerr, name = _resolve(yerr, data, "yerr")
    errors = _one_column(_numbers(yerr, name, scalar=True), name)
    if np.ndim(yerr) == 0:
        errors = np.full(n, errors[0])
    _same_length({name: errors}, ("the data", n))
    _refuse(errors <= 0, errors, yerr, name, "but yerr is a standard deviation and must be greater than 0")
    return errors


def read_readings(values: Any) -> Floats:
    """Check new values of the response: one, or a column of them."""
    return _one_column(_numbers(values, "y", scalar=True), "y")


def _censoring(censored: Any, n: int, data: Any) -> Floats | None:
    if censored is None:
        return None
    censored, name = _resolve(censored, data, "censored")
    sides = _one_column(_numbers(censored, name), name)
    _same_length({name: sides}, ("the data", n))
    _refuse(~np.isin(sides, (-1, 0, 1)), sides, censored, name, "but censored must be 1 (above), -1 (below) or 0")
    return sides if sides.any() else None


def _is_table(value: Any) -> bool:
    return not isinstance(value, np.ndarray) and (isinstance(value, Mapping) or hasattr(type(value), "columns"))


def _listed(names: Any) -> str:
    return ", ".join(repr(name) for name in names)


def _column(table: Any, name: Any) -> Any:
    if isinstance(table, np.ndarray) and table.dtype.names:
        names = list(table.dtype.names)
    elif _is_table(table):
        names = list(table.keys() if isinstance(table, Mapping) else table.columns)
    else:
        raise DataError(f"data must be a table with named columns, not {type(table).__name__}.")
    matches = [other for other in names if str(other) == str(name)]
    if not matches:
        raise DataError(f"There is no column {name!r}. The columns are {_listed(names)}.")
    if len(matches) > 1:
        raise DataError(f"{len(matches)} columns are named {name!r}. Rename all but one.")
    return table[matches[0]]


def _resolve(value: Any, data: Any, role: str) -> tuple[Any, str]:
    """Swap column names for their columns, and find a label for the result."""
    several = isinstance(value, list | tuple) and len(value) > 0 and all(isinstance(item, str) for item in value)
    if isinstance(value, str) and data is None:
        raise DataError(f"{role}={value!r} is text. To name a column, pass the table as data=.")
    if isinstance(value, str):
        return _column(data, value), value
    if several and data is not None and role == "x":
        if len(set(value)) < len(value):
            raise DataError(f"x names a column twice: {_listed(value)}.")
        return {name: _column(data, name) for name in value}, role
    name = None if _is_table(value) else getattr(value, "name", None)
    return value, name if isinstance(name, str) and name else role


def _numbers(
    values: Any, name: str, origins: dict[str, pd.Timestamp] | None = None, scalar: bool = False, stacked: bool = False
) -> Floats:
    """A finite float64 copy; a stack of data sets, which no result keeps, is not copied.

    Dates are allowed where ``origins`` is there to record their start.
    """
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise DataError(f"'{name}' has rows of unequal lengths.") from error
    if array.ndim == 0 and not scalar:
        raise DataError(f"'{name}' must hold one value a row; it is {values!r}.")
    array = np.atleast_1d(array)
    if array.size == 0:
        raise DataError(f"'{name}' is empty: there are no rows to fit.")
    if np.ma.is_masked(values):
        _refuse(np.ma.getmaskarray(values), array, values, name, "and is masked. Drop masked rows first")
    if array.dtype.kind == "M" or (array.dtype.kind == "O" and isinstance(array.flat[0], datetime.date)):
        array = _days(array, name, origins)
    elif array.dtype.kind == "m":
        raise DataError(f"'{name}' holds durations. Divide them by a unit, such as pandas.Timedelta(hours=1).")
    elif array.dtype.kind not in "fiub":
        array = _from_objects(np.atleast_1d(np.asarray(values, dtype=object)), values, name)
    numbers = np.array(array, dtype=np.float64, order="C", copy=None if stacked else True)
    largest = max(numbers.max(), -numbers.min())
    if not largest < LARGEST:
        why = "and every value must be finite. Drop or fill missing rows first"
        _refuse(~np.isfinite(numbers), numbers, values, name, why, stacked)
    if not stacked and (largest >= LARGEST or 0 < largest < SMALLEST):
        raise DataError(f"'{name}' reaches {largest:.3g}. Rescale it to lie between {SMALLEST:g} and {LARGEST:g}.")
    return numbers


def _from_objects(cells: np.ndarray, values: Any, name: str) -> np.ndarray:
    cells = np.where(pd.isna(cells), np.nan, cells)
    is_number = np.vectorize(lambda cell: hasattr(cell, "__float__") and not isinstance(cell, str | complex))
    _refuse(~is_number(cells), cells, values, name, "but must hold real numbers, not text or other objects")
    return cells


def _days(dates: np.ndarray, name: str, origins: dict[str, pd.Timestamp] | None) -> np.ndarray:
    if origins is None or dates.ndim != 1:
        raise DataError(f"'{name}' holds dates, which can serve only as a column of x.")
    try:
        stamps = pd.to_datetime(dates, utc=True).tz_localize(None)
    except (TypeError, ValueError) as error:
        raise DataError(f"'{name}' mixes dates with other values: {error}") from error
    return np.asarray((stamps - origins.setdefault(name, stamps.min())) / DAY)


def _one_column(values: Floats, name: str) -> Floats:
    if values.shape[1:] not in ((), (1,)):
        raise DataError(f"'{name}' must be one column; its shape is {values.shape}. Many data sets go to fit_many.")
    return values.reshape(-1)


def _same_length(columns: Mapping[str, Floats], expected: tuple[str, int] | None = None) -> int:
    lengths = [(name, len(column)) for name, column in columns.items()]
    first, n = expected or lengths[0]
    for name, length in lengths:
        if length != n:
            raise DataError(f"The lengths differ: '{name}' has {length} rows, but '{first}' has {n}.")
    return n


def _row_name(labels: pd.Index | None, row: int) -> str:
    if labels is None or labels.equals(pd.RangeIndex(len(labels))):
        return f"row {row}"
    return f"{labels.name or 'row labelled'} {labels[row]}"


def _refuse(bad: np.ndarray, array: np.ndarray, source: Any, name: str, why: str, stacked: bool = False) -> None:
    if not bad.any():
        return
    place = tuple(np.argwhere(bad)[0])
    where = _row_name(source.index if isinstance(source, pd.Series) else None, int(place[0]))
    if stacked and len(place) == 2:
        where = f"data set {place[0]}, row {place[1]}"
    cell = array[place]
    shown = repr(cell) if isinstance(cell, str) else "NaN" if cell != cell else str(cell)
    others = int(bad.sum()) - 1
    raise DataError(f"'{name}' is {shown} in {where}{f' (and {others:,} more)' if others else ''}, {why}.")
