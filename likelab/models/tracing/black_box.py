"""A function that JAX cannot trace, as the host runs it: on real numbers, one point at a time."""

import contextlib
import functools
import itertools
import math
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from likelab.models.arrays import EPS, Floats
from likelab.models.errors import ModelError
from likelab.models.tracing.differences import LOST, Direction, Point
from likelab.models.tracing.interruptions import Allowance, TooSlow

# An iterative solver that starts from its last answer repeats itself only to its tolerance.
SAME_VALUES = 1e-6
REMEMBERED_NUMBERS = 2**23
# Nanoseconds: a trip from a kernel to the host, one Python call inside the function, and one element of its result.
OVERHEAD, A_CALL, AN_ELEMENT = 200_000, 1500, 30
# A value is abandoned after this many times the Python calls that the start took, but not before the least allowance.
SLOWEST, LEAST_ALLOWANCE = 100, 50_000

BOXES: weakref.WeakValueDictionary[int, "BlackBox"] = weakref.WeakValueDictionary()
_handles = itertools.count()


def as_numbers(result: Any) -> Floats:
    """A function's result as a flat array of reals, with a complex number's parts side by side."""
    array = np.ma.filled(result, np.nan) if np.ma.isMaskedArray(result) else np.asarray(result)
    return np.array(array, complex if array.dtype.kind == "c" else float).ravel().view(float)


def agree(one: Floats, other: Floats, tolerance: float) -> bool:
    size = np.abs(one[np.isfinite(one)]).max(initial=0.0)
    return one.shape == other.shape and np.allclose(other, one, rtol=0, atol=tolerance * size, equal_nan=True)


class BlackBox:
    """``function(*arguments)``, whose arrays travel as one vector. Kernels know it by its ``handle``.

    The first ``columns`` arguments are data, with a row for each value of the result. The others are parameters,
    whose ``bounds`` go by position. One that has more axes than its bounds has a value for each row, as under ``by``.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Sequence[np.ndarray],
        columns: int,
        bounds: Mapping[int, tuple[Floats, Floats]],
        size: int,
        reason: str,
    ) -> None:
        self.function, self.size, self.reason = function, size, reason
        self.by_row = [
            k < columns or (k in bounds and array.ndim > bounds[k][0].ndim) for k, array in enumerate(arguments)
        ]
        self.start = np.concatenate([np.zeros(0), *map(np.ravel, arguments)])
        self.worst_error = 0.0
        self.failure: BaseException | None = None
        """What last stopped a kernel, to which XLA passes on only the text."""
        self.precision = EPS
        """The relative noise in its values."""
        self._most_calls = math.inf
        self.handle = next(_handles)
        BOXES[self.handle] = self
        ends = [0, *itertools.accumulate(array.size for array in arguments)]
        self._layout = [(slice(*ends[k : k + 2]), array.shape, array.dtype) for k, array in enumerate(arguments)]
        self._first_parameter = ends[columns]
        self.directions: list[Direction] = []
        self._directions_of: list[range] = []
        for k, array in enumerate(arguments):
            own = _directions(array, ends[k], self.by_row[k], k < columns, *bounds.get(k, (-np.inf, np.inf)))
            self._directions_of.append(range(len(self.directions), len(self.directions) + len(own)))
            self.directions += own
        self._free = [k for argument in bounds for k in self._directions_of[argument]]
        # The user's function was not written to be run by two threads at once.
        self._lock = threading.RLock()
        self._known: tuple[Floats, Floats] | None = None
        self._has_run, self._is_checked = False, True
        self._row_wise: set[int] = set()

    def call(self, vector: Floats) -> Floats:
        """The function gets fresh arrays, since some write into them, and NumPy's scalars, as from ``curve_fit``."""
        arguments = [vector[place].reshape(shape).astype(dtype)[()] for place, shape, dtype in self._layout]
        return as_numbers(self.function(*arguments))

    def remember(self, vector: Floats, value: Floats) -> None:
        """Keep a result, by which a later change in the function will show."""
        self._known = vector, value

    def _value(self, vector: Floats) -> Floats:
        """NaN where the function fails, which makes the point impossible."""
        if not self._is_checked:
            self._check_unchanged()
        parameters = slice(self._first_parameter, None)
        try:
            value = (
                Allowance(self._most_calls).run(self.call, vector) if np.isfinite(vector[parameters]).all() else None
            )
        except TooSlow:
            value = None
        except Exception as error:
            if not self._has_run and np.array_equal(vector[parameters], self.start[parameters]):
                raise ModelError(f"The model's function failed with {type(error).__name__}: {error}") from error
            value = None
        if value is None or value.size != self.size:
            # An ODE solver that gives up returns only the values that it reached.
            return np.full(self.size, np.nan)
        if self._known is None and np.isfinite(value).all():
            self.remember(vector, value)
        self._has_run = True
        return value

    def _check_unchanged(self) -> None:
        try:
            unchanged = self._known is None or agree(self._known[1], self.call(self._known[0]), SAME_VALUES)
        except Exception:
            unchanged = False
        if not unchanged:
            raise ModelError(
                "The model's function no longer gives the values that it gave when the fit began. "
                "Either something that it reads has changed, so fit again; or it draws random numbers, so seed them."
            )
        self._is_checked = True

    def derivatives(self, vectors: Floats, orders: tuple[tuple[int, ...], ...]) -> Floats:
        """B x K1 x K2 x ... x M: at each vector, differentiated once in each of ``orders``' sets of arguments."""
        axes = [[k for argument in arguments for k in self._directions_of[argument]] for arguments in orders]
        found = np.empty((len(vectors), math.prod(map(len, axes)), self.size))
        with self._lock, np.errstate(all="ignore"):
            self._is_checked, points = False, _points_of(self)
            for member, vector in enumerate(vectors):
                point = points(vector.tobytes())
                for k in {k for axis in axes for k in axis if self.directions[k].moves_several}:
                    self._check_row_wise(point, k)
                found[member] = [point.derivative(along) for along in itertools.product(*axes)]
                self.worst_error = max(self.worst_error, point.error)
        return found.reshape(len(vectors), *map(len, axes), self.size)

    def _check_row_wise(self, point: Point, k: int) -> None:
        """All rows of a predictor are moved at once, which gives their slopes only if each acts on its own value."""
        if k in self._row_wise or not np.isfinite(point.value).all():
            return
        stencil, moved = point.stencil(k), point.vector.copy()
        column, step = moved[self.directions[k].place], 2.0**stencil.exponent
        odd = np.arange(len(column)) % 2
        column += step * odd
        expected = stencil.slope * np.repeat(odd, self.size // len(column))
        gap = np.abs((self._value(moved) - point.value) / step - expected).max()
        if gap > 0.05 * np.abs(stencil.slope).max() + 1e-14 * np.abs(point.value).max() / step:
            raise ModelError(
                "This needs the function's slope in each row, but one row's value depends on the others, so finite "
                "differences cannot give it. Write constants in place of x.mean(), x[0] and the like."
            )
        self._row_wise.add(k)

    def measure(self) -> int:
        """Set the precision and the allowance of calls. Returns roughly the nanoseconds of one value, as a power of 2.

        These come from counting calls, so that budgets are the same on any machine. Only where the time goes into
        compiled code, which counting misses, is it timed.
        """
        times = []
        for allowance in (Allowance(math.inf), Allowance(math.inf)):
            begun = time.perf_counter_ns()
            with contextlib.suppress(Exception):
                allowance.run(self.call, self.start)
            times.append(time.perf_counter_ns() - begun)
        self._most_calls = max(LEAST_ALLOWANCE, SLOWEST * allowance.calls)
        self._measure_precision()
        counted = OVERHEAD + A_CALL * allowance.calls + AN_ELEMENT * self.size
        # Budgets allow for work that grows as the parameters do, but a Hessian takes P (P + 3) values.
        excess = max((len(self._free) + 3) / 6, 1)
        return 2 ** round(math.log2(excess * (min(times) if min(times) > 8 * counted else counted)))

    def _measure_precision(self) -> None:
        if self._known is None:
            return
        point = Point(self._value, self._known[0], self.directions)
        stencils = [point.stencil(k) for k in self._free]
        # These data may be made up, and a failure on the real ones must still be shown.
        self._has_run = False
        noise = max((stencil.noise for stencil in stencils if stencil.error < LOST), default=0.0)
        self.precision = max(EPS, noise / (np.abs(point.value[np.isfinite(point.value)]).max(initial=0.0) or np.inf))


def _directions(array: np.ndarray, begin: int, by_row: bool, is_data: bool, low: Any, high: Any) -> list[Direction]:
    """One for each element of an argument, or for each column if it has a row for each value."""
    columns = array.reshape(len(array) if by_row and array.ndim else 1, -1).T.astype(float)
    sizes = np.ptp(columns, axis=1) if is_data else np.abs(columns).max(axis=1)
    ends = np.broadcast_arrays(np.ravel(low), np.ravel(high), sizes)
    return [
        Direction(slice(begin + k, begin + array.size, len(columns)), size or 1.0, lowest, highest)
        for k, (lowest, highest, size) in enumerate(zip(*ends, strict=True))
    ]


@functools.lru_cache(maxsize=8)
def _points_of(box: BlackBox) -> Callable[[bytes], Point]:
    """A kernel asks for the same point several times, and pads its batch with copies. Only recent boxes keep theirs."""
    count = len(box.directions)
    most = REMEMBERED_NUMBERS // (box.start.size + box.size * (2 + count * (count + 5) // 2))
    return functools.lru_cache(min(max(most, 2), 4096))(
        lambda key: Point(box._value, np.frombuffer(key), box.directions)
    )
