"""Running a loop of tiny operations as one machine-code function.

XLA's CPU runtime dispatches each operation of a loop separately, which for a sampler takes ten times as long as the
arithmetic. It can emit the whole loop as one function, but only if no operation in it calls a library or is
large enough to be split among threads.
"""

import re
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata

from likelab.inference.runtime.batching import platform
from likelab.models.arrays import Array

MOST_ELEMENTS = 256
# A ``while`` is left out: with a small one inside the function, XLA aborts the whole process as it compiles.
PLAIN = re.compile(
    r"add(_any)?|sub|mul|div|rem|neg|abs|sign|min|max|clamp|floor|ceil|round|nextafter|square|r?sqrt|cbrt|(integer_)?pow"
    r"|exp(2|m1)?|log(1p|istic)?|a?(sin|cos|tan)h?|atan2|erf(c|_inv)?|lgamma|digamma|polygamma|is_finite"
    r"|eq|ne|lt|le|gt|ge|and|or|not|xor|select_n|reduce_(sum|max|min|prod|and|or)|argm(ax|in)|dot_general|cumsum"
    r"|broadcast_in_dim|reshape|squeeze|transpose|(dynamic_)?slice|gather|split|concatenate|(un)?stack|pad|rev|iota|copy(_p)?"
    r"|convert_element_type|stop_gradient|p?jit|closed_call|custom_jvp_call|cond|scan"
)


def is_plain(jaxpr: Any) -> bool:
    """Whether a traced function is known to consist of operations that XLA emits in line."""
    return platform() == "cpu" and all(
        PLAIN.fullmatch(equation.primitive.name)
        and all(atom.aval.size <= MOST_ELEMENTS for atom in [*equation.invars, *equation.outvars])
        and all(is_plain(inner) for inner in jax.tree.leaves(equation.params) if hasattr(inner, "eqns"))
        for equation in jaxpr.eqns
    )


def in_one_call(function: Callable[..., Array], *args: Any) -> Array:
    """Inside a kernel: ``function(*args)``, marked for XLA to emit as a single function."""
    return set_xla_metadata(jax.jit(function)(*args), xla_cpu_small_call="true", inlineable="false")
