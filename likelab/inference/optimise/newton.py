"""The autodiff route's search: damped Newton steps within bounds, for a batch of objectives.

Each step is a Levenberg-Marquardt step, taken in a basis that whitens the curvature and is renewed as the search
moves. A search has converged when the Newton step is negligible *in standard errors* and the curvature is positive
and has stopped changing. The change in the objective is never taken as a sign of success: it also vanishes on
plateaus, at saddles and under separation.
"""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from likelab.inference.optimise.objective import Local, Objective
from likelab.inference.optimise.whitening import (
    among,
    diagonal_matrices,
    diagonals,
    inverses,
    root_of,
    solved,
    whitener,
)
from likelab.models.arrays import Floats, Ints, Mask, any_along, quietly

NEGLIGIBLE_GAIN = 1e-10
# A formula that is 0 / 0 on a bound, as in a shape of 0, has no digits left right beside it. There this gain is let go.
GAIN_BESIDE_BOUND, BESIDE = 1e-5, 1e-4
# In conditional standard errors: a distance or a slope that counts as none, and the step away from a level bound.
LEVEL, TROUGH_STEP = 1e-2, 0.3
IDLE_STEPS = 10
# A search whose next step is under this many standard errors has all but stopped, whether or not at a maximum.
STATIONARY = 1e-2
# Easy searches end within this many steps, and never pay for the correction that hard ones need.
STRAIGHT_STEPS = 7
# A direction is stretched to at most this many conditional standard errors; beyond that its derivative is rounding.
LONGEST = 1e12


class Optimum(NamedTuple):
    """Where B searches ended."""

    z: Floats
    value: Floats
    root: Floats
    """Of the inverse of the curvature's absolute value, over the free coordinates."""
    gauss_newton_root: Floats
    converged: Mask
    active: Mask
    """B x P: the coordinates that a bound stopped."""
    decrement: Floats
    """The length of the remaining Newton step, in standard errors."""

    @classmethod
    def empty(cls, z: Floats) -> "Optimum":
        count, size = z.shape
        roots = [np.full((count, size, size), np.nan) for _ in range(2)]
        flags = np.zeros(count, bool), np.zeros(z.shape, bool)
        return cls(z.copy(), np.full(count, -np.inf), roots[0], roots[1], *flags, np.full(count, np.inf))

    def take(self, members: Ints | Mask) -> "Optimum":
        return Optimum(*(field[members] for field in self))  # type: ignore[arg-type]

    def put(self, members: Ints | Mask, other: "Optimum") -> None:
        for mine, theirs in zip(self, other, strict=True):
            mine[members] = theirs


@dataclass
class _Search:
    """The state of the searches that are still running."""

    member: Ints
    here: Local
    basis: Floats
    unit: Floats
    """Each coordinate's size at the start."""
    goal: Floats
    in_logs: Mask
    active: Mask
    damping: Floats
    near: Mask
    """Whether the gains are small enough for the exact curvature to be the better one to steer by."""
    streak: Ints
    """Very good steps in a row, or, if negative, refused ones."""
    idle: Ints
    approach: Ints
    """Steps in a row that a bound cut short."""
    releases: Ints
    """Times that an active bound was let go to no purpose."""

    def take(self, keep: Mask) -> "_Search":
        arrays = {item.name: getattr(self, item.name)[keep] for item in fields(self) if item.name != "here"}
        return _Search(here=Local(*(field[keep] for field in self.here)), **arrays)


class _Frame(NamedTuple):
    """The quadratic model at the current points, whitened."""

    basis: Floats
    score: Floats
    decrement: Floats
    stiffness: Floats
    """The curvature along each coordinate."""
    stable: Mask
    resolution: Floats
    """The rounding of the coordinates, in standard errors."""


def _column_dots(left: np.ndarray, right: np.ndarray) -> Floats:
    """The dot products of matching columns, for a batch of matrices."""
    return np.vecdot(left.mT, right.mT)


def magnitude(*points: Floats) -> Floats:
    """A size for each coordinate, for want of a standard error."""
    largest = np.maximum.reduce([np.abs(point) for point in np.broadcast_arrays(*points)])
    return np.where(largest > 0, largest, 1.0)


@quietly
def maximise(
    objective: Objective,
    start: Floats,
    *,
    tolerance: float = 1e-9,
    steps: int = 500,
    damping: float = 1e-3,
    cautious: bool = True,
    goal: Floats | None = None,
    in_logs: Mask | None = None,
    stride: float = 1.0,
) -> Optimum:
    """Maximise from each start. A search with a ``goal`` stops once its value is that high.

    A ``cautious`` search also damps relative changes, so that a parameter which has little effect for now does not
    run off to where it has none. The coordinates ``in_logs`` move by factors, and so keep their signs.
    A ``stride`` below 1 takes only that share of each step, and so stops short of the maximum.
    """
    count, unit = len(start), magnitude(start)
    basis = diagonal_matrices(unit)
    search = _Search(
        np.arange(count),
        objective.local(start, basis),
        basis,
        unit,
        np.full(count, np.inf) if goal is None else goal,
        np.zeros(start.shape, bool) if in_logs is None else in_logs,
        np.zeros(start.shape, bool),
        np.full(count, damping),
        np.full(count, damping == 0),
        *np.zeros((4, count), int),
    )
    optimum, running = Optimum.empty(start), search.here.value > -np.inf
    for step in range(steps + 1):
        if not running.all():
            if not running.any():
                break
            search, objective = search.take(running), objective.take(running)
        free = ~(objective.fixed | search.active)
        frame = _frame(search, free, objective.problem.precision)
        if _leave_troughs(search, frame, objective):
            frame = _frame(search, free := ~(objective.fixed | search.active), objective.problem.precision)
        floor = np.clip(10 * frame.resolution, 1e-5, 0.1)
        settled = frame.stable & (frame.decrement < np.where(search.idle > 3, floor, tolerance))
        ended = settled | (search.idle > IDLE_STEPS)
        frame = frame._replace(score=stride * frame.score)
        freed = _freed(search, frame, objective, ended) if search.active.any() else search.active
        running = ~(ended & ~freed.any(axis=1) | (search.here.value >= search.goal) | (step == steps))
        if not running.all():
            done = ~running
            optimum.put(
                search.member[done], _optimum(search, frame, free, settled & ~freed.any(axis=1), objective).take(done)
            )
            if not running.any():
                break
        _advance(search, frame, objective, freed, cautious, step >= STRAIGHT_STEPS and in_logs is None)
    return optimum


def _frame(search: _Search, free: Mask, precision: float) -> _Frame:
    here, exact = search.here, search.near | (search.here.gauss_newton == search.here.information).all(axis=(1, 2))
    curvature = among(np.where(exact[:, None, None], here.information, here.gauss_newton), free)
    whitened = whitener(curvature)
    stable = exact & whitened.definite & (np.abs(curvature - np.eye(free.shape[1])).max(axis=(1, 2)) < 0.1)
    if not whitened.definite.all():
        fallback = among(np.where(whitened.definite[:, None, None], curvature, here.gauss_newton), free)
        whitened = whitener(fallback)
    inverse = inverses(search.basis)
    stiffness = np.abs(_column_dots(inverse, here.gauss_newton @ inverse))
    basis = search.basis @ whitened.change
    score = _column_dots(whitened.change, (here.score * free)[:, :, None])
    stretch = np.abs(basis * (np.sqrt(stiffness) + 1e-50 / magnitude(here.z))[:, :, None]).max(axis=1)
    if stretch.max() > LONGEST:
        shrink = np.clip(LONGEST / stretch, 1e-30, 1.0)
        basis, score = basis * shrink[:, None, :], score * shrink
    resolution = precision * np.sqrt(np.vecdot(here.z * stiffness, here.z))
    return _Frame(basis, score, np.sqrt(np.vecdot(score, score)), stiffness, stable, resolution)


def _leave_troughs(search: _Search, frame: _Frame, objective: Objective) -> bool:
    """Step inward from a bound where the likelihood is level and curves upward, and say whether any search did.

    The likelihood is even in a random effect's sd, so it has no slope at 0, and Newton's method would stay there.
    """
    layout, here, scale = objective.problem.layout, search.here, np.sqrt(frame.stiffness)
    below, above = here.z - layout.low, layout.high - here.z
    trough = (np.minimum(below, above) * scale < LEVEL) & ~objective.fixed
    if (
        not trough.any()
        or not (trough := trough & (frame.decrement < 1)[:, None] & (search.releases < 2)[:, None]).any()
    ):
        return False
    inverse = inverses(search.basis)
    trough &= _column_dots(inverse, here.information @ inverse) < 0
    trough &= np.abs(_column_dots(inverse, here.score[:, :, None])) < LEVEL * scale
    if not len(members := np.flatnonzero(trough.any(axis=1))):
        return False
    step = np.where(below < above, 1, -1) * np.minimum(TROUGH_STEP / scale, (below + above) / 2)
    axes = diagonal_matrices(np.where(scale > 0, 1 / scale, search.unit))[members]
    search.releases[members] += 1
    for share in (1.0, 0.1):
        trial = objective.take(members).local((here.z + share * np.where(trough, step, 0.0))[members], axes)
        higher = trial.value > here.value[members]
        for mine, new in zip((*here, search.basis), (*trial, axes), strict=True):
            mine[members[higher]] = new[higher]
        search.active[members[higher]] &= ~trough[members[higher]]
        search.idle[members[higher]] = 0
        if not len(members := members[~higher]):
            break
        axes = axes[~higher]
    return True


def _freed(search: _Search, frame: _Frame, objective: Objective, ended: Mask) -> Mask:
    """The coordinates on a bound whose gradient points inward, now that the others are at their best."""
    layout, z = objective.problem.layout, search.here.z
    gradient = _column_dots(inverses(search.basis), search.here.score[:, :, None])
    inward = np.where(z - layout.low < layout.high - z, gradient, -gradient)
    unspent = (search.releases < 2)[:, None]
    return search.active & ended[:, None] & unspent & (inward > 1e-6 * np.sqrt(frame.stiffness) + 1e-9 / search.unit)


def _optimum(search: _Search, frame: _Frame, free: Mask, settled: Mask, objective: Objective) -> Optimum:
    root, layout = frame.basis * free[:, None, :], objective.problem.layout
    last_step = np.where(settled[:, None], np.vecdot(root, frame.score[:, None, :]), 0.0)
    z = np.clip(search.here.z + last_step, layout.low, layout.high)
    gauss_newton_root = root_of(search.basis, search.here.gauss_newton, free) if objective.problem.free_noise else root
    return Optimum(z, search.here.value, root, gauss_newton_root, settled, search.active, frame.decrement)


def _advance(search: _Search, frame: _Frame, objective: Objective, freed: Mask, cautious: bool, curved: bool) -> None:
    """Try one step, and keep it or not."""
    here = search.here
    weights = frame.stiffness
    if cautious:
        pull = np.minimum(frame.decrement**2, objective.problem.design.n)[:, None]
        weights = np.maximum(weights, pull / np.maximum(search.unit, np.abs(here.z)) ** 2)
    scaled = frame.basis * np.sqrt(weights)[:, :, None]
    metric = np.clip(scaled.mT @ scaled, -1e200, 1e200)
    system = search.damping[:, None, None] * metric
    system += diagonal_matrices(1 + 1e-14 * diagonals(system))
    u = solved(system, frame.score[:, :, None])
    move = (frame.basis @ u)[:, :, 0]
    length, slope = _column_dots(u, u)[:, 0], np.vecdot(u[:, :, 0], frame.score)
    if curved and objective.problem.least_squares and objective.penalty is None:
        # Geodesic acceleration (Transtrum and Sethna 2012) follows a bent valley in steps many times longer.
        bend = objective.local(here.z, frame.basis, move).bend * ~(objective.fixed | search.active)
        turn = -solved(system, bend[:, :, None]) / 2
        gentle = _column_dots(turn, metric @ turn) < 0.1 * _column_dots(u, metric @ u)
        move = move + np.where(gentle, (frame.basis @ turn)[:, :, 0], 0.0)
    if search.in_logs.any():
        move = np.where(search.in_logs, here.z * np.expm1(np.clip(move / here.z, -30, 30)), move)

    share, blocked = _share_within_bounds(search, move, slope, objective)
    changed = any_along(blocked | freed)
    basis = frame.basis
    if changed.any():
        # A new set of free coordinates needs a new basis, so stay put and start from the axes.
        search.active, share = (search.active | blocked) & ~freed, np.where(changed, 0.0, share)
        axes = np.where(frame.stiffness > 0, frame.stiffness**-0.5, search.unit)
        basis = np.where(changed[:, None, None], diagonal_matrices(axes), basis)
    trial = objective.local(here.z + share[:, None] * move, basis)

    gain, promised = trial.value - here.value, share * (slope - share * length / 2)
    noise = 1e-14 * (np.abs(here.value) + objective.problem.design.n) + 4 * frame.resolution
    left = trial.score * ~(objective.fixed | search.active)
    # Near the maximum the value drowns in rounding, and the score is the better judge.
    closer = (frame.decrement < 0.1) & (np.vecdot(left, left) < frame.decrement**2 / 4) & (gain > -1e-3 - noise)
    unmeasurable = (promised < noise) & (gain > -noise)
    accepted = (trial.value > -np.inf) & ((gain > 1e-4 * promised) | closer | unmeasurable | changed)
    ratio = np.where(closer | unmeasurable | changed, 1.0, gain / promised)

    good = accepted & (ratio > 0.9)
    search.streak = np.where(
        good, np.maximum(search.streak, 0) + 1, np.where(accepted, 0, np.minimum(search.streak, 0) - 1)
    )
    bold = np.clip(5 * (1 - ratio), 0.1 ** np.minimum(search.streak, 6), 1 / 3)
    eased = search.damping * np.where(good, bold, np.maximum(1 / 3, 1 - (2 * ratio - 1) ** 3))
    # The damping that would have halved the refused step, so that a tiny one recovers at once.
    halving = length / _column_dots(u, metric @ u)[:, 0]
    stiffened = np.fmax(search.damping, halving / 2) * 2.0**-search.streak
    search.damping = np.minimum(
        np.where(accepted, np.where(good & (frame.decrement < 0.05), 0.0, eased), stiffened), 1e60
    )
    search.near = np.where(accepted, gain < 1, search.near)
    progress = accepted & (gain > NEGLIGIBLE_GAIN + noise)
    # A refusal that promised much is only the damping finding its level.
    wasted = accepted | (promised < 1e-6) | (search.streak < -20)
    search.idle = np.where(progress | changed, 0, search.idle + wasted)
    search.releases = np.where(progress, 0, search.releases + freed.any(axis=1))
    search.approach = np.where(accepted & (share < 1), search.approach + 1, 0)
    if accepted.all():
        search.here, search.basis = trial, basis
    else:
        for mine, new in zip((*here, search.basis), (*trial, basis), strict=True):
            mine[accepted] = new[accepted]


def _share_within_bounds(search: _Search, move: Floats, slope: Floats, objective: Objective) -> tuple[Floats, Mask]:
    """How much of each step to take, and the coordinates that have reached their bound.

    A step stops short of a bound, where the likelihood may not be finite. The bound becomes active once the rest of
    the way would gain nothing.
    """
    layout, z = objective.problem.layout, search.here.z
    bound = np.where(move > 0, layout.high, layout.low)
    room = np.where(move == 0, np.inf, np.abs((bound - z) / move))
    least = room.min(axis=1)
    cut = least < 1
    # Far out on a plateau the whole way back also seems to gain nothing, so the bound must be near as well.
    gap, gain = np.abs(bound - z) / magnitude(layout.start, bound), least * slope
    negligible = np.where(gap < BESIDE, GAIN_BESIDE_BOUND, NEGLIGIBLE_GAIN)
    blocked = (gap <= 1) & (room == least[:, None]) & cut[:, None] & (gain[:, None] < negligible)
    left = np.fmax(0.1 ** np.minimum(search.approach + 1, 4), np.minimum(GAIN_BESIDE_BOUND / gain / 2, 0.1))
    return np.where(cut, least * (1 - left), 1.0), blocked
