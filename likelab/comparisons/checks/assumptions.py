"""Whether the data look like the model's own: residual diagnostics, calibrated on refitted simulations.

Each statistic is computed for the data and for replicates of the fit, and standardised among them. One is an alarm if
it is further out than the furthest statistic of nearly every replicate (Westfall and Young 1993). That holds the
chance of any false alarm at ``FALSE_ALARM``, for every model and at every sample size.
"""

import contextlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import ndtri

from likelab.comparisons.checks.evidence import Case, Finding, Unavailable
from likelab.comparisons.checks.simulation import BUDGET, refit_cost, source_at_estimate
from likelab.inference import least_squares
from likelab.inference.estimation import route_for
from likelab.inference.fitted import Fitted
from likelab.inference.information.sandwich import sandwich_root
from likelab.inference.optimise.search import is_laborious
from likelab.inference.resampling.replicates import refits
from likelab.inference.results import Fit, raw_residuals
from likelab.inference.runtime.batching import kernel
from likelab.inference.solution import MAXIMA
from likelab.models.advice import advice
from likelab.models.arrays import EPS, Array, Floats, quietly
from likelab.models.terms.independent import Independent

FALSE_ALARM = 0.03
REPLICATES, FEWEST = 999, 39
FEWEST_DOF = 4
MOST_AXES = 20
TWO_SIDED = ("misfit", "skewed noise", "serial correlation", "sandwich")
# The sandwich interval survives these. After the others no interval of this model can be relied on.
REPAIRABLE = ("uneven noise", "heavy tails", "skewed noise", "misfit", "sandwich")


@kernel
def _standard_residuals(term: Any, z: Array, y: Array) -> Array:
    """Normal scores for a continuous law with a cdf, since those exist whatever its tails; otherwise Pearson's."""
    law = term.distribution(z)
    if not (isinstance(law, dist.Normal) or law.support.is_discrete):
        with contextlib.suppress(NotImplementedError):
            return ndtri(jnp.clip(law.cdf(y), EPS, 1 - EPS))
    with contextlib.suppress(NotImplementedError):
        return (y - law.mean) / jnp.sqrt(law.variance)
    return jnp.full_like(y, jnp.nan)


def _residuals(fitted: Fitted) -> Floats:
    """B x N, with a spread of about 1 under the model. NaN where it has no cdf and no moments."""
    problem, z = fitted.problem, fitted.solution.z
    if not problem.linear and not (type(problem.term) is Independent and problem.design.fully_observed):
        return fitted.objective.residuals(z)
    if not problem.linear:
        return _standard_residuals(problem.term, z, fitted.objective.data, work=problem.design.n)
    scale = z[:, -1:] if problem.has_noise else problem.fixed_noise
    residuals = least_squares.residuals_at(problem, fitted.y, z) / scale
    return problem.design.whitened(residuals)


def _smooth_shapes(axis: Floats, count: int) -> Floats:
    """Orthonormal polynomials of degree 1 and up in the ranks of ``axis``, as columns."""
    levels, ranks = np.unique(axis, return_inverse=True)
    degree = max(min(count, len(levels) - 1), 0)
    polynomials = np.polynomial.legendre.legvander(2 * ranks / len(levels) - 1, degree)
    return np.linalg.qr(polynomials)[0][:, 1:].astype(np.float64)


@dataclass(frozen=True)
class _Statistics:
    """The diagnostics of a batch of fits, by kind: B x something, each about normal under the model."""

    shapes: dict[str, Floats]
    """By the name of a predictor, or of the fitted mean."""
    ordered: bool
    """Whether the order of the rows could mean something."""
    binary: bool

    @classmethod
    def of(cls, fit: Fit) -> "_Statistics":
        y, problem = fit.fitted.y[0], fit.problem
        axes = {f"'{name}'": column for name, column in list(problem.design.columns.items())[:MOST_AXES]}
        count = min(problem.size + 2, (fit.n + problem.size) // 2) if len(axes) == 1 else 3
        if len(axes) > 1 and np.isfinite(mean := y - raw_residuals(fit.fitted)).all():
            axes["the fitted mean"] = mean

        def monotone(values: Floats) -> bool:
            return bool((np.diff(values) >= 0).all() or (np.diff(values) <= 0).all())

        # Rows that someone has sorted by y are correlated for that reason alone.
        ordered = not monotone(y) or any(map(monotone, problem.design.columns.values()))
        shapes = {name: _smooth_shapes(axis, count) for name, axis in axes.items() if np.ptp(axis) > 0}
        return cls(shapes, ordered, bool(np.isin(y, (0, 1)).all()))

    @quietly
    def __call__(self, fitted: Fitted) -> dict[str, Floats]:
        if not (kept := np.isin(fitted.solution.cause, MAXIMA)).any():
            return {}
        fitted = fitted if kept.all() else fitted.take(kept)
        problem, residuals = fitted.problem, _residuals(fitted)
        n, mean_square = problem.design.n, np.vecdot(residuals, residuals)[:, None] / problem.design.n
        unit = residuals / np.sqrt(mean_square)
        squares = unit * unit

        def explained(values: Floats, count: int | None) -> Floats:
            # The cube root makes a chi-square nearly normal.
            sums = [np.sum((values @ shapes[:, :count]) ** 2, axis=1) for shapes in self.shapes.values()]
            return np.cbrt(np.array(sums).reshape(-1, len(values)).T / n / values.var(axis=1, keepdims=True))

        found = {"curvature": explained(unit, None)}
        if self.ordered:
            found["serial correlation"] = np.vecdot(unit[:, 1:], unit[:, :-1])[:, None] / n
        if not self.binary:
            found["uneven noise"] = explained(np.abs(unit), 2)
            found["heavy tails"] = -n / np.vecdot(squares, squares)[:, None]
            found["skewed noise"] = np.vecdot(squares, unit)[:, None] / np.vecdot(squares, np.abs(unit))[:, None]
            if not problem.free_noise:
                found["misfit"] = np.cbrt(mean_square)
        rows = slice(problem.size - problem.free_noise)
        robust = fitted.errors(sandwich_root(fitted))[:, rows]
        found["sandwich"] = np.log(robust / fitted.errors(fitted.solution.root)[:, rows])
        return found


class _Alarm(NamedTuple):
    kind: str
    column: int
    observed: float
    usual: float


class Assumptions(NamedTuple):
    tested: list[str]
    findings: list[Finding]


@quietly
def examine(case: Case) -> Assumptions:
    """Raises ``Unavailable`` where the diagnostics cannot be calibrated."""
    problem, fitted = case.problem.expansion[0], case.maximum.expanded
    source = source_at_estimate(case)
    if fitted.solution.cause[0] not in MAXIMA:
        raise Unavailable("the likelihood has no maximum")
    if problem.dof < FEWEST_DOF:
        raise Unavailable("there are too few rows")
    cost = (refit_cost(problem) + problem.design.n * (60 + problem.size**2 / 2)) * (
        100 if is_laborious(fitted.objective, fitted.solution) else 1
    )
    count = int(np.clip(BUDGET / cost, FEWEST, REPLICATES))
    if count * cost > 2 * BUDGET:
        raise Unavailable("calibrating the diagnostics on so large a problem takes minutes")
    statistics = _Statistics.of(Fit(fitted))
    batches = [statistics(fitted), *filter(None, refits(source, route_for(problem, "auto"), count, statistics))]
    pooled = {kind: np.concatenate([batch[kind] for batch in batches]) for kind in batches[0]}
    scores = {kind: _standardised(values, kind in TWO_SIDED) for kind, values in pooled.items() if values.size}
    scores = {kind: values for kind, values in scores.items() if np.isfinite(values[0]).any()}
    furthest = np.sort(np.hstack([np.zeros((len(pooled["sandwich"]), 1)), *scores.values()])[1:].max(axis=1))
    if not scores or not (allowed := int(FALSE_ALARM * (len(furthest) + 1))):
        raise Unavailable("the model has no residuals or scores that can be calibrated")
    findings = []
    for kind, values in scores.items():
        if values[0].max() > furthest[-allowed]:
            column = int(np.argmax(values[0]))
            alarm = _Alarm(kind, column, pooled[kind][0, column], np.nanmedian(pooled[kind][1:, column]))
            findings.append(Finding(_sentence(alarm, Fit(fitted), list(statistics.shapes)), kind))
    return Assumptions(list(scores), findings)


def _standardised(values: Floats, two_sided: bool) -> Floats:
    """Minus infinity where a statistic does not exist or does not vary."""
    masked = np.ma.masked_invalid(values)
    # Quantiles, so that the data's own statistic cannot hide by inflating the spread.
    low, middle, high = np.quantile(masked.filled(masked.mean(axis=0).filled(0.0)), [0.05, 0.5, 0.95], axis=0)
    scores = (values - middle) / np.where(values > middle, high - middle, middle - low)
    usable = np.isfinite(scores) & (np.minimum(high - middle, middle - low) > 1e-4)
    return np.where(usable, np.abs(scores) if two_sided else scores, -np.inf)


def _sentence(alarm: _Alarm, fit: Fit, axes: list[str]) -> str:
    kind, column, observed, usual = alarm
    residuals = _residuals(fit.fitted)[0]
    if kind == "curvature":
        return (
            f"The residuals show curvature along {axes[column]}: a smooth trend explains {observed**3:.0%} of them, "
            f"where the model expects {usual**3:.1%}. The mean has the wrong shape, so no interval holds. "
            "Try another model."
        )
    if kind == "serial correlation":
        return (
            f"The residuals show serial correlation: {observed:.2f} between neighbouring rows. Every interval here "
            "takes the rows as independent, so none holds. Model the correlation or the trend, or thin the data."
        )
    if kind == "uneven noise":
        return (
            f"The noise is uneven: {axes[column]} explains {observed**3:.0%} of the variation in the residuals' size, "
            f"so the model's own intervals are in doubt. Use {advice().sandwich}, or model the noise."
        )
    if kind == "heavy tails":
        furthest = fit.problem.design.row_name(int(np.argmax(np.abs(residuals))))
        return (
            f"The residuals have heavy tails or outliers: their kurtosis is {-1 / observed:.3g} where the model "
            f"expects {-1 / usual:.3g}, and {furthest} is furthest out. Intervals for the noise do not hold. "
            f"Use {advice().sandwich}, or a distribution with heavier tails, such as Student's t."
        )
    if kind == "skewed noise":
        return (
            f"The residuals lean further to the {'right' if observed > usual else 'left'} than the model allows, with "
            f"a skewness of {np.mean(residuals**3) / np.mean(residuals**2) ** 1.5:.2f}. Bands for new observations "
            f"do not hold. Use {advice().sandwich}, or another distribution."
        )
    if kind == "misfit" and np.isfinite(fit.chi2):
        return (
            f"Chi-square is {fit.chi2:.4g} on {fit.dof:,} degrees of freedom (p = {fit.pvalue:.3g}): the scatter is "
            f"{np.sqrt(fit.chi2 / fit.dof):.2f} times the stated errors. Either the model or yerr is wrong. If it is "
            f"yerr, use {advice().rescale} or {advice().sandwich}."
        )
    if kind == "misfit":
        return (
            f"The data are {'over' if observed > usual else 'under'}dispersed: their chi-square is "
            f"{(observed / usual) ** 3:.2f} times what the model expects. Use {advice().sandwich}, or a distribution "
            "with a free spread, such as the negative binomial."
        )
    return (
        f"The sandwich error of '{fit.problem.layout.labels[column]}' is {np.exp(observed):.2f} times its Hessian "
        f"error, where the model expects {np.exp(usual):.2f}, so the model's own intervals are in doubt. "
        f"Use {advice().sandwich}."
    )
