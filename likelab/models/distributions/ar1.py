"""First-order autoregressive noise, at even or uneven times."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, constraints

from likelab.models.arrays import Array
from likelab.models.errors import ModelError


def _order(time: Array) -> Array:
    """Sorting would take longer than the density, and most series come in order."""
    return jax.lax.cond((jnp.diff(time) > 0).all(), lambda: jnp.arange(len(time)), lambda: jnp.argsort(time))


class AR1(Distribution):
    """A stationary Gaussian series, whose values at times t and t' have the correlation ``rho ** abs(t - t')``.

    Its density takes time and memory in proportion to the number of rows.

    Parameters
    ----------
    mean, sigma
        The mean and the standard deviation of each value: one number, or one a row.
    rho
        The correlation at a distance of 1. It may be negative only where all gaps in time are whole numbers.
    time
        Each row's time. They must differ, but need not be in order. By default the rows are one step apart.

    Returns
    -------
    A NumPyro distribution of the whole series, for a ``Model``'s function to return.

    Raises
    ------
    DataError
        From ``fit``, if two rows have the same time.

    Examples
    --------
    >>> trend = lk.Model(
    ...     lambda x, a, b, sigma, rho: lk.AR1(a + b * x, sigma, rho, time=x), {"a": 0, "b": 0, "sigma": 1, "rho": 0.3}
    ... )
    """

    arg_constraints: ClassVar[dict[str, Any]] = {  # type: ignore[misc]
        "loc": constraints.real,
        "sigma": constraints.positive,
        "rho": constraints.interval(-1.0, 1.0),
    }
    support = constraints.real_vector
    pytree_data_fields = ("loc", "sigma", "rho", "time", "order")

    def __init__(self, mean: Array, sigma: Array, rho: Array, time: Array | None = None) -> None:
        shape = jnp.broadcast_shapes(jnp.shape(mean), jnp.shape(sigma), () if time is None else jnp.shape(time))
        if jnp.size(rho) != 1 or len(shape) > 1:
            raise ModelError("AR1 takes one rho, and a mean, sigma and time that are one number or one a row.")
        self.loc, self.sigma, self.rho = (jnp.asarray(value, float) for value in (mean, sigma, rho))
        self.time = None if time is None else jnp.broadcast_to(jnp.asarray(time, float), shape or (1,))
        self.order = None if self.time is None else _order(self.time)
        # With no length of its own, it takes that of the data in ``of_length``.
        super().__init__((), shape or (1,), validate_args=False)

    def of_length(self, rows: int) -> "AR1":
        return AR1(jnp.broadcast_to(self.loc, (rows,)), self.sigma, self.rho, self.time)

    @property
    def mean(self) -> Array:
        return jnp.broadcast_to(self.loc, self.event_shape)

    @property
    def variance(self) -> Array:
        return jnp.broadcast_to(self.sigma**2, self.event_shape)

    def _in_time_order(self, function: Any, *series: Array) -> Array:
        if self.order is None:
            return function(*series)
        ordered = (jnp.asarray(values)[self.order] for values in series)
        return jnp.zeros(self.event_shape).at[self.order].set(function(*ordered), unique_indices=True)

    def before(self, values: Array) -> Array:
        """Each row's predecessor in time. The first row stands for its own."""
        return self._in_time_order(lambda ordered: jnp.append(ordered[:1], ordered[:-1]), values)

    @property
    def _correlation(self) -> Array:
        """That of each row with its predecessor."""
        if self.time is None:
            return self.rho * (np.arange(self.event_shape[0]) > 0)
        gaps = self.time - self.before(self.time)
        # A power's derivatives are NaN at a base of 0, the usual start, unless its exponent is a constant.
        size = jnp.where(jnp.abs(self.rho) < 1e-30, 1.0, self.rho) ** gaps * (jnp.abs(self.rho) >= 1e-30)
        return jnp.select([gaps == 0, gaps == 1, gaps == 2], [0.0, self.rho, self.rho**2], size)

    @property
    def carried(self) -> Array:
        """The coefficient of each row's deviation on its predecessor's."""
        sigma = jnp.broadcast_to(self.sigma, self.event_shape)
        return self._correlation * (sigma / self.before(sigma) if self.sigma.ndim else 1.0)

    @property
    def innovation_scale(self) -> Array:
        """Each row's standard deviation given its predecessor."""
        return self.sigma * jnp.sqrt((1 - self._correlation) * (1 + self._correlation))

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        deviations, scale = value - self.loc, self.innovation_scale
        white = (deviations - self.carried * self.before(deviations)) / scale
        return jnp.sum(-(white**2) / 2 - jnp.log(np.sqrt(2 * np.pi) * scale))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        def step(last: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            return (row[0] * last + row[1],) * 2

        def series(white: Array) -> Array:
            shocks = self.innovation_scale * white
            return self._in_time_order(lambda *rows: jax.lax.scan(step, jnp.zeros(()), rows)[1], self.carried, shocks)

        white = jax.random.normal(key, sample_shape + self.event_shape)
        return self.loc + jnp.vectorize(series, signature="(n)->(n)")(white)
