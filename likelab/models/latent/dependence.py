"""The pattern of a likelihood that does not state one, from the zeros of its Jacobian in the latent values."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from likelab.models.arrays import Array, Floats, Ints
from likelab.models.errors import ModelError
from likelab.models.latent.marginal import Prior
from likelab.models.latent.pattern import Pattern
from likelab.models.limits import MAX_JACOBIAN
from likelab.models.response import Response
from likelab.models.terms.derivatives import along

# The elements of the Jacobian that one call computes.
AT_ONCE = 4_000_000


@jax.jit
def _moved(term: Any, prior: Prior | None, points: Array, y: Array | None, columns: Array) -> tuple[Array, Array]:
    """For each unit: whether each of these coordinates moves it at any point, and whether any point could show that."""
    values = term.draw(points[0], jax.random.key(0)) if y is None else y

    def rows(z: Array) -> Array:
        own = term.loglik(z, Response(values))
        return own if prior is None else jnp.append(own, prior.log_ratios(term.blocks(z)))

    basis = (jnp.arange(term.size)[:, None] == columns) * 1.0
    heights, slopes = jax.vmap(lambda z: along(rows, z, basis))(points)
    usable = jnp.isfinite(heights) & jnp.isfinite(slopes).all(axis=2)
    return ((slopes != 0) & usable[:, :, None]).any(axis=0), usable.any(axis=0)


def pattern_of(term: Any, prior: Prior | None, start: Floats, y: Floats | None) -> Pattern:
    """For a term whose last block holds the latent values. ``start`` has the others. Without y, one is drawn."""
    count, rng = term.size - start.size, np.random.default_rng(0)
    if count * term.cost > MAX_JACOBIAN:
        raise ModelError(
            f"The program has {count:,} latent values for {term.observations:,} observations, and the limit of their "
            f"product is {MAX_JACOBIAN:,}. Regression and model.random have no such limit."
        )
    # Mirrored points see both sides of a branch on a latent value.
    near = start + 0.01 * rng.uniform(0.5, 1, start.size) * np.where(start, -start, 1)
    points = np.hstack([np.tile(near, (4, 1)), np.outer([0.01, -0.01, 1, -1], rng.normal(size=count))])
    width = int(np.clip(AT_ONCE // (4 * term.cost + count), 1, count))
    parts = []
    for first in range(0, count, width):
        moved, usable = map(np.asarray, _moved(term, prior, points, y, start.size + first + np.arange(width)))
        if not usable.all():
            raise ModelError(
                f"At the start, the log-likelihood is not finite for {(~usable).sum():,} of the program's values. "
                "Check that the data lie in their supports, and give a start= at which they are possible."
            )
        parts.append(sparse.csc_array(moved))
    incidence = sparse.hstack(parts, format="csc")[:, :count]
    colour = _colours(incidence)
    touched, (units, columns) = np.full((incidence.shape[0], colour.max() + 1), -1), incidence.nonzero()
    touched[units, colour[columns]] = columns
    return Pattern.of(touched, colour)


def _colours(incidence: Any) -> Ints:
    """Each latent value takes the first colour that none of its units has yet."""
    colour, taken = np.zeros(incidence.shape[1], int), np.zeros((incidence.shape[0], 1), bool)
    for k, units in enumerate(np.split(incidence.indices, incidence.indptr[1:-1])):
        if taken[units, -1].any():
            taken = np.pad(taken, ((0, 0), (0, taken.shape[1])))
        colour[k] = np.argmin(taken[units].any(axis=0))
        taken[units, colour[k]] = True
    return colour
