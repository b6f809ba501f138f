"""Cut a text file or a workbook into rows of cells."""

import codecs
import csv
import io
import re
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import mode

import pandas as pd
import webencodings
from python_calamine import CalamineError

from likelab.cli.cells import SPREADSHEET_ERRORS, is_date, is_value
from likelab.models.errors import DataError

Row = tuple[str, ...]

SPACES = " "
SAMPLE_ROWS = 200
# No text holds the unit separator, so cutting at it leaves each line whole.
_ONE_COLUMN = "\x1f"
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES, "comma": ",", "semicolon": ";"}
# Told by content, because instruments also give the name .xls to plain text.
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SPACED_CELL = re.compile(r'"([^"]*)"|(\d+[-/.]\d+[-/.]\d+ \d\d?:\S+|\S+)')


@dataclass(frozen=True)
class Grid:
    """Everything in a file, uninterpreted. `rows[i]` starts on line `i + 1`."""

    rows: list[Row]
    comments: set[int]  # indices of the rows behind a #, which is not kept in them
    sep: str | None  # None for a workbook
    lines: Sequence[str] = ()
    undecodable: bool = False  # whether some bytes were not text in the encoding given


def read_grid(
    source: str, wanted: Sequence[str], *, sep: str | None, decimal: str | None, sheet: str | None, encoding: str
) -> Grid:
    if source == "-" and sys.stdin is None:
        raise DataError("Standard input is closed, so there is nothing to read.")
    try:
        content = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {source!r}: {error.strerror}.") from None
    if content.startswith(_WORKBOOK_SIGNATURES):
        return _workbook_grid(content, sheet, decimal)
    if sheet is not None:
        raise DataError("--sheet applies to workbooks, and this file is text. Leave it out.")
    try:
        "".encode(encoding)  # Unlike codecs.lookup, this refuses codecs that are not for text, such as hex.
        text, _ = webencodings.decode(content, webencodings.Encoding(encoding, codecs.lookup(encoding)), "replace")
    except (LookupError, UnicodeError):
        raise DataError(f"--encoding {encoding!r} is not a known encoding. Try utf-8, cp1252 or utf-16.") from None
    return _text_grid(text, sep, decimal, wanted)


def _is_comment(text: str) -> bool:
    return text.lstrip().startswith("#") and not text.lstrip().startswith(SPREADSHEET_ERRORS)


def _workbook_grid(content: bytes, sheet: str | None, decimal: str | None) -> Grid:
    try:
        # pandas leaves an argument of calamine's at a deprecated default, which concerns only merged cells.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            sheets = pd.read_excel(
                io.BytesIO(content), sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine"
            )
    except CalamineError as error:
        raise DataError(f"The file is not a readable workbook ({error}). Save it again as xlsx or CSV.") from None
    if sheet is None:
        chosen = [name for name, frame in sheets.items() if _holds_numbers(frame)] or list(sheets)[:1]
    else:
        chosen = [name for name in sheets if name.strip().casefold() == sheet.strip().casefold()]
        chosen = chosen or [name for number, name in enumerate(sheets, 1) if str(number) == sheet]
    if len(chosen) != 1:
        raise DataError(f"Choose one of the workbook's sheets with --sheet: {', '.join(map(repr, sheets))}.")

    # --decimal describes numbers typed as text; stored numbers must come out the same with it.
    rows = [
        tuple(str(cell).replace(".", decimal or ".") if isinstance(cell, float) else str(cell) for cell in row)
        for row in sheets[chosen[0]].to_numpy().tolist()
    ]
    comments = {index for index, row in enumerate(rows) if _is_comment(row[0])}
    for index in comments:
        rows[index] = (rows[index][0].lstrip("# "), *rows[index][1:])
    return Grid(rows, comments, sep=None)


def _holds_numbers(sheet: pd.DataFrame) -> bool:
    return any(is_value(str(cell)) for cell in sheet.to_numpy().flat)


def _text_grid(text: str, sep: str | None, decimal: str | None, wanted: Sequence[str]) -> Grid:
    lines = io.StringIO(text, newline=None).read().split("\n")
    comments = {index for index, line in enumerate(lines) if "#" in line and _is_comment(line)}
    for index in comments:
        # A stray quote in a comment must not open a cell.
        lines[index] = lines[index].lstrip().lstrip("#").replace('"', "")
    sep = _guess_separator(lines, comments, decimal, wanted) if sep is None else _SEPARATOR_NAMES.get(sep.lower(), sep)
    if len(sep) != 1 or sep in '"\r\n':
        raise DataError(f"--sep takes one character, 'tab' or 'space', not {sep!r}.")
    return Grid(_split_lines(lines, sep), comments, sep, lines, undecodable="\ufffd" in text)


def _split_line(line: str, sep: str) -> Row:
    if sep != SPACES:
        return tuple(next(csv.reader([line[: csv.field_size_limit()]], delimiter=sep, skipinitialspace=True)))
    if '"' in line or ":" in line:
        return tuple(quoted or bare for quoted, bare in _SPACED_CELL.findall(line))
    return tuple(line.split())


def _split_lines(lines: list[str], sep: str) -> list[Row]:
    if sep == SPACES:
        return [_split_line(line, sep) for line in lines]
    rows: list[Row] = []
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=True)
    try:
        for row in reader:
            if reader.line_num > len(rows) + 1:
                # A cell spans lines. Unless its quotes are in order, it may have swallowed rows of data.
                spanned = lines[len(rows) : reader.line_num]
                next(csv.reader(spanned, delimiter=sep, skipinitialspace=True, strict=True))
                rows += [tuple(row), *[()] * (len(spanned) - 1)]
            else:
                rows.append(tuple(row))
    except csv.Error as error:
        raise DataError(f"Line {len(rows) + 1} cannot be read ({error}). Check that its quotes are closed.") from None
    return rows


def _guess_separator(lines: list[str], comments: set[int], decimal: str | None, wanted: Sequence[str]) -> str:
    # The end of a file is data, however long its preamble.
    filled = (index for index in reversed(range(len(lines))) if index not in comments and lines[index].strip())
    sample = [lines[index] for index in islice(filled, SAMPLE_ROWS)]
    widths = {
        sep: [len(row) for line in sample if len(row := _split_line(line, sep)) > 1 and any(map(is_value, row))]
        for sep in ("\t", ";", "|", ",", SPACES)
    }
    alone = [line for line in sample if is_date(line) or (is_value(line) and " " not in line.strip())]
    half = max(len(alone), *map(len, widths.values())) / 2

    # Commas and spaces also occur inside numbers and names, so the other separators come first.
    for sep in "\t;|":
        if len(widths[sep]) > half:
            return sep
    head = [line for line in lines[:SAMPLE_ROWS] if line.strip()]
    if len(widths[","]) > half and any(_names_columns(line, mode(widths[","])) for line in head):
        return ","
    if len(alone) > half:
        if "2" in wanted or len(set(wanted)) > 1:
            return ","
        # One name above them, or a line without a comma, shows that lines such as 1,5 are single numbers.
        is_named = "," not in head[0] and "1" not in wanted
        if decimal == "," or is_named or any("," not in line or is_date(line) for line in alone):
            return _ONE_COLUMN
        raise DataError(
            f"Line {lines.index(alone[-1]) + 1}: {alone[-1].strip()!r} may be two numbers or one decimal. "
            "Use --sep , for two or --decimal , for one."
        )
    spaced = [words for words in map(str.split, sample) if len(words) > 1 and all(map(_has_no_loose_comma, words))]
    return SPACES if min(len(spaced), len(widths[SPACES])) > half else ","


def _names_columns(line: str, width: int) -> bool:
    """Whether the line could name `width` comma-separated columns: no cell is a piece of a decimal number."""
    cells = _split_line(line.rstrip(", "), ",")
    has_word = any(word.isidentifier() for cell in cells for word in re.findall(r"\w+", cell))
    return len(cells) > 1 and width in (len(cells), line.count(",") + 1) and has_word and not re.search(r"\d,\d", line)


def _has_no_loose_comma(cell: str) -> bool:
    return "," not in cell or (is_value(cell) and cell.strip(",") == cell)
