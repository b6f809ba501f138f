"""A model: one function from predictors and parameters to the distribution of the observations."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from likelab.models.arrays import Array, Floats
from likelab.models.data import Design
from likelab.models.errors import DataError, ModelError
from likelab.models.parameters import Parameter, finite_array, quoted

if TYPE_CHECKING:
    from likelab.models.basis import Basis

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


class Model:
    """A likelihood, written as ``f(x, a, b, ...)`` that returns the NumPyro distribution of the observations.

    Parameters
    ----------
    f
        Gets ``x`` as an array, as a dict of arrays if it was a frame or several columns, or as ``None``.
        It must compute with ``jax.numpy``.
    start
        Where the search begins: a number or an array for each parameter.
    bounds
        ``(low, high)`` by name, with ``None`` for an open end.
    closed_form, closed_form_cov
        A derivation to be checked by ``compare``: functions of ``(x, y)`` that return the estimates by name, and
        their covariance matrix in the order of the parameters.

    Examples
    --------
    >>> Model(lambda x, a, b: dist.Bernoulli(logits=a + b * x), start={"a": 0, "b": 0})
    """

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

    @staticmethod
    def from_logpdf(f: Function, start: Mapping[str, Any], sample: Function | None = None, **options: Any) -> "Model":
        """A model from ``f(x, y, a, b, ...)``, which returns one log-density a row, with all its constants.

        ``sample(key, x, a, b, ...)`` draws one data set with ``jax.random``, and opens the routes that simulate.
        It is also given ``n``, the number of rows, if it has an argument of that name.
        The options are those of ``Model``.
        """
        from likelab.models.logpdf import LogpdfModel

        return LogpdfModel(f, start, sample, **options)

    @staticmethod
    def from_numpyro(f: Function, start: Mapping[str, Any] | None = None, **options: Any) -> "Model":
        """A model from a NumPyro program ``f(x, y=None)``. Its priors serve the posterior, and not the fit.

        The search starts at the priors' medians unless ``start`` says otherwise. The options are those of ``Model``.
        """
        from likelab.models.program import NumpyroModel

        return NumpyroModel(f, start or {}, **options)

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

    def basis(self, design: Design) -> "Basis | None":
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


class Curve(Model):
    """A mean ``f(x, a, b, ...)`` plus Gaussian noise. The arguments are those of ``Model``.

    The noise's standard deviation is the parameter ``sigma``, or ``noise`` if ``f`` has a ``sigma`` of its own.

    Examples
    --------
    >>> Curve(lambda x, vmax, k: vmax * x / (k + x), start={"vmax": 200, "k": 0.1})
    """

    returns_mean = True
    noise: str = "sigma"
    _noise_bounds: Any = (0.0, None)

    def _read_parameters(self, start: Mapping[str, Any], bounds: Mapping[str, Any]) -> list[Parameter]:
        names = arguments_of(self.function, 1)[0]
        if "sigma" in names and "noise" in names:
            raise ModelError("A curve needs one of the names 'sigma' and 'noise' for its noise. Rename one of them.")
        self.noise = "noise" if "sigma" in names else "sigma"
        if hasattr(start, "keys") and hasattr(bounds, "keys"):
            # The noise needs no start: its best value is known for every mean.
            self._noise_bounds = bounds.get(self.noise, self._noise_bounds)
            start, bounds = ({k: v for k, v in dict(given).items() if k != self.noise} for given in (start, bounds))
        return super()._read_parameters(start, bounds)

    def _names(self) -> list[str]:
        return [*super()._names(), self.noise]

    def parameters(self, design: Design) -> list[Parameter]:
        return self._with_noise(self._declared, design)

    def _with_noise(self, others: Sequence[Parameter], design: Design) -> list[Parameter]:
        if design.known_noise:
            return list(others)
        low, high = self._noise_bounds
        low, high = max(low or 0.0, 0.0), np.inf if high is None else high
        if not low < high:
            raise ModelError(f"The bounds of '{self.noise}' must have 0 <= low < high; they are {self._noise_bounds}.")
        return [*others, Parameter(self.noise, np.array(min(max(1.0, low), high)), np.array(low), np.array(high))]

    def observe(self, x: Any, values: Mapping[str, Array], n: int) -> Any:
        return self.function(x, **{name: value for name, value in values.items() if name != self.noise})
