"""The log-probability of a tail or a window, for censored and truncated rows.

A mixture, a transform, a truncation or a gate passes the question on to its parts. A plain family answers from its
tails: by a formula where it has one, and otherwise by integrating or summing its density.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import logsumexp
from numpyro.distributions.transforms import AbsTransform, ComposeTransform, Transform

from likelab.models.arrays import Array
from likelab.models.distributions.densities import (
    if_valid,
    inner_point,
    is_open,
    log_density,
    mixed,
    side_by_side,
    support_ends,
)
from likelab.models.distributions.family_tails import CLOSED, INTEGRATED
from likelab.models.distributions.integrals import OFFSETS, Tail, log_sum, outer_tail
from likelab.models.distributions.special import LOG_2, log_complement, log_weighted_sum

DISCRETE_TERMS = 1024
# A window that holds less than this share of its tail would lose digits as a difference, so it is integrated.
NARROW = 1e-3
LEGENDRE = np.polynomial.legendre.leggauss(3)
TRUNCATIONS = (
    dist.LeftTruncatedDistribution,
    dist.RightTruncatedDistribution,
    dist.TwoSidedTruncatedDistribution,
    dist.LeftTruncatedGamma,
    dist.RightTruncatedGamma,
    dist.TwoSidedTruncatedGamma,
)
ZERO_INFLATED, HURDLE = dist.discrete.ZeroInflatedProbs, dist.discrete.HurdleProbs
CLOSED_TAILS = (*CLOSED, dist.LogNormal, dist.Pareto, dist.LogUniform, dist.HurdleLogNormal)


def from_real(t: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Map the real line onto (low, high), either of which may be infinite. Returns the point and log dy/dt."""
    has_low, has_high = jnp.isfinite(low), jnp.isfinite(high)
    low, high = jnp.where(has_low, low, 0.0), jnp.where(has_high, high, 0.0)
    width = jnp.where(has_low & has_high, high - low, 1.0)
    cases = [has_low & has_high, has_low, has_high]
    bounded = jnp.clip(t, -700, 700)
    y = jnp.select(cases, [low + width * jax.nn.sigmoid(t), low + jnp.exp(bounded), high - jnp.exp(-bounded)], t)
    slope = jnp.select(cases, [jnp.log(width) - jax.nn.softplus(t) - jax.nn.softplus(-t), t, -t], 0.0)
    return y, slope


def to_real(y: Array, low: Array, high: Array) -> Array:
    """The inverse of ``from_real``."""
    has_low, has_high = jnp.isfinite(low), jnp.isfinite(high)
    below, above = jnp.where(has_low, y - low, 1.0), jnp.where(has_high, high - y, 1.0)
    return jnp.where(has_low | has_high, jnp.log(below) - jnp.log(above), y)


class Window(NamedTuple):
    """The values between two ends, either of which may be infinite."""

    low: Array
    high: Array
    includes_low: Array
    includes_high: Array
    one_sided: bool
    """Whether every row is known to have an infinite end, so that one tail is enough."""

    def log_holds(self, point: Array) -> Array:
        """The log-probability of this window under a point mass."""
        above = (point > self.low) | (self.includes_low & (point == self.low))
        return jnp.where(above & ((point < self.high) | (self.includes_high & (point == self.high))), 0.0, -jnp.inf)

    def within(self, low: Array, high: Array) -> "Window":
        """The part of this window from ``low`` to ``high``, both included."""
        raised, lowered = self.low < low, self.high > high
        ends = jnp.where(raised, low, self.low), jnp.where(lowered, high, self.high)
        return Window(*ends, self.includes_low | raised, self.includes_high | lowered, False)

    def between(self, low: Array, high: Array, falling: Array) -> "Window":
        """This window with its ends moved to the given points, by a map that may reverse their order."""
        ends = jnp.where(falling, high, low), jnp.where(falling, low, high)
        included = self.includes_low, self.includes_high
        return Window(*ends, jnp.where(falling, *included[::-1]), jnp.where(falling, *included), self.one_sided)


def log_tail(distribution: dist.Distribution, y: Array, upper: Array, inclusive: Array = False) -> Array:
    """log P(Y > y) where ``upper`` is true, and log P(Y < y) elsewhere. ``inclusive`` adds P(Y = y)."""
    ends = jnp.where(upper, y, -jnp.inf), jnp.where(upper, jnp.inf, y)
    return if_valid(distribution, _log_probability(distribution, Window(*ends, inclusive, inclusive, True)))


def log_between(distribution: dist.Distribution, low: Array, high: Array) -> Array:
    """log P(low < Y <= high), which is minus infinity where the window is empty or an argument is out of range.

    Either end may be infinite in any row. An end given as the float ``inf`` or ``-inf`` costs nothing.
    """
    window = Window(jnp.asarray(low, float), jnp.asarray(high, float), False, True, is_open(low) or is_open(high))
    return if_valid(distribution, _log_probability(distribution, window))


def censored_density(distribution: dist.Distribution, y: Array, side: Array, inclusive: Array = False) -> Array:
    """The log-density where ``side`` is 0, log P(Y > y) where it is 1, and log P(Y < y) where it is -1."""
    observed, (low, high) = side == 0, support_ends(distribution.support)
    # A row may be censored at the edge of the support, where the density's derivatives need not be finite.
    inside = jnp.where(observed | ((y > low) & (y < high)), y, inner_point(distribution.support))
    tail = log_tail(distribution, jnp.where(observed, -jnp.inf, y), side >= 0, inclusive)
    return jnp.where(observed, log_density(distribution, inside), tail)


def tail_cost(families: list[type]) -> int:
    """Roughly how many densities a tail takes, given the classes in a distribution."""
    wrappers = (dist.TransformedDistribution, dist.ExpandedDistribution, ZERO_INFLATED, HURDLE, *TRUNCATIONS)
    closed = all(issubclass(family, CLOSED_TAILS + wrappers) for family in families)
    return 1 if closed or issubclass(families[0], CLOSED_TAILS) else len(OFFSETS)


def truncation_ends(truncated: Any) -> tuple[Array, Array]:
    return getattr(truncated, "low", -np.inf), getattr(truncated, "high", np.inf)


def inverse_steps(transforms: list[Transform]) -> list[Transform]:
    """The simple transforms that make up these, in the order in which to undo them."""
    nested = (inverse_steps(step.parts) if isinstance(step, ComposeTransform) else [step] for step in transforms[::-1])
    return [step for steps in nested for step in steps]


def _is_as_named(distribution: dist.Distribution) -> bool:
    """A user's subclass with a density of its own has tails of its own."""
    author = next(kind for kind in type(distribution).__mro__ if "log_prob" in vars(kind))
    return author.__module__.startswith(("numpyro.", "likelab."))


def _log_probability(d: Any, window: Window) -> Array:
    if not _is_as_named(d):
        return _of_family(d, window)
    if isinstance(d, dist.ExpandedDistribution | dist.LeftCensoredDistribution | dist.RightCensoredDistribution):
        return _log_probability(d.base_dist, window) + jnp.zeros(d.batch_shape)
    if isinstance(d, dist.MaskedDistribution):
        return jnp.where(d._mask, _log_probability(d.base_dist, window), 0.0)
    if isinstance(d, dist.Delta):
        return window.log_holds(d.v) + d.log_density
    if isinstance(d, dist.MixtureSameFamily):
        widened = (jnp.asarray(field)[..., None] for field in window[:4])
        return mixed(d, _log_probability(d.component_distribution, Window._make([*widened, window.one_sided])))
    if isinstance(d, dist.MixtureGeneral):
        return mixed(d, side_by_side(*(_log_probability(part, window) for part in d.component_distributions)))
    if isinstance(d, HURDLE) and d._is_discrete:
        return mixed(d, side_by_side(window.log_holds(0.0), _of_nonzero_counts(d.base_dist, window)))
    if isinstance(d, HURDLE | ZERO_INFLATED):
        return mixed(d, side_by_side(window.log_holds(0.0), _log_probability(d.base_dist, window)))
    if isinstance(d, TRUNCATIONS):
        ends = truncation_ends(d)
        return _log_probability(d.base_dist, window.within(*ends)) - log_between(d.base_dist, *ends)
    if isinstance(d, dist.TransformedDistribution):
        return _of_transformed(d.base_dist, inverse_steps(d.transforms), window)
    return _of_family(d, window)


def _of_transformed(base: dist.Distribution, steps: list[Transform], window: Window) -> Array:
    if not steps:
        return _log_probability(base, window)
    if not isinstance(steps[0], AbsTransform):
        return _of_transformed(base, steps[1:], _before(steps[0], window))
    right = window.within(0.0, np.inf)
    halves = right, right.between(-right.low, -right.high, True)
    return log_weighted_sum(side_by_side(*(_of_transformed(base, steps[1:], half) for half in halves)))


def _of_nonzero_counts(counts: dist.Distribution, window: Window) -> Array:
    least = support_ends(counts.support)[0]
    sides = [(1.0, np.inf)] + ([] if isinstance(least, int | float) and least >= 0 else [(-np.inf, -1.0)])
    inside = log_weighted_sum(side_by_side(*(_log_probability(counts, window.within(*ends)) for ends in sides)))
    return inside - log_complement(log_density(counts, jnp.zeros(())))


def _before(transform: Transform, window: Window) -> Window:
    """The window that a monotone transform takes to this one."""
    least, most = support_ends(transform.codomain)
    inner = inner_point(transform.codomain) + jnp.zeros_like(transform.inv(inner_point(transform.codomain)))
    # A user's transform need not state its sign.
    falling = jax.jvp(transform.inv, (inner,), (jnp.ones_like(inner),))[1] < 0

    def undone(end: Array) -> Array:
        beyond = jnp.where((end >= most) != falling, jnp.inf, -jnp.inf)
        inside = (end > least) & (end < most)
        return jnp.where(inside, transform.inv(jnp.where(inside, end, inner)), beyond)

    return window.between(undone(window.low), undone(window.high), falling)


def _of_family(family: dist.Distribution, window: Window) -> Array:
    low, high = window.low, window.high
    if family.support.is_discrete:
        low = jnp.where(window.includes_low, jnp.ceil(low) - 1, jnp.floor(low))
        high = jnp.where(window.includes_high, jnp.floor(high), jnp.ceil(high) - 1)
    low, high, _ = jnp.broadcast_arrays(low, high, jnp.zeros(family.batch_shape))
    if window.one_sided:
        upper = high == jnp.inf
        return jnp.where(low < high, on_side(one_tail(family, jnp.where(upper, low, high)), upper), -jnp.inf)

    tails, sides = jax.vmap(lambda end: one_tail(family, end))(jnp.stack([low, high]))
    # Take the difference of the two smaller tails: the upper ones, if the window starts above the median.
    upper = (tails[0] < -LOG_2) == sides[0]
    first, second = on_side((tails, sides), upper)
    larger, smaller = jnp.where(upper, first, second), jnp.where(upper, second, first)
    empty = (low >= high) | (larger == -jnp.inf)
    gap = jnp.where(empty, -1.0, smaller - larger)
    if family.support.is_discrete:
        return jnp.where(empty, -jnp.inf, larger + log_complement(gap))
    integral, narrow = _over_narrow_window(family, low, high, gap > -NARROW)
    difference = larger + log_complement(jnp.where(narrow, -1.0, gap))
    return jnp.where(empty, -jnp.inf, jnp.where(narrow, integral, difference))


def _over_narrow_window(family: dist.Distribution, low: Array, high: Array, slight: Array) -> tuple[Array, Array]:
    """The integral by Gauss-Legendre, and where it holds: a window of slight probability may be a wide valley."""
    slight &= jnp.isfinite(high - low)
    start, width = jnp.where(slight, low, inner_point(family.support)), jnp.where(slight, high - low, 0.0)
    points, weights = (part.reshape(-1, *[1] * low.ndim) for part in LEGENDRE)
    terms = jax.vmap(lambda y: log_density(family, y))(start + width * (points + 1) / 2)
    level = slight & (jnp.ptp(terms, axis=0) < 0.1)
    integral = logsumexp(jnp.where(level, terms, 0.0) + np.log(weights / 2), axis=0)
    return integral + jnp.log(jnp.where(level, width, 1.0)), level


def on_side(tail: Tail, upper: Array) -> Array:
    """log P(Y > y) where ``upper`` is true, and log P(Y <= y) elsewhere, from either."""
    same = tail[1] == upper
    return jnp.where(same, tail[0], log_complement(jnp.where(same, -1.0, tail[0])))


def one_tail(family: dist.Distribution, y: Array) -> Tail:
    """A tail of a plain family at any ``y`` that has its batch shape, and is whole if the family is a count."""
    least, most = support_ends(family.support)
    under, over = y < least if family.support.is_discrete else y <= least, y >= most
    under |= y == -jnp.inf
    formulas = CLOSED | INTEGRATED if _is_as_named(family) else {}
    general = _summed_tail if family.support.is_discrete else _integrated_tail
    formula = next((formulas[kind] for kind in type(family).__mro__ if kind in formulas), general)
    log_p, upper = formula(family, jnp.where(under | over, inner_point(family.support), y))
    return jnp.where(under | over, -jnp.inf, log_p), jnp.where(under | over, over, upper)


def _integrated_tail(family: dist.Distribution, y: Array) -> Tail:
    low, high = support_ends(family.support)

    def on_line(t: Array) -> Array:
        point, log_slope = from_real(t, low, high)
        return log_density(family, point) + log_slope

    return outer_tail(on_line, to_real(y, low, high))


def _summed_tail(family: dist.Distribution, y: Array) -> Tail:
    """Sum both tails, and keep the smaller of those whose sum ends. NaN if neither does."""
    low, high = support_ends(family.support)
    known = isinstance(low, int | float) and isinstance(high, int | float)
    count = int(min(high - low + 1, DISCRETE_TERMS)) if known else DISCRETE_TERMS
    steps = np.arange(count, dtype=float).reshape(-1, *[1] * y.ndim)

    def walk(first: Array, direction: float) -> tuple[Array, Array]:
        total = log_sum(lambda k: log_density(family, k), first + direction * steps, y, 0.0)
        return total, ~(log_density(family, first + direction * count) > total - 35)

    (above, above_whole), (below, below_whole) = walk(y + 1, 1.0), walk(y, -1.0)
    upper = above_whole & (above < below) | ~below_whole
    return jnp.where(above_whole | below_whole, jnp.where(upper, above, below), jnp.nan), upper
