"""Tracing a user's function, with whatever goes wrong in it told as a ``ModelError``."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from likelab.models.arrays import Array
from likelab.models.errors import DataError, FitWarning, ModelError
from likelab.models.tracing.indices import check_indices
from likelab.models.tracing.jaxprs import nested_constants
from likelab.models.tracing.traced import Traced, trace

LARGEST_PLAIN = 10_000
TRACER_MISUSE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


class NotDifferentiable(ModelError):
    """A function took its arguments outside JAX."""


def trace_user_code(
    function: Callable[..., Any], what: str, start: Any, *data: Any, names: Sequence[str] = ()
) -> Traced:
    """Record ``function(start, *data)``, which calls a user's code; ``what`` names that code in errors.

    The arguments must hold real values, the parameters' start and the data, since the function is also tried on them.
    The first of ``data`` holds the predictors, and ``names`` are those of the arrays in ``start``.
    """
    try:
        with user_errors(what):
            traced = trace(function, start, *data)
    except NotDifferentiable:
        if not data:
            raise
        # NumPy does no harm where it touches only x, which can then be a constant of the trace.
        constant = jax.tree.map(np.copy, data[0])
        with user_errors(what):
            traced = trace(lambda values, _, *rest: function(values, constant, *rest), start, *data)
    check_indices(traced, what, names, start, *data)
    _warn_of_single_precision(traced, what)
    return traced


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
            "parameters. Use jax.numpy in their place: jnp.exp for np.exp, and jnp.where for a mask or an `if`."
        ) from error
    except Exception as error:
        hint = " Predictors arrive as floats: index with .astype(int)." if "integer" in str(error) else ""
        raise ModelError(f"{what} failed with {type(error).__name__}: {error}{hint}") from error
