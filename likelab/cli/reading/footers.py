"""Tell the rows that close a table, such as remarks and totals, from its observations."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import takewhile

from likelab.cli.reading.cells import FAULTY_READING, is_missing, is_value
from likelab.cli.reading.grids import Grid, Row, cells_at, filled_width

_TOTAL = re.compile(r"(grand |sub-? ?)?(totals?|sum|summe|gesamt)", re.IGNORECASE)
_STATISTIC = re.compile(r"mean|average|avg|median|mittelwert|std|std?\.? ?dev|standard deviation", re.IGNORECASE)
# These also name states, elements and samples, so one of them counts only beside another or in the last row.
_SHORT_STATISTIC = re.compile(r"n|count|sd|sem|min|max|minimum|maximum", re.IGNORECASE)


def count_remarks(grid: Grid, body: Sequence[int], numeric: list[int], width: int) -> int:
    """How many of the last rows are prose. A row of words that is shaped and placed like data may be a failed run."""

    def is_prose(position: int) -> bool:
        row = grid.row(body[position])
        cells = cells_at(row, numeric)
        has_reading = any(is_value(cell) or FAULTY_READING.fullmatch(cell) for cell in cells)
        is_label = len(row) == 1 and not is_missing(row[0])
        return not has_reading and (is_label or not all(map(is_missing, cells)))

    def stands_apart(position: int) -> bool:
        return body[position] > body[position - 1] + 1 or filled_width(grid.row(body[position])) != width

    prose = takewhile(is_prose, range(len(body) - 1, 0, -1))
    return len(body) - min(filter(stands_apart, prose), default=len(body))


def find_summaries(rows: Mapping[int, Row]) -> dict[int, str]:
    """The labels of totals and statistics, by row. They may stand in a column that is not read."""
    cells = [(index, column, cell.strip(" .:=*()")) for index, row in rows.items() for column, cell in enumerate(row)]
    counts = Counter((column, label) for _, column, label in cells)
    sure, doubtful = {}, {}
    for index, column, label in cells:
        count = counts[column, label]
        # A label that recurs is a category, such as "average" among grades, unless it marks subtotals.
        if (_TOTAL.fullmatch(label) and 3 * count <= len(rows) + 1) or (_STATISTIC.fullmatch(label) and count == 1):
            sure[index] = label
        elif _SHORT_STATISTIC.fullmatch(label) and count == 1:
            doubtful[index] = label
    found = doubtful | sure
    telling = {*sure, max(rows), *(index + step for index in found for step in (-1, 1))}
    return {index: found[index] for index in sorted(telling & found.keys())}


def find_odd_ending(rows: Mapping[int, Row]) -> int | None:
    """The row from which the first column holds another kind of cell, as in an unlabelled total or closing settings."""
    column = min(next(place for place, cell in enumerate([*row, "end"]) if cell.strip()) for row in rows.values())
    cells = [cells_at(row, [column])[0] for row in rows.values()]
    kinds = [(is_value(cell), not cell) for cell in cells]
    first = kinds.index(kinds[-1])
    return list(rows)[first] if 2 * first > len(kinds) and len(set(kinds[first:])) == 1 else None
