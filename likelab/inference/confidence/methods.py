"""Which route gives each row its interval, and that interval, or whether it would cover a given value."""

import dataclasses
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from likelab.inference.confidence import pivots
from likelab.inference.confidence.endpoints import interval_ends
from likelab.inference.confidence.profile_likelihood import Profiles
from likelab.inference.estimation import estimate, route_for
from likelab.inference.fitted import Fitted, derived, mapped_ends
from likelab.inference.information import firth
from likelab.inference.information.expected import Regularity, candidate_rules, moments, regularity
from likelab.inference.optimise.constraints import Targets
from likelab.inference.optimise.newton import magnitude
from likelab.inference.optimise.objective import Objective
from likelab.inference.resampling.bootstrap import studentised_ends
from likelab.inference.solution import Cause, Solution
from likelab.models.arrays import Floats, Ints, Mask, quietly
from likelab.models.errors import ModelError
from likelab.models.limits import one_of
from likelab.models.terms.protocol import Rule

METHODS = ("auto", "wald", "exact", "profile", "rstar", "sandwich", "cluster", "bootstrap")
FORMULAS = {"wald": pivots.wald, "exact": pivots.exact, "sandwich": pivots.sandwich, "cluster": pivots.cluster}
# Past this many evaluations of a row, r* is slow, and there are so many rows that it hardly differs from r.
MOST_TERMS = 250_000_000
# In standard errors. r* at a truth nearer the estimate than this is taken at this distance.
NEAREST_TRUTH = 0.005
STUDY_BOOTSTRAP = 999


class Table(NamedTuple):
    lower: Floats
    upper: Floats
    methods: list[str]
    excess: float
    """The most by which a profile rose above the fit's log-likelihood."""


def higher_order(fitted: Fitted) -> Regularity:
    """The rule that r* needs, or why there is no r*."""
    if not fitted.problem.obstacle("expectation") and fitted.problem.support_moves:
        return Regularity(None, "the model is not regular: its support moves with its parameters")
    return regularity(fitted, trusting=True)


def default_rule(fitted: Fitted) -> Rule | None:
    """The rule for r* where that is the default, and otherwise None."""
    problem = fitted.problem
    if problem.obstacle("expectation"):
        return None
    expectations = 0 if problem.linear else problem.term.expectation_cost(candidate_rules(problem, fitted.y)[0])
    # Each end takes about two fits, each with its Hessian and its expectations.
    terms = 4 * problem.size * (problem.cost * problem.size**2 / 16 + expectations)
    return higher_order(fitted).rule if terms <= MOST_TERMS else None


def check_method(method: str) -> None:
    one_of("The interval method", method, METHODS)


class _Plan(NamedTuple):
    """The rows that have a formula, and for the others the likelihood to profile."""

    formula: str | None
    by_formula: Mask
    sole: Ints
    """For each row, the parameter whose interval it is the image of, or -1."""
    constant: Mask
    """The quantities that no free parameter moves."""


def _plan(fitted: Fitted, method: str) -> _Plan:
    check_method(method)
    method = "cluster" if method == "auto" and fitted.problem.design.cluster is not None else method
    size = fitted.problem.size
    sole, linear = fitted.structure
    sole = np.concatenate([np.full(size, -1), sole if method not in ("wald", "bootstrap") else sole * 0 - 1])
    if method == "exact" and not fitted.problem.linear:
        raise ModelError(
            "Exact intervals exist only for uncensored Gaussian, Polynomial and Linear fits. Use method='auto'."
        )
    constant = np.append(np.zeros(size, bool), _constant(fitted))
    if method in ("exact", "auto") and fitted.problem.linear:
        return _Plan("exact", np.concatenate([np.ones(size, bool), linear]), sole, constant)
    return _Plan(method if method in FORMULAS else None, np.full(len(sole), method in FORMULAS), sole, constant)


def _constant(fitted: Fitted) -> Mask:
    """Whether each quantity is flat at the estimates, and has one value within ten standard errors of the first."""
    problem = fitted.problem
    flat = ~fitted.moves()
    if not flat.any():
        return flat
    first = fitted.take(np.array([np.argmax(fitted.solution.ok)]))
    theta, errors = problem.to_parameters(first.solution.z), first.parameter_errors()
    reach = (
        10 * np.where(errors > 0, errors, magnitude(theta)) * np.random.default_rng(0).uniform(-1, 1, (64, theta.size))
    )
    values = derived(problem, np.clip(theta + reach, problem.layout.low, problem.layout.high))[0]
    return flat & (values == first.values[:, problem.size :]).all(axis=0)


def maximum_likelihood(fitted: Fitted) -> Fitted:
    """The same data at their maximum, which is what likelihood ratios and exact pivots are measured from."""
    if not fitted.adjusted:
        return fitted
    route = route_for(fitted.problem, "auto")
    return Fitted(fitted.problem, fitted.response, estimate(fitted.problem, fitted.response, route), route)


def _landscapes(fitted: Fitted, method: str) -> Iterator[tuple[Ints, Objective, Solution, Rule | None]]:
    """The members that share one kind of profile, with its objective, maxima and rule for r*."""
    plain, everyone = maximum_likelihood(fitted), np.arange(len(fitted.y))
    penalise = np.zeros(len(everyone), bool)
    if fitted.route == "firth" and method != "rstar" and (rule := regularity(fitted).rule):
        penalise = fitted.solution.ok & (~plain.solution.ok | _is_canonical(fitted, rule))
        if penalise.any():
            part = fitted.take(penalise)
            yield everyone[penalise], *firth.penalised(part.problem, part.response, part.solution, rule), None
    if not penalise.all():
        part = plain.take(~penalise) if penalise.any() else plain
        rule = None if method == "profile" else default_rule(part)
        if method == "rstar" and (len(everyone) == 1 or part.solution.ok.any()):
            rule = higher_order(part).required("The r* interval")
        yield everyone[~penalise], part.objective, part.solution, rule


def _is_canonical(fitted: Fitted, rule: Rule) -> bool:
    """Whether the observed information is the expected one. Firth's estimate is then the penalised maximum."""
    member = np.array([np.argmax(fitted.solution.ok)])
    objective, z, root = fitted.objective.take(member), fitted.solution.z[member], fitted.solution.root[member]
    observed = objective.fixing(np.ones(z.shape, bool)).local(z, root).information
    return bool(np.allclose(observed, moments(objective, rule, z, root).information, atol=1e-6))


def row_targets(fitted: Fitted, rows: Ints) -> Iterator[tuple[Ints, Targets]]:
    """The rows in at most two groups: those that are coordinates, and those that are functions of them."""
    direct = np.array([fitted.problem.coordinate_of(row) is not None for row in rows], bool)
    for group, function in ((rows[direct], None), (rows[~direct], fitted.problem.targets)):
        if len(group):
            yield group, Targets(function, group)


def each_target(fitted: Fitted, rows: Ints, count: int) -> list[Targets]:
    """For each row, its target for ``count`` members."""
    return [next(row_targets(fitted, np.full(1, row)))[1].take(np.zeros(count, int)) for row in rows]


def row_bounds(fitted: Fitted) -> tuple[Floats, Floats]:
    layout, endless = fitted.problem.layout, np.full(len(fitted.problem.quantities.labels), np.inf)
    return np.append(layout.low, -endless), np.append(layout.high, endless)


@quietly
def table(fitted: Fitted, level: float, method: str, replicates: int, seed: int) -> Table:
    """The interval of each row, for one data set."""
    plan, size = _plan(fitted, method), fitted.problem.size
    (low, high), count = row_bounds(fitted), len(plan.sole)
    if method == "bootstrap":
        lower, upper = studentised_ends(fitted, level, replicates, seed)
        return Table(np.clip(lower, low, high), np.clip(upper, low, high), [method] * count, 0.0)
    lower, upper, methods, excess = np.full(count, np.nan), np.full(count, np.nan), [plan.formula or ""] * count, 0.0
    if plan.formula:
        source = maximum_likelihood(fitted) if plan.formula == "exact" else fitted
        lower, upper = (ends[0] for ends in FORMULAS[plan.formula](source, level))
    settled, landscape, landmarks = plan.by_formula.copy(), None, None
    if plan.formula == "exact" and not np.isfinite(source.solution.loglik[0]):
        return Table(lower, upper, methods, excess)
    for stage in (np.arange(count) < size, np.arange(count) >= size):
        for row in np.flatnonzero(stage & ~settled & plan.constant):
            lower[row], upper[row], methods[row], settled[row] = *[fitted.values[0, row]] * 2, "exact", True
        for row in np.flatnonzero(stage & (plan.sole >= 0)):
            parameter = plan.sole[row]
            if image := mapped_ends(fitted, int(row) - size, parameter, lower[parameter], upper[parameter]):
                (lower[row], upper[row]), methods[row], settled[row] = image, methods[parameter], True
        for rows, targets in row_targets(fitted, np.flatnonzero(stage & ~settled)):
            landscape = landscape or next(_landscapes(fitted, method))
            (_, objective, peak, rule), first = landscape, np.zeros(len(rows), int)
            profiles = Profiles.of(objective.take(first), targets, peak.take(first), rule)
            ends = interval_ends(profiles, profiles.cutoffs(level), low[rows], high[rows], landmarks=landmarks)
            lower[rows], upper[rows] = np.where(ends.corrected | (method != "rstar"), ends.value, np.nan).T
            for row, corrected in zip(rows, map(all, ends.corrected), strict=True):
                methods[row] = "rstar" if method == "rstar" or (rule is not None and corrected) else "profile"
            excess, landmarks = max(excess, float(ends.excess.max())), ends.landmarks
    if plan.formula is None and fitted.solution.cause[0] == Cause.INFINITE:
        # A search can only come near the limit that a quantity tends to.
        lower, upper = (
            np.where(fitted.values[0] < lower, fitted.values[0], lower),
            np.where(fitted.values[0] > upper, fitted.values[0], upper),
        )
    return Table(lower, upper, methods, excess)


@quietly
def covers(fitted: Fitted, truth: Floats, near: Floats | None, level: float, method: str, seed: int) -> Mask:
    """B x K: whether each interval holds the truth. One that cannot be computed does not.

    ``near`` is a point that meets every constraint, if one is known.
    """
    plan, size, count = _plan(fitted, method), fitted.problem.size, len(fitted.y)
    covered, settled = np.zeros((count, len(truth)), bool), plan.by_formula | np.isnan(truth)
    if method == "bootstrap":
        for replicate in np.flatnonzero(fitted.solution.ok):
            # Seeding by the data keeps each inner bootstrap independent, however the study is split up.
            own_seed = seed + zlib.crc32(fitted.y[replicate].tobytes())
            one = fitted.take(np.array([replicate]))
            lower, upper = studentised_ends(one, level, STUDY_BOOTSTRAP, own_seed, warn=False)
            covered[replicate] = (lower <= truth) & (truth <= upper)
        return covered
    if plan.formula:
        lower, upper = FORMULAS[plan.formula](maximum_likelihood(fitted) if plan.formula == "exact" else fitted, level)
        covered = (lower <= truth) & (truth <= upper)
    images = [
        row for row in np.flatnonzero(plan.sole >= 0) if _is_image(fitted, int(row) - size, plan.sole[row], truth)
    ]
    settled[images] = settled[plan.constant] = True
    covered[:, plan.constant] = (fitted.values == truth)[:, plan.constant]
    for members, objective, peak, rule in _landscapes(fitted, method) if not settled.all() else ():
        alive = np.flatnonzero(np.isfinite(peak.loglik))
        for rows, targets in row_targets(fitted, np.flatnonzero(~settled)) if len(alive) else ():
            member, column = np.tile(alive, len(rows)), np.repeat(np.arange(len(rows)), len(alive))
            profiles = Profiles.of(objective.take(member), targets.take(column), peak.take(member), rule)
            low, high = (ends[rows[column]] for ends in row_bounds(fitted))
            held = _holds(profiles, truth[rows[column]], (low, high), near, level, method)
            covered[members[member], rows[column]] = held
    covered[:, images] = covered[:, plan.sole[images]]
    return covered


def _holds(
    profiles: Profiles, truth: Floats, bounds: tuple[Floats, Floats], near: Floats | None, level: float, method: str
) -> Mask:
    """Whether each interval holds the truth.

    Where the profile is near a parabola, that is so if the signed root at the truth is within the cutoff. Only for the
    other members are the ends found.
    """
    gap, least, cutoffs = truth - profiles.estimate, NEAREST_TRUTH * profiles.scale, profiles.cutoffs(level)
    too_near = profiles.peak.ok & (np.abs(gap) < least) & (profiles.rule is not None)
    psi = np.where(too_near, profiles.estimate + np.copysign(least, gap), truth)
    guess = profiles.along_ridge(psi)
    roots = profiles.at(psi, [guess], interpolate=False)
    statistic = roots.r + roots.correction if method == "rstar" else roots.best
    held, lopsided = (statistic <= cutoffs[:, 0]) & (-statistic <= cutoffs[:, 1]), profiles.lopsided(psi, roots.r)

    doubtful = np.where(held, lopsided & (psi * profiles.estimate < 0), lopsided | ~roots.sure)
    if len(odd := np.flatnonzero(held & ~doubtful & profiles.strays(roots.z, [guess]))):
        doubtful[odd] = profiles.take(odd).is_mirror(profiles.take(odd).maximum_above(roots.z[odd]))
    if len(odd := np.flatnonzero(~held & ~doubtful)):
        plain = dataclasses.replace(profiles.take(odd), rule=None)
        doubtful[odd] = (plain.afresh(psi[odd]).excess > roots.excess[odd] + 0.01) | plain.bent(cutoffs[odd, 0])
    if len(odd := np.flatnonzero(doubtful)):
        part, (low, high) = profiles.take(odd), (ends[odd] for ends in bounds)
        if part.targets.function is None:
            # Only a function can come back through a pole, so a parameter's other end is not needed.
            side = np.where(np.isnan(roots.best), gap, -roots.best)[odd] * (gap[odd] != 0)
            low = np.where((side > 0) & (gap[odd] > 0), part.estimate, low)
            high = np.where((side < 0) & (gap[odd] < 0), part.estimate, high)
        # The truth stands in for the other rows' paths, from which an interval's ends are also fitted.
        ends = interval_ends(part, cutoffs[odd], low, high, landmarks=None if near is None else near[None])
        lower, upper = np.where(ends.corrected | (method != "rstar"), ends.value, np.nan).T
        held[odd] = (lower <= truth[odd]) & (truth[odd] <= upper)
    return held


def _is_image(fitted: Fitted, quantity: int, parameter: int, truth: Floats) -> bool:
    """Whether the quantity is monotone in its parameter wherever the batch's estimates and the truth lie."""
    seen = np.append(fitted.values[fitted.solution.ok, parameter], truth[parameter])
    return mapped_ends(fitted, quantity, parameter, seen.min(), seen.max()) is not None
