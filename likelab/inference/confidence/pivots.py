"""Intervals with a formula, for a whole batch: Wald, exact and sandwich. Each gives B x K lower and upper ends."""

import numpy as np
from scipy import special

from likelab.inference.fitted import Fitted
from likelab.inference.information.expected import regularity
from likelab.inference.information.sandwich import Clustered, sandwich_root
from likelab.models.arrays import Floats, quietly
from likelab.models.errors import ModelError
from likelab.models.problem import Problem


def normal_quantile(level: float) -> float:
    return float(-special.ndtri((1 - level) / 2))


def t_quantile(level: float, dof: float) -> float:
    return float(-special.stdtrit(dof, (1 - level) / 2))


def quantile(problem: Problem, level: float) -> float:
    """Student's where a curve's noise is estimated, and otherwise the normal's."""
    return t_quantile(level, problem.dof) if problem.free_noise else normal_quantile(level)


@quietly
def wald(fitted: Fitted, level: float) -> tuple[Floats, Floats]:
    half = normal_quantile(level) * fitted.errors(fitted.solution.root)
    return fitted.values - half, fitted.values + half


@quietly
def exact(fitted: Fitted, level: float) -> tuple[Floats, Floats]:
    """For a linear model: t or z for what is linear in the weights, and chi-square for the noise."""
    problem = fitted.problem
    half = quantile(problem, level) * fitted.errors()
    lower, upper = fitted.values - half, fitted.values + half
    if problem.has_noise:
        noise = np.where(fitted.solution.ok, fitted.values[:, problem.size - 1], np.nan)
        factors = np.sqrt(problem.n / special.chdtri(problem.dof, [(1 - level) / 2, (1 + level) / 2]))
        lower[:, problem.size - 1], upper[:, problem.size - 1] = noise * factors[0], noise * factors[1]
    return lower, upper


@quietly
def sandwich(fitted: Fitted, level: float) -> tuple[Floats, Floats]:
    """Student's quantile times the HC3 error, or HC0's where the model has no expectations."""
    errors = fitted.errors(sandwich_root(fitted, regularity(fitted).rule))
    return _robust_ends(fitted, t_quantile(level, fitted.problem.dof) * errors)


@quietly
def cluster(fitted: Fitted, level: float) -> tuple[Floats, Floats]:
    """Student's quantile, with Satterthwaite's degrees of freedom for each row, times the CR2 error."""
    if fitted.problem.design.cluster is None:
        raise ModelError("The cluster interval needs a fit that was given cluster=.")
    dof = Clustered.of(fitted).dof(fitted.gradients)
    return _robust_ends(fitted, -special.stdtrit(dof, (1 - level) / 2) * fitted.errors())


def _robust_ends(fitted: Fitted, half: Floats) -> tuple[Floats, Floats]:
    problem = fitted.problem
    lower, upper = fitted.values - half, fitted.values + half
    if problem.free_noise:
        # The noise is nearer normal on a log scale, and about the estimate that allows for the fitted weights.
        row = problem.size - 1
        centre = fitted.values[:, row] * np.sqrt(np.divide(problem.n, problem.dof))
        factor = np.exp(half[:, row] / fitted.values[:, row])
        lower[:, row], upper[:, row] = centre / factor, centre * factor
    return lower, upper
