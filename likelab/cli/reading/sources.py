"""Get the lines of a text file, a workbook's sheet or standard input."""

import contextlib
import fileinput
import io
import re
import sys
import warnings
import zlib

import pandas as pd
import webencodings
from python_calamine import CalamineError

from likelab.cli.reading.cells import is_value
from likelab.cli.reading.hidden_rows import hidden_rows
from likelab.models.errors import DataError

MAX_BYTES = 1_000_000_000
# No text holds the unit separator, so it can stand between any cells.
BETWEEN_CELLS = "\x1f"
# Told by content, because instruments also give the name .xls to plain text.
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
READABLE = "The commands read tables in text files, plain or packed as .gz or .bz2, and in workbooks."


def read_bytes(source: str) -> bytes:
    if source == "-" and sys.stdin is None:
        raise DataError("Standard input is closed, so there is nothing to read.")
    try:
        opened = contextlib.nullcontext(sys.stdin.buffer) if source == "-" else fileinput.hook_compressed(source, "rb")
        with opened as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"Cannot read {source!r}: {getattr(error, 'strerror', None) or error}.") from None
    if len(content) > MAX_BYTES:
        raise DataError(f"The file passes the limit of {MAX_BYTES:,} bytes. Save only the columns to be used.")
    return content


def text_lines(content: bytes, encoding: str) -> list[str]:
    """Numbers are the same bytes in most encodings, so a stray µ or ° in the units need not stop the reading."""
    try:
        text, _ = webencodings.decode(content, encoding, "replace")
    except LookupError:
        raise DataError(f"--encoding {encoding!r} is not a known encoding. Try utf-8, cp1252 or utf-16.") from None
    return re.split(r"\r\n?|\n", text)


def sheet_lines(content: bytes, sheet: str | None, decimal: str | None) -> tuple[list[str], set[int]]:
    """A line for each row of the sheet, with `BETWEEN_CELLS` as the separator; and which of them the sheet hides."""
    try:
        # pandas leaves an argument of calamine's at a deprecated default, which concerns only merged cells.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            sheets = pd.read_excel(
                io.BytesIO(content), sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine"
            )
    except CalamineError as error:
        raise DataError(
            f"The file is not a readable workbook ({error}). If it is a zip archive, unpack it. Otherwise save it "
            "again as xlsx or CSV, with no password."
        ) from None
    if sheet is None:
        chosen = [name for name, frame in sheets.items() if _holds_numbers(frame)] or list(sheets)[:1]
    else:
        chosen = [name for name in sheets if name.strip().casefold() == sheet.strip().casefold()]
        chosen = chosen or [name for number, name in enumerate(sheets, 1) if str(number) == sheet]
    if len(chosen) != 1:
        raise DataError(f"Choose one of the workbook's sheets with --sheet: {', '.join(map(repr, sheets))}.")

    def typed(cell: object) -> str:
        # --decimal describes numbers typed as text; stored numbers must come out the same with it.
        return str(cell).replace(".", decimal or ".") if isinstance(cell, float) else str(cell)

    lines = [BETWEEN_CELLS.join(map(typed, row)) for row in sheets[chosen[0]].to_numpy().tolist()]
    return lines, hidden_rows(content, chosen[0])


def _holds_numbers(sheet: pd.DataFrame) -> bool:
    return any(is_value(str(cell)) for cell in sheet.to_numpy().flat)
