"""``plot.residuals``: what the model leaves unexplained, against the fit, the normal law and the order of rows."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from scipy import special

from likelab.comparisons.plot.canvas import say, sheet_for, whole_ticks
from likelab.comparisons.plot.distributions import probabilities, quantile_residuals
from likelab.comparisons.plot.lettering import label
from likelab.comparisons.plot.marks import along_predictor, draw_rows
from likelab.comparisons.plot.palette import BLUE, GREY, SKY
from likelab.comparisons.plot.subjects import fit_of, joined, status_note
from likelab.inference.resampling.replicates import generator
from likelab.inference.results import Fit
from likelab.models.arrays import Floats, Ints, quietly
from likelab.models.errors import ModelError
from likelab.models.limits import one_of

KINDS = ("trend", "normal", "order")
# A count's tail is a long sum for each row, so a sample of the rows stands in for very many.
MOST_TAILS = 5_000
ROWS_FOR_AVERAGES = 60


class Misfit(NamedTuple):
    name: str
    rows: Ints
    values: Floats
    scale: float | None
    """Their standard deviation if the model is right; None if they would not be normal."""


def residuals(
    fit: Fit, kind: str | None = None, *, seed: int = 0, ax: Axes | None = None, figure: FigureBase | None = None
) -> Any:
    """Three panels of residuals, or the one that ``kind`` names: ``trend``, ``normal`` or ``order``.

    ``trend`` is against the sole predictor, or else the fitted mean; it is the one drawn on ``ax``. A curve's
    residuals are in the units of y, or of ``yerr``. Other models get quantile residuals, which are standard normal if
    the model is right; ``seed`` spreads those of counts and censored rows. A model that is a bare log-density has no
    residuals, so each row's log-likelihood is shown.

    Parameters
    ----------
    fit
        The result of ``lk.fit``, or a comparison of it.
    kind
        The one panel to draw.
    seed
        For the quantile residuals, and for the choice of rows where there are too many to draw.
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
    fit = fit_of(fit)
    if kind is not None:
        one_of("kind", kind, KINDS)
    misfit, design = _misfit(fit, seed), fit.problem.design
    means = (fit.y - fit.residuals)[misfit.rows]
    has_trend = len(design.columns) == 1 or (bool(design.columns) and np.isfinite(means).any())
    possible = [k for k, has in zip(KINDS, (has_trend, misfit.scale is not None, True), strict=True) if has]
    if kind is not None and kind not in possible:
        raise ModelError(f"This fit has no '{kind}' panel; it has {', '.join(possible)}.")
    kinds = [kind] if kind else possible if ax is None else possible[:1]
    sheet = sheet_for([""] * len(kinds), ax, figure, alone=kind is not None, height=2.4)
    censored = None if design.censored is None else design.censored[misfit.rows]
    label(sheet.axes[0], y=misfit.name)
    for panel in sheet.axes[1:]:
        panel.sharey(sheet.axes[0])
    for panel, shown in zip(sheet.axes, kinds, strict=True):
        if not np.isfinite(misfit.values).any():
            say(panel, "no finite residuals")
        elif shown == "normal":
            _draw_quantiles(panel, misfit, censored)
        elif shown == "order":
            _draw_trend(panel, misfit.rows, misfit, censored)
            label(panel, x="row")
            whole_ticks(panel)
        elif len(design.columns) == 1:
            (column,) = design.columns.values()
            _draw_trend(panel, along_predictor(panel, design, column[misfit.rows]), misfit, censored)
        else:
            _draw_trend(panel, means, misfit, censored)
            label(panel, x=f"fitted {design.y_name}")
    sampled = f"A random {len(misfit.rows):,} of {fit.n:,} rows are shown." if len(misfit.rows) < fit.n else ""
    return sheet.finish(joined(status_note(fit), sampled))


@quietly
def _misfit(fit: Fit, seed: int) -> Misfit:
    problem, design, everyone = fit.problem, fit.problem.design, np.arange(fit.n)
    if problem.least_squares:
        scale = fit.residual_sd if problem.has_noise else problem.fixed_noise
        if design.yerr is None:
            return Misfit(f"residual of {design.y_name}", everyone, fit.residuals, scale)
        return Misfit("residual / yerr", everyone, fit.residuals / design.yerr, scale)
    if problem.model.states_support:
        rows = np.sort(generator(seed).permutation(fit.n)[:MOST_TAILS])
        try:
            values = quantile_residuals(fit, rows, seed)
        except ModelError:
            # The model holds a column of its own, so it cannot be taken on a sample of the rows.
            values = np.array([np.nan])
        if np.isfinite(values).all():
            return Misfit("quantile residual", rows, values, 1.0)
    if np.isfinite(raw := fit.residuals).any():
        return Misfit(f"residual of {design.y_name}", everyone, raw, None)
    return Misfit("log-likelihood of the row", everyone, np.log(probabilities(fit, design, fit.y)), None)


def _draw_trend(ax: Axes, x: Any, misfit: Misfit, censored: Floats | None) -> None:
    if "residual" in misfit.name:
        ax.axhline(0, color=GREY, linewidth=0.8, zorder=1)
    draw_rows(ax, x, misfit.values, censored)
    if len(x) >= ROWS_FOR_AVERAGES:
        groups = np.array_split(np.argsort(x, kind="stable"), min(len(x) // 15, 20))
        middles = [x[group[len(group) // 2]] for group in groups]
        averages = [misfit.values[group].mean() for group in groups]
        ax.plot(middles, averages, color=BLUE, linewidth=1.5, label="local average", zorder=3)


def _draw_quantiles(ax: Axes, misfit: Misfit, censored: Floats | None) -> None:
    order, count = np.argsort(misfit.values), len(misfit.values)
    ranks = np.arange(1, count + 1)
    expected = special.ndtri((ranks - 0.375) / (count + 0.25))
    # The k-th smallest of N uniform values is Beta(k, N + 1 - k). The ends need every rank, and the middle few.
    from_end = np.rint(np.geomspace(1, count, 60)).astype(int)
    few = np.unique([from_end, count + 1 - from_end])
    low, high = (special.ndtri(special.betaincinv(few, count + 1 - few, tail)) for tail in (0.025, 0.975))
    scale = misfit.scale or 0.0
    name = "95% range of each point, if the model is right"
    ax.fill_between(expected[few - 1], scale * low, scale * high, color=SKY, alpha=0.3, linewidth=0, label=name)
    ax.plot(expected[[0, -1]], scale * expected[[0, -1]], color=GREY, linewidth=0.8, zorder=1)
    draw_rows(ax, expected, misfit.values[order], None if censored is None else censored[order])
    label(ax, x="normal quantile")
