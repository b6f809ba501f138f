"""``y`` as kernels take it: the values, with their censoring and their weights."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from likelab.models.arrays import Array, pytree

OBSERVED, ABOVE, BELOW, BETWEEN = 0, 1, -1, 2


@pytree
class Response:
    """One data set of N observations in U units, or with a leading axis on every array, a batch of them."""

    values: Array
    """N. For a censored observation, its limit."""
    side: Array | None = None
    """N: where the truth lies. ``BETWEEN`` is from ``values`` to ``upper``."""
    upper: Array | None = None
    """N. With it, all limits are among the values that the truth may have; without it, none is."""
    weights: Array | None = None
    """U: how many times each unit counts."""
    x: Array | None = None
    """N: a predictor that was itself measured, so that a replicate has its own."""
    design: tuple[Any, Array | None] | None = None
    """The predictors and the errors, where each data set of a batch has its own. Kernels put them into the term."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Self:
        return jax.tree.map(lambda array: array[index], self)

    def equals(self, other: "Response") -> bool:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return all(np.array_equal(own, theirs) for own, theirs in pairs)

    def with_values(self, values: Array) -> Self:
        """Other values, or on the host a batch of them, with the same censoring and weights."""
        if values.shape == self.values.shape:
            return dataclasses.replace(self, values=values)
        return dataclasses.replace(self.repeated(len(values)), values=values)

    def repeated(self, count: int) -> Self:
        """A batch in which one data set stands ``count`` times. Nothing is copied."""
        return jax.tree.map(lambda array: np.broadcast_to(array, (count, *array.shape[self.values.ndim - 1 :])), self)

    def weighted(self, by_unit: Array) -> Array:
        """``by_unit`` times the weights. A unit of weight 0 is left out, whatever its value."""
        return by_unit if self.weights is None else jnp.where(self.weights > 0, self.weights * by_unit, 0.0)

    def log_errors(self, shared: float) -> Array:
        """The sum of the logs of each data set's own errors, or ``shared`` if it has none."""
        if self.design is None or self.design[1] is None or self.weights is None:
            return shared
        return np.vecdot(np.log(self.design[1]), self.weights)

    def count(self, units: int) -> Array:
        return units if self.weights is None else self.weights.sum(axis=-1)


def concatenated(parts: Sequence[Response], axis: int = 0) -> Response:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis), *parts)


def between(low: Array, high: Array, xp: Any = np) -> Response:
    """The response whose true values lie from ``low`` to ``high``, at most one of which is infinite."""
    side = xp.select([low == high, xp.isinf(high), xp.isinf(low)], [OBSERVED, ABOVE, BELOW], BETWEEN)
    return Response(xp.where(side == BELOW, high, low), side.astype(float), xp.where(side == ABOVE, low, high))
