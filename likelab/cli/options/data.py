"""The options that say where the data are."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

from likelab.cli import values
from likelab.cli.wiring import say
from likelab.models.errors import DataError
from likelab.models.limits import MAX_PARAMETERS, whole_number

# A whole number counts columns, so a value for all rows needs its point or its exponent. No column is 0 or negative.
_CONSTANT = re.compile(r"[-+]?(\d+\.\d*|\.\d+)(e[-+]?\d+)?|[-+]?\d+e[-+]?\d+|[-+]\d+|0")
_OPEN_ENDS = (-math.inf, math.inf)


class Dataset(NamedTuple):
    arguments: dict[str, Any]
    """As `lk.fit` takes them."""
    predictors: list[str]
    notes: list[str]


def _column(help_text: str) -> Any:
    return Option(metavar="COLUMN", help=help_text)


def _ends(help_text: str) -> Any:
    return Option(metavar="LOW,HIGH", help=help_text)


Predictors = Annotated[list[str] | None, _column("A predictor, or several as a,b.")]
Xerr = Annotated[str | None, _column("Known standard deviations of x, or one for all rows, beside --yerr.")]
Truncated = Annotated[str | None, _ends("A row is seen only in this window: columns or numbers; empty is open.")]
Counts = Annotated[str | None, _column("How many rows each one stands for.")]
Cluster = Annotated[str | None, _column("Rows with one label may be dependent.")]


@dataclass(frozen=True)
class DataOptions:
    file: Annotated[str, Argument(metavar="FILE", help="CSV, TSV, aligned text or xlsx; - for standard input.")]
    y: Annotated[str | None, _column("The response, by name or by number from 1.")] = None
    x: Predictors = None
    yerr: Annotated[str | None, _column("Known standard deviations of y, or one for all rows, as 0.5.")] = None
    ycov: Annotated[str | None, Option(metavar="FILE", help="The known covariance of y: N lines of N numbers.")] = None
    rescale: Annotated[bool, Option("--rescale", help="Take --yerr or --ycov as relative, with sigma the factor.")] = (
        False
    )
    xerr: Xerr = None
    censored: Annotated[str | None, _column("1 where the truth is above y, -1 below, 0 observed.")] = None
    between: Annotated[str | None, _ends("In place of --y: two columns between which the truth lies.")] = None
    truncated: Truncated = None
    counts: Counts = None
    cluster: Cluster = None

    def __post_init__(self) -> None:
        if self.rescale and self.yerr is None and self.ycov is None:
            raise DataError("--rescale makes --yerr relative, but there is no --yerr.")
        if self.between is not None and (self.y is not None or self.censored is not None):
            raise DataError("--between stands in place of --y and --censored. An empty end censors a row.")
        whole_number("The number of columns in --x", len(values.items(self.x)), 0, MAX_PARAMETERS)
        self.pairs()

    def pairs(self) -> dict[str, tuple[str | None, str | None]]:
        given = {"between": self.between, "truncated": self.truncated}
        return {role: ends_of(f"--{role}", text) for role, text in given.items() if text is not None}


def ends_of(option: str, text: str) -> tuple[str | None, str | None]:
    """low,high, with None for an end that is empty or infinite."""
    ends = [end.strip() for end in text.split(",")]
    if len(ends) != 2 or not any(ends):
        raise DataError(f"{option} needs low,high, as in entry,exit, or entry, for an open end; not {text!r}.")
    return None if ends[0] in ("", "-inf") else ends[0], None if ends[1] in ("", "inf", "+inf") else ends[1]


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


class Named(NamedTuple):
    """The columns that a model names for itself."""

    kinds: Mapping[str, str]
    """By spelling: "numbers", "labels", or "either"."""
    needs_y: bool = True


def read_dataset(data: DataOptions, form: FileOptions, named: Named, **more: str | None) -> Dataset:
    """Read the chosen columns, and tell the user what was skipped, dropped or assumed.

    `more` has other arguments that are a column, or one number for all rows.
    """
    pairs, amounts = data.pairs(), {"yerr": data.yerr, "xerr": data.xerr} | more
    columns = {"y": data.y, "censored": data.censored, "counts": data.counts, "cluster": data.cluster}
    given = [*amounts.items(), *((role, end) for role, ends in pairs.items() for end in ends)]
    either = [(role, text) for role, text in given if text is not None and not _CONSTANT.fullmatch(text)]
    singles = [*filter(None, columns.values()), *(text for _, text in either), *named.kinds]
    if named.needs_y and data.y is None and data.between is None and (singles or data.x):
        raise DataError("Say which column is the response, with --y.")

    from likelab.cli.reading import column_kinds
    from likelab.cli.reading.tables import Reader, read_columns
    from likelab.models.data import read_data

    by_kind: dict[str, Reader] = {"labels": column_kinds.labels, "either": column_kinds.numbers_or_labels}
    readers = {spelling: by_kind[kind] for spelling, kind in named.kinds.items() if kind in by_kind}
    readers |= {data.cluster: column_kinds.labels} if data.cluster else {}
    for ends in pairs.values():
        readers |= {
            end: column_kinds.end(edge) for end, edge in zip(ends, _OPEN_ENDS, strict=True) if end and end in singles
        }
    wanted = [*singles[:1], *(data.x or ()), *singles[1:]]
    table = read_columns(data.file, wanted, lists=set(data.x or ()) - set(singles), readers=readers, **vars(form))
    names, frame, notes = table.names, table.frame, list(table.notes)
    notes += [
        f"--{role.replace('_', '-')} {text} is column {names[text]!r}. For "
        f"{'a standard deviation' if role.endswith('err') else 'a limit'}, write {text}.0."
        for role, text in either
        if text.isdigit() and names[text] != text
    ]
    say(*notes)

    def meant(text: str | None) -> str | float | None:
        return None if text is None else float(text) if _CONSTANT.fullmatch(text) else names[text]

    arguments: dict[str, Any] = {role: names[spelling] for role, spelling in columns.items() if spelling}
    arguments |= {role: meant(text) for role, text in amounts.items()}
    arguments |= {role: tuple(map(meant, ends)) for role, ends in pairs.items()}
    arguments |= {} if wanted or not named.needs_y else {"y": frame.columns[0]}
    arguments |= {} if data.ycov is None else {"ycov": _covariance(data.ycov)}
    predictors = [names[part] for text in data.x or () for part in ([text] if text in names else text.split(","))]
    for name in predictors:
        if name == arguments.get("y") or predictors.count(name) > 1:
            raise DataError(f"The column {name!r} is given twice among --x and --y.")
    # The model knows its columns as they were typed, which may be by number or in another case.
    for spelling in named.kinds:
        frame[spelling] = frame[names[spelling]]
    dated = [name for name in dict.fromkeys([*predictors, *named.kinds]) if frame[name].dtype.kind == "M"]
    date_notes = read_data({"x": dated or None, "data": frame}, n=len(frame))[0].date_notes
    say(*date_notes)
    x = predictors if len(predictors) > 1 else next(iter(predictors), None)
    return Dataset(arguments | {"x": x, "data": frame, "rescale": data.rescale}, predictors, [*notes, *date_notes])


def _covariance(source: str) -> Any:
    import numpy as np

    from likelab.cli.reading.sources import read_bytes, text_lines

    lines = [line.replace(",", " ") for line in text_lines(read_bytes(source), "utf-8")]
    try:
        return np.loadtxt(lines, ndmin=2)
    except ValueError as error:
        raise DataError(
            f"--ycov needs N lines of N numbers, with commas or spaces between them and no names: {error}"
        ) from None
