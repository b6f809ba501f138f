"""Find the header and the rows of data among the rows of a file."""

import re
import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from likelab.cli.reading import footers
from likelab.cli.reading.cells import FAULTY_READING, is_missing, is_value
from likelab.cli.reading.grids import SPACES, Grid, Row, cells_at, filled_width, sample
from likelab.cli.reading.sources import READABLE
from likelab.models.errors import DataError

_HEADER_SEARCH_ROWS = 1000
_OTHER_COMMENT_MARKS = ("%", "//", "!", ";")
_BRACKETED = re.compile(r"[(\[]\D.*[)\]]|[(\[]1(/.*)?[)\]]")
# A digit that is not a power (m2, s^-1) or a numerator (1/s) is more likely a mistyped number than a unit.
_LOOSE_DIGIT = re.compile(r"(?<![^\W_])(?<!\^)(?<![a-zA-Z^]-)(?!1/|10\^)\d")
_COMMON_UNIT = re.compile(r"[kMmµμunc]?(s|m|g|V|A|K|Hz|Pa|eV|mol|[lL])(/\w+)?|%|°[CF]?|min|sec|deg")
_RULE = re.compile(r"[-=+]{4,}")


@dataclass(frozen=True)
class Layout:
    """A file's table. Unnamed columns have their number as name."""

    grid: Grid
    names: list[str]
    body: Sequence[int]  # the rows of data
    notes: list[str]

    def columns(self, positions: Sequence[int]) -> list[list[str]]:
        """The cells of these columns. A cell too many, or one too few between spaces, would shift the others."""
        width = len(self.names)
        cells: list[str] = []
        for index, row in zip(self.body, self.grid.rows(self.body), strict=True):
            if len(row) != width:
                if self.grid.sep == SPACES or filled_width(row) > width:
                    raise DataError(
                        f"Line {index + 1} has {filled_width(row)} cells where the table has {width} columns: "
                        f"{_show(row)}. Correct it, or leave it out with --lines. If the whole table is misread, set "
                        "--sep or --header."
                    )
                row = [*row, *[""] * (width - len(row))]
            cells += map(row.__getitem__, positions)
        return [cells[offset :: len(positions)] for offset in range(len(positions))]


def fold(name: str) -> str:
    """A name without what people do not count as spelling: case, padding and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_layout(grid: Grid, wanted: Sequence[str], header: int | None, *, lines_given: bool) -> Layout:
    """`header` is the line of the names, 0 if there are none, or None to look for them."""
    width, numeric = _shape(grid)
    if header:
        if not 0 < header <= len(grid.lines) or not filled_width(grid.row(header - 1)):
            raise DataError(f"--header {header}: the file has nothing on that line.")
        names_at, start = header - 1, header
    else:
        start = _first_data_row(grid, numeric)
        names_at = _find_header(grid, start, width, wanted) if header is None else -1
        start = start if names_at < 0 else names_at + 1
        if header is None and all(map(is_value, wanted)):
            _refuse_doubtful_first_row(grid, start, numeric, wanted, is_named=names_at >= 0)

    body, notes = _find_body(grid, names_at, start, numeric, width)
    names = _names(grid, names_at, width) if names_at >= 0 else [""] * width
    if len(names) == width - 1 and _has_row_names(grid, body):
        notes.append(f"Line {names_at + 1} has a name too few, so the first column is taken for row names, as in R.")
        names = ["", *names]
    ends = sorted({*sample(grid.lines, body), *sample(grid.lines, reversed(body))})
    rows = dict(zip(ends, grid.rows(ends), strict=True))
    names = names[: max(width, filled_width(names), *map(filled_width, rows.values()))]
    # Statistics beside the table are no part of its rows.
    notes += _doubt_summaries(
        {index: row[: max(width, filled_width(names))] for index, row in rows.items()}, lines_given
    )
    return Layout(grid, [name or str(number) for number, name in enumerate(names, 1)], body, notes)


def describe_lines(lines: Sequence[int]) -> str:
    if len(lines) == 1:
        return f"line {lines[0]}"
    return f"{len(lines)} lines ({', '.join(map(str, lines[:5]))}{', ...' if len(lines) > 5 else ''})"


def _show(row: Row) -> str:
    return repr(" | ".join(cell.strip() for cell in row[: filled_width(row)])[:80])


def _shape(grid: Grid) -> tuple[int, list[int]]:
    """The table's width, and the columns that hold its values."""
    with_values = (index for index in reversed(grid.filled) if any(map(is_value, grid.row(index))))
    rows = list(grid.rows(sample(grid.lines, with_values)))
    if not rows:
        raise DataError(f"The file has no rows of numbers. {_why_no_numbers(grid)}")
    width = Counter(map(filled_width, rows)).most_common(1)[0][0]
    counts = Counter(column for row in rows for column, cell in enumerate(row) if is_value(cell))
    most = max(counts.values())
    return width, [column for column, count in counts.items() if 2 * count > most]


def _why_no_numbers(grid: Grid) -> str:
    if len(grid.filled) < 2 and any(any(map(is_value, row)) for row in grid.rows(grid.comments)):
        return "Its lines with numbers start with #, which marks a comment. If they are data, remove the #."
    if not grid.filled:
        return "It is empty, or --lines leaves nothing."
    return (
        f"Line {grid.filled[-1] + 1} is {_show(grid.row(grid.filled[-1]))}. A number must stand alone in its cell. "
        f"If the line is misread, set --sep or --encoding. {READABLE}"
    )


def _find_body(
    grid: Grid, names_at: int, start: int, numeric: list[int], width: int
) -> tuple[Sequence[int], list[str]]:
    """The rows of data from `start` on, and a note for whatever else the file holds."""
    notes = []
    first = bisect_left(grid.filled, start)
    if titles := [index + 1 for index in grid.filled[:first] if index != names_at]:
        top = grid.row(start if names_at < 0 else names_at)
        notes.append(f"Skipped {describe_lines(titles)} above the table, which starts with {_show(top)}.")
    for index in grid.filled[first : first + 3]:
        if names_at < 0 or index >= start + 3 or not _is_units(grid.row(index), numeric):
            break
        notes.append(f"Skipped line {index + 1} as a row of units: {_show(grid.row(index))}.")
        first += 1
    body = grid.filled[first:]
    if not body:
        raise DataError(f"The file has no data below the names on line {names_at + 1}. Check --header.")
    if count := footers.count_remarks(grid, body, numeric, width):
        skipped = describe_lines([index + 1 for index in body[-count:]])
        notes.append(f"Skipped {skipped} below the table, starting with {_show(grid.row(body[-count]))}.")
        body = body[:-count]

    def is_among_data(index: int) -> bool:
        return index > body[0] or (index > names_at and all(map(is_value, cells_at(grid.row(index), numeric))))

    if remarks := sorted(index + 1 for index in grid.comments if is_among_data(index)):
        notes.append(f"Skipped {describe_lines(remarks)} behind a #.")
    if width == 1 and (gaps := [index + 1 for index in range(body[0], body[-1]) if grid.is_blank(index)]):
        notes.append(f"Skipped {describe_lines(gaps)} as blank; a value may be missing there.")
    if hidden := sorted(index + 1 for index in grid.hidden and grid.hidden.intersection(body)):
        notes.append(f"Read {describe_lines(hidden)}, hidden in the sheet. To leave hidden rows out, give --lines.")
    return body, notes


def _first_data_row(grid: Grid, numeric: list[int]) -> int:
    """The first row that is sound, or the first of the faulty ones just above it, so that their faults are reported."""
    filled = grid.filled
    for position, row in enumerate(grid.rows(filled)):
        cells = cells_at(row, numeric)
        if all(map(is_value, cells)):
            first = position
            break
    else:
        first = next(position for position, row in enumerate(grid.rows(filled)) if any(map(is_value, row)))
    while first:
        cells = cells_at(grid.row(filled[first - 1]), numeric)
        # Beside a word, "err" or "2theta" is a name and not a faulty reading.
        has_word = not all(FAULTY_READING.fullmatch(cell) or is_missing(cell) for cell in cells)
        if not any(map(is_value, cells)) and (has_word or not any(cells)):
            break
        first -= 1
    return filled[first]


def _names(grid: Grid, index: int, width: int) -> list[str]:
    names = grid.row(index)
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
        # A date and the time after it are one cell.
        if len(joined := re.split(r"(?i)(?<!date)\s+|\s+(?!time)", " ".join(names))) == width:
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
        is_prose = (index in grid.comments or grid.sep == SPACES) and filled_width(names) > width
        return filled_width(names) >= width and not is_prose and any(map(str.isalpha, "".join(names)))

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
        below = range(start, min(start + _HEADER_SEARCH_ROWS, len(grid.lines)))
        closest = max(below, key=matches)
        # If a name is misspelt, the others still show which row lists the columns.
        if matches(closest) == len(sought) or (best < 0 and matches(closest)):
            return closest
    return best


def _has_row_names(grid: Grid, body: Sequence[int]) -> bool:
    """Whether each row starts with a label of its own. A bare number is none: it may be data with an unnamed column."""
    labels = {row[0] for row in grid.rows(body)}
    first = grid.lines[body[0]].strip()
    is_quoted = first.startswith('"') and first.count('"') < 2 * len(grid.row(body[0]))
    return len(labels) == len(body) and (is_quoted or not any(map(is_value, labels)))


def _is_units(row: Row, numeric: list[int]) -> bool:
    # A dash stands for "no unit", unless it is the only column's missing value.
    if len(row) > 1 and all(cell.strip() in ("", "-") for cell in row):
        return True
    if _RULE.fullmatch("".join(row).strip()) and len(row) == 1:
        return True
    cells = cells_at(row, numeric)
    if all(map(is_missing, cells)) or any(map(is_value, cells)):
        return False
    if any(FAULTY_READING.fullmatch(cell) and not cell.startswith(("1/", "10^")) for cell in cells):
        return False
    return all(_BRACKETED.fullmatch(cell) or not _LOOSE_DIGIT.search(cell) for cell in cells)


def _refuse_doubtful_first_row(
    grid: Grid, start: int, numeric: list[int], wanted: Sequence[str], *, is_named: bool
) -> None:
    """With columns chosen by number, nothing else keeps "Run 12", "time,450" or pandas' "0,1" from passing for data."""
    row = grid.row(start) if start < len(grid.lines) else []
    cells = cells_at(row, numeric)
    words = [cell for cell in cells if not (is_value(cell) or is_missing(cell))]
    if words and any(map(is_value, cells)):
        raise DataError(
            f"Line {start + 1} has {words[0][:60]!r} above numbers, so it may be a title, the names or data. "
            f"Give --lines {start + 2}- for a title, --header {start + 1} for names, or --header 0 for data."
        )
    labels = [cell.strip() for cell in row if cell.strip()]
    is_counting = labels == [str(number) for number in range(len(labels))]
    if is_counting and not is_named and "." in "".join(grid.lines[start + 1 : start + 2]):
        raise DataError(
            f"Line {start + 1} is {_show(row)}, which may be data or the names that pandas gives to columns. "
            f"Give --header {start + 1} for names, or --header 0 for data."
        )
    whole = {cell for cell in labels if cell.isdigit()}
    # In "well,1,2", a column chosen by name would make this line the names, and 2 the third column.
    has_label = not all(map(is_value, row[: filled_width(row)]))
    if not is_named and has_label and len(whole) == sum(map(is_value, labels)) and whole & set(wanted):
        raise DataError(
            f"Line {start + 1} is {_show(row)}, so {min(whole & set(wanted))} may be a column's name or its number. "
            f"Give --header {start + 1} if the line holds names, or --header 0 if it holds data."
        )


def _doubt_summaries(rows: dict[int, Row], lines_given: bool) -> list[str]:
    """Refuse rows that are labelled as summaries, unless the user has named the lines; and note other odd rows."""
    if summaries := footers.find_summaries(rows):
        lines = describe_lines([index + 1 for index in summaries])
        labels = ", ".join(map(repr, list(summaries.values())[:5]))
        if lines_given:
            return [f"Read {lines} as data, in spite of {labels}."]
        raise DataError(
            f"The table seems to hold a summary on {lines}: {labels}. Give the lines that hold observations, as in "
            "--lines 2-20,23-, or --lines 1- if all do."
        )
    if not lines_given and (index := footers.find_odd_ending(rows)) is not None:
        return [
            f"The first column changes on line {index + 1}: {_show(rows[index])}. If the table ends above it, give "
            f"--lines 1-{index}."
        ]
    return []
