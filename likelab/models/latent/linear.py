"""The exact marginal likelihood of normal data whose mean is linear in the latent values (Bates and others 2015).

With ``A`` the mean's slopes in them and ``r`` the residuals at their centre, both in units of the noise ``s``:

    L L' = I + A'A,    m = inv(L L') A'r
    log-likelihood = -(|r - A m|**2 + |m|**2) / 2 - log|L| - sum log(s sqrt(2 pi))
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from likelab.models.arrays import Array, Floats, pytree
from likelab.models.latent.algebra import Factored, product
from likelab.models.latent.marginal import Marginal, Mode, Prior
from likelab.models.latent.pattern import Pattern
from likelab.models.response import Response
from likelab.models.terms.derivatives import along
from likelab.models.terms.gaussian import HALF_LOG_2PI
from likelab.models.terms.protocol import NORMAL_RULE, Rule
from likelab.models.tracing.traced import Traced
from likelab.models.tracing.user_code import run_kernel


class Linearised(NamedTuple):
    mean: Array
    scale: Array
    slopes: Array
    """N x r, in units of the noise."""
    curvature: Any


def _mean_and_scale(conditional: Any, z: Array) -> tuple[Array, Array]:
    noise = conditional.distribution(z)
    return conditional.flat(noise.loc) * 1.0, conditional.flat(noise.scale) * 1.0


@pytree
class LinearMarginal(Marginal):
    def _linearised(self, z: Array) -> Linearised:
        pattern = self.pattern
        (mean, scale), (slopes, _) = along(
            lambda u: _mean_and_scale(self.given(pattern.flat(u)), z), jnp.zeros(pattern.shape), pattern.directions
        )
        slopes /= scale[:, None]
        if pattern.border is not None:
            return Linearised(mean, scale, slopes, pattern.curvature(slopes[:, :, None] * slopes[:, None, :]))
        return Linearised(mean, scale, slopes, Factored.of(jnp.eye(pattern.shape[1]) + pattern.gram(slopes, slopes)))

    def _mode(self, model: Linearised, values: Array) -> Mode:
        pattern, residuals = self.pattern, (values - model.mean) / model.scale
        centre = model.curvature.solve(pattern.vectors(model.slopes * residuals[:, None]))
        left = residuals - (model.slopes * pattern.by_unit(centre)).sum(axis=1)
        rows = -(left**2) / 2 - jnp.log(model.scale) - HALF_LOG_2PI
        return Mode(centre, model.curvature, pattern.summed(rows) - (centre**2).sum(axis=1) / 2)

    def mode(self, z: Array, y: Response) -> Mode:
        return self._mode(self._linearised(z), y.values)

    def expected_loglik(self, z0: Array, z: Array, y: Response, rule: Rule) -> Array:
        """The log-likelihood of the true mean, less ``tr(inv(V) V0) / 2``, with ``inv(V) = I - A inv(L L') A'``."""
        pattern, truth, model = self.pattern, self._linearised(z0), self._linearised(z)
        ratio = (truth.scale / model.scale)[:, None]
        true_slopes, weighted = truth.slopes * ratio, model.slopes * ratio
        trace = pattern.summed(ratio[:, 0] ** 2 + (true_slopes**2).sum(axis=1))
        cross = pattern.gram(model.slopes, true_slopes)
        trace -= (model.curvature.inverse * (pattern.gram(weighted, weighted) + product(cross, cross.mT))).sum((1, 2))
        return self._mode(model, truth.mean).height - model.curvature.half_log_determinant - trace / 2

    def average(self, z: Array, latent: Array, known: Array) -> Array:
        return self.given(latent * known).mean(z)

    def conditional_draw(self, z: Array, y: Response, key: Array) -> Array:
        return self.mode(z, y).at(jax.random.normal(key, (1, *self.pattern.shape)))[0]

    @property
    def ladder(self) -> list[int]:
        return []

    @property
    def nodes(self) -> int:
        return 1

    @property
    def method(self) -> str:
        return "exactly"

    @property
    def cost(self) -> int:
        width = self.pattern.width
        return 2 * (self.conditional.cost * (2 + width) + self.observations * width * min(width, 8)) + self.pattern.cost

    def expectation_cost(self, rule: Rule) -> int:
        return 2 * rule.nodes * self.cost

    def rules(self, values: Floats) -> Sequence[Rule]:
        return [NORMAL_RULE]

    def obstacle(self, need: str) -> str | None:
        too_many = need == "expectation" and self.pattern.border is not None
        return "so many effects are tied together that expectations are not taken" if too_many else None


def integrated(term: Any, pattern: Pattern, start: Floats, effects: Traced, prior: Prior | None = None) -> Marginal:
    """``term`` with its last block, which holds Q latent values, integrated out. ``start`` has the other blocks."""
    # A traced function takes the blocks and then what is given, so the last block can pass from one to the other.
    conditional = dataclasses.replace(term, shapes=term.shapes[:-1], given=(np.zeros(term.shapes[-1]), *term.given))
    fields = conditional.shapes, term.observations, pattern.shape[0], conditional, pattern, effects, prior
    return LinearMarginal(*fields) if prior is None and _is_linear(Marginal(*fields), start) else Marginal(*fields)


@jax.jit
def _along_line(term: Marginal, z: Array, latent: Array) -> tuple[Array, Array]:
    return jax.vmap(lambda step: _mean_and_scale(term.given(step * latent), z))(np.array([0.0, 1.0, -1.0, 300.0]))


def _is_linear(term: Marginal, start: Floats) -> bool:
    """Tried far out as well as near, and at parameters that are not round, where no slope vanishes by chance."""
    conditional = term.conditional
    plain = not getattr(conditional, "censored", False) and getattr(conditional, "window", None) is None
    if not (
        plain and getattr(conditional, "families", None) == [dist.Normal] and conditional.units == term.observations
    ):
        return False
    rng = np.random.default_rng(0)
    z = start + 0.01 * rng.uniform(0.5, 1, start.size) * np.where(start, -start, 1)
    means, scales = map(np.asarray, run_kernel(_along_line, term, z, rng.normal(size=len(term.pattern.places))))
    with np.errstate(all="ignore"):
        misses = np.abs([means[1] + means[2] - 2 * means[0], (means[3] - means[0]) / 300 - (means[1] - means[0])])
        return bool((misses <= 1e-12 * np.abs(means[:3]).max()).all() and (scales == scales[0]).all())
