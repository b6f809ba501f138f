"""``plot.study``: the spread, bias and coverage that a simulation study measured, with their Monte Carlo errors."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import NullLocator

from likelab.comparisons.plot.drawing.canvas import keyed, say, sheet_for
from likelab.comparisons.plot.drawing.lettering import label, name_rows, percent
from likelab.comparisons.plot.drawing.marks import bin_edges, bulk, draw_histogram
from likelab.comparisons.plot.drawing.palette import GREY, Look, ink, method_look, series_look
from likelab.comparisons.plot.subjects import MOST_PANELS, Names, chosen, joined
from likelab.comparisons.studies import OWN, Study
from likelab.inference.display import counted
from likelab.models.errors import ModelError
from likelab.models.limits import one_of

KINDS = ("estimates", "bias", "rmse", "coverage")
MOST_NAMES = 8
# Error bars are this many Monte Carlo standard errors each way.
BAR = 2
SHIFT = 0.18


def study(
    study: Study,
    names: Names = None,
    *,
    kind: str | None = None,
    ax: Axes | None = None,
    figure: FigureBase | None = None,
) -> Any:
    """What a study measured, for every parameter and quantity or for the named ones.

    A study of one size shows the histograms of the ``estimates``, and the ``coverage``. A sweep shows the ``bias``,
    ``rmse`` and ``coverage`` against N. ``kind`` picks one of those; on ``ax`` it is the coverage by default.
    Bars are two Monte Carlo standard errors each way.

    Parameters
    ----------
    study
        The result of ``lk.study``.
    names
        One name or several. An array's name stands for all its elements.
    kind
        The one kind of panel to draw.
    ax, figure
        One Axes, for a single panel; or an empty Figure or SubFigure. By default a new pyplot figure is made.

    Returns
    -------
    Figure or Axes
        The Axes if ``ax`` was given or one panel was asked for, and otherwise the figure.

    Raises
    ------
    ModelError
        If a name is unknown, the study has no panel of that kind, or ``ax`` is given for several panels.

    Examples
    --------
    >>> study = lk.study(lk.Gaussian(), truth={"mu": 0, "sigma": 1}, n=[5, 20], replicates=200)
    >>> ax = lk.plot.study(study, "sigma", kind="bias")
    """
    if not isinstance(study, Study):
        raise ModelError(f"Expected the result of lk.study, not {type(study).__name__}.")
    table, known = _tidy(study), list(study.estimates.columns)
    kinds = _kinds(study, kind, bool(_methods(table)), ax is not None)
    rows, note = chosen(names, known, MOST_NAMES if len(kinds) > 1 else MOST_PANELS)
    if study.swept and ax is not None and names is None:
        rows, note = chosen(None, known, 1)
    # At one size, every name's coverage shares a panel.
    apart = [each for each in kinds if study.swept or each != "coverage"]
    panels: list[tuple[str, str]] = [(name, each) for name in rows for each in apart]
    panels += [("", "coverage")] * (len(apart) < len(kinds))
    columns = len(kinds) if study.swept and len(kinds) > 1 else None
    height = 2.2 if apart else max(2.2, 0.8 + 0.25 * len(rows))
    alone = len(panels) == 1 and kind is not None
    sheet = sheet_for([name for name, _ in panels], ax, figure, alone=alone, columns=columns, height=height)
    for panel, (name, each) in zip(sheet.axes, panels, strict=True):
        if each == "estimates":
            _draw_estimates(panel, study, name, table)
        elif not name:
            _draw_coverages(panel, study, table[table["estimator"] == OWN].set_index("name").loc[rows])
        else:
            _draw_against_size(panel, study, table[table["name"] == name], each)
    failures = "" if (study.status == "ok").all() else f"Replicates: {counted(study.status)}."
    return sheet.finish(joined(failures, note))


def _tidy(study: Study) -> pd.DataFrame:
    """The summary with the columns ``n``, ``estimator`` and ``name``, whatever levels its index has."""
    table = study.summary.rename_axis([*study.summary.index.names[:-1], "name"]).reset_index()
    defaults = {"n": study.runs[0].n, "estimator": OWN}
    return table.assign(**{column: value for column, value in defaults.items() if column not in table})


def _methods(table: pd.DataFrame) -> list[str]:
    columns = [column for column in table if column.startswith("coverage_") and not column.endswith("_mcse")]
    return [column.removeprefix("coverage_") for column in columns]


def _kinds(study: Study, kind: str | None, has_coverage: bool, just_one: bool) -> list[str]:
    if kind is None:
        kinds = (["bias", "rmse"] if study.swept else ["estimates"]) + ["coverage"] * has_coverage
        return kinds if not just_one else ["coverage"] if has_coverage else kinds[:1]
    one_of("kind", kind, KINDS)
    if kind == "coverage" and not has_coverage:
        raise ModelError("This study measured no intervals, so it has no coverage to plot.")
    if kind == "estimates" and study.swept:
        raise ModelError("A sweep has estimates at each of several sizes. Plot a study of one size.")
    return [kind]


def _estimators(study: Study) -> dict[str, Look]:
    return {name: series_look(k, name) for k, name in enumerate([OWN, *study.runs[0].kept.rivals])}


def _draw_estimates(ax: Axes, study: Study, name: str, table: pd.DataFrame) -> None:
    kept, row = study.runs[0].kept, list(study.estimates.columns).index(name)
    values = {OWN: kept.estimates[row]} | {rival: estimates[row] for rival, estimates in kept.rivals.items()}
    values = {estimator: each for estimator, each in values.items() if np.isfinite(each).any()}
    if not values:
        say(ax, "no finite estimates")
        return
    edges, looks = bin_edges(np.concatenate([bulk(each) for each in values.values()])), _estimators(study)
    for estimator, each in values.items():
        colour = looks[estimator].colour
        draw_histogram(ax, each, edges, color=colour, fill=estimator == OWN, alpha=0.4 if estimator == OWN else 1)
        (key,) = ax.plot([], [], color=colour, linewidth=5 if estimator == OWN else 1, alpha=0.7)
        keyed(key, estimator if kept.rivals else "estimates")
    if np.isfinite(truth := table.loc[table["name"] == name, "truth"].iloc[0]):
        ax.axvline(truth, color=ink(ax), linestyle="--", linewidth=1, label="truth")
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)


def _share(value: float, _: float) -> str:
    """A tick's label. The room for a legend can reach past 100%."""
    return percent(value) if -1e-9 <= value <= 1 + 1e-9 else ""


def _draw_coverages(ax: Axes, study: Study, table: pd.DataFrame) -> None:
    methods, table = _methods(table), table.dropna(subset="truth")
    ax.axvline(study.level, color=GREY, linewidth=0.9, label=f"nominal {percent(study.level)}")
    for k, method in enumerate(methods):
        heights = np.arange(len(table)) + min(SHIFT, 0.7 / len(methods)) * (k - (len(methods) - 1) / 2)
        share, error = (table[f"coverage_{method}{part}"].to_numpy() for part in ("", "_mcse"))
        look = method_look(method)
        ax.hlines(heights, share - BAR * error, share + BAR * error, color=look.colour, linewidth=1)
        ax.plot(share, heights, linestyle="none", **look.style)
    name_rows(ax, table.index)
    ax.xaxis.set_major_formatter(_share)
    label(ax, x="coverage")


def _draw_against_size(ax: Axes, study: Study, table: pd.DataFrame, kind: str) -> None:
    table = table.sort_values("n")
    if kind == "coverage":
        own = table[table["estimator"] == OWN]
        series = [(own, f"coverage_{method}", method_look(method)) for method in _methods(table)]
        ax.axhline(study.level, color=GREY, linewidth=0.9, label=f"nominal {percent(study.level)}")
        ax.yaxis.set_major_formatter(_share)
    else:
        series = [(table[table["estimator"] == name], kind, look) for name, look in _estimators(study).items()]
        ax.axhline(0, color=GREY, linewidth=0.9)
    for part, column, look in series:
        n, value, error = (part[each].to_numpy() for each in ("n", column, f"{column}_mcse"))
        ax.vlines(n, value - BAR * error, value + BAR * error, color=look.colour, linewidth=1)
        # The model's own estimator needs a name only beside rivals, and is told from a method by its hollow marker.
        hollow: dict[str, Any] = {} if kind == "coverage" else {"markerfacecolor": ax.get_facecolor(), "label": None}
        (line,) = ax.plot(n, value, linewidth=1.3, **look.style | hollow)
        if hollow and len(series) > 1:
            keyed(line, look.label)
    _size_axis(ax, table["n"].unique())
    label(ax, "N", "RMSE" if kind == "rmse" else kind)


def _size_axis(ax: Axes, sizes: Any) -> None:
    """A log axis, with a tick at each size that has room for its label."""
    ax.set_xscale("log")
    ticks, letter = [sizes[0]], np.log(sizes[-1] / sizes[0]) * 0.045

    for size in sizes[1:]:
        if np.log(size / ticks[-1]) >= letter * (1 + len(f"{size:,}")):
            ticks.append(size)
    ax.set_xticks(ticks, [f"{size:,}" for size in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
