"""Independent observations of a scalar distribution, which may be censored or truncated."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from likelab.models.arrays import Array, Floats, pytree, static
from likelab.models.distributions.densities import if_valid
from likelab.models.distributions.tails import tail_cost
from likelab.models.response import Response
from likelab.models.terms import observation
from likelab.models.terms.chain_rule import derivatives_at, parameter_slots, replaced, uses_chain_rule
from likelab.models.terms.distributed import Distributed, once_a_program
from likelab.models.terms.protocol import Moments, Rule, Stages
from likelab.models.terms.quadrature import count_window, expect, rule_for, usual_rules

# A quadrature that misses more of a row's probability than this has failed.
MOST_LOST_MASS = 0.01
# An interval takes two tails, and an integral in case it is narrow.
INTERVAL_COST = 30


@pytree
class Independent(Distributed):
    """Each observation is a unit. Expectations are by quadrature, through the distribution's parameters."""

    window: observation.Window | None = None
    censored: bool = static(default=False)
    censoring: observation.Censoring | None = None
    """How replicates are censored, where the data show it."""
    states_support: bool = static(default=True)
    """A bare log-density does not."""

    def loglik_from(self, arrays: list[Array], y: Response) -> Array:
        shaped = jax.tree.map(self.shaped, (dataclasses.replace(y, weights=None), self.window))
        return self.flat(observation.loglik(self.assembled(arrays), *shaped))

    def draw(self, z: Array, key: Array) -> Array:
        if self.window is None:
            # A sampler may give numbers even where a scale is negative.
            return jnp.where(self.flat(if_valid(self.distribution(z), 0.0)) == 0, super().draw(z, key), jnp.nan)
        return self.flat(observation.draw_within(self.distribution(z), jax.tree.map(self.shaped, self.window), key))

    def record(self, values: Array, key: Array) -> Response:
        return Response(values) if self.censoring is None else self.censoring.record(values, key, _is_discrete(self))

    def residuals(self, z: Array, y: Response, key: Array) -> Array:
        if not self.states_support:
            raise NotImplementedError
        response, window = jax.tree.map(self.shaped, (y, self.window))
        return self.flat(observation.quantile_residuals(self.distribution(z), response, window, key))

    def support(self, z: Array) -> tuple[Array, Array, Array]:
        low, high, discrete = super().support(z)
        if self.window is None:
            return low, high, discrete
        least, greatest = (jnp.ceil(self.window[0]), jnp.floor(self.window[1])) if discrete else self.window
        return jnp.maximum(low, least), jnp.minimum(high, greatest), discrete

    @property
    def cost(self) -> int:
        tails = self.censored + 2 * (self.window is not None)
        intervals = INTERVAL_COST * (self.censoring is not None and self.censoring.classes is not None)
        return super().cost + self.observations * (tails * (tail_cost(self.families) - 1) + intervals)

    @property
    def residual_cost(self) -> int:
        return self.cost + self.observations * _outline(self)[3]

    def obstacle(self, need: str) -> str | None:
        if self.censored and need == "expectation":
            return "some rows are censored, which rules out any expectation"
        if self.censored and self.censoring is None:
            return "the intervals overlap or stand beside exact values, so the data do not show how to censor new ones"
        return None if self.window is not None and need == "simulation" else super().obstacle(need)

    def rules(self, values: Floats) -> Sequence[Rule]:
        if not self.states_support:
            return usual_rules(values)
        rule = _rule(self)
        if self.window is None or not rule.is_exact:
            return [rule]
        return [Rule("count", 256, smooth=True) if _is_discrete(self) else Rule("continuous", 320, smooth=True)]

    def expectation_cost(self, rule: Rule) -> int:
        passes = 2 if uses_chain_rule(self) else 1 + self.size // 2
        return (1 if _rows_alike(self) and self.window is None else self.cost) * passes * min(rule.nodes, 128)

    def stages(self, z: Array, y: Response) -> Stages:
        slots = parameter_slots(self)
        if slots is None:
            return super().stages(z, y)

        def outer(*parameters: Array) -> Array:
            return y.weighted(self.loglik_from(replaced(self, z, parameters), y))

        return Stages(lambda *blocks: [array for k, array in enumerate(self.arrays(blocks)) if k in slots], outer)

    def _distinct(self, y: Response) -> tuple["Independent", Array, Array]:
        """Where all rows have one distribution, one stands for them. Returns the term, its values and its weights."""
        if not _rows_alike(self) or self.window is not None:
            return self, y.values, jnp.ones(1) if y.weights is None else y.weights
        single = dataclasses.replace(self, observations=1, units=1, y_shape=(1,))
        return single, y.values[:1], jnp.full(1, y.count(self.units), float)

    def expected_loglik(self, z0: Array, z: Array, y: Response, rule: Rule) -> Array:
        def term(values: Array, weights: Array) -> Array:
            return weights * self.loglik(z, Response(values))

        return expect(rule, self, z0, y.values, term)

    def nodes_needed(self, rule: Rule, z: Array, y: Response) -> Array:
        single, values, _ = self._distinct(y)
        first, last, at_start = count_window(rule, single, z, values)
        return jnp.where(at_start, last - first + 1, jnp.minimum(last - first + 1, 128)).max()

    def lost_mass(self, rule: Rule, z: Array, y: Response) -> Array:
        single, values, _ = self._distinct(y)
        return jnp.abs(expect(rule, single, z, values, lambda _, weights: weights) - 1).max()

    # These three are the derivatives of K written as moments of the score, which needs one pass over the nodes.

    def information(self, rule: Rule, z: Array, y: Response, basis: Array) -> tuple[Array, Array]:
        single, values, copies = self._distinct(y)
        local = derivatives_at(single, z, basis)

        def term(values: Array, weights: Array) -> tuple[Array, Array]:
            scores = local.scores(values)[1]
            return local.products(copies * weights * scores, scores), local.squares(weights * scores, scores)

        products, squares = expect(rule, single, z, values, term)
        shares = jnp.broadcast_to(local.lifted_squares(squares), (basis.shape[1], self.units))
        return local.lifted_products(products, local), shares

    def moments(self, rule: Rule, z: Array, y: Response, basis: Array) -> Moments:
        single, values, copies = self._distinct(y)
        local = derivatives_at(single, z, basis)

        def term(values: Array, weights: Array) -> tuple[Array, ...]:
            scores, excess, total_excess = local.scores_and_excess(values)
            weighted = copies * weights * scores
            second = excess @ (copies * weights)
            return local.products(weighted, scores), weighted * total_excess / 2, weights, weighted, second

        products, adjustment, mass, first, second = expect(rule, single, z, values, term)
        first_miss = jnp.abs(local.lifted(first).sum(axis=1)).max() / np.sqrt(self.units)
        return Moments(
            local.lifted_products(products, local),
            local.lifted(adjustment).sum(axis=1),
            jnp.abs(mass - 1).max(),
            jnp.maximum(first_miss, jnp.abs(second).max()),
        )

    def score_covariances(self, rule: Rule, z0: Array, basis0: Array, z: Array, basis: Array, y: Response) -> Array:
        single, values, copies = self._distinct(y)
        top, other = derivatives_at(single, z0, basis0), derivatives_at(single, z, basis)

        def term(values: Array, weights: Array) -> tuple[Array, ...]:
            (top_rows, scores), (rows, other_scores) = top.scores(values), other.scores(values)
            weighted = copies * weights * scores
            other_scores, ratio = (jnp.where(weights > 0, part, 0.0) for part in (other_scores, top_rows - rows))
            return top.products(weighted, scores), top.products(weighted, other_scores), weighted * ratio, weights

        own, cross, with_ratio, mass = expect(rule, single, z0, values, term)
        q = top.lifted(with_ratio).sum(axis=1, keepdims=True)
        q = jnp.where(jnp.abs(mass - 1).max() < MOST_LOST_MASS, q, jnp.nan)
        return jnp.hstack([top.lifted_products(own, top), top.lifted_products(cross, other), q])


@once_a_program
def _outline(term: Independent) -> tuple[Rule, bool, bool, int]:
    """The distribution's own rule, whether it is discrete, whether all rows share it, and the cost of a residual."""
    found = []

    def look(z: Array) -> None:
        distribution = term.distribution(z)
        discrete, cost = bool(distribution.support.is_discrete), observation.residual_cost(distribution, term.families)
        found.append((rule_for(distribution), discrete, not distribution.batch_shape, cost))

    jax.eval_shape(look, np.zeros(term.size))
    return found[0]


def _rule(term: Independent) -> Rule:
    return _outline(term)[0]


def _is_discrete(term: Independent) -> bool:
    return _outline(term)[1]


def _rows_alike(term: Independent) -> bool:
    return _outline(term)[2]
