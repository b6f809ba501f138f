"""Predictions from a model with random effects: for a known group at its own effects, and for a new one over all."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from likelab.inference.fitted import Fitted
from likelab.inference.prediction.predictive import LEAST_POSSIBLE, plausible_points
from likelab.inference.resampling.replicates import generator
from likelab.inference.runtime.batching import kernel
from likelab.inference.solution import Cause
from likelab.models.arrays import Array, Floats
from likelab.models.containers import column, column_names, is_table
from likelab.models.design import Predictors
from likelab.models.errors import DataError, ModelError
from likelab.models.kinds.effects import places_of
from likelab.models.latent.marginal import Marginal
from likelab.models.problem import Problem
from likelab.models.response import Response

FEWEST_DRAWS, MOST_DRAWS, MOST_WORK = 400, 8000, 40_000_000


def read_rows(problem: Problem, x: Any) -> Predictors:
    """New predictors. A grouping's code is -1 where its label is not a fitted one, or its column is left out."""
    design, groupings = problem.design, problem.model.groupings()
    assert isinstance(design.x, dict)
    present = [str(name) for name in column_names(x) or ()] if is_table(x) else []
    given = {name: np.atleast_1d(column(x, name)) for name in groupings if name in present}
    wanted = {name: values for name, values in design.x.items() if name in given or name not in groupings}
    # The new labels join the levels only to be read.
    levels = {name: design.levels[name].append(pd.Index(own).dropna()).unique() for name, own in given.items()}
    read: Any = dataclasses.replace(design, x=wanted or design.x, levels={**design.levels, **levels}).new_predictors(x)
    rows = len(next(iter(read.values())))
    codes = {name: read.get(name, np.full(rows, np.inf)) for name in groupings}
    read |= {name: np.where(own < len(design.levels[name]), own, -1.0) for name, own in codes.items()}
    return {name: read[name] for name in design.x}


@kernel
def _drawn(shared: tuple[Marginal, Marginal, Array], z: Array, y: Response, seed: Array, spread: Array) -> Array:
    """The new rows' means, and values. ``sources`` has each of their latent values' place in the fit, or -1."""
    (fitted, target, sources), keys = shared, jax.random.split(jax.random.key(seed), 3)
    white = spread * jax.random.normal(keys[0], (1, *fitted.pattern.shape))
    known = fitted.pattern.flat(fitted.mode(z, y).at(white)[0])[sources]
    latent = jnp.where(sources >= 0, known, jax.random.normal(keys[1], sources.shape))
    return jnp.stack([target.average(z, known, sources >= 0), target.given(latent).draw(z, keys[2])])


def group_bands(fitted: Fitted, x: Predictors, yerr: Floats, level: float, seed: int) -> dict[str, Floats]:
    """The columns of ``predict``, from draws of the parameters by their likelihood and of the effects given those."""
    problem, solution = fitted.problem, fitted.solution
    if len(yerr) * FEWEST_DRAWS > MOST_WORK:
        raise DataError(
            f"With random effects, the limit of one prediction is {MOST_WORK // FEWEST_DRAWS:,} rows; there are "
            f"{len(yerr):,}. Pass them as x, a part at a time."
        )
    target = problem.on(problem.design.at(x, np.nan_to_num(yerr, nan=1.0)))
    old, new = (places_of(problem.model.effects(own.design)) for own in (problem, target))
    sources = np.concatenate(
        [np.append(own, np.full(more.size - own.size, -1)) for own, more in zip(old, new, strict=True)]
    )
    work = problem.cost + target.cost
    count, rng = int(np.clip(MOST_WORK // work, FEWEST_DRAWS, MOST_DRAWS)), generator(seed)
    has_errors = solution.cause[0] in (Cause.OK, Cause.ON_BOUND) and not np.isnan(solution.root).any()
    # The first member is the estimate itself.
    z = np.vstack([solution.z, plausible_points(fitted, count, rng)]) if has_errors else solution.z
    y, seeds = fitted.response[0].repeated(len(z)), rng.integers(2**63, size=len(z))
    try:
        drawn = _drawn((problem.term, target.term, sources), z, y, seeds, np.sign(np.arange(len(z))), work=work)
    except NotImplementedError:
        raise ModelError(
            "predict needs a distribution with a mean, from which values can be drawn, and at most 6 random effects."
        ) from None
    # A draw is NaN where its parameters or effects are impossible.
    others = drawn[1:][~np.isnan(drawn[1:]).any(axis=(1, 2))]
    if len(others) < LEAST_POSSIBLE * count:
        others = np.full((2, *drawn.shape[1:]), np.nan)
    lower, upper = np.quantile(others, [(1 - level) / 2, (1 + level) / 2], axis=0, method="inverted_cdf")
    return {
        "mean": drawn[0, 0],
        "stderr": others[:, 0].std(axis=0, ddof=1),
        "lower": lower[0],
        "upper": upper[0],
        "obs_lower": np.where(np.isnan(yerr), np.nan, lower[1]),
        "obs_upper": np.where(np.isnan(yerr), np.nan, upper[1]),
    }
