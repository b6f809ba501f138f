"""``plot.profile`` and ``plot.likelihood``: the likelihood's true shape, beside the Hessian's parabola and ellipse."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from scipy import special
from scipy.interpolate import RectBivariateSpline

from likelab.comparisons.plot.canvas import finish, label, one_panel, percent, say, sheet_for
from likelab.comparisons.plot.draws import draws_of
from likelab.comparisons.plot.marks import dots
from likelab.comparisons.plot.palette import COLOURS, GREY, INK
from likelab.comparisons.plot.subjects import Names, chosen, fit_of, hessian_spread, joined, status_note
from likelab.inference import interval_routes, surfaces
from likelab.inference.display import number
from likelab.inference.fitting import loglik
from likelab.inference.results import Fit
from likelab.inference.solution import lengths
from likelab.models.arrays import Floats, quietly
from likelab.models.errors import ModelError
from likelab.models.limits import confidence
from likelab.models.parameters import quoted

# Past this correlation a region is too thin to see, so it is drawn with the second axis sheared.
THIN = 0.99
# With more work than this at each point, a surface is taken on a coarse grid. It is then near enough a quadratic.
HEAVY_WORK = 10_000
MOST_DRAWS = 2_000
FARTHEST = 25


class Span(NamedTuple):
    """What to show of one row's axis."""

    low: float
    high: float
    centre: float
    """The estimate, or a point in view if that is infinite."""
    error: float


def _at_maximum(source: Any) -> Fit:
    return Fit(interval_routes.maximum_likelihood(fit_of(source).fitted))


@quietly
def _spans(fit: Fit, names: list[str], root: float) -> list[Span]:
    """Each row's range out to ``root`` standard errors and to a signed root of ``root``, where those exist."""
    table = interval_routes.table(fit.fitted, float(special.erf(root / np.sqrt(2))), "profile", 0, 0)
    lowest, highest = interval_routes.row_bounds(fit.fitted)
    spans = []
    for name, error in zip(names, lengths(hessian_spread(fit, names)), strict=True):
        row = fit.problem.names.index(name)
        estimate, ends = fit.fitted.values[0, row], np.array([table.lower[row], table.upper[row]])
        if error > 0 and np.isfinite(estimate):
            ends = np.clip(ends, estimate - FARTHEST * error, estimate + FARTHEST * error)
            known = np.append(ends, [estimate - root * error, estimate + root * error])
            low, high = np.nanmin(known), np.nanmax(known)
        else:
            known = np.array([value for value in (*ends, estimate) if np.isfinite(value)] or [0.0])
            width = np.ptp(known) or abs(known[0]) or 1.0
            low, high = known.min() - width * ~np.isfinite(ends[0]), known.max() + width * ~np.isfinite(ends[1])
            low, high = low - 4 * width * (estimate == -np.inf), high + 4 * width * (estimate == np.inf)
            low, high = (low, high) if low < high else (low - width, high + width)
        low, high = max(low, lowest[row]), min(high, highest[row])
        spans.append(Span(low, high, estimate if np.isfinite(estimate) else (low + high) / 2, error or np.nan))
    return spans


def profile(
    fit: Fit, names: Names = None, *, level: float = 0.95, ax: Axes | None = None, figure: FigureBase | None = None
) -> Any:
    """The profile log-likelihood of each parameter, or of the named parameters and quantities.

    The Hessian's parabola lies beside it. Each crosses the level line at the ends of its interval, so where the two
    part, the Wald interval is not to be trusted.
    """
    fit, cutoff = _at_maximum(fit), special.chdtri(1, 1 - confidence(level)) / 2
    rows, note = chosen(names, fit.problem.layout.labels if names is None else fit.problem.names)
    spans = _spans(fit, rows, np.sqrt(2 * cutoff) + 0.8)
    sheet = sheet_for(rows, ax, figure, alone=isinstance(names, str) and len(rows) == 1)
    for panel, name, span in zip(sheet.axes, rows, spans, strict=True):
        _draw_profile(panel, fit, name, span, cutoff)
        panel.axhline(-cutoff, color=GREY, linewidth=0.8, label=f"{percent(level)} level")
        if sheet.figure is None:
            panel.set_title("")
            label(panel, name, "log-likelihood less its maximum")
    if sheet.figure is not None:
        sheet.figure.supylabel("log-likelihood less its maximum", fontsize="medium")
    return sheet.finish(joined(status_note(fit), note))


@quietly
def _draw_profile(ax: Axes, fit: Fit, name: str, span: Span, cutoff: float) -> None:
    each_side = 8 if fit.fitted.objective.work > HEAVY_WORK else 40
    grid = np.union1d(np.linspace(span.low, span.centre, each_side), np.linspace(span.centre, span.high, each_side))
    heights = surfaces.profile(fit, **{name: grid}) - fit.loglik
    if not np.isfinite(heights).any():
        say(ax, "no finite likelihood")
        return
    fine = np.linspace(span.low, span.high, 200)
    if each_side == 8 and np.isfinite(heights).all():
        # The signed root is nearly straight, so it can be filled in between few points.
        roots = np.sign(grid - span.centre) * np.sqrt(np.maximum(-2 * heights, 0))
        grid, heights = fine, -(np.interp(fine, grid, roots) ** 2) / 2
    ax.plot(grid, heights, color=COLOURS["profile"], linewidth=1.8, label="profile likelihood")
    if span.error > 0:
        parabola = -(((fine - span.centre) / span.error) ** 2) / 2
        ax.plot(fine, parabola, color=COLOURS["hessian"], linestyle="--", label="Hessian's parabola")
    ax.set_ylim(-1.9 * cutoff - 0.2, 0.1 * cutoff + max(heights[np.isfinite(heights)].max(), 0))


def likelihood(
    fit: Fit,
    first: str | None = None,
    second: str | None = None,
    *,
    posterior: Any = None,
    levels: Any = (0.5, 0.95),
    shear: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The joint likelihood regions of two parameters, with the Hessian's ellipses and any posterior draws.

    The other parameters are profiled out. By default the two are the model's first; a model with only one gets its
    ``plot.profile``.

    Parameters
    ----------
    posterior
        A tree from ``lk.posterior``.
    levels
        The confidence levels of the regions.
    shear
        Take from ``second`` the part that follows ``first``, so that a thin ridge opens up. The axis label gives the
        formula. By default that is done past a correlation of 0.99.
    """
    fit = _at_maximum(fit)
    levels, labels = sorted({confidence(level) for level in np.atleast_1d(levels).tolist()}), fit.problem.layout.labels
    if not levels:
        raise ModelError("levels must hold at least one level, such as 0.95.")
    if len(labels) == 1 and second is None:
        return profile(fit, first or labels[0], level=levels[-1], ax=ax)
    spare = [name for name in labels if name not in (first, second)]
    names = [spare.pop(0) if name is None else name for name in (first, second)]
    if names[0] == names[1] or not set(names) <= set(labels):
        raise ModelError(f"plot.likelihood takes two different parameters of {quoted(labels)}, not {quoted(names)}.")
    draws = None if posterior is None else draws_of(posterior, names)
    radii = np.sqrt(special.chdtri(2, 1 - np.array(levels)))
    across, up = _spans(fit, names, radii[-1] + 0.4)
    spread = hessian_spread(fit, names)
    slope, correlation = _ridge(spread)
    x, y, roots, note = _surface(fit, names, across, up, slope if abs(correlation) > 0.5 else 0.0, radii[-1])
    tilt = float(f"{slope:.6g}") if (abs(correlation) > THIN if shear is None else shear) else 0.0
    tilt, pivot = slope if abs(correlation) > 1 - 1e-9 and tilt else tilt, float(number(across.centre, across.error, 4))

    def shown(x: Any, y: Any) -> tuple[Any, Any]:
        return x, y - tilt * (x - pivot)

    ax, regions = one_panel(ax, (6.0, 4.8)), ", ".join(map(percent, levels))
    if draws is not None:
        few = [values.ravel()[:: -(-values.size // MOST_DRAWS)] for values in draws.values()]
        style = dots(len(few[0])) | {"alpha": 0.5, "markersize": 2.5}
        ax.plot(*shown(*few), marker="o", color=COLOURS["posterior"], label="posterior draws", zorder=1, **style)
    ax.contourf(*shown(x, y), roots, [-1, radii[-1]], colors=[COLOURS["profile"]], alpha=0.08)
    ax.contour(*shown(x, y), roots, radii, colors=[COLOURS["profile"]], linewidths=1.8)
    ax.plot([], [], color=COLOURS["profile"], linewidth=1.8, label=f"likelihood ({regions})")
    if across.error > 0 and up.error > 0:
        angles = np.linspace(0, 2 * np.pi, 181)
        ring = np.column_stack([np.cos(angles), np.sin(angles)]) @ np.linalg.qr(spread.T, mode="r")
        for radius in radii:
            ellipse = shown(*([across.centre, up.centre] + radius * ring).T)
            ax.plot(*ellipse, color=COLOURS["hessian"], linestyle="--", label=f"Hessian ellipse ({regions})")
    if np.isfinite(estimate := fit.estimate[names].to_numpy()).all():
        ax.plot(*shown(*estimate), "+", color=INK, markersize=9, markeredgewidth=1.5, label="estimate")
    label(ax, names[0], f"{names[1]} {_signed(-tilt)} × ({names[0]} {_signed(-pivot)})" if tilt else names[1])
    ax.locator_params(nbins=6)
    return finish(ax, joined(status_note(fit), note))


def _signed(value: float) -> str:
    return f"{'−' if value < 0 else '+'} {abs(value)!r}"


@quietly
def _ridge(spread: Floats) -> tuple[float, float]:
    """The slope of the second estimate on the first, and their correlation. Both are 0 where an error is missing."""
    errors = lengths(spread)
    if not (errors > 0).all():
        return 0.0, 0.0
    correlation = float((spread[0] / errors[0]) @ (spread[1] / errors[1]))
    return correlation * float(errors[1] / errors[0]), correlation


@quietly
def _surface(
    fit: Fit, names: list[str], across: Span, up: Span, slope: float, radius: float
) -> tuple[Floats, Floats, Floats, str]:
    """A grid that follows the ridge of this ``slope``, with ``sqrt(2 x the fall in log-likelihood)`` on it."""
    heavy, note = fit.fitted.objective.work > HEAVY_WORK, ""
    row = fit.problem.names.index(names[1])
    lowest, highest = (ends[row] for ends in interval_routes.row_bounds(fit.fitted))
    reach = np.array([up.low, up.high]) - up.centre
    if slope:
        spread = hessian_spread(fit, names)
        reach = 1.3 * radius * lengths(spread[1:] - slope * spread[:1]) * [-1, 1]

    def grid(count: int) -> tuple[Floats, Floats]:
        x, offset = np.meshgrid(np.linspace(across.low, across.high, count), np.linspace(*reach, count))
        return x, np.clip(up.centre + slope * (x - across.centre) + offset, lowest, highest)

    def falls(count: int) -> Floats:
        nonlocal note
        values = dict(zip(names, grid(count), strict=True))
        try:
            return fit.loglik - surfaces.profile(fit, **values)
        except ModelError:
            note = "The other parameters are held at their estimates."
            return fit.loglik - loglik(fit, **values)

    # A curved ridge leaves the band around the straight one, which then has to widen.
    for _ in range(6 if slope else 0):
        inside = (falls(15)[[0, -1]] < radius**2 / 2) & (np.abs(grid(15)[1][[0, -1]] - [[lowest], [highest]]) > 0)
        if not inside.any():
            break
        reach = np.where(inside.any(axis=1), 1.7 * reach, reach)
    count = 15 if heavy else 71
    fall = falls(count)
    if heavy and np.isfinite(fall).all():
        coarse, fine = np.linspace(0, 1, count), np.linspace(0, 1, count := 71)
        fall = RectBivariateSpline(coarse, coarse, fall)(fine, fine)
    return *grid(count), np.sqrt(2 * np.clip(np.nan_to_num(fall, nan=np.inf), 0, 2 * radius**2)), note
