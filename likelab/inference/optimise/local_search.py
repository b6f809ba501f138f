"""From a start to the maximum that it leads to: by the compiled loop first, and by the solver for what is left."""

from typing import Any

import numpy as np

from likelab.inference.optimise.compiled_loop import can_take, levenberg_marquardt, suits
from likelab.inference.optimise.diagnosis import FLAT, doubtful
from likelab.inference.optimise.newton import Optimum, magnitude, maximise
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.structure import structure
from likelab.models.arrays import Floats, Mask, quietly

# A lone curve this small spends more time on the host than in the kernels, so it too takes the compiled loop.
SMALL_CURVE, SMALL_WORK = 6, 10_000
# A search goes on in legs of this many steps, while a leg gains this much and its next step, in errors, counts.
STEPS, MOST_LEGS, WORTHWHILE, NEGLIGIBLE_STEP = 100, 6, 1e-2, 1e-4
DECADES_FOR_LOGS = 2


def first_maximum(objective: Objective, start: Floats) -> Optimum:
    """The maximum that each fit's start leads to.

    The loop and the solver take different paths, so where there may be several maxima the model alone chooses between
    them. Where there is one, the choice is only a matter of speed.
    """
    problem = objective.problem
    if structure(problem.term).unimodal:
        looped = _is_small_curve(objective) or suits(objective)
    else:
        looped = can_take(objective) and problem.cost <= 2 * problem.design.n
    optimum = levenberg_marquardt(objective, start) if looped else Optimum.empty(start)
    return _finished(objective, optimum, start, steps=STEPS)


def local_maximum(objective: Objective, start: Floats, *, singly: int = 1, **settings: Any) -> Optimum:
    """Maximise from starts that are near their maxima, by the quickest means. The settings are those of ``maximise``.

    Up to ``singly`` small curves take the compiled loop one at a time, which reuses a lone fit's compilation.
    """
    optimum = Optimum.empty(start)
    if len(start) <= singly and _is_small_curve(objective):
        for member in np.arange(len(start))[:, None]:
            optimum.put(member, levenberg_marquardt(objective.take(member), start[member]))
    elif suits(objective):
        optimum = levenberg_marquardt(objective, start)
    return _finished(objective, optimum, start, **settings)


def _finished(objective: Objective, optimum: Optimum, start: Floats, **settings: Any) -> Optimum:
    if not optimum.converged.any():
        return maximise(objective, start, **settings)
    if len(left := np.flatnonzero(~optimum.converged)):
        optimum.put(left, maximise(objective.take(left), start[left], **settings))
    return optimum


def _is_small_curve(objective: Objective) -> bool:
    problem = objective.problem
    plain = can_take(objective) and problem.least_squares and not problem.basis
    return plain and problem.size - problem.free_noise <= SMALL_CURVE and problem.cost * problem.size <= SMALL_WORK


@quietly
def persevere(objective: Objective, optimum: Optimum, start: Floats, chosen: Mask) -> None:
    """Go on with each chosen search that ran out of steps, for as long as it gains.

    A valley that crosses many powers of ten, as for ``a * exp(b * year)``, is straight only in logs.
    """
    members, steps = np.flatnonzero(chosen), objective.affordable_steps(STEPS)
    for _ in range(MOST_LEGS):
        slow = ~optimum.converged & (optimum.value > -np.inf) & (optimum.decrement > NEGLIGIBLE_STEP)
        if not len(members := members[slow[members]]):
            return
        z, before = optimum.z[members], optimum.value[members]
        further = maximise(objective.take(members), z, steps=steps)
        travelled = (np.abs(np.log10(np.abs(z) / magnitude(start[members]))) > DECADES_FOR_LOGS) & (z != 0)
        travelled[:, -1] &= not objective.problem.free_noise
        if len(far := np.flatnonzero(travelled.any(axis=1) & ~further.converged)):
            part = objective.take(members[far])
            in_logs = maximise(part, z[far], cautious=False, in_logs=travelled[far], steps=steps // 2)
            done = in_logs.converged & (in_logs.value > further.value[far] - FLAT)
            further.put(far[done], in_logs.take(done))
        further.converged[:] &= ~doubtful(objective.take(members), further, start[members])
        optimum.put(members, further)
        members = members[further.value > before + WORTHWHILE]
