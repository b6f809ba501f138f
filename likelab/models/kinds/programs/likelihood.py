"""A program's likelihood as a term: its observed sites, with discrete sites summed out and latent ones integrated."""

import itertools
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from likelab.models.arrays import Array, Floats
from likelab.models.design import Design
from likelab.models.distributions.densities import log_density, support_ends
from likelab.models.errors import DataError, ModelError
from likelab.models.kinds.effects import LATENT
from likelab.models.kinds.programs import standardising
from likelab.models.kinds.programs.running import WHAT, Message, Site, own_part, peeled, shape_of, step_of
from likelab.models.kinds.programs.supports import completed
from likelab.models.kinds.programs.survey import Survey
from likelab.models.latent.dependence import pattern_of
from likelab.models.latent.enumeration import enumerated
from likelab.models.latent.linear import integrated
from likelab.models.latent.marginal import Prior
from likelab.models.limits import MAX_ENUMERATED
from likelab.models.parameters import quoted, split
from likelab.models.terms.choice import distribution_term
from likelab.models.terms.protocol import Term
from likelab.models.terms.sites import Sites
from likelab.models.tracing.traced import Traced, trace
from likelab.models.tracing.user_code import trace_user_code

Values = Mapping[str, Array]


class Observations:
    """The observed sites' values that no mask leaves out, end to end."""

    def __init__(self, survey: Survey) -> None:
        self.filled, self.kept, self.events = {}, {}, {}
        for name, values in survey.data.items():
            inner, mask = peeled(survey.middle[name].fn)
            batch = values.shape[: values.ndim - inner.event_dim]
            if np.broadcast_shapes(survey.middle[name].fn.shape(), values.shape) != values.shape:
                raise ModelError(
                    f"The distribution of '{name}' has shape {survey.middle[name].fn.shape()}, but its data have shape "
                    f"{values.shape}, so each value would count several times."
                )
            kept, rows = np.broadcast_to(mask, batch).ravel(), values.reshape(-1, math.prod(inner.event_shape))
            if (bad := kept & ~np.isfinite(rows).all(axis=1)).any():
                raise DataError(f"'{name}' is not finite in element {np.argmax(bad)}. Drop or mask missing values.")
            # A masked value may be anything, and a NaN there would reach the derivatives.
            self.filled[name] = np.where(kept[:, None], rows, np.nan_to_num(rows[np.argmax(kept)]))
            self.kept[name], self.events[name] = np.flatnonzero(kept), inner.event_shape
        self.roles = survey.roles

    def flat(self, by_site: Values, xp: Any = jnp) -> Array:
        rows = (xp.reshape(by_site[name], self.filled[name].shape)[kept] for name, kept in self.kept.items())
        return xp.concatenate([np.zeros(0), *(own.ravel() for own in rows)])

    def by_site(self, y: Array) -> dict[str, Array]:
        shapes = [(len(kept), self.filled[name].shape[1]) for name, kept in self.kept.items()]
        return {
            name: jnp.asarray(self.filled[name], float).at[kept].set(part).reshape(self.roles[name].shape)
            for (name, kept), part in zip(self.kept.items(), split(y, shapes), strict=True)
        }


class Likelihood:
    """Each ``values`` has the parameters by name, and under ``LATENT`` the values that stand for the latent sites."""

    def __init__(self, survey: Survey, starts: Mapping[str, Floats], fixed: Mapping[str, Floats]) -> None:
        self.survey, self.roles, self.fixed = survey, survey.roles, fixed
        self.latent = [name for name in survey.named("continuous") if name not in {*starts, *fixed}]
        self.discrete, self.observations = survey.named("discrete"), Observations(survey)
        self.start = np.concatenate([np.zeros(0), *(start.ravel() for start in starts.values())])
        size = sum(survey.origin[name].size for name in self.latent)
        self.starts = dict(starts) | ({LATENT: np.zeros(size)} if self.latent else {})
        for name in (*self.latent, *self.discrete):
            site = survey.middle[name]
            if site.scale is not None or (peeled(site.fn)[1] is not True and not name.endswith("_unobserved")):
                raise ModelError(f"'{name}' cannot be integrated out, because its prior is scaled or masked.")

    def _positions(self, values: Values) -> dict[str, Array]:
        shapes = [self.roles[name].line_shape for name in self.latent]
        return dict(zip(self.latent, split(values[LATENT], shapes), strict=True)) if self.latent else {}

    def run(self, values: Values, others: Callable[[Message], Array] | None = None) -> dict[str, Site]:
        """``others`` chooses for the observed and discrete sites."""
        positions = self._positions(values)

        def choose(message: Message) -> Array:
            name, prior = message["name"], message["fn"]
            if name in positions:
                return standardising.value_at(prior, own_part(message, positions[name]))
            if name in values:
                return completed(own_part(message, values[name]), prior)
            if others is None:
                return own_part(message, self.survey.middle[name].value)
            return others(message)

        return self.survey.call.run(choose)

    def _traced(self, function: Callable[..., Any], *examples: Any) -> Traced:
        def of_blocks(blocks: list[Array], *rest: Any) -> Any:
            return function(dict(zip(self.starts, blocks, strict=True)) | dict(self.fixed), *rest)

        return trace(of_blocks, list(self.starts.values()), *examples)

    def is_one_distribution(self, design: Design) -> bool:
        """Whether the data are one site's, all as they stand, and its distribution does not depend on them."""
        survey = self.survey
        if len(survey.observed) != 1 or survey.factors or self.discrete:
            return False
        (name,) = survey.observed
        plain = survey.middle[name].scale is None and peeled(survey.middle[name].fn)[1] is True
        return plain and self.roles[name].shape == design.y_shape and not survey.changes(survey.with_other_data())

    def term(self, design: Design, is_plain: bool = False) -> Term:
        """``is_plain`` is for a program that gets x and y, which is one distribution and has only stand-in data."""
        term: Any
        if is_plain or (self.is_one_distribution(design) and not self.survey.reuses_data()):
            (name,), inputs = self.survey.observed, (None, self.fixed)
            term = distribution_term(lambda _, values: self.run(values)[name].fn, self.starts, inputs, design, True)
        else:
            term = self._sites_term(design)
        if not self.latent:
            return term
        names = self.effects()

        def listed(values: Values) -> Array:
            sites = self.run(values)
            return jnp.concatenate([jnp.ravel(sites[name].value) for name in names])

        prior = self._prior()
        pattern = pattern_of(term, prior, self.start, None if is_plain else self._y(design))
        return integrated(term, pattern, self.start, self._traced(listed), prior)

    def _y(self, design: Design) -> Floats:
        return self.observations.flat(self.survey.data, np) if self.survey.observed else np.zeros(design.n)

    def effects(self) -> list[str]:
        """The latent sites, and the deterministic ones that restate them, as ``mu + tau * unit`` does."""
        shapes = {self.roles[name].shape for name in self.latent}
        moved = self.survey.changes(self.survey.moving(self.latent), "value")
        restated = [name for name in self.survey.named("deterministic") if self.roles[name].shape in shapes]
        return [*self.latent, *(name for name in restated if name in moved)]

    def _prior(self) -> Prior | None:
        others = [name for name in self.latent if not standardising.is_normal(self.survey.middle[name].fn)]
        if self.discrete and (tied := set(self.survey.changes(self.survey.moving(self.discrete))) & set(others)):
            raise ModelError(f"The prior of {quoted(tied)} depends on a discrete site. Write it as a mixture.")
        if not others:
            return None

        def log_ratios(values: Values) -> Array:
            sites, positions = self.run(values), self._positions(values)
            return jnp.concatenate(
                [standardising.log_ratio(sites[name].fn, positions[name]).ravel() for name in others]
            )

        def draw(values: Values, key: Array) -> Array:
            """The latent values that are given are standard normal, and those of other sites are replaced."""
            positions = self._positions(values)
            for name in others:
                prior = self.run(values)[name].fn
                drawn = _drawn(prior, self.roles[name].shape, _key_of(name, key))
                positions[name] = standardising.position_of(prior, drawn)
                values = {**values, LATENT: jnp.concatenate([own.ravel() for own in positions.values()])}
            return values[LATENT]

        # Within a scan, a site's prior may depend on its own earlier values, and is then no distribution to draw from.
        chained = any(name in self.survey.changes(self.survey.moving([name])) for name in others)
        return Prior(self._traced(log_ratios), None if chained else self._sampler(draw))

    def _sampler(self, draw: Callable[[Values, Array], Array]) -> Traced | None:
        try:
            return self._traced(draw, jax.eval_shape(jax.random.key, 0))
        except NotImplementedError:
            return None

    def _sites_term(self, design: Design) -> Term:
        survey, observations = self.survey, self.observations
        size = math.prod(self.roles[self.discrete[0]].shape) if self.discrete else 0
        choices = self._choices()

        def parts(values: Values, y: Array, choice: Array) -> tuple[list[Any], list[Array]]:
            """The observed sites' distributions, and the log-likelihoods of those sites, factors and discrete sites."""
            data = observations.by_site(y)
            given = {name: own.astype(self.roles[name].dtype) for name, own in data.items()}
            for k, name in enumerate(self.discrete):
                given[name] = jnp.asarray(choices)[choice, k].reshape(self.roles[name].shape)
            sites = self.run(values, lambda message: own_part(message, given[message["name"]]))
            rows = [_log_likelihoods(sites[name], data[name])[kept] for name, kept in observations.kept.items()]
            rows += [_log_likelihoods(sites[name], sites[name].value) for name in survey.factors]
            if self.discrete:
                rows.append(sum(_log_likelihoods(sites[name], given[name] * 1.0) for name in self.discrete))
            return [peeled(sites[name].fn)[0] for name in survey.observed], [jnp.concatenate(rows)]

        def draw(values: Values, key: Array) -> Array:
            def fresh(message: Message) -> Array:
                name, step = message["name"], step_of(message)
                shape = jnp.shape(message["value"]) if message["is_observed"] else shape_of(message)
                drawn = _drawn(
                    message["fn"], shape, jax.random.fold_in(_key_of(name, key), 0 if step is None else step)
                )
                return drawn.astype(self.roles[name].dtype)

            sites = self.run(values, fresh)
            return observations.flat({name: sites[name].value for name in survey.observed})

        def of_blocks(blocks: list[Array], _: None, *rest: Array) -> Any:
            return parts(dict(zip(self.starts, blocks, strict=True)) | dict(self.fixed), *rest)

        y = self._y(design)
        traced = trace_user_code(of_blocks, WHAT, list(self.starts.values()), None, y, np.zeros(size, int))
        widths = [(len(kept), math.prod(observations.events[name])) for name, kept in observations.kept.items()]
        owners = np.repeat(
            np.arange(sum(count for count, _ in widths)), [w for count, w in widths for _ in range(count)]
        )
        reason = self._why_no_draws()
        sampler = None if reason else self._sampler(draw)
        term = Sites(
            shapes=tuple(start.shape for start in self.starts.values()),
            observations=design.n,
            units=traced.program.jaxpr.outvars[-1].aval.shape[0],
            traced=traced,
            sampler=sampler,
            given=(),
            example=y,
            owners=owners if survey.observed else np.zeros(design.n, int),
            kept=tuple(observations.kept.values()),
            site_shapes=tuple(self.roles[name].shape for name in survey.observed),
            is_series=bool(set(survey.changes(survey.with_other_data())) & set(survey.observed)),
            no_draws=reason or ("" if sampler else "one of the program's distributions has no sample method"),
        )
        if not self.discrete:
            return term
        start = np.concatenate([start.ravel() for start in self.starts.values()])
        return enumerated(term, len(choices), size, start, quoted(self.discrete))

    def _why_no_draws(self) -> str:
        survey = self.survey
        if unknown := [*survey.factors, *(name for name in survey.observed if survey.middle[name].scale is not None)]:
            return f"{quoted(unknown)} is a factor or is scaled, so the program does not say how to draw data"
        if survey.reuses_data():
            return (
                "the program also uses its data outside obs=, where a replicate's would not reach; use the value that "
                "numpyro.sample returns"
            )
        return ""

    def _choices(self) -> np.ndarray:
        """K x D: every combination of the discrete sites' values."""
        ranges = []
        for name in self.discrete:
            ends = support_ends(peeled(self.survey.middle[name].fn)[0].support)
            if not np.max(ends[1]) - np.min(ends[0]) < MAX_ENUMERATED:
                raise ModelError(
                    f"'{name}' is discrete, and can be summed out only over {MAX_ENUMERATED} values or fewer."
                )
            ranges.append(range(int(np.min(ends[0])), int(np.max(ends[1])) + 1))
        if len({self.roles[name].shape for name in self.discrete}) > 1 or math.prod(map(len, ranges)) > MAX_ENUMERATED:
            raise ModelError(
                f"The discrete sites {quoted(self.discrete)} can be summed out only if they share one plate, and have "
                f"at most {MAX_ENUMERATED} combinations of values."
            )
        return np.array(list(itertools.product(*ranges)), int)


def _log_likelihoods(site: Site, values: Array) -> Array:
    inner, mask = peeled(site.fn)
    rows = log_density(standardising.accurate(inner), values)
    if site.scale is not None:
        rows *= jnp.reshape(site.scale, jnp.shape(site.scale) + (1,) * (site.fn.event_dim - inner.event_dim))
    return jnp.where(mask, rows, 0.0).ravel()


def _key_of(name: str, key: Array) -> Array:
    return jax.random.fold_in(key, zlib.crc32(name.encode()))


def _drawn(distribution: Any, shape: Sequence[int], key: Array) -> Array:
    inner = standardising.accurate(peeled(distribution)[0])
    return inner.expand(tuple(shape[: len(shape) - inner.event_dim])).sample(key)
