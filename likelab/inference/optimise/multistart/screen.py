"""The screen: cheap signs, from one data set and its fit, that the likelihood has a higher maximum elsewhere."""

import enum

import jax
import jax.numpy as jnp
import numpy as np

from likelab.inference.optimise.diagnosis import FLAT
from likelab.inference.optimise.multistart.symmetries import signless
from likelab.inference.optimise.newton import STATIONARY, Optimum
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.structure import Series, has_residuals, series, structure
from likelab.inference.optimise.whitening import diagonal_matrices, inverses
from likelab.inference.runtime.batching import kernel
from likelab.inference.solution import lengths
from likelab.models.arrays import Array, Floats, Ints, Mask, any_along, quietly
from likelab.models.response import Response
from likelab.models.terms.gaussian import LeastSquares
from likelab.models.terms.protocol import Term

# The residuals' serial correlation as a normal score: a sound fit passes it at most once in 30,000 times.
PATTERN = 4.0
# A nonlinear parameter is weakly determined if its standard error is over this share of it.
WEAK = 0.2
# The distances along each axis, in conditional standard errors, at which the likelihood must keep falling.
RADII = 3.0 * 2.0 ** np.arange(6)
# With residuals that show nothing, no second maximum lies beyond a fall as deep as this.
DEEP = 15.0


class Patience(enum.IntEnum):
    """How many rounds of the multistart may pass without a gain."""

    NONE = 0
    SOME = 1
    UNCONVERGED = 2
    MISFIT = 4


@quietly
def patience(objective: Objective, optimum: Optimum) -> Ints:
    """For each member, how hard a higher maximum is worth looking for."""
    problem, form = objective.problem, structure(objective.problem.term)
    finite = optimum.value > -np.inf
    if form.unimodal:
        stalled = ~optimum.converged & ~(optimum.decrement < STATIONARY)
        return np.where(finite, stalled * Patience.SOME, Patience.MISFIT)
    rounds = np.where(optimum.converged, form.corners * Patience.SOME, Patience.UNCONVERGED)
    doubted, depth = optimum.converged, np.full(len(finite), np.inf)
    if (orderings := series(problem.design)) and has_residuals(problem):
        pattern, dispersion = _misfit(objective, optimum.z, orderings)
        rounds[pattern > PATTERN] = Patience.MISFIT
        variances = np.einsum("bpk,bpk->bp", optimum.root, optimum.root) * dispersion[:, None]
        weak = (variances > (WEAK * optimum.z) ** 2) @ form.nonlinear
        doubted, depth = doubted & (weak | any_along(optimum.active)), DEEP * dispersion
    if len(members := np.flatnonzero(doubted & (rounds == 0))):
        rounds[members] = _stops_falling(objective.take(members), optimum.take(members), depth[members])
    return np.where(finite, rounds, Patience.MISFIT)


@jax.tree_util.register_static
class _Span(tuple[int, int, int]):
    """A slice that is compiled in, since picking rows by an array would take longer than all the rest."""


@kernel
def _serial_correlation(shared: tuple[Term, list[_Span | Array]], z: Array, y: Response) -> Array:
    """The residuals' largest lag-one correlation along any series, as a normal score, and their mean square."""
    term, orders = shared
    if isinstance(term, LeastSquares):
        residuals, variance = term.misfit(z, y), term.scale(z) ** 2
    elif structure(term).gaussian:
        residuals, variance = term.residuals(z, y, jax.random.key(0)), 1.0
    else:
        residuals, variance = y.values - term.mean(z), np.inf
    # A row of weight 0 is not among the data.
    present = jnp.ones(len(residuals)) if y.weights is None or term.units != term.observations else y.weights > 0
    residuals, scores = jnp.where(present, residuals, 0.0), []
    for order in orders:
        each, count = (part[slice(*order) if isinstance(order, _Span) else order] for part in (residuals, present))
        scores.append(jnp.arctanh(each[1:] @ each[:-1] / (each @ each)) * jnp.sqrt(count.sum()))
    return jnp.array([jnp.nanmax(jnp.array(scores)), residuals @ residuals / present.sum() / variance])


def _misfit(objective: Objective, z: Floats, orderings: list[Series]) -> tuple[Floats, Floats]:
    """How alike neighbouring residuals are, as a missed peak or wave makes them, and by how much they are too wide."""
    problem = objective.problem
    orders = [_Span(rows.indices(problem.design.n)) if isinstance(rows, slice) else rows for rows, _ in orderings]
    pattern, dispersion = _serial_correlation((problem.term, orders), z, objective.response, work=problem.cost).T
    return pattern, np.fmax(dispersion, 1.0)


def _stops_falling(objective: Objective, optimum: Optimum, depth: Floats) -> Mask:
    """Whether the likelihood rises again or levels off along some axis, before it has fallen by ``depth``.

    This is Ursem's (1999) hill-valley test. No concave likelihood fails it.
    """
    problem, z = objective.problem, optimum.z
    size = problem.size - problem.free_noise
    # With the others fixed, a coordinate's error is one over the root of its curvature.
    errors = 1 / lengths(inverses(optimum.root + diagonal_matrices(optimum.active.astype(float))).mT) * ~optimum.active
    mirrored, found = signless(objective, optimum), np.zeros(len(z), bool)
    moves = np.multiply.outer([1, -1], RADII)
    repeated = objective.take(np.repeat(np.arange(len(z)), moves.size))
    for axis in range(size):
        points = np.tile(z[:, None, None], (1, *moves.shape, 1))
        points[..., axis] += errors[:, axis, None, None] * moves
        moved, here = points[..., axis], z[:, axis, None, None]
        usable = (moved > problem.layout.low[axis]) & (moved < problem.layout.high[axis]) & (moved != here)
        usable &= (moved * here > 0) | ~mirrored[axis]
        points[~usable] = np.broadcast_to(z[:, None, None], points.shape)[~usable]
        falls = optimum.value[:, None, None] - repeated.value(points.reshape(-1, z.shape[1])).reshape(usable.shape)
        level = usable & (np.diff(falls, prepend=0.0) < FLAT) & (falls < depth[:, None, None])
        found |= any_along(level, (1, 2))
    return found
