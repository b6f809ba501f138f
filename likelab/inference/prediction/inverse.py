"""Inverse prediction: the x behind a new reading, with the interval of all x that the reading does not rule out.

For a straight line this is Fieller's interval, which is unbounded when the slope is in doubt.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd

from likelab.inference.confidence import pivots
from likelab.inference.fitted import Fitted
from likelab.inference.prediction.bands import new_errors, noise_scale, profile_reach
from likelab.inference.prediction.mean_curve import MeanCurve
from likelab.inference.results import Fit, checked
from likelab.inference.runtime.alerts import warn_user
from likelab.inference.solution import lengths
from likelab.models.arrays import Floats, Mask, quietly
from likelab.models.data import read_errors, read_readings
from likelab.models.design import Design, Predictors
from likelab.models.errors import DataError, ModelError
from likelab.models.limits import confidence

BISECTIONS = 60
KNOTS = 9


@quietly
def invert(fit: Fit, y: Any, *, yerr: Any = None, level: float = 0.95) -> pd.DataFrame:
    """The ``x`` at which the fitted curve gives each reading ``y``.

    The interval includes the reading's own noise. An end is infinite where the data cannot rule out far values.

    Parameters
    ----------
    y
        One reading, or several.
    yerr
        Their errors, if not the fit's noise. If the fit had relative errors, these are relative too.
    level
        The intervals' confidence level.

    Returns
    -------
    DataFrame
        ``estimate, lower, upper``, with a row for each reading.

    Raises
    ------
    DataError
        If the curve meets a reading twice among the fitted ``x``.
    ModelError
        If the model is not a curve in one predictor.

    Examples
    --------
    >>> fit = lk.fit(lk.Polynomial(1), data=lk.datasets.olympics(), x="year", y="seconds")
    >>> lk.invert(fit, 10.0)["estimate"].round().tolist()
    [1982.0]
    """
    fitted, problem, readings = checked(fit).fitted, fit.problem, read_readings(y, fit.problem.design.y_unit)
    problem.design.check_paired("y", y, yerr)
    if (
        not problem.model.returns_mean
        or len(problem.design.columns) != 1
        or problem.design.responses
        or problem.design.levels
    ):
        raise ModelError("invert needs a curve in one predictor. For other models, derive that x as a quantity.")
    design = problem.design
    if yerr is not None and not design.has_errors:
        noise = read_errors(yerr, Design(len(readings), y_unit=design.y_unit))
    elif np.isnan(errors := new_errors(design, yerr, len(readings), False)).any():
        raise DataError("The fitted rows have different errors, so give the new reading's own as yerr=.")
    else:
        noise = noise_scale(fit) * errors
    curve, factor = MeanCurve(fitted), pivots.quantile(problem, confidence(level))
    ((name, known),) = problem.design.columns.items()

    band = _Band(curve, fitted, factor)

    beyond = (np.ptp(known) or 1.0) * np.geomspace(1 / 256, 1e9, 400)
    grid = np.concatenate(
        [known.min() - beyond[::-1], np.linspace(known.min(), known.max(), 257), known.max() + beyond]
    )
    means, reach = band.at(grid)
    branch = _own_branch(grid, means, known)
    cells = np.array([_crossing(grid, means, branch, reading, known, name) for reading in readings])
    rising = means[cells + 1] > means[cells]
    estimate = _bisect(lambda points: (band.at(points)[0] < readings) == rising, grid[cells], grid[cells + 1])
    # A pole also changes sign, without ever meeting the reading.
    slack = 1e-3 * np.abs(means[cells + 1] - means[cells]) + 1e-12 * np.abs(readings)
    met = np.abs(band.at(estimate)[0] - readings) <= slack
    estimate[(cells < 0) | ~met] = np.nan

    if not fitted.solution.ok[0] and np.isnan(reach[np.isfinite(means)]).any():
        band.profile_at(_knots(known, estimate))
        reach = band.at(grid)[1]

    wraps = problem.mean_basis is not None or _is_straight(grid, means)
    starts, walls = np.empty((2, len(readings))), np.empty((2, len(readings)))
    for k, (reading, centre) in enumerate(zip(readings, estimate, strict=True)):
        inside = _allowed(means, reach, reading, factor * noise[k])
        # With no crossing, the allowed x are those around the curve's nearest approach, if that is allowed itself.
        nearest = np.argmin(np.where(branch & np.isfinite(means), np.abs(means - reading), np.inf))
        if np.isnan(centre) and inside[nearest]:
            centre = grid[nearest]
        starts[:, k], walls[:, k] = centre, _walls(grid, inside, centre)
        if wraps and inside[0] and inside[-1] and np.isinf(walls[:, k]).any():
            # Fieller's set is then all x, or all but a gap: either way no finite end holds.
            walls[:, k] = -np.inf, np.inf

    def allowed(points: Floats) -> Mask:
        return _allowed(*band.at(points), readings, factor * noise)

    lower, upper = (
        np.where(allowed(start), np.where(np.isfinite(wall), _bisect(allowed, start, wall), wall), np.nan)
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


class _Band:
    """The fitted curve, and how far its confidence band reaches below and above it."""

    def __init__(self, curve: MeanCurve, fitted: Fitted, factor: float) -> None:
        self.curve, self.fitted, self.factor = curve, fitted, factor
        self.knots, self.profiled = np.zeros(0), np.zeros((0, 2))

    def _predictors(self, points: Floats) -> Predictors:
        return jax.tree.map(lambda like: points.reshape(-1, *like.shape[1:]), self.fitted.problem.design.x)

    def at(self, points: Floats) -> tuple[Floats, Floats]:
        mean, gradient = self.curve.at(self._predictors(points))
        if len(self.knots):
            return mean, np.column_stack([np.interp(points, self.knots, side) for side in self.profiled.T])
        return mean, self.factor * lengths(self.fitted.solution.spread(gradient)).T.repeat(2, axis=1)

    def profile_at(self, knots: Floats) -> None:
        """Where an estimate on a bound or at infinity leaves no standard error, interpolate the profile band."""
        reach = profile_reach(self.curve, self.fitted, self._predictors(knots), self.factor)
        found = ~np.isnan(reach).any(axis=1)
        self.knots, self.profiled = knots[found], np.minimum(reach[found], 1e300)


def _knots(known: Floats, estimate: Floats) -> Floats:
    """Across the fitted x, however they are spaced, at the estimates, and some way beyond."""
    shares, beyond = np.linspace(0, 1, KNOTS), np.ptp(known) * np.geomspace(1 / 8, 8, 4)
    across = [
        np.quantile(known, shares),
        known.min() + np.ptp(known) * shares,
        known.min() - beyond,
        known.max() + beyond,
    ]
    found = estimate[np.isfinite(estimate)]
    return np.unique(np.concatenate([*across, found if len(found) <= KNOTS else np.quantile(found, shares)]))


def _allowed(mean: Floats, reach: Floats, reading: Floats, scatter: Floats) -> Mask:
    return np.abs(mean - reading) <= np.hypot(np.where(reading < mean, *reach.T), scatter)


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
    resolution = np.abs(outside - inside) * 2.0 ** (2 - BISECTIONS)
    for _ in range(BISECTIONS):
        middle = (inside + outside) / 2
        kept = holds(np.where(np.isfinite(middle), middle, 0.0))
        inside, outside = np.where(kept, middle, inside), np.where(kept, outside, middle)
    return np.where(np.abs(inside) < resolution, 0.0, inside)
