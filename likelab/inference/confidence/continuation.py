"""Following profiles from their estimates: predict the next constrained fit, correct it, or shorten the step."""

import numpy as np

from likelab.inference.confidence.profile_likelihood import Profiles, Roots
from likelab.inference.confidence.root_search import crossings
from likelab.inference.optimise.newton import BESIDE, magnitude
from likelab.inference.solution import Cause
from likelab.models.arrays import Floats, Ints, Mask

# In units of r, which are about standard errors. A profile that changes by less over a long step is level.
LEVEL = 1e-3
# A level profile is followed to this many times the target's size, or to within this share of the way to its bound.
FAR, NEAR_BOUND = 300, 1e-4
# The powers of ten that a coordinate may travel before its derivatives near the end of the range of float64.
DECADES = 100


class Paths:
    """One path for each end. Distances are from the estimate, and a *miss* is by how much |r| passes the cutoff."""

    def __init__(self, profiles: Profiles, side: Floats, cutoff: Floats, bound: Floats) -> None:
        self.profiles, self.side, self.cutoff, self.bound = profiles, side, cutoff.copy(), bound
        count, peak = len(side), profiles.peak
        self.room = np.abs(bound - profiles.estimate)
        if profiles.targets.function is None:
            # An estimate on a bound stays a hair inside it if the formula is 0 / 0 there, and nearer is only noise.
            beside = self.room < BESIDE * magnitude(profiles.objective.problem.layout.start[profiles.pivot], bound)
            self.room[beside & (peak.cause == Cause.ON_BOUND) & peak.named[np.arange(count), profiles.pivot]] = 0.0
        self.end = np.where(self.room == 0, bound, np.nan)
        self.corrected, self.excess = np.ones(count, bool), np.zeros(count)

        # The farthest fit that was inside, and the last fit of all, with how the coordinates were moving there.
        self.inner, self.inner_z = np.zeros(count), peak.z.copy()
        self.last, self.last_z, self.last_miss, self.last_excess = np.zeros(count), peak.z.copy(), -cutoff, 0 * cutoff
        self.heading, self.growth = profiles.ridge * side[:, None], np.zeros(peak.z.shape)
        self.level = np.zeros(count, bool)

    def restart(self, ends: Ints, distance: Floats, z: Floats, miss: Floats) -> None:
        """Forget these paths, but for one point that is inside."""
        self.inner[ends], self.last[ends], self.last_miss[ends], self.level[ends] = distance, distance, miss, False
        self.inner_z[ends], self.last_z[ends], self.heading[ends], self.growth[ends] = z, z, 0.0, 0.0

    def move(self, ends: Ints, cutoff: Floats) -> None:
        """Give these ends other cutoffs, and go on from where they are."""
        change, self.cutoff[ends] = cutoff - self.cutoff[ends], cutoff
        self.last_miss[ends] -= change
        back = ends[change < 0]
        self.inner[back], self.inner_z[back] = 0.0, self.profiles.peak.z[back]
        self.follow(ends, self.last[ends] * change / (cutoff - change))

    def follow(self, ends: Ints, step: Floats, least: Floats | None = None) -> None:
        """Find these ends, beginning with a step from the last fit. They lie past the inner point, or ``least``."""
        profiles, last, room = self.profiles.take(ends), self.last[ends], self.room[ends]
        distance, beyond = crossings(
            lambda live, distance: self._miss(ends[live], distance),
            last + np.minimum(step, 0.7 * (room - last)),
            (last, self.last_miss[ends]),
            profiles.scale,
            (self.inner[ends] if least is None else least, room),
        )
        # Overflow can stop a path, or make the data seem impossible. A true edge would not be so far from the estimate.
        remote = (distance > 10 * self._size(ends)) & (self.level[ends] | profiles.peak.ok)
        overflowed = ~np.isfinite(beyond) & (remote | self._extreme(ends)) | np.isnan(beyond) & self.level[ends]
        endless = np.isinf(distance) | overflowed & (self.last_miss[ends] < -0.01)
        reached = np.where(np.isnan(beyond), np.nan, profiles.estimate + self.side[ends] * distance)
        self.end[ends] = np.where(endless, self.bound[ends], reached)
        self.corrected[ends[endless]] = True

    def _size(self, ends: Ints) -> Floats:
        return np.maximum(self.profiles.scale[ends], np.abs(self.profiles.estimate[ends]))

    def _extreme(self, ends: Ints) -> Mask:
        sizes = np.abs(self.inner_z[ends]) / magnitude(self.profiles.peak.z[ends])
        return np.any((np.abs(np.log10(sizes)) > DECADES) & (sizes > 0), axis=1)

    def _predictions(self, ends: Ints, distance: Floats) -> list[Floats]:
        ahead, z = (distance - self.last[ends])[:, None], self.last_z[ends]
        guesses = [z + ahead * self.heading[ends], self.inner_z[ends]]
        # An amplitude may follow a rate over many powers of ten, along a ridge that is straight only in logs.
        if (steep := np.abs(ahead * self.growth[ends]) > 1).any():
            guesses.insert(1, np.where(steep, z * np.exp(ahead * self.growth[ends]), guesses[0]))
        return guesses

    def _miss(self, ends: Ints, distance: Floats) -> Floats:
        profiles, guesses, last = self.profiles.take(ends), self._predictions(ends, distance), self.last[ends]
        roots = profiles.at(profiles.estimate + self.side[ends] * distance, guesses)
        miss = -self.side[ends] * roots.best - self.cutoff[ends]
        # An unfinished fit can only understate the profile, so it can show that a point is inside but not outside.
        refused = (miss >= 0) & ~roots.sure
        long_step = distance - self.inner[ends] > np.maximum(self.inner[ends], profiles.scale) / 16
        if len(odd := np.flatnonzero((miss < 0) & long_step & profiles.strays(roots.z, guesses))):
            refused[odd] = profiles.take(odd).jumped(self.inner_z[ends[odd]], roots.z[odd])

        change = np.abs(miss - self.last_miss[ends])
        arrived = np.where(
            np.isinf(self.room[ends]), distance > FAR * self._size(ends), distance > (1 - NEAR_BOUND) * self.room[ends]
        )
        endless = (miss < 0) & ~refused & arrived & (change < LEVEL / 10)
        # Fits break down on the way to an open end, long before the search would give up.
        on_plateau = self.level[ends] & (last > 10 * profiles.scale)
        endless |= (miss >= 0) & ~roots.converged & (on_plateau | self._extreme(ends) & (self.last_miss[ends] < -0.01))

        kept = ~refused & ~np.isnan(miss)
        telling = kept & roots.sure & (distance > 1.2 * last) & (last != 0)
        level = (np.fmin(change, np.abs(roots.excess - self.last_excess[ends])) < LEVEL) & (miss < -0.01)
        self.level[ends[telling]], self.excess[ends] = level[telling], np.fmax(self.excess[ends], roots.excess)
        self._advance(ends[kept], distance[kept], roots.take(kept), miss[kept])
        return np.select([endless, refused, np.isnan(miss)], [-np.inf, np.nan, np.inf], miss)

    def _advance(self, ends: Ints, distance: Floats, roots: Roots, miss: Floats) -> None:
        travelled, inside = (distance - self.last[ends])[:, None], miss < 0
        self.heading[ends] = np.nan_to_num((roots.z - self.last_z[ends]) / travelled)
        self.growth[ends] = np.nan_to_num(np.log(roots.z / self.last_z[ends]) / travelled, posinf=0.0, neginf=0.0)
        self.last[ends], self.last_miss[ends], self.last_z[ends] = distance, miss, roots.z
        self.corrected[ends], self.last_excess[ends] = ~np.isnan(roots.correction), roots.excess
        self.inner[ends[inside]], self.inner_z[ends[inside]] = distance[inside], roots.z[inside]
