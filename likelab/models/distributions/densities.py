"""The log-density of a distribution, which is minus infinity outside its support and its arguments' ranges."""

import copy
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

from likelab.models.arrays import EPS, Array
from likelab.models.distributions.special import log_chances, log_weighted_sum

PARTS = ("base_dist", "_mixing_distribution", "_component_distribution", "_component_distributions")


def support_ends(constraint: Any) -> tuple[Array, Array]:
    """The lower and upper end of a constraint, infinite where it has none."""
    constraint = getattr(constraint, "base_constraint", constraint)
    if constraint is constraints.boolean:
        return 0.0, 1.0
    return getattr(constraint, "lower_bound", -np.inf), getattr(constraint, "upper_bound", np.inf)


def is_open(end: Array) -> bool:
    """Whether an end is known, before any value is, to be infinite."""
    return isinstance(end, float) and bool(np.isinf(end))


def inner_point(constraint: Any) -> Array:
    """A point inside the constraint, to stand for those outside it, whose derivatives would be NaN."""
    low, high = (jax.lax.stop_gradient(jnp.asarray(end, float)) for end in support_ends(constraint))
    has_low, has_high = jnp.isfinite(low), jnp.isfinite(high)
    if constraint.is_discrete:
        return jnp.where(has_low, low, jnp.where(has_high, high, 0.0))
    above, below = low + jnp.where(low == 0, 1.0, jnp.abs(low)), high - jnp.where(high == 0, 1.0, jnp.abs(high))
    return jnp.where(has_low, jnp.where(has_high, (low + high) / 2, above), jnp.where(has_high, below, 0.0))


def log_density(distribution: dist.Distribution, y: Array) -> Array:
    """The log-density of each row: minus infinity outside the support, and where an argument is out of range.

    The support includes its ends, and a count need not be whole: the nodes of a Gauss rule are not.
    """
    return if_valid(distribution, _unmasked(distribution, y), *_within(y, distribution.support))


def log_part(part: dist.Distribution, y: Array) -> Array:
    """The log-density of a part of a mixture or a transform, which meets values outside its own support.

    It is masked as NumPyro masks it: at an open end and between whole numbers too.
    """
    if part.event_shape:
        return log_density(part, y)
    inside = part.support(jnp.asarray(y))
    return jnp.where(inside, _unmasked(part, jnp.where(inside, y, inner_point(part.support))), -jnp.inf)


def _unmasked(distribution: dist.Distribution, y: Array) -> Array:
    bare = copy.copy(distribution)
    bare._validate_args = False
    if isinstance(bare, dist.ExpandedDistribution):
        log_p = _unmasked(bare.base_dist, y)
        return jnp.broadcast_to(log_p, jnp.broadcast_shapes(jnp.shape(log_p), bare.batch_shape))
    return bare.log_prob(y)


def mixed(distribution: Any, log_terms: Array) -> Array:
    """Weigh the last axis of ``log_terms`` as a mixture weighs its components, or a gate its zero and the rest."""
    fields = vars(getattr(distribution, "mixing_distribution", distribution))
    if "gate_logits" in fields:
        return log_weighted_sum(log_terms + side_by_side(*log_chances(fields["gate_logits"])))
    if "gate" in fields:
        return log_weighted_sum(log_terms, side_by_side(fields["gate"], 1 - fields["gate"]))
    if isinstance(distribution.mixing_distribution, dist.CategoricalLogits):
        return log_weighted_sum(log_terms + jax.nn.log_softmax(fields["logits"]))
    return log_weighted_sum(log_terms, fields["probs"] / fields["probs"].sum(axis=-1, keepdims=True))


def side_by_side(*arrays: Array) -> Array:
    """The arrays, broadcast together, on a new last axis."""
    return jnp.stack(jnp.broadcast_arrays(*arrays), axis=-1)


def if_valid(distribution: dist.Distribution, log_p: Array, *conditions: Array) -> Array:
    """``log_p`` where the arguments are in range and the conditions hold, and minus infinity elsewhere."""
    tests = [*conditions, *_arguments_in_range(distribution)]
    return jnp.where(functools.reduce(jnp.logical_and, tests), log_p, -jnp.inf) if tests else log_p


def _within(value: Array, constraint: Any) -> list[Array]:
    if constraint is constraints.simplex:
        # A category that nobody chose could otherwise go below 0, and lend its probability to the others.
        return [(value >= -EPS).all(axis=-1)]
    if constraint is constraints.ordered_vector:
        return [(jnp.diff(value, axis=-1) >= 0).all(axis=-1)]
    low, high = support_ends(constraint)
    tests = ([] if is_open(low) else [value >= low]) + ([] if is_open(high) else [value <= high])
    return [_over_last(test, constraint.event_dim) for test in tests]


def _over_last(test: Array, axes: int) -> Array:
    return jnp.all(test, axis=range(-min(axes, jnp.ndim(test)), 0)) if axes > 0 else test


def _own_parts(distribution: dist.Distribution) -> list[tuple[str, dist.Distribution]]:
    held = [(name, field) for name, field in vars(distribution).items() if name in PARTS]
    return [(name, part) for name, field in held for part in (field if isinstance(field, list | tuple) else [field])]


def parts_of(distribution: dist.Distribution) -> list[Any]:
    """The distribution, and all those that NumPyro's mixtures and wrappers have built it from."""
    return [distribution, *(inner for _, part in _own_parts(distribution) for inner in parts_of(part))]


def _arguments_in_range(distribution: dist.Distribution) -> list[Array]:
    fields, rules = vars(distribution), distribution.arg_constraints
    tests = [test for name, rule in rules.items() if name in fields for test in _within(fields[name], rule)]
    for name, part in _own_parts(distribution):
        # A row stands or falls with all of its components, and with all the elements of its event.
        axes = distribution.event_dim - part.event_dim if name == "base_dist" else name == "_component_distribution"
        tests += [_over_last(test, int(axes)) for test in _arguments_in_range(part)]
    return tests
