"""The columns that hold something other than plain numbers: labels, and the ends of intervals."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from likelab.cli.reading.cells import is_date, is_missing, is_value
from likelab.cli.reading.tables import Parsed, Reader

Parse = Callable[[pd.Series], Parsed]
"""How a column of numbers or dates is read."""

_INFINITE = {"inf": np.inf, "+inf": np.inf, "infinity": np.inf, "-inf": -np.inf, "-infinity": -np.inf}


def _present(cells: pd.Series) -> pd.Series:
    """The cells, with None where missing. "none" is a common treatment, and "-" stands beside "+"."""
    texts = cells.str.strip()
    distinct = set(texts)
    missing = [text for text in distinct if is_missing(text) and text.lower() != "none"]
    return texts.mask(texts.isin([text for text in missing if text != "-" or "+" not in distinct]))


def labels(cells: pd.Series, parse: Parse) -> Parsed:
    """Labels that are all numbers sort as numbers, and are named as whole ones if they are."""
    texts = _present(cells)
    distinct = texts.dropna().unique()
    if not all(is_value(text) and not is_date(text) for text in distinct):
        return texts, []
    numbers, notes = parse(cells)
    if numbers.nunique() < len(distinct):
        # Plots 1.1 and 1.10 differ, and so may serial numbers that pass the digits of a float.
        return texts, []
    is_whole = ((numbers.dropna() % 1 == 0) & (numbers.dropna().abs() < 2**53)).all()
    return numbers.astype("Int64") if is_whole else numbers, notes


def numbers_or_labels(cells: pd.Series, parse: Parse) -> Parsed:
    """One number among the cells makes the others faults, so that a typing slip never turns a slope into a factor."""
    texts = _present(cells)
    if any(map(is_value, texts.dropna())) or texts.isna().all():
        return parse(cells)
    levels = sorted(texts.dropna().unique())
    shown = ", ".join(repr(level[:30]) for level in levels[:6]) + ", ..." * (len(levels) > 6)
    return texts, [f"Column {cells.name!r} is read as labels: {shown}."]


def end(open_value: float) -> Reader:
    """A reader for one end of an interval, which is open where its cell is empty or infinite."""

    def read(cells: pd.Series, parse: Parse) -> Parsed:
        infinite = cells.str.strip().str.lower().map(_INFINITE).astype(float)
        numbers, notes = parse(cells.mask(infinite.notna(), ""))
        if numbers.dtype.kind != "f":
            return numbers, notes
        if empty := int((numbers.isna() & infinite.isna()).sum()):
            notes = [*notes, f"Column {cells.name!r} has no value in {empty:,} of its rows, where that end is open."]
        return numbers.fillna(infinite).fillna(open_value), notes

    return read
