"""What a study keeps of each batch of replicates, and the summary with Monte Carlo errors that it makes of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from likelab.inference.bayes.credible import credible_covers
from likelab.inference.confidence.coverage import covers
from likelab.inference.fitted import Fitted, with_quantities
from likelab.inference.solution import MAXIMA, STATUSES
from likelab.models.arrays import Floats, Ints, Mask, quietly
from likelab.models.errors import ModelError
from likelab.models.parameters import labels_of, quoted

USABLE = np.isin(np.arange(64), MAXIMA)


class Batch(NamedTuple):
    """B replicates. Each array has them on its last axis, after the K rows."""

    estimates: Floats
    stderrs: Floats
    covered: dict[str, Mask]
    status: Ints
    used: Mask
    rivals: dict[str, Floats]
    rejected: Mask
    """With no rows where there are no tests."""
    rivals_covered: dict[str, Floats]
    """1 or 0, and NaN where the rival gave no interval."""


@dataclass(frozen=True, eq=False)
class Analysis:
    """Turns refits into a ``Batch``, where they were made: on a thread, or on another machine."""

    truth: Floats
    near: Floats | None
    methods: tuple[str, ...]
    level: float
    seed: int
    estimators: Mapping[str, Callable[..., Any]]
    nulls: Floats | None = None
    """For each row, the value to test, or NaN."""
    priors: Mapping[str, Any] | None = None

    def _covers(self, fitted: Fitted, method: str) -> Mask:
        if method == "posterior":
            return credible_covers(fitted, self.truth, self.priors, self.level, self.seed)
        return covers(fitted, self.truth, self.near, self.level, method, self.seed)

    def __call__(self, fitted: Fitted) -> Batch:
        covered = {method: self._covers(fitted, method).T for method in self.methods}
        rivals, rivals_covered = {}, {}
        for name, estimator in self.estimators.items():
            values, lower, upper = _rival(name, estimator, fitted)
            held = np.where(np.isnan(lower) & np.isnan(upper), np.nan, (lower <= self.truth) & (self.truth <= upper))
            rivals[name], rivals_covered[name] = values.T, held.T
        solution, rejected = fitted.solution, np.zeros((0, len(fitted.y)), bool)
        if self.nulls is not None:
            kept = covers(fitted, self.nulls, None, self.level, "auto", self.seed, testing=True)
            # Without a maximum there is no test, and so no rejection.
            tested = np.isfinite(solution.loglik) & (solution.status != STATUSES.index("not-converged"))
            rejected = ~kept.T & tested & ~np.isnan(self.nulls)[:, None]
        usable = USABLE[solution.cause]
        return Batch(
            fitted.values.T, fitted.errors().T, covered, solution.status, usable, rivals, rejected, rivals_covered
        )


def _rival(name: str, estimator: Callable[..., Any], fitted: Fitted) -> Floats:
    """A rival's estimates, lower ends and upper ends, 3 x B x K: NaN where it gives none or fails numerically.

    The estimates of quantities follow from those of its parameters.
    """
    problem, size = fitted.problem, fitted.problem.size
    rows, values = {label: k for k, label in enumerate(problem.names)}, np.full(fitted.values.shape, np.nan)
    ends = np.full((2, *values.shape), np.nan)
    for replicate, y in enumerate(fitted.y):
        try:
            given = estimator(*problem.design.as_given(y))
        except (ArithmeticError, RuntimeError, np.linalg.LinAlgError):
            continue
        if isinstance(given, pd.DataFrame) and {"estimate", "lower", "upper"} <= set(given):
            given = dict(zip(given.index, given[["estimate", "lower", "upper"]].to_numpy(), strict=True))
        if not hasattr(given, "items"):
            raise ModelError(f"The estimator '{name}' must return its estimates by name, not {given!r}.")
        for key, value in given.items():
            try:
                value = np.asarray(value, dtype=float)
            except (TypeError, ValueError) as error:
                raise ModelError(f"The estimator '{name}' must return numbers; its '{key}' is {value!r}.") from error
            labels = labels_of(key, value.shape) if key not in rows else [key]
            if not set(labels) <= rows.keys():
                raise ModelError(f"The estimator '{name}' returned '{key}', but the model has {quoted(rows)}.")
            if key in rows and value.shape == (3,):
                value, ends[:, replicate, rows[key]] = value[0], value[1:]
            if value.size != len(labels):
                raise ModelError(
                    f"The estimator '{name}' returned {value.size} values for '{key}', not one. "
                    "With an interval, return (estimate, lower, upper)."
                )
            values[replicate, rows[labels[0]] : rows[labels[-1]] + 1] = np.ravel(value)
    return np.array([np.where(np.isnan(values), with_quantities(problem, values[:, :size]), values), *ends])


class Sums:
    """Running power sums of K rows, taken about their first values so that no digits cancel."""

    def __init__(self) -> None:
        self._origin: Any = None
        self._unit: Any = None
        self._powers: Any = 0.0

    @quietly
    def add(self, values: Floats, used: Mask | bool = True) -> None:
        good = np.isfinite(values) & used
        if self._origin is None:
            self._origin = np.array(
                [np.median(row[keep][:99]) if keep.any() else 0.0 for row, keep in zip(values, good, strict=True)]
            )
            reach = np.where(good, np.abs(values - self._origin[:, None]), 0.0).max(axis=1)
            self._unit = np.where(reach > 0, reach, 1.0)
        first = (values - self._origin[:, None]) / self._unit[:, None]
        first[~good] = 0.0
        second = first * first
        self._powers += np.array(
            [
                np.count_nonzero(good, axis=1),
                first.sum(axis=1),
                second.sum(axis=1),
                np.vecdot(second, first),
                np.vecdot(second, second),
            ]
        )

    @quietly
    def figures(self, truth: Floats) -> dict[str, Floats]:
        """With the Monte Carlo errors of Morris, White and Crowther (2019), but with no normality assumed."""
        count, unit = self._powers[0], self._unit
        m1, m2, m3, m4 = self._powers[1:] / count
        variance = np.maximum(m2 - m1**2, 0)
        third, fourth = m3 - 3 * m1 * m2 + 2 * m1**3, m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4
        bias, sd = m1 + (self._origin - truth) / unit, np.sqrt(variance * count / (count - 1))
        rmse = np.sqrt(variance + bias**2)
        spread_of_squares = np.maximum(fourth - variance**2 + 4 * bias * third + 4 * bias**2 * variance, 0)
        mcse = unit * sd / np.sqrt(count)
        return {
            "mean": self._origin + unit * m1,
            "mean_mcse": mcse,
            "bias": unit * bias,
            "bias_mcse": np.where(np.isnan(truth), np.nan, mcse),
            "sd": unit * sd,
            "sd_mcse": unit * np.sqrt(np.maximum(fourth - variance**2, 0) / count) / (2 * sd),
            "rmse": unit * rmse,
            "rmse_mcse": unit * np.sqrt(spread_of_squares / count) / (2 * rmse),
            "n_used": count.astype(int),
        }


class Tally:
    """The summary of one design, built up batch by batch."""

    def __init__(self, analysis: Analysis, names: list[str]) -> None:
        self.analysis, self.names, self.count = analysis, names, 0
        self.estimates, self.stderrs = Sums(), Sums()
        self.rivals = {name: Sums() for name in analysis.estimators}
        self.covered: dict[str, Any] = dict.fromkeys(analysis.methods, 0)
        self.rejected: Any = 0
        self.rivals_covered = {name: np.full(len(names), np.nan) for name in analysis.estimators}

    def add(self, batch: Batch) -> None:
        self.count += len(batch.status)
        self.estimates.add(batch.estimates, batch.used)
        self.stderrs.add(batch.stderrs, batch.used)
        for method, covered in batch.covered.items():
            self.covered[method] += covered.sum(axis=1)
        self.rejected += batch.rejected.sum(axis=1)
        for name, values in batch.rivals.items():
            self.rivals[name].add(values)
            held = np.column_stack([self.rivals_covered[name], batch.rivals_covered[name]])
            self.rivals_covered[name] = np.where(np.isnan(held).all(axis=1), np.nan, np.nansum(held, axis=1))

    def summary(self) -> pd.DataFrame:
        truth = self.analysis.truth
        errors = self.stderrs.figures(truth)
        columns = {"truth": truth} | self.estimates.figures(truth)
        columns |= {"mean_stderr": errors["mean"], "mean_stderr_mcse": errors["mean_mcse"]}
        for method, hits in self.covered.items():
            columns |= self._shares(f"coverage_{method}", hits, truth)
        if (nulls := self.analysis.nulls) is not None:
            columns |= {"null": nulls} | self._shares("rejection", self.rejected, nulls)
        columns["n_used"] = columns.pop("n_used")
        return pd.DataFrame(columns, self.names)

    def _shares(self, name: str, hits: Ints | Floats, values: Floats) -> dict[str, Floats]:
        share = np.where(np.isnan(values), np.nan, hits / self.count)
        return {name: share, f"{name}_mcse": np.sqrt(share * (1 - share) / self.count)}

    def rival_summary(self, name: str) -> pd.DataFrame:
        table = pd.DataFrame(
            {"truth": self.analysis.truth} | self.rivals[name].figures(self.analysis.truth), self.names
        )
        if not np.isnan(hits := self.rivals_covered[name]).all():
            table = table.assign(**self._shares("coverage", hits, self.analysis.truth))
        return table[table["n_used"] > 0] if table["n_used"].any() else table
