"""``Fits``: the labelled result of a batch."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from likelab.inference.display import Summary, counted
from likelab.inference.results import STDERR_METHODS, Fit
from likelab.inference.runtime.progress import progress
from likelab.models.errors import DataError
from likelab.models.kinds.base import BaseModel


class TooFew(DataError):
    """A data set has too few rows, or too few distinct ones, to be fitted."""


@dataclass(frozen=True, eq=False, repr=False)
class Fits:
    """Many fits of one model. Each table has a row for each data set."""

    model: BaseModel
    estimate: pd.DataFrame
    """The parameters, and then the quantities of ``model.derive``."""
    stderr: pd.DataFrame
    stderr_method: str
    loglik: pd.Series
    status: pd.Series
    chi2: pd.Series
    """The misfit against known noise. NaN where the noise is estimated."""
    n: pd.Series
    missing: pd.Series
    """How many rows were left out."""
    _parameters: int
    _refit: Callable[[int], Fit]

    @property
    def quantities(self) -> pd.DataFrame:
        return self.estimate.iloc[:, self._parameters :]

    def __len__(self) -> int:
        return len(self.status)

    def fit(self, label: Hashable) -> Fit:
        """The ``Fit`` of one data set, for its message and for the routes that take a single fit."""
        if len(places := np.flatnonzero(self.status.index == label)) != 1:
            raise DataError(f"{len(places)} data sets are labelled {label!r}.")
        return self.fit_at(int(places[0]))

    def fit_at(self, place: int) -> Fit:
        fit, before = self._refit(place), self.loglik.iloc[place]
        # A stack of data sets is too large to copy.
        if not np.isclose(fit.loglik, before, rtol=1e-6, atol=1e-2, equal_nan=True) and self.status.iloc[place] == "ok":
            raise DataError("The array y has been changed since fit_many read it. Fit it again.")
        return fit

    def each(self, table_of: Callable[[Fit], pd.DataFrame]) -> pd.DataFrame:
        """The table of each data set's own fit, under its label. One with too few rows gets NaN."""
        tables: list[pd.DataFrame | None] = []
        with progress("Each data set", len(self)) as advance:
            for place in range(len(self)):
                try:
                    tables.append(table_of(self.fit_at(place)))
                except TooFew:
                    tables.append(None)
                advance(1)
        like = next((table for table in tables if table is not None), None)
        if like is None:
            raise DataError("No data set has enough rows to be fitted.")
        filled = [like.iloc[:0].reindex(like.index) if table is None else table for table in tables]
        return pd.concat(filled, keys=self.status.index, names=[self.status.index.name or "data set", "name"])

    def _summary(self) -> Summary:
        good = self.status == "ok"
        estimate, stderr = self.estimate[good], self.stderr[good]
        parts: list[pd.DataFrame | str] = [
            pd.DataFrame({"mean": estimate.mean(), "sd": estimate.std(), "mean_stderr": stderr.mean()}),
            f"stderr: {STDERR_METHODS[self.stderr_method]}",
            f"status: {counted(self.status)}; the table has those that are ok",
        ]
        if self.missing.any():
            parts.append(
                f"missing: {self.missing.sum():,} rows were left out, in {(self.missing > 0).sum():,} data sets"
            )
        return Summary(f"{len(self):,} fits of {self.model!r}", parts)

    def __repr__(self) -> str:
        return self._summary().text()

    def _repr_html_(self) -> str:
        return self._summary().html()
