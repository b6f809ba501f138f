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
from likelab.models.distributions.densities import support_ends
from likelab.models.distributions.tails import from_real, to_real
from likelab.models.terms.likelihood import Likelihood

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
    "Poisson": lambda law: 1.0,
    "Exponential": lambda law: 2 / law.rate,
    "BinomialProbs": lambda law: 1 - 2 * law.probs,
    "BinomialLogits": lambda law: -jnp.tanh(law.logits / 2),
}
# fmt: off
SMOOTH = {
    "Beta", "BetaBinomial", "BetaProportion", "Cauchy", "Chi2", "Gamma", "GammaPoisson", "Gumbel", "HalfCauchy",
    "HalfNormal", "InverseGamma", "LogNormal", "Logistic", "NegativeBinomial2", "StudentT", "VonMises", "Weibull",
}
# fmt: on

Nodes = Callable[[Array], tuple[Array, Array]]


@jax.tree_util.register_static
@dataclass(frozen=True)
class Rule:
    """How to integrate: over a "normal", "binary", "linear" (in the score), "count" or "continuous" response."""

    kind: str
    nodes: int
    ends: tuple[float, float] | None = None
    """The support, for a log-density that does not state one."""
    smooth: bool = False
    """Whether the family is known to be regular, so that only the quadrature itself can fail."""

    @property
    def is_exact(self) -> bool:
        """Whether the rule rests on knowing the family, which is then known to be regular."""
        return self.kind in ("normal", "binary", "linear") and self.ends is None


def rule_for(law: dist.Distribution) -> Rule:
    # A user's subclass may have any density.
    family = type(law).__name__ if type(law).__module__.startswith(("numpyro.", "likelab.")) else ""
    if family == "Normal":
        return Rule("normal", 4)
    if family in SKEWS:
        return Rule("linear", 2)
    if law.support is dist.constraints.boolean:
        return Rule("binary", 2, None if family else (0.0, 1.0))
    kind, nodes = ("count", 256) if law.support.is_discrete else ("continuous", 320)
    return Rule(kind, nodes, smooth=family in SMOOTH)


def distinct_rows(likelihood: Likelihood, z: Array, y: Array) -> tuple[Likelihood, Array, int]:
    """Where all rows have one distribution, one row stands for them. Returns it, and how many it stands for."""
    if likelihood.distribution(z).batch_shape:
        return likelihood, y, 1
    return dataclasses.replace(likelihood, n=1), y[:1], likelihood.n


def expect(rule: Rule, likelihood: Likelihood, z: Array, y: Array, term: Callable[[Array, Array], Any]) -> Any:
    """Sum ``term(response, weights)`` over the nodes. Both have a value a row; ``y`` is any possible response."""
    at = (_gauss_nodes if rule.kind in ("normal", "linear") else _weighted_nodes)(rule, likelihood, z, y)

    def block(indices: Array) -> Any:
        return jax.tree.map(lambda terms: terms.sum(axis=0), jax.vmap(lambda index: term(*at(index)))(indices))

    size = int(np.gcd(rule.nodes, 1 << max(BLOCK_ELEMENTS // (likelihood.n * min(z.size, 4)), 1).bit_length() - 1))
    indices = np.arange(rule.nodes).reshape(-1, min(size, 16))
    if len(indices) == 1:
        return block(indices[0])
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(block, indices[0]))
    return jax.lax.scan(lambda total, some: (jax.tree.map(jnp.add, total, block(some)), None), zeros, indices)[0]


def _gauss_nodes(rule: Rule, likelihood: Likelihood, z: Array, y: Array) -> Nodes:
    """The Gauss rule of each row's own distribution."""
    law, zero = likelihood.distribution(z), jnp.zeros_like(y)
    if rule.kind == "normal":
        points, weights = jnp.asarray(HERMITE[0]), jnp.asarray(HERMITE[1] / HERMITE[1].sum())
        return lambda index: (law.loc + law.scale * points[index] + zero, weights[index] + zero)
    # The two nodes' distances from the mean have the skew as their sum, and minus the variance as their product.
    skew, variance = SKEWS[type(law).__name__](law), law.variance
    gap = jnp.sqrt(jnp.where(variance > 0, skew**2 + 4 * variance, 1.0))
    far = (skew + jnp.where(skew < 0, -gap, gap)) / 2
    near = -variance / far

    def node(index: Array) -> tuple[Array, Array]:
        response = law.mean + jnp.where(index == 0, near, far) + zero
        # Rounding must not take a node out of the support, and must not cost it its derivative either.
        response += jax.lax.stop_gradient(jnp.clip(response, *support_ends(law.support)) - response)
        weights = jnp.where(index == 0, far, -near) / (far - near) + zero
        # A row with no variance, such as a count whose rate is 0, carries no information.
        return jnp.where(variance > 0, response, y), jnp.where(variance > 0, weights, 0.5)

    return node


def _weighted_nodes(rule: Rule, likelihood: Likelihood, z: Array, y: Array) -> Nodes:
    """Fixed nodes, weighted by the density."""
    place = placed_nodes(rule, likelihood, jax.lax.stop_gradient(z), y)

    def node(index: Array) -> tuple[Array, Array]:
        response, log_width = place(index)
        trial = jax.lax.stop_gradient(likelihood.rows(z, response) + log_width)
        # Far out, a weight of 0 would meet a derivative of infinity.
        matters = jnp.isfinite(trial) & (trial > NEGLIGIBLE)
        response = jnp.where(matters, response, y)
        log_weights = likelihood.rows(z, response) + jnp.where(matters, log_width, 0.0)
        return response, jnp.where(matters, jnp.exp(log_weights), 0.0)

    return node


def _from_line(t: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """``from_real``, with no width for the points that float64 cannot hold."""
    response, log_slope = from_real(t, low, high)
    beyond = (jnp.isfinite(low) | jnp.isfinite(high)) & (jnp.abs(t) > LOG_RANGE)
    return response, jnp.where(beyond, -jnp.inf, log_slope)


def _ends(rule: Rule, likelihood: Likelihood, z: Array) -> tuple[Array, Array]:
    return rule.ends or support_ends(likelihood.distribution(z).support)


def placed_nodes(rule: Rule, likelihood: Likelihood, z: Array, y: Array) -> Nodes:
    """A function from a node's number to its response and the log of the width that it stands for."""
    zero = jnp.zeros_like(y)
    if rule.kind == "binary":
        return lambda index: (index + zero, zero)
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
        response, log_slope = _from_line(centre + scale * offsets[index], low, high)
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
        responses, log_slopes = _from_line(line, low, high)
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
