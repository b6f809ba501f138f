"""Turn the text of a column's cells into dates."""

import re

import pandas as pd

from likelab.cli.reading.cells import DATE, is_missing, place
from likelab.models.errors import DataError

_PLAIN_FORMATS = ["%Y %m %d", "%Y %m", "%m %Y", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %Y"]
DATE_ORDERS = {"dmy": ["%d %m %Y", "%d %m %y"], "mdy": ["%m %d %Y", "%m %d %y"], "ymd": ["%y %m %d"]}
_COMPACT = re.compile(r"\s*(18|19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])\s*")
# A month goes by its first three letters, and the ending of "1st" is left out.
_WORDS = re.compile(r"\d+|(?<![A-Za-z])[A-Za-z]{3}")


def is_compact(cells: list[str]) -> bool:
    """Whether the column could hold dates such as 20240131, which are numbers too."""
    return all(_COMPACT.fullmatch(cell) or is_missing(cell) for cell in cells)


def parse_dates(cells: pd.Series, *, order: str | None) -> tuple[pd.Series, list[str]]:
    """Read cells, indexed by line, as datetime64 with NaT where missing. Returns the values and any notes."""
    present = cells[[not is_missing(cell) for cell in cells]]
    parts = present.str.strip().str.extract(f"^{DATE.pattern}$", flags=re.IGNORECASE)
    _refuse_unread_dates(present, parts["day"])
    dates = _parse_days(present, parts["day"], order)

    zoned = parts["zone"].notna()
    if zoned.any() and not zoned.all():
        raise DataError(f"{place(cells, zoned.idxmin())} has no time zone, but other rows do. Give all rows one.")
    if parts["clock"].notna().any():
        clocks = "1970-01-01 " + (parts["clock"].fillna("00:00") + parts["zone"].fillna("")).str.upper()
        times = pd.to_datetime(
            clocks.str.replace("UTC|GMT", "Z", regex=True), format="mixed", utc=True, errors="coerce"
        )
        if times.dt.unit == "ns":
            # Nanoseconds reach only these years.
            dates = dates.where(dates.dt.year.between(1678, 2261))
        dates = dates + (times - pd.Timestamp(0, unit="s", tz="UTC").as_unit("s"))
        _refuse_unread_dates(present, dates)
    notes = [f"The times in column {cells.name!r} are converted to UTC."] if zoned.any() else []
    return dates.reindex(cells.index), notes


def _parse_days(cells: pd.Series, days: pd.Series, order: str | None) -> pd.Series:
    """Read the days in every order of day, month and year; the orders that fit all rows must agree."""
    distinct = days.drop_duplicates()
    words = distinct.str.findall(_WORDS).str.join(" ")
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
                f"{place(cells, line)} is ambiguous. Use --date-order {best} for {readings[best][line]:%d %B %Y}, "
                f"or --date-order {name} for {reading[line]:%d %B %Y}."
            )
    _refuse_split_century(cells, readings[best][~words.str.contains(r"\d{4}")].dt.year)
    return days.map(readings[best].set_axis(distinct))


def _refuse_split_century(cells: pd.Series, years: pd.Series) -> None:
    """Two-digit years are taken to lie from 1969 to 2068, which would put 65 long after 72."""
    if years.min() < 2000 and years.max() >= 2050:
        raise DataError(
            f"{place(cells, years.idxmax())} may be in {years.max() - 100} or {years.max()}. "
            "Write the years with four digits."
        )


def _refuse_unread_dates(cells: pd.Series, parsed: pd.Series) -> None:
    if parsed.hasnans:
        raise DataError(
            f"{place(cells, parsed.isna().idxmax())} is not a date in the form of the column. "
            "Correct it, leave it out with --lines, or set the order of day, month and year with --date-order."
        )
