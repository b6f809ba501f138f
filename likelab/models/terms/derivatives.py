"""Derivatives along the columns of a P x K basis.

With a basis that whitens the information, they keep their digits on designs where the raw Hessian has none left.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from likelab.models.arrays import Array

# Batches of smaller matrix products than this are quicker as sums of products.
MOST_UNROLLED = 64


def along(function: Callable[[Array], Any], z: Array, basis: Array, axis: int = -1) -> tuple[Any, Any]:
    """``function(z)`` and its K derivatives, which go on a new ``axis``."""
    return jax.vmap(lambda direction: jax.jvp(function, (z,), (direction,)), 1, (None, axis))(basis)


def twice_along(function: Callable[[Array], Any], z: Array, direction: Array) -> tuple[Any, Any]:
    """The first and second derivative in one direction."""
    return jax.jvp(lambda point: jax.jvp(function, (point,), (direction,))[1], (z,), (direction,))


def second_derivatives(function: Callable[[Array], Any], z: Array, basis: Array) -> tuple[Any, Any]:
    """The first and second derivative along each column, on a new first axis."""
    return jax.vmap(lambda direction: twice_along(function, z, direction), 1)(basis)


def value_and_gradient(function: Callable[[Array], Array], z: Array) -> tuple[Array, Array]:
    """In reverse mode, unless ``function`` has a loop of unknown length, as adaptive solvers do: JAX refuses those."""
    try:
        return jax.value_and_grad(function)(z)
    except ValueError:
        return along(function, z, jnp.eye(z.size))


def second_order(function: Callable[[Array], Array], z: Array, basis: Array) -> tuple[Array, Array, Array]:
    """The value, the gradient (K) and the Hessian (K x K)."""
    (value, slope), (_, change) = along(lambda point: value_and_gradient(function, point), z, basis)
    hessian = basis.T @ change
    return value, slope @ basis, (hessian + hessian.T) / 2


def gram(left: Array, right: Array) -> Array:
    """``left @ right.T``."""
    if len(left) * len(right) > MOST_UNROLLED:
        return left @ right.T
    return (left[:, None, :] * right[None, :, :]).sum(axis=2)
