"""Taking a distribution apart into arrays and a hashable skeleton, and putting it together again.

NumPyro's own pytrees drop the attributes that a user's subclass has not declared; this keeps them all.
"""

import weakref
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro.distributions import Distribution
from numpyro.distributions.constraints import Constraint
from numpyro.distributions.transforms import Transform

from likelab.models.arrays import Array
from likelab.models.errors import ModelError
from likelab.models.tracing.snapshots import class_snapshot, snapshot


class Slot(NamedTuple):
    """Where an array was."""

    number: int


class Node(NamedTuple):
    """An object or container, with the skeletons of what it held."""

    kind: type
    fields: tuple[tuple[Any, Hashable], ...]


def dismantle(thing: Any, arrays: list[Array]) -> Hashable:
    """Return the skeleton of ``thing``, and append the arrays that it held."""
    if isinstance(thing, jax.Array | np.ndarray | float):
        arrays.append(thing)
        return Slot(len(arrays) - 1)
    if isinstance(thing, weakref.ref):
        return None
    if isinstance(thing, Constraint) and hasattr(type(thing), "_instance"):
        return Node(type(thing), ())
    if isinstance(thing, Distribution | Transform | Constraint):
        fields: Any = vars(thing).items()
    elif type(thing) in (list, tuple):
        fields = enumerate(thing)
    elif type(thing) in (dict, OrderedDict):
        fields = thing.items()
    elif isinstance(thing, Hashable):
        return thing
    else:
        raise ModelError(f"A distribution can hold arrays, lists and dicts of them, but not a {type(thing).__name__}.")
    return Node(type(thing), tuple((key, dismantle(value, arrays)) for key, value in fields))


def assemble(skeleton: Any, arrays: list[Array], swaps: Mapping[type, type]) -> Any:
    """Rebuild what was dismantled, with each class in ``swaps`` replaced by its entry."""
    if isinstance(skeleton, Slot):
        return arrays[skeleton.number]
    if not isinstance(skeleton, Node):
        return skeleton
    fields = {key: assemble(value, arrays, swaps) for key, value in skeleton.fields}
    if skeleton.kind in (dict, OrderedDict):
        return skeleton.kind(fields)
    if skeleton.kind in (list, tuple):
        return skeleton.kind(fields.values())
    kind: Any = swaps.get(skeleton.kind, skeleton.kind)
    thing = kind.__new__(kind)
    vars(thing).update(fields)
    return thing


def kinds(skeleton: Any) -> Iterator[type]:
    """Every class in a skeleton, outermost first."""
    if isinstance(skeleton, Node):
        yield skeleton.kind
        for _, value in skeleton.fields:
            yield from kinds(value)


def has_users_code(skeleton: Any) -> bool:
    """Whether a skeleton holds a class or function that is neither NumPyro's nor ours."""
    if isinstance(skeleton, Node):
        return _is_users(skeleton.kind) or any(has_users_code(value) for _, value in skeleton.fields)
    return callable(skeleton) and _is_users(skeleton)


def with_snapshots(skeleton: Any) -> Any:
    """The skeleton, with the user's classes and functions keeping the values that they have captured now."""
    if not isinstance(skeleton, Node):
        return snapshot(skeleton) if callable(skeleton) else skeleton
    kind = class_snapshot(skeleton.kind) if _is_users(skeleton.kind) else skeleton.kind
    return Node(kind, tuple((key, with_snapshots(value)) for key, value in skeleton.fields))


def _is_users(code: Any) -> bool:
    package = (getattr(code, "__module__", None) or "").partition(".")[0]
    return package not in ("builtins", "collections", "jax", "likelab", "numpyro")
