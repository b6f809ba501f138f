"""Pearson's chi-square for Poisson and binomial counts, whose variance follows from their mean."""

from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist
from scipy import special

from likelab.inference.fitted import Fitted
from likelab.inference.runtime.batching import kernel
from likelab.models.arrays import Array, quietly
from likelab.models.terms.derivatives import along
from likelab.models.terms.independent import Independent

FAMILIES = (dist.Poisson, dist.BinomialLogits, dist.BinomialProbs)
# Cochran's rule: with this many expected in each cell, the statistic is chi-square.
ENOUGH_EXPECTED = 5.0


class Pearson(NamedTuple):
    statistic: float = np.nan
    pvalue: float = np.nan


@kernel
def _moments(term: Independent, z: Array) -> tuple[Array, Array, Array]:
    """Each row's mean, variance and number of trials."""
    counts = term.distribution(z)
    return term.mean(z), term.flat(counts.variance), term.flat(getattr(counts, "total_count", np.inf))


@kernel
def _slopes(term: Independent, z: Array, basis: Array) -> Array:
    return along(term.mean, z, basis)[1]


@quietly
def pearson(fitted: Fitted) -> Pearson:
    """NaN for other families, for censored or truncated counts, and for single trials, which cannot misfit.

    Small expected counts change the statistic's variance. It is then that of Osius and Rojek (1992), which allows for
    the estimates, and the p-value is from the scaled chi-square that has it.
    """
    problem, solution = fitted.problem, fitted.solution
    if problem.model.returns_mean or not problem.design.fully_observed or not np.isfinite(solution.loglik[0]):
        return Pearson()
    if not (isinstance(term := problem.term, Independent) and issubclass(term.families[0], FAMILIES)):
        return Pearson()
    mean, variance, trials = (part[0] for part in _moments(term, solution.z))
    if (trials <= 1).all():
        return Pearson()
    weights = (variance > 0) * (1.0 if problem.design.repeats is None else problem.design.repeats)
    variance = np.where(variance > 0, variance, np.inf)
    statistic, n = float(weights @ ((fitted.y[0] - mean) ** 2 / variance)), weights.sum()
    if (dof := n - problem.size) <= 0:
        return Pearson(statistic)
    scale = 1.0
    if np.minimum(mean, trials - mean)[weights > 0].min() < ENOUGH_EXPECTED:
        scaled = np.sqrt(weights / variance)
        slopes = np.nan_to_num(_slopes(term, solution.z, np.nan_to_num(solution.root))[0] * scaled[:, None])
        skews = np.nan_to_num(1 - 2 * mean / trials) * scaled
        left = skews - slopes @ np.linalg.lstsq(slopes, skews)[0]
        scale = (2 * weights @ (1 - 1 / np.maximum(trials, 1)) + left @ left) / (2 * n)
    return Pearson(statistic, float(special.chdtrc(dof / scale, statistic / scale)))
