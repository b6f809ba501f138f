"""Choosing the route to the estimates, for one data set or a batch."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from likelab.inference import least_squares
from likelab.inference.information import firth
from likelab.inference.information.observed import observed_roots
from likelab.inference.optimise import search
from likelab.inference.optimise.newton import magnitude, maximise
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.status import regular_solution
from likelab.inference.runtime.batching import kernel
from likelab.inference.solution import Cause, Solution
from likelab.models.advice import advice
from likelab.models.arrays import Array, Floats, float64
from likelab.models.distributions.densities import support_ends
from likelab.models.errors import DataError, ModelError
from likelab.models.limits import one_of
from likelab.models.parameters import quoted
from likelab.models.problem import Problem
from likelab.models.terms.likelihood import Likelihood

METHODS = ("auto", "analytic", "autodiff", "firth")


def route_for(problem: Problem, method: str) -> str:
    """The route that ``method`` means for this problem."""
    one_of("method", method, METHODS)
    if problem.basis:
        least_squares.factorisation(problem)
    elif problem.dof < 0:
        raise DataError(
            f"There are only {problem.design.n} rows for {problem.design.n - problem.dof} parameters. "
            f"Add data, or hold some parameters with {advice().fix}."
        )
    if method == "auto":
        return "analytic" if problem.basis and not problem.obstacle("closed form") else "autodiff"
    if method != "autodiff":
        problem.require("closed form" if method == "analytic" else "expectation", f"method={method!r}")
    return method


def estimate(problem: Problem, y: Floats, route: str) -> Solution:
    """Fit each row of ``y``."""
    if route == "autodiff":
        try:
            return search.solve(problem, y)
        except (TypeError, ValueError, NotImplementedError):
            _check_derivatives(problem)
            raise
    if route == "firth":
        return firth.solve(problem, y)
    return least_squares.solve(problem, y) if problem.basis else _by_derivation(problem, y)


@float64
def _check_derivatives(problem: Problem) -> None:
    """Checking takes as long as a fit, so it is done only to explain a failure."""
    hessian = jax.jacfwd(jax.jacfwd(lambda z, y: problem.likelihood.rows(z, y).sum()))
    try:
        jax.eval_shape(hessian, problem.layout.start, np.zeros(problem.design.n))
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
    values: Any = problem.model.closed_form(jax.tree.map(np.copy, problem.design.x), y.copy())
    if not hasattr(values, "keys") or not len(values):
        raise ModelError(f"closed_form must return the estimates by name, such as {{'a': 1.0}}, not {values!r}.")
    values = {name: value for name, value in dict(values).items() if name not in problem.fixed}
    return problem.layout.vector(values, "closed_form", partial=True)


def _by_derivation(problem: Problem, y: Floats) -> Solution:
    """The user's estimates as they stand. What they leave out, such as a curve's noise, is fitted around them."""
    given = np.array([derivation(problem, row) for row in y])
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
def _outside_support(likelihood: Likelihood, z: Array, y: Array) -> tuple[Array, Array, Array, Array]:
    support = likelihood.distribution(z).support
    low, high = (jnp.broadcast_to(end, y.shape) for end in support_ends(support))
    outside = (y < low) | (y > high) | (support.is_discrete & (y % 1 != 0))
    if likelihood.censored is not None:
        outside &= (likelihood.censored == 0) | jnp.where(likelihood.censored > 0, y >= high, y <= low)
    return outside, low, high, jnp.asarray(support.is_discrete)


def check_support(problem: Problem, y: Floats, first: int | None = None) -> None:
    """Refuse a response that the model's distribution cannot produce. ``first`` numbers a batch's data sets."""
    if problem.model.returns_mean or problem.is_logpdf or problem.support_moves:
        return
    start = np.broadcast_to(problem.layout.start, (len(y), problem.size))
    outside, low, high, discrete = _outside_support(problem.likelihood, start, y, work=problem.design.n)
    on_edge = ((y == low) | (y == high)) & ~discrete[0]
    if on_edge.any():
        # A zero is fine for an exponential, but for a gamma only at the one shape where people like to start.
        nudged = start + 1e-3 * magnitude(start) * np.where(start < problem.layout.high, 1, -1)
        finite = np.isfinite(Objective.of(problem, y).rows(nudged))
        outside |= on_edge & ~finite & finite.any(axis=1, keepdims=True)
    if outside.any():
        member, row = np.argwhere(outside)[0]
        where = problem.design.row_name(int(row)) if first is None else f"data set {first + member}, row {row}"
        kind = "whole numbers" if discrete[0] else "values strictly" if on_edge[member, row] else "values"
        raise DataError(
            f"'{problem.design.y_name}' is {y[member, row]:g} in {where}, outside the support of the model's "
            f"distribution, which has only {kind} between {low[member, row]:g} and {high[member, row]:g}."
        )
