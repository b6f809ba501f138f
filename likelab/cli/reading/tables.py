"""Read the wanted columns of a data file, as laboratories save them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from likelab.cli import values
from likelab.cli.reading.cells import evident_marks, is_date, is_value, parse_numbers
from likelab.cli.reading.dates import DATE_ORDERS, is_compact, parse_dates
from likelab.cli.reading.grids import read_grid, sample
from likelab.cli.reading.layout import Layout, describe_lines, find_layout, fold
from likelab.models.errors import DataError

_LISTED_COLUMNS = 50

Parsed = tuple[pd.Series, list[str]]
Reader = Callable[[pd.Series, Callable[[pd.Series], Parsed]], Parsed]
"""From a column's cells, and the function that reads numbers and dates, to its values and any notes."""

UNDECODED = "Some bytes are not text in this encoding, and are read as \ufffd. If they matter, try --encoding cp1252."


@dataclass(frozen=True)
class Table:
    """The wanted columns of a file.

    Attributes
    ----------
    frame
        One column for each distinct column wanted, indexed by the file's line numbers.
    names
        The frame's name for each wanted spelling, or for each of its parts if it was a list.
    notes
        Sentences that tell the user what was skipped, dropped or assumed.
    """

    frame: pd.DataFrame
    names: dict[str, str]
    notes: tuple[str, ...]


def read_columns(
    source: str,
    wanted: Sequence[str],
    *,
    lists: Collection[str] = (),
    readers: Mapping[str, Reader] | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    sheet: str | None = None,
    date_order: str | None = None,
    encoding: str | None = None,
    lines: Sequence[str] | None = None,
    drop_missing: bool = False,
) -> Table:
    """Read columns from a text file, a workbook, or standard input if `source` is "-".

    `wanted` holds names or numbers counted from 1; empty, it asks for the file's only column. Those of them that
    are in `lists` are split at commas, unless a column has that very name. `header` is the line of the names, or 0
    for none. `lines` holds ranges such as "2-20,23-". Options left at None are worked out from the file, and where
    the file is ambiguous a `DataError` names the option that settles it. `readers` has, by spelling, the
    columns that need not hold numbers or dates.
    """
    if decimal not in (None, ".", ","):
        raise DataError(f"--decimal takes '.' or ',', not {decimal!r}.")
    if date_order is not None and date_order not in DATE_ORDERS:
        raise DataError(f"--date-order takes one of {', '.join(DATE_ORDERS)}, not {date_order!r}.")
    spans = values.spans("--lines", lines)
    grid = read_grid(source, wanted, sep=sep, decimal=decimal, sheet=sheet, encoding=encoding, spans=spans)
    remarks = [UNDECODED] if any("\ufffd" in line for line in grid.lines) else []
    try:
        layout = find_layout(grid, wanted, header, lines_given=bool(spans))
        if (parts := _split_lists(wanted, lists, layout.names)) != list(wanted):
            layout = find_layout(grid, parts, header, lines_given=bool(spans))
        table = _read_table(layout, parts, decimal, date_order, drop_missing, readers or {})
    except DataError as error:
        raise DataError(" ".join([str(error), *remarks])) from None
    return replace(table, notes=(*table.notes, *remarks))


def _split_lists(wanted: Sequence[str], lists: Collection[str], names: list[str]) -> list[str]:
    folded = set(map(fold, names))
    split = {spelling: spelling.split(",") for spelling in lists if fold(spelling) not in folded}
    return [part for spelling in wanted for part in split.get(spelling, [spelling])]


def _read_table(
    layout: Layout,
    wanted: Sequence[str],
    decimal: str | None,
    order: str | None,
    drop_missing: bool,
    readers: Mapping[str, Reader],
) -> Table:
    if not wanted and len(layout.names) > 1:
        raise DataError(f"The file has several columns; say which to use. {_list_columns(layout.names)}")
    folded = list(map(fold, layout.names))
    positions = {spelling: _find_column(spelling, layout.names, folded) for spelling in wanted}
    labels = _label_columns(list(positions.values()) or [0], layout.names)

    grid = layout.grid
    marks = set(evident_marks(cell for row in grid.rows(sample(grid.lines, layout.body)) for cell in row))
    mark_elsewhere = next(iter(marks)) if len(marks) == 1 else None
    # 1.234 can be a thousand only where decimal commas are at home.
    points_may_group = grid.sep not in (None, ",") and ("," in marks or (grid.sep == ";" and not marks))

    lines = pd.Index(np.array(layout.body) + 1, name="line")
    columns, notes = {}, list(layout.notes)
    notes += [
        f"Column {position + 1} is named {spelling!r}, so it is read, and not column {spelling}."
        for spelling, position in positions.items()
        if spelling.isdecimal() and 0 < int(spelling) <= len(folded) and int(spelling) != position + 1
    ]

    def parse(cells: pd.Series) -> Parsed:
        compact, doubts = is_compact(cells.tolist()), []
        if compact and order == "ymd":
            cells = cells.str.replace(r"(\d{4})(\d\d)", r"\1-\2-", regex=True)
        elif compact:
            doubts.append(f"Column {cells.name!r} is read as numbers. If it holds dates, give --date-order ymd.")
        if is_date(next(filter(is_value, cells), "")):
            return parse_dates(cells, order=order)
        numbers, remarks = parse_numbers(
            cells, decimal=decimal, mark_elsewhere=mark_elsewhere, points_may_group=points_may_group
        )
        return numbers, [*doubts, *remarks]

    special = {positions[spelling]: reader for spelling, reader in readers.items()}
    for (position, label), texts in zip(labels.items(), layout.columns(list(labels)), strict=True):
        cells = pd.Series(texts, index=lines, name=label, dtype=object)
        columns[label], remarks = special[position](cells, parse) if position in special else parse(cells)
        notes += remarks

    frame, remarks = _without_missing(pd.DataFrame(columns), drop_missing)
    return Table(frame, {spelling: labels[position] for spelling, position in positions.items()}, (*notes, *remarks))


def _list_columns(names: list[str]) -> str:
    rest = f" and {len(names) - _LISTED_COLUMNS} more" if len(names) > _LISTED_COLUMNS else ""
    return f"The columns are {', '.join(repr(name[:60]) for name in names[:_LISTED_COLUMNS])}{rest}."


def _find_column(spelling: str, names: list[str], folded: list[str]) -> int:
    spelling, sought = spelling.strip(), fold(spelling)
    # The exact spelling comes first, because t and T are often both there.
    found = [position for position, name in enumerate(names) if name == spelling]
    found = found or [position for position, name in enumerate(folded) if name == sought]
    found = found or [position for position in range(len(names)) if str(position + 1) == spelling]
    if not found:
        is_list = all(fold(part) in folded for part in spelling.split(","))
        advice = "Only --x takes several." if is_list else "If they are misread, set --sep or --header."
        raise DataError(f"There is no column {spelling!r}. {_list_columns(names)} {advice}")
    if len(found) > 1:
        numbers = " and ".join(str(position + 1) for position in found)
        raise DataError(f"The name {spelling!r} fits columns {numbers}. Give the number of the one you mean.")
    return found[0]


def _label_columns(positions: list[int], names: list[str]) -> dict[int, str]:
    """Columns that share a name can be chosen together by number, and the frame must still tell them apart."""
    chosen = {position: names[position] for position in positions}
    taken = list(chosen.values())
    return {
        position: name if taken.count(name) == 1 else f"{name} (column {position + 1})"
        for position, name in chosen.items()
    }


def _without_missing(frame: pd.DataFrame, drop: bool) -> tuple[pd.DataFrame, list[str]]:
    missing = frame.isna()
    incomplete = frame.index[missing.any(axis="columns")].tolist()
    if not incomplete:
        return frame, []
    if missing.all().any():
        raise DataError(f"Column {missing.all().idxmax()!r} has no values. If it should have, set --sep.")
    if not drop:
        others = f" Values are missing on {describe_lines(incomplete)}." if len(incomplete) > 1 else ""
        raise DataError(
            f"Line {incomplete[0]}, column {missing.loc[incomplete[0]].idxmax()!r}: the value is missing.{others} "
            "Fill in what is missing, or leave such rows out with --drop-missing."
        )
    if len(incomplete) == len(frame):
        raise DataError("Every row has a missing value in one of the columns used, so none is left.")
    note = f"Dropped {len(incomplete)} of {len(frame)} rows for missing values: {describe_lines(incomplete)}."
    return frame.dropna(), [note]
