"""Which route gives each row its interval, and that interval."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from likelab.inference.confidence import choice, pivots
from likelab.inference.confidence.calibration import Calibration, calibrated_ends
from likelab.inference.confidence.endpoints import interval_ends
from likelab.inference.confidence.profile_likelihood import Profiles
from likelab.inference.estimation import estimate, route_for
from likelab.inference.fitted import Fitted, derived, mapped_ends
from likelab.inference.information import firth
from likelab.inference.information.expected import moments, regularity
from likelab.inference.optimise.constraints import Targets
from likelab.inference.optimise.newton import magnitude
from likelab.inference.optimise.objective import Objective
from likelab.inference.resampling.bootstrap import REPLICATES, studentised_ends
from likelab.inference.solution import Cause, Solution
from likelab.models.arrays import Floats, Ints, Mask, quietly
from likelab.models.errors import ModelError
from likelab.models.limits import one_of
from likelab.models.terms.protocol import Rule

METHODS = ("auto", "wald", "exact", "profile", "rstar", "calibrated", "sandwich", "cluster", "bootstrap")
FORMULAS = {"wald": pivots.wald, "exact": pivots.exact, "sandwich": pivots.sandwich, "cluster": pivots.cluster}


class Table(NamedTuple):
    lower: Floats
    upper: Floats
    methods: list[str]
    excess: float
    """The most by which a profile rose above the fit's log-likelihood."""


def check_method(method: str) -> None:
    one_of("The interval method", method, METHODS)


class Plan(NamedTuple):
    """The rows that have a formula, and for the others the likelihood to profile."""

    formula: str | None
    by_formula: Mask
    sole: Ints
    """For each row, the parameter whose interval it is the image of, or -1."""
    constant: Mask
    """The quantities that no free parameter moves."""


def plan_for(fitted: Fitted, method: str) -> Plan:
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
        return Plan("exact", np.concatenate([np.ones(size, bool), linear]), sole, constant)
    return Plan(method if method in FORMULAS else None, np.full(len(sole), method in FORMULAS), sole, constant)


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


class Landscape(NamedTuple):
    """The members of a batch that share one kind of profile."""

    members: Ints
    objective: Objective
    peak: Solution
    rule: Rule | None
    """Given where r* is wanted."""
    calibrated: bool
    fallback: Mask
    """The members whose rows are calibrated if r* turns out not to exist."""


def landscapes(fitted: Fitted, method: str, level: float) -> Iterator[Landscape]:
    plain, left = maximum_likelihood(fitted), np.ones(len(fitted.y), bool)

    def landscape(part: Fitted, members: Mask, rule: Rule | None, calibrated: bool = False) -> Landscape:
        fallback = np.zeros(len(part.y), bool)
        if method == "auto" and rule is not None and choice.affordable_replicates(part, level):
            fallback = choice.small_sample(part) & part.solution.ok
        return Landscape(np.flatnonzero(members), part.objective, part.solution, rule, calibrated, fallback)

    if fitted.route == "firth" and method in ("auto", "profile") and (rule := regularity(fitted).rule):
        left = ~(fitted.solution.ok & (~plain.solution.ok | _is_canonical(fitted, rule)))
        if not left.all():
            part = fitted.take(~left)
            objective, peak = firth.penalised(part.problem, part.response, part.solution, rule)
            yield Landscape(np.flatnonzero(~left), objective, peak, None, False, np.zeros(len(part.y), bool))
    if not left.any():
        return
    part = plain if left.all() else plain.take(left)
    rule = choice.default_rule(part) if method == "auto" else None
    if method == "rstar" and (len(left) == 1 or part.solution.ok.any()):
        rule = choice.higher_order(part).required("The r* interval")
    calibrated = left & (method == "calibrated")
    if method == "auto" and (needy := choice.needs_calibration(part, rule)).any():
        calibrated[left] = needy & choice.can_calibrate(part.take(needy), level)
    for members, own_rule in ((calibrated, None), (left & ~calibrated, rule)):
        if members.any():
            yield landscape(plain if members.all() else plain.take(members), members, own_rule, members is calibrated)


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
def table(fitted: Fitted, level: float, method: str, replicates: int | None, seed: int) -> Table:
    """The interval of each row, for one data set. With no ``replicates``, a simulation takes its own number."""
    plan, size = plan_for(fitted, method), fitted.problem.size
    (low, high), count = row_bounds(fitted), len(plan.sole)
    if method == "bootstrap":
        ends = studentised_ends(fitted, level, REPLICATES if replicates is None else replicates, seed)
        return Table(*_within_bounds(fitted, *ends), [method] * count, 0.0)
    lower, upper, methods, excess = np.full(count, np.nan), np.full(count, np.nan), [plan.formula or ""] * count, 0.0
    if plan.formula:
        source = maximum_likelihood(fitted) if plan.formula == "exact" else fitted
        lower, upper = _within_bounds(fitted, *(ends[0] for ends in FORMULAS[plan.formula](source, level)))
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
            landscape, first = landscape or next(landscapes(fitted, method, level)), np.zeros(len(rows), int)
            profiles = Profiles.of(landscape.objective.take(first), targets, landscape.peak.take(first), landscape.rule)
            for name, left in _attempts(landscape, method, done := np.zeros(len(rows), bool)):
                own, part = rows[left], profiles.take(left)
                part = part if name == "rstar" else dataclasses.replace(part, rule=None)
                if name == "calibrated":
                    draws = choice.chosen_replicates(fitted, level, method, replicates)
                    found = calibrated_ends(
                        Calibration.of(part.objective, part.peak, draws, seed),
                        part,
                        level,
                        low[own],
                        high[own],
                        landmarks,
                    )
                else:
                    found = interval_ends(part, part.cutoffs(level), low[own], high[own], landmarks=landmarks)
                lower[own], upper[own] = np.where(found.corrected | (name != "rstar"), found.value, np.nan).T
                methods = [name if row in own else old for row, old in enumerate(methods)]
                done[left] = ~np.isnan(lower[own] + upper[own]) | (name == "rstar") & found.corrected.all(axis=1)
                excess, landmarks = max(excess, float(found.excess.max())), found.landmarks
    if plan.formula is None and fitted.solution.cause[0] == Cause.INFINITE:
        # A search can only come near the limit that a quantity tends to.
        lower, upper = (
            np.where(fitted.values[0] < lower, fitted.values[0], lower),
            np.where(fitted.values[0] > upper, fitted.values[0], upper),
        )
    return Table(lower, upper, methods, excess)


def _attempts(landscape: Landscape, method: str, done: Mask) -> Iterator[tuple[str, Ints]]:
    """Each method to try, with the rows that are not yet ``done``. One method makes both ends of a row."""
    names = ["rstar"] * (landscape.rule is not None) + ["calibrated"] * int(
        landscape.calibrated | landscape.fallback[0]
    )
    for name in [*names, "profile"] if method == "auto" else [method]:
        if not done.all():
            yield name, np.flatnonzero(~done)


def _within_bounds(fitted: Fitted, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """Cut symmetric intervals at the parameters' bounds, and at their images for a quantity of one parameter."""
    (low, high), size = row_bounds(fitted), fitted.problem.size
    for quantity, parameter in enumerate(fitted.structure[0]):
        if parameter >= 0 and (image := mapped_ends(fitted, quantity, parameter, low[parameter], high[parameter])):
            low[size + quantity], high[size + quantity] = image
    return np.clip(lower, low, high), np.clip(upper, low, high)
