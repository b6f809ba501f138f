"""The latent values themselves: their modes and spreads given the data, at the estimate."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from likelab.inference.fitted import Fitted
from likelab.inference.integration.accuracy import integrals_of
from likelab.inference.runtime.batching import kernel
from likelab.models.arrays import Array
from likelab.models.errors import ModelError
from likelab.models.latent.marginal import Marginal
from likelab.models.response import Response
from likelab.models.terms.derivatives import along

COLUMNS_AT_ONCE = 256


@kernel
def _modes(term: Marginal, z: Array, y: Response) -> tuple[Array, Array]:
    """Each effect depends on one group's latent values, so all groups can move at once."""
    mode = term.mode(z, y)
    size = term.pattern.shape[1]
    width = min(size, COLUMNS_AT_ONCE)

    def effects(u: Array) -> Array:
        return term.effects(term.blocks(z), term.pattern.flat(u))

    def variances(first: Array) -> Array:
        axes = (jnp.arange(size)[:, None] == first + jnp.arange(width)) * 1.0
        return (along(effects, mode.centre, mode.curvature.spread(axes[None]).mT)[1] ** 2).sum(axis=1)

    return effects(mode.centre), jnp.sqrt(jax.lax.map(variances, np.arange(0, size, width)).sum(axis=0))


def effects_table(fitted: Fitted) -> pd.DataFrame:
    found, problem = integrals_of(fitted), fitted.problem
    if not found:
        raise ModelError("This model has no random effects or latent sites, so there are no effects to give.")
    modes, sds = np.hstack([np.vstack(_modes(own.term, own.z, own.y)) for own in found])
    return pd.DataFrame({"mode": modes, "sd": sds}, problem.model.effect_labels(problem.design))
