"""Functions with only reverse-mode derivatives, such as ``odeint``: finding them, and running them as black boxes.

The routes need forward mode and higher derivatives, which a ``custom_vjp`` rule does not give.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import jaxprs_in_params

from likelab.models.arrays import Array
from likelab.models.tracing import jaxprs
from likelab.models.tracing.traced import Traced

MOST_TURNS = 100_000


def lacks_forward_mode(traced: Traced, arrays: list[Array], parameters: slice) -> bool:
    """Whether the parameters, which are among its arguments' ``arrays``, pass through a ``custom_vjp`` function."""
    if not traced.program.uses("custom_vjp_call"):
        return False

    def moved(point: list[Array]) -> list[Array]:
        return traced.arrays(arrays[: parameters.start], point, arrays[parameters.stop :])

    try:
        slope = jax.make_jaxpr(lambda point: jax.jvp(moved, (point,), (point,)))(arrays[parameters])
        return jaxprs.uses(slope.jaxpr, ("custom_lin",))
    except Exception:
        return True


@jax.jit
def compiled_value(traced: Traced, *args: Array) -> Array:
    """The function's one array. It is NaN where a loop does not end, as ``odeint``'s does not at absurd values."""
    return _run(traced.program.jaxpr, traced.captured, *args)[0]


def _run(jaxpr: Any, captured: Sequence[Array], *args: Array) -> list[Array]:
    values = jaxprs.Values(jaxpr, captured, args)
    for equation in jaxpr.eqns:
        name, settings, inputs = equation.primitive.name, equation.params, values.read(equation.invars)
        called = settings.get("jaxpr") or settings.get("call_jaxpr")
        loops = any(jaxprs.uses(part, ("while",)) for part in jaxprs_in_params(settings))
        # A loop under vmap has a test for each member, and is left as it is.
        if name == "while" and not settings["cond_jaxpr"].out_avals[0].shape:
            results = _limited_loop(inputs, **settings)
        elif loops and name == "scan":
            results = jaxprs.scan(lambda *step, part=called: (_closed(part)(*step), ()), inputs, settings)[0]
        elif loops and name in ("jit", "custom_jvp_call", "custom_vjp_call"):
            results = _closed(called)(*inputs)
        else:
            results = jaxprs.apply(equation, inputs)
        values.write(equation, results)
    return values.read(jaxpr.outvars)


def _closed(part: Any) -> Any:
    return functools.partial(_run, part.jaxpr, part.consts)


def _limited_loop(
    inputs: list[Array], cond_jaxpr: Any, cond_nconsts: int, body_jaxpr: Any, body_nconsts: int
) -> list[Array]:
    fixed = cond_nconsts + body_nconsts
    goes_on = functools.partial(_closed(cond_jaxpr), *inputs[:cond_nconsts])
    step = functools.partial(_closed(body_jaxpr), *inputs[cond_nconsts:fixed])
    turns, state = jax.lax.while_loop(
        lambda carry: goes_on(*carry[1])[0] & (carry[0] < MOST_TURNS),
        lambda carry: (carry[0] + 1, step(*carry[1])),
        (0, inputs[fixed:]),
    )
    return [
        jnp.where(turns < MOST_TURNS, part, jnp.nan) if jnp.issubdtype(part.dtype, jnp.floating) else part
        for part in state
    ]
