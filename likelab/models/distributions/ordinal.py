"""Ordered categories under a cumulative link (McCullagh 1980)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from likelab.models.arrays import Array
from likelab.models.distributions.special import log_complement


class Ordinal(dist.Distribution):
    """``P(Y <= first + k) = F(cuts[k] - predictor)``, where ``log_tails`` gives ``log F`` and ``log (1 - F)``."""

    arg_constraints = {"cuts": dist.constraints.ordered_vector}  # noqa: RUF012
    pytree_data_fields = ("predictor", "cuts")
    pytree_aux_fields = ("log_tails", "first")

    def __init__(
        self, predictor: Array, cuts: Array, log_tails: Callable[[Array], tuple[Array, Array]], first: int = 0
    ) -> None:
        self.predictor, self.cuts, self.log_tails, self.first = predictor, cuts, log_tails, first
        super().__init__(jnp.shape(predictor), validate_args=False)

    @dist.constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> dist.constraints.Constraint:  # type: ignore[override]
        return dist.constraints.integer_interval(self.first, self.first + self.cuts.shape[-1])

    def log_prob(self, value: Array) -> Array:  # type: ignore[override]
        last = self.cuts.shape[-1]
        category = jnp.clip(value - self.first, 0, last).astype(int)
        lowest, highest = category == 0, category == last
        below, not_below = self.log_tails(self._cut(category - 1) - self.predictor)
        up_to, above = self.log_tails(self._cut(category) - self.predictor)
        # The difference is taken in the smaller tail, which keeps its digits.
        from_above = highest | (~lowest & (not_below < up_to))
        whole, rest = jnp.where(from_above, not_below, up_to), jnp.where(from_above, above, below)
        return whole + log_complement(jnp.where(lowest | highest, -jnp.inf, rest - whole))

    def _cut(self, index: Array) -> Array:
        # Past either end no cut is chosen, and the 0 that stands in is not used.
        return jnp.where(index[..., None] == jnp.arange(self.cuts.shape[-1]), self.cuts, 0.0).sum(axis=-1)

    def _chances_above(self) -> Array:
        return jnp.exp(self.log_tails(self.cuts - self.predictor[..., None])[1])

    @property
    def mean(self) -> Array:
        return self.first + self._chances_above().sum(axis=-1)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        uniform = jax.random.uniform(key, self.shape(sample_shape))
        return self.first + (uniform[..., None] < self._chances_above()).sum(axis=-1)
