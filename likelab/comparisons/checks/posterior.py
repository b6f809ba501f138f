"""The posterior route of a comparison: NUTS, checked against the exact posterior where there is one."""

import numpy as np
from scipy import special

from likelab.comparisons.checks.evidence import Case, Check, Evidence, Finding, Unavailable, monte_carlo_check
from likelab.inference.bayes.nuts import Draws, effective_size, sample
from likelab.inference.fitted import with_quantities
from likelab.inference.solution import Cause
from likelab.models.advice import advice
from likelab.models.errors import ModelError

CHAINS, DRAWS, FEWEST_DRAWS = 4, 1000, 200
# The most draws x rows x parameters that one chain may take.
BUDGET = 2.5e8


def posterior(case: Case, evidence: Evidence) -> None:
    problem, solution = case.problem, case.maximum.solution
    case.require_likelihood()
    if not np.isfinite(solution.loglik[0]) or solution.cause[0] == Cause.STALLED:
        raise Unavailable("the likelihood has no known maximum to start the sampler from")
    if case.rounding > 1e-4:
        raise Unavailable("the noise is too near the rounding of y to be sampled")
    draws = DRAWS if case.linear else int(min(BUDGET / (problem.cost * problem.size), DRAWS)) // 100 * 100
    if draws < FEWEST_DRAWS:
        raise Unavailable(lambda: f"sampling so large a problem takes minutes; {advice().posterior} does it")
    try:
        result = sample(case.maximum, case.priors, draws, CHAINS, case.seed)
    except ModelError as error:
        if case.priors:
            raise
        raise Unavailable(str(error)) from error
    values = with_quantities(problem, result.theta.reshape(-1, problem.size))
    lower, median, upper = np.quantile(values, [(1 - case.level) / 2, 0.5, (1 + case.level) / 2], axis=0)
    evidence.estimates["posterior"], evidence.stderrs["posterior"] = median, values.std(axis=0, ddof=1)
    evidence.intervals["posterior"], evidence.priors = (lower, upper), result.priors.descriptions
    evidence.posterior_points = result.z.reshape(-1, problem.size)
    if draws < DRAWS:
        sentence = f"The posterior was scaled down from {DRAWS:,} to {draws:,} draws a chain, to keep this quick."
        evidence.findings.append(Finding(sentence, "scaled"))
    if case.linear and not case.priors:
        evidence.checks += [_exact_posterior(case, result), _healthy_chains(result)]
    elif not result.health.good:
        sentence = (
            f"The sampler did not explore the posterior reliably ({result.health}), so do not quote that route. "
            "Narrower priors or bounds usually help."
        )
        evidence.findings.append(Finding(sentence, "sampler"))


def _healthy_chains(result: Draws) -> Check:
    """Each diagnostic as a share of its limit. This posterior is so nearly normal that a right sampler meets them."""
    health = result.health
    shares = ((health.r_hat - 1) / (health.r_hat_limit - 1), health.ess_limit / health.ess, health.divergences / 0.5)
    return Check("healthy chains", float(np.max(shares)), 1.0, str(health))


def _exact_posterior(case: Case, result: Draws) -> Check:
    """With flat priors the weights are Student's t, and RSS / sigma**2 is chi-square. Each is made standard normal."""
    problem, fitted = case.problem, case.maximum
    solution, weights = fitted.solution, problem.size - problem.has_noise
    names = [f"'{name}'" for name in problem.names[:weights]]
    marginal = (result.theta - solution.theta[0]) / fitted.parameter_errors()[0]
    # Strongly correlated weights can each look right while a combination of them is far off.
    combined = (result.z - solution.z[0]) @ np.linalg.inv(solution.error_root[0]).T
    normal = np.concatenate([marginal[..., :weights], combined[..., :weights]], axis=-1)
    names += [f"whitened weight {k}" for k in range(weights)]
    if problem.has_noise:
        squares = problem.n * (solution.theta[0, -1] / result.theta[..., -1:]) ** 2
        chances = np.concatenate([special.stdtr(problem.dof, normal), special.chdtr(problem.dof, squares)], axis=-1)
        normal, names = special.ndtri(chances), [*names, f"'{problem.model.noise}'"]
    terms = np.concatenate([normal, (normal**2 - 1) / np.sqrt(2)], axis=-1)
    sizes = np.minimum(effective_size(terms), terms[..., 0].size)
    labels = [f"the {moment} of {name}" for moment in ("centre", "spread") for name in names]
    return monte_carlo_check("sampled = exact posterior", terms.mean(axis=(0, 1)) * np.sqrt(sizes), labels, margin=1.2)
