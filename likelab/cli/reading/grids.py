"""Cut the lines of a file into rows of cells."""

import csv
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from statistics import mode

import numpy as np

from likelab.cli.reading import sources
from likelab.cli.reading.cells import SPREADSHEET_ERRORS, is_date, is_value
from likelab.cli.reading.sources import BETWEEN_CELLS
from likelab.models.errors import DataError

Row = Sequence[str]

SPACES = " "
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 200_000
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES, "comma": ",", "semicolon": ";"}
_SPACED_CELL = re.compile(r'"([^"]*)"|(\d+[-/.]\d+[-/.]\d+ \d\d?:\S+(?: [AaPp][Mm]\b)?|\S+)')


@dataclass(frozen=True)
class Grid:
    """Everything in a file, uninterpreted. Row `i` starts on line `i + 1`.

    Rows are cut when they are asked for, because a file's cells take many times the memory of its lines.
    """

    lines: list[str]
    sep: str | None  # None for a workbook
    comments: set[int]  # the rows behind a #, which is not kept in them
    filled: Sequence[int]  # the other rows that hold something, within --lines
    hidden: set[int]  # the rows that a sheet does not show

    def row(self, index: int) -> Row:
        return next(self.rows([index]))

    def rows(self, indices: Iterable[int]) -> Iterator[Row]:
        return _split(map(self.lines.__getitem__, indices), self.sep)

    def is_blank(self, index: int) -> bool:
        return index not in self.comments and _is_blank(self.lines[index], self.sep)


def read_grid(
    source: str,
    wanted: Sequence[str],
    *,
    sep: str | None,
    decimal: str | None,
    sheet: str | None,
    encoding: str | None,
    spans: Sequence[slice],
) -> Grid:
    content = sources.read_bytes(source)
    is_workbook = content.startswith(sources.WORKBOOK_SIGNATURES)
    if is_workbook and (sep, encoding) != (None, None):
        raise DataError("--sep and --encoding apply to text, and this file is a workbook. Leave them out.")
    if sheet is not None and not is_workbook:
        raise DataError("--sheet applies to workbooks, and this file is text. Leave it out.")
    lines, hidden = (
        sources.sheet_lines(content, sheet, decimal)
        if is_workbook
        else (sources.text_lines(content, encoding or "utf-8"), set())
    )

    comments = {index for index, line in enumerate(lines) if "#" in line and _is_comment(line)}
    kept = _kept_lines(len(lines), spans, comments)
    if not is_workbook:
        sep = _guess_separator(lines, kept, decimal, wanted) if sep is None else _SEPARATOR_NAMES.get(sep.lower(), sep)
        if len(sep) != 1 or sep in '"\r\n':
            raise DataError(f"--sep takes one character, 'tab' or 'space', not {sep!r}.")
        if sep != SPACES:
            comments.difference_update(_join_quoted_lines(lines, kept, sep))
    for index in comments:
        # A stray quote in a comment must not open a cell.
        lines[index] = lines[index].lstrip().lstrip("#").replace('"', "")
    filled = array("q", (index for index in compress(range(len(lines)), kept) if not _is_blank(lines[index], sep)))
    return Grid(lines, sep, comments, filled, hidden)


def sample(lines: list[str], indices: Iterable[int]) -> list[int]:
    """The first of these lines, as many as it takes to judge a file by."""
    found, characters = [], 0
    for index in indices:
        found.append(index)
        characters += len(lines[index])
        if len(found) == _SAMPLE_ROWS or (characters > _SAMPLE_CHARACTERS and len(found) > 4):
            break
    return found


def filled_width(row: Row) -> int:
    """The number of cells, less the empty ones at the end."""
    return next((count for count in range(len(row), 0, -1) if row[count - 1].strip()), 0)


def cells_at(row: Row, columns: list[int]) -> list[str]:
    return [row[column].strip() if column < len(row) else "" for column in columns]


def _is_blank(line: str, sep: str | None) -> bool:
    """Loggers pad a file with NUL, and DOS ends it with Ctrl-Z."""
    return not line.strip(' \t"\x00\x1a' + (sep or BETWEEN_CELLS)).strip()


def _is_comment(text: str) -> bool:
    start = text.lstrip(" \t")
    return start.startswith("#") and not start.startswith(SPREADSHEET_ERRORS)


def _kept_lines(count: int, spans: Sequence[slice], comments: set[int]) -> list[bool]:
    kept = np.full(count, not spans)
    for span in spans:
        if span.start >= count:
            raise DataError(f"--lines names line {span.start + 1}, which is past the end of the file.")
        kept[span] = True
    kept[list(comments)] = False
    return kept.tolist()


def _split(lines: Iterable[str], sep: str | None) -> Iterator[Row]:
    if sep is None:
        return (line.split(BETWEEN_CELLS) for line in lines)
    if sep == SPACES:
        return map(_split_at_spaces, lines)
    return csv.reader(lines, delimiter=sep, skipinitialspace=True)


def _split_at_spaces(line: str) -> Row:
    if '"' in line or ":" in line:
        return [quoted or bare for quoted, bare in _SPACED_CELL.findall(line)]
    return line.split()


def _split_on_trial(line: str, sep: str) -> Row:
    """With the wrong separator, a long line is one cell that is too large for the csv module."""
    return next(_split([line[: csv.field_size_limit()]], sep))


def _join_quoted_lines(lines: list[str], kept: list[bool], sep: str) -> list[int]:
    """Move each row with a cell that spans lines onto its first line. Returns the lines that this leaves empty."""
    emptied: list[int] = []
    longest = csv.field_size_limit()
    # With a line after it, a quote that the last line leaves open is found like any other.
    if lines[-1]:
        lines.append("")
        kept.append(False)
    for start in (index for index, line in enumerate(lines) if len(line) > longest or ('"' in line and kept[index])):
        reader = csv.reader(map(lines.__getitem__, range(start, len(lines))), delimiter=sep, skipinitialspace=True)
        try:
            next(reader)
            if reader.line_num > 1:
                end = start + reader.line_num
                # Unless the cell's quotes are in order, it may have swallowed rows of data.
                next(csv.reader(lines[start:end], delimiter=sep, skipinitialspace=True, strict=True))
                lines[start:end] = [" ".join(lines[start:end]), *[""] * (end - start - 1)]
                next(_split([lines[start]], sep))
                emptied += range(start + 1, end)
        except csv.Error as error:
            raise DataError(
                f"Line {start + 1} cannot be read ({error}). Check that its quotes are closed, or leave it out with "
                "--lines."
            ) from None
    return emptied


def _guess_separator(lines: list[str], kept: list[bool], decimal: str | None, wanted: Sequence[str]) -> str:
    # The end of a file is data, however long its preamble.
    filled = (index for index in reversed(range(len(lines))) if kept[index] and lines[index].strip())
    # A tab after a comma or a semicolon only aligns the columns.
    texts = {index: re.sub(r"(?<=[,;])\t+", " ", lines[index]) for index in sample(lines, filled)}
    tail = list(texts.values())
    widths = {
        sep: [len(row) for line in tail if len(row := _split_on_trial(line, sep)) > 1 and any(map(is_value, row))]
        for sep in ("\t", ";", "|", ",", SPACES)
    }
    alone = [line for line in tail if is_date(line) or (is_value(line) and " " not in line.strip())]
    half = max(len(alone), *map(len, widths.values())) / 2

    # Commas and spaces also occur inside numbers and names, so the other separators come first.
    for sep in "\t;|":
        if len(widths[sep]) > half:
            return sep
    head = [lines[index].lstrip(" \t#") for index in sample(lines, range(len(lines))) if lines[index].strip()]
    if len(widths[","]) > half and any(_names_columns(line, mode(widths[","])) for line in head):
        return ","
    if len(alone) > half:
        if "2" in wanted or len(set(wanted)) > 1:
            return ","
        # One name above them, or a line without a comma, shows that lines such as 1,5 are single numbers.
        is_named = "," not in "".join(head[:1]) and "1" not in wanted
        if decimal == "," or is_named or any("," not in line or is_date(line) for line in alone):
            return BETWEEN_CELLS
        raise DataError(
            f"Line {list(texts)[tail.index(alone[-1])] + 1}: {alone[-1].strip()!r} may be two numbers or one decimal. "
            "Use --sep , for two or --decimal , for one."
        )
    spaced = [words for words in map(str.split, tail) if len(words) > 1 and all(map(_has_no_loose_comma, words))]
    return SPACES if min(len(spaced), len(widths[SPACES])) > half else ","


def _names_columns(line: str, width: int) -> bool:
    """Whether the line could name `width` comma-separated columns: no cell is a piece of a decimal number."""
    cells = _split_on_trial(line.rstrip(", "), ",")
    has_word = any(word.isidentifier() for cell in cells for word in re.findall(r"\w+", cell))
    return len(cells) > 1 and width in (len(cells), line.count(",") + 1) and has_word and not re.search(r"\d,\d", line)


def _has_no_loose_comma(cell: str) -> bool:
    return "," not in cell or (is_value(cell) and cell.strip(",") == cell)
