"""Other starts, for searches that began on a saddle, on a plateau, or where the likelihood is not finite."""

import numpy as np

from likelab.inference.objective import Objective
from likelab.inference.solver import Summit, climb, magnitude
from likelab.models.arrays import Floats, quietly
from likelab.models.problem import Problem

# How many powers of ten a scattered coordinate typically moves: from a nudge off a saddle to a change of units.
DECADES = (0.03, 0.3, 1.0, 3.0, 12.0)


@quietly
def scattered(problem: Problem, start: Floats, y: Floats, count: int) -> Floats:
    """``count`` points around one start, within bounds. The same arguments give the same points."""
    rng, shape = np.random.default_rng(0), (count, len(start))
    decades = np.resize(DECADES, count)[:, None]
    moved = np.where(start == 0, rng.choice([-1.0, 1.0], shape) * np.minimum(decades, 1), start)
    moved = moved * 10 ** (decades * rng.normal(size=shape))
    moved = np.where((decades >= 1) & (rng.random(shape) < 0.15), -moved, moved)
    # Locations, widths and rates often have the size of something in the data.
    landmarks = []
    for column in [y, *problem.design.columns.values()][:4]:
        spread = np.ptp(column)
        landmarks += [
            *np.linspace(column.min(), column.max(), 9),
            column.min() - spread / 10,
            column.max() + spread / 10,
        ]
        landmarks += [spread / 10, spread / 3, spread, 1 / spread, 5 / spread, 1 / np.abs(column).max(), 0.0]
    moved = np.where((decades > 0.1) & (rng.random(shape) < 0.35), rng.choice(landmarks, shape), moved)
    moved = np.where(np.isfinite(moved) & ((decades < 0.1) | (rng.random(shape) < 0.7)), moved, start)
    low, high, share = problem.layout.low, problem.layout.high, rng.uniform(0.1, 1.0, shape)
    inward = np.where(start > low, start - low, np.minimum(magnitude(start), high - low) / 2)
    moved = np.where(moved <= low, low + share * inward, moved)
    inward = np.where(start < high, high - start, np.minimum(magnitude(start), high - low) / 2)
    return np.where(moved >= high, high - share * inward, moved)


def restart(objective: Objective, start: Floats, *, tries: int, screened: int, steps: int) -> tuple[Summit, Floats]:
    """Climb from ``tries`` other starts for each member: the best of ``screened`` points, and some of the first.

    Returns the summits and their starts, with each member's tries together.
    """
    count, data = len(start), objective.data
    points = np.stack([scattered(objective.problem, start[b], data[b], screened) for b in range(count)])
    points = np.where(objective.held[:, None, :], start[:, None, :], points)
    values = objective.take(np.repeat(np.arange(count), screened)).value(points.reshape(count * screened, -1))
    values = values.reshape(count, screened)
    # The best values can all lie on one plateau, so the first points go in whatever their value, if it is finite.
    plain = np.isfinite(values) & (np.cumsum(np.isfinite(values), axis=1) <= (tries + 1) // 2)
    chosen = np.sort(np.argsort(-np.where(plain, np.inf, values), axis=1, kind="stable")[:, :tries], axis=1)
    starts = np.take_along_axis(points, chosen[:, :, None], axis=1).reshape(count * tries, -1)
    return climb(objective.take(np.repeat(np.arange(count), tries)), starts, steps=steps), starts
