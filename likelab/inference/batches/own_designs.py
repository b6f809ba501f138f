"""A batch whose data sets each have their own predictors, errors, censoring and length."""

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from likelab.inference.batches.fits import TooFew
from likelab.inference.batches.one_design import Results, column_names, fitted_by, results_of
from likelab.inference.estimation import route_for
from likelab.inference.fitted import Fitted
from likelab.inference.fitting import level_of
from likelab.inference.optimise.compiled_loop import FEWEST_MEMBERS
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.search import plain_maxima
from likelab.inference.optimise.structure import structure
from likelab.inference.resampling.replicates import task_size
from likelab.inference.results import Fit
from likelab.inference.runtime.batching import in_parallel
from likelab.inference.solution import STATUSES
from likelab.models.arrays import Ints, quietly
from likelab.models.design import Design
from likelab.models.errors import DataError, ModelError
from likelab.models.kinds.base import BaseModel
from likelab.models.problem import Problem
from likelab.models.response import Response
from likelab.models.stacks import Stack

# Data sets are padded to the longest one's length, or to that over a power of this, so that few kernels are compiled.
PADDING = 4


@dataclass(frozen=True, eq=False)
class OwnDesigns:
    """Short data sets are padded with rows of weight 0, where the model is shown to treat each row on its own."""

    model: BaseModel
    stack: Stack
    method: str

    @functools.cached_property
    def _firsts(self) -> Ints:
        return np.cumsum(self.stack.lengths) - self.stack.lengths

    def _rows(self, places: Any, length: int) -> Ints:
        """Those of each data set, with its last repeated up to the length."""
        last = self.stack.lengths[places, None] - 1
        return self._firsts[places, None] + np.minimum(np.arange(length), last)

    def _data_set(self, rows: Ints, kept: int) -> tuple[Design, Response]:
        whole = self.stack.design
        counts: Any = (np.arange(len(rows)) < kept) * (1.0 if whole.counts is None else whole.counts[rows])
        padded = self.pads and not self.problem.linear and np.ptp(self.stack.lengths) > 0
        design = dataclasses.replace(whole.take(rows), counts=counts if padded or whole.counts is not None else None)
        if design.cluster is not None:
            design = dataclasses.replace(design, cluster=np.unique(design.cluster, return_inverse=True)[1])
        return design, self.stack.y[None, whole.observations_of(rows)]

    @functools.cached_property
    def problem(self) -> Problem:
        """That of the longest data set, which names the parameters."""
        rows = self._rows(np.argmax(self.stack.lengths), self.stack.lengths.max())
        return Problem.bind(self.model, self.stack.design.take(rows))

    @functools.cached_property
    @quietly
    def pads(self) -> bool:
        """Whether half of the rows, shuffled and repeated, keep the log-likelihoods that they had among the others."""
        problem, rng = self.problem, np.random.default_rng(0)
        if problem.linear:
            return True
        if problem.term.units != problem.design.rows or problem.term.sequential or problem.design.cluster is not None:
            return False
        y = self.stack.y[
            None, self.stack.design.observations_of(self._rows(np.argmax(self.stack.lengths), problem.design.rows))
        ]
        z = problem.starts(y)
        z = z + 1e-3 * rng.uniform(0.5, 1, z.shape) * np.where(z, -z, 1)
        some = rng.integers(-(-problem.design.rows // 2), size=problem.design.rows)
        try:
            other = Objective.of(problem.on(problem.design.take(some)), y[:, problem.design.observations_of(some)])
            whole, part = Objective.of(problem, y).rows(z)[0, some], other.rows(z)[0]
        except (DataError, ModelError):
            return False
        return bool(np.isfinite(whole).any() and np.allclose(whole, part, rtol=1e-9, atol=1e-12, equal_nan=True))

    @functools.cached_property
    def _padded_lengths(self) -> Ints:
        lengths = self.stack.lengths
        if not self.pads:
            return lengths
        steps = np.floor(np.log(lengths.max() / np.maximum(lengths, 1)) / np.log(PADDING))
        return np.maximum(np.ceil(lengths.max() / PADDING**steps).astype(int), lengths)

    def fit(self, place: int) -> Fit:
        kept, name = int(self.stack.lengths[place]), self.stack.index[place]
        if not kept:
            raise TooFew(f"Data set {name!r} has no rows left.")
        # The closed form compiles nothing, and so gains nothing from padding.
        design, y = self._data_set(
            self._rows(place, kept if self.problem.linear else self._padded_lengths[place]), kept
        )
        problem = Problem.bind(self.model, design, level_of(y))
        try:
            route_for(problem, self.method)
        except DataError as error:
            raise TooFew(f"Data set {name!r}: {error}") from error
        try:
            return Fit(fitted_by(problem, y, self.method))
        except DataError as error:
            raise DataError(f"Data set {name!r}: {error}") from error

    def _singly(self, place: int) -> Results:
        try:
            fit = self.fit(place)
        except TooFew:
            nothing, status = (
                np.full((1, len(column_names(self.problem))), np.nan),
                np.array([STATUSES.index("unidentified")]),
            )
            return Results(np.array([place]), nothing, nothing, nothing[:, 0], status, nothing[:, 0])
        return results_of(np.array([place]), fit.fitted, fit.n, fit.problem.design.log_errors)

    def _by_x(self, rows: Ints) -> Ints:
        columns = list(self.stack.design.columns.values())
        return rows[np.argsort(columns[0][rows])] if columns else rows

    def _in_order(self, rows: Ints) -> Ints:
        """The rows by their first predictor, along which the search looks for a pattern. Padding stays last."""
        if not (columns := self.stack.design.columns):
            return rows
        x = next(iter(columns.values()))[rows]
        if (x[:, 1:] >= x[:, :-1]).all():
            return rows
        x[:, 1:][rows[:, 1:] == rows[:, :-1]] = np.inf
        return np.take_along_axis(rows, np.argsort(x, axis=1, kind="stable"), axis=1)

    def _together(self, problem: Problem, places: Ints) -> Results:
        """Those of these data sets that end at a plain maximum, from one run of the compiled loop."""
        whole, rows = self.stack.design, self._in_order(self._rows(places, problem.design.n))
        weights = (np.arange(problem.design.n) < self.stack.lengths[places, None]) * 1.0
        if whole.counts is not None:
            weights *= whole.counts[rows]
        own = jax.tree.map(lambda values: values[rows], (whole.x, whole.yerr))
        y = dataclasses.replace(self.stack.y[rows], weights=weights, design=own)
        solution, plain = plain_maxima(problem, y)
        fitted, n = Fitted(problem, y, solution, "autodiff").take(plain), y.count(0)[plain]
        return results_of(places[plain], fitted, n, fitted.response.log_errors(0.0))

    def _shared_problem(self, places: Ints) -> Problem | None:
        """One whose term takes any of these data sets' rows, if they are enough to repay its compilation."""
        design = self.stack.design
        simple = all(part is None for part in (design.xerr, design.window, design.cluster, design.formula))
        # The search orders the residuals along each predictor as the shared design has them, so a curve may have one.
        simple &= len(design.columns) <= 1 or self.problem.linear or structure(self.problem.term).unimodal
        if (
            len(places) < FEWEST_MEMBERS
            or not (simple and self.pads)
            or design.responses
            or self.method not in ("auto", "autodiff")
        ):
            return None
        (design, y), (other, other_y) = (
            self._data_set(self._by_x(self._rows(place, self._padded_lengths[place])), 1) for place in places[[0, -1]]
        )
        problem, second = (
            Problem(self.model, dataclasses.replace(own, counts=None), self.problem.parameters, None)
            for own in (design, other)
        )
        # A function may hold its x as a constant, as one does that calls NumPy on it.
        z = problem.starts(y) * 0.999 + 1e-3 * (problem.layout.start == 0)
        moved = Objective.of(
            problem, dataclasses.replace(other_y, design=jax.tree.map(lambda v: v[None], (other.x, other.yerr)))
        )
        return (
            problem
            if np.allclose(moved.rows(z), Objective.of(second, other_y).rows(z), rtol=1e-9, equal_nan=True)
            else None
        )

    def results(self) -> Iterator[Results]:
        left, enough = np.ones(len(self.stack.lengths), bool), self.stack.lengths > self.problem.size
        for length in np.unique(self._padded_lengths[enough]):
            places = np.flatnonzero(enough & (self._padded_lengths == length))
            if problem := self._shared_problem(places):
                size = task_size(problem, "autodiff", len(places))
                blocks = [places[begin : begin + size] for begin in range(0, len(places), size)]
                for found in in_parallel(functools.partial(self._together, problem), blocks):
                    left[found.places] = False
                    yield found
        yield from map(self._singly, np.flatnonzero(left).tolist())
