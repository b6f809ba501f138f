"""Special functions in logs, written so that their derivatives keep their digits too.

The longer ones are under ``jax.jit`` so that their derivatives are traced once, however often a kernel calls them.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc, i0e

from likelab.models.arrays import Array
from likelab.models.distributions.gamma import log_gamma

LOG_2 = float(np.log(2))
LOG_ROOT_2PI = float(np.log(2 * np.pi) / 2)
# Past each of these, the terms kept of an asymptotic series give 15 digits.
STIRLING_ABOVE, MILLS_ABOVE, BESSEL_ABOVE = 30.0, 20.0, 60.0
ASYMPTOTIC_TERMS = 9
# Below this size the quotients lose their higher derivatives to cancellation, and their series take over.
SERIES_BELOW = 0.05
SERIES_TERMS = 14
# The derivative in a weight of 0 is a ratio of densities. Past exp(200), its cube would overflow.
LARGEST_LOG_RATIO = 200.0


def log1p_over(t: Array) -> Array:
    """log(1 + t) / t."""
    small = jnp.abs(t) < SERIES_BELOW
    near, far = jnp.where(small, t, 0.0), jnp.where(small, 1.0, t)
    series: Array = 0.0
    for k in range(SERIES_TERMS, 0, -1):
        series = 1 / k - near * series
    return jnp.where(small, series, jnp.log1p(far) / far)


def expm1_over(t: Array) -> Array:
    """(exp(t) - 1) / t."""
    small = jnp.abs(t) < SERIES_BELOW
    near, far = jnp.where(small, t, 0.0), jnp.where(small, 1.0, t)
    series: Array = 1.0
    for k in range(SERIES_TERMS - 4, 1, -1):
        series = 1 + near * series / k
    return jnp.where(small, series, jnp.expm1(far) / far)


@jax.jit
def log_complement(log_p: Array) -> Array:
    """log(1 - p)."""
    certain, small = log_p >= 0, log_p < -LOG_2
    large_p, small_p = jnp.where(small | certain, -1.0, log_p), jnp.where(small, log_p, -1.0)
    return jnp.where(certain, -jnp.inf, jnp.where(small, jnp.log1p(-jnp.exp(small_p)), jnp.log(-jnp.expm1(large_p))))


@jax.jit
def log_weighted_sum(log_terms: Array, weights: Array = 1.0) -> Array:
    """log(sum(weights * exp(log_terms))) over the last axis. A weight of 0 keeps its derivative."""
    top = jax.lax.stop_gradient(jnp.where(weights > 0, log_terms + jnp.log(weights), -jnp.inf).max(axis=-1))
    empty = top == -jnp.inf
    relative = jnp.where(empty[..., None], 0.0, log_terms - top[..., None])
    relative = jnp.where((weights <= 0) & (relative > LARGEST_LOG_RATIO), LARGEST_LOG_RATIO, relative)
    return top + jnp.log((jnp.where(weights < 0, 0.0, weights) * jnp.exp(relative)).sum(axis=-1))


def times_log(count: Array, value: Array) -> Array:
    """count * log(value), with value and derivatives 0 where the count is 0."""
    return count * jnp.log(jnp.where(count == 0, 1.0, value))


@jax.custom_jvp
def chances(logit: Array) -> tuple[Array, Array]:
    """The chances of success and of failure, each to full relative precision."""
    odds = jnp.exp(-jnp.abs(logit))
    larger = 1 / (1 + odds)
    return jnp.where(logit > 0, larger, odds * larger), jnp.where(logit > 0, odds * larger, larger)


@chances.defjvp
def _chances_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    success, failure = chances(*primals)
    change = success * failure * tangents[0]
    return (success, failure), (change, -change)


def log_chances(logit: Array) -> tuple[Array, Array]:
    """The logs of the chances. Differentiating through ``abs`` would give a wrong gradient at a logit of 0."""
    return _log_chances(jnp.asarray(logit, float))


@jax.custom_jvp
def _log_chances(logit: Array) -> tuple[Array, Array]:
    shared = jnp.log1p(jnp.exp(-jnp.abs(logit)))
    return jnp.minimum(logit, 0) - shared, jnp.minimum(-logit, 0) - shared


@_log_chances.defjvp
def _log_chances_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    success, failure = chances(*primals)
    return _log_chances(*primals), (failure * tangents[0], -success * tangents[0])


def _stirling_series(t: Array) -> Array:
    return (1 / 12 - (1 / 360 - (1 / 1260 - 1 / (1680 * t**2)) / t**2) / t**2) / t


@jax.jit
def log_rising(base: Array, steps: Array) -> Array:
    """log(Gamma(base + steps) / Gamma(base) / base**steps), without the cancellation that a large base brings."""
    large = base > STIRLING_ABOVE
    far, near = jnp.where(large, base, STIRLING_ABOVE), jnp.where(large, 1.0, base)
    rest = _stirling_series(far + steps) - _stirling_series(far)
    series = (far + steps - 0.5) * jnp.log1p(steps / far) - steps + rest
    return jnp.where(large, series, log_gamma(near + steps) - log_gamma(near) - steps * jnp.log(near))


def log_choose(total: Array, count: Array) -> Array:
    return log_gamma(total + 1.0) - log_gamma(count + 1.0) - log_gamma(total - count + 1.0)


@jax.jit
def gamma_constant(shape: Array) -> Array:
    """log(shape**shape * exp(-shape) / Gamma(shape))."""
    large = shape > STIRLING_ABOVE
    far, near = jnp.where(large, shape, STIRLING_ABOVE), jnp.where(large, 1.0, shape)
    series = jnp.log(far) / 2 - LOG_ROOT_2PI - _stirling_series(far)
    return jnp.where(large, series, near * (jnp.log(near) - 1) - log_gamma(near))


def gamma_kernel(shape: Array, log_ratio: Array) -> Array:
    """With ``gamma_constant``, the log-density of log(Y / mean) for a gamma Y.

    In this form no terms as large as the shape cancel (Loader 2000).
    """
    return shape * (log_ratio - jnp.expm1(log_ratio))


def beta_kernel(a: Array, b: Array, log_y: Array, log_rest: Array) -> Array:
    """With ``beta_constant``, the log-density of logit(Y) for a beta Y, from log(y) and log(1 - y)."""
    return gamma_kernel(a, log_y + jnp.log1p(b / a)) + gamma_kernel(b, log_rest + jnp.log1p(a / b))


def beta_constant(a: Array, b: Array) -> Array:
    first, second, both = gamma_constant(jnp.stack(jnp.broadcast_arrays(a, b, a + b)))
    return first + second - both


def student_kernel(df: Array, z: Array) -> Array:
    return -(df + 1) / 2 * jnp.log1p(z**2 / df)


def student_constant(df: Array) -> Array:
    return log_rising(df / 2, 0.5) - LOG_ROOT_2PI


@jax.jit
def log_mills_series(z: Array) -> Array:
    """log(z * P(Z > z) / density(z)) for a standard normal Z, where z is above ``MILLS_ABOVE``."""
    series: Array = 0.0
    for k in range(ASYMPTOTIC_TERMS, 0, -1):
        series = -(2 * k - 1) * (1 + series) / z**2
    return jnp.log1p(series)


@jax.jit
def log_normal_tail(z: Array) -> Array:
    """log P(Z > z). The derivatives of JAX's ``log_ndtr`` are differences of numbers as large as z**2."""
    large = z > MILLS_ABOVE
    far, near = jnp.where(large, z, MILLS_ABOVE), jnp.where(large, 0.0, z)
    series = log_mills_series(far) - far**2 / 2 - jnp.log(far) - LOG_ROOT_2PI
    return jnp.where(large, series, jnp.log(erfc(near * np.sqrt(0.5)) / 2))


@jax.jit
def log_scaled_bessel(t: Array) -> Array:
    """log(I0(t) * exp(-t)). JAX takes its derivative as the difference of two nearly equal Bessel functions."""
    large = t > BESSEL_ABOVE
    far, near = jnp.where(large, t, BESSEL_ABOVE), jnp.where(large, 1.0, t)
    series: Array = 0.0
    for k in range(ASYMPTOTIC_TERMS, 0, -1):
        series = (2 * k - 1) ** 2 / (8 * k) * (1 + series) / far
    return jnp.where(large, jnp.log1p(series) - jnp.log(far) / 2 - LOG_ROOT_2PI, jnp.log(i0e(near)))


def log_power_integral(power: Array, low: Array, high: Array) -> Array:
    """log of the integral of t**power from ``low`` to ``high``, smooth through a power of -1."""
    rise, from_zero = power + 1, low == 0
    span = jnp.log(high / jnp.where(from_zero, high / 2, low))
    # Measured from the end where t**rise is larger, nothing overflows.
    anchor, fall = jnp.log(high) - jnp.where(rise > 0, 0.0, span), jnp.where(rise > 0, -rise, rise)
    whole = jnp.where(rise > 0, rise * jnp.log(high) - jnp.log(jnp.where(rise > 0, rise, 1.0)), jnp.inf)
    return jnp.where(from_zero, whole, rise * anchor + jnp.log(span * expm1_over(fall * span)))
