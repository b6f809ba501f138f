"""Sums and integrals of a falling density, in logs, with every derivative that the density has."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jax.scipy.special import logsumexp

from likelab.models.arrays import Array

# The exp-sinh rule for (0, infinity), from Takahasi and Mori (1974).
_STEP = 1 / 16
_GRID = np.arange(-62, 68) * _STEP
OFFSETS = np.exp(np.pi / 2 * np.sinh(_GRID))
LOG_WEIGHTS = np.log(_STEP * np.pi / 2 * np.cosh(_GRID) * OFFSETS)
NEGLIGIBLE = 60.0

Tail = tuple[Array, Array]
"""The log-probability of whichever tail can be had to full precision, and whether that is the upper one."""


def log_sum(function: Callable[..., Array], points: Array, harmless: Array, log_weights: Array, *given: Array) -> Array:
    """log of the weighted sum of exp(function(*given, point)).

    It leaves out the points that are so far away that their derivatives would be NaN.
    """
    term, frozen = functools.partial(function, *given), functools.partial(function, *stop_gradient(given))
    trial = stop_gradient(jax.vmap(frozen)(stop_gradient(points)) + log_weights)
    trial = jnp.where(jnp.isfinite(trial), trial, -jnp.inf)
    top = jnp.max(trial, axis=0)
    kept, empty = trial >= top - NEGLIGIBLE, top == -jnp.inf
    terms = jax.vmap(term)(jnp.where(kept & ~empty, points, harmless)) + log_weights
    return jnp.where(empty, -jnp.inf, logsumexp(jnp.where(empty, 0.0, jnp.where(kept, terms, -jnp.inf)), axis=0))


def outer_tail(on_line: Callable[..., Array], edge: Array, *given: Array) -> Tail:
    """Integrate exp(on_line(*given, t)) along the real line, from ``edge`` away from the mode, where it only falls."""
    frozen = functools.partial(on_line, *stop_gradient(given))

    def slope_at(t: Array) -> Array:
        return jax.jvp(frozen, (t,), (jnp.ones_like(t),))[1]

    slope, bend = stop_gradient(jax.jvp(slope_at, (stop_gradient(edge),), (jnp.ones_like(edge),)))
    steepness = jnp.maximum(jnp.abs(slope), jnp.sqrt(jnp.abs(bend)))
    # A density that is level at the edge gives no width, and the rule spans 40 orders of magnitude either way.
    width, upper = 1 / jnp.where(steepness > 0, steepness, 1.0), slope < 0
    nodes = (-1, *[1] * edge.ndim)
    points = edge + jnp.where(upper, width, -width) * OFFSETS.reshape(nodes)
    return log_sum(on_line, points, edge, LOG_WEIGHTS.reshape(nodes) + jnp.log(width), *given), upper
