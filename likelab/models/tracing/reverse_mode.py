"""Functions with only reverse-mode derivatives, such as ``odeint``: finding them, and differentiating their insides.

The routes need forward mode and higher derivatives, which a ``custom_vjp`` rule does not give. Differentiating the
function's own steps does, and is right where it agrees with the rule; for a bisection, say, it does not.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxprs_in_params

from likelab.models.arrays import Array
from likelab.models.tracing import jaxprs
from likelab.models.tracing.traced import Traced

MOST_TURNS = 100_000
# An adjoint and the derivative of a solver's steps differ by the solver's own error.
SAME_SLOPES = 1e-4
WAY_OUT = (
    "has only reverse-mode derivatives (custom_vjp), and the routes need forward mode too. Use jax.custom_jvp, or "
    "Diffrax with adjoint=diffrax.ForwardMode() and throw=False."
)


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


def without_rules(function: Callable[[Any], Array], parameters: Any) -> Array:
    """``function(parameters)``, to be differentiated step by step.

    It is NaN where a loop does not end, as ``odeint``'s does not at absurd values.
    """
    closed = jax.make_jaxpr(function)(parameters)
    return run_opened(closed.jaxpr, closed.consts, *jax.tree.leaves(parameters))[0]


def agrees_with_rules(traced: Traced, data: list[Array], parameters: list[Array]) -> bool:
    """Whether ``traced(data + parameters)`` has the same gradient by its own steps as by its rules."""
    # Diffrax raises its errors from a callback, which would end the fit at the first bad trial point.
    if traced.program.uses("pure_callback"):
        return False
    try:
        return all(np.all(gap <= SAME_SLOPES * size) for gap, size in _gaps(traced, data, parameters))
    except Exception:
        return False


@jax.jit
def _gaps(traced: Traced, data: list[Array], parameters: list[Array]) -> list[tuple[Array, Array]]:
    def weighted(point: list[Array]) -> Array:
        result = jnp.ravel(traced([*data, *point])).real
        return jnp.where(jnp.isfinite(result), result, 0.0) * (2 + jnp.cos(jnp.arange(result.size)))

    by_rules = jax.grad(lambda point: weighted(point).sum())(parameters)
    by_steps = jax.jacfwd(functools.partial(without_rules, weighted))(parameters)
    return [
        (abs(rows.sum(axis=0) - total), abs(rows).sum(axis=0)) for rows, total in zip(by_steps, by_rules, strict=True)
    ]


def run_opened(jaxpr: Any, captured: Sequence[Array], *args: Array) -> list[Array]:
    values = jaxprs.Values(jaxpr, captured, args)
    for equation in jaxpr.eqns:
        name, settings, inputs = equation.primitive.name, equation.params, values.read(equation.invars)
        called = settings.get("jaxpr") or settings.get("call_jaxpr")
        opens = name == "custom_vjp_call" or any(
            jaxprs.uses(part, ("while", "custom_vjp_call")) for part in jaxprs_in_params(settings)
        )
        # A loop under vmap has a test for each member, and is left as it is.
        if name == "while" and not settings["cond_jaxpr"].out_avals[0].shape:
            results = _limited_loop(inputs, **settings)
        elif opens and name == "scan":
            results = jaxprs.scan(lambda *step, part=called: (_closed(part)(*step), ()), inputs, settings)[0]
        elif opens and name in ("jit", "custom_jvp_call", "custom_vjp_call"):
            results = _closed(called)(*inputs)
        else:
            results = jaxprs.apply(equation, inputs)
        values.write(equation, results)
    return values.read(jaxpr.outvars)


def _closed(part: Any) -> Any:
    return functools.partial(run_opened, part.jaxpr, part.consts)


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
