"""Other starts, for searches that began on a saddle or a plateau, or ended on a lower maximum."""

import itertools

import numpy as np

from likelab.inference.optimise.diagnosis import FLAT, rounding_noise
from likelab.inference.optimise.newton import Optimum, magnitude, maximise
from likelab.inference.optimise.objective import Objective
from likelab.inference.solution import lengths
from likelab.models.arrays import Floats, Ints, quietly
from likelab.models.problem import Problem

# How many powers of ten a scattered coordinate typically moves: from a nudge off a saddle to a change of units.
DECADES = (0.03, 0.3, 1.0, 3.0, 12.0)
NEARBY_DECADES = (0.15, 0.3, 1.0)
SWEEP = 32
NARROWING, MOST_AIMED = (1, 1 / 4, 1 / 16), 256
# Every try gets this many steps to show its promise, and then only the leaders go on.
HEAT_STEPS = 12
# A log-likelihood that jitters by this much has lost half of its digits, and its curvature all of them.
NOISY = 1e-10


@quietly
def scattered(problem: Problem, start: Floats, y: Floats, count: int, reach: tuple[float, ...] = DECADES) -> Floats:
    """``count`` points around one start, within bounds. The same arguments give the same points."""
    rng, shape = np.random.default_rng(0), (count, len(start))
    decades = np.resize(reach, count)[:, None]
    moved = np.where(start == 0, rng.choice([-1.0, 1.0], shape) * np.minimum(decades, 1), start)
    moved = moved * 10 ** (decades * rng.normal(size=shape))
    moved = np.where((decades >= 1) & (rng.random(shape) < 0.15), -moved, moved)
    moved = np.where((decades > 0.2) & (rng.random(shape) < 0.35), rng.choice(_landmarks(problem, y), shape), moved)
    moved = np.where(np.isfinite(moved) & ((decades < 0.2) | (rng.random(shape) < 0.7)), moved, start)
    low, high, share = problem.layout.low, problem.layout.high, rng.uniform(0.1, 1.0, shape)
    default_room = np.minimum(magnitude(start), high - low) / 2
    moved = np.where(moved <= low, low + share * np.where(start > low, start - low, default_room), moved)
    return np.where(moved >= high, high - share * np.where(start < high, high - start, default_room), moved)


def _landmarks(problem: Problem, y: Floats) -> list[float]:
    """Locations, widths and rates often have the size of something in the data."""
    found = []
    for column in [y, *problem.design.columns.values()][:4]:
        low, high = column.min(), column.max()
        spread = high - low
        found += [*np.linspace(low, high, 9), low - spread / 10, high + spread / 10, 0.0]
        found += [spread / 10, spread / 3, spread, 1 / spread, 5 / spread, 1 / max(-low, high)]
    return found


@quietly
def swept(objective: Objective, centre: Floats) -> Floats:
    """For a single member: the best places found by moving one coordinate of ``centre`` at a time, best first.

    Each coordinate is tried as a location, across the data, and as a width or a frequency, by factors of its value.
    """
    problem, layout = objective.problem, objective.problem.layout
    across = next(iter(problem.design.columns.values()), objective.data[0])
    places = np.quantile(across, np.linspace(0, 1, SWEEP))
    factors = np.geomspace(1 / 4, 4, SWEEP)
    axes = np.flatnonzero(~objective.fixed[0, : problem.size - problem.free_noise])
    points = np.tile(centre, (len(axes), 2, SWEEP, 1))
    for lines, axis in zip(points, axes, strict=True):
        lines[..., axis] = np.clip([places, (centre[axis] or 1.0) * factors], layout.low[axis], layout.high[axis])
    points = points.reshape(-1, SWEEP, problem.size)
    flat = points.reshape(-1, problem.size)
    values = objective.take(np.zeros(len(flat), int)).value(flat).reshape(-1, SWEEP)
    beside = np.pad(values, ((0, 0), (1, 1)), constant_values=-np.inf)
    tops = (values > beside[:, :-2]) & (values >= beside[:, 2:])
    return points[tops][np.argsort(-values[tops], kind="stable")]


def aimed(objective: Objective, start: Floats, reached: Optimum) -> Floats:
    """For a single curve: its summit with one coordinate moved to the row that fits worst, and one made smaller.

    That finds a missed peak which is too narrow for a sweep to land on. The two coordinates are its place and width.
    """
    problem = objective.problem
    free = np.flatnonzero(~objective.fixed[0, : problem.size - problem.free_noise])
    misfit = np.abs(objective.data[0] - objective.means(reached.z)[0])
    worst = np.argmax(misfit if problem.design.yerr is None else misfit / problem.design.yerr)
    across = next(iter(problem.design.columns.values()))
    # A peak that has wandered off and flattened out is given back the shape that it began with.
    lost = ~reached.converged[0] & ~(lengths(reached.root[0]) < np.abs(reached.z[0]))
    z = np.where(lost, start, reached.z[0])
    places = [axis for axis in free if lost[axis] or across.min() <= z[axis] <= across.max()] or list(free)
    points = []
    for place, width, factor in itertools.islice(itertools.product(places, free, NARROWING), MOST_AIMED):
        point = z.copy()
        point[width] *= factor
        point[place] = across[worst]
        points.append(point)
    return np.clip(np.reshape(points, (-1, len(z))), problem.layout.low, problem.layout.high)


@quietly
def past_infinity(objective: Objective, z: Floats, start: Floats) -> tuple[Ints, Floats]:
    """Starts on the far side, for searches that ran off: the members, and a point for each.

    A curve that straightens as its parameters grow without limit often bends the other way when they change sign.
    """
    home, layout = magnitude(start), objective.problem.layout
    growth = np.abs(z) / home
    crossing = ((growth > 100) | (growth < 0.01)) & ~objective.fixed
    points = np.stack([np.where(crossing, -np.sign(z) * home * growth**power, z) for power in (0.0, 0.25, 0.5)], axis=1)
    points = np.where((points >= layout.low) & (points <= layout.high), points, z[:, None])
    members = np.flatnonzero((crossing & (growth > 100)).any(axis=1))
    return np.repeat(members, points.shape[1]), points[members].reshape(-1, z.shape[1])


@quietly
def stop_short(objective: Objective, optimum: Optimum, start: Floats) -> None:
    """Replace each search that drowned in rounding by one that halts a thousandth of an error from the maximum.

    The maximum may lie just where a formula is 0 / 0, as at two equal rates. Newton's method lands in the noise there.
    """
    if not len(members := np.flatnonzero(~optimum.converged & np.isfinite(optimum.value))):
        return
    noise = rounding_noise(objective.take(members), optimum.z[members])
    if len(members := members[noisy := noise > NOISY]):
        part, z = objective.take(members), optimum.z[members]
        begun = np.where(part.fixed, z, z + (start[members] - z) / 10)
        short = maximise(part, begun, tolerance=1e-3, steps=part.affordable_steps(60), stride=0.5)
        kept = short.converged & (short.value > optimum.value[members] - 10 * (noise[noisy] + FLAT))
        optimum.put(members[kept], short.take(kept))


@quietly
def pull_back(objective: Objective, optimum: Optimum, start: Floats) -> None:
    """Bring each search that ran off until rounding drowned it back along its ridge, to where it has digits left.

    One that a bound stopped on the way, as ``k`` does in ``v * (1 - exp(-k * x))``, has not converged either.
    """
    home, layout = magnitude(start), objective.problem.layout
    growth = np.where(objective.fixed, 1.0, np.abs(optimum.z) / home)
    unfinished = (~optimum.converged | optimum.active.any(axis=1)) & np.isfinite(optimum.value)
    if not len(members := np.flatnonzero(unfinished & (growth > 1e4).any(axis=1))):
        return
    z, growth, value = optimum.z[members], growth[members], optimum.value[members]
    noise = rounding_noise(objective.take(members), z)
    farthest = np.eye(z.shape[1], dtype=bool)[np.argmax(growth, axis=1)]
    travelled = (growth > 100) | (growth < 0.01) & (z != 0)
    live = np.flatnonzero((noise > FLAT / 10) | (optimum.active[members] & travelled).any(axis=1))
    for power in (0.1, 0.25, 0.4, 0.55) if len(live) else ():
        part = objective.take(members[live])
        begun = np.clip(np.where(travelled, z * growth**-power, z)[live], layout.low, layout.high)
        nearer = maximise(part.fixing(farthest[live]), begun, steps=part.affordable_steps(15))
        clean = rounding_noise(part, nearer.z) < FLAT / 10
        on_ridge = (nearer.value > (value - 10 * noise)[live] - 1e-3) & ~(nearer.active & travelled[live]).any(axis=1)
        if (kept := clean & on_ridge).any():
            optimum.put(members[live[kept]], maximise(part.take(kept), nearer.z[kept], steps=0))
        if not len(live := live[~clean]):
            break


@quietly
def possible_point(objective: Objective, z: Floats, peak: Floats) -> Floats:
    """For each member, the best of a cloud of points around ``z``, where the data are impossible."""
    layout, shape = objective.problem.layout, (96, z.shape[1])
    draws = np.geomspace(1e-3, 3, shape[0])[:, None] * np.random.default_rng(0).normal(size=shape)
    reach = magnitude(z, peak, layout.start) * ~objective.fixed
    points = np.clip(z[:, None] + draws * reach[:, None], layout.low, layout.high)
    values = objective.take(np.repeat(np.arange(len(z)), len(draws))).value(points.reshape(-1, shape[1]))
    return points[np.arange(len(z)), np.argmax(values.reshape(len(z), -1), axis=1)]


def screen(objective: Objective, points: Floats, tries: int) -> Floats:
    """``tries`` of each member's B x K x P points: the best, and some of the first."""
    count, size = points.shape[:2]
    values = objective.take(np.repeat(np.arange(count), size)).value(points.reshape(count * size, -1))
    values = values.reshape(count, size)
    # The best values can all lie on one plateau, so the first points go in whatever their value, if it is finite.
    plain = np.isfinite(values) & (np.cumsum(np.isfinite(values), axis=1) <= (tries + 1) // 2)
    chosen = np.sort(np.argsort(-np.where(plain, np.inf, values), axis=1, kind="stable")[:, :tries], axis=1)
    return np.take_along_axis(points, chosen[:, :, None], axis=1)


def restart(objective: Objective, start: Floats, *, tries: int, screened: int, steps: int) -> tuple[Optimum, Floats]:
    """Climb from ``tries`` other starts for each member, chosen from ``screened`` points.

    Returns the summits and their starts, with each member's tries together.
    """
    count, data = len(start), objective.data
    points = np.stack([scattered(objective.problem, start[b], data[b], screened) for b in range(count)])
    starts = screen(objective, np.where(objective.fixed[:, None, :], start[:, None, :], points), tries)
    starts = starts.reshape(count * tries, -1)
    searches = objective.take(np.repeat(np.arange(count), tries))
    return maximise(searches, starts, steps=searches.affordable_steps(steps)), starts


def explore(objective: Objective, start: Floats, reached: Optimum, tries: int, gain: float) -> tuple[Optimum, Floats]:
    """For a single member: look around its start and its maximum for ones that are higher by ``gain``.

    Returns the summits of those searches, if there are any, and their starts.
    """
    problem, share, groups = objective.problem, max(tries // 4, 1), []
    for centre in (start[0], reached.z[0]):
        cloud = scattered(problem, centre, objective.data[0], 8 * share, NEARBY_DECADES)
        # Of a maximum and its mirror image, the one with the start's signs is the one that was meant.
        cloud = np.where(cloud * start < 0, np.clip(-cloud, problem.layout.low, problem.layout.high), cloud)
        groups.append(screen(objective, np.where(objective.fixed, centre, cloud)[None], share)[0])
        if tries > problem.size:
            groups.append(swept(objective, centre)[:share])
    if tries > problem.size and problem.least_squares and problem.design.columns:
        groups.append(screen(objective, aimed(objective, start[0], reached)[None], share)[0])
    starts = np.concatenate(groups)
    heat = maximise(objective.take(np.zeros(len(starts), int)), starts, steps=HEAT_STEPS)
    leaders = np.argsort(-heat.value, kind="stable")[:share]
    leaders = leaders[heat.value[leaders] > reached.value[0] + gain / 4]
    if not len(leaders):
        return heat.take(leaders), starts[leaders]
    return maximise(objective.take(np.zeros(len(leaders), int)), heat.z[leaders], steps=100), starts[leaders]
