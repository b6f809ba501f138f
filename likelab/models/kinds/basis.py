"""Well-conditioned coordinates for a mean, or a link of it, that is linear in its weights.

The mean is ``coefficients @ columns(x) + offset(x)``, and the user's weights are ``coefficients @ transform()``.
With ``exact=True`` each is computed in double-double, by the same formulas.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from likelab.models.arrays import EPS, Floats
from likelab.models.design import Design, Predictors
from likelab.models.kinds.doubled import Doubled

Lift = Callable[[Floats], Any]
Terms = Callable[[Predictors, int, Lift], list[Any]]
"""The raw columns that the weights multiply, from the predictors and the number of rows."""


def _lift(exact: bool) -> Lift:
    return Doubled if exact else np.asarray


def _stacked(rows: list[Any], exact: bool) -> Any:
    return Doubled.stack(rows) if exact else np.array(rows)


def _power_of_two_near(inverse_of: Floats) -> Floats:
    """Scaling by a power of two rounds nothing."""
    return np.ldexp(1.0, -np.frexp(inverse_of)[1])


@dataclass(frozen=True, eq=False)
class Basis:
    terms: Terms
    free: list[int]
    """Which raw columns have a weight to be fitted."""
    held: dict[int, float]
    """The weights of the others."""
    has_level: bool
    """Whether the first free column is constant, so that a shift of y moves that weight alone."""
    is_mean: bool
    """Whether the weighted columns are the mean itself, and not a link of it."""

    def columns(self, x: Predictors, n: int, exact: bool = False) -> Any:
        """The conditioned design, D x N."""
        raise NotImplementedError

    def transform(self, exact: bool = False) -> Any:
        """Row ``k`` holds the user's weights that make up conditioned column ``k``."""
        raise NotImplementedError

    def blur(self) -> Floats:
        """For each conditioned column, the size of the raw values whose rounding it has inherited."""
        return np.ones(len(self.free))

    def has_full_rank(self, design: Design) -> bool:
        """Whether the rows that count tell all the weights apart, by a wider margin than least squares asks for."""
        size, rows = len(self.free), np.arange(design.n) if design.counts is None else np.flatnonzero(design.counts)
        triangle = np.zeros((size, size))
        # Each part is spread over all the rows, so the first usually settles it.
        for begin in range(parts := -(-len(rows) // max(50 * size, 5_000))):
            some = design.take(rows[begin::parts])
            triangle = np.asarray(np.linalg.qr(np.vstack([triangle, self.columns(some.x, some.n).T]), mode="r"))
            noise = 64 * EPS * size * np.linalg.norm(triangle, axis=0) * self.blur()
            if (np.abs(triangle.diagonal()) > noise * (1 if begin == parts - 1 else 1e3 * parts)).all():
                return True
        return False

    def offset(self, x: Predictors, n: int, exact: bool = False) -> Any:
        """The part of the mean that the fixed weights give."""
        if not self.held:
            return 0.0
        terms = self.terms(x, n, _lift(exact))
        return sum(terms[k] * weight for k, weight in self.held.items())


@dataclass(frozen=True, eq=False)
class Standardised(Basis):
    """The raw columns, centred where there is an intercept, and scaled."""

    centres: Floats
    scales: Floats

    @classmethod
    def of(cls, plain: Basis, x: Predictors, n: int, only_far: bool = False) -> "Standardised":
        """``only_far`` centres no column that reaches 0, so that an indicator's weight can be infinite on its own."""
        terms = plain.terms(x, n, np.asarray)
        centres, spans = np.zeros(len(plain.free)), np.ones(len(plain.free))
        for position, k in enumerate(plain.free):
            low, high = terms[k].min(), terms[k].max()
            if plain.has_level and position and not (only_far and low <= 0 <= high):
                centres[position] = terms[k].mean()
            spans[position] = max(high - centres[position], centres[position] - low)
        return cls(**vars(plain), centres=centres, scales=_power_of_two_near(spans))

    def columns(self, x: Predictors, n: int, exact: bool = False) -> Any:
        terms = self.terms(x, n, _lift(exact))
        return (_stacked([terms[k] for k in self.free], exact) - self.centres[:, None]) * self.scales[:, None]

    def transform(self, exact: bool = False) -> Any:
        matrix = np.diag(self.scales)
        matrix[:, 0] -= self.centres * self.scales
        return _lift(exact)(matrix)

    def blur(self) -> Floats:
        return 1 + np.abs(self.centres) * self.scales


@dataclass(frozen=True, eq=False)
class Chebyshev(Basis):
    """Chebyshev polynomials on the range of x, times the lowest power, for a run of consecutive powers."""

    lowest_power: int
    centre: float
    inverse_half_range: float
    inverse_size: float

    @classmethod
    def of(cls, plain: Basis, x: Floats, lowest_power: int) -> "Chebyshev":
        low, high = float(x.min()), float(x.max())
        return cls(
            **vars(plain),
            lowest_power=lowest_power,
            centre=(low + high) / 2,
            inverse_half_range=2 / (high - low) if high > low else 1.0,
            inverse_size=1 / (max(-low, high) or 1.0),
        )

    def _recurrence(self, first: Any, times_2u: Callable[[Any], Any], exact: bool) -> Any:
        """``T[k] = 2 u T[k - 1] - T[k - 2]``, where u is x mapped onto -1 to 1."""
        rows = _lift(exact)(np.empty((len(self.free), len(first))))
        rows[0] = first
        for k in range(1, len(self.free)):
            rows[k] = times_2u(first) * 0.5 if k == 1 else times_2u(rows[k - 1]) - rows[k - 2]
        return rows

    def columns(self, x: Predictors, n: int, exact: bool = False) -> Any:
        lift = _lift(exact)
        (values,) = x.values() if isinstance(x, dict) else (x,)
        raw = lift(np.reshape(values, n))  # type: ignore[arg-type]
        twice_u, first = (raw - self.centre) * (2 * self.inverse_half_range), lift(np.ones(n))
        for _ in range(self.lowest_power):
            first = first * (raw * self.inverse_size)
        return self._recurrence(first, lambda row: row * twice_u, exact)

    def transform(self, exact: bool = False) -> Any:
        size = len(self.free)
        first = _lift(exact)(np.eye(1, size)[0])
        for _ in range(self.lowest_power):
            first = first * self.inverse_size
        # Multiplying by x moves each weight up a power. The top one is still 0, so rolling it round is harmless.
        moved_up, slope = np.arange(-1, size - 1), 2 * self.inverse_half_range
        return self._recurrence(first, lambda row: (row[moved_up] - row * self.centre) * slope, exact)
