"""Covariances that hold when the noise is not as the model says: the sandwich, and its small-sample form HC3."""

import jax.numpy as jnp
import numpy as np

from likelab.inference.fitted import Fitted
from likelab.inference.information.expected import expected_information, fisher_root
from likelab.inference.optimise.objective import along
from likelab.inference.runtime.batching import kernel
from likelab.models.arrays import Array, Floats, quietly
from likelab.models.terms.likelihood import Likelihood
from likelab.models.terms.quadrature import Rule


@kernel
def _meat(likelihood: Likelihood, z: Array, y: Array, bread: Array, leverage: Array) -> Array:
    scores = along(lambda point: likelihood.rows(point, y), z, bread)[1]
    # Leverage shrinks the residuals of the mean. A curve's noise has a score of its own, which stays as it is.
    of_mean = jnp.arange(z.size) < z.size - likelihood.free_noise
    scores = jnp.where(of_mean, scores / (1 - leverage[:, None]), scores)
    return scores.T @ scores


@quietly
def sandwich_root(fitted: Fitted, rule: Rule | None = None) -> Floats:
    """The root of ``inv(J) sum(U U') inv(J)``: HC0 with the observed information, or with a ``rule``, HC3.

    HC3 takes the expected information, and divides each row's score by one minus its leverage (MacKinnon and White
    1985). It is NaN if a row has leverage 1, for then the data say nothing about that row's noise.
    """
    objective, z, bread = fitted.objective, fitted.solution.z, fitted.solution.root
    leverage = np.zeros(fitted.y.shape)
    if rule is not None:
        bread = fisher_root(objective, rule, z, bread)
        leverage = expected_information(objective, rule, z, bread)[1]
        leverage[leverage > 1 - 1e-9] = np.nan
    meat = _meat(fitted.problem.likelihood, z, objective.data, bread, leverage, work=objective.work)
    usable = np.isfinite(meat).all(axis=(1, 2))[:, None, None]
    values, vectors = np.linalg.eigh(np.where(usable, meat, 0.0))
    return np.where(usable, bread @ (vectors * np.sqrt(np.maximum(values, 0))[:, None, :]), np.nan)
