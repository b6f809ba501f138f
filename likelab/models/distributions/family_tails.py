"""One tail of each named family, at a point inside its support.

NumPyro's cdfs are clipped far out, and several lack derivatives in their shape. Each formula here gives the tail that
it can give to full precision, and the other is its complement. For a count, the upper tail is P(Y > y).
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import erf

from likelab.models.arrays import Array
from likelab.models.distributions.gev import GEV
from likelab.models.distributions.integrals import Tail, outer_tail
from likelab.models.distributions.special import (
    LOG_2,
    beta_constant,
    beta_kernel,
    gamma_constant,
    gamma_kernel,
    log_chances,
    log_complement,
    log_normal_tail,
    log_power_integral,
    student_constant,
    student_kernel,
)

# Below this, exp(t) is lost beside 1.
TINY_LOG = -40.0
LOG_RANGE = 700.0


def _symmetric(upper_tail: Callable[[Array], Array]) -> Callable[[Any, Array], Tail]:
    def tail(family: Any, y: Array) -> Tail:
        z = (y - family.loc) / family.scale
        return upper_tail(jnp.where(z > 0, z, -z)), z > 0

    return tail


def _cauchy(z: Array) -> Array:
    return jnp.log(jnp.arctan2(1.0, z) / np.pi)


def _soft_laplace(z: Array) -> Array:
    far = -z < TINY_LOG
    return jnp.where(far, -z, jnp.log(jnp.arctan(jnp.exp(-jnp.where(far, 0.0, z))))) + np.log(2 / np.pi)


def _half_normal(z: Array) -> Tail:
    near = jnp.log(erf(jnp.where(z > 1, 1.0, z) * np.sqrt(0.5)))
    return jnp.where(z > 1, LOG_2 + log_normal_tail(z), near), z > 1


def _half_cauchy(family: Any, y: Array) -> Tail:
    z = y / family.scale
    return LOG_2 + _cauchy(jnp.where(z > 1, z, 1 / z)), z > 1


def _by_hazard(log_hazard: Array) -> Tail:
    """Where P(Y > y) = exp(-exp(log_hazard)), whose complement may be too small to hold."""
    tiny = log_hazard < TINY_LOG
    return jnp.where(tiny, log_hazard, -jnp.exp(log_hazard)), ~tiny


def _mirrored(tail: Tail) -> Tail:
    return tail[0], ~tail[1]


def _log_softplus(t: Array) -> Array:
    tiny = t < TINY_LOG
    return jnp.where(tiny, t, jnp.log(-log_chances(jnp.where(tiny, 0.0, t))[1]))


def _asymmetric_laplace(family: Any, y: Array) -> Tail:
    left, right, upper = family.scale * family.asymmetry, family.scale / family.asymmetry, y > family.loc
    scale = jnp.where(upper, right, left)
    return jnp.log(scale / (left + right)) + jnp.where(upper, family.loc - y, y - family.loc) / scale, upper


def _uniform(family: Any, y: Array) -> Tail:
    upper = family.high - y < y - family.low
    return jnp.log(jnp.where(upper, family.high - y, y - family.low) / (family.high - family.low)), upper


def _kumaraswamy(family: Any, y: Array) -> Tail:
    log_power = family.concentration1 * jnp.log(y)
    tiny = log_power < TINY_LOG
    log_hazard = jnp.where(tiny, log_power, jnp.log(-log_complement(jnp.where(tiny, -1.0, log_power))))
    return _by_hazard(jnp.log(family.concentration0) + log_hazard)


def _dagum(family: Any, y: Array) -> Tail:
    power = family.sharpness * jnp.log(family.scale / y)
    return _mirrored(_by_hazard(jnp.log(family.concentration) + _log_softplus(power)))


def _power_law(family: Any, y: Array) -> Tail:
    below, above = log_power_integral(family.alpha, family.low, y), log_power_integral(family.alpha, y, family.high)
    whole = log_power_integral(family.alpha, family.low, family.high)
    return jnp.where(above < below, above, below) - whole, above < below


def _gamma(shape: Array, log_y: Array) -> Tail:
    """For a rate of 1. On the log scale, a small shape loses no mass below the least float."""
    shape = jnp.asarray(shape, float)
    log_integral, upper = outer_tail(gamma_kernel, log_y - jnp.log(shape), shape)
    return log_integral + gamma_constant(shape), upper


def _beta(a: Array, b: Array, logit: Array) -> Tail:
    edge = jnp.broadcast_arrays(jnp.clip(logit, -LOG_RANGE, LOG_RANGE), a, b)[0]
    a, b = jnp.asarray(a, float), jnp.asarray(b, float)
    log_integral, upper = outer_tail(lambda a, b, t: beta_kernel(a, b, *log_chances(t)), edge, a, b)
    return log_integral + beta_constant(a, b), upper


def _student(family: Any, y: Array) -> Tail:
    df = jnp.asarray(family.df, float)
    log_integral, upper = outer_tail(student_kernel, (y - family.loc) / family.scale, df)
    return log_integral + student_constant(df), upper


def _logit(p: Array) -> Array:
    inside = (p > 0) & (p < 1)
    safe = jnp.where(inside, p, 0.5)
    return jnp.where(inside, jnp.log(safe) - jnp.log1p(-safe), jnp.where(p > 0, jnp.inf, -jnp.inf))


def _binomial(total: Array, logit: Array, y: Array) -> Tail:
    """More than y successes means that the (y + 1)th smallest of ``total`` uniforms lies below the chance."""
    return _mirrored(_beta(y + 1, jnp.where(total > y, total - y, 1.0), logit))


CLOSED: dict[type, Callable[[Any, Array], Tail]] = {
    dist.Normal: _symmetric(log_normal_tail),
    dist.Cauchy: _symmetric(_cauchy),
    dist.Laplace: _symmetric(lambda z: -z - LOG_2),
    dist.Logistic: _symmetric(lambda z: log_chances(z)[1]),
    dist.SoftLaplace: _symmetric(_soft_laplace),
    dist.AsymmetricLaplace: _asymmetric_laplace,
    dist.AsymmetricLaplaceQuantile: lambda d, y: _asymmetric_laplace(d._ald, y),
    dist.HalfNormal: lambda d, y: _half_normal(y / d.scale),
    dist.HalfCauchy: _half_cauchy,
    dist.Levy: lambda d, y: _mirrored(_half_normal(jnp.sqrt(d.scale / (y - d.loc)))),
    dist.Exponential: lambda d, y: (-d.rate * y, jnp.asarray(True)),
    dist.Weibull: lambda d, y: _by_hazard(d.concentration * (jnp.log(y) - jnp.log(d.scale))),
    dist.Gompertz: lambda d, y: (-d.concentration * jnp.expm1(d.rate * y), jnp.asarray(True)),
    dist.Gumbel: lambda d, y: _mirrored(_by_hazard((d.loc - y) / d.scale)),
    GEV: lambda d, y: _mirrored(_by_hazard(-d._gumbel(y)[0])),
    dist.Uniform: _uniform,
    dist.Kumaraswamy: _kumaraswamy,
    dist.Dagum: _dagum,
    dist.LowerTruncatedPowerLaw: lambda d, y: ((1 + d.alpha) * jnp.log(y / d.low), jnp.asarray(True)),
    dist.DoublyTruncatedPowerLaw: _power_law,
    dist.GeometricProbs: lambda d, y: ((y + 1) * jnp.log1p(-d.probs), jnp.asarray(True)),
    dist.GeometricLogits: lambda d, y: ((y + 1) * log_chances(d.logits)[1], jnp.asarray(True)),
    dist.DiscreteUniform: lambda d, y: (jnp.log((d.high - y) / (d.high + 1 - d.low)), jnp.asarray(True)),
}
# The tails of the common counts are incomplete gamma and beta functions, which cost the same for any count.
INTEGRATED: dict[type, Callable[[Any, Array], Tail]] = {
    dist.Gamma: lambda d, y: _gamma(d.concentration, jnp.log(d.rate) + jnp.log(y)),
    dist.Beta: lambda d, y: _beta(d.concentration1, d.concentration0, _logit(y)),
    dist.StudentT: _student,
    dist.Poisson: lambda d, y: _mirrored(_gamma(y + 1, jnp.log(jnp.where(d.rate > 0, d.rate, np.exp(-LOG_RANGE))))),
    dist.BinomialLogits: lambda d, y: _binomial(d.total_count, d.logits, y),
    dist.BinomialProbs: lambda d, y: _binomial(d.total_count, _logit(d.probs), y),
    dist.GammaPoisson: lambda d, y: _beta(d.concentration, y + 1, jnp.log(d.rate)),
}
