"""Stand-ins for distributions built from others: mixtures, transforms, truncations, gates and censoring."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints
from numpyro.distributions.transforms import AbsTransform, Transform
from numpyro.distributions.util import validate_sample

from likelab.models.arrays import Array
from likelab.models.distributions.densities import (
    if_valid,
    inner_point,
    log_density,
    log_part,
    mixed,
    side_by_side,
    support_ends,
)
from likelab.models.distributions.sampling import draw_between
from likelab.models.distributions.special import MILLS_ABOVE, log_complement, log_mills_series, log_weighted_sum
from likelab.models.distributions.tails import censored_density, inverse_steps, log_between, truncation_ends


class Mixture(dist.Distribution):
    """NumPyro takes the log of each weight, which makes a negative one 0 and has no derivative there."""

    @validate_sample
    def log_prob(self: Any, value: Array, intermediates: Any = None) -> Array:
        if isinstance(self, dist.MixtureSameFamily):
            return mixed(self, log_part(self.component_distribution, jnp.expand_dims(value, self.mixture_dim)))
        return mixed(self, side_by_side(*(log_part(part, value) for part in self.component_distributions)))

    @property
    def mean(self: Any) -> Array:
        # As in the density and the sampler, the weights are relative.
        total = self.mixing_distribution.probs.sum(axis=-1)
        return super().mean / total.reshape(total.shape + (1,) * self.event_dim)


class MixtureSameFamily(Mixture, dist.MixtureSameFamily):
    pass


class MixtureGeneral(Mixture, dist.MixtureGeneral):
    @constraints.dependent_property
    def support(self) -> Any:
        """NumPyro takes the first component's, and so masks out whatever lies only in another's."""
        supports = [part.support for part in self.component_distributions]
        if self._support is not None or self.event_shape or all(other is supports[0] for other in supports):
            return super().support
        lows, highs = zip(*map(support_ends, supports), strict=True)
        kind: Any = constraints.integer_interval if supports[0].is_discrete else constraints.interval
        return kind(side_by_side(*lows).min(axis=-1), side_by_side(*highs).max(axis=-1))


class Transformed(dist.TransformedDistribution):
    """NumPyro masks by the last transform's range alone, and gives NaN outside an earlier one's."""

    @validate_sample
    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        steps = inverse_steps(self.transforms)
        if self.event_shape or any(step.codomain.event_dim for step in steps):
            return super().log_prob(value, intermediates)
        return _transformed_density(self.base_dist, steps, value)


class Folded(Transformed, dist.FoldedDistribution):
    pass


def _transformed_density(base: dist.Distribution, steps: list[Transform], value: Array) -> Array:
    if not steps:
        return log_part(base, value)
    step, rest = steps[0], steps[1:]
    if isinstance(step, AbsTransform):
        halves = side_by_side(*(_transformed_density(base, rest, half) for half in (value, -value)))
        return jnp.where(value >= 0, log_weighted_sum(halves), -jnp.inf)
    low, high = support_ends(step.codomain)
    reached = (value > low) & (value < high)
    after = jnp.where(reached, value, inner_point(step.codomain))
    before = step.inv(after)
    log_p = _transformed_density(base, rest, before) - step.log_abs_det_jacobian(before, after)
    return jnp.where(reached, log_p, -jnp.inf)


class ZeroInflated(dist.discrete.ZeroInflatedProbs):
    """NumPyro adds the two chances of a zero outside logs, where the count's own underflows."""

    @validate_sample
    def log_prob(self, value: Array) -> Array:
        return mixed(self, side_by_side(jnp.where(value == 0, 0.0, -jnp.inf), log_part(self.base_dist, value)))


class Hurdle(dist.discrete.HurdleProbs):
    """NumPyro's sampler draws again until no count is 0, which never ends at a small rate."""

    @constraints.dependent_property
    def support(self) -> Any:
        return constraints.nonnegative if self.base_dist.support is constraints.positive else self.base_dist.support

    @validate_sample
    def log_prob(self, value: Array) -> Array:
        zero = value == 0
        rest = log_part(self.base_dist, jnp.where(zero, 1.0, value))
        if self._is_discrete:
            log_nonzero = log_complement(log_density(self.base_dist, jnp.zeros(())))
            rest = jnp.where(log_nonzero > -jnp.inf, rest - log_nonzero, -jnp.inf)
        return mixed(self, side_by_side(jnp.where(zero, 0.0, -jnp.inf), jnp.where(zero, -jnp.inf, rest)))

    def _sample_truncated(self, key: Array, sample_shape: tuple[int, ...]) -> Array:
        counts, shape = self.base_dist, self.shape(sample_shape)
        counts = counts.base_dist if isinstance(counts, dist.ExpandedDistribution) else counts
        if hasattr(counts, "sample_positive"):
            return counts.sample_positive(key, shape)
        return draw_between(counts, key, 0.0, np.inf, shape)


class Truncated(dist.Distribution):
    """NumPyro divides by a difference of cdfs, which underflows far out and lacks derivatives in a shape."""

    base_dist: Any

    @validate_sample
    def log_prob(self, value: Array) -> Array:
        base, (low, high) = self.base_dist, truncation_ends(self)
        log_mass = log_between(base, low, high)
        near = jnp.where(log_mass > -jnp.inf, log_density(base, value) - log_mass, -jnp.inf)
        return _far_normal(base, low, high, value, near) if isinstance(base, dist.Normal) else near

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return draw_between(self.base_dist, key, *truncation_ends(self), self.shape(sample_shape))

    @property
    def mean(self) -> Array:
        base, (low, high) = self.base_dist, truncation_ends(self)
        if not isinstance(base, dist.Gamma):
            return super().mean
        # y times a gamma density is the density of the next shape, times the mean.
        following = dist.Gamma(base.concentration + 1, base.rate, validate_args=False)
        return base.mean * jnp.exp(log_between(following, low, high) - log_between(base, low, high))


def _far_normal(normal: Any, low: Array, high: Array, value: Array, otherwise: Array) -> Array:
    """The log-density of a normal in a window far from its mean, where it tends to an exponential.

    The density and the window's probability share the factor exp(-distance**2 / 2), which is cancelled by hand.
    """
    above, bounded = normal.loc < low, jnp.isfinite(high - low)
    edge = jnp.where(above, low, high)
    far = jnp.isfinite(edge) & (jnp.where(above, low - normal.loc, normal.loc - high) > MILLS_ABOVE * normal.scale)
    edge, sign = jnp.where(far, edge, normal.loc), jnp.where(above, 1.0, -1.0)
    distance = jnp.where(far, sign * (edge - normal.loc) / normal.scale, MILLS_ABOVE)
    depth, width = sign * (value - edge) / normal.scale, jnp.where(bounded, high - low, normal.scale) / normal.scale
    series = log_mills_series(distance)
    beyond = log_mills_series(distance + width) - series - jnp.log1p(width / distance) - width * (width / 2 + distance)
    log_mass = series + jnp.log(normal.scale / distance) + jnp.where(bounded, log_complement(beyond), 0.0)
    return jnp.where(far, -depth * (depth / 2 + distance) - log_mass, otherwise)


class RightCensored(dist.RightCensoredDistribution):
    @validate_sample
    def log_prob(self, value: Array) -> Array:
        return censored_density(self.base_dist, value, jnp.where(self.censored, 1.0, 0.0))


class IntervalCensored(dist.IntervalCensoredDistribution):
    support = constraints.real_vector

    def log_prob(self, value: Array) -> Array:
        base, (left, right, _, outside, exact) = self.base_dist, self._get_censoring_masks(value)
        low, high = jnp.where(left | exact, -jnp.inf, value[..., 0]), jnp.where(right, jnp.inf, value[..., 1])
        inside = log_between(base, low, jnp.where(exact, jnp.inf, high))
        chance = jnp.where(outside, log_complement(jnp.where(outside, inside, -1.0)), inside)
        point = jnp.where(exact, value[..., 0], inner_point(base.support))
        return if_valid(base, jnp.where(exact, log_density(base, point), chance))


class LeftCensored(dist.LeftCensoredDistribution):
    @validate_sample
    def log_prob(self, value: Array) -> Array:
        # NumPyro's left-censored row is P(Y <= y), which for a count includes the limit.
        return censored_density(self.base_dist, value, jnp.where(self.censored, -1.0, 0.0), inclusive=True)
