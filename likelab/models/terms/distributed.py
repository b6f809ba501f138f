"""A term whose observations follow a distribution that a user's function returns."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from likelab.models.arrays import Array, float64, pytree, static
from likelab.models.distributions.densities import support_ends
from likelab.models.distributions.swaps import SWAPS
from likelab.models.response import Response
from likelab.models.terms.protocol import Term
from likelab.models.tracing.parts import assemble, kinds
from likelab.models.tracing.traced import Program, Traced, trace

CENSORING_WRAPPERS = (dist.LeftCensoredDistribution, dist.RightCensoredDistribution, dist.IntervalCensoredDistribution)
# Measured on ODE solvers. The steps of a loop do not fuse, so a few take as long as a whole row of a formula.
OPERATIONS_A_ROW = 3


@pytree
class Distributed(Term):
    """As it stands, this serves any distribution of vectors, each of which is a unit."""

    traced: Traced
    """From the blocks and ``given`` to the distribution."""
    given: Any
    """The predictors, and whatever else the function takes besides the parameters."""
    y_shape: tuple[int, ...] = static()
    """That of the user's y. ``Response`` holds it flattened."""

    def distribution(self, z: Array) -> dist.Distribution:
        return self.assembled(self.arrays(self.blocks(z)))

    def arrays(self, blocks: Sequence[Array]) -> list[Array]:
        """Those that the distribution holds."""
        return self.traced.arrays(list(blocks), *self.given)

    def assembled(self, arrays: list[Array]) -> dist.Distribution:
        distribution = assemble(self.traced.program.skeleton, arrays, SWAPS)
        # The data were checked against the support on the host; log_density watches a support that moves.
        distribution._validate_args = False
        return distribution

    def shaped(self, values: Array) -> Array:
        return values.reshape(self.y_shape)

    def flat(self, values: Array) -> Array:
        return jnp.broadcast_to(values, self.y_shape).reshape(-1)

    def loglik(self, z: Array, y: Response) -> Array:
        return self.loglik_from(self.arrays(self.blocks(z)), y)

    def loglik_from(self, arrays: list[Array], y: Response) -> Array:
        distribution, values = self.assembled(arrays), self.shaped(y.values)
        possible = distribution.support(values)
        for name, constraint in distribution.arg_constraints.items():
            if name in vars(distribution) and not dist.constraints.is_dependent(constraint):
                possible &= jnp.all(constraint(getattr(distribution, name)))
        return jnp.where(possible, distribution.log_prob(values), -jnp.inf).reshape(-1)

    def mean(self, z: Array) -> Array:
        return self.flat(self.distribution(z).mean)

    def at(self, x: Any) -> Self:
        (_, fixed), *rest = self.given
        return dataclasses.replace(self, given=((x, fixed), *rest))

    def with_design_of(self, y: Response) -> Self:
        if y.design is None:
            return self
        (_, fixed), errors = self.given
        return dataclasses.replace(self, given=((y.design[0], fixed), None if errors is None else y.design[1]))

    def draw(self, z: Array, key: Array) -> Array:
        distribution = self.distribution(z)
        batch = self.y_shape[: len(self.y_shape) - distribution.event_dim]
        if distribution.batch_shape == batch:
            return distribution.sample(key).reshape(-1).astype(float)
        drawn = distribution.expand(batch).sample(key) if distribution.batch_shape else distribution.sample(key, batch)
        return drawn.reshape(-1).astype(float)

    def support(self, z: Array) -> tuple[Array, Array, Array]:
        support = self.distribution(z).support
        low, high = (self.flat(end) if jnp.ndim(end) > 1 else end for end in support_ends(support))
        return low, high, support.is_discrete

    @property
    def families(self) -> list[type]:
        """The classes of the distribution and of those inside it, outermost first."""
        return [kind for kind in kinds(self.traced.program.skeleton) if issubclass(kind, dist.Distribution)]

    @property
    def cost(self) -> int:
        return self.observations + self.traced.program.looped_operations // OPERATIONS_A_ROW

    @property
    def support_moves(self) -> bool:
        return _support_moves(self)

    def obstacle(self, need: str) -> str | None:
        if any(issubclass(family, CENSORING_WRAPPERS) for family in self.families):
            return f"NumPyro's censored distributions allow no {need}; use the plain distribution, with censored="
        if need == "simulation" and not _can_draw(self):
            return (
                "the model cannot draw data; give from_logpdf a sample= function, or the distribution a sample method"
            )
        if need == "expectation" and type(self).expected_loglik is Term.expected_loglik:
            return f"expectations over {self.families[0].__name__}, a distribution of vectors, have no closed form here"
        return None


def once_a_program(question: Callable[[Any], Any]) -> Callable[[Distributed], Any]:
    """Remember an answer that takes a trace to find, and depends only on what the user's function computes."""
    answers: dict[Program, Any] = {}

    @functools.wraps(question)
    def remembered(term: Distributed) -> Any:
        if (program := term.traced.program) not in answers:
            answers[program] = float64(question)(term)
        return answers[program]

    return remembered


@once_a_program
def _support_moves(term: Distributed) -> bool:
    return any(trace(lambda z: support_ends(term.distribution(z).support), np.zeros(term.size)).program.sources())


@once_a_program
def _can_draw(term: Distributed) -> bool:
    try:
        jax.eval_shape(lambda z: term.distribution(z).sample(jax.random.key(0)), np.zeros(term.size))
    except NotImplementedError:
        return False
    return True
