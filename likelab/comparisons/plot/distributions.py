"""The fitted distribution of the response, as plots need it: its density, its tails, and quantile residuals."""

import dataclasses

import numpy as np

from likelab.inference.fitted import Fitted
from likelab.inference.optimise.objective import row_values
from likelab.inference.resampling.replicates import generator, sampled
from likelab.inference.results import Fit
from likelab.models.arrays import Floats, Ints, float64, quietly
from likelab.models.design import Design, Predictors
from likelab.models.response import Response

DRAWS = 10_000


@float64
def is_discrete(fit: Fit) -> bool:
    problem = fit.problem
    if problem.model.returns_mean:
        return False
    if not problem.model.states_support:
        # A bare log-density does not say, so the data must.
        return bool((fit.y % 1 == 0).all())
    return bool(np.all(problem.term.support(fit.fitted.solution.z[0])[2]))


@quietly
def probabilities(fit: Fit, design: Design, y: Floats, side: int = 0) -> Floats:
    """On each row of ``design``: the density at ``y``, or with ``side`` 1 or -1 the chance of lying above or below."""
    response = Response(y, np.full(design.n, float(side)) if side else None)
    problem = fit.problem.on(dataclasses.replace(design, censoring=response if side else None))
    return np.exp(row_values(problem.term, fit.fitted.solution.z, problem.for_kernels(response[None]))[0])


def quantile_residuals(fit: Fit, rows: Ints, seed: int) -> Floats:
    """Those of some rows."""
    fitted = fit.fitted
    if len(rows) < fit.problem.design.n:
        fitted = Fitted(
            fit.problem.on(fit.problem.design.take(rows)), fitted.response[:, rows], fitted.solution, fit.method
        )
    return fitted.objective.residuals(fitted.solution.z, seed)[0]


def simulated_quantiles(fit: Fit, x: Predictors, shares: list[float]) -> Floats:
    """A row for each share: that quantile of the fitted distribution at each ``x``."""
    problem = fit.problem.on(fit.problem.design.at(x))
    problem.require("simulation", "A quantile")
    drawn = sampled(problem, np.repeat(fit.fitted.solution.z, DRAWS, axis=0), generator(0))
    return np.quantile(drawn, shares, axis=0)


def observed_survival(y: Floats, sides: Floats) -> tuple[Floats, Floats]:
    """The distinct values, and the share of the population above each, from rows censored on either side.

    This is Turnbull's (1974) self-consistent estimate, which with one side censored is Kaplan and Meier's.
    """
    values, place = np.unique(y, return_inverse=True)
    # Cell 2k + 1 is the k-th value itself, and the even cells are the gaps around the values.
    cells = 2 * len(values) + 1
    seen, from_here_up, from_here_down = (
        np.bincount(2 * place[sides == side] + 1 + side, minlength=cells) for side in (0, 1, -1)
    )
    possible = seen > 0
    possible[[0, -1]] = True
    # A gap can hold mass only between a row censored from below it and one censored from above.
    possible[::2] |= (from_here_up[::2] > 0) & (from_here_down.sum() > 0)
    mass = possible / possible.sum()
    for _ in range(2000):
        upper_claims = np.cumsum(from_here_up / np.cumsum(mass[::-1])[::-1].clip(1e-300))
        lower_claims = np.cumsum((from_here_down / np.cumsum(mass).clip(1e-300))[::-1])[::-1]
        previous, mass = mass, (seen + mass * (upper_claims + lower_claims)) / len(y)
        if np.abs(mass - previous).sum() < 1e-6:
            break
    return values, 1 - np.cumsum(mass)[1::2]
