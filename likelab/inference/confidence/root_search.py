"""The one root search: for a batch of rays, the distance along each at which a region ends."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from likelab.models.arrays import Floats, Ints, quietly

MOST_ROUNDS = 100
# A ray that is still inside at this many times its scale, or within this share of its limit, has no end.
FARTHEST, NEAREST_LIMIT = 1e12, 1e-13

Miss = Callable[[Ints, Floats], Floats]
"""From some rays and a distance along each, to a smooth function that is negative inside the region.

Three values are special: infinity is outside for certain, minus infinity says that the ray never leaves, and NaN asks
for a shorter step.
"""


class Crossings(NamedTuple):
    distance: Floats
    """Infinite where the ray never leaves the region. Where the miss jumps, the last distance that was inside."""
    beyond: Floats
    """The miss just past the distance: 0 at a root, NaN where the search could get no further."""


@quietly
def crossings(
    miss: Miss,
    first: Floats,
    known: tuple[Floats | float, Floats | float] = (np.nan, np.nan),
    scale: Floats | float = 1.0,
    limits: tuple[Floats | float, Floats | float] = (0.0, np.inf),
    tolerance: float = 1e-7,
) -> Crossings:
    """Solve ``miss = 0`` by secant steps inside a bracket, beginning at the distances ``first``.

    ``known`` is a distance and the miss there, which need only be roughly right; without it, the first slope is
    taken as 1. The root lies within the ``limits``. Steps outward grow by a bounded factor, and a point that was
    outside is tried again if nearer ones do not lead to it, so ``miss`` may follow a path from one call to the next.
    """
    distance, last, last_miss, scale, inner, room = (
        np.array(np.broadcast_to(part, len(first)), float) for part in (first, *known, scale, *limits)
    )
    outer, outer_miss = np.full(len(first), np.inf), np.full(len(first), np.nan)
    result, live = Crossings(np.full(len(first), np.nan), np.full(len(first), np.nan)), np.arange(len(first))
    for round_ in range(MOST_ROUNDS):
        if not len(live):
            break
        here = miss(live, distance)
        inside, usable, slope = here < 0, np.isfinite(here), (here - last_miss) / (distance - last)
        slope[np.isnan(last)] = 1.0
        secant = np.where(usable & (slope > 0), distance - here / slope, np.nan)
        inner, outer_miss = np.where(inside, distance, inner), np.where(inside, outer_miss, here)
        outer = np.where(inside, np.where(distance < outer, outer, np.inf), distance)

        # The secant's own miss is about the product of the last two, so it need not be tried to be accepted.
        sharp = (np.abs(here * last_miss) < tolerance) & (np.abs(here) < 0.01 * np.abs(last_miss)) & ~np.isnan(secant)
        found = sharp | (np.abs(here) < tolerance)
        pinched = outer - inner < tolerance / 10 * np.maximum(np.abs(distance), 1e-6 * scale)
        spent = np.where(np.isinf(room), distance > FARTHEST * scale, room - distance < NEAREST_LIMIT * room)
        endless = (here == -np.inf) | np.isinf(outer) & spent
        best = np.where(
            found,
            np.where(
                np.abs(secant - distance) < np.where(np.isnan(last), scale, np.abs(distance - last)), secant, distance
            ),
            inner,
        )
        result.distance[live] = np.where(endless, np.inf, best)
        result.beyond[live] = np.where(found | endless, 0.0, np.where(pinched, outer_miss, np.nan))
        last, last_miss = np.where(usable, distance, last), np.where(usable, here, last_miss)

        growth = np.maximum(np.abs(distance), scale) * (1.5 if round_ < 6 else 5.0)
        top = np.where(np.isinf(outer), distance + np.minimum(growth, 0.9 * (room - distance)), outer)
        bottom = np.where(inner < 0, np.maximum(inner, distance - growth), inner)
        trusted = (secant > bottom) & (secant < top) & (round_ < 8 or round_ % 2 == 0)
        # Only a secant that points there, or a lack of room on this side, is a reason to try a negative distance.
        bottom = np.where(outer > 1e-4 * scale, np.maximum(bottom, 0.0), bottom)
        onward = np.isinf(outer) | inside & (~np.isfinite(outer_miss) | ~(secant < outer))
        distance = np.select([trusted, onward], [secant, top], (bottom + top) / 2)

        going = ~(found | pinched | endless)
        live, distance, last, last_miss, scale, inner, outer, outer_miss, room = (
            part[going] for part in (live, distance, last, last_miss, scale, inner, outer, outer_miss, room)
        )
    return result
