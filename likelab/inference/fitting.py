"""The public calls that fit, evaluate and simulate one data set."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from likelab.inference.estimation import check_support, route_for
from likelab.inference.integration.refinement import refined_fit
from likelab.inference.optimise.objective import Objective
from likelab.inference.resampling.replicates import Source
from likelab.inference.results import Fit, checked
from likelab.inference.runtime.alerts import warn_user
from likelab.inference.solution import Cause
from likelab.models.arrays import Floats, float64
from likelab.models.data import Data
from likelab.models.design import Design
from likelab.models.errors import ModelError
from likelab.models.kinds.base import Bound
from likelab.models.kinds.joint import Subject, bound
from likelab.models.limits import MAX_SIMULATED_ROWS, MAX_VALUES, whole_number
from likelab.models.parameters import quoted
from likelab.models.problem import Problem
from likelab.models.response import Response


def fit(model: Subject, *, method: str = "auto", **data: Unpack[Data]) -> Fit:
    """Fit a model by maximum likelihood.

    Parameters
    ----------
    model
        A model; or one that ``model.on`` has bound to its data; or for a joint fit, a dict of those.
    method
        ``analytic`` (a closed form), ``autodiff`` (the solver), ``firth`` (bias-reduced), ``reml`` (restricted
        maximum likelihood, for normal data), or ``auto``.
    y, x, data
        The response and the predictors. With a table as ``data``, they and the others may be column names.
        ``y`` is N x K for several responses, and may be complex.
    yerr, ycov, rescale
        Known standard deviations of y, or its known N x N covariance. With ``rescale=True`` they are relative, and
        ``sigma`` is their common factor.
    xerr
        Known standard deviations of a curve's one predictor, beside ``yerr``.
    censored
        1 where the truth lies above y, -1 where below, and 0 where y was observed.
    between
        ``(low, high)``, in place of y: the truth lies between them. Equal ends are observed, and one may be infinite.
    truncated
        ``(low, high)``: a row is seen only within that window. ``None`` is an open end.
    counts
        How many rows each one stands for.
    cluster
        Rows with one label may be dependent. The errors and the default intervals then allow for that.

    Returns
    -------
    A ``Fit``. One whose ``status`` is not ``ok`` also warns with ``FitWarning``.

    Raises
    ------
    DataError
        If the data cannot be used as given.
    ModelError
        If the model's function fails, or the data are impossible at and around its start.

    Examples
    --------
    >>> fit = lk.fit(lk.Polynomial(1), data=lk.datasets.olympics(), x="year", y="seconds")
    >>> fit.status, fit.estimate["w1"].round(5).item()
    ('ok', -0.01328)
    """
    subject = bound(model, data)
    y = observed(subject)
    result = fit_problem(Problem.bind(subject.model, subject.design, level_of(y)), y, method)
    if result.status != "ok":
        warn_user(f"The fit is {result.status}. {result.message}")
    return result


def observed(subject: Bound) -> Response:
    if subject.y is None:
        raise subject.model.no_response(subject.design)
    return subject.y


def level_of(y: Response) -> float:
    """A value in the midst of the data. Being one of them, it can be taken off the others with little rounding."""
    sample = y.values.ravel()[:: -(-y.values.size // 33)]
    return float(np.sort(sample)[len(sample) // 2])


def fit_problem(problem: Problem, y: Response, method: str) -> Fit:
    route, batch = route_for(problem, method), y[None]
    check_support(problem, batch)
    fitted, doubts = refined_fit(problem, batch, route)
    for doubt in doubts:
        warn_user(doubt)
    if int(fitted.solution.cause[0]) == Cause.NOT_FINITE:
        _explain_start(fitted.objective)
    return Fit(fitted)


def _explain_start(objective: Objective) -> None:
    problem = objective.problem
    impossible = ~np.isfinite(objective.rows(problem.starts(objective.response))[0])
    rows = np.flatnonzero(impossible[problem.term.unit_of(np.arange(problem.design.n))])
    what = "derivatives are not finite"
    if len(rows):
        first = f"{problem.design.row_name(int(rows[0]))} (y = {objective.y[0, rows[0]]:g}"
        what = f"value is not finite in {first}; {len(rows) // problem.design.width:,} rows in all)"
    raise ModelError(
        f"At the start of {quoted(problem.layout.shapes)}, and everywhere tried around it, the log-likelihood's "
        f"{what}. Check that x and y lie in the model's support, and give a start at which the data are possible."
    )


def loglik(fit: Fit, /, **parameters: Any) -> Any:
    """The log-likelihood at other values of the parameters.

    Parameters
    ----------
    **parameters
        Values by name, which broadcast together. The other parameters stay at the estimate.

    Returns
    -------
    A number, or an array of the values' common shape.

    Raises
    ------
    ModelError
        If a name is unknown, or the shapes do not broadcast.

    Examples
    --------
    >>> fit = lk.fit(lk.Gaussian(), y=[1.0, 2.0, 6.0])
    >>> lk.loglik(fit, mu=np.linspace(0, 6, 50)[:, None], sigma=np.linspace(1, 5, 60)).shape
    (50, 60)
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


@float64
def problem_to_simulate(model: Subject, data: Data, n: Any) -> Problem:
    """With no y to show how many responses there are, the model's function does."""
    rows = None if n is None else whole_number("n", n, 1, MAX_SIMULATED_ROWS)
    subject = bound(model, data, n=rows)
    try:
        return Problem.bind(subject.model, subject.design)
    except ModelError:
        if isinstance(model, Bound) or (like := subject.model.response_like(subject.design)) is None:
            raise
    subject = bound(model, data | {"y": like})  # type: ignore[arg-type]
    return Problem.bind(subject.model, subject.design)


def simulate(
    model: Subject,
    *,
    truth: Mapping[str, Any],
    n: int | None = None,
    size: int | None = None,
    seed: int = 0,
    **design: Unpack[Data],
) -> Any:
    """Draw data from a model. These are the very data sets that ``study`` fits with the same seed.

    Parameters
    ----------
    model
        As in ``fit``.
    truth
        The value of each free parameter.
    n, **design
        The number of rows; or ``x``, and as in ``fit``, ``data``, ``yerr``, ``ycov``, ``xerr`` or ``truncated``.
    size
        How many data sets to draw, along a new first axis.

    Returns
    -------
    ``y``, before any censoring. With ``xerr`` it is the pair ``(x, y)``, and for a joint model a dict by part.

    Raises
    ------
    ModelError
        If the truth is incomplete or impossible, or the model cannot draw data.

    Examples
    --------
    >>> lk.simulate(lk.Polynomial(1), truth={"w0": 1, "w1": 2, "sigma": 0.1}, x=np.arange(5), size=3).shape
    (3, 5)
    """
    problem = problem_to_simulate(model, design, n)
    problem = problem.on(problem.design.uncensored())
    problem.require("simulation", "simulate")
    count = 1 if size is None else whole_number("size", size, 1, MAX_VALUES // problem.n)
    source = Source(problem, true_point(problem, problem.layout.vector(truth, "truth")), seed)
    y = source.draw(0, count)
    return _as_given(source.expanded.design, y[0] if size is None else y)


def _as_given(design: Design, y: Response) -> Any:
    if design.parts:
        ends = np.cumsum([part.n for part in design.parts.values()])
        parts = zip(design.parts.items(), ends, strict=True)
        return {name: _as_given(part, y[..., end - part.n : end]) for (name, part), end in parts}
    values = design.users_y(y.values) if design.responses else y.values
    return values if design.xerr is None else (y.x, values)
