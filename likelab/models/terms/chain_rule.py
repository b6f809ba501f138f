"""Derivatives of the rows' log-likelihoods through the parameters of their distribution.

A regression's row depends on P coordinates only through one or two such parameters, such as a rate. Expectations are
taken there, so a node of the quadrature costs the same for any P, and the chain rule is applied once at the end.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from likelab.models.arrays import Array
from likelab.models.distributions.gev import GEV
from likelab.models.response import Response
from likelab.models.terms.derivatives import along, gram, second_derivatives
from likelab.models.terms.distributed import Distributed


class Direct:
    """Derivatives along the basis itself: where the chain rule does not apply, or saves nothing.

    *Scores* are C x N, with C = P here. *Products* are the weighted products of two sets of them, to be summed over
    the nodes and then ``lifted`` to the basis.
    """

    def __init__(self, term: Distributed, z: Array, basis: Array) -> None:
        self.term, self.z, self.basis = term, z, basis

    def scores(self, y: Array) -> tuple[Array, Array]:
        """Each row's log-likelihood, and its scores."""
        return along(lambda point: self.term.loglik(point, Response(y)), self.z, self.basis, 0)

    def scores_and_excess(self, y: Array) -> tuple[Array, Array, Array]:
        """The scores; their squares plus their own derivatives; and that excess summed over the basis."""
        scores, bends = second_derivatives(lambda point: self.term.loglik(point, Response(y)), self.z, self.basis)
        excess = scores**2 + bends
        return scores, excess, excess.sum(axis=0)

    def products(self, left: Array, right: Array) -> Array:
        return gram(left, right)

    def lifted(self, by_row: Array) -> Array:
        """From C x N to the basis, P x N."""
        return by_row

    def lifted_products(self, products: Array, other: "Direct") -> Array:
        """P x P, from the products of these scores with the other's."""
        return products

    def squares(self, weighted: Array, scores: Array) -> Array:
        """What ``lifted_squares`` needs to be summed over the nodes."""
        return weighted * scores

    def lifted_squares(self, squares: Array) -> Array:
        """P x N: each row's share of the diagonal of the lifted products."""
        return squares


class ChainRule(Direct):
    def __init__(self, term: Distributed, z: Array, basis: Array) -> None:
        super().__init__(term, z, basis)
        self.slots = parameter_slots(term) or []
        self.parameters, slopes = along(self._parameters_at, z, basis, 0)
        # Each parameter moves in steps of its own size, so that products of derivatives cannot overflow.
        sizes = [jax.lax.stop_gradient(jnp.abs(slope).max(axis=0)) for slope in slopes]
        self.steps, self._divisors = sizes, [jnp.where(size > 0, size, 1.0) for size in sizes]
        self.jacobians = self._in_steps(slopes)

    def _parameters_at(self, z: Array) -> list[Array]:
        arrays = self.term.arrays(self.term.blocks(z))
        return [arrays[slot] for slot in self.slots]

    def _in_steps(self, derivatives: list[Array]) -> list[Array]:
        """Each parameter's, as P x N, or as P x 1 where all rows share it."""
        return [(part / size).reshape(len(part), -1) for part, size in zip(derivatives, self._divisors, strict=True)]

    def _slope(self, function: Callable[[list[Array]], Array], k: int) -> Callable[[list[Array]], Array]:
        def slope(parameters: list[Array]) -> Array:
            def moved(parameter: Array) -> Array:
                return function([*parameters[:k], parameter, *parameters[k + 1 :]])

            return jax.jvp(moved, (parameters[k],), (self.steps[k],))[1]

        return slope

    def _rows(self, y: Array) -> Callable[[list[Array]], Array]:
        return lambda parameters: self.term.loglik_from(replaced(self.term, self.z, parameters), Response(y))

    def scores(self, y: Array) -> tuple[Array, Array]:
        rows = self._rows(y)
        return rows(self.parameters), jnp.stack([self._slope(rows, k)(self.parameters) for k in range(len(self.steps))])

    def scores_and_excess(self, y: Array) -> tuple[Array, Array, Array]:
        rows, scores = self._rows(y), self.scores(y)[1]
        bends = self._in_steps(second_derivatives(self._parameters_at, self.z, self.basis)[1])
        own, total = [], 0.0
        for k, jacobian in enumerate(self.jacobians):
            total += scores[k] * bends[k].sum(axis=0)
            for m in range(k + 1):
                excess = scores[k] * scores[m] + self._slope(self._slope(rows, k), m)(self.parameters)
                total += excess * (jacobian * self.jacobians[m]).sum(axis=0) * (1 if m == k else 2)
            own.append(excess * (jacobian**2).sum(axis=0))
        return scores, jnp.stack(own), total

    def products(self, left: Array, right: Array) -> Array:
        return left[:, None, :] * right[None, :, :]

    def lifted(self, by_row: Array) -> Array:
        return sum(jacobian * part for jacobian, part in zip(self.jacobians, by_row, strict=True))

    def lifted_products(self, products: Array, other: Direct) -> Array:
        total = 0.0
        for jacobian, part in zip(self.jacobians, products, strict=True):
            right = other.lifted(part)
            total += gram(jacobian, right if jacobian.shape == right.shape else right.sum(axis=1, keepdims=True))
        return total

    def squares(self, weighted: Array, scores: Array) -> Array:
        return self.products(weighted, scores)

    def lifted_squares(self, squares: Array) -> Array:
        return sum(jacobian * self.lifted(part) for jacobian, part in zip(self.jacobians, squares, strict=True))


def parameter_slots(term: Distributed) -> list[int] | None:
    """Which of the distribution's arrays the coordinates move. None unless each is one number, or one a row."""
    program = term.traced.program
    slots = [slot for slot, inputs in enumerate(program.sources()) if min(inputs, default=1e9) < len(term.shapes)]
    by_row = all(program.jaxpr.outvars[slot].aval.shape in ((), (1,), (term.observations,)) for slot in slots)
    # A vector of category weights could have the rows' length by chance, and a user's class could hold anything.
    plain = all(
        (family is GEV or family.__module__.startswith("numpyro"))
        and not issubclass(family, dist.CategoricalProbs | dist.CategoricalLogits)
        for family in term.families
    )
    return slots if slots and by_row and plain else None


def replaced(term: Distributed, z: Array, parameters: Sequence[Array]) -> list[Array]:
    """The distribution's arrays at ``z``, with these in the parameters' slots."""
    arrays = term.arrays(term.blocks(z))
    for slot, parameter in zip(parameter_slots(term) or [], parameters, strict=True):
        arrays[slot] = parameter
    return arrays


def uses_chain_rule(term: Distributed) -> bool:
    slots, arrays = parameter_slots(term), term.traced.program.jaxpr.outvars
    return slots is not None and len(slots) < term.size and all(arrays[k].aval.dtype == np.float64 for k in slots)


def derivatives_at(term: Distributed, z: Array, basis: Array) -> Direct:
    return (ChainRule if uses_chain_rule(term) else Direct)(term, z, basis)
