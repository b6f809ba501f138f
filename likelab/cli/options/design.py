"""The options that say what a study's data sets share: their sizes and a range of x, or the rows of a file."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from likelab.cli import values
from likelab.cli.options.data import (
    Cluster,
    Counts,
    DataOptions,
    Dataset,
    FileOptions,
    Named,
    Predictors,
    Truncated,
    Xerr,
    ends_of,
    read_dataset,
)
from likelab.models.errors import DataError

MAX_STUDY_ROWS = 10_000_000


@dataclass(frozen=True)
class DesignOptions:
    n: Annotated[list[str] | None, Option(metavar="SIZES", help="The rows in a data set; a list sweeps it.")] = None
    x_range: Annotated[str | None, Option("--range", metavar="LOW,HIGH", help="x is evenly spaced over it.")] = None
    design: Annotated[str | None, Option(metavar="FILE", help="A table of the rows, in place of --n.")] = None
    x: Predictors = None
    yerr: Annotated[str | None, Option(metavar="SD", help="A known standard deviation, in place of sigma.")] = None
    xerr: Xerr = None
    censor_at: Annotated[str | None, Option(metavar="LIMIT", help="A draw above this is censored.")] = None
    truncated: Truncated = None
    counts: Counts = None
    cluster: Cluster = None

    def __post_init__(self) -> None:
        if self.design is not None and (self.n or self.x_range is not None):
            raise DataError("--design gives the rows and their x, so it goes with no --n and no --range.")
        if self.design is None and not self.sizes():
            raise DataError("Give the size of a data set with --n, or a table of its rows with --design.")

    def sizes(self) -> list[int]:
        return values.counts("--n", self.n, 1, MAX_STUDY_ROWS)

    def read(self, form: FileOptions, named: Named, by_name: bool) -> Dataset:
        """The arguments of `lk.study`. `by_name` is for a formula, which finds x in a table."""
        if self.design is not None:
            shared: Any = {
                name: getattr(self, name) for name in ("x", "yerr", "xerr", "truncated", "counts", "cluster")
            }
            return read_dataset(DataOptions(self.design, **shared), form, named, censor_at=self.censor_at)

        options = {"x": self.x, "counts": self.counts, "cluster": self.cluster} | vars(form)
        if given := [name for name, value in options.items() if value is not None and value is not False]:
            raise DataError(f"--{given[0].replace('_', '-')} applies to a file. Give one with --design.")
        if unknown := [name for name in named.kinds if name != "x" or self.x_range is None]:
            raise DataError(f"The model reads a column {unknown[0]!r}. Give its table with --design; --range makes x.")

        def number(name: str, text: str | None) -> float | None:
            return None if text is None else values.number(f"--{name.replace('_', '-')}", text)

        sizes = self.sizes()
        arguments: dict[str, Any] = {name: number(name, getattr(self, name)) for name in ("yerr", "xerr", "censor_at")}
        arguments["n"] = sizes if len(sizes) > 1 else sizes[0]
        if self.truncated is not None:
            arguments["truncated"] = tuple(number("truncated", end) for end in ends_of("--truncated", self.truncated))
        if self.x_range is None:
            return Dataset(arguments, [], [])
        ends = values.interval("--range", self.x_range)

        def spaced(size: int) -> Any:
            import numpy as np

            return {"x": np.linspace(*ends, size)} if by_name else np.linspace(*ends, size)

        return Dataset(arguments | {"x": spaced}, ["x"], [])
