"""The options that say where the data are."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

from likelab.cli import values
from likelab.cli.wiring import say
from likelab.models.errors import DataError
from likelab.models.limits import MAX_PARAMETERS, whole_number


class Dataset(NamedTuple):
    arguments: dict[str, Any]
    """As `lk.fit` takes them."""
    predictors: list[str]
    notes: list[str]


def _column(help_text: str) -> Any:
    return Option(metavar="COLUMN", help=help_text)


@dataclass(frozen=True)
class DataOptions:
    file: Annotated[str, Argument(metavar="FILE", help="CSV, TSV, aligned text or xlsx; - for standard input.")]
    y: Annotated[str | None, _column("The response, by name or by number from 1.")] = None
    x: Annotated[list[str] | None, _column("A predictor, or several as a,b.")] = None
    yerr: Annotated[str | None, _column("Known standard deviations of y, or one for all rows, as 0.5.")] = None
    rescale: Annotated[bool, Option("--rescale", help="Take --yerr as relative, with sigma the factor.")] = False
    censored: Annotated[str | None, _column("1 where the truth is above y, -1 below, 0 observed.")] = None

    def __post_init__(self) -> None:
        if self.y is None and (self.x or self.yerr or self.censored):
            raise DataError("Say which column is the response, with --y.")
        if self.rescale and self.yerr is None:
            raise DataError("--rescale makes --yerr relative, but there is no --yerr.")
        whole_number("The number of columns in --x", len(values.items(self.x)), 0, MAX_PARAMETERS)


@dataclass(frozen=True)
class FileOptions:
    drop_missing: Annotated[bool, Option("--drop-missing", help="Leave out rows with a missing value.")] = False
    sep: Annotated[str | None, Option(metavar="CHAR", help="The separator: a character, tab or space.")] = None
    decimal: Annotated[str | None, Option(metavar="MARK", help="The decimal mark: . or ,")] = None
    header: Annotated[int | None, Option(metavar="LINE", help="The line of the names, or 0 for none.")] = None
    lines: Annotated[list[str] | None, Option(metavar="2-20,23-", help="The lines that hold the data.")] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="A workbook's sheet, by name or number.")] = None
    date_order: Annotated[str | None, Option(metavar="ORDER", help="dmy, mdy or ymd.")] = None
    encoding: Annotated[str | None, Option(metavar="NAME", help="Such as cp1252. The default is utf-8.")] = None


def read_dataset(data: DataOptions, form: FileOptions) -> Dataset:
    """Read the chosen columns, and tell the user what was skipped, dropped or assumed."""
    from likelab.cli.reading.tables import read_columns
    from likelab.models.data import read_data

    # A whole number counts columns, so a standard deviation needs its point or its exponent.
    number = re.fullmatch(r"(\d+\.\d*|\.\d+)(e-?\d+)?|\d+e-?\d+", data.yerr or "")
    common_yerr = float(number[0]) if number else None
    yerr = data.yerr if common_yerr is None else None
    roles = [("y", data.y), *(("x", name) for name in data.x or ()), ("yerr", yerr), ("censored", data.censored)]
    given = [(role, spelling) for role, spelling in roles if spelling is not None]
    lists = set(data.x or ()) - {data.y, data.yerr, data.censored}
    table = read_columns(data.file, [spelling for _, spelling in given], lists=lists, **vars(form))
    notes = list(table.notes)
    if yerr and yerr.isdigit() and table.names[yerr] != yerr:
        notes.append(f"--yerr {yerr} is column {table.names[yerr]!r}. For a standard deviation, write {yerr}.0.")
    say(*notes)

    chosen = [
        (role, table.names[part])
        for role, spelling in given
        for part in ([spelling] if spelling in table.names else spelling.split(","))
    ] or [("y", table.frame.columns[0])]
    predictors = [name for role, name in chosen if role == "x"]
    for name in predictors:
        if name == chosen[0][1] or predictors.count(name) > 1:
            raise DataError(f"The column {name!r} is given twice among --x and --y.")
    x = predictors if len(predictors) > 1 else next(iter(predictors), None)
    date_notes = read_data({"x": x, "data": table.frame}, n=len(table.frame))[0].date_notes
    say(*date_notes)
    arguments = {"yerr": common_yerr} | dict(chosen) | {"x": x, "data": table.frame, "rescale": data.rescale}
    return Dataset(arguments, predictors, [*notes, *date_notes])
