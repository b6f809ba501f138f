"""Linear algebra on many small positive definite matrices, or on a few large ones: G x q x q.

Derivatives are written as products, so that each matrix is factorised once, however many are taken.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import solve_triangular

from likelab.models.arrays import Array

# Up to this size, plain arithmetic on all the groups at once is far quicker than a library call for each.
MOST_UNROLLED = 4


def product(left: Array, right: Array) -> Array:
    """``left @ right``, where ``right`` is G x q x K or G x q."""
    if right.ndim == 2:
        return product(left, right[:, :, None])[:, :, 0]
    if left.shape[-1] > MOST_UNROLLED:
        return left @ right
    return (left[:, :, :, None] * right[:, None, :, :]).sum(axis=2)


# A batched LAPACK call waits for other threads, and two at once can deadlock XLA's pool. So each gets one matrix.
@sequential_vmap
def _inverse_factor(matrix: Array) -> Array:
    return solve_triangular(jnp.linalg.cholesky(matrix), jnp.eye(len(matrix)), lower=True)


@jax.custom_jvp
def whitener(matrices: Array) -> Array:
    """``inv(L)``, for the Cholesky factor L. NaN for a matrix that is not positive definite."""
    size, rows = matrices.shape[-1], []
    if size > MOST_UNROLLED:
        return jax.vmap(_inverse_factor)(matrices)
    # Gaussian elimination turns [M, I] into [L', inv(L)].
    both = jnp.concatenate([matrices, jnp.broadcast_to(np.eye(size), matrices.shape)], axis=2)
    for k in range(size):
        rows.append(row := both[:, k] / jnp.sqrt(both[:, k, k, None]))
        both -= row[:, :size, None] * row[:, None, :]
    return jnp.stack(rows, axis=1)[:, :, size:]


@whitener.defjvp
def _whitener_change(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Murray (2016), Differentiation of the Cholesky decomposition."""
    root, size = whitener(*primals), primals[0].shape[-1]
    return root, -product(product(product(root, tangents[0]), root.mT) * (jnp.tri(size) - jnp.eye(size) / 2), root)


@jax.custom_jvp
def _inverse(matrices: Array, root: Array) -> Array:
    return product(root.mT, root)


@_inverse.defjvp
def _inverse_change(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    inverse = _inverse(*primals)
    return inverse, -product(product(inverse, tangents[0]), inverse)


@jax.custom_jvp
def _half_log_determinant(matrices: Array, root: Array) -> Array:
    return -jnp.log(jnp.diagonal(root, axis1=1, axis2=2)).sum(axis=1)


@_half_log_determinant.defjvp
def _determinant_change(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return _half_log_determinant(*primals), (_inverse(*primals) * tangents[0]).sum(axis=(1, 2)) / 2


class Factored(NamedTuple):
    matrices: Array
    root: Array
    """Their ``whitener``, through which no derivative passes."""

    @classmethod
    def of(cls, matrices: Array) -> "Factored":
        return cls(matrices, whitener(jax.lax.stop_gradient(matrices)))

    @property
    def inverse(self) -> Array:
        return _inverse(*self)

    @property
    def half_log_determinant(self) -> Array:
        return _half_log_determinant(*self)

    def solve_fixed(self, right: Array) -> Array:
        """``inv(M) right``, with M taken as a constant."""
        return product(self.root.mT, product(self.root, right))

    def solve(self, right: Array) -> Array:
        """``inv(M) right``, for G x q."""
        if right.shape[1] <= MOST_UNROLLED:
            return product(self.inverse, right)
        return jax.lax.custom_linear_solve(
            lambda x: product(self.matrices, x), right, lambda _, b: self.solve_fixed(b), symmetric=True
        )

    def spread(self, white: Array) -> Array:
        """G x q x K values of covariance ``inv(M)``, from independent ones."""
        return product(whitener(self.matrices).mT, white)

    def safeguarded(self) -> "Factored":
        """For ``solve_fixed``: where M is not positive definite, a diagonal bound on it (Gershgorin's)."""
        bound = jnp.eye(self.root.shape[-1]) / jnp.sqrt(jnp.abs(self.matrices).sum(axis=2, keepdims=True))
        return self._replace(root=jnp.where(jnp.isnan(self.root).any(axis=(1, 2), keepdims=True), bound, self.root))


class Bordered(NamedTuple):
    """``M = [[D, B], [B', C]]`` with D diagonal, so that only the Schur complement ``C - B' inv(D) B`` is dense."""

    diagonal: Array
    border: Array
    schur: Factored

    @property
    def half_log_determinant(self) -> Array:
        return jnp.log(self.diagonal).sum(axis=1) / 2 + self.schur.half_log_determinant

    def _eliminate(self, solve: Callable[[Array], Array], right: Array) -> Array:
        first, second = jnp.split(right, [self.diagonal.shape[1]], axis=1)
        second = solve(second - ((first / self.diagonal)[:, None] @ self.border)[:, 0])
        return jnp.hstack([(first - product(self.border, second)) / self.diagonal, second])

    def solve_fixed(self, right: Array) -> Array:
        return self._eliminate(self.schur.solve_fixed, right)

    def solve(self, right: Array) -> Array:
        return self._eliminate(self.schur.solve, right)

    def spread(self, white: Array) -> Array:
        first, second = jnp.split(white, [self.diagonal.shape[1]], axis=1)
        second, diagonal = self.schur.spread(second), self.diagonal[:, :, None]
        return jnp.concatenate([first / jnp.sqrt(diagonal) - self.border @ second / diagonal, second], axis=1)

    def safeguarded(self) -> "Bordered":
        return Bordered(jnp.abs(self.diagonal), self.border, self.schur.safeguarded())
