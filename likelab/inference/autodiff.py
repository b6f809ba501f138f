"""The autodiff route: from the user's start to a maximum, or to the reason why there is none.

It never looks at a closed form. Most searches end in the first climb; the rest are restarted, then examined.
"""

import numpy as np

from likelab.inference.ascent import ascend, is_small_curve, with_signs_of_start
from likelab.inference.inquiry import FEW, conclude
from likelab.inference.objective import Objective
from likelab.inference.solution import Solution
from likelab.inference.solver import climb, magnitude
from likelab.models.arrays import Floats
from likelab.models.problem import Problem


def solve(problem: Problem, y: Floats) -> Solution:
    """Fit each row of ``y``."""
    objective = Objective.of(problem, y)
    start = starts(objective)
    summit = ascend(objective, start, steps=1500 if len(y) <= FEW else 150)
    # Round starts are where autodiff meets the corner of abs or clip, and may see no slope although there is one.
    if (unmoved := summit.converged & (summit.z == start).all(axis=1)).any():
        nudged = start[unmoved] + 1e-3 * summit.root[unmoved].sum(axis=2)
        summit.put(unmoved, climb(objective.take(unmoved), np.clip(nudged, problem.layout.low, problem.layout.high)))
    if len(y) == 1 and is_small_curve(objective):
        summit = with_signs_of_start(objective, summit, start)
    return conclude(objective, summit, start)


def starts(objective: Objective) -> Floats:
    problem = objective.problem
    start = np.tile(problem.layout.start, (len(objective.source), 1))
    if problem.has_noise and not problem.least_squares:
        scaled = objective.data if problem.design.yerr is None else objective.data / problem.design.yerr
        start[:, -1] = np.clip(magnitude(scaled.std(axis=1)), problem.layout.low[-1], problem.layout.high[-1])
    return start
