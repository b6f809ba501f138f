"""The error of an integral over latent values: against finer rules, and against importance sampling.

An error in the log-likelihood moves the estimates by its gradient along a basis that whitens the information, which is
in standard errors. So no rule needs a fit of its own to be judged.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jax.scipy.special import logsumexp
from scipy import special

from likelab.inference.fitted import Fitted
from likelab.inference.runtime.batching import kernel
from likelab.inference.solution import lengths
from likelab.models.arrays import Array, Floats, quietly
from likelab.models.latent.marginal import Marginal
from likelab.models.latent.nodes import gauss_hermite
from likelab.models.latent.parts import integrals
from likelab.models.response import Response
from likelab.models.terms.derivatives import along

# In standard errors: how far a finer rule may move the estimates; and the same where nodes cost next to nothing.
TOLERANCE, CHEAP_TOLERANCE = 5e-4, 1e-5
CHEAP_NODES, CHEAP_WORK = 201, 400_000
# The log-likelihood itself may be off by this many times as much.
VALUE_SHARE = 5.0
# An error of fewer standard errors than this changes no conclusion.
MATTERS = 0.1
# Nodes go to the kernel this many at a time, so that all rules share one compilation.
NODES_A_CALL = 32
# Importance sampling takes this many independent batches, whose spread gives its own error.
BATCHES = 16
FEWEST_DRAWS, MOST_DRAWS, SAMPLING_WORK = 512, 8192, 50_000_000


class Integral(NamedTuple):
    """One of a likelihood's integrals, at B estimates."""

    term: Marginal
    z: Floats
    y: Response
    basis: Floats


def integrals_of(fitted: Fitted) -> list[Integral]:
    if fitted.problem.linear:
        return []
    z, root = fitted.solution.z, np.nan_to_num(fitted.solution.root)
    found = integrals(fitted.problem.term, fitted.response)
    return [Integral(term, z[:, places], y, root[:, places]) for term, places, y in found]


@kernel
def _sums(shared: tuple[Marginal, Array, Array], z: Array, y: Response, basis: Array) -> tuple[Array, Array]:
    """For S sets of K nodes: the log of each set's weighted sum in each group, S x G, and its slopes, S x G x P."""
    term, nodes, log_weights = shared

    def sums(point: Array) -> Array:
        terms = term.log_integrand(point, y, nodes.reshape(-1, *nodes.shape[2:]))
        return logsumexp(terms.reshape(*nodes.shape[:2], -1) + log_weights, axis=1)

    return along(sums, z, basis)


def _partial_sums(integral: Integral, sets: Iterator[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
    """B x S x G and B x S x G x P, for all the sets of nodes together."""
    term, work = integral.term, integral.term.conditional.cost * integral.basis.shape[2] * NODES_A_CALL
    values, slopes = zip(*(_sums((term, *own), *integral[1:], work=work) for own in sets), strict=True)
    return np.concatenate(values, axis=1), np.concatenate(slopes, axis=1)


def _total(values: Floats, slopes: Floats) -> Floats:
    """B x (1 + P): the log-likelihood and its slopes, from partial sums."""
    shares = special.softmax(values, axis=1)[..., None]
    score = np.where(shares > 0, shares * slopes, 0.0).sum(axis=(1, 2))
    return np.column_stack([special.logsumexp(values, axis=1).sum(axis=1), score])


def _by_quadrature(integral: Integral, size: int) -> Floats:
    nodes, log_weights = gauss_hermite(size, integral.term.pattern.shape[1])
    spare = -len(nodes) % NODES_A_CALL
    nodes = np.pad(nodes, ((0, spare), (0, 0))).reshape(-1, 1, NODES_A_CALL, 1, nodes.shape[1])
    log_weights = np.pad(log_weights, (0, spare), constant_values=-np.inf).reshape(-1, 1, NODES_A_CALL, 1)
    return _total(*_partial_sums(integral, zip(nodes, log_weights, strict=True)))


@quietly
def rung_needed(integral: Integral) -> tuple[int, bool]:
    """The first rule, from the present one up, that the next confirms at every estimate; and whether there is one."""
    term, error = integral.term, np.inf
    if len(term.ladder) < 2:
        return 0, not term.ladder
    first = min(term.rung, len(term.ladder) - 2)
    totals = (_by_quadrature(integral, size) for size in term.ladder[first:])
    for rung, (coarse, fine) in enumerate(itertools.pairwise(totals), first):
        gaps = np.nan_to_num(fine - coarse)
        error = max(np.abs(gaps[:, 0]).max() / VALUE_SHARE, lengths(gaps[:, 1:]).max())
        finer = term.ladder[rung + 1] ** term.pattern.shape[1]
        cheap = finer <= CHEAP_NODES and finer * term.conditional.cost <= CHEAP_WORK
        if error < (CHEAP_TOLERANCE if cheap else TOLERANCE):
            return max(rung, term.rung), True
    return len(term.ladder) - 1, error < TOLERANCE


class SampledError(NamedTuple):
    """Importance sampling less the term's own rule: in the log-likelihood, and then in each of its P slopes."""

    gaps: Floats
    errors: Floats
    """Their Monte Carlo errors."""
    is_usable: bool
    """Whether in every group enough of the batches share the weight."""

    @property
    def shift(self) -> float:
        """How many standard errors the estimates would move by, less what Monte Carlo error explains."""
        return float(np.sqrt(max(np.sum(self.gaps[1:] ** 2 - self.errors[1:] ** 2), 0.0)))


@kernel
def _own(term: Marginal, z: Array, y: Response, basis: Array) -> tuple[Array, Array]:
    return along(lambda point: term.loglik(point, y).sum(), z, basis)


@quietly
def sampled_error(integral: Integral, seed: int = 0) -> SampledError:
    """For one estimate, by mirrored draws of a multivariate t about each mode, whose tails keep the weights bounded.

    The result is right whatever the mode and the curvature are. The jackknife takes out the bias of the logarithm.
    """
    term, rng = integral.term, np.random.default_rng(seed)
    (groups, size), cost = term.pattern.shape, term.conditional.cost
    pairs = int(np.clip(SAMPLING_WORK // (cost * integral.basis.shape[2]), FEWEST_DRAWS, MOST_DRAWS)) // BATCHES // 2
    dof = 4.0 * size
    together = BATCHES if groups * size * pairs * BATCHES < 2_000_000 else 1

    def draws() -> tuple[Floats, Floats]:
        shape = together, pairs, groups
        half = rng.normal(size=(*shape, size)) * np.sqrt(dof / rng.chisquare(dof, (*shape, 1)))
        nodes = np.concatenate([half, -half], axis=1)
        # The t density over the normal's constant, which the integrand leaves out too.
        constant = special.gammaln((dof + size) / 2) - special.gammaln(dof / 2) - size / 2 * np.log(dof / 2)
        return nodes, (dof + size) / 2 * np.log1p(np.vecdot(nodes, nodes) / dof) - constant - np.log(2 * pairs)

    values, slopes = _partial_sums(integral, (draws() for _ in range(BATCHES // together)))
    whole = _total(values - np.log(BATCHES), slopes)[0]
    kept = ~np.eye(BATCHES, dtype=bool)
    without = np.vstack([_total(values[:, own] - np.log(BATCHES - 1), slopes[:, own]) for own in kept])
    gaps = BATCHES * whole - (BATCHES - 1) * without.mean(axis=0) - np.append(*_own(term, *integral[1:]))
    effective = 1 / (special.softmax(values, axis=1) ** 2).sum(axis=1).max()
    return SampledError(gaps, np.sqrt(BATCHES - 1) * without.std(axis=0), bool(effective > BATCHES / 4))
