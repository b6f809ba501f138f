"""r* in a linear model with N rows, D weights and estimated noise, where it is a function of an exact pivot.

A curve borrows two things from it: a correction where its own does not exist, and the cutoffs that make r* exact
when very few degrees of freedom are left.
"""

import numpy as np
from scipy import special

from likelab.inference.confidence.pivots import normal_quantile, t_quantile
from likelab.models.arrays import Floats
from likelab.models.problem import Problem

# A cutoff this near the normal's is left alone. At 95%, that is 0.6 points of coverage.
HARMLESS = 0.05


def correction(problem: Problem, r: Floats) -> Floats:
    """``r* - r`` for a weight. ``growth`` is the log of the ratio of the two residual sums of squares."""
    n, growth = problem.n, r**2 / problem.n
    return (np.log(special.exprel(growth)) - (n - problem.dof + 1) * growth) / (2 * r)


def _of_noise(problem: Problem, chi_square: Floats) -> Floats:
    n, ratio = problem.n, chi_square / problem.n
    r = np.sign(ratio - 1) * np.sqrt(n * (ratio - 1 - np.log(ratio)))
    return r + (np.log(np.sqrt(n / 2) * (ratio - 1) / r) + (n - problem.dof) / 2 * np.log(ratio)) / r


def cutoffs(problem: Problem, level: float) -> Floats:
    """2 x 2: for a weight and for the noise, the size of r* at the lower and the upper end of the exact interval."""
    n, dof, normal = problem.n, problem.dof, normal_quantile(level)
    r = np.full(2, np.sqrt(n * np.log1p(t_quantile(level, dof) ** 2 / dof)))
    noise = _of_noise(problem, special.chdtri(dof, np.array([1 - level, 1 + level]) / 2))
    gap = np.nan_to_num(np.array([r + correction(problem, r), noise * [1, -1]]) - normal)
    # The gap is phased in, so that an interval does not jump as the level changes.
    return normal + gap * np.clip(np.abs(gap) / HARMLESS - 1, 0, 1)
