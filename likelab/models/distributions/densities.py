"""Log-densities that can be trusted to their third derivative, where NumPyro's own cannot.

Each class here stands in for the NumPyro class that it extends, at any depth of a user's distribution.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import log_ndtr

from likelab.models.arrays import EPS, Array
from likelab.models.distributions.gamma import log_gamma

STIRLING_ABOVE = 30.0
# JAX's default of 3 terms leaves 9 digits in the slope of a far tail.
NORMAL_SERIES = 7


def support_ends(constraint: Any) -> tuple[Array, Array]:
    """The lower and upper end of a constraint, infinite where it has none."""
    constraint = getattr(constraint, "base_constraint", constraint)
    if constraint is dist.constraints.boolean:
        return 0.0, 1.0
    return getattr(constraint, "lower_bound", -np.inf), getattr(constraint, "upper_bound", np.inf)


def log_density(law: dist.Distribution, y: Array) -> Array:
    """The log-density of each row: minus infinity outside the support, and where an argument is out of range."""
    return if_valid(law, law.log_prob(y), *_within(y, law.support))


def if_valid(law: dist.Distribution, log_p: Array, *conditions: Array) -> Array:
    """``log_p`` where the law's arguments are in range and the conditions hold, and minus infinity elsewhere."""
    tests = [*conditions, *_arguments_in_range(law)]
    return jnp.where(functools.reduce(jnp.logical_and, tests), log_p, -jnp.inf) if tests else log_p


def _within(value: Array, constraint: Any) -> list[Array]:
    low, high = support_ends(constraint)
    return ([] if _is_open(low) else [value >= low]) + ([] if _is_open(high) else [value <= high])


def _is_open(end: Array) -> bool:
    return isinstance(end, float) and bool(np.isinf(end))


def _arguments_in_range(law: dist.Distribution) -> list[Array]:
    fields = vars(law)
    tests = [
        test for name, rule in law.arg_constraints.items() if name in fields for test in _within(fields[name], rule)
    ]
    for name, field in fields.items():
        if name in ("base_dist", "_component_distribution", "_component_distributions"):
            for inner in field if isinstance(field, list | tuple) else [field]:
                tests += [jnp.all(test) for test in _arguments_in_range(inner)]
    return tests


def _times_log(count: Array, value: Array) -> Array:
    """count * log(value), with value and derivatives 0 where the count is 0."""
    return count * jnp.log(jnp.where(count == 0, 1.0, value))


@jax.custom_jvp
def _chances(logit: Array) -> tuple[Array, Array]:
    """The chances of success and of failure, each to full relative precision."""
    odds = jnp.exp(-jnp.abs(logit))
    larger = 1 / (1 + odds)
    return jnp.where(logit > 0, larger, odds * larger), jnp.where(logit > 0, odds * larger, larger)


@_chances.defjvp
def _chances_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    success, failure = _chances(*primals)
    change = success * failure * tangents[0]
    return (success, failure), (change, -change)


@jax.custom_jvp
def _log_chances(logit: Array) -> tuple[Array, Array]:
    """The logs of the chances. Differentiating through ``abs`` would give a wrong gradient at a logit of 0."""
    shared = jnp.log1p(jnp.exp(-jnp.abs(logit)))
    return jnp.minimum(logit, 0) - shared, jnp.minimum(-logit, 0) - shared


@_log_chances.defjvp
def _log_chances_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    success, failure = _chances(*primals)
    return _log_chances(*primals), (failure * tangents[0], -success * tangents[0])


def _log_rising(base: Array, steps: Array) -> Array:
    """log(Gamma(base + steps) / Gamma(base) / base**steps), without the cancellation that a large base brings."""

    def stirling_rest(t: Array) -> Array:
        return (1 / 12 - (1 / 360 - (1 / 1260 - 1 / (1680 * t**2)) / t**2) / t**2) / t

    large = base > STIRLING_ABOVE
    far, near = jnp.where(large, base, STIRLING_ABOVE), jnp.where(large, 1.0, base)
    series = (far + steps - 0.5) * jnp.log1p(steps / far) - steps + stirling_rest(far + steps) - stirling_rest(far)
    return jnp.where(large, series, log_gamma(near + steps) - log_gamma(near) - steps * jnp.log(near))


def _log_choose(total: Array, count: Array) -> Array:
    return log_gamma(total + 1.0) - log_gamma(count + 1.0) - log_gamma(total - count + 1.0)


def _poisson_draws(key: Array, rate: Array) -> Array:
    """NumPy's Poisson draws: JAX's are made in float32, which inflates their variance at large rates."""

    def draw(words: Array, bits: Array) -> Array:
        words, rates = np.asarray(words), np.ascontiguousarray(bits).view(np.float64)[..., 0]
        counts = np.empty(rates.shape, np.uint64)
        # A whole batch comes in one call, with a key for each member.
        for member in np.ndindex(words.shape[:-1]):
            counts[member] = np.random.default_rng(words[member]).poisson(rates[member])
        return counts[..., None].view(np.uint32)

    # The callback's thread has not switched to float64, so the numbers travel as pairs of 32-bit words.
    bits = jax.lax.bitcast_convert_type(rate, jnp.uint32)
    shape = jax.ShapeDtypeStruct(bits.shape, bits.dtype)
    counts = jax.pure_callback(draw, shape, jax.random.key_data(key), bits, vmap_method="broadcast_all")
    return jax.lax.bitcast_convert_type(counts, jnp.uint64).astype(float)


class Normal(dist.Normal):
    def log_prob(self, value: Array) -> Array:
        # Derivatives hold high powers of the scale, which overflow in extreme units unless it is near 1.
        unit = jax.lax.stop_gradient(jnp.asarray(self.scale, float))
        scale = self.scale / unit
        return -(((value - self.loc) / unit / scale) ** 2) / 2 - (
            jnp.log(scale) + jnp.log(unit) + np.log(2 * np.pi) / 2
        )


class BernoulliLogits(dist.BernoulliLogits):
    def log_prob(self, value: Array) -> Array:
        success, failure = _log_chances(jnp.asarray(self.logits, float))
        return jnp.where(value == 1, success, failure)


class BernoulliProbs(dist.BernoulliProbs):
    def log_prob(self, value: Array) -> Array:
        return jnp.log(jnp.where(value == 1, self.probs, 1 - self.probs))


class BinomialLogits(dist.BinomialLogits):
    def log_prob(self, value: Array) -> Array:
        success, failure = _log_chances(jnp.asarray(self.logits, float))
        return value * success + (self.total_count - value) * failure + _log_choose(self.total_count, value)


class BinomialProbs(dist.BinomialProbs):
    def log_prob(self, value: Array) -> Array:
        kernel = _times_log(value, self.probs) + _times_log(self.total_count - value, 1 - self.probs)
        return kernel + _log_choose(self.total_count, value)


class Poisson(dist.Poisson):
    def log_prob(self, value: Array) -> Array:
        return _times_log(value, self.rate) - self.rate - log_gamma(value + 1.0)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return _poisson_draws(key, jnp.broadcast_to(jnp.asarray(self.rate, float), sample_shape + self.batch_shape))


class GammaPoisson(dist.GammaPoisson):
    """All the negative binomials. NumPyro's go through ``betaln``, which errs by 1e-6."""

    def log_prob(self, value: Array) -> Array:
        size, odds = jnp.asarray(self.concentration, float), 1 / self.rate
        kernel = _times_log(value, size * odds) - (size + value) * jnp.log1p(odds)
        return kernel + _log_rising(size, value) - log_gamma(value + 1.0)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        rate_key, count_key = jax.random.split(key)
        return _poisson_draws(count_key, self._gamma.sample(rate_key, sample_shape))


class BetaBinomial(dist.BetaBinomial):
    def log_prob(self, value: Array) -> Array:
        def rising(base: Array, steps: Array) -> Array:
            return _log_rising(jnp.asarray(base, float), steps) + steps * jnp.log(base)

        a, b, total = self.concentration1, self.concentration0, self.total_count
        return rising(a, value) + rising(b, total - value) - rising(a + b, total) + _log_choose(total, value)


class StudentT(dist.StudentT):
    def log_prob(self, value: Array) -> Array:
        df = jnp.asarray(self.df, float)
        kernel = -(df + 1) / 2 * jnp.log1p(((value - self.loc) / self.scale) ** 2 / df)
        return kernel + _log_rising(df / 2, 0.5) - jnp.log(self.scale) - np.log(2 * np.pi) / 2


class Gamma(dist.Gamma):
    def log_prob(self, value: Array) -> Array:
        shape, scaled = self.concentration, self.rate * value
        return shape * jnp.log(scaled) - scaled - jnp.log(value) - log_gamma(shape)


class Beta(dist.Beta):
    def log_prob(self, value: Array) -> Array:
        a, b = self.concentration1, self.concentration0
        kernel = (a - 1) * jnp.log(value) + (b - 1) * jnp.log1p(-value)
        return kernel + log_gamma(a + b) - log_gamma(a) - log_gamma(b)


class Weibull(dist.Weibull):
    def log_prob(self, value: Array) -> Array:
        power = self.concentration * (jnp.log(value) - jnp.log(self.scale))
        return jnp.log(self.concentration) - jnp.log(value) + power - jnp.exp(power)


class LeftTruncated(dist.LeftTruncatedDistribution):
    """NumPyro's normal tail underflows at 38 standard deviations, which a profile towards the exponential passes."""

    def log_prob(self, value: Array) -> Array:
        law = self.base_dist
        if not isinstance(law, dist.Normal):
            return super().log_prob(value)
        return law.log_prob(value) - log_ndtr((law.loc - self.low) / law.scale, NORMAL_SERIES)


class RightTruncated(dist.RightTruncatedDistribution):
    def log_prob(self, value: Array) -> Array:
        law = self.base_dist
        if not isinstance(law, dist.Normal):
            return super().log_prob(value)
        return law.log_prob(value) - log_ndtr((self.high - law.loc) / law.scale, NORMAL_SERIES)


def _if_no_chance_is_negative(probs: Array, log_p: Array) -> Array:
    """A category that nobody chose could otherwise go below 0, and lend its probability to the others."""
    return jnp.where((probs >= -EPS).all(axis=-1), log_p, -jnp.inf)


class CategoricalProbs(dist.CategoricalProbs):
    def log_prob(self, value: Array) -> Array:
        return _if_no_chance_is_negative(self.probs, super().log_prob(jnp.asarray(value).astype(int)))


class CategoricalLogits(dist.CategoricalLogits):
    def log_prob(self, value: Array) -> Array:
        return super().log_prob(jnp.asarray(value).astype(int))


class OrderedLogistic(dist.OrderedLogistic):
    def log_prob(self, value: Array) -> Array:
        return _if_no_chance_is_negative(self.probs, super().log_prob(jnp.asarray(value).astype(int)))


_STAND_INS = (
    BernoulliLogits,
    BernoulliProbs,
    Beta,
    BetaBinomial,
    BinomialLogits,
    BinomialProbs,
    CategoricalLogits,
    CategoricalProbs,
    Gamma,
    GammaPoisson,
    LeftTruncated,
    Normal,
    OrderedLogistic,
    Poisson,
    RightTruncated,
    StudentT,
    Weibull,
)
REPAIRS: dict[type, type] = {kind.__bases__[0]: kind for kind in _STAND_INS} | {
    dist.BetaProportion: Beta,
    dist.NegativeBinomial2: GammaPoisson,
    dist.NegativeBinomialLogits: GammaPoisson,
    dist.NegativeBinomialProbs: GammaPoisson,
}
