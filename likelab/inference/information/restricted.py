"""Restricted maximum likelihood (Patterson and Thompson 1971): the mean's parameters are integrated out.

    restricted log-likelihood = log-likelihood - log|X' inv(V) X| / 2 + D log(2 pi) / 2

X holds the mean's slopes in its D parameters, and V is the covariance of y. The maximum over all the parameters gives
the variances by REML, and the mean by generalised least squares. A nonlinear mean is linearised at the estimate, as in
Lindstrom and Bates (1990).
"""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from likelab.inference.optimise import search
from likelab.inference.runtime.batching import kernel
from likelab.inference.solution import MAXIMA, Cause, Solution, lengths
from likelab.models.arrays import Array, Floats, Mask, pytree, quietly
from likelab.models.errors import DataError, ModelError
from likelab.models.latent.algebra import Factored
from likelab.models.problem import Problem
from likelab.models.response import Response
from likelab.models.terms.derivatives import along
from likelab.models.terms.protocol import Term

# A linearisation is renewed until the estimates move by less than this many standard errors.
SETTLED, MOST_ROUNDS = 1e-6, 20


def _precision_times(term: Term, z: Array, y: Response, vectors: Array) -> Array:
    """``inv(V)`` times each of D x N vectors: a normal log-density's slope in y, that far from the mean, reversed."""
    slope = jax.grad(lambda values: term.total(z, y.with_values(values)))
    return -jax.vmap(slope)(term.mean(z) + vectors)


@pytree
class Restricted(Term):
    whole: Term
    columns: Array
    """D x N, which span X."""
    constant: Array

    def loglik(self, z: Array, y: Response) -> Array:
        """The adjustment is shared out among the units."""
        information = self.columns @ _precision_times(self.whole, z, y, self.columns).T
        adjustment = self.constant - Factored.of((information + information.T)[None] / 2).half_log_determinant[0]
        return self.whole.loglik(z, y) + adjustment / y.count(self.units)

    def mean(self, z: Array) -> Array:
        return self.whole.mean(z)

    def residuals(self, z: Array, y: Response, key: Array) -> Array:
        return self.whole.residuals(z, y, key)

    @property
    def cost(self) -> int:
        return self.whole.cost * (1 + 2 * len(self.columns))

    def unit_of(self, observations: Any) -> Any:
        return self.whole.unit_of(observations)


@dataclass(frozen=True, eq=False)
class _Searched(Problem):
    """A problem for the general search alone: no sum of squares gives a restricted likelihood's maximum."""

    linearisation: tuple[Floats, float] | None = None

    @functools.cached_property
    def least_squares(self) -> bool:
        return False

    @functools.cached_property
    def term(self) -> Term:
        if self.linearisation is None:
            return super().term
        whole = dataclasses.replace(self, linearisation=None).term
        return Restricted(whole.shapes, whole.observations, whole.units, whole, *self.linearisation)


@kernel
def _slopes(term: Term, z: Array) -> Array:
    return along(term.mean, z, np.eye(z.size), 0)[1]


@kernel
def _pulls(shared: tuple[Term, Array], z: Array, y: Response) -> Array:
    return _precision_times(shared[0], z, y, shared[1])


def _nearby(z: Floats, which: Mask) -> Floats:
    """Another point, at which no slope vanishes by chance."""
    return z + which * np.random.default_rng(0).uniform(1e-3, 2e-3, z.shape) * np.where(z, -z, 1)


def _mean_parameters(problem: Problem, y: Response, z: Floats) -> tuple[Mask, bool]:
    """Which coordinates the mean has, and whether it is linear in them. Anything but a normal y is refused."""
    refusal = "method='reml' is not available: {}. Use method='auto', which is maximum likelihood."
    if not problem.design.fully_observed or problem.term.rules(y.values)[0].kind != "normal" or not problem.has_mean:
        raise ModelError(refusal.format("it needs normal data, all observed, with a mean linear in any random effects"))
    near = _nearby(z, np.ones(z.shape, bool))
    here, there = _slopes(problem.term, np.stack([z, near]), work=problem.cost * problem.size)
    of_mean = (there != 0).any(axis=1)
    step = np.random.default_rng(0).normal(size=problem.design.n) * (np.std(y.values[0]) or 1.0)
    points, data = np.stack([near, _nearby(near, of_mean)]), problem.for_kernels(y[[0, 0]])
    pulls = _pulls((problem.term, np.outer([1, -2], step)), points, data, work=problem.cost)
    slack = 1e-6 * np.abs(pulls).max()
    if not np.allclose(pulls[0, 1], -2 * pulls[0, 0], rtol=0, atol=slack):
        raise ModelError(refusal.format("it needs normal data"))
    if not np.allclose(pulls[0], pulls[1], rtol=0, atol=slack):
        raise ModelError(refusal.format("the variance depends on a parameter of the mean"))
    if of_mean.sum() >= problem.n:
        raise DataError(f"The mean has {of_mean.sum()} parameters for {problem.n} rows, which leaves nothing for REML.")
    return of_mean, bool(np.allclose(here, there, rtol=1e-12, atol=0))


def _solve_at(problem: _Searched, y: Response, anchor: Floats, of_mean: Mask) -> Solution:
    """With X taken at the anchor. Its columns are made orthogonal, and as large as the spread of y, to keep digits."""
    slopes = _slopes(problem.term, anchor[None])[0][of_mean]
    sizes, spread = np.where(lengths(slopes) > 0, lengths(slopes), 1.0), np.std(y.values[0]) or 1.0
    turn, values, columns = np.linalg.svd(slopes / sizes[:, None], full_matrices=False)
    kept = values > 1e-12 * values[0]
    # The coordinates that move the mean by each column.
    back = (turn / sizes[:, None] / values * spread)[:, kept]
    to_users = np.linalg.slogdet(problem.transform[np.ix_(of_mean, of_mean)])[1]
    constant = np.log(np.sqrt(2 * np.pi) * spread / values[kept]).sum() - np.log(sizes).sum() + to_users
    solution = search.solve(dataclasses.replace(problem, linearisation=(columns[kept] * spread, constant)), y)

    plain = np.isin(solution.cause, (Cause.OK, Cause.ON_BOUND)) & ~solution.null[:, of_mean].any(axis=(1, 2))
    error_root = solution.root.copy()
    if len(members := np.flatnonzero(plain & np.isfinite(solution.root).all(axis=(1, 2)))) and kept.all():
        shared = problem.term, columns * spread
        pulls = _pulls(shared, solution.z[members], problem.for_kernels(y[members]), work=problem.cost * len(columns))
        error_root[members] = 0.0
        error_root[np.ix_(members, of_mean, of_mean)] = back @ np.linalg.inv(np.linalg.cholesky(pulls @ shared[1].T)).mT
        variances = np.asarray(np.linalg.qr(solution.root[members][:, ~of_mean].mT, "r"))
        error_root[np.ix_(members, ~of_mean, ~of_mean)] = variances.mT
    return dataclasses.replace(solution, error_root=error_root)


def _searched(problem: Problem) -> _Searched:
    return _Searched(*(getattr(problem, field.name) for field in dataclasses.fields(Problem)))


def variance_parameters(problem: Problem, y: Response) -> Mask:
    """Those that the mean does not depend on. Raises ``ModelError`` where REML does not apply."""
    searched = _searched(problem)
    return ~_mean_parameters(searched, y, searched.starts(y[:1])[0])[0]


@quietly
def solve(problem: Problem, y: Response) -> Solution:
    """Fit each row of ``y``. The mean's errors are those of generalised least squares at the estimated variances."""
    searched = _searched(problem)
    start = searched.starts(y[:1])[0]
    of_mean, is_linear = _mean_parameters(searched, y, start)
    if not of_mean.any():
        return search.solve(problem, y)
    if is_linear:
        return _solve_at(searched, y, start, of_mean)
    solution = search.solve(problem, y)
    for member in np.flatnonzero(np.isin(solution.cause, MAXIMA))[:, None]:
        for _ in range(MOST_ROUNDS):
            anchor = solution.z[member][0]
            solution.put(member, found := _solve_at(searched, y[member], anchor, of_mean))
            if not (np.abs(found.z[0] - anchor) > SETTLED * lengths(found.root[0]))[of_mean].any():
                break
        else:
            solution.cause[member], solution.named[member] = Cause.STALLED, of_mean
    return solution
