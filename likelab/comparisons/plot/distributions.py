"""The fitted distribution of the response, as plots need it: its density, its tails, and quantile residuals."""

import dataclasses

import jax
import numpy as np
from scipy import special

from likelab.inference.optimise.objective import row_values
from likelab.inference.prediction.mean_curve import length_of, rows_of
from likelab.inference.resampling.replicates import generator, sampled
from likelab.inference.results import Fit
from likelab.models.arrays import Floats, Ints, float64, quietly
from likelab.models.data import Design, Predictors

DRAWS = 10_000


@float64
def is_discrete(fit: Fit) -> bool:
    problem = fit.problem
    if problem.model.returns_mean:
        return False
    if problem.is_logpdf:
        # A bare log-density does not say, so the data must.
        return bool((fit.y % 1 == 0).all())
    supports = []
    jax.eval_shape(lambda z: supports.append(problem.likelihood.distribution(z).support), fit.fitted.solution.z[0])
    return bool(supports[0].is_discrete)


@quietly
def probabilities(fit: Fit, design: Design, y: Floats, side: int = 0) -> Floats:
    """On each row of ``design``: the density at ``y``, or with ``side`` 1 or -1 the chance of lying above or below."""
    problem = fit.problem.on(dataclasses.replace(design, censored=np.full(design.n, float(side)) if side else None))
    return np.exp(row_values(problem.likelihood, fit.fitted.solution.z, problem.centred(y)[None])[0])


@quietly
def quantile_residuals(fit: Fit, rows: Ints, seed: int) -> Floats:
    """Each row's place in its fitted distribution, as a normal score (Dunn and Smyth 1996).

    They are standard normal if the model is right. A count or a censored row spans a range of places, and gets a
    random one of them.
    """
    whole, y = fit.problem.design, fit.y[rows]
    yerr = None if whole.yerr is None else whole.yerr[rows]
    design = dataclasses.replace(whole, n=len(rows), x=rows_of(whole.x, rows), yerr=yerr)
    below, above = (probabilities(fit, design, y, side) for side in (-1, 1))
    sides = np.zeros(len(rows)) if whole.censored is None else whole.censored[rows]
    own = np.maximum(1 - below - above, 0) if is_discrete(fit) else np.zeros(len(rows))
    cases = [sides > 0, sides < 0]
    under, span, over = (
        np.select(cases, [below + own, 0], below),
        np.select(cases, [above, below], own),
        np.select(cases, [0, above + own], above),
    )
    share = generator(seed).uniform(size=len(rows))
    # Each tail is taken from its own side, so that a far outlier keeps its size.
    lower, upper = (np.maximum(tail, 1e-300) for tail in (under + share * span, over + (1 - share) * span))
    return np.where(lower < upper, special.ndtri(lower), -special.ndtri(upper))


def simulated_quantiles(fit: Fit, x: Predictors, shares: list[float]) -> Floats:
    """A row for each share: that quantile of the fitted distribution at each ``x``."""
    problem = fit.problem.on(Design(length_of(x), x, x_name=fit.problem.design.x_name))
    problem.require("simulation", "A quantile")
    drawn = sampled(problem, np.repeat(fit.fitted.solution.z, DRAWS, axis=0), generator(0))
    return np.quantile(drawn, shares, axis=0)


def observed_survival(y: Floats, sides: Floats) -> tuple[Floats, Floats]:
    """The distinct values, and the share of the population above each, from rows censored on either side.

    This is Turnbull's (1974) self-consistent estimate, which with one side censored is Kaplan and Meier's.
    """
    values, place = np.unique(y, return_inverse=True)
    # Cell 2k + 1 is the k-th value itself, and the even cells are the gaps around the values.
    cells = 2 * len(values) + 1
    seen, from_here_up, from_here_down = (
        np.bincount(2 * place[sides == side] + 1 + side, minlength=cells) for side in (0, 1, -1)
    )
    possible = seen > 0
    possible[[0, -1]] = True
    # A gap can hold mass only between a row censored from below it and one censored from above.
    possible[::2] |= (from_here_up[::2] > 0) & (from_here_down.sum() > 0)
    mass = possible / possible.sum()
    for _ in range(2000):
        upper_claims = np.cumsum(from_here_up / np.cumsum(mass[::-1])[::-1].clip(1e-300))
        lower_claims = np.cumsum((from_here_down / np.cumsum(mass).clip(1e-300))[::-1])[::-1]
        previous, mass = mass, (seen + mass * (upper_claims + lower_claims)) / len(y)
        if np.abs(mass - previous).sum() < 1e-6:
            break
    return values, 1 - np.cumsum(mass)[1::2]
