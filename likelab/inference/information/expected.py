"""Expected information and the other moments of the score, and the test of whether a model is regular."""

import dataclasses
import weakref
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from likelab.inference.fitted import Fitted
from likelab.inference.optimise.newton import magnitude
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.whitening import diagonal_matrices, diagonals, whitener
from likelab.inference.runtime.batching import kernel
from likelab.models.arrays import Array, Floats, float64, quietly
from likelab.models.errors import ModelError
from likelab.models.problem import Problem
from likelab.models.terms.chain_rule import derivatives_at
from likelab.models.terms.likelihood import Likelihood
from likelab.models.terms.quadrature import Rule, count_window, distinct_rows, expect, rule_for

MOST_COUNTS = 2**16
# Quadrature is far more accurate than this, and a non-regular model misses by far more.
IDENTITY_TOLERANCE = 1e-4
# Along some direction, the expected information is then under this share of the observed one.
FOLDED = 1e-3


def information(rule: Rule, likelihood: Likelihood, z: Array, y: Array, basis: Array) -> tuple[Array, Array]:
    """``E[U U']`` along the basis, and each row's share of its diagonal."""
    single, y, copies = distinct_rows(likelihood, z, y)
    local = derivatives_at(single, z, basis)

    def term(response: Array, weights: Array) -> tuple[Array, Array]:
        scores = local.scores(response)[1]
        return local.products(weights * scores, scores), local.squares(weights * scores, scores)

    products, squares = expect(rule, single, z, y, term)
    shares = jnp.broadcast_to(local.lifted_squares(squares), (z.size, likelihood.n))
    return copies * local.lifted_products(products, local), shares


@kernel
def _information(shared: tuple[Rule, Likelihood], z: Array, y: Array, basis: Array) -> tuple[Array, Array]:
    total, shares = information(*shared, z, y, basis)
    return total, shares[: z.size - shared[1].free_noise].sum(axis=0)


class Moments(NamedTuple):
    """Along a basis that whitens the expected information."""

    information: Array
    adjustment: Array
    """Firth's ``A_t = sum_k E[U_t (U_k**2 + H_kk)] / 2``. The Cox-Snell bias is minus this."""
    lost_mass: Array
    bartlett: Array
    """The largest miss of ``E[U] = 0`` and ``E[U**2 + H] = 0``."""


@kernel
def _moments(shared: tuple[Rule, Likelihood], z: Array, y: Array, basis: Array) -> Moments:
    rule, (single, y, copies) = shared[0], distinct_rows(shared[1], z, y)
    local = derivatives_at(single, z, basis)

    def term(response: Array, weights: Array) -> tuple[Array, ...]:
        scores, excess, total_excess = local.scores_and_excess(response)
        weighted = weights * scores
        return local.products(weighted, scores), weighted * total_excess / 2, weights, weighted, excess @ weights

    products, adjustment, mass, first, second = expect(rule, single, z, y, term)
    first_miss = jnp.abs(local.lifted(first).sum(axis=1)).max() / np.sqrt(shared[1].n)
    return Moments(
        copies * local.lifted_products(products, local),
        copies * local.lifted(adjustment).sum(axis=1),
        jnp.abs(mass - 1).max(),
        copies * jnp.maximum(first_miss, jnp.abs(second).max()),
    )


def node_work(objective: Objective, rule: Rule) -> int:
    """The array elements that one member's expectation touches at a time."""
    problem = objective.problem
    return (1 if problem.design.x is None and not problem.is_logpdf else problem.design.n) * (
        problem.size + 2 * min(rule.nodes, 16)
    )


def moments(objective: Objective, rule: Rule, z: Floats, basis: Floats) -> Moments:
    return _moments((rule, objective.problem.likelihood), z, objective.data, basis, work=node_work(objective, rule))


def expected_information(objective: Objective, rule: Rule, z: Floats, basis: Floats) -> tuple[Floats, Floats]:
    """Along ``basis``; and each row's share of its trace, less a curve's noise: the leverage, if the basis whitens."""
    return _information((rule, objective.problem.likelihood), z, objective.data, basis, work=node_work(objective, rule))


@quietly
def fisher_root(objective: Objective, rule: Rule, z: Floats, guess: Floats | None = None) -> Floats:
    """The root of the inverse of the expected information. NaN where it has no inverse."""
    basis = diagonal_matrices(magnitude(z))
    if guess is not None:
        basis = np.where((np.abs(diagonals(guess)).min(axis=1) > 0)[:, None, None], guess, basis)
    for _ in range(5):
        total = moments(objective, rule, z, basis).information
        usable = np.isfinite(total).all(axis=(1, 2))
        change, definite = whitener(np.where(usable[:, None, None], total, np.eye(z.shape[1])))
        basis, close = basis @ change, np.abs(change).max(axis=(1, 2)) * np.abs(total).max(axis=(1, 2)) ** 0.5 < 100
        if close.all():
            break
    return np.where((usable & definite & close)[:, None, None], basis, np.nan)


@kernel
def _counts_needed(shared: tuple[Rule, Likelihood], z: Array, y: Array) -> Array:
    single, y, _ = distinct_rows(shared[1], z, y)
    first, last, at_start = count_window(shared[0], single, z, y)
    return jnp.where(at_start, last - first + 1, jnp.minimum(last - first + 1, 128)).max()


@kernel
def _mass(shared: tuple[Rule, Likelihood], z: Array, y: Array) -> Array:
    single, y, _ = distinct_rows(shared[1], z, y)
    return expect(shared[0], single, z, y, lambda _, weights: weights)


def _sized(rule: Rule, objective: Objective, z: Floats) -> Rule:
    """A rule for counts gets room for every count that matters, and for as many again, since other estimates differ."""
    if rule.kind != "count":
        return rule
    needed = _counts_needed((rule, objective.problem.likelihood), z, objective.data, work=44 * objective.work).max()
    return dataclasses.replace(rule, nodes=int(np.clip(2 ** np.ceil(np.log2(2 * needed)), 64, MOST_COUNTS)))


@float64
def candidate_rules(problem: Problem, y: Floats) -> list[Rule]:
    if problem.least_squares:
        return [Rule("normal", 4)]
    if not problem.is_logpdf:
        found: list[Rule] = []
        jax.eval_shape(lambda z: found.append(rule_for(problem.likelihood.distribution(z))), problem.layout.start)
        return found
    # A log-density does not state its support, so try the usual ones. Only the right one holds all the mass.
    rules = [Rule("continuous", 320, ends) for ends in ((-np.inf, np.inf), (0.0, np.inf), (0.0, 1.0))]
    if (y % 1 == 0).all():
        rules = [Rule("binary", 2, (0.0, 1.0)), *(Rule("count", 256, (low, np.inf)) for low in (0.0, 1.0)), *rules]
    return [rule for rule in rules if rule.ends and rule.ends[0] <= y.min() and y.max() <= rule.ends[1]]


class Regularity(NamedTuple):
    """A rule for expectations, or the reason why the usual theory does not apply."""

    rule: Rule | None
    reason: str = ""

    def required(self, purpose: str) -> Rule:
        if self.rule is None:
            raise ModelError(f"{purpose} is not available: {self.reason}.")
        return self.rule


@quietly
def regularity_at(objective: Objective, z: Floats, trusting: bool = False) -> Regularity:
    """Test at one point that the density has mass 1 and obeys Bartlett's identities, as a regular model does.

    The tests also measure the quadrature's error. ``trusting`` skips them for a family that is known to be regular.
    """
    problem = objective.problem
    if reason := problem.obstacle("expectation"):
        return Regularity(None, reason)
    reason = "its density does not integrate to 1; a log-density needs all its constants, and independent rows"
    for candidate in candidate_rules(problem, objective.y):
        rule = _sized(candidate, objective, z)
        if rule.is_exact or (rule.smooth and trusting):
            return Regularity(rule)
        # The mass alone is far quicker to compile, and rules out most of a log-density's candidates.
        if problem.is_logpdf and not np.abs(_mass((rule, problem.likelihood), z, objective.data) - 1).max() < 0.01:
            continue
        root = fisher_root(objective, rule, z)
        found = moments(objective, rule, z, np.nan_to_num(root))
        whole = found.lost_mass[0] < IDENTITY_TOLERANCE
        if whole and np.isnan(root).any():
            reason = "its expected information is singular or infinite"
        elif whole and found.bartlett[0] < IDENTITY_TOLERANCE * problem.design.n**0.5:
            return Regularity(rule)
        elif rule.smooth:
            return Regularity(None, "at this estimate its density is too extreme to integrate in float64")
        elif found.lost_mass[0] < 0.01:
            reason = "Bartlett's identities fail, as when the support moves with a parameter or the density has a kink"
    return Regularity(None, f"the model is not regular: {reason}")


_known: "weakref.WeakKeyDictionary[Fitted, dict[bool, Regularity]]" = weakref.WeakKeyDictionary()


def regularity(fitted: Fitted, trusting: bool = False) -> Regularity:
    """Of a batch, judged at the estimate nearest the middle of those that are ``ok``."""
    known, solution = _known.setdefault(fitted, {}), fitted.solution
    if not solution.ok.any():
        return Regularity(None, f"the fit is not regular. {solution.message(0, fitted.problem).rstrip('.')}")
    if trusting not in known:
        good = np.flatnonzero(solution.ok)
        typical = good[[np.argmin(np.abs(solution.z[good] - np.median(solution.z[good], axis=0)).sum(axis=1))]]
        objective, z = fitted.objective.take(typical), solution.z[typical]
        trusts = trusting and candidate_rules(fitted.problem, objective.y)[0].smooth
        known[trusting] = regularity(fitted) if trusting and not trusts else regularity_at(objective, z, trusts)
    return known[trusting]
