"""The bias of one fit's parameters and quantities: exact for linear models, and Cox and Snell's (1968) for others."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy import special

from likelab.inference.fitted import Fitted
from likelab.inference.information.expected import FOLDED, fisher_root, moments, regularity
from likelab.inference.runtime.batching import kernel
from likelab.inference.solution import lengths
from likelab.models.arrays import Array, Floats
from likelab.models.errors import ModelError
from likelab.models.problem import Problem


def noise_shrinkage(problem: Problem) -> tuple[float, float]:
    """``E[estimate] / truth`` for a linear model's ``sigma`` and ``sigma2``, from the chi-square distribution."""
    n, dof = problem.n, problem.dof
    return float(np.sqrt(2 / n) * special.poch(dof / 2, 0.5)), dof / n


def exact(fitted: Fitted) -> tuple[Floats, list[str]]:
    """The estimate less its unbiased counterpart, and each row's method: a nonlinear quantity has no exact bias."""
    problem, values = fitted.problem, fitted.values[0]
    amounts, known = np.zeros(len(values)), np.concatenate([np.ones(problem.size, bool), fitted.structure[1]])
    if problem.has_noise:
        for name, factor in zip((problem.model.noise, problem.variance_name), noise_shrinkage(problem), strict=True):
            if name is not None:
                row = problem.names.index(name)
                amounts[row], known[row] = values[row] * (1 - 1 / factor), True
    if not known.all():
        amounts = np.where(known, amounts, cox_snell(fitted))
    return amounts, ["exact" if flag else "cox-snell" for flag in known]


@kernel
def _curvature_of_rows(targets: Partial, z: Array, root: Array, rows: Array) -> Array:
    def bend(direction: Array) -> Array:
        return jax.jvp(
            lambda at: jax.jvp(lambda point: targets(point, rows), (at,), (direction,))[1], (z,), (direction,)
        )[1]

    return jnp.sum(jax.vmap(bend, 1)(root), axis=0)


def cox_snell(fitted: Fitted) -> Floats:
    """The bias to order 1 / N. That of a quantity ``g`` is ``g'b + tr(g'' cov) / 2``."""
    objective, z = fitted.objective, fitted.solution.z
    rule = regularity(fitted).required("The Cox-Snell bias")
    root = fisher_root(objective, rule, z, fitted.solution.root)
    if (FOLDED * lengths(root) ** 2 > lengths(fitted.solution.root) ** 2).any():
        raise ModelError(
            "The Cox-Snell bias is not available: the expected information is singular at this estimate, as where "
            "two rates are equal. Use method='bootstrap'."
        )
    of_coordinates = -root[0] @ moments(objective, rule, z, root).adjustment[0]
    amounts = fitted.gradients[0] @ of_coordinates
    if fitted.problem.quantities.labels:
        amounts += _curvature_of_rows(fitted.problem.targets, z, root, np.arange(len(amounts))[None])[0] / 2
    return amounts
