"""The profile log-likelihood at given values of one or two rows, and its contours."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from likelab.inference.confidence.methods import each_target, maximum_likelihood, row_bounds
from likelab.inference.confidence.profile_likelihood import Profiles
from likelab.inference.confidence.root_search import crossings
from likelab.inference.fitted import Fitted
from likelab.inference.optimise.constraints import optimum_under
from likelab.inference.results import Fit, checked
from likelab.inference.solution import lengths
from likelab.models.arrays import Floats, Ints, quietly
from likelab.models.errors import ModelError
from likelab.models.limits import confidence, whole_number
from likelab.models.parameters import finite_array, quoted


def _rows(fit: Fit, names: list[str]) -> Ints:
    known = fit.problem.names if len(names) == 1 else fit.problem.layout.labels
    if len({name for name in names if isinstance(name, str)} & set(known)) != len(names) or len(names) not in (1, 2):
        raise ModelError(
            f"A profile takes one parameter or quantity, or two different parameters, of {quoted(fit.problem.names)}; "
            f"it was given {quoted(names)}."
        )
    return np.array([known.index(name) for name in names])


@quietly
def profile(fit: Fit, /, **values: Any) -> Any:
    """The highest log-likelihood with one parameter or quantity, or two parameters, fixed at the given values.

    Parameters
    ----------
    fit
        The result of ``lk.fit``.
    **values
        Numbers or arrays by name. They broadcast, as in ``lk.loglik``.

    Returns
    -------
    float or numpy.ndarray
        Minus infinity where the values are impossible.

    Raises
    ------
    ModelError
        If a name is unknown, there are too many, or a value is not finite.

    Examples
    --------
    >>> fit = lk.fit(lk.Gaussian(), y=[1.0, 2.0, 3.0, 6.0])
    >>> (lk.profile(fit, mu=[2.0, 3.0]) - fit.loglik).round(3) + 0
    array([-0.503,  0.   ])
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
    (targets,) = each_target(fitted, rows, len(psi))
    profiles = Profiles.of(fitted.objective.take(first), targets, fitted.solution.take(first))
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
    first, targets = np.zeros(len(z), int), each_target(fitted, rows, len(z))
    objective, peak = fitted.objective.take(first), solution.take(first)
    if not problem.linear:
        return optimum_under(objective, targets, psi, [z, peak.z], lengths(peak.root)).value
    # In a linear model the other weights follow the ridge exactly.
    noise = np.isin(np.arange(problem.size), rows) & (np.arange(problem.size) == problem.size - problem.has_noise)
    return objective.fixing(noise).value(np.where(noise, psi[:, [np.argmax(rows)]], z))


@quietly
def contour(fit: Fit, first: str, second: str, *, level: float = 0.95, points: int = 96) -> pd.DataFrame:
    """Points around the joint profile-likelihood region of two parameters, in order, a column for each.

    They lie on rays from the estimate. A ray that never leaves the region ends at a bound, or gives NaN.

    Parameters
    ----------
    fit
        The result of ``lk.fit``.
    first, second
        The parameters' names.
    level
        The region's confidence level, by the chi-square distribution with two degrees of freedom.
    points
        The number of rays.

    Returns
    -------
    pandas.DataFrame

    Raises
    ------
    ModelError
        If a name is unknown, or one of the two has no standard error.

    Examples
    --------
    >>> fit = lk.fit(lk.Gaussian(), y=[1.0, 2.0, 3.0, 6.0])
    >>> lk.contour(fit, "mu", "sigma", points=12).shape
    (12, 2)
    """
    rows, fitted = _rows(checked(fit), [first, second]), maximum_likelihood(fit.fitted)
    spread = fitted.solution.spread(fitted.gradients[0, rows], fitted.solution.root)[0]
    if not (lengths(spread) > 0).all():
        raise ModelError(f"A contour needs standard errors for both parameters. {fit.message}")
    angles = np.linspace(0, 2 * np.pi, whole_number("points", points, 3, 100_000), endpoint=False)
    rays = np.column_stack([np.cos(angles), np.sin(angles)]) @ np.linalg.qr(spread.T, mode="r")
    centre, cutoff = fitted.values[0, rows], np.sqrt(special.chdtri(2, 1 - confidence(level)))

    def miss(live: Ints, radius: Floats) -> Floats:
        heights = profile(fit, **dict(zip((first, second), (centre + radius[:, None] * rays[live]).T, strict=True)))
        return np.sqrt(2 * np.maximum(fitted.solution.loglik[0] - heights, 0)) - cutoff

    radius = crossings(miss, np.full(len(rays), cutoff / 2), (0.0, -cutoff)).distance
    return pd.DataFrame(centre + np.where(np.isinf(radius), np.nan, radius)[:, None] * rays, columns=[first, second])
