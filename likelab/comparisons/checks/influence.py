"""How much single rows matter: the few that upset a fit, and whether there are enough for a sandwich interval."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from likelab.comparisons.checks.statistics import is_series, standard_residuals
from likelab.inference import least_squares
from likelab.inference.estimation import estimate, route_for
from likelab.inference.fitted import Fitted
from likelab.inference.information.expected import expected_information, fisher_root, regularity
from likelab.inference.results import raw_residuals
from likelab.inference.runtime.batching import kernel
from likelab.models.arrays import Array, Floats, Ints, Mask, quietly
from likelab.models.design import Design
from likelab.models.terms.protocol import Term

MOST_OUTLIERS = 3
# The chance that a row of data from the model lies as far out as an outlier must.
OUTLIER_CHANCE = 0.05
# benchmarks/alarms.py measures the sandwich interval's coverage on each side of these limits.
FEWEST_EFFECTIVE_ROWS = 8.0
MOST_SKEW_LOSS, LEAST_SKEW = 0.025, 1.5


class Outliers(NamedTuple):
    """Rows that the model cannot explain, and the fit without them."""

    observations: Ints
    without: Fitted

    @property
    def kind(self) -> str:
        return "influential rows"


def _left_out(design: Design, dropped: Mask) -> Design:
    """The design in which these observations' rows count for nothing. Its shapes stay, and so its compiled code."""
    if design.parts:
        shares = np.split(dropped, np.cumsum([part.n for part in design.parts.values()])[:-1])
        parts = {name: _left_out(part, own) for (name, part), own in zip(design.parts.items(), shares, strict=True)}
        return dataclasses.replace(design, parts=parts)
    return dataclasses.replace(design, counts=np.where(dropped.reshape(design.rows, -1).any(axis=1), 0.0, 1.0))


def _leverage(fitted: Fitted) -> Floats:
    """For each observation, its unit's share of the information. 0 where the model has no expectations."""
    problem, z = fitted.problem, fitted.solution.z
    if problem.linear:
        return least_squares.factorisation(problem).leverage()
    if (rule := regularity(fitted).rule) is None:
        return np.zeros(problem.design.n)
    shares = expected_information(
        fitted.objective, rule, z, fisher_root(fitted.objective, rule, z, fitted.solution.root)
    )
    return shares[1][0].sum(axis=0)[problem.term.unit_of(np.arange(problem.design.n))]


def outliers(fitted: Fitted, seed: int) -> Iterator[Outliers]:
    """Leave out the furthest row, then the next too, and so on. Yields each set whose rows are all outliers.

    A row's distance is the geometric mean of its residuals with and without it, which allows for its leverage.
    """
    problem, n = fitted.problem, fitted.problem.design.n
    rows = sum(part.rows for part in problem.design.parts.values()) or problem.design.rows
    # A row can be left out only if it has a likelihood of its own.
    if not fitted.solution.ok[0] or is_series(problem) or (not problem.linear and problem.term.units < rows):
        return
    least, dropped = -special.ndtri(OUTLIER_CHANCE / 2 / n), np.zeros(n, bool)
    first = left = standard_residuals(fitted, seed)[0]
    room = np.clip(1 - _leverage(fitted), 0.02, 1)
    for _ in range(min(MOST_OUTLIERS, max(n // 10, 1))):
        distances = np.where(dropped, 0.0, np.nan_to_num(np.abs(left) / np.sqrt(room)))
        # Outliers can mask each other, but not this far, and a refit may have to compile.
        if distances.max() < 0.6 * least:
            return
        dropped[np.argmax(distances)] = True
        fewer = problem.on(_left_out(problem.design, dropped))
        if room[dropped].min() <= 0.02 or fewer.dof < 4:
            return
        without = Fitted(
            fewer, fitted.response, estimate(fewer, fitted.response, route_for(fewer, "auto")), fitted.route
        )
        if not without.solution.ok[0]:
            return
        left = standard_residuals(dataclasses.replace(without, problem=problem), seed)[0]
        if (np.sqrt(np.abs(first * left))[dropped] > least).all():
            yield Outliers(np.flatnonzero(dropped), without)


@kernel
def _is_discrete(term: Term, z: Array) -> Array:
    return term.support(z)[2] | np.zeros(term.observations, bool)


@quietly
def sandwich_covers(fitted: Fitted, skewed: bool) -> Mask:
    """For each parameter and quantity, whether its sandwich interval covers when only the mean is right.

    Its estimate is then consistent if each unit's influence on it is proportional to ``y - mean``. That rules out a
    spread or a shape, and censored data. Enough units must also share its variance, and not skew its t statistic.
    """
    problem, objective, z, count = fitted.problem, fitted.objective, fitted.solution.z, len(fitted.problem.names)
    if not problem.has_mean or (rule := regularity(fitted).rule) is None:
        return np.zeros(count, bool)
    root = fisher_root(objective, rule, z, fitted.solution.root)
    contrasts = fitted.gradients[0] @ root[0]
    contrasts /= np.abs(contrasts).max(axis=1, keepdims=True)

    y, gap = fitted.y[0], raw_residuals(fitted)
    other = np.where(_is_discrete(problem.term, z)[0], np.floor(y - gap), y - gap / 2)
    ratio = np.empty(problem.term.units)
    ratio[problem.term.unit_of(np.arange(len(y)))] = np.where(other % 1 == 0, (other - y + gap) / gap, 0.5)
    moved = dataclasses.replace(fitted, response=fitted.response.with_values(other[None])).objective
    influence, elsewhere = (own.row_scores(z, root)[0] @ contrasts.T for own in (objective, moved))
    tested = np.abs(ratio) < 1e3
    bend = (elsewhere - ratio[:, None] * influence)[tested]
    proportional = np.abs(bend).max(axis=0, initial=0.0) <= 1e-4 * np.abs(influence).max(axis=0)

    # The kernel takes P directions at a time.
    bases = np.resize(contrasts @ root[0].T, (-(-count // problem.size), problem.size, problem.size)).mT
    shares = np.vstack([expected_information(objective, rule, z, basis[None])[1][0] for basis in bases])[:count]
    # An outside measurement's variance is stated, and not estimated.
    effective = shares.sum(axis=1) ** 2 / (shares[:, ~problem.term.auxiliary] ** 2).sum(axis=1)
    # A 95% t interval loses about skewness**2 / (4 N) of its coverage. A sample understates a skew, and most of all
    # when it lacks the far values without which the interval misses.
    residuals = standard_residuals(fitted, 0)[0]
    loss = skewed * np.maximum(np.mean(residuals**3) ** 2 / np.mean(residuals**2) ** 3, LEAST_SKEW**2) / (4 * effective)
    return proportional & (effective >= FEWEST_EFFECTIVE_ROWS) & (loss <= MOST_SKEW_LOSS)
