"""``plot.selection``: how far each model falls behind the best, by each criterion."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from likelab.comparisons.plot.drawing.canvas import finish, one_panel
from likelab.comparisons.plot.drawing.lettering import INCHES_A_LETTER, label, name_rows
from likelab.comparisons.plot.drawing.palette import GREY, series_look, wash
from likelab.comparisons.plot.subjects import Names, chosen
from likelab.models.errors import ModelError

CRITERIA = {"aicc": "AICc", "aic": "AIC", "bic": "BIC", "loo": "leave-one-out"}
# Differences up to here are close calls, and are shown on a linear scale; larger ones on a log scale.
CLOSE = 10


def selection(table: pd.DataFrame, criteria: Names = None, *, ax: Axes | None = None) -> Axes:
    """The table of ``lk.select``: each model's ``aicc``, ``aic``, ``bic`` and ``loo`` less the lowest, and its weight.

    A model that has no maximum shows its status in their place.

    Parameters
    ----------
    table
        The result of ``lk.select``.
    criteria
        Some of ``aicc``, ``aic``, ``bic`` and ``loo``; by default all.
    ax
        The Axes to draw on. By default a new pyplot figure is made.

    Returns
    -------
    Axes
        The panel.

    Raises
    ------
    ModelError
        If the table is not from ``lk.select``, or a criterion is unknown.

    Examples
    --------
    >>> models = [lk.Polynomial(1), lk.Polynomial(2)]
    >>> table = lk.select(models, data=lk.datasets.olympics(), x="year", y="seconds")
    >>> ax = lk.plot.selection(table, ["aicc", "loo"])
    """
    known = [name for name in CRITERIA if name in table] if isinstance(table, pd.DataFrame) and len(table) else []
    if not known:
        raise ModelError(f"Expected the table from lk.select, with the columns {', '.join(CRITERIA)}.")
    shown, rows = chosen(criteria, known)[0], np.arange(len(table))
    longest = max(len(str(name)) for name in table.index)
    ax = one_panel(ax, (5.4 + INCHES_A_LETTER * longest, 1.4 + 0.38 * len(table)))
    scores = table[shown].astype(float)
    behind = scores - scores.where(np.isfinite(scores)).min()
    for k, name in enumerate(shown):
        look = series_look(list(CRITERIA).index(name), CRITERIA[name])
        ax.plot(behind[name].to_numpy(), rows + 0.17 * (k - (len(shown) - 1) / 2), linestyle="none", **look.style)
    for row in rows[1:]:
        ax.axhline(row - 0.5, color=wash(ax), linewidth=0.5, zorder=0)
    for row in rows[~np.isfinite(behind).any(axis=1)]:
        reason = table["status"].iloc[row] if "status" in table else "no score"
        ax.text(0, row, f"not ranked: {reason}", color=GREY, va="center", fontsize="small")
    _difference_axis(ax, behind.where(np.isfinite(behind), 0).to_numpy().max())
    name_rows(ax, table.index)
    label(ax, x="criterion less its lowest value (0 is best)")
    if "weight" in table:
        weights = ["" if np.isnan(weight) else f"{weight:.2f}" for weight in table["weight"]]
        side = ax.secondary_yaxis("right")
        side.set_ticks(rows, weights)
        side.set_ylabel("Akaike weight")
        side.tick_params(length=0)
    return finish(ax)


def _difference_axis(ax: Axes, largest: float) -> None:
    if largest <= 3 * CLOSE:
        ax.set_xlim(-0.04 * max(largest, 2), 1.05 * max(largest, 2))
        return
    decades = int(np.log10(largest))
    ax.set_xscale("symlog", linthresh=CLOSE, linscale=max(1.0, decades / 2))
    ticks = [0, 2, 5, *(10.0 ** np.arange(1, decades + 2, -(-decades // 4)))]
    ax.set_xticks(ticks, [f"{tick:g}".replace("e+0", "e").replace("e+", "e") for tick in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set_xlim(-0.7, 1.5 * largest)
