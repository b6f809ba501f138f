"""Choosing the route to the estimates, for one data set or a batch."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from likelab.inference import least_squares
from likelab.inference.fitted import Fitted
from likelab.inference.information import firth, restricted
from likelab.inference.information.observed import observed_roots
from likelab.inference.information.sandwich import Clustered
from likelab.inference.optimise import search
from likelab.inference.optimise.newton import magnitude, maximise
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.status import regular_solution
from likelab.inference.runtime.batching import kernel
from likelab.inference.solution import Cause, Solution
from likelab.models.advice import advice
from likelab.models.arrays import Array, Floats, float64
from likelab.models.errors import DataError, ModelError
from likelab.models.limits import one_of
from likelab.models.parameters import quoted
from likelab.models.problem import Problem
from likelab.models.response import ABOVE, BELOW, OBSERVED, Response
from likelab.models.terms.protocol import Term

METHODS = ("auto", "analytic", "autodiff", "firth", "reml")


def route_for(problem: Problem, method: str) -> str:
    """The route that ``method`` means for this problem."""
    one_of("method", method, METHODS)
    if problem.mean_basis:
        least_squares.factorisation(problem)
    elif problem.dof < 0:
        raise DataError(
            f"There are only {problem.n} rows for {problem.n - problem.dof} parameters. "
            f"Add data, or hold some parameters with {advice().fix}."
        )
    if method == "auto":
        return "analytic" if problem.linear else "autodiff"
    if method not in ("autodiff", "reml"):
        problem.require("closed form" if method == "analytic" else "expectation", f"method={method!r}")
    return method


def estimate(problem: Problem, y: Response, route: str) -> Solution:
    """Fit each data set of a batch."""
    solution = _by_route(problem, y, route)
    if problem.design.cluster is None:
        return solution
    return dataclasses.replace(solution, error_root=Clustered.of(Fitted(problem, y, solution, route)).root)


def _by_route(problem: Problem, y: Response, route: str) -> Solution:
    if route == "autodiff":
        try:
            return search.solve(problem, y)
        except (TypeError, ValueError, NotImplementedError):
            _check_derivatives(problem, problem.for_kernels(y)[0])
            raise
    if route == "firth":
        return firth.solve(problem, y)
    if route == "reml":
        return restricted.solve(problem, y)
    return least_squares.solve(problem, y.values) if problem.linear else _by_derivation(problem, y)


@float64
def _check_derivatives(problem: Problem, y: Response) -> None:
    """Checking takes as long as a fit, so it is done only to explain a failure."""
    hessian = jax.jacfwd(jax.jacfwd(problem.term.total))
    try:
        jax.eval_shape(hessian, problem.layout.start, y)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise ModelError(
            f"JAX cannot take the log-likelihood's second derivatives in {quoted(problem.layout.shapes)}: {error} "
            "Solve differential equations with jax.lax.scan, or with Diffrax and adjoint=diffrax.ForwardMode(). "
            "Write custom derivatives with jax.custom_jvp."
        ) from error


@float64
def derivation(problem: Problem, y: Floats) -> Floats:
    """The user's closed form on one data set, with NaN for the parameters that it leaves out."""
    assert problem.model.closed_form is not None
    values: Any = problem.model.closed_form(*problem.design.as_given(y))
    if not hasattr(values, "keys") or not len(values):
        raise ModelError(f"closed_form must return the estimates by name, such as {{'a': 1.0}}, not {values!r}.")
    values = {name: value for name, value in dict(values).items() if name not in problem.fixed}
    return problem.layout.vector(values, "closed_form", partial=True)


def _by_derivation(problem: Problem, y: Response) -> Solution:
    """The user's estimates as they stand. What they leave out, such as a curve's noise, is fitted around them."""
    given = np.array([derivation(problem, row) for row in y.values])
    objective = Objective.of(problem, y)
    fixed = ~np.isnan(given)
    optimum = maximise(objective.fixing(fixed), np.where(fixed, given, search.starts(objective)))
    root, gauss_newton_root = observed_roots(objective, optimum.z)
    solution = regular_solution(problem, optimum._replace(root=root, gauss_newton_root=gauss_newton_root))
    score = objective.fixing(np.ones_like(fixed)).local(optimum.z, np.nan_to_num(root)).score
    astray = ~(np.abs(score).max(axis=1) < 1e-3) | np.isnan(root).any(axis=(1, 2))
    solution.cause[astray], solution.named[astray] = Cause.NOT_STATIONARY, fixed[astray]
    return solution


@kernel
def support(term: Term, z: Array) -> list[Array]:
    return [jnp.broadcast_to(part, term.observations) for part in term.support(z)]


def check_support(problem: Problem, y: Response, first: int | None = None) -> None:
    """Refuse a response that the model's distribution cannot produce. ``first`` numbers a batch's data sets."""
    if problem.model.returns_mean or not problem.model.states_support or problem.support_moves:
        return
    start, values = problem.layout.start, y.values
    low, high, discrete = (part[0] for part in support(problem.term, start[None]))
    outside = (values < low) | (values > high) | (discrete & (values % 1 != 0))
    on_edge = ((values == low) | (values == high)) & ~discrete
    if y.side is not None:
        least = np.where(y.side == BELOW, -np.inf, values)
        greatest = np.where(y.side == ABOVE, np.inf, values if y.upper is None else y.upper)
        outside = np.where(y.side == OBSERVED, outside, (least > high) | (greatest < low))
    if on_edge.any():
        # A zero is fine for an exponential, but for a gamma only at the one shape where people like to start.
        nudged = np.tile(start + 1e-3 * magnitude(start) * np.where(start < problem.layout.high, 1, -1), (len(y), 1))
        finite = np.isfinite(Objective.of(problem, y).rows(nudged))[:, problem.term.unit_of(np.arange(len(low)))]
        outside |= on_edge & ~finite & finite.any(axis=1, keepdims=True)
    if outside.any():
        member, row = np.argwhere(outside)[0]
        where = problem.design.row_name(int(row)) if first is None else f"data set {first + member}, row {row}"
        kind = "whole numbers" if discrete[row] else "values strictly" if on_edge[member, row] else "values"
        raise DataError(
            f"'{problem.design.y_name}' is {values[member, row]:g} in {where}, outside the support of the model's "
            f"distribution, which has only {kind} between {low[row]:g} and {high[row]:g}."
        )
