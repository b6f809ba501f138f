"""Each named covariance of one fit, as a 1 x P x P root in the coordinates."""

import numpy as np

from likelab.inference import least_squares
from likelab.inference.fitted import Fitted
from likelab.inference.information.expected import fisher_root, regularity
from likelab.inference.information.observed import finite_differences, observed_roots
from likelab.inference.information.sandwich import sandwich_root
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.whitening import root_of
from likelab.inference.resampling.bootstrap import bootstrap
from likelab.inference.solution import Cause
from likelab.models.arrays import Floats, float64, quietly
from likelab.models.errors import ModelError
from likelab.models.limits import one_of
from likelab.models.problem import Problem

METHODS = ("analytic", "hessian", "numerical", "fisher", "least-squares", "sandwich", "hc3", "cluster", "bootstrap")


def determined(fitted: Fitted) -> Objective:
    """The objective with the coordinates held that the fit had to hold, such as those on a bound."""
    solution = fitted.solution
    # One coordinate alone at infinity has no curvature left, and no effect on the others.
    null = solution.null.any(axis=2)
    infinite = null & ((solution.cause == Cause.INFINITE) & (null.sum(axis=1) == 1))[:, None]
    return fitted.objective.fixing((solution.root.diagonal(axis1=1, axis2=2) == 0) | infinite)


@quietly
def covariance_root(fitted: Fitted, method: str | None, replicates: int, seed: int) -> Floats:
    problem, solution = fitted.problem, fitted.solution
    if method is None:
        return solution.error_root
    one_of("The covariance method", method, METHODS)
    if method == "cluster":
        if problem.design.cluster is None:
            raise ModelError("The cluster covariance needs a fit that was given cluster=.")
        return solution.error_root
    if method == "analytic":
        return _analytic(fitted)
    if method == "least-squares" and not problem.least_squares:
        raise ModelError("The least-squares covariance exists only for uncensored curves and built-in models.")
    if method == "bootstrap":
        z = bootstrap(fitted, replicates, seed).z
        return np.asarray(np.linalg.qr((z - z.mean(axis=0)) / np.sqrt(len(z) - 1), mode="r")).T[None]
    if method in ("fisher", "hc3"):
        rule = regularity(fitted).required(f"The {method} covariance")
        return (
            sandwich_root(fitted, rule)
            if method == "hc3"
            else fisher_root(fitted.objective, rule, solution.z, solution.root)
        )
    if np.isnan(solution.root).any():
        return solution.root
    if method == "sandwich":
        return sandwich_root(fitted)
    if determined(fitted).fixed.all():
        return np.full_like(solution.root, np.nan)
    if method == "numerical":
        objective = determined(fitted)
        differences = finite_differences(objective, solution.z[0])
        return root_of(differences.basis[None], differences.information[None], ~objective.fixed)
    if method == "least-squares" and problem.free_noise and not fitted.adjusted and problem.design.cluster is None:
        return solution.error_root
    observed, expected = observed_roots(determined(fitted), solution.z)
    if method == "hessian":
        return observed
    # With known noise there is nothing to estimate, and the least-squares covariance is inv(J'J) as it stands.
    return expected if not problem.free_noise else _rescaled_noise(fitted, expected)


def _rescaled_noise(fitted: Fitted, root: Floats) -> Floats:
    """From a Firth fit's noise to ``sqrt(RSS / (N - D))`` at its mean."""
    best = fitted.objective.local(fitted.solution.z, root).z[0, -1]
    return root * best / fitted.solution.z[0, -1] * np.sqrt(fitted.problem.n / fitted.problem.dof)


def _analytic(fitted: Fitted) -> Floats:
    problem = fitted.problem
    if problem.model.closed_form_cov is None:
        if not problem.linear:
            raise ModelError(
                "There is no analytic covariance: give the model one with closed_form_cov=, or use 'hessian'."
            )
        return least_squares.solve(problem, fitted.y).root
    matrix = derived_covariance(problem, fitted.y[0])
    given = ~np.isnan(matrix.diagonal())
    scale = np.sqrt(np.abs(matrix.diagonal()[given]))
    root = np.zeros_like(matrix)
    try:
        root[np.ix_(given, given)] = scale[:, None] * np.linalg.cholesky(
            matrix[np.ix_(given, given)] / np.outer(scale, scale)
        )
    except np.linalg.LinAlgError as error:
        raise ModelError("closed_form_cov returned a matrix that is not positive definite.") from error
    root[~given] = np.nan
    return root[None]


@float64
def derived_covariance(problem: Problem, y: Floats) -> Floats:
    """The user's covariance on one data set, P x P, with NaN for the parameters that it leaves out."""
    assert problem.model.closed_form_cov is not None
    given, labels = (
        problem.model.closed_form_cov(*problem.design.as_given(y)),
        problem.layout.labels,
    )
    if hasattr(given, "reindex") and set(given.index) <= set(labels):
        return given.reindex(index=labels, columns=labels).to_numpy(np.float64)
    matrix = np.atleast_2d(np.asarray(given, dtype=np.float64))
    if matrix.shape not in ((size, size) for size in (problem.size, problem.size - problem.has_noise)):
        raise ModelError(f"closed_form_cov must return a matrix over {labels}; it returned shape {matrix.shape}.")
    return np.pad(matrix, (0, problem.size - len(matrix)), constant_values=np.nan)
