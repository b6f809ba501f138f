"""Expected information and the other moments of the score, and the test of whether a model is regular."""

import dataclasses
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from likelab.inference.fitted import Fitted
from likelab.inference.optimise.newton import magnitude
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.whitening import diagonal_matrices, diagonals, whitener
from likelab.inference.runtime.batching import kernel
from likelab.models.arrays import Array, Floats, quietly
from likelab.models.errors import ModelError
from likelab.models.problem import Problem
from likelab.models.response import Response
from likelab.models.terms.protocol import NORMAL_RULE, Moments, Rule, Term

MOST_COUNTS = 2**16
# Quadrature is far more accurate than this, and a non-regular model misses by far more.
IDENTITY_TOLERANCE = 1e-4
# Along some direction, the expected information is then under this share of the observed one.
FOLDED = 1e-3


@kernel
def _information(shared: tuple[Rule, Term], z: Array, y: Response, basis: Array) -> tuple[Array, Array]:
    return shared[1].information(shared[0], z, y, basis)


@kernel
def _moments(shared: tuple[Rule, Term], z: Array, y: Response, basis: Array) -> Moments:
    return shared[1].moments(shared[0], z, y, basis)


def node_work(objective: Objective, rule: Rule) -> int:
    """The array elements that one member's expectation touches at a time."""
    problem = objective.problem
    return problem.term.expectation_cost(rule) // min(rule.nodes, 128) * (problem.size + min(rule.nodes, 16))


def moments(objective: Objective, rule: Rule, z: Floats, basis: Floats) -> Moments:
    return _moments((rule, objective.problem.term), z, objective.response, basis, work=node_work(objective, rule))


def expected_information(objective: Objective, rule: Rule, z: Floats, basis: Floats) -> tuple[Floats, Floats]:
    """Along ``basis``, and each unit's share of its diagonal: B x P x P, and B x P x U."""
    return _information((rule, objective.problem.term), z, objective.response, basis, work=node_work(objective, rule))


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
def _counts_needed(shared: tuple[Rule, Term], z: Array, y: Response) -> Array:
    return shared[1].nodes_needed(shared[0], z, y)


@kernel
def _lost_mass(shared: tuple[Rule, Term], z: Array, y: Response) -> Array:
    return shared[1].lost_mass(shared[0], z, y)


def _sized(rule: Rule, objective: Objective, z: Floats) -> Rule:
    """A rule for counts gets room for every count that matters, and for as many again, since other estimates differ."""
    if rule.kind != "count":
        return rule
    needed = _counts_needed((rule, objective.problem.term), z, objective.response, work=44 * objective.work).max()
    return dataclasses.replace(rule, nodes=int(np.clip(2 ** np.ceil(np.log2(2 * needed)), 64, MOST_COUNTS)))


def candidate_rules(problem: Problem, y: Floats) -> Sequence[Rule]:
    return [NORMAL_RULE] if problem.linear else problem.term.rules(y)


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
        if rule.ends and not _lost_mass((rule, problem.term), z, objective.response)[0] < 0.01:
            continue
        root = fisher_root(objective, rule, z)
        found = moments(objective, rule, z, np.nan_to_num(root))
        whole = found.lost_mass[0] < IDENTITY_TOLERANCE
        if whole and np.isnan(root).any():
            reason = "its expected information is singular or infinite"
        elif whole and found.bartlett[0] < IDENTITY_TOLERANCE * problem.n**0.5:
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
