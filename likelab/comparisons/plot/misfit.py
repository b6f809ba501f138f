"""``plot.residuals``: what the model leaves unexplained, by the fit, by normal quantile and by row."""

import contextlib
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from scipy import special

from likelab.comparisons.plot.drawing.canvas import say, sheet_for, whole_ticks
from likelab.comparisons.plot.drawing.lettering import label
from likelab.comparisons.plot.drawing.marks import Rows, along_predictor, draw_rows
from likelab.comparisons.plot.drawing.palette import BLUE, GREY, SKY
from likelab.comparisons.plot.subjects import joined, status_note
from likelab.comparisons.plot.views import View, views_of
from likelab.inference.fitted import Fitted
from likelab.inference.resampling.replicates import generator
from likelab.models.arrays import Floats, Ints, quietly
from likelab.models.errors import ModelError
from likelab.models.limits import one_of
from likelab.models.response import BETWEEN

KINDS = ("trend", "normal", "order")
# A tail may be a long sum for each row, so a sample of the rows stands in for very many.
MOST_TAILS = 5_000
ROWS_FOR_AVERAGES = 60


class Misfit(NamedTuple):
    name: str
    rows: Ints
    """A row with a count stands here that many times."""
    values: Floats
    scale: float | None
    """Their standard deviation if the model is right; None if they would not be normal."""
    signed: bool = True


def residuals(
    fit: Any,
    kind: str | None = None,
    *,
    part: str | None = None,
    seed: int = 0,
    ax: Axes | None = None,
    figure: FigureBase | None = None,
) -> Any:
    """Three panels of residuals for each response and part, or the one that ``kind`` names.

    ``trend`` is against the sole predictor, or else the fitted mean; it is the one drawn on ``ax``. ``normal`` is a
    quantile plot, and ``order`` goes by row.

    A plain curve's residuals are in the units of y, or of ``yerr``. Other fits get quantile residuals, or whitened
    ones where the noise is correlated; both are standard normal if the model is right. A model that is a bare
    log-density has no residuals, so each row's log-likelihood is shown.

    Parameters
    ----------
    fit
        The result of ``lk.fit``, or a comparison of it.
    kind
        The one panel to draw.
    part
        The one part or response to draw.
    seed
        For the quantile residuals of counts and censored rows, and the choice of rows where there are too many.
    ax, figure
        One Axes, for a single panel; or an empty Figure or SubFigure. By default a new pyplot figure is made.

    Returns
    -------
    Figure or Axes
        The Axes if ``ax`` was given or one panel was asked for, and otherwise the figure.

    Raises
    ------
    ModelError
        If the fit has no panel of that kind.

    Examples
    --------
    >>> fit = lk.fit(lk.Polynomial(1), data=lk.datasets.olympics(), x="year", y="seconds")
    >>> len(lk.plot.residuals(fit).axes)
    3
    """
    views = views_of(fit, part, measured=False)
    if kind is not None:
        one_of("kind", kind, KINDS)
    misfits = [_misfit(view, seed) for view in views]
    has_trend = any(len(v.panel.predictors) == 1 or (v.panel.columns and np.isfinite(v.means).any()) for v in views)
    has_normal = any(misfit.scale is not None for misfit in misfits)
    # The rows of a table of counts are often in order of y.
    has_order = any(view.panel.design.counts is None for view in views) or not (has_trend or has_normal)
    possible = [k for k, has in zip(KINDS, (has_trend, has_normal, has_order), strict=True) if has]
    if kind is not None and kind not in possible:
        raise ModelError(f"This fit has no '{kind}' panel; it has {', '.join(possible)}.")
    kinds = [kind] if kind else possible if ax is None else possible[:1]
    titles = [view.panel.name for view in views for _ in kinds]
    alone, columns = kind is not None and len(views) == 1, len(kinds) if len(kinds) > 1 else None
    sheet = sheet_for(titles, ax, figure, alone=alone, columns=columns, height=2.4)
    for k, (view, misfit) in enumerate(zip(views, misfits, strict=True)):
        first, *others = panels = sheet.axes[k * len(kinds) : (k + 1) * len(kinds)]
        label(first, y=misfit.name)
        for panel in others:
            panel.sharey(first)
        for panel, shown in zip(panels, kinds, strict=True):
            _draw(panel, shown, view, misfit)
    shown_rows, rows = len(misfits[0].rows), views[0].panel.design.sample_size // views[0].panel.design.width
    sampled = f"A random {shown_rows:,} of {rows:,} rows are shown." if shown_rows < rows else ""
    return sheet.finish(joined(status_note(views[0].fit), sampled))


def _draw(ax: Axes, kind: str, view: View, misfit: Misfit) -> None:
    panel, own = view.panel, view.rows.take(misfit.rows)
    side = None if own.side is None else np.where(own.side == BETWEEN, 0, own.side)
    rows = Rows(misfit.values, side, outliers=own.outliers)
    if not np.isfinite(misfit.values).any():
        say(ax, "no finite residuals")
    elif kind == "normal":
        _draw_quantiles(ax, rows, misfit.scale or 0.0)
    elif kind == "order":
        _draw_trend(ax, misfit.rows, rows, misfit.signed)
        label(ax, x="row")
        whole_ticks(ax)
    elif len(panel.predictors) == 1:
        (column,) = panel.predictors.values()
        _draw_trend(ax, along_predictor(ax, panel, column[misfit.rows]), rows, misfit.signed)
    elif panel.columns:
        _draw_trend(ax, view.means[misfit.rows], rows, misfit.signed)
        label(ax, x=f"fitted {panel.y_name}")
    else:
        _draw_trend(ax, np.zeros(len(rows.y)), rows, misfit.signed)
        ax.set(xticks=[], xlabel="no predictor")


def _rows_shown(view: View, most: int | None, seed: int) -> Ints:
    design = view.panel.design
    count, rng = design.sample_size // design.width, generator(seed)
    if design.counts is not None:
        most = MOST_TAILS
    places = np.arange(count) if most is None or count <= most else np.sort(rng.choice(count, most, replace=False))
    return places if design.counts is None else np.searchsorted(np.cumsum(design.counts), places, side="right")


@quietly
def _misfit(view: View, seed: int) -> Misfit:
    fit, panel = view.fit, view.panel
    problem, fitted, raw = fit.problem, fit.fitted, view.y - view.means
    if problem.least_squares and problem.has_plain_noise:
        rows, scale = _rows_shown(view, None, seed), fit.residual_sd if problem.has_noise else problem.fixed_noise
        if panel.design.yerr is None:
            return Misfit(f"residual of {panel.y_name}", rows, raw[rows], scale)
        return Misfit("residual / yerr", rows, (raw / panel.own(panel.design.yerr))[rows], scale)
    rows, values = _own_residuals(view, seed)
    if np.isfinite(values).all():
        return Misfit("whitened residual" if problem.term.sequential else "quantile residual", rows, values, 1.0)
    rows = _rows_shown(view, None, seed)
    if np.isfinite(raw).any():
        return Misfit(f"residual of {panel.y_name}", rows, raw[rows], None)
    heights = fitted.objective.rows(fitted.solution.z)[0, problem.term.unit_of(panel.observations)]
    return Misfit("log-likelihood of the row", rows, heights[rows], None, signed=False)


def _own_residuals(view: View, seed: int) -> tuple[Ints, Floats]:
    """The term's, for all the rows or a sample of them."""
    fitted, panel = view.fit.fitted, view.panel
    problem, design = fitted.problem, panel.design
    rows = _rows_shown(view, None if problem.design.parts or problem.term.sequential else MOST_TAILS, seed)
    if not problem.design.parts and not np.array_equal(rows, np.arange(design.rows)):
        observations = (rows[:, None] * design.width + np.arange(design.width)).ravel()
        sample = Fitted(problem.on(design.take(rows)), fitted.response[:, observations], fitted.solution, fitted.route)
        # A model that holds a column of its own cannot be taken on other rows.
        with contextlib.suppress(ModelError):
            return rows, panel.own(sample.objective.residuals(fitted.solution.z, seed)[0])
    return rows, fitted.objective.residuals(fitted.solution.z, seed)[0, panel.observations][rows]


def _draw_trend(ax: Axes, x: Any, rows: Rows, signed: bool) -> None:
    if signed:
        ax.axhline(0, color=GREY, linewidth=0.8, zorder=1)
    draw_rows(ax, x, rows)
    if len(x) >= ROWS_FOR_AVERAGES:
        groups = np.array_split(np.argsort(x, kind="stable"), min(len(x) // 15, 20))
        if len(places := np.unique(x)) <= len(groups):
            groups = [np.flatnonzero(x == place) for place in places]
        middles = [x[group[len(group) // 2]] for group in groups]
        averages = [rows.y[group].mean() for group in groups]
        ax.plot(middles, averages, color=BLUE, linewidth=1.5, label="local average", zorder=3)


def _draw_quantiles(ax: Axes, rows: Rows, scale: float) -> None:
    order, count = np.argsort(rows.y), len(rows.y)
    ranks = np.arange(1, count + 1)
    expected = special.ndtri((ranks - 0.375) / (count + 0.25))
    # The k-th smallest of N uniform values is Beta(k, N + 1 - k). The ends need every rank, and the middle few.
    from_end = np.rint(np.geomspace(1, count, 60)).astype(int)
    few = np.unique([from_end, count + 1 - from_end])
    low, high = (special.ndtri(special.betaincinv(few, count + 1 - few, tail)) for tail in (0.025, 0.975))
    name = "95% range of each point, if the model is right"
    ax.fill_between(expected[few - 1], scale * low, scale * high, color=SKY, alpha=0.3, linewidth=0, label=name)
    ax.plot(expected[[0, -1]], scale * expected[[0, -1]], color=GREY, linewidth=0.8, zorder=1)
    draw_rows(ax, expected, rows.take(order))
    label(ax, x="normal quantile")
