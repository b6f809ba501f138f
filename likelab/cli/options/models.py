"""The options that say what the model is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import likelab as lk
from likelab.cli import values
from likelab.cli.expression import names_in, parse_curve, parse_quantity
from likelab.cli.model_files import load_models
from likelab.cli.options.data import Dataset, Named
from likelab.cli.options.regressions import Categories, Family, Link, Regressions, Trials
from likelab.models.errors import ModelError
from likelab.models.limits import MAX_DEGREE, MAX_PARAMETERS, whole_number

if TYPE_CHECKING:
    from likelab.models.kinds.base import BaseModel

Start = Annotated[list[str] | None, Option(metavar="a=5,k=0.5", help="Where the curve's parameters start.")]
Bounds = Annotated[list[str] | None, Option(metavar="a=0:9,k=0:", help="Bounds on the curve's parameters.")]
Fix = Annotated[list[str] | None, Option(metavar="c=0", help="Parameters to hold at a value.")]
NoIntercept = Annotated[bool, Option("--no-intercept", help="Leave out the weight w0.")]
By = Annotated[list[str] | None, Option(metavar="COLUMN:a,b", help="A copy of those parameters for each label.")]
Random = Annotated[list[str] | None, Option(metavar="COLUMN:a,b", help="Those parameters vary among the labels.")]


@dataclass(frozen=True)
class ModelOptions:
    """One model. Without any of these it is Gaussian, a line, or linear in several predictors."""

    degree: Annotated[int | None, Option(metavar="K", help="A polynomial in x. The default is a line.")] = None
    curve: Annotated[str | None, Option(metavar="FORMULA", help='A curve, such as "a*exp(-k*x) + c".')] = None
    formula: Annotated[str | None, Option(metavar="Y~TERMS", help='A regression, such as "y ~ a * b".')] = None
    model: Annotated[str | None, Option(metavar="FILE.py:NAME", help="Your own model. The file is run.")] = None
    family: Family = None
    link: Link = None
    trials: Trials = None
    categories: Categories = None
    by: By = None
    random: Random = None
    ar1: Annotated[bool, Option("--ar1", help="The curve's noise is autoregressive along x.")] = False
    start: Start = None
    bounds: Bounds = None
    fix: Fix = None
    derive: Annotated[list[str] | None, Option(metavar="NAME=FORMULA", help='Such as "half=log(2)/k".')] = None
    no_intercept: NoIntercept = False

    def __post_init__(self) -> None:
        kinds = [f"--{name}" for name in ("degree", "curve", "formula", "model") if getattr(self, name) is not None]
        if len(kinds) > 1:
            raise ModelError(f"{' and '.join(kinds)} each name a model. Give one of them.")
        if self.no_intercept and kinds and self.degree is None:
            raise ModelError(f"--no-intercept applies to polynomials and linear models, not to {kinds[0]}.")
        if self.degree is not None:
            whole_number("--degree", self.degree, int(self.no_intercept), MAX_DEGREE)
        if self.ar1 and (self.formula is not None or self.by or self.random):
            raise ModelError(
                "--ar1 is for one series about a curve or a polynomial, with no --formula, --by or --random."
            )
        self._curves()
        self._regressions()

    def _curves(self) -> "Curves":
        return Curves(
            [] if self.curve is None else [self.curve], self.start, self.bounds, self.fix, self.by, self.random
        )

    def _regressions(self) -> Regressions:
        formulas = [] if self.formula is None else [self.formula]
        return Regressions(formulas, self.family, self.link, self.trials, self.categories)

    def named(self, response: bool = True) -> Named:
        """The columns that the model reads. A simulation has no `response`."""
        return _named(self._regressions(), self._curves(), response, self.formula is None)

    @property
    def files(self) -> list[str]:
        return [] if self.model is None else [self.model]

    def build(self, dataset: Dataset, x_option: str = "--x") -> "BaseModel":
        curves, predictors = self._curves(), dataset.predictors
        rho = curves.fixed.pop("rho", None) if self.ar1 else None
        if self.curve is not None:
            model = curves.build(self.curve, predictors, x_option)
        elif self.formula is not None:
            if predictors and x_option == "--x":
                raise ModelError("--formula names its own predictors, so it goes with no --x.")
            model = curves.finished(self._regressions().build()[0], curves.fixed)
        elif self.model is not None:
            model, *others = load_models(self.model).values()
            if others:
                raise ModelError(f"--model {self.model} holds several models. Name one, or use `likelab select`.")
            model = curves.finished(model, curves.fixed)
        else:
            model = curves.finished(_built_in(self.degree, predictors, not self.no_intercept, x_option), curves.fixed)
        if self.ar1:
            from likelab.cli.options.serial import with_serial_noise

            model = with_serial_noise(model, dataset, rho).derive(**model.quantities)
        formulas = values.by_name("--derive", self.derive, lambda option, text: text)
        taken = [*curves.start, *curves.fixed, *predictors, *formulas]
        return model.derive(**{name: parse_quantity(text, taken) for name, text in formulas.items()})


@dataclass(frozen=True)
class CandidateOptions:
    """Several models of the same data."""

    degrees: Annotated[list[str] | None, Option(metavar="1-8", help="Polynomials, as a range or a list.")] = None
    curve: Annotated[list[str] | None, Option(metavar="FORMULA", help="A curve. Repeat it for several.")] = None
    model: Annotated[
        list[str] | None, Option(metavar="FILE.py:NAME", help="Your own model, or a list or dict of them.")
    ] = None
    formula: Annotated[list[str] | None, Option(metavar="Y~TERMS", help="A regression. Repeat it for several.")] = None
    family: Family = None
    link: Link = None
    trials: Trials = None
    categories: Categories = None
    by: By = None
    random: Random = None
    start: Start = None
    bounds: Bounds = None
    fix: Fix = None
    no_intercept: NoIntercept = False

    def __post_init__(self) -> None:
        if not (self.degrees or self.curve or self.model or self.formula):
            raise ModelError("Name the models to choose among, with --degrees 1-8, --curve, --formula or --model.")
        if self.no_intercept and not self.degrees:
            raise ModelError("--no-intercept applies to --degrees, which is not given.")
        self.degree_list()
        self._curves()
        self._regressions()

    def _curves(self) -> "Curves":
        return Curves(self.curve or [], self.start, self.bounds, self.fix, self.by, self.random)

    def _regressions(self) -> Regressions:
        return Regressions(self.formula or [], self.family, self.link, self.trials, self.categories)

    def named(self) -> Named:
        return _named(self._regressions(), self._curves(), True, bool(self.degrees or self.curve or self.model))

    def degree_list(self) -> list[int]:
        return values.counts("--degrees", self.degrees, int(self.no_intercept), MAX_DEGREE)

    def build(self, dataset: Dataset) -> dict[str, "BaseModel"]:
        """The models by name: polynomials, then curves, then regressions, then the user's own."""
        curves, intercept, predictors = self._curves(), not self.no_intercept, dataset.predictors
        if predictors and not (self.degrees or self.curve or self.model):
            raise ModelError("--formula names its own predictors, so it goes with no --x.")
        # What a formula uses is fixed in that curve alone; the rest, such as sigma, in every model.
        common = curves.fixed_outside_formulas
        polynomials = [
            curves.finished(_built_in(degree, predictors, intercept, "--x"), common) for degree in self.degree_list()
        ]
        named = [(repr(model), model) for model in polynomials]
        named += [(formula, curves.build(formula, predictors, "--x")) for formula in self.curve or ()]
        named += [(model.formula.text, curves.finished(model, common)) for model in self._regressions().build()]
        for reference in self.model or ():
            named += [(name, curves.finished(model, common)) for name, model in load_models(reference).items()]
        names = [name for name, _ in named]
        if len(set(names)) < len(names):
            raise ModelError(f"Two of the models are {max(names, key=names.count)!r}. Give each once.")
        return dict(named)


def _named(regressions: Regressions, curves: "Curves", response: bool, others: bool) -> Named:
    """`others` says whether any model takes its response from --y."""
    kinds = regressions.columns(response) | {column: "labels" for column, _ in (*curves.by, *curves.random)}
    return Named(kinds, response and (others or not regressions.name_their_response))


def column_and_names(option: str, text: str) -> tuple[str, list[str]]:
    column, _, names = text.rpartition(":")
    if not (column.strip() and names.strip()):
        raise ModelError(f"{option} takes a column and then parameters, as in state:vmax,k, not {text!r}.")
    return column.strip(), values.items([names])


class Curves:
    """Formulas that share the options on parameters. Each takes the starts, bounds and fixed values that it uses."""

    def __init__(self, formulas: Sequence[str], start: Start, bounds: Bounds, fix: Fix, by: By, random: Random) -> None:
        self.random = [column_and_names("--random", text) for text in random or ()]
        self.by = [column_and_names("--by", text) for text in by or ()]
        self.start = values.by_name("--start", start, values.number)
        self.bounds = values.by_name("--bounds", bounds, values.bounds)
        self.fixed = values.by_name("--fix", fix, values.number_or_list)
        if not formulas and (self.start or self.bounds):
            option = "--start" if self.start else "--bounds"
            raise ModelError(f"{option} applies to --curve. A built-in model needs none, and --model brings its own.")
        whole_number("The number of parameters", len(self.start), 0, MAX_PARAMETERS)
        used = {name for formula in formulas for name in names_in(formula, [*self.start, *self.fixed])}
        if unused := [name for name in self.start if name not in used]:
            raise ModelError(f"--start gives {unused[0]!r}, which no curve uses. Remove it or check the formula.")
        self.fixed_outside_formulas = {name: value for name, value in self.fixed.items() if name not in used}
        self._in_formulas = used

    def build(self, formula: str, predictors: Sequence[str], x_option: str) -> "BaseModel":
        if not predictors:
            raise ModelError(f"--curve needs a predictor. Give {x_option}.")
        given = self.start | self.fixed
        own = [name for name in given if name in names_in(formula, list(given))]
        function = parse_curve(formula, own, predictors)
        others = self._in_formulas.intersection(given).difference(own)
        model = lk.Curve(function, {name: given[name] for name in own}, bounds=_without(self.bounds, others))
        return self.finished(model, _without(self.fixed, others))

    def finished(self, model: "BaseModel", fixed: Mapping[str, Any]) -> "BaseModel":
        """Copies and effects come first, so that their own parameters can be fixed."""
        for column, names in self.by:
            model = model.by(column, *names)
        for column, names in self.random:
            model = model.random(column, *names)
        return model.fix(**fixed)


def _without(named: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in named.items() if name not in names}


def _built_in(degree: int | None, predictors: Sequence[str], intercept: bool, x_option: str) -> "BaseModel":
    if len(predictors) > 1:
        if degree not in (None, 1):
            raise ModelError(f"A polynomial of degree {degree} takes one --x. With several, the model is linear.")
        return lk.Linear(intercept)
    if not predictors and (degree or not intercept):
        raise ModelError(f"A polynomial needs a predictor. Give {x_option}.")
    if not predictors and degree is None:
        return lk.Gaussian()
    return lk.Polynomial(1 if degree is None else degree, intercept)
