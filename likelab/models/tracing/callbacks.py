"""A black box as an operation of JAX's, which can be compiled, batched and differentiated to any order.

The operation gives one tensor of derivatives; its own derivative is the next tensor, contracted with the tangents.
The box is named by an argument, so boxes of one shape share their kernels.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from likelab.models.arrays import Array
from likelab.models.errors import ModelError
from likelab.models.tracing.black_box import BOXES, BlackBox

Orders = tuple[tuple[int, ...], ...]
MOST_NUMBERS = 2**28

# After any batch axes, each argument is rows x directions, with one row for a parameter.
_operation = Primitive("black_box")


def call_box(box: BlackBox, arguments: Sequence[Array], nanoseconds: int) -> Array:
    """Inside a kernel: the box's flat result."""
    tables = [
        jnp.asarray(array, float).reshape(len(array) if box.by_row[k] and jnp.ndim(array) else 1, -1)
        for k, array in enumerate(arguments)
    ]
    return _operation.bind(np.full((1, 1), float(box.handle)), *tables, size=box.size, orders=(), cost=nanoseconds)


@_operation.def_abstract_eval
def _result(handle: Any, *tables: Any, size: int, orders: Orders, cost: int) -> Any:
    counts = [sum(tables[k].shape[-1] for k in arguments) for arguments in orders]
    if math.prod(counts) * size > MOST_NUMBERS:
        raise ModelError(
            f"This needs {math.prod(counts):,} finite differences of {size:,} values each, which is too many. "
            "Write the function with jax.numpy, so that its derivatives are exact."
        )
    return jax.core.ShapedArray((*handle.shape[:-2], *counts, size), np.float64)


def _lowered(context: Any, *tables: Any, size: int, orders: Orders, cost: int) -> Any:
    """Unlike ``jax.pure_callback``, this does not copy the arguments into JAX arrays.

    A large copy waits for XLA's threads, and so hangs when they are all in callbacks. For the same reason a black box
    may not compute with JAX.
    """

    def on_host(bits: np.ndarray) -> tuple[np.ndarray]:
        vectors = np.array(bits).view(np.float64)[..., 0]
        box = BOXES[int(vectors[0, 0])]
        try:
            return (box.derivatives(vectors[:, 1:], orders).ravel()[:, None].view(np.uint32),)
        except BaseException as error:
            box.failure = error
            raise

    # The callback's thread has not switched to float64, so the numbers travel as pairs of 32-bit words.
    def packed(*arrays: Array) -> list[Array]:
        count = math.prod(arrays[0].shape[:-2])
        vectors = jnp.concatenate([array.reshape(count, -1) for array in arrays], axis=1)
        return [jax.lax.bitcast_convert_type(vectors, jnp.uint32)]

    def unpacked(bits: Array) -> list[Array]:
        return [jax.lax.bitcast_convert_type(bits, jnp.float64).reshape(context.avals_out[0].shape)]

    sent = [jax.core.ShapedArray(jax.eval_shape(packed, *context.avals_in)[0].shape, np.uint32)]
    received = [jax.core.ShapedArray((context.avals_out[0].size, 2), np.uint32)]
    bits = mlir.lower_fun(packed)(context.replace(avals_out=sent), *tables)
    bits = mlir.emit_python_callback(
        context.replace(avals_in=sent, avals_out=received),
        on_host,
        None,
        list(bits),
        sent,
        received,
        has_side_effect=False,
        returns_token=False,
    )[0]
    return mlir.lower_fun(unpacked)(context.replace(avals_in=received), *bits)


def _derivative(primals: Sequence[Array], tangents: Sequence[Array], *, orders: Orders, **settings: Any) -> Any:
    value = _operation.bind(*primals, orders=orders, **settings)
    moving = {k: tangent for k, tangent in enumerate(tangents[1:]) if not isinstance(tangent, ad.Zero)}
    if not moving:
        return value, jnp.zeros_like(value)
    slopes = _operation.bind(*primals, orders=(*orders, tuple(moving)), **settings)
    rows = max(tangent.shape[-2] for tangent in moving.values())
    if settings["size"] % rows:
        raise ModelError("This needs the function's slope in x, but its result does not have a row for each x.")
    batch = primals[0].shape[:-2]
    weights = jnp.concatenate([jnp.broadcast_to(t, (*batch, rows, t.shape[-1])) for t in moving.values()], axis=-1)
    weights = jnp.swapaxes(weights, -1, -2).reshape(*batch, *[1] * len(orders), -1, rows, 1)
    return value, (slopes.reshape(*slopes.shape[:-1], rows, -1) * weights).sum(axis=-3).reshape(value.shape)


def _batched(arguments: Sequence[Array], axes: Sequence[int | None], **settings: Any) -> tuple[Array, int]:
    count = next(array.shape[axis] for array, axis in zip(arguments, axes, strict=True) if axis is not None)
    moved = [
        jnp.broadcast_to(array, (count, *array.shape)) if axis is None else jnp.moveaxis(array, axis, 0)
        for array, axis in zip(arguments, axes, strict=True)
    ]
    return _operation.bind(*moved, **settings), 0


_operation.def_impl(
    jax.jit(
        lambda *tables, **settings: _operation.bind(*tables, **settings), static_argnames=("size", "orders", "cost")
    )
)
mlir.register_lowering(_operation, _lowered, cacheable=False)
ad.primitive_jvps[_operation] = _derivative
batching.primitive_batchers[_operation] = _batched
