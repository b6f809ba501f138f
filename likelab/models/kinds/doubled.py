"""Double-double arithmetic: about 32 digits from pairs of float64 arrays (Dekker 1971).

It stays in NumPy, because a compiler may simplify the compensating terms away.
"""

from typing import Any

import numpy as np

from likelab.models.arrays import Floats

SPLITTER = 2.0**27 + 1


def _halves(value: Floats) -> tuple[Floats, Floats]:
    scaled = SPLITTER * value
    upper = scaled - (scaled - value)
    return upper, value - upper


class Doubled:
    """An array of numbers, each the exact sum of ``high`` and a much smaller ``low``."""

    __slots__ = ("high", "low")
    # Makes NumPy leave mixed arithmetic to this class.
    __array_ufunc__ = None

    def __init__(self, high: Any, low: Any = None) -> None:
        self.high = np.asarray(high, dtype=np.float64)
        self.low = np.zeros_like(self.high) if low is None else low

    @staticmethod
    def _normalised(high: Floats, low: Floats) -> "Doubled":
        total = high + low
        return Doubled(total, low - (total - high))

    @staticmethod
    def stack(items: list["Doubled"]) -> "Doubled":
        return Doubled(np.array([item.high for item in items]), np.array([item.low for item in items]))

    def __getitem__(self, index: Any) -> "Doubled":
        return Doubled(self.high[index], self.low[index])

    def __setitem__(self, index: Any, value: "Doubled") -> None:
        self.high[index], self.low[index] = value.high, value.low

    def __len__(self) -> int:
        return len(self.high)

    def __neg__(self) -> "Doubled":
        return Doubled(-self.high, -self.low)

    def __add__(self, other: Any) -> "Doubled":
        high, low = (other.high, other.low) if isinstance(other, Doubled) else (other, 0.0)
        total = self.high + high
        share = total - self.high
        return self._normalised(total, (self.high - (total - share)) + (high - share) + (self.low + low))

    def __sub__(self, other: Any) -> "Doubled":
        return self + -other

    def __mul__(self, other: Any) -> "Doubled":
        high, low = (other.high, other.low) if isinstance(other, Doubled) else (other, 0.0)
        product = self.high * high
        (a, b), (c, d) = _halves(self.high), _halves(high)
        return self._normalised(
            product, ((a * c - product) + a * d + b * c) + b * d + (self.high * low + self.low * high)
        )

    def __matmul__(self, matrix: Floats) -> "Doubled":
        """Only to float64's precision, which is all that a factored covariance has."""
        return Doubled(self.high @ matrix)

    __radd__, __rmul__ = __add__, __mul__

    def sum(self, axis: int) -> "Doubled":
        """Sum by rounding every term to a common grid, on which addition is exact (Rump, Ogita and Oishi 2008)."""
        bound = 4 * self.high.shape[axis] * np.abs(self.high).max(axis, keepdims=True)
        grid = np.ldexp(1.0, np.frexp(bound)[1])
        coarse = (self.high + grid) - grid
        return Doubled(coarse.sum(axis)) + ((self.high - coarse) + self.low).sum(axis)
