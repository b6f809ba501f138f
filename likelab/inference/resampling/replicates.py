"""Simulating data sets and fitting them again: the one engine behind studies and the bootstrap."""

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
from likelab.models.terms.likelihood import Likelihood

# Each run of this many replicates has its own random stream, so results do not depend on how work is shared out.
STREAM = 512
# The values of y in one task, and the most data sets in it. A small task of closed forms would be all overhead.
TASK = {"cpu": (2**19, 10_240), "accelerator": (2**26, 262_144), "closed form": (2**21, 20_480)}


@kernel
def _sampled(likelihood: Likelihood, z: Array, seed: Array) -> Array:
    law, key = likelihood.distribution(z), jax.random.key(seed)
    drawn = law.sample(key, () if law.batch_shape == (likelihood.n,) else (likelihood.n,)).reshape(-1).astype(float)
    return jnp.where(jnp.isnan(drawn) | (likelihood.rows(z, drawn) == -jnp.inf).all(), jnp.nan, drawn)


def sampled(problem: Problem, z: Floats, rng: np.random.Generator) -> Floats:
    """One data set from each point. NaN where the point is impossible."""
    return _sampled(problem.likelihood, z, rng.integers(2**63, size=len(z)), work=problem.design.n)


def mean_of(problem: Problem, z: Floats) -> Floats:
    """The mean of each row at one point, in the user's units."""
    if problem.basis:
        return (
            z[: len(problem.basis.free)] @ problem.basis.columns(problem.design.x, problem.design.n) + problem.baseline
        )
    return means(problem.likelihood, z[None])[0]


def generator(seed: int, stream: int = 0) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64([whole_number("seed", seed, 0, 2**128), stream]))


def task_size(problem: Problem, route: str, count: int) -> int:
    """How many of ``count`` data sets go into one task: enough to hide its overhead, if that leaves tasks to share."""
    n, closed = problem.design.n, route == "analytic" and problem.basis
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

    @functools.cached_property
    def _mean(self) -> Floats:
        return mean_of(self.problem, self.z)

    def draw(self, begin: int, end: int) -> Floats:
        """Replicates ``begin`` to ``end``, where ``begin`` starts a stream."""
        problem, stream = self.problem, _stream_length(self.problem.design.n)
        y = np.empty((end - begin, problem.design.n))
        for first in range(0, len(y), stream):
            rng, part = generator(self.seed, (begin + first) // stream), y[first : first + stream]
            if self.generate is not None:
                part[:] = [self._generated(rng) for _ in part]
            elif problem.model.returns_mean:
                rng.standard_normal(out=part)
                sigma = self.z[-1] if problem.has_noise else problem.fixed_noise
                part *= sigma if problem.design.yerr is None else sigma * problem.design.yerr
                part += self._mean
            else:
                part[:] = sampled(problem, np.broadcast_to(self.z, (len(part), len(self.z))), rng)
        if not np.isfinite(self._mean if problem.model.returns_mean and self.generate is None else y).all():
            raise ModelError("The simulated data are not finite. Check the true values, and any generate function.")
        return y

    def _generated(self, rng: np.random.Generator) -> Floats:
        assert self.generate is not None
        design = self.problem.design
        y = np.asarray(self.generate(rng, design.x), dtype=np.float64)
        if y.shape != (design.n,):
            raise DataError(f"generate must return one data set, of shape ({design.n},); it returned shape {y.shape}.")
        return y


def _task(source: Source, route: str, analyse: Callable[[Fitted], Any], span: tuple[int, int]) -> Any:
    y = source.draw(*span)
    return analyse(Fitted(source.problem, y, estimate(source.problem, y, route), route))


def refits(
    source: Source,
    route: str,
    count: int,
    analyse: Callable[[Fitted], Any],
    executor: Any = None,
    most: int | None = None,
) -> Iterator[Any]:
    """Yield ``analyse`` of each batch of refitted replicates, in order. ``most`` caps a batch, where it can."""
    size, stream = task_size(source.problem, route, count), _stream_length(source.problem.design.n)
    size = size if most is None else min(size, -(-most // stream) * stream)
    spans = [(begin, min(begin + size, count)) for begin in range(0, count, size)]
    job = functools.partial(_task, source, route, analyse)
    with progress("Simulating and refitting", count) as advance:
        results = in_parallel(job, spans) if executor is None else on_executor(job, spans, executor)
        for (begin, end), result in zip(spans, results, strict=True):
            advance(end - begin)
            yield result
