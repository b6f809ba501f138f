"""The public calls for covariances, intervals and bias."""

from typing import Any

import numpy as np
import pandas as pd

from likelab.inference.batches.fits import Fits
from likelab.inference.confidence import methods as interval_methods
from likelab.inference.confidence.profile_likelihood import HIGHER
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

    Parameters
    ----------
    fit
        The result of ``lk.fit``.
    method
        ``analytic``, ``hessian`` (autodiff), ``numerical`` (finite differences) and ``fisher`` invert the information
        at the estimate. ``least-squares`` is ``RSS / (N - D) * inv(J'J)``. ``sandwich``, ``hc3`` and ``cluster`` do not
        assume the model's noise. ``bootstrap`` is the spread of refits of simulated data.
    replicates, seed
        The number of the bootstrap's refits, and their seed.

    Returns
    -------
    pandas.DataFrame
        A row and a column for each parameter.

    Raises
    ------
    ModelError
        If the model does not allow the route.

    Examples
    --------
    >>> fit = lk.fit(lk.Gaussian(), y=[1.0, 2.0, 3.0, 6.0])
    >>> print(round(lk.covariance(fit, "analytic").loc["mu", "mu"], 3))
    0.875
    """
    root = covariance_root(checked(fit).fitted, method, replicates, seed)
    if method == "hc3" and np.isnan(root).all():
        warn_user("HC3 is NaN: one row has leverage 1, so the data say nothing about its noise. Use 'sandwich'.")
    return fit.covariance_from(root)


def intervals(
    fit: Fit | Fits, *, level: float = 0.95, method: str = "auto", replicates: int | None = None, seed: int = 0
) -> pd.DataFrame:
    """Confidence intervals for the parameters and quantities.

    Parameters
    ----------
    fit
        The result of ``lk.fit``; or of ``lk.fit_many``, for a frame indexed by data set and name.
    level
        The confidence level.
    method
        ``auto`` gives the best that the model allows: ``cluster`` for a fit with clusters, ``exact`` for a linear
        model, ``rstar`` where the problem is regular, ``calibrated`` where it is not and the sample is small, and
        otherwise ``profile``. The others are ``wald``, ``sandwich`` and ``bootstrap``.
    replicates, seed
        The number of data sets in each simulation, and their seed. The bootstrap takes 4,000 by default, and
        calibration from 500 to 4,000, by their cost.

    Returns
    -------
    pandas.DataFrame
        ``estimate, lower, upper, method``. An end that does not exist is the bound or infinity; one that could not be
        computed is NaN.

    Raises
    ------
    ModelError
        If the model does not allow the method.

    Examples
    --------
    >>> fit = lk.fit(lk.Gaussian(), y=[1.0, 2.0, 3.0, 6.0])
    >>> lk.intervals(fit).loc[["mu"]].round(2)
        estimate  lower  upper method
    mu       3.0  -0.44   6.44  exact
    """
    if isinstance(fit, Fits):
        return fit.each(lambda one: intervals(one, level=level, method=method, replicates=replicates, seed=seed))
    fitted = checked(fit).fitted
    found = interval_methods.table(fitted, confidence(level), method, replicates, seed)
    columns = {"estimate": fitted.values[0], "lower": found.lower, "upper": found.upper, "method": found.methods}
    table = pd.DataFrame(columns, fit.problem.names)
    if found.excess > HIGHER and fitted.solution.cause[0] in MAXIMA:
        warn_user(
            f"The log-likelihood is higher by {found.excess:.3g} elsewhere, so the fit is only a local maximum. "
            "Refit from another start."
        )
    on_edge = fitted.solution.cause[0] == Cause.ON_EDGE and fit.problem.support_moves
    if method == "auto" and on_edge and "profile" in found.methods:
        warn_user(
            "At an edge of the support the profile interval is too short. Use method='calibrated', which is slow."
        )
    if fit.status == "ok" and (missing := np.isnan(found.lower) | np.isnan(found.upper)).any():
        warn_user(f"An end of the interval of {quoted(table.index[missing])} could not be computed, and is NaN.")
    return table


def bias(fit: Fit, *, method: str = "auto", replicates: int = REPLICATES, seed: int = 0) -> pd.DataFrame:
    """The bias of each parameter and quantity.

    A correction holds only for its own row: the corrected ``sigma2`` is not the square of the corrected ``sigma``.

    Parameters
    ----------
    fit
        The result of ``lk.fit``.
    method
        ``exact`` holds for linear models, ``cox-snell`` is the leading term for any regular one, and ``bootstrap``
        measures it. ``auto`` takes the first of the two formulas that applies.
    replicates, seed
        The number of the bootstrap's refits, and their seed.

    Returns
    -------
    pandas.DataFrame
        ``estimate, bias, corrected, method``.

    Raises
    ------
    ModelError
        If the model does not allow the method, or the fit is Firth's.

    Examples
    --------
    >>> fit = lk.fit(lk.Gaussian(), y=[1.0, 2.0, 3.0, 6.0])
    >>> print(round(lk.bias(fit).loc["sigma2", "corrected"], 3))
    4.667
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
