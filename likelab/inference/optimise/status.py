"""Giving each search its status. One that did not end at a regular maximum is tested for each cause in turn."""

from typing import Any

import numpy as np

from likelab.inference.optimise import diagnosis, infinite_estimates, redundancy
from likelab.inference.optimise.diagnosis import BLURRED, FLAT, blurred
from likelab.inference.optimise.newton import STATIONARY, Optimum, magnitude, maximise
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.rounding import pull_back
from likelab.inference.optimise.whitening import diagonal_matrices, root_of
from likelab.inference.solution import Cause, Solution, lengths
from likelab.models.arrays import Floats, Ints, Mask, any_along, quietly
from likelab.models.problem import Problem

# As a share of a coordinate's size: past what the search leaves of the way to a corner, but short of the next row.
BESIDE_CORNER = 1e-7
# In standard errors.
AT_BOUND = 1e-7
# In units of the noise floor: the rounding of y, and the most that the rounding of the parameters can leave.
ROUNDED_Y, ROUNDED_PARAMETERS = 32, 1e9
# A search is on a level ridge if going on gains less than this, or it has gone this many times its start's size.
LEVEL_GAIN, RAN_OFF = 0.5, 1e6


@quietly
def conclude(objective: Objective, optimum: Optimum, start: Floats) -> Solution:
    """Give each search its status."""
    problem = objective.problem
    solution = regular_solution(problem, optimum)
    if (odd := is_odd(objective, optimum)).any():
        solution.put(odd, _Diagnosis(objective.take(odd), optimum.take(odd), start[odd]).run())
    return solution


def is_odd(objective: Objective, optimum: Optimum) -> Mask:
    """The searches that may not have ended at a regular maximum."""
    problem = objective.problem
    odd = ~optimum.converged | _at_bound(problem, optimum).any(axis=1) | redundancy.entangled(optimum)
    odd |= _perfect(objective, optimum) if problem.free_noise else blurred(optimum, BLURRED)
    return odd


def regular_solution(problem: Problem, optimum: Optimum, n: Any = None, redundant: Any = 0) -> Solution:
    """``n`` has each member's sample size, if that is not the problem's.

    A curve's errors are those of least squares, in which a ``redundant`` parameter uses up no degree of freedom.
    """
    error_root = optimum.root
    if problem.free_noise:
        n = np.reshape(problem.n if n is None else n, (-1, 1, 1))
        dof = n - (problem.n - problem.dof) + np.reshape(redundant, (-1, 1, 1))
        error_root = optimum.gauss_newton_root * np.sqrt(n / np.where(dof > 0, dof, np.nan))
    return Solution.regular(
        optimum.z, np.array(problem.to_parameters(optimum.z)), optimum.value, optimum.root, error_root
    )


def _at_bound(problem: Problem, optimum: Optimum) -> Mask:
    gap = np.minimum(optimum.z - problem.layout.low, problem.layout.high - optimum.z)
    return optimum.active | (optimum.converged[:, None] & (gap < AT_BOUND * lengths(optimum.root)))


def _perfect(objective: Objective, optimum: Optimum) -> Mask:
    """Curves whose residuals are only the rounding of y, or of the parameters."""
    noise = optimum.z[:, -1] / objective.noise_floor[objective.source]
    return np.isfinite(optimum.value) & ((noise <= ROUNDED_Y) | (blurred(optimum, 1.0) & (noise < ROUNDED_PARAMETERS)))


def singular(objective: Objective, optimum: Optimum) -> Mask:
    """The searches on their way to an infinite likelihood: a perfect fit, or a spike on a data point."""
    if objective.problem.least_squares:
        return _perfect(objective, optimum) & objective.problem.free_noise
    found = ~optimum.converged | blurred(optimum, BLURRED)
    if found.any():
        found[found] = any_along(diagnosis.degenerate_rows(objective.take(found), optimum.take(found)))
    return found


class _Diagnosis:
    """The tests for odd searches, in order. Each explains some, or fixes coordinates so that the rest can converge."""

    def __init__(self, objective: Objective, optimum: Optimum, start: Floats) -> None:
        self.objective, self.optimum, self.start = objective.fixing(np.zeros(start.shape, bool)), optimum, start
        self.problem = objective.problem
        self.cause = np.zeros(len(start), np.int8)
        self.named, self.infinite = np.zeros(start.shape, bool), np.zeros(start.shape)
        self.null = np.zeros(optimum.root.shape)
        self.closed = np.zeros(len(start), bool)
        self.spare = np.zeros(len(start), int)

    def run(self) -> Solution:
        for test, converged_too in (
            (self._singular, True),
            (self._not_finite, False),
            (self._pull_back, True),
            (self._on_bound, True),
            (self._redundant, True),
            (self._infinite, False),
            (self._vanishing, False),
            (self._rough, False),
            (self._redundant, False),
        ):
            wanted = ~self.closed if converged_too else self._unexplained()
            if wanted.any():
                test(np.flatnonzero(wanted))
        left = np.flatnonzero(self._unexplained())
        self._close(left, Cause.STALLED, ~self.objective.fixed[left])

        solution = regular_solution(self.problem, self.optimum, redundant=self.spare)
        solution.cause[:], solution.named[:], solution.null[:] = self.cause, self.named, self.null
        infinite = self.problem.infinite_parameters(self.optimum.z, self.infinite)
        solution.theta[:] = np.where(infinite == 0, solution.theta, infinite * np.inf)
        solution.named[:] |= infinite != 0
        solution.theta[self.cause == Cause.NOT_FINITE] = solution.loglik[self.cause == Cause.NOT_FINITE] = np.nan
        solution.theta[self.cause == Cause.NO_RESIDUALS, -1] = 0.0
        solution.loglik[np.isin(self.cause, (Cause.NO_RESIDUALS, Cause.DEGENERATE))] = np.inf
        return solution

    def _unexplained(self) -> Mask:
        return ~self.closed & ~self.optimum.converged

    def _mark(self, members: Ints, cause: Cause, named: Mask, null: Mask | None = None) -> None:
        self.cause[members], self.named[members] = cause, named
        # Undetermined directions stay as they are; an axis is added only where none passes through it yet.
        axes = (named if null is None else null) & ~self.null[members].any(axis=2)
        for member, wanted in zip(members, axes, strict=True):
            unused = np.flatnonzero(~self.null[member].any(axis=0))
            self.null[member, np.flatnonzero(wanted)[: len(unused)], unused[: wanted.sum()]] = 1.0

    def _close(self, members: Ints, cause: Cause, named: Mask) -> None:
        """End the diagnosis with no errors at all."""
        self.cause[members], self.named[members], self.closed[members] = cause, named, True
        self.optimum.root[members] = self.optimum.gauss_newton_root[members] = np.nan

    def _fix(self, members: Ints, fixed: Mask, at: Floats) -> None:
        """Fix more coordinates, and fit the rest again."""
        self.objective.fixed[members] |= fixed
        self.optimum.put(members, maximise(self.objective.take(members), at))

    def _singular(self, members: Ints) -> None:
        members = members[singular(self.objective.take(members), self.optimum.take(members))]
        if self.problem.free_noise:
            self._close(members, Cause.NO_RESIDUALS, np.eye(self.problem.size, dtype=bool)[-1])
        elif len(members):
            objective, optimum = self.objective.take(members), self.optimum.take(members)
            rows = diagnosis.degenerate_rows(objective, optimum)
            named = diagnosis.degenerate_parameters(objective, optimum.z, self.start[members], rows)
            self._close(members, Cause.DEGENERATE, named)

    def _not_finite(self, members: Ints) -> None:
        members = members[self.optimum.value[members] == -np.inf]
        self._close(members, Cause.NOT_FINITE, ~self.objective.fixed[members])

    def _pull_back(self, members: Ints) -> None:
        optimum = self.optimum.take(members)
        pull_back(self.objective.take(members), optimum, self.start[members])
        self.optimum.put(members, optimum)

    def _on_bound(self, members: Ints) -> None:
        optimum, layout = self.optimum.take(members), self.problem.layout
        stopped = _at_bound(self.problem, optimum)
        hit = stopped.any(axis=1)
        if not hit.any():
            return
        members, stopped, z = members[hit], stopped[hit], optimum.z[hit]
        exact = np.where(stopped, np.where(z - layout.low < layout.high - z, layout.low, layout.high), z)
        # Where the derivatives are not finite on the bound itself, stay a hair inside it.
        there = self.objective.take(members).local(exact, diagonal_matrices(magnitude(z)))
        usable = there.value > optimum.value[hit] - FLAT
        self._fix(members, stopped, np.where(usable[:, None], exact, z))
        self._mark(members, Cause.ON_BOUND, stopped)

    def _redundant(self, members: Ints) -> None:
        members = members[(~self.optimum.converged | redundancy.entangled(self.optimum))[members]]
        if len(members) and not self.problem.least_squares:
            # An edge of the support can determine what the derivatives do not, as for the ends of a uniform.
            objective = self.objective.take(members)
            members = members[~diagnosis.on_cliff(objective, self.optimum.z[members], self.start[members])]
        if not len(members):
            return
        found = redundancy.redundancy(self.objective.take(members), self.optimum.z[members], self.start[members])
        hit = found.spare.any(axis=1)
        if not hit.any():
            return
        members, found = members[hit], redundancy.Redundancy(found.involved[hit], found.spare[hit])
        unreduced, before = self.objective.take(members), self.optimum.take(members)
        # Fixing the spare ones where the user put them gives the least surprising of the equal answers.
        self._fix(members, found.spare, np.where(found.involved, self.start[members], before.z))
        worse = ~(self.optimum.value[members] > before.value - FLAT) | ~self.optimum.converged[members]
        if worse.any():
            self._fix(members[worse], found.spare[worse], before.z[worse])
        on_bound = self.named[members] & (self.cause[members] != Cause.OK)[:, None]
        self.null[members] = redundancy.null_directions(unreduced, self.optimum.z[members], found)
        self._mark(members, Cause.UNIDENTIFIED, found.involved, found.involved | on_bound)
        self.spare[members] += found.spare.sum(axis=1)

    def _infinite(self, members: Ints) -> None:
        far = infinite_estimates.flat_profiles(
            self.objective.take(members), self.optimum.take(members), self.start[members]
        )
        if (higher := far.gain > FLAT).any():
            beyond = maximise(self.objective.take(members[higher]), far.highest[higher], steps=100)
            reached = beyond.converged & ~beyond.active.any(axis=1)
            reached &= ~diagnosis.doubtful(self.objective.take(members[higher]), beyond, far.highest[higher])
            self.optimum.put(members[higher][reached], beyond.take(reached))
        travelled = any_along(np.abs(self.optimum.z) > RAN_OFF * magnitude(self.start))[members]
        hit = far.level.any(axis=(1, 2)) & ~self.optimum.converged[members] & ((far.gain < LEVEL_GAIN) | travelled)
        if not hit.any():
            return
        members, level = members[hit], far.level[hit]
        moved = far.moved[hit] | ~infinite_estimates.borne_out(self.objective.take(members), self.optimum.take(members))
        direction = level[:, 1] * 1.0 - level[:, 0]
        endless = np.isinf(np.where(direction > 0, self.problem.layout.high, self.problem.layout.low)) & (
            direction != 0
        )
        for cause, named in (
            (Cause.UNIDENTIFIED, any_along(level)),
            (Cause.ON_BOUND, direction != 0),
            (Cause.INFINITE, endless),
        ):
            some = any_along(named)
            self._mark(members[some], cause, named[some], (moved | level.any(axis=1))[some])
        self.infinite[members], self.closed[members] = direction * endless, True
        # The other errors are limits, which only a search that had all but stopped has reached.
        unfinished = members[~(self.optimum.decrement[members] < STATIONARY)]
        self.optimum.root[unfinished] = self.optimum.gauss_newton_root[unfinished] = np.nan

    def _vanishing(self, members: Ints) -> None:
        objective, optimum = self.objective.take(members), self.optimum.take(members)
        gone = infinite_estimates.vanishing(objective, optimum, self.start[members])
        if (hit := gone.any(axis=1)).any():
            null = (gone | ~infinite_estimates.borne_out(objective, optimum))[hit]
            self._fix(members[hit], null, optimum.z[hit])
            self._mark(members[hit], Cause.VANISHING, gone[hit], null)
            unfinished = ~self.optimum.converged[members[hit]]
            self._close(members[hit][unfinished], Cause.VANISHING, gone[hit][unfinished])

    def _rough(self, members: Ints) -> None:
        objective, start = self.objective.take(members), self.start[members]
        self.optimum.z[members], self.optimum.value[members] = diagnosis.polished(
            objective, self.optimum.z[members], start
        )
        smooth = maximise(objective, self.optimum.z[members], steps=20)
        smooth.converged[:] &= ~smooth.active.any(axis=1) & ~diagnosis.doubtful(objective, smooth, start)
        self.optimum.put(members[smooth.converged], smooth.take(smooth.converged))
        self._singular(members)
        if not len(members := members[self._unexplained()[members]]):
            return
        shape = diagnosis.corners(self.objective.take(members), self.optimum.z[members], self.start[members])
        sharp = (shape.kinked | shape.cliff) & ~shape.rising.any(axis=1, keepdims=True)
        for cause, hit in ((Cause.KINK, ~shape.cliff.any(axis=1)), (Cause.ON_EDGE, shape.cliff.any(axis=1))):
            if (hit := hit & sharp.any(axis=1)).any():
                self._fix(members[hit], sharp[hit], self.optimum.z[members[hit]])
                self._mark(members[hit], cause, sharp[hit])
        self._free_corners(members[self.cause[members] == Cause.KINK])

    def _free_corners(self, members: Ints) -> None:
        """The other errors must allow for a corner that moves, as they do when the maximum is just beside it."""
        objective, kinked, z = self.objective.take(members), self.named[members], self.optimum.z[members]
        unit = magnitude(z, self.start[members])
        basis = diagonal_matrices(unit)
        for side in (1, -1) if len(members) else ():
            beside = objective.local(z + side * BESIDE_CORNER * unit * kinked, basis)
            root = root_of(basis, beside.gauss_newton, ~objective.fixed | kinked)
            growth = np.log(magnitude(lengths(root)) / magnitude(lengths(self.optimum.root[members])))
            wider = np.isfinite(root).all(axis=(1, 2)) & (np.sum(growth, axis=1, where=~kinked) > 0)
            self.optimum.root[members[wider]] = self.optimum.gauss_newton_root[members[wider]] = root[wider]
