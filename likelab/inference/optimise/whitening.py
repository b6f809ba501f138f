"""Bases along which an information matrix is the identity, for batches of small matrices."""

import contextlib
from typing import NamedTuple

import numpy as np

from likelab.models.arrays import Floats, Mask, any_along, quietly

# The smallest eigenvalue, after scaling to a unit diagonal, that rounding leaves any meaning in.
RESOLVABLE = 1e-13


class Whitener(NamedTuple):
    """Upper-triangular ``change`` with ``change' |C| change = I``, and whether C is positive definite."""

    change: Floats
    definite: Mask


def diagonal_matrices(diagonals: Floats) -> Floats:
    return diagonals[..., None] * np.eye(diagonals.shape[-1])


def diagonals(matrices: Floats) -> Floats:
    return matrices.diagonal(axis1=-2, axis2=-1)


def among(curvature: Floats, free: Mask) -> Floats:
    """``curvature`` with the identity in place of the rows and columns that are not free."""
    if free.all():
        return curvature
    return np.where(free[:, :, None] & free[:, None, :], curvature, np.eye(free.shape[1]))


@quietly
def solved(matrices: Floats, right: Floats) -> Floats:
    """``np.linalg.solve`` for a batch, with NaN in place of an exception for the members that are singular."""
    try:
        return np.asarray(np.linalg.solve(matrices, right), float)
    except np.linalg.LinAlgError:
        singular = ~np.isfinite(np.linalg.slogdet(matrices).logabsdet)[:, None, None]
        regular = np.where(singular, np.eye(matrices.shape[1]), matrices)
        return np.where(singular, np.nan, np.linalg.solve(regular, right))


def inverses(matrices: Floats) -> Floats:
    return solved(matrices, np.eye(matrices.shape[1])[None])


def whitener(curvature: Floats) -> Whitener:
    """Whiten each matrix. One that is not positive definite is flagged, and whitened by its absolute value."""
    scale, size = np.sqrt(np.abs(diagonals(curvature))), curvature.shape[1]
    scale[scale == 0] = 1.0
    unit = np.clip(curvature / scale[:, :, None] / scale[:, None, :], -1e100, 1e100)
    with contextlib.suppress(np.linalg.LinAlgError):
        change = np.linalg.inv(np.linalg.cholesky(unit).mT)
        # Near the limit the eigenvalues decide, as they do when another member is not definite.
        if np.abs(change).max(initial=0.0) ** 2 * size**3 < 1 / RESOLVABLE:
            return Whitener(change / scale[:, :, None], np.ones(len(unit), bool))
    values, vectors = np.linalg.eigh(np.nan_to_num(unit))
    floor = RESOLVABLE * np.maximum(np.abs(values).max(axis=1, keepdims=True), 1.0)
    definite = (values > floor).all(axis=1) & ~np.isnan(unit).any(axis=(1, 2))
    absolute = (vectors * np.maximum(np.abs(values), floor)[:, None, :]) @ vectors.mT
    lower = np.linalg.cholesky(np.where(definite[:, None, None], unit, absolute))
    return Whitener(inverses(lower.mT) / scale[:, :, None], definite)


def root_of(basis: Floats, information: Floats, free: Mask) -> Floats:
    """The root of the inverse of an information that was taken along ``basis``. NaN where it has no inverse."""
    usable = ~any_along(~np.isfinite(information), (1, 2))
    change, definite = whitener(among(information, free & usable[:, None]))
    return np.where((usable & definite)[:, None, None], basis @ change * free[:, None, :], np.nan)
