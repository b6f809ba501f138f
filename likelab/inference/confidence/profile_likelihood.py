"""The signed root of the likelihood ratio, r, and its third-order correction r*, for a batch of targets.

r = sign(estimate - psi) sqrt(2 (loglik(estimate) - loglik(constrained)))
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from likelab.inference.confidence import linear_rstar, rstar
from likelab.inference.confidence.pivots import normal_quantile
from likelab.inference.optimise import chord, diagnosis
from likelab.inference.optimise.constraints import (
    NEAR_ENOUGH,
    Targets,
    constrain,
    constrained_optimum,
    constrained_root,
    nearest_point,
    pivots,
    placed,
)
from likelab.inference.optimise.multistart.candidates import possible_point
from likelab.inference.optimise.newton import GAIN_BESIDE_BOUND, Optimum, magnitude, maximise
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.search import starts
from likelab.inference.solution import Cause, Solution, lengths
from likelab.models.arrays import Floats, Ints, Mask, quietly
from likelab.models.terms.protocol import Rule

# Nearer the estimate than this, log(u / r) / r is 0 / 0 in floating point, and is interpolated.
TOO_NEAR = 0.02
CONTINUOUS_NODES = 128
# A maximum that is above the fit's by this much is another one, and not the same with other rounding.
HIGHER = 1e-3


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
    converged: Mask
    """Stricter than ``sure``, which rounding in the curvature can deceive."""

    @property
    def best(self) -> Floats:
        return self.r + np.nan_to_num(self.correction)

    def take(self, members: Ints | Mask) -> "Roots":
        return Roots(*(part[members] for part in self))  # type: ignore[arg-type]

    def adopt(self, members: Ints, other: "Roots") -> None:
        """Take the other's fits of these members where they are higher, or as high and finished."""
        margin = np.where(other.sure & ~self.sure[members], -2 * GAIN_BESIDE_BOUND, 1e-9)
        higher = other.excess > self.excess[members] + margin
        for mine, theirs in zip(self, other, strict=True):
            mine[members[higher]] = theirs[higher]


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
        scale = np.where(known, error, 0.1 * magnitude(estimate))
        if not peak.ok.all():
            # An estimate on an edge may be as near 0 as rounding allows, so the start also has a say in the size.
            start = np.broadcast_to(objective.problem.layout.start, peak.z.shape)
            at_start = np.nan_to_num(targets.linearised(start)[0], posinf=0.0, neginf=0.0)
            lost = ~peak.ok & (scale < 1e-7 * magnitude(at_start))
            scale, known = np.where(lost, 0.1 * magnitude(at_start), scale), known & ~lost
        pivot = targets.argument
        if targets.function is not None:
            pivot = pivots(objective, peak.z, errors, gradient[:, None])[:, 0]
        if rule is not None and rule.kind == "continuous":
            rule = dataclasses.replace(rule, nodes=CONTINUOUS_NODES)
        return cls(
            objective, targets, peak, rule, estimate, gradient, scale, np.nan_to_num(ridge * known[:, None]), pivot
        )

    def take(self, members: Ints | Mask) -> "Profiles":
        arrays: list[Any] = [
            part[members] for part in (self.estimate, self.gradient, self.scale, self.ridge, self.pivot)
        ]
        return Profiles(
            self.objective.take(members), self.targets.take(members), self.peak.take(members), self.rule, *arrays
        )

    def brought_in(self, within: float) -> "Profiles":
        """These profiles, each infinite estimate measured from a nearer point at which ``|r|`` is still ``within``.

        A search that stopped at 1e15 on its way to infinity has no digits left for an interval's end at 8.
        """
        on_pole = ~np.isfinite(self.estimate) & ~self.peak.ok
        if not (far := (self.peak.cause == Cause.INFINITE) | on_pole).any():
            return self
        # A ratio has no value where its denominator lies on a bound at 0, but has one a hair inside.
        z = self.peak.z + 1e-9 * on_pole[:, None] * (starts(self.objective) - self.peak.z)
        beside = Profiles.of(self.objective, self.targets, dataclasses.replace(self.peak, z=z), self.rule)
        moved = beside.take(np.arange(len(far)))
        home = magnitude(np.nan_to_num(self.targets.linearised(starts(self.objective))[0]))
        for power in range(1, 17):
            psi = np.copysign(home * 10.0**power, beside.estimate)
            if not len(members := np.flatnonzero(far & (np.abs(beside.estimate) > 1e3 * np.abs(psi)))):
                break
            roots = beside.take(members).at(psi[members], [z[members]])
            level = np.abs(roots.r) < within
            members = members[level]
            moved.estimate[members], moved.peak.z[members] = psi[members], roots.z[level]
            moved.scale[members], moved.ridge[members], far[members] = 0.1 * np.abs(psi[members]), 0.0, False
        return moved

    def cutoffs(self, level: float) -> Floats:
        """B x 2: the size of the statistic at the lower and the upper end of an interval."""
        problem, plain = self.objective.problem, np.full((len(self.pivot), 2), normal_quantile(level))
        if self.rule is None or not problem.free_noise or problem.dof < 1:
            return plain
        return np.where(self.peak.ok[:, None], linear_rstar.cutoffs(problem, level)[self.of_noise * 1], plain)

    @property
    def of_noise(self) -> Mask:
        """Whether the target is the noise of a curve."""
        problem = self.objective.problem
        return (self.pivot == problem.size - 1) & (problem.free_noise and self.targets.function is None)

    def along_ridge(self, psi: Floats) -> Floats:
        return self.peak.z + (psi - self.estimate)[:, None] * self.ridge

    def lopsided(self, psi: Floats, root: Floats) -> Mask:
        """Whether a signed root of this size at ``psi`` shows that the profile is far from a parabola."""
        stretch = np.abs((psi - self.estimate) / (root * self.scale))
        return ~(self.peak.ok & (np.abs(np.log2(stretch)) < 1)) & ~self.of_noise

    def bent(self, root: Floats) -> Mask:
        """Whether the target's slope changes fourfold within this many errors of some parameter, as beside a pole."""
        if self.targets.function is None:
            return np.zeros(len(root), bool)
        (count, size), spread = self.peak.z.shape, np.nan_to_num(self.peak.root)
        moves = np.nan_to_num(spread / lengths(spread)[:, :, None]) @ spread.mT * root[:, None, None]
        points = (self.peak.z[:, None] + np.hstack([moves, -moves])).reshape(-1, size)
        gradients = self.targets.take(np.repeat(np.arange(count), 2 * size)).linearised(points)[1]
        change = lengths(gradients.reshape(count, -1, size) @ spread) / self.scale[:, None]
        return np.any(np.abs(np.log2(change)) > 2, axis=1)

    def strays(self, z: Floats, guesses: list[Floats]) -> Mask:
        """Whether some coordinate of each fit is over two standard errors from every guess at it."""
        errors = lengths(self.peak.root)
        return np.any((np.abs(z - np.array(guesses)).min(axis=0) > 2 * errors) & (errors > 0), axis=1)

    def maximum_above(self, z: Floats) -> Optimum:
        """The unconstrained maximum in whose basin each point lies."""
        return maximise(self.objective, z, tolerance=1e-5, steps=self.objective.affordable_steps(30))

    def is_mirror(self, top: Optimum) -> Mask:
        """Whether each maximum is the fit's own under other labels: just as high, and somewhere else."""
        apart = np.abs(top.z - self.peak.z) > 0.01 * lengths(top.root) + 1e-9 * magnitude(self.peak.z)
        return top.converged & (np.abs(top.value - self.peak.loglik) < diagnosis.FLAT) & apart.any(axis=1)

    def jumped(self, origin: Floats, z: Floats) -> Mask:
        """Whether the step from ``origin`` to ``z`` has changed to a mirror labelling."""
        mirrored = self.is_mirror(self.maximum_above(z))
        return mirrored & ~self.is_mirror(self.maximum_above(origin)) if mirrored.any() else mirrored

    def optimum_at(self, psi: Floats, guesses: list[Floats]) -> Optimum:
        """The constrained maxima, each by the cheapest means that finds it."""
        optimum = Optimum.empty(guesses[0])
        guesses = [placed([self.targets], psi[:, None], guess) for guess in guesses]
        noise_is_best = self.peak.ok | ~self.peak.named[:, -1] & np.isfinite(self.peak.loglik)
        for wanted, route in (
            (noise_is_best & self.of_noise & (self.objective.penalty is None), Profiles._rescaled),
            (self.peak.ok & chord.suits(self.objective), Profiles._by_chord),
            (True, Profiles._by_solver),
        ):
            members = wanted & ~optimum.converged
            if members.all():
                optimum = route(self, psi, guesses)
            elif members.any():
                optimum.put(members, route(self.take(members), psi[members], [guess[members] for guess in guesses]))
        return optimum

    def _fixed_at(self, psi: Floats) -> Objective:
        return constrain(self.objective, [self.targets], psi[:, None], self.pivot[:, None], self.peak.z)

    def _rescaled(self, psi: Floats, guesses: list[Floats]) -> Optimum:
        """The mean of a curve is best where it was, whatever its noise is fixed at."""
        optimum, ratio = Optimum.empty(self.peak.z), psi / self.peak.z[:, -1]
        fall = self.objective.problem.n * (np.log(ratio) + np.expm1(-2 * np.log(ratio)) / 2)
        optimum.z[:, -1], optimum.value[:] = psi, np.where(np.isnan(fall), -np.inf, self.peak.loglik - fall)
        optimum.root[:] = self.peak.root * ratio[:, None, None]
        optimum.root[:, :, -1], optimum.converged[:], optimum.decrement[:] = 0.0, True, 0.0
        return optimum

    def _by_chord(self, psi: Floats, guesses: list[Floats]) -> Optimum:
        optimum = chord.chord_optimum(self.objective, self.targets, psi, guesses[0], self.peak.root)
        if self.rule is not None and (done := optimum.converged).any():
            objective = self._fixed_at(psi).take(done)
            basis = chord.conditional_basis(self.peak.root[done], self.gradient[done], self.pivot[done])
            optimum.root[done] = constrained_root(objective, optimum.z[done], basis)
        return optimum

    def _by_solver(self, psi: Floats, guesses: list[Floats]) -> Optimum:
        objective = self._fixed_at(psi)
        optimum = constrained_optimum(objective, guesses)
        if (shut_out := (self.peak.cause == Cause.ON_EDGE) & (optimum.value == -np.inf)).any():
            # An edge that runs across the axes can be followed only by moving several coordinates at once.
            part, guess = objective.take(shut_out), guesses[-1][shut_out]
            optimum.put(shut_out, constrained_optimum(part, [possible_point(part, guess, self.peak.z[shut_out])]))
        rough = np.isin(self.peak.cause, (Cause.KINK, Cause.ON_EDGE)) & ~optimum.converged & (optimum.value > -np.inf)
        if rough.any():
            optimum.z[rough], optimum.value[rough] = diagnosis.polished(
                objective.take(rough), optimum.z[rough], self.peak.z[rough]
            )
            optimum.decrement[rough] = 0.0
        return optimum

    @quietly
    def at(self, psi: Floats, guesses: list[Floats], interpolate: bool = True) -> Roots:
        """Fit with each target fixed at ``psi``, from the best of the guesses."""
        roots = self._roots(psi, guesses, interpolate)
        if self.targets.function is not None:
            # Far from the estimate the pivot may be unable to meet the constraint, where another coordinate can.
            for origin in (guesses[-1], starts(self.objective), roots.z):
                if len(unsure := np.flatnonzero(~roots.sure & np.isfinite(origin).all(axis=1))):
                    roots.adopt(unsure, self.take(unsure).afresh(psi[unsure], origin[unsure]))
        if len(stranded := np.flatnonzero(np.isin(self.peak.cause, (Cause.INFINITE, Cause.VANISHING, Cause.STALLED)))):
            # An estimate that has run away is on a plateau, from which there may be no way back.
            roots.adopt(stranded, self.take(stranded).afresh(psi[stranded]))
        return roots

    @quietly
    def afresh(self, psi: Floats, origin: Floats | None = None) -> Roots:
        """Fit from ``origin``, by default the model's own start, with no help from the estimate."""
        if origin is None:
            origin = starts(self.objective)
        if self.targets.function is None:
            return self._roots(psi, [origin], interpolate=False)
        errors = np.where(self.peak.ok[:, None], lengths(self.peak.root), magnitude(origin))
        z, gradient = nearest_point(self.objective, [self.targets], psi[:, None], origin, errors)
        pivot = pivots(self.objective, z, errors, gradient)[:, 0]
        moved = dataclasses.replace(self, gradient=gradient[:, 0], pivot=pivot)
        return moved._roots(psi, [z], interpolate=False)

    def _roots(self, psi: Floats, guesses: list[Floats], interpolate: bool) -> Roots:
        optimum, problem = self.optimum_at(psi, guesses), self.objective.problem
        fall = self.peak.loglik - optimum.value
        r = np.where(np.isfinite(fall), np.sign(self.estimate - psi) * np.sqrt(2 * np.maximum(fall, 0)), np.nan)
        correction = np.full(len(r), np.nan)
        if self.rule is not None:
            regular = self.peak.ok & optimum.converged & ~optimum.active.any(axis=1)
            regular &= ~diagnosis.doubtful(self.objective, optimum, self.peak.z)
            near = regular & (np.abs(r) < TOO_NEAR) & interpolate
            if (plain := regular & ~near).all():
                correction = self._correction(r, optimum)
            elif plain.any():
                correction[plain] = self.take(plain)._correction(r[plain], optimum.take(plain))
            if near.any():
                correction[near] = self.take(near)._interpolated(r[near])
            if problem.free_noise and (missing := self.peak.ok & np.isnan(correction) & ~self.of_noise).any():
                # Estimating the noise needs allowing for even where a bound or a plateau has stopped the curve.
                correction[missing] = linear_rstar.correction(problem, r[missing])
        sure = optimum.converged | (optimum.decrement < NEAR_ENOUGH)
        return Roots(r, correction, optimum.z, sure, -fall, optimum.converged)

    def _correction(self, r: Floats, optimum: Optimum) -> Floats:
        assert self.rule is not None
        u = rstar.statistic(self.objective, self.rule, self.peak, optimum, self.pivot)
        correction = np.log(np.sign(self.gradient[np.arange(len(r)), self.pivot]) * u / r) / r
        return np.where(np.isfinite(correction), correction, np.nan)

    def _interpolated(self, r: Floats) -> Floats:
        both = self.take(np.tile(np.arange(len(r)), 2))
        psi = both.estimate + 2.5 * TOO_NEAR * both.scale * np.repeat([-1, 1], len(r))
        beside = both.at(psi, [both.along_ridge(psi)], interpolate=False)
        (left_r, right_r), (left, right) = beside.r.reshape(2, -1), beside.correction.reshape(2, -1)
        return left + (right - left) * (r - left_r) / (right_r - left_r)
