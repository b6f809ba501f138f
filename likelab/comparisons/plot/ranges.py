"""``plot.intervals``: each method's interval for each parameter and quantity, side by side."""

import contextlib
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from likelab.comparisons.arguments import listed
from likelab.comparisons.plot.drawing.canvas import sheet_for
from likelab.comparisons.plot.drawing.lettering import label, name_rows, percent
from likelab.comparisons.plot.drawing.palette import GREY, METHODS, Look, method_look
from likelab.comparisons.plot.subjects import Names, chosen, fit_of, status_note
from likelab.inference import uncertainty
from likelab.inference.display import number
from likelab.inference.results import Fit
from likelab.models.arrays import Floats, quietly
from likelab.models.errors import ModelError

# Past this many rows, a panel for each would not fit a page.
MOST_APART = 12


class Ranges(NamedTuple):
    estimate: pd.Series
    ends: dict[str, pd.DataFrame]
    """By method: ``lower`` and ``upper`` for the rows that it gives."""
    fit: Fit | None = None
    level: float | None = None


def intervals(
    source: Any,
    names: Names = None,
    *,
    level: float | None = None,
    methods: Names = None,
    ax: Axes | None = None,
    figure: FigureBase | None = None,
) -> Any:
    """The intervals of a fit, by several methods: a panel for each name.

    An arrow is an end that does not exist, and a question mark one that could not be computed. On ``ax``, or past
    twelve names, the names share one panel, each scaled by its own intervals. For a comparison, the last interval is
    the one to quote.

    Parameters
    ----------
    source
        A fit, a comparison, or a table from ``lk.intervals``.
    names
        One name or several. An array's name stands for all its elements.
    level
        For a fit, the confidence level; by default 0.95.
    methods
        For a fit, methods of ``lk.intervals``; by default Wald, profile and the fit's default.
    ax, figure
        One Axes, for a single panel; or an empty Figure or SubFigure. By default a new pyplot figure is made.

    Returns
    -------
    Figure or Axes
        The Axes if ``ax`` was given or one panel was asked for, and otherwise the figure.

    Raises
    ------
    ModelError
        If ``source`` is none of those, or a name or a method is unknown.

    Examples
    --------
    >>> fit = lk.fit(lk.Polynomial(1), data=lk.datasets.olympics(), x="year", y="seconds")
    >>> ax = lk.plot.intervals(fit, "sigma", methods=["wald", "exact"])
    """
    ranges = _ranges_of(source, level, methods)
    rows, _ = chosen(names, list(ranges.estimate.index), len(ranges.estimate))
    if len(rows) > (MOST_APART if ax is None else 1):
        height = 0.6 + len(rows) * (0.08 + 0.07 * len(ranges.ends))
        sheet = sheet_for([""], ax, figure, height=height)
        _draw_together(sheet.axes[0], ranges, rows)
        label(sheet.axes[0], x="distance from the value at the left, in units of its ±")
    else:
        height = 0.85 + 0.2 * len(ranges.ends)
        sheet = sheet_for(rows, ax, figure, alone=isinstance(names, str) and len(rows) == 1, height=height)
        for panel, name in zip(sheet.axes, rows, strict=True):
            _draw_apart(panel, ranges, name)
    return sheet.finish(status_note(ranges.fit), f"{percent(ranges.level)} intervals" if ranges.level else None)


def _ranges_of(source: Any, level: float | None, methods: Names) -> Ranges:
    if isinstance(source, Fit):
        return _computed(source, 0.95 if level is None else level, methods)
    table = source if isinstance(source, pd.DataFrame) else getattr(source, "intervals", None)
    if not isinstance(table, pd.DataFrame) or not {"lower", "upper"} <= set(table.columns.get_level_values(-1)):
        raise ModelError(
            f"plot.intervals takes a fit, a comparison, or a table from lk.intervals, not {type(source).__name__}."
        )
    if level is not None:
        raise ModelError("These intervals are computed already, so level= cannot change them. Give the fit itself.")
    fit, table = None if table is source else fit_of(source), table.rename(index=str)
    if table.columns.nlevels == 1:
        estimate, ends = table.get("estimate", pd.Series(np.nan, table.index)), _by_method(table)
    else:
        values = pd.Series(fit.fitted.values[0], fit.problem.names) if fit else pd.Series(dtype=float)
        estimate = values.reindex(table.index)
        # Only a Wald interval is tried for every row. Another method's NaN is a row that it was not used for.
        ends = {m: table[m] if m == "wald" else table[m].dropna(how="all") for m in table.columns.unique(0)}
        if getattr(source, "best", None) is not None:
            ends["best"] = source.best
    shown = chosen(methods, list(ends))[0]
    return Ranges(estimate, {method: ends[method] for method in shown}, fit, getattr(source, "level", None))


def _by_method(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {str(method): part for method, part in table.groupby("method")} if "method" in table else {"": table}


def _computed(fit: Fit, level: float, methods: Names) -> Ranges:
    ends: dict[str, pd.DataFrame] = {}
    for method in ("wald", "profile", "auto") if methods is None else listed(methods):
        # Of the usual three, one that this fit rules out is just not drawn.
        with contextlib.suppress(*[ModelError] if methods is None and method == "profile" else []):
            table = uncertainty.intervals(fit, level=level, method=method)
            for name, part in _by_method(table).items():
                ends[name] = ends[name].combine_first(part) if name in ends else part
    if not ends:
        raise ModelError("methods must name at least one method of lk.intervals.")
    ordered = {method: ends[method] for method in (*METHODS, *ends) if method in ends}
    return Ranges(table["estimate"], ordered, fit, level)


def _ends_of(ranges: Ranges, name: str) -> dict[str, Floats]:
    return {
        method: table.loc[name, ["lower", "upper"]].to_numpy(float)
        for method, table in ranges.ends.items()
        if name in table.index
    }


def _limits(values: Floats) -> tuple[float, float]:
    """Room for the finite values, and more on a side where an arrow must point."""
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    width = high - low or abs(high) or 1.0
    return low - width * (0.5 if -np.inf in values else 0.08), high + width * (0.5 if np.inf in values else 0.08)


def _draw_bar(ax: Axes, height: float, ends: Floats, centre: float, limits: tuple[float, float], look: Look) -> None:
    """One interval. An end that is NaN has no place, so the bar stops at the estimate on that side."""
    middle, inset = sum(limits) / 2, 0.03 * (limits[1] - limits[0])
    places = np.clip(np.where(np.isnan(ends), centre, ends), limits[0] + inset, limits[1] - inset)
    if np.isnan(ends).all():
        ax.plot([], [], linewidth=1.8, **look.style)
        text = ax.text(middle, height, "no interval", color=look.colour, ha="center", va="center")
        text.set(fontsize="x-small", bbox={"color": ax.get_facecolor(), "pad": 0})
        return
    ax.plot(places, [height, height], linewidth=1.8, markevery=list(np.isfinite(ends)), **look.style)
    for end, place, arrow in zip(ends, np.nan_to_num(places, nan=middle), "<>", strict=True):
        if np.isinf(end):
            ax.plot(place, height, marker=arrow, color=look.colour, markersize=7)
        elif np.isnan(end):
            side = "right" if arrow == "<" else "left"
            ax.text(place, height, " ? ", color=look.colour, ha=side, va="center", fontsize="small")


def _draw_apart(ax: Axes, ranges: Ranges, name: str) -> None:
    estimate, ends, methods = ranges.estimate[name], _ends_of(ranges, name), list(ranges.ends)
    limits = _limits(np.concatenate([[estimate], *ends.values()]))
    ax.axvline(
        estimate if np.isfinite(estimate) else np.nan, color=GREY, linewidth=0.9, linestyle="--", label="estimate"
    )
    for method, pair in ends.items():
        _draw_bar(ax, methods.index(method), pair, estimate, limits, method_look(method))
    ax.set(xlim=limits, ylim=(len(methods) - 0.4, -0.6), yticks=[])
    ax.spines["left"].set_visible(False)


@quietly
def _draw_together(ax: Axes, ranges: Ranges, rows: list[str]) -> None:
    methods, bars, texts = list(ranges.ends), [], []
    for row, name in enumerate(rows):
        ends, estimate = _ends_of(ranges, name), ranges.estimate[name]
        finite = np.array([end for pair in ends.values() for end in pair if np.isfinite(end)])
        centre = estimate if np.isfinite(estimate) else finite.sum() / max(len(finite), 1)
        typical = np.median(np.abs(finite - centre)) if len(finite) else 0.0
        unit = float(f"{typical:.2g}") or 1.0
        texts.append(f"{name}: {number(centre, unit * 100, digits=3)} ± {unit:g}" if len(finite) else name)
        for method, pair in ends.items():
            offset = 0.75 * ((methods.index(method) + 0.5) / len(methods) - 0.5)
            bars.append((row + offset, (pair - centre) / unit, method))
    limits = _limits(np.concatenate([[0.0], *(pair for _, pair, _ in bars)]))
    ax.axvline(0, color=GREY, linewidth=0.9, linestyle="--")
    for height, pair, method in bars:
        _draw_bar(ax, height, pair, 0.0, limits, method_look(method))
    ax.set_xlim(limits)
    name_rows(ax, texts)
