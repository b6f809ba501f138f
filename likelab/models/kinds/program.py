"""An existing NumPyro program as a model: its sample sites are parameters or latent, and its priors are set aside."""

import copy
import functools
import inspect
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpyro.distributions import Distribution, constraints

from likelab.models.arrays import Array, float64
from likelab.models.data import Data
from likelab.models.design import Design
from likelab.models.errors import DataError, ModelError
from likelab.models.kinds.base import BaseModel, Bound, Parameters
from likelab.models.kinds.basis import Basis
from likelab.models.kinds.programs.likelihood import Likelihood, Observations
from likelab.models.kinds.programs.running import Call, Message, own_part, peeled, stored
from likelab.models.kinds.programs.supports import completed, free_part, from_line
from likelab.models.kinds.programs.survey import Survey
from likelab.models.kinds.signatures import Function, arguments_of
from likelab.models.limits import MAX_PARAMETERS, MAX_RESPONSES
from likelab.models.parameters import Parameter, quoted
from likelab.models.response import Response
from likelab.models.terms.protocol import Term
from likelab.models.tracing.adapting import NotDifferentiable

# A deterministic site with more elements, such as a mean for each row, gets no rows in the tables.
MOST_QUANTITIES = 12


class Tempered(Distribution):
    """A prior under ``handlers.scale``: its density to a power, which the sampler does not need normalised."""

    arg_constraints = {"power": constraints.positive}  # noqa: RUF012

    def __init__(self, base_dist: Distribution, power: Array) -> None:
        self.base_dist, self.power = base_dist, np.asarray(power, float)
        super().__init__(base_dist.batch_shape, base_dist.event_shape)

    @property
    def support(self) -> Any:  # type: ignore[override]
        return self.base_dist.support

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        return self.power * self.base_dist.log_prob(value)


class NumpyroModel(BaseModel):
    """See ``Model.from_numpyro``. Until ``on`` gives it arguments of its own, it is called as ``f(x, y)``."""

    def __init__(
        self,
        f: Function,
        start: Mapping[str, Any],
        latent: Iterable[str] | None = None,
        bounds: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self._begin(f, **options)
        arguments_of(f, 0)
        if not hasattr(start, "keys") or not (bounds is None or hasattr(bounds, "keys")):
            raise ModelError("start and bounds go by name, as in start={'a': 1.0} and bounds={'a': (0, None)}.")
        names = [latent] if isinstance(latent, str) else list(latent) if np.iterable(latent) else latent
        if not (names is None or (isinstance(names, list) and all(isinstance(name, str) for name in names))):
            raise ModelError(f"latent must be a list of sites' names, as in latent=['theta'], not {latent!r:.80}.")
        self._start, self._bounds, self._latent = dict(start), {} if bounds is None else dict(bounds), names
        self._call: Call | None = None

    @float64
    def on(self, *args: Any, **kwargs: Any) -> Bound:  # type: ignore[override]
        """This program bound to the arguments that ``MCMC.run`` would get.

        Parameters
        ----------
        *args, **kwargs
            The program's own. Its observed sites are the data. A program ``f(x, y)`` may instead be given the
            arguments of ``fit``, such as ``data=`` with columns' names, or ``censored=``.

        Returns
        -------
        The bound model, for ``fit``, ``select`` or ``study``.

        Raises
        ------
        ModelError
            If the program fails on these arguments, or observes nothing.
        DataError
            If an observed value is not finite.

        Examples
        --------
        >>> import numpyro
        >>> def program(exposure, events):
        ...     numpyro.sample("events", dist.Poisson(numpyro.sample("rate", dist.HalfNormal()) * exposure), obs=events)
        >>> lk.fit(lk.Model.from_numpyro(program).on(np.array([1.0, 3.0]), np.array([2, 4]))).estimate.round(6).item()
        1.5
        """
        if not args and kwargs.keys() <= Data.__annotations__.keys() and not self._takes(kwargs):
            return super().on(**kwargs)
        if self.copies or self.varying:
            raise ModelError(
                "by and random take columns of data=. A program with its own arguments has its own plates."
            )
        try:
            survey = Survey(Call(self.function, *stored((args, kwargs))), self._start)
        except NotDifferentiable:
            # A NumPy array cannot be indexed by a site's value, or by the turn of a scan.
            survey = Survey(Call(self.function, *stored((args, kwargs), as_jax=True)), self._start)
        if not survey.observed and not survey.factors:
            if not args and kwargs.keys() <= Data.__annotations__.keys():
                return super().on(**kwargs)
            raise ModelError(
                f"The program observes nothing with these arguments; its sites are {quoted(survey.roles)}. Pass the "
                "data for obs=. A study needs data of the right shape too, though it does not use their values."
            )
        model = copy.copy(self)
        model._call = survey.call
        model.quantities = model._deterministic(survey) | self.quantities
        return Bound(model, *_data_of(survey))

    def _takes(self, kwargs: Mapping[str, Any]) -> bool:
        try:
            inspect.signature(self.function).bind(**kwargs)
        except TypeError:
            return False
        return not any(isinstance(value, str) for value in kwargs.values())

    def _call_with(self, x: Any, y: Array) -> Call:
        names, needed, _ = arguments_of(self.function, 1)
        if len(needed) > 1:
            raise ModelError("A program with arguments other than x and y takes them in from_numpyro(f).on(...).")
        return Call(self.function, (x,), {"y": y}) if "y" in names else Call(self.function, (x, y), {})

    def _survey(self, design: Design) -> Survey:
        if self._call is not None:
            return Survey(self._call, self._start)
        x, y = stored(design.users_x(design.x), as_jax=True), _stand_in_response(design)
        survey = Survey(self._call_with(x, y), self._start)
        if len(survey.observed) != 1 or survey.factors or survey.named("discrete"):
            raise ModelError(
                f"With x= and y=, the program must have one observed site, with obs=y, and no factor or discrete site; "
                f"it has {quoted(survey.named('observed', 'factor', 'discrete'))}. Use from_numpyro(f).on(...)."
            )
        site = survey.middle[survey.observed[0]]
        if not np.array_equal(site.value, y) or site.scale is not None or peeled(site.fn)[1] is not True:
            raise ModelError(
                f"With x= and y=, the site '{survey.observed[0]}' must observe y as it is given, with no scale or "
                "mask. Use from_numpyro(f).on(...)."
            )
        if tainted := survey.changes(survey.with_other_call(self._call_with(x, y**2))):
            raise ModelError(
                f"The distribution of {quoted(tainted)} is computed from y, which with x= and y= may appear only in "
                "obs=y. Use from_numpyro(f).on(...)."
            )
        return survey

    def _free_sites(self, survey: Survey) -> list[str]:
        """The continuous sites that are not integrated out."""
        sites, dependent = survey.named("continuous"), survey.dependent()
        if unknown := [name for name in self._latent or () if name not in survey.origin]:
            raise ModelError(f"latent names {quoted(unknown)}, but the sample sites are {quoted(survey.origin)}.")
        latent = [*dependent, *survey.scaled()] if self._latent is None else self._latent
        return [name for name in sites if name not in latent]

    def parameters(self, design: Design) -> list[Parameter]:
        self._refuse_yerr(design)
        survey = self._survey(design)
        names = self._free_sites(survey)
        if unknown := [name for name in self._start | self._bounds if name not in names]:
            raise ModelError(
                f"start or bounds names {quoted(unknown)}, but the sample sites that are fitted are {quoted(names)}."
            )
        sizes = {name: survey.origin[name].size for name in names if name not in self.fixed}
        if sum(sizes.values()) > min(design.sample_size, MAX_PARAMETERS) and max(sizes.values()) > 1:
            largest = max(sizes, key=sizes.__getitem__)
            raise ModelError(
                f"'{largest}' has {sizes[largest]:,} elements, which makes {sum(sizes.values()):,} parameters for "
                f"{design.sample_size:,} observations, and the limit is the lesser of that and {MAX_PARAMETERS}. Its "
                f"prior depends on no other site; to integrate it out all the same, give latent=['{largest}']."
            )
        found = []
        for name, typical in survey.typical(names).items():
            value, low, high = free_part(name, np.asarray(typical), survey.middle[name].fn)
            own_low, own_high = self._bounds.get(name, (None, None))
            low, high = low if own_low is None else own_low, high if own_high is None else own_high
            found.append(Parameter.checked(name, self._start.get(name, np.clip(value, low, high)), (low, high)))
        return found

    def _deterministic(self, survey: Survey) -> dict[str, Function]:
        """The small deterministic sites that depend on the parameters alone."""
        free = self._free_sites(survey)
        runs = survey.moving(survey.origin.keys() - set(free)), survey.with_other_data()
        others = {name for run in runs for name in survey.changes(run, "value")}
        return {
            name: functools.partial(_quantity, survey.call, {own: survey.roles[own] for own in survey.origin}, name)
            for name in survey.named("deterministic")
            if name not in others and math.prod(survey.roles[name].shape) <= MOST_QUANTITIES
        }

    def priors(self, design: Design) -> dict[str, Any]:
        survey = self._survey(design)
        sites = {name: survey.middle[name] for name in survey.named("continuous") if name not in survey.dependent()}
        return {name: site.fn if site.scale is None else Tempered(site.fn, site.scale) for name, site in sites.items()}

    def observe(self, x: Any, values: Mapping[str, Array], n: int) -> Any:
        def choose(message: Message) -> Array:
            return None if message["is_observed"] else completed(values[message["name"]], message["fn"])

        messages = self._call_with(x, _stand_in_response(Design(n))).messages(choose)
        return next(message["fn"] for message in messages.values() if message.get("is_observed"))

    def _likelihood(self, design: Design, parameters: Parameters) -> Likelihood:
        starts = {parameter.name: parameter.start for parameter in parameters.layout.parameters}
        return Likelihood(self._survey(design), starts, parameters.fixed)

    def term(self, design: Design, parameters: Parameters, basis: Basis | None = None, baseline: Any = 0.0) -> Term:
        if self._call is not None:
            return self._likelihood(design, parameters).term(design)
        roles, opened = self._call_with(stored(design.users_x(design.x), True), _stand_in_response(design)).outline()
        known = {(own.copy_of or (own.name,))[0] for own in parameters.everything.parameters}
        if not opened and all(name in known for name, role in roles.items() if role.kind == "continuous"):
            return super().term(design, parameters)
        if self.copies or self.varying or design.counts is not None or design.cluster is not None:
            raise ModelError("A program with latent sites or a solver takes no by, random, counts or cluster.")
        likelihood = self._likelihood(design, parameters)
        return likelihood.term(design, is_plain=True)

    @float64
    def effect_labels(self, design: Design) -> pd.MultiIndex:
        if self.varying:
            return super().effect_labels(design)
        likelihood = self._likelihood(design, self.parameters_on(design))
        pairs = [
            (name, index[0] if len(index) == 1 else ",".join(map(str, index)))
            for name in likelihood.effects()
            for index in np.ndindex(likelihood.roles[name].shape)
        ]
        return pd.MultiIndex.from_tuples(pairs, names=["effect", "level"])

    @float64
    def notes(self, design: Design, parameters: Parameters) -> list[str]:
        call = self._call or self._call_with(stored(design.users_x(design.x), True), _stand_in_response(design))
        roles, known = call.outline()[0], {(own.copy_of or (own.name,))[0] for own in parameters.everything.parameters}
        hidden = [name for name, role in roles.items() if role.kind in ("continuous", "discrete") and name not in known]
        if not hidden:
            return ["priors: left out of the fit; the posterior uses them"]
        return [f"sites: {quoted(hidden)} integrated out; the other priors are left out of the fit"]

    def _title(self) -> str:
        return f"Model({getattr(self.function, '__name__', 'program')})"


def _stand_in_response(design: Design) -> Array:
    """The program's distributions are checked not to depend on y, so any values serve."""
    return np.linspace(0.25, 0.75, design.n).reshape(design.y_shape)


def _quantity(call: Call, roles: Mapping[str, Any], site: str, /, **values: Array) -> Array:
    def choose(message: Message) -> Array:
        name, prior = message["name"], message["fn"]
        if message["is_observed"]:
            return None
        if name in values:
            return completed(own_part(message, values[name]), prior)
        return from_line(prior, own_part(message, np.zeros(roles[name].line_shape)))

    return call.run(choose)[site].value


def _data_of(survey: Survey) -> tuple[Design, Response]:
    if not survey.observed:
        # Factors hold their own data, so their largest array says how many observations there are.
        sizes = [np.size(getattr(leaf, "values", leaf)) for leaf in (*survey.call.args, *survey.call.kwargs.values())]
        count = max([*sizes, sum(np.size(survey.middle[name].fn.log_prob(np.zeros(0))) for name in survey.factors)])
        return Design(count, y_name=" and ".join(survey.factors)), Response(np.zeros(count))
    y, name = Observations(survey).flat(survey.data, np), " and ".join(survey.observed[:3])
    name += f" and {len(survey.observed) - 3:,} more sites" if survey.observed[3:] else ""
    if not y.size:
        raise DataError(f"'{name}' is empty or wholly masked: there is nothing to fit.")
    shape = survey.roles[survey.observed[0]].shape
    is_table = len(survey.observed) == 1 and len(shape) == 2 and 1 < shape[1] <= MAX_RESPONSES
    responses = tuple(f"{name}[{k}]" for k in range(shape[1])) if is_table and y.size == math.prod(shape) else ()
    return Design(y.size, y_name=name, responses=responses, hides_x=True), Response(y)
