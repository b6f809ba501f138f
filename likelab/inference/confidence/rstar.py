"""Skovgaard's (1996) form of the statistic u, which turns the signed root r into r* = r + log(u / r) / r.

    u = [inv(S) q]_psi |S| |j|**(1/2) / (|i| |j_nuisance|**(1/2))

``S`` is the covariance of the scores at the estimate and at the constrained fit, ``q`` that of the score with the
log-likelihood ratio, ``i`` the expected information and ``j`` the observed one. Expectations are under the estimate.
"""

import jax.numpy as jnp
import numpy as np

from likelab.inference.information.expected import FOLDED, node_work
from likelab.inference.optimise.constraints import one_at_a_time
from likelab.inference.optimise.newton import Optimum
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.whitening import among
from likelab.inference.runtime.batching import kernel
from likelab.inference.solution import Solution
from likelab.models.arrays import Array, Floats, Ints, Mask
from likelab.models.terms.chain_rule import derivatives_at, forward, gram
from likelab.models.terms.likelihood import Likelihood
from likelab.models.terms.quadrature import Rule, distinct_rows, expect

# A quadrature that misses more of a row's probability than this has failed, and gives no u.
MOST_LOST_MASS = 0.01


@kernel
def _covariances(
    shared: tuple[Rule, Likelihood], peak: Array, peak_root: Array, z: Array, root: Array, y: Array
) -> Array:
    """``i``, ``S`` and ``q`` side by side. Each point's root makes its ``j`` the identity."""
    rule, (single, y, copies) = shared[0], distinct_rows(shared[1], peak, y)
    top, other = derivatives_at(single, peak, peak_root), derivatives_at(single, z, root)

    def term(response: Array, weights: Array) -> tuple[Array, ...]:
        (top_rows, scores), (rows, other_scores) = top.scores(response), other.scores(response)
        weighted = weights * scores
        other_scores, ratio = (jnp.where(weights > 0, part, 0.0) for part in (other_scores, top_rows - rows))
        return top.products(weighted, scores), top.products(weighted, other_scores), weighted * ratio, weights

    own, cross, with_ratio, mass = expect(rule, single, peak, y, term)
    q = top.lifted(with_ratio).sum(axis=1, keepdims=True)
    q = jnp.where(jnp.abs(mass - 1).max() < MOST_LOST_MASS, q, jnp.nan)
    return copies * jnp.hstack([top.lifted_products(own, top), top.lifted_products(cross, other), q])


@kernel
def _curve_covariances(likelihood: Likelihood, peak: Array, peak_root: Array, z: Array, root: Array) -> Array:
    """The same for a curve, where they have a closed form in the mean's Jacobians and the ratio of the two noises."""

    def standardised(point: Array, basis: Array) -> tuple[Array, Array, Array, Array]:
        mean, jacobian = forward(likelihood.mean, point, basis)
        scale = likelihood.distribution(point).scale
        noise_slope = basis[-1] / point[-1] if likelihood.free_noise else jnp.zeros_like(point)
        return mean, scale, jacobian / scale, noise_slope

    top_mean, _, top_jacobian, top_slope = standardised(peak, peak_root)
    mean, scale, jacobian, slope = standardised(z, root)
    ratio, n = peak[-1] / z[-1] if likelihood.free_noise else 1.0, likelihood.n
    products = gram(top_jacobian, jnp.vstack([top_jacobian, jacobian, (top_mean - mean) / scale]))
    own, cross, with_shift = products[:, : z.size], products[:, z.size : -1], products[:, -1]
    information = own + 2 * n * jnp.outer(top_slope, top_slope)
    scores = ratio * cross + 2 * ratio * jnp.outer(with_shift + n * ratio * top_slope, slope)
    return jnp.column_stack([information, scores, ratio * with_shift + n * (ratio**2 - 1) * top_slope])


def statistic(objective: Objective, rule: Rule, peak: Solution, optimum: Optimum, pivot: Ints) -> Floats:
    """u, for targets that grow with their pivot."""
    (count, size), likelihood = optimum.z.shape, objective.problem.likelihood
    points = (peak.z, peak.root, optimum.z, optimum.root)
    if likelihood.least_squares:
        found = _curve_covariances(likelihood, *points, work=one_at_a_time(count, objective.work))
    else:
        work = one_at_a_time(count, node_work(objective, rule))
        found = _covariances((rule, likelihood), *points, objective.data, work=work)
    # By Cramer's rule, |S| times the target's element of inv(S) q is |S| with q in the pivot's column.
    found[np.arange(count), :, size + pivot] = found[:, :, -1]
    information, scores = found[:, :, :size], found[:, :, size:-1]
    volume = np.linalg.det(information)
    u = np.linalg.det(scores) / volume
    of_noise = likelihood.free_noise & (pivot == size - 1)
    if (odd := ((volume < 0.1) | (np.abs(u) < 0.1)) & np.isfinite(u) & ~of_noise).any():
        u[odd] = np.where(_on_fold(information[odd], scores[odd], pivot[odd]), np.nan, u[odd])
    return u


def _on_fold(information: Floats, scores: Floats, pivot: Ints) -> Mask:
    """Whether either fit lies where the model folds back on itself, as at two equal rates. No row has a score there."""
    products = among(scores.mT @ scores, np.arange(scores.shape[1]) != pivot[:, None])
    return np.minimum(np.linalg.eigvalsh(information), np.linalg.eigvalsh(products))[:, 0] < FOLDED
