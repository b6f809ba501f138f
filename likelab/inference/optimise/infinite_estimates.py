"""Estimates that run to infinity or to 0 along a level profile, and what derived quantities tend to there."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from likelab.inference.optimise.diagnosis import FLAT, PARABOLA_STEP, axis_falls, is_parabola
from likelab.inference.optimise.newton import Optimum, magnitude, maximise
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.whitening import diagonal_matrices, diagonals
from likelab.inference.solution import Solution, lengths
from likelab.models.arrays import Floats, Ints, Mask, quietly

# A profile is probed this many times a coordinate's size away, and a ridge at points that are this many times farther.
FAR, FARTHER = 3.0, 4.0
REFIT_STEPS = 60
# A point is on the ridge if its log-likelihood is within this of the top.
ON_RIDGE = 0.01
# A quantity is steady if it changes by under this share, and has a limit if its changes shrink by this factor.
STEADY, SHRINKING = 1e-4, 0.7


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
    """Fix each poorly determined coordinate far to either side, and fit the rest again."""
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
    distance = np.minimum(FAR * unit[member, axis], 0.999 * room)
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
    """Fix each member's ``axis`` at its target, and maximise over the rest until the value is as high as before."""
    z, layout, members = optimum.z, objective.problem.layout, np.arange(len(axis))
    fixed, now = np.eye(z.shape[1], dtype=bool)[axis], z[members, axis, None]
    row = optimum.root[members, axis]
    ridge = np.nan_to_num(np.vecdot(optimum.root, row[:, None, :]) / lengths(row)[:, None] ** 2)
    in_proportion = z * np.nan_to_num(target[:, None] / now, posinf=1.0, neginf=1.0)
    guesses = np.stack([z, z + (target[:, None] - now) * ridge, in_proportion, start])
    guesses = np.clip(np.where(fixed, target[:, None], np.where(objective.fixed, z, guesses)), layout.low, layout.high)
    probes = objective.fixing(fixed)
    best = guesses[np.argmax([probes.value(guess) for guess in guesses], axis=0), members]
    return maximise(probes, best, steps=probes.affordable_steps(REFIT_STEPS), goal=optimum.value - FLAT)


@quietly
def vanishing(objective: Objective, optimum: Optimum, start: Floats) -> Mask:
    """The coordinates that are best as near 0 as can be, where the model breaks: a width that makes a step."""
    z = optimum.z
    breaks = axis_falls(objective, z, np.abs(z)[:, None, :] * [[1], [1.001]]) > 1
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
    step = PARABOLA_STEP * unit / np.sqrt(diagonals(objective.local(optimum.z, diagonal_matrices(unit)).information))
    falls = axis_falls(objective, optimum.z, np.nan_to_num(step, posinf=0)[:, None, :]).mean(axis=(1, 2))
    return is_parabola(falls)


@quietly
def limits(objective: Objective, solution: Solution, quantities: Callable[[Floats], Floats]) -> Floats:
    """B x Q, from three points on each ridge: a ratio of two infinite estimates may be finite.

    ``quantities`` takes the parameters."""
    problem, members = objective.problem, np.arange(len(solution.z))
    start = np.broadcast_to(problem.layout.start, solution.z.shape)
    axis = np.argmax(np.isinf(solution.theta) * np.abs(solution.z) / magnitude(start), axis=1)
    outward = np.sign(solution.theta[members, axis])
    # No value is as high as this, so that each refit goes to the top of the ridge.
    here = Optimum.empty(solution.z)._replace(root=solution.root, value=np.full(len(members), np.inf))
    path = [quantities(problem.to_parameters(here.z))]
    for _ in range(2):
        now = here.z[members, axis]
        reached = refit_at(objective, here, start, axis, now + outward * (FARTHER - 1) * magnitude(now))
        on_ridge = reached.value > solution.loglik - ON_RIDGE
        here.z[on_ridge] = reached.z[on_ridge]
        path.append(quantities(problem.to_parameters(here.z)))
    first, second = np.diff(path, axis=0)
    steady = np.abs(first) + np.abs(second) <= STEADY * np.abs(path[0])
    # Aitken's extrapolation is exact where the distance from the limit is a power of the infinite parameter.
    limit = np.where(steady, path[0], path[2] - second**2 / (second - first))
    limit[np.abs(limit) < 1e-3 * np.abs(first)] = 0.0
    settles = steady | (np.abs(second) < SHRINKING * np.abs(first))
    at_infinity = quantities(solution.theta)
    agrees = np.abs(at_infinity - limit) <= np.abs(first) + STEADY * np.abs(limit)
    diverged = np.where(np.isnan(at_infinity) & (first * second > 0), second * np.inf, at_infinity)
    return np.where(settles & ~agrees, limit, diverged)
