"""The fitted curves of one panel with their bands, as numbers: from ``lk.predict``, and as a comparison has decided."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.ndimage import median_filter

from likelab.comparisons.plot.drawing.marks import CROWD, spans_decades
from likelab.comparisons.plot.views import View
from likelab.inference.prediction.bands import predict
from likelab.inference.prediction.mean_curve import MeanCurve
from likelab.models.arrays import Floats, quietly
from likelab.models.design import columns_of
from likelab.models.errors import ModelError

CURVE_POINTS = 256
NO_MAXIMUM = ("unbounded", "not-converged")
CURVE, NEW = ["lower", "upper"], ["obs_lower", "obs_upper"]


class Bands(NamedTuple):
    """Which bands to draw, and from which covariance."""

    level: float
    covariance: str | None
    columns: list[str]
    kind: str = "band"
    note: str = ""

    @classmethod
    def of(cls, view: View, level: float, covariance: str | None) -> "Bands":
        fit, decision = view.fit, view.decision
        if fit.status in NO_MAXIMUM:
            # A band is measured from a maximum. Naming a covariance saves the search for one that would be dropped.
            return cls(level, "hessian", [])
        if fit.status == "unidentified" and covariance is None:
            # No constrained fit converges along a null direction, so a profile band would take minutes.
            covariance = "least-squares" if fit.stderr_method == "least-squares" else "hessian"
        if covariance is not None or decision is None or np.isnan(view.means).all():
            return cls(level, covariance, CURVE + NEW)
        curve = MeanCurve(fit.fitted, view.panel.part)
        moving = np.flatnonzero((curve.at(view.panel.design.x)[1] != 0).any(axis=0))
        if decision.default[moving].all() and not decision.diagnosis.causes:
            return cls(level, None, CURVE + NEW)
        if len(moving) and decision.sandwich[moving].all():
            return cls(level, "hc3", CURVE, "sandwich band")
        return cls(level, "hessian", [], note="No band is drawn, since none is known to cover.")

    def at(self, view: View, points: Any) -> list[pd.DataFrame]:
        """A table for each response, with a row for each point."""
        table = predict(view.fit, points, level=self.level, covariance=self.covariance, part=view.panel.part)
        table, width = table[["mean", *self.columns]].reset_index(drop=True), view.panel.design.width
        return [table.iloc[response::width] for response in range(width)]


def grid_over(column: Floats, count: int) -> Floats:
    """Even steps along the axis, and more where the data crowd, as doses and concentrations do near 0."""
    even = np.linspace(column.min(), column.max(), count - count // 4)
    if spans_decades(column):
        even = np.geomspace(column[column > 0].min(), column.max(), len(even))
    return np.union1d(even, np.quantile(column, np.linspace(0, 1, count // 4)))


def curves(view: View, x: Any, bands: Bands) -> list[list[pd.DataFrame]]:
    """For each group and each response, the mean and its bands, indexed by the sole predictor."""
    fit, design, groups = view.fit, view.panel.design, view.groups
    ((name, column),) = view.panel.predictors.items()
    if x is None:
        grids = [grid_over(column[group.members], max(CURVE_POINTS // len(groups), 64)) for group in groups]
    else:
        alone = dataclasses.replace(design, x=column, x_name=name) if design.levels else design
        grids = [np.sort(next(iter(columns_of(alone.new_predictors(x)).values())))] * len(groups)
    sizes, points = [len(grid) for grid in grids], np.concatenate(grids)
    labels = {factor: np.repeat([group.labels[factor] for group in groups], sizes) for factor in design.levels}
    try:
        tables = bands.at(view, {name: points} | labels if labels else points)
    except ModelError:
        if x is not None:
            raise
        # One row's mean depends on the others, so the curve exists only at the fitted rows.
        tables = [table.set_axis(column) for table in bands.at(view, None)]
        return [[table[group.members].sort_index() for table in tables] for group in groups]

    ends = np.cumsum([0, *sizes])
    found = [[table.iloc[ends[k] : ends[k + 1]].set_axis(grid) for table in tables] for k, grid in enumerate(grids)]
    if not fit.model.has_one_scale(design) and x is None and NEW[0] in bands.columns:
        # These ends are simulated at each point afresh, and would look ragged.
        found = [[_smoothed(table) for table in own] for own in found]
    if x is None and not labels and design.width == 1 and design.rows >= CURVE_POINTS and not fit.problem.basis:
        return [[_refined(view, found[0][0], grid_over(column, CROWD))]]
    return found


def _smoothed(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(**{end: median_filter(table[end], 9, mode="nearest") for end in NEW})


@quietly
def _refined(view: View, table: pd.DataFrame, grid: Floats) -> pd.DataFrame:
    """Many rows can show a narrow peak. The mean is cheap to take finely, and the bands keep their distance from it."""
    mean = MeanCurve(view.fit.fitted, view.panel.part).at(view.panel.design.new_predictors(grid))[0]
    return pd.DataFrame({end: mean + np.interp(grid, table.index, table[end] - table["mean"]) for end in table}, grid)
