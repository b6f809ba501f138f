"""Skovgaard's (1996) form of the statistic u, which turns the signed root r into r* = r + log(u / r) / r.

    u = [inv(S) q]_psi |S| |j|**(1/2) / (|i| |j_nuisance|**(1/2))

``S`` is the covariance of the scores at the estimate and at the constrained fit, ``q`` that of the score with the
log-likelihood ratio, ``i`` the expected information and ``j`` the observed one. Expectations are under the estimate.
"""

import numpy as np

from likelab.inference.information.expected import FOLDED, node_work
from likelab.inference.optimise.constraints import one_at_a_time
from likelab.inference.optimise.newton import Optimum
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.whitening import among
from likelab.inference.runtime.batching import kernel
from likelab.inference.solution import Solution
from likelab.models.arrays import Array, Floats, Ints, Mask
from likelab.models.response import Response
from likelab.models.terms.protocol import Rule, Term


@kernel
def _covariances(shared: tuple[Rule, Term], z0: Array, root0: Array, z: Array, root: Array, y: Response) -> Array:
    """Each point's root makes its ``j`` the identity."""
    return shared[1].score_covariances(shared[0], z0, root0, z, root, y)


def statistic(objective: Objective, rule: Rule, peak: Solution, optimum: Optimum, pivot: Ints) -> Floats:
    """u, for targets that grow with their pivot."""
    (count, size), problem = optimum.z.shape, objective.problem
    points, work = (peak.z, peak.root, optimum.z, optimum.root), one_at_a_time(count, node_work(objective, rule))
    found = _covariances((rule, problem.term), *points, objective.response, work=work)
    # By Cramer's rule, |S| times the target's element of inv(S) q is |S| with q in the pivot's column.
    found[np.arange(count), :, size + pivot] = found[:, :, -1]
    information, scores = found[:, :, :size], found[:, :, size:-1]
    volume = np.linalg.det(information)
    u = np.linalg.det(scores) / volume
    of_noise = problem.free_noise & (pivot == size - 1)
    if (odd := ((volume < 0.1) | (np.abs(u) < 0.1)) & np.isfinite(u) & ~of_noise).any():
        u[odd] = np.where(_on_fold(information[odd], scores[odd], pivot[odd]), np.nan, u[odd])
    return u


def _on_fold(information: Floats, scores: Floats, pivot: Ints) -> Mask:
    """Whether either fit lies where the model folds back on itself, as at two equal rates. No row has a score there."""
    products = among(scores.mT @ scores, np.arange(scores.shape[1]) != pivot[:, None])
    return np.minimum(np.linalg.eigvalsh(information), np.linalg.eigvalsh(products))[:, 0] < FOLDED
