"""Discrete latent values, summed out. Each of the M must have its own units, as a mixture's labels do."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

from likelab.models.arrays import Array, Floats, pytree, static
from likelab.models.errors import ModelError
from likelab.models.response import Response
from likelab.models.terms.sites import Sites

# Stands for the log of 0, whose derivatives would be NaN.
IMPOSSIBLE = -1e300


@pytree
class Enumerated(Sites):
    """A unit is one discrete value with all that depends on it, or a row that depends on none."""

    group: Array
    """The unit of each of the program's rows."""
    choices: int = static()
    count: int = static()
    """M."""

    def loglik(self, z: Array, y: Response) -> Array:
        """All the values take each choice together, since no row sees two of them."""
        together = np.repeat(np.arange(self.choices)[:, None], self.count, axis=1)
        rows = jax.vmap(lambda choice: self.rows(z, y.values, choice), out_axes=1)(together)
        sums = jax.ops.segment_sum(jnp.where(rows == -jnp.inf, IMPOSSIBLE, rows), self.group, self.units)
        total = logsumexp(sums, axis=1) - np.log(self.choices) * (np.arange(self.units) >= self.count)
        return jnp.where(total < IMPOSSIBLE / 2, -jnp.inf, total)

    def _by_site(self, z: Array, values: Array, function: Callable[[Any, Array], Array]) -> Array:
        raise NotImplementedError

    @property
    def cost(self) -> int:
        return super().cost * self.choices


@jax.jit
def _rows_at(term: Sites, z: Array, choices: Array) -> Array:
    return jax.vmap(lambda choice: term.rows(z, term.example, choice))(choices)


def enumerated(term: Sites, choices: int, count: int, start: Floats, names: str) -> Enumerated:
    """``term``, whose last rows are the log-probabilities of its discrete values, summed over those.

    Each row's value is read off in binary, from which sets of values move it. Random choices then confirm that.
    """
    rng = np.random.default_rng(0)
    z = start + 0.01 * rng.uniform(0.5, 1, start.size) * np.where(start, -start, 1)
    bits = (np.arange(1, count + 1) >> np.arange(count.bit_length())[:, None]) & 1
    together, mixed = np.repeat(np.arange(choices)[:, None], count, axis=1), rng.integers(choices, size=(8, count))
    tried = np.vstack([together, mixed, *(bits * choice for choice in range(1, choices))])
    same, drawn, coded = np.split(np.asarray(_rows_at(term, z, tried)), [choices, choices + len(mixed)])
    moved = ~np.isclose(coded, same[0], rtol=1e-13, atol=0).reshape(choices - 1, len(bits), len(same[0]))
    owner = 2 ** np.arange(len(bits)) @ moved.any(axis=0) - 1
    owner[-count:] = np.arange(count)
    expected = np.take_along_axis(same, mixed[:, np.clip(owner, 0, count - 1)], axis=0)
    if (owner >= count).any() or not np.allclose(drawn, expected, rtol=1e-12, atol=0):
        raise ModelError(
            f"The discrete site {names} cannot be summed out one element at a time, because some observations or its "
            "own prior depend on several elements, as in a hidden Markov model. Sum it out in the program, and add "
            "the result with numpyro.factor."
        )
    group = np.where(owner >= 0, owner, count + np.cumsum(owner < 0) - 1)
    fields: dict[str, Any] = vars(term) | {"units": int(group.max()) + 1, "owners": group[term.owners]}
    return Enumerated(**fields, group=group, choices=choices, count=count)
