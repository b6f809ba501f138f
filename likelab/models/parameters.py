"""Named parameters, with their starts and bounds, and their places in one flat vector."""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from likelab.models.arrays import Array, Floats
from likelab.models.errors import ModelError


def quoted(names: Iterable[str]) -> str:
    """'a', 'b' and 'c'."""
    *others, last = [f"'{name}'" for name in names] or ["none"]
    return f"{', '.join(others)} and {last}" if others else last


def labels_of(name: str, shape: tuple[int, ...]) -> list[str]:
    """A row label for each element: ``beta[0]``, ``beta[1]`` and so on."""
    return [f"{name}[{','.join(map(str, index))}]" for index in np.ndindex(shape)] if shape else [name]


def finite_array(value: Any, what: str) -> Floats:
    try:
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ModelError(f"{what} must be a number or an array of numbers; it is {value!r}.") from error
    if array.size == 0 or not np.isfinite(array).all():
        raise ModelError(f"{what} must be finite; it is {value!r}.")
    return array


@dataclass(frozen=True, eq=False)
class Parameter:
    """One argument of a model's function: a number or an array."""

    name: str
    start: Floats
    low: Floats
    high: Floats
    copy_of: tuple[str, str] | None = None
    """For one of several copies, such as ``vmax[treated]``: the function's own name for it, and its level."""

    def copy(self, level: object) -> "Parameter":
        return Parameter(f"{self.name}[{level}]", self.start, self.low, self.high, (self.name, str(level)))

    @classmethod
    def checked(cls, name: str, start: Any, bounds: Any = None) -> "Parameter":
        value = finite_array(start, f"The start of '{name}'")
        try:
            low, high = (None, None) if bounds is None else bounds
            low = np.full(value.shape, -np.inf if low is None else low, dtype=np.float64)
            high = np.full(value.shape, np.inf if high is None else high, dtype=np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise ModelError(f"The bounds of '{name}' must be (low, high), with None for an open end.") from error
        if not (low < high).all():
            raise ModelError(f"The bounds of '{name}' must have low < high; they are {bounds}. To hold it, use fix.")
        if ((value < low) | (value > high)).any():
            raise ModelError(f"The start of '{name}', {start}, lies outside its bounds {bounds}.")
        return cls(name, value, low, high)


@dataclass(frozen=True, eq=False)
class Layout:
    """The free parameters of a problem, end to end."""

    parameters: Sequence[Parameter]

    @functools.cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {parameter.name: parameter.start.shape for parameter in self.parameters}

    @functools.cached_property
    def labels(self) -> list[str]:
        return [label for name, shape in self.shapes.items() for label in labels_of(name, shape)]

    @functools.cached_property
    def start(self) -> Floats:
        return np.concatenate([parameter.start.ravel() for parameter in self.parameters])

    @functools.cached_property
    def low(self) -> Floats:
        return np.concatenate([parameter.low.ravel() for parameter in self.parameters])

    @functools.cached_property
    def high(self) -> Floats:
        return np.concatenate([parameter.high.ravel() for parameter in self.parameters])

    @functools.cached_property
    def copies(self) -> dict[str, dict[str, str]]:
        """For each argument that has a copy for each level: the copies' names, by level."""
        found: dict[str, dict[str, str]] = {}
        for parameter in self.parameters:
            if parameter.copy_of:
                found.setdefault(parameter.copy_of[0], {})[parameter.copy_of[1]] = parameter.name
        return found

    def _by_name(self, values: Mapping[str, Any], what: str) -> dict[str, Any]:
        """A value for an argument with copies is one for all, a list in the order of the levels, or a dict by level."""
        named = {}
        for name, value in dict(values).items():
            if (copies := self.copies.get(name)) is None:
                named[name] = value
            elif hasattr(value, "keys"):
                named |= {f"{name}[{level}]": item for level, item in dict(value).items()}
            elif np.shape(value) == self.shapes[next(iter(copies.values()))]:
                named |= dict.fromkeys(copies.values(), value)
            elif np.shape(value)[:1] == (len(copies),):
                named |= dict(zip(copies.values(), value, strict=True))
            else:
                raise ModelError(f"{what} must give '{name}' one value, or one for each of {quoted(copies)}.")
        return named

    def split(self, theta: Array) -> dict[str, Array]:
        return dict(zip(self.shapes, split(theta, self.shapes.values()), strict=True))

    def by_label(self, values: Mapping[str, Any], what: str) -> dict[str, Floats]:
        """Spread values given by name, or by label, over the labels. Extra leading axes are kept."""
        if not hasattr(values, "keys"):
            raise ModelError(f"{what} goes by name, as in {what}={{'mu': 0.0, 'sigma': 1.0}}.")
        spread = {}
        for name, value in self._by_name(values, what).items():
            shape = self.shapes.get(name, ())
            if name not in self.shapes and name not in self.labels:
                raise ModelError(f"{what} names '{name}', but the free parameters are {quoted(self.shapes)}.")
            array = finite_array(value, f"'{name}' in {what}")
            if array.shape[array.ndim - len(shape) :] != shape:
                raise ModelError(f"'{name}' has shape {shape}, but {what} gives it shape {array.shape}.")
            for label, index in zip(labels_of(name, shape), np.ndindex(shape), strict=True):
                spread[label] = array[(..., *index)]
        return spread

    def vector(self, values: Mapping[str, Any], what: str, partial: bool = False) -> Floats:
        """One value for each label. With ``partial``, those left out are NaN."""
        spread = self.by_label(values, what)
        missing = [label for label in self.labels if label not in spread]
        if missing and not partial:
            raise ModelError(f"{what} gives no value for {quoted(missing)}.")
        if several := [label for label, value in spread.items() if value.size != 1]:
            raise ModelError(f"{what} must give one number for {quoted(several)}.")
        return np.array([spread[label].item() if label in spread else np.nan for label in self.labels])


def split(vector: Array, shapes: Iterable[tuple[int, ...]]) -> list[Array]:
    """Cut the last axis of ``vector`` into blocks of the given shapes."""
    shapes = list(shapes)
    ends = [0, *itertools.accumulate(int(np.prod(shape)) for shape in shapes)]
    return [
        vector[..., begin:end].reshape(vector.shape[:-1] + shape) if shape else vector[..., begin]
        for shape, begin, end in zip(shapes, ends, ends[1:], strict=False)
    ]
