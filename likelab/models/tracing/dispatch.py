"""Tracing a function written in NumPy, through the two protocols by which NumPy hands a call to an array's own type."""

import contextvars
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from likelab.models.arrays import Array

# SciPy's special functions whose twins in JAX are as accurate, and have derivatives of every order.
SPECIAL = ("erf", "erfc", "erfinv", "expit", "gamma", "gammaln", "i0", "i0e", "i1", "i1e", "logit", "ndtr", "ndtri")
SPECIAL += ("xlog1py", "xlogy")  # type: ignore[assignment]
MODULES = {"numpy": jnp, "numpy.fft": jnp.fft, "numpy.linalg": jnp.linalg}
PROPERTIES = ("T", "dtype", "imag", "ndim", "real", "shape", "size")
METHODS = (
    *("all", "any", "argmax", "argmin", "astype", "clip", "conj", "conjugate", "copy", "cumprod", "cumsum", "dot"),
    *(
        "flatten",
        "max",
        "mean",
        "min",
        "prod",
        "ravel",
        "repeat",
        "reshape",
        "squeeze",
        "std",
        "sum",
        "transpose",
        "var",
    ),
)
# A loop is traced turn by turn, and a long one would take minutes to compile.
MOST_OPERATIONS = 500

_operations: contextvars.ContextVar[Iterator[int]] = contextvars.ContextVar("operations")


class NeedsNumbers(TypeError):
    """The function does something that only real numbers allow. The message says what, as in "it calls wofz"."""


class Symbolic(NDArrayOperatorsMixin):
    """A traced array that NumPy's functions accept."""

    def __init__(self, value: Array) -> None:
        self.value = value

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        name = ufunc.__name__
        module = jax.scipy.special if name in SPECIAL else jnp if getattr(np, name, None) is ufunc else None
        twin = getattr(module, name, None)
        if twin is None or not hasattr(twin, method) or "where" in options:
            raise NeedsNumbers(f"it calls {name}")
        result = _called(twin if method == "__call__" else getattr(twin, method), *inputs, **options)
        if out is None:
            return result
        if not isinstance(out[0], Symbolic):
            raise NeedsNumbers("it writes into a NumPy array")
        # NumPy's scalars are immutable, so `a += 1` must not reach another name for the same number.
        if out[0].ndim:
            out[0].value = result.value
            return out[0]
        return result

    def __array_function__(self, function: Callable[..., Any], _: Any, args: Any, options: dict[str, Any]) -> Any:
        twin = getattr(MODULES.get(function.__module__), function.__name__, None)
        if twin is None:
            raise NeedsNumbers(f"it calls {function.__name__}")
        return _called(twin, *args, **options)

    def __getattr__(self, name: str) -> Any:
        if name in PROPERTIES:
            return wrapped(getattr(self.value, name))
        if name in METHODS:
            return lambda *args, **options: _called(getattr(self.value, name), *args, **options)
        raise AttributeError(name)

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Any:
        return (self[k] for k in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return _called(operator.getitem, self, index)

    def __setitem__(self, index: Any, new: Any) -> None:
        index, new = unwrapped((index, new))
        if getattr(index, "dtype", None) == np.bool_ and index.shape == self.shape and not jnp.ndim(new):
            self.value = jnp.where(index, new, self.value).astype(self.dtype)
        else:
            self.value = self.value.at[index].set(new)

    def __bool__(self) -> bool:
        raise NeedsNumbers("it has an `if`, a `max` or a `min` on a parameter")

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise NeedsNumbers("it turns a parameter into a plain number or array")

    __float__ = __int__ = __index__ = __complex__ = __array__


def dispatched(function: Callable[..., Any], data: tuple[Any, ...], values: dict[str, Array]) -> Any:
    """``function(*data, **values)`` on traced arrays."""
    token = _operations.set(itertools.count())
    try:
        return unwrapped(function(*wrapped(data), **wrapped(values)))
    finally:
        _operations.reset(token)


def wrapped(tree: Any) -> Any:
    return mapped(lambda leaf: Symbolic(leaf) if isinstance(leaf, jax.Array) else leaf, tree)


def unwrapped(tree: Any) -> Any:
    return mapped(lambda leaf: leaf.value if isinstance(leaf, Symbolic) else leaf, tree)


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """As ``jax.tree.map``, but a dict keeps its order."""
    if tree is None:
        return None
    if isinstance(tree, dict):
        return dict.fromkeys(tree) | {key: mapped(function, tree[key]) for key in sorted(tree)}
    if isinstance(tree, list | tuple):
        items = [mapped(function, item) for item in tree]
        return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)  # type: ignore[union-attr]
    return function(tree)


def _called(twin: Callable[..., Any], *args: Any, **options: Any) -> Any:
    if next(_operations.get()) > MOST_OPERATIONS:
        raise NeedsNumbers("it has a long loop in Python")
    try:
        return wrapped(twin(*unwrapped(args), **unwrapped(options)))
    except TypeError:
        # JAX takes no list in place of an array.
        arrays = [jnp.asarray(item) if isinstance(item, list | tuple) else item for item in unwrapped(args)]
        return wrapped(twin(*arrays, **unwrapped(options)))
