"""The marks that several plots share: rows of data, histograms, and a predictor as an axis."""

from typing import Any

import matplotlib.dates as mdates
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from likelab.comparisons.plot.lettering import label
from likelab.comparisons.plot.palette import GREY, ORANGE, ink
from likelab.models.arrays import Floats
from likelab.models.design import Design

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


def draw_rows(
    ax: Axes, x: Any, y: Floats, censored: Floats | None = None, yerr: Floats | None = None, name: str | None = None
) -> None:
    sides, style = np.zeros(len(y)) if censored is None else censored, _dots(ax, len(y))
    seen = sides == 0
    if yerr is not None and len(y) <= CROWD:
        ax.vlines(x[seen], (y - yerr)[seen], (y + yerr)[seen], color=ink(ax), linewidth=0.8, alpha=style["alpha"])
    elif yerr is not None:
        name = f"{name} (too many for error bars)"
    ax.plot(x[seen], y[seen], marker="o", color=ink(ax) if len(y) <= CROWD else GREY, label=name, zorder=2, **style)
    for side, (marker, meaning) in CENSORED.items():
        if (rows := sides == side).any():
            larger = style | {"markersize": 1.5 * style["markersize"]}
            ax.plot(x[rows], y[rows], marker=marker, color=ORANGE, label=meaning, zorder=2, **larger)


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


def draw_histogram(ax: Axes, values: Floats, edges: Floats, **style: Any) -> Any:
    """Scaled as a density of all the values, including any beyond the edges."""
    heights = np.histogram(values[np.isfinite(values)], edges)[0] / (len(values) * np.diff(edges))
    return ax.stairs(heights, edges, **style)


def along_predictor(ax: Axes, design: Design, values: Floats) -> Any:
    """Label the x axis with the sole predictor. Returns ``values`` as they belong on it: dates, if they were."""
    (name,) = design.columns
    label(ax, x=name)
    if name not in design.origins:
        return values
    locator = mdates.AutoDateLocator(minticks=3, maxticks=7)
    ax.xaxis.set(major_locator=locator, major_formatter=mdates.ConciseDateFormatter(locator))
    return (design.origins[name] + pd.to_timedelta(values, unit="D")).tz_localize(None).to_numpy()
