"""Fits under a constraint, ``target(z) = psi``, on one or several parameters, quantities or predictions.

For each of the C targets one coordinate, its *pivot*, is solved for. The solver sees those as fixed, and fits the rest.
"""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy.linalg import solve_triangular

from likelab.inference.optimise.diagnosis import FLAT, polished, rounding_noise
from likelab.inference.optimise.local_search import local_maximum
from likelab.inference.optimise.newton import Optimum, magnitude, maximise
from likelab.inference.optimise.objective import LIGHT_WORK, Local, Objective
from likelab.inference.optimise.rounding import stop_short
from likelab.inference.optimise.search import starts
from likelab.inference.optimise.whitening import root_of
from likelab.inference.runtime.batching import BUDGETS, kernel, platform
from likelab.inference.solution import lengths
from likelab.models.arrays import EPS, Array, Floats, Ints, Mask, any_along, quietly

FEW = 32
SETTINGS: dict[str, Any] = {"tolerance": 1e-7, "damping": 0.0}
QUICK_SETTINGS = SETTINGS | {"tolerance": 1e-3}
FIRST_STEPS, FURTHER_STEPS = 30, 70
# A fit that is this many standard errors short of its maximum is as good as finished.
NEAR_ENOUGH = 0.05


class Effort(NamedTuple):
    """How hard a constrained fit tries."""

    quick: bool = False
    """A simulation needs only the height of each maximum, and that to a few decimals."""
    polish: float | None = None
    """Where maxima lie on kinks or edges: the tolerance of a search without derivatives, which is then the only one."""


FULL = Effort()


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


def linearised(targets: Sequence[Targets], z: Floats) -> tuple[Floats, Floats]:
    """The B x C values and the B x C x P gradients."""
    values, gradients = zip(*(target.linearised(z) for target in targets), strict=True)
    return np.stack(values, axis=1), np.stack(gradients, axis=1)


def _solved(matrix: Floats, right: Floats) -> Floats:
    """A batch of linear systems, with NaN or infinity for those that are singular."""
    if matrix.shape[1] == 1:
        return right / matrix
    singular = ~(np.abs(np.linalg.slogdet(matrix).logabsdet) < np.inf)[:, None, None]
    return np.where(singular, np.nan, np.linalg.solve(np.where(singular, np.eye(matrix.shape[1]), matrix), right))


@quietly
def pivots(objective: Objective, z: Floats, errors: Floats, gradient: Floats) -> Ints:
    """B x C: for each target in turn, the coordinate that can move it most before meeting a bound."""
    layout, reach = objective.problem.layout, np.where(errors > 0, errors, 1e-3 * magnitude(z))
    room = np.minimum(z - layout.low, layout.high - z)
    room = np.where(room > 0, np.minimum(room, reach), 1e-9 * reach)
    effects, members = np.nan_to_num(gradient * room[:, None], posinf=0.0, neginf=0.0), np.arange(len(z))
    chosen, free = np.empty(gradient.shape[:2], int), ~objective.fixed
    for k in range(gradient.shape[1]):
        chosen[:, k] = pivot = np.argmax(np.where(free, np.abs(effects[:, k]), -1.0), axis=1)
        # Gaussian elimination leaves the later targets' slopes along the earlier constraints.
        shares = np.nan_to_num(effects[members, :, pivot] / effects[members, k, pivot, None], posinf=0.0, neginf=0.0)
        effects, free[members, pivot] = effects - shares[:, :, None] * effects[:, None, k], False
    return chosen


@kernel
def _restored(
    function: Partial, z: Array, arguments: list[Any], psi: Array, axes: Array, rounding: Array, terms: Array
) -> tuple[Array, Array, Array]:
    """Move along the C x P ``axes`` until the constraint holds. Returns the point, or NaN, and the derivatives."""

    def miss(point: Array) -> Array:
        return jnp.stack([function(point, argument) for argument in arguments]) - psi

    units = jnp.abs(psi) + terms + 1e-150 if len(arguments) > 1 else 1.0

    def newton(state: tuple[Array, ...]) -> tuple[Array, ...]:
        point, error, step, rounds = state
        trial = point + step @ axes
        value, slopes = jax.vmap(lambda axis: jax.jvp(miss, (trial,), (axis,)), 0, (None, 1))(axes)
        move = -jnp.linalg.solve(slopes, value) if len(arguments) > 1 else -value / slopes[0]
        nearer = jnp.abs(value / units).max() < (error / units).max()
        kept = (trial, jnp.abs(value), move), (point, error, step / 3)
        return *(jnp.where(nearer, new, old) for new, old in zip(*kept, strict=True)), rounds + 1

    def unfinished(state: tuple[Array, ...]) -> Array:
        return (state[3] == 0) | (jnp.abs(state[2]) > 1e-15 * jnp.abs(axes @ state[0])).any() & (state[3] < 60)

    first = (z, jnp.full_like(psi, jnp.inf), jnp.zeros_like(psi), jnp.asarray(0))
    point, error, _, _ = jax.lax.while_loop(unfinished, newton, first)
    hessian, gradient = jax.jacfwd(lambda at: (jax.jacfwd(miss)(at),) * 2, has_aux=True)(point)
    # Far enough out, rounding would excuse any miss, so the excuse may grow only so much beyond the estimate's.
    size = jnp.minimum(jnp.abs(gradient) @ jnp.abs(point), 1e6 * (jnp.abs(psi) + terms))
    met = (error <= rounding + 1e-12 * (jnp.abs(psi) + size)).all()
    return jnp.where(met, point, jnp.nan), gradient, hessian


@dataclass(frozen=True)
class _Fixed(Objective):
    """Where the targets are themselves coordinates, fixing them is enough."""

    @property
    def work(self) -> int:
        # The fit of a light problem has already compiled the width for small batches.
        light = self.step_cost <= LIGHT_WORK and self.penalty is None
        return super().work if light else one_at_a_time(len(self.source), super().work)


@dataclass(frozen=True)
class _Constrained(_Fixed):
    targets: Sequence[Targets] = field(kw_only=True)
    psi: Floats = field(kw_only=True)
    """B x C, as are ``pivot``, ``rounding`` and ``terms``."""
    pivot: Ints = field(kw_only=True)
    uses_noise: Mask = field(kw_only=True)
    rounding: Floats = field(kw_only=True)
    terms: Floats = field(kw_only=True)
    """The size of the terms that the target is made of, at the estimate."""

    def take(self, members: Ints | Mask) -> Self:
        own = {name: getattr(self, name)[members] for name in ("psi", "pivot", "uses_noise", "rounding", "terms")}
        targets = [target.take(members) for target in self.targets]
        return dataclasses.replace(super().take(members), targets=targets, **own)

    def keeps_noise(self) -> Mask:
        return super().keeps_noise() | self.uses_noise

    def restored(self, z: Floats) -> tuple[Floats, Floats, Floats]:
        axes, layout = np.eye(z.shape[1])[self.pivot], self.problem.layout
        members = (z, [target.argument for target in self.targets], self.psi, axes, self.rounding, self.terms)
        z, gradient, hessian = _restored(self.targets[0].function, *members, work=z.shape[1] * axes[0].size)
        z[((z < layout.low) | (z > layout.high)).any(axis=1)] = np.nan
        return z, gradient, hessian

    def _on_pivots(self, gradient: Floats) -> Floats:
        return np.take_along_axis(gradient, self.pivot[:, None, :], axis=2)

    def tangent(self, basis: Floats, gradient: Floats) -> Floats:
        """The basis with the pivots following each other column, so that the targets stay put."""
        follow, tangent = -_solved(self._on_pivots(gradient), gradient @ basis), basis.copy()
        np.put_along_axis(follow, self.pivot[:, None, :], 0.0, axis=2)
        tangent[np.arange(len(basis))[:, None], self.pivot] += follow
        return tangent

    def value(self, z: Floats) -> Floats:
        return super().value(self.restored(z)[0])

    def local(self, z: Floats, basis: Floats, heading: Floats | None = None) -> Local:
        z, gradient, hessian = self.restored(z)
        here = super().local(z, tangent := self.tangent(basis, gradient))
        # The curvature along the constraint is that of the Lagrangian.
        multipliers = _solved(self._on_pivots(gradient @ basis).mT, self._on_pivots(here.score[:, None]).mT)
        extra = tangent.mT @ (multipliers[..., None] * hessian).sum(axis=1) @ tangent
        here.value[~np.isfinite(extra).all(axis=(1, 2))] = -np.inf
        exact = not self.problem.least_squares or self.penalty is not None
        return here._replace(information=here.information + extra, gauss_newton=here.gauss_newton + extra * exact)


@quietly
def constrain(objective: Objective, targets: Sequence[Targets], psi: Floats, pivot: Ints, z: Floats) -> Objective:
    """The objective whose members have their C targets at ``psi``. ``z`` is a typical point, such as the estimate.

    The targets share one function. With none, they are coordinates, which every start must already have at ``psi``.
    """
    fixed = objective.fixing(any_along(np.eye(objective.problem.size, dtype=bool)[pivot]))
    own = {item.name: getattr(fixed, item.name) for item in dataclasses.fields(Objective)}
    if targets[0].function is None:
        return _Fixed(**own)
    # A quantity of a polynomial's raw weights can lose many digits to cancellation.
    problem, (estimate, gradient) = objective.problem, linearised(targets, z)
    by_parameter = solve_triangular(
        problem.transform, gradient.reshape(-1, z.shape[1]).T, lower=True, check_finite=False
    )
    sizes = np.abs(by_parameter.T.reshape(gradient.shape) * problem.to_parameters(z)[:, None])
    rounding = 16 * EPS * np.nan_to_num(sizes.sum(axis=2))
    rounding *= problem.basis is not None
    # A target with few digits of its own need only be met well within its error.
    rounding += 1e-7 * np.fmin(np.abs(psi - estimate), np.abs(psi))
    terms = np.nan_to_num(np.abs(gradient * z[:, None]).sum(axis=2), posinf=0.0)
    uses_noise = np.any(gradient[:, :, -1] != 0, axis=1)
    return _Constrained(
        **own, targets=targets, psi=psi, pivot=pivot, uses_noise=uses_noise, rounding=rounding, terms=terms
    )


@quietly
def nearest_point(
    objective: Objective, targets: Sequence[Targets], psi: Floats, z: Floats, units: Floats
) -> tuple[Floats, Floats]:
    """Move every coordinate, each in its own ``units``, until the targets are about ``psi``. Also their gradients."""
    layout, (value, gradient) = objective.problem.layout, linearised(targets, z)
    z, stride, live = z.copy(), np.ones((len(z), 1)), np.arange(len(z))
    for _ in range(30):
        slopes = gradient[live] * units[live, None]
        widths = lengths(slopes)
        normals, gaps = slopes / widths[:, :, None], (psi - value)[live] / widths
        step = (normals * _solved(normals @ normals.mT, gaps[:, :, None])).sum(axis=1) * (stride * units)[live]
        trial = np.clip(z[live] + step, (z[live] + layout.low) / 2, (z[live] + layout.high) / 2)
        new_value, new_gradient = linearised([target.take(live) for target in targets], trial)
        nearer = lengths((psi[live] - new_value) / widths) < lengths(gaps)
        moved = live[nearer]
        z[moved], value[moved], gradient[moved] = trial[nearer], new_value[nearer], new_gradient[nearer]
        stride[live] = np.where(nearer[:, None], np.minimum(2 * stride[live], 1.0), stride[live] / 8)
        if not len(live := live[((np.abs(value - psi) > 1e-6 * np.abs(psi)) & (stride > 1e-5))[live].any(axis=1)]):
            break
    return z, gradient


def placed(targets: Sequence[Targets], psi: Floats, z: Floats) -> Floats:
    """``z`` with the targets at ``psi``, if they are coordinates."""
    z = z.copy()
    if targets[0].function is None:
        np.put_along_axis(z, np.column_stack([target.argument for target in targets]), psi, axis=1)
    return z


def optimum_under(
    objective: Objective,
    targets: Sequence[Targets],
    psi: Floats,
    guesses: list[Floats],
    errors: Floats,
    effort: Effort = FULL,
) -> Optimum:
    """Maximise with any mixture of coordinates and functions at the B x C ``psi``. ``errors`` are rough ones."""
    direct = np.array([target.function is None for target in targets], bool)
    coordinates, functions = ([target for target in targets if (target.function is None) == kind] for kind in (1, 0))
    if coordinates:
        guesses = [placed(coordinates, psi[:, direct], guess) for guess in guesses]
        pivot = np.column_stack([target.argument for target in coordinates])
        objective = constrain(objective, coordinates, psi[:, direct], pivot, guesses[0])
    if functions:
        units = np.where(errors > 0, errors, 0.1 * magnitude(guesses[0])) * ~objective.fixed
        z, gradient = nearest_point(objective, functions, psi[:, ~direct], guesses[0], units)
        objective = constrain(objective, functions, psi[:, ~direct], pivots(objective, z, units, gradient), z)
        guesses = [z, *guesses[1:]]
    return constrained_optimum(objective, guesses, effort)


@quietly
def constrained_optimum(objective: Objective, guesses: list[Floats], effort: Effort = FULL) -> Optimum:
    """Maximise from the best guess. The root comes back along the constraint."""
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
    if effort.polish is None:
        optimum = first(objective, start, steps=FIRST_STEPS, **(QUICK_SETTINGS if effort.quick else SETTINGS))
    else:
        optimum = Optimum.empty(start)
        optimum.z[:], optimum.value[:] = polished(objective, start, start, effort.polish)
    if not (effort.quick or optimum.converged.all()):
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
