"""Gaussian terms: a mean, a whitening and a log-determinant, from which everything else has a closed form."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular

from likelab.models.arrays import Array, Mask, pytree, static
from likelab.models.response import Response
from likelab.models.terms.derivatives import along, twice_along
from likelab.models.terms.distributed import Distributed
from likelab.models.terms.protocol import NORMAL_RULE, Rule, Stages

HALF_LOG_2PI = np.log(2 * np.pi) / 2


def _ratio(top: Array, scale: Array) -> Array:
    """``top / scale``. Its derivatives hold high powers of the scale, which overflow unless that is near 1."""
    unit = jax.lax.stop_gradient(jnp.asarray(scale, float))
    return top / unit / (scale / unit)


def _log(scale: Array) -> Array:
    unit = jax.lax.stop_gradient(jnp.asarray(scale, float))
    return jnp.where(unit > 0, jnp.log(scale / unit) + jnp.log(unit), jnp.inf)


@pytree
class Gaussian(Distributed):
    """As it stands: independent normal noise, with a row of responses as a unit."""

    def whiten(self, noise: dist.Distribution, deviations: Array) -> Array:
        """``inv(L) deviations``, where ``L L'`` is the covariance. Both have the shape of y."""
        return _ratio(deviations, noise.scale)

    def log_scales(self, noise: dist.Distribution) -> Array:
        """The logs of the diagonal of L; infinite where the parameters are impossible."""
        return _log(noise.scale)

    def whitened_variances(self, truth: dist.Distribution, noise: dist.Distribution) -> Array:
        """The variances, when y follows ``truth``, of the deviations that ``noise`` has whitened."""
        return _ratio(truth.scale, noise.scale) ** 2

    def _by_unit(self, noise: dist.Distribution, squares: Array) -> Array:
        rows = self.flat(-squares / 2 - (self.log_scales(noise) + HALF_LOG_2PI))
        return rows if self.units == self.observations else rows.reshape(self.units, -1).sum(axis=1)

    def loglik(self, z: Array, y: Response) -> Array:
        noise = self.distribution(z)
        return self._by_unit(noise, self.whiten(noise, self.shaped(y.values) - noise.mean) ** 2)

    def expected_loglik(self, z0: Array, z: Array, y: Response, rule: Rule) -> Array:
        truth, noise = self.distribution(z0), self.distribution(z)
        shift = self.whiten(noise, jnp.broadcast_to(truth.mean - noise.mean, self.y_shape))
        return self._by_unit(noise, shift**2 + self.whitened_variances(truth, noise))

    def residuals(self, z: Array, y: Response, key: Array) -> Array:
        noise = self.distribution(z)
        return self.flat(self.whiten(noise, self.shaped(y.values) - noise.mean))

    def expectation_cost(self, rule: Rule) -> int:
        return 2 * rule.nodes * self.cost

    def gauss_newton(self, z: Array, y: Response, basis: Array) -> Array | None:
        return self.information(NORMAL_RULE, z, y, basis)[0]


@pytree
class Measurement(Gaussian):
    """Parameters that were measured elsewhere, with stated errors."""

    @property
    def auxiliary(self) -> Mask:
        return np.ones(self.units, bool)


@pytree
class Multivariate(Gaussian):
    """A multivariate normal: of each row of responses, which is then a unit, or of all the rows together."""

    @property
    def sequential(self) -> bool:
        return len(self.y_shape) == 1

    @property
    def cost(self) -> int:
        return super().cost + self.observations * self.y_shape[-1] ** 2 // 200

    def whiten(self, noise: dist.Distribution, deviations: Array) -> Array:
        factor = noise.scale_tril
        if factor.size == self.y_shape[-1] ** 2:
            return solve_triangular(factor.reshape(factor.shape[-2:]), deviations.T, lower=True).T
        return solve_triangular(factor, deviations[..., None], lower=True)[..., 0]

    def log_scales(self, noise: dist.Distribution) -> Array:
        return _log(jnp.diagonal(noise.scale_tril, axis1=-2, axis2=-1))

    def whitened_variances(self, truth: dist.Distribution, noise: dist.Distribution) -> Array:
        return (solve_triangular(noise.scale_tril, truth.scale_tril, lower=True) ** 2).sum(axis=-1)


@pytree
class Autoregressive(Gaussian):
    """``AR1`` noise, whose units are its innovations."""

    @property
    def sequential(self) -> bool:
        return True

    def whiten(self, noise: dist.Distribution, deviations: Array) -> Array:
        return _ratio(deviations - noise.carried * noise.before(deviations), noise.innovation_scale)

    def log_scales(self, noise: dist.Distribution) -> Array:
        return _log(noise.innovation_scale)

    def whitened_variances(self, truth: dist.Distribution, noise: dist.Distribution) -> Array:
        left_over = (truth.carried - noise.carried) * truth.before(jnp.broadcast_to(truth.sigma, self.y_shape))
        return (
            _ratio(truth.innovation_scale, noise.innovation_scale) ** 2 + _ratio(left_over, noise.innovation_scale) ** 2
        )


@pytree
class LeastSquares(Gaussian):
    """A curve whose noise has a known covariance, up to a common factor. Its maximum is the least sum of squares."""

    errors: Array = None
    """N standard deviations, or the inverse of a covariance's N x N Cholesky factor. The factor multiplies these."""
    free_noise: bool = static(default=False)
    """Whether the factor is estimated. It is then the last coordinate."""

    @property
    def sequential(self) -> bool:
        return self.errors is not None and self.errors.ndim == 2

    @property
    def cost(self) -> int:
        return super().cost + self.sequential * self.observations**2 // 20

    def with_design_of(self, y: Response) -> Self:
        return self if y.design is None else dataclasses.replace(self.at(y.design[0]), errors=y.design[1])

    def decorrelated(self, deviations: Array) -> Array:
        if self.errors is None:
            return deviations
        return self.errors @ deviations if self.sequential else deviations * (1 / self.errors)

    def whiten(self, noise: dist.Distribution, deviations: Array) -> Array:
        return _ratio(self.shaped(self.decorrelated(deviations.reshape(-1))), noise.scale)

    def log_scales(self, noise: dist.Distribution) -> Array:
        if self.errors is None:
            return _log(noise.scale)
        known = -jnp.log(self.errors.diagonal()) if self.sequential else jnp.log(self.errors)
        return _log(noise.scale) + self.shaped(known)

    def draw(self, z: Array, key: Array) -> Array:
        white = self.scale(z) * jax.random.normal(key, (self.observations,))
        if self.sequential:
            return self.mean(z) + solve_triangular(self.errors, white, lower=True)
        return self.mean(z) + white * (1.0 if self.errors is None else self.errors)

    def scale(self, z: Array) -> Array:
        """The common factor."""
        return jnp.reshape(self.distribution(z).scale, ())

    def misfit(self, z: Array, y: Response) -> Array:
        """N residuals whose variance is the square of the common factor."""
        return self.decorrelated(y.values - self.mean(z))

    def concentrated(self, z: Array, y: Response, noise_range: Array) -> Array:
        if not self.free_noise:
            return z
        best = jnp.sqrt(y.weighted(self.misfit(z, y) ** 2).sum() / y.count(self.observations))
        return jnp.append(z[:-1], jnp.clip(best, noise_range[0], noise_range[1]))

    def _jacobian(self, z: Array, y: Response, basis: Array) -> Array:
        """P x N."""
        return along(lambda point: self.misfit(point, y), z, basis, 0)[1] / self.scale(z)

    def gauss_newton(self, z: Array, y: Response, basis: Array) -> Array:
        """``J'J / sigma**2``, and ``2 N / sigma**2`` for the noise."""
        jacobian, noise = self._jacobian(z, y, basis), self.free_noise * basis[-1] / self.scale(z)
        return y.weighted(jacobian) @ jacobian.T + 2 * y.count(self.observations) * jnp.outer(noise, noise)

    def acceleration(self, z: Array, y: Response, basis: Array, heading: Array) -> Array:
        second = twice_along(lambda point: self.misfit(point, y), z, heading)[1] / self.scale(z)
        return self._jacobian(z, y, basis) @ y.weighted(second)

    def stages(self, z: Array, y: Response) -> Stages:
        """Those of unit noise, and without the noise's own block."""

        def mean(*blocks: Array) -> Array:
            return self.assembled(self.arrays([*blocks, *[np.float64(1)] * self.free_noise])).loc

        if self.sequential or len(self.y_shape) > 1:
            whitened = self.decorrelated(y.values)
            return Stages(
                lambda *blocks: [self.decorrelated(self.flat(mean(*blocks)))],
                lambda fitted: y.weighted(-((whitened - fitted) ** 2) / 2),
            )
        return Stages(
            lambda *blocks: [mean(*blocks)], lambda fitted: y.weighted(-(self.decorrelated(y.values - fitted) ** 2) / 2)
        )
