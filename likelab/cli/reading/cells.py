"""Turn the text of a column's cells into numbers or dates."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from likelab.models.errors import DataError

SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!")
MISSING = frozenset(
    ["", "na", "n/a", "<na>", "nan", "-nan", "nat", "null", "none", "-", "--", "–", "—", ".", "?"]
    + [error.lower() for error in SPREADSHEET_ERRORS]
)
_TRUTH = {"true": 1.0, "false": 0.0}
# These may also name columns, so they do not show where a table starts.
_ANSWERS = _TRUTH | {"yes": 1.0, "no": 0.0}
_TYPOGRAPHY = str.maketrans("−–\u00a0\u2009\u202f\u2019", "--   '", "\u200b\u200e\ufeff")


def _number_pattern(mark: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[ed][+-]?\d+)?")


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_TO_PYTHON = {".": str.maketrans("d", "e", ", '"), ",": str.maketrans("d,", "e.", ". '")}

# A mistyped number, or what instruments write in place of one.
FAULTY_READING = re.compile(r"[-+−<>~ ]*([.,]?\d\S*|inf|n\.?d\.?|bdl|lo[dq]|err(or)?|overflow)", re.IGNORECASE)

_MONTHS = "january february march april may june july august september october november december"
_MONTH = f"(?:{'|'.join(f'{name[:3]}(?:{name[3:]})?' for name in _MONTHS.split())}|sept)"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}[.,]? )?"
    rf"(?P<day>\d{{4}}[-/.](?:\d\d?|{_MONTH})[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d\d){{1,2}}|\d{{4}}[-/]\d\d"
    rf"|[01]\d/\d{{4}}|{_DAY}[-/. ]{{0,2}}{_MONTH}[-/., ]{{0,2}}(?:\d\d){{1,2}}"
    rf"|{_MONTH}[-. ]{{1,2}}(?:{_DAY},? )?\d{{4}})"
    r"(?:(?:t|,? +)(?P<clock>\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?) ?(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?)?)?",
    re.IGNORECASE,
)


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def is_date(cell: str) -> bool:
    return DATE.fullmatch(cell.strip()) is not None


def is_value(cell: str) -> bool:
    """Whether the cell is a number, a truth value or a date, under any convention."""
    return bool(_possible_marks(cell)) or _tidy(cell) in _TRUTH or is_date(cell)


def _tidy(cell: str) -> str:
    return cell.strip().lower().translate(_TYPOGRAPHY)


def _possible_marks(cell: str) -> list[str]:
    tidy = _tidy(cell)
    return [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(tidy)]


def evident_marks(cells: Iterable[str]) -> Iterable[str]:
    """The decimal mark of each cell that can be read in only one way: `1,5` gives one, `1,234` and `12` do not."""
    return (marks[0] for marks in map(_possible_marks, cells) if len(marks) == 1)


def place(cells: pd.Series, line: int) -> str:
    return f"Line {line}, column {cells.name!r}: {cells[line].strip()[:60]!r}"


def parse_numbers(
    cells: pd.Series, *, decimal: str | None, mark_elsewhere: str | None, points_may_group: bool
) -> tuple[pd.Series, list[str]]:
    """Read cells, indexed by line, as float64 with NaN where missing. Returns the values and any notes.

    The decimal mark is `decimal`, else the one that the column shows, else the one that the other columns show.
    """
    texts = cells.tolist()
    # Python's float() rounds correctly, but it would also take 1_0 for 10.
    if decimal != "," and (decimal or not points_may_group) and "_" not in "".join(texts):
        try:
            values = np.array(texts, dtype=np.float64)
        except ValueError:
            pass
        else:
            return _finite(cells, values), []

    mark = decimal or next(iter(evident_marks(texts)), None)
    notes: list[str] = []
    if mark is None:
        mark, notes = _settle_mark(cells, mark_elsewhere, points_may_group)
    values = np.empty(len(texts))
    answers = []
    pattern, to_python = _NUMBER[mark], _TO_PYTHON[mark]
    for row, tidy in enumerate(map(_tidy, texts)):
        if pattern.fullmatch(tidy):
            values[row] = float(tidy.translate(to_python))
        elif tidy in MISSING:
            values[row] = np.nan
        elif tidy in _ANSWERS:
            values[row] = _ANSWERS[tidy]
            answers.append(row)
        elif _possible_marks(tidy):
            raise DataError(
                f"{place(cells, cells.index[row])} does not fit the column's decimal mark {mark!r}. "
                "Use one mark throughout; --decimal says which."
            )
        else:
            raise DataError(f"{place(cells, cells.index[row])} is not a number. {_advice(tidy, texts)}")
    # A spreadsheet's IF() leaves FALSE among measurements, where it does not mean 0.
    if answers and not np.isin(values[~np.isnan(values)], (-1, 0, 1)).all():
        raise DataError(
            f"{place(cells, cells.index[answers[0]])} stands among numbers other than 0 and 1. Correct it, or leave "
            "it out with --lines."
        )
    return _finite(cells, values), notes


def _advice(cell: str, column: list[str]) -> str:
    if re.fullmatch(r"(.* )?\d+:\d\d(:\d\d)?([.,]\d+)?( ?[ap]m)?", cell):
        return "Give times as numbers, such as seconds, or after a date, as in 2024-01-31 14:30."
    if re.fullmatch(r"[<>≤≥]=? ?[-\d.,e]+", cell):
        return "For a detection limit, give the limit alone, and mark the row in a column for --censored."
    if any(map(is_value, column)):
        return "Correct it, or leave it out with --lines. If the line holds the names, give its number with --header."
    return (
        "Nor is any other cell of the column. Write numbers without a unit, % or currency, and dates as 2024-01-31. "
        "Labels of groups go in --formula, --by or --cluster."
    )


def _settle_mark(cells: pd.Series, mark_elsewhere: str | None, points_may_group: bool) -> tuple[str, list[str]]:
    """Choose the mark for a column whose numbers are all whole or of the form 1,234."""
    for line, cell in cells.items():
        sign = "," if "," in cell else "." if points_may_group and "." in cell else None
        if sign is None or not _possible_marks(cell):
            continue
        if mark_elsewhere is None:
            raise DataError(
                f"{place(cells, line)} is ambiguous: {sign!r} may mark decimals or thousands. "
                "Give the decimal mark with --decimal . or --decimal ,"
            )
        note = (
            f"{place(cells, line)} is read with {sign!r} between thousands, as other columns have the decimal "
            f"mark {mark_elsewhere!r}. --decimal changes that."
        )
        return mark_elsewhere, [] if sign == mark_elsewhere else [note]
    return ".", []


def _finite(cells: pd.Series, values: np.ndarray) -> pd.Series:
    infinite = cells.index[np.isinf(values)]
    if len(infinite):
        raise DataError(
            f"{place(cells, infinite[0])} is not a finite number. Correct it, or leave it out with --lines."
        )
    return pd.Series(values, index=cells.index)
