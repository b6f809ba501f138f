"""Leave-one-out prediction: exact for linear models, and otherwise by refitting the rows that matter most."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from likelab.inference import least_squares
from likelab.inference.fitted import Fitted
from likelab.inference.optimise import chord, diagnosis
from likelab.inference.optimise.newton import Optimum, maximise
from likelab.inference.results import Fit, raw_residuals
from likelab.inference.runtime.batching import kernel
from likelab.inference.solution import Cause
from likelab.models.arrays import Array, Floats, Ints, quietly
from likelab.models.response import Response
from likelab.models.terms.derivatives import value_and_gradient
from likelab.models.terms.gaussian import LeastSquares
from likelab.models.terms.protocol import Term

# Each refit costs several passes over the rows. Beyond these totals of rows, and of rows times parameters, only the
# most influential rows are refitted: the others move the fit so little that one Newton step does as well.
MOST_ROWS, MOST_WORK = 4_000_000, 60_000_000
FEWEST_REFITS = 4


class LeftOut(NamedTuple):
    loo: float
    loo_mse: float
    loo_method: str


@kernel
def _first_order(term: Term, z: Array, y: Response) -> tuple[Array, Array]:
    return value_and_gradient(lambda point: term.total(point, y), z)


@kernel
def _left_out(term: Term, z: Array, y: Response, unit: Array) -> tuple[Array, Array]:
    return term.loglik(z, y)[unit], term.misfit(z, y)[unit] if isinstance(term, LeastSquares) else jnp.nan


@quietly
def loo(fit: Fit) -> LeftOut:
    """Each unit is left out in turn; of a row that counts several times, one of them."""
    problem, fitted = fit.problem, fit.fitted
    given = fitted.objective.response.weights
    weights = np.ones(problem.design.n if problem.linear else problem.term.units) if given is None else given[0]
    if not problem.linear and weights.sum() < 2:
        return LeftOut(np.nan, np.nan, "none: the rows make one unit")
    if problem.linear and problem.design.decorrelation is None:
        leverage = least_squares.factorisation(problem).leverage() / weights
        return _totals(*_by_leverage(fit, leverage), weights, "exact")
    affordable = max(min(MOST_ROWS // problem.cost, MOST_WORK // (problem.cost * problem.size)), FEWEST_REFITS)
    densities, misses, units = np.zeros(len(weights)), np.zeros(len(weights)), np.flatnonzero(weights)
    method = "refit" if affordable >= len(units) else "one-step"
    if method == "one-step":
        densities, misses, influence = _one_step(fit)
        units = np.argsort(-np.nan_to_num(influence) * (weights > 0))[:affordable]
    densities[units], misses[units] = _refitted(fitted, weights, units)
    return _totals(densities, misses, weights, f"{method}, given earlier rows" if problem.term.sequential else method)


def _totals(densities: Floats, misses: Floats, weights: Floats, method: str) -> LeftOut:
    """A unit that the others cannot predict at all makes the score infinite."""
    kept = weights > 0
    total, squares = -2 * weights[kept] @ densities[kept], weights[kept] @ misses[kept] ** 2
    return LeftOut(float(np.inf if np.isnan(total) else total), float(squares / weights.sum()), method)


def _refitted(fitted: Fitted, weights: Floats, units: Ints) -> tuple[Floats, Floats]:
    """Each unit's log-density, and a curve's misfit, under the fit to the others."""
    problem, whole, count = fitted.problem, fitted.objective, len(units)
    others = weights - (np.arange(len(weights)) == units[:, None])
    objective = dataclasses.replace(
        whole.take(np.zeros(count, int)),
        responses=dataclasses.replace(whole.responses.repeated(count), weights=others),
        source=np.arange(count),
        noise_floor=whole.noise_floor.repeat(count),
    )
    solution = fitted.solution.take(np.zeros(count, int))

    def newton(live: Ints, z: Floats, basis: Floats) -> tuple[Floats, Floats, Floats]:
        value, gradient = _first_order(problem.term, z, objective.take(live).response, work=problem.cost)
        score = np.vecmat(gradient, basis)
        return value, score, score

    optimum = Optimum.empty(solution.z)
    if solution.ok[0] and problem.dof > 10 * problem.size:
        optimum = chord.iterate(problem, newton, solution.z, solution.root)
    if len(left := np.flatnonzero(~optimum.converged)):
        optimum.put(left, maximise(objective.take(left), solution.z[left], tolerance=1e-6, steps=100, damping=0.0))
    if solution.cause[0] in (Cause.KINK, Cause.ON_EDGE) and len(left := np.flatnonzero(~optimum.converged)):
        optimum.z[left] = diagnosis.polished(objective.take(left), optimum.z[left], solution.z[left])[0]
        optimum.converged[left] = True
    densities, misses = _left_out(problem.term, optimum.z, objective.response, units, work=problem.cost)
    if not optimum.converged.all():
        # Without the unit the estimate is infinite, as under separation, and the unit grows less likely all the way.
        fall = whole.rows(fitted.solution.z)[0, units] - densities
        densities[~optimum.converged & (fall > 1)] = -np.inf
    return densities, misses


def _one_step(fit: Fit) -> tuple[Floats, Floats, Floats]:
    """The same for every unit, from one Newton step; and how far leaving it out moves the fit."""
    problem, objective, solution = fit.problem, fit.fitted.objective, fit.fitted.solution
    scores = objective.row_scores(solution.z, np.nan_to_num(solution.root))[0]
    influence = np.vecdot(scores, scores)
    if not (problem.least_squares and problem.has_plain_noise):
        # The next term of the expansion is 1.5 times the unit's leverage, for which the mean stands in.
        densities = objective.rows(solution.z)[0] - influence * (1 + 1.5 * problem.size / fit.n)
        return densities, np.full(len(densities), np.nan), influence
    squares = (scores[:, : problem.size - problem.has_noise] ** 2).sum(axis=1)
    leverage = np.nan_to_num(squares / objective.residuals(solution.z)[0] ** 2)
    return *_by_leverage(fit, leverage), influence + leverage


def _by_leverage(fit: Fit, leverage: Floats) -> tuple[Floats, Floats]:
    """Leaving a row out turns its residual r into r / (1 - h), and takes r**2 / (1 - h) off the sum of squares."""
    design, raw = fit.problem.design, raw_residuals(fit.fitted)
    errors = 1.0 if design.yerr is None else design.yerr
    misses = np.where(leverage < 1 - 1e-12, raw / errors / (1 - leverage), np.inf)
    variance: float | Floats = fit.problem.fixed_noise**2
    if fit.problem.has_noise:
        variance = np.maximum(np.sum(design.whitened(raw) ** 2) - raw / errors * misses, 0) / (fit.n - 1)
    return -(misses**2 / variance + np.log(2 * np.pi * variance * errors**2)) / 2, misses
