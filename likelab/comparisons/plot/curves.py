"""``plot.fit``: the data with the fitted curve, or with the fitted distribution where there is no x."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.ndimage import median_filter

from likelab.comparisons.plot.canvas import finish, one_panel, whole_ticks
from likelab.comparisons.plot.distributions import is_discrete, observed_survival, probabilities, simulated_quantiles
from likelab.comparisons.plot.lettering import label, percent
from likelab.comparisons.plot.marks import CROWD, MOST_BINS, along_predictor, bin_edges, bulk, draw_histogram, draw_rows
from likelab.comparisons.plot.palette import BLUE, SKY, ink, wash
from likelab.comparisons.plot.subjects import fit_of, joined, status_note
from likelab.inference.prediction.bands import predict
from likelab.inference.prediction.mean_curve import MeanCurve
from likelab.inference.results import Fit
from likelab.models.arrays import Floats, quietly
from likelab.models.design import Design
from likelab.models.errors import ModelError
from likelab.models.limits import confidence

CURVE_POINTS = 256
NO_MAXIMUM = ("unbounded", "not-converged")
NO_MEAN = "The model has no mean to draw."


def fit(fit: Fit, *, level: float = 0.95, x: Any = None, covariance: str | None = None, ax: Axes | None = None) -> Axes:
    """The data and the fitted model, on one panel.

    With one predictor: the curve, its band, and the band of a new observation, all from ``lk.predict``. With several:
    observed against fitted values. With none: a histogram and the density, or for censored rows the survival curve.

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
    ax
        The Axes to draw on. By default a new pyplot figure is made.

    Returns
    -------
    Axes
        The panel.

    Raises
    ------
    ModelError
        If ``x`` is given for a fit that has no predictor, or several.
    DataError
        If ``x`` cannot be read as the fitted one was.

    Examples
    --------
    >>> fit = lk.fit(lk.Polynomial(1), data=lk.datasets.olympics(), x="year", y="seconds")
    >>> lk.plot.fit(fit, x=np.linspace(1896, 2032)).get_xlabel()
    'year'
    """
    fit, level = fit_of(fit), confidence(level)
    design = fit.problem.design
    if x is not None and len(design.columns) != 1:
        raise ModelError(f"x= places a curve, which needs a fit with one predictor; this has {len(design.columns)}.")
    if len(design.columns) == 1:
        table = _predictions(fit, x, level, covariance)
        note = _draw_curve(ax := one_panel(ax), fit, table, level)
    elif design.columns:
        note = _draw_against_fitted(ax := one_panel(ax), fit)
    elif design.yerr is not None:
        note = _draw_weighted_mean(ax := one_panel(ax), fit, level, covariance)
    else:
        note = _draw_distribution(ax := one_panel(ax), fit)
    return finish(ax, joined(status_note(fit), note))


def _predictions(fit: Fit, x: Any, level: float, covariance: str | None) -> pd.DataFrame | None:
    """The predictions, in the order of the predictor. None if the model has no mean."""

    def table_at(points: Any) -> pd.DataFrame:
        if fit.status not in NO_MAXIMUM:
            return predict(fit, points, level=level, covariance=covariance).sort_index()
        # A band is measured from a maximum. Naming a covariance saves the search for one that would be dropped.
        return predict(fit, points, covariance="hessian").sort_index()[["mean"]]

    (column,) = fit.problem.design.columns.values()
    if x is not None:
        return table_at(x)
    if np.isnan(fit.residuals).all():
        return None
    try:
        table = table_at(_grid_over(column, CURVE_POINTS))
    except ModelError:
        # One row's mean depends on the others, so the curve exists only at the fitted rows.
        return table_at(None)
    if not fit.model.returns_mean and "obs_lower" in table:
        # These ends are simulated at each point afresh, and would look ragged.
        table[["obs_lower", "obs_upper"]] = median_filter(table[["obs_lower", "obs_upper"]], (9, 1), mode="nearest")
    return table if fit.n < CURVE_POINTS or fit.problem.basis else _refined(fit, table, _grid_over(column, CROWD))


def _grid_over(column: Floats, count: int) -> Floats:
    """Even steps, and more where the data crowd, as doses and concentrations do near 0."""
    even = np.linspace(column.min(), column.max(), count - count // 4)
    return np.union1d(even, np.quantile(column, np.linspace(0, 1, count // 4)))


@quietly
def _refined(fit: Fit, table: pd.DataFrame, grid: Floats) -> pd.DataFrame:
    """Many rows can show a narrow peak. The mean is cheap to take finely, and the bands keep their distance from it."""
    mean = MeanCurve(fit.fitted).at(fit.problem.design.new_predictors(grid))[0]
    return pd.DataFrame({end: mean + np.interp(grid, table.index, table[end] - table["mean"]) for end in table}, grid)


def _draw_curve(ax: Axes, fit: Fit, table: pd.DataFrame | None, level: float) -> str:
    design = fit.problem.design
    (column,) = design.columns.values()
    draw_rows(ax, along_predictor(ax, design, column), fit.y, design.censored, _error_bars(fit), "data")
    label(ax, y=design.y_name)
    if table is None:
        return _draw_median(ax, fit, column, level)
    # A new observation of a yes or no is either, which is not worth a band.
    is_binary = np.isin(fit.y, (0, 1)).all() and is_discrete(fit)
    _draw_bands(ax, along_predictor(ax, design, table.index.to_numpy()), table, level, with_new=not is_binary)
    if is_binary:
        ax.set_yticks(np.linspace(0, 1, 5))
    if fit.status != "ok":
        _keep_to(ax, np.append(fit.y, table["mean"]))
    return ""


def _draw_median(ax: Axes, fit: Fit, column: Floats, level: float) -> str:
    """For a model with no mean, such as a line with Cauchy noise."""
    design, grid = fit.problem.design, _grid_over(column, CURVE_POINTS)
    try:
        ends = simulated_quantiles(fit, design.new_predictors(grid), [(1 - level) / 2, 0.5, (1 + level) / 2])
    except ModelError:
        return NO_MEAN
    x, (low, middle, high) = along_predictor(ax, design, grid), median_filter(ends, (1, 9), mode="nearest")
    ax.plot(x, middle, color=BLUE, linewidth=1.8, label="fitted median", zorder=3)
    ax.fill_between(x, low, high, color=SKY, alpha=0.22, linewidth=0, label=f"central {percent(level)}, as fitted")
    return ""


def _error_bars(fit: Fit) -> Floats | None:
    design = fit.problem.design
    if design.yerr is None or not design.rescale:
        return design.yerr
    return design.yerr * (fit.estimate.iloc[-1] if fit.problem.has_noise else fit.problem.fixed_noise)


def _draw_bands(ax: Axes, x: Any, table: pd.DataFrame, level: float, with_new: bool) -> None:
    def band(columns: list[str], subject: str, **look: Any) -> None:
        ends = table.reindex(columns=columns).to_numpy().T
        if np.isfinite(ends).all(axis=0).any():
            name = f"{percent(level)} band of {subject}"
            ax.fill_between(x, *ends, label=name, linewidth=0, rasterized=len(table) > CROWD, **look)

    ax.plot(x, table["mean"].to_numpy(), color=BLUE, linewidth=1.8, label="fit", zorder=3)
    band(["lower", "upper"], "the curve", color=BLUE, alpha=0.3, zorder=1.5)
    if with_new:
        band(["obs_lower", "obs_upper"], "a new observation", color=SKY, alpha=0.22, zorder=1)


def _keep_to(ax: Axes, values: Floats) -> None:
    """A failed fit's band can be so wide that it would flatten the data."""
    low, high = values[np.isfinite(values)].min(), values[np.isfinite(values)].max()
    if high > low:
        bottom, top = ax.get_ylim()
        ax.set_ylim(max(bottom, 2 * low - high), min(top, 2 * high - low))


def _draw_against_fitted(ax: Axes, fit: Fit) -> str:
    design, means = fit.problem.design, fit.y - fit.residuals
    has_mean = np.isfinite(means).any()
    draw_rows(ax, means if has_mean else np.arange(fit.n), fit.y, design.censored, _error_bars(fit), "data")
    label(ax, f"fitted {design.y_name}" if has_mean else "row", design.y_name)
    if not has_mean:
        return NO_MEAN
    ends = [means[np.isfinite(means)].min(), means[np.isfinite(means)].max()]
    ax.plot(ends, ends, color=BLUE, linewidth=1.8, label="observed = fitted", zorder=3)
    return ""


def _draw_weighted_mean(ax: Axes, fit: Fit, level: float, covariance: str | None) -> str:
    design, table = fit.problem.design, predict(fit, level=level, covariance=covariance)
    rows: Floats = np.arange(fit.n, dtype=float)
    draw_rows(ax, rows, fit.y, design.censored, _error_bars(fit), "data")
    if len(table) == 1:
        rows, table = np.array([-0.5, fit.n - 0.5]), table.iloc[[0, 0]]
    _draw_bands(ax, rows, table, level, with_new=False)
    label(ax, "row", design.y_name)
    whole_ticks(ax)
    return ""


def _draw_distribution(ax: Axes, fit: Fit) -> str:
    y, design, discrete = fit.y, fit.problem.design, is_discrete(fit)
    means = y - fit.residuals
    edges = _whole_edges(bulk(y)) if discrete else bin_edges(y if design.censored is not None else bulk(y))
    margin = 0.0 if discrete or design.censored is not None else (0.1 + 2 / fit.n) * np.ptp(edges)
    grid = np.linspace(edges[0] - margin, edges[-1] + margin, CURVE_POINTS)
    grid = np.unique(np.clip(np.rint(grid), y.min(), None)) if discrete else grid
    try:
        heights = probabilities(fit, Design(len(grid)), grid, side=int(design.censored is not None))
    except ModelError:
        # The model holds a column of its own, so the rows share no distribution.
        return _draw_against_fitted(ax, fit)
    if np.isfinite(means).all() and np.ptp(means) > 1e-9 * np.abs(y).max():
        return _draw_against_fitted(ax, fit)
    if design.censored is not None:
        values, above = observed_survival(y, design.censored)
        ax.step(values, above, where="post", color=ink(ax), label="data, allowing for censoring")
        ax.plot(grid, heights, color=BLUE, linewidth=1.8, label="fit", drawstyle="steps-post" if discrete else None)
        ax.set(yticks=np.linspace(0, 1, 6), ylim=(0, 1.02))
        label(ax, design.y_name, "share above")
        return ""
    bars = draw_histogram(ax, y, edges, fill=True, color=wash(ax), label="data")
    marker = "o" if discrete and len(grid) <= MOST_BINS else None
    ax.plot(grid, heights, color=BLUE, linewidth=0 if marker else 1.8, marker=marker, label="fit")
    # A density with a pole would flatten the histogram.
    ax.set_ylim(0, min(ax.get_ylim()[1], 3 * bars.get_data().values.max()))
    label(ax, design.y_name, "probability" if discrete else "density")
    if discrete:
        whole_ticks(ax)
    beyond = int(((y < edges[0]) | (y > edges[-1])).sum())
    return f"Not shown: {beyond:,} far out, of {fit.n:,} rows from {y.min():.4g} to {y.max():.4g}." if beyond else ""


def _whole_edges(y: Floats) -> Floats:
    """Bins that each hold the same number of whole values."""
    width = 1 if np.ptp(y) < 30 else np.ceil(np.diff(bin_edges(y))[0])
    return y.min() - 0.5 + width * np.arange(np.ptp(y) // width + 2)
