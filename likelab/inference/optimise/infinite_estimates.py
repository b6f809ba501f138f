"""What derived quantities tend to as an estimate runs to infinity. A ratio of two infinite estimates may be finite."""

from collections.abc import Callable

import numpy as np

from likelab.inference.optimise.diagnosis import refit_at
from likelab.inference.optimise.newton import Optimum, magnitude
from likelab.inference.optimise.objective import Objective
from likelab.inference.solution import Solution
from likelab.models.arrays import Floats, quietly

FARTHER = 4.0


@quietly
def limits(objective: Objective, solution: Solution, quantities: Callable[[Floats], Floats]) -> Floats:
    """B x Q, from three points on each ridge. ``quantities`` takes the parameters."""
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
        on_ridge = reached.value > solution.loglik - 0.01
        here.z[on_ridge] = reached.z[on_ridge]
        path.append(quantities(problem.to_parameters(here.z)))
    first, second = np.diff(path, axis=0)
    steady = np.abs(first) + np.abs(second) <= 1e-4 * np.abs(path[0])
    # Aitken's extrapolation is exact where the distance from the limit is a power of the runaway parameter.
    limit = np.where(steady, path[0], path[2] - second**2 / (second - first))
    limit[np.abs(limit) < 1e-3 * np.abs(first)] = 0.0
    settles = steady | (np.abs(second) < 0.7 * np.abs(first))
    at_infinity = quantities(solution.theta)
    agrees = np.abs(at_infinity - limit) <= np.abs(first) + 1e-4 * np.abs(limit)
    diverged = np.where(np.isnan(at_infinity) & (first * second > 0), second * np.inf, at_infinity)
    return np.where(settles & ~agrees, limit, diverged)
