"""An existing NumPyro program as a model: its sample sites are the parameters, and its priors are set aside."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import Distribution, MaskedDistribution, biject_to, constraints

from likelab.models.arrays import Array, Floats, quietly
from likelab.models.design import Design
from likelab.models.distributions.densities import support_ends
from likelab.models.errors import ModelError
from likelab.models.kinds.base import BaseModel, Function, arguments_of
from likelab.models.parameters import Parameter, quoted
from likelab.models.tracing.parts import dismantle, kinds
from likelab.models.tracing.user_code import user_errors

MEDIAN_DRAWS = 101
EXTREME = 1e50
# How far from the start the program is probed: the first of these at which it runs.
REACHES = (0.5, 1e-3, 1e-6, 1e-12)
# A site with this many elements is not tried as the spread of another.
MOST_SPREADS = 16
BOXES = (constraints.real, constraints.greater_than(0.0), constraints.less_than(0.0), constraints.interval(0.0, 1.0))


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
    """See ``Model.from_numpyro``. A simplex site is fitted through all its elements but the last."""

    def __init__(
        self, f: Function, start: Mapping[str, Any], bounds: Mapping[str, Any] | None = None, **options: Any
    ) -> None:
        self._begin(f, **options)
        self._takes_y = "y" in arguments_of(f, 1)[0]
        if not hasattr(start, "keys") or not (bounds is None or hasattr(bounds, "keys")):
            raise ModelError("start and bounds go by name, as in start={'a': 1.0} and bounds={'a': (0, None)}.")
        self._start, self._bounds = dict(start), {} if bounds is None else dict(bounds)

    def _run(self, x: Any, y: Array, choose: Function) -> dict[str, Any]:
        def unobserved(site: dict[str, Any]) -> Array:
            return choose(site) if site["type"] == "sample" and not site["is_observed"] else None

        program = handlers.trace(handlers.substitute(handlers.seed(self.function, 0), substitute_fn=unobserved))
        sites = program.get_trace(x, y=y) if self._takes_y else program.get_trace(x, y)
        if learned := [name for name, site in sites.items() if site["type"] == "param"]:
            raise ModelError(f"{quoted(learned)} must be declared with numpyro.sample, not numpyro.param.")
        return {name: site for name, site in sites.items() if site["type"] == "sample"}

    def _start_on_line(self, site: dict[str, Any]) -> Floats:
        """The site's stated start as a point of the real line; 0 where there is none inside the support."""
        middle = _from_line(site, 0.0)
        try:
            value = completed(np.asarray(self._start[site["name"]], float), site["fn"])
            position = np.asarray(biject_to(site["fn"].support).inv(jnp.broadcast_to(value, middle.shape)))
        except (KeyError, TypeError, ValueError):
            return np.zeros(_line_shape(site))
        return np.where(np.isfinite(position), position, 0.0)

    def _near_start(self, offset: float) -> Function:
        return lambda site: _from_line(site, self._start_on_line(site) + offset)

    def _typical_value(self, site: dict[str, Any]) -> Array:
        return self._near_start(0.0)(site) if site["name"] in self._start else _prior_median(site)

    def _runs(self, x: Any, y: Array, choose: Function) -> bool:
        """Whether the observations have a distribution at these values; on calendar years, ``exp(b * x)`` overflows."""
        try:
            sites = self._run(x, y, choose)
        except ModelError:
            raise
        except ValueError:
            return False
        arrays = [array for site in sites.values() if site["is_observed"] for array in _arrays_of(site["fn"])]
        return not any(np.isnan(array).any() or (np.ndim(array) and np.isinf(array).any()) for array in arrays)

    def _latent_sites(self, design: Design) -> dict[str, Any]:
        x, y = jax.tree.map(jnp.asarray, design.x), _stand_in_response(design.n)
        with user_errors("The NumPyro program"):
            reach = next((reach for reach in REACHES if self._runs(x, y, self._near_start(reach))), REACHES[-1])
            base, other_values, other_y = (
                self._run(x, response, self._near_start(offset * reach))
                for response, offset in ((y, 0.74), (y, 0.42), (y**2, 0.74))
            )
            typical = self._typical_value if self._runs(x, y, self._typical_value) else self._near_start(0.0)
            sites = {name: site for name, site in self._run(x, y, typical).items() if not site["is_observed"]}
        if tainted := [name for name, site in base.items() if not _same_law(site["fn"], other_y[name]["fn"])]:
            raise ModelError(
                f"The distribution of {quoted(tainted)} is computed from y, which may appear only in obs=y. "
                "Write a prior's constants as numbers, and pass earlier values of y as a column of x."
            )
        effects = [
            name
            for name, site in sites.items()
            if not _same_law(base[name]["fn"], other_values[name]["fn"])
            or (design.n > 9 and np.shape(site["value"]) == (design.n,))
        ]
        if effects := effects or self._non_centred_effects(x, y, sites, reach):
            raise ModelError(
                f"{quoted(effects)} is a latent effect: it has a value for each row, or a prior or a spread that "
                "depends on other parameters. Maximising over it is not maximum likelihood. "
                "Integrate it out, or sample with NumPyro."
            )
        return sites

    def _non_centred_effects(self, x: Any, y: Array, sites: dict[str, Any], size: float) -> list[str]:
        """The array sites whose spread is another site, as in ``spread * unit[group]``.

        Stretching such a site changes the rows' distributions just as that other site can. Bending it does not.
        """
        rng = np.random.default_rng(0)
        home = {
            name: self._start_on_line(site) + size * rng.uniform(0.2, 1, _line_shape(site))
            for name, site in sites.items()
        }

        def observed(positions: dict[str, Floats]) -> Floats:
            with user_errors("The NumPyro program"):
                ran = self._run(x, y, lambda site: _from_line(site, positions[site["name"]]))
            arrays = [array for site in ran.values() if site["is_observed"] for array in _arrays_of(site["fn"])]
            return np.concatenate([np.zeros(0), *map(np.ravel, arrays)])

        @quietly
        def response(name: str, direction: Floats) -> Floats:
            step = 1e-5 * min(1.0, 100 * size) * (direction / np.abs(direction).max()).reshape(home[name].shape)
            return observed(home | {name: home[name] + step}) - observed(home | {name: home[name] - step})

        found = []
        for name, unit in home.items():
            spreads = [other for other, value in home.items() if value.size < min(unit.size, MOST_SPREADS)]
            if not spreads or not np.isinf(support_ends(sites[name]["fn"].support)).all():
                continue
            stretched, bent = response(name, unit), response(name, unit**2)
            for other in spreads:
                reach = np.column_stack([response(other, axis) for axis in np.eye(home[other].size)])
                if _in_span(stretched, reach) and not _in_span(bent, reach):
                    found.append(name)
                    break
        return found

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
        return {
            name: site["fn"] if site["scale"] is None else Tempered(site["fn"], site["scale"])
            for name, site in self._latent_sites(design).items()
        }

    def observe(self, x: Any, values: Mapping[str, Array], n: int) -> Any:
        y = _stand_in_response(n)
        sites = self._run(x, y, lambda site: completed(values[site["name"]], site["fn"]))
        observed = {name: site for name, site in sites.items() if site["is_observed"]}
        if len(observed) != 1:
            raise ModelError(f"The program must have one observed site, with obs=y; it has {quoted(observed)}.")
        ((name, site),) = observed.items()
        if (
            site["value"] is not y
            or site["scale"] is not None
            or MaskedDistribution in kinds(dismantle(site["fn"], []))
        ):
            raise ModelError(
                f"The site '{name}' must observe y as it is given, with no scale or mask. "
                "Transform y, or drop rows, before the fit."
            )
        return site["fn"]


def _stand_in_response(n: int) -> Array:
    """The program's distributions are checked not to depend on y, so any values serve."""
    return np.linspace(0.25, 0.75, n)


def completed(value: Array, prior: Any) -> Array:
    """A parameter's value as its prior takes it: a simplex gets its last element back."""
    if not _is_simplex(prior):
        return value
    return jnp.concatenate([value, 1 - jnp.sum(value, axis=-1, keepdims=True)], axis=-1)


def _is_simplex(prior: Any) -> bool:
    return prior.support is constraints.simplex


def _prior_median(site: dict[str, Any]) -> Array:
    """The prior's median, where it can be drawn from."""
    prior, fallback = site["fn"], _from_line(site, 0.0)
    if _is_simplex(prior):
        return fallback
    try:
        draws = prior.sample(jax.random.key(0), (MEDIAN_DRAWS, *site["kwargs"]["sample_shape"]))
    except NotImplementedError:
        return fallback
    # The median of a very vague prior, such as Gamma(0.001, 0.001), is no place to start.
    median = np.median(draws, axis=0)
    return np.where((np.abs(median) > 1 / EXTREME) & (np.abs(median) < EXTREME), median, fallback)


def _from_line(site: dict[str, Any], position: float | Floats) -> Array:
    """The value in the site's support that a point of the real line maps to."""
    prior = site["fn"]
    support = getattr(prior.support, "base_constraint", prior.support)
    if not _is_simplex(prior) and not isinstance(support, tuple(map(type, BOXES))):
        raise ModelError(f"'{site['name']}' takes values in {support}; only ranges of real numbers can be fitted.")
    return biject_to(prior.support)(jnp.full(_line_shape(site), position))


def _line_shape(site: dict[str, Any]) -> tuple[int, ...]:
    return biject_to(site["fn"].support).inverse_shape(site["fn"].shape(site["kwargs"]["sample_shape"]))


def _arrays_of(law: Any) -> list[Array]:
    arrays: list[Array] = []
    dismantle(law, arrays)
    return arrays


def _same_law(one: Any, other: Any) -> bool:
    return all(np.array_equal(a, b, equal_nan=True) for a, b in zip(_arrays_of(one), _arrays_of(other), strict=True))


def _in_span(vector: Floats, columns: Floats) -> bool:
    """Each row counts alike, so that a few huge ones cannot decide."""
    rows = np.column_stack([vector, columns])
    sizes = np.abs(rows).max(axis=1)
    usable = np.isfinite(sizes) & (sizes > 0)
    rows = rows[usable] / sizes[usable, None]
    left = rows[:, 0] - rows[:, 1:] @ np.linalg.lstsq(rows[:, 1:], rows[:, 0])[0]
    return bool(np.linalg.norm(left) <= 1e-6 * np.linalg.norm(rows[:, 0]))
