"""Expectations under any model's own distribution, row by row, from its log-density alone."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from likelab.models.arrays import Array, Floats
from likelab.models.distributions.tails import from_real, to_real
from likelab.models.response import Response
from likelab.models.terms.distributed import Distributed
from likelab.models.terms.protocol import Rule

NEGLIGIBLE = -55.0
# Four Gauss-Hermite nodes are exact up to degree 7, and a normal model's third cumulants have degree 6.
HERMITE = np.polynomial.hermite_e.hermegauss(4)
LADDER = np.ceil(1.6 ** np.arange(44))
BLOCK_ELEMENTS = 2**14
# The logarithm of the largest, and minus that of the smallest, distance from an end of the support in float64.
LOG_RANGE = 700.0
# In these the score is linear in y, so two Gauss nodes, which are exact up to degree 3, give every moment needed.
# Each entry is the third cumulant over the variance.
SKEWS: dict[str, Callable[[Any], Array]] = {
    "Poisson": lambda distribution: 1.0,
    "Exponential": lambda distribution: 2 / distribution.rate,
    "BinomialProbs": lambda distribution: 1 - 2 * distribution.probs,
    "BinomialLogits": lambda distribution: -jnp.tanh(distribution.logits / 2),
}
# fmt: off
SMOOTH = {
    "Beta", "BetaBinomial", "BetaProportion", "Cauchy", "Chi2", "Gamma", "GammaPoisson", "Gumbel", "HalfCauchy",
    "HalfNormal", "InverseGamma", "LogNormal", "Logistic", "NegativeBinomial2", "StudentT", "VonMises", "Weibull",
}
# fmt: on

Nodes = Callable[[Array], tuple[Array, Array]]


def rule_for(distribution: dist.Distribution) -> Rule:
    # A user's subclass may have any density.
    family = type(distribution).__name__ if type(distribution).__module__.startswith(("numpyro.", "likelab.")) else ""
    if family == "Normal":
        return Rule("normal", 4)
    if family in SKEWS:
        return Rule("linear", 2)
    if distribution.support is dist.constraints.boolean:
        return Rule("binary", 2, None if family else (0.0, 1.0))
    kind, nodes = ("count", 256) if distribution.support.is_discrete else ("continuous", 320)
    return Rule(kind, nodes, smooth=family in SMOOTH)


def usual_rules(values: Floats) -> list[Rule]:
    """A log-density does not state its support, so the usual ones are tried. Only the right one holds all the mass."""
    rules = [Rule("continuous", 320, ends) for ends in ((-np.inf, np.inf), (0.0, np.inf), (0.0, 1.0))]
    if (values % 1 == 0).all():
        rules = [Rule("binary", 2, (0.0, 1.0)), *(Rule("count", 256, (low, np.inf)) for low in (0.0, 1.0)), *rules]
    return [rule for rule in rules if rule.ends and rule.ends[0] <= values.min() and values.max() <= rule.ends[1]]


def expect(rule: Rule, term: Distributed, z: Array, y: Array, summand: Callable[[Array, Array], Any]) -> Any:
    """Sum ``summand(response, weights)`` over the nodes. Both have a value a row; ``y`` is any possible response."""
    at = (_gauss_nodes if rule.kind in ("normal", "linear") else _weighted_nodes)(rule, term, z, y)

    def block(indices: Array) -> Any:
        return jax.tree.map(lambda terms: terms.sum(axis=0), jax.vmap(lambda index: summand(*at(index)))(indices))

    size = int(np.gcd(rule.nodes, 1 << max(BLOCK_ELEMENTS // (term.observations * min(z.size, 4)), 1).bit_length() - 1))
    indices = np.arange(rule.nodes).reshape(-1, min(size, 16))
    if len(indices) == 1:
        return block(indices[0])
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(block, indices[0]))
    return jax.lax.scan(lambda total, some: (jax.tree.map(jnp.add, total, block(some)), None), zeros, indices)[0]


def _gauss_nodes(rule: Rule, term: Distributed, z: Array, y: Array) -> Nodes:
    """The Gauss rule of each row's own distribution."""
    distribution, zero = term.distribution(z), jnp.zeros_like(y)
    if rule.kind == "normal":
        points, weights = jnp.asarray(HERMITE[0]), jnp.asarray(HERMITE[1] / HERMITE[1].sum())
        return lambda index: (term.flat(distribution.loc + distribution.scale * points[index]), weights[index] + zero)
    # The two nodes' distances from the mean have the skew as their sum, and minus the variance as their product.
    skew, variance = term.flat(SKEWS[type(distribution).__name__](distribution)), term.flat(distribution.variance)
    gap = jnp.sqrt(jnp.where(variance > 0, skew**2 + 4 * variance, 1.0))
    far = (skew + jnp.where(skew < 0, -gap, gap)) / 2
    near = -variance / far

    def node(index: Array) -> tuple[Array, Array]:
        response = term.flat(distribution.mean) + jnp.where(index == 0, near, far) + zero
        # Rounding must not take a node out of the support, and must not cost it its derivative either.
        response += jax.lax.stop_gradient(jnp.clip(response, *term.support(z)[:2]) - response)
        weights = jnp.where(index == 0, far, -near) / (far - near) + zero
        # A row with no variance, such as a count whose rate is 0, carries no information.
        return jnp.where(variance > 0, response, y), jnp.where(variance > 0, weights, 0.5)

    return node


def _weighted_nodes(rule: Rule, term: Distributed, z: Array, y: Array) -> Nodes:
    """Fixed nodes, weighted by the density."""
    place = placed_nodes(rule, term, jax.lax.stop_gradient(z), y)

    def node(index: Array) -> tuple[Array, Array]:
        response, log_width = place(index)
        trial = jax.lax.stop_gradient(term.loglik(z, Response(response)) + log_width)
        # Far out, a weight of 0 would meet a derivative of infinity.
        matters = jnp.isfinite(trial) & (trial > NEGLIGIBLE)
        response = jnp.where(matters, response, y)
        log_weights = term.loglik(z, Response(response)) + jnp.where(matters, log_width, 0.0)
        return response, jnp.where(matters, jnp.exp(log_weights), 0.0)

    return node


def _from_line(t: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """``from_real``, with no width for the points that float64 cannot hold."""
    response, log_slope = from_real(t, low, high)
    beyond = (jnp.isfinite(low) | jnp.isfinite(high)) & (jnp.abs(t) > LOG_RANGE)
    return response, jnp.where(beyond, -jnp.inf, log_slope)


def _ends(rule: Rule, term: Distributed, z: Array) -> tuple[Array, Array]:
    return rule.ends or term.support(z)[:2]


def placed_nodes(rule: Rule, term: Distributed, z: Array, y: Array) -> Nodes:
    """A function from a node's number to its response and the log of the width that it stands for."""
    zero = jnp.zeros_like(y)
    if rule.kind == "binary":
        return lambda index: (index + zero, zero)
    if rule.kind == "count":
        first, last, _ = count_window(rule, term, z, y)
        # Over a wide, smooth distribution every k-th count gives the same sum.
        stride = jnp.ceil((last - first + 1) / rule.nodes)
        return lambda index: (
            first + stride * index,
            jnp.where(first + stride * index <= last, jnp.log(stride), -jnp.inf),
        )

    low, high = _ends(rule, term, z)
    centre, scale = _bulk(term, z, y, low, high)
    offsets, log_widths = map(jnp.asarray, _sinh_sinh(rule.nodes, 4.2 if rule.nodes > 200 else 3.5))

    def node(index: Array) -> tuple[Array, Array]:
        response, log_slope = _from_line(centre + scale * offsets[index], low, high)
        return response, log_slope + jnp.log(scale) + log_widths[index]

    return node


def _sinh_sinh(count: int, reach: float) -> tuple[Array, Array]:
    """The trapezoid rule after the substitution sinh(sinh(t)), which tames light and heavy tails alike."""
    t, step = np.linspace(-reach, reach, count, retstep=True)
    return np.sinh(np.sinh(t)), np.log(step * np.cosh(t) * np.cosh(np.sinh(t)))


def _bulk(term: Distributed, z: Array, y: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """The centre and width of each row's density on the real line, by coarse sums of its square, which always exist."""
    offsets, log_widths = (part[:, None] for part in _sinh_sinh(41, 3.0))

    def refine(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        centre, scale, _, rounds = state
        line = centre + scale * offsets
        responses, log_slopes = _from_line(line, low, high)
        density = jax.vmap(term.loglik, (None, 0))(z, Response(responses)) + log_slopes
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


def count_window(rule: Rule, term: Distributed, z: Array, y: Array) -> tuple[Array, Array, Array]:
    """The first and last count with any probability, and whether the first is the start of the support."""
    low, high = _ends(rule, term, z)

    def end(direction: float) -> Array:
        points = jnp.clip(y + direction * LADDER[:, None], low, high)
        likely = jax.vmap(term.loglik, (None, 0))(z, Response(points)) > NEGLIGIBLE + 15
        return jnp.clip(y + direction * jnp.ceil(1.7 * jnp.max(likely * LADDER[:, None], axis=0) + 1), low, high)

    first = end(-1.0)
    return first, end(1.0), first == low
