"""The parametric bootstrap: refit data drawn from the fit itself."""

from typing import NamedTuple

import numpy as np

from likelab.inference.fitted import Fitted
from likelab.inference.resampling.replicates import Source, refits
from likelab.inference.runtime.alerts import warn_user
from likelab.inference.solution import MAXIMA
from likelab.models.arrays import Floats, quietly
from likelab.models.errors import ModelError
from likelab.models.limits import MAX_DRAWS, whole_number

REPLICATES = 4000


class Bootstrap(NamedTuple):
    """The replicates that had a maximum: their coordinates, and their rows' values and standard errors."""

    z: Floats
    values: Floats
    errors: Floats


def _kept(refitted: Fitted) -> Bootstrap:
    good = np.isin(refitted.solution.cause, MAXIMA)
    return Bootstrap(refitted.solution.z[good], refitted.values[good], refitted.errors()[good])


def bootstrap(fitted: Fitted, replicates: int, seed: int, warn: bool = True) -> Bootstrap:
    problem, solution = fitted.problem, fitted.solution
    problem.require("simulation", "The bootstrap")
    if solution.cause[0] not in MAXIMA:
        raise ModelError(f"The bootstrap needs a maximum to draw data from. {solution.message(0, problem)}")
    count = whole_number("replicates", replicates, 20, MAX_DRAWS)
    parts = refits(Source(problem, solution.z[0], seed), fitted.route, count, _kept)
    result = Bootstrap(*(np.concatenate(part) for part in zip(*parts, strict=True)))
    if warn and (lost := count - len(result.z)):
        warn_user(f"{lost:,} of {count:,} bootstrap replicates had no maximum, and the result leaves them out.")
    return result


@quietly
def studentised_ends(
    fitted: Fitted, level: float, replicates: int, seed: int, warn: bool = True
) -> tuple[Floats, Floats]:
    """The bootstrap-t interval of each row. The percentile interval would repeat the estimate's bias, not undo it."""
    drawn, estimate, error = bootstrap(fitted, replicates, seed, warn), fitted.values[0], fitted.errors()[0]
    ends = np.full((2, len(estimate)), np.nan)
    for row, pivots in enumerate(((drawn.values - estimate) / drawn.errors).T):
        if len(pivots := pivots[np.isfinite(pivots)]) > replicates / 2:
            ends[:, row] = estimate[row] - error[row] * np.quantile(
                pivots, [(1 + level) / 2, (1 - level) / 2], method="weibull"
            )
    return ends[0], ends[1]
