"""The generalised extreme value distribution, smooth through shape 0."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import promote_shapes

from likelab.models.arrays import Array
from likelab.models.distributions.special import expm1_over, log1p_over


class GEV(Distribution):
    """The distribution of block maxima: ``F(y) = exp(-(1 + shape * (y - loc) / scale) ** (-1 / shape))``.

    A positive ``shape`` is a heavy tail, and 0 is the Gumbel. SciPy's ``genextreme`` has ``c = -shape``.
    The 100-year level is ``GEV(loc, scale, shape).icdf(0.99)``.

    Parameters
    ----------
    loc, scale, shape
        Each one number, or one a row.

    Raises
    ------
    ValueError
        From NumPyro, if it is made outside a model with a scale that is not positive.

    Examples
    --------
    >>> round(float(lk.GEV(0.0, 1.0, 0.0).icdf(0.99)), 3)
    4.6
    """

    arg_constraints: ClassVar[dict[str, Any]] = {  # type: ignore[misc]
        "loc": constraints.real,
        "scale": constraints.positive,
        "concentration": constraints.real,
    }

    def __init__(self, loc: Array = 0.0, scale: Array = 1.0, shape: Array = 0.0, *, validate_args: bool | None = None):
        # NumPyro's distributions already have a method called shape.
        self.loc, self.scale, self.concentration = promote_shapes(loc, scale, shape)
        batch_shape = jnp.broadcast_shapes(jnp.shape(loc), jnp.shape(scale), jnp.shape(shape))
        super().__init__(batch_shape, validate_args=validate_args)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        xi = self.concentration
        edge = self.loc - self.scale / jnp.where(xi == 0, 1.0, xi)
        # An edge a million scales away has no mass near it, and would only cost digits.
        return constraints.interval(jnp.where(xi > 1e-6, edge, -jnp.inf), jnp.where(xi < -1e-6, edge, jnp.inf))

    def _gumbel(self, value: Array) -> tuple[Array, Array]:
        """The standard Gumbel variate with the same probability as ``value``, and whether there is one."""
        standard = (value - self.loc) / self.scale
        inside = self.concentration * standard > -1
        return standard * log1p_over(jnp.where(inside, self.concentration * standard, 0.0)), inside

    def _from_gumbel(self, gumbel: Array) -> Array:
        return self.loc + self.scale * gumbel * expm1_over(self.concentration * gumbel)

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        gumbel, inside = self._gumbel(value)
        return jnp.where(inside, -(1 + self.concentration) * gumbel - jnp.exp(-gumbel) - jnp.log(self.scale), -jnp.inf)

    def log_cdf(self, value: Array) -> Array:
        gumbel, inside = self._gumbel(value)
        return jnp.where(inside, -jnp.exp(-gumbel), jnp.where(self.concentration > 0, -jnp.inf, 0.0))

    def cdf(self, value: Array) -> Array:
        return jnp.exp(self.log_cdf(value))

    def icdf(self, q: Array) -> Array:
        return self._from_gumbel(-jnp.log(-jnp.log(q)))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self._from_gumbel(jax.random.gumbel(key, sample_shape + self.batch_shape))

    @property
    def mean(self) -> Array:
        xi = self.concentration
        small = jnp.abs(xi) < 1e-4
        far = jnp.where(small | (xi >= 1), 0.5, xi)
        # log Gamma(1 - xi) / xi, whose series has Euler's constant, zeta(2) / 2 and zeta(3) / 3.
        slope = jnp.where(
            small, jnp.euler_gamma + xi * (jnp.pi**2 / 12 + xi * 0.40068563438653143), gammaln(1 - far) / far
        )
        return jnp.where(xi < 1, self._from_gumbel(slope), jnp.inf)
