"""Bases along which an information matrix is the identity, for batches of small matrices."""

from typing import NamedTuple

import numpy as np

from likelab.models.arrays import Floats, Mask, any_along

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


def whitener(curvature: Floats) -> Whitener:
    """Whiten each matrix. One that is not positive definite is flagged, and whitened by its absolute value."""
    scale = np.sqrt(np.abs(diagonals(curvature)))
    scale[scale == 0] = 1.0
    unit = np.clip(curvature / scale[:, :, None] / scale[:, None, :], -1e100, 1e100)
    try:
        lower, definite = np.linalg.cholesky(unit), np.ones(len(unit), bool)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(unit)
        floor = RESOLVABLE * np.maximum(np.abs(values).max(axis=1, keepdims=True), 1.0)
        definite = (values > floor).all(axis=1)
        absolute = (vectors * np.maximum(np.abs(values), floor)[:, None, :]) @ vectors.mT
        lower = np.linalg.cholesky(np.where(definite[:, None, None], unit, absolute))
    return Whitener(np.linalg.inv(lower.mT) / scale[:, :, None], definite)


def root_of(basis: Floats, information: Floats, free: Mask) -> Floats:
    """The root of the inverse of an information that was taken along ``basis``. NaN where it has no inverse."""
    usable = ~any_along(~np.isfinite(information), (1, 2))
    change, definite = whitener(among(information, free & usable[:, None]))
    return np.where((usable & definite)[:, None, None], basis @ change * free[:, None, :], np.nan)
