"""The first pass over a large batch: the easy searches, from start to finish inside one compiled loop.

It takes the solver's kind of step and applies its test of convergence, but along the raw coordinates and without
bounds, which is many times cheaper. A search that is ill-conditioned, meets a bound or is slow is not finished here:
it is left for the solver.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from likelab.inference.optimise.newton import Optimum, magnitude
from likelab.inference.optimise.objective import Objective
from likelab.inference.runtime.batching import compiled, has_older_code_generator, in_chunks, platform, widest
from likelab.models.arrays import EPS, Array, Floats, quietly
from likelab.models.parameters import split
from likelab.models.response import Response
from likelab.models.terms.gaussian import LeastSquares
from likelab.models.terms.protocol import Term
from likelab.models.tracing.jaxprs import dependencies

# Fewer searches than this do not repay the compilation, and more coordinates make it slow.
FEWEST_MEMBERS = 200
MOST_COORDINATES = 8
MOST_STEPS = 40
CHUNK = {"cpu": 512, "accelerator": 65_536}
TOLERANCE = 1e-7
# A pivot this far below its diagonal has lost too many digits in raw coordinates.
SMALLEST_PIVOT = 1e-6


class _State(NamedTuple):
    """Inside the loop the batch is the last axis, which is the one that vectorises."""

    best: Array
    best_value: Array
    trial: Array
    damping: Array
    volume: Array
    """The root of the information's determinant at the best point."""
    steps: Array
    converged: Array


def can_take(objective: Objective) -> bool:
    problem = objective.problem
    small = 0 < problem.size - problem.free_noise <= MOST_COORDINATES
    return small and problem.precision == EPS and objective.penalty is None


def suits(objective: Objective) -> bool:
    return can_take(objective) and len(objective.source) >= FEWEST_MEMBERS


def _derivative(function: Callable[..., Any], position: int, direction: Array) -> Callable[..., Any]:
    """Moving one argument alone keeps the others' zero tangents out of the compiled code."""

    def derivative(*args: Array) -> Any:
        return jax.jvp(
            lambda moved: function(*args[:position], moved, *args[position + 1 :]), (args[position],), (direction,)
        )[1]

    return derivative


def _totals(columns: list[Array]) -> list[Array]:
    """The sum of each column. One joint reduction is quickest, except where XLA does not vectorise it."""
    if platform() == "cpu" and not has_older_code_generator():
        return [jnp.ones(len(column)) @ column for column in columns]
    return jax.lax.reduce(columns, [0.0] * len(columns), lambda a, b: list(map(jnp.add, a, b)), (0,))


def _sums(term: Term, z: Array, y: Response) -> tuple[Array, Array, Array, Array]:
    """The value, score, information and Gauss-Newton matrix of one data set, in a single pass over its rows."""
    blocks = split(z, term.shapes if z.size == term.size else term.shapes[:-1])
    inner, outer = term.with_design_of(y).stages(z, y)
    axes = [(b, axis.reshape(block.shape)) for b, block in enumerate(blocks) for axis in np.eye(block.size)]

    def reach(function: Callable[..., Any]) -> list[frozenset[int]]:
        return dependencies(jax.make_jaxpr(function)(*blocks).jaxpr)

    # Barriers make XLA compute each of these once, in a vectorised loop of its own, and not again inside every sum.
    once = jax.lax.optimization_barrier
    parameters, moves = once(inner(*blocks)), reach(inner)
    ones = [jnp.ones_like(parameter) for parameter in parameters]
    slopes = [_derivative(outer, k, one) for k, one in enumerate(ones)]
    slope = once([function(*parameters) for function in slopes])
    bend = functools.cache(lambda k, m: once(_derivative(slopes[k], m, ones[m])(*parameters)))
    tangents = [_derivative(inner, *axis) for axis in axes]
    jacobian = [
        once({k: column for k, column in enumerate(tangent(*blocks)) if b in moves[k]})
        for tangent, (b, _) in zip(tangents, axes, strict=True)
    ]

    terms: dict[Any, Array] = {"value": outer(*parameters)}
    for i, left in enumerate(jacobian):
        terms[i] = sum(slope[k] * column for k, column in left.items())
        bends_with = reach(tangents[i])
        for j, right in enumerate(jacobian[: i + 1]):
            terms["gauss-newton", i, j] = -sum(
                bend(*sorted((k, m))) * a * b for k, a in left.items() for m, b in right.items()
            )
            if curved := [k for k in left if axes[j][0] in bends_with[k]]:
                second = _derivative(tangents[i], *axes[j])(*blocks)
                rest = -sum(slope[k] * second[k] for k in curved)
                key = ("rest" if isinstance(term, LeastSquares) else "gauss-newton", i, j)
                terms[key] = terms.get(key, 0.0) + rest
    columns = [jnp.broadcast_to(jnp.asarray(column, float), terms["value"].shape) for column in terms.values()]
    total, size = dict(zip(terms, _totals(columns), strict=True)), range(len(axes))

    def matrix(name: str) -> Array:
        return jnp.array([[total.get((name, max(i, j), min(i, j)), 0.0) for j in size] for i in size])

    return (
        total["value"],
        jnp.array([total[i] for i in size]),
        matrix("gauss-newton") + matrix("rest"),
        matrix("gauss-newton"),
    )


def _factor(curvature: Array, free: Array) -> tuple[Array, Array, Array]:
    """By elimination: the root of the inverse, whether it can be trusted, and the root of the determinant."""
    size = len(free)
    identity = jnp.broadcast_to(jnp.eye(size)[:, :, None], curvature.shape)
    curvature = jnp.where(free[:, None] & free[None, :], curvature, identity)
    tableau, rows = jnp.concatenate([curvature, identity], axis=1), []
    definite: Array = True
    volume: Array = 1.0
    for k in range(size):
        definite &= tableau[0, k] > SMALLEST_PIVOT * jnp.abs(curvature[k, k])
        pivot = jnp.sqrt(jnp.abs(tableau[0, k]))
        row = tableau[0] / pivot
        tableau, volume = tableau[1:] - row[k + 1 : size, None] * row, volume * pivot
        rows.append(row[size:])
    return jnp.stack(rows, axis=1) * free[None, :], definite, volume


def _newton(root: Array, score: Array) -> tuple[Array, Array]:
    """The step, and its squared length in the curvature's metric."""
    white: Array = sum(root[k] * score[k] for k in range(len(score)))
    return sum(root[:, k] * white[k] for k in range(len(score))), sum(part**2 for part in white)


@compiled
def _run(shared: tuple[Term, Array, Array, Array], members: tuple[_State, Array, Array, Response]) -> Any:
    term, low, high, patience = shared
    state, free, unit = jax.tree.map(jnp.transpose, members[:3])
    y, size = members[3], len(free)
    sample_size = y.count(term.units)

    def running(state: _State) -> Array:
        return ~state.converged & (state.steps < MOST_STEPS)

    def step(carry: tuple[_State, Any]) -> tuple[_State, Any]:
        state = carry[0]
        value, score, information, gauss_newton = jax.vmap(_sums, (None, -1, 0), -1)(term, state.trial, y)
        # With unit noise, one squared standard error of a curve is its mean squared residual.
        dispersion = -2 * value / sample_size if isinstance(term, LeastSquares) else 1.0
        root, definite, volume = _factor(information, free)
        newton, decrement = _newton(root, jnp.where(free, score, 0.0))
        inside = ((state.trial > low[:, None]) & (state.trial < high[:, None]) | ~free).all(axis=0)
        slack = 1e-9 * dispersion + 1e-14 * jnp.abs(value)
        better = inside & (value >= state.best_value - slack) & jnp.isfinite(value + score.sum(axis=0))
        stable = jnp.abs(volume / state.volume - 1) < 0.1
        converged = better & definite & stable & (decrement < TOLERANCE**2 * dispersion)

        identity = jnp.eye(size)[:, :, None]
        relative = jnp.minimum(decrement, sample_size * dispersion) / jnp.maximum(unit, jnp.abs(state.trial)) ** 2
        damped = gauss_newton + identity * state.damping * jnp.fmax(jnp.abs(gauss_newton), relative)
        careful = _newton(_factor(damped, free)[0], jnp.where(free, score, 0.0))[0]
        move = jnp.where(definite & (decrement < dispersion), newton, careful)
        moved = _State(
            jnp.where(better, state.trial, state.best),
            jnp.where(better, value, state.best_value),
            jnp.where(better, state.trial + move, state.best + (state.trial - state.best) / 4),
            jnp.where(better, state.damping / 10, jnp.clip(state.damping * 10, 1e-3, 10.0)),
            jnp.where(better, volume, state.volume),
            state.steps + 1,
            converged,
        )
        # A finished search stays at its last trial, so that each later pass gives its result again.
        moved = moved._replace(trial=jnp.where(converged, state.trial, moved.trial))
        state = jax.tree.map(lambda new, old: jnp.where(running(state), new, old), moved, state)
        return state, (state.trial + newton, value, root, gauss_newton)

    count = len(y)
    results = (state.trial, jnp.zeros(count), *[jnp.zeros((size, size, count))] * 2)
    state, (z, value, root, gauss_newton) = jax.lax.while_loop(
        lambda c: running(c[0]).sum() > patience, step, (state, results)
    )
    gauss_newton_root = _factor(gauss_newton, free)[0] if size < term.size else root
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), (state, z, value, root, gauss_newton_root))


@quietly
def levenberg_marquardt(objective: Objective, start: Floats) -> Optimum:
    """Maximise from each start. What has not converged here is left for ``maximise``."""
    problem, count = objective.problem, len(start)
    size = problem.size - problem.free_noise
    z, free, y = start[:, :size], ~objective.fixed[:, :size], objective.response
    state = _State(
        z,
        np.full(count, -np.inf),
        z,
        np.full(count, 1e-3),
        np.zeros(count),
        np.zeros(count, int),
        np.zeros(count, bool),
    )
    width = 1 if count == 1 else min(CHUNK[platform()], widest(problem.cost * problem.size))
    optimum, members, unit = Optimum.empty(start), np.arange(count), magnitude(z)
    while len(members):
        # The slowest of each chunk are stopped and regrouped, so that they do not hold up the rest.
        patience = width // 8 if len(members) > width else 0
        shared = (problem.term, problem.layout.low[:size], problem.layout.high[:size], np.asarray(patience))
        state, z, value, root, gauss_newton_root = in_chunks(_run, shared, (state, free, unit, y), width)
        done = state.converged
        found = members[done]
        optimum.z[found, :size], optimum.value[found], optimum.converged[found] = z[done], value[done], True
        optimum.root[found], optimum.gauss_newton_root[found] = (
            _padded(root[done], problem.size),
            _padded(gauss_newton_root[done], problem.size),
        )
        going = ~done & (state.steps < MOST_STEPS)
        state, members, free, unit, y = jax.tree.map(
            lambda leaf, keep=going: leaf[keep], (state, members, free, unit, y)
        )
    if problem.least_squares:
        _restore_noise(objective, optimum)
    optimum.decrement[optimum.converged] = 0.0
    return optimum


def _padded(root: Floats, size: int) -> Floats:
    full = np.zeros((len(root), size, size))
    full[:, : root.shape[1], : root.shape[1]] = root
    return full


def _restore_noise(objective: Objective, optimum: Optimum) -> None:
    """Turn results for unit noise into those for the real one. At the maximum it is orthogonal to the mean."""
    problem, n, rss = objective.problem, objective.response.count(objective.problem.n), -2 * optimum.value
    sigma = np.full(len(rss), problem.fixed_noise)
    if problem.free_noise:
        fixed = objective.fixed[:, -1]
        optimum.z[:, -1] = sigma = np.where(fixed, optimum.z[:, -1], np.sqrt(rss / n))
        optimum.root[:, -1, -1] = optimum.gauss_newton_root[:, -1, -1] = ~fixed / np.sqrt(2 * n)
        inside = (sigma > problem.layout.low[-1]) & (sigma < problem.layout.high[-1])
        optimum.converged[:] &= inside & (sigma > objective.noise_floor[objective.source] / np.sqrt(EPS))
    optimum.root[:] *= sigma[:, None, None]
    optimum.gauss_newton_root[:] *= sigma[:, None, None]
    optimum.value[:] = (
        -rss / sigma**2 / 2
        - n * np.log(np.sqrt(2 * np.pi) * sigma)
        - objective.response.log_errors(problem.design.log_errors)
    )
