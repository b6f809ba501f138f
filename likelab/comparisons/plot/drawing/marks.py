"""The marks that several plots share: rows of data, histograms, and a predictor as an axis."""

from typing import Any, NamedTuple

import matplotlib.dates as mdates
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from likelab.comparisons.panels import Panel
from likelab.comparisons.plot.drawing.lettering import label
from likelab.comparisons.plot.drawing.palette import GREY, ORANGE, VERMILION, Look, ink
from likelab.models.arrays import Floats, Ints, Mask
from likelab.models.response import BETWEEN

# Past this many, points are drawn as an image within a vector file, and without error bars.
CROWD = 2_000
MOST_BINS = 60
CENSORED = {1: ("^", "censored: truth is above"), -1: ("v", "censored: truth is below")}


def _dots(ax: Axes, count: int) -> dict[str, Any]:
    """The style of ``count`` points: smaller and fainter as they crowd."""
    inches = ax.bbox.width / ax.figure.dpi
    return {
        "linestyle": "none",
        "markersize": float(np.clip((6 + 2 * inches) / max(count, 1) ** 0.25, 1.2, 4.5)),
        "markeredgewidth": 0,
        "alpha": float(np.clip(12 / max(count, 1) ** 0.4, 0.2, 0.9)),
        "rasterized": count > CROWD,
    }


class Rows(NamedTuple):
    """Heights to draw, with what else is known of each."""

    y: Floats
    side: Floats | None = None
    upper: Floats | None = None
    yerr: Floats | None = None
    xerr: Floats | None = None
    counts: Floats | None = None
    outliers: Mask | None = None

    def take(self, members: Ints | Mask) -> "Rows":
        return Rows._make(None if part is None else part[members] for part in self)


def draw_rows(ax: Axes, x: Any, rows: Rows, name: str | None = None, look: Look | None = None) -> None:
    """``look`` is that of one group among several."""
    if rows.counts is not None:
        x, rows = x[rows.counts > 0], rows.take(rows.counts > 0)
    y, few = rows.y, len(rows.y) <= CROWD
    sides, style = np.zeros(len(y)) if rows.side is None else rows.side, _dots(ax, len(y))
    seen, colour = sides == 0, look.colour if look else ink(ax) if few else GREY
    bars: dict[str, Any] = {"color": colour, "linewidth": 0.8, "alpha": style["alpha"]}
    if rows.yerr is not None and few:
        ax.vlines(x[seen], (y - rows.yerr)[seen], (y + rows.yerr)[seen], **bars)
    elif rows.yerr is not None:
        name = f"{name} (too many for error bars)"
    if rows.xerr is not None and few:
        reach = rows.xerr if x.dtype.kind == "f" else pd.to_timedelta(rows.xerr, unit="D").to_numpy()
        ax.hlines(y, x - reach, x + reach, **bars)
    marker = look.marker if look else "o"
    if rows.counts is not None and few and seen.any():
        areas = np.maximum(120 * rows.counts[seen] / rows.counts.max(), 3)
        name = name and f"{name} (area by count)"
        ax.scatter(x[seen], y[seen], areas, color=colour, marker=marker, alpha=0.7, linewidths=0, label=name, zorder=2)
    elif seen.any():
        ax.plot(x[seen], y[seen], marker=marker, color=colour, label=name, zorder=2, **style)
    for side, (marker, meaning) in CENSORED.items():
        if (own := sides == side).any():
            larger = style | {"markersize": 1.5 * style["markersize"]}
            ax.plot(x[own], y[own], marker=marker, color=colour if look else ORANGE, label=meaning, zorder=2, **larger)
    if (own := sides == BETWEEN).any() and rows.upper is not None:
        look_of_range: dict[str, Any] = bars | {
            "color": colour if look else ORANGE,
            "linewidth": 1.8,
            "rasterized": not few,
        }
        ax.vlines(x[own], y[own], rows.upper[own], label="truth is within", zorder=2, **look_of_range)
    if rows.outliers is not None and rows.outliers.any():
        ring: dict[str, Any] = {"color": VERMILION, "markersize": 10, "markerfacecolor": "none", "markeredgewidth": 1.4}
        ax.plot(x[rows.outliers], y[rows.outliers], "o", label="influential row", zorder=4, **ring)


def bin_edges(values: Floats) -> Floats:
    """Equal bins over the values, as many as the Freedman-Diaconis rule gives, within reason."""
    low, high = float(values.min()), float(values.max())
    if high - low <= 1e-13 * abs(high):
        return low + (abs(low) or 1.0) * np.linspace(-0.11, 0.11, 12)
    width = 2 * np.subtract(*np.quantile(values, [0.75, 0.25])) / len(values) ** (1 / 3)
    count = np.clip((high - low) / width if width else MOST_BINS, np.log2(len(values)) + 1, MOST_BINS)
    return np.linspace(low, high, int(np.ceil(count)) + 1)


def bulk(values: Floats) -> Floats:
    """The finite values, without the few that are so far out that a histogram of them all would be one bar."""
    values = values[np.isfinite(values)]
    if not len(values):
        return values
    low, high = np.quantile(values, [0.02, 0.98], method="nearest")
    if low == high:
        return values
    return values[(values >= 2 * low - high) & (values <= 2 * high - low)]


def draw_histogram(ax: Axes, values: Floats, edges: Floats, counts: Floats | None = None, **style: Any) -> Any:
    """Scaled as a density of all the values, including any beyond the edges."""
    weights, finite = np.ones(len(values)) if counts is None else counts, np.isfinite(values)
    heights = np.histogram(values[finite], edges, weights=weights[finite])[0] / (weights.sum() * np.diff(edges))
    return ax.stairs(heights, edges, **style)


def spans_decades(column: Floats) -> bool:
    """Whether the values, apart from any at 0, cover two decades and are spread more evenly in their logs."""
    values = np.unique(column[column > 0])
    if column.min() < 0 or len(values) < 3 or values[-1] < 100 * values[0]:
        return False
    even = np.linspace(0, 1, len(values))
    in_logs, plain = (np.abs((own - own[0]) / np.ptp(own) - even).mean() for own in (np.log(values), values))
    return bool(in_logs < plain / 2)


def along_predictor(ax: Axes, panel: Panel, values: Floats) -> Any:
    """Make the x axis that of the sole predictor. Returns ``values`` as they belong on it: dates, if they were."""
    ((name, column),), origins = panel.predictors.items(), panel.design.origins
    label(ax, x=name)
    if name in origins:
        locator = mdates.AutoDateLocator(minticks=3, maxticks=7)
        ax.xaxis.set(major_locator=locator, major_formatter=mdates.ConciseDateFormatter(locator))
        return (origins[name] + pd.to_timedelta(values, unit="D")).tz_localize(None).to_numpy()
    if ax.get_xscale() == "linear" and spans_decades(column):
        if min(column.min(), values.min()) > 0:
            ax.set_xscale("log")
        else:
            # A control at 0 stands to the left of the first decade.
            ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(column[column > 0].min())), linscale=0.7)
    return values
