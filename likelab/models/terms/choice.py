"""From the distribution that a user's function returns to the kind of term that serves it."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from likelab.models.arrays import Array, Floats
from likelab.models.design import Design
from likelab.models.distributions.ar1 import AR1
from likelab.models.errors import DataError, ModelError
from likelab.models.terms.distributed import Distributed
from likelab.models.terms.errors_in_x import ErrorsInX
from likelab.models.terms.gaussian import Autoregressive, Gaussian, LeastSquares, Multivariate
from likelab.models.terms.independent import Independent
from likelab.models.terms.observation import Censoring
from likelab.models.tracing.user_code import run_kernel, trace_user_code

Observe = Callable[[Any, dict[str, Array]], Any]
"""From the predictors and the parameters by name, to a distribution or to a curve's mean and the scale of its noise."""


def _traced(
    distribution: Callable[..., Any], starts: Mapping[str, Floats], given: tuple[Any, ...], design: Design
) -> dict[str, Any]:
    """The fields that all these terms have. ``given`` is x with the fixed values, and then any errors."""

    def of_blocks(blocks: list[Array], inputs: Any, errors: Array | None) -> dist.Distribution:
        return distribution(inputs[0], dict(zip(starts, blocks, strict=True)) | inputs[1], errors)

    traced = trace_user_code(of_blocks, "The model's function", list(starts.values()), *given, names=list(starts))
    shapes = tuple(start.shape for start in starts.values())
    return {"shapes": shapes, "observations": design.n, "traced": traced, "given": given, "y_shape": design.y_shape}


def _independent(fields: dict[str, Any], design: Design, states_support: bool = True) -> Independent:
    censoring = None if design.censoring is None else Censoring.like(design.censoring)
    if not (states_support or design.fully_observed):
        raise ModelError("A log-density has no tail to censor or truncate. Write those rows' terms into it.")
    return Independent(
        **fields,
        units=design.n,
        window=design.window,
        censored=design.censoring is not None,
        censoring=censoring,
        states_support=states_support,
    )


def curve_term(
    observe: Observe,
    starts: Mapping[str, Floats],
    inputs: tuple[Any, Any],
    design: Design,
    least_squares: bool,
    free_noise: bool,
) -> Distributed:
    """``starts`` has the free blocks by name, and ``inputs`` x and the fixed values."""

    def normal(x: Any, values: dict[str, Array], errors: Array | None) -> dist.Distribution:
        mean, scale = observe(x, values)
        scale = scale if errors is None else scale * errors.reshape(design.y_shape)
        # A unit normal with its fields replaced, since tracing NumPyro's broadcasting would add a tenth to a small fit.
        noise, mean = dist.Normal(validate_args=False), _checked_mean(mean, design)
        noise.loc, noise.scale, noise._batch_shape = mean, scale, np.broadcast_shapes(mean.shape, np.shape(scale))
        return noise

    fields = _traced(normal, starts, (inputs, None if least_squares else design.yerr), design)
    if least_squares and design.xerr is not None:
        predictor = next(name for name in design.x if name not in design.levels) if isinstance(design.x, dict) else None
        term = ErrorsInX(
            **fields, units=design.n, errors=design.yerr, free_noise=free_noise, xerr=design.xerr, predictor=predictor
        )
        _check_row_by_row(term, np.concatenate([start.ravel() for start in starts.values()]))
        return term
    if least_squares:
        errors = design.yerr if design.decorrelation is None else design.decorrelation
        return LeastSquares(**fields, units=design.n, errors=errors, free_noise=free_noise)
    if design.xerr is not None or design.decorrelation is not None:
        raise ModelError("xerr and ycov need one scale for all the noise, and not one for each level or response.")
    return Gaussian(**fields, units=design.rows) if design.fully_observed else _independent(fields, design)


def distribution_term(
    observe: Observe, starts: Mapping[str, Floats], inputs: tuple[Any, Any], design: Design, states_support: bool
) -> Distributed:
    events: list[tuple[int, ...]] = []

    def checked(x: Any, values: dict[str, Array], _: None) -> dist.Distribution:
        distribution = _checked_distribution(observe(x, values), design)
        events.append(distribution.event_shape)
        return distribution

    fields = _traced(checked, starts, (inputs, None), design)
    if not events[-1]:
        return _independent(fields, design, states_support)
    term = Distributed(**fields, units=design.n // int(np.prod(events[-1])))
    family, is_series = term.families[0], events[-1] == design.y_shape
    if not design.fully_observed or (is_series and (design.counts is not None or design.cluster is not None)):
        raise ModelError(
            f"{family.__name__} ties observations together, so none can be censored, truncated, counted or "
            "clustered on its own."
        )
    if family is AR1:
        series = Autoregressive(**fields, units=design.n)
        _check_times(series, design, np.concatenate([start.ravel() for start in starts.values()]))
        return series
    if family in (dist.MultivariateNormal, dist.LowRankMultivariateNormal):
        return Multivariate(**fields, units=design.rows)
    return term


def _checked_mean(mean: Any, design: Design) -> Array:
    if isinstance(mean, dist.Distribution):
        raise ModelError("A Curve's function returns the mean. For one that returns a distribution, use Model.")
    if mean is None:
        raise ModelError("The curve's function returns None. It must return the mean, one value a row.")
    if design.responses and isinstance(mean, list | tuple) and len(mean) == design.width:
        mean = jnp.stack(jnp.broadcast_arrays(*mean), axis=-1)
    mean = jnp.asarray(mean)
    if (mean.dtype.kind == "c") != design.is_complex:
        kinds = ("real", "complex") if design.is_complex else ("complex", "real")
        raise ModelError("The curve's function returns {} numbers, but y holds {} ones.".format(*kinds))
    if design.is_complex:
        mean = jnp.stack([mean.real, mean.imag], axis=-1)
    elif design.responses and mean.shape[-1:] != (design.width,):
        raise DataError(
            f"y has {design.width} columns, but the mean has shape {mean.shape}. For several responses it must have "
            f"the shape {design.y_shape}. Many data sets go to fit_many."
        )
    _check_shape(mean.shape, design, "mean")
    return mean if mean.dtype.kind == "f" else mean.astype(float)


def _checked_distribution(distribution: Any, design: Design) -> dist.Distribution:
    if not isinstance(distribution, dist.Distribution):
        raise ModelError(
            f"A Model's function must return a NumPyro distribution, not {type(distribution).__name__}. "
            "Use Curve for a function that returns the mean, and Model.from_logpdf for a log-density."
        )
    if design.is_complex:
        raise DataError("Complex data need a Curve. For a Model, give the two parts as the columns of y.")
    if isinstance(distribution, AR1) and distribution.event_shape == (1,):
        distribution = distribution.of_length(design.rows)
    _check_shape(distribution.shape(), design, "distribution")
    while isinstance(distribution, dist.ExpandedDistribution | dist.Independent):
        distribution = distribution.base_dist
    event = distribution.event_shape
    if event != design.y_shape[len(design.y_shape) - len(event) :] or (
        isinstance(distribution, AR1) and design.responses
    ):
        raise ModelError(f"{type(distribution).__name__} is of values with shape {event}, but y has {design.y_shape}.")
    return distribution


def _check_shape(shape: tuple[int, ...], design: Design, what: str) -> None:
    wanted = design.y_shape
    if len(shape) > len(wanted) or any(
        own not in (1, size) for own, size in zip(shape[::-1], wanted[::-1], strict=False)
    ):
        raise ModelError(f"The function's {what} has shape {shape}, but the data need one value a row: shape {wanted}.")


def _check_times(term: Autoregressive, design: Design, start: Floats) -> None:
    time = jax.jit(lambda own, z: own.distribution(z).time)(term, start)
    if time is None:
        return
    order = np.argsort(time := np.broadcast_to(time, design.n), kind="stable")
    if not (gaps := np.diff(time[order])).all():
        first, second = order[np.argmin(gaps) + np.arange(2)]
        raise DataError(
            f"The time {time[first]:g} is repeated, in {design.row_name(first)} and {design.row_name(second)}, but AR1 "
            "allows one value at each time. Average them, or fit several series jointly."
        )


def _check_row_by_row(term: ErrorsInX, start: Floats) -> None:
    """Moving half of the x must move the curve there, and nowhere else."""
    rng = np.random.default_rng(0)
    moved, z = (
        rng.permutation(term.observations) % 2 == 0,
        start + 1e-3 * rng.uniform(0.5, 1, start.size) * (np.abs(start) + (start == 0)),
    )
    slopes = jax.jit(lambda own, z, step: jax.jvp(lambda x: own.curve(z, x), (own.design_x,), (step,))[1])
    change = run_kernel(slopes, term, z, moved * 1.0)
    if np.nan_to_num(change[~moved]).any() or not np.any(change[moved]):
        raise ModelError(
            "xerr needs a curve whose value in each row is a function of that row's x alone, which JAX can "
            "differentiate: with no x.mean(), cumsum or indexing."
        )
