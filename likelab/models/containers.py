"""What users' containers carry beside their numbers: column names, row labels, masks, units and categories.

``np.asarray`` drops all of these. Other libraries' types are known by their attributes, so none is imported.
"""

import datetime
import itertools
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from likelab.models.errors import DataError

_BARE = (numbers.Number, str, np.generic, datetime.date, type(None))


def listed(names: Iterable[Any]) -> str:
    return ", ".join(repr(name) for name in names)


def column_names(table: Any) -> list[Any] | None:
    """The names in a mapping, a structured array, or a pandas, polars, Arrow or astropy table. Otherwise None."""
    if table is None or isinstance(table, pd.Series):
        return None
    if isinstance(table, np.ndarray):
        return list(table.dtype.names) if table.dtype.names else None
    if isinstance(table, Mapping):
        return list(table)
    spellings = (name for name in ("colnames", "column_names", "columns") if hasattr(type(table), name))
    return next((list(getattr(table, name)) for name in spellings), None)


def is_table(value: Any) -> bool:
    return column_names(value) is not None


def column(table: Any, name: Any) -> Any:
    if (names := column_names(table)) is None:
        raise DataError(f"data must be a table with named columns, not {type(table).__name__}.")
    matches = [other for other in names if str(other) == str(name)]
    if not matches:
        raise DataError(f"There is no column {name!r}. The columns are {listed(names)}.")
    if len(matches) > 1:
        raise DataError(f"{len(matches)} columns are named {name!r}. Rename all but one.")
    try:
        return table[matches[0]]
    except TypeError as error:
        raise DataError(
            f"A {type(table).__name__} does not give its columns. If it is lazy, collect it first."
        ) from error


def as_table(rows: Any, names: list[str]) -> Any:
    """A labelled row, or a list of them, as a table with these columns. Anything else is returned as it is."""
    given = rows if type(rows) in (list, tuple) else [rows]
    if not given or _as_record(given[0], names) is None:
        return rows
    records = [_as_record(row, names) for row in given]
    if any(record is None for record in records):
        raise DataError(f"Only some rows of the new x are labelled. Label each with {listed(names)}.")
    return rows if is_table(rows) else {name: [column(record, name) for record in records] for name in names}


def _as_record(row: Any, names: list[str]) -> Mapping[Any, Any] | None:
    if isinstance(row, Mapping):
        return row
    if isinstance(row, tuple) and hasattr(row, "_asdict"):
        return row._asdict()
    if (labels := labels_of(row)) is None or row.ndim != 1:
        return None
    # With one predictor, a Series is that column, unless it has an entry of that name.
    is_row = names[0] in set(labels) if len(names) == 1 else not _is_numbering(labels)
    return dict(zip(labels, np.asarray(row, dtype=object), strict=True)) if is_row and labels.is_unique else None


def labels_of(values: Any, axis: int = 0) -> pd.Index | None:
    """The labels that a pandas or xarray object has along an axis."""
    if values is None or type(values) is np.ndarray:
        return None
    if isinstance(values, pd.Series | pd.DataFrame):
        return values.axes[axis]
    if hasattr(type(values), "indexes") and isinstance(values.dims, tuple) and values.dims:
        return values.indexes.get(values.dims[axis])
    if axis == -1 and isinstance(values, list | tuple):
        rows = (row for row in values if type(row) not in (list, np.ndarray))
        return next((labels for row in rows if (labels := labels_of(row)) is not None), None)
    return None


def _is_numbering(labels: pd.Index) -> bool:
    return labels.equals(pd.RangeIndex(len(labels)))


def common_labels(labelled: Iterable[tuple[str, pd.Index | None]]) -> pd.Index | None:
    """The row labels of several arguments, by name, which must agree.

    Rows are never reordered: after a sort, a Series made from bare values looks just like one that kept its labels.
    """
    known = [(name, labels) for name, labels in labelled if labels is not None]
    if all(labels.equals(known[0][1]) for _, labels in known[1:]):
        return known[0][1] if known else None
    if not all(pd.api.types.is_integer_dtype(labels) for _, labels in known):
        # Beside names or dates, pandas' own numbering says nothing.
        known = [(name, labels) for name, labels in known if not _is_numbering(labels)] or known
    for name, labels in known[1:]:
        first, wanted = known[0]
        if len(labels) != len(wanted) or labels.equals(wanted):
            continue
        for row, (own, other) in enumerate(zip(labels.tolist(), wanted.tolist(), strict=True)):
            if own is other or (own is not pd.NA and other is not pd.NA and own == other):
                continue
            raise DataError(
                f"The rows of '{name}' and '{first}' are labelled differently: at position {row}, {own!r} meets "
                f"{other!r}. To pair them by label, use .reindex or one frame; by position, use .to_numpy()."
            )
    return known[0][1]


def row_name(labels: pd.Index | None, row: int) -> str:
    if labels is None or _is_numbering(labels):
        return f"row {row}"
    return f"{labels.name or 'row labelled'} {labels[row]}"


def is_categorical(values: Any) -> bool:
    return isinstance(getattr(values, "dtype", None), pd.CategoricalDtype)


def unit_of(values: Any) -> Any:
    """The unit of an astropy, pint or unyt quantity, or of the first in a list, or xarray's ``units``. Or None."""
    if isinstance(values, list | tuple):
        return unit_of(values[0]) if values else None
    if isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return getattr(values.dtype, "units", None)
    if type(values) is np.ndarray or isinstance(values, (*_BARE, datetime.timedelta)) or is_table(values):
        return None
    units = (getattr(values, name, None) for name in ("unit", "units"))
    return next((unit for unit in units if unit is not None and str(unit) not in ("", "dimensionless")), None)


def _magnitude(values: Any) -> Any:
    return values.magnitude if hasattr(type(values), "magnitude") else values


def conversion(own: Any, wanted: Any, name: str) -> float:
    """The factor from one unit to another. Bare numbers are taken to be in the wanted unit already."""
    if own is None or str(own) == str(wanted):
        return 1.0
    if wanted is None:
        raise DataError(f"'{name}' is in {own}, but goes with values that have no unit. Give both a unit, or neither.")
    advice = f"'{name}' is in {own}, which is no multiple of {wanted}. Convert it, and pass bare numbers."
    try:
        zero, one = (float(np.asarray(_magnitude((amount * own).to(wanted)))) for amount in (0.0, 1.0))
    except Exception as error:  # Each library has errors of its own.
        raise DataError(advice) from error
    # With an offset, as from Celsius to Kelvin, a value and an error would convert differently.
    if zero != 0:
        raise DataError(advice)
    return one


def _is_bare(values: Any) -> bool:
    """Whether these are plain numbers, arrays or lists of them, with nothing that ``np.asarray`` would drop."""
    if type(values) is np.ndarray:
        return True
    kinds = set(map(type, values)) if isinstance(values, list | tuple) else {type(values)}
    if kinds and kinds <= {list, tuple}:
        return _is_bare(list(itertools.chain.from_iterable(values)))
    return all(kind is np.ndarray or issubclass(kind, _BARE) for kind in kinds)


def unpacked(values: Any, name: str, unit: Any) -> np.ndarray:
    """The values as an array in ``unit``; a masked array if any is masked. Lists are opened, as each item may be."""
    if _is_bare(values):
        return _array(values, name)
    if isinstance(values, list | tuple):
        common_labels((f"{name}[{k}]", labels_of(item)) for k, item in enumerate(values))
        items = [unpacked(item, name, unit) for item in values]
        cells = _array([np.ma.getdata(item)[()] for item in items], name)
        masked = any(map(np.ma.is_masked, items))
        return np.ma.array(cells, mask=list(map(np.ma.getmaskarray, items))) if masked else cells
    cells, factor = _array(_magnitude(values), name), conversion(unit_of(values), unit, name)
    cells = cells if factor == 1 else cells * np.float64(factor)
    # A pandas object takes an unknown attribute for a label, and has no mask.
    mask = np.ma.nomask if isinstance(values, pd.Series) or is_table(values) else np.ma.getmask(_magnitude(values))
    return np.ma.array(cells, mask=mask) if mask.any() else cells


def _array(values: Any, name: str) -> np.ndarray:
    try:
        array = values.to_numpy() if isinstance(values, pd.Series) else np.asarray(values)
        # One word in a list would turn every number into text.
        return np.asarray(values, dtype=object) if array.dtype.kind in "US" else array
    except ValueError as error:
        raise DataError(f"'{name}' has rows of unequal lengths.") from error
    except (TypeError, RuntimeError) as error:
        raise DataError(f"'{name}' cannot be read as an array: {error}") from error
