"""Simulating data sets and fitting them again: the one engine behind studies and the bootstrap."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from likelab.inference.estimation import estimate
from likelab.inference.fitted import Fitted
from likelab.inference.optimise.objective import means
from likelab.inference.runtime.batching import in_parallel, kernel, platform
from likelab.inference.runtime.executors import on_executor
from likelab.inference.runtime.progress import progress
from likelab.models.arrays import Array, Floats
from likelab.models.errors import DataError, ModelError
from likelab.models.limits import whole_number
from likelab.models.problem import Problem
from likelab.models.response import Response, concatenated
from likelab.models.terms.protocol import Term

# Each run of this many replicates has its own random stream, so results do not depend on how work is shared out.
STREAM = 512
# The values of y in one task, and the most data sets in it. A small task of closed forms would be all overhead.
TASK = {"cpu": (2**19, 10_240), "accelerator": (2**26, 262_144), "closed form": (2**21, 20_480)}


def _if_possible(term: Term, z: Array, y: Response) -> Response:
    return dataclasses.replace(y, values=jnp.where((term.loglik(z, y) == -jnp.inf).all(), jnp.nan, y.values))


@kernel
def _replicated(term: Term, z: Array, seed: Array) -> Response:
    return _if_possible(term, z, term.sample(z, jax.random.key(seed)))


@kernel
def _recorded(term: Term, values: Array, seed: Array) -> Response:
    return term.record(values, jax.random.key(seed))


def replicated(problem: Problem, z: Floats, rng: np.random.Generator) -> Response:
    """One data set from each point, as the term takes it. Its values are NaN where the point is impossible."""
    return _replicated(problem.term, z, rng.integers(2**63, size=len(z)), work=problem.cost)


def sampled(problem: Problem, z: Floats, rng: np.random.Generator) -> Floats:
    """B x N new values, which nothing censors."""
    return replicated(
        problem if problem.design.censoring is None else problem.on(problem.design.uncensored()), z, rng
    ).values


def mean_of(problem: Problem, z: Floats) -> Floats:
    """The mean of each row at one point, in the user's units."""
    if basis := problem.mean_basis:
        return z[: len(basis.free)] @ basis.columns(problem.design.x, problem.design.n) + problem.baseline
    return means(problem.term, z[None])[0]


def generator(seed: int, stream: int = 0) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64([whole_number("seed", seed, 0, 2**128), stream]))


def task_size(problem: Problem, route: str, count: int) -> int:
    """How many of ``count`` data sets go into one task: enough to hide its overhead, if that leaves tasks to share."""
    n, closed = problem.design.n, route == "analytic" and problem.linear
    values, most = TASK["closed form" if closed else platform()]
    most = min(most, 4 * values // problem.size**2, max(count // 8 // (most // 4), 1) * (most // 4))
    stream = _stream_length(n)
    return max(min(values // n, most) // stream, 1) * stream


def _stream_length(n: int) -> int:
    return int(np.clip(2**17 // n, 1, STREAM))


@dataclass(frozen=True, eq=False)
class Source:
    """Where replicates come from: the model at ``z``, or the user's ``generate(rng, x)``."""

    problem: Problem
    z: Floats
    seed: int
    generate: Callable[..., Any] | None = None

    @property
    def expanded(self) -> Problem:
        """A row that stands for several is drawn as that many."""
        return self.problem.expansion[0]

    @functools.cached_property
    def _mean(self) -> Floats:
        return mean_of(self.expanded, self.z)

    def draw(self, begin: int, end: int) -> Response:
        """Replicates ``begin`` to ``end``, where ``begin`` starts a stream. Their design is that of ``expanded``."""
        problem, stream = self.expanded, _stream_length(self.expanded.design.n)
        firsts = range(0, end - begin, stream)
        generators = [generator(self.seed, (begin + first) // stream) for first in firsts]
        if self.generate is None and not problem.has_plain_noise:
            points = np.broadcast_to(self.z, (end - begin, len(self.z)))
            y = concatenated(
                [replicated(problem, points[k : k + stream], rng) for k, rng in zip(firsts, generators, strict=True)]
            )
            return self._finite(y.with_values(y.values + problem.baseline) if problem.linear else y, y.values)
        # NumPy draws normal values several times faster than JAX does, and compiles nothing.
        values = np.empty((end - begin, problem.design.n))
        for first, rng in zip(firsts, generators, strict=True):
            part = values[first : first + stream]
            if self.generate is not None:
                part[:] = [self._generated(rng) for _ in part]
            else:
                rng.standard_normal(out=part)
                sigma = self.z[-1] if problem.has_noise else problem.fixed_noise
                part *= sigma if problem.design.yerr is None else sigma * problem.design.yerr
                part += self._mean
        y = Response(values)
        if problem.design.censoring is not None:
            seeds = np.concatenate([rng.spawn(1)[0].integers(2**63, size=stream) for rng in generators])
            y = _recorded(problem.term, values, seeds[: len(values)], work=problem.design.n)
        return self._finite(y, values if self.generate else self._mean)

    @staticmethod
    def _finite(y: Response, witness: Floats) -> Response:
        if not np.isfinite(witness).all():
            raise ModelError("The simulated data are not finite. Check the true values, and any generate function.")
        return y

    def _generated(self, rng: np.random.Generator) -> Floats:
        assert self.generate is not None
        design = self.expanded.design
        drawn = self.generate(rng, design.users_x(design.x))
        try:
            y = np.asarray(drawn, complex if design.is_complex else float)
        except (TypeError, ValueError, OverflowError) as error:
            raise DataError(f"generate must return one data set, as numbers; it returned {drawn!r:.80}.") from error
        if y.shape != (wanted := design.y_shape[: 2 - design.is_complex]):
            raise DataError(f"generate must return one data set, of shape {wanted}; it returned shape {y.shape}.")
        return np.ascontiguousarray(y).view(np.float64).ravel()


def _task(source: Source, route: str, analyse: Callable[[Fitted], Any], span: tuple[int, int]) -> Any:
    y = source.draw(*span)
    return analyse(Fitted(source.expanded, y, estimate(source.expanded, y, route), route))


def refits(
    source: Source,
    route: str,
    count: int,
    analyse: Callable[[Fitted], Any],
    executor: Any = None,
    most: int | None = None,
) -> Iterator[Any]:
    """Yield ``analyse`` of each batch of refitted replicates, in order. ``most`` caps a batch, where it can."""
    size, stream = task_size(source.expanded, route, count), _stream_length(source.expanded.design.n)
    size = size if most is None else min(size, -(-most // stream) * stream)
    spans = [(begin, min(begin + size, count)) for begin in range(0, count, size)]
    job = functools.partial(_task, source, route, analyse)
    with progress("Simulating and refitting", count) as advance:
        results = in_parallel(job, spans) if executor is None else on_executor(job, spans, executor)
        for (begin, end), result in zip(spans, results, strict=True):
            advance(end - begin)
            yield result
