"""``plot.fit``: the data with the fitted curve, or with the fitted distribution where there is no x."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from scipy.ndimage import median_filter

from likelab.comparisons.checks.statistics import is_series
from likelab.comparisons.plot.bands import CURVE, CURVE_POINTS, NEW, Bands, curves, grid_over
from likelab.comparisons.plot.distributions import is_discrete, observed_survival, probabilities, simulated_quantiles
from likelab.comparisons.plot.drawing.canvas import keyed, sheet_for, whole_ticks
from likelab.comparisons.plot.drawing.lettering import label, name_rows, percent
from likelab.comparisons.plot.drawing.marks import (
    CROWD,
    MOST_BINS,
    along_predictor,
    bin_edges,
    bulk,
    draw_histogram,
    draw_rows,
)
from likelab.comparisons.plot.drawing.palette import BLUE, SKY, Look, ink, series_look, wash
from likelab.comparisons.plot.subjects import fit_of, joined, status_note
from likelab.comparisons.plot.views import MOST_GROUPS, View, views_of
from likelab.models.arrays import Floats
from likelab.models.errors import ModelError
from likelab.models.limits import confidence

NO_MEAN = "The model has no mean to draw."


def fit(
    fit: Any,
    *,
    level: float = 0.95,
    x: Any = None,
    covariance: str | None = None,
    part: str | None = None,
    ax: Axes | None = None,
    figure: FigureBase | None = None,
) -> Any:
    """The data and the fitted model, with a panel for each response and each part of a joint fit.

    With one predictor: the curve of each group, its band, and the band of a new observation, all from ``lk.predict``.
    With several: observed against fitted values. With none: a histogram and the density, or for censored rows the
    survival curve. Complex data lie in their plane. A comparison gets only the bands that it has found to cover.

    Parameters
    ----------
    fit
        The result of ``lk.fit``, or a comparison of it.
    level
        The confidence level of both bands.
    x
        Where to draw the curve, if not just across the data.
    covariance
        As in ``lk.predict``. A named covariance gives a symmetric band, which is quicker than a profile band.
    part
        The one part or response to draw.
    ax, figure
        One Axes, for a single panel; or an empty Figure or SubFigure. By default a new pyplot figure is made.

    Returns
    -------
    Axes or Figure
        The figure if ``figure`` was given or there are several panels. Otherwise the Axes.

    Raises
    ------
    ModelError
        If ``x`` is given for a fit that has no predictor, or several; or ``ax`` is given for several panels.
    DataError
        If ``x`` cannot be read as the fitted one was.

    Examples
    --------
    >>> fit = lk.fit(lk.Polynomial(1), data=lk.datasets.olympics(), x="year", y="seconds")
    >>> lk.plot.fit(fit, x=np.linspace(1896, 2032)).get_xlabel()
    'year'
    """
    views, level = views_of(fit, part), confidence(level)
    counts = [len(view.panel.predictors) for view in views if not view.panel.measured]
    if x is not None and 1 not in counts:
        raise ModelError(f"x= places a curve, which needs a fit with one predictor; this has {max(counts, default=0)}.")
    # Both parts of complex data go on one panel, unless just one was asked for.
    wholes = [[other for other in views if other.panel.design is view.panel.design] for view in views]
    panels = [own if view.panel.design.is_complex else [view] for view, own in zip(views, wholes, strict=True)]
    panels = [own for view, own in zip(views, panels, strict=True) if own[0] is view]

    # Everything that can be refused is computed before a figure is made.
    bands = [Bands.of(own[0], level, covariance) for own in panels]
    tables: dict[str | None, Any] = {}
    for (view, *_), own in zip(panels, bands, strict=True):
        if _has_curves(view) and view.panel.part not in tables:
            has_mean = x is not None or not np.isnan(view.means).all()
            tables[view.panel.part] = curves(view, x, own) if has_mean else None

    titles = [own[0].panel.part or "" for own in panels]
    sheet = sheet_for(titles, ax, figure, alone=len(panels) == 1, height=3.6 if len(panels) == 1 else 2.8)
    notes = [
        _draw(panel, own, own_bands, tables.get(own[0].panel.part))
        for panel, own, own_bands in zip(sheet.axes, panels, bands, strict=True)
    ]
    return sheet.finish(joined(status_note(fit_of(fit)), *dict.fromkeys(notes)))


def _has_curves(view: View) -> bool:
    return len(view.panel.predictors) == 1 and len(view.groups) <= MOST_GROUPS


def _draw(ax: Axes, views: list[View], bands: Bands, tables: list[list[pd.DataFrame]] | None) -> str:
    view = views[0]
    panel = view.panel
    if panel.measured:
        return _draw_measurements(ax, view)
    if len(views) == 2:
        return _draw_complex_plane(ax, view, views[1], tables)
    if _has_curves(view):
        return _draw_curves(ax, view, tables, bands)
    if panel.columns:
        return _draw_against_fitted(ax, view)
    if panel.design.has_errors or panel.design.responses or (panel.part is None and is_series(view.fit.problem)):
        return _draw_by_row(ax, view, bands)
    return _draw_distribution(ax, view)


def _looks(view: View) -> list[Look | None]:
    groups = view.groups
    return [series_look(k, group.name) for k, group in enumerate(groups)] if groups[0].labels else [None]


def _draw_groups(ax: Axes, view: View, x: Any) -> None:
    """The rows, in their group's colour if there are few enough groups."""
    if len(groups := view.groups) > MOST_GROUPS:
        return draw_rows(ax, x, view.rows, "data")
    for group, look in zip(groups, _looks(view), strict=True):
        draw_rows(ax, x[group.members], view.rows.take(group.members), None if look else "data", look)
        if look:
            keyed(ax.plot([], [], linewidth=1.8 * _has_curves(view), **look.style)[0], group.name)


def _draw_curves(ax: Axes, view: View, tables: list[list[pd.DataFrame]] | None, bands: Bands) -> str:
    panel = view.panel
    (column,) = panel.predictors.values()
    _draw_groups(ax, view, along_predictor(ax, panel, column))
    label(ax, y=panel.y_name)
    if tables is None:
        return NO_MEAN if panel.factors else _draw_median(ax, view, column, bands.level)
    # A new observation of a yes or no is either, which is not worth a band.
    is_binary = np.isin(view.y, (0, 1)).all() and is_discrete(view)
    for own, look in zip(tables, _looks(view), strict=True):
        table = own[panel.response].drop(columns=NEW if is_binary or look else [], errors="ignore")
        _draw_bands(ax, along_predictor(ax, panel, table.index.to_numpy()), table, bands, look)
    if is_binary:
        ax.set_yticks(np.linspace(0, 1, 5))
    if view.fit.status != "ok":
        _keep_to(ax, np.concatenate([view.y, *(own[panel.response]["mean"] for own in tables)]))
    return joined(bands.note, "The curve is the mean before truncation." * (panel.design.window is not None))


def _draw_median(ax: Axes, view: View, column: Floats, level: float) -> str:
    """For a model with no mean, such as a line with Cauchy noise."""
    design, grid = view.panel.design, grid_over(column, CURVE_POINTS)
    try:
        ends = simulated_quantiles(view, design.new_predictors(grid), [(1 - level) / 2, 0.5, (1 + level) / 2])
    except ModelError:
        return NO_MEAN
    x, (low, middle, high) = along_predictor(ax, view.panel, grid), median_filter(ends, (1, 9), mode="nearest")
    ax.plot(x, middle, color=BLUE, linewidth=1.8, label="fitted median", zorder=3)
    ax.fill_between(x, low, high, color=SKY, alpha=0.22, linewidth=0, label=f"central {percent(level)}, as fitted")
    return ""


def _draw_bands(ax: Axes, x: Any, table: pd.DataFrame, bands: Bands, look: Look | None = None) -> None:
    def band(columns: list[str], subject: str, **style: Any) -> None:
        ends = table.reindex(columns=columns).to_numpy().T
        if np.isfinite(ends).all(axis=0).any():
            name = f"{percent(bands.level)} {bands.kind} of {subject}"
            ax.fill_between(x, *ends, label=name, linewidth=0, rasterized=len(table) > CROWD, **style)

    colour = look.colour if look else BLUE
    ax.plot(x, table["mean"].to_numpy(), color=colour, linewidth=1.8, label=None if look else "fit", zorder=3)
    band(CURVE, "each curve" if look else "the curve", color=colour, alpha=0.2 if look else 0.3, zorder=1.5)
    band(NEW, "a new observation", color=SKY, alpha=0.22, zorder=1)


def _keep_to(ax: Axes, values: Floats) -> None:
    """A failed fit's band can be so wide that it would flatten the data."""
    low, high = values[np.isfinite(values)].min(), values[np.isfinite(values)].max()
    if high > low:
        bottom, top = ax.get_ylim()
        ax.set_ylim(max(bottom, 2 * low - high), min(top, 2 * high - low))


def _draw_complex_plane(ax: Axes, real: View, imaginary: View, tables: list[list[pd.DataFrame]] | None) -> str:
    ringed = np.isin(real.panel.observations, real.outliers) | np.isin(imaginary.panel.observations, real.outliers)
    rows = imaginary.rows._replace(xerr=real.rows.yerr, outliers=ringed)
    if tables is None:
        draw_rows(ax, real.y, rows, "data")
        ax.plot(real.means, imaginary.means, "+", color=BLUE, label="fit", zorder=3)
    for own, group, look in zip(tables or (), real.groups, _looks(real), strict=False):
        draw_rows(ax, real.y[group.members], rows.take(group.members), None if look else "data", look)
        line = ax.plot(own[0]["mean"], own[1]["mean"], color=look.colour if look else BLUE, linewidth=1.8, zorder=3)
        keyed(line[0], group.name or "fit")
    label(ax, real.panel.y_name, imaginary.panel.y_name)
    ax.set_aspect("equal", adjustable="box")
    return ""


def _draw_measurements(ax: Axes, view: View) -> str:
    """Each outside measurement's distance from the fit, since their units differ."""
    fitted, places = view.fit.fitted, np.arange(len(view.y))
    pulls = fitted.objective.residuals(fitted.solution.z)[0, view.panel.observations]
    ax.axvline(0, color=BLUE, linewidth=1.8, label="fit")
    ax.hlines(places, pulls - 1, pulls + 1, color=ink(ax), linewidth=0.8)
    ax.plot(pulls, places, "o", color=ink(ax), markersize=4.5)
    ax.set_xlim(np.array([-1, 1]) * max(np.nan_to_num(np.abs(pulls)).max() + 1.3, 3))
    name_rows(ax, [] if view.panel.design.labels is None else view.panel.design.labels)
    label(ax, x="(measured − fitted) / error")
    return ""


def _draw_against_fitted(ax: Axes, view: View) -> str:
    means, name = view.means, view.panel.y_name
    has_mean = np.isfinite(means).any()
    _draw_groups(ax, view, means if has_mean else np.arange(len(means)))
    label(ax, f"fitted {name}" if has_mean else "row", name)
    if not has_mean:
        return NO_MEAN
    ends = [means[np.isfinite(means)].min(), means[np.isfinite(means)].max()]
    ax.plot(
        ends, ends, color=ink(ax) if view.panel.factors else BLUE, linewidth=1.5, label="observed = fitted", zorder=3
    )
    return ""


def _draw_by_row(ax: Axes, view: View, bands: Bands) -> str:
    rows: Floats = np.arange(len(view.y), dtype=float)
    draw_rows(ax, rows, view.rows, "data")
    label(ax, "row", view.panel.y_name)
    whole_ticks(ax)
    if np.isnan(view.means).all():
        return NO_MEAN
    table = bands.at(view, None)[view.panel.response].drop(columns=NEW, errors="ignore")
    if len(table) == 1:
        rows, table = np.array([-0.5, len(rows) - 0.5]), table.iloc[[0, 0]]
    _draw_bands(ax, rows, table, bands)
    return bands.note


def _draw_distribution(ax: Axes, view: View) -> str:
    rows, design, discrete = view.rows, view.panel.design, is_discrete(view)
    if np.isfinite(view.means).all() and np.ptp(view.means) > 1e-9 * np.abs(rows.y).max():
        return _draw_against_fitted(ax, view)
    window = None if design.window is None else (design.window[0].min(), design.window[1].max())
    # Rows that were seen in different windows make no one histogram.
    incomplete = rows.side is not None or (
        design.window is not None and bool(np.ptp(np.arctan(design.window), 1).any())
    )
    y = rows.y if rows.counts is None else rows.y[rows.counts > 0]
    y = y if rows.upper is None else np.append(y, rows.upper)
    edges = _whole_edges(bulk(y)) if discrete else bin_edges(y if incomplete else bulk(y))
    margin = 0.0 if discrete or incomplete else (0.1 + 2 / len(y)) * np.ptp(edges)
    low, high = window or (-np.inf, np.inf)
    grid = np.linspace(max(edges[0] - margin, low), min(edges[-1] + margin, high), CURVE_POINTS)
    grid = np.unique(np.clip(np.rint(grid), y.min(), None)) if discrete else grid
    try:
        heights = probabilities(view, grid, incomplete, window)
    except ModelError:
        # The model holds a column of its own, so the rows share no distribution.
        return _draw_against_fitted(ax, view)
    if incomplete:
        sides = np.zeros(len(rows.y)) if rows.side is None else rows.side
        values, above = observed_survival(rows.y, sides, rows.upper, rows.counts, design.window)
        allowed = " and ".join(["censoring"] * (rows.side is not None) + ["truncation"] * (window is not None))
        ax.step(values, above, where="post", color=ink(ax), label=f"data, allowing for {allowed}")
        ax.plot(grid, heights, color=BLUE, linewidth=1.8, label="fit", drawstyle="steps-post" if discrete else None)
        ax.set(yticks=np.linspace(0, 1, 6), ylim=(0, 1.02))
        label(ax, design.y_name, "share above")
        return ""
    bars = draw_histogram(ax, rows.y, edges, rows.counts, fill=True, color=wash(ax), label="data")
    marker = "o" if discrete and len(grid) <= MOST_BINS else None
    ax.plot(grid, heights, color=BLUE, linewidth=0 if marker else 1.8, marker=marker, label="fit")
    # A density with a pole would flatten the histogram.
    ax.set_ylim(0, min(ax.get_ylim()[1], 3 * bars.get_data().values.max()))
    label(ax, design.y_name, "probability" if discrete else "density")
    if discrete:
        whole_ticks(ax)
    beyond = int(((y < edges[0]) | (y > edges[-1])).sum())
    return f"Not shown: {beyond:,} far out, of {len(y):,} rows from {y.min():.4g} to {y.max():.4g}." if beyond else ""


def _whole_edges(y: Floats) -> Floats:
    """Bins that each hold the same number of whole values."""
    width = 1 if np.ptp(y) < 30 else np.ceil(np.diff(bin_edges(y))[0])
    return y.min() - 0.5 + width * np.arange(np.ptp(y) // width + 2)
