"""Array types, and the switch that computes in float64 without touching the caller's JAX setting."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias, TypeVar, dataclass_transform

import jax
import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer]
Mask: TypeAlias = NDArray[np.bool_]
# Inside a kernel an array may be a tracer, a NumPy constant or a plain number.
Array: TypeAlias = Any

EPS = float(np.finfo(np.float64).eps)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def float64(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run ``function`` in double precision. The switch is thread-local, so it is opened on every call."""

    @functools.wraps(function)
    def in_float64(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with jax.enable_x64(True):
            return function(*args, **kwargs)

    return in_float64


def any_along(mask: Mask, axis: int | tuple[int, ...] = 1) -> Mask:
    """``mask.any(axis)``, which older NumPy types as if it might be a scalar."""
    return np.asarray(mask.any(axis=axis))


def quietly(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Let NaN and infinity pass without NumPy's warnings, where they stand for a failed member of a batch."""
    return np.errstate(all="ignore")(function)


Record = TypeVar("Record")


def static(**options: Any) -> Any:
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(record: type[Record]) -> type[Record]:
    """A frozen dataclass that kernels can take. Fields made with ``static()`` are compiled in; others are arrays."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(record))
