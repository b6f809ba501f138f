"""Values that are not seen as they are: censored, known only to lie in an interval, or seen only within a window."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import ndtri

from likelab.models.arrays import EPS, Array, Floats, Mask
from likelab.models.distributions.densities import inner_point, log_density, support_ends
from likelab.models.distributions.family_tails import CLOSED, INTEGRATED
from likelab.models.distributions.sampling import draw_between, has_point_masses
from likelab.models.distributions.swaps import SWAPS
from likelab.models.distributions.tails import DISCRETE_TERMS, censored_density, log_between, tail_cost
from likelab.models.response import ABOVE, BELOW, BETWEEN, OBSERVED, Response, between

Window = tuple[Array, Array]
# Halving asinh of the real line this often leaves a quantile 12 digits.
BISECTIONS, LINE_END = 52, 700.0
# No exponential draw exceeds this, so it stands for an infinite cumulative hazard.
CERTAIN = 1e3


def _half_open(distribution: dist.Distribution, low: Array, high: Array) -> Window:
    """The closed interval as ``log_between`` takes it, with its lower end left out."""
    if distribution.support.is_discrete:
        return jnp.ceil(low) - 1, jnp.floor(high)
    # One float lower takes in a point mass at the end, such as a hurdle's zero.
    return low - jnp.maximum(EPS * jnp.abs(low), 1e-300), high


def _interval(distribution: dist.Distribution, y: Response, window: Window | None) -> Window:
    """Where each true value is known to lie: above the first, and up to the second."""
    side = OBSERVED if y.side is None else y.side
    low, high = _half_open(distribution, y.values, y.values if y.upper is None else y.upper)
    if y.upper is None:
        # A censoring limit is not itself among the possible values.
        low, high = jnp.where(side == ABOVE, high, low), jnp.where(side == BELOW, low, high)
    least, greatest = (-jnp.inf, jnp.inf) if window is None else _half_open(distribution, *window)
    return jnp.where(side == BELOW, least, low), jnp.where(side == ABOVE, greatest, high)


def loglik(distribution: dist.Distribution, y: Response, window: Window | None) -> Array:
    """The log-density of each observed value, or the log-probability of its interval, given its window."""
    if y.side is None:
        rows = log_density(distribution, y.values)
    elif y.upper is None and window is None:
        rows = censored_density(distribution, y.values, y.side)
    else:
        seen, (low, high) = y.side == OBSERVED, _interval(distribution, y, window)
        # Each branch gets harmless values in the other's rows, since a NaN there would reach the gradient.
        chance = log_between(distribution, jnp.where(seen, -jnp.inf, low), jnp.where(seen, jnp.inf, high))
        point = jnp.where(seen, y.values, inner_point(distribution.support))
        rows = jnp.where(seen, log_density(distribution, point), chance)
    return rows if window is None else rows - log_between(distribution, *_half_open(distribution, *window))


def _has_quick_cdf(distribution: dist.Distribution) -> bool:
    """A residual needs no derivatives, and the Poisson's cdf takes a seventh of the time of its two tails."""
    return type(distribution) is SWAPS[dist.Poisson]


def residual_cost(distribution: dist.Distribution, families: list[type]) -> int:
    """How many rows of a plain formula take as long as one quantile residual."""
    if _has_quick_cdf(distribution):
        return 14
    if not distribution.support.is_discrete or issubclass(families[-1], (*CLOSED, *INTEGRATED)):
        return tail_cost(families)
    low, high = support_ends(distribution.support)
    known = isinstance(low, int | float) and isinstance(high, int | float)
    return 2 * int(min(high - low + 1, DISCRETE_TERMS) if known else DISCRETE_TERMS)


def quantile_residuals(distribution: dist.Distribution, y: Response, window: Window | None, key: Array) -> Array:
    """Each value's place in its distribution, as a normal score (Dunn and Smyth 1996).

    A count or a censored value spans a range of places, and gets a random one of them.
    """
    low, high = _interval(distribution, y, window)
    span = None
    if window is None and y.side is None and _has_quick_cdf(distribution):
        under = jnp.where(y.values > 0, distribution.cdf(jnp.maximum(y.values - 1, 0)), 0.0)
        span = jnp.exp(log_density(distribution, y.values))
        over = jnp.where(1 - under - span > 1e-11, 1 - under - span, 0.0)
    elif window is None:
        under, over = jnp.exp(log_between(distribution, -np.inf, low)), jnp.exp(log_between(distribution, high, np.inf))
    else:
        least, greatest = _half_open(distribution, *window)
        seen = log_between(distribution, least, greatest)
        under, over = (jnp.exp(log_between(distribution, *ends) - seen) for ends in ((least, low), (high, greatest)))
    span = jnp.where(1 - under - over > 1e-9, 1 - under - over, 0.0) if span is None else span
    share = jax.random.uniform(key, low.shape)
    # Each tail is taken from its own side, so that a far outlier keeps its size.
    lower, upper = (jnp.maximum(tail, 1e-300) for tail in (under + share * span, over + (1 - share) * span))
    return jnp.where(lower < upper, ndtri(lower), -ndtri(upper))


def draw_within(distribution: dist.Distribution, window: Window, key: Array) -> Array:
    """One value in each row's window, by bisecting its distribution function. Rejection could take without limit."""
    least, greatest = _half_open(distribution, *window)
    if has_point_masses(distribution):
        # Bisection only comes near a point mass.
        return draw_between(distribution, key, least, greatest, least.shape)
    wanted = log_between(distribution, least, greatest) - jax.random.exponential(key, least.shape)
    bottom, top = support_ends(distribution.support)

    def halve(_: int, ends: Window) -> Window:
        middle = (ends[0] + ends[1]) / 2
        enough = log_between(distribution, least, jnp.sinh(middle)) >= wanted
        return jnp.where(enough, ends[0], middle), jnp.where(enough, middle, ends[1])

    ends = jnp.maximum(window[0], bottom), jnp.minimum(window[1], top)
    line = tuple(jnp.clip(jnp.arcsinh(end), -LINE_END, LINE_END) for end in ends)
    drawn = jnp.sinh(jax.lax.fori_loop(0, BISECTIONS, halve, line)[1])
    return jnp.clip(jnp.round(drawn) if distribution.support.is_discrete else drawn, *ends)


class Limits(NamedTuple):
    """The upper limits of replicates, by the conditional bootstrap (Davison and Hinkley 1997, section 3.5).

    A censored row keeps its limit. Any other draws one beyond its value, from the reverse Kaplan-Meier curve.
    """

    known: Array
    """N, NaN where the limit is drawn."""
    passed: Array
    """N: the cumulative hazard of censoring at each row's value."""
    hazard: Array
    """N: the same in order."""
    places: Array
    """N + 1: the values in order, and infinity."""

    @classmethod
    def of(cls, values: Floats, censored: Mask) -> "Limits":
        order, count = np.lexsort([censored, values]), len(values)
        at_risk = np.arange(count, 0.0, -1)
        steps = np.append(np.log(at_risk[:-1] / at_risk[1:]), CERTAIN) * censored[order]
        hazard = np.cumsum(steps)
        places = np.append(values[order], np.inf)
        return cls(np.where(censored, values, np.nan), hazard[np.argsort(order)], hazard, places)

    def draw(self, key: Array) -> Array:
        reached = self.passed + jax.random.exponential(key, self.passed.shape)
        drawn = jnp.asarray(self.places)[
            jnp.searchsorted(self.hazard, reached, method="compare_all" if len(reached) < 64 else "scan")
        ]
        return jnp.where(jnp.isnan(self.known), drawn, self.known)


class Censoring(NamedTuple):
    """How replicates are censored, so that they are like the data."""

    above: Limits
    below: Limits
    """In minus the values."""
    classes: Any
    """Where values are known only by their class: the classes' lower and upper ends in order, 2 x M."""

    @classmethod
    def like(cls, y: Response) -> "Censoring | None":
        """None if the intervals overlap, or stand beside exact values: the data then do not show each row's scheme."""
        assert y.side is not None
        above, below = Limits.of(y.values, y.side == ABOVE), Limits.of(-y.values, y.side == BELOW)
        if y.upper is None:
            return cls(above, below, None)
        classes = np.unique(np.stack([y.values, y.upper])[:, y.side == BETWEEN], axis=1)
        if classes.size and ((y.side == OBSERVED).any() or (classes[0, 1:] < classes[1, :-1]).any()):
            return None
        return cls(above, below, classes)

    def record(self, values: Array, key: Array, discrete: bool) -> Response:
        above_key, below_key = jax.random.split(key)
        top, bottom = self.above.draw(above_key), -self.below.draw(below_key)
        if self.classes is None:
            side = jnp.where(values > top, ABOVE, jnp.where(values < bottom, BELOW, OBSERVED))
            return Response(jnp.clip(values, bottom, top), side.astype(float))
        low = high = values
        if self.classes.size:
            # A value outside every class of the data is put in the gap between its neighbours.
            lows, highs = jnp.asarray(self.classes)
            lows = jnp.stack([jnp.append(-jnp.inf, highs + discrete), jnp.append(lows, jnp.inf)], axis=1).ravel()
            highs = jnp.stack([lows[1::2] - discrete, jnp.append(highs, jnp.inf)], axis=1).ravel()
            place = jnp.searchsorted(lows, values, side="right") - 1
            low, high = jnp.maximum(lows[place], bottom + discrete), jnp.minimum(highs[place], top - discrete)
        low, high = jnp.where(values >= top, top, low), jnp.where(values >= top, jnp.inf, high)
        low, high = jnp.where(values <= bottom, -jnp.inf, low), jnp.where(values <= bottom, bottom, high)
        return between(low, high, jnp)
