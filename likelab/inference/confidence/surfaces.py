"""The profile log-likelihood at given values of one or two rows, and its contours."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from likelab.inference.confidence.methods import maximum_likelihood, row_bounds, row_targets
from likelab.inference.confidence.profile_likelihood import Profiles
from likelab.inference.fitted import Fitted
from likelab.inference.optimise.constraints import constrained_optimum
from likelab.inference.optimise.newton import maximise
from likelab.inference.optimise.objective import Local, Objective
from likelab.inference.results import Fit, checked
from likelab.inference.solution import lengths
from likelab.models.arrays import Floats, Ints, quietly
from likelab.models.errors import ModelError
from likelab.models.limits import confidence, whole_number
from likelab.models.parameters import finite_array, quoted


def _rows(fit: Fit, names: list[str]) -> Ints:
    known = fit.problem.names if len(names) == 1 else fit.problem.layout.labels
    if len(set(names)) != len(names) or len(names) not in (1, 2) or not set(names) <= set(known):
        raise ModelError(
            f"A profile takes one parameter or quantity, or two different parameters, of {quoted(fit.problem.names)}; "
            f"it was given {quoted(names)}."
        )
    return np.array([known.index(name) for name in names])


@quietly
def profile(fit: Fit, /, **values: Any) -> Any:
    """The highest log-likelihood with one parameter or quantity, or two parameters, held at the given values.

    The values broadcast, as in ``loglik``. The result is minus infinity where they are impossible.

    Examples
    --------
    >>> profile(fit, k=np.linspace(0.04, 0.10, 50))
    """
    rows, fitted = _rows(checked(fit), list(values)), maximum_likelihood(fit.fitted)
    grids = np.broadcast_arrays(*(finite_array(value, f"'{name}'") for name, value in values.items()))
    psi = np.column_stack([grid.ravel() for grid in grids])
    low, high = (ends[rows] for ends in row_bounds(fitted))
    possible, heights = ((psi >= low) & (psi <= high)).all(axis=1), np.full(len(psi), -np.inf)
    if possible.any():
        heights[possible] = (_of_one if len(rows) == 1 else _of_two)(fitted, rows, psi[possible])
    return heights.reshape(grids[0].shape) if grids[0].ndim else float(heights[0])


def _of_one(fitted: Fitted, rows: Ints, psi: Floats) -> Floats:
    first = np.zeros(len(psi), int)
    ((_, targets),) = row_targets(fitted, rows)
    profiles = Profiles.of(fitted.objective.take(first), targets.take(first), fitted.solution.take(first))
    optimum = profiles.optimum_at(psi[:, 0], [profiles.along_ridge(psi[:, 0]), profiles.peak.z])
    # Far points that failed from the estimate are tried again from their nearest finished neighbour.
    for _ in range(10):
        left, done = np.flatnonzero(~optimum.converged), np.flatnonzero(optimum.converged)
        if not len(left) or not len(done):
            break
        done = done[np.argsort(psi[done, 0])]
        nearest = np.rint(np.interp(psi[left, 0], psi[done, 0], np.arange(len(done)))).astype(int)
        again = profiles.take(left).optimum_at(psi[left, 0], [optimum.z[done[nearest]]])
        higher = again.value > optimum.value[left] + 1e-9
        optimum.put(left[higher], again.take(higher))
        if not again.converged[higher].any():
            break
    if targets.function is not None and len(left := np.flatnonzero(~optimum.converged)):
        rise = profiles.take(left).at(psi[left, 0], [profiles.peak.z[left]]).excess
        optimum.value[left] = np.fmax(optimum.value[left], profiles.peak.loglik[left] + rise)
    return optimum.value


def _of_two(fitted: Fitted, rows: Ints, psi: Floats) -> Floats:
    problem, solution = fitted.problem, fitted.solution
    spread = solution.spread(fitted.gradients[0, rows], solution.root)[0]
    errors = lengths(spread)
    ridge = np.nan_to_num(solution.root[0] @ np.linalg.pinv(np.nan_to_num(spread / errors[:, None])) / errors)
    z = solution.z + (psi - problem.to_parameters(solution.z)[0, rows]) @ ridge.T
    fixed, peak = np.zeros(z.shape, bool), np.repeat(solution.z, len(z), axis=0)
    for row, values in zip(rows, psi.T, strict=True):
        if problem.coordinate_of(row) is not None:
            z[:, row], peak[:, row], fixed[:, row] = values, values, True
    objective = fitted.objective.take(np.zeros(len(z), int)).fixing(fixed)
    if not problem.basis:
        return constrained_optimum(objective, [z, peak]).value
    if not problem.least_squares:
        return _held_weights(objective, fitted, rows, psi, z)
    # In a linear model the other weights follow the ridge exactly.
    return objective.value(z)


@dataclass(frozen=True)
class _Sheared(Objective):
    """An objective in other linear coordinates ``w``, with ``z = w @ shear.T``."""

    shear: Floats = field(kw_only=True)

    def local(self, z: Floats, basis: Floats, heading: Floats | None = None) -> Local:
        return super().local(z @ self.shear.T, self.shear @ basis)._replace(z=z.copy())


def _held_weights(objective: Objective, fitted: Fitted, rows: Ints, psi: Floats, z: Floats) -> Floats:
    """For a censored linear model: make each held weight a coordinate, in place of the first that it involves."""
    to_sheared, fixed = np.eye(z.shape[1]), np.isin(np.arange(z.shape[1]), rows)
    to_sheared[rows] = fitted.gradients[0, rows]
    start = z @ to_sheared.T
    start[:, rows] = psi - fitted.problem.shift[rows]
    return maximise(
        _Sheared(**vars(objective.fixing(fixed)), shear=np.linalg.inv(to_sheared).astype(float)), start
    ).value


@quietly
def contour(fit: Fit, first: str, second: str, *, level: float = 0.95, points: int = 96) -> pd.DataFrame:
    """Points around the joint profile-likelihood region of two parameters, in order, a column for each.

    They lie on rays from the estimate. A ray that never leaves the region ends at a bound, or gives NaN.
    """
    rows, fitted = _rows(checked(fit), [first, second]), maximum_likelihood(fit.fitted)
    spread = fitted.solution.spread(fitted.gradients[0, rows], fitted.solution.root)[0]
    if not (lengths(spread) > 0).all():
        raise ModelError(f"A contour needs standard errors for both parameters. {fit.message}")
    angles = np.linspace(0, 2 * np.pi, whole_number("points", points, 3, 100_000), endpoint=False)
    rays = np.column_stack([np.cos(angles), np.sin(angles)]) @ np.linalg.qr(spread.T, mode="r")
    centre, cutoff = fitted.values[0, rows], np.sqrt(special.chdtri(2, 1 - confidence(level)))
    inner, outer, radius = np.zeros(len(rays)), np.full(len(rays), np.inf), np.full(len(rays), cutoff / 2)
    for round_ in range(45):
        heights = profile(fit, **dict(zip((first, second), (centre + radius[:, None] * rays).T, strict=True)))
        root = np.sqrt(2 * np.maximum(fitted.solution.loglik[0] - heights, 0))
        inner, outer = np.where(root < cutoff, radius, inner), np.where(root < cutoff, outer, radius)
        found = (np.abs(root - cutoff) < 1e-7) | (outer - inner < 1e-9 * inner)
        if found.all():
            break
        guess = np.minimum(radius * cutoff / root, 2 * radius)
        trusted = (guess > inner) & (guess < outer) & (round_ < 6)
        radius = np.where(found, radius, np.where(trusted, guess, np.minimum((inner + outer) / 2, 2 * radius)))
    return pd.DataFrame(
        centre + np.where(np.isfinite(outer) | found, radius, np.nan)[:, None] * rays, columns=[first, second]
    )
