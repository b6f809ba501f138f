"""``Fit``: labels on a solution."""

import functools
import math

import numpy as np
import pandas as pd
from scipy import special

from likelab.inference import least_squares
from likelab.inference.display import Summary, number
from likelab.inference.fitted import Fitted
from likelab.inference.goodness_of_fit import Pearson, pearson
from likelab.inference.integration.accuracy import integrals_of
from likelab.inference.integration.effects import effects_table
from likelab.inference.resampling.replicates import mean_of
from likelab.inference.runtime.batching import kernel
from likelab.inference.solution import STATUSES, Cause
from likelab.models.arrays import Array, Floats, Ints, quietly
from likelab.models.design import Predictors
from likelab.models.errors import ModelError
from likelab.models.kinds.base import BaseModel
from likelab.models.problem import Problem
from likelab.models.response import Response
from likelab.models.terms.gaussian import LeastSquares
from likelab.models.tracing.user_code import boxes_in, how_differentiated

STDERR_METHODS = {
    "least-squares": "least-squares, RSS / (N - D) * inv(J'J)",
    "hessian": "hessian, the inverse of the observed information",
    "cluster": "cluster, CR2 from the differences among clusters",
    "reml": "reml, inv(X' inv(V) X) for the mean, and the restricted likelihood's curvature for the variances",
    "fisher": "fisher, the inverse of the expected information",
}


@functools.lru_cache(maxsize=256)
def _index(labels: tuple[str, ...]) -> pd.Index:
    return pd.Index(labels)


def parameter_index(problem: Problem) -> pd.Index:
    # Building an index takes longer than a small fit does.
    return _index(tuple(problem.layout.labels)).view()


def status_column(codes: Ints) -> pd.Series:
    return pd.Series(pd.Categorical.from_codes(codes, STATUSES), name="status").cat.remove_unused_categories()


def stderr_method(problem: Problem, route: str) -> str:
    if problem.design.cluster is not None:
        return "cluster"
    if route == "reml":
        return "reml"
    return "fisher" if route == "firth" else "least-squares" if problem.free_noise else "hessian"


@kernel
def _sum_of_squares(term: LeastSquares, z: Array, y: Response) -> Array:
    return y.weighted(term.misfit(z, y) ** 2).sum()


def raw_residuals(fitted: Fitted) -> Floats:
    """N: y less the mean, for one fit. NaN if the model has no mean."""
    problem, z = fitted.problem, fitted.solution.z
    if problem.linear:
        return least_squares.residuals_at(problem, fitted.y, z)[0]
    return fitted.y[0] - (mean_of(problem, z[0]) if problem.has_mean else np.nan)


class Fit:
    """One fit. ``lk.intervals``, ``lk.compare`` and the other routes take it."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted
        self.problem = fitted.problem

    @property
    def model(self) -> BaseModel:
        return self.problem.model

    @property
    def method(self) -> str:
        """The route that gave the estimate: ``analytic``, ``autodiff``, ``firth`` or ``reml``."""
        return self.fitted.route

    @functools.cached_property
    def derivatives(self) -> str:
        """How the model was differentiated: ``autodiff``, or by finite differences, with why and how accurately."""
        solution = self.fitted.solution
        return how_differentiated(self.problem.term, lambda: self.fitted.objective.local(solution.z, solution.root))

    @property
    def x(self) -> Predictors:
        return self.problem.design.users_x(self.problem.design.x)

    @property
    def y(self) -> Floats:
        return self.problem.design.users_y(self.fitted.y[0])

    @property
    def n(self) -> int:
        """The number of observations, with each row taken as often as it counts."""
        return self.problem.n

    @property
    def dof(self) -> int:
        """The number of rows, less the parameters other than a curve's noise."""
        return self.problem.dof

    @property
    def estimate(self) -> pd.Series:
        """Maximum likelihood, so ``sigma**2`` is ``RSS / N``."""
        return pd.Series(self.fitted.solution.theta[0], parameter_index(self.problem), name="estimate", copy=True)

    @property
    def stderr(self) -> pd.Series:
        """By ``stderr_method``. NaN where no error can be given."""
        return pd.Series(self.fitted.parameter_errors()[0], parameter_index(self.problem), name="stderr", copy=False)

    @property
    def stderr_method(self) -> str:
        return stderr_method(self.problem, self.method)

    @property
    def cov(self) -> pd.DataFrame:
        return self.covariance_from(self.fitted.solution.error_root)

    @property
    @quietly
    def corr(self) -> pd.DataFrame:
        """The correlations, which unlike the covariances do not depend on units."""
        unit = self.fitted.solution.spread(self.problem.transform.T)[0] / self.fitted.parameter_errors().T
        return pd.DataFrame(unit @ unit.T, parameter_index(self.problem), parameter_index(self.problem))

    @quietly
    def covariance_from(self, root: Floats) -> pd.DataFrame:
        """Label the covariance that a 1 x P x P root of the coordinates' covariance gives."""
        spread = self.fitted.solution.spread(self.problem.transform.T, root)[0]
        return pd.DataFrame(spread @ spread.T, parameter_index(self.problem), parameter_index(self.problem))

    @property
    def loglik(self) -> float:
        """With all its constants. For a REML fit, the restricted one."""
        return float(self.fitted.solution.loglik[0])

    def _criterion(self, penalty: float) -> float:
        return np.nan if self.fitted.adjusted else penalty * self.problem.size - 2 * self.loglik

    @property
    def aic(self) -> float:
        """It counts ``sigma``. NaN for a Firth or REML fit, which is not at the maximum."""
        return self._criterion(2.0)

    @property
    def bic(self) -> float:
        return self._criterion(float(np.log(self.n)))

    @property
    def status(self) -> str:
        return STATUSES[self.fitted.solution.status[0]]

    @property
    def message(self) -> str:
        if self.method == "firth" and self.fitted.solution.cause[0] == Cause.OK:
            return "Firth's adjusted score was solved."
        return self.fitted.solution.message(0, self.problem)

    @property
    def residuals(self) -> Floats:
        """y less the fitted mean, in the shape of y. NaN if the model has no mean."""
        return self.problem.design.users_y(raw_residuals(self.fitted))

    @property
    def effects(self) -> pd.DataFrame:
        """The ``mode`` and ``sd`` of each random effect or latent value, given the data and the estimate."""
        return effects_table(self.fitted)

    @functools.cached_property
    def _squares(self) -> float:
        """The residual sum of squares, in units of ``yerr`` if there is one."""
        problem, solution = self.problem, self.fitted.solution
        if problem.free_noise and not self.fitted.adjusted and solution.cause[0] in (Cause.OK, Cause.NO_RESIDUALS):
            return self.n * float(solution.theta[0, -1]) ** 2
        if problem.least_squares and not problem.linear:
            return float(_sum_of_squares(problem.term, solution.z, self.fitted.objective.response)[0])
        return float(np.sum(problem.design.whitened(raw_residuals(self.fitted)) ** 2))

    @property
    def residual_sd(self) -> float:
        """``sqrt(RSS / (N - D))``, as R and NIST report it."""
        return (
            float(np.sqrt(self._squares / self.dof)) if self.dof > 0 and self.problem.design.fully_observed else np.nan
        )

    @property
    def chi2(self) -> float:
        """The misfit against known noise, or Pearson's for Poisson and binomial counts. Otherwise NaN."""
        known = self.problem.least_squares and not self.problem.has_noise
        return self._squares / self.problem.fixed_noise**2 if known else self._pearson.statistic

    @property
    def pvalue(self) -> float:
        """The chance of a ``chi2`` this large if the model and the errors are right."""
        if not self.problem.least_squares:
            return self._pearson.pvalue
        return float(special.chdtrc(self.dof, self.chi2)) if self.dof > 0 else np.nan

    @functools.cached_property
    def _pearson(self) -> Pearson:
        return pearson(self.fitted)

    def __repr__(self) -> str:
        return fit_summary(self).text()

    def _repr_html_(self) -> str:
        return fit_summary(self).html()


def checked(fit: object) -> Fit:
    if not isinstance(fit, Fit):
        raise ModelError(f"Expected the result of lk.fit, not {type(fit).__name__}.")
    return fit


def fit_title(fit: Fit) -> str:
    design = fit.problem.design
    against = f" against {', '.join(design.columns)}" if 0 < len(design.columns) < 6 else ""
    rows = f"{fit.n // design.width:,} rows"
    if (sides := fit.fitted.response.side) is not None:
        rows += (
            f", {int(np.sum((sides[0] != 0) * (1 if design.repeats is None else design.repeats))):,} of them censored"
        )
    return f"{fit.model!r} of {design.y_name}{against}, {rows}"


def fit_summary(fit: Fit) -> Summary:
    estimate, stderr = fit.estimate, fit.stderr
    table = pd.DataFrame(
        {"estimate": list(map(number, estimate, stderr)), "stderr": [number(error, digits=4) for error in stderr]},
        estimate.index,
    )
    lines = [f"stderr: {STDERR_METHODS[fit.stderr_method]}"]
    if fit.problem.free_noise:
        kind = {"firth": "Firth's estimate", "reml": "REML's estimate"}.get(fit.method, "sqrt(RSS / N)")
        lines.append(f"{fit.model.noise} is {kind}; residual_sd, sqrt(RSS / (N - D)), is {number(fit.residual_sd)}")
    if math.isfinite(fit.chi2):
        lines.append(f"chi2: {number(fit.chi2)} on {fit.dof:,} degrees of freedom, p = {number(fit.pvalue, digits=3)}")
    lines += fit.model.notes(fit.problem.design, fit.problem.parameters)
    lines += [f"latent values: integrated out {integral.term.method}" for integral in integrals_of(fit.fitted)]
    criteria = "" if fit.fitted.adjusted else f", AIC {number(fit.aic)}, BIC {number(fit.bic)}"
    criteria += ", restricted, so comparable only between fits with the same mean" * (fit.method == "reml")
    lines += [f"derivatives: {fit.derivatives}"] if boxes_in(fit.problem.term) else []
    lines += [f"log-likelihood: {number(fit.loglik)}{criteria}", *fit.problem.design.date_notes]
    lines.append(
        f"status: {fit.status}" + (f". {fit.message}" if fit.status != "ok" or fit.fitted.solution.named.any() else "")
    )
    return Summary(f"{fit_title(fit)}, by the {fit.method} route", [table, *lines])
