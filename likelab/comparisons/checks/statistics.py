"""The statistics of residuals that the diagnostics use. Each is about normal under the model."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from likelab.comparisons.checks import structure
from likelab.comparisons.panels import Panel, panels_of
from likelab.inference import least_squares
from likelab.inference.fitted import Fitted
from likelab.inference.information.sandwich import sandwich_root
from likelab.inference.results import raw_residuals
from likelab.inference.solution import MAXIMA
from likelab.models.arrays import Floats, Ints, quietly
from likelab.models.problem import Problem

MOST_AXES = 20
FEWEST_ROWS = 5
TWO_SIDED = ("misfit", "skewed noise", "serial correlation", "sandwich")


def standard_residuals(fitted: Fitted, seed: int) -> Floats:
    """B x N: the term's own, and 0 in a row that counts for nothing. A linear model's need no compiling."""
    problem, z = fitted.problem, fitted.solution.z
    if problem.linear:
        scale = z[:, -1:] if problem.has_noise else problem.fixed_noise
        return problem.design.whitened(least_squares.residuals_at(problem, fitted.y, z) / scale)
    residuals = fitted.objective.residuals(z, seed)
    return residuals if problem.design.repeats is None else np.where(problem.design.repeats > 0, residuals, 0.0)


class Pattern(NamedTuple):
    """Orthonormal columns, a row for each residual: smooth shapes along an axis, or the members of each group."""

    columns: Floats | sparse.csr_array

    @classmethod
    def smooth(cls, axis: Floats, count: int) -> "Pattern":
        """Polynomials of degree 1 and up in the ranks of ``axis``."""
        levels, ranks = np.unique(axis, return_inverse=True)
        polynomials = np.polynomial.legendre.legvander(2 * ranks / len(levels) - 1, min(count, len(levels) - 1))
        return cls(np.linalg.qr(polynomials)[0][:, 1:].astype(np.float64))

    @classmethod
    def grouped(cls, labels: Ints) -> "Pattern":
        _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        return cls(sparse.csr_array((sizes[codes] ** -0.5, (np.arange(len(codes)), codes))))

    @property
    def size(self) -> int:
        return self.columns.shape[1]

    def share(self, values: Floats) -> Floats:
        """How much of the variation in each row of ``values`` the pattern explains."""
        centred = values - values.mean(axis=-1, keepdims=True)
        return np.sum((centred @ self.columns) ** 2, axis=-1) / np.vecdot(centred, centred)

    def removed_from(self, values: Floats) -> Floats:
        centred = values - values.mean()
        return centred - self.columns @ (centred @ self.columns)


def neighbours(unit: Floats, order: Ints | slice = slice(None)) -> Floats:
    """The correlation at lag 1."""
    ordered = unit[..., order]
    return np.vecdot(ordered[..., 1:], ordered[..., :-1]) / np.vecdot(unit, unit)


class Test(NamedTuple):
    kind: str
    panel: Panel | None = None
    subject: str = ""
    """The axis, the grouping or the parameter."""
    pattern: Pattern | None = None
    statistic: Callable[[Floats], Floats] | None = None
    """Of a panel's residuals, scaled to a mean square of 1."""


# The cube root makes a chi-square nearly normal.
def _in_mean(pattern: Pattern, unit: Floats) -> Floats:
    return np.cbrt(pattern.share(unit))


def _in_size(pattern: Pattern, unit: Floats) -> Floats:
    return np.cbrt(pattern.share(np.abs(unit)))


def _tails(unit: Floats) -> Floats:
    """Minus the reciprocal of the kurtosis."""
    return -unit.shape[1] / np.vecdot(unit * unit, unit * unit)


def _skew(unit: Floats) -> Floats:
    return np.vecdot(unit * unit, unit) / np.vecdot(unit * unit, np.abs(unit))


def is_series(problem: Problem) -> bool:
    """Whether the model correlates its rows. A linear model's term is not traced just to ask."""
    return problem.design.decorrelation is not None if problem.linear else problem.term.sequential


def is_binary(y: Floats) -> bool:
    return bool(np.isin(y, (0, 1)).all())


def _trends(panel: Panel, mean: Floats, size: int) -> Iterator[tuple[str, Pattern, Pattern]]:
    """For each axis, what to look for in the residuals and in their size."""
    axes = {f"'{name}'": values for name, values in list(panel.predictors.items())[:MOST_AXES]}
    count = min(size + 2, (len(mean) + size) // 2, len(mean) - 2) if len(axes) == 1 else 3
    if len(panel.columns) > 1 and np.isfinite(mean).all():
        axes["the fitted mean"] = np.round(mean / (np.ptp(mean) or 1.0), 10)
    for name, axis in axes.items():
        if np.ptp(axis) > 0:
            shapes = Pattern.smooth(axis, count)
            yield name, shapes, Pattern(shapes.columns[:, :2])
    for name, codes in list(panel.factors.items())[:MOST_AXES]:
        groups = Pattern.grouped(codes)
        yield f"'{name}'", groups, groups


@dataclass(frozen=True)
class Statistics:
    """The tests that suit one data set, with each row repeated as often as it counts."""

    tests: list[Test]
    untested: dict[str, str]
    """By kind, why there is no such test."""
    seed: int

    @classmethod
    def of(cls, given: Fitted, seed: int) -> "Statistics":
        fitted, tests, untested = given.expanded, [], {}
        problem, means = fitted.problem, fitted.y[0] - raw_residuals(fitted)
        for panel, source in zip(panels_of(problem), panels_of(given.problem), strict=True):
            y, counts = fitted.y[0, panel.observations], source.design.counts
            if not is_binary(y) or panel.measured:
                tests.append(Test("misfit", panel))
            if panel.measured or len(y) < FEWEST_ROWS:
                continue
            for name, in_mean, in_size in _trends(panel, means[panel.observations], problem.size):
                tests.append(Test("curvature", panel, name, in_mean, functools.partial(_in_mean, in_mean)))
                if not is_binary(y):
                    tests.append(Test("uneven noise", panel, name, None, functools.partial(_in_size, in_size)))
            if not is_binary(y):
                tests += [Test("heavy tails", panel, statistic=_tails), Test("skewed noise", panel, statistic=_skew)]

            side = None if source.design.censored is None else source.own(source.design.censored)
            groups = structure.groupings(source.design, given.y[0, source.observations], side)
            for name, codes in groups.items():
                pattern = Pattern.grouped(codes if counts is None else np.repeat(codes, counts.astype(int)))
                tests.append(Test("grouping", panel, name, pattern, functools.partial(_in_mean, pattern)))
            if not groups:
                untested["grouping"] = "no spare column labels any"

            if counts is not None:
                untested["serial correlation"] = "rows with counts have no order"
            elif structure.is_sorted_by_response(y, list(panel.columns.values()), list(groups.values())):
                untested["serial correlation"] = f"the rows are sorted by '{panel.y_name}'"
            else:
                tests.append(Test("serial correlation", panel, statistic=neighbours))
            tests += _along_sole_predictor(panel, seed)
        labels = problem.layout.labels[: problem.size - problem.has_noise]
        return cls([*tests, *(Test("sandwich", None, label) for label in labels)], untested, seed)

    def only(self, kind: str) -> "Statistics":
        return Statistics([test for test in self.tests if test.kind == kind], self.untested, self.seed)

    @quietly
    def __call__(self, fitted: Fitted) -> Floats:
        """A row for each fit that has a maximum, and a column for each test."""
        if not (kept := np.isin(fitted.solution.cause, MAXIMA)).any() or not self.tests:
            return np.empty((0, len(self.tests)))
        fitted = fitted if kept.all() else fitted.take(kept)
        residuals, repeats = standard_residuals(fitted, self.seed), fitted.problem.design.repeats
        found, panel = [], None
        for test in self.tests:
            if test.panel is None:
                continue
            if test.panel is not panel:
                panel, own = test.panel, residuals[:, test.panel.observations]
                mean_square = np.vecdot(own, own) / (
                    len(own.T) if repeats is None else repeats[panel.observations].sum()
                )
                unit = own / np.sqrt(mean_square)[:, None]
            found.append(np.cbrt(mean_square) if test.statistic is None else test.statistic(unit))
        if count := len(self.tests) - len(found):
            found += list(np.log(fitted.errors(sandwich_root(fitted)) / fitted.errors(fitted.solution.root)).T[:count])
        return np.column_stack(found)


def _along_sole_predictor(panel: Panel, seed: int) -> list[Test]:
    """A narrow feature that the mean lacks escapes a polynomial, but makes neighbours in x alike."""
    if len(panel.predictors) != 1:
        return []
    ((name, x),) = panel.predictors.items()
    if abs(np.sign(np.diff(x)).mean()) > 0.6:
        return []  # These are the neighbours of the test for serial correlation.
    # Ties go in random order, since their own may be that of y.
    order = np.lexsort([np.random.default_rng(seed).permutation(len(x)), x, *panel.factors.values()])
    return [Test("curvature", panel, f"'{name}'", None, functools.partial(neighbours, order=order))]
