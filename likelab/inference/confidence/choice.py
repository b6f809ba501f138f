"""What ``auto`` chooses for a likelihood with no exact interval: r*, calibration, or the plain profile."""

import numpy as np

from likelab.inference.confidence.outcomes import count_range, enumerated
from likelab.inference.fitted import Fitted
from likelab.inference.information.expected import Regularity, candidate_rules, regularity
from likelab.inference.solution import Cause, lengths
from likelab.models.arrays import Floats, Mask, quietly
from likelab.models.errors import ModelError
from likelab.models.limits import MAX_DRAWS, whole_number
from likelab.models.problem import Problem
from likelab.models.response import ABOVE, BELOW
from likelab.models.terms.protocol import Rule

# Past this many evaluations of a row, r* is slow, and there are so many rows that it hardly differs from r.
MOST_TERMS = 250_000_000
# With this many observed units for each parameter, the plain profile covers within about a point of its level.
LARGE_SAMPLE = 20
# With fewer events than this, the outcomes are too few for r*, which treats them as continuous.
FEW_EVENTS = 10
# A bound matters if the signed root there is below this.
NEAR_BOUND = 2.5
# The irregular maxima. More data do not make their signed root normal.
IRREGULAR = (Cause.ON_BOUND, Cause.ON_EDGE, Cause.VANISHING, Cause.INFINITE, Cause.KINK)
# In the operations of ``refit_cost``: the draws are fewer beyond the first budget, and given up beyond the second.
# Costs are counted and never timed, so that any machine gives the same answer.
BUDGET, LAST_BUDGET = 1e9, 1.5e10
# How many times as long as a regular fit one takes that meets a bound or runs off; and one without derivatives, for
# each parameter.
SLOW, ROUGH = 3, 10
# The same for the whole search of ``fit``.
THOROUGH = 10
REPLICATES = 4000
# In a study, the replicates share their draws, and each brings this many.
DRAWS_EACH = 2
# The draws that are wanted outside an interval, and the fewest that will do.
WANTED_IN_TAILS, FEWEST_IN_TAILS = 100, 25


def higher_order(fitted: Fitted) -> Regularity:
    """The rule that r* needs, or why there is no r*."""
    if not fitted.problem.obstacle("expectation") and fitted.problem.support_moves:
        return Regularity(None, "the model is not regular: its support moves with its parameters")
    return regularity(fitted, trusting=True)


def default_rule(fitted: Fitted) -> Rule | None:
    """The rule for r*, where there is one that can be afforded."""
    problem = fitted.problem
    if problem.obstacle("expectation"):
        return None
    expectations = 0 if problem.linear else problem.term.expectation_cost(candidate_rules(problem, fitted.y)[0])
    # Each end takes about two fits, each with its Hessian and its expectations.
    terms = 4 * problem.size * (problem.cost * problem.size**2 / 16 + expectations)
    return higher_order(fitted).rule if terms <= MOST_TERMS else None


def refit_cost(problem: Problem) -> float:
    """Roughly the nanoseconds that simulating and fitting one data set takes on one core."""
    n, size = problem.design.n, problem.size
    if problem.linear:
        return n * (30.0 + 2 * size)
    # A curve's derivatives take several arrays of rows x parameters, which is slow once they leave the cache.
    spills = problem.least_squares and n * size > 500_000
    return size * (problem.cost * (130.0 + size + 450 * spills) + 3000.0)


def affordable_replicates(fitted: Fitted, level: float, simulations: int | None = None) -> int:
    """How many draws ``auto`` takes in each simulation, of which a table needs about three a row. 0 if too few."""
    problem = fitted.problem
    if problem.obstacle("simulation"):
        return 0
    times = simulations or 3 * (problem.size + int(np.count_nonzero(fitted.structure[0] < 0)))
    cost = 2 * times * _effort(fitted) * refit_cost(problem) * problem.n / problem.design.n
    fewest, wanted = round(FEWEST_IN_TAILS / (1 - level)), max(REPLICATES, round(WANTED_IN_TAILS / (1 - level)))
    return int(np.clip(BUDGET / cost, fewest, wanted)) if fewest * cost < LAST_BUDGET else 0


def chosen_replicates(
    fitted: Fitted, level: float, method: str, asked: int | None, simulations: int | None = None
) -> int:
    """The draws in each simulation: those asked for, or else those that ``method`` takes."""
    if method == "calibrated":
        fitted.problem.require("simulation", "Calibration")
    if asked:
        if whole_number("replicates", asked, 20, MAX_DRAWS) * (1 - level) < 2:
            raise ModelError(f"{asked:,} replicates cannot show a tail of {(1 - level) / 2:.2g}. Ask for more.")
        return 0 if fitted.problem.obstacle("simulation") else asked
    least = round(FEWEST_IN_TAILS / (1 - level)) if method == "calibrated" else 0
    if least > MAX_DRAWS:
        raise ModelError(f"Calibration at a level of {level} needs over {MAX_DRAWS:,} replicates. Use 'profile'.")
    return max(affordable_replicates(fitted, level, simulations), least)


def small_sample(fitted: Fitted) -> Mask:
    """For each data set, whether the plain profile would cover too little."""
    problem = fitted.problem
    side = fitted.response.side
    censored = np.zeros(fitted.y.shape) if side is None else np.isin(side, (ABOVE, BELOW))
    units = problem.design.n if problem.linear else problem.term.units
    return units / problem.design.n * _total(problem, np.where(censored, 0.0, 1.0)) < LARGE_SAMPLE * problem.size


def _total(problem: Problem, by_observation: Floats) -> Floats:
    return by_observation.sum(axis=1) if problem.design.repeats is None else by_observation @ problem.design.repeats


def needs_calibration(fitted: Fitted, rule: Rule | None) -> Mask:
    """For each data set, whether neither r* by this rule nor the plain profile will do."""
    solution = fitted.solution
    regular_enough = ~(_sparse(fitted) | _near_bound(fitted) | (small_sample(fitted) & (rule is None)))
    return np.isin(solution.cause, IRREGULAR) | solution.ok & ~regular_enough


def calibration_cost(fitted: Fitted, level: float) -> float:
    """What calibrating adds to each replicate of a study at this one fit, in the units of ``refit_cost``."""
    if not (needs_calibration(fitted, default_rule(fitted))[0] and affordable_replicates(fitted, level)):
        return 0.0
    return len(fitted.problem.names) * (2 * DRAWS_EACH + 2) * _effort(fitted) * refit_cost(fitted.problem.expansion[0])


def _effort(fitted: Fitted) -> float:
    rough, irregular = np.isin(fitted.solution.cause, (Cause.KINK, Cause.ON_EDGE)), ~fitted.solution.ok
    return float(np.select([rough, irregular], [ROUGH * fitted.problem.size, SLOW], 1).mean())


def can_calibrate(fitted: Fitted, level: float) -> bool:
    """Whether the draws can be afforded, or the first data set has few enough outcomes to list."""
    return bool(affordable_replicates(fitted, level) or enumerated(fitted.problem.expansion[0], fitted.solution.z[:1]))


@quietly
def _sparse(fitted: Fitted) -> Mask:
    if (limits := count_range(fitted.problem)) is None:
        return np.zeros(len(fitted.y), bool)
    return np.minimum(*(_total(fitted.problem, np.abs(fitted.y - limit)) for limit in limits)) < FEW_EVENTS


@quietly
def _near_bound(fitted: Fitted) -> Mask:
    """Whether the likelihood is still high on some bound. That of a scale at 0 is not, however large its error."""
    problem, solution = fitted.problem, fitted.solution
    bounds, errors = np.stack([problem.layout.low, problem.layout.high]), lengths(solution.root)
    close = (np.abs(bounds - solution.z[:, None]) < 2 * NEAR_BOUND * errors[:, None]) & solution.ok[:, None, None]
    if problem.has_noise:
        close[:, 0, -1] &= bounds[0, -1] > 0
    near, (member, side, axis) = np.zeros(len(close), bool), np.nonzero(close)
    if len(member):
        z, root = solution.z[member], solution.root[member]
        # The others follow their regression on this one. On the bound itself a formula may be 0 / 0.
        move = (1 - 1e-6) * (bounds[side, axis] - solution.z[member, axis]) / errors[member, axis] ** 2
        moved = z + move[:, None] * np.vecdot(root, solution.root[member, axis][:, None])
        fall = solution.loglik[member] - fitted.objective.take(member).value(np.clip(moved, *bounds))
        near[member[fall < NEAR_BOUND**2 / 2]] = True
    return near
