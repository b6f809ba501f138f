"""Calibrated intervals and tests: the signed root against its own distribution at the constrained estimate.

The p-value of ``target = psi`` is twice the smaller tail of r, with ties counted by half (mid-P), and an interval holds
the values whose p-value is over ``1 - level``. This is the parametric bootstrap of DiCiccio, Martin and Stern (2001).
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from likelab.inference.confidence import outcomes
from likelab.inference.confidence.endpoints import Ends, followed, reviewed
from likelab.inference.confidence.pivots import normal_quantile
from likelab.inference.confidence.profile_likelihood import Profiles
from likelab.inference.confidence.root_search import crossings
from likelab.inference.estimation import estimate, route_for
from likelab.inference.optimise.constraints import Effort, Targets, linearised, optimum_under
from likelab.inference.optimise.newton import magnitude
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.whitening import diagonal_matrices
from likelab.inference.solution import Cause, Solution, lengths
from likelab.models.arrays import Floats, Ints, Mask, quietly
from likelab.models.errors import ModelError
from likelab.models.problem import Problem

# Two signed roots closer than this are tied. A quick fit may miss a maximum on an edge by the second amount.
TIE, SAME_OUTCOME = 5e-4, 0.02
# One draw in this many measures how fast a tail falls.
OUTERMOST = 20
# In units of r: how near an end a simulation must be, to be carried the rest of the way. An enumeration is cheaper,
# and with one parameter its p-value is smooth.
SIMULATED_TOLERANCE, EXACT_TOLERANCE, SMOOTH_TOLERANCE = 0.2, 0.03, 1e-5
# A first simulation, which only finds where to make the next, takes this share of the draws.
PILOT = 0.25
# A study pools the draws from this many of its replicates' constrained estimates, or enumerates at more of them.
ANCHORS, EXACT_ANCHORS = 16, 64
LEAST_CUTOFF = 0.01


def _fade(roots: Floats, r: Floats) -> Floats:
    """By what factor the tail falls from the last of these ordered draws to ``r``, which no simulation reaches.

    A log-likelihood ratio has an exponential tail. Its mean excess is measured on the outermost draws, and is taken
    to be at least 1, which is what chi-square tends to.
    """
    outermost = np.maximum(roots[-max(len(roots) // OUTERMOST, 2) :], 0) ** 2 / 2
    excess = max(float(np.mean(outermost[1:] - outermost[0])) if len(outermost) > 1 else 1.0, 1.0)
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.exp(-np.maximum(r**2 / 2 - outermost[-1], 0) / excess), nan=1.0)


@dataclass(frozen=True)
class Reference:
    """The distribution of a signed root, at each of G points."""

    roots: Floats
    """S, in order."""
    weights: Floats
    """G x S."""
    own: Floats
    """G: the weight of the observed root. A simulated test is exact if that counts as one more draw."""
    exact: bool
    binds: Mask
    """For the negative and the positive roots, whether a bound holds some of them back."""

    @classmethod
    def of(cls, roots: Floats, found: outcomes.Outcomes, stopped: Mask | bool = False) -> "Reference | None":
        """Outcomes that could not be fitted are left out, as they would have given no interval. None if most are."""
        order = np.argsort(roots)[: np.count_nonzero(~np.isnan(roots))]
        if not np.median(kept := found.weights[:, order].sum(axis=1, keepdims=True)) > 0.5:
            return None
        weights = found.weights[:, order] / kept
        own = np.full(len(weights), outcomes.NEGLIGIBLE) if found.exact else np.sum(weights**2, axis=1)
        # One outcome on a bound, such as no successes, is merely the end of the sample space.
        restrained = (roots[stopped & (side * roots > TIE)] for side in (-1, 1))
        binds = np.array([len(part) > 1 and np.ptp(part) > TIE for part in restrained])
        return cls(roots[order], weights, own, found.exact, binds)

    def beyond(self, side: Floats, size: Floats, point: Ints) -> Floats:
        """The probability that ``side * r`` exceeds ``size``."""
        place, ahead = np.searchsorted(self.roots, side * size), ((0, 0), (1, 0))
        lower, upper = (np.pad(np.cumsum(self.weights[:, ::step], axis=1), ahead) for step in (1, -1))
        return np.where(side < 0, lower[point, place], upper[point, len(self.roots) - place])

    def tails(self, r: Floats, point: Ints) -> tuple[Floats, Floats]:
        """The probability of a root as far out as ``r`` on its side: with ties by half, and in full."""
        if self.exact:
            # The data are themselves among the outcomes.
            nearest = self.roots[np.searchsorted((self.roots[1:] + self.roots[:-1]) / 2, r)]
            r = np.where((np.abs(nearest - r) < SAME_OUTCOME) & (nearest * r > 0), nearest, r)
        side, own = np.where(r < 0, -1.0, 1.0), self.own[point]
        further, as_far = (self.beyond(side, np.abs(r) + margin, point) for margin in (TIE, -TIE))
        share = own if self.exact else own * np.where(r < 0, _fade(-self.roots[::-1], -r), _fade(self.roots, r))
        return (further + as_far + share) / 2 / (1 + own), (as_far + share) / (1 + own)

    def upper_tail(self, root: Floats, point: Ints) -> Floats:
        """The mid-P value of a root that has no sign."""
        return np.where(root < TIE, 1.0, self.tails(root, point)[0])

    def pvalue(self, r: Floats, point: Ints) -> Floats:
        """Twice the mid-P tail, unless the other side has too little probability to use its half.

        That is so at a bound and at an edge of the support, where the test becomes one-sided. Roots that a bound holds
        back count only beyond the one-sided normal quantile, so that no interval shrinks to the bound itself.
        """
        mid, full = self.tails(r, point)
        floor = np.where(self.binds[(r < 0) * 1], -special.ndtri(np.minimum(2 * mid, 0.5)), 0.0)
        pvalue = np.minimum(2 * mid, full + self.beyond(np.where(r < 0, 1.0, -1.0), floor + TIE, point))
        pvalue = np.maximum(pvalue, self.binds[(r > 0) * 1] * special.ndtr(-np.abs(r)))
        return np.where(np.isnan(r), np.nan, np.where(np.abs(r) < TIE, 1.0, np.minimum(pvalue, 1.0)))


class Calibration(NamedTuple):
    problem: Problem
    replicates: int
    """With none, only an enumeration will do."""
    seed: int
    """Every value of a target gets the same random numbers, so that its p-value is smooth."""
    rough: bool = False
    """Whether maxima lie on kinks or edges, where derivatives do not find them."""
    thorough: bool = False
    """Whether each draw needs the whole search of ``fit``, as when the null leaves a parameter without effect.

    The estimate's sign then means nothing, and the test has one tail.
    """

    @classmethod
    def of(cls, objective: Objective, peak: Solution, replicates: int, seed: int) -> "Calibration":
        rough = np.isin(peak.cause, (Cause.KINK, Cause.ON_EDGE)).mean() > 0.5
        return cls(objective.problem.expansion[0], replicates, seed, bool(rough))

    def pvalues(self, targets: Sequence[Targets], z: Floats, r: Floats, root: Floats) -> Floats:
        """For B signed roots of one null, whose constrained estimates are ``z``. NaN where there are none.

        The targets are those of one member, and ``root`` is that of each free fit. The signed root of an outcome does
        not depend on where it was drawn, so one set of fits serves every member. Only the weights differ, and each
        member takes those of the nearest of a few of the estimates.
        """
        points, nearest = _anchors(z, EXACT_ANCHORS)
        if (found := outcomes.enumerated(self.problem, points)) is None and self.replicates:
            points, nearest = _anchors(z, ANCHORS)
            # Far out on a plateau, a model's draws may not be finite.
            with contextlib.suppress(ModelError):
                found = outcomes.simulated(self.problem, points, self.replicates, self.seed)
        psi, errors = linearised(targets, z[:1])[0][0], np.median(np.nan_to_num(lengths(root)), axis=0)
        if found is None or (reference := self._reference(found, targets, psi, points, errors)) is None:
            return np.full(len(r), np.nan)
        return reference.pvalue(r, nearest) if self._signed(targets) else reference.upper_tail(np.abs(r), nearest)

    def _signed(self, targets: Sequence[Targets]) -> bool:
        return len(targets) == 1 and not self.thorough

    @quietly
    def _reference(
        self, found: outcomes.Outcomes, targets: Sequence[Targets], psi: Floats, points: Floats, errors: Floats
    ) -> Reference | None:
        """Fit each outcome with the C targets at ``psi``, and freely."""
        objective, first = Objective.of(self.problem, found.y), np.zeros(len(found.y), int)
        targets, origins = [target.take(first) for target in targets], points[np.argmax(found.weights, axis=0)]
        values, errors = np.tile(psi, (len(first), 1)), np.tile(errors, (len(first), 1))
        effort = Effort(quick=True, polish=(1e-10 if found.exact else 1e-2) if self.rough else None)
        null = optimum_under(objective, targets, values, [origins], errors, effort)
        start = np.where(np.isfinite(null.z), null.z, origins)
        free = optimum_under(objective, [], values[:, :0], [start], errors, effort)
        if self.thorough:
            searched = estimate(self.problem, found.y, route_for(self.problem, "auto"))
            higher = np.isfinite(searched.loglik) & (searched.loglik > free.value)
            free.z[higher], free.value[higher] = searched.z[higher], searched.loglik[higher]
        roots = np.sqrt(2 * np.maximum(free.value - null.value, 0))
        roots[~np.isfinite(null.value)] = np.nan
        if not self._signed(targets):
            return Reference.of(roots, found)
        estimates, gradients = linearised(targets, free.z)
        on_bound = free.active | (free.z == self.problem.layout.low) | (free.z == self.problem.layout.high)
        # A fit that has not converged is on its way to infinity, which holds it back as a bound does.
        stopped = np.any(on_bound & (gradients[:, 0] != 0), axis=1) | ~(free.converged | self.rough)
        return Reference.of(np.sign(estimates[:, 0] - psi[0]) * roots, found, stopped)


def unidentified(objective: Objective, peak: Solution, z: Floats) -> Mask:
    """For constrained fits that did not converge: whether the null leaves a parameter without effect.

    That of no peak does so to the peak's position, and the statistic is then the highest over all positions.
    """
    scores = objective.row_scores(z, diagonal_matrices(magnitude(z)))
    inside = (z > objective.problem.layout.low) & (z < objective.problem.layout.high)
    return np.any(np.all(scores == 0, axis=1) & inside, axis=1) & (peak.cause != Cause.INFINITE)


@quietly
def calibrated_ends(
    calibration: Calibration, profiles: Profiles, level: float, low: Floats, high: Floats, landmarks: Floats | None
) -> Ends:
    """The profile interval whose two cutoffs make the p-value at each end ``1 - level``. NaN where there is none."""
    normal, problem = normal_quantile(level), calibration.problem
    plain = reviewed(paths := followed(profiles, normal, low, high), landmarks=landmarks)
    wanted = np.flatnonzero(np.isfinite(paths.end) & (paths.last_excess < -(TIE**2)))
    lost = np.zeros(len(paths.end), bool)

    def move(ends: Ints, cutoff: Floats) -> None:
        moved = np.isfinite(cutoff) & (cutoff != paths.cutoff[ends])
        paths.move(ends[moved], cutoff[moved])

    def miss(draws: Calibration, ends: Ints, cutoff: Floats) -> Floats:
        move(ends, cutoff)
        found = np.full(len(ends), -np.inf)
        for k in np.flatnonzero(np.isfinite(paths.end[ends])):
            end, size = ends[k : k + 1], np.sqrt(np.maximum(-2 * paths.last_excess[ends[k]], 0))
            own = paths.profiles.take(end)
            pvalue = draws.pvalues([own.targets], paths.last_z[end], -paths.side[end] * size, own.peak.root)[0]
            lost[end], excess, short = np.isnan(pvalue), -special.ndtri(pvalue / 2) - normal, cutoff[k] - size
            # An end on a bound or an edge stays there however far the cutoff grows.
            if not (np.isnan(pvalue) or (short > 0.01 and excess < 0)):
                found[k] = excess + short
        return found

    cutoffs, tolerance = np.full(len(wanted), normal), SMOOTH_TOLERANCE if problem.size == 1 else EXACT_TOLERANCE
    if len(wanted) and outcomes.enumerated(problem, paths.last_z[wanted[:1]]) is None:
        pilot = calibration._replace(replicates=round(PILOT * calibration.replicates))
        cutoffs, tolerance = np.maximum(cutoffs - miss(pilot, wanted, cutoffs), normal / 4), SIMULATED_TOLERANCE
        cutoffs[np.isinf(cutoffs)] = normal
    limits = LEAST_CUTOFF, np.inf
    found = crossings(lambda live, at: miss(calibration, wanted[live], at), cutoffs, limits=limits, tolerance=tolerance)
    move(wanted, np.maximum(found.distance, LEAST_CUTOFF))
    ends = reviewed(paths, landmarks=plain.landmarks)
    return ends._replace(value=np.where(lost.reshape(-1, 2), np.nan, ends.value))


def _anchors(z: Floats, most: int) -> tuple[Floats, Ints]:
    """Up to ``most`` of the points, and for each point the nearest of those, by the ranks of its coordinates."""
    rounded = np.round(z / (np.median(np.abs(z - np.median(z, axis=0)), axis=0) + 1e-3 * magnitude(z[0])), 3)
    ranks = np.column_stack([np.searchsorted(np.sort(column), column) for column in rounded.T])
    distinct = np.sort(np.unique(ranks, axis=0, return_index=True)[1])
    chosen = distinct[np.argsort(ranks[distinct, np.argmax(ranks.std(axis=0))], kind="stable")]
    chosen = chosen[np.unique(((np.arange(most) + 0.5) * len(chosen) / most).astype(int))]
    return z[chosen], np.argmin([np.sum((ranks - ranks[k]) ** 2, axis=1) for k in chosen], axis=0)
