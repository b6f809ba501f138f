"""A formula fitted to a table: the named columns that its coefficients multiply, for those rows or for new ones."""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulae.categorical import Treatment
from formulae.contrasts import pick_contrasts

from likelab.models.arrays import Floats, Ints
from likelab.models.columns import refuse
from likelab.models.containers import listed
from likelab.models.design import Design
from likelab.models.errors import DataError, ModelError
from likelab.models.kinds.basis import Lift
from likelab.models.kinds.formulas.parsing import Formula, Product
from likelab.models.kinds.formulas.variables import FormulaVariable, State, evaluate
from likelab.models.limits import MAX_PARAMETERS, MAX_SIMULATED_ROWS

INTERCEPT = "Intercept"


class Piece(NamedTuple):
    """One variable's part in some columns."""

    variable: str
    labels: list[str]
    contrasts: Floats | None = None
    """For a factor: each column's value at each level."""


class Block(NamedTuple):
    """Columns of one term: every product of a column from each piece."""

    term: Product
    pieces: list[Piece]

    @property
    def labels(self) -> list[str]:
        return [":".join(parts) or INTERCEPT for parts in itertools.product(*(piece.labels for piece in self.pieces))]


class RandomTerm(NamedTuple):
    """Q effects that vary, with a Q x Q covariance, among the G levels of one grouping."""

    grouping: str
    """Such as ``subject``, or ``site:plot`` for the inner part of ``site/plot``."""
    levels: list[str]
    codes: Ints
    """N: each row's place among the levels, or -1 for a combination that the fitted rows lack."""
    effects: list[str]
    columns: Floats
    """N x Q."""


@dataclasses.dataclass(frozen=True, eq=False)
class ModelMatrix:
    formula: Formula
    levels: Mapping[str, pd.Index]
    labelled: Sequence[str]
    """The columns that are factors wherever they stand. Others may have levels too, for a grouping or ``C()``."""
    state: State
    blocks: list[Block]
    bars: list[tuple[list[Block], pd.MultiIndex]]
    """For each of the formula's bars: its effects, and the combinations of codes that occur."""
    categories: tuple[Any, ...] = ()
    """Those of the response, in order, if it has any."""

    @classmethod
    def of(cls, formula: Formula, design: Design, labelled: Sequence[str], intercept: bool = True) -> "ModelMatrix":
        """With ``intercept`` off, factors are coded as if there were one, but it gets no column."""
        matrix = cls(formula, design.levels, labelled, {}, [], [])
        matrix._learn_state(design)
        groupings = [formula.variables[name] for bar in formula.bars for name in bar.grouping]
        if others := [variable.name for variable in groupings if not (variable.is_column or variable.coding)]:
            raise ModelError(f"What follows a bar must be a column of labels, not {listed(others)}.")
        if others := [name for name in formula.offsets if matrix._is_factor(formula.variables[name])]:
            raise DataError(f"An offset needs numbers, but {listed(others)} holds labels.")
        used = itertools.chain(formula.offsets, *formula.terms, *(term for bar in formula.bars for term in bar.effects))
        shapes = {name: matrix._values(name, design.x, design.n, design.labels).shape for name in dict.fromkeys(used)}
        if others := [name for name in formula.offsets if len(shapes[name]) > 1]:
            raise ModelError(f"An offset is one column, but {listed(others)} gives several.")
        terms = formula.terms if intercept else tuple(dict.fromkeys([(), *formula.terms]))
        blocks = [block for block in matrix._coded(terms, shapes) if intercept or block.term]
        bars = [
            (matrix._coded(bar.effects, shapes), matrix._groups(bar.grouping, design.x).unique().sort_values())
            for bar in formula.bars
        ]
        return dataclasses.replace(matrix, blocks=blocks, bars=bars)

    @functools.cached_property
    def labels(self) -> list[str]:
        return [label for block in self.blocks for label in block.labels]

    @property
    def has_intercept(self) -> bool:
        return bool(self.blocks) and not self.blocks[0].term

    def terms(self, x: Any, n: int, lift: Lift = np.asarray) -> list[Any]:
        """A column for each label; then, if there are offsets, their sum."""
        offsets = [sum(self._values(name, x, n) for name in self.formula.offsets)] if self.formula.offsets else []
        return [lift(column) for column in (*self._columns(self.blocks, x, n), *offsets)]  # type: ignore[arg-type]

    def random_terms(self, x: Any, n: int) -> list[RandomTerm]:
        found = []
        for bar, (blocks, groups) in zip(self.formula.bars, self.bars, strict=True):
            labels = [self._levels(name)[groups.get_level_values(k)].astype(str) for k, name in enumerate(bar.grouping)]
            found.append(
                RandomTerm(
                    ":".join(bar.grouping),
                    [":".join(parts) for parts in zip(*labels, strict=True)],
                    groups.get_indexer(self._groups(bar.grouping, x)),
                    [label for block in blocks for label in block.labels],
                    np.column_stack(list(self._columns(blocks, x, n))),
                )
            )
        return found

    def _learn_state(self, design: Design) -> None:
        """A row that has a count weighs that much in a mean or a quantile."""
        stateful = [variable for variable in self.formula.variables.values() if variable.stateful]
        if not stateful or design.counts is None:
            return
        if design.sample_size > MAX_SIMULATED_ROWS:
            raise DataError(
                f"The counts stand for {design.sample_size:,} rows, and the limit of {stateful[0].name} is "
                f"{MAX_SIMULATED_ROWS:,}. Put its values in columns of their own."
            )
        repeats = design.counts.astype(int)
        for variable in stateful:
            evaluate(variable, lambda name: np.repeat(self._column(design.x, name), repeats), 1, self.state)

    def _is_factor(self, variable: FormulaVariable) -> bool:
        return variable.coding is not None or (variable.is_column and variable.name in self.labelled)

    def _levels(self, name: str) -> pd.Index:
        return self.levels[self.formula.variables[name].columns[0]]

    def _codes(self, name: str, x: Any) -> Ints:
        return x[self.formula.variables[name].columns[0]].astype(int)

    def _column(self, x: Any, name: str) -> np.ndarray:
        return np.asarray(self.levels[name])[x[name].astype(int)] if name in self.levels else x[name]

    def _values(self, name: str, x: Any, n: int, rows: pd.Index | None = None) -> np.ndarray:
        """A variable's numbers, or a factor's codes."""
        variable = self.formula.variables[name]
        if self._is_factor(variable):
            return self._codes(name, x)
        if variable.is_column and name not in self.levels:
            return x[name]
        values = evaluate(variable, functools.partial(self._column, x), n, self.state)
        if (bad := ~np.isfinite(values)).any():
            refuse(bad, values, pd.Series(0, rows), name, "and every value must be finite")
        return values

    def _groups(self, grouping: Product, x: Any) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([self._codes(name, x) for name in grouping])

    def _coded(self, terms: Sequence[Product], shapes: Mapping[str, tuple[int, ...]]) -> list[Block]:
        """A factor loses a level only where smaller terms, with the same numeric variables, already span it."""
        alike: dict[frozenset[str], dict[Product, list[str]]] = {}
        for term in sorted(terms, key=len):
            factors = [name for name in term if self._is_factor(self.formula.variables[name])]
            self._check_levels(term, factors)
            alike.setdefault(frozenset(term) - set(factors), {})[term] = factors
        codings = {
            term: (own, numeric) for numeric, group in alike.items() for term, own in pick_contrasts(group).items()
        }
        blocks = [
            Block(term, [self._piece(name, full.get(name), shapes[name]) for name in term if name in {*full, *numeric}])
            for term in terms
            for own, numeric in [codings[term]]
            for full in own
        ]
        size = sum(math.prod(len(piece.labels) for piece in block.pieces) for block in blocks)
        if size > MAX_PARAMETERS:
            raise ModelError(f"The formula has {size:,} coefficients, and the limit is {MAX_PARAMETERS} parameters.")
        return blocks

    def _check_levels(self, term: Product, factors: Sequence[str]) -> None:
        for name in factors:
            if len(levels := self._levels(name)) < 2:
                raise DataError(f"'{name}' is {levels.tolist()[0]!r} in every row, so it has no effect to estimate.")
        if (cells := math.prod(len(self._levels(name)) for name in factors)) > MAX_PARAMETERS:
            raise DataError(
                f"'{':'.join(term)}' has {cells:,} levels, and the limit is {MAX_PARAMETERS}. If these are numbers "
                "stored as text, convert them. If they are groups, make them a random effect or a cluster."
            )

    def _piece(self, name: str, full: bool | None, shape: tuple[int, ...]) -> Piece:
        if full is None:
            return Piece(name, [name] if math.prod(shape[1:]) == 1 else [f"{name}[{k}]" for k in range(shape[1])])
        coding, levels = self.formula.variables[name].coding or Treatment(), self._levels(name).tolist()
        try:
            reduced = coding.code_without_intercept(levels)
        except ValueError as error:
            raise DataError(f"{name} names a level that is not among {listed(levels):.300}.") from error
        coded = coding.code_with_intercept(levels) if full else reduced
        return Piece(name, [f"{name}[{label}]" for label in coded.labels], coded.matrix.T.astype(np.float64))

    def _columns(self, blocks: Sequence[Block], x: Any, n: int) -> Iterator[Floats]:
        values = functools.cache(lambda name: self._values(name, x, n))
        for block in blocks:
            parts = [
                values(name).reshape(n, -1).T if contrasts is None else contrasts[:, values(name)]
                for name, _, contrasts in block.pieces
            ]
            for factors in itertools.product(*parts):
                yield functools.reduce(operator.mul, factors) if factors else np.ones(n)
