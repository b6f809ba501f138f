"""Likelihood-ratio tests, by the rule that intervals use."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from likelab.inference.confidence import choice, outcomes
from likelab.inference.confidence.calibration import Reference
from likelab.inference.confidence.hypotheses import nesting
from likelab.inference.confidence.hypotheses.nulls import (
    USUAL_LEVEL,
    Null,
    Options,
    RatioTest,
    by_chi_square,
    by_f,
    test_of,
)
from likelab.inference.confidence.methods import maximum_likelihood
from likelab.inference.confidence.profile_likelihood import HIGHER
from likelab.inference.estimation import estimate, route_for
from likelab.inference.fitted import Fitted
from likelab.inference.results import Fit, checked
from likelab.models.arrays import quietly
from likelab.models.errors import ModelError
from likelab.models.limits import one_of
from likelab.models.parameters import finite_array, labels_of, quoted
from likelab.models.problem import Problem

METHODS = ("auto", "profile", "rstar", "calibrated")


def lr_test(
    fit: Fit,
    null: Fit | Mapping[str, Any] | None = None,
    /,
    *,
    method: str = "auto",
    replicates: int | None = None,
    seed: int = 0,
    **values: Any,
) -> Any:
    """Test values of parameters or quantities, a smaller model, or each term of a formula, by the likelihood ratio.

    A linear model gets the exact t, F or chi-square test. Any other follows the rule of ``lk.intervals``, so one value
    is rejected at 5% when it lies outside the 95% interval. A null on a bound gets a one-sided test.

    Parameters
    ----------
    fit
        The result of ``lk.fit``, for the larger model.
    null
        The fit of a smaller model to the same data, or values by name. Use a dict for names such as ``"beta[0]"``.
    method
        ``auto``; ``profile``, for plain chi-square; ``rstar``, for one value; or ``calibrated``.
    replicates, seed
        The number of data sets that a calibrated test draws, by default up to 4,000, and their seed.
    **values
        The null values by name, which are tested jointly. One number stands for every element of an array.

    Returns
    -------
    RatioTest or pandas.DataFrame
        ``.statistic`` is twice the log-likelihood ratio; the others are ``.df``, ``.pvalue`` and ``.method``. With
        neither a smaller fit nor values, a frame of these with a row for each term of a ``Regression``.

    Raises
    ------
    DataError
        If the two fits are of different data.
    ModelError
        If a name is unknown, a value is impossible, the models are not nested, or a fit has no maximum.

    Examples
    --------
    >>> x, y = [1, 2, 3, 4, 5], [1.1, 1.9, 3.4, 3.8, 5.3]
    >>> line = lk.fit(lk.Polynomial(1), x=x, y=y)
    >>> test = lk.lr_test(line, w1=1)
    >>> print(test.method, test.df, round(test.pvalue, 3))
    exact 1 0.764
    >>> lk.lr_test(lk.fit(lk.Polynomial(3), x=x, y=y), line).df
    2
    """
    fitted, options = _with_maximum(checked(fit)), Options(method, replicates, seed)
    one_of("The test's method", method, METHODS)
    if isinstance(null, Fit):
        if values:
            raise ModelError(f"Give lr_test a smaller fit or values, not both; it got {quoted(values)} as well.")
        return _of_smaller(maximum_likelihood(fitted), maximum_likelihood(_with_maximum(null)), options)
    if null is not None and not hasattr(null, "keys"):
        raise ModelError(f"The null must be a fit of a smaller model, or values by name, not {type(null).__name__}.")
    if null is not None or values:
        pairs = [*({} if null is None else dict(null)).items(), *values.items()]
        return test_of(fitted, read_null(fitted.problem, pairs), options)
    if not (terms := fit.model.formula_terms(fitted.problem.design)):
        raise ModelError(
            "This model has no terms of a formula to test. Give values, as in lr_test(fit, k=0), or a smaller fit."
        )
    free = {term: [(label, 0.0) for label in labels if label not in fit.model.fixed] for term, labels in terms.items()}
    tests = {term: test_of(fitted, read_null(fitted.problem, zeros), options) for term, zeros in free.items() if zeros}
    return pd.DataFrame(list(tests.values()), pd.Index(tests, name="term"))


def _with_maximum(fit: Fit) -> Fitted:
    if not np.isfinite(fit.loglik) or fit.status == "not-converged":
        raise ModelError(f"A test needs the likelihood's maximum, and {fit.model!r} has none. {fit.message}")
    return fit.fitted


def read_null(problem: Problem, values: Iterable[tuple[str, Any]]) -> Null:
    """From pairs of a name and a value."""
    shapes, spread = problem.layout.shapes | problem.quantities.shapes, {}
    for name, value in values:
        if name not in shapes and name not in problem.names:
            raise ModelError(f"The test names '{name}', but the free parameters and quantities are {quoted(shapes)}.")
        array, shape = finite_array(value, f"The null value of '{name}'"), shapes.get(name, ())
        if array.shape not in ((), shape):
            raise ModelError(f"'{name}' has shape {shape}, but its null value has shape {array.shape}.")
        for label, element in zip(labels_of(name, shape), np.broadcast_to(array, shape).ravel(), strict=True):
            if label in spread:
                raise ModelError(f"The test gives '{label}' twice.")
            spread[label] = element
    if not spread:
        raise ModelError("The test has no values. Give some, as in lr_test(fit, k=0).")
    rows, psi = np.array([problem.names.index(label) for label in spread]), np.array(list(spread.values()))
    for row, value in zip(rows[rows < problem.size], psi[rows < problem.size], strict=True):
        low, high = problem.layout.low[row], problem.layout.high[row]
        if not low <= value <= high:
            raise ModelError(f"The null value of '{problem.names[row]}', {value:g}, is outside {low:g} to {high:g}.")
    return Null(rows, psi)


@quietly
def _of_smaller(larger: Fitted, smaller: Fitted, options: Options) -> RatioTest:
    nesting.check_same_data(larger, smaller)
    problem, df = larger.problem, larger.problem.size - smaller.problem.size
    if df <= 0:
        raise ModelError(
            f"The second fit must be of the smaller model, but it has {smaller.problem.size} free parameters and the "
            f"first has {problem.size}. Swap them, or compare models that are not nested with lk.select."
        )
    statistic = 2 * float(larger.solution.loglik[0] - smaller.solution.loglik[0])
    clustered = options.method == "auto" and problem.design.cluster is not None
    if options.method == "auto" and not clustered and nesting.are_linear(larger, smaller):
        square = problem.dof * np.expm1(statistic / problem.n) if problem.has_noise else statistic
        return by_f(problem, max(float(square), 0.0), df)
    inside = nesting.embedding(larger, smaller)
    if statistic < -2 * HIGHER:
        raise ModelError(
            f"The smaller model's log-likelihood is higher by {-statistic / 2:.3g}, so the larger fit is only a local "
            "maximum. Refit it from the smaller one's estimates."
        )
    if inside.null is not None:
        return test_of(larger, inside.null, options)
    if clustered or options.method == "rstar":
        raise ModelError(
            "This test needs the smaller model as values of the larger one's parameters or quantities. "
            "Derive the quantity that it sets to 0, and test that."
        )
    statistic, ok = max(statistic, 0.0), larger.solution.ok[0] and smaller.solution.ok[0]
    regular = ok and inside.identified and not inside.on_edge
    needy = not regular or choice.small_sample(larger)[0] or choice.needs_calibration(larger, None)[0]
    if options.method == "calibrated":
        smaller.problem.require("simulation", "Calibration")
    wanted = options.method == "calibrated" or (options.method == "auto" and needy)
    draws = wanted and choice.chosen_replicates(
        larger, USUAL_LEVEL, options.method, options.replicates, choice.THOROUGH
    )
    if draws and not smaller.problem.obstacle("simulation"):
        found = outcomes.simulated(smaller.problem.expansion[0], smaller.solution.z, draws, options.seed)
        problems = problem.expansion[0], smaller.problem.expansion[0]
        free, null = (estimate(own, found.y, route_for(own, "auto")).loglik for own in problems)
        roots = np.where(np.isfinite(free - null), np.sqrt(2 * np.maximum(free - null, 0)), np.nan)
        if reference := Reference.of(roots, found):
            pvalue = reference.upper_tail(np.sqrt([statistic]), np.zeros(1, int))[0]
            return RatioTest(statistic, df, float(pvalue), "calibrated")
    return by_chi_square(statistic, df, inside.on_edge, inside.identified, options)
