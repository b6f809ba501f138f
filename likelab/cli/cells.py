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
_TYPOGRAPHY = str.maketrans("−–\u00a0\u2009\u202f\u2019", "--   '")


def _number_pattern(mark: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands} ']\d{{3}})+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[ed][+-]?\d+)?")


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_TO_PYTHON = {".": str.maketrans("d", "e", ", '"), ",": str.maketrans("d,", "e.", ". '")}

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DATE = re.compile(
    rf"(?P<day>\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d\d){{1,2}}|\d{{4}}[-/]\d\d"
    rf"|\d\d?[-/. ]{{0,2}}{_MONTH}[-/., ]{{0,2}}(?:\d\d){{1,2}}|{_MONTH}[-. ]{{1,2}}(?:\d\d?,? )?\d{{4}})"
    r"(?:(?:t|,? +)(?P<clock>\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?) ?(?P<zone>z|utc|[+-]\d\d(?::?\d\d)?)?)?",
    re.IGNORECASE,
)
_PLAIN_FORMATS = ["%Y %m %d", "%Y %m"] + [
    layout.format(month) for layout in ("%d {} %Y", "{} %d %Y", "%d {} %y", "{} %Y") for month in ("%b", "%B")
]
DATE_ORDERS = {"dmy": ["%d %m %Y", "%d %m %y"], "mdy": ["%m %d %Y", "%m %d %y"], "ymd": ["%y %m %d"]}


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def is_date(cell: str) -> bool:
    return _DATE.fullmatch(cell.strip()) is not None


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


def _place(cells: pd.Series, line: int) -> str:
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
    pattern, to_python = _NUMBER[mark], _TO_PYTHON[mark]
    for row, tidy in enumerate(map(_tidy, texts)):
        if pattern.fullmatch(tidy):
            values[row] = float(tidy.translate(to_python))
        elif tidy in MISSING or tidy in _TRUTH:
            values[row] = _TRUTH.get(tidy, np.nan)
        elif _possible_marks(tidy):
            raise DataError(
                f"{_place(cells, cells.index[row])} does not fit the column's decimal mark {mark!r}. "
                "Use one mark throughout; --decimal says which."
            )
        else:
            raise DataError(
                f"{_place(cells, cells.index[row])} is not a number. Correct it, or start the line with # to leave "
                "it out. If the line holds the column names, give its number with --header."
            )
    return _finite(cells, values), notes


def _settle_mark(cells: pd.Series, mark_elsewhere: str | None, points_may_group: bool) -> tuple[str, list[str]]:
    """Choose the mark for a column whose numbers are all whole or of the form 1,234."""
    for line, cell in cells.items():
        sign = "," if "," in cell else "." if points_may_group and "." in cell else None
        if sign is None or not _possible_marks(cell):
            continue
        if mark_elsewhere is None:
            raise DataError(
                f"{_place(cells, line)} is ambiguous: {sign!r} may mark decimals or thousands. "
                "Give the decimal mark with --decimal . or --decimal ,"
            )
        note = (
            f"{_place(cells, line)} is read with {sign!r} between thousands, as other columns have the decimal "
            f"mark {mark_elsewhere!r}. --decimal changes that."
        )
        return mark_elsewhere, [] if sign == mark_elsewhere else [note]
    return ".", []


def _finite(cells: pd.Series, values: np.ndarray) -> pd.Series:
    infinite = cells.index[np.isinf(values)]
    if len(infinite):
        raise DataError(f"{_place(cells, infinite[0])} is not a finite number. Correct it or remove the line.")
    return pd.Series(values, index=cells.index)


def parse_dates(cells: pd.Series, *, order: str | None) -> tuple[pd.Series, list[str]]:
    """Read cells, indexed by line, as datetime64 with NaT where missing. Returns the values and any notes."""
    present = cells[[not is_missing(cell) for cell in cells]]
    parts = present.str.strip().str.extract(f"^{_DATE.pattern}$", flags=re.IGNORECASE)
    _refuse_unread_dates(present, parts["day"])
    dates = _parse_days(present, parts["day"], order)

    zoned = parts["zone"].notna()
    if zoned.any() and not zoned.all():
        raise DataError(f"{_place(cells, zoned.idxmin())} has no time zone, but other rows do. Give all rows one.")
    if parts["clock"].notna().any():
        clocks = "1970-01-01 " + (parts["clock"].fillna("00:00") + parts["zone"].fillna("")).str.upper()
        times = pd.to_datetime(clocks.str.replace("UTC", "Z"), format="mixed", utc=True, errors="coerce")
        dates = dates + (times - pd.Timestamp(0, unit="s", tz="UTC").as_unit("s"))
        _refuse_unread_dates(present, dates)
    notes = [f"The times in column {cells.name!r} are converted to UTC."] if zoned.any() else []
    return dates.reindex(cells.index), notes


def _parse_days(cells: pd.Series, days: pd.Series, order: str | None) -> pd.Series:
    """Read the days in every order of day, month and year; the orders that fit all rows must agree."""
    distinct = days.drop_duplicates()
    words = distinct.str.findall(r"\d+|[A-Za-z]+").str.join(" ")
    readings = {}
    for name in [order] if order else DATE_ORDERS:
        reading = pd.Series(pd.NaT, index=words.index, dtype="datetime64[us]")
        for layout in DATE_ORDERS[name] + _PLAIN_FORMATS:
            unread = reading.isna()
            reading[unread] = pd.to_datetime(words[unread], format=layout, errors="coerce")
        readings[name] = reading

    best = max(readings, key=lambda name: readings[name].count())
    _refuse_unread_dates(cells, readings[best])
    for name, reading in readings.items():
        differs = reading != readings[best]
        if reading.notna().all() and differs.any():
            line = differs.idxmax()
            raise DataError(
                f"{_place(cells, line)} is ambiguous. Use --date-order {best} for {readings[best][line]:%d %B %Y}, "
                f"or --date-order {name} for {reading[line]:%d %B %Y}."
            )
    return days.map(readings[best].set_axis(distinct))


def _refuse_unread_dates(cells: pd.Series, parsed: pd.Series) -> None:
    if parsed.hasnans:
        raise DataError(
            f"{_place(cells, parsed.isna().idxmax())} is not a date in the form of the column. "
            "Correct it, or set the order of day, month and year with --date-order."
        )
