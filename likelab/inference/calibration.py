"""Inverse prediction: the x behind a new reading, with the interval of all x that the reading does not rule out.

For a straight line this is Fieller's interval, which is unbounded when the slope is in doubt.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd

from likelab.inference import pivots
from likelab.inference.alerts import warn_user
from likelab.inference.mean_curve import MeanCurve
from likelab.inference.prediction import new_errors, noise_scale
from likelab.inference.results import Fit, checked
from likelab.inference.solution import lengths
from likelab.models.arrays import Floats, Mask, quietly
from likelab.models.data import read_errors, read_readings
from likelab.models.errors import DataError, ModelError
from likelab.models.limits import confidence

BISECTIONS = 60


@quietly
def invert(fit: Fit, y: Any, *, yerr: Any = None, level: float = 0.95) -> pd.DataFrame:
    """The ``x`` at which the fitted curve gives each reading ``y``: ``estimate, lower, upper``, a row a reading.

    The interval includes the reading's own noise: the fit's, or ``yerr``. If the fit had relative errors, ``yerr`` is
    relative too. An end is infinite where the data cannot rule out far values.
    """
    fitted, problem, readings = checked(fit).fitted, fit.problem, read_readings(y)
    if not problem.model.returns_mean or len(problem.design.columns) != 1:
        raise ModelError("invert needs a curve in one predictor. For other models, derive that x as a quantity.")
    noise = read_errors(yerr, len(readings))
    if noise is None or problem.design.yerr is not None:
        noise = noise_scale(fit) * new_errors(fitted, yerr, len(readings), False)
        if problem.design.yerr is not None and np.isnan(noise).any() and np.ptp(problem.design.yerr):
            raise DataError("The fitted rows have different errors, so give the new reading's own as yerr=.")
    curve, factor = MeanCurve(fitted), pivots.quantile(problem, confidence(level))
    ((name, known),) = problem.design.columns.items()

    def mean_and_error(points: Floats) -> tuple[Floats, Floats]:
        mean, gradient = curve.at(jax.tree.map(lambda like: points.reshape(-1, *like.shape[1:]), problem.design.x))
        return mean, lengths(fitted.solution.spread(gradient))[0]

    def allowed(points: Floats) -> Mask:
        mean, error = mean_and_error(points)
        return np.abs(mean - readings) <= factor * np.hypot(error, noise)

    beyond = (np.ptp(known) or 1.0) * np.geomspace(1 / 256, 1e9, 400)
    grid = np.concatenate(
        [known.min() - beyond[::-1], np.linspace(known.min(), known.max(), 257), known.max() + beyond]
    )
    means, errors = mean_and_error(grid)
    branch = _own_branch(grid, means, known)
    cells = np.array([_crossing(grid, means, branch, reading, known, name) for reading in readings])
    rising = means[cells + 1] > means[cells]
    estimate = _bisect(lambda points: (mean_and_error(points)[0] < readings) == rising, grid[cells], grid[cells + 1])
    # A pole also changes sign, without ever meeting the reading.
    slack = 1e-6 * np.abs(means[cells + 1] - means[cells]) + 1e-12 * np.abs(readings)
    met = np.abs(mean_and_error(estimate)[0] - readings) <= slack
    estimate[(cells < 0) | ~met] = np.nan

    wraps = problem.basis is not None or _is_straight(grid, means)
    starts, walls = np.empty((2, len(readings))), np.empty((2, len(readings)))
    for k, (reading, centre) in enumerate(zip(readings, estimate, strict=True)):
        inside = np.abs(means - reading) <= factor * np.hypot(errors, noise[k])
        # With no crossing, the allowed x are those around the curve's nearest approach, if that is allowed itself.
        nearest = np.argmin(np.where(branch & np.isfinite(means), np.abs(means - reading), np.inf))
        if np.isnan(centre) and inside[nearest]:
            centre = grid[nearest]
        starts[:, k], walls[:, k] = centre, _walls(grid, inside, centre)
        if wraps and inside[0] and inside[-1] and np.isinf(walls[:, k]).any():
            # Fieller's set is then all x, or all but a gap: either way no finite end holds.
            walls[:, k] = -np.inf, np.inf
    lower, upper = (
        np.where(np.isfinite(wall), _bisect(allowed, start, wall), wall)
        for start, wall in zip(starts, walls, strict=True)
    )
    if np.isnan(estimate).any():
        unreached = readings[np.isnan(estimate)][0]
        warn_user(f"The fitted curve never reaches y = {unreached:g}, so no {name} can be estimated for it.")
    table = pd.DataFrame(
        {"estimate": estimate, "lower": lower, "upper": upper}, pd.Index(readings, name=problem.design.y_name)
    )
    table.attrs["notes"] = problem.design.date_notes
    return table


def _is_straight(grid: Floats, means: Floats) -> bool:
    slopes = np.diff(means[::32]) / np.diff(grid[::32])
    return bool(np.allclose(slopes, slopes[0], rtol=1e-4, atol=0))


def _own_branch(grid: Floats, means: Floats, known: Floats) -> Mask:
    """The fitted x, and on each side the points up to the first turn or pole. Beyond that lies another branch."""
    branch = (grid >= known.min()) & (grid <= known.max())
    first, last = np.flatnonzero(branch)[[0, -1]]
    for outward in (np.arange(first + 1, -1, -1), np.arange(last - 1, len(grid))):
        changes = np.diff(means[outward])
        # A plateau wobbles in its last digits.
        turned = ~(changes * np.sign(changes[0]) >= -1e-12 * np.abs(means[outward[1:]]))
        branch[outward[1:][np.cumsum(turned) == 0]] = True
    return branch


def _crossing(grid: Floats, means: Floats, branch: Mask, reading: float, known: Floats, name: str) -> int:
    """The cell in which the curve meets the reading: among the fitted x, or else nearest to them. -1 if none."""
    above = means > reading
    cells = np.flatnonzero((above[1:] != above[:-1]) & np.isfinite(means[1:] + means[:-1]))
    distance = np.maximum(np.maximum(known.min() - grid[cells], grid[cells + 1] - known.max()), 0)
    if (distance == 0).sum() > 1:
        places = ", ".join(f"{place:.4g}" for place in grid[cells[distance == 0]][:6])
        raise DataError(
            f"The curve reaches y = {reading:g} more than once, near {name} = {places}. Fit one monotone stretch."
        )
    own = branch[cells] & branch[cells + 1]
    return int(cells[own][np.argmin(distance[own])]) if own.any() else -1


def _walls(grid: Floats, inside: Mask, centre: float) -> tuple[float, float]:
    """On each side of the centre, the first point that is not allowed, or infinity."""
    if np.isnan(centre):
        return np.nan, np.nan
    below, above = grid[~inside & (grid < centre)], grid[~inside & (grid > centre)]
    return below[-1] if len(below) else -np.inf, above[0] if len(above) else np.inf


def _bisect(holds: Callable[[Floats], Mask], inside: Floats, outside: Floats) -> Floats:
    for _ in range(BISECTIONS):
        middle = (inside + outside) / 2
        kept = holds(np.where(np.isfinite(middle), middle, 0.0))
        inside, outside = np.where(kept, middle, inside), np.where(kept, outside, middle)
    return inside
