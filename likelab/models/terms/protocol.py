"""The term: all that a route may know about a likelihood.

A term has P coordinates ``z``, and takes a ``Response`` of N observations. These fall into U *units*, whose
log-likelihoods add: rows, groups of rows, or the innovations of a series. Only ``loglik`` is required. What a term
cannot do raises ``NotImplementedError``, and ``obstacle`` says why.

Every expectation follows from ``K(a, b)``, the mean of ``loglik(b, Y)`` for Y drawn at ``a``. With ``t`` the estimate
and ``c`` a constrained fit:

    expected information   i = -d2K/db2 (t, t)
    Skovgaard (1996)       S = d2K/da db (t, c),   q = dK/da (t, t) - dK/da (t, c)
    Firth (1993)           A = inv(i)[j, k] d3K/(da[j] da[k] db) (t, t) / 2

A term may compute these by a quicker way of its own. tests/test_terms.py holds every kind of term to the formulas.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from likelab.models.arrays import Array, Floats, Ints, Mask, pytree, static
from likelab.models.parameters import split
from likelab.models.response import Response
from likelab.models.terms.derivatives import along, second_derivatives, second_order, value_and_gradient


@jax.tree_util.register_static
@dataclass(frozen=True)
class Rule:
    """How to take an expectation: over a "normal", "binary", "linear" (in the score), "count" or "continuous" y."""

    kind: str
    nodes: int
    ends: tuple[float, float] | None = None
    """The support, for a log-density that does not state one."""
    smooth: bool = False
    """Whether the family is known to be regular, so that only the quadrature itself can fail."""
    parts: tuple["Rule", ...] = ()
    """For a sum of terms, the rule of each."""

    @property
    def is_exact(self) -> bool:
        """Whether the rule rests on knowing the family, which is then known to be regular."""
        return self.kind in ("normal", "binary", "linear") and self.ends is None


NORMAL_RULE = Rule("normal", 4)


class Moments(NamedTuple):
    """Along a basis that whitens the expected information."""

    information: Array
    adjustment: Array
    """Firth's A. The Cox-Snell bias is minus this."""
    lost_mass: Array
    """By how much a quadrature's weights miss 1."""
    bartlett: Array
    """The largest miss of ``E[U] = 0`` and ``E[U**2 + H] = 0``."""


class Stages(NamedTuple):
    """The weighted log-likelihoods as ``outer(*inner(*blocks))``, where ``outer`` acts element by element."""

    inner: Callable[..., list[Array]]
    outer: Callable[..., Array]


@pytree
class Term:
    shapes: tuple[tuple[int, ...], ...] = static()
    """Those of the *blocks* that ``z`` is cut into, one for each of the model's parameters."""
    observations: int = static()
    units: int = static()

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def blocks(self, z: Array) -> list[Array]:
        return split(z, self.shapes)

    def loglik(self, z: Array, y: Response) -> Array:
        """U log-likelihoods, before their weights."""
        raise NotImplementedError

    def total(self, z: Array, y: Response) -> Array:
        return y.weighted(self.loglik(z, y)).sum()

    def sample(self, z: Array, key: Array) -> Response:
        """A whole replicate."""
        return self.record(self.draw(z, key), jax.random.fold_in(key, 1))

    def draw(self, z: Array, key: Array) -> Array:
        """N true values, before any censoring."""
        raise NotImplementedError

    def record(self, values: Array, key: Array) -> Response:
        """What is seen of N true values."""
        return Response(values)

    def mean(self, z: Array) -> Array:
        """N means, before any censoring or truncation."""
        raise NotImplementedError

    def at(self, x: Any) -> Self:
        """The same term with other predictors of the same shape."""
        raise NotImplementedError

    def with_design_of(self, y: Response) -> Self:
        """The term with the data set's own predictors and errors, if it has any."""
        if y.design is not None:
            raise NotImplementedError
        return self

    def residuals(self, z: Array, y: Response, key: Array) -> Array:
        """N values that are independent and standard normal if the model is right."""
        raise NotImplementedError

    def support(self, z: Array) -> tuple[Array, Array, Array]:
        """For each observation or for all: the least and the greatest possible value, and whether it must be whole."""
        return -np.inf, np.inf, False

    def expected_loglik(self, z0: Array, z: Array, y: Response, rule: Rule) -> Array:
        """``K(z0, z)`` for each unit, give or take a function of ``z0`` alone. ``y`` is any possible response."""
        raise NotImplementedError

    # What a term says of itself. These run on the host.

    @property
    def cost(self) -> int:
        """For budgets: how many rows of a plain formula take as long as one evaluation."""
        return self.observations

    @property
    def residual_cost(self) -> int:
        """The ``cost`` of one set of residuals."""
        return self.cost

    @property
    def sequential(self) -> bool:
        """Whether each unit's density is conditional on the units before it."""
        return False

    @property
    def auxiliary(self) -> Mask:
        """U: the units that are outside measurements, whose stated errors no residual can check."""
        return np.zeros(self.units, bool)

    @property
    def support_moves(self) -> bool:
        """Whether the values that y can take depend on the parameters."""
        return False

    def unit_of(self, observations: Ints) -> Ints:
        """The unit that each of these observations belongs to."""
        return observations // (self.observations // self.units)

    def obstacle(self, need: str) -> str | None:
        """Why the term has no "simulation" or no "expectation", if it has none."""
        return f"this kind of likelihood has no {need}"

    def rules(self, values: Floats) -> Sequence[Rule]:
        """The rules that ``expected_loglik`` might take for data like these, the likeliest first."""
        return [NORMAL_RULE]

    def expectation_cost(self, rule: Rule) -> int:
        """The ``cost`` of the expectations in one r*, for each coordinate."""
        return self.cost * rule.nodes

    # Expectations.

    def nodes_needed(self, rule: Rule, z: Array, y: Response) -> Array:
        """For a rule over counts: how many have any probability."""
        return jnp.zeros(())

    def lost_mass(self, rule: Rule, z: Array, y: Response) -> Array:
        return jnp.zeros(())

    def information(self, rule: Rule, z: Array, y: Response, basis: Array) -> tuple[Array, Array]:
        """The expected information along the basis, P x P, and each unit's unweighted share of its diagonal, P x U."""

        def by_unit(point: Array) -> Array:
            return self.expected_loglik(z, point, y, rule)

        total = second_order(lambda point: y.weighted(by_unit(point)).sum(), z, basis)[2]
        return -total, -second_derivatives(by_unit, z, basis)[1]

    def moments(self, rule: Rule, z: Array, y: Response, basis: Array) -> Moments:
        def trace(point: Array) -> Array:
            return second_derivatives(lambda z0: self._expected_total(z0, point, y, rule), z, basis)[1].sum()

        adjustment = value_and_gradient(trace, z)[1] @ basis / 2
        return Moments(self.information(rule, z, y, basis)[0], adjustment, self.lost_mass(rule, z, y), jnp.zeros(()))

    def score_covariances(self, rule: Rule, z0: Array, basis0: Array, z: Array, basis: Array, y: Response) -> Array:
        """Skovgaard's ``i``, ``S`` and ``q`` side by side, P x (2 P + 1), for the estimate ``z0`` and a fit ``z``."""

        def slope(point: Array) -> Array:
            return value_and_gradient(lambda truth: self._expected_total(truth, point, y, rule), z0)[1] @ basis0

        (own, information), (other, cross) = along(slope, z0, basis0), along(slope, z, basis)
        return jnp.column_stack([information, cross, own - other])

    def _expected_total(self, z0: Array, z: Array, y: Response, rule: Rule) -> Array:
        return y.weighted(self.expected_loglik(z0, z, y, rule)).sum()

    # Abilities that speed the search up.

    def concentrated(self, z: Array, y: Response, noise_range: Array) -> Array:
        """``z`` with the scale of the noise at its best value within the range, where that has a closed form."""
        return z

    def gauss_newton(self, z: Array, y: Response, basis: Array) -> Array | None:
        """A P x P curvature that is never negative, to steer by far from the maximum."""
        return None

    def acceleration(self, z: Array, y: Response, basis: Array, heading: Array) -> Array:
        """``J' r''``, with ``r''`` the second derivative of the residuals along the heading. 0 if there are none."""
        return jnp.zeros_like(z)

    def stages(self, z: Array, y: Response) -> Stages:
        def inner(*blocks: Array) -> list[Array]:
            return [self.loglik(jnp.concatenate([block.ravel() for block in blocks]), y)]

        return Stages(inner, y.weighted)
