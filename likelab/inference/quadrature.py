"""Expectations under any model's own distribution, row by row, from its log-density alone."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from likelab.models.arrays import Array
from likelab.models.densities import support_ends
from likelab.models.likelihood import Likelihood
from likelab.models.tails import from_real, to_real

NEGLIGIBLE = -55.0
# Four Gauss-Hermite nodes are exact up to degree 7, and a normal model's third cumulants have degree 6.
HERMITE = np.polynomial.hermite_e.hermegauss(4)
LADDER = np.ceil(1.6 ** np.arange(44))
BLOCK_ELEMENTS = 2**14


@jax.tree_util.register_static
@dataclass(frozen=True)
class Rule:
    """How to integrate: over a "normal", "binary", "count" or "continuous" response."""

    kind: str
    nodes: int
    ends: tuple[float, float] | None = None
    """The support, for a log-density that does not state one."""


def rule_for(law: dist.Distribution) -> Rule:
    if isinstance(law, dist.Normal):
        return Rule("normal", 4)
    if law.support is dist.constraints.boolean:
        return Rule("binary", 2)
    return Rule("count", 256) if law.support.is_discrete else Rule("continuous", 320)


def distinct_rows(likelihood: Likelihood, z: Array, y: Array) -> tuple[Likelihood, Array, int]:
    """Where all rows have one distribution, one row stands for them. Returns it, and how many it stands for."""
    if likelihood.distribution(z).batch_shape:
        return likelihood, y, 1
    return dataclasses.replace(likelihood, n=1), y[:1], likelihood.n


def expect(rule: Rule, likelihood: Likelihood, z: Array, y: Array, term: Callable[[Array, Array], Any]) -> Any:
    """Sum ``term(response, weights)`` over the nodes. Both have a value for each row; ``y`` is any possible response."""
    place = _nodes(rule, likelihood, jax.lax.stop_gradient(z), y)

    def at(index: Array) -> Any:
        response, log_width = place(index)
        trial = jax.lax.stop_gradient(likelihood.rows(z, response) + log_width)
        # Far out, a weight of 0 would meet a derivative of infinity.
        matters = jnp.isfinite(trial) & (trial > NEGLIGIBLE)
        response = jnp.where(matters, response, y)
        return term(
            response,
            jnp.where(matters, jnp.exp(likelihood.rows(z, response) + jnp.where(matters, log_width, 0.0)), 0.0),
        )

    def block(indices: Array) -> Any:
        return jax.tree.map(lambda terms: terms.sum(axis=0), jax.vmap(at)(indices))

    size = int(np.gcd(rule.nodes, 1 << max(BLOCK_ELEMENTS // (likelihood.n * z.size), 1).bit_length() - 1))
    indices = np.arange(rule.nodes).reshape(-1, min(size, 16))
    if len(indices) == 1:
        return block(indices[0])
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(block, indices[0]))
    return jax.lax.scan(lambda total, some: (jax.tree.map(jnp.add, total, block(some)), None), zeros, indices)[0]


def _ends(rule: Rule, likelihood: Likelihood, z: Array) -> tuple[Array, Array]:
    return rule.ends or support_ends(likelihood.distribution(z).support)


def _nodes(rule: Rule, likelihood: Likelihood, z: Array, y: Array) -> Callable[[Array], tuple[Array, Array]]:
    """A function from a node's number to its response and the log of the width that it stands for."""
    zero = jnp.zeros_like(y)
    if rule.kind == "binary":
        return lambda index: (index + zero, zero)
    if rule.kind == "normal":
        law, (points, weights) = likelihood.distribution(z), HERMITE
        log_widths = jnp.asarray(np.log(weights) + points**2 / 2)
        return lambda index: (
            law.loc + law.scale * jnp.asarray(points)[index] + zero,
            log_widths[index] + jnp.log(law.scale) + zero,
        )
    if rule.kind == "count":
        first, last, _ = count_window(rule, likelihood, z, y)
        # Over a wide, smooth distribution every k-th count gives the same sum.
        stride = jnp.ceil((last - first + 1) / rule.nodes)
        return lambda index: (
            first + stride * index,
            jnp.where(first + stride * index <= last, jnp.log(stride), -jnp.inf),
        )

    low, high = _ends(rule, likelihood, z)
    centre, scale = _bulk(likelihood, z, y, low, high)
    offsets, log_widths = map(jnp.asarray, _sinh_sinh(rule.nodes, 4.2 if rule.nodes > 200 else 3.5))

    def node(index: Array) -> tuple[Array, Array]:
        response, log_slope = from_real(centre + scale * offsets[index], low, high)
        return response, log_slope + jnp.log(scale) + log_widths[index]

    return node


def _sinh_sinh(count: int, reach: float) -> tuple[Array, Array]:
    """The trapezoid rule after the substitution sinh(sinh(t)), which tames light and heavy tails alike."""
    t, step = np.linspace(-reach, reach, count, retstep=True)
    return np.sinh(np.sinh(t)), np.log(step * np.cosh(t) * np.cosh(np.sinh(t)))


def _bulk(likelihood: Likelihood, z: Array, y: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """The centre and width of each row's density on the real line, by coarse sums of its square, which always exist."""
    offsets, log_widths = (part[:, None] for part in _sinh_sinh(41, 3.0))

    def refine(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        centre, scale, _, rounds = state
        line = centre + scale * offsets
        responses, log_slopes = from_real(line, low, high)
        density = jax.vmap(likelihood.rows, (None, 0))(z, responses) + log_slopes
        density = jnp.where(jnp.isfinite(density), density, -jnp.inf)
        relative = jnp.exp(density - density.max(axis=0))
        mass = relative * np.exp(log_widths)
        square = (mass * relative).sum(axis=0)
        moved, width = (mass * relative * line).sum(axis=0) / square, scale * mass.sum(axis=0) ** 2 / square / 3
        return moved, width, jnp.max(jnp.abs(moved - centre) / width + jnp.abs(jnp.log(width / scale))), rounds + 1

    first = to_real(y, low, high)
    first = jnp.where(jnp.isfinite(first), first, 0.0)
    scale = jnp.where(first.std() > 0, first.std(), jnp.where(first == 0, 1.0, jnp.abs(first) / 10))
    start = (first, scale, jnp.asarray(jnp.inf), jnp.asarray(0))
    return jax.lax.while_loop(lambda state: (state[2] > 0.3) & (state[3] < 30), refine, start)[:2]


def count_window(rule: Rule, likelihood: Likelihood, z: Array, y: Array) -> tuple[Array, Array, Array]:
    """The first and last count with any probability, and whether the first is the start of the support."""
    low, high = _ends(rule, likelihood, z)

    def end(direction: float) -> Array:
        points = jnp.clip(y + direction * LADDER[:, None], low, high)
        likely = jax.vmap(likelihood.rows, (None, 0))(z, points) > NEGLIGIBLE + 15
        return jnp.clip(y + direction * jnp.ceil(1.7 * jnp.max(likely * LADDER[:, None], axis=0) + 1), low, high)

    first = end(-1.0)
    return first, end(1.0), first == low
