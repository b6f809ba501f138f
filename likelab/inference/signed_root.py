"""The signed root of the likelihood ratio, r, and its third-order correction r* (Skovgaard 1996).

    r = sign(estimate - psi) sqrt(2 (loglik(estimate) - loglik(constrained)))
    r* = r + log(u / r) / r,  u = [inv(S) q]_psi |S| |j|**(1/2) / (|i| |j_nuisance|**(1/2))

``S`` is the covariance of the scores at the two points, ``q`` that of the score with the log-likelihood ratio,
``i`` the expected information and ``j`` the observed one. All expectations are under the estimate.
"""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from likelab.inference import diagnosis
from likelab.inference.batching import kernel
from likelab.inference.constrained import Targets, constrain, constrained_summit
from likelab.inference.objective import Objective, along
from likelab.inference.quadrature import Rule, distinct_rows, expect
from likelab.inference.solution import Cause, Solution, lengths
from likelab.inference.solver import Summit, magnitude
from likelab.models.arrays import Array, Floats, Ints, Mask, quietly
from likelab.models.likelihood import Likelihood

# Nearer the estimate than this, log(u / r) / r is 0 / 0 in floating point, and is interpolated.
TOO_NEAR = 0.02
CONTINUOUS_NODES = 128


@kernel
def _covariances(
    shared: tuple[Rule, Likelihood], peak: Array, peak_root: Array, z: Array, root: Array, y: Array, pivot: Array
) -> Array:
    """``i`` beside ``S`` with ``q`` in the pivot's column. Each point's root makes its ``j`` the identity."""
    rule, (single, y, copies) = shared[0], distinct_rows(shared[1], peak, y)

    def term(response: Array, weights: Array) -> Array:
        top, scores = along(lambda point: single.rows(point, response), peak, peak_root)
        rows, other = along(lambda point: single.rows(point, response), z, root)
        other = jnp.where(pivot, (top - rows)[:, None], other)
        return (weights[:, None] * scores).T @ jnp.where(weights[:, None] > 0, jnp.hstack([scores, other]), 0.0)

    return copies * expect(rule, single, peak, y, term)


class Roots(NamedTuple):
    r: Floats
    """NaN where no point meets the constraint."""
    correction: Floats
    """``r* - r``, NaN where it does not exist."""
    z: Floats
    sure: Mask
    """Whether the constrained search reached its maximum."""
    excess: Floats
    """How far the constrained log-likelihood lies above the estimate's, which it should not."""

    @property
    def best(self) -> Floats:
        return self.r + np.nan_to_num(self.correction)


@dataclass(frozen=True)
class Profiles:
    """B profile likelihoods: one target each, with the maximum that it is measured from."""

    objective: Objective
    targets: Targets
    peak: Solution
    rule: Rule | None
    """Given where r* is wanted."""
    estimate: Floats
    gradient: Floats
    scale: Floats
    """A standard error, or failing that a guess at one."""
    ridge: Floats
    """How the coordinates move, to first order, for each unit of the target."""
    pivot: Ints

    @classmethod
    @quietly
    def of(cls, objective: Objective, targets: Targets, peak: Solution, rule: Rule | None = None) -> "Profiles":
        estimate, gradient = targets.linearised(peak.z)
        spread = peak.spread(gradient[:, None, :], peak.root)[:, 0]
        error, errors = lengths(spread), lengths(peak.spread(np.eye(peak.z.shape[1]), peak.root))
        known = error > 0
        ridge = np.vecdot(peak.root, (spread / error[:, None] / error[:, None])[:, None, :])
        pivot = targets.argument
        if targets.function is not None:
            layout = objective.problem.layout
            inside = (peak.z > layout.low) & (peak.z < layout.high)
            pivot = np.argmax(
                np.abs(gradient) * np.where(errors > 0, errors, 1e-3 * magnitude(peak.z)) * (inside + 1e-9), axis=1
            )
        if rule is not None and rule.kind == "continuous":
            rule = dataclasses.replace(rule, nodes=CONTINUOUS_NODES)
        scale = np.where(known, error, 0.1 * magnitude(estimate))
        return cls(
            objective, targets, peak, rule, estimate, gradient, scale, np.nan_to_num(ridge * known[:, None]), pivot
        )

    def take(self, members: Ints | Mask) -> "Profiles":
        arrays = (part[members] for part in (self.estimate, self.gradient, self.scale, self.ridge, self.pivot))
        return Profiles(
            self.objective.take(members), self.targets.take(members), self.peak.take(members), self.rule, *arrays
        )

    def along_ridge(self, psi: Floats) -> Floats:
        return self.peak.z + (psi - self.estimate)[:, None] * self.ridge

    def summit_at(self, psi: Floats, guesses: list[Floats]) -> Summit:
        objective = constrain(self.objective, self.targets, psi, self.pivot, self.gradient)
        if self.targets.function is None:
            guesses = [np.where(objective.held & ~self.objective.held, psi[:, None], guess) for guess in guesses]
        summit = constrained_summit(objective, guesses)
        rough = np.isin(self.peak.cause, (Cause.KINK, Cause.ON_EDGE)) & ~summit.converged & (summit.value > -np.inf)
        if rough.any():
            summit.z[rough], summit.value[rough] = diagnosis.polished(
                objective.take(rough), summit.z[rough], self.peak.z[rough]
            )
            summit.decrement[rough] = 0.0
        return summit

    @quietly
    def at(self, psi: Floats, guesses: list[Floats], interpolate: bool = True) -> Roots:
        """Fit with each target held at ``psi``, from the best of the guesses."""
        summit = self.summit_at(psi, guesses)
        fall = self.peak.loglik - summit.value
        r = np.where(np.isfinite(fall), np.sign(self.estimate - psi) * np.sqrt(2 * np.maximum(fall, 0)), np.nan)
        correction = np.full(len(r), np.nan)
        if self.rule is not None:
            regular = self.peak.ok & summit.converged & ~summit.pinned.any(axis=1)
            near = regular & (np.abs(r) < TOO_NEAR) & interpolate
            if (plain := regular & ~near).any():
                correction[plain] = self.take(plain)._correction(r[plain], summit.take(plain))
            if near.any():
                correction[near] = self.take(near)._interpolated(r[near])
        return Roots(r, correction, summit.z, summit.converged | (summit.decrement < 0.05), -fall)

    def _correction(self, r: Floats, summit: Summit) -> Floats:
        size, objective = summit.z.shape[1], self.objective
        members = (
            self.peak.z,
            self.peak.root,
            summit.z,
            summit.root,
            objective.data,
            np.eye(size, dtype=bool)[self.pivot],
        )
        both = _covariances((self.rule, objective.problem.likelihood), *members, work=16 * objective.work)
        orientation = np.sign(self.gradient[np.arange(len(r)), self.pivot])
        correction = np.log(orientation * np.linalg.det(both[:, :, size:]) / np.linalg.det(both[:, :, :size]) / r) / r
        return np.where(np.isfinite(correction), correction, np.nan)

    def _interpolated(self, r: Floats) -> Floats:
        both = self.take(np.tile(np.arange(len(r)), 2))
        psi = both.estimate + 2.5 * TOO_NEAR * both.scale * np.repeat([-1, 1], len(r))
        beside = both.at(psi, [both.along_ridge(psi)], interpolate=False)
        (left_r, right_r), (left, right) = beside.r.reshape(2, -1), beside.correction.reshape(2, -1)
        return left + (right - left) * (r - left_r) / (right_r - left_r)
