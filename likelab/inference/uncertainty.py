"""The public calls for covariances, intervals and bias."""

from typing import Any

import numpy as np
import pandas as pd

from likelab.inference.confidence import methods as interval_methods
from likelab.inference.covariances import covariance_root
from likelab.inference.information import bias_correction
from likelab.inference.resampling.bootstrap import REPLICATES, bootstrap
from likelab.inference.results import Fit, checked
from likelab.inference.runtime.alerts import warn_user
from likelab.inference.solution import MAXIMA, Cause
from likelab.models.errors import ModelError
from likelab.models.limits import confidence, one_of
from likelab.models.parameters import quoted


def covariance(fit: Fit, method: str | None = None, *, replicates: int = REPLICATES, seed: int = 0) -> pd.DataFrame:
    """The covariance of the parameters by one route, or with no ``method``, the fit's own.

    ``analytic``, ``hessian`` (autodiff), ``numerical`` (finite differences) and ``fisher`` invert the information at
    the estimate. ``least-squares`` is ``RSS / (N - D) * inv(J'J)``. ``sandwich`` and ``hc3`` do not assume the model's
    noise. ``bootstrap`` is the spread of ``replicates`` refits of simulated data.
    """
    root = covariance_root(checked(fit).fitted, method, replicates, seed)
    if method == "hc3" and np.isnan(root).all():
        warn_user("HC3 is NaN: one row has leverage 1, so the data say nothing about its noise. Use 'sandwich'.")
    return fit.covariance_from(root)


def intervals(
    fit: Fit, *, level: float = 0.95, method: str = "auto", replicates: int = REPLICATES, seed: int = 0
) -> pd.DataFrame:
    """Confidence intervals for the parameters and quantities: ``estimate, lower, upper, method``.

    ``auto`` gives the best that the model allows: ``exact`` for linear models, ``rstar`` where the problem is regular,
    and otherwise ``profile``. The others are ``wald``, ``sandwich`` and ``bootstrap``.
    An end that does not exist is the bound or infinity; one that could not be computed is NaN.
    """
    fitted = checked(fit).fitted
    found = interval_methods.table(fitted, confidence(level), method, replicates, seed)
    columns = {"estimate": fitted.values[0], "lower": found.lower, "upper": found.upper, "method": found.methods}
    table = pd.DataFrame(columns, fit.problem.names)
    if found.excess > 1e-3 and fitted.solution.cause[0] in MAXIMA:
        warn_user(
            f"The log-likelihood is higher by {found.excess:.3g} elsewhere, so the fit is only a local maximum. "
            "Refit from another start."
        )
    if fit.status == "ok" and (missing := np.isnan(found.lower) | np.isnan(found.upper)).any():
        warn_user(f"An end of the interval of {quoted(table.index[missing])} could not be computed, and is NaN.")
    return table


def bias(fit: Fit, *, method: str = "auto", replicates: int = REPLICATES, seed: int = 0) -> pd.DataFrame:
    """The bias of each parameter and quantity: ``estimate, bias, corrected, method``.

    ``exact`` holds for linear models, ``cox-snell`` is the leading term for any regular one, and ``bootstrap``
    measures it. A correction holds only for the quantity in its own row: the corrected ``sigma2`` is not the square
    of the corrected ``sigma``.
    """
    fitted, problem = checked(fit).fitted, fit.problem
    one_of("method", method, ("auto", "exact", "cox-snell", "bootstrap"))
    if fitted.adjusted:
        raise ModelError("A Firth or REML fit has had its bias removed, and takes no second correction.")
    linear = problem.linear
    if method == "exact" and not linear:
        raise ModelError("The exact bias is known only for uncensored Gaussian, Polynomial and Linear fits.")
    methods: Any = method
    if method == "bootstrap":
        amounts = bootstrap(fitted, replicates, seed).values.mean(axis=0) - fitted.values[0]
    elif linear and method != "cox-snell" and fitted.solution.cause[0] == Cause.OK:
        amounts, methods = bias_correction.exact(fitted)
    else:
        amounts, methods = bias_correction.cox_snell(fitted), "cox-snell"
    columns = {
        "estimate": fitted.values[0],
        "bias": amounts,
        "corrected": fitted.values[0] - amounts,
        "method": methods,
    }
    return pd.DataFrame(columns, problem.names)
