"""A function's value and two derivatives, by JAX and by mpmath."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np


def with_derivatives(function, at):
    """The slope is by reverse mode, where a NaN that a mask hides would show. Nothing is worth compiling."""
    with jax.enable_x64(True), jax.disable_jit():
        return np.array([function(jnp.asarray(at)), *jax.jvp(jax.jacrev(function), (at,), (1.0,))])


def exactly(function, at):
    with mp.workdps(80):
        return [float(mp.diff(function, mp.mpf(at), order, h=mp.mpf(10) ** -15)) for order in range(3)]
