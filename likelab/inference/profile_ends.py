"""Profile intervals: the two values of a target at which r, or r*, reaches a cutoff."""

from typing import NamedTuple

import numpy as np

from likelab.inference import chord
from likelab.inference.signed_root import Profiles, Roots
from likelab.models.arrays import Floats, Ints, Mask, quietly

MOST_ROUNDS = 100
# In units of r, which are about standard errors.
TOLERANCE = 1e-7


class Ends(NamedTuple):
    """Each is B x 2, for the lower and the upper end."""

    value: Floats
    corrected: Mask
    """False where r* was wanted, but does not exist at the end."""
    excess: Floats
    """The most by which the likelihood was seen to exceed its supposed maximum."""


@quietly
def interval_ends(
    profiles: Profiles, cutoff: float | Floats, low: Floats, high: Floats, second_start: bool = True
) -> Ends:
    """Solve ``|r| = cutoff`` on both sides at once, by a safeguarded secant search in the distance from the estimate.

    An end that does not exist is ``low`` or ``high``, and one that could not be computed is NaN.
    ``cutoff`` is one number, or B x 2. With ``second_start``, each end is fitted again from the model's own start.
    """
    search = _Search(profiles.brought_in(float(np.min(cutoff)) / 4), cutoff, low, high)
    live = np.flatnonzero((search.room > 0) & np.isfinite(search.profiles.peak.loglik + search.profiles.estimate))
    search.run(live)
    # A large problem has one ridge near its estimate, and a linear one has only one at all.
    if second_start and not (chord.suits(profiles.objective) or profiles.objective.problem.basis):
        search.run(search.on_higher_ridges())
    if profiles.targets.function is not None:
        search.cross_poles()
    return Ends(search.value.reshape(-1, 2), search.corrected.reshape(-1, 2), search.excess.reshape(-1, 2))


class _Search:
    """One search for each end. Distances are from the estimate, and a *miss* is by how much |r| passes the cutoff."""

    def __init__(self, profiles: Profiles, cutoff: float | Floats, low: Floats, high: Floats) -> None:
        count = 2 * len(low)
        self.profiles, self.cutoff = (
            profiles.take(np.arange(count) // 2),
            np.broadcast_to(cutoff, (len(low), 2)).ravel(),
        )
        self.side, self.bound = np.tile([-1.0, 1.0], len(low)), np.column_stack([low, high]).ravel()
        self.room = np.abs(self.bound - self.profiles.estimate)
        self.value = np.where(self.room == 0, self.bound, np.nan)
        self.corrected, self.excess = np.ones(count, bool), np.zeros(count)
        self.distance = np.minimum(self.cutoff * self.profiles.scale, 0.7 * self.room)

        # The bracket. r* can pass the cutoff on the far side of the estimate, so only r is known to start inside.
        self.inner = np.zeros(count) if profiles.rule is None else -self.room.reshape(-1, 2)[:, ::-1].ravel()
        self.inner_z = self.profiles.peak.z.copy()
        self.outer = np.full(count, np.inf)
        self.outer_failed, self.outer_sure = np.zeros(count, bool), np.zeros(count, bool)

        # The last point that was fitted, and how the coordinates were moving there.
        self.last, self.last_miss, self.last_z = np.zeros(count), -self.cutoff, self.inner_z.copy()
        self.last_excess, self.on_plateau = np.zeros(count), np.zeros(count, bool)
        self.heading = self.profiles.ridge * self.side[:, None]

    def run(self, live: Ints) -> None:
        for round_ in range(MOST_ROUNDS):
            if not len(live):
                break
            live = self._advance(live, round_)

    def on_higher_ridges(self) -> Ints:
        """Reopen the searches whose end is inside the interval after all, by a fit that starts elsewhere."""
        ends = np.flatnonzero(np.isfinite(self.value) & (self.value != self.bound))
        if not len(ends):
            return ends
        roots = self.profiles.take(ends).afresh(self.value[ends])
        miss = -self.side[ends] * roots.best - self.cutoff[ends]
        higher = (roots.excess > self.last_excess[ends] + 0.01) & (miss < 0)
        ends, roots = ends[higher], roots.take(higher)
        reach = self.side[ends] * (self.value - self.profiles.estimate)[ends]
        self.inner[ends], self.last[ends], self.last_miss[ends] = reach, reach, miss[higher]
        self.inner_z[ends], self.last_z[ends], self.heading[ends] = roots.z, roots.z, 0.0
        self.outer[ends], self.outer_failed[ends] = np.inf, False
        self.distance[ends] = reach + np.minimum(self.profiles.scale[ends], (self.room[ends] - reach) / 2) / 2
        return ends

    def _advance(self, live: Ints, round_: int) -> Ints:
        """Fit at each search's distance, and choose the next. Returns the searches that go on."""
        distance, side, profiles = self.distance[live], self.side[live], self.profiles.take(live)
        extrapolated = self.last_z[live] + (distance - self.last[live])[:, None] * self.heading[live]
        roots = profiles.at(profiles.estimate + side * distance, [extrapolated, self.inner_z[live]])
        miss, last_miss = -side * roots.best - self.cutoff[live], self.last_miss[live]
        # An unfinished search can only understate the profile, so it can show that a point is inside but not outside.
        inside, failed = miss < 0, np.isnan(miss) | (miss >= 0) & ~roots.sure
        # The estimate is a known point of r, but not of r*.
        first, strode = self.last[live] == 0, distance > 1.2 * self.last[live]
        slope = np.where(first, np.abs(roots.r), miss - last_miss) / (distance - self.last[live])
        secant = np.where((slope > 0) & ~failed, distance - miss / slope, np.nan)
        self._narrow(live, roots, miss, failed)
        self._remember(live[~failed], roots.take(~failed), miss[~failed])

        # The secant's own miss is about the product of the last two, so it need not be fitted to be accepted.
        sharp = (np.abs(miss * last_miss) < TOLERANCE) & (np.abs(miss) < 0.01 * np.abs(last_miss)) & ~np.isnan(secant)
        found = sharp | ~failed & (np.abs(miss) < TOLERANCE)
        pinched = self.outer[live] - self.inner[live] < 1e-8 * np.maximum(np.abs(distance), 1e-6 * profiles.scale)
        endless = inside & self._exhausted(live, level=np.abs(miss - last_miss) < 1e-4)
        endless |= self._overflowed(live, failed & ~np.isnan(miss), pinched)
        telling = roots.sure & ~failed & strode & ~first
        self.on_plateau[live[telling]] = ((np.abs(miss - last_miss) < 1e-3) & (miss < -0.01))[telling]
        reach = np.select([sharp, found, pinched & self.outer_sure[live]], [secant, distance, self.inner[live]], np.nan)
        self.value[live] = np.where(endless, self.bound[live], profiles.estimate + side * reach)
        self.corrected[live[endless]] = True
        self.distance[live] = self._next(live, secant, inside, round_)
        return live[~(found | pinched | endless)]

    def cross_poles(self) -> None:
        """A ratio that reaches infinity comes back from the other side, and then neither end exists."""
        opposite = np.arange(len(self.value)) ^ 1
        ends = np.flatnonzero(np.isinf(self.value) & np.isfinite(self.value[opposite]) & self.profiles.peak.ok)
        layout = self.profiles.objective.problem.layout
        for overshoot in (0.003, 0.03) if len(ends) else ():
            profiles = self.profiles.take(ends)
            z = np.clip(self.last_z[ends] + overshoot * (self.last_z[ends] - profiles.peak.z), layout.low, layout.high)
            psi = profiles.targets.linearised(z)[0]
            crossed = self.side[ends] * (psi - self.value[opposite[ends]]) < 0
            crossed &= np.abs(profiles.at(psi, [z]).best) < self.cutoff[opposite[ends]]
            self.value[opposite[ends[crossed]]] = self.bound[opposite[ends[crossed]]]

    def _narrow(self, live: Ints, roots: Roots, miss: Floats, failed: Mask) -> None:
        inside = miss < 0
        within, beyond = live[inside], live[~inside]
        self.excess[live] = np.fmax(self.excess[live], roots.excess)
        self.inner[within], self.inner_z[within] = self.distance[within], roots.z[inside]
        reopened = within[self.distance[within] >= self.outer[within]]
        self.outer[reopened], self.outer_failed[reopened] = np.inf, False
        self.outer[beyond], self.outer_failed[beyond] = self.distance[beyond], failed[~inside]
        # Where the data are impossible, the point is outside for certain.
        self.outer_sure[beyond] = (~failed | np.isnan(miss))[~inside]

    def _remember(self, moved: Ints, roots: Roots, miss: Floats) -> None:
        travelled = self.distance[moved] - self.last[moved]
        self.heading[moved] = np.nan_to_num((roots.z - self.last_z[moved]) / travelled[:, None])
        self.last[moved], self.last_miss[moved], self.last_z[moved] = self.distance[moved], miss, roots.z
        self.corrected[moved], self.last_excess[moved] = ~np.isnan(roots.correction), roots.excess

    def _overflowed(self, live: Ints, unfinished: Mask, pinched: Mask) -> Mask:
        """Whether the fits have broken down on the way to an open end, long before the search would give up."""
        far, plateau = self.last[live] > 10 * self.profiles.scale[live], self.on_plateau[live]
        # Overflow can also make the data seem impossible. A true edge would not be so far from the estimate.
        remote = far & (self.last[live] > 10 * np.abs(self.profiles.estimate[live])) & (self.last_miss[live] < -0.01)
        cut_short = plateau & ~self.outer_sure[live] | remote & (plateau | self.profiles.peak.ok[live])
        return unfinished & far & plateau | pinched & cut_short

    def _exhausted(self, live: Ints, level: Mask) -> Mask:
        """Whether the search has all but reached the bound, or infinity. A ``level`` profile need not go as far."""
        distance, room = self.distance[live], self.room[live]
        size = np.maximum(self.profiles.scale[live], np.abs(self.profiles.estimate[live]))
        at_infinity = distance > np.where(level, 300, 1e12) * size
        at_bound = room - distance < np.where(level, 1e-4, 1e-13) * room
        return np.isinf(self.outer[live]) & np.where(np.isinf(room), at_infinity, at_bound)

    def _next(self, live: Ints, secant: Floats, inside: Mask, round_: int) -> Floats:
        distance, inner, outer = self.distance[live], self.inner[live], self.outer[live]
        growth = np.maximum(np.abs(distance), self.profiles.scale[live]) * (1.5 if round_ < 6 else 5.0)
        top = np.where(np.isinf(outer), distance + np.minimum(growth, 0.9 * (self.room[live] - distance)), outer)
        bottom = np.where(inner < 0, np.maximum(inner, distance - growth), inner)
        trusted = (secant > bottom) & (secant < top) & (round_ < 8 or round_ % 2 == 0)
        # A point that failed from afar may succeed from nearer, so it is tried again after each advance.
        retry = inside & self.outer_failed[live]
        return np.select([trusted, retry, np.isinf(outer)], [secant, outer, top], (bottom + top) / 2)
