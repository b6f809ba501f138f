"""The options of a regression, and the columns that its formula reads."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import likelab as lk
from likelab.cli import values
from likelab.models.errors import ModelError

if TYPE_CHECKING:
    from likelab.models.kinds.regression import Regression

_FAMILIES = "normal, student, binomial, poisson, negative-binomial, gamma, beta, weibull, log-normal or ordinal"

Family = Annotated[str | None, Option(metavar="NAME", help=f"The formula's family: {_FAMILIES}.")]
Link = Annotated[str | None, Option(metavar="NAME", help="Such as log or probit, in place of the family's own.")]
Trials = Annotated[str | None, Option(metavar="COLUMN", help="A binomial's numbers of trials, or one for all rows.")]
Categories = Annotated[list[str] | None, Option(metavar="low,high", help="The response's labels, in order.")]


@dataclass(frozen=True)
class Regressions:
    """Formulas that share one family."""

    formulas: Sequence[str]
    family: Family
    link: Link
    trials: Trials
    categories: Categories

    def __post_init__(self) -> None:
        given = [name for name, value in vars(self).items() if name != "formulas" and value is not None]
        if given and not self.formulas:
            raise ModelError(f'--{given[0]} applies to a --formula, such as "y ~ dose + group".')

    def build(self) -> list["Regression"]:
        trials = int(self.trials) if self.trials and self.trials.isdecimal() else self.trials
        family = "normal" if self.family is None else self.family
        return [
            lk.Regression(formula, family, self.link, trials, categories=self._categories())
            for formula in self.formulas
        ]

    def _categories(self) -> Any:
        """They are numbers if all can be, as the response's own labels then are."""
        labels = values.items(self.categories) or None
        with contextlib.suppress(ValueError):
            return labels and [int(value) if (value := float(label)).is_integer() else value for label in labels]
        return labels

    @property
    def name_their_response(self) -> bool:
        return all(model.formula.response for model in self.build())

    def columns(self, response: bool) -> dict[str, str]:
        """How each column is read, as in `Named`. Labels win, as they keep numbers too."""
        either: list[str] = []
        labels: list[str] = []
        numbers: list[str] = []
        for model in self.build():
            formula = model.formula
            groupings = {name for bar in formula.bars for name in bar.grouping}
            for variable in formula.variables.values():
                (labels if variable.coding or variable.name in groupings else either).extend(variable.columns)
            if response and (left := formula.response):
                is_categorical = model.family == "ordinal" or bool(model.categories)
                plain = left.is_column and model.family != "binomial"
                (labels if is_categorical else numbers if plain else either).extend(left.columns)
            numbers += [model.trials] if isinstance(model.trials, str) else []
        return dict.fromkeys(numbers, "numbers") | dict.fromkeys(either, "either") | dict.fromkeys(labels, "labels")
