"""The data sets that a model can give, with their probabilities at several points: enumerated, or else simulated.

A problem here has no counts: a row that stands for several must have been expanded.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import special

from likelab.inference.estimation import support
from likelab.inference.optimise.newton import magnitude
from likelab.inference.optimise.objective import Objective
from likelab.inference.resampling.replicates import Source
from likelab.models.arrays import Floats, Ints, quietly
from likelab.models.problem import Problem
from likelab.models.response import Response, concatenated

# An enumeration gives up beyond this many outcomes, values of one row, sums of two outcomes, or numbers to store.
MOST_OUTCOMES, MOST_VALUES, MOST_SUMS, MOST_STORED = 4096, 1024, 300_000, 20_000_000
# Outcomes less likely than this are left out.
NEGLIGIBLE = 1e-11
PROBES = 8


class Outcomes(NamedTuple):
    y: Response
    """S data sets."""
    weights: Floats
    """G x S: their probabilities at each point."""
    exact: bool


def count_range(problem: Problem) -> tuple[Floats, Floats] | None:
    """Each observation's least and greatest value, if they are independent counts whose range does not move."""
    if problem.model.returns_mean or problem.design.censoring is not None or problem.support_moves:
        return None
    if problem.term.sequential or problem.term.units != problem.design.n:
        return None
    low, high, whole = (part[0] for part in support(problem.term, problem.layout.start[None]))
    return (low * 1.0, high * 1.0) if whole.all() and np.isfinite(low).all() else None


def logliks(problem: Problem, y: Response, points: Floats) -> Floats:
    """G x S: the log-likelihood of each data set at each point."""
    objective = Objective.of(problem, y).fixing(np.ones(problem.size, bool))
    return np.array([objective.value(np.tile(point, (len(y), 1))) for point in points])


def simulated(problem: Problem, points: Floats, count: int, seed: int) -> Outcomes:
    """Equally many draws from each point. Importance weights let every point use the others' draws as well."""
    share = -(-count // len(points))
    y = concatenated([Source(problem, point, seed + k).draw(0, share) for k, point in enumerate(points)])
    if len(points) == 1:
        return Outcomes(y, np.full((1, share), 1 / share), False)
    heights = logliks(problem, y, points)
    with np.errstate(invalid="ignore"):
        weights = np.nan_to_num(special.softmax(heights, axis=0))
    return Outcomes(y, weights / weights.sum(axis=1, keepdims=True), False)


class _Partial(NamedTuple):
    """The S outcomes of some of the rows. Those with equal keys have proportional likelihoods, and count as one."""

    keys: Floats
    weights: Floats
    """G x S."""
    values: Floats
    """S x rows: one data set that gives each."""


@quietly
def enumerated(problem: Problem, points: Floats) -> Outcomes | None:
    """Every value of the sufficient statistic, if there are few. Its distribution is the convolution of the rows'."""
    if (limits := count_range(problem)) is None or (tables := _row_tables(problem, points, *limits)) is None:
        return None
    values, weights, keys = tables
    columns = np.vstack([keys, weights.reshape(-1, len(keys.T))])
    # Rows that are alike are added up by doubling, so that a million trials take twenty steps.
    _, firsts, kinds = np.unique(columns, axis=1, return_index=True, return_inverse=True)
    total: _Partial | None = _Partial(np.zeros(1), np.ones((len(points), 1)), np.zeros((1, 0)))
    for row, repeats in zip(firsts, np.bincount(kinds.ravel()), strict=True):
        kept = weights[:, :, row].max(axis=0) > NEGLIGIBLE / len(kinds)
        power: _Partial | None = _Partial(keys[kept, row], weights[:, kept, row], values[kept, row, None])
        while repeats and total:
            total = _convolved(total, power) if repeats % 2 else total
            power = _convolved(power, power) if (repeats := repeats // 2) else None
    if total is None or np.abs(total.weights.sum(axis=1) - 1).max() > 1e-4:
        return None
    places = np.argsort(np.argsort(kinds.ravel(), kind="stable"))
    return Outcomes(Response(total.values[:, places]), total.weights, True)


def _row_tables(problem: Problem, points: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats, Floats] | None:
    """The K x N values that the rows can take, their G x K x N probabilities, and their K x N keys."""
    for width in np.unique(np.minimum([16, 128, MOST_VALUES], (high - low).max() + 1)):
        if width * len(low) * (len(points) + PROBES) > MOST_STORED:
            return None
        counts = low + np.arange(width)[:, None]
        objective = Objective.of(problem, Response(np.minimum(counts, high)))
        heights = functools.partial(_heights, objective)
        weights = np.nan_to_num(np.exp(heights(points))) * (counts <= high)
        if np.abs(weights.sum(axis=1) - 1).max() < 1e-9:
            keys = _keys(heights(_probes(problem, points[0])))
            return None if keys is None else (counts, weights, keys)
    return None


def _heights(objective: Objective, points: Floats) -> Floats:
    width = len(objective.source)
    members: Ints = np.tile(np.arange(width), len(points))
    return objective.take(members).rows(np.repeat(points, width, axis=0)).reshape(len(points), width, -1)


def _probes(problem: Problem, point: Floats) -> Floats:
    """Points in general position, between the model's start and the given one."""
    layout, shares = problem.layout, np.random.default_rng(0).uniform(size=(2, PROBES, problem.size))
    between = layout.start + 0.9 * shares[0] * (point - layout.start)
    # A coordinate that is 0 but for rounding must move too.
    reach = np.maximum(np.abs(between), np.geomspace(1e-3, 1, PROBES)[:, None] * magnitude(layout.start))
    moved = between + 0.4 * (shares[1] - 0.5) * reach
    return np.clip(moved, (between + layout.low) / 2, (between + layout.high) / 2)


def _keys(heights: Floats) -> Floats | None:
    """A mixture of log-likelihood ratios. It adds over rows, and tells apart what the likelihood function does."""
    heights = heights[np.isfinite(heights).all(axis=(1, 2))]
    ratios = np.diff(heights, axis=0)
    ratios = ratios - ratios[:, :1]
    if len(ratios) < 2:
        return None
    scales = np.random.default_rng(0).uniform(1, 2, len(ratios)) / magnitude(np.abs(ratios).max(axis=(1, 2)))
    return np.tensordot(scales, ratios, 1)


def _convolved(left: _Partial | None, right: _Partial | None) -> _Partial | None:
    if left is None or right is None or len(left.keys) * len(right.keys) > MOST_SUMS:
        return None
    keys = (left.keys[:, None] + right.keys).ravel()
    order = np.argsort(keys, kind="stable")
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-np.inf) > 1e-11 * max(np.abs(keys).max(), 10.0))
    mine, theirs = np.divmod(order, len(right.keys))
    weights = np.array([np.add.reduceat(a[mine] * b[theirs], firsts) for a, b in zip(left[1], right[1], strict=True)])
    firsts = firsts[kept := weights.max(axis=0) > NEGLIGIBLE / 1e3]
    if len(firsts) > min(MOST_OUTCOMES, MOST_STORED // (len(left.values.T) + len(right.values.T))):
        return None
    values = np.hstack([left.values[mine[firsts]], right.values[theirs[firsts]]])
    return _Partial(keys[order[firsts]], weights[:, kept], values)
