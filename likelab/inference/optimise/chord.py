"""Constrained fits from gradients alone, for problems so large that each Hessian is costly.

With many rows the curvature hardly changes within a confidence interval, so Newton's method can keep the one at the
estimate: the chord method. A search whose steps do not shrink fast is left for the solver.
"""

from collections.abc import Callable

import numpy as np
from jax.tree_util import Partial

from likelab.inference.optimise.constraints import Targets
from likelab.inference.optimise.newton import Optimum
from likelab.inference.optimise.objective import Objective, total
from likelab.inference.runtime.batching import kernel
from likelab.inference.solution import lengths
from likelab.models.arrays import Array, Floats, Ints, quietly
from likelab.models.problem import Problem
from likelab.models.response import Response
from likelab.models.terms.derivatives import value_and_gradient
from likelab.models.terms.protocol import Term

# The multiplications in one Hessian, below which the solver's fewer steps are the cheaper.
COSTLY = 200_000
# In standard errors. The log-likelihood is then right to the square of this.
TOLERANCE = 1e-6
SLOWEST_SHRINKAGE = 0.7

Newton = Callable[[Ints, Floats, Floats], tuple[Floats, Floats, Floats]]
"""From some members, their points and their bases, to their values, and their scores and steps along the bases."""


def suits(objective: Objective) -> bool:
    size = objective.problem.size
    return objective.work * size * (1 if objective.penalty is None else size) > COSTLY


@kernel
def _value_and_gradient(shared: tuple[Term, Partial | None], z: Array, y: Response) -> tuple[Array, Array]:
    term, penalty = shared
    return value_and_gradient(lambda point: total(term, penalty, point, y), z)


def chord_optimum(objective: Objective, targets: Targets, psi: Floats, start: Floats, root: Floats) -> Optimum:
    """Maximise with each target at ``psi``, taking ``root`` for the curvature throughout. The result has no roots."""
    problem = objective.problem

    def newton(live: Ints, z: Floats, basis: Floats) -> tuple[Floats, Floats, Floats]:
        shared, y = (problem.term, objective.penalty), objective.take(live).response
        value, gradient = _value_and_gradient(shared, z, y, work=problem.design.n)
        target, target_gradient = targets.take(live).linearised(z)
        score, normal = (np.vecmat(part, basis) for part in (gradient, target_gradient))
        width = lengths(normal)
        normal /= width[:, None]
        # The step's part across the constraint is replaced by what meets the constraint.
        return value, score, score + normal * ((psi[live] - target) / width - np.vecdot(normal, score))[:, None]

    return iterate(problem, newton, start, root)


@quietly
def iterate(problem: Problem, newton: Newton, start: Floats, root: Floats) -> Optimum:
    """Take the steps that ``newton`` gives, for as long as they shrink fast."""
    optimum, live, last_length = Optimum.empty(start), np.arange(len(start)), np.full(len(start), np.inf)
    while len(live):
        z, basis = optimum.z[live], root[live]
        value, score, step = newton(live, z, basis)
        length = lengths(step)
        optimum.z[live] = z = z + np.vecdot(basis, step[:, None, :])
        optimum.value[live], optimum.decrement[live] = value + np.vecdot(score, step), length
        possible = np.isfinite(value) & ((z > problem.layout.low) & (z < problem.layout.high)).all(axis=1)
        optimum.converged[live] = possible & (length < TOLERANCE)
        going = possible & (length >= TOLERANCE) & (length < SLOWEST_SHRINKAGE * last_length)
        live, last_length = live[going], length[going]
    return optimum


def conditional_basis(root: Floats, gradient: Floats, pivot: Ints) -> Floats:
    """A triangular basis that whitens the other coordinates, given the target, and moves the pivot on its own."""
    normal = np.vecmat(gradient, root)
    normal /= lengths(normal)[:, None]
    members, factor = np.arange(len(root)), root - np.vecdot(root, normal[:, None, :])[:, :, None] * normal[:, None, :]
    factor[members, pivot] = normal * lengths(root[members, pivot])[:, None]
    # An RQ factorisation, as the QR factorisation of the rows in reverse.
    upper = np.asarray(np.linalg.qr(factor[:, ::-1].mT, mode="r")).mT[:, ::-1, ::-1]
    alone = np.eye(root.shape[1], dtype=bool)[pivot]
    upper = np.where(alone[:, :, None] == alone[:, None, :], upper, 0.0)
    return upper * np.sign(upper.diagonal(axis1=1, axis2=2))[:, None, :]
