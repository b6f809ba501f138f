"""What the solver maximises: a batch of log-likelihoods, with derivatives by autodiff along any basis.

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
from likelab.models.response import Response
from likelab.models.terms.derivatives import along, second_order
from likelab.models.terms.protocol import Term

LIGHT_WORK = 10_000
EFFORT = 200_000_000
SLICE, MOST_SLICED = 128, 4096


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


def total(term: Term, penalty: Partial | None, z: Array, y: Response) -> Array:
    return term.total(z, y) + (0.0 if penalty is None else penalty(term, z, y))


@kernel
def _value(shared: tuple[Term, Partial | None], z: Array, y: Response, noise_range: Array) -> Array:
    return total(*shared, shared[0].concentrated(z, y, noise_range), y)


@kernel
def _local(
    shared: tuple[Term, Partial | None], z: Array, y: Response, basis: Array, noise_range: Array, heading: Array
) -> Array:
    term, penalty = shared
    z = term.concentrated(z, y, noise_range)
    value, score, hessian = second_order(lambda point: total(term, penalty, point, y), z, basis)
    gauss_newton = term.gauss_newton(z, y, basis) if penalty is None else None
    bend = term.acceleration(z, y, basis, heading) if penalty is None else jnp.zeros_like(z)
    curvatures = -hessian, -hessian if gauss_newton is None else gauss_newton
    # One array crosses to the host faster than six.
    return jnp.concatenate([z, value[None], score, bend, *map(jnp.ravel, curvatures)])


@kernel
def means(term: Term, z: Array) -> Array:
    return term.mean(z)


@kernel
def row_values(term: Term, z: Array, y: Response) -> Array:
    return term.loglik(z, y)


@kernel
def row_scores(term: Term, z: Array, y: Response, basis: Array) -> Array:
    return along(lambda point: term.loglik(point, y), z, basis)[1]


@kernel
def _residuals(term: Term, z: Array, y: Response, seed: Array) -> Array:
    return term.residuals(z, y, jax.random.key(seed))


@dataclass(frozen=True)
class Objective:
    """B searches. Member ``b`` has the data ``responses[source[b]]``, and keeps ``fixed[b]`` as they start."""

    problem: Problem
    responses: Response
    """The distinct data sets, as the term takes them."""
    source: Ints
    fixed: Mask
    noise_floor: Floats
    """For each data set, a noise far below the rounding of y, which keeps a perfect fit finite."""
    penalty: Partial | None = None
    """``penalty(term, z, y)`` is added to the log-likelihood."""

    @classmethod
    def of(cls, problem: Problem, y: Response, penalty: Partial | None = None) -> "Objective":
        """One free search for each row of ``y``, which is in the user's units."""
        scaled = (
            problem.design.whitened(y.values) if y.design is None or y.design[1] is None else y.values / y.design[1]
        )
        floor = EPS / 16 * np.sqrt(np.vecdot(scaled, scaled) / problem.n) + 1e-150
        return cls(
            problem, problem.for_kernels(y), np.arange(len(y)), np.zeros((len(y), problem.size), bool), floor, penalty
        )

    def take(self, members: Ints | Mask) -> Self:
        return dataclasses.replace(self, source=self.source[members], fixed=self.fixed[members])

    def fixing(self, more: Mask) -> Self:
        return dataclasses.replace(self, fixed=self.fixed | more)

    @property
    def y(self) -> Floats:
        return self.responses.values

    @property
    def response(self) -> Response:
        """Each member's."""
        if np.array_equal(self.source, np.arange(len(self.responses))):
            return self.responses
        if len(self.responses) > 1:
            return self.responses[self.source]
        return self.responses.repeated(len(self.source))

    @property
    def data(self) -> Floats:
        """B x N: each member's values."""
        return self.response.values

    @property
    def work(self) -> int:
        return self.problem.design.n * self.problem.size

    @property
    def step_cost(self) -> int:
        """Roughly the operations in one step of one search."""
        return self.problem.cost * self.problem.size**2

    def affordable_steps(self, wanted: int) -> int:
        """For searches that are only a further effort, and should not make a failed fit take minutes."""
        return int(np.clip(EFFORT // self.step_cost, min(wanted, 8), wanted))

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
        value = self._call(_value, (self.problem.term, self.penalty), z, self.response, self._noise_range(z))
        return np.where(np.isfinite(value), value, -np.inf)

    def local(self, z: Floats, basis: Floats, heading: Floats | None = None) -> Local:
        shared, size = (self.problem.term, self.penalty), z.shape[1]
        heading = np.zeros_like(z) if heading is None else heading
        packed = self._call(_local, shared, z, self.response, basis, self._noise_range(z), heading)
        packed[~np.isfinite(packed).all(axis=1), size] = -np.inf
        score, bend = packed[:, size + 1 : 2 * size + 1], packed[:, 2 * size + 1 : 3 * size + 1]
        information, gauss_newton = packed[:, 3 * size + 1 :].reshape(-1, 2, size, size).swapaxes(0, 1)
        return Local(packed[:, :size], packed[:, size], score, information, gauss_newton, bend)

    def _in_slices(self, method: Any, *members: Floats) -> Any:
        """A few thousand points that are needed once do not repay the compilation of a wider kernel."""
        count = len(self.source)
        if not SLICE < count <= MOST_SLICED:
            return method(self, *members)
        slices = np.array_split(np.arange(count), -(-count // SLICE))
        parts = [method(self.take(rows), *(member[rows] for member in members)) for rows in slices]
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)

    def value_in_slices(self, z: Floats) -> Floats:
        return self._in_slices(type(self).value, z)

    def local_in_slices(self, z: Floats, basis: Floats) -> Local:
        return self._in_slices(type(self).local, z, basis)

    def row_scores(self, z: Floats, basis: Floats) -> Floats:
        """B x U x P."""
        return self._call(row_scores, self.problem.term, z, self.response, basis)

    def rows(self, z: Floats, y: Floats | None = None) -> Floats:
        """B x U log-likelihoods, of each member's own response unless ``y`` is given."""
        return self._call(
            row_values, self.problem.term, z, self.response if y is None else self.response.with_values(y)
        )

    def residuals(self, z: Floats, seed: int = 0) -> Floats:
        """B x N, independent and standard normal under the model. NaN if the term has none."""
        seeds = np.random.default_rng(seed).integers(2**63, size=len(z))
        try:
            return _residuals(self.problem.term, z, self.response, seeds, work=self.problem.cost)
        except NotImplementedError:
            return np.full((len(z), self.problem.design.n), np.nan)

    def means(self, z: Floats) -> Floats:
        return means(self.problem.term, z, work=self.problem.design.n)

    def _call(self, function: Any, shared: Any, *members: Any) -> Floats:
        """A light lone member goes in twice, so that it shares the compilation of the small batches that follow."""
        work = self.work * max(self.problem.cost // self.problem.design.n, 1)
        if len(members[0]) > 1 or self.step_cost > LIGHT_WORK or self.penalty is not None:
            return function(shared, *members, work=work)
        return function(shared, *jax.tree.map(lambda part: part.repeat(2, axis=0), members), work=work)[:1]
