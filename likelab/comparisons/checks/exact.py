"""The routes of a comparison that involve no randomness, each with the checks that it makes possible."""

import numpy as np
import pandas as pd

from likelab.comparisons.checks.evidence import Case, Check, Evidence, Finding, Unavailable, worst
from likelab.comparisons.sentences import Sentence
from likelab.inference import least_squares
from likelab.inference.confidence import methods as interval_methods
from likelab.inference.confidence import pivots
from likelab.inference.covariances import derived_covariance, determined
from likelab.inference.display import number
from likelab.inference.estimation import derivation
from likelab.inference.fitted import Fitted, with_quantities
from likelab.inference.information.observed import finite_differences
from likelab.inference.optimise import search as solver
from likelab.inference.optimise.newton import magnitude
from likelab.inference.optimise.whitening import root_of
from likelab.inference.results import Fit
from likelab.inference.solution import MAXIMA, Cause, lengths
from likelab.models.advice import advice
from likelab.models.arrays import EPS, Floats
from likelab.models.kinds.doubled import Doubled
from likelab.models.tracing.user_code import boxes_in

# Estimates and scores are compared in standard errors, and covariances relative to the variances.
SAME_ESTIMATE, SAME_COVARIANCE, SAME_DIFFERENCES = 1e-6, 1e-9, 1e-6
# A user's formula may be right and still lose digits, as the normal equations do.
SAME_AS_DERIVED = 1e-5
SAME_HEIGHT = 1e-3
# The most rows x parameters**2 for which other starts are tried, and rows x parameters**3 for profiles.
MOST_SEARCH_WORK, MOST_PROFILE_WORK = 2e6, 5e8


def maximum(case: Case, evidence: Evidence) -> None:
    """Made in every comparison: the fit must have ended at a maximum."""
    fitted = case.maximum
    if case.on_bound:
        evidence.checks.append(_highest_within_bounds(case))
    elif case.subject.solution.cause[0] not in MAXIMA:
        evidence.checks.append(_status_check(case))
    elif fitted.solution.ok[0]:
        fixed = np.ones(fitted.solution.z.shape, bool)
        score = fitted.objective.fixing(fixed).local(fitted.solution.z, fitted.solution.root).score
        gap = float(lengths(score)[0])
        detail = f"the maximum lies {gap:.3g} standard errors from the estimate"
        evidence.checks.append(Check("zero score at the estimate", gap, SAME_ESTIMATE + case.slack, detail))


def _highest_within_bounds(case: Case) -> Check:
    """On a bound the score need not be 0, but no step that is allowed may raise the likelihood."""
    fitted, layout = case.maximum, case.problem.layout
    z, errors = fitted.solution.z[0], lengths(np.nan_to_num(fitted.solution.root[0]))
    steps = np.diag(np.where(errors > 0, errors, np.maximum(magnitude(z), magnitude(layout.start))))
    sizes = np.outer([-1, 1], 10.0 ** -np.arange(1, 7)).reshape(-1, 1, 1)
    points = np.clip(z + sizes * steps, layout.low, layout.high).reshape(-1, z.size)
    values = fitted.objective.take(np.zeros(len(points), int)).value(points)
    gain, label = max(float(values.max() - fitted.solution.loglik[0]), 0.0), layout.labels[np.argmax(values) % z.size]
    detail = f"a step in '{label}' raises the log-likelihood by {gain:.3g}" if gain else "every step lowers it"
    return Check("highest point within the bounds", gain, SAME_HEIGHT + case.slack, detail)


def _status_check(case: Case) -> Check:
    fit = Fit(case.subject)
    return Check(
        "regular maximum", np.inf, 0.0, Sentence(lambda: f"the fit is {fit.status}. {fit.message.rstrip('.')}")
    )


def analytic(case: Case, evidence: Evidence) -> None:
    problem = case.problem
    if case.linear:
        _built_in_closed_form(case, evidence)
    elif problem.model.closed_form is None and problem.model.closed_form_cov is None:
        raise Unavailable(str(problem.obstacle("closed form")))
    if problem.model.closed_form is not None:
        _derived_estimates(case, evidence)
    if problem.model.closed_form_cov is not None:
        _derived_covariance(case, evidence)


def _built_in_closed_form(case: Case, evidence: Evidence) -> None:
    problem, y = case.problem, case.fit.fitted.response
    closed = Fitted(problem, y, least_squares.solve(problem, y.values), "analytic")
    evidence.estimates["analytic"] = closed.values[0]
    evidence.stderrs["analytic"] = closed.errors(closed.solution.root)[0]
    if not closed.solution.ok[0]:
        return
    record_default_intervals(case, evidence)
    root = closed.solution.root[0]
    gap = worst(np.linalg.solve(root, case.optimised.solution.z[0] - closed.solution.z[0]))[1]
    detail = f"the estimates differ by {gap:.3g} standard errors"
    evidence.checks.append(Check("closed form = optimiser", gap, SAME_ESTIMATE + case.slack, detail))
    evidence.checks.append(_loglik_in_users_units(closed))
    if not case.subject.adjusted:
        evidence.stderrs["least-squares"] = closed.errors()[0]
        relative = np.linalg.solve(root, case.hessian_root[0])
        gap = worst(relative @ relative.T - np.eye(problem.size))[1]
        detail = f"the covariances differ by {gap:.3g} of a variance"
        evidence.checks.append(Check("analytic = hessian covariance", gap, SAME_COVARIANCE + case.slack, detail))


def _loglik_in_users_units(closed: Fitted) -> Check:
    """The other routes share the conditioned coordinates, so only this one could see a wrong map back from them."""
    problem, basis, theta = closed.problem, closed.problem.basis, closed.solution.theta[0]
    assert basis is not None
    design = problem.design
    terms = basis.terms(design.x, design.n, Doubled)
    parts = (terms[k] * weight for k, weight in (dict(zip(basis.free, theta, strict=False)) | basis.held).items())
    residuals, blur = Doubled(closed.y[0]), np.zeros(design.n)
    for part in parts:
        residuals, blur = residuals - part, blur + EPS * np.abs(part.high)
    scale = theta[-1] if problem.has_noise else problem.fixed_noise
    costs = [
        np.sum(design.whitened(residuals.high / scale) ** 2) / 2,
        problem.n * np.log(np.sqrt(2 * np.pi) * scale),
        design.log_errors,
    ]
    gap = abs(float(sum(costs) + closed.solution.loglik[0]))
    tolerance = 1e-9 * float(np.abs(costs).sum()) + float(np.sum(design.whitened(blur / scale) ** 2))
    return Check("log-likelihood in the user's units", gap, tolerance, f"the log-likelihoods differ by {gap:.3g}")


def _derived_estimates(case: Case, evidence: Evidence) -> None:
    problem, found = case.problem, case.optimised
    derived, optimised = derivation(problem, found.y[0]), found.solution.theta[0]
    evidence.estimates["analytic"] = with_quantities(problem, derived[None])[0]
    given, errors = np.flatnonzero(~np.isnan(derived)), found.errors(found.solution.root)[0, : problem.size]
    measurable = (errors[given] > 0).all()
    gaps = (derived - optimised) / (errors if measurable else np.maximum(np.abs(derived), np.abs(optimised)) + 1e-300)
    place, gap = worst(gaps[given])
    tolerance = SAME_AS_DERIVED + case.slack
    named = [k for k in given if not abs(gaps[k]) <= tolerance] or [given[place]]
    detail = "; ".join(
        f"'{problem.layout.labels[k]}' is {derived[k]:.9g} by the closed form and {optimised[k]:.9g} by the optimiser: "
        f"off by {derived[k] - optimised[k]:.3g}" + (f", or {abs(gaps[k]):.3g} standard errors" if measurable else "")
        for k in named
    )
    if not measurable:
        # With no standard errors the maximum may not be a single point, as for a median, so its height decides.
        point = np.where(np.isnan(derived), optimised, derived)
        # A threshold such as min(y) is on the very edge of the support, where rounding decides if it is possible.
        point += np.clip(optimised - point, -8 * EPS * np.abs(point), 8 * EPS * np.abs(point))
        gap = abs(float(found.solution.loglik[0] - found.objective.fixing(~np.isnan(derived)).value(point[None])[0]))
        detail += f"; the log-likelihoods differ by {gap:.3g}"
    evidence.checks.append(Check("closed form = optimiser", gap, tolerance, detail))


def _derived_covariance(case: Case, evidence: Evidence) -> None:
    problem, labels = case.problem, case.problem.layout.labels
    derived = derived_covariance(problem, case.subject.y[0])
    evidence.stderrs["analytic"] = np.append(np.sqrt(derived.diagonal()), [np.nan] * len(problem.quantities.labels))
    hessian = Fit(case.subject).covariance_from(case.hessian_root).to_numpy()
    errors, given = np.sqrt(hessian.diagonal()), ~np.isnan(derived.diagonal())
    compared = np.outer(given, given) | ~given.any()
    place, gap = worst(np.where(compared, (derived - hessian) / np.outer(errors, errors), 0.0))
    i, j = divmod(place, problem.size)
    entry = f"the variance of '{labels[i]}'" if i == j else f"the covariance of '{labels[i]}' and '{labels[j]}'"
    detail = f"{entry} is {derived[i, j]:.9g} by closed_form_cov and {hessian[i, j]:.9g} by the Hessian"
    detail += f": a ratio of {derived[i, j] / hessian[i, j]:.6g}" if i == j else ""
    evidence.checks.append(Check("analytic = hessian covariance", gap, SAME_AS_DERIVED + case.slack, detail))


def autodiff(case: Case, evidence: Evidence) -> None:
    found, problem = case.optimised, case.problem
    evidence.estimates["autodiff"] = found.values[0]
    if problem.linear or not found.solution.ok[0] or problem.cost * problem.size**2 > MOST_SEARCH_WORK:
        return
    gain, detail = 0.0, "other starts find nothing higher"
    if (other := solver.higher_maximum(found.objective, found.solution)) is not None:
        gain, labels = float(other.value[0] - found.solution.loglik[0]), problem.layout.labels
        theta = problem.to_parameters(other.z[0])
        place = ", ".join(f"{label}={number(value)}" for label, value in zip(labels, theta, strict=True))
        detail = f"the log-likelihood is higher by {gain:.3g} at {place}"
    evidence.checks.append(check := Check("no higher maximum", gain, SAME_HEIGHT + case.slack, detail))
    if not check.passed:
        sentence = f"The fit is only a local maximum: {detail}. Start there, or rule it out with bounds."
        evidence.findings.append(Finding(sentence, "local maximum"))


def hessian(case: Case, evidence: Evidence) -> None:
    fitted = case.subject
    if fitted.solution.cause[0] in MAXIMA and not (fitted.solution.ok[0] or case.on_bound):
        evidence.checks.append(_status_check(case))
    errors = fitted.errors(case.hessian_root)[0]
    if np.isnan(errors).all():
        raise Unavailable(f"the fit's status is {Fit(fitted).status}, and it has no standard errors")
    evidence.stderrs["hessian"] = errors
    evidence.intervals["wald"] = interval_methods.table(fitted, case.level, "wald", 0, case.seed)[:2]
    if case.problem.design.cluster is not None:
        evidence.stderrs["cluster"] = fitted.errors()[0]
        record_default_intervals(case, evidence)
    elif fitted.solution.ok[0] and case.problem.dof > 0:
        if case.problem.free_noise:
            evidence.stderrs["least-squares"] = fitted.errors()[0]
        robust = interval_methods.table(fitted, case.level, "sandwich", 0, case.seed)
        evidence.intervals["sandwich"] = robust.lower, robust.upper


def numerical(case: Case, evidence: Evidence) -> None:
    fitted, solution = case.subject, case.subject.solution
    if boxes_in(case.problem.term):
        raise Unavailable("the fit's own derivatives are finite differences, so this check would not be independent")
    # A search that stalled is examined too, since a wrong hand-written derivative is a common cause.
    if solution.cause[0] not in (Cause.OK, Cause.ON_BOUND, Cause.UNIDENTIFIED, Cause.STALLED):
        raise Unavailable(f"the fit's status is {Fit(fitted).status}")
    objective = determined(fitted)
    if objective.fixed.all():
        raise Unavailable("no parameter has a standard error")
    differences = finite_differences(objective, solution.z[0])
    if not differences.error < 1e-2:
        raise Unavailable("the log-likelihood's values are too rough, or too near rounding, for finite differences")
    free = ~objective.fixed[0]
    root = root_of(differences.basis[None], differences.information[None], free[None])
    evidence.stderrs["numerical"] = fitted.errors(root)[0]
    local = objective.fixing(np.ones_like(objective.fixed)).local(solution.z, differences.basis[None])
    tolerance = max(SAME_DIFFERENCES, 10 * differences.error) + case.slack
    labels = np.array(case.problem.layout.labels)[free]
    place, gap = worst((local.score[0] - differences.score)[free])
    detail = f"the scores differ by {gap:.3g} of their spread, most along '{labels[place]}'"
    evidence.checks.append(Check("autodiff = finite-difference score", gap, tolerance, detail))
    place, gap = worst((local.information[0] - differences.information)[np.ix_(free, free)])
    detail = f"the Hessians differ by {gap:.3g} of the curvature, most along '{labels[place // len(labels)]}'"
    evidence.checks.append(Check("autodiff = finite-difference Hessian", gap, tolerance, detail))


def record_default_intervals(case: Case, evidence: Evidence) -> None:
    if evidence.best is not None:
        return
    found = interval_methods.table(case.subject, case.level, "auto", 0, case.seed)
    columns = {"estimate": case.subject.values[0], "lower": found.lower, "upper": found.upper, "method": found.methods}
    evidence.best = pd.DataFrame(columns, case.problem.names)
    for method in dict.fromkeys(found.methods):
        own = np.array(found.methods) == method
        evidence.intervals.setdefault(method, (np.where(own, found.lower, np.nan), np.where(own, found.upper, np.nan)))


def profile(case: Case, evidence: Evidence) -> None:
    problem, solution = case.problem, case.subject.solution
    if not np.isfinite(solution.loglik[0]) or solution.cause[0] == Cause.STALLED:
        raise Unavailable("the likelihood has no known maximum to profile from")
    if problem.cost * problem.size**3 > MOST_PROFILE_WORK:
        raise Unavailable(lambda: f"profiling so large a fit takes minutes; {advice().intervals} does it")
    found = interval_methods.table(case.subject, case.level, "profile", 0, case.seed)
    evidence.intervals["profile"] = found.lower, found.upper
    record_default_intervals(case, evidence)
    if case.linear and solution.ok[0]:
        evidence.checks.append(_profile_of_weights(case, found.lower, found.upper))
    elif solution.cause[0] in MAXIMA:
        detail = f"a profile rises {found.excess:.3g} above the fit's log-likelihood"
        evidence.checks.append(Check("profiles stay below the maximum", found.excess, SAME_HEIGHT + case.slack, detail))


def _profile_of_weights(case: Case, lower: Floats, upper: Floats) -> Check:
    """In a linear model the likelihood ratio of a weight is ``N log(1 + u**2 / N)``, with u in Hessian errors."""
    fitted, n, cutoff = case.maximum, case.problem.n, pivots.normal_quantile(case.level)
    weights = slice(case.problem.size - case.problem.has_noise)
    estimate, error = fitted.values[0, weights], fitted.errors(fitted.solution.root)[0, weights]
    half = np.sqrt(n * np.expm1(cutoff**2 / n)) if case.problem.has_noise else cutoff
    gap = worst(np.array([estimate - lower[weights], upper[weights] - estimate]) / error - half)[1]
    rounding = case.rounding + EPS * np.abs(estimate / error).max()
    detail = f"the ends differ by {gap:.3g} standard errors"
    return Check("profile = its closed form", gap, 1e-5 * half + 100 * rounding, detail)
