"""Fitting with ever more quadrature nodes, until the estimates stop moving."""

import dataclasses

import numpy as np

from likelab.inference.estimation import estimate
from likelab.inference.fitted import Fitted
from likelab.inference.integration.accuracy import MATTERS, integrals_of, rung_needed, sampled_error
from likelab.inference.resampling.replicates import Source
from likelab.inference.solution import MAXIMA
from likelab.models.advice import advice
from likelab.models.latent.parts import has_quadrature
from likelab.models.problem import Problem
from likelab.models.response import Response

PILOT_REPLICATES = 16


def refined_fit(problem: Problem, y: Response, route: str) -> tuple[Fitted, list[str]]:
    """Fit a batch, with a rule that is fine enough for all of it. For one fit, also what is still in doubt."""
    while True:
        fitted = Fitted(problem, y, estimate(problem, y, route), route)
        if problem.linear or not has_quadrature(problem.term):
            return fitted, []
        # A coarse rule may be why a lone search failed. In a batch, one wild estimate must not slow all the others.
        judged = np.isfinite(fitted.solution.loglik) & (np.isin(fitted.solution.cause, MAXIMA) | (len(y) == 1))
        found = integrals_of(fitted.take(judged)) if judged.any() else []
        needs = [rung_needed(integral) for integral in found]
        if (rung := max((rung for rung, _ in needs), default=0)) <= problem.rung:
            break
        problem = dataclasses.replace(problem, rung=rung)
    doubts = []
    for integral, (_, settled) in zip(found, needs, strict=True):
        if settled or len(y) > 1 or fitted.solution.cause[0] not in MAXIMA:
            continue
        error, opening = sampled_error(integral), f"The latent values were integrated out {integral.term.method}"
        remedy = f"Quote the fit with care, or use a model with fewer effects tied together. See {advice().compare}."
        if not error.is_usable:
            doubts.append(f"{opening}, which is too far from their distribution for its error to be measured. {remedy}")
        elif error.shift > MATTERS:
            doubts.append(
                f"{opening}. By importance sampling, that puts the estimates about {error.shift:.2g} standard errors "
                f"from the exact ones. {remedy}"
            )
    return fitted, doubts


def refined_source(source: Source, route: str) -> Source:
    """The source, with the rule that its first replicates need."""
    if source.problem.linear or not has_quadrature(source.problem.term):
        return source
    pilot = refined_fit(source.expanded, source.draw(0, PILOT_REPLICATES), route)[0]
    return dataclasses.replace(source, problem=dataclasses.replace(source.problem, rung=pilot.problem.rung))
