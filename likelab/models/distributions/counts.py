"""Stand-ins for the discrete families whose NumPyro densities or samplers are wrong somewhere."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions.util import validate_sample

from likelab.models.arrays import Array
from likelab.models.distributions.gamma import log_gamma
from likelab.models.distributions.sampling import binomial_draws, poisson_draws
from likelab.models.distributions.special import log_chances, log_choose, log_complement, log_rising, times_log

# NumPyro's own tolerance for a simplex.
SIMPLEX_TOLERANCE = 1e-6


def _rising(base: Array, steps: Array) -> Array:
    """log(Gamma(base + steps) / Gamma(base)). NumPyro goes through ``betaln``, which errs by 1e-6."""
    return log_rising(jnp.asarray(base, float), steps) + steps * jnp.log(base)


def _picked(by_category: Array, value: Array) -> Array:
    """Each row's entry for its category, which may be a float."""
    shape = jnp.broadcast_shapes(jnp.shape(value), by_category.shape[:-1])
    index = jnp.broadcast_to(value, shape).astype(int)[..., None]
    by_category = jnp.broadcast_to(by_category, (*shape, by_category.shape[-1]))
    return jnp.take_along_axis(by_category, index, axis=-1, mode="clip")[..., 0]


class BernoulliLogits(dist.BernoulliLogits):
    @validate_sample
    def log_prob(self, value: Array) -> Array:
        return jnp.where(value == 1, *log_chances(self.logits))


class BernoulliProbs(dist.BernoulliProbs):
    @validate_sample
    def log_prob(self, value: Array) -> Array:
        return jnp.log(jnp.where(value == 1, self.probs, 1 - self.probs))


class BinomialLogits(dist.BinomialLogits):
    @validate_sample
    def log_prob(self, value: Array) -> Array:
        success, failure = log_chances(self.logits)
        return value * success + (self.total_count - value) * failure + log_choose(self.total_count, value)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return binomial_draws(key, self.total_count, jax.nn.sigmoid(self.logits * 1.0), self.shape(sample_shape))


class BinomialProbs(dist.BinomialProbs):
    @validate_sample
    def log_prob(self, value: Array) -> Array:
        kernel = times_log(value, self.probs) + times_log(self.total_count - value, 1 - self.probs)
        return kernel + log_choose(self.total_count, value)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return binomial_draws(key, self.total_count, self.probs, self.shape(sample_shape))


class BetaBinomial(dist.BetaBinomial):
    @validate_sample
    def log_prob(self, value: Array) -> Array:
        a, b, total = self.concentration1, self.concentration0, self.total_count
        return _rising(a, value) + _rising(b, total - value) - _rising(a + b, total) + log_choose(total, value)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        chance_key, count_key = jax.random.split(key)
        chance = self._beta.sample(chance_key, sample_shape)
        return binomial_draws(count_key, self.total_count, chance, self.shape(sample_shape))


class Poisson(dist.Poisson):
    @validate_sample
    def log_prob(self, value: Array) -> Array:
        return times_log(value, self.rate) - self.rate - log_gamma(value + 1.0)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return poisson_draws(key, self.rate, self.shape(sample_shape))

    def sample_positive(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Draws given that they are not 0: the time of the first event, and then a count of the later ones."""
        time_key, count_key = jax.random.split(key)
        spent = -jnp.log1p(jax.random.uniform(time_key, shape) * jnp.expm1(-self.rate))
        return 1 + poisson_draws(count_key, jnp.maximum(self.rate - spent, 0), shape)


class GammaPoisson(dist.GammaPoisson):
    """All the negative binomials."""

    @validate_sample
    def log_prob(self, value: Array) -> Array:
        size, odds = jnp.asarray(self.concentration, float), 1 / self.rate
        kernel = times_log(value, size * odds) - (size + value) * jnp.log1p(odds)
        return kernel + log_rising(size, value) - log_gamma(value + 1.0)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        rate_key, count_key = jax.random.split(key)
        return poisson_draws(count_key, self._gamma.sample(rate_key, sample_shape), self.shape(sample_shape))

    def sample_positive(self, key: Array, shape: tuple[int, ...]) -> Array:
        """As for the Poisson. Given the first event's time, the rate is again a gamma."""
        time_key, rate_key, count_key = jax.random.split(key, 3)
        size, any_event = self.concentration, -jnp.expm1(-self.concentration * jnp.log1p(1 / self.rate))
        time = self.rate * jnp.expm1(-jnp.log1p(-jax.random.uniform(time_key, shape) * any_event) / size)
        rate = jax.random.gamma(rate_key, size + 1.0, shape) / (self.rate + time)
        return 1 + poisson_draws(count_key, rate * jnp.maximum(1 - time, 0), shape)


class BetaNegativeBinomial(dist.BetaNegativeBinomial):
    @validate_sample
    def log_prob(self, value: Array) -> Array:
        a, b, size = self.concentration1, self.concentration0, self.n
        kernel = _rising(size, value) + _rising(a, value) - _rising(a + b + size, value) - log_gamma(value + 1.0)
        return kernel + _rising(b, size) - _rising(a + b, size)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        shape, (*keys, count_key) = self.shape(sample_shape), jax.random.split(key, 4)
        sizes = (self.concentration1, self.concentration0, self.n)
        a, b, rate = (jax.random.loggamma(key, size * 1.0, shape) for key, size in zip(keys, sizes, strict=True))
        return poisson_draws(count_key, jnp.exp(a - b + rate), shape)


class GeometricProbs(dist.GeometricProbs):
    @validate_sample
    def log_prob(self, value: Array) -> Array:
        return value * jnp.log1p(-jnp.where(value == 0, 0.0, self.probs)) + jnp.log(self.probs)


class GeometricLogits(dist.GeometricLogits):
    @validate_sample
    def log_prob(self, value: Array) -> Array:
        success, failure = log_chances(self.logits)
        return value * failure + success


class DiscreteUniform(dist.DiscreteUniform):
    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.low + jnp.floor(jax.random.uniform(key, self.shape(sample_shape)) * (self.high + 1 - self.low))


class CategoricalProbs(dist.CategoricalProbs):
    @validate_sample
    def log_prob(self, value: Array) -> Array:
        chance, total = _picked(self.probs, value), self.probs.sum(axis=-1)
        possible = (chance > 0) & (jnp.abs(total - 1) < SIMPLEX_TOLERANCE)
        return jnp.where(possible, jnp.log(jnp.where(possible, chance, 1.0)), -jnp.inf)


class CategoricalLogits(dist.CategoricalLogits):
    @validate_sample
    def log_prob(self, value: Array) -> Array:
        return _picked(jax.nn.log_softmax(self.logits * 1.0), value)


class OrderedLogistic(dist.OrderedLogistic):
    @validate_sample
    def log_prob(self, value: Array) -> Array:
        # The difference of two logistic cdfs is this product, which keeps its digits where both are near 1.
        cuts = jnp.asarray(self.cutpoints, float)
        first, last = value == 0, value == cuts.shape[-1]
        below, above = _picked(cuts, jnp.maximum(value - 1, 0)), _picked(cuts, value)
        return (
            jnp.where(first, 0.0, log_chances(self.predictor - below)[0])
            + jnp.where(last, 0.0, log_chances(above - self.predictor)[0])
            + log_complement(jnp.where(first | last, -jnp.inf, below - above))
        )
