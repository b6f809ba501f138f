"""The test that some rows have given values: exact, cluster-robust, by r*, calibrated, or by chi-square."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import solve_triangular

from likelab.inference.confidence import choice
from likelab.inference.confidence.calibration import Calibration, unidentified
from likelab.inference.confidence.endpoints import interval_ends
from likelab.inference.confidence.methods import (
    Landscape,
    each_target,
    landscapes,
    maximum_likelihood,
    plan_for,
    row_bounds,
)
from likelab.inference.confidence.profile_likelihood import HIGHER, Profiles
from likelab.inference.confidence.root_search import crossings
from likelab.inference.display import number
from likelab.inference.fitted import Fitted, mapped_ends
from likelab.inference.information.sandwich import Clustered
from likelab.inference.optimise.constraints import optimum_under
from likelab.inference.optimise.search import starts
from likelab.inference.runtime.alerts import warn_user
from likelab.inference.solution import MAXIMA, lengths
from likelab.models.arrays import Floats, Ints, quietly
from likelab.models.errors import ModelError
from likelab.models.parameters import quoted
from likelab.models.problem import Problem

# A test has no level, so it chooses its method and its number of draws as an interval at this one does.
USUAL_LEVEL = 0.95


@dataclass(frozen=True)
class RatioTest:
    """The result of ``lk.lr_test``."""

    statistic: float
    """Twice the log-likelihood ratio."""
    df: int
    pvalue: float
    method: str
    """``exact``, ``rstar``, ``calibrated``, ``cluster``, or ``profile`` for the large-sample distribution."""

    def __repr__(self) -> str:
        return (
            f"Likelihood-ratio test: statistic {number(self.statistic, digits=4)}, df {self.df}, "
            f"p = {number(self.pvalue, digits=3)} ({self.method})"
        )


class Null(NamedTuple):
    rows: Ints
    psi: Floats


class Options(NamedTuple):
    method: str
    replicates: int | None
    seed: int


class _Constrained(NamedTuple):
    z: Floats
    """1 x P."""
    r: float
    """The root of the statistic, which for one row has its sign."""
    correction: float
    converged: bool


@quietly
def test_of(fitted: Fitted, null: Null, options: Options) -> RatioTest:
    problem, rows, df = fitted.problem, null.rows, len(null.rows)
    plan, names = plan_for(fitted, options.method), quoted(problem.names[row] for row in rows)
    slopes = np.nan_to_num(fitted.gradients[0, rows] / np.abs(fitted.gradients[0, rows]).max(axis=1, keepdims=True))
    if plan.constant[rows].any() or (df > 1 and (rows >= problem.size).any() and np.linalg.matrix_rank(slopes) < df):
        raise ModelError(f"The parameters cannot set {names} freely, so there is nothing to test. Leave one out.")
    noise = problem.has_noise & (rows == problem.size - 1)
    if plan.formula == "exact" and plan.by_formula[rows].all() and (df == 1 or not noise.any()):
        return (_of_noise if noise.any() else _of_weights)(maximum_likelihood(fitted), null)
    if options.method == "rstar" and df > 1:
        raise ModelError(f"r* tests one value, and not {df}. Use method='auto'.")

    landscape = next(landscapes(fitted, options.method, USUAL_LEVEL))
    found = (_fit_of_one if df == 1 else _fit_of_several)(fitted, landscape, null)
    if np.isnan(found.r):
        if (rows < problem.size).all():
            # The data are impossible under the null.
            return RatioTest(np.inf, df, 0.0, "exact")
        raise ModelError(f"No parameters were found that give {names} the null value and make the data possible.")
    if df == 1 and (parameter := plan.sole[rows[0]]) >= 0:
        # A monotone function of one parameter has the test of that parameter, as it has its interval.
        value = problem.to_parameters(found.z)[0, parameter]
        if mapped_ends(fitted, rows[0] - problem.size, parameter, *sorted([value, fitted.values[0, parameter]])):
            return test_of(fitted, Null(np.array([parameter]), np.array([value])), options)
    if plan.formula == "cluster":
        return RatioTest(found.r**2, df, _cluster_pvalue(fitted, null), "cluster")
    return _by_rule(fitted, landscape, null, found, options)


def _by_rule(fitted: Fitted, landscape: Landscape, null: Null, found: _Constrained, options: Options) -> RatioTest:
    df, statistic, (low, high) = len(null.rows), found.r**2, (ends[null.rows] for ends in row_bounds(fitted))
    on_bound, method = bool(((null.psi == low) | (null.psi == high)).any()), options.method
    identified = found.converged or not unidentified(landscape.objective, landscape.peak, found.z)[0]
    regular = identified and not on_bound
    if landscape.rule is not None and df == 1 and (regular or method == "rstar"):
        profiles = _profiles(fitted, landscape, null)
        if method == "rstar" or interval_ends(profiles, profiles.cutoffs(USUAL_LEVEL), low, high).corrected.all():
            # Far beyond an interval's ends r* may not exist, and there r will do.
            if method == "rstar" and np.isnan(found.correction):
                raise ModelError("r* does not exist at this null value. Use method='auto'.")
            if not np.isnan(found.correction):
                return RatioTest(statistic, df, _rstar_pvalue(profiles, found.r + found.correction), "rstar")
    needy = landscape.calibrated or not regular or landscape.fallback[0]
    if method != "profile" and landscape.objective.penalty is None and needy:
        plain = maximum_likelihood(fitted)
        draws = choice.chosen_replicates(
            plain, USUAL_LEVEL, method, options.replicates, 1 if identified else choice.THOROUGH
        )
        calibration = Calibration.of(landscape.objective, landscape.peak, draws, options.seed)
        targets, r = each_target(fitted, null.rows, 1), np.array([found.r])
        pvalue = calibration._replace(thorough=not identified).pvalues(targets, found.z, r, landscape.peak.root)[0]
        if not np.isnan(pvalue):
            return RatioTest(statistic, df, float(pvalue), "calibrated")
        if method == "calibrated":
            raise ModelError("The data sets that were drawn under this null could not be fitted. Use method='profile'.")
    problem = fitted.problem
    if method == "auto" and regular and df > 1 and problem.free_noise and problem.size - 1 not in null.rows:
        # A curve is near enough to linear for F to allow for its estimated noise, which chi-square does not.
        return dataclasses.replace(by_f(problem, problem.dof * np.expm1(statistic / problem.n), df), method="profile")
    return by_chi_square(statistic, df, on_bound, identified, options)


def by_chi_square(statistic: float, df: int, on_bound: bool, identified: bool, options: Options) -> RatioTest:
    """With one value on a bound, the statistic is 0 half of the time (Self and Liang 1987)."""
    if not identified and options.method == "auto":
        warn_user(
            "The null leaves a parameter without effect, so the chi-square p-value may be far too small. "
            "Use method='calibrated', which needs a model that can draw data and may take minutes."
        )
    share = 0.5 if on_bound and df == 1 and statistic > 1e-6 else 1.0
    return RatioTest(statistic, df, share * float(special.chdtrc(df, statistic)), "profile")


def _profiles(fitted: Fitted, landscape: Landscape, null: Null) -> Profiles:
    return Profiles.of(landscape.objective, each_target(fitted, null.rows, 1)[0], landscape.peak, landscape.rule)


def _fit_of_one(fitted: Fitted, landscape: Landscape, null: Null) -> _Constrained:
    profiles, psi = _profiles(fitted, landscape, null), null.psi
    roots, other = profiles.at(psi, [profiles.along_ridge(psi), profiles.peak.z]), profiles.afresh(psi)
    if not (other.excess[0] > roots.excess[0] + HIGHER and profiles.jumped(roots.z, other.z)[0]):
        roots.adopt(np.zeros(1, int), other)
    _warn_if_higher(landscape, roots.excess[0])
    return _Constrained(roots.z, float(roots.r[0]), float(roots.correction[0]), bool(roots.converged[0]))


def _fit_of_several(fitted: Fitted, landscape: Landscape, null: Null) -> _Constrained:
    objective, peak = landscape.objective.take(np.zeros(2, int)), landscape.peak
    origins, errors = np.vstack([peak.z, starts(landscape.objective)]), np.repeat(lengths(peak.root), 2, axis=0)
    optima = optimum_under(objective, each_target(fitted, null.rows, 2), np.tile(null.psi, (2, 1)), [origins], errors)
    best = optima.take(np.array([np.argmax(optima.value + 1e-6 * optima.converged)]))
    _warn_if_higher(landscape, excess := float(best.value[0] - peak.loglik[0]))
    root = float(np.sqrt(max(-2 * excess, 0.0))) if np.isfinite(excess) else np.nan
    return _Constrained(best.z, root, np.nan, bool(best.converged[0]))


def _warn_if_higher(landscape: Landscape, excess: float) -> None:
    if excess > HIGHER and landscape.peak.cause[0] in MAXIMA:
        warn_user(f"The log-likelihood is higher by {excess:.3g} under the null, so the fit is only a local maximum.")


def _rstar_pvalue(profiles: Profiles, statistic: float) -> float:
    """One less the level at which r* is the cutoff. With few degrees of freedom that is not the normal quantile."""

    def miss(_: Ints, quantile: Floats) -> Floats:
        return profiles.cutoffs(float(special.erf(quantile[0] / np.sqrt(2))))[:, int(statistic < 0)] - size

    # Beyond this the level rounds to 1, so the shift found here serves further out.
    size = min(abs(statistic), 6.0)
    quantile = crossings(miss, np.array([max(size, 1e-3)]), limits=(0.0, 8.0)).distance[0]
    return float(2 * special.ndtr(size - abs(statistic) - min(quantile, 8.0)))


def _wald_square(fitted: Fitted, null: Null) -> tuple[float, Floats]:
    """The squared distance from the null in reported standard errors, and the gradients of whitened contrasts."""
    gradients = fitted.gradients[:, null.rows]
    triangle = np.asarray(np.linalg.qr(fitted.solution.spread(gradients)[0].T, mode="r")).T
    if not (np.abs(np.diagonal(triangle)) > 0).all():
        raise ModelError(f"This test needs standard errors. {fitted.solution.message(0, fitted.problem)}")
    whitened = solve_triangular(
        triangle, np.column_stack([fitted.values[0, null.rows] - null.psi, gradients[0]]), lower=True
    )
    return float(whitened[:, 0] @ whitened[:, 0]), whitened[None, :, 1:]


def _of_weights(fitted: Fitted, null: Null) -> RatioTest:
    return by_f(fitted.problem, _wald_square(fitted, null)[0], len(null.rows))


def by_f(problem: Problem, square: float, df: int) -> RatioTest:
    """In a linear model the likelihood ratio follows from ``F = square / df``; with known noise it is ``square``."""
    if not problem.has_noise:
        return RatioTest(square, df, float(special.chdtrc(df, square)), "exact")
    statistic = float(problem.n * np.log1p(square / problem.dof))
    return RatioTest(statistic, df, float(special.fdtrc(df, problem.dof, square / df)), "exact")


def _of_noise(fitted: Fitted, null: Null) -> RatioTest:
    """RSS over the null's variance is chi-square, and the test has equal tails."""
    n, dof, ratio = fitted.problem.n, fitted.problem.dof, (fitted.values[0, null.rows[0]] / null.psi[0]) ** 2
    pvalue = 2 * min(special.chdtr(dof, n * ratio), special.chdtrc(dof, n * ratio))
    return RatioTest(float(n * (ratio - 1 - np.log(ratio))) if ratio < np.inf else np.inf, 1, float(pvalue), "exact")


def _cluster_pvalue(fitted: Fitted, null: Null) -> float:
    """Student's t with Satterthwaite's degrees of freedom. Several values get Hotelling's T**2, with the least."""
    problem, df = fitted.problem, len(null.rows)
    if problem.free_noise and (noise := null.rows == problem.size - 1).any():
        # As for its interval, the noise is taken on a log scale.
        sigma = fitted.values[0, problem.size - 1]
        shifted = sigma * (1 - np.log(sigma * np.sqrt(problem.n / problem.dof) / null.psi))
        null = Null(null.rows, np.where(noise, shifted, null.psi))
    square, contrasts = _wald_square(fitted, null)
    dof = float(Clustered.of(fitted).dof(contrasts).min())
    if not dof > df - 1:
        raise ModelError(f"There are too few clusters to test {df} values jointly. Test fewer.")
    return float(special.fdtrc(df, dof - df + 1, square * (dof - df + 1) / (dof * df)))
