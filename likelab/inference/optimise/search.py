"""The autodiff route: from the user's start to a maximum, or to the reason why there is none.

It never looks at a closed form. Most searches end in the first climb; the rest are restarted, then examined.
"""

import numpy as np

from likelab.inference.optimise.local_search import is_small_curve, local_maximum, with_signs_of_start
from likelab.inference.optimise.newton import maximise
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.status import FEW, conclude
from likelab.inference.solution import Solution
from likelab.models.arrays import Floats
from likelab.models.problem import Problem
from likelab.models.response import Response


def solve(problem: Problem, y: Response) -> Solution:
    """Fit each row of ``y``."""
    objective = Objective.of(problem, y)
    start = starts(objective)
    optimum = local_maximum(objective, start, steps=1500 if len(y) <= FEW else 150)
    # Round starts are where autodiff meets the corner of abs or clip, and may see no slope although there is one.
    if (unmoved := optimum.converged & (optimum.z == start).all(axis=1)).any():
        nudged = start[unmoved] + 1e-3 * optimum.root[unmoved].sum(axis=2)
        optimum.put(
            unmoved, maximise(objective.take(unmoved), np.clip(nudged, problem.layout.low, problem.layout.high))
        )
    if len(y) == 1 and is_small_curve(objective):
        optimum = with_signs_of_start(objective, optimum, start)
    return conclude(objective, optimum, start)


def starts(objective: Objective) -> Floats:
    return objective.problem.starts(objective.response)
