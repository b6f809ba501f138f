"""Stand-ins for the continuous families whose NumPyro densities lose their digits or derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions.util import validate_sample

from likelab.models.arrays import Array
from likelab.models.distributions.special import (
    LOG_ROOT_2PI,
    beta_constant,
    beta_kernel,
    gamma_constant,
    gamma_kernel,
    log_power_integral,
    log_scaled_bessel,
    student_constant,
    student_kernel,
)


class Normal(dist.Normal):
    def log_prob(self, value: Array) -> Array:
        # Derivatives hold high powers of the scale, which overflow in extreme units unless it is near 1.
        unit = jax.lax.stop_gradient(jnp.asarray(self.scale, float))
        scale = self.scale / unit
        return -(((value - self.loc) / unit / scale) ** 2) / 2 - (jnp.log(scale) + jnp.log(unit) + LOG_ROOT_2PI)


class StudentT(dist.StudentT):
    def log_prob(self, value: Array) -> Array:
        df = jnp.asarray(self.df, float)
        return student_kernel(df, (value - self.loc) / self.scale) + (student_constant(df) - jnp.log(self.scale))


class Gamma(dist.Gamma):
    @validate_sample
    def log_prob(self, value: Array) -> Array:
        shape, log_y = jnp.asarray(self.concentration, float), jnp.log(value)
        return gamma_kernel(shape, jnp.log(self.rate) - jnp.log(shape) + log_y) - log_y + gamma_constant(shape)


class Beta(dist.Beta):
    @validate_sample
    def log_prob(self, value: Array) -> Array:
        a, b = jnp.asarray(self.concentration1, float), jnp.asarray(self.concentration0, float)
        log_y, log_rest = jnp.log(value), jnp.log1p(-value)
        inside = (value > 0) & (value < 1)
        kernel = beta_kernel(a, b, jnp.where(inside, log_y, -1.0), jnp.where(inside, log_rest, -1.0))
        # At an end the density is 0, infinite, or the other concentration.
        near, other = jnp.where(value > 0, b, a), jnp.where(value > 0, a, b)
        at_end = jnp.where(near == 1, jnp.log(other), jnp.where(near > 1, -jnp.inf, jnp.inf))
        return jnp.where(inside, kernel - log_y - log_rest + beta_constant(a, b), at_end)


class Weibull(dist.Weibull):
    @validate_sample
    def log_prob(self, value: Array) -> Array:
        power = self.concentration * (jnp.log(value) - jnp.log(self.scale))
        return jnp.log(self.concentration) - jnp.log(value) + power - jnp.exp(power)


class VonMises(dist.VonMises):
    @validate_sample
    def log_prob(self, value: Array) -> Array:
        # NumPyro's cos(angle) - 1 has no digits left for an angle of 1e-8.
        kappa = jnp.asarray(self.concentration, float)
        return -2 * kappa * jnp.sin((value - self.loc) / 2) ** 2 - log_scaled_bessel(kappa) - np.log(2 * np.pi)


class DoublyTruncatedPowerLaw(dist.DoublyTruncatedPowerLaw):
    @validate_sample
    def log_prob(self, value: Array) -> Array:
        return self.alpha * jnp.log(value) - log_power_integral(self.alpha, self.low, self.high)
