"""A function's value and two derivatives, by JAX and by mpmath."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np


def with_derivatives(function, at, compiled=False):
    """The slope is by reverse mode, where a NaN that a mask hides would show. Only arrays are worth compiling."""

    def all_three(point):
        return function(jnp.asarray(point)), *jax.jvp(jax.jacrev(function), (point,), (1.0,))

    with jax.enable_x64(True), jax.disable_jit(not compiled):
        run = jax.jit(all_three, compiler_options={"xla_backend_optimization_level": 0}) if compiled else all_three
        return np.array(run(at))


def exactly(function, at):
    with mp.workdps(80):
        return [float(mp.diff(function, mp.mpf(at), order, h=mp.mpf(10) ** -15)) for order in range(3)]
