"""The band of a new observation under any distribution, by simulation that allows for the estimate's own error."""

import numpy as np

from likelab.inference.fitted import Fitted
from likelab.inference.resampling.replicates import generator, sampled
from likelab.inference.solution import Cause
from likelab.models.arrays import Floats, Mask
from likelab.models.problem import Problem

FEWEST_DRAWS, MOST_DRAWS = 400, 20_000
MOST_VALUES = 10_000_000
# Pooled rows all serve one band, and many rows leave the parameters little room, so fewer draws will do.
POOLED_VALUES = 1_000_000
# Where a smaller share of the plausible parameters is possible, the fit says that the model does not reach that row.
LEAST_POSSIBLE = 0.25


def predictive_quantiles(fitted: Fitted, target: Problem, level: float, seed: int, pooled: bool) -> Floats:
    """M x 2, for the rows of ``target``, or 1 x 2 if they are ``pooled``. NaN if they cannot be simulated."""
    solution, rows = fitted.solution, 1 if pooled else target.design.n
    if (
        solution.cause[0] not in (Cause.OK, Cause.ON_BOUND)
        or np.isnan(solution.root).any()
        or target.on(target.design.uncensored()).obstacle("simulation")
    ):
        return np.full((rows, 2), np.nan)
    values = POOLED_VALUES if pooled else MOST_VALUES
    rng, count = generator(seed), int(np.clip(values // target.design.n, FEWEST_DRAWS, MOST_DRAWS))
    # A draw is NaN, and so sorts last, where its parameters are impossible at that row: as with a negative rate.
    drawn = np.sort(sampled(target, plausible_points(fitted, count, rng), rng).reshape(-1, rows), axis=0)
    possible = (~np.isnan(drawn)).sum(axis=0)
    places = np.ceil(np.outer([(1 - level) / 2, (1 + level) / 2], possible)).astype(int) - 1
    ends = np.take_along_axis(drawn, places, axis=0)
    return np.where(possible >= LEAST_POSSIBLE * len(drawn), ends, np.nan).T


def plausible_points(fitted: Fitted, count: int, rng: np.random.Generator) -> Floats:
    """Draw parameters in proportion to their likelihood, taking scales in logs, by importance resampling.

    For a location-scale or linear model, that gives the exact prediction interval.
    """
    problem, centre, root = fitted.problem, fitted.solution.z[0], fitted.solution.root[0]
    # Under separation, which a Firth fit allows, the likelihood would put all its weight at infinity.
    weighed = count * problem.design.n <= MOST_VALUES and not fitted.adjusted
    tail = max(problem.dof / 4, 2) if weighed else max(problem.dof, 1)
    white = rng.normal(size=(count, problem.size)) * np.sqrt((tail + 2) / rng.chisquare(tail, (count, 1)))
    moves = white @ root.T
    z = np.where(_is_scale(fitted), centre * np.exp(moves / centre), centre + moves)
    weights = ((z >= problem.layout.low) & (z <= problem.layout.high)).all(axis=1) * 1.0
    if weighed:
        log_proposal = -(tail + problem.size) / 2 * np.log1p(np.vecdot(white, white) / (tail + 2))
        log_ratio = fitted.objective.take(np.zeros(count, int)).value(z) - fitted.solution.loglik[0] - log_proposal
        weights *= np.exp(np.minimum(log_ratio, 50))
        # Capping the weights keeps a few far draws from taking over.
        weights = np.minimum(weights, weights.mean() * np.sqrt(count))
    return z[rng.choice(count, count, p=weights / weights.sum())]


def _is_scale(fitted: Fitted) -> Mask:
    """The coordinates that cannot be 0."""
    z, size = fitted.solution.z, fitted.problem.size
    return (fitted.objective.take(np.zeros(size, int)).value(z * (1 - np.eye(size))) == -np.inf) & (z[0] != 0)
