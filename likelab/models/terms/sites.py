"""The observed sites and factors of a NumPyro program, where they are not one plain distribution."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from likelab.models.arrays import Array, Ints, pytree, static
from likelab.models.distributions.densities import support_ends
from likelab.models.distributions.swaps import SWAPS
from likelab.models.response import Response
from likelab.models.terms.distributed import OPERATIONS_A_ROW
from likelab.models.terms.observation import quantile_residuals
from likelab.models.terms.protocol import Term
from likelab.models.tracing.parts import assemble
from likelab.models.tracing.traced import Traced


@pytree
class Sites(Term):
    """Each event of a site is a unit, and so is each element of a factor."""

    traced: Traced
    """From the blocks, ``given``, y and the discrete sites' values, to the distributions and the log-likelihoods."""
    sampler: Traced | None
    given: tuple[Array, ...]
    example: Array
    """N: the data."""
    owners: Array
    """N: each observation's unit."""
    kept: tuple[Array, ...]
    """For each observed site, the events that no mask leaves out."""
    site_shapes: tuple[tuple[int, ...], ...] = static()
    is_series: bool = static()
    """Whether some distributions depend on earlier observations."""
    no_draws: str = static()
    """Why there is no sampler."""

    def rows(self, z: Array, values: Array, choice: Array) -> Array:
        return self.traced.arrays(self.blocks(z), *self.given, values, choice)[-1]

    def loglik(self, z: Array, y: Response) -> Array:
        return self.rows(z, y.values, np.zeros(0, int))

    def draw(self, z: Array, key: Array) -> Array:
        if self.sampler is None:
            raise NotImplementedError
        return self.sampler(self.blocks(z), *self.given, key)

    def _by_site(self, z: Array, values: Array, function: Callable[[Any, Array], Array]) -> Array:
        """N results of a function of each site's distribution and values, which must be single numbers."""
        arrays = self.traced.arrays(self.blocks(z), *self.given, values, np.zeros(0, int))
        distributions = assemble(self.traced.program.skeleton, arrays, SWAPS)[0]
        if not distributions or any(own.event_shape for own in distributions):
            raise NotImplementedError
        results, begin = [], 0
        for distribution, kept, shape in zip(distributions, self.kept, self.site_shapes, strict=True):
            distribution._validate_args = False
            own = jnp.zeros(shape).ravel().at[kept].set(values[begin : (begin := begin + len(kept))]).reshape(shape)
            results.append(jnp.broadcast_to(function(distribution, own), shape).ravel()[kept])
        return jnp.concatenate(results)

    def mean(self, z: Array) -> Array:
        if self.is_series:
            raise NotImplementedError
        return self._by_site(z, self.example, lambda distribution, _: distribution.mean)

    def residuals(self, z: Array, y: Response, key: Array) -> Array:
        keys = iter(jax.random.split(key, max(len(self.kept), 1)))
        return self._by_site(
            z, y.values, lambda own, values: quantile_residuals(own, Response(values), None, next(keys))
        )

    def support(self, z: Array) -> tuple[Array, Array, Array]:
        def of_supports(question: Callable[[Any], Array]) -> Array:
            return self._by_site(z, self.example, lambda distribution, _: question(distribution.support))

        try:
            low, high = (of_supports(lambda support, k=k: support_ends(support)[k]) for k in (0, 1))  # type: ignore[misc]
            return low, high, of_supports(lambda support: support.is_discrete)
        except NotImplementedError:
            return super().support(z)

    @property
    def cost(self) -> int:
        return max(self.observations, self.units) + self.traced.program.looped_operations // OPERATIONS_A_ROW

    @property
    def sequential(self) -> bool:
        return self.is_series

    def unit_of(self, observations: Ints) -> Ints:
        return np.asarray(self.owners)[observations]

    def obstacle(self, need: str) -> str | None:
        if need == "simulation":
            return self.no_draws or None
        return "expectations are taken only for a program whose data are one plain observed site"
