"""Whether each data set's central credible interval holds the truth, for studies."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from likelab.inference.bayes.nuts import sample
from likelab.inference.confidence.methods import maximum_likelihood
from likelab.inference.fitted import Fitted, with_quantities
from likelab.inference.solution import Cause
from likelab.models.arrays import Floats, Mask

DRAWS, CHAINS = 1000, 2


def credible_covers(fitted: Fitted, truth: Floats, priors: Mapping[str, Any] | None, level: float, seed: int) -> Mask:
    """B x K. A replicate with no maximum to start the sampler from is a miss."""
    fitted, covered = maximum_likelihood(fitted), np.zeros((len(fitted.y), len(truth)), bool)
    for replicate in np.flatnonzero(np.isfinite(fitted.solution.loglik) & (fitted.solution.cause != Cause.STALLED)):
        # Seeding by the data makes the result the same however the study is split up.
        own_seed = seed + zlib.crc32(fitted.y[replicate].tobytes())
        theta = sample(fitted.take(np.array([replicate])), priors, DRAWS, CHAINS, own_seed).theta
        values = with_quantities(fitted.problem, theta.reshape(-1, fitted.problem.size))
        lower, upper = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0, method="weibull")
        covered[replicate] = (lower <= truth) & (truth <= upper)
    return covered
