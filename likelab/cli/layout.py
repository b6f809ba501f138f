"""Find the header and the rows of data among the rows of a file."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from likelab.cli.cells import is_missing, is_value
from likelab.cli.grids import SAMPLE_ROWS, SPACES, Grid, Row
from likelab.models.errors import DataError

_HEADER_SEARCH_ROWS = 1000
_OTHER_COMMENT_MARKS = ("%", "//", "!", ";")
_BRACKETED = re.compile(r"[(\[]\D.*[)\]]|[(\[]1(/.*)?[)\]]")
# A digit that is not a power (m2, s^-1) or a numerator (1/s) is more likely a mistyped number than a unit.
_LOOSE_DIGIT = re.compile(r"(?<![^\W_])(?<!\^)(?<![a-zA-Z^]-)(?!1/|10\^)\d")
# A mistyped number, or what instruments write in place of one.
_FAULTY_READING = re.compile(r"[-+−<>~ ]*([.,]?\d\S*|inf|n\.?d\.?|bdl|lo[dq]|err(or)?|overflow)", re.IGNORECASE)
_COMMON_UNIT = re.compile(r"[kMmµμunc]?(s|m|g|V|A|K|Hz|Pa|eV|mol|[lL])(/\w+)?|%|°[CF]?|min|sec|deg")
_SUMMARY_LABEL = re.compile(r"(grand )?(totals?|sum|summe|mean|average|median|std|stdev|sd)\W*", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """A file's table. Unnamed columns have their number as name, and a row may stop short of the last column."""

    names: list[str]
    rows: list[Row]
    lines: list[int]
    notes: list[str]


def fold(name: str) -> str:
    """A name without what people do not count as spelling: case, padding and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_layout(grid: Grid, wanted: Sequence[str], header: int | None) -> Layout:
    """`header` is the line of the names, 0 if there are none, or None to look for them."""
    rows, comments = grid.rows, grid.comments
    filled = [index for index, row in enumerate(rows) if "".join(row).strip() and index not in comments]
    sample = [rows[index] for index in filled[-SAMPLE_ROWS:] if any(map(is_value, rows[index]))]
    if not sample:
        raise DataError("The file has no rows of numbers. If it should have, give its separator with --sep.")
    width = Counter(map(_width, reversed(sample))).most_common(1)[0][0]
    counts = Counter(column for row in sample for column, cell in enumerate(row) if is_value(cell))
    numeric = [column for column, count in counts.items() if 2 * count > max(counts.values())]

    if header:
        if not 0 < header <= len(rows) or not _width(rows[header - 1]):
            raise DataError(f"--header {header}: the file has nothing on that line.")
        names_at, start = header - 1, header
    else:
        start = _first_data_row(rows, filled, numeric)
        names_at = _find_header(grid, start, width, wanted) if header is None else -1
        start = start if names_at < 0 else names_at + 1
        if header is None and all(map(is_value, wanted)):
            _refuse_doubtful_first_row(rows, start, numeric)

    notes = []
    titles = [index for index in filled[:start] if index < start and index != names_at]
    if titles:
        skipped = describe_lines([index + 1 for index in titles])
        top = rows[start if names_at < 0 else names_at]
        notes.append(f"Skipped {skipped} above the table, which starts with {_show(top)}.")
    body = [index for index in filled if index >= start]
    while names_at >= 0 and body and body[0] < start + 3 and _is_units(rows[body[0]], numeric):
        notes.append(f"Skipped line {body[0] + 1} as a row of units: {_show(rows[body[0]])}.")
        del body[0]
    if not body:
        raise DataError(f"The file has no data below the names on line {names_at + 1}. Check --header.")
    if remarks := sorted(index + 1 for index in comments if index >= body[0]):
        notes.append(f"Skipped {describe_lines(remarks)} behind a #.")

    if width == 1 and (gaps := sorted(set(range(body[0], body[-1])).difference(body, comments))):
        notes.append(f"Skipped {describe_lines([index + 1 for index in gaps])} as blank; a value may be missing there.")

    data, lines = [rows[index] for index in body], [index + 1 for index in body]
    names = _names(grid, names_at, width) if names_at >= 0 else [""] * width
    if len(names) == width - 1 and _has_row_names(grid, body):
        notes.append(f"Line {names_at + 1} has a name too few, so the first column is taken for row names, as in R.")
        names = ["", *names]
    _refuse_ragged_rows(data, lines, len(names), aligned=grid.sep == SPACES)
    _refuse_summary_rows(data, lines)
    while len(names) > width and not names[-1] and all(_width(row) < len(names) for row in data[:SAMPLE_ROWS]):
        names.pop()
    return Layout([name or str(number) for number, name in enumerate(names, 1)], data, lines, notes)


def describe_lines(lines: Sequence[int]) -> str:
    if len(lines) == 1:
        return f"line {lines[0]}"
    return f"{len(lines)} lines ({', '.join(map(str, lines[:5]))}{', ...' if len(lines) > 5 else ''})"


def _show(row: Row) -> str:
    return repr(" | ".join(cell.strip() for cell in row[: _width(row)])[:80])


def _width(row: Row) -> int:
    """The number of cells, less the empty ones at the end."""
    return next((count for count in range(len(row), 0, -1) if row[count - 1].strip()), 0)


def _cells_at(row: Row, columns: list[int]) -> list[str]:
    return [row[column].strip() if column < len(row) else "" for column in columns]


def _first_data_row(rows: list[Row], filled: list[int], numeric: list[int]) -> int:
    """The first row that is sound, or the first of the faulty ones just above it, so that their faults are reported."""
    for position, index in enumerate(filled):
        cells = _cells_at(rows[index], numeric)
        if all(map(is_value, cells)):
            first = position
            break
    else:
        first = next(position for position, index in enumerate(filled) if any(map(is_value, rows[index])))
    while first:
        cells = _cells_at(rows[filled[first - 1]], numeric)
        # Beside a word, "err" or "2theta" is a name and not a faulty reading.
        has_word = not all(_FAULTY_READING.fullmatch(cell) or is_missing(cell) for cell in cells)
        if not any(map(is_value, cells)) and (has_word or not any(cells)):
            break
        first -= 1
    return filled[first]


def _names(grid: Grid, index: int, width: int) -> list[str]:
    names = grid.rows[index]
    # numpy.savetxt writes the names as they were typed, whatever separates the numbers.
    if index in grid.comments and grid.sep and (grid.sep == SPACES or len(names) == 1):
        words = re.findall(r"[^\s,;]+", grid.lines[index])
        if len(words) == width:
            return words
    if grid.sep == SPACES and len(names) == width + 1 and names[0] in _OTHER_COMMENT_MARKS:
        return list(names[1:])
    if grid.sep == SPACES and len(names) > width:
        # Names such as "Time (s)" hold spaces: try wider gaps, then units joined to the word before.
        for gap in (r"\s{2,}|\t", r"\s+(?![\s(\[])"):
            if len(joined := re.split(gap, grid.lines[index].strip())) == width:
                return joined
    return [name.strip() for name in names]


def _find_header(grid: Grid, start: int, width: int, wanted: Sequence[str]) -> int:
    """The index of the row of names, or -1. The names that the user asked for are the best sign of it."""
    sought = {fold(name) for name in wanted if not is_value(name)}

    def matches(index: int) -> int:
        return len(sought & set(map(fold, _names(grid, index, width))))

    def spans_table(index: int) -> bool:
        names = _names(grid, index, width)
        # Only prose has more words than the table has columns; a rule of dashes has no letters.
        is_prose = (index in grid.comments or grid.sep == SPACES) and _width(tuple(names)) > width
        return _width(tuple(names)) >= width and not is_prose and any(map(str.isalpha, "".join(names)))

    def holds_units(index: int) -> bool:
        names = filter(None, _names(grid, index, width))
        return all(_BRACKETED.fullmatch(name) or _COMMON_UNIT.fullmatch(name) for name in names)

    above = range(start - 1, max(start - _HEADER_SEARCH_ROWS, 0) - 1, -1)
    candidates = [index for index in above if spans_table(index) or (matches(index) and index not in grid.comments)]
    best = max(
        candidates, key=lambda index: (matches(index), index not in grid.comments, not holds_units(index)), default=-1
    )
    if sought and (best < 0 or matches(best) < len(sought)):
        # Settings such as "Gain,10" can pass for data, and so can names such as "time,450,500".
        below = range(start, min(start + _HEADER_SEARCH_ROWS, len(grid.rows)))
        closest = max(below, key=matches)
        # If a name is misspelt, the others still show which row lists the columns.
        if matches(closest) == len(sought) or (best < 0 and matches(closest)):
            return closest
    return best


def _has_row_names(grid: Grid, body: list[int]) -> bool:
    """Whether each row starts with a label of its own. A bare number is none: it may be data with an unnamed column."""
    labels = {grid.rows[index][0] for index in body}
    first = grid.lines[body[0]].strip() if grid.lines else ""
    is_quoted = first.startswith('"') and first.count('"') < 2 * len(grid.rows[body[0]])
    return len(labels) == len(body) and (is_quoted or not any(map(is_value, labels)))


def _is_units(row: Row, numeric: list[int]) -> bool:
    # A dash stands for "no unit", unless it is the only column's missing value.
    if len(row) > 1 and all(cell.strip() in ("", "-") for cell in row):
        return True
    cells = _cells_at(row, numeric)
    if all(map(is_missing, cells)) or any(map(is_value, cells)):
        return False
    if any(_FAULTY_READING.fullmatch(cell) and not cell.startswith(("1/", "10^")) for cell in cells):
        return False
    return all(_BRACKETED.fullmatch(cell) or not _LOOSE_DIGIT.search(cell) for cell in cells)


def _refuse_doubtful_first_row(rows: list[Row], start: int, numeric: list[int]) -> None:
    """With columns chosen by number, nothing else keeps "Run 12" or "time,450,500" from being read as data."""
    cells = _cells_at(rows[start], numeric)
    words = [cell for cell in cells if not (is_value(cell) or is_missing(cell))]
    if words and any(map(is_value, cells)):
        raise DataError(
            f"Line {start + 1} has {words[0][:60]!r} above numbers, so it may be a title, the names or data. "
            f"Start it with # for a title, or give --header {start + 1} for names, or --header 0 for data."
        )


def _refuse_ragged_rows(rows: list[Row], lines: list[int], width: int, *, aligned: bool) -> None:
    """A cell too many, or one too few between spaces, puts the others under the wrong names."""
    for row, line in zip(rows, lines, strict=True):
        if len(row) != width and (aligned or _width(row) > width):
            raise DataError(
                f"Line {line} has {_width(row)} cells where the table has {width} columns: {_show(row)}. Correct it, "
                "or start it with # to leave it out. If the whole table is misread, set --sep or --header."
            )


def _refuse_summary_rows(rows: list[Row], lines: list[int]) -> None:
    """The label of a row of totals may stand in a column that is not read, where nothing else would notice it."""
    for row, line in zip(rows[-5:], lines[-5:], strict=True):
        for cell in row:
            if _SUMMARY_LABEL.fullmatch(cell.strip()) and sum(cell in other for other in rows) == 1:
                raise DataError(
                    f"Line {line} is a summary ({cell.strip()!r}), not an observation. "
                    "Delete it, or start it with # to leave it out."
                )
