"""Users' data in, checked float64 arrays out: the design, and the response that goes with it."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
import pandas as pd
from scipy.linalg import lapack

from likelab.models.arrays import Floats
from likelab.models.columns import factor, numbers, one_column, refuse, same_length
from likelab.models.containers import (
    column,
    column_names,
    common_labels,
    is_categorical,
    is_table,
    labels_of,
    listed,
    unit_of,
    unpacked,
)
from likelab.models.design import Design
from likelab.models.errors import DataError
from likelab.models.limits import MAX_COUNT, MAX_DENSE_ROWS, MAX_RESPONSES
from likelab.models.response import ABOVE, BELOW, Response, between


class Data(TypedDict, total=False):
    """The arguments that give a model its data. ``fit`` describes them."""

    y: Any
    x: Any
    data: Any
    yerr: Any
    ycov: Any
    xerr: Any
    rescale: bool
    censored: Any
    between: Any
    truncated: Any
    counts: Any
    cluster: Any


# Pairs of arguments that cannot be given together, and why.
_CORRELATED = "correlated rows have no likelihood of their own"
CONFLICTS = {
    ("y", "between"): "between stands in place of y",
    ("censored", "between"): "an infinite end of between already censors a row",
    ("yerr", "ycov"): "the errors belong on the covariance's diagonal",
    **{("ycov", other): _CORRELATED for other in ("censored", "between", "truncated", "counts", "cluster", "xerr")},
    **{("xerr", other): "the true x is found from an observed y" for other in ("censored", "between", "truncated")},
}


def read_data(
    given: Data, factors: Sequence[str] = (), *, many: bool = False, n: int | None = None
) -> tuple[Design, Response | None]:
    """Check a data set, or with ``many`` a stack of them, and split it into its design and its response.

    ``factors`` names columns of labels, which join x. With no response, ``n`` or x gives the number of rows.
    """
    if unknown := given.keys() - Data.__annotations__.keys():
        raise TypeError(
            f"There is no argument {listed(sorted(unknown))}. The data go in {listed(Data.__annotations__)}."
        )
    for (one, other), why in CONFLICTS.items():
        if given.get(one) is not None and given.get(other) is not None:
            raise DataError(f"{one} and {other} cannot be given together: {why}.")
    reader = _Reader(given)
    design, y = reader.response(many, n)
    design = reader.with_noise(reader.with_predictors(design, factors))
    if given.get("censored") is not None:
        if y is None:
            raise DataError("censored needs the y whose limits it marks. In a study, use censor_at.")
        sides = reader.by_observation("censored", given["censored"], design)
        reader.refuse(~np.isin(sides, (-1, 0, 1)), "but censored must be 1 (above), -1 (below) or 0")
        y = Response(y.values, np.broadcast_to(sides, y.values.shape)) if sides.any() else y
    if y is not None and design.xerr is not None:
        (measured,) = (values for name, values in design.columns.items() if name not in design.levels)
        y = Response(y.values, x=np.broadcast_to(measured, y.values.shape))
    design = dataclasses.replace(
        design,
        censoring=None if y is None or y.side is None else y[0] if many else y,
        window=reader.window(design, y),
        counts=reader.counts(design),
        cluster=reader.cluster(design),
        table=given.get("data"),
        labels=common_labels(reader.labelled),  # Last, since the others add to them.
    )
    return design, y


def censored_at(design: Design, limits: Any, data: Any = None) -> Design:
    """The design whose replicates are censored above these limits."""
    if design.censoring is not None or design.parts or design.xerr is not None or design.decorrelation is not None:
        raise DataError("censor_at needs one data set of independent rows, with no xerr, that is not censored already.")
    limits = _Reader({"data": data}).by_observation("censor_at", limits, design, design.y_unit, infinite=True)
    return dataclasses.replace(design, censoring=Response(limits, np.full(design.n, float(ABOVE))))


class _Reader:
    """Reads the arguments one by one, and collects their row labels, which must agree."""

    def __init__(self, given: Data) -> None:
        self.given, self.data = given, given.get("data")
        self.labelled: list[tuple[str, pd.Index | None]] = []
        self._last: tuple[Any, ...] = ()

    def refuse(self, bad: np.ndarray, why: str) -> None:
        """Name the first bad row of the argument that was read last."""
        values, source, name = self._last
        refuse(bad.reshape(values.shape), values, source, name, why)

    def by_observation(self, role: str, value: Any, design: Design, unit: Any = None, infinite: bool = False) -> Floats:
        """One number for all, or one for each row, each response or each observation."""
        value, name = resolve(value, self.data, role)
        values = numbers(value, name, unit=unit, scalar=True, infinite=infinite)
        if isinstance(value, list | tuple) or np.ndim(value):
            if design.responses and values.shape == (design.width,) != (design.rows,):
                values = np.broadcast_to(values, design.y_shape)
            else:
                self.labelled.append((name, labels_of(value)))
            if values.shape != design.y_shape:
                values = one_column(values, name)
                same_length({name: values}, ("the data", design.rows))
        values = np.broadcast_to(values.reshape(len(values), -1), (design.rows, design.width))
        self._last = values, value, name
        return values.flatten()

    def ends(self, role: str, design: Design) -> tuple[Floats, Floats]:
        pair = self.given.get(role)
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise DataError(f"{role} must be (low, high), with None for an open end; it is {pair!r:.80}.")
        high, low = (
            self.by_observation(f"{role}[{k}]", open_end if pair[k] is None else pair[k], design, design.y_unit, True)
            for k, open_end in ((1, np.inf), (0, -np.inf))
        )
        self.refuse(
            (low > high) | (low == np.inf) | (high == -np.inf), f"but the low end of {role} is above its high end"
        )
        return low, high

    def response(self, many: bool, n: int | None) -> tuple[Design, Response | None]:
        if (pair := self.given.get("between")) is not None:
            ends = [resolve(end, self.data, "between")[0] for end in (pair if isinstance(pair, list | tuple) else ())]
            lengths = [len(end) for end in ends if hasattr(end, "__len__") and getattr(end, "ndim", 1) > 0]
            if many or not lengths:
                raise DataError("between must be (low, high), with one value a row in at least one, for one data set.")
            design = Design(lengths[0], y_unit=next(filter(None, map(unit_of, ends)), None))
            low, high = self.ends("between", design)
            self.refuse(np.isinf(low) & np.isinf(high), "and its high end is open too, so it says nothing. Drop it")
            return design, Response(low) if (low == high).all() else between(low, high)
        if self.given.get("y") is None:
            return Design(n or 0, y_name="n" if n else "y"), None
        y, name = resolve(self.given["y"], self.data, "y")
        names, unit = column_names(y), unit_of(y)
        self.labelled.append((name, labels_of(y, -1 if many else 0)))
        if isinstance(y, dict) and y and not many:
            columns = {key: one_column(numbers(part, key), key) for key, part in y.items()}
            same_length(columns)
            self.labelled += [(key, labels_of(part)) for key, part in y.items()]
            y = np.column_stack(list(columns.values()))
        is_complex = not many and (cells := unpacked(y, name, unit)).dtype.kind == "c"
        if is_complex:
            cells = one_column(np.atleast_1d(cells), name)
            y, names = np.ma.column_stack([cells.real, cells.imag]), ["real", "imaginary"]
        values = numbers(y, name, unit=unit, stacked=many)
        if many and values.ndim != 2:
            raise DataError(f"y must have a row for each data set (R x N); its shape is {values.shape}.")
        if many or values.ndim != 2 or values.shape[1] == 1:
            values = values if many else one_column(values, name, " Several responses are N x K.")
            return Design(values.shape[-1], y_name=name, y_unit=unit), Response(values)
        if values.shape[1] > MAX_RESPONSES:
            raise DataError(
                f"y has {values.shape[1]:,} columns, and the limit is {MAX_RESPONSES}. Many data sets go to fit_many."
            )
        responses = tuple(map(str, names or (f"{name}[{k}]" for k in range(values.shape[1]))))
        design = Design(values.size, y_name=name, y_unit=unit, responses=responses, is_complex=is_complex)
        return design, Response(values.ravel())

    def with_predictors(self, design: Design, factors: Sequence[str]) -> Design:
        origins: dict[str, pd.Timestamp] = {}
        x, x_name = resolve(self.given.get("x"), self.data, "x")
        names = column_names(x)
        given = (
            {str(name): column(x, name) for name in names} if names is not None else {} if x is None else {x_name: x}
        )
        own_x = tuple(given) if names is not None else None if x is None else x_name
        if factors and self.data is None and not given.keys() >= set(factors):
            raise DataError(f"The model takes {listed(factors)} from a table. Pass the table as data=.")
        given |= {name: column(self.data, name) for name in factors if name not in given}
        coded = {name: factor(given[name], name) for name in factors}
        units = {name: unit_of(values) for name, values in given.items()}
        read = {
            name: coded[name][0] if name in coded else numbers(values, name, origins, unit=units[name])
            for name, values in given.items()
        }
        if names is not None:
            read = {name: one_column(values, name) for name, values in read.items()}
        if not (design.n or read):
            raise DataError("No y was given. Pass y=values, or data=table with y='column'; or to simulate, x or n.")
        self.labelled += [(name, labels_of(values)) for name, values in given.items()]
        return dataclasses.replace(
            design,
            n=same_length(read, (design.y_name, design.rows) if design.n else None) * design.width,
            x=read if names is not None or factors else read.get(x_name),
            x_name=x_name,
            origins=origins,
            x_units=units,
            categorical=tuple(name for name, values in given.items() if is_categorical(values)),
            levels={name: levels for name, (_, levels) in coded.items()},
            own_x=own_x if factors else None,
        )

    def errors(self, yerr: Any, design: Design) -> Floats:
        if design.is_complex and np.iscomplexobj(parts := resolve(yerr, self.data, "yerr")[0]):
            yerr = np.stack([np.real(parts), np.imag(parts)], axis=-1) * np.ones(design.y_shape)
        errors = self.by_observation("yerr", yerr, design, design.y_unit)
        self.refuse(errors <= 0, "but yerr is a standard deviation and must be greater than 0")
        return errors

    def with_noise(self, design: Design) -> Design:
        given, rescale, read = self.given, self.given.get("rescale", False), {}
        if not isinstance(rescale, int | np.bool):
            raise DataError(f"rescale must be True or False, not {rescale!r:.80}.")
        if given.get("yerr") is not None:
            read["yerr"] = self.errors(given["yerr"], design)
        if given.get("ycov") is not None:
            self.labelled += [("ycov", labels_of(given["ycov"], axis)) for axis in (0, -1)]
            read["decorrelation"] = _decorrelation(given["ycov"], design)
        if rescale and not read:
            raise DataError("rescale=True makes yerr or ycov relative, but no yerr was given.")
        if given.get("xerr") is not None:
            predictors = [name for name in design.columns if name not in design.levels]
            if "yerr" not in read or len(predictors) != 1 or design.responses:
                raise DataError("xerr needs one predictor and one response, and yerr beside it.")
            read["xerr"] = self.by_observation("xerr", given["xerr"], design, design.x_units.get(predictors[0]))
            self.refuse(read["xerr"] < 0, "but xerr is a standard deviation and cannot be negative")
        return dataclasses.replace(design, rescale=bool(rescale), **read) if read else design  # type: ignore[arg-type]

    def window(self, design: Design, y: Response | None) -> tuple[Floats, Floats] | None:
        if self.given.get("truncated") is None:
            return None
        low, high = self.ends("truncated", design)
        self.refuse(low == high, "and so is the high end of truncated, which leaves no window")
        if y is not None:
            least = np.where(y.side == BELOW, low, y.values)
            greatest = np.where(y.side == ABOVE, high, y.values if y.upper is None else y.upper)
            empty = (least >= greatest) & (y.side is not None and y.side != 0)
            if (outside := (least < low) | (greatest > high) | empty).any():
                place = tuple(np.argwhere(outside)[0])
                raise DataError(
                    f"'{design.y_name}' is {y.values[place]:g} in {design.row_name(place[-1])}, outside its window of "
                    f"{low[place[-1]]:g} to {high[place[-1]]:g}, where truncated says that it could not be seen."
                )
        return None if np.isinf(low).all() and np.isinf(high).all() else (low, high)

    def counts(self, design: Design) -> Floats | None:
        if self.given.get("counts") is None:
            return None
        counts = self.by_observation("counts", self.given["counts"], Design(design.rows))
        self.refuse((counts < 0) | (counts % 1 != 0), "but counts must be whole numbers, and not negative")
        if not 0 < counts.sum() <= MAX_COUNT:
            raise DataError(
                f"The counts add up to {counts.sum():g}; they need one row, and the limit is {MAX_COUNT:g}."
            )
        return None if (counts == 1).all() else counts

    def cluster(self, design: Design) -> np.ndarray | None:
        if self.given.get("cluster") is None:
            return None
        labels, name = resolve(self.given["cluster"], self.data, "cluster")
        codes, levels = factor(labels, name)
        same_length({name: codes}, ("the data", design.rows))
        self.labelled.append((name, labels_of(labels)))
        if len(levels) < 2:
            raise DataError(f"'{name}' has only one cluster, but errors come from the differences among clusters.")
        return codes.astype(int)


def _decorrelation(ycov: Any, design: Design) -> Floats:
    if design.n > MAX_DENSE_ROWS:
        raise DataError(
            f"ycov is for {design.n:,} rows, and the limit is {MAX_DENSE_ROWS:,}. lk.AR1 has no such limit."
        )
    matrix = numbers(ycov, "ycov", unit=None if design.y_unit is None else design.y_unit**2)
    if matrix.shape != (design.n, design.n):
        raise DataError(
            f"ycov must have the shape ({design.n}, {design.n}), one row for each y; it has {matrix.shape}."
        )
    variances = matrix.diagonal()
    refuse(variances <= 0, variances, ycov, "ycov", "on its diagonal, so it is not positive definite")
    errors = np.sqrt(variances)
    correlation = matrix / errors / errors[:, None]
    if (uneven := np.abs(correlation - correlation.T) > 1e-6).any():
        i, j = np.argwhere(uneven)[0]
        raise DataError(
            f"ycov is not symmetric: entry ({i}, {j}) is {matrix[i, j]:g}, and ({j}, {i}) is {matrix[j, i]:g}."
        )
    lower, failed = lapack.dpotrf((correlation + correlation.T) / 2, lower=True, clean=True)
    # Below this share of a row's variance, what the earlier rows leave of it is only rounding.
    if failed or lower.diagonal().min() ** 2 < 1e-14:
        row = failed - 1 if failed else int(lower.diagonal().argmin())
        raise DataError(f"ycov is not positive definite: the rows before it leave {design.row_name(row)} no variance.")
    return lapack.dtrtri(lower, lower=True)[0] / errors


def read_errors(yerr: Any, design: Design) -> Floats:
    """Check the standard deviations of new observations, and put them in the unit of y."""
    return _Reader({}).errors(yerr, design)


def read_readings(values: Any, unit: Any) -> Floats:
    """Check new values of the response: one, or a column of them."""
    return one_column(numbers(values, "y", unit=unit, scalar=True), "y")


def resolve(value: Any, data: Any, role: str) -> tuple[Any, str]:
    """Swap column names for their columns, and find a label for the result."""
    several = isinstance(value, list | tuple | pd.Index) and len(value) and all(isinstance(item, str) for item in value)
    if isinstance(value, str) and data is None:
        raise DataError(f"{role}={value!r} is text. To name a column, pass the table as data=.")
    if isinstance(value, str):
        return column(data, value), value
    if several and data is not None and role in ("x", "y"):
        if len(set(value)) < len(value):
            raise DataError(f"{role} names a column twice: {listed(value)}.")
        return {name: column(data, name) for name in value}, role
    name = None if is_table(value) else getattr(value, "name", None)
    return value, name if isinstance(name, str) and name else role
