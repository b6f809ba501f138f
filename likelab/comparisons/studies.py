"""Simulation studies: draw many data sets, fit each, and measure bias, spread and coverage."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd

from likelab.comparisons.arguments import listed
from likelab.comparisons.tally import Analysis, Batch, Tally
from likelab.inference.confidence.hypotheses.likelihood_ratio import read_null
from likelab.inference.confidence.methods import check_method
from likelab.inference.display import Summary, counted
from likelab.inference.estimation import route_for
from likelab.inference.fitted import with_quantities
from likelab.inference.fitting import problem_to_simulate, true_point
from likelab.inference.integration.refinement import refined_source
from likelab.inference.resampling.replicates import Source, refits
from likelab.inference.results import status_column
from likelab.models.arrays import Floats
from likelab.models.data import Data, censored_at, read_data
from likelab.models.errors import DataError, ModelError
from likelab.models.kinds.base import BaseModel
from likelab.models.kinds.joint import Subject
from likelab.models.limits import MAX_REPLICATES, MAX_SIMULATED_ROWS, MAX_VALUES, confidence, whole_number
from likelab.models.parameters import finite_array
from likelab.models.problem import Problem

# Beyond this many replicates, only each one's estimates and status are kept.
MOST_DETAILED = 1_000_000
OWN = "likelab"


@dataclass(frozen=True, eq=False)
class Run:
    """The replicates of one design."""

    n: int
    tally: Tally
    kept: Batch

    def frames(self) -> Iterator[pd.DataFrame]:
        """A tidy frame for each estimator. A rival has no rows for a name that it never estimates."""
        kept, (rows, count) = self.kept, self.kept.estimates.shape
        keys = {
            "replicate": np.tile(np.arange(count), rows),
            "name": np.repeat(self.tally.names, count),
            "truth": np.repeat(self.tally.analysis.truth, count),
        }

        def frame(estimator: str, values: Floats, **more: Any) -> pd.DataFrame:
            return pd.DataFrame({"n": self.n, "estimator": estimator, **keys, "estimate": values.ravel(), **more})

        details = {"stderr": kept.stderrs} | {f"covered_{method}": hits for method, hits in kept.covered.items()}
        details |= {"rejected": kept.rejected} if kept.rejected.size else {}
        columns = {name: values.ravel() for name, values in details.items() if kept.stderrs.size}
        yield frame(OWN, kept.estimates, status=np.tile(status_column(kept.status), rows), **columns)
        for rival, values in kept.rivals.items():
            given = np.isfinite(values)
            status = np.where(given.ravel(), "ok", "not-converged")
            yield frame(rival, values, status=status)[np.repeat(given.any(axis=1), count)]


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The result of ``study``. A sweep adds the level ``n`` to each table's index, and rivals add ``estimator``."""

    model: BaseModel
    level: float
    seed: int
    runs: list[Run]
    swept: bool

    def _joined(self, part: Callable[[Run], Any]) -> Any:
        return pd.concat({run.n: part(run) for run in self.runs}, names=["n"]) if self.swept else part(self.runs[0])

    @functools.cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each parameter and quantity. The model's own estimator is called "likelab" beside rivals.

        Moments are over the ``n_used`` replicates that had a maximum. Coverage is over all of them.
        """

        def of(run: Run) -> pd.DataFrame:
            rivals = {name: run.tally.rival_summary(name) for name in run.tally.rivals}
            return (
                pd.concat({OWN: run.tally.summary()} | rivals, names=["estimator"]) if rivals else run.tally.summary()
            )

        return self._joined(of)

    @functools.cached_property
    def estimates(self) -> pd.DataFrame:
        """The model's own estimates, a row a replicate, failures included."""
        return self._joined(
            lambda run: pd.DataFrame(run.kept.estimates.T, columns=run.tally.names, copy=False).rename_axis("replicate")
        )

    @functools.cached_property
    def status(self) -> pd.Series:
        return self._joined(lambda run: status_column(run.kept.status).rename_axis("replicate"))

    def to_frame(self) -> pd.DataFrame:
        """A tidy frame: a row for each size, estimator, replicate and name, with its estimate and what covered."""
        return pd.concat([frame for run in self.runs for frame in run.frames()], ignore_index=True)

    def _shown(self) -> Summary:
        table, replicates = self.summary, self.runs[0].tally.count
        shown = [name for name in table if not name.endswith("_mcse") or name == "bias_mcse"]
        sizes = ", ".join(f"{run.n:,}" for run in self.runs)
        notes = [f"status: {counted(self.status)}"]
        if errors := [name for name in table if name.startswith("coverage") and name.endswith("_mcse")]:
            notes.append(
                f"coverage is of {100 * self.level:g}% intervals, with failures as misses, and has a Monte Carlo error "
                f"of at most {table[errors].max().max():.2g}; .summary has every figure's error"
            )
        return Summary(
            f"Study of {self.model!r}: {replicates:,} replicates at N = {sizes}, seed {self.seed}",
            [table[shown], *notes],
        )

    def __repr__(self) -> str:
        return self._shown().text()

    def _repr_html_(self) -> str:
        return self._shown().html()


def study(
    model: Subject,
    *,
    truth: Mapping[str, Any],
    n: int | Sequence[int] | None = None,
    censor_at: Any = None,
    replicates: int = 10_000,
    intervals: Sequence[str] = ("wald", "auto"),
    tests: Mapping[str, Any] | None = None,
    priors: Mapping[str, Any] | None = None,
    level: float = 0.95,
    method: str = "auto",
    generate: Callable[..., Any] | None = None,
    estimators: Mapping[str, Callable[..., Any]] | None = None,
    executor: Any = None,
    seed: int = 0,
    **design: Unpack[Data],
) -> Study:
    """Simulate data at ``truth``, fit each data set from the model's own start, and summarise.

    Parameters
    ----------
    model
        Any that ``lk.fit`` takes. A bound one brings its design, and the censoring of its data.
    truth
        The true value of each free parameter, by name.
    n, **design
        The number of rows; or ``x``, with the other arguments of ``lk.fit`` that describe a design. A list for ``n``
        sweeps it, and those may then be functions of ``n``.
    censor_at
        A limit for all rows or for each, above which a draw is censored.
    replicates
        The number of data sets, for each size.
    intervals, level
        The methods of ``lk.intervals`` whose coverage is measured, and their confidence level. ``posterior`` is the
        central credible interval, which takes a run of the sampler for each replicate.
    priors
        For that interval, as in ``lk.posterior``.
    tests
        Null values by name. Each is tested on its own, as by ``lk.lr_test``, at ``1 - level``. The share of rejections
        is the size if the value is the truth, and otherwise the power.
    method
        How each replicate is fitted, as in ``lk.fit``.
    generate
        ``generate(rng, x)`` draws one y from another distribution. ``truth`` may then name only some parameters. With
        no ``x``, it gets the row numbers, so that ``len(x)`` is always the size.
    estimators
        Rivals, by name: each ``estimator(x, y)`` returns estimates by name, from the same draws. Give
        ``(estimate, lower, upper)`` for a name to have that interval scored.
    executor
        Any ``concurrent.futures`` executor, such as Dask's. The results are those of a local run.
    seed
        The same seed gives the same data sets, which are those of ``lk.simulate``.

    Returns
    -------
    Study
        ``.summary`` has the bias, spread and coverage of each parameter and quantity, with their Monte Carlo errors.

    Raises
    ------
    DataError
        If the design cannot be read, or ``generate`` returns something other than one data set.
    ModelError
        If ``truth`` is incomplete or impossible, the model cannot be simulated, or the study is past a limit.

    Examples
    --------
    >>> study = lk.study(lk.Gaussian(), truth={"mu": 0, "sigma": 1}, n=5)
    >>> print(round(study.summary.loc["sigma2", "bias"], 1))  # in theory, -1 / n
    -0.2
    """
    count, level = whole_number("replicates", replicates, 2, MAX_REPLICATES), confidence(level)
    named = [] if intervals is None else listed(intervals)
    for name in named:
        if name != "posterior":
            check_method(name)
    if priors is not None and "posterior" not in named:
        raise ModelError("priors were given, but intervals leaves out 'posterior', the only one that uses them.")
    methods, rivals = tuple(dict.fromkeys(named)), _rivals({} if estimators is None else estimators)
    if not (generate is None or _takes(generate, 2)):
        raise ModelError(f"generate must be a function, as in generate=lambda rng, x: y, not {generate!r}.")
    asked: Any = n if np.iterable(n) else [n]
    sizes = [None if size is None else whole_number("n", size, 1, MAX_SIMULATED_ROWS) for size in asked]
    if not sizes or len(set(sizes)) < len(sizes):
        raise DataError("n must give one size or several different ones.")
    runs = []
    for size in sizes:
        given: Any = {name: _at_size(value, size, name) for name, value in design.items()}
        unused = None if generate is None or getattr(model, "takes_x", True) else given.pop("x", None)
        unused = None if unused is None else read_data({"x": unused}, n=size)[0]
        problem = problem_to_simulate(model, given, size if unused is None else unused.n)
        if censor_at is not None:
            limited = censored_at(problem.design, _at_size(censor_at, size, "censor_at"), given.get("data"))
            problem = Problem.bind(problem.model, limited)
        draw = generate
        if generate is not None and problem.design.x is None:
            # With no x of the model's, this is how generate learns the size in a sweep.
            draw = functools.partial(
                _drawn_at, generate, np.arange(float(problem.design.rows)) if unused is None else unused.x
            )
        source, values = _source(problem, truth, draw, seed)
        near = source.z if np.isfinite(source.z).all() else None
        analysis = Analysis(values, near, methods, level, seed, rivals, _nulls(problem, tests), priors)
        runs.append(run_design(source, route_for(problem, method), analysis, count, executor))
    return Study(problem.model, level, seed, runs, swept=bool(np.iterable(n)))


def _nulls(problem: Problem, tests: Mapping[str, Any] | None) -> Floats | None:
    if tests is None:
        return None
    if not hasattr(tests, "keys"):
        raise ModelError("tests are null values by name, as in tests={'k': 0.05}.")
    null, values = read_null(problem, dict(tests).items()), np.full(len(problem.names), np.nan)
    values[null.rows] = null.psi
    return values


def _takes(function: Any, count: int) -> bool:
    """Whether this is a function that can be called with so many arguments."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # Some built-in functions have no signature.
        return True
    return True


def _at_size(given: Any, size: int | None, name: str) -> Any:
    if not callable(given):
        return given
    if size is None or not _takes(given, 1):
        raise DataError(f"n is needed when {name} is a function, and must be its one argument.")
    return given(size)


def _rivals(estimators: Mapping[str, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    if not (isinstance(estimators, Mapping) and all(_takes(rival, 2) for rival in estimators.values())):
        raise ModelError("estimators are functions by name, as in {'median': lambda x, y: {'mu': np.median(y)}}.")
    if OWN in estimators:
        raise ModelError(f"'{OWN}' names the model's own estimator. Give the rival another name.")
    return dict(estimators)


def _drawn_at(generate: Callable[..., Any], x: Any, rng: np.random.Generator, models_x: None) -> Any:
    return generate(rng, x)


def _source(
    problem: Problem, truth: Mapping[str, Any], generate: Callable[..., Any] | None, seed: int
) -> tuple[Source, Floats]:
    """Where the data come from, and each row's true value."""
    if generate is None:
        problem.require("simulation", "A study without generate=")
    if not hasattr(truth, "keys"):
        raise ModelError("truth goes by name, as in truth={'mu': 0.0, 'sigma': 1.0}.")
    stated = {name: value for name, value in dict(truth).items() if name in problem.quantities.labels and generate}
    # A fixed parameter may be listed too, at the value that it is fixed at.
    rest = {k: v for k, v in dict(truth).items() if k not in stated and not np.array_equal(problem.fixed.get(k), v)}  # type: ignore[arg-type]
    theta = problem.layout.vector(rest, "truth", partial=generate is not None)
    values = with_quantities(problem, theta[None])[0]
    for name, value in stated.items():
        if (number := finite_array(value, f"'{name}' in truth")).size != 1:
            raise ModelError(f"truth must give one number for '{name}'.")
        values[problem.names.index(name)] = number.item()
    return Source(problem, true_point(problem, theta), seed, generate), values


def run_design(source: Source, route: str, analysis: Analysis, count: int, executor: Any = None) -> Run:
    source = refined_source(source, route)
    problem = source.problem
    tally, rows = Tally(analysis, problem.names), len(problem.names)
    whole_number("replicates x rows", count * rows * (1 + len(analysis.estimators)), 1, MAX_VALUES)
    detailed = count if count <= MOST_DETAILED else 0
    kept = Batch(
        np.empty((rows, count)),
        np.empty((rows, detailed)),
        {method: np.empty((rows, detailed), bool) for method in analysis.methods},
        np.empty(count, np.int8),
        np.empty(count, bool),
        {name: np.empty((rows, count)) for name in analysis.estimators},
        np.empty((rows * (analysis.nulls is not None), detailed), bool),
        {name: np.empty(0) for name in analysis.estimators},
    )
    # A bootstrap, a sampler or a Python function makes each replicate slow, and small batches let Ctrl-C stop it soon.
    most = (
        1
        if {"bootstrap", "posterior"} & {*analysis.methods}
        else 2560
        if analysis.estimators or source.generate
        else None
    )
    for batch in refits(source, route, count, analysis, executor, most):
        span = slice(tally.count, tally.count + len(batch.status))
        tally.add(batch)
        for store, part in zip(_arrays(kept), _arrays(batch), strict=True):
            if store.size:
                store[..., span] = part
    return Run(problem.n // problem.design.width, tally, kept)


def _arrays(batch: Batch) -> list[Any]:
    return [array for field in batch for array in (field.values() if isinstance(field, dict) else [field])]
