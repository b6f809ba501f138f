"""Parameters that have no effect, or only a joint one, found from the rank of the units' scores."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from likelab.inference.optimise.diagnosis import axis_falls, distances
from likelab.inference.optimise.newton import Optimum, magnitude
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.whitening import diagonal_matrices, diagonals
from likelab.inference.solution import lengths
from likelab.models.arrays import Floats, Mask, any_along, quietly

# A singular value below this share of the largest is 0.
NULL = 1e-12
# The most that a standard error can exceed the conditional one, with the rank still beyond doubt.
MOST_INFLATION = 1e3
# The least share of a null direction that involves a coordinate, and the least change of value that is an effect.
INVOLVED, EFFECT = 1e-6, 1e-3


def entangled(optimum: Optimum) -> Mask:
    """Searches so ill-conditioned that a direction with no effect could have passed for a curved one."""
    return any_along(lengths(optimum.root) > MOST_INFLATION * np.abs(diagonals(optimum.root)))


class Redundancy(NamedTuple):
    involved: Mask
    """B x P: the coordinates that have no effect, or only a joint one."""
    spare: Mask
    """As many of those as must be fixed for the rest to be determined."""


@quietly
def redundancy(objective: Objective, z: Floats, start: Floats) -> Redundancy:
    """Find the directions that move no unit's log-likelihood, at the estimate or at any point tried beside it."""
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
        found.involved[b] = lengths(null.T) > INVOLVED
        last_first = qr(np.round(null[:, ::-1], 6), mode="r", pivoting=True)[1]
        found.spare[b, size - 1 - last_first[:missing]] = True
    return found


def _has_effect(objective: Objective, z: Floats, start: Floats) -> Mask:
    """The coordinates that change the value when they alone move, by any amount."""
    return any_along(np.abs(axis_falls(objective, z, distances(z, start))) > EFFECT, (1, 2))


@quietly
def null_directions(objective: Objective, z: Floats, found: Redundancy) -> Floats:
    """The redundant directions at ``z`` itself, as columns."""
    _, vectors, scales = _score_spectrum(objective, z)
    rank = (~objective.fixed).sum(axis=1) - found.spare.sum(axis=1)
    null = np.arange(z.shape[1]) >= rank[:, None]
    return np.nan_to_num((vectors * null[:, :, None] * (found.involved / scales)[:, None, :]).mT)


def _score_spectrum(objective: Objective, z: Floats) -> tuple[Floats, Floats, Floats]:
    """Singular values and vectors of the units' scores, with each row and column scaled to size 1."""
    scores = objective.row_scores(z, diagonal_matrices(np.where(objective.fixed, 0.0, 1.0)))
    usable = ~any_along(~np.isfinite(scores), (1, 2))
    scores = np.where(usable[:, None, None], scores, 0.0)
    scales = np.ones(z.shape)
    for axis in (1, 2, 1):
        sizes = magnitude(np.abs(scores).max(axis=axis, keepdims=True))
        scores, scales = scores / sizes, scales * sizes[:, 0] if axis == 1 else scales
    _, values, vectors = np.linalg.svd(np.concatenate([scores, diagonal_matrices(0 * z)], axis=1), full_matrices=False)
    return np.where(usable[:, None], values / magnitude(values[:, :1]), np.nan), vectors, scales
