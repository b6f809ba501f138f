"""``plot.profile`` and ``plot.likelihood``: the likelihood's true shape, beside the Hessian's parabola and ellipse."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from scipy import special
from scipy.interpolate import PchipInterpolator

from likelab.comparisons.arguments import listed
from likelab.comparisons.plot.drawing.canvas import finish, one_panel, say, sheet_for
from likelab.comparisons.plot.drawing.lettering import label, percent
from likelab.comparisons.plot.drawing.palette import COLOURS, GREY, ink
from likelab.comparisons.plot.draws import draws_of
from likelab.comparisons.plot.regions import Span, is_heavy, spans_of, surface
from likelab.comparisons.plot.subjects import Names, chosen, fit_of, hessian_spread, joined, status_note
from likelab.inference.confidence import surfaces
from likelab.inference.confidence.methods import maximum_likelihood
from likelab.inference.display import number
from likelab.inference.fitting import loglik
from likelab.inference.results import Fit
from likelab.inference.solution import lengths
from likelab.models.arrays import Floats, quietly
from likelab.models.errors import ModelError
from likelab.models.limits import confidence, flag
from likelab.models.parameters import quoted

# Past this correlation a region is too thin to see, so it is drawn with the second axis sheared.
THIN = 0.99
MOST_DRAWS = 2_000
HEIGHT = "log-likelihood less its maximum"
NO_PEAK = "no finite maximum"


def _at_maximum(source: Any) -> tuple[Fit, str]:
    """The maximum-likelihood fit, and a note on it."""
    given = fit_of(source)
    fit = Fit(maximum_likelihood(given.fitted))
    adjustment = {"firth": "Firth's", "reml": "REML's"}.get(given.method)
    return fit, f"This is the likelihood without {adjustment} adjustment." if adjustment else status_note(fit)


def profile(
    fit: Fit, names: Names = None, *, level: float = 0.95, ax: Axes | None = None, figure: FigureBase | None = None
) -> Any:
    """The profile log-likelihood of each parameter, or of the named parameters and quantities.

    The Hessian's parabola lies beside it. Each crosses the level line at the ends of its interval, so where the two
    part, the Wald interval is not to be trusted.

    Parameters
    ----------
    fit
        The result of ``lk.fit``, or a comparison of it.
    names
        One name or several. An array's name stands for all its elements.
    level
        The confidence level.
    ax, figure
        One Axes, for a single panel; or an empty Figure or SubFigure. By default a new pyplot figure is made.

    Returns
    -------
    Figure or Axes
        The Axes if ``ax`` was given or one panel was asked for, and otherwise the figure.

    Raises
    ------
    ModelError
        If a name is unknown, or ``ax`` is given for several panels.

    Examples
    --------
    >>> fit = lk.fit(lk.Polynomial(1), data=lk.datasets.olympics(), x="year", y="seconds")
    >>> lk.plot.profile(fit, "sigma").get_xlabel()
    'sigma'
    """
    (fit, status), level = _at_maximum(fit), confidence(level)
    rows, note = chosen(names, fit.problem.layout.labels if names is None else fit.problem.names)
    sheet = sheet_for(rows, ax, figure, alone=isinstance(names, str) and len(rows) == 1)
    if np.isfinite(fit.loglik):
        spans = spans_of(fit, rows, special.ndtri((1 + level) / 2) + 0.8)
        for panel, name, span in zip(sheet.axes, rows, spans, strict=True):
            _draw_profile(panel, fit, name, span, level)
    else:
        for panel in sheet.axes:
            say(panel, NO_PEAK)
    if sheet.figure is None:
        sheet.axes[0].set_title("")
        label(sheet.axes[0], rows[0], HEIGHT)
    else:
        sheet.figure.supylabel(HEIGHT, fontsize="medium")
    return sheet.finish(joined(status, note))


@quietly
def _draw_profile(ax: Axes, fit: Fit, name: str, span: Span, level: float) -> None:
    grid, fine, cutoff = span.grid(8 if is_heavy(fit) else 40), span.grid(100), special.chdtri(1, 1 - level) / 2
    heights = surfaces.profile(fit, **{name: grid}) - fit.loglik
    top = heights[np.isfinite(heights)].max(initial=0.0)
    if is_heavy(fit) and span.error > 0 and top < 1e-6 and np.isfinite(heights).all():
        # The signed root is nearly straight, so it can be filled in between few points.
        roots = np.sign(grid - span.centre) * np.sqrt(np.maximum(-2 * heights, 0))
        grid, heights = fine, -(PchipInterpolator(grid, roots)(fine) ** 2) / 2
    ax.plot(grid, heights, color=COLOURS["profile"], linewidth=2, label="profile likelihood")
    if span.error > 0:
        parabola = -(((fine - span.centre) / span.error) ** 2) / 2
        ax.plot(fine, parabola, "--", color=COLOURS["hessian"], linewidth=1.3, label="Hessian's parabola")
    ax.axhline(-cutoff, color=GREY, linewidth=0.8, label=f"{percent(level)} level")
    ax.set_ylim(-1.9 * cutoff - 0.2, 0.1 * cutoff + top)


class Shear(NamedTuple):
    """The second axis shows ``second - slope * (first - pivot)``."""

    slope: float = 0.0
    pivot: float = 0.0

    def __call__(self, x: Any, y: Any) -> tuple[Any, Any]:
        return x, y - self.slope * (x - self.pivot)

    def formula(self, first: str, second: str) -> str:
        def less(value: float) -> str:
            return f"{'+' if value < 0 else '−'} {str(abs(value)).removesuffix('.0')}"

        return f"{second} {less(self.slope)} × ({first} {less(self.pivot)})" if self.slope else second


@quietly
def _shear_for(spread: Floats, across: Span, wanted: bool | None) -> Shear:
    errors = lengths(spread)
    first, second = spread / errors[:, None]
    correlation = first @ second
    if not (errors > 0).all() or not (abs(correlation) > THIN if wanted is None else wanted):
        return Shear()
    # Rounded, so that the label is exactly what is drawn, to as many digits as the ridge is thin.
    ratio, thinness = errors[1] / errors[0], np.linalg.norm(second - correlation * first)
    slope = number(correlation * ratio, ratio * thinness, digits=4)
    return Shear(float(slope), float(number(across.centre, 10 * across.error, digits=3)))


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
    fit
        The result of ``lk.fit``, or a comparison of it.
    first, second
        The parameters on the horizontal and the vertical axis.
    posterior
        A tree from ``lk.posterior``.
    levels
        The confidence levels of the regions.
    shear
        Take from ``second`` the part that follows ``first``, so that a thin ridge opens up. The axis label gives the
        formula. By default that is done past a correlation of 0.99.
    ax
        The Axes to draw on. By default a new pyplot figure is made.

    Returns
    -------
    Axes
        The panel.

    Raises
    ------
    ModelError
        Unless the two are different parameters of the fit, and each level lies between 0 and 1.

    Examples
    --------
    >>> fit = lk.fit(lk.Polynomial(1), data=lk.datasets.olympics(), x="year", y="seconds")
    >>> ax = lk.plot.likelihood(fit, "w0", "w1", levels=[0.68, 0.95])
    """
    source, (fit, status) = fit, _at_maximum(fit)
    levels, labels = sorted({confidence(level) for level in listed(levels)}), fit.problem.layout.labels
    if not levels:
        raise ModelError("levels must hold at least one level, such as 0.95.")
    if not all(isinstance(name, str | None) for name in (first, second)):
        raise ModelError('plot.likelihood takes two names, as in (fit, "a", "b").')
    shear = None if shear is None else flag("shear", shear)
    if len(labels) == 1 and second is None:
        return profile(source, first or labels[0], level=levels[-1], ax=ax)
    spare = (name for name in labels if name not in (first, second))
    names = [next(spare, labels[0]) if name is None else name for name in (first, second)]
    if names[0] == names[1] or not set(names) <= set(labels):
        raise ModelError(f"plot.likelihood takes two different parameters of {quoted(labels)}, not {quoted(names)}.")
    draws = None if posterior is None else draws_of(posterior, names)
    label(ax := one_panel(ax, (6.0, 4.8)), *names)
    if not np.isfinite(fit.loglik):
        say(ax, NO_PEAK)
        return finish(ax, status)

    radii, regions = np.sqrt(special.chdtri(2, 1 - np.array(levels))), ", ".join(map(percent, levels))
    (across, up), spread = spans_of(fit, names, radii[-1] + 0.4), hessian_spread(fit, names)
    shown = _shear_for(spread, across, shear)
    if draws is not None:
        few = [values.ravel()[:: -(-values.size // MOST_DRAWS)] for values in draws.values()]
        (cloud,) = ax.plot(*shown(*few), "o", color=COLOURS["posterior"], label="posterior draws")
        cloud.set(alpha=0.5, markersize=2.5, markeredgewidth=0, zorder=1)
    note = _draw_regions(ax, fit, names, (across, up), radii, shown)
    ax.plot([], [], color=COLOURS["profile"], linewidth=2, label=f"likelihood ({regions})")
    if across.error > 0 and up.error > 0:
        angles, name = np.linspace(0, 2 * np.pi, 181), f"Hessian ellipse ({regions})"
        ring = np.column_stack([np.cos(angles), np.sin(angles)]) @ np.linalg.qr(spread.T, mode="r")
        for radius in radii:
            ellipse = shown(*([across.centre, up.centre] + radius * ring).T)
            ax.plot(*ellipse, "--", color=COLOURS["hessian"], linewidth=1.3, label=name)
    if np.isfinite(estimate := fit.estimate[names].to_numpy()).all():
        ax.plot(*shown(*estimate), "+", color=ink(ax), markersize=9, markeredgewidth=1.5, label="estimate")
    label(ax, y=shown.formula(*names))
    return finish(ax, joined(status, note))


def _draw_regions(ax: Axes, fit: Fit, names: list[str], spans: tuple[Span, Span], radii: Floats, shown: Shear) -> str:
    def traced(height: Any) -> tuple[Floats, Floats, Floats]:
        def fall(x: Floats, y: Floats) -> Floats:
            return fit.loglik - height(fit, **{names[0]: x, names[1]: y})

        return surface(fall, *spans, radii[-1], is_heavy(fit))

    try:
        (x, y, roots), note = traced(surfaces.profile), ""
    except ModelError:
        (x, y, roots), note = traced(loglik), "The other parameters are held at their estimates."
    # Matplotlib would fit the view to the whole grid, and not to the regions on it.
    view, colour = ax.dataLim.frozen(), [COLOURS["profile"]]
    filled = ax.contourf(*shown(x, y), roots, [-1, radii[-1]], colors=colour, alpha=0.08)
    ax.contour(*shown(x, y), roots, radii, colors=colour, linewidths=2)
    ax.dataLim.set(view)
    ax.update_datalim(filled.get_paths()[0].vertices)
    ax.use_sticky_edges = False
    ax.autoscale_view()
    return note
