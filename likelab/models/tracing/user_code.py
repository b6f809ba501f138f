"""Tracing a user's function, with whatever goes wrong in it told as a ``ModelError``."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from likelab.models.arrays import Array
from likelab.models.errors import DataError, FitWarning, ModelError
from likelab.models.tracing.adapting import NotDifferentiable, Untraceable, rehearsing
from likelab.models.tracing.black_box import BOXES, BlackBox
from likelab.models.tracing.indices import check_indices
from likelab.models.tracing.interruptions import run_interruptibly
from likelab.models.tracing.jaxprs import nested_constants
from likelab.models.tracing.reverse_mode import WAY_OUT, lacks_forward_mode
from likelab.models.tracing.traced import Traced, trace

LARGEST_PLAIN = 10_000
TRACER_MISUSE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


def trace_user_code(
    function: Callable[..., Any], what: str, start: Any, *data: Any, names: Sequence[str] = ()
) -> Traced:
    """Record ``function(start, *data)``, which calls a user's code; ``what`` names that code in errors.

    The arguments must hold real values, the parameters' start and the data, since the function is also tried on them.
    The first of ``data`` holds the predictors, and ``names`` are those of the arrays in ``start``.
    """
    try:
        traced = _trace_with_either_x(function, what, start, *data)
        is_settled = not traced.program.uses("custom_vjp_call")
    except Untraceable:
        is_settled = False
    if not is_settled:
        with rehearsing() as rehearsal:
            with user_errors(f"At the start, {what[0].lower()}{what[1:]}"):
                function(start, *data)
            rehearsal.is_over = True
            traced = _trace_with_either_x(function, what, start, *data)
        if lacks_forward_mode(traced, jax.tree.leaves((start, data)), slice(0, len(jax.tree.leaves(start)))):
            raise ModelError(f"{what} {WAY_OUT}")
        traced = Traced(dataclasses.replace(traced.program, boxes=tuple(rehearsal.boxes)), traced.captured)
    check_indices(traced, what, names, start, *data)
    _warn_of_single_precision(traced, what)
    return traced


def _trace_with_either_x(function: Callable[..., Any], what: str, start: Any, *data: Any) -> Traced:
    try:
        with user_errors(what):
            return trace(function, start, *data)
    except NotDifferentiable:
        if not data:
            raise
    # NumPy does no harm where it touches only x, which can then be a constant of the trace.
    constant = jax.tree.map(np.copy, data[0])
    with user_errors(what):
        return trace(lambda values, _, *rest: function(values, constant, *rest), start, *data)


def boxes_in(tree: Any) -> list[BlackBox]:
    """The functions inside a term, or another pytree, whose derivatives are finite differences."""
    if not BOXES:
        return []
    leaves = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Traced))
    return [box for leaf in leaves if isinstance(leaf, Traced) for box in leaf.program.boxes]


def run_kernel(kernel: Callable[..., Any], *args: Any) -> Any:
    """Call a compiled function. Errors and Ctrl-C inside the black boxes that it is given come through."""
    boxes = boxes_in(args)
    return run_interruptibly(boxes, kernel, *args) if boxes else kernel(*args)


def how_differentiated(term: Any, differentiate: Callable[[], Any]) -> str:
    """How a term gets its derivatives. ``differentiate`` takes them at the estimate, which measures their error."""
    if not (boxes := boxes_in(term)):
        return "autodiff"
    for box in boxes:
        box.worst_error = 0.0
    differentiate()
    error = max(box.worst_error for box in boxes)
    reasons = " and ".join(dict.fromkeys(box.reason for box in boxes))
    measured = f"; their relative error at the estimate is about {error:.0e}" if error else ""
    return f"finite differences of the function, because {reasons}{measured}"


def _warn_of_single_precision(traced: Traced, what: str) -> None:
    if any(map(_may_be_rounded, [*traced.captured, *nested_constants(traced.program.jaxpr)])):
        warnings.warn(
            f"{what} uses a float32 constant, which holds only 7 digits. jax.numpy makes those by "
            "default: build constants with NumPy, or inside the function.",
            FitWarning,
            stacklevel=5,
        )


def _may_be_rounded(array: Array) -> bool:
    """Small whole numbers and simple fractions lost nothing as float32. Large numbers are whole after rounding."""
    if array.dtype != np.float32:
        return False
    finite = np.asarray(array)[np.isfinite(array)]
    return bool((np.abs(finite) > LARGEST_PLAIN).any() or (finite * 256 % 1).any())


@contextlib.contextmanager
def user_errors(what: str) -> Iterator[None]:
    """Tell whatever goes wrong in the user's code as a ``ModelError``."""
    try:
        yield
    except (ModelError, DataError):
        raise
    except TRACER_MISUSE as error:
        raise NotDifferentiable(
            f"{what} cannot be differentiated, because it uses NumPy, math, SciPy, a mask or a Python `if` on the "
            "parameters. Use jax.numpy in their place: jnp.exp for np.exp, and jnp.where for a mask or an `if`. "
            "Curve and Model.from_logpdf take such a function as it is, unless it is under jax.jit."
        ) from error
    except Exception as error:
        hint = " Predictors arrive as floats: index with .astype(int)." if "integer" in str(error) else ""
        raise ModelError(f"{what} failed with {type(error).__name__}: {error}{hint}") from error
