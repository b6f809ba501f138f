"""Where a likelihood is worth looking at: the range of each row, and a grid that follows the ridge of two."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import special
from scipy.interpolate import CubicSpline

from likelab.comparisons.plot.subjects import hessian_spread
from likelab.inference.confidence import methods as interval_methods
from likelab.inference.results import Fit
from likelab.inference.solution import lengths
from likelab.models.arrays import Floats, quietly

Fall: TypeAlias = Callable[[Floats, Floats], Floats]
"""The maximum log-likelihood less the profile one, at values of two parameters."""

# With more work than this at each point, a likelihood is taken at few points. It is then near enough a quadratic.
HEAVY_WORK = 10_000
# In standard errors. An interval's end can lie so far out that showing it would hide the peak.
FARTHEST = 25
PROBES = 9


class Span(NamedTuple):
    """What to show of one row's axis."""

    low: float
    high: float
    centre: float
    """The estimate, or a point in view if that is infinite."""
    error: float
    bounds: tuple[float, float]

    def grid(self, each_side: int) -> Floats:
        halves = (np.linspace(self.centre, end, each_side) for end in (self.low, self.high))
        return np.union1d(*halves)


def is_heavy(fit: Fit) -> bool:
    return fit.fitted.objective.work > HEAVY_WORK


@quietly
def spans_of(fit: Fit, names: list[str], root: float) -> list[Span]:
    """Each row's range out to ``root`` standard errors and to a signed root of ``root``, where those exist."""
    table = interval_methods.table(fit.fitted, float(special.erf(root / np.sqrt(2))), "profile", 0, 0)
    lowest, highest = interval_methods.row_bounds(fit.fitted)
    spans = []
    for name, error in zip(names, lengths(hessian_spread(fit, names)), strict=True):
        row = fit.problem.names.index(name)
        estimate, ends = fit.fitted.values[0, row], np.array([table.lower[row], table.upper[row]])
        if error > 0 and np.isfinite(estimate):
            ends = np.clip(ends, estimate - FARTHEST * error, estimate + FARTHEST * error)
            known = np.append(ends, [estimate - root * error, estimate + root * error])
            low, high = np.nanmin(known), np.nanmax(known)
        else:
            low, high = _without_error(estimate, ends)
        low, high = max(low, lowest[row]), min(high, highest[row])
        centre = estimate if np.isfinite(estimate) else (low + high) / 2
        spans.append(Span(low, high, centre, error or np.nan, (lowest[row], highest[row])))
    return spans


def _without_error(estimate: float, ends: Floats) -> tuple[float, float]:
    """The finite values, and a stretch beyond them on each side that is open."""
    known = np.array([value for value in (*ends, estimate) if np.isfinite(value)] or [0.0])
    stretch = (np.ptp(known) or abs(known[0]) or 1.0) * (8 if np.isinf(estimate) else 0.8)
    open_below, open_above = ~np.isfinite(ends)
    if np.ptp(known) == 0 and not (open_below or open_above):
        open_below = open_above = True
    return known.min() - stretch * open_below, known.max() + stretch * open_above


@quietly
def surface(fall: Fall, across: Span, up: Span, radius: float, heavy: bool) -> tuple[Floats, Floats, Floats]:
    """A grid ``x, y`` over the region whose signed root is ``radius``, and ``sqrt(2 * fall(x, y))`` on it.

    Each column has a range of its own, so a thin or curved ridge gets as many points as a round peak does.
    """

    def fall_at(x: Floats, y: Floats) -> Floats:
        return np.nan_to_num(fall(np.broadcast_to(x, y.shape), y), nan=np.inf, posinf=np.inf)

    x, steps = across.grid(6 if heavy else 36), np.linspace(0, 1, 9 if heavy else 41)
    widest = np.clip(up.centre + 1.8 * (np.array([up.low, up.high]) - up.centre), *up.bounds)
    low, high = _column_ranges(fall_at, x, widest, 1.03 * radius**2 / 2)
    y = low + steps[:, None] * (high - low)
    falls = fall_at(x, y)
    if heavy and np.isfinite(falls).all():
        fine = across.grid(36)
        y, falls = (CubicSpline(steps, CubicSpline(x, z, axis=1)(fine))(np.linspace(0, 1, 41)) for z in (y, falls))
        x = fine
    return np.broadcast_to(x, y.shape), y, np.sqrt(2 * np.clip(falls, 0, 2 * radius**2))


def _ridge(fall: Fall, x: Floats, widest: Floats) -> tuple[Floats, Floats]:
    """At each ``x``, the ``y`` of the least fall and that fall, found by zooming in."""
    low, high, columns = np.full(len(x), widest[0]), np.full(len(x), widest[1]), np.arange(len(x))
    for _ in range(20):
        y = np.linspace(low, high, PROBES)
        falls = fall(x, y)
        best = falls.argmin(axis=0)
        neighbours = np.clip([best - 1, best + 1], 0, PROBES - 1)
        low, high = y[neighbours, columns]
        rise = falls[neighbours, columns] - falls[best, columns]
        if not ((rise > 0.5) & np.isfinite(rise)).any():
            break
    return y[best, columns], falls[best, columns]


def _column_ranges(fall: Fall, x: Floats, widest: Floats, depth: float) -> Floats:
    """2 x columns: where the fall passes ``depth`` on each side of the ridge, found by bisection."""
    ridge, least = _ridge(fall, x, widest)
    # A column that lies outside the region keeps a range too, so that the grid runs on smoothly.
    ceiling = np.hypot(depth, 1.2 * least)
    inner, outer = np.tile(ridge, (2, 1)), np.tile(widest[:, None], (1, len(x)))
    for _ in range(50):
        middle = (inner + outer) / 2
        inside = ~(fall(x, middle) > ceiling)
        inner, outer = np.where(inside, middle, inner), np.where(inside, outer, middle)
        if (np.abs(outer - inner) <= 0.005 * (outer[1] - outer[0])).all():
            break
    return outer
