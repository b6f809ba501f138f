"""For a study: whether each replicate's interval would hold the truth, mostly without finding its ends."""

import dataclasses
import zlib

import numpy as np

from likelab.inference.confidence import choice
from likelab.inference.confidence.calibration import Calibration, unidentified
from likelab.inference.confidence.endpoints import interval_ends
from likelab.inference.confidence.methods import (
    FORMULAS,
    landscapes,
    maximum_likelihood,
    plan_for,
    row_bounds,
    row_targets,
)
from likelab.inference.confidence.profile_likelihood import Profiles, Roots
from likelab.inference.fitted import Fitted, mapped_ends
from likelab.inference.resampling.bootstrap import studentised_ends
from likelab.models.arrays import Floats, Mask, quietly

# In standard errors. r* at a truth nearer the estimate than this is taken at this distance.
NEAREST_TRUTH = 0.005
STUDY_BOOTSTRAP = 999
# The limits of the number of draws that a batch's calibrated replicates share.
FEWEST_DRAWS, MOST_DRAWS = 2048, 8192
# A calibrated cutoff is all but never below this share of the normal one.
SURELY_INSIDE = 0.2


@quietly
def covers(
    fitted: Fitted, truth: Floats, near: Floats | None, level: float, method: str, seed: int, testing: bool = False
) -> Mask:
    """B x K: whether each interval holds the truth. One that cannot be computed does not.

    ``near`` is a point that meets every constraint, if one is known. With ``testing``, the values are nulls, which
    ``lr_test`` also calibrates if they leave a parameter without effect.
    """
    plan, size, count = plan_for(fitted, method), fitted.problem.size, len(fitted.y)
    covered, settled = np.zeros((count, len(truth)), bool), plan.by_formula | np.isnan(truth)
    if method == "bootstrap":
        for replicate in np.flatnonzero(fitted.solution.ok):
            one = fitted.take(np.array([replicate]))
            lower, upper = studentised_ends(one, level, STUDY_BOOTSTRAP, _own_seed(one, seed), warn=False)
            covered[replicate] = (lower <= truth) & (truth <= upper)
        return covered
    if plan.formula:
        lower, upper = FORMULAS[plan.formula](maximum_likelihood(fitted) if plan.formula == "exact" else fitted, level)
        covered = (lower <= truth) & (truth <= upper)
    images = [
        row for row in np.flatnonzero(plan.sole >= 0) if _is_image(fitted, int(row) - size, plan.sole[row], truth)
    ]
    settled[images] = settled[plan.constant] = True
    covered[:, plan.constant] = (fitted.values == truth)[:, plan.constant]
    for part in landscapes(fitted, method, level) if not settled.all() else ():
        alive = np.flatnonzero(np.isfinite(part.peak.loglik))
        for rows, targets in row_targets(fitted, np.flatnonzero(~settled)) if len(alive) else ():
            member, column = np.tile(alive, len(rows)), np.repeat(np.arange(len(rows)), len(alive))
            profiles = Profiles.of(part.objective.take(member), targets.take(column), part.peak.take(member), part.rule)
            psi, bounds = truth[rows[column]], np.column_stack(row_bounds(fitted))[rows[column]]
            holds, roots = _holds(profiles, psi, bounds, near, level, method, part.calibrated)
            uncorrected = np.isnan(roots.correction) & part.fallback[member]
            for k in range(len(rows)):
                thorough = testing and _unidentified(profiles.take(column == k), roots.take(column == k))
                own = np.flatnonzero((column == k) & (part.calibrated | uncorrected | thorough))
                own = own[np.abs(roots.r[own]) > SURELY_INSIDE * profiles.cutoffs(level)[own, 0]]
                if len(own):
                    pvalue = _pooled(fitted, profiles.take(own), roots.take(own), level, method, seed, thorough)
                    holds[own] = np.where(np.isnan(pvalue), holds[own], pvalue > 1 - level)
            covered[part.members[member], rows[column]] = holds
    covered[:, images] = covered[:, plan.sole[images]]
    return covered


def _own_seed(fitted: Fitted, seed: int) -> int:
    """Seeding by the data keeps each inner simulation independent, however the study is split up."""
    return seed + zlib.crc32(np.ascontiguousarray(fitted.y).tobytes())


def _unidentified(profiles: Profiles, roots: Roots) -> bool:
    """Whether one row's null leaves a parameter without effect, as judged by a few members."""
    stuck = np.flatnonzero(~roots.converged & np.isfinite(roots.r))
    if len(stuck) <= len(roots.r) / 2:
        return False
    some = profiles.take(stuck[:16])
    return bool(unidentified(some.objective, some.peak, roots.z[stuck[:16]]).mean() > 0.5)


def _pooled(
    fitted: Fitted, profiles: Profiles, roots: Roots, level: float, method: str, seed: int, thorough: bool
) -> Floats:
    """The calibrated p-values of one row's truth, from one set of draws."""
    count = choice.chosen_replicates(fitted, level, method, None, choice.THOROUGH if thorough else None)
    if count:
        tails = round(choice.FEWEST_IN_TAILS / (1 - level))
        count = int(np.clip(choice.DRAWS_EACH * len(roots.r), min(count, FEWEST_DRAWS), MOST_DRAWS).clip(tails))
    calibration = Calibration.of(profiles.objective, profiles.peak, count, _own_seed(fitted, seed))
    target = profiles.targets.take(np.zeros(1, int))
    return calibration._replace(thorough=thorough).pvalues([target], roots.z, roots.r, profiles.peak.root)


def _holds(
    profiles: Profiles, truth: Floats, bounds: Floats, near: Floats | None, level: float, method: str, calibrated: bool
) -> tuple[Mask, Roots]:
    """Whether each profile or r* interval holds the truth, and the fits there.

    Where the profile is near a parabola, that is so if the signed root at the truth is within the cutoff. Only for the
    other members are the ends found. Calibration needs only the fits.
    """
    gap, least, cutoffs = truth - profiles.estimate, NEAREST_TRUTH * profiles.scale, profiles.cutoffs(level)
    too_near = profiles.peak.ok & (np.abs(gap) < least) & (profiles.rule is not None)
    psi = np.where(too_near, profiles.estimate + np.copysign(least, gap), truth)
    guess = profiles.along_ridge(psi)
    roots = profiles.at(psi, [guess], interpolate=False)
    if calibrated and len(odd := np.flatnonzero(~roots.sure | (np.abs(roots.r) > cutoffs[:, 0]))):
        roots.adopt(odd, profiles.take(odd).afresh(psi[odd], None if near is None else np.tile(near, (len(odd), 1))))
    statistic = roots.r + roots.correction if method == "rstar" else roots.best
    holds, lopsided = (statistic <= cutoffs[:, 0]) & (-statistic <= cutoffs[:, 1]), profiles.lopsided(psi, roots.r)
    if calibrated:
        return holds, roots

    doubtful = np.where(holds, lopsided & (psi * profiles.estimate < 0), lopsided | ~roots.sure)
    if len(odd := np.flatnonzero(holds & ~doubtful & profiles.strays(roots.z, [guess]))):
        doubtful[odd] = profiles.take(odd).is_mirror(profiles.take(odd).maximum_above(roots.z[odd]))
    if len(odd := np.flatnonzero(~holds & ~doubtful)):
        plain = dataclasses.replace(profiles.take(odd), rule=None)
        doubtful[odd] = (plain.afresh(psi[odd]).excess > roots.excess[odd] + 0.01) | plain.bent(cutoffs[odd, 0])
    if len(odd := np.flatnonzero(doubtful)):
        part, (low, high) = profiles.take(odd), bounds[odd].T
        if part.targets.function is None:
            # Only a function can come back through a pole, so a parameter's other end is not needed.
            side = np.where(np.isnan(roots.best), gap, -roots.best)[odd]
            low = np.where((side > 0) & (gap[odd] > 0), part.estimate, low)
            high = np.where((side < 0) & (gap[odd] < 0), part.estimate, high)
        # The truth stands in for the other rows' paths, from which an interval's ends are also fitted.
        ends = interval_ends(part, cutoffs[odd], low, high, landmarks=None if near is None else near[None])
        lower, upper = np.where(ends.corrected | (method != "rstar"), ends.value, np.nan).T
        holds[odd] = (lower <= truth[odd]) & (truth[odd] <= upper)
    return holds, roots


def _is_image(fitted: Fitted, quantity: int, parameter: int, truth: Floats) -> bool:
    """Whether the quantity is monotone in its parameter wherever the batch's estimates and the truth lie."""
    seen = np.append(fitted.values[fitted.solution.ok, parameter], truth[parameter])
    return mapped_ends(fitted, quantity, parameter, seen.min(), seen.max()) is not None
