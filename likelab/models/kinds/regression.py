"""``Regression``: a formula over a table, with a family and a link."""

import dataclasses
import itertools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from likelab.models.arrays import Array, Floats, Ints, quietly
from likelab.models.columns import numbers as read_numbers
from likelab.models.columns import refuse
from likelab.models.containers import (
    column,
    column_names,
    is_table,
    listed,
)
from likelab.models.data import Data, read_data
from likelab.models.design import Design, columns_of
from likelab.models.distributions.ordinal import Ordinal
from likelab.models.errors import DataError, ModelError
from likelab.models.kinds.base import BaseModel, Parameters
from likelab.models.kinds.basis import Basis, Standardised
from likelab.models.kinds.copies import at_codes
from likelab.models.kinds.effects import Effects, by_level, check_told_from_noise, latent_start, marginal
from likelab.models.kinds.formulas.families import FAMILIES, LINKS, start_cuts, start_values
from likelab.models.kinds.formulas.model_matrix import INTERCEPT, ModelMatrix, RandomTerm
from likelab.models.kinds.formulas.parsing import parse
from likelab.models.kinds.formulas.responses import checked_categories, first_code, holds_labels, read_response
from likelab.models.limits import MAX_COUNT, one_of, whole_number
from likelab.models.parameters import Parameter, quoted
from likelab.models.response import Response
from likelab.models.terms.choice import curve_term, distribution_term
from likelab.models.terms.protocol import Term

# A start needs no more rows than these.
START_ROWS = 20_000
# The block of a basis's coordinates. No column can have this name.
WEIGHTS = "`weights`"


class Regression(BaseModel):
    """A generalised linear model, written as a formula over the columns of ``data``.

    Parameters
    ----------
    formula
        Such as ``"y ~ a * b + offset(log(n))"``. Text and categorical columns are factors, against their first level.
        It is parsed, and never run as code.
    family
        ``normal``, ``student``, ``binomial``, ``poisson``, ``negative-binomial``, ``gamma``, ``beta``, ``weibull``,
        ``log-normal`` or ``ordinal``.
    link
        By default ``identity`` for ``normal`` and ``student``, ``logit`` for ``binomial``, ``beta`` and ``ordinal``,
        and ``log`` for the others. Also ``sqrt``, ``inverse``, ``probit``, ``cloglog``, ``loglog`` and ``cauchit``.
    trials
        For ``binomial``: the column that has each row's number of trials, or one number for all. By default 1.
    categories
        The labels of an ``ordinal`` response from lowest to highest, or a ``binomial`` one's failure and success.

    Raises
    ------
    ModelError
        If the formula cannot be read, or the family has no such link.

    Examples
    --------
    >>> fit = lk.fit(lk.Regression("hp ~ wt + C(am)"), data=lk.datasets.mtcars())
    >>> fit.estimate.round(2).to_dict()
    {'Intercept': -88.55, 'wt': 66.02, 'C(am)[1]': 56.23, 'sigma': 46.7}
    """

    takes_x = False
    finds_starts = True

    def __init__(
        self,
        formula: str,
        family: str = "normal",
        link: str | None = None,
        trials: str | int | None = None,
        *,
        categories: Sequence[Any] | None = None,
    ) -> None:
        self._begin()
        one_of("family", family, tuple(FAMILIES))
        self.formula, self.family = parse(formula), family
        self.link = FAMILIES[family].links[0] if link is None else link
        one_of(f"The link of the {family} family", self.link, FAMILIES[family].links)
        if trials is not None and family != "binomial":
            raise ModelError(f"trials belongs to the binomial family, not the {family}.")
        if not (trials is None or isinstance(trials, str | numbers.Real)):
            raise ModelError("trials must name a column of data, or be one number for all rows.")
        self.trials = trials if isinstance(trials, str | None) else whole_number("trials", trials, 1, int(MAX_COUNT))
        if categories is not None and (family not in ("ordinal", "binomial") or trials is not None):
            raise ModelError("categories belongs to an ordinal response, or a binomial one without trials.")
        self.categories = () if categories is None else checked_categories(categories, family)
        self.returns_mean = family == "normal"
        self.noise = "sigma" if self.returns_mean else None

    # The data.

    def columns_read(self, table: Any) -> list[str]:
        variables = [*self.formula.variables.values(), *filter(None, [self.formula.response])]
        named = [*(name for variable in variables for name in variable.columns), self.trials, *self.copies.values()]
        return [name for name in named if isinstance(name, str) and name in (column_names(table) or ())]

    def read(self, data: Data, *, many: bool = False, n: int | None = None) -> tuple[Design, Response | None]:
        table = self._table(data)
        variables = self.formula.variables
        named = [name for variable in variables.values() for name in variable.columns]
        x = {name: column(table, name) for name in [*named, *[self.trials] * isinstance(self.trials, str)]}
        groupings = [variables[name] for bar in self.formula.bars for name in bar.grouping]
        labelled = [name for name in dict.fromkeys(named) if holds_labels(x[name], name)]
        factors = [
            *labelled,
            *(variable.columns[0] for variable in variables.values() if variable.coding),
            *(variable.name for variable in groupings if variable.is_column),
            *self.copies.values(),
        ]
        y, categories = read_response(self.formula.response, self.family, self.categories, data, table)
        if categories and self.trials is not None:
            raise DataError("With trials, the response must be a number of successes, and not a label.")
        if y is None and n is None and not x and column_names(table):
            n = len(column(table, column_names(table)[0]))  # type: ignore[index]
        given: Any = data | {"y": y, "x": x or None, "data": table}
        design, response = read_data(given, list(dict.fromkeys(factors)), many=many, n=n)
        if design.responses:
            raise DataError(f"A regression has one response, but y has the shape {design.y_shape}.")
        if isinstance(self.trials, str):
            trials = self._trials(design)
            why = "but trials must be whole numbers, and not negative"
            refuse((trials < 0) | (trials % 1 != 0), trials, x[self.trials], self.trials, why)
        matrix = ModelMatrix.of(self.formula, design, labelled, intercept=self.family != "ordinal")
        name = design.y_name if self.formula.response is None else self.formula.response.name
        matrix = dataclasses.replace(matrix, categories=categories)
        return dataclasses.replace(design, formula=matrix, y_name=name), response

    def _table(self, data: Data) -> Any:
        table, x = data.get("data"), data.get("x")
        if table is None and is_table(x):
            return x
        if x is not None or data.get("xerr") is not None:
            raise DataError("A formula names its own predictors among the columns of data=, so it takes no x or xerr.")
        if table is None and (self.formula.variables or isinstance(self.trials, str)):
            raise DataError(f"The formula {self.formula.text!r:.200} names columns. Pass their table as data=.")
        return table

    def no_response(self, design: Design) -> DataError:
        if (left := self.formula.response) is None or design.table is None:
            return super().no_response(design)
        names = [str(name) for name in column_names(design.table) or ()]
        missing = [name for name in left.columns if name not in names]
        return DataError(f"There is no column {quoted(missing)} for the response. The columns are {listed(names)}.")

    def _trials(self, design: Design) -> Any:
        if isinstance(self.trials, str):
            assert isinstance(design.x, dict)
            values, levels = design.x[self.trials], design.levels.get(self.trials)
            return values if levels is None else read_numbers(levels, self.trials)[values.astype(int)]
        return None if self.trials is None else np.full(design.n, float(self.trials))

    # The parameters.

    def parameters(self, design: Design) -> list[Parameter]:
        if not self.returns_mean:
            self._refuse_yerr(design)
        labels, extras = design.formula.labels, [*self._spreads(design), *self.extras(design)]
        reserved = [*(parameter.name for parameter in extras), *["sigma2"] * self.returns_mean]
        if taken := [name for k, name in enumerate(labels) if name in reserved or name in labels[:k]]:
            raise ModelError(f"{quoted(taken)} would name two parameters. Rename the column, or put it inside I().")
        # Where a predictor of 0 is impossible, as under an inverse link, the intercept starts at a possible one.
        middle = float(LINKS[self.link].of(np.array(0.5))) * (self.link != "identity" or self.family != "normal")
        return [*(_parameter(name, middle * (name == INTERCEPT)) for name in labels), *extras]

    def random(self, column: str, /, *names: str, correlated: bool = False) -> Self:
        """Refused: a regression's random effects go in its formula."""
        raise ModelError(f"Write a regression's random effects in its formula, as in 'y ~ x + (1 | {column})'.")

    def _random_terms(self, design: Design) -> list[RandomTerm]:
        return design.formula.random_terms(design.x, design.n) if self.formula.bars else []

    def effects(self, design: Design) -> list[Effects]:
        terms = self._random_terms(design)
        return [Effects(term.grouping, term.levels, term.codes, tuple(term.effects)) for term in terms]

    def groupings(self) -> list[str]:
        formula = self.formula
        products = [*formula.terms, formula.offsets, *(term for bar in formula.bars for term in bar.effects)]
        others = {own for term in products for name in term for own in formula.variables[name].columns}
        columns = (formula.variables[name].columns[0] for bar in formula.bars for name in bar.grouping)
        return [name for name in dict.fromkeys(columns) if name not in {*others, *self.copies.values()}]

    def _spreads(self, design: Design) -> list[Parameter]:
        """The sds and correlations of the random effects."""
        effects = self.effects(design)
        spreads = [parameter for own in effects for parameter in own.parameters(np.ones(len(own.names)))]
        names = [parameter.name for parameter in spreads]
        if again := [name for k, name in enumerate(names) if name in names[:k]]:
            raise ModelError(f"Two bars of the formula would each give {quoted(again)}. Write (0 + x | g) for a slope.")
        free_scatter = self.returns_mean and design.yerr is None and "sigma" not in self.fixed
        one_outcome = self.family == "ordinal" or (self.family == "binomial" and self.trials in (None, 1))
        if free_scatter or one_outcome or (self.family == "log-normal" and "sigma" not in self.fixed):
            check_told_from_noise(effects, design)
        return spreads

    def _spread_starts(self, design: Design, values: Floats) -> dict[str, Floats]:
        """Each effect starts out moving the predictor by a good part of its likely range."""
        reach = np.full(len(values), 0.5)
        if self.link == "identity":
            reach = np.where(values.std(axis=1) > 0, values.std(axis=1) / 2, reach)
        elif self.link in ("inverse", "sqrt"):
            reach = LINKS[self.link].of(np.abs(values).mean(axis=1)) / 10
        return {
            name: reach / (np.sqrt(np.mean(column**2)) or 1.0)
            for own, term in zip(self.effects(design), self._random_terms(design), strict=True)
            for name, column in zip(own.sds, term.columns.T, strict=True)
        }

    def has_one_scale(self, design: Design) -> bool:
        return super().has_one_scale(design) and not self.formula.bars

    def extras(self, design: Design) -> list[Parameter]:
        """The family's own parameters."""
        if self.family == "ordinal":
            return [_parameter(name, k) for k, name in enumerate(_cut_names(design))]
        return [] if design.known_noise else [_parameter(name, 1.0, 0.0) for name in FAMILIES[self.family].extras]

    def basis(self, design: Design) -> Basis | None:
        """None where columns are aliased, so that the solver finds which coefficients that leaves unidentified."""
        if self.copies or not (plain := self._plain_basis(design)).free:
            return None
        basis = Standardised.of(plain, design.x, design.n, only_far=True)
        return basis if basis.has_full_rank(design) else None

    def _plain_basis(self, design: Design) -> Basis:
        matrix = design.formula
        free = [k for k, name in enumerate(matrix.labels) if name not in self.fixed]
        fixed = {k: float(self.fixed[name]) for k, name in enumerate(matrix.labels) if name in self.fixed}
        # An offset is a column whose weight is fixed at 1.
        fixed |= {len(matrix.labels): 1.0} if self.formula.offsets else {}
        is_mean = self.link == "identity" and self.family in ("normal", "student")
        return Basis(matrix.terms, free, fixed, matrix.has_intercept and free[:1] == [0], is_mean)

    @quietly
    def starts(self, design: Design, y: Response) -> dict[str, Floats]:
        rows: Ints = np.arange(0, design.n, -(-design.n // START_ROWS))
        matrix, link, values = design.formula, LINKS[self.link], y.values[:, rows]
        if self.family == "ordinal":
            cuts = start_cuts(link, values - first_code(matrix.categories), len(matrix.categories))
            return dict(zip(_cut_names(design), cuts.T, strict=True)) | self._spread_starts(design, values)
        if y.upper is not None:
            values = (values + y.upper[:, rows]) / 2
        some = design.take(rows)
        basis = Standardised.of(self._plain_basis(design), some.x, some.n)
        names, free = matrix.labels, basis.free
        columns = basis.columns(some.x, some.n).T if free else np.zeros((some.n, 0))
        offset = np.broadcast_to(basis.offset(some.x, some.n), some.n)
        weights, extras = start_values(FAMILIES[self.family], link, columns, offset, values, self._trials(some))
        weights = weights @ basis.transform() if free else weights
        return (
            {names[k]: own for k, own in zip(free, weights.T, strict=True)}
            | extras
            | self._spread_starts(design, values)
        )

    # The likelihood.

    def inputs(self, design: Design, basis: Basis | None, baseline: Any) -> Any:
        """``columns``, N x D; an ``offset`` and ``trials`` where there are any; and the codes that ``by`` needs."""
        if basis:
            columns, offset = basis.columns(design.x, design.n), baseline if basis.held or np.any(baseline) else None
        else:
            columns = np.reshape(design.formula.terms(design.x, design.n), (-1, design.n))
            count = len(design.formula.labels)
            columns, offset = columns[:count], columns[count] if self.formula.offsets else None
        return {
            "columns": np.ascontiguousarray(columns.T),
            "offset": None if offset is None else np.full(design.n, offset),
            "trials": self._trials(design),
            "codes": {name: columns_of(design.x)[name] for name in self.copies.values()},
            "random": [(term.codes, term.columns) for term in self._random_terms(design)],
        }

    def predictor(self, design: Design, inputs: Mapping[str, Any], values: Mapping[str, Array]) -> Array:
        """N values of the linear predictor, from the basis's ``weights`` or else from the coefficients by name."""
        columns, labels = inputs["columns"], design.formula.labels
        if WEIGHTS in values:
            eta = columns @ values[WEIGHTS] if columns.shape[1] > 1 else columns[:, 0] * values[WEIGHTS][0]
        elif not labels:
            eta = jnp.zeros(len(columns))
        else:
            weights = jnp.stack(jnp.broadcast_arrays(*(values[name] for name in labels)), axis=-1)
            eta = columns @ weights if weights.ndim == 1 else (columns * weights).sum(axis=-1)
        return eta if inputs["offset"] is None else eta + inputs["offset"]

    def distribution(self, design: Design, eta: Array, values: Mapping[str, Array]) -> dist.Distribution:
        """From a linear predictor of any shape to the response. ``values`` has the family's extras and ``trials``."""
        link, build = LINKS[self.link], FAMILIES[self.family].distribution
        if build:
            return build(link, eta, values)
        assert link.log_tails is not None
        cuts = jnp.stack(jnp.broadcast_arrays(*(values[name] for name in _cut_names(design))), axis=-1)
        return Ordinal(eta, cuts, link.log_tails, first_code(design.formula.categories))

    def term(self, design: Design, parameters: Parameters, basis: Basis | None = None, baseline: Any = 0.0) -> Term:
        starts = {parameter.name: parameter.start for parameter in parameters.layout.parameters}
        if basis:
            starts = {WEIGHTS: np.zeros(len(basis.free))} | dict(
                itertools.islice(starts.items(), len(basis.free), None)
            )
        given, effects = (self.inputs(design, basis, baseline), parameters.fixed), self.effects(design)
        starts |= latent_start(effects)

        def observe(inputs: Any, values: dict[str, Array]) -> Any:
            values = at_codes(values, self.copies, design, inputs["codes"])
            eta = self.predictor(design, inputs, values)
            for deviations, (codes, columns) in zip(by_level(effects, values), inputs["random"], strict=True):
                eta += sum(deviations[:, k][codes] * columns[:, k] for k in range(columns.shape[1]))
            if self.returns_mean:
                return LINKS[self.link].inverse(eta), 1.0 if design.known_noise else values["sigma"]
            return self.distribution(design, eta, values | {"trials": inputs["trials"]})

        if not self.returns_mean:
            term = distribution_term(observe, starts, given, design, True)
        else:
            least_squares = self.is_least_squares(design)
            term = curve_term(observe, starts, given, design, least_squares, least_squares and "sigma" in starts)
        return marginal(term, effects, starts, parameters.fixed) if effects else term

    def response_like(self, design: Design) -> None:
        return None

    def formula_terms(self, design: Design) -> dict[str, list[str]]:
        """For each term of the formula, the coefficients that a test of it sets to 0.

        Those are its own, and those of every interaction that contains it. Its own alone would test its effect at the
        others' first levels, or at 0, which changes with the coding. Together they ask whether it matters at all.
        """
        blocks = design.formula.blocks
        return {
            ":".join(term): [label for block in blocks if set(term) <= set(block.term) for label in block.labels]
            for term in dict.fromkeys(block.term for block in blocks if block.term)
        }

    def _title(self) -> str:
        options = [self.formula.text, *[self.family] * (self.family != "normal")]
        link = [f"link={self.link!r}"] * (self.link != FAMILIES[self.family].links[0])
        trials = [f"trials={self.trials!r}"] * (self.trials is not None)
        return f"Regression({', '.join([*map(repr, options), *link, *trials])})"


def _parameter(name: str, start: float, low: float = -np.inf) -> Parameter:
    return Parameter(name, np.array(float(start)), np.array(low), np.array(np.inf))


def _cut_names(design: Design) -> list[str]:
    return [f"cut[{below}|{above}]" for below, above in itertools.pairwise(design.formula.categories)]
