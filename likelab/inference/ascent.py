"""Climbing a batch by the quickest means that it allows: the compiled loop first, and the solver for what is left."""

from typing import Any

import numpy as np

from likelab.inference.diagnosis import FLAT
from likelab.inference.objective import Objective
from likelab.inference.solver import Summit, climb
from likelab.inference.sprint import sprint, suits
from likelab.models.arrays import Floats

# A lone curve this small spends more time on the host than in the kernels, so it too takes the compiled loop.
SMALL_CURVE, SMALL_WORK = 6, 10_000


def ascend(objective: Objective, start: Floats, *, singly: int = 1, **settings: Any) -> Summit:
    """Climb from each start. The settings are those of ``climb``.

    Up to ``singly`` small curves take the compiled loop one at a time, which reuses a lone fit's compilation.
    """
    if len(start) <= singly and is_small_curve(objective):
        summit = Summit.empty(start)
        for member in np.arange(len(start))[:, None]:
            summit.put(member, sprint(objective.take(member), start[member]))
    elif suits(objective):
        summit = sprint(objective, start)
    else:
        return climb(objective, start, **settings)
    if len(left := np.flatnonzero(~summit.converged)):
        summit.put(left, climb(objective.take(left), start[left], **settings))
    return summit


def is_small_curve(objective: Objective) -> bool:
    problem = objective.problem
    plain = objective.penalty is None and problem.least_squares and not problem.basis
    small = 0 < problem.size - problem.free_noise <= SMALL_CURVE and problem.design.n * problem.size <= SMALL_WORK
    return plain and small


def with_signs_of_start(objective: Objective, summit: Summit, start: Floats) -> Summit:
    """For a single search. Not every mirror image is a plain change of sign: a phase moves when a frequency flips."""
    opposed, layout = np.sign(summit.z) * np.sign(start) < 0, objective.problem.layout
    if not (opposed.any() and summit.converged[0]):
        return summit
    again = ascend(objective, np.clip(np.where(opposed, -summit.z, summit.z), layout.low, layout.high), steps=50)
    nearer = (np.sign(again.z) * np.sign(start) < 0).sum() < opposed.sum()
    return again if nearer and again.converged[0] and again.value[0] > summit.value[0] - FLAT else summit
