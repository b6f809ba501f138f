"""Derivatives of the rows' log-likelihoods through the distribution's own arguments, its *channels*.

A regression's row depends on P coordinates only through one or two channels, such as a rate. Expectations are taken
there, so a node of the quadrature costs the same for any P, and the chain rule is applied once at the end.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from likelab.models.arrays import Array
from likelab.models.terms.likelihood import Likelihood

# Batches of smaller matrix products than this are quicker as sums of products.
MOST_UNROLLED = 64


def gram(left: Array, right: Array) -> Array:
    """``left @ right.T``."""
    if len(left) * len(right) > MOST_UNROLLED:
        return left @ right.T
    return (left[:, None, :] * right[None, :, :]).sum(axis=2)


def forward(function: Callable[[Array], Array], z: Array, basis: Array) -> tuple[Array, Array]:
    """``function(z)`` and its derivatives along the columns of ``basis``, which go on a new first axis."""
    return jax.vmap(lambda direction: jax.jvp(function, (z,), (direction,)), 1, (None, 0))(basis)


def second_derivatives(function: Callable[[Array], Array], z: Array, basis: Array) -> tuple[Array, Array]:
    """The first and second derivative along each column of ``basis``, on a new first axis."""

    def both(direction: Array) -> tuple[Array, Array]:
        return jax.jvp(lambda point: jax.jvp(function, (point,), (direction,))[1], (z,), (direction,))

    return jax.vmap(both, 1)(basis)


class Direct:
    """Derivatives along the basis itself: for models with no channels, or no more coordinates than channels.

    *Scores* are C x N, with C = P here. *Products* are the weighted products of two sets of them, to be summed over
    the nodes and then ``lifted`` to the basis.
    """

    def __init__(self, likelihood: Likelihood, z: Array, basis: Array) -> None:
        self.likelihood, self.z, self.basis = likelihood, z, basis

    def scores(self, y: Array) -> tuple[Array, Array]:
        """Each row's log-likelihood, and its scores."""
        return forward(lambda point: self.likelihood.rows(point, y), self.z, self.basis)

    def scores_and_excess(self, y: Array) -> tuple[Array, Array, Array]:
        """The scores; their squares plus their own derivatives; and that excess summed over the basis."""
        scores, bends = second_derivatives(lambda point: self.likelihood.rows(point, y), self.z, self.basis)
        excess = scores**2 + bends
        return scores, excess, excess.sum(axis=0)

    def products(self, left: Array, right: Array) -> Array:
        return gram(left, right)

    def lifted(self, by_row: Array) -> Array:
        """From C x N to the basis, P x N."""
        return by_row

    def lifted_products(self, products: Array, other: "Direct") -> Array:
        """P x P, from the products of these scores with the other's."""
        return products

    def squares(self, weighted: Array, scores: Array) -> Array:
        """What ``lifted_squares`` needs to be summed over the nodes."""
        return weighted * scores

    def lifted_squares(self, squares: Array) -> Array:
        """P x N: each row's share of the diagonal of the lifted products."""
        return squares


class Channelled(Direct):
    def __init__(self, likelihood: Likelihood, z: Array, basis: Array) -> None:
        super().__init__(likelihood, z, basis)
        self.channels, slopes = forward(self._channels_at, z, basis)
        # Each channel moves in steps of its own size, so that products of derivatives cannot overflow.
        sizes = [jax.lax.stop_gradient(jnp.abs(slope).max(axis=0)) for slope in slopes]
        self.steps, self._divisors = sizes, [jnp.where(size > 0, size, 1.0) for size in sizes]
        self.jacobians = self._in_steps(slopes)

    def _channels_at(self, z: Array) -> list[Array]:
        return self.likelihood.channels(self.likelihood.blocks(z))

    def _in_steps(self, derivatives: list[Array]) -> list[Array]:
        """Each channel's, as P x N, or as P x 1 where all rows share it."""
        return [(part / size).reshape(self.z.size, -1) for part, size in zip(derivatives, self._divisors, strict=True)]

    def _slope(self, function: Callable[[list[Array]], Array], k: int) -> Callable[[list[Array]], Array]:
        def slope(channels: list[Array]) -> Array:
            def moved(channel: Array) -> Array:
                return function([*channels[:k], channel, *channels[k + 1 :]])

            return jax.jvp(moved, (channels[k],), (self.steps[k],))[1]

        return slope

    def _rows(self, y: Array) -> Callable[[list[Array]], Array]:
        return lambda channels: self.likelihood.rows_from(channels, self.z, y)

    def scores(self, y: Array) -> tuple[Array, Array]:
        rows = self._rows(y)
        return rows(self.channels), jnp.stack([self._slope(rows, k)(self.channels) for k in range(len(self.steps))])

    def scores_and_excess(self, y: Array) -> tuple[Array, Array, Array]:
        rows, scores = self._rows(y), self.scores(y)[1]
        bends = self._in_steps(second_derivatives(self._channels_at, self.z, self.basis)[1])
        own, total = [], 0.0
        for k, jacobian in enumerate(self.jacobians):
            total += scores[k] * bends[k].sum(axis=0)
            for m in range(k + 1):
                excess = scores[k] * scores[m] + self._slope(self._slope(rows, k), m)(self.channels)
                total += excess * (jacobian * self.jacobians[m]).sum(axis=0) * (1 if m == k else 2)
            own.append(excess * (jacobian**2).sum(axis=0))
        return scores, jnp.stack(own), total

    def products(self, left: Array, right: Array) -> Array:
        return left[:, None, :] * right[None, :, :]

    def lifted(self, by_row: Array) -> Array:
        return sum(jacobian * part for jacobian, part in zip(self.jacobians, by_row, strict=True))

    def lifted_products(self, products: Array, other: Direct) -> Array:
        total = 0.0
        for jacobian, part in zip(self.jacobians, products, strict=True):
            right = other.lifted(part)
            total += gram(jacobian, right if jacobian.shape == right.shape else right.sum(axis=1, keepdims=True))
        return total

    def squares(self, weighted: Array, scores: Array) -> Array:
        return self.products(weighted, scores)

    def lifted_squares(self, squares: Array) -> Array:
        return sum(jacobian * self.lifted(part) for jacobian, part in zip(self.jacobians, squares, strict=True))


def has_channels(likelihood: Likelihood, size: int) -> bool:
    slots, arrays = likelihood.channel_slots(), likelihood.law.program.jaxpr.outvars
    return slots is not None and len(slots) < size and all(arrays[slot].aval.dtype == np.float64 for slot in slots)


def derivatives_at(likelihood: Likelihood, z: Array, basis: Array) -> Direct:
    return (Channelled if has_channels(likelihood, z.size) else Direct)(likelihood, z, basis)
