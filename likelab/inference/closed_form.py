"""The closed-form route for linear models: least squares by QR, in NumPy, batched over y and never compiled.

With the design factored as ``Z = QR``, the coefficients are ``inv(R) Q'y``, ``sigma**2 = RSS / N``, and
``cov = sigma**2 inv(R) inv(R)'``. Where float64 would cost digits, the residuals are refined in double-double.
"""

import weakref
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from scipy.linalg import lapack

from likelab.inference.solution import Cause, Solution, lengths
from likelab.models.arrays import EPS, Floats, quietly
from likelab.models.doubled import Doubled
from likelab.models.errors import DataError
from likelab.models.parameters import quoted
from likelab.models.problem import Problem

# Rows go through in blocks of this many elements, which stay in cache, so memory does not grow with N.
BLOCK = 2**16


class Factorisation:
    """The triangular factor of a problem's conditioned, weighted design."""

    def __init__(self, problem: Problem) -> None:
        assert problem.basis is not None
        self.design, self.basis = problem.design, problem.basis
        self.size = len(self.basis.free)
        self._block_rows = max(BLOCK // self.size, 4 * self.size)
        self._whole: Floats | None = None
        triangle = np.zeros((self.size, self.size))
        for number, (_, _, columns) in enumerate(self.blocks()):
            stacked = np.hstack([triangle.T, columns]) if number or self.design.n < self.size else columns
            triangle = np.triu(lapack.dgeqrf(stacked.T)[0][: self.size])
        self._check_rank(triangle, problem)
        if self.design.n <= self._block_rows:
            self._whole = columns
        self.inverse: Floats = lapack.dtrtri(triangle * np.sign(triangle.diagonal())[:, None])[0]
        self.condition = float(np.abs(triangle).max() * np.abs(self.inverse).max())

    def blocks(self, exact: bool = False) -> Iterator[tuple[slice, Any, Any]]:
        """Each block's rows, predictors and weighted columns."""
        n, x, yerr = self.design.n, self.design.x, self.design.yerr
        if self._whole is not None and not exact:
            yield slice(None), x, self._whole
            return
        for begin in range(0, n, self._block_rows):
            rows = slice(begin, min(begin + self._block_rows, n))
            part = x if n <= self._block_rows else jax.tree.map(lambda column, rows=rows: column[rows], x)
            columns = self.basis.columns(part, rows.stop - begin, exact)
            yield rows, part, columns if yerr is None else columns * (1 / yerr[rows])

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
        """The diagonal of the hat matrix."""
        return np.concatenate([((self.inverse.T @ columns) ** 2).sum(axis=0) for _, _, columns in self.blocks()])


_factorisations: "weakref.WeakKeyDictionary[Problem, Factorisation]" = weakref.WeakKeyDictionary()


def factorisation(problem: Problem) -> Factorisation:
    """Raises ``DataError`` if the design cannot determine the weights."""
    if problem not in _factorisations:
        _factorisations[problem] = Factorisation(problem)
    return _factorisations[problem]


def _residual_blocks(problem: Problem, y: Floats, coefficients: Any, exact: bool) -> Iterator[tuple[Any, Any]]:
    """Each block's weighted columns and weighted residuals."""
    factors, yerr = factorisation(problem), problem.design.yerr
    for rows, x, columns in factors.blocks(exact):
        residuals = (Doubled(y[:, rows]) if exact else y[:, rows]) - problem.level
        if factors.basis.held:
            residuals = residuals - factors.basis.offset(x, y[:, rows].shape[1], exact)
        if yerr is not None:
            residuals = residuals * (1 / yerr[rows])
        if exact:
            residuals = residuals - (coefficients[:, :, None] * columns).sum(1)
        elif coefficients is not None:
            residuals -= coefficients @ columns
        yield columns, residuals


def _correction(problem: Problem, y: Floats, coefficients: Any, exact: bool = False) -> tuple[Floats, Floats]:
    """The least-squares step from ``coefficients``, and the residual sum of squares before it."""
    inverse = factorisation(problem).inverse
    projection: Any = 0.0
    squares: Any = 0.0
    for columns, residuals in _residual_blocks(problem, y, coefficients, exact):
        projection = projection + ((residuals[:, None, :] * columns).sum(2) if exact else residuals @ columns.T)
        plain = residuals.high if exact else residuals
        squares = squares + np.vecdot(plain, plain)
    return (projection.high if exact else projection) @ inverse @ inverse.T, squares


def residuals_at(problem: Problem, y: Floats, z: Floats) -> Floats:
    """y less the mean, R x N, in the units of y."""
    blocks = _residual_blocks(problem, y, z[:, : factorisation(problem).size], False)
    weighted = np.hstack([residuals for _, residuals in blocks])
    return weighted if problem.design.yerr is None else weighted * problem.design.yerr


@quietly
def solve(problem: Problem, y: Floats) -> Solution:
    """Fit each row of ``y``."""
    factors = factorisation(problem)
    n, size = problem.design.n, factors.size
    transform = problem.transform[:size, :size]
    coefficients, total = _correction(problem, y, None)
    step, rss = _correction(problem, y, coefficients)
    coefficients += step
    weights = coefficients @ transform + problem.shift[:size]

    # Rounding has moved the fitted values by about this much in all.
    blur = EPS * factors.condition * np.sqrt(total)
    doubtful = blur > 1e-9 * np.sqrt(rss / n)
    if y.size * size <= BLOCK and len(y) == 1:
        # One small fit can afford every digit, and not only those that matter beside its standard errors.
        error = blur * lengths(transform.T @ factors.inverse) + EPS * np.abs(coefficients[0]) @ np.abs(transform)
        doubtful |= (error > 5e-14 * np.abs(weights[0])).any() or blur[0] > 5e-14 * np.sqrt(rss[0] * n)
    if doubtful.any():
        for members in np.array_split(np.flatnonzero(doubtful), -(-doubtful.sum() // max(BLOCK // (n * size), 1))):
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
    factors, n, yerr = factorisation(problem), problem.design.n, problem.design.yerr
    constant = -n * np.log(2 * np.pi) / 2 - (0.0 if yerr is None else np.log(yerr).sum())
    unit_root = np.zeros((problem.size, problem.size))
    unit_root[: factors.size, : factors.size] = factors.inverse
    if not problem.has_noise:
        sigma = problem.fixed_noise
        root = np.tile(sigma * unit_root, (len(rss), 1, 1))
        return Solution.regular(coefficients, weights, constant - n * np.log(sigma) - rss / sigma**2 / 2, root, root)

    size_of_y = np.sqrt(total) + np.abs(problem.baseline).max() * np.sqrt(n if yerr is None else np.sum(yerr**-2.0))
    # Residuals no larger than the rounding of y are no residuals.
    perfect = (np.sqrt(rss) <= EPS * size_of_y) | (problem.dof == 0)
    sigmas = np.where(perfect, 0.0, np.sqrt(rss / n))[:, None]
    unit_root[-1, -1] = (2 * n) ** -0.5
    root = sigmas[:, None] * unit_root
    solution = Solution.regular(
        np.hstack([coefficients, sigmas]),
        np.hstack([weights, sigmas]),
        constant - n * np.log(sigmas[:, 0]) - n / 2,
        root,
        root * np.sqrt(n / max(problem.dof, 1)),
    )
    if perfect.any():
        solution.cause[perfect], solution.blame[perfect, -1] = Cause.NO_RESIDUALS, True
        solution.root[perfect] = solution.error_root[perfect] = np.nan
    if not (finite := np.isfinite(rss)).all():
        solution.cause[~finite], solution.blame[~finite] = Cause.NOT_FINITE, True
    return solution
