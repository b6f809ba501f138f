"""The checks of a model with latent values: its integral against importance sampling, and its variances by REML."""

import numpy as np

from likelab.comparisons.checks.evidence import Case, Evidence, Finding, monte_carlo_check
from likelab.inference.display import number
from likelab.inference.estimation import estimate
from likelab.inference.fitted import Fitted
from likelab.inference.information.restricted import variance_parameters
from likelab.inference.integration.accuracy import MATTERS, integrals_of, rung_needed, sampled_error
from likelab.inference.solution import MAXIMA
from likelab.models.errors import DataError, ModelError
from likelab.models.parameters import quoted

NAME = "integral = importance sampling"
# In the log-likelihood and in standard errors, what a refined rule may be off by.
SAME_INTEGRAL = 0.005
# The Monte Carlo errors come from few batches, so their ratios have Student's tails.
MARGIN = 1.5


def integral(case: Case, evidence: Evidence) -> None:
    """Made in every comparison of a fit that integrates latent values out."""
    fitted = case.maximum
    if fitted.solution.cause[0] not in MAXIMA or not (found := integrals_of(fitted)):
        return
    names = ["the log-likelihood", *(f"its slope along '{name}'" for name in case.problem.layout.labels)]
    scores, labels = [], []
    for own in found:
        error, is_rough = sampled_error(own, case.seed), not rung_needed(own)[1]
        if not error.is_usable:
            sentence = (
                f"The latent values were integrated out {own.term.method}, and importance sampling could not check "
                "that: a few draws take all the weight."
            )
            evidence.findings.append(Finding(sentence, "integral"))
            continue
        # A rule that no finer one has confirmed, such as Laplace's, fails only where that moves the estimates.
        allowed = np.append(np.inf, np.full(len(names) - 1, MATTERS)) if is_rough else SAME_INTEGRAL
        scores += [*np.maximum(np.abs(error.gaps) - allowed, 0) / np.maximum(error.errors, 1e-9)]
        labels += names
        if is_rough:
            sentence = (
                f"The latent values were integrated out {own.term.method}. By importance sampling, that is off by "
                f"{-error.gaps[0]:.2g} in the log-likelihood (to within {2 * error.errors[0]:.2g}), and by about "
                f"{error.shift:.2g} standard errors in the estimates."
            )
            evidence.findings.append(Finding(sentence, "integral"))
    if scores:
        evidence.checks.append(monte_carlo_check(NAME, np.array(scores), labels, MARGIN))


def restricted(case: Case, evidence: Evidence) -> None:
    """REML beside maximum likelihood, for normal data with latent values or rows that depend on each other."""
    problem, plain = case.problem, case.maximum
    if plain.solution.cause[0] not in MAXIMA:
        return
    fitted = case.subject
    if fitted.route != "reml" and (problem.least_squares or not (integrals_of(plain) or problem.term.sequential)):
        return
    try:
        variances = np.flatnonzero(variance_parameters(problem, plain.response))
        if fitted.route != "reml":
            fitted = Fitted(problem, plain.response, estimate(problem, plain.response, "reml"), "reml")
    except (ModelError, DataError):
        return
    evidence.estimates["reml"], evidence.stderrs["reml"] = fitted.values[0], fitted.errors()[0]
    parts = []
    for k in variances[(problem.layout.low[variances] == 0) & (fitted.values[0, variances] > 0)]:
        own, other = plain.values[0, k], fitted.values[0, k]
        if (share := 1 - (own / other) ** 2) > 0.005:
            name = quoted([problem.names[k]])
            parts.append(
                f"{name} is {number(own, digits=4)} against {number(other, digits=4)} ({share:.0%} of its square)"
            )
    if parts and fitted.solution.cause[0] in MAXIMA:
        sentence = (
            "Maximum likelihood understates variances, since it does not allow for the mean's having been fitted. "
            f"REML does, and against it: {'; '.join(parts)}."
        )
        evidence.findings.append(Finding(sentence, "variance"))
