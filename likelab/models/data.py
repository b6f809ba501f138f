"""Users' data in, checked float64 arrays out: the design, and the response that goes with it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from likelab.models.arrays import Floats
from likelab.models.columns import numbers, one_column, refuse, same_length
from likelab.models.containers import (
    as_table,
    column,
    column_names,
    common_labels,
    is_categorical,
    is_table,
    labels_of,
    listed,
    row_name,
    unit_of,
    unpacked,
)
from likelab.models.errors import DataError

Predictors: TypeAlias = Floats | dict[str, Floats] | None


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
    x_units: Mapping[str, Any] = field(default_factory=dict)
    y_unit: Any = None
    """The units that the values came in, to which later ones are converted."""
    categorical: tuple[str, ...] = ()
    """The columns of x whose numbers only name categories."""

    def row_name(self, row: int) -> str:
        return row_name(self.labels, row)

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
            f"'{name}' is in days since {str(origin.tz_localize(None)).removesuffix(' 00:00:00')}"
            f"{' UTC' if origin.tz else ''}."
            for name, origin in self.origins.items()
        ]

    def new_predictors(self, x: Any) -> Predictors:
        """Read new values of ``x`` into the form that the fitted ones have."""
        if self.x is None:
            raise DataError("This fit has no x, so it cannot be given new values of x.")
        origins = dict(self.origins)

        def read(values: Any, name: str) -> Floats:
            return numbers(values, name, origins, unit=self.x_units.get(name), scalar=True)

        fresh: Predictors
        if isinstance(self.x, dict):
            table = self._new_table(x, list(self.x))
            common_labels((name, labels_of(column(table, name))) for name in self.x)
            fresh = {name: one_column(read(column(table, name), name), name) for name in self.x}
        elif self.x.ndim == 1:
            x = as_table(x, [self.x_name])
            fresh = one_column(read(column(x, self.x_name) if is_table(x) else x, self.x_name), self.x_name)
        else:
            fresh = read(x, self.x_name)
            fresh = fresh.reshape(-1, 1) if self.x.shape[1:] == (1,) and fresh.ndim == 1 else np.atleast_2d(fresh)
            if fresh.shape[1:] != self.x.shape[1:]:
                raise DataError(f"The new x has shape {fresh.shape}, but the fitted x has shape {self.x.shape}.")
        if origins.keys() != self.origins.keys():
            raise DataError("The new x holds dates, but the fitted x held numbers.")
        same_length(columns_of(fresh, self.x_name))
        return fresh

    def _new_table(self, x: Any, names: list[str]) -> Any:
        """New values by column name. Those without names are in the order of the fitted columns."""
        if is_table(x := as_table(x, names)):
            return x
        if len(names) == 1:
            return {names[0]: x}
        cells = np.atleast_2d(unpacked(x, "x", None))
        if cells.shape[1:] != (len(names),):
            raise DataError(f"The new x needs the columns {listed(names)}; its shape is {cells.shape}.")
        return dict(zip(names, cells.T, strict=True))

    def check_paired(self, name: str, values: Any, yerr: Any) -> None:
        """Refuse errors whose labels are not those of the new values, or with none given, of the fitted rows."""
        common_labels([(name, self.labels if values is None else labels_of(values)), ("yerr", labels_of(yerr))])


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
    y, y_name = resolve(y, data, "y")
    response = numbers(y, y_name, unit=unit_of(y), stacked=many)
    if not many:
        response = one_column(response, y_name, " Many data sets go to fit_many.")
    elif response.ndim != 2:
        raise DataError(f"y must have a row for each data set (R x N); its shape is {response.shape}.")
    labels = labels_of(y, -1 if many else 0)
    return read_design(x, response.shape[-1], data, yerr, rescale, censored, y_name, labels, unit_of(y)), response


def read_design(
    x: Any,
    n: int | None,
    data: Any = None,
    yerr: Any = None,
    rescale: bool = False,
    censored: Any = None,
    y_name: str = "y",
    labels: pd.Index | None = None,
    y_unit: Any = None,
) -> Design:
    """Check the predictors, errors and censoring of ``n`` rows. Without ``n``, ``x`` gives the number."""
    origins: dict[str, pd.Timestamp] = {}
    x, x_name = resolve(x, data, "x")
    names = column_names(x)
    given = {str(name): column(x, name) for name in names} if names is not None else {} if x is None else {x_name: x}
    units = {name: unit_of(values) for name, values in given.items()}
    read = {name: numbers(values, name, origins, unit=units[name]) for name, values in given.items()}
    if names is not None:
        read = {name: one_column(values, name) for name, values in read.items()}
    if n is None and not read:
        raise DataError("Give x, or the number of rows n.")
    n = same_length(read, None if n is None else (y_name, n))
    if not isinstance(rescale, int | np.bool):
        raise DataError(f"rescale must be True or False, not {rescale!r:.80}.")
    if rescale and yerr is None:
        raise DataError("rescale=True makes yerr relative, but no yerr was given.")
    others = [resolve(yerr, data, "yerr"), resolve(censored, data, "censored")]
    by_row = [*given.items(), *((name, values) for values, name in others)]
    return Design(
        n,
        read if names is not None else read.get(x_name),
        read_errors(yerr, n, data, y_unit),
        bool(rescale),
        _censoring(censored, n, data),
        x_name,
        y_name,
        origins,
        common_labels([(y_name, labels), *((name, labels_of(values)) for name, values in by_row)]),
        units,
        y_unit,
        tuple(name for name, values in given.items() if is_categorical(values)),
    )


def read_errors(yerr: Any, n: int, data: Any = None, unit: Any = None) -> Floats | None:
    """Check standard deviations, one for all rows or one a row, and put them in the unit of y."""
    if yerr is None:
        return None
    yerr, name = resolve(yerr, data, "yerr")
    errors = one_column(numbers(yerr, name, unit=unit, scalar=True), name)
    if not isinstance(yerr, list | tuple) and np.ndim(yerr) == 0:
        errors = np.full(n, errors[0])
    same_length({name: errors}, ("the data", n))
    refuse(errors <= 0, errors, yerr, name, "but yerr is a standard deviation and must be greater than 0")
    return errors


def read_readings(values: Any, unit: Any) -> Floats:
    """Check new values of the response: one, or a column of them."""
    return one_column(numbers(values, "y", unit=unit, scalar=True), "y")


def _censoring(censored: Any, n: int, data: Any) -> Floats | None:
    if censored is None:
        return None
    censored, name = resolve(censored, data, "censored")
    sides = one_column(numbers(censored, name), name)
    same_length({name: sides}, ("the data", n))
    refuse(~np.isin(sides, (-1, 0, 1)), sides, censored, name, "but censored must be 1 (above), -1 (below) or 0")
    return sides if sides.any() else None


def resolve(value: Any, data: Any, role: str) -> tuple[Any, str]:
    """Swap column names for their columns, and find a label for the result."""
    several = isinstance(value, list | tuple | pd.Index) and len(value) and all(isinstance(item, str) for item in value)
    if isinstance(value, str) and data is None:
        raise DataError(f"{role}={value!r} is text. To name a column, pass the table as data=.")
    if isinstance(value, str):
        return column(data, value), value
    if several and data is not None and role == "x":
        if len(set(value)) < len(value):
            raise DataError(f"x names a column twice: {listed(value)}.")
        return {name: column(data, name) for name in value}, role
    name = None if is_table(value) else getattr(value, "name", None)
    return value, name if isinstance(name, str) and name else role
