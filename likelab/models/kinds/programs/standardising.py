"""A latent site as a function of values on the real line, which are standard normal wherever that can be arranged."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import biject_to, constraints

from likelab.models.arrays import Array
from likelab.models.distributions.densities import log_density
from likelab.models.distributions.swaps import SWAPS
from likelab.models.kinds.programs.running import peeled
from likelab.models.terms.gaussian import HALF_LOG_2PI
from likelab.models.tracing.parts import assemble, dismantle


def accurate(distribution: dist.Distribution) -> dist.Distribution:
    """With our stand-ins for NumPyro's classes."""
    arrays: list[Array] = []
    return assemble(dismantle(distribution, arrays), arrays, SWAPS)


def is_normal(prior: dist.Distribution) -> bool:
    """Whether it is a normal distribution, or a transform of one."""
    prior = peeled(prior)[0]
    if isinstance(prior, dist.TransformedDistribution) and not isinstance(prior, dist.FoldedDistribution):
        return is_normal(prior.base_dist)
    return type(prior) in (dist.Normal, dist.MultivariateNormal, dist.GaussianRandomWalk)


def _is_location_scale(prior: dist.Distribution) -> bool:
    return prior.support is constraints.real and {"loc", "scale"} <= vars(prior).keys()


def value_at(prior: dist.Distribution, u: Array) -> Array:
    prior = peeled(prior)[0]
    if is_normal(prior) and isinstance(prior, dist.TransformedDistribution):
        return dist.transforms.ComposeTransform(prior.transforms)(value_at(prior.base_dist, u))
    if type(prior) is dist.MultivariateNormal:
        return prior.loc + (prior.scale_tril * u[..., None, :]).sum(axis=-1)
    if type(prior) is dist.GaussianRandomWalk:
        return jnp.asarray(prior.scale)[..., None] * jnp.cumsum(u, axis=-1)
    return prior.loc + prior.scale * u if _is_location_scale(prior) else biject_to(prior.support)(u)


def position_of(prior: dist.Distribution, value: Array) -> Array:
    """The inverse of ``value_at``, for a prior that is not normal."""
    prior = peeled(prior)[0]
    return (value - prior.loc) / prior.scale if _is_location_scale(prior) else biject_to(prior.support).inv(value)


def log_ratio(prior: dist.Distribution, u: Array) -> Array:
    """For each event of a prior that is not normal: the log of its density of ``u`` over the standard normal's."""
    prior = accurate(peeled(prior)[0])
    if _is_location_scale(prior):
        vars(prior).update(loc=0.0, scale=1.0)
        return log_density(prior, u) + u**2 / 2 + HALF_LOG_2PI
    transform = biject_to(prior.support)
    density = log_density(prior, value := transform(u)) + transform.log_abs_det_jacobian(u, value)
    return density + (u**2 / 2 + HALF_LOG_2PI).sum(axis=tuple(np.arange(density.ndim, u.ndim)))
