"""Giving each search its status. One that did not end at a plain maximum is restarted, and then examined."""

import functools
from collections.abc import Callable

import numpy as np

from likelab.inference.optimise import diagnosis
from likelab.inference.optimise.diagnosis import FLAT
from likelab.inference.optimise.local_maxima import clear_gain, suspicion, unmirror
from likelab.inference.optimise.local_search import with_signs_of_start
from likelab.inference.optimise.multistart import explore, past_infinity, pull_back, restart, stop_short
from likelab.inference.optimise.newton import Optimum, magnitude, maximise
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.whitening import diagonal_matrices, diagonals
from likelab.inference.solution import Cause, Solution, lengths
from likelab.models.arrays import EPS, Floats, Ints, Mask, any_along, quietly
from likelab.models.problem import Problem

# Up to this many hard searches each get every effort; more share a smaller one, so that they cannot hold up a batch.
FEW = 8
# The array elements that one step of all the other starts together may touch.
SEARCH_BUDGET = 2_000_000


@quietly
def conclude(objective: Objective, optimum: Optimum, start: Floats) -> Solution:
    """Give each search its status, after one more effort for those that failed."""
    problem = objective.problem
    optimum.converged[:] &= ~diagnosis.doubtful(objective, optimum, start)
    unmirror(objective, optimum, start)
    solution, suspect = regular_solution(problem, optimum), suspicion(objective, optimum)
    odd = ~optimum.converged | _at_bound(problem, optimum).any(axis=1) | diagnosis.entangled(optimum)
    odd |= (suspect > 0) | (_perfect(objective, optimum) if problem.free_noise else _blurred(optimum, 1e-3))
    if odd.any():
        solution.put(odd, _Diagnosis(objective.take(odd), optimum.take(odd), start[odd], suspect[odd]).run())
    return solution


def regular_solution(problem: Problem, optimum: Optimum) -> Solution:
    error_root = optimum.root
    if problem.free_noise:
        error_root = optimum.gauss_newton_root * np.sqrt(problem.n / problem.dof if problem.dof > 0 else np.nan)
    return Solution.regular(
        optimum.z, np.array(problem.to_parameters(optimum.z)), optimum.value, optimum.root, error_root
    )


def _at_bound(problem: Problem, optimum: Optimum) -> Mask:
    gap = np.minimum(optimum.z - problem.layout.low, problem.layout.high - optimum.z)
    return optimum.active | (optimum.converged[:, None] & (gap < 1e-7 * lengths(optimum.root)))


def _blurred(optimum: Optimum, share: float) -> Mask:
    """Searches where the rounding of some coordinate is more than this share of its conditional error."""
    conditional = np.abs(diagonals(optimum.root))
    return any_along((EPS * np.abs(optimum.z) > share * conditional) & (conditional > 0))


def _perfect(objective: Objective, optimum: Optimum) -> Mask:
    """Curves whose residuals are only the rounding of y, or of the parameters."""
    noise = optimum.z[:, -1] / objective.noise_floor[objective.source]
    return np.isfinite(optimum.value) & ((noise <= 32) | (_blurred(optimum, 1.0) & (noise < 1e9)))


class _Diagnosis:
    """The tests for odd searches, in order. Each explains some, or holds coordinates so that the rest can converge."""

    def __init__(self, objective: Objective, optimum: Optimum, start: Floats, suspect: Floats) -> None:
        self.objective, self.optimum, self.start = objective.fixing(np.zeros(start.shape, bool)), optimum, start
        self.problem, self.suspect = objective.problem, suspect
        self.cause = np.zeros(len(start), np.int8)
        self.named, self.infinite = np.zeros(start.shape, bool), np.zeros(start.shape)
        self.null = np.zeros(optimum.root.shape)
        self.closed = np.zeros(len(start), bool)
        self.spare = np.zeros(len(start), int)

    def run(self) -> Solution:
        for test, converged_too in (
            (self._singular, True),
            (functools.partial(self._mend, stop_short), False),
            (self._restart, False),
            (self._seek_higher, True),
            (functools.partial(self._mend, pull_back), True),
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

        unmirror(self.objective, self.optimum, self.start)
        solution = regular_solution(self.problem, self.optimum)
        if self.problem.free_noise:
            # A redundant parameter uses up no degree of freedom.
            dof = self.problem.dof + self.spare
            solution.error_root[:] = (
                self.optimum.gauss_newton_root * np.sqrt(self.problem.n / np.where(dof > 0, dof, np.nan))[:, None, None]
            )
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
        """End the inquiry with no errors at all."""
        self.cause[members], self.named[members], self.closed[members] = cause, named, True
        self.optimum.root[members] = self.optimum.gauss_newton_root[members] = np.nan

    def _hold(self, members: Ints, fixed: Mask, at: Floats) -> None:
        """Hold more coordinates, and fit the rest again."""
        self.objective.fixed[members] |= fixed
        self.optimum.put(members, maximise(self.objective.take(members), at))

    def _singular(self, members: Ints) -> None:
        objective, optimum = self.objective.take(members), self.optimum.take(members)
        if self.problem.free_noise:
            perfect = members[_perfect(objective, optimum)]
            self._close(perfect, Cause.NO_RESIDUALS, np.eye(self.problem.size, dtype=bool)[-1])
        elif not self.problem.least_squares and len(members := members[~optimum.converged | _blurred(optimum, 1e-3)]):
            rows = diagnosis.degenerate_rows(self.objective.take(members), self.optimum.take(members))
            if len(spiked := members[rows.any(axis=1)]):
                objective, z = self.objective.take(spiked), self.optimum.z[spiked]
                self._close(
                    spiked,
                    Cause.DEGENERATE,
                    diagnosis.degenerate_parameters(objective, z, self.start[spiked], rows[rows.any(axis=1)]),
                )

    def _mend(self, remedy: Callable[[Objective, Optimum, Floats], None], members: Ints) -> None:
        optimum = self.optimum.take(members)
        remedy(self.objective.take(members), optimum, self.start[members])
        self.optimum.put(members, optimum)

    def _restart(self, members: Ints) -> None:
        if not len(members := members[~self._merely_redundant(members)]):
            return
        everyone, few = members, len(members) <= FEW
        # The rest of a batch waits for its hard members, so they get fewer steps than a lone fit does.
        patient = len(self.objective.y) <= FEW
        objective, start = self.objective.take(members), self.start[members]
        steps = objective.affordable_steps(300 if patient and few else 60)
        self._adopt(members, maximise(objective, start, cautious=False, damping=1.0, steps=steps), start)
        owners, beyond = past_infinity(objective, self.optimum.z[members], start)
        if len(owners):
            self._adopt(members[owners], maximise(objective.take(owners), beyond, steps=steps // 3), beyond)
        rounds = ((self._affordable(4), 10, 150), (self._affordable(32), 32, 600)) if few else ((2, 10, 50),)
        for tries, screened, steps in rounds:
            objective, start, steps = self.objective.take(members), self.start[members], steps if patient else 50
            optima, begun = restart(objective, start, tries=tries, screened=screened * tries, steps=steps)
            self._adopt(np.repeat(members, tries), optima, begun)
            self._follow_in_logs(members[~self.optimum.converged[members]])
            if not len(members := members[~self.optimum.converged[members]]):
                break
        reached = self.optimum.take(everyone)
        if patient and self.problem.least_squares:
            # A curve that has run off may also have left a peak or a wave behind.
            reached.converged[:] = np.isfinite(reached.value)
        self.suspect[everyone] = suspicion(self.objective.take(everyone), reached)
        if patient:
            # A peak whose height has sunk to its bound has no pull left towards a better place.
            self.suspect[self._unexplained() & self.optimum.active.any(axis=1)] = 1.0
        hopeless = np.flatnonzero(self._unexplained() & (self.optimum.value == -np.inf))
        self._close(hopeless, Cause.NOT_FINITE, ~self.objective.fixed[hopeless])
        if len(members := np.flatnonzero(self._unexplained())):
            self._singular(members)

    def _follow_in_logs(self, members: Ints) -> None:
        """A valley that crosses many powers of ten, as for ``a * exp(b * year)``, is straight only in logs."""
        z = self.optimum.z[members]
        travelled = (np.abs(np.log10(np.abs(z) / magnitude(self.start[members]))) > 2) & (z != 0)
        travelled[:, -1] &= not self.problem.free_noise
        if (hit := travelled.any(axis=1)).any():
            objective, begun = self.objective.take(members[hit]), z[hit]
            steps = objective.affordable_steps(40)
            tries = maximise(objective, begun, cautious=False, in_logs=travelled[hit], steps=steps)
            if (done := tries.converged).any():
                self._adopt(members[hit][done], tries.take(done), begun[done])

    def _merely_redundant(self, members: Ints) -> Mask:
        """The searches that fit well once their spare coordinates are held. No other start would converge."""
        objective, start = self.objective.take(members), self.start[members]
        spare = diagnosis.redundancy(objective, self.optimum.z[members], start).spare
        if (hit := any_along(spare)).any():
            reduced = maximise(objective.fixing(spare).take(hit), start[hit], steps=50)
            # On a plateau coordinates also seem spare, but then the fit is poor.
            good = reduced.converged & (suspicion(objective.take(hit), reduced) <= 0)
            good &= reduced.value > self.optimum.value[members[hit]] - 1e-3
            reduced.converged[:] = False
            self.optimum.put(members[hit][good], reduced.take(good))
            hit[hit] = good
        return hit

    def _affordable(self, tries: int) -> int:
        return int(np.clip(SEARCH_BUDGET // self.objective.step_cost, 2, tries))

    def _seek_higher(self, members: Ints) -> None:
        """Look for higher maxima, worst fit first. Failures in a row show that the model is at fault, not the start."""
        clearly, failures = clear_gain(self.problem), 0
        for member in members[np.argsort(-self.suspect[members], kind="stable")]:
            if self.suspect[member] <= 0 or failures == 3:
                return
            one = np.array([member])
            objective, before = self.objective.take(one), self.optimum.take(one)
            for _ in range(3):
                reached = self.optimum.take(one)
                tries, begun = explore(objective, self.start[one], reached, self._affordable(64), clearly)
                # A likelihood other than a curve's may be on its way to a singularity, unless it has converged.
                margin = np.where(tries.converged, clearly, 2.0 if self.problem.least_squares else np.inf)
                if not (higher := tries.value > reached.value + margin).any():
                    break
                self._adopt(np.full(higher.sum(), member), tries.take(higher), begun[higher])
                if suspicion(objective, self.optimum.take(one))[0] <= 0:
                    break
            failures += 1
            if self.optimum.value[member] > before.value[0]:
                failures = 0
                self.optimum.put(one, with_signs_of_start(objective, self.optimum.take(one), self.start[one]))
                self.named[member] = np.abs(self.optimum.z[member] - before.z[0]) > lengths(before.root[0])
                self._singular(one)

    def _adopt(self, members: Ints, tries: Optimum, begun: Floats) -> None:
        """Take each try that is higher, or as high and converged. Among equals, take the one nearest the start."""
        objective, start = self.objective.take(members), self.start[members]
        tries.converged[:] &= ~diagnosis.doubtful(objective, tries, begun)
        singular = np.zeros(len(members), bool)
        if not self.problem.least_squares:
            singular = diagnosis.degenerate_rows(objective, tries).any(axis=1) & np.isfinite(
                self.optimum.value[members]
            )
        distance = np.abs((tries.z - start) / magnitude(tries.z, start)).sum(axis=1)
        for k in np.argsort(distance, kind="stable"):
            member, gain = members[k], tries.value[k] - self.optimum.value[members[k]]
            finishes = tries.converged[k] and not self.optimum.converged[member]
            needed = -FLAT if finishes else FLAT if tries.converged[k] else 1e-3
            if not singular[k] and gain > needed:
                self.optimum.put(np.array([member]), tries.take(np.array([k])))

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
        self._hold(members, stopped, np.where(usable[:, None], exact, z))
        self._mark(members, Cause.ON_BOUND, stopped)

    def _redundant(self, members: Ints) -> None:
        members = members[(~self.optimum.converged | diagnosis.entangled(self.optimum))[members]]
        if len(members) and not self.problem.least_squares:
            # An edge of the support can determine what the derivatives do not, as for the ends of a uniform.
            objective = self.objective.take(members)
            members = members[~diagnosis.on_cliff(objective, self.optimum.z[members], self.start[members])]
        if not len(members):
            return
        found = diagnosis.redundancy(self.objective.take(members), self.optimum.z[members], self.start[members])
        hit = found.spare.any(axis=1)
        if not hit.any():
            return
        members, found = members[hit], diagnosis.Redundancy(found.involved[hit], found.spare[hit])
        unreduced, before = self.objective.take(members), self.optimum.take(members)
        # Holding the spare ones where the user put them gives the least surprising of the equal answers.
        self._hold(members, found.spare, np.where(found.involved, self.start[members], before.z))
        worse = ~(self.optimum.value[members] > before.value - FLAT) | ~self.optimum.converged[members]
        if worse.any():
            self._hold(members[worse], found.spare[worse], before.z[worse])
        on_bound = self.named[members] & (self.cause[members] != Cause.OK)[:, None]
        self.null[members] = diagnosis.null_directions(unreduced, self.optimum.z[members], found)
        self._mark(members, Cause.UNIDENTIFIED, found.involved, found.involved | on_bound)
        self.spare[members] += found.spare.sum(axis=1)

    def _infinite(self, members: Ints) -> None:
        far = diagnosis.flat_profiles(self.objective.take(members), self.optimum.take(members), self.start[members])
        if (higher := far.gain > FLAT).any():
            beyond = maximise(self.objective.take(members[higher]), far.highest[higher], steps=100)
            reached = beyond.converged & ~beyond.active.any(axis=1)
            reached &= ~diagnosis.doubtful(self.objective.take(members[higher]), beyond, far.highest[higher])
            self.optimum.put(members[higher][reached], beyond.take(reached))
        travelled = any_along(np.abs(self.optimum.z) > 1e6 * magnitude(self.start))[members]
        hit = far.level.any(axis=(1, 2)) & ~self.optimum.converged[members] & ((far.gain < 0.5) | travelled)
        if not hit.any():
            return
        members, level = members[hit], far.level[hit]
        moved = far.moved[hit] | ~diagnosis.borne_out(self.objective.take(members), self.optimum.take(members))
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
        unfinished = members[~(self.optimum.decrement[members] < 1e-2)]
        self.optimum.root[unfinished] = self.optimum.gauss_newton_root[unfinished] = np.nan

    def _vanishing(self, members: Ints) -> None:
        objective, optimum = self.objective.take(members), self.optimum.take(members)
        gone = diagnosis.vanishing(objective, optimum, self.start[members])
        if (hit := gone.any(axis=1)).any():
            null = (gone | ~diagnosis.borne_out(objective, optimum))[hit]
            self._hold(members[hit], null, optimum.z[hit])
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
                self._hold(members[hit], sharp[hit], self.optimum.z[members[hit]])
                self._mark(members[hit], cause, sharp[hit])
