"""Profile intervals: the two values of a target at which r, or r*, reaches a cutoff."""

from typing import NamedTuple

import numpy as np

from likelab.inference.signed_root import Profiles
from likelab.models.arrays import Floats, Mask, quietly

MOST_ROUNDS = 100
TOLERANCE = 1e-7


class Ends(NamedTuple):
    """Each is B x 2, for the lower and the upper end."""

    value: Floats
    corrected: Mask
    """False where r* was wanted, but does not exist at the end."""
    excess: Floats
    """The most by which the likelihood was seen to exceed its supposed maximum."""


@quietly
def interval_ends(profiles: Profiles, cutoff: float, low: Floats, high: Floats) -> Ends:
    """Solve ``|r| = cutoff`` on both sides at once, by a safeguarded secant search in the distance from the estimate.

    An end that does not exist is ``low`` or ``high``, and one that could not be computed is NaN.
    """
    count = len(low)
    both, side = profiles.take(np.repeat(np.arange(count), 2)), np.tile([-1.0, 1.0], count)
    bound, other_bound = np.column_stack([low, high]).ravel(), np.column_stack([high, low]).ravel()
    room, scale = np.abs(bound - both.estimate), both.scale
    ends = Ends(np.where(room == 0, bound, np.nan), np.ones(2 * count, bool), np.zeros(2 * count))
    # r* can pass the cutoff on the far side of the estimate, so only r is known to start inside.
    inner = np.zeros(2 * count) if both.rule is None else -np.abs(other_bound - both.estimate)
    outer, outer_sure, outer_failed = np.full(2 * count, np.inf), *np.zeros((2, 2 * count), bool)
    last, last_miss, last_z = np.zeros(2 * count), np.full(2 * count, -cutoff), both.peak.z.copy()
    inner_z, heading = both.peak.z.copy(), both.ridge * side[:, None]
    distance = np.minimum(cutoff * scale, 0.7 * room)
    live = np.flatnonzero((room > 0) & np.isfinite(both.peak.loglik + both.estimate))

    for round_ in range(MOST_ROUNDS):
        if not len(live):
            break
        t, s = distance[live], side[live]
        guesses = [last_z[live] + (t - last[live])[:, None] * heading[live], inner_z[live]]
        roots = both.take(live).at(both.estimate[live] + s * t, guesses)
        miss = -s * roots.best - cutoff
        ends.excess[live] = np.fmax(ends.excess[live], roots.excess)
        # An unfinished search can only understate the profile, so it can show that a point is inside but not outside.
        inside, failed = miss < 0, np.isnan(miss) | (miss >= 0) & ~roots.sure
        slope = (miss - last_miss[live]) / (t - last[live])
        if round_ == 0:
            slope = np.abs(roots.r) / t
        level = inside & (np.abs(miss - last_miss[live]) < 1e-4)

        retried = inside & (t >= outer[live])
        inner[live], inner_z[live[inside]] = np.where(inside, t, inner[live]), roots.z[inside]
        outer[live] = np.where(retried, np.inf, np.where(inside, outer[live], t))
        outer_failed[live] = np.where(inside, outer_failed[live] & ~retried, failed)
        outer_sure[live] = np.where(inside, outer_sure[live], ~failed | np.isnan(miss))
        moved = live[~failed]
        heading[moved] = np.nan_to_num((roots.z[~failed] - last_z[moved]) / (t[~failed] - last[moved])[:, None])
        last[moved], last_miss[moved], last_z[moved] = t[~failed], miss[~failed], roots.z[~failed]
        ends.corrected[moved] = ~np.isnan(roots.correction[~failed])

        secant = np.where(slope > 0, t - miss / slope, np.nan)
        found = ~failed & (np.abs(miss) < TOLERANCE)
        pinched = outer[live] - inner[live] < 1e-8 * np.maximum(np.abs(t), 1e-6 * scale[live])
        far = np.maximum(scale[live], np.abs(both.estimate[live]))
        endless = (
            inside
            & np.isinf(outer[live])
            & np.where(
                np.isinf(room[live]),
                (level & (t > 300 * far)) | (t > 1e12 * far),
                room[live] - t < np.where(level, 1e-4, 1e-13) * room[live],
            )
        )
        reach = np.where(found, t, np.where(outer_sure[live], inner[live], np.nan))
        ends.value[live] = np.where(
            endless, bound[live], np.where(found | pinched, both.estimate[live] + s * reach, np.nan)
        )
        ends.corrected[live[endless]] = True

        growth = np.maximum(np.abs(t), scale[live]) * (1.5 if round_ < 6 else 5.0)
        top = np.where(np.isinf(outer[live]), np.minimum(t + growth, t + 0.9 * (room[live] - t)), outer[live])
        bottom = np.maximum(inner[live], np.where(inner[live] < 0, t - growth, -np.inf))
        fallback = np.where(np.isinf(outer[live]), top, (bottom + top) / 2)
        trusted = (secant > bottom) & (secant < top) & ~failed & (round_ < 8 or round_ % 2 == 0)
        # A point that failed from afar may succeed from nearer, so it is tried again after each advance.
        distance[live] = np.where(trusted, secant, np.where(inside & outer_failed[live], outer[live], fallback))
        live = live[~(found | pinched | endless)]
    return Ends(*(part.reshape(count, 2) for part in ends))  # type: ignore[arg-type]
