"""Whether one fit's model is a special case of another's, found from the two likelihoods and not from their names."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from likelab.inference.confidence import outcomes
from likelab.inference.confidence.hypotheses.nulls import Null
from likelab.inference.estimation import estimate, route_for
from likelab.inference.fitted import Fitted
from likelab.inference.optimise.newton import magnitude
from likelab.inference.optimise.objective import Objective
from likelab.inference.solution import lengths
from likelab.models.arrays import Floats, quietly
from likelab.models.errors import DataError, ModelError
from likelab.models.response import Response, concatenated

# Log-likelihoods this close are those of one distribution. A limit, such as Student's to the normal, gets no closer.
SAME_LOGLIK = 3e-3
# In standard errors: a parameter that moves less than this between two points of the smaller model is fixed in it.
STILL = 1e-2
_OF_THE_DATA = {"counts": "repeats", "truncation": "window", "clusters": "cluster"}


class Embedding(NamedTuple):
    null: Null | None
    """The smaller model as values of the larger one's parameters, where it is that."""
    on_edge: bool
    """Whether it lies on a bound of the larger one, or is a limit of it."""
    identified: bool
    """Whether the larger one's other parameters all have an effect there."""


def check_same_data(larger: Fitted, smaller: Fitted) -> None:
    first, second = larger.problem.design, smaller.problem.design
    if first.n != second.n:
        raise DataError(f"The two fits are of different data: one has {first.n:,} values and the other {second.n:,}.")
    pairs: dict[str, Any] = {"y, or its censoring": (larger.response, smaller.response)}
    pairs |= {name: (getattr(first, own), getattr(second, own)) for name, own in _OF_THE_DATA.items()}
    if first.yerr is not None and second.yerr is not None:
        pairs["yerr"] = first.yerr, second.yerr
    for name, pair in pairs.items():
        mine, theirs = map(jax.tree.leaves, pair)
        if len(mine) != len(theirs) or not all(map(np.array_equal, mine, theirs)):
            raise DataError(f"The two fits are of different data: they differ in {name}.")


def _not_nested(larger: Fitted, smaller: Fitted) -> ModelError:
    return ModelError(
        f"The models are not nested: no parameters of {larger.problem.model!r} were found that give the distribution "
        f"of {smaller.problem.model!r}. Check that they have the same x, or compare them with lk.select."
    )


def are_linear(larger: Fitted, smaller: Fitted) -> bool:
    """Whether both are linear models with one kind of noise. If so, the smaller's columns must lie among the others."""
    big, small, probe = larger.problem, smaller.problem, np.arange(1.0, larger.problem.design.n + 1)
    if not (big.basis and small.basis and big.linear and small.linear and big.has_noise == small.has_noise):
        return False
    if not np.array_equal(*(own.design.whitened(probe) / own.fixed_noise for own in (big, small))):
        return False
    columns = big.basis.columns(big.design.x, len(probe))
    wanted = np.vstack([small.basis.columns(small.design.x, len(probe)), 0 * probe + small.baseline - big.baseline])
    left = wanted.T - columns.T @ np.linalg.lstsq(columns.T, wanted.T)[0]
    if (lengths(left.T) > 1e-6 * lengths(wanted)).any():
        raise _not_nested(larger, smaller)
    return True


@quietly
def embedding(larger: Fitted, smaller: Fitted) -> Embedding:
    """Find the smaller model's distributions in the larger one, at its estimate and at a point beside that."""
    problem, layout, z = larger.problem, smaller.problem.layout, smaller.solution.z[0]
    shares = np.random.default_rng(0).uniform(0.5, 1, len(z))
    move = smaller.solution.root[0] @ shares if smaller.solution.ok[0] else 0.02 * shares * magnitude(z, layout.start)
    first, slopes = _matched(larger, smaller, z, larger.solution.z[0])
    for step in (move, -move, move / 100):
        beside = np.clip(z + step, (z + layout.low) / 2, (z + layout.high) / 2)
        if smaller.objective.value(beside[None])[0] > smaller.solution.loglik[0] - 10 * len(z):
            break
    theta, other = (problem.to_parameters(point) for point in (first, _matched(larger, smaller, beside, first)[0]))

    errors, size = larger.parameter_errors()[0], magnitude(theta, problem.layout.start)
    near = STILL * np.where(errors > 0, errors, 0.1 * size)
    still, on_bound = np.abs(theta - other) < near, np.zeros(len(theta), bool)
    for bound in (problem.layout.low, problem.layout.high):
        on_bound |= (here := still & (np.abs(theta - bound) < near))
        theta = np.where(here, bound, theta)
    direct = np.array([problem.coordinate_of(row) is not None for row in range(problem.size)])
    idle, df = direct & ~on_bound & (lengths(slopes.T) * size < 10 * SAME_LOGLIK), problem.size - smaller.problem.size
    if still.sum() == df and not idle.any():
        return Embedding(Null(np.flatnonzero(still), theta[still]), bool(on_bound.any()), True)
    weakest = np.linalg.svd(slopes @ larger.solution.root[0], compute_uv=False).min() if larger.solution.ok[0] else 1.0
    # With one parameter more, the only one without effect is that which has run off to its limit.
    return Embedding(None, bool((on_bound | idle).any()), bool(df == 1 or (weakest > 0.02 and not idle.any())))


def _matched(larger: Fitted, smaller: Fitted, z: Floats, near: Floats) -> tuple[Floats, Floats]:
    """The larger model's point that gives the log-likelihoods that the smaller one does at ``z``, and their slopes."""
    from scipy.optimize import least_squares

    big, small, y = larger.problem, smaller.problem, larger.response
    by_unit = big.term.units == small.term.units
    if not (by_unit and big.term.units > 4 * big.size + 10) and not small.obstacle("simulation"):
        # The data alone have too few units to tell two distributions apart.
        big, small = big.expansion[0], small.expansion[0]
        y = concatenated([larger.expanded.response, outcomes.simulated(small, z[None], 2 * big.size + 10, 0).y])
    elif not by_unit:
        small.require("simulation", "A test between models with different units")
    objective, axes = Objective.of(big, y), np.tile(np.eye(big.size), (len(y), 1, 1))

    def flat(values: Floats) -> Floats:
        return values.reshape(-1, *values.shape[2:]) if by_unit else values.sum(axis=1)

    wanted = flat(Objective.of(small, y).rows(np.tile(z, (len(y), 1))))

    def gaps(point: Floats) -> Floats:
        return flat(objective.rows(np.tile(point, (len(y), 1)))) - wanted

    def slopes(point: Floats) -> Floats:
        return np.nan_to_num(flat(objective.row_scores(np.tile(point, (len(y), 1)), axes)), posinf=0.0, neginf=0.0)

    for start in _starts(larger, smaller, z, near, y[-1:] if len(y) > 1 else None):
        if not np.isfinite(gap := lengths(gaps(start)[None])[0]):
            continue
        if gap > 1e-9:
            bounds = big.layout.low, big.layout.high
            start = least_squares(gaps, start, slopes, bounds, x_scale="jac", gtol=1e-13, xtol=1e-13, max_nfev=100).x
        if lengths(gaps(start)[None])[0] < SAME_LOGLIK:
            return start, slopes(start)
    raise _not_nested(larger, smaller)


def _starts(larger: Fitted, smaller: Fitted, z: Floats, near: Floats, drawn: Response | None) -> Iterator[Floats]:
    """Parameters of one name probably have one value, and those that the smaller model lacks are often 0."""
    big, small = larger.problem, smaller.problem
    fixed = {name: value for name, value in small.fixed.items() if name in big.layout.shapes or name in big.names}
    known = big.layout.by_label(fixed, "fix") | dict(zip(small.layout.labels, small.to_parameters(z), strict=True))
    for others in (np.zeros(big.size), big.to_parameters(near), big.to_parameters(big.layout.start)):
        theta = np.array([known.get(label, other) for label, other in zip(big.layout.labels, others, strict=True)])
        yield np.clip(big.coordinate_change(theta - big.shift), big.layout.low, big.layout.high)
    yield near
    if drawn is None and not small.obstacle("simulation"):
        drawn = outcomes.simulated(small.expansion[0], z[None], 1, 0).y
    if drawn is not None:
        yield estimate(big.expansion[0], drawn, route_for(big, "auto")).z[0]
