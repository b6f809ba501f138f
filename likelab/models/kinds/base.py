"""What every kind of model shares."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, Unpack

import numpy as np
import pandas as pd

from likelab.models.arrays import Array, Floats
from likelab.models.containers import column_names
from likelab.models.data import Data, read_data
from likelab.models.design import Design
from likelab.models.errors import DataError, ModelError
from likelab.models.kinds import effects as random_effects
from likelab.models.kinds.basis import Basis
from likelab.models.kinds.copies import at_codes, copied, with_copies
from likelab.models.kinds.effects import Effects
from likelab.models.kinds.signatures import Function, arguments_of, by_names
from likelab.models.limits import MAX_PARAMETERS
from likelab.models.parameters import Layout, Parameter, finite_array, quoted
from likelab.models.response import Response
from likelab.models.terms.choice import curve_term, distribution_term
from likelab.models.terms.distributed import Distributed
from likelab.models.terms.protocol import Term
from likelab.models.tracing.user_code import user_errors


@dataclass(frozen=True, eq=False)
class Bound:
    """A model with its data, from ``model.on``. Without a response it serves only for simulation."""

    model: "BaseModel"
    design: Design
    y: Response | None

    def __repr__(self) -> str:
        return f"{self.model!r} on {self.design.rows:,} rows"


class Parameters(NamedTuple):
    """Those that a model has on a design."""

    layout: Layout
    """The free ones."""
    fixed: dict[str, Floats]
    everything: Layout


class BaseModel:
    """What every kind of model has: parameters with their starts, fixed values and derived quantities."""

    returns_mean = False
    """Whether ``observe`` gives the mean of Gaussian noise, and not a distribution."""
    noise: str | None = None
    """The name of that noise's scale."""
    takes_x = True
    finds_starts = False
    """Whether ``starts`` gives more than the noise."""
    states_support = True
    """A bare log-density does not."""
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
        self._begin(by_names(f, start, self._leading_arguments), closed_form, closed_form_cov)
        self._declared = self._read_parameters(start, {} if bounds is None else bounds)

    def _begin(
        self, f: Any = None, closed_form: Function | None = None, closed_form_cov: Function | None = None
    ) -> None:
        self.function = f
        self.closed_form, self.closed_form_cov = closed_form, closed_form_cov
        self.fixed: dict[str, Floats] = {}
        self.quantities: dict[str, Function] = {}
        self.copies: dict[str, str] = {}
        self.varying: list[tuple[str, tuple[str, ...]]] = []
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
        """This model with more quantities, which get their own rows in intervals, bias, studies and the posterior.

        Parameters
        ----------
        **quantities
            Functions of the parameters, or of the earlier quantities, that their arguments name.

        Returns
        -------
        A new model.

        Raises
        ------
        ModelError
            If one is not a function.

        Examples
        --------
        >>> model = lk.Gaussian().derive(double=lambda mu: 2 * mu)
        >>> lk.intervals(lk.fit(model, y=[1.0, 2.0, 6.0])).loc["double", "estimate"].item()
        6.0
        """
        for function in quantities.values():
            arguments_of(function, 0)
        model = copy.copy(self)
        model.quantities = self.quantities | quantities
        return model

    def fix(self, /, **values: Any) -> Self:
        """This model with some parameters fixed, so that they have no row and use no degree of freedom.

        Parameters
        ----------
        **values
            By name.

        Returns
        -------
        A new model.

        Raises
        ------
        ModelError
            If a name is unknown, or a value is not finite.

        Examples
        --------
        >>> lk.fit(lk.Gaussian().fix(mu=0), y=[-2.0, 2.0]).estimate.to_dict()
        {'sigma': 2.0}
        """
        model = copy.copy(self)
        model.fixed = self.fixed | {name: finite_array(value, f"The fixed '{name}'") for name, value in values.items()}
        if (known := self._names()) and not (self.copies or self.varying):
            model.check_fixed(known)
        return model

    def by(self, column: str, /, *names: str) -> Self:
        """This model with a copy of some parameters for each level of a column. The others are shared.

        Parameters
        ----------
        column
            A column of labels in ``data``.
        *names
            The parameters to copy; a curve's ``sigma`` may be among them. The copies are named as in ``vmax[treated]``.
            A derived quantity gets them as one array, in the order of the levels.

        Returns
        -------
        A new model, whose function is unchanged.

        Raises
        ------
        ModelError
            If no parameter is named, or one is unknown or has copies already.

        Examples
        --------
        >>> line = lk.Curve(lambda x, a, b: a + b * x, {"a": 30, "b": -5}).by("am", "a")
        >>> list(lk.fit(line, data=lk.datasets.mtcars(), x="wt", y="hp").estimate.index)
        ['a[0]', 'a[1]', 'b', 'sigma']
        """
        if not names or not all(isinstance(name, str) for name in (column, *names)):
            raise ModelError("by takes a column's name and then parameters' names, as in model.by('state', 'vmax').")
        if (known := self._names()) and (unknown := [name for name in names if name not in known]):
            raise ModelError(f"by names {quoted(unknown)}, but the parameters are {quoted(known)}.")
        if again := [name for name in names if name in self.copies]:
            raise ModelError(f"{quoted(again)} has copies already. For two factors, make a column of their pairs.")
        model = copy.copy(self)
        model.copies = self.copies | dict.fromkeys(names, column)
        return model

    def random(self, column: str, /, *names: str, correlated: bool = False) -> Self:
        """This model with some parameters varying normally, about their mean, among the levels of a column.

        Parameters
        ----------
        column
            A column of labels in ``data``.
        *names
            The parameters that vary. Each gains an sd, named as in ``sd(asym|tree)``.
        correlated
            Whether to estimate their correlations too, named as in ``cor(asym,rate|tree)``.

        Returns
        -------
        A new model, whose function is unchanged and whose likelihood has the effects integrated out.

        Raises
        ------
        ModelError
            If no parameter is named, or one is unknown, is a curve's noise, or varies by that column already.

        Examples
        --------
        >>> table = pd.DataFrame({"batch": list("aabbcc"), "y": [1.0, 3.0, 5.0, 7.0, 9.0, 11.0]})
        >>> lk.fit(lk.Gaussian().random("batch", "mu"), data=table, y="y").estimate.round(3).to_dict()
        {'mu': 6.0, 'sd(mu|batch)': 3.109, 'sigma': 1.414}
        """
        if not names or not all(isinstance(name, str) for name in (column, *names)):
            raise ModelError("random takes a column's name and then parameters' names, as in random('tree', 'asym').")
        if (known := self._names()) and (unknown := [name for name in names if name not in known]):
            raise ModelError(f"random names {quoted(unknown)}, but the parameters are {quoted(known)}.")
        if self.noise in names:
            raise ModelError(f"A normal effect could make '{self.noise}' negative. Write a Model, and vary its log.")
        listed = [*(name for grouping, own in self.varying if grouping == column for name in own), *names]
        if again := dict.fromkeys(name for name in names if listed.count(name) > 1):
            raise ModelError(f"{quoted(again)} varies by '{column}' already.")
        model = copy.copy(self)
        model.varying = [*self.varying, *([(column, names)] if correlated else [(column, (name,)) for name in names])]
        return model

    def effects(self, design: Design) -> list[Effects]:
        """The random effects that the model has on this design."""
        x: Any = design.x
        return [Effects(column, design.levels[column], x[column].astype(int), names) for column, names in self.varying]

    def groupings(self) -> list[str]:
        """The columns that only label random effects, and so may have new labels in a prediction."""
        return list(dict.fromkeys(column for column, _ in self.varying if column not in self.copies.values()))

    def effect_labels(self, design: Design) -> pd.MultiIndex:
        """Those of the rows of ``fit.effects``."""
        return random_effects.labels_of_effects(self.effects(design))

    def on(self, **data: Unpack[Data]) -> Bound:
        """This model bound to its data, which ``fit``, ``select`` and ``study`` take in place of both.

        Parameters
        ----------
        **data
            As in ``fit``. A study needs no ``y``.

        Returns
        -------
        The bound model. A dict of several is a joint fit.

        Raises
        ------
        DataError
            If the data cannot be used as given.

        Examples
        --------
        >>> lk.fit(lk.Gaussian().on(y=[1.0, 2.0, 6.0])).estimate["mu"].item()
        3.0
        """
        return Bound(self, *self.read(data))

    def columns_read(self, table: Any) -> list[str]:
        """Those columns of ``data`` that the model itself names."""
        return [name for name in self.copies.values() if name in (column_names(table) or ())]

    def read(self, data: Data, *, many: bool = False, n: int | None = None) -> tuple[Design, Response | None]:
        """The design and the response, with the columns that the model itself names."""
        factors = [*self.copies.values(), *(column for column, _ in self.varying)]
        return read_data(data, list(dict.fromkeys(factors)), many=many, n=n)

    def no_response(self, design: Design) -> DataError:
        """Why data that ``read`` found no response in cannot be fitted."""
        return DataError("No y was given. Pass y=values, or data=table with y='column'.")

    def check_fixed(self, names: Iterable[str]) -> None:
        names = list(names)
        if unknown := [name for name in self.fixed if name not in names]:
            raise ModelError(f"fix names {quoted(unknown)}, but the parameters are {quoted(names)}.")

    def _names(self) -> list[str]:
        """The parameters' names, where they are known before the data are."""
        return [parameter.name for parameter in self._declared]

    @property
    def _limits(self) -> dict[str, tuple[Floats, Floats]]:
        """The bounds of the function's free parameters."""
        return {own.name: (own.low, own.high) for own in self._declared if own.name not in self.fixed}

    def parameters(self, design: Design) -> list[Parameter]:
        """The parameters, fixed ones included, that the model has on this design."""
        self._refuse_yerr(design)
        return self._declared

    def parameters_on(self, design: Design) -> Parameters:
        parameters = self.parameters(design)
        known = [parameter.name for parameter in parameters]
        if self.copies:
            parameters = copied(parameters, self.copies, design)
        random_effects.check_design(effects := self.effects(design), design)
        if self.varying:
            parameters = random_effects.with_spreads(parameters, effects, self.noise)
            if self.returns_mean and design.yerr is None and self.noise not in self.fixed:
                random_effects.check_told_from_noise(effects, design)
        self.check_fixed(dict.fromkeys([*known, *(parameter.name for parameter in parameters)]))
        fixed = {own.name: value for own in parameters if (value := self._fixed_value(own)) is not None}
        free = [parameter for parameter in parameters if parameter.name not in fixed]
        if (size := sum(parameter.start.size for parameter in free)) > MAX_PARAMETERS:
            raise ModelError(f"The model has {size:,} free parameters, and the limit is {MAX_PARAMETERS}.")
        return Parameters(Layout(free), fixed, Layout(parameters))

    def _fixed_value(self, parameter: Parameter) -> Floats | None:
        own = parameter.copy_of[0] if parameter.copy_of else parameter.name
        if (value := self.fixed.get(parameter.name, self.fixed.get(own))) is None:
            return None
        if value.shape not in ((), parameter.start.shape):
            raise ModelError(
                f"'{parameter.name}' has shape {parameter.start.shape}, but is fixed at shape {value.shape}."
            )
        if ((value < parameter.low) | (value > parameter.high) | (own == self.noise) & (value <= 0)).any():
            raise ModelError(f"'{parameter.name}' is fixed at {value}, outside its range.")
        return np.broadcast_to(value, parameter.start.shape)

    def starts(self, design: Design, y: Response) -> dict[str, Floats]:
        """The starts that the data decide, by name: for a batch of B data sets, B of each."""
        return {}

    def response_like(self, design: Design) -> np.ndarray | None:
        """Zeros of the shape and type of y, if the function shows that y is complex or has several columns."""
        try:
            starts = {parameter.name: parameter.start for parameter in self.parameters(design)}
            result = self.observe(design.users_x(design.x), starts, design.rows)
            if isinstance(result, list | tuple):
                return np.zeros((design.rows, len(result)))
            shape = np.shape(result) if self.returns_mean else result.shape()
        except Exception:  # The caller has the first error to show.
            return None
        if np.iscomplexobj(result):
            return np.zeros(design.rows, complex)
        several = (len(shape) == 2 and shape[0] == design.rows) or (len(shape) == 1 and design.x is None)
        return np.zeros((design.rows, shape[-1])) if several and shape[-1] > 1 else None

    def has_one_scale(self, design: Design) -> bool:
        """Whether this is a mean plus Gaussian noise, with one scale for all of it."""
        one_scale = self.noise not in self.copies and (design.known_noise or design.is_complex or not design.responses)
        return self.returns_mean and one_scale and not self.varying

    def is_least_squares(self, design: Design) -> bool:
        return design.fully_observed and self.has_one_scale(design)

    def term(self, design: Design, parameters: Parameters, basis: Basis | None = None, baseline: Any = 0.0) -> Term:
        """The likelihood. With a ``basis``, its first block holds the weights' coordinates."""
        starts = {parameter.name: parameter.start for parameter in parameters.layout.parameters}
        if not (effects := self.effects(design)):
            return self._conditional(design, starts, parameters.fixed, basis, baseline)
        starts |= random_effects.latent_start(effects)
        term = self._conditional(design, starts, parameters.fixed, basis, baseline)
        return random_effects.marginal(term, effects, starts, parameters.fixed)

    def _conditional(
        self, design: Design, starts: dict[str, Floats], fixed: dict[str, Floats], basis: Basis | None, baseline: Any
    ) -> Distributed:
        """The likelihood given any latent values, which are then among the starts."""
        noise, x = self.noise or "", design.x
        if basis:
            starts = {"weights": np.zeros(len(basis.free))} | {name: starts[name] for name in starts if name == noise}
            x = basis.columns(design.x, design.n)

        def plain(x: Any, values: dict[str, Array]) -> Any:
            if basis:
                return values["weights"] @ x + baseline if np.any(baseline) else values["weights"] @ x
            return self.observe(design.users_x(x), values, design.rows)

        observe: Any = plain
        if self.copies or self.varying:
            effects, values = self.effects(design), starts | fixed
            with user_errors("The model's function"):
                observe = with_copies(self.observe, self.copies, design, values, self.returns_mean, effects)
        if not self.returns_mean:
            return distribution_term(observe, starts, (x, fixed), design, self.states_support)

        def mean_and_scale(x: Any, values: dict[str, Array]) -> tuple[Any, Array]:
            scale = (at_codes(values, self.copies, design, x) if noise in self.copies else values).get(noise, 1.0)
            return observe(x, values), scale[:, None] if design.is_complex and noise in self.copies else scale

        least_squares = self.is_least_squares(design)
        return curve_term(mean_and_scale, starts, (x, fixed), design, least_squares, least_squares and noise in starts)

    def inputs(self, design: Design, basis: Basis | None, baseline: Any) -> Any:
        """What the term's function takes for x: arrays with the rows along their first axis."""
        return design.x

    def _refuse_yerr(self, design: Design) -> None:
        if design.has_errors:
            raise DataError(
                "yerr, ycov and xerr apply to curves and the built-in models. This model states its own noise: "
                "pass the errors as a column of x and use them in the distribution."
            )

    def observe(self, x: Any, values: Mapping[str, Array], n: int) -> Any:
        """The distribution of the ``n`` observations, or their mean where ``returns_mean`` is set."""
        return self.function(x, **values)

    def basis(self, design: Design) -> Basis | None:
        """Well-conditioned coordinates for the weights, if the mean is linear in them."""
        return None

    def formula_terms(self, design: Design) -> dict[str, list[str]]:
        """For each term of the model's formula, if it has one, the labels that a test of the term sets to 0."""
        return {}

    def priors(self, design: Design) -> dict[str, Any]:
        """The priors that the model brings with it."""
        return {}

    def notes(self, design: Design, parameters: Parameters) -> list[str]:
        """Lines for the printed fit, on how the model was read."""
        return []

    def __repr__(self) -> str:
        fixed = ", ".join(f"{name}={np.round(value, 10)}" for name, value in self.fixed.items())
        columns = {
            column: [name for name in self.copies if self.copies[name] == column] for column in self.copies.values()
        }
        copies = "".join(f".by({', '.join([column, *names])})" for column, names in columns.items())
        copies += "".join(f".random({', '.join([column, *names])})" for column, names in self.varying)
        return self._title() + copies + (f".fix({fixed})" if fixed else "")

    def _title(self) -> str:
        name = getattr(self.function, "__name__", "<lambda>")
        return (
            f"{'Curve' if self.returns_mean else 'Model'}({', '.join(self._names()) if name == '<lambda>' else name})"
        )
