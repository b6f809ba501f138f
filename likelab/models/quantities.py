"""Derived quantities: functions of the parameters that get their own rows in intervals, bias and studies."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp

from likelab.models.arrays import Array
from likelab.models.errors import ModelError
from likelab.models.kinds.base import Parameters
from likelab.models.kinds.signatures import Function, arguments_of
from likelab.models.parameters import labels_of, quoted
from likelab.models.tracing import adapting
from likelab.models.tracing.traced import Traced
from likelab.models.tracing.user_code import trace_user_code


@dataclass(frozen=True)
class Quantities:
    shapes: dict[str, tuple[int, ...]]
    labels: list[str]
    function: Traced
    """From the vector of parameters to the vector of parameters and then quantities."""


def trace_quantities(functions: Mapping[str, Function], parameters: Parameters) -> Quantities:
    layout, fixed, everything = parameters
    levels: dict[str, list[str]] = {name: list(copies) for name, copies in everything.copies.items()}
    shapes: dict[str, tuple[int, ...]] = {}

    def extended(theta: Array) -> Array:
        known: dict[str, Any] = layout.split(theta) | {name: jnp.asarray(value) for name, value in fixed.items()}
        for name, copies in everything.copies.items():
            if len({known[own].shape for own in copies.values()}) == 1:
                known[name] = jnp.stack([known[own] for own in copies.values()])
        for name, function in functions.items():
            if name in known:
                raise ModelError(f"The quantity '{name}' has the name of a parameter. Give it another.")
            names, needed, takes_any = arguments_of(function, 0)
            if unknown := [argument for argument in needed if argument not in known]:
                raise ModelError(f"The quantity '{name}' takes {quoted(unknown)}, but there are only {quoted(known)}.")
            arguments = {key: value for key, value in known.items() if takes_any or key in names}
            known[name] = jnp.asarray(adapting.call(function, (), arguments), float)
            shapes[name] = known[name].shape
            # A quantity with a value for each copy of its arguments is named by their levels.
            if sources := [levels[k] for k in names if k in levels and shapes[name] == (len(levels[k]),)]:
                levels[name] = sources[0]
        return jnp.concatenate([theta, *(known[name].ravel() for name in functions)])

    function = trace_user_code(extended, f"A derived quantity ({quoted(functions)})", layout.start)
    labels = [
        [f"{name}[{level}]" for level in levels[name]] if name in levels else labels_of(name, shape)
        for name, shape in shapes.items()
    ]
    return Quantities(shapes, [label for own in labels for label in own], function)
