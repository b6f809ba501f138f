"""Random effects: normal deviations among the levels of a grouping, with their sds and correlations as parameters."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd

from likelab.models.arrays import Array, Floats, Ints
from likelab.models.design import Design
from likelab.models.errors import DataError, ModelError
from likelab.models.latent.linear import integrated
from likelab.models.latent.marginal import Marginal
from likelab.models.latent.pattern import Pattern
from likelab.models.parameters import Parameter, quoted
from likelab.models.terms.distributed import Distributed
from likelab.models.tracing.traced import trace

LATENT = "(latent)"
"""The name under which the standard normal values behind all of a model's effects join its parameters."""

# Correlations shrink by this much, since the derivatives of a Cholesky factor are infinite at a correlation of 1.
SHRINKAGE = 1e-8


class Effects(NamedTuple):
    """K effects that vary together among the G levels of one grouping."""

    grouping: str
    levels: Sequence[Any] | pd.Index
    codes: Ints
    """Each row's place among the levels. Rows to be predicted may have -1, for a level that is new."""
    names: tuple[str, ...]

    @property
    def sds(self) -> list[str]:
        return [f"sd({name}|{self.grouping})" for name in self.names]

    @property
    def correlations(self) -> list[str]:
        return [f"cor({one},{other}|{self.grouping})" for one, other in itertools.combinations(self.names, 2)]

    @property
    def shape(self) -> tuple[int, int]:
        """That of the latent values. Any new level has the last row."""
        return len(self.levels) + bool((self.codes < 0).any()), len(self.names)

    def parameters(self, sds: Sequence[float] | Floats) -> list[Parameter]:
        """With these starts."""
        if len(self.levels) < 2:
            raise DataError(
                f"'{self.grouping}' has only one level, so nothing shows how {quoted(self.names)} varies among its "
                "levels. Leave the random effect out."
            )
        return [
            *(Parameter.checked(name, start, (0.0, None)) for name, start in zip(self.sds, sds, strict=True)),
            *(Parameter.checked(name, 0.0, (-1.0, 1.0)) for name in self.correlations),
        ]

    def scaled(self, values: Mapping[str, Array], unit: Array) -> Array:
        """The effects, G x K, from standard normal values and the correlations' Cholesky factor; NaN if it has none."""
        pairs = dict(zip(itertools.combinations(range(len(self.names)), 2), self.correlations, strict=True))
        factor: list[list[Array]] = []
        for i in range(len(self.names)):
            row: list[Array] = []
            for j in range(i):
                known = sum(one * other for one, other in zip(row, factor[j], strict=False))
                row.append(((1 - SHRINKAGE) * values[pairs[j, i]] - known) / factor[j][j])
            factor.append([*row, jnp.sqrt(1 - sum(entry**2 for entry in row)) if row else 1.0])
        columns = (sum(entry * unit[:, j] for j, entry in enumerate(row)) for row in factor)
        return jnp.stack([values[sd] * column for sd, column in zip(self.sds, columns, strict=True)], axis=1)


def places_of(effects: Sequence[Effects]) -> list[Ints]:
    """For each, where its G x K latent values lie among them all."""
    ends = np.cumsum([np.prod(own.shape) for own in effects])
    return [np.arange(end - np.prod(own.shape), end).reshape(own.shape) for own, end in zip(effects, ends, strict=True)]


def latent_start(effects: Sequence[Effects]) -> dict[str, Floats]:
    return {LATENT: np.zeros(sum(np.prod(own.shape) for own in effects))} if effects else {}


def by_level(effects: Sequence[Effects], values: Mapping[str, Array]) -> list[Array]:
    """For each, its G x K effects."""
    return [
        own.scaled(values, values[LATENT][places.min() : places.max() + 1].reshape(own.shape))
        for own, places in zip(effects, places_of(effects), strict=True)
    ]


def shifted(effects: Sequence[Effects], values: Mapping[str, Array], codes: Mapping[str, Array]) -> dict[str, Array]:
    """The function's own arguments, each with the effect of the level that the codes name added to it."""
    hidden = {LATENT, *(name for own in effects for name in (*own.sds, *own.correlations))}
    arguments = {name: value for name, value in values.items() if name not in hidden}
    for own, deviations in zip(effects, by_level(effects, values), strict=True):
        for k, name in enumerate(own.names):
            arguments[name] = arguments[name] + deviations[:, k][jnp.asarray(codes[own.grouping]).astype(int)]
    return arguments


def with_spreads(parameters: Sequence[Parameter], effects: Sequence[Effects], noise: str | None) -> list[Parameter]:
    """For ``model.random``. The noise stays last."""
    starts = {(own.copy_of or (own.name,))[0]: own.start for own in parameters}
    names = [name for own in effects for name in own.names]
    if unknown := [name for name in names if name not in starts]:
        raise ModelError(f"random names {quoted(unknown)}, but the parameters are {quoted(starts)}.")
    if arrays := [name for name in names if starts[name].ndim]:
        raise ModelError(f"random needs parameters that are single numbers, but {quoted(arrays)} is an array.")
    spreads = [
        parameter
        for own in effects
        for parameter in own.parameters([abs(float(starts[name])) / 5 or 1.0 for name in own.names])
    ]
    last = [own for own in parameters if (own.copy_of or (own.name,))[0] == noise]
    return [*(own for own in parameters if own not in last), *spreads, *last]


def check_design(effects: Sequence[Effects], design: Design) -> None:
    given = {"counts": design.counts, "cluster": design.cluster, "xerr": design.xerr, "ycov": design.decorrelation}
    if effects and (ruled_out := [name for name, value in given.items() if value is not None]):
        raise DataError(
            f"{quoted(ruled_out)} cannot be given with random effects, which need rows that each stand once and are "
            "independent within their groups."
        )


def check_told_from_noise(effects: Sequence[Effects], design: Design) -> None:
    """For rows whose own scatter is free, or that hold only a yes or a no."""
    for own in effects:
        if len(own.levels) >= design.n:
            raise DataError(
                f"Each of the {len(own.levels):,} levels of '{own.grouping}' has one row, so its effect cannot be told "
                "from the noise. Leave the random effect out. A normal response with known errors can take yerr."
            )


def touched_by(effects: Sequence[Effects]) -> Ints:
    """For each row, the places of the latent values that it depends on: one for each effect."""
    return np.hstack([places[own.codes] for own, places in zip(effects, places_of(effects), strict=True)])


def marginal(term: Distributed, effects: Sequence[Effects], starts: Mapping[str, Floats], fixed: Any) -> Marginal:
    """``term``, whose blocks are ``starts`` with the latent values last, with those integrated out."""
    touched = touched_by(effects)
    if term.sequential or term.units % len(touched):
        raise ModelError(
            f"Random effects need rows that are independent within their groups, but {term.families[0].__name__} ties "
            "rows together."
        )
    colour = np.empty(len(starts[LATENT]), int)
    for k, column in enumerate(column for places in places_of(effects) for column in places.T):
        colour[column] = k
    start = np.concatenate([np.zeros(0), *(value.ravel() for name, value in starts.items() if name != LATENT)])
    pattern = Pattern.of(np.repeat(touched, term.units // len(touched), axis=0), colour)

    def listed(blocks: list[Array]) -> Array:
        values = dict(zip(starts, blocks, strict=True)) | fixed
        return jnp.concatenate([deviations.T.ravel() for deviations in by_level(effects, values)])

    return integrated(term, pattern, start, trace(listed, list(starts.values())))


def labels_of_effects(effects: Sequence[Effects]) -> pd.MultiIndex:
    pairs = [(f"{name}|{own.grouping}", level) for own in effects for name in own.names for level in own.levels]
    return pd.MultiIndex.from_tuples(pairs, names=["effect", "level"])
