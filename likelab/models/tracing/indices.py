"""Refusing an index past the end of an array, such as a group code, which JAX would clamp in silence."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal
from jax.lax import GatherScatterMode

from likelab.models.arrays import Array
from likelab.models.errors import DataError
from likelab.models.tracing import jaxprs
from likelab.models.tracing.traced import Traced

TAKES = ("_take", "take_along_axis")


def has_lookups(jaxpr: Any) -> bool:
    """Whether ``jaxpr`` indexes an array by values that it computes."""
    return any(True for _ in _lookups(jaxpr, {}))


def check_indices(traced: Traced, what: str, names: Sequence[str], *args: Any) -> None:
    """Raise a ``DataError`` if ``traced(*args)`` reads outside an array. ``names`` are those of the first inputs."""
    jaxpr = traced.program.jaxpr
    if not (lookups := list(_lookups(jaxpr, dict(zip(jaxpr.invars, names, strict=False))))):
        return
    for (name, size), indices in zip(lookups, _indices(traced, jax.tree.leaves(args)), strict=True):
        indices = np.ravel(indices)
        if (outside := indices[(indices < 0) | (indices >= size)]).size:
            # JAX has already added the length to a negative index.
            index = outside[0] - size * (outside[0] < 0)
            array = f"'{name}'" if name else "an array"
            raise DataError(
                f"{what} asks for element {index} of {array}, which has {size}, numbered from 0 to {size - 1}. "
                "Number the groups from 0, and give the array an element for each."
            )


def _indexed_axes(equation: Any) -> list[tuple[int, int]]:
    """For each axis that an equation takes single elements of: which of its indices does so, and the axis's length."""
    name, settings = equation.primitive.name, equation.params
    if name == "dynamic_slice":
        axes: Sequence[int] = range(len(settings["slice_sizes"]))
    elif name == "gather" and settings["mode"] != GatherScatterMode.CLIP and not _has_own_fill(settings["fill_value"]):
        axes = settings["dimension_numbers"].start_index_map
    else:
        return []
    shape = equation.invars[0].aval.shape
    return [(k, shape[axis]) for k, axis in enumerate(axes) if settings["slice_sizes"][axis] == 1]


def _has_own_fill(value: Any) -> bool:
    return value is not None and not np.isnan(value)


def _opened(equation: Any) -> Any:
    """The part of an equation that is searched too. Other library functions mind their own indices."""
    name = equation.primitive.name
    return equation.params["jaxpr"] if name == "scan" or (name == "jit" and equation.params["name"] in TAKES) else None


def _lookups(jaxpr: Any, names: dict[Any, str]) -> Iterator[tuple[str | None, int]]:
    """The array's name, if it has one, and its length, for each lookup in the order of ``_evaluate``."""
    for equation in jaxpr.eqns:
        known = [None if isinstance(atom, Literal) else names.get(atom) for atom in equation.invars]
        if part := _opened(equation):
            yield from _lookups(part.jaxpr, {v: name for v, name in zip(part.jaxpr.invars, known, strict=True) if name})
        elif len(known) == 1 and known[0] and equation.outvars[0].aval.shape == equation.invars[0].aval.shape:
            names[equation.outvars[0]] = known[0]
        for _, size in _indexed_axes(equation):
            yield known[0], size


@jax.jit
def _indices(traced: Traced, args: list[Array]) -> list[Array]:
    return _evaluate(traced.program.jaxpr, traced.captured, args)[1]


def _evaluate(jaxpr: Any, captured: Sequence[Array], args: Sequence[Array]) -> tuple[list[Array], list[Array]]:
    """The results of ``jaxpr``, and the indices of each lookup."""
    values, found = jaxprs.Values(jaxpr, captured, args), []
    for equation in jaxpr.eqns:
        inputs, part = values.read(equation.invars), _opened(equation)
        for k, _ in _indexed_axes(equation):
            found.append(inputs[1][..., k] if equation.primitive.name == "gather" else inputs[1 + k])
        if part and has_lookups(part.jaxpr):
            evaluate = functools.partial(_evaluate, part.jaxpr, part.consts)
            looped = equation.primitive.name == "scan"
            results, inner = jaxprs.scan(_extremes(evaluate), inputs, equation.params) if looped else evaluate(inputs)
            found += inner
        else:
            results = jaxprs.apply(equation, inputs)
        values.write(equation, results)
    return values.read(jaxpr.outvars), found


def _extremes(evaluate: Callable[..., Any]) -> Callable[..., Any]:
    """A loop keeps only each turn's least and greatest index."""

    def step(*inputs: Array) -> tuple[list[Array], list[Array]]:
        results, found = evaluate(inputs)
        return results, [jnp.stack([jnp.min(indices), jnp.max(indices)]) for indices in found]

    return step
