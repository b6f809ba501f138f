"""The check that the likelihood is the user's own distribution, as NumPyro evaluates it.

Every route shares one traced function and one set of stand-in densities, so no two of them could show a fault there.
"""

import copy
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from likelab.comparisons.checks.evidence import Case, Check, Evidence
from likelab.models.arrays import EPS, Floats, float64
from likelab.models.distributions.densities import parts_of, support_ends
from likelab.models.distributions.tails import TRUNCATIONS, truncation_ends
from likelab.models.errors import DataError, ModelError
from likelab.models.kinds.copies import with_copies
from likelab.models.problem import Problem
from likelab.models.response import ABOVE, BELOW, OBSERVED, Response
from likelab.models.terms.distributed import CENSORING_WRAPPERS
from likelab.models.terms.independent import Independent
from likelab.models.tracing.parts import dismantle

NAME = "log-likelihood = NumPyro's"
# NumPyro's log-beta function errs by 1e-6, and a density may hold three of them.
SAME_ROW = 1e-5
# NumPyro clips probabilities and subtracts cdfs, so it is not trusted on smaller ones than this.
LEAST_CHANCE = 1e-9
# Nor on a row whose terms are so large that their rounding passes this.
MOST_ROUNDING = 1e-2
UNMASKED_CDFS = (dist.MixtureGeneral, dist.MixtureSameFamily, dist.TransformedDistribution, dist.FoldedDistribution)


def density(case: Case, evidence: Evidence) -> None:
    """Made in every comparison of a model that returns a distribution of independent rows."""
    problem, fitted = case.problem, case.subject
    if problem.model.returns_mean or not isinstance(problem.term, Independent) or not problem.term.states_support:
        return
    if not np.isfinite(fitted.solution.loglik[0]):
        return
    theirs, rounding = _by_numpyro(problem, fitted.solution.theta[0], fitted.response[0])
    rows = np.flatnonzero(np.isfinite(theirs) & (rounding < MOST_ROUNDING))
    if not len(rows):
        return
    ours = fitted.objective.rows(fitted.solution.z)[0]
    gaps = np.nan_to_num(np.abs(ours - theirs) / (1 + np.abs(theirs) + rounding / SAME_ROW), nan=np.inf)[rows]
    row = rows[np.argmax(gaps)]
    detail = (
        f"the log-likelihood of {problem.design.row_name(int(row))} is {ours[row]:.9g} here and {theirs[row]:.9g} by "
        f"NumPyro, the widest gap among the {len(rows):,} of {len(ours):,} rows on which NumPyro is accurate"
    )
    check = Check(NAME, float(gaps.max()), SAME_ROW, detail)
    if check.passed or not _has_changed(problem):
        evidence.checks.append(check)


def _has_changed(problem: Problem) -> bool:
    """Whether a value that the function captures has changed since the fit, which keeps the old one."""
    try:
        now: Any = Problem.bind(problem.model, problem.design).term
    except (ModelError, DataError):
        return True
    then: Any = problem.term
    arrays = zip(now.traced.captured, then.traced.captured, strict=True)
    return now.traced.program != then.traced.program or not all(np.array_equal(*pair, True) for pair in arrays)


@float64
def _by_numpyro(problem: Problem, theta: Floats, y: Response) -> tuple[Floats, Floats]:
    """Each row's log-likelihood, NaN where NumPyro has none to trust, and the most that rounding may have cost it."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            distribution = _users_object(problem, theta)
            rows = _rows(distribution, y, problem)
    except Exception:  # NumPyro refuses a parameter on its limit, and the user's function may have changed.
        return np.full(problem.design.n, np.nan), np.zeros(problem.design.n)
    arrays: list[Any] = []
    dismantle(distribution, arrays)
    # A density's terms are as large as size * log(size), where the size may be a count, a shape or a concentration.
    size = max(np.abs(np.nan_to_num(np.asarray(array, float), posinf=0, neginf=0)).max() for array in [1, *arrays])
    sizes = np.maximum(size, np.abs(y.values)) if distribution.support.is_discrete else np.full(len(rows), size)
    return rows, 30 * EPS * sizes * (1 + np.log(sizes))


def _users_object(problem: Problem, theta: Floats) -> dist.Distribution:
    model, design = problem.model, problem.design
    values = jax.tree.map(jnp.asarray, problem.layout.split(theta) | problem.fixed)
    x = jax.tree.map(jnp.asarray, design.x)
    if model.copies:
        distribution = with_copies(model.observe, model.copies, design, values, False)(x, values)
    else:
        distribution = model.observe(design.users_x(x), values, design.rows)
    while isinstance(distribution, dist.Independent | dist.ExpandedDistribution):
        distribution = distribution.base_dist
    # The response was checked against the support before the fit, with its ends allowed.
    distribution = copy.copy(distribution)
    distribution._validate_args = False
    return distribution


def _rows(distribution: Any, y: Response, problem: Problem) -> Floats:
    shape, window, parts = problem.design.y_shape, problem.design.window, parts_of(distribution)
    values = y.values.reshape(shape)
    # NumPyro picks a category by an integer.
    rows = distribution.log_prob(values.astype(int) if distribution.support.is_discrete else values)
    rows = np.broadcast_to(rows, shape)
    if distribution.support.is_discrete or any(isinstance(part, CENSORING_WRAPPERS) for part in parts):
        rows = np.where(rows > np.log(LEAST_CHANCE), rows, np.nan)
    if any(map(_is_beyond_numpyro, parts)):
        return np.full(values.size, np.nan)
    least, most = (-np.inf, np.inf) if window is None else (end.reshape(shape) for end in window)
    if y.side is not None:
        side = y.side.reshape(shape)
        # Limits that come alone are not among the values that the truth may have.
        low, high = np.nextafter(values, np.inf), np.nextafter(values, -np.inf)
        low, high = (low, high) if y.upper is None else (values, y.upper.reshape(shape))
        chance = _log_chance(distribution, np.where(side == BELOW, least, low), np.where(side == ABOVE, most, high))
        rows = np.where(side == OBSERVED, rows, chance)
    return np.ravel(rows if window is None else rows - _log_chance(distribution, least, most))


def _is_beyond_numpyro(part: Any) -> bool:
    if isinstance(part, dist.FoldedDistribution):
        # NumPyro's density, unlike its sampler, leaves out any transform under the fold.
        return len(part.transforms) > 1
    return isinstance(part, TRUNCATIONS) and bool(np.isnan(_log_chance(part.base_dist, *truncation_ends(part))).any())


def _log_chance(distribution: Any, low: Any, high: Any) -> Floats:
    """log P(low <= Y <= high) by NumPyro's cdf, or NaN."""
    # Those of mixtures and transforms take no account of their parts' supports.
    if any(type(part) in UNMASKED_CDFS for part in parts_of(distribution)):
        return np.full(np.shape(low), np.nan)
    discrete, (least, most) = distribution.support.is_discrete, support_ends(distribution.support)

    def cdf(end: Any) -> Floats:
        # Infinite ends are left out, since some cdfs are loops that do not end there.
        inside = np.asarray(distribution.cdf(np.where(np.isinf(end), 0.0, end)))
        return np.where((end < least) | (end == -np.inf), 0.0, np.where(end >= most, 1.0, inside))

    try:
        chance = cdf(np.floor(high)) - cdf(np.ceil(low) - 1) if discrete else cdf(high) - cdf(low)
    except NotImplementedError:
        return np.full(np.shape(low), np.nan)
    return np.log(np.where(chance > LEAST_CHANCE, chance, np.nan))
