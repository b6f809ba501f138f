"""Models written as a log-density, dressed as a distribution so that every route takes them."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, constraints

from likelab.models.arrays import Array
from likelab.models.errors import ModelError
from likelab.models.kinds.base import BaseModel
from likelab.models.kinds.signatures import Function, arguments_of
from likelab.models.tracing import adapting
from likelab.models.tracing.indices import has_lookups
from likelab.models.tracing.traced import Traced, trace

# A model is bound before it meets y. Some of these lie in nearly any support.
MADE_UP_Y = (1.0, 0.5, 2.0, 0.25, 7.0, 1.5, 40.0, 0.75)


class LogDensity(Distribution):
    """A user's log-density at given predictors and parameters. Its support is not known."""

    support = constraints.real

    def __init__(self, density: Traced, sampler: Traced | None, x: Any, values: dict[str, Array], n: int) -> None:
        self.density, self.density_captured = density.program, density.captured
        self.sampler = sampler.program if sampler else None
        self.sampler_captured = sampler.captured if sampler else []
        self.x, self.values = x, values
        super().__init__((n,))

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        return Traced(self.density, self.density_captured)(self.x, value, self.values)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        if self.sampler is None:
            raise NotImplementedError
        return Traced(self.sampler, self.sampler_captured)(key, self.x, self.values)


class LogpdfModel(BaseModel):
    """See ``Model.from_logpdf``."""

    states_support = False
    _leading_arguments = 2

    def __init__(self, f: Function, start: Mapping[str, Any], sample: Function | None, **options: Any) -> None:
        super().__init__(f, start, **options)
        self.sample = sample

    def observe(self, x: Any, values: Mapping[str, Array], n: int) -> LogDensity:
        def as_given(passed: Any) -> Any:
            """Passing x through JAX sorts its columns, and would hide a constant x from NumPy."""
            if not any(isinstance(column, jax.core.Tracer) for column in jax.tree.leaves(x)):
                return x
            return {name: passed[name] for name in x} if isinstance(x, dict) else passed

        def density(passed: Any, y: Array, values: dict[str, Array]) -> Array:
            return _one_a_row(
                adapting.call(self.function, (as_given(passed), y), values, self._limits), n, "log-density"
            )

        def draw(key: Array, passed: Any, values: dict[str, Array]) -> Array:
            sample = self.sample
            assert sample is not None
            size = {"n": n} if "n" in arguments_of(sample, 0)[0] and "n" not in values else {}

            def once(key: Array) -> Array:
                return sample(key, as_given(passed), **values, **size)

            drawn = once(key)
            return _one_a_row(drawn if jnp.ndim(drawn) else jax.vmap(once)(jax.random.split(key, n)), n, "draw")

        values = dict(values)
        adapting.rehearse(self.function, (x, np.resize(MADE_UP_Y, n)), values, self._limits, np.zeros(n))
        key = jax.eval_shape(jax.random.key, 0)
        sampler = trace(draw, key, x, values) if self.sample else None
        traced = trace(density, x, np.zeros(n), values)
        if has_lookups(traced.program.jaxpr):
            # This puts the density's indexing into the model's own trace, where the indices are checked.
            traced(x, jnp.full(n, jnp.nan), values)
        return LogDensity(traced, sampler, x, values, n)


def _one_a_row(result: Array, n: int, what: str) -> Array:
    if jnp.shape(result) != (n,):
        raise ModelError(f"The function must return one {what} a row, shape ({n},), not shape {jnp.shape(result)}.")
    return jnp.asarray(result, float)
