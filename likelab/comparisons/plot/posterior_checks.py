"""``plot.predictive``: the data's distribution beside those of data sets drawn from the posterior."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from likelab.comparisons.panels import panels_of
from likelab.comparisons.plot.drawing.canvas import sheet_for
from likelab.comparisons.plot.drawing.lettering import label, percent
from likelab.comparisons.plot.drawing.palette import COLOURS, ink
from likelab.comparisons.plot.draws import is_tree
from likelab.comparisons.plot.subjects import fit_of
from likelab.inference.bayes import nuts
from likelab.models.arrays import Floats
from likelab.models.errors import ModelError

DATA_SETS, MOST_ROWS, STEPS = 200, 100_000, 400
LEVEL = 0.95


def predictive(
    source: Any,
    *,
    priors: Mapping[str, Any] | None = None,
    seed: int = 0,
    ax: Axes | None = None,
    figure: FigureBase | None = None,
) -> Any:
    """The posterior predictive check: the share of y below each value, in the data and in data sets like them.

    Parameters
    ----------
    source
        A tree from ``lk.posterior``; a comparison, whose draws are used if it has some; or a fit, which is sampled.
    priors, seed
        As in ``lk.posterior``, for a fit that is to be sampled.
    ax, figure
        One Axes, for a single panel; or an empty Figure or SubFigure. By default a new pyplot figure is made.

    Returns
    -------
    Axes or Figure
        The figure if ``figure`` was given, or there are several responses or parts. Otherwise the Axes.

    Raises
    ------
    ModelError
        If the model cannot draw data, or ``priors`` come with a posterior that is sampled already.

    Examples
    --------
    >>> fit = lk.fit(lk.Polynomial(1), data=lk.datasets.olympics(), x="year", y="seconds")
    >>> lk.plot.predictive(fit).get_xlabel()
    'seconds'
    """
    points = getattr(source, "posterior_points", None)
    if priors is not None and (is_tree(source) or points is not None):
        raise ModelError("This posterior is sampled already, so priors= cannot change it. Give the fit alone.")
    panels = _from_tree(source) if is_tree(source) else _from_fit(source, points, priors, seed)
    sheet = sheet_for([title for title, *_ in panels], ax, figure, alone=len(panels) == 1, height=2.6)
    for panel, (_, name, observed, drawn) in zip(sheet.axes, panels, strict=True):
        _draw(panel, observed, drawn)
        label(panel, name, "share at or below")
    return sheet.finish()


def _from_tree(tree: Any) -> list[tuple[str, str, Floats, Floats]]:
    if "posterior_predictive" not in tree.children:
        raise ModelError(
            f"This tree has no predictive draws: {tree.attrs.get('posterior_predictive', 'it lacks them')}."
        )
    observed = tree["observed_data"]["y"].to_numpy()
    observed = observed.reshape(len(observed), -1)
    drawn = tree["posterior_predictive"]["y"].to_numpy().reshape(-1, *observed.shape)
    names = ["y"] if observed.shape[1] == 1 else [f"y[{k}]" for k in range(observed.shape[1])]
    return [("", name, observed[:, k], _thinned(drawn)[..., k]) for k, name in enumerate(names)]


def _from_fit(source: Any, points: Floats | None, priors: Any, seed: int) -> list[tuple[str, str, Floats, Floats]]:
    fit = fit_of(source)
    fit.problem.require("simulation", "The predictive check")
    if fit.n > MOST_ROWS:
        raise ModelError(f"The predictive check takes at most {MOST_ROWS:,} rows; this has {fit.n:,}.")
    if points is None:
        points = nuts.sample(fit.fitted, priors, 250, 4, seed).z.reshape(-1, fit.problem.size)
    fitted, drawn = fit.fitted.expanded, nuts.predictive(fit.problem, _thinned(points), getattr(source, "seed", seed))
    return [
        (panel.part or "", panel.y_name, fitted.y[0, panel.observations], drawn[:, panel.observations])
        for panel in panels_of(fitted.problem)
        if not panel.measured
    ]


def _thinned(draws: Floats) -> Floats:
    return draws[:: max(len(draws) // DATA_SETS, 1)]


def _draw(ax: Axes, observed: Floats, drawn: Floats) -> None:
    ends = np.nanquantile(drawn, [0.005, 0.995], method="nearest")
    low, high = min(ends[0], observed.min()), max(ends[1], observed.max())
    grid = np.union1d(np.linspace(low, high, STEPS), np.quantile(observed, np.linspace(0, 1, STEPS), method="nearest"))
    own, *shares = (np.searchsorted(np.sort(y), grid, side="right") / len(y) for y in (observed, *drawn))
    bottom, top = np.quantile(shares, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)
    name = f"{percent(LEVEL)} of data sets drawn from the posterior"
    ax.fill_between(grid, bottom, top, step="post", color=COLOURS["posterior"], alpha=0.45, linewidth=0, label=name)
    ax.step(grid, own, where="post", color=ink(ax), linewidth=1.4, label="data")
    ax.set_yticks(np.linspace(0, 1, 5))
