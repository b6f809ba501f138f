"""The priors of a posterior: the user's, the model's own, and defaults for the rest."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.tree_util import Partial, register_static

from likelab.inference.confidence import methods as interval_methods
from likelab.inference.fitted import Fitted
from likelab.inference.optimise.newton import magnitude
from likelab.inference.runtime.batching import kernel
from likelab.models.arrays import Array, Floats, Mask, float64, quietly
from likelab.models.distributions.densities import log_density, support_ends
from likelab.models.distributions.swaps import SWAPS
from likelab.models.errors import ModelError
from likelab.models.kinds.programs.supports import completed
from likelab.models.parameters import labels_of, quoted
from likelab.models.tracing.parts import assemble, dismantle

# A default prior's standard deviation, in standard errors of the fit; and that of the log of a curve's noise.
WIDTH = 20.0
LOG_NOISE_WIDTH = 3.0


@register_static
@dataclass(frozen=True)
class _Sites:
    """For each stated prior: where its parameter lies in the vector, its shape, and its distribution's skeleton."""

    entries: tuple[tuple[int, tuple[int, ...], Any], ...]


def _log_priors(
    sites: _Sites, arrays: list[Array], centre: Array, width: Array, by_log: Array, theta: Array
) -> list[Array]:
    """The defaults', one for each element; then each stated prior's. An infinite width makes a default flat."""
    logs = jnp.log(jnp.where(by_log, theta, 1.0))
    parts = [-(((jnp.where(by_log, logs, theta) - centre) / width) ** 2) / 2 - logs]
    for begin, shape, skeleton in sites.entries:
        prior = assemble(skeleton, arrays, SWAPS)
        value = completed(theta[begin : begin + int(np.prod(shape))].reshape(shape), prior)
        parts.append(jnp.sum(prior.log_prob(value) if prior.event_shape else log_density(prior, value)))
    return parts


def _log_prior(*arguments: Any) -> Array:
    return sum(map(jnp.sum, _log_priors(*arguments)))


@kernel
def log_prior_by_element(log_prior: Partial, theta: Array) -> Array:
    """P terms whose sum is the log prior. That of an array's stated prior stands at its first element."""
    arguments = (*log_prior.args, theta)
    total, *stated = _log_priors(*arguments)
    for (begin, _, _), term in zip(log_prior.args[0].entries, stated, strict=True):
        total = total.at[begin].add(term)
    return total


@dataclass(frozen=True)
class Priors:
    log_density: Partial
    low: Floats
    high: Floats
    """The model's bounds, narrowed to the priors' supports."""
    centre: Floats
    scale: Floats
    """A finite place and size for each parameter, also where the fit has none."""
    stated: Mask
    descriptions: dict[str, str]


@float64
@quietly
def priors_for(fitted: Fitted, given: Mapping[str, Any] | None) -> Priors:
    problem, layout = fitted.problem, fitted.problem.layout
    if given is not None and not hasattr(given, "keys"):
        raise ModelError("priors go by name, as in priors={'k': numpyro.distributions.HalfNormal(1.0)}.")
    own = {name: prior for name, prior in problem.model.priors(problem.design).items() if name in layout.shapes}
    low, high, stated = layout.low.copy(), layout.high.copy(), np.zeros(problem.size, bool)
    arrays: list[Array] = []
    entries, descriptions = [], {}
    for name, prior in (own | dict({} if given is None else given)).items():
        if name not in layout.shapes and name not in layout.labels:
            raise ModelError(f"priors names '{name}', but the free parameters are {quoted(layout.shapes)}.")
        shape = layout.shapes.get(name, ())
        _check_prior(name, prior, shape)
        begin = layout.labels.index(labels_of(name, shape)[0])
        place = slice(begin, begin + int(np.prod(shape)))
        if stated[place].any():
            raise ModelError(f"'{name}' has two priors: one by its own label, and one for its whole array.")
        ends = [
            np.broadcast_to(np.asarray(end, float), shape or np.shape(end)).ravel()
            for end in support_ends(prior.support)
        ]
        low[place], high[place], stated[place] = np.maximum(low[place], ends[0]), np.minimum(high[place], ends[1]), True
        if not (low[place] < high[place]).all():
            raise ModelError(f"The prior of '{name}' has no mass within that parameter's bounds.")
        entries.append((begin, shape, dismantle(prior, arrays)))
        descriptions[name] = describe(prior)

    centre, scale = _place_and_size(fitted)
    by_log = ~stated & (np.arange(problem.size) == problem.size - 1) & problem.has_noise
    flat = stated | problem.linear
    width = np.where(flat, np.inf, np.where(by_log, LOG_NOISE_WIDTH, WIDTH * scale))
    for k in np.flatnonzero(~stated):
        text = (
            f"LogNormal(log({centre[k]:.6g}), {width[k]:g})"
            if by_log[k]
            else f"Normal({centre[k]:.6g}, {width[k]:.3g})"
        )
        if not by_log[k] and np.isfinite([low[k], high[k]]).any():
            text += f" on ({low[k]:g}, {high[k]:g})"
        descriptions[layout.labels[k]] = (
            ("1 / sigma" if by_log[k] else "flat") if flat[k] else f"{text}, scaled from the fit"
        )
    constants = [np.asarray(array, float if np.asarray(array).dtype.kind == "f" else None) for array in arrays]
    function = Partial(
        _log_prior, _Sites(tuple(entries)), constants, np.where(by_log, np.log(centre), centre), width, by_log
    )
    order = {label: k for k, label in enumerate(layout.labels)} | {
        n: layout.labels.index(labels_of(n, s)[0]) for n, s in layout.shapes.items()
    }
    return Priors(
        function, low, high, centre, scale, stated, dict(sorted(descriptions.items(), key=lambda item: order[item[0]]))
    )


def _check_prior(name: str, prior: Any, shape: tuple[int, ...]) -> None:
    if not isinstance(prior, dist.Distribution) or prior.support.is_discrete:
        raise ModelError(f"The prior of '{name}' must be a continuous NumPyro distribution, not {prior!r}.")
    wanted = completed(np.zeros(shape), prior).shape if shape else ()
    if prior.shape() not in ((), (1,), wanted, wanted[-1:]):
        raise ModelError(f"The prior of '{name}' has shape {prior.shape()}, but the parameter has shape {shape}.")


def describe(prior: Any) -> str:
    """Such as "Normal(loc=0, scale=10)"."""
    if isinstance(prior, dist.ExpandedDistribution | dist.Independent):
        return describe(prior.base_dist)
    fields = vars(prior)
    inner = (
        [describe(fields["base_dist"])]
        if "base_dist" in fields and not prior.arg_constraints.keys() - {"low", "high"}
        else []
    )
    shown = [
        f"{name}={np.array2string(np.squeeze(fields[name]), formatter={'all': '{:.6g}'.format}, threshold=8)}"
        for name in prior.arg_constraints
        if name in fields
    ]
    return f"{type(prior).__name__}({', '.join(inner + shown)})"


def _place_and_size(fitted: Fitted) -> tuple[Floats, Floats]:
    layout, theta, scale = fitted.problem.layout, fitted.solution.theta[0], fitted.parameter_errors()[0]
    if not (scale > 0).all():
        found = interval_methods.table(fitted, 0.68, "profile", 0, 0)
        width = (found.upper - found.lower)[: len(theta)]
        # An undetermined estimate can be rounding noise about 0, so the start's size is the least that is taken.
        size = np.maximum(magnitude(layout.start), np.abs(np.nan_to_num(theta, posinf=0.0, neginf=0.0)))
        guess = np.where(np.isfinite(width + theta) & (width > 0), width, size / 2)
        scale = np.where(scale > 0, scale, guess)
    return np.where(np.isfinite(theta), theta, layout.start), scale
