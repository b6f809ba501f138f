"""What the likelihood's values alone show around a point: spikes, rounding, kinks and edges."""

from typing import NamedTuple

import numpy as np

from likelab.inference.optimise.newton import Optimum, magnitude
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.whitening import diagonal_matrices, diagonals
from likelab.inference.solution import lengths
from likelab.models.arrays import EPS, Floats, Mask, any_along, quietly

# Two log-likelihoods closer than this are equal.
FLAT = 1e-6
# Relative to y: a search that is still rising is singular below the first width, and any search below the second.
SPIKE_WIDTH, ROUNDING_WIDTH = 1e-12, 8 * EPS
# A fit is blurred if rounding a coordinate moves it by this many conditional standard errors.
BLURRED = 1e-3
# A standard error this many times a coordinate's size is checked against the values, at this many errors away.
HUGE_ERROR, PARABOLA_STEP = 1e4, 0.01


def _each_axis(objective: Objective, z: Floats, moves: Floats) -> tuple[Objective, Floats]:
    """For B x ... x P moves, the points with one coordinate moved at a time, flattened, with their objective."""
    points = z.reshape(len(z), *[1] * (moves.ndim - 1), -1) + diagonal_matrices(moves)
    return objective.take(np.repeat(np.arange(len(z)), moves[0].size)), points.reshape(-1, z.shape[1])


@quietly
def degenerate_rows(objective: Objective, optimum: Optimum) -> Mask:
    """B x U: the units whose density is so narrow that the last digits of y matter. Only a singularity is."""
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
    huge = optimum.converged & (errors > HUGE_ERROR * magnitude(optimum.z, start)).any(axis=1)
    # Where the residuals are near the rounding, the second derivatives can add next to nothing to Gauss-Newton's.
    if (found := optimum.converged & blurred(optimum, BLURRED)).any():
        found &= any_along(lengths(optimum.gauss_newton_root) > 10 * errors)
    if not huge.any():
        return found
    part, widest = optimum.take(huge), np.argmax(errors / magnitude(optimum.z, start), axis=1)[huge]
    row = part.root[np.arange(len(widest)), widest]
    step = PARABOLA_STEP * np.vecdot(part.root, (row / lengths(row)[:, None])[:, None, :])
    falls = [part.value - objective.take(huge).value(part.z + side * step) for side in (1, -1)]
    huge[huge] = ~is_parabola(np.array(falls)).all(axis=0)
    return found | huge


def is_parabola(falls: Floats) -> Mask:
    """Whether falls at ``PARABOLA_STEP`` standard errors are those that the curvature predicts, to a factor of e."""
    return np.abs(np.log(falls / (PARABOLA_STEP**2 / 2))) < 1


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


@quietly
def on_cliff(objective: Objective, z: Floats, start: Floats) -> Mask:
    """The searches that stand right beside values for which the data are impossible."""
    falls = axis_falls(objective, z, 1e-7 * magnitude(z, start)[:, None, :])
    return any_along(np.isinf(falls).any(axis=(1, 2)) & ~objective.fixed)


def distances(z: Floats, start: Floats) -> Floats:
    """B x K x P distances, from the rounding of each coordinate to far beyond its size."""
    largest = magnitude(z, magnitude(start))
    return np.geomspace(1e-15 * np.maximum(magnitude(z, start), 1e-25 * largest), 1e3 * largest, 48, axis=1)


def axis_falls(objective: Objective, z: Floats, ladder: Floats) -> Floats:
    """B x 2 x K x P: how far the value falls at each distance to either side."""
    layout, moves = objective.problem.layout, np.stack([ladder, -ladder], axis=1)
    probes, points = _each_axis(objective, z, moves)
    there = probes.value(np.clip(points, layout.low, layout.high)).reshape(moves.shape)
    return objective.value(z)[:, None, None, None] - there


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
    ladder = distances(z, start)
    falls = np.abs(axis_falls(objective, z, ladder))
    enough = (np.where(np.isinf(falls), 0.0, falls).sum(axis=1) > 0.1) | np.isinf(falls).all(axis=1)
    distance = np.take_along_axis(ladder, np.argmax(enough, axis=1)[:, None, :], axis=1)[:, 0]
    return np.where(enough.any(axis=1), distance, magnitude(z, start))


def _along_axes(
    objective: Objective, z: Floats, value: Floats, start: Floats, tolerance: float
) -> tuple[Floats, Floats]:
    """Take the best move of a single coordinate while there is one. A cloud stalls where two edges meet."""
    layout, members = objective.problem.layout, np.arange(len(z))
    for _ in range(40):
        part, ladder = objective.take(members), distances(z[members], start[members])
        gains = np.where(part.fixed[:, None, None], 0.0, np.nan_to_num(-axis_falls(part, z[members], ladder)))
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
    unit, ladder = magnitude(z, start), distances(z, start)
    here, falls = objective.local(z, diagonal_matrices(unit)), axis_falls(objective, z, ladder)
    # Rounding makes kinks everywhere, so look only where the fall is far above it.
    noise = np.maximum(EPS * np.abs(here.value), rounding_noise(objective, z))
    enough = np.abs(falls).sum(axis=1) > np.maximum(FLAT, 1e3 * noise)[:, None, None]
    rung = np.argmax(enough, axis=1)[:, None, :]
    distance = np.take_along_axis(ladder, rung, axis=1)[:, 0]
    falls = np.take_along_axis(falls, rung[:, None], axis=2)[:, :, 0]
    smooth = np.abs(diagonals(here.information)) * (distance / unit) ** 2
    free = ~objective.fixed & enough.any(axis=1)
    cliff = free & np.isinf(falls).any(axis=1)
    kinked = free & ~cliff & (falls.sum(axis=1) > 3 * smooth + FLAT / 10)
    return Corners(kinked, cliff, free & (falls.min(axis=1) < -FLAT / 10))
