"""The log-gamma function, with derivatives that compile quickly.

JAX takes its second derivative through the Hurwitz zeta function, which costs seconds to compile.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from likelab.models.arrays import Array

SHIFT = 12
# B2 to B12. Past SHIFT, the next term of the series is below 1e-15 of the sum.
BERNOULLI_NUMBERS = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730)


def log_gamma(t: Array) -> Array:
    """For positive ``t``."""
    return _log_gamma(jnp.asarray(t, float))


@jax.custom_jvp
def _log_gamma(t: Array) -> Array:
    return jax.lax.lgamma(t)


@_log_gamma.defjvp
def _log_gamma_jvp(primals: tuple[Array], tangents: tuple[Array]) -> Any:
    return _log_gamma(*primals), _digamma(*primals) * tangents[0]


def _digamma(t: Array) -> Array:
    """The recurrence up to ``t + SHIFT``, and the asymptotic series from there."""
    far, series = t + SHIFT, 0.0
    inverse_square = 1 / far**2
    for k, number in reversed(list(enumerate(BERNOULLI_NUMBERS, 1))):
        series = (series + number / (2 * k)) * inverse_square
    return jnp.log(far) - 0.5 / far - series - (1 / (t[..., None] + np.arange(SHIFT))).sum(axis=-1)
