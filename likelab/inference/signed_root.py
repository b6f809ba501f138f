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

from likelab.inference import chord, diagnosis
from likelab.inference.batching import kernel
from likelab.inference.channels import derivatives_at, forward, gram
from likelab.inference.constrained import Targets, constrain, constrained_root, constrained_summit, one_at_a_time
from likelab.inference.moments import node_work
from likelab.inference.objective import Objective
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
    shared: tuple[Rule, Likelihood], peak: Array, peak_root: Array, z: Array, root: Array, y: Array
) -> Array:
    """``i``, ``S`` and ``q`` side by side. Each point's root makes its ``j`` the identity."""
    rule, (single, y, copies) = shared[0], distinct_rows(shared[1], peak, y)
    top, other = derivatives_at(single, peak, peak_root), derivatives_at(single, z, root)

    def term(response: Array, weights: Array) -> tuple[Array, Array, Array]:
        (top_rows, scores), (rows, other_scores) = top.scores(response), other.scores(response)
        weighted = weights * scores
        other_scores, ratio = (jnp.where(weights > 0, part, 0.0) for part in (other_scores, top_rows - rows))
        return top.products(weighted, scores), top.products(weighted, other_scores), weighted * ratio

    own, cross, with_ratio = expect(rule, single, peak, y, term)
    q = top.lifted(with_ratio).sum(axis=1, keepdims=True)
    return copies * jnp.hstack([top.lifted_products(own, top), top.lifted_products(cross, other), q])


@kernel
def _curve_covariances(likelihood: Likelihood, peak: Array, peak_root: Array, z: Array, root: Array) -> Array:
    """The same for a curve, where they have a closed form in the mean's Jacobians and the ratio of the two noises."""

    def standardised(point: Array, basis: Array) -> tuple[Array, Array, Array, Array]:
        mean, jacobian = forward(likelihood.mean, point, basis)
        scale = likelihood.distribution(point).scale
        noise_slope = basis[-1] / point[-1] if likelihood.free_noise else jnp.zeros_like(point)
        return mean, scale, jacobian / scale, noise_slope

    top_mean, _, top_jacobian, top_slope = standardised(peak, peak_root)
    mean, scale, jacobian, slope = standardised(z, root)
    ratio, n = peak[-1] / z[-1] if likelihood.free_noise else 1.0, likelihood.n
    products = gram(top_jacobian, jnp.vstack([top_jacobian, jacobian, (top_mean - mean) / scale]))
    own, cross, with_shift = products[:, : z.size], products[:, z.size : -1], products[:, -1]
    information = own + 2 * n * jnp.outer(top_slope, top_slope)
    scores = ratio * cross + 2 * ratio * jnp.outer(with_shift + n * ratio * top_slope, slope)
    return jnp.column_stack([information, scores, ratio * with_shift + n * (ratio**2 - 1) * top_slope])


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
        """The constrained maxima, each by the cheapest means that finds it."""
        problem, summit = self.objective.problem, Summit.empty(guesses[0])
        if self.targets.function is None:
            guesses = [np.where(np.eye(problem.size, dtype=bool)[self.pivot], psi[:, None], guess) for guess in guesses]
        of_noise = problem.free_noise and self.targets.function is None and self.objective.penalty is None
        for wanted, route in (
            (self.peak.ok & of_noise & (self.pivot == problem.size - 1), Profiles._rescaled),
            (self.peak.ok & chord.suits(self.objective), Profiles._by_chord),
            (True, Profiles._by_solver),
        ):
            members = wanted & ~summit.converged
            if members.all():
                summit = route(self, psi, guesses)
            elif members.any():
                summit.put(members, route(self.take(members), psi[members], [guess[members] for guess in guesses]))
        return summit

    def _rescaled(self, psi: Floats, guesses: list[Floats]) -> Summit:
        """The mean of a curve is best where it was, whatever its noise is held at."""
        summit, ratio = Summit.empty(self.peak.z), psi / self.peak.z[:, -1]
        fall = self.objective.problem.design.n * (np.log(ratio) + np.expm1(-2 * np.log(ratio)) / 2)
        summit.z[:, -1], summit.value[:] = psi, np.where(np.isnan(fall), -np.inf, self.peak.loglik - fall)
        summit.root[:] = self.peak.root * ratio[:, None, None]
        summit.root[:, :, -1], summit.converged[:], summit.decrement[:] = 0.0, True, 0.0
        return summit

    def _by_chord(self, psi: Floats, guesses: list[Floats]) -> Summit:
        summit = chord.chord_summit(self.objective, self.targets, psi, guesses[0], self.peak.root)
        if self.rule is not None and (done := summit.converged).any():
            objective = constrain(self.objective, self.targets, psi, self.pivot, self.gradient).take(done)
            basis = chord.conditional_basis(self.peak.root[done], self.gradient[done], self.pivot[done])
            summit.root[done] = constrained_root(objective, summit.z[done], basis)
        return summit

    def _by_solver(self, psi: Floats, guesses: list[Floats]) -> Summit:
        objective = constrain(self.objective, self.targets, psi, self.pivot, self.gradient)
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
            if (plain := regular & ~near).all():
                correction = self._correction(r, summit)
            elif plain.any():
                correction[plain] = self.take(plain)._correction(r[plain], summit.take(plain))
            if near.any():
                correction[near] = self.take(near)._interpolated(r[near])
        return Roots(r, correction, summit.z, summit.converged | (summit.decrement < 0.05), -fall)

    def _correction(self, r: Floats, summit: Summit) -> Floats:
        assert self.rule is not None
        size, objective, members = summit.z.shape[1], self.objective, np.arange(len(r))
        likelihood, points = objective.problem.likelihood, (self.peak.z, self.peak.root, summit.z, summit.root)
        if likelihood.least_squares:
            found = _curve_covariances(likelihood, *points, work=one_at_a_time(len(r), objective.work))
        else:
            work = one_at_a_time(len(r), node_work(objective, self.rule))
            found = _covariances((self.rule, likelihood), *points, objective.data, work=work)
        # By Cramer's rule, |S| times the target's element of inv(S) q is |S| with q in the pivot's column.
        found[members, :, size + self.pivot] = found[:, :, -1]
        u = np.linalg.det(found[:, :, size:-1]) / np.linalg.det(found[:, :, :size])
        correction = np.log(np.sign(self.gradient[members, self.pivot]) * u / r) / r
        return np.where(np.isfinite(correction), correction, np.nan)

    def _interpolated(self, r: Floats) -> Floats:
        both = self.take(np.tile(np.arange(len(r)), 2))
        psi = both.estimate + 2.5 * TOO_NEAR * both.scale * np.repeat([-1, 1], len(r))
        beside = both.at(psi, [both.along_ridge(psi)], interpolate=False)
        (left_r, right_r), (left, right) = beside.r.reshape(2, -1), beside.correction.reshape(2, -1)
        return left + (right - left) * (r - left_r) / (right_r - left_r)
