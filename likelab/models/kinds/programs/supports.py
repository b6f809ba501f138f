"""A site's support: the free elements that stand for its value, and its map from the real line."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import biject_to, constraints

from likelab.models.arrays import Array, Floats
from likelab.models.distributions.densities import support_ends
from likelab.models.errors import ModelError
from likelab.models.kinds.effects import SHRINKAGE

MEDIAN_DRAWS = 101
EXTREME = 1e50
BOXES = (constraints.real, constraints.greater_than(0.0), constraints.less_than(0.0), constraints.interval(0.0, 1.0))
ORDERED = (constraints.ordered_vector, constraints.positive_ordered_vector)
CORRELATIONS = (constraints.corr_cholesky, constraints.corr_matrix)


def _support(prior: Any) -> Any:
    support = prior.support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support


def _is(prior: Any, *supports: Any) -> bool:
    return isinstance(_support(prior), tuple(map(type, supports)))


def free_part(name: str, value: Floats, prior: Any) -> tuple[Floats, Any, Any]:
    """The elements that are fitted, and their bounds: all but a simplex's last, and those below a matrix's diagonal."""
    if _is(prior, constraints.simplex):
        return value[..., :-1], 0.0, 1.0
    if _is(prior, *CORRELATIONS):
        return value[(..., *np.tril_indices(value.shape[-1], -1))], -1.0, 1.0
    if not _is(prior, *BOXES, *ORDERED):
        raise ModelError(
            f"'{name}' takes values in {_support(prior)}, but a parameter must be a range of real numbers, an ordered "
            "vector, a simplex, or a correlation matrix or its Cholesky factor."
        )
    return (value, 0.0, np.inf) if _is(prior, ORDERED[1]) else (value, *support_ends(_support(prior)))


def completed(value: Array, prior: Any) -> Array:
    """A parameter's value as its prior takes it, from the elements that are fitted. NaN if they are out of order."""
    if _is(prior, constraints.simplex):
        return jnp.concatenate([value, 1 - jnp.sum(value, axis=-1, keepdims=True)], axis=-1)
    if _is(prior, *ORDERED):
        return value + jnp.where((jnp.diff(value) >= 0).all(axis=-1, keepdims=True), 0.0, jnp.nan)
    if not _is(prior, *CORRELATIONS):
        return value
    size = prior.event_shape[-1]
    lower = jnp.zeros((*value.shape[:-1], size, size)).at[(..., *np.tril_indices(size, -1))].set(value)
    lower *= 1 - SHRINKAGE
    if _is(prior, constraints.corr_matrix):
        return lower + lower.mT + np.eye(size)
    return lower + np.eye(size) * jnp.sqrt(1 - (lower**2).sum(axis=-1, keepdims=True))


def line_shape(prior: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    """That of the point of the real line which stands for a value of this shape."""
    return shape if prior.support.is_discrete else biject_to(prior.support).inverse_shape(shape)


def from_line(prior: Any, position: Array) -> Array:
    """The value in the support that a point of the real line maps to. A discrete site takes its first or second."""
    if prior.support.is_discrete:
        return (support_ends(_support(prior))[0] + (position > 0.5)).astype(int)
    return biject_to(prior.support)(jnp.asarray(position))


def to_line(prior: Any, value: Array) -> Floats:
    """0 where the value is not inside the support."""
    position = np.asarray(biject_to(prior.support).inv(jnp.asarray(value)))
    return np.where(np.isfinite(position), position, 0.0)


def prior_median(prior: Any, fallback: Floats) -> Floats:
    """The prior's median, element by element, where it can be drawn from and that lies in its support."""
    if not _is(prior, *BOXES, *ORDERED):
        return fallback
    try:
        draws = prior.sample(jax.random.key(0), (MEDIAN_DRAWS, *fallback.shape[: fallback.ndim - len(prior.shape())]))
    except NotImplementedError:
        return fallback
    # The median of a very vague prior, such as Gamma(0.001, 0.001), is no place to start.
    median = np.median(draws, axis=0)
    return np.where((np.abs(median) > 1 / EXTREME) & (np.abs(median) < EXTREME), median, fallback)
