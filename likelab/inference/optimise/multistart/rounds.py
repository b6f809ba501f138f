"""The multistart: rounds of other starts for the members that the screen picks out, with the same budget for each.

A round ranks some hundreds of candidates, gives the best dozen a few steps, and takes the leaders to their maxima.
"""

import numpy as np

from likelab.inference.optimise import diagnosis
from likelab.inference.optimise.diagnosis import FLAT
from likelab.inference.optimise.local_search import persevere
from likelab.inference.optimise.multistart.candidates import Roles, candidates, roles
from likelab.inference.optimise.multistart.screen import patience
from likelab.inference.optimise.multistart.symmetries import distance, nearest
from likelab.inference.optimise.newton import Optimum, magnitude, maximise
from likelab.inference.optimise.objective import Local, Objective
from likelab.inference.optimise.rounding import RAN_OFF
from likelab.inference.optimise.structure import structure
from likelab.inference.optimise.whitening import among, diagonal_matrices, diagonals, solved
from likelab.inference.solution import lengths
from likelab.models.arrays import Floats, Ints, Mask, any_along, quietly

MOST_ROUNDS = 8
CANDIDATES, SEARCHES, FINALISTS = 1024, 12, 3
FIRST_STEPS, FINAL_STEPS = 10, 50
# The operations that one round may take for one data set. A costlier term gets fewer starts and fewer rounds.
BUDGET = 200_000_000
FEWEST_CANDIDATES = 16
# The array elements that the members which go through a round together may hold.
MEMORY = 2**23
# By how much a challenger must be higher: any maximum; a point that is no maximum, against one that is; and a spike.
# A mixture has many slightly higher maxima that fit a few close values.
GAIN, GAIN_WITHOUT_MAXIMUM, GAIN_BY_SPIKE = 0.01, 0.5, 5.0
# A spike's density stands out this many times more than the best fit's does, or than is usual.
SHARPER, USUAL_SPIKE = 2.0, 20.0
# A search among values that are mostly rounding finds ones this many times their usual jitter too high.
LUCKIEST = 30
RIDGE = 1e-12


@quietly
def multistart(objective: Objective, optimum: Optimum, start: Floats, rounds: Ints) -> None:
    """Move each member to the highest maximum found, until ``rounds`` of them in a row have gained nothing."""
    rounds, mean, share = rounds.copy(), roles(objective.problem), _share(objective)
    first = optimum.value.copy()
    together = max(MEMORY // (CANDIDATES * (objective.problem.design.n + objective.problem.size**2)), 1)
    for attempt in range(MOST_ROUNDS if share * CANDIDATES > FEWEST_CANDIDATES else 1):
        live = np.flatnonzero(rounds > 0)
        for members in (live[begin : begin + together] for begin in range(0, len(live), together)):
            part, best = objective.take(members), optimum.take(members)
            finalists = _round(part, best, start[members], mean, attempt)
            winner, wins = _winners(part, best, start[members], finalists)
            rounds[members] -= 1
            if len(won := members[wins]):
                gained = won[winner.value > best.value[wins] + GAIN_WITHOUT_MAXIMUM]
                optimum.put(won, winner)
                wanted = patience(objective.take(won), winner)
                rounds[won] = np.where(np.isin(won, gained), wanted, np.minimum(wanted, rounds[won]))
    persevere(objective, optimum, start, optimum.value > first)


@quietly
def challenger(objective: Objective, best: Optimum, start: Floats) -> Optimum | None:
    """For one member: a maximum that beats ``best``, if a round from starts that no fit uses finds one."""
    finalists = _round(objective, best, start, roles(objective.problem), MOST_ROUNDS)
    winner, wins = _winners(objective, best, start, finalists)
    return winner if wins[0] else None


def _share(objective: Objective) -> float:
    """How much of a full round the term's cost allows."""
    return min(BUDGET / (2 * CANDIDATES * objective.step_cost), 1.0)


def _each(objective: Objective, count: int) -> Objective:
    """``count`` searches for each member."""
    return objective.take(np.repeat(np.arange(len(objective.source)), count))


def _leaders(scores: Floats, count: int) -> Ints:
    """The places, in B x K scores laid end to end, of each member's best ``count``."""
    order = np.argsort(-np.where(np.isnan(scores), -np.inf, scores), axis=1, kind="stable")[:, :count]
    return (order + scores.shape[1] * np.arange(len(scores))[:, None]).ravel()


def _round(objective: Objective, best: Optimum, start: Floats, mean: Roles, attempt: int) -> Optimum:
    """The finalists, with each member's together. Those that had no chance have a value of minus infinity."""
    problem, count, share = objective.problem, len(start), _share(objective)
    # A peak that has wandered off is given back the shape that it began with. Two that have merged are near the right
    # place, although nothing is determined, so every other round restores only what has run far.
    undetermined = ~(lengths(best.root) < np.abs(best.z)) & (attempt % 2 == 1)
    lost = ~best.converged[:, None] & (undetermined | mean.linear | (np.abs(best.z) > RAN_OFF * magnitude(start)))
    most = max(int(share * CANDIDATES), FEWEST_CANDIDATES)
    groups = candidates(objective, start, np.where(lost, start, best.z), mean, attempt, most)
    points, searched = np.concatenate(groups, axis=1), int(np.clip(8 * share * SEARCHES, 2, SEARCHES))
    z, promise = _promise(_each(objective, points.shape[1]), points.reshape(-1, problem.size), mean)
    # The most promising can all lie on one plateau or beside the best so far, so each scattered group has its own.
    # The first is twice the size, and counts as two.
    promise, size = promise.reshape(count, -1), groups[1].shape[1]
    for group in np.split(promise[:, : 4 * size], 4, axis=1):
        own = np.unravel_index(_leaders(group, searched // 6), group.shape)
        group[own] = np.where(np.isfinite(group[own]), np.inf, -np.inf)
    searches, owners = _each(objective, searched), np.repeat(np.arange(count), searched)
    heat, before = maximise(searches, z[_leaders(promise, searched)], steps=FIRST_STEPS), best.take(owners)
    spiked = _spiked(searches, heat, before)
    reach = heat.value + np.fmin(heat.decrement**2, problem.n) - np.where(spiked, GAIN_BY_SPIKE, GAIN)
    hopeful = (heat.value > -np.inf) & ((reach > before.value) | ~before.converged)
    heat.value[~hopeful] = -np.inf
    leaders = _leaders(np.where(spiked & hopeful, np.finfo(float).min, heat.value).reshape(count, -1), FINALISTS)
    finalists = heat.take(leaders)
    if (going := (finalists.value > -np.inf) & ~finalists.converged).any():
        part = searches.take(leaders[going])
        finalists.put(going, maximise(part, finalists.z[going], steps=part.affordable_steps(FINAL_STEPS)))
    return finalists


def _promise(objective: Objective, z: Floats, mean: Roles) -> tuple[Floats, Floats]:
    """Each candidate with its linear coordinates at their best (variable projection), and the value that it promises.

    For a curve that is the value after a Gauss-Newton step, so a wave need not have its phase right to be noticed.
    """
    layout, gaussian = objective.problem.layout, structure(objective.problem.term).gaussian
    if not (gaussian or mean.linear.any()):
        return z, objective.value_in_slices(z)

    def step(here: Local, free: Mask) -> tuple[Floats, Floats]:
        scale = magnitude(np.sqrt(np.abs(diagonals(here.gauss_newton))))
        curvature = here.gauss_newton / scale[:, :, None] / scale[:, None, :] + RIDGE * np.eye(len(free))
        score = here.score / scale * free
        white = np.nan_to_num(solved(among(curvature, free[None]), score[:, :, None])[:, :, 0], posinf=0, neginf=0)
        return np.clip(here.z + np.nan_to_num(white / scale * unit), layout.low, layout.high), np.vecdot(white, score)

    unit = magnitude(z)
    here = objective.local_in_slices(z, diagonal_matrices(unit))
    if not gaussian:
        # A whole step may lead to where the data are impossible.
        values = objective.value_in_slices(projected := step(here, mean.linear)[0])
        return np.where((values > here.value)[:, None], projected, z), np.maximum(values, here.value)
    if mean.linear.any():
        here = objective.local_in_slices(step(here, mean.linear)[0], diagonal_matrices(unit))
    return step(here, mean.linear)[0], here.value + step(here, mean.moves)[1] / 2


def _spiked(objective: Objective, challenger: Optimum, best: Optimum) -> Mask:
    """The challengers in which the density of a few units stands out from the rest, more than in the best so far."""
    if objective.problem.least_squares:
        return np.zeros(len(best.z), bool)
    rows = (objective.rows(each.z) for each in (challenger, best))
    own, usual = (each.max(axis=1) - np.quantile(each, 0.9, axis=1, method="lower") for each in rows)
    return own > np.fmin(usual, np.log(USUAL_SPIKE)) + np.log(SHARPER)


def _is_higher(objective: Objective, challenger: Optimum, best: Optimum) -> Mask:
    """Whether each challenger is to be preferred. One that is no higher is, if it alone has converged."""
    spiked, unfinished = _spiked(objective, challenger, best), ~challenger.converged
    smooth = not structure(objective.problem.term).corners
    # A spike that has not converged may be on its way to infinity.
    cases = [spiked & unfinished, ~unfinished & ~best.converged, spiked, unfinished & best.converged & smooth]
    margin = np.select(cases, [np.inf, -FLAT, GAIN_BY_SPIKE, GAIN_WITHOUT_MAXIMUM], GAIN)
    found = best.value > -np.inf
    wins = challenger.value > np.where(found, best.value + margin, -np.inf)
    if (tested := wins & found & unfinished).any():
        noise = diagnosis.rounding_noise(objective.take(tested), challenger.z[tested])
        wins[tested] = (challenger.value - best.value - margin)[tested] > LUCKIEST * noise
    if not objective.problem.least_squares and (tested := wins & found).any():
        wins[tested] = ~any_along(diagnosis.degenerate_rows(objective.take(tested), challenger.take(tested)))
    return wins


def _winners(objective: Objective, best: Optimum, start: Floats, finalists: Optimum) -> tuple[Optimum, Mask]:
    """The finalists that beat their member's best, and whose they are. Among equals, the nearest to the start wins."""
    count = len(finalists.z) // len(start)
    searches, owners = _each(objective, count), np.repeat(np.arange(len(start)), count)
    finalists.converged[:] &= ~diagnosis.doubtful(searches, finalists, start[owners])
    values = np.where(_is_higher(searches, finalists, best.take(owners)), finalists.value, -np.inf)
    values = (values - GAIN * ~finalists.converged).reshape(-1, count)
    wins, tied = any_along(values > -np.inf), values >= values.max(axis=1, keepdims=True) - FLAT
    if wins.any():
        nearest(searches, finalists, start[owners])
    errors = lengths(finalists.root)[_leaders(values, 1)][owners]
    closeness = np.where(tied, -distance(finalists.z, start[owners], errors).reshape(-1, count), -np.inf)
    return finalists.take(_leaders(closeness, 1)[wins]), wins
