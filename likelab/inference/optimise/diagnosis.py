"""Why a search did not end at a regular maximum: tests that tell the causes apart, each on a whole batch."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from likelab.inference.optimise.newton import Optimum, magnitude, maximise
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.whitening import diagonal_matrices, diagonals
from likelab.inference.solution import lengths
from likelab.models.arrays import EPS, Floats, Ints, Mask, any_along, quietly

# Two log-likelihoods closer than this are equal.
FLAT = 1e-6
# Relative to y: a search that is still rising is singular below the first width, and any search below the second.
SPIKE_WIDTH, ROUNDING_WIDTH = 1e-12, 8 * EPS
NULL = 1e-12
BLURRED = 1e-3


def _each_axis(objective: Objective, z: Floats, moves: Floats) -> tuple[Objective, Floats]:
    """For B x ... x P moves, the points with one coordinate moved at a time, flattened, with their objective."""
    points = z.reshape(len(z), *[1] * (moves.ndim - 1), -1) + diagonal_matrices(moves)
    return objective.take(np.repeat(np.arange(len(z)), moves[0].size)), points.reshape(-1, z.shape[1])


@quietly
def degenerate_rows(objective: Objective, optimum: Optimum) -> Mask:
    """B x N: the rows whose density is so narrow that the last digits of y matter. Only a singularity is."""
    y = objective.data
    # Where all of y is one value, there is no spread for any density to match.
    constant = (np.ptp(y, axis=1) == 0) & (optimum.value > 0)
    width = np.select([optimum.converged, constant], [ROUNDING_WIDTH, 1e-6], SPIKE_WIDTH)
    size, here = magnitude(np.abs(y).max(axis=1)), objective.rows(optimum.z)

    def falls_at(nudge: Floats) -> tuple[Floats, Mask]:
        """The lesser fall of each row's density, and whether it is impossible on one side."""
        beside = np.array([objective.rows(optimum.z, y + side * nudge[:, None]) for side in (1, -1)])
        possible = np.isfinite(beside)
        return np.fmin(*np.where(possible, here - beside, np.nan)), ~possible.all(axis=0)

    narrow = (here + np.log(width * size)[:, None] > -25) & (falls_at(width * size)[0] > 0.3)
    # At an edge of the support a density may rise as a power so weak that it never looks narrow.
    nudge = np.maximum(1e-8 * np.ptp(y, axis=1), ROUNDING_WIDTH * size)
    (fall, at_edge), (further, _) = falls_at(nudge), falls_at(10 * nudge)
    return narrow | (at_edge & (fall > 0.01) & (further > fall + 0.01) & ~optimum.converged[:, None])


def without_spikes(objective: Objective, optimum: Optimum) -> Floats:
    """The values if each spike were only as high as the best of the other units. A true maximum can beat that."""
    rows, spikes = objective.rows(optimum.z), degenerate_rows(objective, optimum)
    highest = np.where(spikes, -np.inf, rows).max(axis=1, keepdims=True)
    return optimum.value - np.where(spikes & np.isfinite(highest), rows - highest, 0.0).sum(axis=1)


@quietly
def degenerate_parameters(objective: Objective, z: Floats, start: Floats, rows: Mask) -> Mask:
    """The coordinates that the height of the spikes hangs on."""
    back = 0.1 * np.where(z == start, magnitude(z), start - z)
    probes, points = _each_axis(objective, z, back)
    fall = objective.rows(z)[:, None, :] - probes.rows(points).reshape(*z.shape, -1)
    return (~(fall < 2) & rows[:, None, :]).any(axis=2) & ~objective.fixed


@quietly
def doubtful(objective: Objective, optimum: Optimum, start: Floats) -> Mask:
    """Converged searches whose curvature may be nothing but rounding, since the values do not bear it out."""
    errors = lengths(optimum.root)
    huge = optimum.converged & (errors > 1e4 * magnitude(optimum.z, start)).any(axis=1)
    # Where the residuals are near the rounding, the second derivatives can add next to nothing to Gauss-Newton's.
    if (found := optimum.converged & blurred(optimum, BLURRED)).any():
        found &= any_along(lengths(optimum.gauss_newton_root) > 10 * errors)
    if not huge.any():
        return found
    part, widest = optimum.take(huge), np.argmax(errors / magnitude(optimum.z, start), axis=1)[huge]
    row = part.root[np.arange(len(widest)), widest]
    step = 0.01 * np.vecdot(part.root, (row / lengths(row)[:, None])[:, None, :])
    falls = [part.value - objective.take(huge).value(part.z + side * step) for side in (1, -1)]
    huge[huge] = ~(np.abs(np.log(np.array(falls) / 5e-5)) < 1).all(axis=0)
    return found | huge


def blurred(optimum: Optimum, share: float) -> Mask:
    """Searches where the rounding of some coordinate is more than this share of its conditional error."""
    conditional = np.abs(diagonals(optimum.root))
    return any_along((EPS * np.abs(optimum.z) > share * conditional) & (conditional > 0))


@quietly
def rounding_noise(objective: Objective, z: Floats) -> Floats:
    """How much the value jitters as the last digits of the coordinates change. The median overlooks a step."""
    (count, size), layout, rungs = z.shape, objective.problem.layout, np.arange(16)
    inward = np.where(z - layout.low < layout.high - z, z - layout.low, z - layout.high)
    # Right beside a bound, as in 1 + tiny, even the first digits of the distance may have been rounded away.
    nudge = np.where(np.abs(inward) < 1e-7 * magnitude(layout.start), 1e-2 * inward, 1e-13 * z) * ~objective.fixed
    points = z[:, None] + rungs[:, None] * (nudge * np.random.default_rng(0).uniform(1, 2, size))[:, None]
    values = objective.take(np.repeat(np.arange(count), len(rungs))).value(points.reshape(-1, size))
    return np.nan_to_num(np.median(np.abs(np.diff(values.reshape(count, -1), 4)), axis=1) / 4, posinf=0.0)


def entangled(optimum: Optimum) -> Mask:
    """Searches so ill-conditioned that a direction with no effect could have passed for a curved one."""
    return any_along(lengths(optimum.root) > 1e3 * np.abs(diagonals(optimum.root)))


class Redundancy(NamedTuple):
    involved: Mask
    """B x P: the coordinates that have no effect, or only a joint one."""
    spare: Mask
    """As many of those as must be held for the rest to be determined."""


@quietly
def redundancy(objective: Objective, z: Floats, start: Floats) -> Redundancy:
    """Find the directions that move no row's log-likelihood, at the estimate or at any point tried beside it."""
    count, size = z.shape
    rng, free, layout = np.random.default_rng(0), ~objective.fixed, objective.problem.layout
    best = np.full(count, -1)
    generic = np.zeros((count, size, size))
    for centre, reach in ((z, 1e-2), (z, 1e-9), (start, 0.3), (start, 1e-3)):
        members = np.flatnonzero(best < free.sum(axis=1))
        if not len(members):
            break
        point = np.clip(centre + reach * magnitude(centre) * rng.uniform(-1, 1, size), layout.low, layout.high)
        values, vectors, _ = _score_spectrum(objective.take(members), np.where(free, point, z)[members])
        rank = np.where(np.isfinite(values).all(axis=1), (values > NULL).sum(axis=1), -1)
        higher = rank > best[members]
        best[members[higher]], generic[members[higher]] = rank[higher], vectors[higher]
    found = Redundancy(np.zeros_like(free), np.zeros_like(free))
    for b in np.flatnonzero((best >= 0) & (best < free.sum(axis=1))):
        null, missing = generic[b, best[b] :] * free[b], free[b].sum() - best[b]
        # A threshold has no derivative either, but the values show its effect.
        if (alone := lengths(null.T) > 1 - 1e-9).any():
            stepped = alone & _has_effect(objective.take(np.array([b])), z[b : b + 1], start[b : b + 1])[0]
            null, missing = null * ~stepped, missing - stepped.sum()
        found.involved[b] = lengths(null.T) > 1e-6
        last_first = qr(np.round(null[:, ::-1], 6), mode="r", pivoting=True)[1]
        found.spare[b, size - 1 - last_first[:missing]] = True
    return found


@quietly
def on_cliff(objective: Objective, z: Floats, start: Floats) -> Mask:
    """The searches that stand right beside values for which the data are impossible."""
    falls = _falls(objective, z, 1e-7 * magnitude(z, start)[:, None, :])
    return any_along(np.isinf(falls).any(axis=(1, 2)) & ~objective.fixed)


def _has_effect(objective: Objective, z: Floats, start: Floats) -> Mask:
    """The coordinates that change the value when they alone move, by any amount."""
    return any_along(np.abs(_falls(objective, z, _ladder(z, start))) > 1e3 * FLAT, (1, 2))


def _ladder(z: Floats, start: Floats) -> Floats:
    """B x K x P distances, from the rounding of each coordinate to far beyond its size."""
    largest = magnitude(z, magnitude(start))
    return np.geomspace(1e-15 * np.maximum(magnitude(z, start), 1e-25 * largest), 1e3 * largest, 48, axis=1)


def _falls(objective: Objective, z: Floats, ladder: Floats) -> Floats:
    """B x 2 x K x P: how far the value falls at each distance to either side."""
    layout, moves = objective.problem.layout, np.stack([ladder, -ladder], axis=1)
    probes, points = _each_axis(objective, z, moves)
    there = probes.value(np.clip(points, layout.low, layout.high)).reshape(moves.shape)
    return objective.value(z)[:, None, None, None] - there


@quietly
def null_directions(objective: Objective, z: Floats, found: Redundancy) -> Floats:
    """The redundant directions at ``z`` itself, as columns."""
    _, vectors, scales = _score_spectrum(objective, z)
    rank = (~objective.fixed).sum(axis=1) - found.spare.sum(axis=1)
    null = np.arange(z.shape[1]) >= rank[:, None]
    return np.nan_to_num((vectors * null[:, :, None] * (found.involved / scales)[:, None, :]).mT)


def _score_spectrum(objective: Objective, z: Floats) -> tuple[Floats, Floats, Floats]:
    """Singular values and vectors of the rows' scores, with the units of rows and columns taken out."""
    scores = objective.row_scores(z, diagonal_matrices(np.where(objective.fixed, 0.0, 1.0)))
    usable = ~any_along(~np.isfinite(scores), (1, 2))
    scores = np.where(usable[:, None, None], scores, 0.0)
    scales = np.ones(z.shape)
    for axis in (1, 2, 1):
        sizes = magnitude(np.abs(scores).max(axis=axis, keepdims=True))
        scores, scales = scores / sizes, scales * sizes[:, 0] if axis == 1 else scales
    _, values, vectors = np.linalg.svd(np.concatenate([scores, diagonal_matrices(0 * z)], axis=1), full_matrices=False)
    return np.where(usable[:, None], values / magnitude(values[:, :1]), np.nan), vectors, scales


class FlatProfiles(NamedTuple):
    level: Mask
    """B x 2 x P: whether the profile likelihood is no lower far below, and far above, each estimate."""
    moved: Mask
    """B x P: the coordinates that followed on those excursions."""
    highest: Floats
    """B x P: the best point met."""
    gain: Floats


@quietly
def flat_profiles(objective: Objective, optimum: Optimum, start: Floats) -> FlatProfiles:
    """Hold each poorly determined coordinate far to either side, and fit the rest again."""
    (count, size), layout = optimum.z.shape, objective.problem.layout
    unit, errors = magnitude(optimum.z, magnitude(start)), lengths(optimum.root)
    weak = ~(errors < unit / 2) & ~objective.fixed
    found = FlatProfiles(np.zeros((count, 2, size), bool), np.zeros_like(weak), optimum.z.copy(), np.zeros(count))
    member, side, axis = np.nonzero(np.stack([weak, weak], axis=1))
    if not len(member):
        return found
    z, sign = optimum.z[member], 2 * side - 1
    now = optimum.z[member, axis]
    room = np.where(side == 1, layout.high[axis] - now, now - layout.low[axis])
    distance = np.minimum(3 * unit[member, axis], 0.999 * room)
    # From far out a step back is still at infinity, or past it on the other side, so go back all the way.
    home = magnitude(start)[member, axis]
    returning = (sign * now < -10 * home) & (distance > np.abs(now) / 2)
    target = np.clip(np.where(returning, -sign * home, now + sign * distance), layout.low[axis], layout.high[axis])

    reached = refit_at(objective.take(member), optimum.take(member), start[member], axis, target)
    level = (reached.value >= optimum.value[member] - FLAT) & (distance > 1e-3 * unit[member, axis])
    found.level[member, side, axis] = level
    shift = np.abs(reached.z - z)
    followed = (shift > np.fmin(1e-2 * np.abs(z), 0.1 * errors[member])) & (shift > 1e-7 * errors[member])
    np.logical_or.at(found.moved, member, level[:, None] & followed)
    for probe in np.argsort(reached.value):
        found.highest[member[probe]] = reached.z[probe]
        found.gain[member[probe]] = reached.value[probe] - optimum.value[member[probe]]
    return found


def refit_at(objective: Objective, optimum: Optimum, start: Floats, axis: Ints, target: Floats) -> Optimum:
    """Hold each member's ``axis`` at its target, and climb with the rest until the value is as high as before."""
    z, layout, members = optimum.z, objective.problem.layout, np.arange(len(axis))
    fixed, now = np.eye(z.shape[1], dtype=bool)[axis], z[members, axis, None]
    row = optimum.root[members, axis]
    ridge = np.nan_to_num(np.vecdot(optimum.root, row[:, None, :]) / lengths(row)[:, None] ** 2)
    in_proportion = z * np.nan_to_num(target[:, None] / now, posinf=1.0, neginf=1.0)
    guesses = np.stack([z, z + (target[:, None] - now) * ridge, in_proportion, start])
    guesses = np.clip(np.where(fixed, target[:, None], np.where(objective.fixed, z, guesses)), layout.low, layout.high)
    probes = objective.fixing(fixed)
    best = guesses[np.argmax([probes.value(guess) for guess in guesses], axis=0), members]
    return maximise(probes, best, steps=probes.affordable_steps(60), goal=optimum.value - FLAT)


@quietly
def vanishing(objective: Objective, optimum: Optimum, start: Floats) -> Mask:
    """The coordinates that are best as near 0 as can be, where the model breaks: a width that makes a step."""
    z = optimum.z
    breaks = _falls(objective, z, np.abs(z)[:, None, :] * [[1], [1.001]]) > 1
    breaks = np.where(z > 0, breaks[:, 1].any(axis=1), breaks[:, 0].any(axis=1))
    found = breaks & ~objective.fixed & ~(lengths(optimum.root) < np.abs(z))
    if found.any():
        member, axis = np.nonzero(found)
        reached = refit_at(objective.take(member), optimum.take(member), start[member], axis, z[found] / 2)
        found[member, axis] = reached.value >= optimum.value[member] - FLAT
    return found


@quietly
def borne_out(objective: Objective, optimum: Optimum) -> Mask:
    """B x P: whether the values along each coordinate are those of a parabola with the curvature that was found."""
    unit = magnitude(optimum.z)
    step = 0.01 * unit / np.sqrt(diagonals(objective.local(optimum.z, diagonal_matrices(unit)).information))
    falls = _falls(objective, optimum.z, np.nan_to_num(step, posinf=0)[:, None, :]).mean(axis=(1, 2))
    return np.abs(np.log(falls / 5e-5)) < 1


@quietly
def polished(objective: Objective, z: Floats, start: Floats, tolerance: float = 1e-10) -> tuple[Floats, Floats]:
    """Finish each search without derivatives, which mislead at a kink. Returns the points and their values.

    This is a batched evolution strategy: the cloud of trial points learns the shape of the ridge that it is on.
    """
    size, layout = z.shape[1], objective.problem.layout
    rng, cloud = np.random.default_rng(0), 16 * max(1, size // 2)
    weights = np.log(cloud / 4 + 0.5) - np.log(np.arange(1, cloud // 4 + 1))
    weights /= weights.sum()
    best, value = z.copy(), objective.value(z)
    centre, root = z.copy(), diagonal_matrices(_widths(objective, z, start) * ~objective.fixed)
    members = np.flatnonzero(~objective.fixed.all(axis=1))
    for _ in range(100 + 60 * size):
        if not len(members):
            break
        draws, rows = rng.normal(size=(cloud // 2, size)), np.arange(len(members))
        draws = np.vstack([draws, -draws])
        points = np.clip(centre[members, None] + draws @ root[members].mT, layout.low, layout.high)
        values = objective.take(np.repeat(members, cloud)).value(points.reshape(-1, size)).reshape(-1, cloud)
        order = np.argsort(-values, axis=1)[:, : len(weights)]
        top, elite = values[rows, order[:, 0]], draws[order]
        higher = top > value[members]
        best[members[higher]], value[members[higher]] = points[rows, order[:, 0]][higher], top[higher]
        centre[members] = weights @ points[rows[:, None], order]
        shape = 0.6 * np.eye(size) + 0.4 * (elite.mT * weights) @ elite
        root[members] = root[members] @ np.linalg.cholesky(shape)
        lowest = np.where(np.isfinite(values), values, np.inf).min(axis=1)
        members = members[~(np.abs(value[members] - lowest) < tolerance + 100 * EPS * np.abs(lowest))]
    best, value = _along_axes(objective, best, value, start, tolerance)
    # The values ignore a coordinate that is solved for, such as a curve's noise, so the cloud has let it drift.
    return objective.local(best, diagonal_matrices(magnitude(best))).z, value


def _widths(objective: Objective, z: Floats, start: Floats) -> Floats:
    """How far each coordinate must move to matter. A cliff on one side does not count: it would trap the cloud."""
    ladder = _ladder(z, start)
    falls = np.abs(_falls(objective, z, ladder))
    enough = (np.where(np.isinf(falls), 0.0, falls).sum(axis=1) > 0.1) | np.isinf(falls).all(axis=1)
    distance = np.take_along_axis(ladder, np.argmax(enough, axis=1)[:, None, :], axis=1)[:, 0]
    return np.where(enough.any(axis=1), distance, magnitude(z, start))


def _along_axes(
    objective: Objective, z: Floats, value: Floats, start: Floats, tolerance: float
) -> tuple[Floats, Floats]:
    """Take the best move of a single coordinate while there is one. A cloud stalls where two edges meet."""
    layout, members = objective.problem.layout, np.arange(len(z))
    for _ in range(40):
        part, ladder = objective.take(members), _ladder(z[members], start[members])
        gains = np.where(part.fixed[:, None, None], 0.0, np.nan_to_num(-_falls(part, z[members], ladder)))
        side, rung, axis = np.unravel_index(gains.reshape(len(members), -1).argmax(axis=1), gains.shape[1:])
        rows = np.flatnonzero(gains.max(axis=(1, 2, 3)) > tolerance + 100 * EPS * np.abs(value[members]))
        if not len(rows):
            break
        members, side, rung, axis = members[rows], side[rows], rung[rows], axis[rows]
        moved = z[members, axis] + (1 - 2 * side) * ladder[rows, rung, axis]
        z[members, axis] = np.clip(moved, layout.low[axis], layout.high[axis])
        value[members] += gains[rows, side, rung, axis]
    return z, value


class Corners(NamedTuple):
    """The shape of the likelihood along each axis, at the least distance where it has clearly fallen."""

    kinked: Mask
    cliff: Mask
    rising: Mask


@quietly
def corners(objective: Objective, z: Floats, start: Floats) -> Corners:
    unit, ladder = magnitude(z, start), _ladder(z, start)
    here, falls = objective.local(z, diagonal_matrices(unit)), _falls(objective, z, ladder)
    enough = np.abs(falls).sum(axis=1) > np.maximum(FLAT, 1e3 * EPS * np.abs(here.value))[:, None, None]
    rung = np.argmax(enough, axis=1)[:, None, :]
    distance = np.take_along_axis(ladder, rung, axis=1)[:, 0]
    falls = np.take_along_axis(falls, rung[:, None], axis=2)[:, :, 0]
    smooth = np.abs(diagonals(here.information)) * (distance / unit) ** 2
    free = ~objective.fixed & enough.any(axis=1)
    cliff = free & np.isinf(falls).any(axis=1)
    kinked = free & ~cliff & (falls.sum(axis=1) > 3 * smooth + FLAT / 10)
    return Corners(kinked, cliff, free & (falls.min(axis=1) < -FLAT / 10))
