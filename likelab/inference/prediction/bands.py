"""Bands for the fitted curve and for a new observation."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from likelab.inference.confidence import pivots
from likelab.inference.confidence.choice import default_rule
from likelab.inference.confidence.endpoints import interval_ends
from likelab.inference.confidence.profile_likelihood import Profiles
from likelab.inference.covariances import covariance_root
from likelab.inference.fitted import Fitted
from likelab.inference.information.sandwich import Clustered
from likelab.inference.optimise.constraints import Targets
from likelab.inference.prediction.groups import group_bands, read_rows
from likelab.inference.prediction.mean_curve import MeanCurve
from likelab.inference.prediction.predictive import predictive_quantiles
from likelab.inference.resampling.bootstrap import REPLICATES
from likelab.inference.results import Fit, checked
from likelab.inference.solution import lengths
from likelab.models.arrays import Floats, Ints, Mask, quietly
from likelab.models.data import read_errors
from likelab.models.design import Design, Predictors, columns_of
from likelab.models.errors import DataError, ModelError
from likelab.models.limits import confidence, flag

# A profile band costs a pass over the data for each point. Where that is too much, the delta method is close to it.
MOST_PROFILE_WORK = 300_000
# Along one predictor, the band's shape can be interpolated from this many points.
FEWEST_KNOTS, MOST_KNOTS = 64, 512
AT_THE_ESTIMATE = ("analytic", "hessian", "numerical", "fisher")


@quietly
def predict(
    fit: Fit,
    x: Any = None,
    *,
    level: float = 0.95,
    covariance: str | None = None,
    simultaneous: bool = False,
    yerr: Any = None,
    part: str | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """The fitted mean at ``x`` (by default the fitted rows), with its band and that of a new observation.

    The curve's band is exact for linear models and follows the profile likelihood for others. A new observation is one
    that is neither censored nor truncated, and is taken on its own, without what its neighbours say about it.

    Parameters
    ----------
    x
        In the form that ``fit`` was given. For a model with factors, a table that has their columns too. With random
        effects, a group is a new one if its label is not a fitted one or its column is left out.
    level
        The bands' confidence level.
    covariance
        A method of ``lk.covariance``, for a symmetric band from that covariance.
    simultaneous
        Make the curve's band hold at every ``x`` at once (Scheffé). A new observation's band stays pointwise.
    yerr
        The new observations' errors, if the fit had errors. Without them, their band is NaN where it is unknown.
    part
        For a joint fit, which part to predict.

    Returns
    -------
    DataFrame
        ``mean, stderr, lower, upper`` for the curve, and ``obs_lower, obs_upper``, with a row for each ``x`` and
        response. ``attrs["method"]`` names the curve's band.

    Raises
    ------
    DataError
        If ``x`` is not in the fitted form, or holds an unknown level.
    ModelError
        If the model has no mean, or cannot be evaluated at new ``x``.

    Examples
    --------
    >>> fit = lk.fit(lk.Polynomial(1), data=lk.datasets.olympics(), x="year", y="seconds")
    >>> lk.predict(fit, [2012])["mean"].round(2).tolist()
    [9.6]
    """
    fitted, problem, level = checked(fit).fitted, fit.problem, confidence(level)
    if problem.model.effects(problem.design):
        if covariance or simultaneous or part:
            raise ModelError("With random effects, predict takes no covariance, simultaneous or part.")
        return _by_group(fitted, x, level, yerr, seed)
    curve = MeanCurve(fitted, part)
    design = curve.problem.design
    points = design.x if x is None else design.new_predictors(x)
    design.check_paired("x", x, yerr)
    mean, gradient = curve.at(points)
    if not fitted.problem.basis and not curve.is_fitted_design(points):
        _ = curve.on(points).term  # Tracing refuses a group code that the model has no element for.
    stderr = lengths(fitted.solution.spread(gradient, covariance_root(fitted, covariance, REPLICATES, seed)))[0]
    if np.isinf(fitted.solution.theta).any():
        # The gradient has only underflowed.
        stderr[(stderr == 0) & (mean != 0)] = np.nan
    dof = problem.dof if problem.free_noise and covariance not in AT_THE_ESTIMATE else np.inf
    targets, method = None if covariance else curve.targets(points), "delta"
    knots = _knots(fitted, points, len(mean))
    if design.cluster is not None and covariance in (None, "cluster"):
        some = gradient[:: -(-len(gradient) // FEWEST_KNOTS)]
        targets, method, dof = curve.targets(points), "cluster", float(np.nanmin(Clustered.of(fitted).dof(some)))
    elif problem.linear and not covariance:
        method = "exact"
    elif targets and not fitted.adjusted and len(knots):
        method = "profile"

    def band(dimensions: int) -> Floats:
        factor = band_factor(level, dimensions, dof)
        reach = factor * stderr[:, None] * [-1, 1]
        if method == "profile" and targets:
            profiled = _profile_ends(fitted, targets.take(knots), mean[knots], gradient[knots], factor, dimensions)
            if len(knots) == len(mean):
                return profiled
            stretch, (along,) = (profiled - mean[knots, None]) / reach[knots], columns_of(points).values()
            stretch[reach[knots] == 0] = 1.0
            reach *= np.column_stack([np.interp(along, along[knots], side) for side in stretch.T])
        elif targets and not problem.model.returns_mean:
            return _ridge_ends(fitted, targets, mean, gradient, factor)
        return mean[:, None] + reach

    pointwise = band(1)
    ends = band(max(int(_moving(fitted, curve).sum()), 1)) if flag("simultaneous", simultaneous) else pointwise
    same_rows = curve.is_fitted_design(points)
    errors = new_errors(design, yerr, len(mean), same_rows)
    if problem.model.has_one_scale(design):
        sigma = fitted.solution.z[0, -1] if covariance in AT_THE_ESTIMATE and problem.has_noise else noise_scale(fit)
        scatter = band_factor(level, 1, dof) * sigma * errors
        # Each side's distance adds in squares, which for a linear model is the exact prediction interval.
        new = mean[:, None] + np.hypot(pointwise - mean[:, None], scatter[:, None]) * [-1, 1]
    else:
        plain = same_rows and design.window is None and not design.has_errors
        target = curve.problem if plain else problem.on(design.at(points, np.nan_to_num(errors, nan=1.0)))
        new = predictive_quantiles(fitted, target, level, seed, pooled=len(mean) == 1) + 0 * errors[:, None]
    columns = {"mean": mean, "stderr": stderr, "lower": ends[:, 0], "upper": ends[:, 1]}
    table = pd.DataFrame(columns | {"obs_lower": new[:, 0], "obs_upper": new[:, 1]}, _index(design, points, len(mean)))
    table.attrs = {"method": method, "notes": design.date_notes}
    return table


def _by_group(fitted: Fitted, x: Any, level: float, yerr: Any, seed: int) -> pd.DataFrame:
    design = fitted.problem.design
    points = design.x if x is None else read_rows(fitted.problem, x)
    design.check_paired("x", x, yerr)
    errors = new_errors(design, yerr, design.at(points).n, x is None)
    columns, notes = columns_of(points), design.date_notes
    new = {name: int((columns[name] < 0).sum()) for name in fitted.problem.model.groupings()}
    notes += [
        f"The '{name}' of {count:,} row(s) is new, so its effects are unknown." for name, count in new.items() if count
    ]
    shown = {name: values for name, values in columns.items() if not new.get(name)}
    table = pd.DataFrame(group_bands(fitted, points, errors, level, seed), _index(design, shown, len(errors)))
    table.attrs = {"method": "simulation", "notes": notes}
    return table


def profile_reach(curve: MeanCurve, fitted: Fitted, x: Predictors, factor: float) -> Floats:
    """M x 2: how far the mean's profile band lies below and above it. NaN if the mean cannot be profiled."""
    mean, gradient = curve.at(x)
    if (targets := curve.targets(x)) is None:
        return np.full((len(mean), 2), np.nan)
    return np.abs(_profile_ends(fitted, targets, mean, gradient, factor, 1) - mean[:, None])


def _knots(fitted: Fitted, x: Predictors, count: int) -> Ints:
    """The points at which to profile: all, or some in order of the one predictor, or none."""
    affordable, columns = min(MOST_PROFILE_WORK // fitted.objective.work, MOST_KNOTS), list(columns_of(x).values())
    if len(columns) == 1 and len(columns[0]) < count:
        columns = []  # Several responses do not lie along one curve.
    if count * fitted.objective.work <= MOST_PROFILE_WORK and (count <= MOST_KNOTS or len(columns) != 1):
        return np.arange(count)
    if len(columns) != 1 or affordable < FEWEST_KNOTS:
        return np.arange(0)
    return np.argsort(columns[0])[np.linspace(0, count - 1, affordable).round().astype(int)]


def _profile_ends(
    fitted: Fitted, targets: Targets, mean: Floats, gradient: Floats, factor: float, dimensions: int
) -> Floats:
    problem, ends = fitted.problem, np.column_stack([mean, mean])
    # Under separation a mean can be flat at the estimate, and still in doubt.
    varies = np.flatnonzero(((gradient != 0).any(axis=1) | ~fitted.solution.ok) & np.isfinite(mean))
    if len(varies):
        first = np.zeros(len(varies), int)
        rule = None if problem.least_squares or dimensions > 1 else default_rule(fitted)
        profiles = Profiles.of(fitted.objective.take(first), targets.take(varies), fitted.solution.take(first), rule)
        # With estimated noise, the likelihood ratio is a function of the F statistic, whose quantile is known.
        cutoff = np.sqrt(problem.n * np.log1p(factor**2 / problem.dof)) if problem.free_noise else factor
        ends[varies] = interval_ends(profiles, cutoff, first - np.inf, first + np.inf, second_start=False).value
    return ends


def _ridge_ends(fitted: Fitted, targets: Targets, mean: Floats, gradient: Floats, factor: float) -> Floats:
    """The mean where the Wald region reaches farthest. For a regression, that is the Wald band on the link's scale."""
    solution = fitted.solution
    spread = solution.spread(gradient)[0]
    error = lengths(spread)[:, None]
    move = factor * np.where(error == 0, 0.0, spread / error) @ solution.error_root[0].T
    ends = np.column_stack([targets.linearised(solution.z + side * move)[0] for side in (-1, 1)])
    ordered = (ends[:, :1] <= mean[:, None]) & (mean[:, None] <= ends[:, 1:])
    return np.where(ordered, ends, mean[:, None] + factor * error * [-1, 1])


def band_factor(level: float, dimensions: int, dof: float) -> float:
    """The multiple of the standard error that covers ``dimensions`` directions at once."""
    if dimensions == 1:
        return pivots.normal_quantile(level) if np.isinf(dof) else pivots.t_quantile(level, dof)
    square = (
        special.chdtri(dimensions, 1 - level) if np.isinf(dof) else dimensions * special.fdtri(dimensions, dof, level)
    )
    return float(np.sqrt(square))


def noise_scale(fit: Fit) -> float:
    """The best guess at a curve's noise, for a new observation."""
    if not fit.problem.has_noise:
        return fit.problem.fixed_noise
    return fit.residual_sd if fit.problem.free_noise else float(fit.fitted.solution.z[0, -1])


def new_errors(design: Design, yerr: Any, count: int, same_rows: bool) -> Floats:
    """The multiples of the noise's scale that new observations have. NaN where they are unknown."""
    if not design.has_errors:
        if yerr is not None:
            raise DataError(
                "yerr was given, but the fit had none: its noise is estimated, and applies to new values too."
            )
        return np.ones(count)
    if yerr is not None:
        return read_errors(yerr, Design(count, y_unit=design.y_unit, responses=design.responses))
    own = np.full(design.n, np.nan) if design.yerr is None else design.yerr
    if np.ptp(by_row := own.reshape(design.rows, -1), axis=0).any():
        return own if same_rows and len(own) == count else np.full(count, np.nan)
    return np.resize(by_row[0], count)


def _moving(fitted: Fitted, curve: MeanCurve) -> Mask:
    """The coordinates that the mean depends on."""
    return (curve.at(curve.problem.design.x)[1] != 0).any(axis=0)


def _index(design: Design, x: Predictors, count: int) -> pd.Index:
    index: pd.Index = pd.RangeIndex(count // design.width)
    if len(columns := columns_of(x, design.x_name)) == 1:
        ((name, values),) = columns.items()
        index = pd.Index(design.levels[name][values.astype(int)] if name in design.levels else values, name=name)
    return (
        pd.MultiIndex.from_product([index, design.responses], names=[index.name, "response"])
        if design.responses
        else index
    )
