"""The design: everything about a data set that its replicates share."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import jax
import numpy as np
import pandas as pd

from likelab.models.arrays import Floats, Ints
from likelab.models.columns import codes_among, numbers, one_column, same_length
from likelab.models.containers import as_table, column, common_labels, is_table, labels_of, listed, row_name, unpacked
from likelab.models.errors import DataError
from likelab.models.response import Response

Predictors: TypeAlias = Floats | dict[str, Floats] | None


@dataclass(frozen=True, eq=False)
class Design:
    """A *row* is a line of the user's table. It holds one *observation*, or one for each of several responses."""

    n: int
    """The length of y, flattened."""
    x: Predictors = None
    yerr: Floats | None = None
    rescale: bool = False
    censoring: Response | None = None
    """The censored data whose limits replicates take."""
    x_name: str = "x"
    y_name: str = "y"
    origins: Mapping[str, pd.Timestamp] = field(default_factory=dict)
    """Dates count as days since these, by column name."""
    labels: pd.Index | None = None
    """What the user's table calls the rows."""
    x_units: Mapping[str, Any] = field(default_factory=dict)
    y_unit: Any = None
    """The units that the values came in, to which later ones are converted."""
    categorical: tuple[str, ...] = ()
    """The columns of x whose numbers only name categories."""
    levels: Mapping[str, pd.Index] = field(default_factory=dict)
    """The *factors*: columns of x that hold positions among these labels."""
    own_x: str | tuple[str, ...] | None = None
    """Where factors were added to the user's x: its name, or if it was a table, its columns' names."""
    responses: tuple[str, ...] = ()
    """The names of y's columns, if it has several."""
    is_complex: bool = False
    hides_x: bool = False
    """Whether the model keeps its predictors to itself, as a program does, so that only the rows' order is known."""
    decorrelation: Floats | None = None
    """The inverse of the Cholesky factor of ``ycov``."""
    xerr: Floats | None = None
    counts: Floats | None = None
    """For each row, how many it stands for."""
    window: tuple[Floats, Floats] | None = None
    """The values within which each observation can be seen."""
    cluster: Ints | None = None
    """Each row's cluster, numbered from 0."""
    parts: Mapping[str, "Design"] = field(default_factory=dict)
    """For a joint fit, the designs whose observations stand end to end."""
    formula: Any = None
    """For a regression, its ``ModelMatrix``: the formula with what it has learnt from these rows."""
    table: Any = field(default=None, repr=False)
    """The user's ``data``, for diagnostics that look at its other columns. No fit depends on it."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"table": None}

    @property
    def width(self) -> int:
        return len(self.responses) or 1

    @property
    def rows(self) -> int:
        return self.n // self.width

    @property
    def y_shape(self) -> tuple[int, ...]:
        return (self.rows, self.width) if self.responses else (self.n,)

    @functools.cached_property
    def repeats(self) -> Floats | None:
        """How many times each observation counts, unless each counts once."""
        if any(part.repeats is not None for part in self.parts.values()):
            return np.concatenate([np.ones(p.n) if p.repeats is None else p.repeats for p in self.parts.values()])
        return None if self.counts is None else np.repeat(self.counts, self.width)

    @property
    def sample_size(self) -> int:
        """The N of the formulas: the number of observations that the rows stand for."""
        return self.n if self.repeats is None else int(self.repeats.sum())

    @property
    def censored(self) -> Floats | None:
        return None if self.censoring is None else self.censoring.side

    @property
    def fully_observed(self) -> bool:
        return self.censoring is None and self.window is None

    @property
    def has_errors(self) -> bool:
        return self.yerr is not None or self.decorrelation is not None

    @property
    def known_noise(self) -> bool:
        return self.has_errors and not self.rescale

    def row_name(self, observation: int) -> str:
        for name, part in self.parts.items():
            if observation < part.n:
                return f"{part.row_name(observation)} of '{name}'"
            observation -= part.n
        return row_name(self.labels, observation // self.width)

    @property
    def columns(self) -> dict[str, Floats]:
        """The predictors, one named column each, with a value for each observation."""
        columns = columns_of(self.x, self.x_name)
        return {name: np.repeat(values, self.width) for name, values in columns.items()} if self.responses else columns

    def users_x(self, x: Any) -> Any:
        """``x`` as the user's function expects it: without the factors, and with its columns in their own order."""
        if not isinstance(x, dict):
            return x
        if isinstance(self.own_x, str):
            return x[self.own_x]
        names = self.own_x if self.levels else self.x
        return None if names is None else {name: x[name] for name in names}

    def users_y(self, values: Floats) -> Any:
        """A copy of flat values, along the last axis, in the shape and type of the user's y."""
        shaped = values.reshape(*values.shape[:-1], *self.y_shape)
        return shaped[..., 0] + 1j * shaped[..., 1] if self.is_complex else shaped.copy()

    def as_given(self, values: Floats) -> tuple[Any, Any]:
        """Copies of x and y for a user's own estimator."""
        return self.users_x(jax.tree.map(np.copy, self.x)), self.users_y(values)

    def at(self, x: Predictors, yerr: Floats | None = None) -> "Design":
        """That of new rows, which are seen as they are. Where the model needs errors, they are 1 unless given."""
        n = (1 if x is None else len(jax.tree.leaves(x)[0])) * self.width
        errors = (np.ones(n) if yerr is None else yerr) if self.has_errors else None
        kept = ("x_name", "y_name", "levels", "own_x", "responses", "is_complex", "formula")
        parts = {name: part.at(x, yerr) for name, part in self.parts.items()}
        return Design(n, x, errors, self.rescale, parts=parts, **{name: getattr(self, name) for name in kept})

    def only(self, part: str | None) -> "Design":
        """For a joint fit, the design of one part, which the joint model and its coordinates still fit."""
        if part is None and not self.parts:
            return self
        if part is None or part not in self.parts:
            raise DataError(
                f"part must be one of a joint fit's parts ({listed(self.parts) or 'this has none'}), not {part!r}."
            )
        return dataclasses.replace(self.parts[part], parts={part: self.parts[part]})

    def uncensored(self) -> "Design":
        return dataclasses.replace(
            self, censoring=None, parts={name: part.uncensored() for name, part in self.parts.items()}
        )

    def observations_of(self, rows: Ints) -> Ints:
        return (rows[:, None] * self.width + np.arange(self.width)).ravel()

    def take(self, rows: Ints) -> "Design":
        """These rows, each counted once."""
        observations = self.observations_of(rows)
        by_row = {"x": self.x, "xerr": self.xerr, "cluster": self.cluster, "labels": self.labels}
        by_observation = {"yerr": self.yerr, "window": self.window, "censoring": self.censoring}
        taken = jax.tree.map(lambda values: values[rows], by_row)
        taken |= jax.tree.map(lambda values: values[observations], by_observation)
        if isinstance(self.x, dict):
            taken["x"] = {name: taken["x"][name] for name in self.x}
        return dataclasses.replace(self, n=len(observations), counts=None, table=None, **taken)

    def expanded(self) -> tuple["Design", Ints]:
        """The design with each row repeated as often as it counts, and where its observations come from."""
        if self.parts:
            parts = {name: part.expanded() for name, part in self.parts.items()}
            firsts = np.cumsum([0, *(part.n for part in self.parts.values())])
            sources = np.concatenate([first + own for first, (_, own) in zip(firsts, parts.values(), strict=False)])
            designs = {name: design for name, (design, _) in parts.items()}
            return dataclasses.replace(self, n=len(sources), parts=designs), sources
        if self.counts is None:
            return self, np.arange(self.n)
        rows = np.repeat(np.arange(self.rows), self.counts.astype(int))
        return self.take(rows), self.observations_of(rows)

    def whitened(self, values: Any, observations: slice = slice(None)) -> Any:
        """Deviations along the last axis, scaled so that their sum of squares is the fit's chi-square."""
        if self.decorrelation is not None:
            return values @ self.decorrelation.T
        if self.yerr is not None:
            values = values * (1 / self.yerr[observations])
        return values if self.repeats is None else values * np.sqrt(self.repeats[observations])

    @functools.cached_property
    def log_errors(self) -> float:
        """Half the log-determinant of the stated covariance."""
        if self.decorrelation is not None:
            return float(-np.log(self.decorrelation.diagonal()).sum())
        return (
            0.0
            if self.yerr is None
            else float(np.sum(np.log(self.yerr) * (1 if self.repeats is None else self.repeats)))
        )

    @property
    def date_notes(self) -> list[str]:
        return [
            f"'{name}' is in days since {str(origin.tz_localize(None)).removesuffix(' 00:00:00')}"
            f"{' UTC' if origin.tz else ''}."
            for name, origin in self.origins.items()
        ]

    def new_predictors(self, x: Any) -> Predictors:
        """Read new values of ``x`` into the form that the fitted ones have."""
        if self.x is None:
            raise DataError("This fit has no x, so it cannot be given new values of x.")
        origins = dict(self.origins)

        def read(values: Any, name: str) -> Floats:
            if name in self.levels:
                return codes_among(values, name, self.levels[name])
            return numbers(values, name, origins, unit=self.x_units.get(name), scalar=True)

        fresh: Predictors
        if isinstance(self.x, dict):
            table = self._new_table(x, list(self.x))
            common_labels((name, labels_of(column(table, name))) for name in self.x)
            fresh = {name: read(column(table, name), name) for name in self.x}
            fresh = {name: new if self.x[name].ndim > 1 else one_column(new, name) for name, new in fresh.items()}
        elif self.x.ndim == 1:
            x = as_table(x, [self.x_name])
            fresh = one_column(read(column(x, self.x_name) if is_table(x) else x, self.x_name), self.x_name)
        else:
            fresh = read(x, self.x_name)
            fresh = fresh.reshape(-1, 1) if self.x.shape[1:] == (1,) and fresh.ndim == 1 else np.atleast_2d(fresh)
            if fresh.shape[1:] != self.x.shape[1:]:
                raise DataError(f"The new x has shape {fresh.shape}, but the fitted x has shape {self.x.shape}.")
        if origins.keys() != self.origins.keys():
            raise DataError("The new x holds dates, but the fitted x held numbers.")
        same_length(columns_of(fresh, self.x_name))
        return fresh

    def _new_table(self, x: Any, names: list[str]) -> Any:
        """New values by column name. Those without names are in the order of the fitted columns."""
        if is_table(x := as_table(x, names)):
            return x
        if len(names) == 1:
            return {names[0]: x}
        cells = np.atleast_2d(unpacked(x, "x", None))
        if cells.shape[1:] != (len(names),):
            raise DataError(f"The new x needs the columns {listed(names)}; its shape is {cells.shape}.")
        return dict(zip(names, cells.T, strict=True))

    def check_paired(self, name: str, values: Any, yerr: Any) -> None:
        """Refuse errors whose labels are not those of the new values, or with none given, of the fitted rows."""
        common_labels([(name, self.labels if values is None else labels_of(values)), ("yerr", labels_of(yerr))])


def columns_of(x: Predictors, name: str = "x") -> dict[str, Floats]:
    if x is None:
        return {}
    if isinstance(x, dict):
        return {label: values for key, part in x.items() for label, values in columns_of(part, key).items()}
    if x.ndim == 1:
        return {name: x}
    return {f"{name}{k + 1}": column for k, column in enumerate(x.reshape(len(x), -1).T)}
