"""The public calls that fit, evaluate and simulate a model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from likelab.inference.display import counted
from likelab.inference.estimation import check_support, estimate, route_for
from likelab.inference.fitted import Fitted
from likelab.inference.optimise import search
from likelab.inference.optimise.objective import Objective, row_values
from likelab.inference.resampling.replicates import Source, task_size
from likelab.inference.results import Fit, Fits, checked, parameter_index, status_column, stderr_method
from likelab.inference.runtime.alerts import warn_user
from likelab.inference.runtime.batching import in_parallel
from likelab.inference.runtime.progress import progress
from likelab.inference.solution import Cause
from likelab.models.arrays import Floats
from likelab.models.data import read_data, read_design
from likelab.models.errors import ModelError
from likelab.models.kinds.base import BaseModel
from likelab.models.limits import MAX_VALUES, whole_number
from likelab.models.parameters import quoted
from likelab.models.problem import Problem

MOST_SIMULATED_ROWS = 10_000_000


def fit(
    model: BaseModel,
    *,
    y: Any = None,
    x: Any = None,
    data: Any = None,
    yerr: Any = None,
    rescale: bool = False,
    censored: Any = None,
    method: str = "auto",
) -> Fit:
    """Fit a model by maximum likelihood.

    Parameters
    ----------
    y, x, data
        The response and the predictors. With a table as ``data``, they and the next ones may be column names.
    yerr, rescale
        Known standard deviations of y. With ``rescale=True`` they are relative, and ``sigma`` is their common factor.
    censored
        1 where the truth lies above y, -1 where below, and 0 where y was observed.
    method
        ``analytic`` (a closed form), ``autodiff`` (the solver), ``firth`` (bias-reduced), or ``auto``.

    A fit whose ``status`` is not ``ok`` warns with ``FitWarning``.

    Examples
    --------
    >>> fit(Polynomial(1), data=datasets.olympics(), x="year", y="seconds")
    """
    design, response = read_data(y, x, data, yerr, rescale, censored)
    result = fit_problem(Problem.bind(model, design, level_of(response)), response, method)
    if result.status != "ok":
        warn_user(f"The fit is {result.status}. {result.message}")
    return result


def level_of(y: Floats) -> float:
    """A value in the midst of the data. Being one of them, it can be taken off the others with little rounding."""
    sample = y.ravel()[:: -(-y.size // 33)]
    return float(np.sort(sample)[len(sample) // 2])


def fit_problem(problem: Problem, y: Floats, method: str) -> Fit:
    route = route_for(problem, method)
    check_support(problem, y[None])
    fitted = Fitted(problem, y[None], estimate(problem, y[None], route), route)
    if int(fitted.solution.cause[0]) == Cause.NOT_FINITE:
        _explain_start(fitted.objective)
    return Fit(fitted)


def _explain_start(objective: Objective) -> None:
    problem, start = objective.problem, search.starts(objective)
    rows = np.flatnonzero(~np.isfinite(row_values(problem.likelihood, start, objective.data)[0]))
    what = "derivatives are not finite"
    if len(rows):
        first = f"{problem.design.row_name(int(rows[0]))} (y = {objective.y[0, rows[0]]:g}"
        what = f"value is not finite in {first}; {len(rows):,} rows in all)"
    raise ModelError(
        f"At the start of {quoted(problem.layout.shapes)}, and everywhere tried around it, the log-likelihood's "
        f"{what}. Check that x and y lie in the model's support, and give a start at which the data are possible."
    )


def fit_many(
    model: BaseModel,
    *,
    y: Any = None,
    x: Any = None,
    data: Any = None,
    yerr: Any = None,
    rescale: bool = False,
    censored: Any = None,
    method: str = "auto",
) -> Fits:
    """Fit each row of ``y``, R x N, on one design. The arguments are those of ``fit``.

    A data set that cannot be fitted gets its own status, and does not disturb the others.
    """
    design, responses = read_data(y, x, data, yerr, rescale, censored, many=True)
    problem = Problem.bind(model, design, level_of(responses))
    route = route_for(problem, method)
    size = task_size(problem, route, len(responses))

    def fit_block(begin: int) -> tuple[np.ndarray, ...]:
        block = responses[begin : begin + size]
        check_support(problem, block, begin)
        fitted = Fitted(problem, block, estimate(problem, block, route), route)
        return fitted.solution.theta, fitted.parameter_errors(), fitted.solution.loglik, fitted.solution.status

    blocks = []
    with progress("Fitting", len(responses)) as advance:
        for block in in_parallel(fit_block, range(0, len(responses), size)):
            blocks.append(block)
            advance(len(block[0]))
    theta, errors, logliks, codes = (np.concatenate(part) for part in zip(*blocks, strict=True))
    index, columns = y.index if isinstance(y, pd.DataFrame) else pd.RangeIndex(len(codes)), parameter_index(problem)
    status = status_column(codes).set_axis(index)
    if codes.any():
        first = int(np.argmax(codes > 0))
        warn_user(f"Not every fit is ok: {counted(status)}. lk.fit on one, such as data set {first}, says why.")
    tables = pd.DataFrame(theta, index, columns, copy=False), pd.DataFrame(errors, index, columns, copy=False)
    return Fits(model, *tables, stderr_method(problem, route), pd.Series(logliks, index, name="loglik"), status)


def loglik(fit: Fit, /, **parameters: Any) -> Any:
    """The log-likelihood at other values of the parameters, which broadcast. The rest stay at the estimate.

    Examples
    --------
    >>> loglik(fit, w0=np.linspace(30, 40, 50)[:, None], w1=np.linspace(-0.02, -0.01, 60))  # 50 x 60
    """
    problem, solution = checked(fit).problem, fit.fitted.solution
    given = problem.layout.by_label(parameters, "loglik")
    try:
        shape = np.broadcast_shapes(*(values.shape for values in given.values()))
    except ValueError as error:
        raise ModelError(f"The values of {quoted(given)} have shapes that do not broadcast together.") from error
    centre = np.where(np.isfinite(solution.theta), solution.theta, solution.z)
    theta = np.tile(centre, (int(np.prod(shape)), 1))
    for label, values in given.items():
        theta[:, problem.layout.labels.index(label)] = np.broadcast_to(values, shape).ravel()
    # Going by differences keeps the digits that the weights of an ill-conditioned design cannot hold.
    z = solution.z + problem.coordinate_change(theta - centre) if problem.basis else theta
    objective = fit.fitted.objective.take(np.zeros(len(z), int)).fixing(np.ones(z.shape, bool))
    values = objective.value(z).reshape(shape)
    return values if shape else float(values)


def true_point(problem: Problem, theta: Floats) -> Floats:
    """The coordinates of true values, which must be possible ones."""
    layout = problem.layout
    outside = (theta < layout.low) | (theta > layout.high)
    outside[-1] |= problem.has_noise and theta[-1] <= 0
    if outside.any():
        raise ModelError(f"The true value of {quoted(np.array(layout.labels)[outside])} lies outside its range.")
    return problem.coordinate_change(theta - problem.shift)


def simulate(
    model: BaseModel,
    *,
    truth: Mapping[str, Any],
    x: Any = None,
    n: int | None = None,
    yerr: Any = None,
    rescale: bool = False,
    size: int | None = None,
    seed: int = 0,
) -> Floats:
    """Draw a data set from the model at ``truth``, on ``x`` or with ``n`` rows; or ``size`` of them, as rows.

    These are the very data sets that ``study`` fits with the same seed.
    """
    rows = None if n is None else whole_number("n", n, 1, MOST_SIMULATED_ROWS)
    design = read_design(x, rows, None, yerr, rescale, y_name="n")
    problem = Problem.bind(model, design)
    problem.require("simulation", "simulate")
    count = 1 if size is None else whole_number("size", size, 1, MAX_VALUES // design.n)
    y = Source(problem, true_point(problem, problem.layout.vector(truth, "truth")), seed).draw(0, count)
    return y[0] if size is None else y
