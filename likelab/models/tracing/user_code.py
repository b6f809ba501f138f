"""Tracing a user's function, with whatever goes wrong in it told as a ``ModelError``."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax

from likelab.models.errors import DataError, ModelError
from likelab.models.tracing.traced import Traced, trace

TRACER_MISUSE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


class NotDifferentiable(ModelError):
    """A function took its arguments outside JAX."""


def trace_user_code(function: Callable[..., Any], what: str, *examples: Any) -> Traced:
    with user_errors(what):
        return trace(function, *examples)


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
