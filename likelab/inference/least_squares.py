"""The closed-form route for linear models: least squares by QR, in NumPy, batched over y and never compiled.

With the design factored as ``Z = QR``, the coefficients are ``inv(R) Q'y``, ``sigma**2 = RSS / N``, and
``cov = sigma**2 inv(R) inv(R)'``. Where float64 would cost digits, the residuals are refined in double-double.
"""

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from scipy.linalg import lapack

from likelab.inference.runtime.batching import in_parallel
from likelab.inference.solution import Cause, Solution, lengths
from likelab.models.arrays import EPS, Floats, quietly
from likelab.models.errors import DataError
from likelab.models.kinds.doubled import Doubled
from likelab.models.parameters import quoted
from likelab.models.problem import Problem

# Data sets go through in blocks of this many elements, which stay in cache, so memory does not grow with the job.
BLOCK = 2**16
# Blocks of rows are larger, so that threads spend their time in NumPy and not waiting for the interpreter.
ROW_BLOCK = 2**18


@functools.lru_cache(maxsize=64)
def _upper(size: int) -> Floats:
    return np.tri(size).T


def _triangle(columns: Floats, overwrite: bool = True) -> Floats:
    """R in the QR factorisation of the matrix whose columns are given as rows."""
    size, n = columns.shape
    tall = columns if n >= size else np.pad(columns, ((0, 0), (0, size - n)))
    return lapack.dgeqrf(tall.T, overwrite_a=overwrite)[0][:size] * _upper(size)


class Factorisation:
    """The triangular factor of a problem's conditioned, weighted design."""

    def __init__(self, problem: Problem) -> None:
        assert problem.basis is not None
        self.design, self.basis = problem.design, problem.basis
        self.size, n = len(self.basis.free), self.design.n
        step = max(ROW_BLOCK // self.size, 16 * self.size) if self.design.decorrelation is None else n
        self._blocks = [slice(begin, min(begin + step, n)) for begin in range(0, n, step)]
        self._whole: Floats | None = None
        if len(self._blocks) == 1:
            self._whole = self.columns(self._blocks[0])
        triangles = self.over_blocks(lambda rows: _triangle(self.columns(rows), self._whole is None))
        triangle = functools.reduce(lambda upper, lower: _triangle(np.vstack([upper, lower]).T), triangles)
        self._check_rank(triangle, problem)
        self.inverse: Floats = lapack.dtrtri(triangle * np.sign(triangle.diagonal())[:, None])[0]
        self.condition = float(np.abs(triangle).max() * np.abs(self.inverse).max())

    def over_blocks(self, function: Callable[[slice], Any]) -> Iterable[Any]:
        return map(function, self._blocks) if len(self._blocks) < 8 else in_parallel(quietly(function), self._blocks)

    def predictors(self, rows: slice) -> Any:
        return self.design.x if len(self._blocks) == 1 else jax.tree.map(lambda column: column[rows], self.design.x)

    def columns(self, rows: slice, exact: bool = False) -> Any:
        """One block's weighted columns, as rows."""
        if self._whole is not None and not exact:
            return self._whole
        columns = self.basis.columns(self.predictors(rows), rows.stop - rows.start, exact)
        return self.design.whitened(columns, rows)

    def _check_rank(self, triangle: Floats, problem: Problem) -> None:
        norms = lengths(triangle.T)
        lost = np.abs(triangle.diagonal()) <= 16 * EPS * self.size * norms * self.basis.blur()
        if not lost.any():
            return
        labels, first = problem.layout.labels, int(np.argmax(lost))
        columns = list(self.design.columns.values())
        distinct = len(np.unique(np.column_stack(columns), axis=0)) if columns else 1
        if distinct < self.size:
            raise DataError(
                f"The model has {self.size} weights, but the {self.design.n} rows have only {distinct} distinct x "
                "values. Use fewer weights, such as a lower degree, or add data."
            )
        shares = np.abs(np.linalg.solve(triangle[:first, :first], triangle[:first, first])) * norms[:first]
        partners = [labels[k] for k in np.flatnonzero(shares > 1e-8 * norms[first])]
        how = f"collinear with {quoted(partners)}" if partners else "constant or zero, and so collinear"
        raise DataError(f"The column of '{labels[first]}' is {how}: the weights cannot be told apart. Remove one.")

    def leverage(self) -> Floats:
        """The diagonal of the hat matrix. A row with a count has the sum of those that it stands for."""
        return np.hstack(list(self.over_blocks(lambda rows: ((self.inverse.T @ self.columns(rows)) ** 2).sum(axis=0))))


_factorisations: "weakref.WeakKeyDictionary[Problem, Factorisation]" = weakref.WeakKeyDictionary()


def factorisation(problem: Problem) -> Factorisation:
    """Raises ``DataError`` if the design cannot determine the weights."""
    if problem not in _factorisations:
        _factorisations[problem] = Factorisation(problem)
    return _factorisations[problem]


def _weighted_residuals(problem: Problem, y: Floats, coefficients: Any, rows: slice, exact: bool) -> tuple[Any, Any]:
    """One block's columns and residuals. With no coefficients, the fitted values are 0."""
    factors = factorisation(problem)
    columns, residuals = factors.columns(rows, exact), Doubled(y[:, rows]) if exact else y[:, rows]
    if problem.level:
        residuals = residuals - problem.level
    if factors.basis.held:
        residuals = residuals - factors.basis.offset(factors.predictors(rows), rows.stop - rows.start, exact)
    residuals = problem.design.whitened(residuals, rows)
    if coefficients is not None:
        residuals = residuals - ((coefficients[:, :, None] * columns).sum(1) if exact else coefficients @ columns)
    return columns, residuals


def _correction(problem: Problem, y: Floats, coefficients: Any, exact: bool = False) -> tuple[Floats, Floats]:
    """The least-squares step from ``coefficients``, and the residual sum of squares before it."""
    factors = factorisation(problem)

    def sums(rows: slice) -> tuple[Any, Floats]:
        columns, residuals = _weighted_residuals(problem, y, coefficients, rows, exact)
        if exact:
            return (residuals[:, None, :] * columns).sum(2), np.vecdot(residuals.high, residuals.high)
        return residuals @ columns.T, np.vecdot(residuals, residuals)

    projection, squares = functools.reduce(lambda a, b: (a[0] + b[0], a[1] + b[1]), factors.over_blocks(sums))
    return (projection.high if exact else projection) @ factors.inverse @ factors.inverse.T, squares


def residuals_at(problem: Problem, y: Floats, z: Floats) -> Floats:
    """y less the mean, R x N, in the units of y."""
    factors = factorisation(problem)

    def means(rows: slice) -> Floats:
        return z[:, : factors.size] @ factors.basis.columns(factors.predictors(rows), rows.stop - rows.start)

    return y - problem.baseline - np.hstack(list(factors.over_blocks(means)))


def _least_squares(problem: Problem, y: Floats) -> tuple[Floats, Floats, Floats]:
    """The coefficients, with the sums of squares of the residuals and of y. The second pass repairs the first."""
    if len(y) > (members := max(BLOCK // y.shape[1], 16)):
        parts = [_least_squares(problem, y[begin : begin + members]) for begin in range(0, len(y), members)]
        coefficients, rss, total = map(np.concatenate, zip(*parts, strict=True))
        return coefficients, rss, total
    coefficients, total = _correction(problem, y, None)
    step, rss = _correction(problem, y, coefficients)
    return coefficients + step, rss, total


@quietly
def solve(problem: Problem, y: Floats) -> Solution:
    """Fit each row of ``y``."""
    factors = factorisation(problem)
    n, size = problem.n, factors.size
    transform = problem.transform[:size, :size]
    coefficients, rss, total = _least_squares(problem, y)
    weights = coefficients @ transform + problem.shift[:size]

    # Rounding has moved the fitted values by about this much in all.
    blur = EPS * factors.condition * np.sqrt(total)
    doubtful = blur > 1e-9 * np.sqrt(rss / n)
    if y.size * size <= BLOCK and len(y) == 1:
        # One small fit can afford every digit, and not only those that matter beside its standard errors.
        error = blur * lengths(transform.T @ factors.inverse) + EPS * np.abs(coefficients[0]) @ np.abs(transform)
        doubtful |= (error > 5e-14 * np.abs(weights[0])).any() or blur[0] > 5e-14 * np.sqrt(rss[0] * n)
    if doubtful.any():
        for members in np.array_split(
            np.flatnonzero(doubtful), -(-doubtful.sum() // max(BLOCK // (y.shape[1] * size), 1))
        ):
            coefficients[members], weights[members], rss[members] = _refined(problem, y[members], coefficients[members])
    return _solution(problem, coefficients, weights, rss, total)


def _refined(problem: Problem, y: Floats, start: Floats) -> tuple[Floats, Floats, Floats]:
    factors, coefficients = factorisation(problem), Doubled(start)
    for _ in range(6):
        step, rss = _correction(problem, y, coefficients, exact=True)
        coefficients = coefficients + step
        moved = np.linalg.solve(factors.inverse, step.T)
        if factors.condition < 1e4 and (np.sum(moved**2, axis=0) <= EPS * rss).all():
            break
    weights = (coefficients[:, :, None] * factors.basis.transform(exact=True)).sum(1) + problem.shift[: factors.size]
    return coefficients.high, weights.high, rss


def _solution(problem: Problem, coefficients: Floats, weights: Floats, rss: Floats, total: Floats) -> Solution:
    factors, n, design = factorisation(problem), problem.n, problem.design
    constant = -n * np.log(2 * np.pi) / 2 - design.log_errors
    unit_root = np.zeros((problem.size, problem.size))
    unit_root[: factors.size, : factors.size] = factors.inverse
    if not problem.has_noise:
        known = problem.fixed_noise
        root = np.tile(known * unit_root, (len(rss), 1, 1))
        return Solution.regular(coefficients, weights, constant - n * np.log(known) - rss / known**2 / 2, root, root)

    baseline = np.abs(problem.baseline).max() if factors.basis.held else abs(problem.level)
    size_of_y = np.sqrt(total) + baseline * (
        np.linalg.norm(design.whitened(np.ones(design.n))) if design.rescale else n**0.5
    )
    # Residuals no larger than the rounding of y are no residuals.
    perfect = np.sqrt(rss) <= (EPS * size_of_y if problem.dof else np.inf)
    sigma = np.sqrt(rss / n) * ~perfect
    unit_root[-1, -1] = (2 * n) ** -0.5
    # With the batch last in memory, arithmetic on these small matrices runs along it.
    root = (unit_root[:, :, None] * sigma).transpose(2, 0, 1)
    z, theta = (np.concatenate([part.T, sigma[None]]).T for part in (coefficients, weights))
    solution = Solution.regular(
        z, theta, constant - n / 2 - n * np.log(sigma), root, root * (n / max(problem.dof, 1)) ** 0.5
    )
    if perfect.any():
        solution.cause[perfect], solution.named[perfect, -1] = Cause.NO_RESIDUALS, True
        solution.root[perfect] = solution.error_root[perfect] = np.nan
    if not (finite := np.isfinite(rss)).all():
        solution.cause[~finite], solution.named[~finite] = Cause.NOT_FINITE, True
    return solution
