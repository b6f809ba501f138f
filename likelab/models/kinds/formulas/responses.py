"""The left side of a formula, as numbers: a column, a function of columns, or the codes of categories."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from likelab.models.advice import advice
from likelab.models.columns import codes_among, factor, numbers, one_column
from likelab.models.containers import column, column_names, is_categorical, labels_of, listed, unit_of, unpacked
from likelab.models.data import Data
from likelab.models.errors import DataError, ModelError
from likelab.models.kinds.formulas.variables import FormulaVariable, evaluate
from likelab.models.limits import MAX_CATEGORIES


def checked_categories(categories: Any, family: str) -> tuple[Any, ...]:
    if not pd.api.types.is_list_like(categories, allow_sets=False) or not all(map(np.isscalar, categories)):
        raise ModelError(f"categories must be a list of labels, in order; it is {categories!r:.80}.")
    labels, most = tuple(pd.Index(categories).tolist()), 2 if family == "binomial" else MAX_CATEGORIES
    if not 2 <= len(set(labels)) == len(labels) <= most:
        raise DataError(
            f"A response of the {family} family needs at least 2 different categories, and the limit is "
            f"{most}; there are {len(labels):,}: {listed(labels):.200}."
        )
    return labels


def read_response(
    left: FormulaVariable | None, family: str, labels: tuple[Any, ...], data: Data, table: Any
) -> tuple[Any, tuple[Any, ...]]:
    """What ``read_data`` takes as y, and its categories. A y that is given stands for the whole left side."""
    y = data.get("y")
    if left and not left.is_column and any(data.get(name) is not None for name in ("between", "truncated")):
        raise DataError(
            f"It is unclear whether between and truncated are on the scale of {left.name}. Put its values in a "
            "column of their own, and give the limits on that scale."
        )
    if left and isinstance(y, str):
        if y not in left.columns:
            raise DataError(f"y names '{y}', but the formula's response is {left.name}. Leave y out.")
        y = None
    present = set(map(str, column_names(table) or ()))
    if left and y is None and data.get("between") is None and present >= set(left.columns):
        y = column(table, left.name) if left.is_column else _computed(left, table)
    y = column(table, y) if isinstance(y, str) else y
    name = left.name if left else "y"
    if family == "ordinal":
        labels = labels or checked_categories(_ordered_levels(y, name), family)
    elif family == "binomial" and not labels and holds_labels(y, name):
        labels = checked_categories(factor(y, name)[1], family)
    # Numbers in place of labels, and stacks of data sets, are codes already, as simulate gives them.
    if y is None or not labels or np.ndim(y) != 1 or (isinstance(labels[0], str) and not holds_labels(y, name)):
        return y, labels
    codes = codes_among(y, name, pd.Index(labels)) + first_code(labels) * (family == "ordinal")
    return pd.Series(codes, labels_of(y), name=name), labels


def _computed(left: FormulaVariable, table: Any) -> pd.Series:
    if left.coding or not left.columns:
        raise ModelError(f"{left.name} cannot be a response. Name a column, or a function of columns.")

    def values(name: str) -> np.ndarray:
        if holds_labels(cells := column(table, name), name):
            codes, levels = factor(cells, name)
            return np.asarray(levels)[codes.astype(int)]
        return one_column(numbers(cells, name), name)

    return pd.Series(evaluate(left, values, 1, {}), labels_of(column(table, left.columns[0])), name=left.name)


def holds_labels(values: Any, name: str) -> bool:
    if is_categorical(values):
        return True
    cells = np.ma.getdata(unpacked(values, name, unit_of(values)))
    return cells.dtype.kind == "O" and pd.api.types.infer_dtype(cells.ravel(), skipna=True) == "string"


def first_code(categories: Sequence[Any]) -> int:
    """Categories that are consecutive whole numbers stand for themselves. Others are numbered from 0."""
    first = categories[0]
    is_run = isinstance(first, int) and list(categories) == list(range(first, first + len(categories)))
    return int(first) if is_run else 0


def _ordered_levels(y: Any, name: str) -> pd.Index:
    """The categories of an ordinal response, unless only the alphabet orders them."""
    levels = None if y is None else factor(y if np.ndim(y) == 1 else numbers(y, name).ravel(), name)[1]
    is_ordered = is_categorical(y) and y.dtype.ordered
    if levels is None or (levels.inferred_type == "string" and levels.is_monotonic_increasing and not is_ordered):
        raise DataError(
            f"The order of the categories of '{name}' is unknown, as it is {'missing' if y is None else 'text'}. "
            f"List them from lowest to highest, as in {advice().categories}."
        )
    if levels.dtype.kind == "f" and (levels % 1 == 0).all():
        levels = levels.astype(int)
    return levels if np.ndim(y) == 1 else pd.RangeIndex(int(levels[0]), int(levels[-1]) + 1)[: MAX_CATEGORIES + 1]
