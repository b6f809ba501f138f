"""A model on a design, in the form that compiled kernels take."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from likelab.models.arrays import Array
from likelab.models.distributions.densities import log_density
from likelab.models.distributions.gev import GEV
from likelab.models.distributions.swaps import SWAPS
from likelab.models.distributions.tails import censored_density
from likelab.models.errors import ModelError
from likelab.models.parameters import split
from likelab.models.tracing.parts import assemble, kinds
from likelab.models.tracing.traced import Traced


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["law", "given", "yerr", "censored"],
    meta_fields=["shapes", "n", "least_squares", "free_noise"],
)
@dataclass(frozen=True)
class Likelihood:
    """The log-likelihood as a function of the coordinates ``z`` and the response ``y``.

    The *channels* are the distribution's own arguments, such as a mean and a scale. Each row depends on ``z`` only
    through its few channels, so derivatives and expectations can be taken there, and carried back by the chain rule.
    """

    law: Traced
    given: Any
    """The predictors, and whatever else the law takes besides the coordinates."""
    yerr: Array | None
    censored: Array | None
    shapes: tuple[tuple[int, ...], ...]
    n: int
    least_squares: bool
    """Whether this is a mean plus Gaussian noise, with no censoring."""
    free_noise: bool
    """Whether, in that case, the noise's scale is estimated. It is then the last coordinate."""

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def blocks(self, z: Array) -> list[Array]:
        return split(z, self.shapes)

    def distribution(self, z: Array) -> dist.Distribution:
        return self.distribution_of(self.blocks(z))

    def distribution_of(self, blocks: Sequence[Array]) -> dist.Distribution:
        return self._assembled(self._arrays(blocks))

    def rows(self, z: Array, y: Array) -> Array:
        """The log-likelihood of each row."""
        return self._density(self.distribution(z), y)

    def mean(self, z: Array) -> Array:
        return jnp.broadcast_to(self.distribution(z).mean, (self.n,))

    def channels(self, blocks: Sequence[Array]) -> list[Array]:
        """Each is one number, or one a row. Where the arguments are not of that form, the coordinates serve."""
        slots = self.channel_slots()
        if slots is None:
            return [element for block in blocks for element in (block.ravel() if block.ndim else [block])]
        arrays = self._arrays(blocks)
        return [arrays[slot] for slot in slots]

    def rows_from(self, channels: Sequence[Array], z: Array, y: Array) -> Array:
        """``rows``, with the channels in place of those that ``z`` gives."""
        slots = self.channel_slots()
        if slots is None:
            return self.rows(jnp.stack(channels), y)
        arrays = self._arrays(self.blocks(z))
        for slot, channel in zip(slots, channels, strict=True):
            arrays[slot] = channel
        return self._density(self._assembled(arrays), y)

    def _arrays(self, blocks: Sequence[Array]) -> list[Array]:
        return self.law.arrays(list(blocks), self.given, self.yerr)

    def _assembled(self, arrays: list[Array]) -> dist.Distribution:
        law = assemble(self.law.program.skeleton, arrays, SWAPS)
        # The data were checked against the support on the host; log_density watches a support that moves.
        law._validate_args = False
        return law

    def _density(self, law: dist.Distribution, y: Array) -> Array:
        rows = log_density(law, y) if self.censored is None else censored_density(law, y, self.censored)
        return jnp.broadcast_to(rows, (self.n,))

    def channel_slots(self) -> list[int] | None:
        """Which of the distribution's arrays are channels, or None where the coordinates serve."""
        program = self.law.program
        slots = [slot for slot, inputs in enumerate(program.sources()) if min(inputs, default=1e9) < len(self.shapes)]
        by_row = all(program.jaxpr.outvars[slot].aval.shape in ((), (1,), (self.n,)) for slot in slots)
        laws = [kind for kind in kinds(program.skeleton) if issubclass(kind, dist.Distribution)]
        # A vector of category weights could have the rows' length by chance, and a user's class could hold anything.
        plain = all(
            (kind is GEV or kind.__module__.startswith("numpyro"))
            and not issubclass(kind, dist.CategoricalProbs | dist.CategoricalLogits)
            for kind in laws
        )
        return slots if slots and by_row and plain else None


def gaussian_law(mean: Any, scale: Array, n: int) -> dist.Distribution:
    if isinstance(mean, dist.Distribution):
        raise ModelError("A Curve's function returns the mean. For one that returns a distribution, use Model.")
    if mean is None:
        raise ModelError("The curve's function returns None. It must return the mean, one value a row.")
    if not isinstance(mean, jax.Array):
        mean = jnp.asarray(mean, float)
    if mean.dtype.kind == "c":
        raise ModelError("The curve's function returns complex numbers. Fit the real and imaginary parts as rows.")
    _check_shape(mean.shape, n, "mean")
    return dist.Normal(mean, scale, validate_args=False)


def law_of_rows(law: Any, n: int) -> dist.Distribution:
    """The user's distribution, checked to give one independent value a row."""
    if not isinstance(law, dist.Distribution):
        raise ModelError(
            f"A Model's function must return a NumPyro distribution, not {type(law).__name__}. "
            "Use Curve for a function that returns the mean, and Model.from_logpdf for a log-density."
        )
    _check_shape(law.shape(), n, "distribution")
    while isinstance(law, dist.ExpandedDistribution | dist.Independent):
        law = law.base_dist
    if law.event_shape:
        raise ModelError(
            f"{type(law).__name__} ties the rows together, but each row needs a distribution of its own. "
            "Write each row's density, given the earlier ones, with Model.from_logpdf."
        )
    return law


def _check_shape(shape: tuple[int, ...], n: int, what: str) -> None:
    if shape not in ((), (1,), (n,)):
        raise ModelError(f"The function's {what} has shape {shape}, but the data need one value a row: shape ({n},).")
