"""Derivatives of a plain Python function by finite differences, with steps chosen by their measured error.

Five values along a direction give the first four differences. The first two are the derivatives; the last two show
how much truncation and noise they hold. Steps are chosen afresh at each point, so they depend on no earlier call.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from likelab.models.arrays import EPS, Floats

# Relative errors of a first derivative: one that ends the search for a step, its aim, and one that means no digits.
GOOD, AIM, LOST = 1e-10, 3e-12, 1e-2
# Steps are powers of two, which add to a parameter exactly. These are exponents, relative to its size.
FIRST_STEP = -12
LONGER, ELSEWHERE = (12, 24, 36), (-8, -16, 8, -24, -32, -40)
MOST_REFINEMENTS = 6
# Where the point lies among the five nodes: in the middle, or at an end when one side is impossible.
CENTRED, FORWARD, BACKWARD = 2, 0, 4


class Direction(NamedTuple):
    """The elements of the argument vector that move together: one parameter, or a column with a value a row."""

    place: slice
    size: float
    """A typical magnitude, for where the value itself says nothing."""
    low: float = -np.inf
    high: float = np.inf

    @property
    def moves_several(self) -> bool:
        return self.place.stop - self.place.start > (self.place.step or 1)


class Stencil(NamedTuple):
    """The differences along one direction, with a step of ``2 ** exponent``."""

    exponent: int
    centre: int
    slope: Floats
    curvature: Floats
    even_part: Floats
    """``f(+h) + f(-h) - 2 f`` for a centred stencil, which the mixed differences need."""
    rounding: float
    roughness: float
    """What the third and fourth differences show: truncation, noise or a corner. Both are relative errors."""
    noise: float = 0.0
    """The scatter that the fourth difference shows in a typical value. A corner in a few does not count."""

    @property
    def error(self) -> float:
        return self.rounding + self.roughness


@functools.cache
def _weights(count: int, first: int) -> Floats:
    """Row k gives the k-th derivative at 0 from the values at ``count`` whole numbers, beginning with ``first``."""
    nodes = np.arange(first, first + count)
    taylor = np.array([nodes**k / math.factorial(k) for k in range(count)])
    return np.round(12 * np.linalg.inv(taylor.T)) / 12


class Point:
    """A function's values at one vector of arguments, and the derivatives that have been asked for there."""

    def __init__(self, function: Callable[[Floats], Floats], vector: Floats, directions: Sequence[Direction]) -> None:
        self.function, self.vector, self.directions = function, vector, directions
        self.value = function(vector)
        self._finite = np.isfinite(self.value)
        self._ulps = EPS * np.abs(np.where(self._finite, self.value, 0.0))
        self._stencils: dict[int, Stencil] = {}
        self._mixed: dict[tuple[int, ...], Floats] = {}

    def derivative(self, along: tuple[int, ...]) -> Floats:
        """Along each of the numbered directions in turn. It is 0 for a value that is not finite."""
        if not along:
            return self.value
        if not self._finite.any():
            return self._ulps
        if len(along) <= 2 and along[0] == along[-1]:
            return self.stencil(along[0]).slope if len(along) == 1 else self.stencil(along[0]).curvature
        along = tuple(sorted(along))
        if along not in self._mixed:
            self._mixed[along] = self._mixed_derivative(along)
        return self._mixed[along]

    def stencil(self, k: int) -> Stencil:
        if k not in self._stencils:
            self._stencils[k] = self._best_stencil(k)
        return self._stencils[k]

    @property
    def error(self) -> float:
        """The largest relative error among the first derivatives taken so far, apart from those that are 0."""
        return max((stencil.error for stencil in self._stencils.values() if stencil.slope.any()), default=0.0)

    def _change(self, moves: dict[int, float]) -> Floats:
        """How the values change. It is NaN where a move would cross a bound, and the function is then not called."""
        if not any(moves.values()):
            return np.zeros_like(self.value)
        moved = self.vector.copy()
        for k, move in moves.items():
            place, _, low, high = self.directions[k]
            moved[place] += move
            before, after = (self.vector[place], moved[place])
            if (before.min() >= low > after.min()) if move < 0 else (before.max() <= high < after.max()):
                return np.full_like(self.value, np.nan)
        return np.where(self._finite, self.function(moved) - self.value, 0.0)

    def _above_rounding(self, difference: Floats) -> Floats:
        """Dividing by two small steps would turn the rounding of a linear function into a large curvature."""
        return np.where(np.abs(difference) <= 4 * self._ulps, 0.0, difference)

    def _stencil_with(self, k: int, exponent: int) -> Stencil:
        step = 2.0**exponent
        changes: dict[int, Floats] = {}

        def is_possible(node: int) -> bool:
            if node not in changes:
                changes[node] = self._change({k: node * step})
            return bool(np.isfinite(changes[node]).all())

        for centre in (CENTRED, FORWARD, BACKWARD):
            if all(map(is_possible, nodes := range(-centre, 5 - centre))):
                break
        else:
            unknown = np.full_like(self.value, np.nan)
            return Stencil(exponent, CENTRED, unknown, unknown, unknown, 0.0, np.inf)
        differences = _weights(5, -centre)[1:] @ np.array([changes[node] for node in nodes])
        first, second, third, fourth = np.abs(differences).max(axis=1)
        signal = max(first, second)
        rounding = self._ulps.max() / signal if signal else LOST
        roughness = max(fourth / signal, (third / signal) ** 1.5) / 8 if signal else 0.0
        slope, curvature = differences[0] / step, self._above_rounding(differences[1]) / step / step
        noise = float(np.median(np.abs(differences[3]))) / 4 if rounding + roughness > GOOD else 0.0
        even_part = changes[nodes[1]] + changes[nodes[3]]
        return Stencil(exponent, centre, slope, curvature, even_part, rounding, roughness, noise)

    def _best_stencil(self, k: int) -> Stencil:
        place, typical = self.directions[k][:2]
        largest = np.abs(self.vector[place]).max()
        size = largest if largest and not self.directions[k].moves_several else typical
        shortest = math.frexp(largest)[1] - 51 if largest else -500
        tried: dict[int, Stencil] = {}

        def attempt(exponent: int) -> Stencil:
            exponent = min(max(exponent, shortest, -500), 1000)
            if exponent not in tried:
                tried[exponent] = self._stencil_with(k, exponent)
            return tried[exponent]

        best, usual = attempt(math.frexp(size)[1] + FIRST_STEP), math.frexp(typical)[1] + FIRST_STEP
        origin = max(best.exponent, usual - LONGER[0])
        for jump in LONGER:
            if best.rounding >= LOST:
                shortest, best = best.exponent, attempt(origin + jump)
        if best.rounding < LOST:
            # With no digits, the step strides across the function's features, or else its effect is lost in noise.
            for exponent in (*(best.exponent + jump for jump in ELSEWHERE), usual):
                if min(stencil.error for stencil in tried.values()) >= LOST:
                    attempt(exponent)
        for _ in range(MOST_REFINEMENTS):
            best = min(tried.values(), key=lambda stencil: stencil.error)
            if not GOOD < best.error < LOST or (refined := _next_exponent(best, list(tried))) is None:
                break
            attempt(refined)
        return min(tried.values(), key=lambda stencil: stencil.error)

    def _mixed_derivative(self, along: tuple[int, ...]) -> Floats:
        orders = Counter(along)
        stencils = {k: self.stencil(k) for k in orders}
        # A higher difference loses more to rounding, so it takes longer steps where noise has not lengthened them.
        longer = len(along) > 2 and all(stencil.error <= GOOD for stencil in stencils.values())
        for stretch in (4.0, 1.0, 0.25)[not longer :]:
            steps = {k: stretch * 2.0**stencil.exponent for k, stencil in stencils.items()}
            if len(along) == 2 and stretch == 1 and all(stencil.centre == CENTRED for stencil in stencils.values()):
                # Abramowitz and Stegun, 25.3.27: it needs only two more values.
                diagonal = self._change(steps) + self._change({k: -step for k, step in steps.items()})
                difference: Any = (diagonal - sum(stencil.even_part for stencil in stencils.values())) / 2
            else:
                rules = [_rule(order, stencils[k].centre) for k, order in orders.items()]
                difference = sum(
                    math.prod(weight for _, weight in nodes)
                    * self._change({k: node * steps[k] for k, (node, _) in zip(orders, nodes, strict=True)})
                    for nodes in itertools.product(*rules)
                )
            if np.isfinite(difference).all():
                break
        return functools.reduce(np.divide, [steps[k] for k in along], self._above_rounding(difference))


def _rule(order: int, centre: int) -> list[tuple[int, float]]:
    """The nodes and weights of a derivative of that order, on the side that is possible."""
    count = order + 1 + (order % 2 if centre == CENTRED else 1)
    first = -centre * (count - 1) // 4
    return [(first + k, weight) for k, weight in enumerate(_weights(count, first)[order]) if weight]


def _next_exponent(best: Stencil, tried: list[int]) -> int | None:
    """Rounding falls as 1 / h, and truncation grows as h cubed. Roughness may be noise, which wants longer steps."""
    if best.roughness <= 4 * best.rounding:
        jumps = [min(round(math.log2(best.error / AIM)), 20)]
    else:
        jumps = [-max(round(math.log2(best.error / AIM) / 3), 3), 3]
    for jump in jumps:
        beyond = [abs(other - best.exponent) for other in tried if (other - best.exponent) * jump > 0]
        if not beyond:
            return best.exponent + jump
        if min(beyond) > 5:
            return best.exponent + int(math.copysign(min(beyond) // 2, jump))
    return None
