"""A fit's mean at new predictors, with its gradient in the coordinates."""

from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from likelab.inference.fitted import Fitted
from likelab.inference.optimise.constraints import Targets
from likelab.inference.resampling.replicates import mean_of
from likelab.inference.runtime.batching import kernel
from likelab.models.arrays import Array, Floats, Ints, quietly
from likelab.models.design import Predictors
from likelab.models.errors import ModelError
from likelab.models.problem import Problem
from likelab.models.terms.derivatives import along
from likelab.models.terms.protocol import Term

CHECKED_ROWS = 16


def _mean_at(term: Term, z: Array, argument: tuple[Any, Array]) -> Array:
    """The term is that of one row. The argument is another row's predictors, and which of its responses is wanted."""
    row, response = argument
    return term.at(jax.tree.map(lambda value: value[None], row)).mean(z)[response]


def _linear_mean(z: Array, row: tuple[Array, Array]) -> Array:
    return row[0] @ z + row[1]


@kernel
def _fitted_means(term: Term, z: Array) -> tuple[Array, Array]:
    return along(term.mean, z, np.eye(z.size))


def rows_of(x: Predictors, rows: Any) -> Predictors:
    return jax.tree.map(lambda column: column[rows], x)


def length_of(x: Predictors) -> int:
    return len(jax.tree.leaves(x)[0]) if x is not None else 1


def _agree(again: Floats, fitted_means: Floats, rows: Ints, tolerance: float = 1e-6) -> bool:
    slack = tolerance * np.ptp(fitted_means) + 1e-9 * np.abs(fitted_means).max()
    return bool((np.abs(again - fitted_means[rows]) <= slack).all())


class MeanCurve:
    def __init__(self, fitted: Fitted, part: str | None = None) -> None:
        design, self.z = fitted.problem.design.only(part), fitted.solution.z
        self.problem = fitted.problem.on(design) if design.parts else fitted.problem
        self._function: Partial | None = None
        self._takes_any_rows = False
        if not self.problem.mean_basis:
            try:
                means = mean_of(self.problem, self.z[0])
            except NotImplementedError:
                means = np.array(np.nan)
            if np.isnan(means).all():
                raise ModelError(
                    "This model's distribution has no mean, so there is no curve to give. "
                    "Derive its median or another quantity, and use lk.intervals."
                )
            self._function = self._row_by_row(means)
            self._takes_any_rows = self._function is None and self._same_on_fewer_rows(means)

    def on(self, x: Predictors) -> Problem:
        return self.problem.on(self.problem.design.at(x))

    def _arguments(self, x: Predictors) -> tuple[Any, Ints]:
        """Those of ``_mean_at``, for each observation of these rows."""
        rows, responses = np.divmod(np.arange(length_of(x) * self.problem.design.width), self.problem.design.width)
        moved = self.on(x)
        return rows_of(moved.model.inputs(moved.design, moved.basis, moved.baseline), rows), responses

    @quietly
    def _row_by_row(self, fitted_means: Floats) -> Partial | None:
        """The mean as a function of one row, if that gives the fitted means again."""
        x, rows = self.problem.design.x, np.linspace(0, self.problem.design.rows - 1, CHECKED_ROWS).astype(int)
        if x is None:
            return None
        try:
            function = Partial(_mean_at, self.on(rows_of(x, slice(1))).term)
        except (ModelError, NotImplementedError):
            return None
        observations = self.problem.design.observations_of(rows)
        again = Targets(function, self._arguments(rows_of(x, rows))).linearised(
            np.repeat(self.z, len(observations), axis=0)
        )[0]
        return function if _agree(again, fitted_means, observations) else None

    def _same_on_fewer_rows(self, fitted_means: Floats) -> bool:
        """For a function that must be traced afresh for each x, or cannot take one row: whether rows stand alone.

        They keep their order, which an ODE solver needs. Ending sooner moves its steps, so that test is looser.
        """
        x, rows = self.problem.design.x, np.arange(self.problem.design.rows)
        dropped = len(rows) // 3 + 1
        try:
            return x is not None and all(
                _agree(
                    mean_of(self.on(rows_of(x, kept)), self.z[0]),
                    fitted_means,
                    self.problem.design.observations_of(kept),
                    tolerance,
                )
                for kept, tolerance in ((rows[dropped:], 1e-6), (rows[:-dropped], 3e-3))
            )
        except ModelError:
            return False

    def targets(self, x: Predictors) -> Targets | None:
        """The mean at each x as a function of the coordinates, where there is one."""
        if self.problem.mean_basis:
            mean, gradient = self.at(x)
            return Targets(Partial(_linear_mean), (gradient, mean - gradient @ self.z[0]))
        return None if self._function is None else Targets(self._function, self._arguments(x))

    def is_fitted_design(self, x: Predictors) -> bool:
        return all(map(np.array_equal, jax.tree.leaves(x), jax.tree.leaves(self.problem.design.x)))

    @quietly
    def at(self, x: Predictors) -> tuple[Floats, Floats]:
        """The M means, and their M x P gradients."""
        count, basis = length_of(x) * self.problem.design.width, self.problem.mean_basis
        if basis:
            gradient = np.zeros((count, self.problem.size))
            gradient[:, : len(basis.free)] = basis.columns(x, count).T
            return gradient @ self.z[0] + self.on(x).baseline, gradient
        if targets := self.targets(x):
            return targets.linearised(np.broadcast_to(self.z, (count, self.problem.size)))
        if not (self._takes_any_rows or self.is_fitted_design(x)):
            raise ModelError(
                "The model cannot be evaluated at new x: one row's mean depends on the others (as with x.mean(), "
                "cumsum or a captured column), or a value that it captured has changed since the fit. Write constants "
                "into the function, and pass other columns as part of x."
            )
        problem = self.on(x) if self._takes_any_rows else self.problem
        mean, gradient = (part[0] for part in _fitted_means(problem.term, self.z))
        return (
            (mean[:1], gradient[:1])
            if x is None and np.ptp(mean) == 0 and not problem.design.responses
            else (mean, gradient)
        )
