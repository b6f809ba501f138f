"""Fits under one constraint, ``target(z) = psi``, for parameters, quantities and predictions alike.

One coordinate, the *pivot*, is solved for from the constraint. The solver sees it as held, and climbs the others.
"""

import dataclasses
import functools
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy.linalg import solve_triangular

from likelab.inference.optimise.diagnosis import FLAT, rounding_noise
from likelab.inference.optimise.local_search import local_maximum
from likelab.inference.optimise.multistart import stop_short
from likelab.inference.optimise.newton import Optimum, magnitude, maximise
from likelab.inference.optimise.objective import LIGHT_WORK, Local, Objective
from likelab.inference.optimise.search import starts
from likelab.inference.optimise.whitening import root_of
from likelab.inference.runtime.batching import BUDGETS, kernel, platform
from likelab.inference.solution import lengths
from likelab.models.arrays import EPS, Array, Floats, Ints, Mask, quietly

FEW = 32
SETTINGS: dict[str, Any] = {"tolerance": 1e-7, "damping": 0.0}
FIRST_STEPS, FURTHER_STEPS = 30, 70
# A fit that is this many standard errors short of its maximum is as good as finished.
NEAR_ENOUGH = 0.05


def one_at_a_time(count: int, work: int) -> int:
    """The ``work`` to claim for a kernel. A few members go singly, so that no second width need be compiled."""
    return BUDGETS[platform()] if count <= FEW else work


@kernel
def _linearised(function: Partial, z: Array, argument: Any) -> tuple[Array, Array]:
    return function(z, argument), jax.jacfwd(function)(z, argument)


@dataclass(frozen=True)
class Targets:
    """B scalar functions ``function(z, argument[b])``. With no function, each argument is a coordinate's number."""

    function: Partial | None
    argument: Any

    def take(self, members: Ints | Mask) -> "Targets":
        return Targets(self.function, jax.tree.map(lambda leaf: leaf[members], self.argument))

    def linearised(self, z: Floats) -> tuple[Floats, Floats]:
        """The values and gradients."""
        if self.function is not None:
            return _linearised(self.function, z, self.argument, work=z.shape[1])
        return z[np.arange(len(z)), self.argument], np.eye(z.shape[1])[self.argument]


@kernel
def _restored(
    function: Partial, z: Array, argument: Any, psi: Array, axis: Array, rounding: Array, terms: Array
) -> tuple[Array, Array, Array]:
    """Move along the pivot until the constraint holds. Returns the point, or NaN, with the target's derivatives."""

    def miss(point: Array) -> Array:
        return function(point, argument) - psi

    def newton(state: tuple[Array, ...]) -> tuple[Array, ...]:
        point, error, step, rounds = state
        trial = point + step * axis
        value, slope = jax.jvp(miss, (trial,), (axis,))
        nearer = jnp.abs(value) < error
        kept = (trial, jnp.abs(value), -value / slope), (point, error, step / 3)
        return *(jnp.where(nearer, new, old) for new, old in zip(*kept, strict=True)), rounds + 1

    def unfinished(state: tuple[Array, ...]) -> Array:
        return (state[3] == 0) | (jnp.abs(state[2]) > 1e-15 * jnp.abs(state[0] @ axis)) & (state[3] < 60)

    point, error, _, _ = jax.lax.while_loop(
        unfinished, newton, (z, jnp.asarray(jnp.inf), jnp.asarray(0.0), jnp.asarray(0))
    )
    hessian, gradient = jax.jacfwd(lambda at: (jax.jacfwd(miss)(at),) * 2, has_aux=True)(point)
    # Far enough out, rounding would excuse any miss, so the excuse may grow only so much beyond the estimate's.
    size = jnp.minimum(jnp.abs(gradient) @ jnp.abs(point), 1e6 * (jnp.abs(psi) + terms))
    met = error <= rounding + 1e-12 * (jnp.abs(psi) + size)
    return jnp.where(met, point, jnp.nan), gradient, hessian


@dataclass(frozen=True)
class _Fixed(Objective):
    """Where the target is itself a coordinate, holding it is enough."""

    @property
    def work(self) -> int:
        # The fit of a light problem has already compiled the width for small batches.
        light = super().work * self.problem.row_cost * self.problem.size <= LIGHT_WORK and self.penalty is None
        return super().work if light else one_at_a_time(len(self.source), super().work)


@dataclass(frozen=True)
class _Constrained(_Fixed):
    targets: Targets = field(kw_only=True)
    psi: Floats = field(kw_only=True)
    pivot: Ints = field(kw_only=True)
    uses_noise: Mask = field(kw_only=True)
    rounding: Floats = field(kw_only=True)
    terms: Floats = field(kw_only=True)
    """The size of the terms that the target is made of, at the estimate."""

    def take(self, members: Ints | Mask) -> Self:
        own = {name: getattr(self, name)[members] for name in ("psi", "pivot", "uses_noise", "rounding", "terms")}
        return dataclasses.replace(super().take(members), targets=self.targets.take(members), **own)

    def keeps_noise(self) -> Mask:
        return super().keeps_noise() | self.uses_noise

    def restored(self, z: Floats) -> tuple[Floats, Floats, Floats]:
        axes, layout = np.eye(z.shape[1])[self.pivot], self.problem.layout
        z, gradient, hessian = _restored(
            self.targets.function,
            z,
            self.targets.argument,
            self.psi,
            axes,
            self.rounding,
            self.terms,
            work=z.shape[1] ** 2,
        )
        z[((z < layout.low) | (z > layout.high)).any(axis=1)] = np.nan
        return z, gradient, hessian

    def tangent(self, basis: Floats, gradient: Floats) -> Floats:
        """The basis with the pivot following each other column, so that the target stays put."""
        members = np.arange(len(basis))
        follow = -np.vecmat(gradient, basis) / gradient[members, self.pivot, None]
        follow[members, self.pivot] = 0.0
        tangent = basis.copy()
        tangent[members, self.pivot] += follow
        return tangent

    def value(self, z: Floats) -> Floats:
        return super().value(self.restored(z)[0])

    def local(self, z: Floats, basis: Floats, heading: Floats | None = None) -> Local:
        z, gradient, hessian = self.restored(z)
        members, tangent = np.arange(len(z)), self.tangent(basis, gradient)
        here = super().local(z, tangent)
        # The curvature along the constraint is that of the Lagrangian.
        multiplier = here.score[members, self.pivot] / (
            gradient[members, self.pivot] * basis[members, self.pivot, self.pivot]
        )
        extra = multiplier[:, None, None] * (tangent.mT @ hessian @ tangent)
        here.value[~np.isfinite(extra).all(axis=(1, 2))] = -np.inf
        exact = not self.problem.least_squares or self.penalty is not None
        return here._replace(information=here.information + extra, gauss_newton=here.gauss_newton + extra * exact)


@quietly
def constrain(
    objective: Objective, targets: Targets, psi: Floats, pivot: Ints, gradient: Floats, z: Floats, estimate: Floats
) -> Objective:
    """The objective whose members each have their target at ``psi``. Starts must have any coordinate target set."""
    fixed = objective.fixing(np.eye(objective.problem.size, dtype=bool)[pivot])
    own = {item.name: getattr(fixed, item.name) for item in dataclasses.fields(Objective)}
    if targets.function is None:
        return _Fixed(**own)
    # A quantity of a polynomial's raw weights can lose many digits to cancellation.
    problem = objective.problem
    by_parameter = solve_triangular(problem.transform, gradient.T, lower=True, check_finite=False).T
    rounding = 16 * EPS * np.nan_to_num(np.vecdot(np.abs(by_parameter), np.abs(problem.to_parameters(z))))
    rounding *= problem.basis is not None
    # A target with few digits of its own need only be met well within its error.
    rounding += 1e-7 * np.fmin(np.abs(psi - estimate), np.abs(psi))
    terms = np.nan_to_num(np.vecdot(np.abs(gradient), np.abs(z)), posinf=0.0)
    return _Constrained(
        **own, targets=targets, psi=psi, pivot=pivot, uses_noise=gradient[:, -1] != 0, rounding=rounding, terms=terms
    )


@quietly
def nearest_point(
    objective: Objective, targets: Targets, psi: Floats, z: Floats, units: Floats
) -> tuple[Floats, Floats]:
    """Move every coordinate, each in its own ``units``, until the target is about ``psi``. Also its gradient there."""
    layout, (value, gradient) = objective.problem.layout, targets.linearised(z)
    z, stride, live = z.copy(), np.ones(len(z)), np.arange(len(z))
    for _ in range(30):
        slope = gradient[live] * units[live]
        length = lengths(slope)[:, None]
        step = (stride * (psi - value))[live, None] / length * slope / length * units[live]
        trial = np.clip(z[live] + step, (z[live] + layout.low) / 2, (z[live] + layout.high) / 2)
        new_value, new_gradient = targets.take(live).linearised(trial)
        nearer = np.abs(new_value - psi[live]) < np.abs(value - psi)[live]
        moved = live[nearer]
        z[moved], value[moved], gradient[moved] = trial[nearer], new_value[nearer], new_gradient[nearer]
        stride[live] = np.where(nearer, np.minimum(2 * stride[live], 1.0), stride[live] / 8)
        if not len(live := live[(np.abs(value - psi)[live] > 1e-6 * np.abs(psi[live])) & (stride[live] > 1e-5)]):
            break
    return z, gradient


@quietly
def constrained_optimum(objective: Objective, guesses: list[Floats]) -> Optimum:
    """Climb from the best guess. The root comes back along the constraint."""
    count, layout = len(guesses[0]), objective.problem.layout
    points = np.clip(np.stack(guesses), layout.low, layout.high)
    start = points[0]
    if len(guesses) > 1:
        values = np.array([objective.value(guess) for guess in points])
        for value, guess in zip(values, points, strict=True):
            # Far beyond the other guesses, a high value may be nothing but rounding.
            if (np.abs(guess) > 1e3 * magnitude(points[0], points[-1])).any():
                value -= 10 * rounding_noise(objective, guess)
        start = points[np.argmax(values, axis=0), np.arange(count)]
    first = maximise if isinstance(objective, _Constrained) else functools.partial(local_maximum, singly=FEW)
    optimum = first(objective, start, steps=FIRST_STEPS, **SETTINGS)
    if not optimum.converged.all():
        _finish(objective, optimum, start)
        stop_short(objective, optimum, starts(objective))
    if not isinstance(objective, _Constrained):
        return optimum
    z, gradient, _ = objective.restored(optimum.z)
    return optimum._replace(z=z, root=objective.tangent(optimum.root, gradient))


def _finish(objective: Objective, optimum: Optimum, start: Floats) -> None:
    """Go on with the slow fits. Most are in a valley to infinity, where one coordinate is a power of another."""
    far = np.abs(optimum.z) > 100 * magnitude(objective.problem.layout.start)
    travelled = (far | (np.abs(np.log(optimum.z / start)) > 0.5)) & (optimum.z != 0) & ~objective.fixed
    for in_logs, steps in ((travelled, FIRST_STEPS), (None, FURTHER_STEPS)):
        slow = ~optimum.converged & np.isfinite(optimum.value) & (optimum.decrement > NEAR_ENOUGH / 10)
        if len(members := np.flatnonzero(slow if in_logs is None else slow & in_logs.any(axis=1))):
            part, logs = objective.take(members), None if in_logs is None else in_logs[members]
            further = maximise(part, optimum.z[members], steps=steps, in_logs=logs, **SETTINGS)
            higher = further.value >= optimum.value[members]
            if logs is not None:
                # Steps by factors soon reach sizes at which the likelihood has no digits.
                higher &= rounding_noise(part, further.z) < FLAT
            optimum.put(members[higher], further.take(higher))


@quietly
def constrained_root(objective: Objective, z: Floats, basis: Floats) -> Floats:
    """The root along the constraint at a constrained maximum, from one Hessian along ``basis``."""
    root = root_of(basis, objective.local(z, basis).information, ~objective.fixed)
    return objective.tangent(root, objective.restored(z)[1]) if isinstance(objective, _Constrained) else root
