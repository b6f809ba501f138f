"""The arguments that a user's function takes."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from likelab.models.errors import ModelError

Function = Callable[..., Any]
POSITIONAL = {inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.VAR_POSITIONAL}


def arguments_of(function: Function, skip: int) -> tuple[list[str], list[str], bool]:
    """The names that ``function`` takes after its first ``skip``, those it needs, and whether it takes any other."""
    if not callable(function):
        raise ModelError(f"Expected a function, not {function!r}.")
    listed = list(inspect.signature(function).parameters.values())
    if len(listed) < skip and not any(item.kind is item.VAR_POSITIONAL for item in listed):
        raise ModelError(f"The function must take {' and '.join('xy'[:skip])} first, then the parameters.")
    named = [item for item in listed[skip:] if item.kind not in (item.VAR_KEYWORD, item.VAR_POSITIONAL)]
    needed = [item.name for item in named if item.default is item.empty]
    return [item.name for item in named], needed, any(item.kind is item.VAR_KEYWORD for item in listed)


def by_names(function: Function, start: Mapping[str, Any], skip: int) -> Function:
    """A function that takes its parameters only by position, as ``f(x, *p)`` does, gets them in the order of start."""
    if not callable(function) or not hasattr(start, "keys"):
        return function
    named: list[str] = []
    if not isinstance(function, np.ufunc):
        listed = list(inspect.signature(function).parameters.values())[skip:]
        kinds = {item.kind for item in listed}
        if inspect.Parameter.VAR_KEYWORD in kinds or not kinds & POSITIONAL:
            return function
        named = [item.name for item in listed if item.kind in (item.POSITIONAL_ONLY, item.POSITIONAL_OR_KEYWORD)]
    order = list(dict.fromkeys([*named, *start.keys()]))

    def by_name(*data: Any, **values: Any) -> Any:
        return function(*data, *(values[name] for name in order))

    by_name.__name__ = getattr(function, "__name__", "<lambda>")
    return by_name
