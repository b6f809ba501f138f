"""Leave-one-out prediction: exact for linear models, by refitting for others, and by one Newton step for large data."""

import dataclasses
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from likelab.inference import closed_form
from likelab.inference.batching import kernel
from likelab.inference.objective import Local, Objective, row_values, second_order
from likelab.inference.results import Fit
from likelab.inference.solver import climb
from likelab.models.arrays import Array, Floats, Ints, Mask, quietly
from likelab.models.likelihood import Likelihood

# Refitting costs N fits of N rows. With more rows than this, one row moves the fit too little to need it.
MOST_REFITS = 500


class LeftOut(NamedTuple):
    loo: float
    loo_mse: float
    loo_method: str


@kernel
def _without_row(likelihood: Likelihood, z: Array, y: Array, basis: Array, row: Array) -> tuple[Array, Array, Array]:
    return second_order(
        lambda point: jnp.where(jnp.arange(y.size) == row, 0.0, likelihood.rows(point, y)).sum(), z, basis
    )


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

    def local(self, z: Floats, basis: Floats, heading: Floats | None = None) -> Local:
        value, score, hessian = _without_row(self.problem.likelihood, z, self.data, basis, self.row, work=self.work)
        value[~np.isfinite(value + hessian.sum(axis=(1, 2)))] = -np.inf
        return Local(z.copy(), value, score, -hessian, -hessian, np.zeros_like(z))


@quietly
def loo(fit: Fit) -> LeftOut:
    problem, fitted = fit.problem, fit.fitted
    errors = np.ones(fit.n) if problem.design.yerr is None else problem.design.yerr
    if problem.basis and problem.least_squares:
        return _by_leverage(fit, closed_form.factorisation(problem).leverage(), errors, "exact")
    objective, solution = fitted.objective, fitted.solution
    if fit.n <= MOST_REFITS:
        rows, first = np.arange(fit.n), np.zeros(fit.n, int)
        summit = climb(
            _Jackknife(**vars(objective.take(first)), row=rows),
            solution.z[first],
            tolerance=1e-6,
            steps=60,
            damping=0.0,
        )
        densities, misses = _left_out(
            problem.likelihood, summit.z, objective.take(first).data, rows, work=objective.work
        )
        return LeftOut(-2 * float(densities.sum()), float(np.mean((misses / errors) ** 2)), "refit")
    scores = objective.row_scores(solution.z, solution.root)[0]
    if problem.least_squares:
        standard = fit.residuals / errors / (solution.z[0, -1] if problem.has_noise else problem.fixed_noise)
        leverage = np.nan_to_num((scores[:, : problem.size - problem.has_noise] ** 2).sum(axis=1) / standard**2)
        return _by_leverage(fit, leverage, errors, "one-step")
    return LeftOut(
        -2 * float(row_values(problem.likelihood, solution.z, objective.y).sum() - (scores**2).sum()),
        np.nan,
        "one-step",
    )


def _by_leverage(fit: Fit, leverage: Floats, errors: Floats, method: str) -> LeftOut:
    """Leaving a row out turns its residual r into r / (1 - h), and takes r**2 / (1 - h) off the sum of squares."""
    residuals = fit.residuals / errors
    misses = np.where(leverage < 1 - 1e-12, residuals / (1 - leverage), np.inf)
    variance = fit.problem.fixed_noise**2
    if fit.problem.has_noise:
        variance = np.maximum(residuals @ residuals - residuals * misses, 0) / (fit.n - 1)
    total = np.sum(misses**2 / variance + np.log(2 * np.pi * variance * errors**2))
    return LeftOut(float(np.inf if np.isnan(total) else total), float(np.mean(misses**2)), method)
