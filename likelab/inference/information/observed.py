"""The curvature of the log-likelihood at a given point, by autodiff and, independently, by finite differences."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from likelab.inference.optimise.newton import magnitude
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.whitening import among, diagonal_matrices, root_of, whitener
from likelab.models.arrays import EPS, Floats, quietly

# In standard errors. With one Richardson extrapolation this balances truncation against rounding.
STEP = 0.03


@quietly
def observed_roots(objective: Objective, z: Floats) -> tuple[Floats, Floats]:
    """Roots of the inverse of minus the autodiff Hessian, and of the solver's guide. NaN where there is no inverse."""
    free, basis = ~objective.fixed, diagonal_matrices(magnitude(z))
    fixed_point = objective.fixing(np.ones_like(free))
    for _ in range(6):
        local = fixed_point.local(z, basis)
        curvature = among(local.information, free & (local.value > -np.inf)[:, None])
        if np.abs(curvature - np.eye(z.shape[1])).max() < 0.1:
            break
        basis = basis @ whitener(curvature).change
    return root_of(basis, local.information, free), root_of(basis, local.gauss_newton, free)


class Differences(NamedTuple):
    """Finite-difference derivatives along the columns of ``basis``, which whitens the Hessian."""

    basis: Floats
    score: Floats
    information: Floats
    error: float
    """How far rounding and truncation may have moved an entry."""

    @property
    def root(self) -> Floats:
        return root_of(self.basis[None], self.information[None], np.ones((1, len(self.score)), bool))[0]


@quietly
def finite_differences(objective: Objective, z: Floats) -> Differences:
    """Differentiate one objective at ``z``, using nothing but its values."""
    size, free = len(z), ~objective.fixed[0]
    fixed_point = objective.fixing(np.ones((1, size), bool))

    def values(moves: Floats) -> Floats:
        return fixed_point.take(np.zeros(len(moves), int)).value(z + moves)

    basis = np.diag(_axis_scales(values, z) * free)[:, free]
    step = STEP
    for _ in range(8):
        noise = _rounding(values, basis)
        # Noisy values need a longer step: rounding falls as its square, and truncation grows as its fourth power.
        step = float(np.clip((30 * noise) ** (1 / 5), STEP, 0.3))
        pilot = _central(values, basis, step * min(1.0, basis.shape[1] ** -0.5 * 3))[1]
        if not np.isfinite(pilot).all():
            basis = basis / 10
            continue
        if np.abs(pilot - np.eye(len(pilot))).max() < 0.1:
            break
        # Curvature below the pilot's own error is unknown, so stretch those directions only that far.
        basis = basis @ whitener(pilot[None] + 10 * noise / step**2 * np.eye(len(pilot))).change[0]
    best = _extrapolated(values, basis, 2 * step, noise)
    full = np.zeros((size, size))
    full[:, free] = basis
    score, information = np.zeros(size), np.eye(size)
    score[free], information[np.ix_(free, free)] = best[0], best[1]
    return Differences(full, score, information, best[2])


def _axis_scales(values: Callable[[Floats], Floats], z: Floats) -> Floats:
    """A conditional standard error for each coordinate, from how far it must move for the value to fall."""
    scales, centre = 1e-3 * magnitude(z), values(np.zeros((1, len(z))))
    for _ in range(60):
        sides = values(STEP * np.vstack([np.diag(scales), -np.diag(scales)])).reshape(2, -1)
        curvature = np.abs(2 * centre - sides.sum(axis=0)) / STEP**2
        if (np.abs(np.log(curvature)) < 1).all():
            break
        scales = scales * np.clip(curvature**-0.5, 1e-2, 1e3)
    return scales


def _rounding(values: Callable[[Floats], Floats], basis: Floats) -> float:
    """The noise in the values, from high differences along a line too short to hold any signal (Moré and Wild 2011)."""
    line = values(np.linspace(-1, 1, 16)[:, None] * 1e-3 * basis.mean(axis=1))
    # A sixth difference multiplies the noise's variance by 924.
    return float(np.nan_to_num(np.sqrt(np.mean(np.diff(line, 6) ** 2) / 924) + EPS * np.abs(line[0]) / 2, posinf=0.0))


def _central(values: Callable[[Floats], Floats], basis: Floats, step: float) -> tuple[Floats, Floats]:
    """The score and minus the Hessian, with errors of order ``step**2``."""
    size = basis.shape[1]
    i, j = np.triu_indices(size, 1)
    moves = step * np.vstack([basis.T, basis.T[i] + basis.T[j]])
    found = values(np.vstack([0 * moves[:1], moves, -moves]))
    ahead, behind = found[1:].reshape(2, -1) - found[0]
    falls = -(ahead + behind) / step**2
    information = np.diag(falls[:size])
    information[i, j] = information[j, i] = (falls[size:] - falls[i] - falls[j]) / 2
    return (ahead - behind)[:size] / (2 * step), information


def _extrapolated(
    values: Callable[[Floats], Floats], basis: Floats, step: float, noise: float
) -> tuple[Floats, Floats, float]:
    """Richardson's extrapolation, at shorter steps for as long as they agree better."""
    coarse, previous = _central(values, basis, 2 * step), None
    best = (*coarse, np.inf)
    for _ in range(10):
        fine = _central(values, basis, step)
        score, information = ((4 * near - far) / 3 for near, far in zip(fine, coarse, strict=True))
        rounding = 8 * noise / step**2
        if previous is not None:
            truncation = max(np.abs(information - previous[1]).max(), np.abs(score - previous[0]).max()) / 15
            if rounding + truncation < best[2]:
                best = (score, information, float(rounding + truncation))
            if truncation < max(rounding, 1e-9):
                break
        coarse, previous, step = fine, (score, information), step / 2
    return best
