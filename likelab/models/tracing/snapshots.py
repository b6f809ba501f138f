"""Copies of a user's code that keep the values it has captured, for code that is run again after the fit."""

import copy
import functools
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")})


def snapshot(thing: Any, copies: dict[int, Any] | None = None) -> Any:
    """A copy of ``thing`` that later assignments do not reach. Modules and installed libraries' objects are shared."""
    copies = {} if copies is None else copies
    if id(thing) in copies:
        return copies[id(thing)]
    kind, inner = type(thing), functools.partial(snapshot, copies=copies)
    if kind is np.ndarray:
        return copies.setdefault(id(thing), thing.copy())
    if kind is tuple:
        return tuple(map(inner, thing))
    # An empty container holds no setting: it is a log or a cache, which its owner expects to see filled.
    if kind in (list, dict) and thing:
        made = copies[id(thing)] = thing.copy()
        for key in range(len(made)) if kind is list else list(made):
            made[key] = inner(made[key])
        return made
    if kind is types.FunctionType and not _is_installed(thing.__globals__.get("__file__")):
        return _function_snapshot(thing, copies)
    if kind is types.MethodType:
        return types.MethodType(inner(thing.__func__), inner(thing.__self__))
    if kind is functools.partial:
        return functools.partial(inner(thing.func), *inner(thing.args), **inner(thing.keywords))
    if kind is property:
        return property(inner(thing.fget), thing.fset, thing.fdel)
    if kind in (staticmethod, classmethod):
        return kind(inner(thing.__func__))
    if kind is types.SimpleNamespace or (_is_plain_record(kind) and hasattr(thing, "__dict__")):
        made = copies[id(thing)] = copy.copy(thing)
        vars(made).update({name: inner(value) for name, value in vars(thing).items()})
        return made
    return thing


def class_snapshot(kind: type) -> type:
    """A subclass of the same name, with snapshots of the methods and attributes that the user wrote."""
    members: dict[str, Any] = {}
    for parent in reversed(kind.__mro__):
        for name, value in vars(parent).items():
            if _is_users_class(parent) and (name == "__call__" or not name.startswith(("__", "_abc"))):
                members[name] = value
            else:
                members.pop(name, None)
    return type(kind)(kind.__name__, (kind,), snapshot(members) | {"__module__": kind.__module__})  # type: ignore[misc]


def _is_installed(path: str | None) -> bool:
    return path is not None and (path.startswith(INSTALLED) or "site-packages" in path)


def _is_users_class(kind: type) -> bool:
    module = kind.__module__
    if module.partition(".")[0] in (*sys.stdlib_module_names, "likelab"):
        return False
    return module == "__main__" or not _is_installed(getattr(sys.modules.get(module), "__file__", None))


def _is_plain_record(kind: type) -> bool:
    """An object with a destructor owns a resource, which a copy would release twice."""
    return all(map(_is_users_class, kind.__mro__[:-1])) and kind is not object and not hasattr(kind, "__del__")


def _function_snapshot(function: Any, copies: dict[int, Any]) -> Any:
    # Functions that share a variable go on sharing it.
    names = copies.setdefault(id(function.__globals__), dict(function.__globals__))
    originals = function.__closure__ or ()
    cells = tuple(copies.setdefault(id(cell), types.CellType()) for cell in originals)
    made = copies[id(function)] = types.FunctionType(function.__code__, names, function.__name__, None, cells)
    vars(made).update(vars(function))
    made.__defaults__ = snapshot(function.__defaults__, copies)
    made.__kwdefaults__ = snapshot(function.__kwdefaults__, copies)
    for cell, original in zip(cells, originals, strict=True):
        if original != types.CellType():
            cell.cell_contents = snapshot(original.cell_contents, copies)
    for name in set(_names_in(function.__code__)) & function.__globals__.keys():
        names[name] = snapshot(function.__globals__[name], copies)
    return made


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
