"""The fitted distribution of the response, as plots need it: its density, its tails and its quantiles."""

import dataclasses

import numpy as np

from likelab.comparisons.plot.views import View
from likelab.inference.optimise.objective import row_values
from likelab.inference.resampling.replicates import generator, sampled
from likelab.models.arrays import Floats, float64, quietly
from likelab.models.design import Design, Predictors
from likelab.models.problem import Problem
from likelab.models.response import ABOVE, BELOW, BETWEEN, Response

DRAWS = 10_000


@float64
def is_discrete(view: View) -> bool:
    problem = view.fit.problem
    if problem.model.returns_mean:
        return False
    if not problem.model.states_support:
        # A bare log-density does not say, so the data must.
        return bool((view.y % 1 == 0).all())
    discrete = problem.term.support(view.fit.fitted.solution.z[0])[2]
    return bool(np.broadcast_to(discrete, problem.design.n)[view.panel.observations].all())


def _on(view: View, design: Design) -> Problem:
    """The panel's own model on other rows."""
    part = view.panel.part
    return view.fit.problem.on(design if part is None else dataclasses.replace(design, parts={part: design}))


@quietly
def probabilities(view: View, y: Floats, above: bool, window: tuple[float, float] | None) -> Floats:
    """For a model with no x: the density at each ``y``, or the chance of lying above it, given the window."""
    response = Response(y, np.full(len(y), float(ABOVE)) if above else None)
    ends = None if window is None else (np.full(len(y), window[0]), np.full(len(y), window[1]))
    design = dataclasses.replace(
        view.panel.design.at(None), n=len(y), censoring=response if above else None, window=ends
    )
    problem = _on(view, design)
    return np.exp(row_values(problem.term, view.fit.fitted.solution.z, problem.for_kernels(response[None]))[0])


def simulated_quantiles(view: View, x: Predictors, shares: list[float]) -> Floats:
    """A row for each share: that quantile of the fitted distribution at each ``x``."""
    problem = _on(view, view.panel.design.at(x))
    problem.require("simulation", "A quantile")
    drawn = sampled(problem, np.repeat(view.fit.fitted.solution.z, DRAWS, axis=0), generator(0))
    return np.quantile(view.panel.own(drawn.T), shares, axis=1)


def observed_survival(
    y: Floats,
    sides: Floats,
    upper: Floats | None = None,
    counts: Floats | None = None,
    window: tuple[Floats, Floats] | None = None,
) -> tuple[Floats, Floats]:
    """The distinct values, and the share of the population above each, from censored and truncated rows.

    This is Turnbull's (1976) self-consistent estimate, which with one side censored is Kaplan and Meier's.
    """
    upper, counts = y if upper is None else upper, np.ones(len(y)) if counts is None else counts
    low, high = (np.full(len(y), -np.inf), np.full(len(y), np.inf)) if window is None else window
    ends = np.concatenate([y, upper, low, high])
    values = np.unique(ends[np.isfinite(ends)])
    cells = 2 * len(values) + 1

    def cell(at: Floats) -> np.ndarray:
        """Cell 2k + 1 is the k-th value itself, and the even cells are the gaps around the values."""
        return np.searchsorted(values, at) + np.searchsorted(values, at, side="right")

    first = np.where(sides == BELOW, cell(low), cell(y) + np.isin(sides, (ABOVE, BETWEEN)))
    last = np.where(sides == ABOVE, cell(high), cell(upper) - (sides == BELOW))

    def claims(first: np.ndarray, last: np.ndarray, mass: Floats) -> Floats:
        """For each cell, the sum over the ranges that hold it of their counts over their probability."""
        below = np.append(0.0, np.cumsum(mass))
        weights = counts / (below[last + 1] - below[first]).clip(1e-12)
        return np.cumsum(np.bincount(first, weights, cells + 1) - np.bincount(last + 1, weights, cells + 1))[:-1]

    # Mass can lie only where the start of a range is followed by an end, with no other start or end between them.
    starts, stops = np.unique(first), np.unique(last)
    following = stops[np.searchsorted(stops, starts)]
    mass = np.zeros(cells)
    mass[following] = 1 / len(set(following))
    for _ in range(2000):
        ratio = claims(first, last, mass).clip(0) / claims(cell(low), cell(high), mass).clip(1e-300)
        previous, mass = mass, mass * ratio / (mass @ ratio)
        if np.abs(mass - previous).sum() < 1e-7:
            break
    return values, 1 - np.cumsum(mass)[1::2]
