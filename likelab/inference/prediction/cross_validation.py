"""Leave-one-out prediction: exact for linear models, and otherwise by refitting the rows that matter most."""

import dataclasses
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from likelab.inference import least_squares
from likelab.inference.fitted import Fitted
from likelab.inference.optimise import chord, diagnosis
from likelab.inference.optimise.newton import Optimum, maximise
from likelab.inference.optimise.objective import Local, Objective, second_order, value_and_gradient
from likelab.inference.results import Fit
from likelab.inference.runtime.batching import kernel
from likelab.inference.solution import Cause
from likelab.models.arrays import Array, Floats, Ints, Mask, quietly
from likelab.models.terms.likelihood import Likelihood

# Each refit costs several passes over the rows. Beyond these totals of rows, and of rows times parameters, only the
# most influential rows are refitted: the others move the fit so little that one Newton step does as well.
MOST_ROWS, MOST_WORK = 4_000_000, 60_000_000
FEWEST_REFITS = 4


class LeftOut(NamedTuple):
    loo: float
    loo_mse: float
    loo_method: str


def _others(likelihood: Likelihood, z: Array, y: Array, row: Array) -> Array:
    return jnp.where(jnp.arange(y.size) == row, 0.0, likelihood.rows(z, y)).sum()


@kernel
def _value(likelihood: Likelihood, z: Array, y: Array, row: Array) -> Array:
    return _others(likelihood, z, y, row)


@kernel
def _first_order(likelihood: Likelihood, z: Array, y: Array, row: Array) -> tuple[Array, Array]:
    return value_and_gradient(lambda point: _others(likelihood, point, y, row), z)


@kernel
def _second_order(likelihood: Likelihood, z: Array, y: Array, basis: Array, row: Array) -> tuple[Array, Array, Array]:
    return second_order(lambda point: _others(likelihood, point, y, row), z, basis)


@kernel
def _left_out(likelihood: Likelihood, z: Array, y: Array, row: Array) -> tuple[Array, Array]:
    error = (y - likelihood.mean(z))[row] if likelihood.least_squares else jnp.nan
    return likelihood.rows(z, y)[row], error


@dataclass(frozen=True)
class _Jackknife(Objective):
    """Each member leaves out one row."""

    row: Ints = field(kw_only=True)

    def take(self, members: Ints | Mask) -> Self:
        return dataclasses.replace(super().take(members), row=self.row[members])

    def value(self, z: Floats) -> Floats:
        value = _value(self.problem.likelihood, z, self.data, self.row, work=self.work)
        return np.where(np.isfinite(value), value, -np.inf)

    def local(self, z: Floats, basis: Floats, heading: Floats | None = None) -> Local:
        value, score, hessian = _second_order(self.problem.likelihood, z, self.data, basis, self.row, work=self.work)
        value[~np.isfinite(value + hessian.sum(axis=(1, 2)))] = -np.inf
        return Local(z.copy(), value, score, -hessian, -hessian, np.zeros_like(z))


@quietly
def loo(fit: Fit) -> LeftOut:
    problem, fitted = fit.problem, fit.fitted
    errors = np.ones(fit.n) if problem.design.yerr is None else problem.design.yerr
    if problem.linear:
        densities, misses = _by_leverage(fit, least_squares.factorisation(problem).leverage(), errors)
        return _totals(densities, misses / errors, "exact")
    affordable = max(min(MOST_ROWS // fit.n, MOST_WORK // fitted.objective.work), FEWEST_REFITS)
    densities, misses, rows = np.empty(fit.n), np.empty(fit.n), np.arange(fit.n)
    if affordable < fit.n:
        densities, misses, influence = _one_step(fit, errors)
        rows = np.argsort(-np.nan_to_num(influence))[:affordable]
    densities[rows], misses[rows] = _refitted(fitted, rows)
    return _totals(densities, misses / errors, "refit" if len(rows) == fit.n else "one-step")


def _totals(densities: Floats, misses: Floats, method: str) -> LeftOut:
    """A row that the others cannot predict at all makes the score infinite."""
    total = -2 * densities.sum()
    return LeftOut(float(np.inf if np.isnan(total) else total), float(np.mean(misses**2)), method)


def _refitted(fitted: Fitted, rows: Ints) -> tuple[Floats, Floats]:
    """Each row's log-density, and a curve's error, under the fit to the others."""
    problem, n, first = fitted.problem, fitted.problem.design.n, np.zeros(len(rows), int)
    objective, solution = _Jackknife(**vars(fitted.objective.take(first)), row=rows), fitted.solution.take(first)

    def newton(live: Ints, z: Floats, basis: Floats) -> tuple[Floats, Floats, Floats]:
        value, gradient = _first_order(problem.likelihood, z, objective.take(live).data, rows[live], work=n)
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
    densities, misses = _left_out(problem.likelihood, optimum.z, objective.data, rows, work=n)
    if not optimum.converged.all():
        # Without the row the fit has run away, as under separation, and the row grows less likely all the way.
        fall = fitted.objective.rows(fitted.solution.z)[0, rows] - densities
        densities[~optimum.converged & (fall > 1)] = -np.inf
    return densities, misses


def _one_step(fit: Fit, errors: Floats) -> tuple[Floats, Floats, Floats]:
    """The same for every row, from one Newton step; and how far leaving the row out moves the fit."""
    problem, objective, solution = fit.problem, fit.fitted.objective, fit.fitted.solution
    scores = objective.row_scores(solution.z, np.nan_to_num(solution.root))[0]
    influence = np.vecdot(scores, scores)
    if not problem.least_squares:
        # The next term of the expansion is 1.5 times the row's leverage, for which the mean stands in.
        densities = objective.rows(solution.z)[0] - influence * (1 + 1.5 * problem.size / fit.n)
        return densities, np.full(fit.n, np.nan), influence
    standard = fit.residuals / errors / (solution.z[0, -1] if problem.has_noise else problem.fixed_noise)
    leverage = np.nan_to_num((scores[:, : problem.size - problem.has_noise] ** 2).sum(axis=1) / standard**2)
    return *_by_leverage(fit, leverage, errors), influence + leverage


def _by_leverage(fit: Fit, leverage: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """Leaving a row out turns its residual r into r / (1 - h), and takes r**2 / (1 - h) off the sum of squares."""
    residuals = fit.residuals / errors
    misses = np.where(leverage < 1 - 1e-12, residuals / (1 - leverage), np.inf)
    variance: float | Floats = fit.problem.fixed_noise**2
    if fit.problem.has_noise:
        variance = np.maximum(residuals @ residuals - residuals * misses, 0) / (fit.n - 1)
    return -(misses**2 / variance + np.log(2 * np.pi * variance * errors**2)) / 2, misses * errors
