"""Many data sets that each have their own rows, read as one long table."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from likelab.models.arrays import Ints, Mask
from likelab.models.columns import factor, refuse, same_length
from likelab.models.containers import column, column_names, common_labels, labels_of, unit_of, unpacked
from likelab.models.data import Data, resolve
from likelab.models.design import Design
from likelab.models.errors import DataError
from likelab.models.kinds.base import BaseModel
from likelab.models.response import Response

BY_ROW = ("y", "x", "yerr", "xerr", "censored", "counts", "cluster")


class Stack(NamedTuple):
    """Data set ``r`` has the next ``lengths[r]`` rows of the design."""

    design: Design
    y: Response
    lengths: Ints
    missing: Ints
    """How many rows of each were left out."""
    index: pd.Index


def _columns(data: Data) -> dict[tuple[str, str | None], Any]:
    """Each array that has a value a row, by its argument and, within a table of predictors, its name."""
    found: dict[tuple[str, str | None], Any] = {}
    for role in BY_ROW:
        values = resolve(data.get(role), data.get("data"), role)[0]
        if role == "x" and (names := column_names(values)) is not None and not _like_y(values, data):
            found |= {(role, str(name)): column(values, name) for name in names}
        elif values is not None:
            found[role, None] = values
    return found


def _like_y(x: Any, data: Data) -> bool:
    """Whether a frame of x has a row for each data set, as that of y does."""
    y = data.get("y")
    return isinstance(x, pd.DataFrame) and isinstance(y, pd.DataFrame) and x.shape == y.shape


def _absent(cells: np.ndarray, drop: bool) -> Mask | np.bool:
    mask = np.ma.getmask(cells)
    return mask | pd.isna(np.ma.getdata(cells)) if drop else mask


def read_arrays(model: BaseModel, data: Data, drop: bool) -> tuple[Data, Stack | None]:
    """From R x N arrays. There is no stack where all share one design; y then comes back ready to be read."""
    columns = _columns(data)
    if ("y", None) not in columns:
        return data, None
    y_unit = unit_of(given := columns.pop(("y", None)))
    if (y := unpacked(given, "y", y_unit)).ndim != 2:
        return data, None
    units = {key: y_unit if key[0] == "yerr" else unit_of(values) for key, values in columns.items()}
    cells = {("y", None): y} | {key: unpacked(values, key[1] or key[0], units[key]) for key, values in columns.items()}
    own = {key for key, values in cells.items() if values.shape[:2] == y.shape}
    absent = np.zeros(y.shape, bool)
    for key, values in cells.items():
        if (gaps := _absent(values, drop)).any():
            gaps = gaps if key in own else np.atleast_1d(gaps)[None]
            absent |= gaps.reshape(*gaps.shape[:2], -1).any(axis=2)
    if len(own) == 1 and not absent.any():
        plain = type(given) in (list, tuple) and y_unit is None and labels_of(given, -1) is None
        return data | {"y": y} if plain else data, None
    for axis in (0, -1):
        common_labels(
            [("y", labels_of(given, axis)), *((key[0], labels_of(columns[key], axis)) for key in own & columns.keys())]
        )
    kept, long, predictors = ~absent, dict[str, Any](data), {}
    for key, values in cells.items():
        name, values = key[1] or key[0], np.ma.getdata(values)
        if key not in own and values.ndim:
            same_length({name: values}, ("each data set", y.shape[1]))
            values = np.broadcast_to(values, (len(y), *values.shape))
        if values.ndim and values.dtype.kind == "f":
            bad = ~np.isfinite(values) | (values <= 0 if key[0] == "yerr" else False)
            rule = "finite and above 0" if key[0] == "yerr" else "finite"
            why = f'but must be {rule}. Mask such values, or for NaN pass missing="drop"'
            refuse(bad & kept.reshape(kept.shape + (1,) * (values.ndim - 2)), values, None, name, why, stacked=True)
        values = values[kept] if values.ndim else values
        if key[1] is None:
            long[key[0]] = values
        else:
            predictors[name], long["x"] = values, predictors
    lengths, index = kept.sum(axis=1), labels_of(given)
    return data, _stack(model, long, lengths, y.shape[1] - lengths, pd.RangeIndex(len(y)) if index is None else index)


def read_long(model: BaseModel, data: Data, by: Any, drop: bool) -> Stack:
    """From a table with a row for each observation, and a column that says whose it is."""
    labels, name = resolve(by, data.get("data"), "by")
    codes, levels = factor(labels, name)
    absent, columns = np.zeros(len(codes), bool), _columns(data)
    common_labels(
        [(name, labels_of(labels)), *((key[1] or key[0], labels_of(values)) for key, values in columns.items())]
    )
    named = {("x", key): column(data["data"], key) for key in model.columns_read(data.get("data"))}
    for (role, key), values in (named | columns).items():
        if (cells := unpacked(values, key or role, unit_of(values))).ndim:
            same_length({key or role: cells}, (name, len(codes)))
            absent |= np.broadcast_to(_absent(cells, drop), cells.shape).reshape(len(codes), -1).any(axis=1)
    whose = codes.astype(int)
    lengths, missing = (np.bincount(whose[rows], minlength=len(levels)) for rows in (~absent, absent))
    kept = {key: _rows(value, ~absent) for key, value in data.items()} if absent.any() else data
    stack = _stack(model, kept, lengths, missing, levels.rename(name))
    order = np.argsort(whose[~absent], kind="stable")
    counts = None if stack.design.counts is None else stack.design.counts[order]
    design = dataclasses.replace(stack.design.take(order), counts=counts)
    return stack._replace(design=design, y=stack.y[stack.design.observations_of(order)])


def _rows(values: Any, kept: Mask) -> Any:
    """The kept rows of whatever has one for each."""
    if isinstance(values, Mapping) or (not isinstance(values, pd.DataFrame) and column_names(values)):
        return {name: _rows(column(values, name), kept) for name in column_names(values) or ()}
    if isinstance(values, str) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0:
        return values
    if len(values) != len(kept):
        return tuple(_rows(end, kept) for end in values) if isinstance(values, tuple) else values
    return (values if isinstance(values, pd.Series | pd.DataFrame | np.ndarray) else np.asarray(values))[kept]


def _stack(model: BaseModel, long: Any, lengths: Ints, missing: Ints, index: pd.Index) -> Stack:
    if long.get("ycov") is not None:
        raise DataError("ycov is that of one design, so all data sets must have the same rows.")
    design, y = model.read(long)
    if y is None:
        raise model.no_response(design)
    return Stack(design, y, lengths, missing, index)
