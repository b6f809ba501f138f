"""The autodiff route: from the user's start to a maximum, or to the reason why there is none.

It never looks at a closed form. Most searches end in the first climb; the rest are restarted, then examined.
"""

from typing import Any

import numpy as np

from likelab.inference import diagnosis
from likelab.inference.diagnosis import FLAT
from likelab.inference.objective import Objective
from likelab.inference.restarts import restart
from likelab.inference.solution import Cause, Solution, lengths
from likelab.inference.solver import Summit, climb, magnitude
from likelab.inference.sprint import sprint, suits
from likelab.inference.whitening import diagonal_matrices
from likelab.models.arrays import EPS, Floats, Ints, Mask, quietly
from likelab.models.problem import Problem

# Up to this many hard searches each get every effort; more share a smaller one, so that they cannot hold up a batch.
FEW = 8


def solve(problem: Problem, y: Floats) -> Solution:
    """Fit each row of ``y``."""
    objective = Objective.of(problem, y)
    start = starts(objective)
    return conclude(objective, ascend(objective, start, steps=1500 if len(y) <= FEW else 150), start)


def starts(objective: Objective) -> Floats:
    problem = objective.problem
    start = np.tile(problem.layout.start, (len(objective.source), 1))
    if problem.has_noise and not problem.least_squares:
        scaled = objective.data if problem.design.yerr is None else objective.data / problem.design.yerr
        start[:, -1] = np.clip(magnitude(scaled.std(axis=1)), problem.layout.low[-1], problem.layout.high[-1])
    return start


def ascend(objective: Objective, start: Floats, **settings: Any) -> Summit:
    """Climb from each start, by the quickest way that the batch allows. The settings are those of ``climb``."""
    if not suits(objective):
        return climb(objective, start, **settings)
    summit = sprint(objective, start)
    if len(left := np.flatnonzero(~summit.converged)):
        summit.put(left, climb(objective.take(left), start[left], **settings))
    return summit


@quietly
def conclude(objective: Objective, summit: Summit, start: Floats) -> Solution:
    """Give each search its status, after one more effort for those that failed."""
    problem = objective.problem
    summit.converged[:] &= ~diagnosis.doubtful(objective, summit, start)
    solution = regular_solution(problem, summit)
    odd = ~summit.converged | _at_bound(problem, summit).any(axis=1) | diagnosis.entangled(summit)
    if problem.free_noise:
        odd |= _perfect(objective, summit)
    if odd.any():
        solution.put(odd, _Inquiry(objective.take(odd), summit.take(odd), start[odd]).run())
    return solution


def regular_solution(problem: Problem, summit: Summit) -> Solution:
    error_root = summit.root
    if problem.free_noise:
        error_root = summit.guide_root * np.sqrt(problem.design.n / problem.dof if problem.dof > 0 else np.nan)
    return Solution.regular(summit.z, np.array(problem.to_parameters(summit.z)), summit.value, summit.root, error_root)


def _at_bound(problem: Problem, summit: Summit) -> Mask:
    gap = np.minimum(summit.z - problem.layout.low, problem.layout.high - summit.z)
    return summit.pinned | (summit.converged[:, None] & (gap < 1e-7 * lengths(summit.root)))


def _perfect(objective: Objective, summit: Summit) -> Mask:
    """Curves whose residuals are only the rounding of y, or of the parameters."""
    at_floor = summit.z[:, -1] <= 32 * objective.noise_floor[objective.source]
    conditional = np.abs(summit.root.diagonal(axis1=1, axis2=2))[:, :-1]
    blurred = (EPS * np.abs(summit.z[:, :-1]) > conditional) & (conditional > 0)
    return np.isfinite(summit.value) & (
        at_floor | (blurred.any(axis=1) & (summit.z[:, -1] < 1e9 * objective.noise_floor[objective.source]))
    )


class _Inquiry:
    """The tests for odd searches, in order. Each explains some, or holds coordinates so that the rest can converge."""

    def __init__(self, objective: Objective, summit: Summit, start: Floats) -> None:
        self.objective, self.summit, self.start = objective.holding(np.zeros(start.shape, bool)), summit, start
        self.problem = objective.problem
        self.cause = np.zeros(len(start), np.int8)
        self.blame, self.infinite = np.zeros(start.shape, bool), np.zeros(start.shape)
        self.loose = np.zeros(summit.root.shape)
        self.closed = np.zeros(len(start), bool)
        self.spare = np.zeros(len(start), int)

    def run(self) -> Solution:
        for test in (self._singular, self._restart, self._on_bound, self._redundant, self._runaway, self._rough):
            wanted = ~self.closed if test in (self._singular, self._on_bound, self._redundant) else self._unexplained()
            if wanted.any():
                test(np.flatnonzero(wanted))
        left = np.flatnonzero(self._unexplained())
        self._close(left, Cause.STALLED, ~self.objective.held[left])

        solution = regular_solution(self.problem, self.summit)
        if self.problem.free_noise:
            # A redundant parameter uses up no degree of freedom.
            dof = self.problem.dof + self.spare
            solution.error_root[:] = (
                self.summit.guide_root * np.sqrt(self.problem.design.n / np.where(dof > 0, dof, np.nan))[:, None, None]
            )
        solution.cause[:], solution.blame[:], solution.loose[:] = self.cause, self.blame, self.loose
        solution.theta[:] = np.where(self.infinite == 0, solution.theta, self.infinite * np.inf)
        solution.theta[self.cause == Cause.NOT_FINITE] = solution.loglik[self.cause == Cause.NOT_FINITE] = np.nan
        solution.theta[self.cause == Cause.NO_RESIDUALS, -1] = 0.0
        solution.loglik[np.isin(self.cause, (Cause.NO_RESIDUALS, Cause.SPIKE))] = np.inf
        return solution

    def _unexplained(self) -> Mask:
        return ~self.closed & ~self.summit.converged

    def _mark(self, members: Ints, cause: Cause, blamed: Mask, loose: Mask | None = None) -> None:
        self.cause[members], self.blame[members] = cause, blamed
        # Undetermined directions stay as they are; an axis is added only where none passes through it yet.
        axes = (blamed if loose is None else loose) & ~self.loose[members].any(axis=2)
        for member, wanted in zip(members, axes, strict=True):
            unused = np.flatnonzero(~self.loose[member].any(axis=0))
            self.loose[member, np.flatnonzero(wanted)[: len(unused)], unused[: wanted.sum()]] = 1.0

    def _close(self, members: Ints, cause: Cause, blamed: Mask) -> None:
        """End the inquiry with no errors at all."""
        self.cause[members], self.blame[members], self.closed[members] = cause, blamed, True
        self.summit.root[members] = self.summit.guide_root[members] = np.nan

    def _hold(self, members: Ints, held: Mask, at: Floats) -> None:
        """Hold more coordinates, and fit the rest again."""
        self.objective.held[members] |= held
        self.summit.put(members, climb(self.objective.take(members), at))

    def _singular(self, members: Ints) -> None:
        objective, summit = self.objective.take(members), self.summit.take(members)
        if self.problem.free_noise:
            perfect = members[_perfect(objective, summit)]
            self._close(perfect, Cause.NO_RESIDUALS, np.eye(self.problem.size, dtype=bool)[-1])
        elif not self.problem.least_squares and len(members := members[~summit.converged]):
            rows = diagnosis.spikes(self.objective.take(members), self.summit.z[members])
            if len(spiked := members[rows.any(axis=1)]):
                objective, z = self.objective.take(spiked), self.summit.z[spiked]
                self._close(
                    spiked,
                    Cause.SPIKE,
                    diagnosis.spike_makers(objective, z, self.start[spiked], rows[rows.any(axis=1)]),
                )

    def _restart(self, members: Ints) -> None:
        few = len(members) <= FEW and self.objective.work < 200_000
        again = climb(
            self.objective.take(members), self.start[members], cautious=False, damping=1.0, steps=300 if few else 60
        )
        self._adopt(members, again, self.start[members])
        for tries, screened, steps in ((4, 40, 150), (32, 1000, 600)) if few else ((2, 20, 50),):
            if len(members := members[~self.summit.converged[members] | (tries == 4)]):
                summits, begun = restart(
                    self.objective.take(members), self.start[members], tries=tries, screened=screened, steps=steps
                )
                self._adopt(np.repeat(members, tries), summits, begun)
        hopeless = np.flatnonzero(self._unexplained() & (self.summit.value == -np.inf))
        self._close(hopeless, Cause.NOT_FINITE, ~self.objective.held[hopeless])
        if len(members := np.flatnonzero(self._unexplained())):
            self._singular(members)

    def _adopt(self, members: Ints, tries: Summit, begun: Floats) -> None:
        """Take each try that is higher, or as high and converged. Among equals, take the one nearest the start."""
        objective = self.objective.take(members)
        tries.converged[:] &= ~diagnosis.doubtful(objective, tries, begun)
        singular = np.zeros(len(members), bool)
        if not self.problem.least_squares:
            singular = diagnosis.spikes(objective, tries.z).any(axis=1) & np.isfinite(self.summit.value[members])
        distance = np.abs((tries.z - self.start[members]) / magnitude(tries.z, self.start[members])).sum(axis=1)
        for k in np.argsort(distance, kind="stable"):
            member, gain = members[k], tries.value[k] - self.summit.value[members[k]]
            finishes = tries.converged[k] and not self.summit.converged[member]
            if not singular[k] and gain > (-FLAT if finishes else FLAT if tries.converged[k] else 1e-3):
                self.summit.put(np.array([member]), tries.take(np.array([k])))

    def _on_bound(self, members: Ints) -> None:
        summit, layout = self.summit.take(members), self.problem.layout
        stopped = _at_bound(self.problem, summit)
        hit = stopped.any(axis=1)
        if not hit.any():
            return
        members, stopped, z = members[hit], stopped[hit], summit.z[hit]
        exact = np.where(stopped, np.where(z - layout.low < layout.high - z, layout.low, layout.high), z)
        # Where the derivatives are not finite on the bound itself, stay a hair inside it.
        usable = (
            self.objective.take(members).local(exact, diagonal_matrices(magnitude(z))).value > summit.value[hit] - FLAT
        )
        self._hold(members, stopped, np.where(usable[:, None], exact, z))
        self._mark(members, Cause.ON_BOUND, stopped)

    def _redundant(self, members: Ints) -> None:
        members = members[(~self.summit.converged | diagnosis.entangled(self.summit))[members]]
        if not len(members):
            return
        found = diagnosis.redundancy(self.objective.take(members), self.summit.z[members], self.start[members])
        hit = found.spare.any(axis=1)
        if not hit.any():
            return
        members, found = members[hit], diagnosis.Redundancy(found.involved[hit], found.spare[hit])
        unreduced, before = self.objective.take(members), self.summit.take(members)
        # Holding the spare ones where the user put them gives the least surprising of the equal answers.
        self._hold(members, found.spare, np.where(found.involved, self.start[members], before.z))
        worse = ~(self.summit.value[members] > before.value - FLAT) | ~self.summit.converged[members]
        if worse.any():
            self._hold(members[worse], found.spare[worse], before.z[worse])
        on_bound = self.blame[members]
        self.loose[members] = diagnosis.null_directions(unreduced, self.summit.z[members], found)
        self._mark(members, Cause.UNIDENTIFIED, found.involved, found.involved | on_bound)
        self.spare[members] = found.spare.sum(axis=1)

    def _runaway(self, members: Ints) -> None:
        far = diagnosis.horizon(self.objective.take(members), self.summit.take(members), self.start[members])
        if (higher := far.gain > FLAT).any():
            beyond = climb(self.objective.take(members[higher]), far.highest[higher], steps=100)
            reached = beyond.converged & ~beyond.pinned.any(axis=1)
            reached &= ~diagnosis.doubtful(self.objective.take(members[higher]), beyond, far.highest[higher])
            self.summit.put(members[higher][reached], beyond.take(reached))
        travelled = (np.abs(self.summit.z) > 1e6 * magnitude(self.start)).any(axis=1)[members]
        hit = far.level.any(axis=(1, 2)) & ~self.summit.converged[members] & ((far.gain < 0.5) | travelled)
        members, level, moved = members[hit], far.level[hit], far.moved[hit]
        direction = level[:, 1] * 1.0 - level[:, 0]
        endless = np.isinf(np.where(direction > 0, self.problem.layout.high, self.problem.layout.low)) & (
            direction != 0
        )
        for cause, blamed in (
            (Cause.UNIDENTIFIED, level.any(axis=1)),
            (Cause.ON_BOUND, direction != 0),
            (Cause.RUNAWAY, endless),
        ):
            some = blamed.any(axis=1)
            self._mark(members[some], cause, blamed[some], (moved | level.any(axis=1))[some])
        self.infinite[members], self.closed[members] = direction * endless, True
        # The other errors are limits, which only a search that had all but stopped has reached.
        unfinished = members[~(self.summit.decrement[members] < 1e-2)]
        self.summit.root[unfinished] = self.summit.guide_root[unfinished] = np.nan

    def _rough(self, members: Ints) -> None:
        objective, start = self.objective.take(members), self.start[members]
        self.summit.z[members], self.summit.value[members] = diagnosis.polished(
            objective, self.summit.z[members], start
        )
        smooth = climb(objective, self.summit.z[members], steps=20)
        smooth.converged[:] &= ~smooth.pinned.any(axis=1) & ~diagnosis.doubtful(objective, smooth, start)
        self.summit.put(members[smooth.converged], smooth.take(smooth.converged))
        self._singular(members)
        if not len(members := members[self._unexplained()[members]]):
            return
        shape = diagnosis.corners(self.objective.take(members), self.summit.z[members], self.start[members])
        sharp = (shape.kinked | shape.cliff) & ~shape.rising.any(axis=1, keepdims=True)
        for cause, hit in ((Cause.KINK, ~shape.cliff.any(axis=1)), (Cause.ON_EDGE, shape.cliff.any(axis=1))):
            if (hit := hit & sharp.any(axis=1)).any():
                self._hold(members[hit], sharp[hit], self.summit.z[members[hit]])
                self._mark(members[hit], cause, sharp[hit])
