"""The simulation route of a comparison: a study at the estimate, checked against what is known exactly."""

import numpy as np
from scipy import special

from likelab.comparisons.checks.evidence import Case, Check, Evidence, Finding, Unavailable, monte_carlo_check
from likelab.comparisons.studies import Run, run_design
from likelab.comparisons.tally import Analysis
from likelab.inference.confidence.choice import calibration_cost, default_rule, refit_cost
from likelab.inference.estimation import route_for
from likelab.inference.information.expected import regularity
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.search import is_laborious
from likelab.inference.resampling.replicates import Source, refits
from likelab.models.advice import advice
from likelab.models.arrays import Floats

# With fewer replicates than ENOUGH, only Wald's coverage is measured, and the score's moments are not checked.
REPLICATES, ENOUGH, FEWEST = 4000, 100, 20
# Costs are counted in operations, and never timed, so that a seed gives the same report on any machine.
BUDGET = 1.5e10


def replicate_cost(case: Case) -> float:
    """That of ``refit_cost``, for the form that replicates have, and with the clusters' errors if there are any."""
    problem = case.problem.expansion[0]
    return refit_cost(problem) + (problem.design.cluster is not None) * 50.0 * problem.cost * problem.size**2


def source_at_estimate(case: Case) -> Source:
    case.require_maximum()
    if reason := case.problem.obstacle("simulation"):
        raise Unavailable(reason)
    if case.rounding > 1e-4:
        raise Unavailable("the noise is too near the rounding of y to be simulated")
    return Source(case.problem, case.subject.solution.z[0], case.seed)


def _plan(case: Case) -> tuple[int, tuple[str, ...]]:
    """The number of replicates, and the intervals whose coverage can be afforded."""
    problem, refit = case.problem.expansion[0], replicate_cost(case) * (20 if case.subject.adjusted else 1)
    profiles = 0.0
    if not case.linear:
        rule = default_rule(case.subject)
        expectation = 10 * problem.size * problem.term.expectation_cost(rule) if rule else 0
        # Without derivatives to follow, each constrained fit is a long search.
        rough = 1 if case.subject.solution.ok[0] else 100
        profiles = len(problem.names) * (2 * refit * rough + expectation)
        refit *= 100 if is_laborious(case.subject.objective, case.subject.solution) else 1
        profiles += calibration_cost(case.subject, case.level)
    methods: tuple[str, ...] = ("wald", "auto") if case.linear else ("wald", "profile", "auto")
    if (refit + profiles) * ENOUGH > BUDGET:
        profiles, methods = 0.0, methods if case.linear else ("wald",)
    count = int(min(BUDGET / (refit + profiles), REPLICATES)) // FEWEST * FEWEST
    if not count:
        raise Unavailable(
            lambda: f"even {FEWEST} refits of so large a problem take minutes; {advice().study} runs them"
        )
    return count, methods


def simulation(case: Case, evidence: Evidence) -> None:
    case.require_likelihood()
    source, (count, methods) = source_at_estimate(case), _plan(case)
    route = case.subject.route if case.subject.adjusted else route_for(case.problem, "auto")
    analysis = Analysis(case.subject.values[0], source.z, methods, case.level, case.seed, {})
    run = run_design(source, route, analysis, count)
    summary = evidence.simulated = run.tally.summary()
    evidence.estimates["simulation"] = summary["mean"].to_numpy()
    evidence.stderrs["simulation"] = summary["sd"].to_numpy()
    evidence.replicates = count
    if count < REPLICATES:
        alone = ", and to the Wald interval alone," if methods == ("wald",) else ""
        sentence = (
            f"The simulation was scaled down from {REPLICATES:,} to {count:,} replicates{alone} to keep this quick."
        )
        evidence.findings.append(Finding(lambda: f"{sentence} {advice().study} runs as many as you ask for.", "scaled"))
    if case.linear and not case.subject.adjusted:
        evidence.checks += [_exact_moments(case, source, count), _exact_coverage(case, run)]
    elif count >= ENOUGH and regularity(case.subject).rule is not None:
        evidence.checks.append(_score_moments(case, source, count))


def _chi_square_score(squares: Floats, dof: float) -> Floats:
    """The standard normal value that is as far out, by Wilson and Hilferty's cube root."""
    return (np.cbrt(squares / dof) - 1 + 2 / (9 * dof)) / np.sqrt(2 / (9 * dof))


def _exact_moments(case: Case, source: Source, count: int) -> Check:
    """The weights are normal about the truth with the analytic covariance, and RSS is chi-square.

    They are whitened first: strongly correlated weights can each look right while a combination is far off.
    """
    problem, weights = case.problem, case.problem.size - case.problem.has_noise
    z = np.concatenate(list(refits(source, "analytic", count, lambda refitted: refitted.solution.z)))
    standard = np.linalg.solve(case.subject.solution.root[0], (z - source.z).T)[:weights]
    scores = [*standard.sum(axis=1) / np.sqrt(count), *_chi_square_score((standard**2).sum(axis=1), count)]
    labels = [f"the {moment} of whitened weight {k}" for moment in ("mean", "variance") for k in range(weights)]
    if problem.has_noise:
        squares = problem.n * np.sum((z[:, -1] / source.z[-1]) ** 2)
        scores.append(_chi_square_score(squares, count * problem.dof))
        labels.append("the mean of the ML variance")
    return monte_carlo_check("simulated = exact moments", np.array(scores), labels)


def _exact_coverage(case: Case, run: Run) -> Check:
    count, size = run.tally.count, case.problem.size
    hits = run.tally.covered["auto"][:size]
    tail = np.minimum(special.bdtr(hits, count, case.level), special.bdtrc(hits - 1, count, case.level))
    labels = [f"the coverage of '{name}'" for name in case.problem.names[:size]]
    return monte_carlo_check("simulated = exact coverage", special.ndtri(np.minimum(tail, 0.5)), labels)


def _score_moments(case: Case, source: Source, count: int) -> Check:
    """In any regular model the score has mean 0 and variance equal to the information, if sampler and density agree."""
    problem, root = source.expanded, case.subject.solution.root
    count = min(count, max(ENOUGH, 20_000_000 // (problem.cost * problem.size)))
    objective = Objective.of(source.expanded, source.draw(0, count)).fixing(np.ones(problem.size, bool))
    local = objective.local(np.tile(source.z, (count, 1)), np.repeat(root, count, axis=0))
    terms = np.hstack([local.score, local.score**2 - local.information.diagonal(axis1=1, axis2=2)])
    centred = (terms - terms.mean(axis=0)) / terms.std(axis=0)
    t, skew = terms.mean(axis=0) / terms.std(axis=0), np.mean(centred**3, axis=0)
    # Hall's (1992) transformation, since a skewed term's t statistic has a long tail.
    scores = np.sqrt(count) * (t + skew * t**2 / 3 + skew**2 * t**3 / 27 + skew / (6 * count))
    names = problem.layout.labels
    labels = [f"the {moment} of the score along '{name}'" for moment in ("mean", "variance") for name in names]
    return monte_carlo_check("simulated = exact moments", scores, labels, margin=1.25)
