"""Profile intervals: the two values of a target at which r, or r*, reaches a cutoff."""

import dataclasses
from typing import NamedTuple

import numpy as np

from likelab.inference.confidence.profile_likelihood import Profiles, Roots
from likelab.inference.optimise import chord
from likelab.inference.optimise.diagnosis import FLAT, rounding_noise
from likelab.inference.optimise.newton import BESIDE, magnitude
from likelab.inference.solution import Cause
from likelab.models.arrays import Floats, Ints, Mask, quietly

MOST_ROUNDS = 100
# In units of r, which are about standard errors.
TOLERANCE = 1e-7
# Where a profile is far from a parabola, each end is fitted again from this many of the other searches' points.
RIVAL_STARTS, MOST_RIVAL_FITS, MOST_REVIEWS = 4, 120, 3


class Ends(NamedTuple):
    """Each is B x 2, for the lower and the upper end."""

    value: Floats
    corrected: Mask
    """False where r* was wanted, but does not exist at the end."""
    excess: Floats
    """The most by which the likelihood was seen to exceed its supposed maximum."""
    landmarks: Floats
    """K x P: far-flung points that are known to lie within the cutoff."""


@quietly
def interval_ends(
    profiles: Profiles,
    cutoff: float | Floats,
    low: Floats,
    high: Floats,
    second_start: bool = True,
    landmarks: Floats | None = None,
) -> Ends:
    """Solve ``|r| = cutoff`` on both sides at once, by a safeguarded secant search in the distance from the estimate.

    An end that does not exist is ``low`` or ``high``, and one that could not be computed is NaN.
    ``cutoff`` is one number, or B x 2. With ``second_start``, each end is fitted again from the model's own start,
    from the other ends, and from the ``landmarks`` of an earlier call. The profiles must then share one data set.
    """
    search = _Search(profiles.brought_in(float(np.min(cutoff)) / 4), cutoff, low, high, landmarks)
    live = np.flatnonzero((search.room > 0) & np.isfinite(search.profiles.peak.loglik + search.profiles.estimate))
    search.run(live)
    # A large problem has one ridge near its estimate, and a linear one has only one at all.
    if second_start and not (chord.suits(profiles.objective) or profiles.objective.problem.basis):
        search.run(search.over_chasms())
        for _ in range(MOST_REVIEWS):
            if not len(reopened := search.on_higher_ridges()):
                break
            search.run(reopened)
    if profiles.targets.function is not None:
        search.cross_poles()
    value, excess = search.value.reshape(-1, 2), search.excess.reshape(-1, 2)
    return Ends(value, search.corrected.reshape(-1, 2), excess, search.landmarks)


class _Search:
    """One search for each end. Distances are from the estimate, and a *miss* is by how much |r| passes the cutoff."""

    def __init__(
        self, profiles: Profiles, cutoff: float | Floats, low: Floats, high: Floats, landmarks: Floats | None
    ) -> None:
        count = 2 * len(low)
        self.profiles, self.cutoff = (
            profiles.take(np.arange(count) // 2),
            np.broadcast_to(cutoff, (len(low), 2)).ravel(),
        )
        self.side, self.bound = np.tile([-1.0, 1.0], len(low)), np.column_stack([low, high]).ravel()
        self.room = np.abs(self.bound - self.profiles.estimate)
        if profiles.targets.function is None:
            # An estimate on a bound stays a hair inside it if the formula is 0 / 0 there, and nearer is only noise.
            peak, own = self.profiles.peak, (np.arange(count), self.profiles.pivot)
            beside = self.room < BESIDE * magnitude(profiles.objective.problem.layout.start[own[1]], self.bound)
            self.room[beside & (peak.cause == Cause.ON_BOUND) & peak.named[own]] = 0.0
        self.value = np.where(self.room == 0, self.bound, np.nan)
        self.corrected, self.excess = np.ones(count, bool), np.zeros(count)
        self.distance = np.minimum(self.cutoff * self.profiles.scale, 0.7 * self.room)

        # The bracket. r* can pass the cutoff on the far side of the estimate, so only r is known to start inside.
        self.innermost = np.zeros(count) if profiles.rule is None else -self.room.reshape(-1, 2)[:, ::-1].ravel()
        self.inner, self.inner_z = self.innermost.copy(), self.profiles.peak.z.copy()
        self.waypoints = self.inner_z[:0] if landmarks is None else landmarks
        self.outer = np.full(count, np.inf)
        self.outer_failed, self.outer_sure = np.zeros(count, bool), np.zeros(count, bool)

        # The last point that was fitted, and how the coordinates were moving there.
        self.last, self.last_miss, self.last_z = np.zeros(count), -self.cutoff, self.inner_z.copy()
        self.last_excess, self.on_plateau = np.zeros(count), np.zeros(count, bool)
        self.heading, self.growth = self.profiles.ridge * self.side[:, None], np.zeros(self.last_z.shape)

    @property
    def landmarks(self) -> Floats:
        return np.vstack([self.waypoints, self.inner_z])

    @property
    def _lopsided(self) -> Mask:
        """The ends that are far from where a parabola would put them."""
        stretch = np.abs(self.value - self.profiles.estimate) / (self.cutoff * self.profiles.scale)
        return ~(self.profiles.peak.ok & (np.abs(np.log2(stretch)) < 1)) & ~self.profiles.of_noise

    def run(self, live: Ints) -> None:
        for round_ in range(MOST_ROUNDS):
            if not len(live):
                break
            live = self._advance(live, round_)

    def over_chasms(self) -> Ints:
        """Reopen the searches that leapt over 0, although the data rule it out: to a mirror image, or past a pole."""
        estimate = self.profiles.estimate
        ends = np.flatnonzero(self._lopsided & (self.side * estimate < 0) & (self.inner > np.abs(estimate)))
        if not len(ends):
            return ends
        # At 0 itself a formula may be 0 / 0.
        profiles, psi = self.profiles.take(ends), 1e-6 * estimate[ends]
        roots = profiles.at(psi, [profiles.along_ridge(psi), profiles.peak.z])
        inside = -self.side[ends] * roots.best < self.cutoff[ends]
        self.waypoints, ends = np.vstack([self.waypoints, roots.z[inside]]), ends[~inside]
        self._resume(ends, np.zeros(len(ends)), self.profiles.peak.z[ends], -self.cutoff[ends])
        self.inner[ends], self.outer[ends], self.outer_failed[ends] = (
            self.innermost[ends],
            np.abs(psi - profiles.estimate)[~inside],
            True,
        )
        self.distance[ends] = self.outer[ends] / 2
        return ends

    def on_higher_ridges(self) -> Ints:
        """Reopen the searches whose end is inside the interval after all, by a fit that starts elsewhere."""
        estimate = self.profiles.estimate
        reach = np.where(np.isnan(self.value), self.outer, self.side * (self.value - estimate))
        ends = np.flatnonzero(np.isfinite(reach) & (self.value != self.bound))
        if not len(ends):
            return ends
        profiles, psi = self.profiles.take(ends), (estimate + self.side * reach)[ends]
        roots = profiles.afresh(psi)
        if self._lopsided.any() and len(ends) <= MOST_RIVAL_FITS:
            self._try_landmarks(ends, psi, roots)
        miss = -self.side[ends] * roots.best - self.cutoff[ends]
        higher = ((roots.excess > self.last_excess[ends] + 0.01) | np.isnan(self.value[ends])) & (miss < -1e-3)
        self.excess[ends] = np.fmax(self.excess[ends], roots.excess)
        ends = ends[higher]
        self._resume(ends, reach[ends], roots.z[higher], miss[higher])
        self.distance[ends] = reach[ends] + np.minimum(self.profiles.scale, (self.room - reach) / 2)[ends] / 2
        return ends

    def _try_landmarks(self, ends: Ints, psi: Floats, roots: Roots) -> None:
        """Improve the fits at these ends, from the landmarks that lie farthest on their side."""
        points, profiles = self.landmarks, self.profiles.take(ends)
        pairs = profiles.targets.take(np.repeat(np.arange(len(ends)), len(points)))
        outward = pairs.linearised(np.tile(points, (len(ends), 1)))[0].reshape(len(ends), -1) * self.side[ends, None]
        outward[np.arange(len(ends)), len(self.waypoints) + ends] = -np.inf
        chosen = np.argsort(-outward, axis=1, kind="stable")[:, : min(RIVAL_STARTS, MOST_RIVAL_FITS // len(ends))]
        owners = np.repeat(np.arange(len(ends)), chosen.shape[1])
        tries = dataclasses.replace(profiles.take(owners), rule=None).afresh(psi[owners], points[chosen.ravel()])
        # A landmark on the way to infinity may lead to where the likelihood is only rounding.
        tries.excess[rounding_noise(profiles.objective.take(owners), tries.z) > FLAT] = -np.inf
        best = tries.take(
            np.argmax(tries.excess.reshape(chosen.shape), axis=1) + chosen.shape[1] * np.arange(len(ends))
        )
        if len(higher := np.flatnonzero(best.excess > np.maximum(roots.excess, self.last_excess[ends]) + 0.01)):
            roots.adopt(higher, profiles.take(higher).afresh(psi[higher], best.z[higher]))

    def _resume(self, ends: Ints, reach: Floats, z: Floats, miss: Floats) -> None:
        """Forget these searches, but for one point that is inside."""
        self.inner[ends], self.last[ends], self.last_miss[ends] = reach, reach, miss
        self.inner_z[ends], self.last_z[ends], self.heading[ends], self.growth[ends] = z, z, 0.0, 0.0
        self.outer[ends], self.outer_failed[ends], self.on_plateau[ends] = np.inf, False, False

    def _guesses(self, live: Ints) -> list[Floats]:
        ahead, z = (self.distance - self.last)[live, None], self.last_z[live]
        guesses = [z + ahead * self.heading[live], self.inner_z[live]]
        # An amplitude may follow a rate over many powers of ten, along a ridge that is straight only in logs.
        if (steep := np.abs(ahead * self.growth[live]) > 1).any():
            guesses.insert(1, np.where(steep, z * np.exp(ahead * self.growth[live]), guesses[0]))
        return guesses

    def _advance(self, live: Ints, round_: int) -> Ints:
        """Fit at each search's distance, and choose the next. Returns the searches that go on."""
        distance, side, profiles = self.distance[live], self.side[live], self.profiles.take(live)
        roots = profiles.at(profiles.estimate + side * distance, self._guesses(live))
        miss, last_miss = -side * roots.best - self.cutoff[live], self.last_miss[live]
        # An unfinished search can only understate the profile, so it can show that a point is inside but not outside.
        inside, failed = miss < 0, np.isnan(miss) | (miss >= 0) & ~roots.sure
        # The estimate is a known point of r, but not of r*.
        first, strode = self.last[live] == 0, distance > 1.2 * self.last[live]
        slope = np.where(first, np.abs(roots.r), miss - last_miss) / (distance - self.last[live])
        secant = np.where((slope > 0) & ~failed, distance - miss / slope, np.nan)
        level = np.fmin(np.abs(miss - last_miss), np.abs(roots.excess - self.last_excess[live])) < 1e-3
        self._narrow(live, roots, miss, failed)
        self._remember(live[~failed], roots.take(~failed), miss[~failed])

        # The secant's own miss is about the product of the last two, so it need not be fitted to be accepted.
        sharp = (np.abs(miss * last_miss) < TOLERANCE) & (np.abs(miss) < 0.01 * np.abs(last_miss)) & ~np.isnan(secant)
        found = sharp | ~failed & (np.abs(miss) < TOLERANCE)
        pinched = self.outer[live] - self.inner[live] < 1e-8 * np.maximum(np.abs(distance), 1e-6 * profiles.scale)
        endless = inside & self._exhausted(live, level=np.abs(miss - last_miss) < 1e-4)
        endless |= self._overflowed(live, (miss >= 0) & ~roots.converged, pinched)
        telling = roots.sure & ~failed & strode & ~first
        self.on_plateau[live[telling]] = (level & (miss < -0.01))[telling]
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
        growth = np.log(roots.z / self.last_z[moved]) / travelled[:, None]
        self.growth[moved] = np.nan_to_num(growth, posinf=0.0, neginf=0.0)
        self.last[moved], self.last_miss[moved], self.last_z[moved] = self.distance[moved], miss, roots.z
        self.corrected[moved], self.last_excess[moved] = ~np.isnan(roots.correction), roots.excess

    def _overflowed(self, live: Ints, unfinished: Mask, pinched: Mask) -> Mask:
        """Whether the fits have broken down on the way to an open end, long before the search would give up."""
        far, plateau = self.last[live] > 10 * self.profiles.scale[live], self.on_plateau[live]
        # Overflow can also make the data seem impossible. A true edge would not be so far from the estimate.
        remote = far & (self.last[live] > 10 * np.abs(self.profiles.estimate[live])) & (self.last_miss[live] < -0.01)
        cut_short = plateau & ~self.outer_sure[live] | remote & (plateau | self.profiles.peak.ok[live])
        # A coordinate that has followed this far has derivatives at the end of the range of float64.
        sizes = np.abs(self.inner_z[live]) / magnitude(self.profiles.peak.z[live])
        extreme = (np.abs(np.log10(sizes)) > 100) & (sizes > 0)
        following = (extreme & (np.abs(self.growth[live] * self.last[live, None]) > 50)).any(axis=1)
        cut_short |= extreme.any(axis=1) & (self.last_miss[live] < -0.01)
        return unfinished & (far & plateau | following) | pinched & cut_short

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
        # Only a secant that points there, or a lack of room on this side, is a reason to look beyond the estimate.
        bottom = np.where(outer > 1e-4 * self.profiles.scale[live], np.maximum(bottom, 0.0), bottom)
        # A fit from afar may have failed, or ended on a lower ridge than the inner points lead to. Nearer, it may not.
        retry = inside & np.isfinite(outer) & (self.outer_failed[live] | ~(secant < outer))
        # Where a value was impossible, 0 is the likeliest edge, and halving would take long to find it.
        zero = -self.side[live] * self.profiles.estimate[live] * (1 + 1e-9)
        at_zero = self.outer_failed[live] & self.outer_sure[live] & (np.maximum(inner, 0) < zero) & (zero < outer)
        choices = [secant, zero, outer, top]
        return np.select([trusted, at_zero, retry, np.isinf(outer)], choices, (bottom + top) / 2)
