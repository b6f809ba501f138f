"""The log-probability of a tail, for censored rows.

NumPyro's cdfs are clipped far out, and several lack derivatives in their shape. A tail is therefore a closed form
in logs where there is one, and otherwise an integral of the density, which has every derivative that the density has.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import log_ndtr, logsumexp

from likelab.models.arrays import Array
from likelab.models.distributions.densities import NORMAL_SERIES, if_valid, log_density, support_ends
from likelab.models.distributions.gev import GEV

# The exp-sinh rule for (0, infinity), from Takahasi and Mori (1974).
_STEP = 1 / 16
_GRID = np.arange(-62, 68) * _STEP
OFFSETS = np.exp(np.pi / 2 * np.sinh(_GRID))
LOG_WEIGHTS = np.log(_STEP * np.pi / 2 * np.cosh(_GRID) * OFFSETS)
DISCRETE_TERMS = 1024
CLOSED_TAILS = (dist.Normal, dist.LogNormal, dist.Exponential, dist.Weibull, dist.Gumbel, dist.Laplace, GEV)


def from_real(t: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Map the real line onto (low, high), either of which may be infinite. Returns the point and log dy/dt."""
    has_low, has_high = jnp.isfinite(low), jnp.isfinite(high)
    low, high = jnp.where(has_low, low, 0.0), jnp.where(has_high, high, 0.0)
    width = jnp.where(has_low & has_high, high - low, 1.0)
    cases = [has_low & has_high, has_low, has_high]
    bounded = jnp.clip(t, -700, 700)
    y = jnp.select(cases, [low + width * jax.nn.sigmoid(t), low + jnp.exp(bounded), high - jnp.exp(-bounded)], t)
    slope = jnp.select(cases, [jnp.log(width) - jax.nn.softplus(t) - jax.nn.softplus(-t), t, -t], 0.0)
    return y, slope


def to_real(y: Array, low: Array, high: Array) -> Array:
    """The inverse of ``from_real``."""
    has_low, has_high = jnp.isfinite(low), jnp.isfinite(high)
    below, above = jnp.where(has_low, y - low, 1.0), jnp.where(has_high, high - y, 1.0)
    return jnp.where(has_low | has_high, jnp.log(below) - jnp.log(above), y)


def censored_density(law: dist.Distribution, y: Array, side: Array) -> Array:
    """The log-density where ``side`` is 0, log P(Y > y) where it is 1, and log P(Y < y) where it is -1."""
    observed = side == 0
    low, high = support_ends(law.support)
    # A row censored at the edge of the support says nothing, and its density there may not be finite.
    certain = jnp.where(side > 0, y < low if law.support.is_discrete else y <= low, False) | ((side < 0) & (y > high))
    inside = jnp.where(certain, jax.lax.stop_gradient(_inner_point(law, low, high)), y)
    tail = if_valid(law, jnp.where(certain, 0.0, log_tail(law, inside, side >= 0)))
    return jnp.where(observed, log_density(law, inside), tail)


def _inner_point(law: dist.Distribution, low: Array, high: Array) -> Array:
    return low if law.support.is_discrete else from_real(0.0, low, high)[0]


def log_tail(law: dist.Distribution, y: Array, upper: Array) -> Array:
    """log P(Y > y) where ``upper`` is true, and log P(Y < y) elsewhere."""
    sign = jnp.where(upper, -1.0, 1.0)
    if isinstance(law, dist.Normal):
        return log_ndtr(sign * (y - law.loc) / law.scale, NORMAL_SERIES)
    if isinstance(law, dist.LogNormal):
        return log_ndtr(sign * (jnp.log(y) - law.loc) / law.scale, NORMAL_SERIES)
    if isinstance(law, dist.Exponential):
        return _either(-law.rate * y, upper)
    if isinstance(law, dist.Weibull):
        return _extreme(law.concentration * (jnp.log(y) - jnp.log(law.scale)), upper)
    if isinstance(law, dist.Gumbel):
        return _extreme((law.loc - y) / law.scale, ~upper)
    if isinstance(law, GEV):
        return _either(law.log_cdf(y), ~upper)
    if isinstance(law, dist.Laplace):
        right = y > law.loc
        return _either(jnp.where(right, law.loc - y, y - law.loc) / law.scale - np.log(2), right == upper)
    if isinstance(law, dist.MixtureSameFamily):
        tails = log_tail(law.component_distribution, y[..., None], upper[..., None])
        return logsumexp(jax.nn.log_softmax(law.mixing_distribution.logits) + tails, axis=-1)
    if isinstance(law, dist.MixtureGeneral):
        tails = jnp.stack([log_tail(component, y, upper) for component in law.component_distributions], axis=-1)
        return logsumexp(jax.nn.log_softmax(law.mixing_distribution.logits) + tails, axis=-1)
    y = jnp.broadcast_to(y, jnp.broadcast_shapes(y.shape, law.batch_shape))
    return _summed_tail(law, y, upper) if law.support.is_discrete else _integrated_tail(law, y, upper)


def _either(log_p: Array, same: Array) -> Array:
    """log p where ``same``, and log(1 - p) elsewhere."""
    return jnp.where(same, log_p, jnp.log(-jnp.expm1(jnp.where(same, -1.0, log_p))))


def _extreme(power: Array, same: Array) -> Array:
    """``_either`` for log p = -exp(power), where 1 - p may be too small to hold."""
    tiny = power < -40
    return jnp.where(tiny & ~same, power, _either(-jnp.exp(jnp.where(tiny & ~same, 0.0, power)), same))


def _log_sum(term: Callable[[Array], Array], points: Array, harmless: Array, log_weights: Array) -> Array:
    """log of the weighted sum of exp(term), leaving out points so far away that their derivatives would be NaN."""
    trial = jax.lax.stop_gradient(jax.vmap(term)(points) + log_weights)
    trial = jnp.where(jnp.isfinite(trial), trial, -jnp.inf)
    kept = trial > jnp.max(trial, axis=0) - 60
    terms = jax.vmap(term)(jnp.where(kept, points, harmless)) + log_weights
    return logsumexp(jnp.where(kept, terms, -jnp.inf), axis=0)


def _integrated_tail(law: dist.Distribution, y: Array, upper: Array) -> Array:
    """Integrate away from the mode, where the density only falls, and take the complement if need be."""
    low, high = support_ends(law.support)

    def on_line(t: Array) -> Array:
        point, log_slope = from_real(t, low, high)
        return log_density(law, point) + log_slope

    def slope_at(t: Array) -> Array:
        return jax.jvp(on_line, (t,), (jnp.ones_like(t),))[1]

    edge = to_real(y, low, high)
    slope, bend = jax.lax.stop_gradient(jax.jvp(slope_at, (edge,), (jnp.ones_like(edge),)))
    width = 1 / jnp.maximum(jnp.abs(slope), jnp.sqrt(jnp.abs(bend)))
    rightwards = slope < 0
    nodes = (-1, *[1] * y.ndim)
    points = edge + jnp.where(rightwards, width, -width) * OFFSETS.reshape(nodes)
    outer = _log_sum(on_line, points, edge, LOG_WEIGHTS.reshape(nodes) + jnp.log(width))
    return _either(outer, rightwards == upper)


def _summed_tail(law: dist.Distribution, y: Array, upper: Array) -> Array:
    """Sum a count's tail directly where it is short, and otherwise take the complement of the other one."""
    low, _ = support_ends(law.support)
    last_below = jnp.where(upper, jnp.floor(y), jnp.ceil(y) - 1)
    steps = np.arange(DISCRETE_TERMS, dtype=float).reshape(-1, *[1] * y.ndim)

    def walk(first: Array, direction: float) -> tuple[Array, Array]:
        total = _log_sum(lambda k: log_density(law, k), first + direction * steps, jnp.maximum(first, low), 0.0)
        return total, ~(log_density(law, first + direction * DISCRETE_TERMS) > total - 35)

    (above, above_whole), (below, below_whole) = walk(last_below + 1, 1.0), walk(last_below, -1.0)
    use_above = above_whole & (above < below) | ~below_whole
    tail = _either(jnp.where(use_above, above, below), use_above == upper)
    return jnp.where(above_whole | below_whole, tail, jnp.nan)


class RightCensored(dist.RightCensoredDistribution):
    def log_prob(self, value: Array) -> Array:
        return censored_density(self.base_dist, value, jnp.where(self.censored, 1.0, 0.0))


class LeftCensored(dist.LeftCensoredDistribution):
    def log_prob(self, value: Array) -> Array:
        return censored_density(self.base_dist, value, jnp.where(self.censored, -1.0, 0.0))


CENSORING_REPAIRS: dict[type, type] = {kind.__bases__[0]: kind for kind in (RightCensored, LeftCensored)}
