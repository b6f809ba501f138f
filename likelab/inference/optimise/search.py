"""The autodiff route: from the user's start to the highest maximum found, or to the reason why there is none.

It never looks at a closed form, and treats a data set alike in any batch. Most searches end at the first maximum. Those
that the screen picks out go through the multistart, and those with no regular maximum are then diagnosed.
"""

import numpy as np

from likelab.inference.optimise.diagnosis import doubtful, without_spikes
from likelab.inference.optimise.local_search import first_maximum, persevere
from likelab.inference.optimise.multistart.rounds import challenger, multistart
from likelab.inference.optimise.multistart.screen import Patience, patience
from likelab.inference.optimise.multistart.symmetries import nearest
from likelab.inference.optimise.newton import Optimum
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.rounding import stop_short
from likelab.inference.optimise.status import conclude, is_odd, regular_solution, singular
from likelab.inference.solution import Solution, lengths
from likelab.models.arrays import Floats, Ints, Mask, quietly
from likelab.models.problem import Problem
from likelab.models.response import Response


@quietly
def solve(problem: Problem, y: Response) -> Solution:
    """Fit each row of ``y``."""
    objective = Objective.of(problem, y)
    start = starts(objective)
    optimum = first_maximum(objective, start)
    optimum.converged[:] &= ~doubtful(objective, optimum, start)
    if not optimum.converged.all():
        persevere(objective, optimum, start, ~optimum.converged)
        stop_short(objective, optimum, start)
    rounds = patience(objective, optimum)
    # Round starts are where autodiff meets the corner of abs or clip, and may see no slope although there is one.
    rounds[(rounds == 0) & (optimum.z == start).all(axis=1)] = Patience.SOME
    moved = _search_further(objective, optimum, start, rounds) if rounds.any() else None
    nearest(objective, optimum, start)
    solution = conclude(objective, optimum, start)
    if moved is not None:
        solution.named[solution.ok] = moved[solution.ok]
    return solution


@quietly
def plain_maxima(problem: Problem, y: Response) -> tuple[Solution, Mask]:
    """The first step of ``solve`` alone, and the data sets for which the other steps would do nothing."""
    objective = Objective.of(problem, y)
    start = starts(objective)
    optimum = first_maximum(objective, start)
    plain = optimum.converged & ~doubtful(objective, optimum, start) & (patience(objective, optimum) == 0)
    nearest(objective, optimum, start)
    plain &= ~is_odd(objective, optimum) & (optimum.z != start).any(axis=1)
    return regular_solution(problem, optimum, y.count(problem.n)), plain


def _search_further(objective: Objective, optimum: Optimum, start: Floats, rounds: Ints) -> Mask:
    """Run the multistart. Returns, B x P, the coordinates in which it has left a lower maximum."""
    members = np.flatnonzero(rounds)
    part, before, after = objective.take(members), optimum.take(members), optimum.take(members)
    infinite = singular(part, before)
    if objective.problem.least_squares:
        rounds[members[infinite]] = 0
    elif infinite.any():
        after.value[infinite] = without_spikes(part.take(infinite), before.take(infinite))
        after.converged[infinite] = False
    multistart(part, after, start[members], rounds[members])
    kept = after.converged | ~infinite
    optimum.put(members[kept], after.take(kept))
    moved = np.zeros(start.shape, bool)
    moved[members] = before.converged[:, None] & (np.abs(after.z - before.z) > lengths(before.root))
    return moved


def _as_optimum(solution: Solution) -> Optimum:
    return Optimum.empty(solution.z)._replace(value=solution.loglik, root=solution.root, converged=solution.ok)


def higher_maximum(objective: Objective, solution: Solution) -> Optimum | None:
    """For one fit: a maximum that beats it, from starts of its own and whatever the screen says."""
    return challenger(objective, _as_optimum(solution), starts(objective))


def is_laborious(objective: Objective, solution: Solution) -> bool:
    """For one fit: whether data like these take the multistart or a diagnosis, and so a hundred times as long."""
    return not solution.ok[0] or (not objective.problem.linear and bool(patience(objective, _as_optimum(solution))[0]))


def starts(objective: Objective) -> Floats:
    return objective.problem.starts(objective.response)
