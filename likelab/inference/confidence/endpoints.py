"""Profile intervals: the two values of a target at which r, or r*, reaches a cutoff.

Each end is found by following the profile from the estimate. It is then reviewed, since one ridge need not be all.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from likelab.inference.confidence.continuation import Paths
from likelab.inference.confidence.profile_likelihood import HIGHER, Profiles
from likelab.inference.optimise import chord
from likelab.inference.optimise.diagnosis import FLAT, rounding_noise
from likelab.inference.optimise.search import starts
from likelab.models.arrays import Floats, Ints, Mask, quietly

# Where a profile is far from a parabola, each end is fitted again from this many of the other paths' points.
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


def interval_ends(
    profiles: Profiles,
    cutoff: float | Floats,
    low: Floats,
    high: Floats,
    second_start: bool = True,
    landmarks: Floats | None = None,
) -> Ends:
    """Solve ``|r| = cutoff`` on both sides of each estimate. ``cutoff`` is one number, or B x 2.

    An end that does not exist is ``low`` or ``high``, and one that could not be computed is NaN. With
    ``second_start``, each end is fitted again from the model's own start, from the ``landmarks`` of an earlier call,
    and, if the profiles share one data set, from the other ends.
    """
    return reviewed(followed(profiles, cutoff, low, high), second_start, landmarks)


@quietly
def followed(profiles: Profiles, cutoff: float | Floats, low: Floats, high: Floats) -> Paths:
    """The paths to each profile's lower and upper end, in turn."""
    count = len(low)
    both = profiles.brought_in(float(np.min(cutoff)) / 4).take(np.arange(2 * count) // 2)
    cutoffs, bounds = np.broadcast_to(cutoff, (count, 2)).ravel(), np.column_stack([low, high]).ravel()
    paths = Paths(both, np.tile([-1.0, 1.0], count), cutoffs, bounds)
    ends = np.flatnonzero((paths.room > 0) & np.isfinite(both.peak.loglik + both.estimate))
    # r* can pass the cutoff on the far side of the estimate, so only r is known to start inside.
    paths.follow(ends, (cutoffs * both.scale)[ends], None if both.rule is None else -paths.room[ends ^ 1])
    return paths


@quietly
def reviewed(paths: Paths, second_start: bool = True, landmarks: Floats | None = None) -> Ends:
    objective, known = paths.profiles.objective, paths.inner_z[:0] if landmarks is None else landmarks
    # A large problem has one ridge near its estimate, and a linear one has only one at all.
    if second_start and not (chord.suits(objective) or objective.problem.basis):
        known = np.vstack([known, _stop_at_zero(paths)])
        for _ in range(MOST_REVIEWS):
            if not _seek_higher_ridges(paths, known):
                break
    if paths.profiles.targets.function is not None:
        _cross_poles(paths)
    value, corrected, excess = paths.end.reshape(-1, 2), paths.corrected.reshape(-1, 2), paths.excess.reshape(-1, 2)
    return Ends(value.copy(), corrected, excess, np.vstack([known, paths.inner_z]))


def _one_data_set(paths: Paths) -> bool:
    return not np.ptp(paths.profiles.objective.source)


def _lopsided(paths: Paths) -> Mask:
    """The ends that are far from where a parabola would put them."""
    return paths.profiles.lopsided(paths.end, paths.cutoff)


def _stop_at_zero(paths: Paths) -> Floats:
    """Bring back the paths that stepped over 0 although the data rule it out, as a width does to its negative.

    Returns the fits at 0 that were inside.
    """
    estimate = paths.profiles.estimate
    ends = np.flatnonzero(_lopsided(paths) & (paths.side * estimate < 0) & (paths.inner > np.abs(estimate)))
    if not len(ends):
        return paths.inner_z[:0]
    # At 0 itself a formula may be 0 / 0.
    profiles, psi = paths.profiles.take(ends), 1e-6 * estimate[ends]
    roots = profiles.at(psi, [profiles.along_ridge(psi), profiles.peak.z])
    inside = -paths.side[ends] * roots.best < paths.cutoff[ends]
    if len(ends := ends[~inside]):
        paths.restart(ends, np.zeros(len(ends)), paths.profiles.peak.z[ends], -paths.cutoff[ends])
        paths.room[ends] = np.abs(estimate[ends])
        bounds, paths.bound[ends] = paths.bound[ends], 0.0
        paths.follow(ends, paths.room[ends] / 2)
        paths.bound[ends], paths.room[ends] = bounds, np.abs(bounds - estimate[ends])
    return roots.z[inside & _one_data_set(paths)]


def _origins(paths: Paths, ends: Ints, known: Floats) -> Floats:
    """E x K x P: the model's start, and the points inside the cutoff that lie farthest on each end's side."""
    origins, shared = starts(paths.profiles.objective.take(ends))[:, None], _one_data_set(paths)
    points = np.vstack([known, paths.inner_z]) if shared else known
    most = min(RIVAL_STARTS, len(points) - 1, MOST_RIVAL_FITS // len(ends)) if shared else len(points)
    if not most or not _lopsided(paths).any():
        return origins
    pairs = paths.profiles.targets.take(np.repeat(ends, len(points)))
    outward = pairs.linearised(np.tile(points, (len(ends), 1)))[0].reshape(len(ends), -1) * paths.side[ends, None]
    if shared:
        outward[np.arange(len(ends)), len(known) + ends] = -np.inf
    return np.hstack([origins, points[np.argsort(-outward, axis=1, kind="stable")[:, :most]]])


def _seek_higher_ridges(paths: Paths, known: Floats) -> bool:
    """Fit each end again from elsewhere, and go on from those that are inside after all. Returns whether any were."""
    estimate = paths.profiles.estimate
    reach = np.where(np.isnan(paths.end), paths.inner * (1 + 1e-6), paths.side * (paths.end - estimate))
    ends = np.flatnonzero(np.isfinite(reach + paths.profiles.peak.loglik) & (reach != 0) & (paths.end != paths.bound))
    if not len(ends):
        return False
    origins = _origins(paths, ends, known)
    tries, origins = origins.shape[1], origins.reshape(-1, origins.shape[2])
    owners, from_start = np.repeat(ends, tries), np.arange(len(origins)) % tries == 0
    plain = dataclasses.replace(paths.profiles.take(owners), rule=None)
    fits = plain.afresh((estimate + paths.side * reach)[owners], origins)
    margin = np.where(np.isnan(paths.end), -np.inf, paths.last_excess + 0.01)
    elsewhere = np.isfinite(fits.excess) & plain.strays(fits.z, [paths.last_z[owners]])
    if not len(odd := np.flatnonzero(elsewhere | (fits.excess > margin[owners]))):
        return False

    plain, fits, owners = plain.take(odd), fits.take(odd), owners[odd]
    top = plain.maximum_above(fits.z)
    mirrored = plain.is_mirror(top)
    if mirrored.any():
        mirrored &= from_start[odd] | ~plain.is_mirror(plain.maximum_above(origins[odd]))
    # A point on the way to infinity may lead to where the likelihood is only rounding.
    height = np.where(mirrored | (rounding_noise(plain.objective, fits.z) > FLAT), -np.inf, fits.excess)
    found = [(owners, reach[owners], fits.z, np.where(height > margin[owners], height, -np.inf))]
    for best in np.flatnonzero(top.converged & (top.value > plain.peak.loglik + HIGHER)):
        # A higher maximum belongs in every interval of its data set, whatever lies between.
        same = ends[paths.profiles.objective.source[ends] == plain.objective.source[best]]
        z, gain = np.tile(top.z[best], (len(same), 1)), top.value[best] - plain.peak.loglik[best]
        distance = paths.side[same] * (paths.profiles.targets.take(same).linearised(z)[0] - estimate[same])
        paths.excess[same] = np.fmax(paths.excess[same], gain)
        found.append((same, distance, z, np.where(distance > reach[same], gain, -np.inf)))
    return _go_on(paths, *map(np.concatenate, zip(*found, strict=True)))


def _go_on(paths: Paths, owners: Ints, distance: Floats, z: Floats, height: Floats) -> bool:
    """Restart each path from the highest of its candidate points, if that is inside. Returns whether any was."""
    order = np.argsort(-height, kind="stable")[: np.isfinite(height).sum()]
    ends, first = np.unique(owners[order], return_index=True)
    if not len(ends):
        return False
    profiles, distance = paths.profiles.take(ends), distance[order[first]]
    roots = profiles.afresh(profiles.estimate + paths.side[ends] * distance, z[order[first]])
    miss = -paths.side[ends] * roots.best - paths.cutoff[ends]
    paths.excess[ends], inside = np.fmax(paths.excess[ends], roots.excess), miss < -1e-3
    passed = inside & (distance >= paths.room[ends])
    paths.end[ends[passed]], going = paths.bound[ends[passed]], inside & ~passed
    paths.restart(ends[going], distance[going], roots.z[going], miss[going])
    paths.follow(ends[going], profiles.scale[going] / 2)
    return bool(going.any())


def _cross_poles(paths: Paths) -> None:
    """A ratio that reaches infinity comes back from the other side, and then neither end exists."""
    opposite, layout = np.arange(len(paths.end)) ^ 1, paths.profiles.objective.problem.layout
    ends = np.flatnonzero(np.isinf(paths.end) & np.isfinite(paths.end[opposite]) & paths.profiles.peak.ok)
    for overshoot in (0.003, 0.03) if len(ends) else ():
        profiles, last = paths.profiles.take(ends), paths.last_z[ends]
        z = np.clip(last + overshoot * (last - profiles.peak.z), layout.low, layout.high)
        psi = profiles.targets.linearised(z)[0]
        crossed = paths.side[ends] * (psi - paths.end[opposite[ends]]) < 0
        crossed &= np.abs(profiles.at(psi, [z]).best) < paths.cutoff[opposite[ends]]
        paths.end[opposite[ends[crossed]]] = paths.bound[opposite[ends[crossed]]]
