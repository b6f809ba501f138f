"""Signs that a maximum is not the one that the user wants: a higher one elsewhere, or its own mirror image."""

import itertools

import numpy as np
import numpyro.distributions as dist
from scipy.special import ndtri

from likelab.inference.optimise.newton import Optimum
from likelab.inference.optimise.objective import LIGHT_WORK, Objective
from likelab.inference.optimise.whitening import diagonals
from likelab.inference.solution import lengths
from likelab.models.arrays import Floats, Ints, Mask, quietly
from likelab.models.problem import Problem

# The chance that a batch of sound fits is searched again to no purpose.
FALSE_ALARM = 1e-3
# A large batch is examined in full only if this many of its first fits, or of its worst, give cause.
SAMPLE = 32
MOST_MIRRORS = 32
# In standard errors.
FAR = 6.0


@quietly
def suspicion(objective: Objective, optimum: Optimum) -> Floats:
    """For each converged search, how strongly its residuals say that it missed something. Above 0 is worth a look.

    A curve on a lower maximum leaves a peak or a wave in its residuals, so that neighbours in x are alike.
    """
    problem, count = objective.problem, len(optimum.z)
    scores, members = np.full(count, -np.inf), np.flatnonzero(optimum.converged)
    only_noise = problem.size == problem.free_noise
    if problem.basis or only_noise or not len(members):
        return scores
    # Mixtures and the like leave no residuals to go by, and a broken line has a maximum between many pairs of rows.
    blind = not _has_residuals(problem)
    if count == 1 and (blind or problem.term.has_corners or _levels_off(objective, optimum)):
        return np.ones(1)
    if blind:
        return scores

    def examine(chosen: Ints) -> bool:
        scores[chosen] = _pattern(objective.take(chosen), optimum.z[chosen], count) + ndtri(FALSE_ALARM / count)
        return bool((scores[chosen] > 0).any())

    if len(members) <= 2 * SAMPLE or examine(np.union1d(members[:SAMPLE], _lowest(optimum.value, members))):
        examine(members)
    return scores


def clear_gain(problem: Problem) -> float:
    """By how much another maximum must be higher. A mixture has many higher ones that fit a few close values."""
    if problem.least_squares:
        return 0.01
    laws = getattr(problem.term, "families", ())
    mixed = any(issubclass(law, dist.MixtureSameFamily | dist.MixtureGeneral) for law in laws)
    return 0.01 if _has_residuals(problem) and not mixed else 5.0


def _has_residuals(problem: Problem) -> bool:
    return problem.least_squares or (
        bool(problem.design.columns) and problem.design.fully_observed and problem.has_mean
    )


def _levels_off(objective: Objective, optimum: Optimum) -> bool:
    """Whether a lone fit's likelihood stops falling a few errors away, as it does beside a weak peak.

    A curve is spared the test, which would take as long as its fit.
    """
    problem = objective.problem
    if problem.least_squares or objective.step_cost > LIGHT_WORK or not diagonals(optimum.root).all():
        return False
    # With the others held, a coordinate's error is one over the root of its curvature.
    axes = np.diag(FAR / lengths(np.linalg.inv(optimum.root[0]).T))
    moves = np.vstack([axes, -axes])
    probes = np.clip(optimum.z + moves, problem.layout.low, problem.layout.high)
    there = objective.take(np.zeros(len(moves), int)).local(probes, np.tile(axes, (len(moves), 1, 1)))
    outward = np.vecdot(there.score, np.sign(moves))
    fall = optimum.value - there.value
    return bool(((-outward < fall / 4) & (fall < FAR) & (probes == optimum.z + moves).all(axis=1)).any())


def _lowest(values: Floats, members: Ints) -> Ints:
    return members[np.argpartition(values[members], SAMPLE)[:SAMPLE]]


def _pattern(objective: Objective, z: Floats, batch: int) -> Floats:
    """The residuals' largest serial correlation along a predictor, as a standard normal score."""
    design, y = objective.problem.design, objective.data
    weight = 1.0 if design.yerr is None else 1 / design.yerr
    residuals = (y - objective.means(z)) * weight
    squares, alike = np.vecdot(residuals, residuals), np.zeros(len(z))
    for column in list(design.columns.values())[:4]:
        ordered = residuals[:, np.argsort(column, kind="stable")]
        alike = np.fmax(alike, np.vecdot(ordered[:, 1:], ordered[:, :-1]) / squares)
    score = np.arctanh(alike) * np.sqrt(design.n)
    if batch > 1 or not objective.problem.least_squares:
        return score
    # A missed feature that is a few rows wide shows only in how much of the variation is left.
    variation = (y - np.average(y[0], weights=None if design.yerr is None else weight**2)) * weight
    left = squares / np.vecdot(variation, variation)
    return np.where(left > min(0.5, (design.n / 50) ** 2), np.inf, score)


@quietly
def unmirror(objective: Objective, optimum: Optimum, start: Floats) -> None:
    """Give back the start's sign to coordinates whose sign does not matter, such as a width that enters squared."""
    opposed = (optimum.z * np.sign(start) < 0) & optimum.converged[:, None]
    if not opposed.any():
        return
    layout = objective.problem.layout
    opposed &= (
        (np.abs(optimum.z) > 0.01 * lengths(optimum.root)) & (-optimum.z > layout.low) & (-optimum.z < layout.high)
    )

    def unchanged(members: Ints, flips: Mask) -> Mask:
        values = objective.take(members).value(np.where(flips, -optimum.z[members], optimum.z[members]))
        return np.abs(values - optimum.value[members]) < 1e-7

    # A symmetry belongs to the model, so one member is enough to find it.
    witness = np.argmax(opposed.sum(axis=1))
    axes = np.eye(opposed.shape[1], dtype=bool)[opposed[witness]]
    if not len(axes):
        return
    pairs = (first | second for first, second in itertools.combinations(axes, 2))
    mirrors = np.array(list(itertools.islice(itertools.chain(axes, pairs), MOST_MIRRORS)))
    for mirror in mirrors[unchanged(np.full(len(mirrors), witness), mirrors)]:
        if len(members := np.flatnonzero(opposed[:, mirror].all(axis=1))):
            members, signs = members[unchanged(members, mirror)], np.where(mirror, -1.0, 1.0)
            optimum.z[members] *= signs
            optimum.root[members], optimum.gauss_newton_root[members] = (
                root[members] * signs[:, None] for root in (optimum.root, optimum.gauss_newton_root)
            )
            opposed[members] &= ~mirror
