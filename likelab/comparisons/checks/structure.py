"""What a table shows about its rows before any fit: groups of them, an order that means nothing, a lagged response."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from likelab.comparisons.panels import Panel
from likelab.models.arrays import Floats, Ints
from likelab.models.containers import column, column_names
from likelab.models.design import Design
from likelab.models.errors import DataError

MOST_COLUMNS = 20
MOST_LAGS = 12
# A lag's t statistic is off centre by about 2 rho / sqrt(N (1 - rho**2)). Past this, that costs under a point.
ENOUGH_FOR_A_LAG = 50


def groupings(design: Design, y: Floats, side: Floats | None) -> dict[str, Ints]:
    """The columns of ``data`` that put its rows in groups and that the model does not use: each row's group.

    A column that was made from y, or from its censoring, would make residuals alike whatever the model.
    """
    found: dict[str, Ints] = {}
    used = {design.y_name, *design.responses, *design.columns}
    for name, codes in _label_columns(design, used):
        repeated = any(_nested(codes, other) and _nested(other, codes) for other in found.values())
        if not (repeated or _is_cut_from(y, codes) or (side is not None and _nested(codes, side))):
            found[name] = codes
        if len(found) == MOST_COLUMNS:
            break
    return found


def _label_columns(design: Design, used: set[str]) -> Iterator[tuple[str, Ints]]:
    for name in column_names(design.table) or ():
        if str(name) in used:
            continue
        try:
            codes = pd.factorize(np.asarray(column(design.table, name)), use_na_sentinel=False)[0]
        except (DataError, TypeError, ValueError):
            continue  # No fit depends on this column, so it may hold anything.
        if len(codes) == design.rows and 2 <= codes.max() + 1 <= 0.6 * design.sample_size / design.width:
            yield str(name), codes


def _nested(codes: Ints, values: Floats | Ints) -> bool:
    """Whether each group has one value."""
    last = np.empty(codes.max() + 1)
    last[codes] = values
    return bool((last[codes] == values).all())


def _is_cut_from(y: Floats, codes: Ints) -> bool:
    """Whether the groups are ranges of y. Real groups overlap, or else lie apart by more than their own spread."""
    ranges = pd.Series(y).groupby(codes).agg(["min", "max"]).sort_values("min").to_numpy()
    gaps, widths = ranges[1:, 0] - ranges[:-1, 1], ranges[:, 1] - ranges[:, 0]
    return bool((gaps >= 0).all() and (np.median(gaps) <= widths.mean() or (_nested(codes, y) and gaps.all())))


def is_sorted_by_response(y: Floats, predictors: list[Floats], groups: list[Ints]) -> bool:
    """Whether the rows are in order of y, overall or within groups. Neighbours are then alike for that reason alone."""
    steps, moves = np.sign(np.diff(y)), [np.sign(np.diff(values)) for values in predictors]
    changes = [np.diff(labels) != 0 for labels in (*predictors, *groups)]
    everything = [np.any(changes[: len(predictors)], axis=0), np.any(changes, axis=0)] if predictors else []
    for breaks in (np.zeros(len(steps), bool), *changes, *everything):
        within, run = ~breaks, np.cumsum(breaks)

        def monotone(signs: Floats, within: np.ndarray = within, run: Ints = run) -> bool:
            up, down = (np.bincount(run, within & (signs == sign)) > 0 for sign in (1, -1))
            return bool((up | down).any() and not (up & down).any())

        # Short runs can be monotone by chance, and along a predictor y rises for a reason.
        if within.mean() >= 0.6 and monotone(steps) and not any(map(monotone, moves)):
            return True
    # Where no column names the groups, they show as the teeth of a saw.
    return len(steps) >= 20 and abs(steps.mean()) >= 0.6 and all(abs(move.mean()) < 0.5 for move in moves)


class Lag(NamedTuple):
    """A predictor that is the response itself, some rows away."""

    predictor: str
    response: str
    rows: int
    harmless: bool
    """Whether the series is so long, and forgets so soon, that intervals still cover."""

    @property
    def kind(self) -> str:
        return "lagged response"


def lagged_response(panels: list[Panel], y: Floats) -> Lag | None:
    """The lag that matters most, if there is one. Several series may stand end to end, in either order of time."""
    lags = [
        (np.nan_to_num(np.corrcoef(values, own)[0, 1]) ** 2, name, panel.y_name, rows, len(own))
        for panel in panels
        for own in [y[panel.observations]]
        for name, values in panel.predictors.items()
        if (rows := _lag_of(values, own))
    ]
    if not lags:
        return None
    shared, predictor, response, rows, n = max(lags)
    return Lag(predictor, response, rows, bool(n * (1 - shared) >= ENOUGH_FOR_A_LAG))


def _lag_of(values: Floats, y: Floats) -> int:
    values, y = values[:10_000], y[:10_000]
    if not np.isin(values, y).mean() > 0.5:
        return 0
    chance = np.sum((np.unique(y, return_counts=True)[1] / len(y)) ** 2)
    for rows in range(1, min(MOST_LAGS, len(y) // 2) + 1):
        for same in (values[rows:] == y[:-rows], values[:-rows] == y[rows:]):
            # With few values, as in a sorted table of yes and no, a column can match y as well with no lag.
            needed = 0.6 if chance < 0.1 else 1 - np.mean(values != y) / 4
            if same.mean() > needed and special.bdtrc(same.sum() - 1, len(same), chance) < 1e-4:
                return rows
    return 0
