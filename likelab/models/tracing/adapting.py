"""Calling a function that was not written for JAX, by the most exact means that reproduces its values.

When a trace fails, the model is *rehearsed*: run once on real numbers. That shows each function's arguments and
result, against which the means are tried: JAX itself, NumPy's dispatch, both again with constant predictors, and
last a black box. The model is then traced again, with each function called as its rehearsal decided.
"""

import contextlib
import contextvars
import copy
import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from likelab.models.arrays import Array, Floats, quietly
from likelab.models.errors import DataError, ModelError
from likelab.models.tracing import jaxprs
from likelab.models.tracing.black_box import BlackBox, agree, as_numbers
from likelab.models.tracing.callbacks import call_box
from likelab.models.tracing.dispatch import NeedsNumbers, dispatched, mapped
from likelab.models.tracing.interruptions import calls_jax
from likelab.models.tracing.reverse_mode import WAY_OUT, agrees_with_rules, lacks_forward_mode, without_rules
from likelab.models.tracing.snapshots import snapshot
from likelab.models.tracing.traced import Traced, trace

Function = Callable[..., Any]
Bounds = Mapping[str, tuple[Floats, Floats]]
# How closely a traced function must reproduce the original, relative to its largest value.
SAME_VALUES = 1e-11
MOST_DIFFERENCED = 100
_leaves = jax.tree.leaves


class Untraceable(ModelError):
    """JAX cannot trace a function as it stands, so the model must be rehearsed."""


class NotDifferentiable(ModelError):
    """A function took its arguments outside JAX."""


@dataclass
class Rehearsal:
    is_over: bool = False
    means: dict[Hashable, Function] = field(default_factory=dict)
    """How to call each function, by its identity and its arguments' shapes."""
    results: dict[Hashable, Any] = field(default_factory=dict)
    boxes: list[BlackBox] = field(default_factory=list)


_rehearsal: contextvars.ContextVar[Rehearsal | None] = contextvars.ContextVar("rehearsal", default=None)


@contextlib.contextmanager
def rehearsing() -> Iterator[Rehearsal]:
    token = _rehearsal.set(rehearsal := Rehearsal())
    try:
        yield rehearsal
    finally:
        _rehearsal.reset(token)


def call(function: Function, data: tuple[Any, ...], values: Mapping[str, Array], bounds: Bounds | None = None) -> Any:
    """Inside ``trace_user_code``: ``function(*data, **values)``, which gives an array and may be written in NumPy.

    Finite differences keep within the ``bounds``.
    """
    rehearsal, values = _rehearsal.get(), dict(values)
    if rehearsal is None:
        try:
            return _natively(function, data, values)
        except (DataError, ModelError):
            raise
        except Exception as error:
            raise Untraceable(f"The function failed with {type(error).__name__}: {error}") from error
    key = _key(function, data, values)
    if rehearsal.is_over:
        return rehearsal.means.get(key, functools.partial(_natively, function))(data, values)
    rehearse(function, data, values, bounds)
    return rehearsal.results[key]


@quietly
def rehearse(
    function: Function, data: tuple[Any, ...], values: Mapping[str, Array], bounds: Bounds | None, stand_in: Any = None
) -> None:
    """During a rehearsal, decide how to call ``function``.

    Where some of the data are made up, the function may fail on them: its result is then taken to be like ``stand_in``.
    """
    rehearsal = _rehearsal.get()
    if rehearsal is None or rehearsal.is_over or (key := _key(function, data, values)) in rehearsal.means:
        return
    data, values = _as_numbers((data, dict(values)))

    @functools.cache
    def examples() -> list[tuple[dict[str, Floats], Any]]:
        found = []
        for point in (values, _nearby(values, bounds or {})):
            try:
                result = function(*mapped(np.copy, data), **mapped(lambda value: value.copy()[()], point))
                found.append((point, copy.copy(_by_column(result, data, np))))
            except Exception:
                if point is values and stand_in is None:
                    raise
        return found

    means, traced, reason = _exact_means(function, data, values, bounds or {}, examples)
    if traced and not examples.cache_info().currsize:
        result = _value(traced, _leaves((data, values)))
    else:
        result = examples()[0][1] if examples() else stand_in
    if np.asarray(result).dtype.kind not in "biufc":
        # The model says what it wanted in place of this.
        rehearsal.means[key], rehearsal.results[key] = lambda *_: result, result
        return
    is_jax, result = isinstance(result, jax.Array), np.asarray(result)
    if means is None:
        flat = _flattened(snapshot(function), data, values)
        if is_jax or calls_jax(flat, *mapped(lambda leaf: leaf.copy()[()], _leaves((data, values)))):
            raise ModelError(
                f"The function uses JAX, but cannot be differentiated by it, because {reason}. Use jax.numpy "
                "throughout, with jnp.where for a mask or an `if`; or use NumPy throughout."
            )
        box = _black_box(flat, data, values, bounds or {}, as_numbers(result).size, reason)
        for point, found in examples():
            box.remember(np.concatenate([np.ravel(leaf) for leaf in _leaves((data, point))]), as_numbers(found))
        means = functools.partial(_through_box, box, box.measure(), result)
        rehearsal.boxes.append(box)
    rehearsal.means[key], rehearsal.results[key] = means, result


def _refilled(tree: Any, leaves: Sequence[Any]) -> Any:
    remaining = iter(leaves)
    return mapped(lambda _: next(remaining), tree)


def _key(function: Function, data: tuple[Any, ...], values: Mapping[str, Array]) -> Hashable:
    return id(function), frozenset(values), tuple(map(jnp.shape, _leaves((data, dict(values)))))


def _as_numbers(tree: Any) -> Any:
    """Under ``vmap`` the arguments are not numbers even in a rehearsal, and the first member serves."""
    leaves = _leaves(tree)
    seen: list[Any] = []
    if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        jax.debug.callback(seen.append, leaves)
        if not seen:
            raise NotDifferentiable("This kind of model needs a function that is written with jax.numpy.")
    return _refilled(tree, [np.array(leaf) for leaf in (seen[0] if seen else leaves)])


def _nearby(values: dict[str, Floats], bounds: Bounds) -> dict[str, Floats]:
    """A second point, since starts of 0 and 1 can hide a difference between two functions."""
    rng, moved = np.random.default_rng(0), {}
    for name, value in values.items():
        shifted = value + rng.uniform(0.5, 1, value.shape) * 1e-3 * np.where(value == 0, 1, value)
        # A value with no bounds is fixed, and may have to stay whole.
        low, high = bounds.get(name, (value, value) if bounds else (-np.inf, np.inf))
        inside = np.all((np.min(low) <= shifted) & (shifted <= np.min(high)))
        moved[name] = np.asarray(shifted) if inside else value
    return moved


def _copied(leaf: Any) -> Any:
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def _by_column(result: Any, data: tuple[Any, ...], module: Any) -> Any:
    """A curve may give several responses as a few arrays, which are its columns."""
    if data and isinstance(result, list | tuple) and result and len(result) < max(map(np.size, result)):
        return module.stack(module.broadcast_arrays(*result), axis=-1)
    return result


def _natively(function: Function, data: tuple[Any, ...], values: dict[str, Array]) -> Any:
    # Some functions write into their arguments.
    data, values = mapped(_copied, (data, values))
    result = function(*data, **values)
    # A function with `try` and `except` hides its failure on traced arguments, and returns some constant.
    if isinstance(result, np.ndarray | float) and any(isinstance(value, jax.core.Tracer) for value in values.values()):
        raise NeedsNumbers("its trace does not depend on the parameters")
    return result


def _by_dispatch(function: Function, data: tuple[Any, ...], values: dict[str, Array]) -> Array:
    result = dispatched(function, *mapped(_copied, (data, values)))
    if isinstance(result, np.ndarray | float):
        raise NeedsNumbers("its trace does not depend on the parameters")
    return jnp.asarray(_by_column(result, data, jnp))


def _on_constant_x(means: Function, data: tuple[Any, ...], values: dict[str, Array]) -> Any:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in _leaves(data[0])):
        raise NotDifferentiable("The function uses NumPy on x in a way that this kind of model does not allow.")
    return means(data, values)


def _step_by_step(means: Function, data: tuple[Any, ...], values: dict[str, Array]) -> Array:
    return without_rules(lambda point: jnp.asarray(_by_column(means(data, point), data, jnp)), values)


def _exact_means(
    function: Function,
    data: tuple[Any, ...],
    values: dict[str, Floats],
    bounds: Bounds,
    examples: Callable[[], list[tuple[Any, Any]]],
) -> tuple[Function | None, Traced | None, str]:
    """A way of tracing ``function`` that can be differentiated, and its trace; or else why there is none."""
    reason, leaves = "JAX cannot trace it", _leaves((data, values))
    has_x = bool(data and _leaves(data[0]))
    for constant, way in itertools.product((False, True)[: 1 + has_x], (_natively, _by_dispatch)):
        means = functools.partial(way, function)
        means = functools.partial(_on_constant_x, means) if constant else means

        def flat(leaves: list[Array], means: Function = means, constant: bool = constant) -> Array:
            given, named = _refilled((data, values), leaves)
            return jnp.asarray(_by_column(means((data[0], *given[1:]) if constant else given, named), data, jnp))

        try:
            traced = trace(flat, leaves)
        except Exception as error:
            reason = str(error) if isinstance(error, NeedsNumbers) else reason
            continue
        if lacks_forward_mode(traced, leaves, slice(len(_leaves(data)), len(leaves))):
            if way is not _natively or not agrees_with_rules(traced, _leaves(data), _leaves(_nearby(values, bounds))):
                raise ModelError(f"The function {WAY_OUT}")
            return functools.partial(_step_by_step, means), traced, ""
        if way is _natively or _reproduces(traced, data, [(point, as_numbers(found)) for point, found in examples()]):
            return means, traced, ""
        reason = "its trace gives other values, or no finite derivative"
    return None, None, reason


@jax.jit
def _value(traced: Traced, leaves: list[Array]) -> Array:
    return traced(leaves)


@jax.jit
def _value_and_slopes(traced: Traced, data: list[Array], values: list[Array]) -> tuple[Array, Array]:
    def total(moved: list[Array]) -> tuple[Array, Array]:
        result = traced([*data, *moved]) * 1.0
        return jnp.where(jnp.isfinite(result), result.real, 0.0).sum(), result

    if jaxprs.uses(traced.program.jaxpr, ("while",)):
        return total(values)[1], jnp.zeros(())
    slopes, result = jax.grad(total, has_aux=True)(values)
    return result, sum(slope.sum() for slope in slopes)


def _reproduces(traced: Traced, data: tuple[Any, ...], examples: list[tuple[Any, Floats]]) -> bool:
    for values, expected in examples:
        try:
            result, slopes = _value_and_slopes(traced, _leaves(data), _leaves(values))
        except Exception:
            return False
        if not agree(expected, as_numbers(result), SAME_VALUES):
            return False
    # The start itself may be a singular point, such as a width of 0, so the last example decides.
    return any(np.isfinite(expected).any() for _, expected in examples) and bool(
        np.isfinite(slopes) or not np.isfinite(expected).all()
    )


def _flattened(function: Function, data: tuple[Any, ...], values: dict[str, Floats]) -> Function:
    def flat(*leaves: Any) -> Any:
        given, named = _refilled((data, values), leaves)
        return _by_column(function(*given, **named), data, np)

    return flat


def _black_box(
    function: Function, data: tuple[Any, ...], values: dict[str, Floats], bounds: Bounds, size: int, reason: str
) -> BlackBox:
    count = sum(low.size for low, _ in bounds.values())
    if count > MOST_DIFFERENCED:
        raise ModelError(
            f"The function needs finite differences, because {reason}. They are limited to {MOST_DIFFERENCED} "
            f"parameters, and it has {count:,}. Write it with jax.numpy."
        )
    columns = len(_leaves(data))
    limits = {columns + k: bounds[name] for k, name in enumerate(sorted(values)) if name in bounds}
    return BlackBox(function, _leaves((data, values)), columns, limits, size, reason)


def _through_box(box: BlackBox, cost: int, like: np.ndarray, data: tuple[Any, ...], values: dict[str, Array]) -> Array:
    flat = call_box(box, _leaves((data, values)), cost)
    return (jax.lax.complex(flat[::2], flat[1::2]) if like.dtype.kind == "c" else flat).reshape(like.shape)
