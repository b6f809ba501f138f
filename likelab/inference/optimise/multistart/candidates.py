"""Other starts for the multistart. Nothing says what a parameter is, so each is tried as a place, scale and rate."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from likelab.inference.optimise.newton import magnitude
from likelab.inference.optimise.objective import Objective, means
from likelab.inference.optimise.structure import has_residuals, series, structure
from likelab.models.arrays import Floats, Mask, quietly
from likelab.models.problem import Problem

PLACES, MOST_SERIES = 20, 3
FACTORS = np.array([-1, -1 / 10, 1 / 10, 1 / 3, 2 / 3, 3 / 2, 3, 10])
# Widths as shares of the data's range, and rates as multiples of its reciprocal.
WIDTHS, RATES = np.array([1 / 2, 1 / 10, 1 / 50]), np.array([1, 10])
SPREADS = np.array([1 / 3, 1 / 6, 1 / 10, 1 / 20])
# How many powers of ten a scattered coordinate typically moves: from a nudge off a saddle to a change of units.
DECADES = (0.03, 0.3, 0.3, 1.0, 1.0, 3.0, 12.0)
# The chances that a scattered coordinate stays, takes a value from the data, and changes its sign.
STAYS, FROM_DATA, REVERSES = 0.3, 0.4, 0.15
SCATTERED = 14
# The periodogram has this many frequencies to a peak's width, and unevenly spaced x is put on a grid this much finer.
OVERSAMPLING = 4


class Roles(NamedTuple):
    """P flags for what each coordinate does to the mean."""

    moves: Mask
    linear: Mask
    """Those in which it is jointly linear, such as heights and offsets."""


class Landmarks(NamedTuple):
    """B x P x M values that each coordinate might have, by the look of each member's data."""

    features: Floats
    """Where the fit misses most, and the strongest frequency that it leaves."""
    scales: Floats
    places: Floats
    levels: Floats
    """Those of y itself, from below its least to above its greatest, for a distribution's location."""
    spreads: Floats


@quietly
def landmarks(objective: Objective, z: Floats, start: Floats) -> Landmarks:
    problem, y = objective.problem, objective.data
    shares, spread = np.linspace(0, 1, PLACES), np.ptp(y, axis=1, keepdims=True)
    features, scales, places, levels, spreads, orderings = [], [], [], [], [], series(problem.design)[:MOST_SERIES]
    if not (structure(problem.term).gaussian and orderings):
        quantiles = np.quantile(y, shares, axis=1).T
        levels = [quantiles[:, :1] - spread / 10, quantiles, quantiles[:, -1:] + spread / 10]
        spreads = [spread * SPREADS, 1 / spread]
    left = y - objective.means(z) if orderings and has_residuals(problem) else y
    left = np.where(np.isfinite(left).all(axis=1, keepdims=True), left, y)
    for rows, x in orderings:
        features += [x[np.column_stack([left[:, rows].argmax(axis=1), left[:, rows].argmin(axis=1)])]]
        features += [_frequencies(x, left[:, rows], start)]
        scales += [np.ptp(x) * WIDTHS[None], RATES[None] / np.ptp(x)]
        places += [np.quantile(x, (shares[1:] + shares[:-1]) / 2)[None], _frequencies(x, y[:, rows], start)]

    def table(parts: list[Floats]) -> Floats:
        whole = [part if part.ndim == 3 else part[:, None] for part in [np.zeros((1, 0)), *parts]]
        return np.concatenate([np.broadcast_to(part, (*z.shape, part.shape[2])) for part in whole], axis=2)

    return Landmarks(*map(table, (features, scales, places, levels, spreads)))


def _frequencies(x: Floats, values: Floats, start: Floats) -> Floats:
    """B x P x 4: the periodogram's highest peak, as a frequency and as a period, in cycles and in radians.

    On evenly spaced x the frequency has aliases, of which each coordinate takes the one nearest its start.
    """
    gaps = np.diff(np.unique(x))
    even = np.allclose(gaps / gaps.min(), np.round(gaps / gaps.min()), atol=1e-6) and gaps.mean() < 8 * gaps.min()
    step = gaps.min() if even else np.clip(np.median(gaps), gaps.mean() / 4, gaps.mean()) / OVERSAMPLING
    cells, centred = np.round((x - x.min()) / step).astype(int), x - x.mean()
    values = values - values.mean(axis=1, keepdims=True)
    values = values - np.outer(values @ centred / (centred @ centred), centred)
    length = 1 << int(OVERSAMPLING * cells.max()).bit_length()
    gridded = np.zeros((len(values), cells.max() + 1))
    np.add.at(gridded.T, cells, values.T)
    cycles = (1 + np.abs(np.fft.rfft(gridded, length)[:, 1:]).argmax(axis=1))[:, None, None] / (length * step)
    turn = np.array([1, 2 * np.pi])
    wanted = np.abs(np.concatenate([start[..., None] / turn, 1 / start[..., None] / turn], axis=2))
    if even:
        folds = np.round(np.where(np.isfinite(wanted), wanted, 0.0) * step) / step
        cycles = folds + np.where(wanted < folds, -cycles, cycles)
    found = np.broadcast_to(cycles, wanted.shape) * np.tile(turn, 2)
    return np.concatenate([found[..., :2], 1 / found[..., 2:]], axis=2)


@quietly
def candidates(
    objective: Objective, start: Floats, centre: Floats, mean: Roles, attempt: int, most: int
) -> list[Floats]:
    """Four groups of B x K x P starts, ``most`` in all or fewer.

    They are: values from the data alone; points scattered around ``start``, and around ``centre``; and sweeps of that.
    The random numbers depend on ``attempt`` alone, so a member gets the same points in any batch.
    """
    problem, gaussian = objective.problem, structure(objective.problem.term).gaussian
    # What is solved for exactly at each point need not be varied.
    varied = ~(mean.linear & gaussian) & (np.arange(problem.size) < problem.size - problem.free_noise)
    rng, axes = np.random.default_rng(attempt), np.flatnonzero(varied)
    marks = landmarks(objective, centre, start)
    nearby = np.where(centre == 0, 1.0, centre)[..., None] * FACTORS
    table = np.concatenate([*marks, nearby], axis=2)
    features, scales = np.split(np.arange(marks.features.shape[2] + marks.scales.shape[2]), [marks.features.shape[2]])
    # One coordinate at a time goes to each value. A peak or a wave may also need a second to take the right scale.
    moves = [(axis, mark, axis, mark) for mark in range(table.shape[2]) for axis in axes]
    if attempt or (mean.moves.any() and not gaussian):
        shaping = axes if attempt else np.flatnonzero(mean.moves & ~mean.linear)
        pairs = itertools.product(itertools.islice(itertools.permutations(shaping, 2), most), features, scales)
        moves += [(one, feature, other, scale) for (one, other), feature, scale in pairs]
    count = min(SCATTERED * (1 + attempt), most // 8)
    chosen, room = np.array(moves, int).reshape(-1, 4), most - 4 * count
    if len(chosen) > room:
        first = min(len(axes) * len(features), room // 2)
        chosen = np.vstack([chosen[:first], rng.permutation(chosen[first:])[: room - first]])
    swept = np.repeat(centre[:, None], len(chosen), axis=1)
    for axis, mark in (chosen[:, :2].T, chosen[:, 2:].T):
        swept[:, np.arange(len(chosen)), axis] = table[:, axis, mark]
    groups = [_drawn(problem, marks, centre, 2 * count, rng)]
    groups += [_scattered(around, _drawn(problem, marks, around, count, rng), rng) for around in (start, centre)]
    groups = [np.where(varied & np.isfinite(points), points, centre[:, None]) for points in [*groups, swept]]
    return [_within_bounds(problem, points, rng) for points in groups]


def _drawn(problem: Problem, marks: Landmarks, around: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Points with a landmark for each coordinate, or for one between two bounds, a uniform draw."""
    shape, low, high = (count, problem.size), problem.layout.low, problem.layout.high
    points, kinds = np.repeat(around[:, None], count, axis=1), [kind for kind in marks if kind.shape[2]]
    chosen = np.broadcast_to(rng.integers(len(kinds), size=shape), points.shape)
    if marks.levels.size:
        # Most points take their values from y alone: mostly levels for the coordinates that lie among them now.
        among_levels = (around > marks.levels[..., 0]) & (around < marks.levels[..., -1])
        from_y = len(kinds) - 1 - (rng.random(shape) < np.where(among_levels, 0.8, 0.4)[:, None])
        chosen = np.where(np.arange(count)[:, None] % 3 > 0, from_y, chosen)
    for number, kind in enumerate(kinds):
        points = np.where(
            chosen == number, kind[:, np.arange(shape[1]), rng.integers(kind.shape[2], size=shape)], points
        )
    return np.where(np.isfinite(high - low), low + (high - low) * rng.random(shape), points)


def _scattered(around: Floats, drawn: Floats, rng: np.random.Generator) -> Floats:
    shape, around = drawn.shape[1:], around[:, None]
    decades = np.resize(DECADES, shape[0])[:, None]
    moved = np.where(around == 0, rng.choice([-1.0, 1.0], shape) * np.minimum(decades, 1), around)
    moved, bold = moved * 10 ** (decades * rng.normal(size=shape)), decades > min(DECADES)
    for chance, other in ((REVERSES, -moved), (FROM_DATA, drawn), (STAYS, around)):
        moved = np.where(bold & (rng.random(shape) < chance), other, moved)
    return moved


def _within_bounds(problem: Problem, points: Floats, rng: np.random.Generator) -> Floats:
    """A coordinate beyond a bound goes somewhere between that bound and the start."""
    low, high, start = problem.layout.low, problem.layout.high, problem.layout.start
    share, room = rng.uniform(0.1, 1.0, points.shape[1:]), np.minimum(magnitude(start), high - low) / 2
    points = np.where(points <= low, low + share * np.where(start > low, start - low, room), points)
    return np.where(points >= high, high - share * np.where(start < high, high - start, room), points)


@quietly
def roles(problem: Problem) -> Roles:
    found = Roles(np.zeros(problem.size, bool), np.zeros(problem.size, bool))
    if not has_residuals(problem):
        return found
    rng, shape = np.random.default_rng(0), (4, problem.size)
    # Points of the predictor's own size keep a peak from vanishing, which would make any coordinate look linear.
    reaches = [np.abs(each.x).max() for each in series(problem.design)[:1]]
    sizes: list[Any] = [magnitude(problem.layout.start), 1.0, *(reach**power for reach in reaches for power in (1, -1))]
    points = np.vstack([size * rng.uniform(0.3, 1.0, shape) for size in sizes])
    steps = points * rng.uniform(0.2, 0.5, points.shape)

    def curve(moved: Floats) -> Floats:
        return means(problem.term, points + moved * steps, work=problem.cost)

    middle = curve(np.zeros(problem.size))
    for axis, alone in enumerate(np.eye(problem.size)[: problem.size - problem.free_noise]):
        above, below = curve(found.linear + alone), curve(-alone - found.linear)
        bent = np.abs(above + below - 2 * middle) > 1e-9 * np.fmax.reduce(np.abs(above) + np.abs(below), 1)[:, None]
        found.moves[axis] = (np.abs(curve(alone) - middle) > 0).any()
        found.linear[axis] = found.moves[axis] and not bent.any()
    return found


@quietly
def possible_point(objective: Objective, z: Floats, peak: Floats) -> Floats:
    """For each member, the best of a cloud of points around ``z``, where the data are impossible."""
    layout, shape = objective.problem.layout, (96, z.shape[1])
    draws = np.geomspace(1e-3, 3, shape[0])[:, None] * np.random.default_rng(0).normal(size=shape)
    reach = magnitude(z, peak, layout.start) * ~objective.fixed
    points = np.clip(z[:, None] + draws * reach[:, None], layout.low, layout.high)
    values = objective.take(np.repeat(np.arange(len(z)), len(draws))).value(points.reshape(-1, shape[1]))
    return points[np.arange(len(z)), np.argmax(values.reshape(len(z), -1), axis=1)]
