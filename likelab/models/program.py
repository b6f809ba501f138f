"""An existing NumPyro program as a model: its sample sites are the parameters, and its priors are set aside."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import biject_to, constraints

from likelab.models.arrays import Array
from likelab.models.data import Design
from likelab.models.densities import support_ends
from likelab.models.errors import ModelError
from likelab.models.model import Function, Model, arguments_of
from likelab.models.parameters import Parameter, quoted
from likelab.models.parts import dismantle

MEDIAN_DRAWS = 101
BOXES = (constraints.real, constraints.greater_than(0.0), constraints.less_than(0.0), constraints.interval(0.0, 1.0))


class NumpyroModel(Model):
    """See ``Model.from_numpyro``. A simplex site is fitted through all its elements but the last."""

    def __init__(
        self, f: Function, start: Mapping[str, Any], bounds: Mapping[str, Any] | None = None, **options: Any
    ) -> None:
        self._begin(f, **options)
        self._takes_y = "y" in arguments_of(f, 1)[0]
        self._start, self._bounds = dict(start), dict(bounds or {})

    def _run(self, x: Any, y: Array, choose: Function) -> dict[str, Any]:
        def unobserved(site: dict[str, Any]) -> Array:
            return choose(site) if site["type"] == "sample" and not site["is_observed"] else None

        program = handlers.trace(handlers.substitute(handlers.seed(self.function, 0), substitute_fn=unobserved))
        sites = program.get_trace(x, y=y) if self._takes_y else program.get_trace(x, y)
        if learned := [name for name, site in sites.items() if site["type"] == "param"]:
            raise ModelError(f"{quoted(learned)} must be declared with numpyro.sample, not numpyro.param.")
        return {name: site for name, site in sites.items() if site["type"] == "sample"}

    def _latent_sites(self, design: Design) -> dict[str, Any]:
        x, y = jax.tree.map(jnp.asarray, design.x), _unknown_response(design.n)
        first, second = (self._run(x, y, choose) for choose in (_typical_value, _shifted_value))
        sites = {name: site for name, site in first.items() if not site["is_observed"]}
        effects = [
            name
            for name, site in sites.items()
            if not _same_law(site["fn"], second[name]["fn"])
            or (design.n > 9 and np.shape(site["value"]) == (design.n,))
        ]
        if effects:
            raise ModelError(
                f"{quoted(effects)} is a latent effect: it has a value for each row, or a prior that depends on "
                "other parameters. Maximising over it is not maximum likelihood. Integrate it out, or sample with NumPyro."
            )
        return sites

    def parameters(self, design: Design) -> list[Parameter]:
        self._refuse_yerr(design)
        sites = self._latent_sites(design)
        if unknown := [name for name in self._start | self._bounds if name not in sites]:
            raise ModelError(f"start or bounds names {quoted(unknown)}, but the sample sites are {quoted(sites)}.")
        found = []
        for name, site in sites.items():
            value, (low, high) = np.asarray(site["value"]), support_ends(site["fn"].support)
            if _is_simplex(site["fn"]):
                value, low, high = value[..., :-1], 0.0, 1.0
            own_low, own_high = self._bounds.get(name, (None, None))
            low, high = low if own_low is None else own_low, high if own_high is None else own_high
            found.append(Parameter.checked(name, self._start.get(name, np.clip(value, low, high)), (low, high)))
        return found

    def priors(self, design: Design) -> dict[str, Any]:
        return {name: site["fn"] for name, site in self._latent_sites(design).items()}

    def observe(self, x: Any, values: Mapping[str, Array], n: int) -> Any:
        y = _unknown_response(n)
        sites = self._run(x, y, lambda site: completed(values[site["name"]], site["fn"]))
        observed = {name: site for name, site in sites.items() if site["is_observed"]}
        if len(observed) != 1:
            raise ModelError(f"The program must have one observed site, with obs=y; it has {quoted(observed)}.")
        ((name, site),) = observed.items()
        if site["value"] is not y or site["scale"] is not None:
            raise ModelError(f"The site '{name}' must observe y as it is given, unscaled. Transform y before the fit.")
        return site["fn"]


def _unknown_response(n: int) -> Array:
    """A stand-in for y. It is NaN, so that a program which computes with y fails aloud."""
    return np.full(n, np.nan)


def completed(value: Array, prior: Any) -> Array:
    """A parameter's value as its prior takes it: a simplex gets its last element back."""
    if not _is_simplex(prior):
        return value
    return jnp.concatenate([value, 1 - jnp.sum(value, axis=-1, keepdims=True)], axis=-1)


def _is_simplex(prior: Any) -> bool:
    return prior.support is constraints.simplex


def _typical_value(site: dict[str, Any]) -> Array:
    prior, shape = site["fn"], site["kwargs"]["sample_shape"]
    support = getattr(prior.support, "base_constraint", prior.support)
    if not _is_simplex(prior) and not isinstance(support, tuple(map(type, BOXES))):
        raise ModelError(f"'{site['name']}' takes values in {support}; only ranges of real numbers can be fitted.")
    if not _is_simplex(prior):
        try:
            return np.median(prior.sample(jax.random.key(0), (MEDIAN_DRAWS, *shape)), axis=0)
        except NotImplementedError:
            pass
    return _from_line(site, 0.0)


def _shifted_value(site: dict[str, Any]) -> Array:
    return _from_line(site, 0.37)


def _from_line(site: dict[str, Any], position: float) -> Array:
    onto = biject_to(site["fn"].support)
    return onto(jnp.full(onto.inverse_shape(site["fn"].shape(site["kwargs"]["sample_shape"])), position))


def _same_law(one: Any, other: Any) -> bool:
    first: list[Array] = []
    second: list[Array] = []
    dismantle(one, first)
    dismantle(other, second)
    return all(np.array_equal(a, b, equal_nan=True) for a, b in zip(first, second, strict=True))
