"""What every kind of model shares."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np

from likelab.models.arrays import Array, Floats
from likelab.models.data import Design
from likelab.models.errors import DataError, ModelError
from likelab.models.kinds.basis import Basis
from likelab.models.parameters import Parameter, finite_array, quoted

Function = Callable[..., Any]


def arguments_of(function: Function, skip: int) -> tuple[list[str], list[str], bool]:
    """The names that ``function`` takes after its first ``skip``, those it needs, and whether it takes any other."""
    if not callable(function):
        raise ModelError(f"Expected a function, not {function!r}.")
    listed = list(inspect.signature(function).parameters.values())
    if len(listed) < skip:
        raise ModelError(f"The function must take {' and '.join('xy'[:skip])} first, then the parameters.")
    named = [item for item in listed[skip:] if item.kind not in (item.VAR_KEYWORD, item.VAR_POSITIONAL)]
    needed = [item.name for item in named if item.default is item.empty]
    return [item.name for item in named], needed, any(item.kind is item.VAR_KEYWORD for item in listed)


class BaseModel:
    """What every kind of model has: parameters with their starts, fixed values and derived quantities."""

    returns_mean = False
    """Whether ``observe`` gives the mean of Gaussian noise, and not a distribution."""
    noise: str | None = None
    """The name of that noise's scale."""
    takes_x = True
    _leading_arguments = 1

    def __init__(
        self,
        f: Function,
        start: Mapping[str, Any],
        *,
        bounds: Mapping[str, tuple[Any, Any]] | None = None,
        closed_form: Function | None = None,
        closed_form_cov: Function | None = None,
    ) -> None:
        self._begin(f, closed_form, closed_form_cov)
        self._declared = self._read_parameters(start, bounds or {})

    def _begin(
        self, f: Any = None, closed_form: Function | None = None, closed_form_cov: Function | None = None
    ) -> None:
        self.function = f
        self.closed_form, self.closed_form_cov = closed_form, closed_form_cov
        self.fixed: dict[str, Floats] = {}
        self.quantities: dict[str, Function] = {}
        self._declared = []

    def _read_parameters(self, start: Mapping[str, Any], bounds: Mapping[str, Any]) -> list[Parameter]:
        if not hasattr(start, "keys") or not hasattr(bounds, "keys"):
            raise ModelError("start and bounds go by name, as in start={'a': 1.0} and bounds={'a': (0, None)}.")
        start = dict(start)
        names, needed, takes_any = arguments_of(self.function, self._leading_arguments)
        if missing := [name for name in needed if name not in start]:
            raise ModelError(f"start gives no value for {quoted(missing)}.")
        if not takes_any and (unknown := [name for name in start if name not in names]):
            raise ModelError(f"start names {quoted(unknown)}, but the function's parameters are {quoted(names)}.")
        if unknown := [name for name in bounds if name not in start]:
            raise ModelError(f"bounds names {quoted(unknown)}, but the parameters are {quoted(start)}.")
        ordered = dict.fromkeys([*(name for name in names if name in start), *start])
        return [Parameter.checked(name, start[name], bounds.get(name)) for name in ordered]

    def derive(self, /, **quantities: Function) -> Self:
        """This model with more quantities, each a function of the parameters or quantities that its arguments name."""
        for function in quantities.values():
            arguments_of(function, 0)
        model = copy.copy(self)
        model.quantities = self.quantities | quantities
        return model

    def fix(self, /, **values: Any) -> Self:
        """This model with some parameters held at the given values."""
        model = copy.copy(self)
        model.fixed = self.fixed | {name: finite_array(value, f"The fixed '{name}'") for name, value in values.items()}
        if known := self._names():
            model.check_fixed(known)
        return model

    def check_fixed(self, names: Iterable[str]) -> None:
        names = list(names)
        if unknown := [name for name in self.fixed if name not in names]:
            raise ModelError(f"fix names {quoted(unknown)}, but the parameters are {quoted(names)}.")

    def _names(self) -> list[str]:
        """The parameters' names, where they are known before the data are."""
        return [parameter.name for parameter in self._declared]

    def parameters(self, design: Design) -> list[Parameter]:
        """The parameters, fixed ones included, that the model has on this design."""
        self._refuse_yerr(design)
        return self._declared

    def _refuse_yerr(self, design: Design) -> None:
        if design.yerr is not None:
            raise DataError(
                "yerr applies to curves and the built-in models. This model states its own noise: "
                "pass the errors as a column of x and use them in the distribution."
            )

    def observe(self, x: Any, values: Mapping[str, Array], n: int) -> Any:
        """The distribution of the ``n`` observations, or their mean where ``returns_mean`` is set."""
        return self.function(x, **values)

    def basis(self, design: Design) -> Basis | None:
        """Well-conditioned coordinates for the weights, if the mean is linear in them."""
        return None

    def priors(self, design: Design) -> dict[str, Any]:
        """The priors that the model brings with it."""
        return {}

    def __repr__(self) -> str:
        held = ", ".join(f"{name}={np.round(value, 10)}" for name, value in self.fixed.items())
        return self._title() + (f".fix({held})" if held else "")

    def _title(self) -> str:
        name = getattr(self.function, "__name__", "<lambda>")
        return (
            f"{'Curve' if self.returns_mean else 'Model'}({', '.join(self._names()) if name == '<lambda>' else name})"
        )
