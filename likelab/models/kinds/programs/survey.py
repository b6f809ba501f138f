"""What a program's sites depend on, found by running it at a few points: which are latent, and where the data go."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from likelab.models.arrays import Array, Floats, quietly
from likelab.models.distributions.densities import support_ends
from likelab.models.errors import ModelError
from likelab.models.kinds.programs.running import WHAT, Call, Message, Site, Stored, own_part
from likelab.models.kinds.programs.supports import completed, from_line, prior_median, to_line
from likelab.models.parameters import quoted
from likelab.models.tracing.parts import assemble, dismantle
from likelab.models.tracing.traced import Traced, trace
from likelab.models.tracing.user_code import user_errors

# How far from the start the program is probed: the first of these at which it runs.
REACHES = (0.5, 1e-3, 1e-6, 1e-12)
# A site with this many elements is not tried as the spread of another.
MOST_SPREADS = 16
Positions = Mapping[str, Floats]
Sites = dict[str, Site]


@jax.jit
def _arrays(traced: Traced, *args: Any) -> list[Array]:
    return traced.arrays(*args)


class Survey:
    """A *position* is a point of the real line for each site that is not observed."""

    def __init__(self, call: Call, start: Mapping[str, Any]) -> None:
        self.roles, opened = call.outline()
        self.call, self.start = dataclasses.replace(call, opened=opened), start
        self.observed, self.factors = self.named("observed"), self.named("factor")
        self.origin = {name: np.zeros(self.roles[name].line_shape) for name in self.named("continuous", "discrete")}
        self.data = {name: np.zeros(self.roles[name].shape, self.roles[name].dtype) for name in self.observed}
        self._traced = self._trace(self.call)
        self.middle = self.at(self.origin)
        self.data = {name: self.middle[name].value for name in self.observed}

    def named(self, *kinds: str) -> list[str]:
        return [name for name, role in self.roles.items() if role.kind in kinds]

    def _trace(self, call: Call) -> Traced:
        def sites(positions: Positions, data: Mapping[str, Array], replace: Array) -> dict[str, Any]:
            def choose(message: Message) -> Array:
                if not message["is_observed"]:
                    return from_line(message["fn"], own_part(message, positions[message["name"]]))
                given = message["value"].to_numpy() if hasattr(message["value"], "to_numpy") else message["value"]
                return jnp.where(replace, own_part(message, data[message["name"]]), jnp.asarray(given))

            return {name: tuple(site) for name, site in call.run(choose).items()}

        with user_errors(WHAT):
            return trace(sites, self.origin, self.data, np.False_)

    def at(self, positions: Positions, data: Mapping[str, Array] | None = None, traced: Traced | None = None) -> Sites:
        """The sites at these positions, and with other data if any are given."""
        traced = traced or self._traced
        arrays = _arrays(traced, dict(positions), dict(data or self.data), np.bool(data is not None))
        found = assemble(traced.program.skeleton, list(map(np.asarray, arrays)), {})
        return {name: Site(*parts) for name, parts in found.items()}

    def _likelihood_arrays(self, sites: Sites) -> list[Array]:
        return [array for name in (*self.observed, *self.factors) for array in arrays_of(sites[name].fn)]

    def _runs(self, positions: Positions) -> bool:
        """Whether the observations have a distribution there; on calendar years, ``exp(b * x)`` overflows."""
        arrays = self._likelihood_arrays(self.at(positions))
        return not any(np.isnan(array).any() or (np.ndim(array) and np.isinf(array).any()) for array in arrays)

    @functools.cached_property
    def home(self) -> dict[str, Floats]:
        """The stated starts, and 0 where there is none inside the support."""
        home = dict(self.origin)
        for name in self.start.keys() & self.named("continuous"):
            prior, shape = self.middle[name].fn, self.roles[name].shape
            try:
                home[name] = to_line(
                    prior, jnp.broadcast_to(completed(np.asarray(self.start[name], float), prior), shape)
                )
            except (TypeError, ValueError, IndexError):
                continue  # The start is refused by name when it becomes a parameter's.
        return home

    def _near(self, reach: float, seed: int) -> dict[str, Floats]:
        rng = np.random.default_rng(seed)
        return {name: place + reach * rng.uniform(0.2, 1, place.shape) for name, place in self.home.items()}

    @functools.cached_property
    def reach(self) -> float:
        return next((reach for reach in REACHES if self._runs(self._near(reach, 0))), REACHES[-1])

    @functools.cached_property
    def point(self) -> dict[str, Floats]:
        """A position at which nothing vanishes by chance."""
        return self._near(self.reach, 0)

    @functools.cached_property
    def sites(self) -> Sites:
        return self.at(self.point)

    def changes(self, other: Sites, field: str = "fn") -> list[str]:
        """The sites whose distribution, or another field, differs between ``sites`` and another run."""
        return [
            name for name, site in self.sites.items() if not _same(getattr(site, field), getattr(other[name], field))
        ]

    def moving(self, names: Iterable[str]) -> Sites:
        """The sites when only these have moved."""
        far = self._near(self.reach, 1) | {name: 1 + self.origin[name] for name in self.named("discrete")}
        return self.at(self.point | {name: far[name] for name in names})

    def with_other_data(self) -> Sites:
        return self.at(self.point, {name: _altered(values) for name, values in self.data.items()})

    def with_other_call(self, call: Call) -> Sites:
        """The sites under other arguments, but with the same values at the observed ones."""
        return self.at(self.point, self.data, self._trace(dataclasses.replace(call, opened=self.call.opened)))

    def reuses_data(self) -> bool:
        """Whether an argument that holds a site's data also enters the distributions directly, as a lag may."""

        def altered(leaf: Any) -> Any:
            if not isinstance(values := leaf.values if isinstance(leaf, Stored) else leaf, np.ndarray):
                return leaf
            flat = values.flatten()
            for own in map(np.ravel, self.data.values()):
                if 1 < own.size <= flat.size and np.array_equal(flat[-own.size :], own):
                    flat[-own.size :] = _altered(own)
            return Stored(flat.reshape(values.shape)) if isinstance(leaf, Stored) else flat.reshape(values.shape)

        args, kwargs = jax.tree.map(altered, (self.call.args, self.call.kwargs))
        try:
            changed = self.changes(self.with_other_call(dataclasses.replace(self.call, args=args, kwargs=kwargs)))
        except (ModelError, ValueError):  # The data even decide the program's shapes.
            return True
        return bool(set(changed) & {*self.observed, *self.factors})

    def dependent(self) -> list[str]:
        """The continuous sites whose prior depends on another site."""
        moved = self.moving(self.origin)
        if computed := [name for name in self.changes(moved, "value") if name in self.observed]:
            raise ModelError(f"{quoted(computed)} observes a value that is computed from other sites, and not data.")
        return [name for name in self.changes(moved) if self.roles[name].kind == "continuous"]

    def scaled(self) -> list[str]:
        """The array sites whose spread is another site, as in ``spread * unit[group]``.

        Stretching such a site changes the rows' distributions just as that other site can. Bending it does not.
        """
        point = {name: self.point[name] for name in self.named("continuous")}

        def observed(name: str, position: Floats) -> Floats:
            arrays = self._likelihood_arrays(self.at(self.point | {name: position}))
            return np.concatenate([np.zeros(0), *map(np.ravel, arrays)])

        @quietly
        def response(name: str, direction: Floats) -> Floats:
            step = 1e-5 * min(1.0, 100 * self.reach) * (direction / np.abs(direction).max()).reshape(point[name].shape)
            return observed(name, point[name] + step) - observed(name, point[name] - step)

        found = []
        for name, unit in point.items():
            spreads = [other for other, value in point.items() if value.size < min(unit.size, MOST_SPREADS)]
            if not spreads or not np.isinf(support_ends(self.sites[name].fn.support)).all():
                continue
            stretched, bent = response(name, unit), response(name, unit**2)
            reaches = [np.column_stack([response(own, axis) for axis in np.eye(point[own].size)]) for own in spreads]
            # Each column of an array may have a spread of its own.
            if any(
                _in_span(stretched, reach) and not _in_span(bent, reach) for reach in [*reaches, np.hstack(reaches)]
            ):
                found.append(name)
        return found

    def typical(self, names: Iterable[str]) -> dict[str, Floats]:
        """Where the search starts: at the priors' medians, if the program runs there."""
        plain = self.at(self.home)
        medians = {name: prior_median(plain[name].fn, plain[name].value) for name in names if name not in self.start}
        runs = self._runs(self.home | {name: to_line(plain[name].fn, value) for name, value in medians.items()})
        return {name: plain[name].value for name in names} | (medians if runs else {})


def arrays_of(thing: Any) -> list[Array]:
    arrays: list[Array] = []
    dismantle(thing, arrays)
    return arrays


def _altered(values: np.ndarray) -> np.ndarray:
    """Other values that are as possible."""
    rolled = np.roll(values, 1, axis=0) if values.ndim else values
    return rolled * 1.001 if values.dtype.kind == "f" and (values % 1).any() else rolled


def _same(one: Any, other: Any) -> bool:
    return all(np.array_equal(a, b, equal_nan=True) for a, b in zip(arrays_of(one), arrays_of(other), strict=True))


def _in_span(vector: Floats, columns: Floats) -> bool:
    """Each row counts alike, so that a few huge ones cannot decide."""
    rows = np.column_stack([vector, columns])
    sizes = np.abs(rows).max(axis=1)
    usable = np.isfinite(sizes) & (sizes > 0)
    rows = rows[usable] / sizes[usable, None]
    left = rows[:, 0] - rows[:, 1:] @ np.linalg.lstsq(rows[:, 1:], rows[:, 0])[0]
    return bool(np.linalg.norm(left) <= 1e-6 * np.linalg.norm(rows[:, 0]))
