"""A batch of data sets with their estimates, which is what every later route starts from."""

import functools
from dataclasses import dataclass

import jax
import numpy as np

from likelab.inference.optimise.infinite_estimates import limits
from likelab.inference.optimise.objective import Objective
from likelab.inference.runtime.batching import kernel
from likelab.inference.solution import Cause, Solution, lengths
from likelab.models.arrays import Array, Floats, Ints, Mask, quietly
from likelab.models.problem import Problem
from likelab.models.response import Response
from likelab.models.tracing.traced import Traced


@kernel
def _derived(extended: Traced, theta: Array) -> tuple[Array, Array]:
    def quantities(point: Array) -> Array:
        return extended(point)[theta.size :]

    return quantities(theta), jax.jacfwd(quantities)(theta)


def derived(problem: Problem, theta: Floats) -> tuple[Floats, Floats]:
    """The quantities, B x Q, and their gradients in the parameters, B x Q x P."""
    count = len(problem.quantities.labels)
    if not count:
        return np.zeros((len(theta), 0)), np.zeros((len(theta), 0, problem.size))
    return _derived(problem.quantities.function, theta, work=count * problem.size)


def with_quantities(problem: Problem, theta: Floats) -> Floats:
    return np.hstack([theta, derived(problem, theta)[0]])


@dataclass(frozen=True, eq=False)
class Fitted:
    """*Rows* are the parameters and then the quantities: K in all."""

    problem: Problem
    response: Response
    """In the user's units."""
    solution: Solution
    route: str

    @property
    def y(self) -> Floats:
        """B x N."""
        return self.response.values

    @property
    def adjusted(self) -> bool:
        """Whether the route moves the estimates away from the likelihood's maximum, to reduce their bias."""
        return self.route in ("firth", "reml")

    def take(self, members: Ints | Mask) -> "Fitted":
        return Fitted(self.problem, self.response[members], self.solution.take(members), self.route)

    @functools.cached_property
    def expanded(self) -> "Fitted":
        """The same fits with each row repeated as often as it counts, which is the form that replicates have."""
        problem, sources = self.problem.expansion
        return (
            self if problem is self.problem else Fitted(problem, self.response[:, sources], self.solution, self.route)
        )

    @functools.cached_property
    def objective(self) -> Objective:
        return Objective.of(self.problem, self.response)

    @functools.cached_property
    def _derived(self) -> tuple[Floats, Floats]:
        return derived(self.problem, self.solution.theta)

    @functools.cached_property
    def values(self) -> Floats:
        """B x K."""
        problem, solution = self.problem, self.solution
        values = np.vstack([solution.theta.T, self._derived[0].T]).T
        if problem.model.quantities and (far := solution.cause == Cause.INFINITE.value).any():
            values[far, problem.size :] = limits(
                self.objective.take(far), solution.take(far), lambda theta: derived(problem, theta)[0]
            )
        return values

    @functools.cached_property
    @quietly
    def gradients(self) -> Floats:
        """B x K x P, in the coordinates."""
        problem = self.problem
        own = np.broadcast_to(problem.transform.T[:, :, None], (problem.size, problem.size, len(self.y)))
        return np.concatenate([own, problem.transform @ self._derived[1].transpose(1, 2, 0)]).transpose(2, 0, 1)

    def moves(self) -> Mask:
        """For each quantity, whether it has a slope at any of the estimates."""
        return np.count_nonzero(np.any(self._derived[1], axis=0), axis=1) > 0

    def errors(self, root: Floats | None = None) -> Floats:
        """B x K standard errors by the delta method, from ``root`` or else from the reported covariance."""
        return self._reported_errors.copy(order="K") if root is None else self._errors(root, True)

    @functools.cached_property
    def _reported_errors(self) -> Floats:
        return self._errors(self.solution.error_root, True)

    def parameter_errors(self) -> Floats:
        """B x P. Unlike ``errors``, this never traces or compiles."""
        return self._errors(self.solution.error_root, False)

    @quietly
    def _errors(self, root: Floats, quantities: bool) -> Floats:
        """As ``lengths(solution.spread(...))``, but with the batch on the last axis, which is many times faster."""
        spread = root.transpose(1, 2, 0)
        if self.problem.basis:
            spread = (self.problem.transform.T @ spread.reshape(len(spread), -1)).reshape(spread.shape)
        errors = lengths(spread.transpose(2, 0, 1))
        if quantities and self.problem.quantities.labels:
            slopes = np.ascontiguousarray(self._derived[1].transpose(1, 2, 0))
            errors = np.vstack([errors.T, lengths(np.einsum("qpb,pkb->bqk", slopes, spread, order="F")).T]).T
        if self.solution.cause.any():
            odd = np.flatnonzero(self.solution.cause)
            gradients = self.gradients[odd] if quantities else self.problem.transform.T
            errors[odd] = lengths(self.solution.take(odd).spread(gradients, root[odd]))
        return errors

    @functools.cached_property
    @quietly
    def structure(self) -> tuple[Ints, Mask]:
        """For each quantity: the one parameter that it depends on, or -1; and whether it is linear in the mean's."""
        problem = self.problem
        usable = np.isfinite(self.solution.z).all(axis=1) & (self.solution.ok | ~self.solution.ok.any())
        first = self.take(np.array([np.argmax(usable)]))
        theta, errors = problem.to_parameters(first.solution.z), first.parameter_errors()
        reach = np.where(errors > 0, errors, 0.1 * np.abs(theta) + 1e-3)
        nearby = theta + reach * np.random.default_rng(0).uniform(-2, 2, (16, problem.size))
        gradients = derived(
            problem, np.clip(nearby, (theta + problem.layout.low) / 2, (theta + problem.layout.high) / 2)
        )[1]
        used = (np.nan_to_num(gradients) != 0).any(axis=0)
        constant = np.isclose(gradients, gradients[0], rtol=1e-12, atol=0).all(axis=(0, 2))
        sole = np.where(used.sum(axis=1) == 1, np.argmax(used, axis=1), -1)
        return sole, constant & ~(used[:, -1] & problem.has_noise)


@quietly
def mapped_ends(fitted: Fitted, quantity: int, parameter: int, low: float, high: float) -> tuple[float, float] | None:
    """The image of an interval under a quantity of that parameter alone, if the quantity is monotone on it."""
    if np.isnan(low) or np.isnan(high):
        return None
    centre = float(np.clip(np.nanmedian(fitted.problem.to_parameters(fitted.solution.z)[:, parameter]), low, high))
    steps = np.linspace(0, 1, 33)[1:]
    far = (abs(centre) or 1.0) * np.append(np.geomspace(1e-3, 1e12, 31), np.inf)
    below, above = (
        centre + (end - centre) * steps if np.isfinite(end) else centre + np.sign(end) * far for end in (low, high)
    )
    theta = np.tile(np.nan_to_num(fitted.solution.theta[0], nan=1.0), (64, 1))
    theta[:, parameter] = [*below[::-1], *above]
    theta[[0, -1], parameter] = low, high
    values = derived(fitted.problem, theta)[0][:, quantity]
    if (values[1:] >= values[:-1]).all() or (values[1:] <= values[:-1]).all():
        return min(values[0], values[-1]), max(values[0], values[-1])
    return None
