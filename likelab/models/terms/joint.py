"""A sum of terms that share parameters. Their observations and their units stand end to end."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from likelab.models.arrays import Array, Floats, Ints, Mask, pytree, static
from likelab.models.response import Response
from likelab.models.terms.derivatives import second_order
from likelab.models.terms.protocol import Moments, Rule, Term

OPTIONAL = ("side", "upper", "x")
# From the rule that needs least care to the one that needs most.
RULE_KINDS = ("normal", "binary", "linear", "continuous", "count")


def joined(responses: Sequence[Response], xp: Any = np) -> Response:
    """One response. What only some of them have is filled in for the others, whose terms never see it."""

    def field(name: str) -> Array | None:
        parts = [getattr(y, name) for y in responses]
        if all(part is None for part in parts):
            return None
        fillers = (xp.zeros_like(y.values) for y in responses)
        return xp.concatenate([filler if part is None else part for part, filler in zip(parts, fillers, strict=True)])

    return Response(**{name: field(name) for name in ("values", *OPTIONAL)})


@pytree
class Joint(Term):
    terms: tuple[Term, ...]
    places: tuple[tuple[int, ...], ...] = static()
    """For each term, where its coordinates lie in ``z``."""
    lacking: tuple[tuple[str, ...], ...] = static()
    """For each term, the fields that its own response does not have."""

    def split(self, y: Response) -> Iterator[Response]:
        observation = unit = 0
        for term, lacking in zip(self.terms, self.lacking, strict=True):
            own = dataclasses.replace(y, weights=None, **dict.fromkeys(lacking))
            own = own[..., observation : observation + term.observations]
            yield dataclasses.replace(
                own, weights=None if y.weights is None else y.weights[..., unit : unit + term.units]
            )
            observation, unit = observation + term.observations, unit + term.units

    def _own(self, array: Array) -> list[Array]:
        """Each term's rows of coordinates or of a basis."""
        return [array[np.array(places, int)] for places in self.places]

    def _each(self, method: str, *arguments: Any) -> list[Any]:
        """Call a method of each term, with its own item of each argument."""
        return [getattr(term, method)(*own) for term, *own in zip(self.terms, *arguments, strict=True)]

    def _keys(self, key: Array) -> list[Array]:
        return list(jax.random.split(key, len(self.terms)))

    def _any(self, question: Callable[[Term], Any]) -> Any:
        return next(filter(None, map(question, self.terms)), None)

    def loglik(self, z: Array, y: Response) -> Array:
        return jnp.concatenate(self._each("loglik", self._own(z), self.split(y)))

    def sample(self, z: Array, key: Array) -> Response:
        return joined(self._each("sample", self._own(z), self._keys(key)), jnp)

    def draw(self, z: Array, key: Array) -> Array:
        return jnp.concatenate(self._each("draw", self._own(z), self._keys(key)))

    def mean(self, z: Array) -> Array:
        return jnp.concatenate(self._each("mean", self._own(z)))

    def at(self, x: Any) -> Self:
        return dataclasses.replace(self, terms=tuple(term.at(x) for term in self.terms))

    def residuals(self, z: Array, y: Response, key: Array) -> Array:
        return jnp.concatenate(self._each("residuals", self._own(z), self.split(y), self._keys(key)))

    def support(self, z: Array) -> tuple[Array, Array, Array]:
        own = zip(self.terms, self._each("support", self._own(z)), strict=True)
        low, high, discrete = zip(
            *([jnp.broadcast_to(v, term.observations) for v in ends] for term, ends in own), strict=True
        )
        return jnp.concatenate(low), jnp.concatenate(high), jnp.concatenate(discrete)

    @property
    def sequential(self) -> bool:
        return any(term.sequential for term in self.terms)

    @property
    def cost(self) -> int:
        return sum(term.cost for term in self.terms)

    @property
    def residual_cost(self) -> int:
        return sum(term.residual_cost for term in self.terms)

    @property
    def auxiliary(self) -> Mask:
        return np.concatenate([term.auxiliary for term in self.terms])

    @property
    def support_moves(self) -> bool:
        return any(term.support_moves for term in self.terms)

    def unit_of(self, observations: Ints) -> Ints:
        firsts = np.cumsum([0, *(term.units for term in self.terms)])
        own = [
            first + term.unit_of(np.arange(term.observations)) for first, term in zip(firsts, self.terms, strict=False)
        ]
        return np.concatenate(own)[observations]

    def obstacle(self, need: str) -> str | None:
        return self._any(lambda term: term.obstacle(need))

    def rules(self, values: Floats) -> Sequence[Rule]:
        def together(parts: tuple[Rule, ...]) -> Rule:
            hardest = max(parts, key=lambda rule: (not rule.is_exact, RULE_KINDS.index(rule.kind)))
            return dataclasses.replace(hardest, smooth=all(rule.smooth or rule.is_exact for rule in parts), parts=parts)

        own = self._each("rules", (y.values for y in self.split(Response(values))))
        return list(map(together, itertools.product(*own)))

    @staticmethod
    def _rules(rule: Rule) -> list[Rule]:
        """The number of nodes may have been changed since the rule was made."""
        return [dataclasses.replace(own, nodes=rule.nodes) if own.kind == rule.kind else own for own in rule.parts]

    def expectation_cost(self, rule: Rule) -> int:
        return sum(self._each("expectation_cost", self._rules(rule)))

    def expected_loglik(self, z0: Array, z: Array, y: Response, rule: Rule) -> Array:
        return jnp.concatenate(
            self._each("expected_loglik", self._own(z0), self._own(z), self.split(y), self._rules(rule))
        )

    def nodes_needed(self, rule: Rule, z: Array, y: Response) -> Array:
        own = zip(self.terms, self._rules(rule), self._own(z), self.split(y), strict=True)
        return jnp.array([term.nodes_needed(rule, *at) for term, rule, *at in own if rule.kind == "count"]).max()

    def lost_mass(self, rule: Rule, z: Array, y: Response) -> Array:
        return jnp.array(self._each("lost_mass", self._rules(rule), self._own(z), self.split(y))).max()

    def information(self, rule: Rule, z: Array, y: Response, basis: Array) -> tuple[Array, Array]:
        totals, shares = zip(
            *self._each("information", self._rules(rule), self._own(z), self.split(y), self._own(basis)), strict=True
        )
        return sum(totals), jnp.hstack(shares)

    def moments(self, rule: Rule, z: Array, y: Response, basis: Array) -> Moments:
        own = self._each("moments", self._rules(rule), self._own(z), self.split(y), self._own(basis))
        information, adjustment, lost_mass, bartlett = map(jnp.array, zip(*own, strict=True))
        return Moments(information.sum(axis=0), adjustment.sum(axis=0), lost_mass.max(), bartlett.max())

    def score_covariances(self, rule: Rule, z0: Array, basis0: Array, z: Array, basis: Array, y: Response) -> Array:
        points = map(self._own, (z0, basis0, z, basis))
        return functools.reduce(
            operator.add, self._each("score_covariances", self._rules(rule), *points, self.split(y))
        )

    def gauss_newton(self, z: Array, y: Response, basis: Array) -> Array | None:
        def curvature(term: Term, z: Array, y: Response, basis: Array) -> Array:
            own = term.gauss_newton(z, y, basis)
            return -second_order(lambda point: term.total(point, y), z, basis)[2] if own is None else own

        return sum(map(curvature, self.terms, self._own(z), self.split(y), self._own(basis)))
