"""What the solver climbs: a batch of log-likelihoods, with derivatives by autodiff along any basis.

Derivatives are taken along the columns of a basis, and not along the coordinates. With a basis that whitens the
information, they keep their digits on designs where the raw Hessian has none left.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from likelab.inference.runtime.batching import kernel
from likelab.models.arrays import EPS, Array, Floats, Ints, Mask
from likelab.models.problem import Problem
from likelab.models.terms.likelihood import Likelihood

LIGHT_WORK = 10_000
EFFORT = 500_000_000


class Local(NamedTuple):
    """The objective at B points, with derivatives along each point's basis."""

    z: Floats
    value: Floats
    score: Floats
    information: Floats
    gauss_newton: Floats
    """A curvature to steer by far from the maximum: the expected information of a curve, else the observed one."""
    bend: Floats
    """For a curve, ``J' f'' / sigma**2``, with ``f''`` the mean's second derivative along the heading asked for."""


def value_and_gradient(function: Any, z: Array) -> tuple[Array, Array]:
    """In reverse mode, unless ``function`` has a loop of unknown length, as adaptive solvers do: JAX refuses those."""
    try:
        return jax.value_and_grad(function)(z)
    except ValueError:
        return along(function, z, jnp.eye(z.size))


def second_order(function: Any, z: Array, basis: Array) -> tuple[Array, Array, Array]:
    """The value, gradient and Hessian of ``function`` at ``z``, along the columns of ``basis``."""
    (value, slope), (_, change) = along(lambda point: value_and_gradient(function, point), z, basis)
    hessian = basis.T @ change
    return value, slope @ basis, (hessian + hessian.T) / 2


def _with_best_noise(likelihood: Likelihood, z: Array, y: Array, noise_range: Array) -> Array:
    """For any mean, the best noise is the root mean square residual, so it need not be searched for."""
    residuals = y - likelihood.mean(z)
    if likelihood.yerr is not None:
        residuals = residuals / likelihood.yerr
    return jnp.append(z[:-1], jnp.clip(jnp.sqrt(jnp.mean(residuals**2)), noise_range[0], noise_range[1]))


def total(likelihood: Likelihood, penalty: Partial | None, z: Array, y: Array) -> Array:
    return likelihood.rows(z, y).sum() + (0.0 if penalty is None else penalty(likelihood, z, y))


@kernel
def _value(shared: tuple[Likelihood, Partial | None], z: Array, y: Array, noise_range: Array) -> Array:
    if shared[0].free_noise:
        z = _with_best_noise(shared[0], z, y, noise_range)
    return total(*shared, z, y)


@kernel
def _local(
    shared: tuple[Likelihood, Partial | None], z: Array, y: Array, basis: Array, noise_range: Array, heading: Array
) -> Array:
    likelihood, penalty = shared
    if likelihood.free_noise:
        z = _with_best_noise(likelihood, z, y, noise_range)
    value, score, hessian = second_order(lambda point: total(likelihood, penalty, point, y), z, basis)
    gauss_newton, bend = -hessian, jnp.zeros_like(z)
    if likelihood.least_squares and penalty is None:
        gauss_newton = gaussian_information(likelihood, z, basis)
        second = jax.jvp(lambda point: jax.jvp(likelihood.mean, (point,), (heading,))[1], (z,), (heading,))[1]
        bend = second / likelihood.distribution(z).scale @ _scaled_jacobian(likelihood, z, basis)
    # One array crosses to the host faster than six.
    return jnp.concatenate([z, value[None], score, bend, -hessian.ravel(), gauss_newton.ravel()])


def along(function: Any, z: Array, basis: Array) -> tuple[Any, Any]:
    """``function(z)`` and its derivatives along the columns of ``basis``, which go on a new last axis."""
    return jax.vmap(lambda direction: jax.jvp(function, (z,), (direction,)), 1, (None, -1))(basis)


def _scaled_jacobian(likelihood: Likelihood, z: Array, basis: Array) -> Array:
    return along(likelihood.mean, z, basis)[1] / jnp.reshape(likelihood.distribution(z).scale, (-1, 1))


def gaussian_information(likelihood: Likelihood, z: Array, basis: Array) -> Array:
    """The expected information of a curve: ``J'J / sigma**2``, and ``2 N / sigma**2`` for the noise."""
    jacobian = _scaled_jacobian(likelihood, z, basis)
    noise = basis[-1] / z[-1] if likelihood.free_noise else jnp.zeros_like(z)
    return jacobian.T @ jacobian + 2 * likelihood.n * jnp.outer(noise, noise)


@kernel
def means(likelihood: Likelihood, z: Array) -> Array:
    return likelihood.mean(z)


@kernel
def row_values(likelihood: Likelihood, z: Array, y: Array) -> Array:
    return likelihood.rows(z, y)


@kernel
def row_scores(likelihood: Likelihood, z: Array, y: Array, basis: Array) -> Array:
    return along(lambda point: likelihood.rows(point, y), z, basis)[1]


@dataclass(frozen=True)
class Objective:
    """B searches over one problem. Member ``b`` has the data ``y[source[b]]`` and keeps ``held[b]`` as they start."""

    problem: Problem
    y: Floats
    """Centred."""
    source: Ints
    fixed: Mask
    noise_floor: Floats
    """For each data set, a noise far below the rounding of y, which keeps a perfect fit finite."""
    penalty: Partial | None = None
    """``penalty(likelihood, z, y)`` is added to the log-likelihood."""

    @classmethod
    def of(cls, problem: Problem, y: Floats, penalty: Partial | None = None) -> "Objective":
        """One free search for each row of ``y``, which is in the user's units."""
        scaled = y if problem.design.yerr is None else y / problem.design.yerr
        floor = EPS / 16 * np.sqrt(np.vecdot(scaled, scaled) / y.shape[1]) + 1e-150
        return cls(
            problem, problem.centred(y), np.arange(len(y)), np.zeros((len(y), problem.size), bool), floor, penalty
        )

    def take(self, members: Ints | Mask) -> Self:
        return dataclasses.replace(self, source=self.source[members], fixed=self.fixed[members])

    def fixing(self, more: Mask) -> Self:
        return dataclasses.replace(self, fixed=self.fixed | more)

    @property
    def data(self) -> Floats:
        """Each member's response."""
        if len(self.y) == 1 and len(self.source) != 1:
            return np.broadcast_to(self.y, (len(self.source), self.y.shape[1]))
        return self.y if len(self.y) == 1 else self.y[self.source]

    @property
    def work(self) -> int:
        return self.problem.design.n * self.problem.size

    @property
    def step_cost(self) -> int:
        """Roughly the operations in one step of one search."""
        return self.work * self.problem.size * self.problem.row_cost

    def affordable_steps(self, wanted: int) -> int:
        """For searches that are only a further effort, and should not make a failed fit take minutes."""
        return int(np.clip(EFFORT // (self.step_cost * len(self.source)), min(wanted, 8), wanted))

    def keeps_noise(self) -> Mask:
        """The members whose noise cannot simply be set to its best value."""
        return self.fixed[:, -1] | (self.penalty is not None)

    def _noise_range(self, z: Floats) -> Floats:
        ends = np.empty((len(z), 2))
        ends[:, 0], ends[:, 1] = (
            np.maximum(self.noise_floor[self.source], self.problem.layout.low[-1]),
            self.problem.layout.high[-1],
        )
        return np.where(self.keeps_noise()[:, None], z[:, -1:], ends)

    def value(self, z: Floats) -> Floats:
        """Minus infinity wherever the likelihood is not finite."""
        value = self._call(_value, (self.problem.likelihood, self.penalty), z, self.data, self._noise_range(z))
        return np.where(np.isfinite(value), value, -np.inf)

    def local(self, z: Floats, basis: Floats, heading: Floats | None = None) -> Local:
        shared, size = (self.problem.likelihood, self.penalty), z.shape[1]
        heading = np.zeros_like(z) if heading is None else heading
        packed = self._call(_local, shared, z, self.data, basis, self._noise_range(z), heading)
        packed[~np.isfinite(packed).all(axis=1), size] = -np.inf
        score, bend = packed[:, size + 1 : 2 * size + 1], packed[:, 2 * size + 1 : 3 * size + 1]
        information, gauss_newton = packed[:, 3 * size + 1 :].reshape(-1, 2, size, size).swapaxes(0, 1)
        return Local(packed[:, :size], packed[:, size], score, information, gauss_newton, bend)

    def row_scores(self, z: Floats, basis: Floats) -> Floats:
        """B x N x P."""
        return self._call(row_scores, self.problem.likelihood, z, self.data, basis)

    def rows(self, z: Floats, y: Floats | None = None) -> Floats:
        """B x N log-likelihoods, of each member's own response unless ``y`` is given."""
        return self._call(row_values, self.problem.likelihood, z, self.data if y is None else y)

    def means(self, z: Floats) -> Floats:
        return means(self.problem.likelihood, z, work=self.problem.design.n)

    def _call(self, function: Any, shared: Any, *members: Any) -> Floats:
        """A light lone member goes in twice, so that it shares the compilation of the small batches that follow."""
        work = self.work * self.problem.row_cost
        if len(members[0]) > 1 or self.step_cost > LIGHT_WORK or self.penalty is not None:
            return function(shared, *members, work=work)
        return function(shared, *(member.repeat(2, axis=0) for member in members), work=work)[:1]
