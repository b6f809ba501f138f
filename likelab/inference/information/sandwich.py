"""Covariances that hold when the noise is not as the model says: the sandwich, HC3, and CR2 for clusters."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from likelab.inference.fitted import Fitted
from likelab.inference.information.expected import expected_information, fisher_root, node_work, regularity
from likelab.inference.optimise.whitening import among, whitener
from likelab.inference.runtime.batching import kernel
from likelab.models.arrays import Array, Floats, any_along, quietly
from likelab.models.response import Response
from likelab.models.terms.derivatives import along, second_order
from likelab.models.terms.protocol import Rule, Term

# A unit or a cluster that holds all but this share of the information in some direction has no residual there.
NO_RESIDUAL = 1e-9


@kernel
def _meat(term: Term, z: Array, y: Response, bread: Array, inflation: Array) -> Array:
    """An outside measurement has no other to be compared with, so it adds the information that its error states."""
    scores = along(lambda point: term.loglik(point, y), z, bread, 0)[1] * inflation * ~term.auxiliary
    meat = y.weighted(scores) @ scores.T
    if term.auxiliary.any():
        meat -= second_order(lambda point: term.loglik(point, y)[term.auxiliary].sum(), z, bread)[2]
    return meat


def _square_root(matrices: Floats) -> Floats:
    usable = ~any_along(~np.isfinite(matrices), (1, 2))[:, None, None]
    values, vectors = np.linalg.eigh(np.where(usable, matrices, 0.0))
    return np.where(usable, vectors * np.sqrt(np.maximum(values, 0))[:, None, :], np.nan)


@quietly
def sandwich_root(fitted: Fitted, rule: Rule | None = None) -> Floats:
    """The root of ``inv(J) sum(U U') inv(J)``: HC0 with the observed information, or with a ``rule``, HC3.

    HC3 takes the expected information, and divides each unit's score by one minus its leverage (MacKinnon and White
    1985). It is NaN if a unit has leverage 1, for then the data say nothing about that unit's noise.
    """
    problem, objective, z, bread = fitted.problem, fitted.objective, fitted.solution.z, fitted.solution.root
    if not problem.linear and problem.term.units <= problem.size and objective.responses.weights is None:
        # The scores add up to 0, so too few of them would give an error of 0. Crossed effects make a single unit.
        return np.full_like(bread, np.nan)
    inflation = np.ones((len(z), 1, 1))
    if rule is not None:
        bread = fisher_root(objective, rule, z, bread)
        # Leverage shrinks the residuals of the mean. A curve's noise has a score of its own, which stays as it is.
        of_mean = np.arange(problem.size)[:, None] < problem.size - problem.free_noise
        leverage = (expected_information(objective, rule, z, bread)[1] * of_mean).sum(axis=1, keepdims=True)
        leverage[..., problem.term.auxiliary] = 0.0
        inflation = 1 / (1 - of_mean * np.where(leverage < 1 - NO_RESIDUAL, leverage, np.nan))
    return bread @ _square_root(_meat(problem.term, z, objective.response, bread, inflation, work=objective.work))


@kernel
def _by_cluster(
    shared: tuple[Rule | None, Term, Array, Array], z: Array, y: Response, basis: Array
) -> tuple[Array, Array]:
    """Each cluster's score, G x P, and information, G x P x P: the expected one if there is a rule."""
    rule, term, cluster, zeros = shared

    def summed(by_unit: Array) -> Array:
        return zeros.at[cluster].add(y.weighted(by_unit))

    def slopes(point: Array) -> Array:
        def height(at: Array) -> Array:
            return summed(term.loglik(at, y) if rule is None else term.expected_loglik(z, at, y, rule))

        return along(height, point, basis)[1]

    # One direction at a time, so that memory is N x P and not N x P x P.
    information = -jax.lax.map(lambda direction: jax.jvp(slopes, (z,), (direction,))[1], basis.T)
    return along(lambda point: summed(term.loglik(point, y)), z, basis)[1], jnp.moveaxis(information, 0, -1)


class Clustered(NamedTuple):
    """CR2 (Bell and McCaffrey 2002) for B fits, along a basis that whitens the information.

    With ``i`` a cluster's share of that, its score is multiplied by ``(1 - i) ** (-1 / 2)``. In a linear model this is
    the usual adjustment of its residuals, but takes P x P matrices whatever the cluster's size.
    """

    basis: Floats
    shares: Floats
    """B x G x P x P."""
    adjustments: Floats
    root: Floats

    @classmethod
    @quietly
    def of(cls, fitted: Fitted) -> "Clustered":
        problem, objective, solution = fitted.problem, fitted.objective, fitted.solution
        assert problem.design.cluster is not None
        cluster, rule = np.empty(problem.term.units, int), regularity(fitted, trusting=True).rule
        cluster[problem.term.unit_of(np.arange(problem.design.n))] = np.repeat(
            problem.design.cluster, problem.design.width
        )
        shared, basis = (rule, problem.term, cluster, np.zeros(cluster.max() + 1)), np.nan_to_num(solution.root)
        work = node_work(objective, rule) * problem.size if rule else objective.step_cost
        scores, shares = map(np.nan_to_num, _by_cluster(shared, solution.z, objective.response, basis, work=work))
        change = whitener(among(shares.sum(axis=1), any_along(basis != 0))).change
        shares = change.mT[:, None] @ shares @ change[:, None]
        values, vectors = np.linalg.eigh(shares)
        factors = np.where(values < 1 - NO_RESIDUAL, (1 - np.maximum(values, 0)) ** -0.5, 0.0)
        adjustments = vectors * factors[..., None, :] @ vectors.mT
        adjusted, basis = np.matvec(adjustments, scores @ change), solution.root @ change
        return cls(basis, shares, adjustments, basis @ _square_root(adjusted.mT @ adjusted))

    @quietly
    def dof(self, gradients: Floats) -> Floats:
        """Satterthwaite's degrees of freedom, B x K, for K functions with these gradients in the coordinates."""

        def of(gradient: Floats) -> Floats:
            contrast = np.vecmat(gradient, self.basis)
            weights = np.matvec(self.adjustments, (contrast / np.abs(contrast).max(axis=1, keepdims=True))[:, None])
            # The variance's estimate is a quadratic form, with the matrix diag(own) - spread spread'.
            spread = np.matvec(self.shares, weights)
            own, length = np.vecdot(weights, spread), np.vecdot(spread, spread)
            squares = (own * (own - 2 * length)).sum(axis=1) + ((spread.mT @ spread) ** 2).sum(axis=(1, 2))
            return (own - length).sum(axis=1) ** 2 / squares

        return np.column_stack([of(gradients[..., k, :]) for k in range(gradients.shape[-2])])
