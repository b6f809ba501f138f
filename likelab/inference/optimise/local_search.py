"""Climbing a batch by the quickest means that it allows: the compiled loop first, and the solver for what is left."""

from typing import Any

import numpy as np

from likelab.inference.optimise.compiled_loop import levenberg_marquardt, suits
from likelab.inference.optimise.diagnosis import FLAT
from likelab.inference.optimise.newton import Optimum, maximise
from likelab.inference.optimise.objective import Objective
from likelab.models.arrays import Floats

# A lone curve this small spends more time on the host than in the kernels, so it too takes the compiled loop.
SMALL_CURVE, SMALL_WORK = 6, 10_000


def local_maximum(objective: Objective, start: Floats, *, singly: int = 1, **settings: Any) -> Optimum:
    """Climb from each start. The settings are those of ``climb``.

    Up to ``singly`` small curves take the compiled loop one at a time, which reuses a lone fit's compilation.
    """
    if len(start) <= singly and is_small_curve(objective):
        optimum = Optimum.empty(start)
        for member in np.arange(len(start))[:, None]:
            optimum.put(member, levenberg_marquardt(objective.take(member), start[member]))
    elif suits(objective):
        optimum = levenberg_marquardt(objective, start)
    else:
        return maximise(objective, start, **settings)
    if len(left := np.flatnonzero(~optimum.converged)):
        optimum.put(left, maximise(objective.take(left), start[left], **settings))
    return optimum


def is_small_curve(objective: Objective) -> bool:
    problem = objective.problem
    plain = objective.penalty is None and problem.least_squares and not problem.basis
    small = 0 < problem.size - problem.free_noise <= SMALL_CURVE and problem.design.n * problem.size <= SMALL_WORK
    return plain and small


def with_signs_of_start(objective: Objective, optimum: Optimum, start: Floats) -> Optimum:
    """For a single search. Not every mirror image is a plain change of sign: a phase moves when a frequency flips."""
    opposed, layout = np.sign(optimum.z) * np.sign(start) < 0, objective.problem.layout
    if not (opposed.any() and optimum.converged[0]):
        return optimum
    again = local_maximum(
        objective, np.clip(np.where(opposed, -optimum.z, optimum.z), layout.low, layout.high), steps=50
    )
    nearer = (np.sign(again.z) * np.sign(start) < 0).sum() < opposed.sum()
    return again if nearer and again.converged[0] and again.value[0] > optimum.value[0] - FLAT else optimum
