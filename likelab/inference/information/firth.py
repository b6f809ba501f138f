"""Firth's (1993) bias-reduced estimate: the root of the score plus an adjustment, finite even under separation.

The adjusted score is solved for in the user's parameters. It is the gradient of a penalised likelihood only for
canonical links, so the Jeffreys penalty serves the intervals and not the estimate.
"""

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from likelab.inference.information.expected import fisher_root, moments, regularity_at
from likelab.inference.optimise import search
from likelab.inference.optimise.newton import maximise
from likelab.inference.optimise.objective import Objective
from likelab.inference.optimise.whitening import whitener
from likelab.inference.solution import Cause, Solution, lengths
from likelab.models.arrays import Array, quietly
from likelab.models.problem import Problem
from likelab.models.response import Response
from likelab.models.terms.protocol import Rule, Term

MOST_STEPS = 500
TOLERANCE = 1e-9


@quietly
def solve(problem: Problem, y: Response) -> Solution:
    """Fit each row of ``y`` by Fisher scoring, from the maximum-likelihood estimate where there is one."""
    plain = search.solve(problem, y)
    objective = Objective.of(problem, y)
    hopeless = np.isin(plain.cause, (Cause.UNIDENTIFIED, Cause.NO_RESIDUALS, Cause.DEGENERATE, Cause.NOT_FINITE))
    if hopeless.all():
        return plain
    z = np.where(plain.ok[:, None], plain.z, search.starts(objective))
    typical = np.array([np.argmax(plain.ok * 2 + ~hopeless)])
    rule = regularity_at(objective.take(typical), z[typical]).required("method='firth'")
    fixed_point = objective.fixing(np.ones(z.shape, bool))
    root, identity = fisher_root(objective, rule, z), np.eye(problem.size)
    step, size, stride = np.zeros_like(z), np.full(len(z), np.inf), np.ones(len(z))
    live = np.flatnonzero(~hopeless & ~np.isnan(root).any(axis=(1, 2)))
    for _ in range(MOST_STEPS):
        if not len(live):
            break
        part, trial = fixed_point.take(live), z[live] + stride[live, None] * step[live]
        total = moments(part, rule, trial, root[live]).information
        usable = np.isfinite(total).all(axis=(1, 2)) & (
            (trial >= problem.layout.low) & (trial <= problem.layout.high)
        ).all(axis=1)
        basis = root[live] @ whitener(np.where(usable[:, None, None], total, identity)).change
        local = part.local(trial, basis)
        adjusted = local.score + moments(part, rule, trial, basis).adjustment
        length = lengths(adjusted)
        # Scoring is no descent method, so a step may lengthen the adjusted score a little; one that overshoots is cut.
        ahead = np.vecdot(np.linalg.solve(basis, step[live, :, None])[:, :, 0], adjusted) > -0.5 * size[live] ** 2
        kept = usable & (local.value > -np.inf) & np.isfinite(length) & (ahead | (length < 0.7 * size[live]))
        moved = live[kept]
        z[moved], root[moved], size[moved] = trial[kept], basis[kept], length[kept]
        step[moved] = np.vecdot(basis[kept], adjusted[kept, None, :])
        stride[live] = np.where(kept, np.minimum(np.minimum(1.0, 2 * stride[live]), 2 / length), stride[live] / 2)
        live = live[(size[live] > TOLERANCE) & (stride[live] > 1e-8)]
    solution = Solution.regular(z, np.array(problem.to_parameters(z)), fixed_point.value(z), root, root.copy())
    unfinished = ~(size < 1e4 * TOLERANCE)
    solution.cause[unfinished], solution.named[unfinished] = Cause.STALLED, True
    solution.root[unfinished] = solution.error_root[unfinished] = np.nan
    solution.put(hopeless, plain.take(hopeless))
    return solution


def _jeffreys(rule: Rule, basis: Array, term: Term, z: Array, y: Response) -> Array:
    return jnp.log(jnp.linalg.cholesky(term.information(rule, z, y, basis)[0]).diagonal()).sum()


@quietly
def penalised(problem: Problem, y: Response, firth: Solution, rule: Rule) -> tuple[Objective, Solution]:
    """The log-likelihood plus ``log|I| / 2``, and its maximum, for finite intervals (Heinze and Schemper 2002)."""
    objective = Objective.of(problem, y, Partial(_jeffreys, rule, firth.root[np.argmax(firth.ok)]))
    optimum = maximise(objective, firth.z)
    loglik = np.where(optimum.converged, optimum.value, np.nan)
    return objective, Solution.regular(optimum.z, problem.to_parameters(optimum.z), loglik, optimum.root, optimum.root)
