"""The commands. Each checks its options first, so that a mistake is refused before JAX is loaded."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import likelab as lk
from likelab.cli import values
from likelab.cli.destinations import check_folder, check_report, full_path
from likelab.cli.model_files import faults_of, model_path
from likelab.cli.options.data import DataOptions, Dataset, FileOptions, read_dataset
from likelab.cli.options.design import DesignOptions
from likelab.cli.options.hypotheses import read_nulls, tested
from likelab.cli.options.models import CandidateOptions, ModelOptions
from likelab.cli.wiring import Outcome, say
from likelab.models.errors import FitWarning, ModelError
from likelab.models.limits import MAX_DRAWS, MAX_REPLICATES, confidence, one_of, whole_number

if TYPE_CHECKING:
    from likelab.inference.results import Fit

LEVEL = 0.95
MAX_SEED = 2**32 - 1
MAX_STUDY_VALUES = 10**12
_INTERVALS = "auto, exact, rstar, calibrated, profile, wald, sandwich, cluster or bootstrap"

Method = Annotated[str, Option(metavar="ROUTE", help="How to fit: auto, analytic, autodiff, firth or reml.")]
Level = Annotated[float, Option(metavar="P", help="The confidence level.")]
Seed = Annotated[int, Option(metavar="N", min=0, max=MAX_SEED, help="The same seed gives the same result.")]
Json = Annotated[bool, Option("--json", help="Print strict JSON, and nothing else, on standard output.")]


def fit(
    data: DataOptions,
    model: ModelOptions,
    form: FileOptions,
    method: Method = "auto",
    intervals: Annotated[
        list[str] | None, Option(metavar="METHODS", help=f"{_INTERVALS}; or none. The default is exact, if it exists.")
    ] = None,
    level: Annotated[float | None, Option(metavar="P", help=f"The confidence level.  [default: {LEVEL}]")] = None,
    test: Annotated[
        list[str] | None, Option(metavar="NULL", help="Test values, as k=0.05; each of a formula's terms; or shared:k.")
    ] = None,
    each: Annotated[str | None, Option(metavar="COLUMN", help="Fit the rows of each label on their own.")] = None,
    replicates: Annotated[str | None, Option(metavar="N", help="How many refits a bootstrap makes.")] = None,
    seed: Seed = 0,
    json: Json = False,
    format: Annotated[str, Option(metavar="KIND", help="text; or a table for a paper: markdown or latex.")] = "text",
) -> Outcome:
    """Fit a model, and print its estimates, errors and intervals.

    \b
    likelab fit decay.csv --x t --y signal --curve "a*exp(-k*x) + c" --start a=5,k=0.5,c=1
    likelab fit claims.csv --formula "claims ~ district + offset(log(holders))" --family poisson
    """
    methods = _interval_methods(intervals)
    if "none" in methods and (level is not None or model.derive):
        raise ModelError("--intervals none goes with no --level and no --derive.")
    one_of("--format", format, ("text", "markdown", "latex"))
    if (for_paper := format != "text") and (json or "none" in methods):
        raise ModelError(f"--format {format} is a table of intervals, and goes with no --json and no --intervals none.")
    if (nulls := read_nulls(test, model)) and for_paper:
        raise ModelError(f"--format {format} is a table of intervals, and goes with no --test.")
    if "bootstrap" not in methods and replicates is not None:
        raise ModelError("--replicates applies only to --intervals bootstrap.")
    settings: dict[str, Any] = {"level": confidence(LEVEL if level is None else level), "seed": seed}
    if replicates is not None:
        settings["replicates"] = values.count("--replicates", replicates, 2, MAX_DRAWS)
    if each is not None:
        if nulls or for_paper or model.ar1:
            raise ModelError("--each goes with no --test, --format or --ar1.")
        methods = [name for name in methods or ["auto"] * (level is not None) if name != "none"]
        with faults_of(model.files):
            return _fit_each(data, model, form, each, method, methods, settings, json)

    with faults_of(model.files):
        dataset = read_dataset(data, form, model.named())
        result = _fitted(model, dataset, method, json or for_paper)
        # Exact intervals are a formula; the others take seconds to compile.
        exact = result.problem.linear and result.status == "ok"
        # A derived quantity is shown only among the intervals, so having one asks for them.
        if not methods and (exact or for_paper or level is not None or result.model.quantities):
            methods = ["auto"]
        tables = {name: lk.intervals(result, method=name, **settings) for name in methods if name != "none"}
        tests = tested(result, nulls, lambda smaller: _fitted(smaller, dataset, method, True), seed)

        from likelab.cli import printing
        from likelab.comparisons.paper import typeset

        if json:
            text = printing.fit_json(result, tables, tests, settings["level"], dataset.notes)
        elif for_paper:
            text = "\n\n".join(typeset(result, table, settings["level"], format) for table in tables.values())
        else:
            text = printing.fit_text(result, tables, tests, settings["level"], hint=not methods)
    return Outcome(text, result.status == "ok")


def _fit_each(
    data: DataOptions,
    model: ModelOptions,
    form: FileOptions,
    column: str,
    method: str,
    intervals: list[str],
    settings: dict[str, Any],
    json: bool,
) -> Outcome:
    named = model.named()
    dataset = read_dataset(data, form, named._replace(kinds={**named.kinds, column: "labels"}))
    # The result gives each status, and the library's warning advises a Python call.
    warnings.filterwarnings("ignore", "Not every fit is ok", FitWarning)
    fits = lk.fit_many(model.build(dataset), by=column, method=method, **dataset.arguments)
    tables = {name: lk.intervals(fits, method=name, **settings) for name in intervals}

    from likelab.cli import printing

    level = settings["level"]
    text = printing.fits_json(fits, tables, level, dataset.notes) if json else printing.fits_text(fits, tables, level)
    return Outcome(text, bool((fits.status == "ok").all()))


def _interval_methods(intervals: list[str] | None) -> list[str]:
    methods = list(dict.fromkeys(values.items(intervals)))
    if "none" in methods and len(methods) > 1:
        raise ModelError("--intervals none goes with no other method.")
    return methods


def _fitted(model: ModelOptions, dataset: Dataset, method: str, warn: bool) -> "Fit":
    built = model.build(dataset)
    if not warn:
        # The printed result gives the status and its reason.
        warnings.filterwarnings("ignore", "The fit is ", FitWarning)
    return lk.fit(built, **dataset.arguments, method=method)


def compare(
    data: DataOptions,
    model: ModelOptions,
    form: FileOptions,
    out: Annotated[str | None, Option(metavar="FILE", help="Save the report, as .html or .json.")] = None,
    method: Method = "auto",
    routes: Annotated[
        list[str] | None,
        Option(metavar="LIST", help="Some of analytic, autodiff, hessian, numerical, profile, simulation, posterior."),
    ] = None,
    prior: Annotated[list[str] | None, Option(metavar="NAME=LAW", help='Such as "w1=Normal(0,10)".')] = None,
    level: Level = LEVEL,
    seed: Seed = 0,
    json: Json = False,
) -> Outcome:
    """Fit by every route, check that they agree, and give a verdict.

    \b
    likelab compare times.csv --x year --y seconds --degree 1 --out report.html
    """
    confidence(level)
    chosen = values.items(routes) or None
    if prior and chosen and "posterior" not in chosen:
        raise ModelError("--prior serves only the posterior, which --routes leaves out.")
    if out is not None:
        check_report(out, [data.file, *filter(None, [data.ycov]), *map(model_path, model.files)])

    with faults_of(model.files):
        dataset = read_dataset(data, form, model.named())
        priors = values.by_name("--prior", prior, values.distribution) or None
        report = lk.compare(_fitted(model, dataset, method, json), routes=chosen, priors=priors, level=level, seed=seed)
        report.notes.extend(note for note in dataset.notes if note not in report.notes)
        if out is not None:
            report.save(full_path(out))
            say(f"Saved the report as {out}.")
        return Outcome(report.to_json() if json else str(report), report.passed)


def select(data: DataOptions, candidates: CandidateOptions, form: FileOptions, json: Json = False) -> Outcome:
    """Rank models by AIC, AICc, BIC and leave-one-out prediction.

    \b
    likelab select points.csv --x x --y t --degrees 1-8
    """
    with faults_of(candidates.model or []):
        dataset = read_dataset(data, form, candidates.named())
        models = candidates.build(dataset)
        table = lk.select(models, **dataset.arguments)

    from likelab.cli import printing

    frame, counts = dataset.arguments["data"], dataset.arguments.get("counts")
    rows = len(frame) if counts is None else int(frame[counts].sum())
    if json:
        text = printing.selection_json(table, candidates.degree_list(), rows, dataset.notes)
    else:
        text = printing.selection_text(table, rows)
    # A candidate that failed is not ranked, and might have been the best.
    return Outcome(text, bool((table["status"] == "ok").all()))


def study(
    truth: Annotated[list[str], Option(metavar="w0=0,sigma=1", help="The true value of every parameter.")],
    design: DesignOptions,
    model: ModelOptions,
    form: FileOptions,
    replicates: Annotated[str, Option(metavar="N", help="How many data sets to draw and fit.")] = "10000",
    intervals: Annotated[
        list[str] | None, Option(metavar="METHODS", help=f"{_INTERVALS}; or none.  [default: wald,auto]")
    ] = None,
    method: Method = "auto",
    level: Level = LEVEL,
    seed: Seed = 0,
    json: Json = False,
) -> Outcome:
    """Simulate and refit, to measure bias, spread and coverage.

    \b
    likelab study --degree 3 --truth w0=0,w1=1,w2=-1,w3=5,sigma=17.3 --n 80 --range -5,5
    """
    if model.ar1:
        raise ModelError("--ar1 starts from a fit to data. To study a series, write it with lk.AR1 in a --model.")
    methods = _interval_methods(intervals) or ["wald", "auto"]
    settings: dict[str, Any] = {
        "truth": values.by_name("--truth", truth, values.number_or_list),
        "replicates": values.count("--replicates", replicates, 2, MAX_REPLICATES),
        "intervals": [] if methods == ["none"] else methods,
        "level": confidence(level),
    }
    whole_number("--n times --replicates", sum(design.sizes()) * settings["replicates"], 0, MAX_STUDY_VALUES)

    with faults_of(model.files):
        dataset = design.read(form, model.named(response=False), by_name=model.formula is not None)
        built = model.build(dataset, "--x" if design.design else "--range")
        sizes = design.sizes() or [len(dataset.arguments["data"])]
        whole_number("The rows times --replicates", sum(sizes) * settings["replicates"], 1, MAX_STUDY_VALUES)

        from likelab.cli import printing

        result = lk.study(built, method=method, seed=seed, **dataset.arguments, **settings)
        return Outcome(printing.study_json(result, sizes, settings["replicates"]) if json else str(result))


def reproduce(
    out_dir: Annotated[Path, Argument(metavar="OUT_DIR", help="The folder for the figures and index.html.")],
    seed: Seed = 0,
    json: Json = False,
) -> Outcome:
    """Redraw the textbook's figures, and test each of its claims."""
    folder = full_path(out_dir)
    folder.mkdir(parents=True, exist_ok=True)
    check_folder(folder, out_dir)

    from likelab.cli import printing
    from likelab.comparisons import textbook

    claims = textbook.reproduce(folder, seed=seed)
    say(f"Saved the figures and claims as {out_dir / 'index.html'}.")
    return Outcome(printing.claims_json(claims) if json else printing.claims_text(claims), bool(claims["passed"].all()))
