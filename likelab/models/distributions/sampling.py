"""Samplers that end at any parameters, and give NaN where those are impossible."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from likelab.models.arrays import EPS, Array, Floats
from likelab.models.distributions.densities import log_density, parts_of, support_ends
from likelab.models.distributions.tails import HURDLE, from_real, log_between, log_tail, to_real

# NumPy draws counts as 64-bit integers. Past this, a count is normal to more digits than a float has.
LARGEST_COUNT = 1e18
# With this chance a round, this many rounds leave one draw in 10**9 to the slower method.
LEAST_CHANCE, MOST_ROUNDS = 0.05, 400
MOST_STEPS, MOST_COUNTS = 120, 4096
LOG_RANGE = 700.0


def _by_numpy(draw: Callable[..., Any], key: Array, shape: tuple[int, ...], *arguments: Array) -> Array:
    """``draw(generator, *arguments)`` on the host."""

    def on_host(words: Array, bits: Array) -> Array:
        words, values = np.asarray(words), np.ascontiguousarray(bits).view(np.float64)[..., 0]
        drawn: Floats = np.empty(values.shape[:-1])
        # A whole batch comes in one call, with a key for each member.
        for member in np.ndindex(words.shape[:-1]):
            drawn[member] = draw(np.random.default_rng(words[member]), *np.moveaxis(values[member], -1, 0))
        return drawn[..., None].view(np.uint32)

    # The callback's thread has not switched to float64, so the numbers travel as pairs of 32-bit words.
    values = jax.lax.stop_gradient(jnp.stack([jnp.broadcast_to(jnp.asarray(a, float), shape) for a in arguments], -1))
    bits, result = jax.lax.bitcast_convert_type(values, jnp.uint32), jax.ShapeDtypeStruct((*shape, 2), jnp.uint32)
    drawn = jax.pure_callback(on_host, result, jax.random.key_data(key), bits, vmap_method="broadcast_all")
    return jax.lax.bitcast_convert_type(drawn, jnp.float64)


def poisson_draws(key: Array, rate: Array, shape: tuple[int, ...]) -> Array:
    """NumPy's Poisson draws: JAX's are made in float32, which inflates their variance at large rates."""
    usual = (rate >= 0) & (rate < LARGEST_COUNT)
    counts = _by_numpy(np.random.Generator.poisson, key, shape, jnp.where(usual, rate, 0.0))
    return jnp.where(usual, counts, rate + jnp.sqrt(rate) * jax.random.normal(key, shape))


def binomial_draws(key: Array, trials: Array, chance: Array, shape: tuple[int, ...]) -> Array:
    """NumPy's binomial draws: NumPyro's need the trials as integers, and a column of x holds floats."""
    possible = (chance >= 0) & (chance <= 1) & (trials >= 0) & (trials < LARGEST_COUNT) & (trials % 1 == 0)
    arguments = jnp.where(possible, trials, 0.0), jnp.where(possible, chance, 0.0)
    counts = _by_numpy(lambda rng, n, p: rng.binomial(n.astype(np.int64), p), key, shape, *arguments)
    return jnp.where(possible, counts, jnp.nan)


def has_point_masses(distribution: dist.Distribution) -> bool:
    """Whether a distribution on a continuous support has values that its draws must hit exactly."""
    weights = [getattr(part, "mixing_distribution", None) for part in parts_of(distribution)]
    parts = [part for part in parts_of(distribution) if not any(part is weight for weight in weights)]
    exact = any(part.support.is_discrete or isinstance(part, dist.Delta | HURDLE) for part in parts)
    return exact and not distribution.support.is_discrete


def draw_between(distribution: dist.Distribution, key: Array, low: Array, high: Array, shape: tuple[int, ...]) -> Array:
    """Draws of the given shape, given that low < Y <= high. That shape ends in the distribution's batch shape.

    Where the window is likely they come by rejection, and elsewhere by inverting the distribution function.
    """
    ends = jnp.stack(jnp.broadcast_arrays(-np.inf, low, high, np.inf, jnp.zeros(distribution.batch_shape))[:4])
    under, log_mass, over = jax.vmap(lambda *window: log_between(distribution, *window))(ends[:-1], ends[1:])
    likely, expanded = log_mass > np.log(LEAST_CHANCE), distribution.expand(shape)

    def again(state: tuple[Array, Array]) -> tuple[Array, Array]:
        rounds, drawn = state
        new = expanded.sample(jax.random.fold_in(key, rounds + 1))
        return rounds + 1, jnp.where(jnp.isnan(drawn) & likely & (new > low) & (new <= high), new, drawn)

    def wanting(state: tuple[Array, Array]) -> Array:
        return (state[0] < MOST_ROUNDS) & (jnp.isnan(state[1]) & likely).any()

    drawn = jax.lax.while_loop(wanting, again, (jnp.asarray(0), jnp.full(shape, jnp.nan)))[1]
    pending = jnp.isnan(drawn) & jnp.isfinite(log_mass)
    share = jax.random.uniform(jax.random.fold_in(key, 0), shape, minval=2.0**-53)
    if distribution.support.is_discrete:
        return jnp.where(pending, _counted_quantile(distribution, low, high, log_mass, share, pending), drawn)
    tails = jnp.logaddexp(under, jnp.log(share) + log_mass), jnp.logaddexp(over, jnp.log1p(-share) + log_mass)
    return jnp.where(pending, _solved_quantile(distribution, low, high, log_mass, tails, pending), drawn)


def _counted_quantile(counts: Any, low: Array, high: Array, log_mass: Array, share: Array, pending: Array) -> Array:
    """Add up the chances from the window's first count until they pass ``share``. NaN if that takes too long."""
    least, most = support_ends(counts.support)
    first, last = jnp.maximum(jnp.floor(low) + 1, least), jnp.minimum(jnp.floor(high), most)
    # A window that is far below the mode has its mass at its upper end.
    downwards = jnp.isfinite(last) & ~(log_density(counts, first) >= log_density(counts, last))
    start, end = jnp.where(downwards, last, first), jnp.where(downwards, first, last)

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        steps, left, found = state
        count = start + jnp.where(downwards, -steps, steps)
        left = left - jnp.exp(log_density(counts, count) - log_mass)
        return steps + 1, left, jnp.where(jnp.isnan(found) & ((left <= 0) | (count == end)), count, found)

    def wanting(state: tuple[Array, Array, Array]) -> Array:
        return (state[0] < MOST_COUNTS) & (jnp.isnan(state[2]) & pending).any()

    return jax.lax.while_loop(wanting, step, (jnp.asarray(0), share, jnp.full(share.shape, jnp.nan)))[2]


def _solved_quantile(whole: Any, low: Array, high: Array, log_mass: Array, tails: Array, pending: Array) -> Array:
    """The point with these two log tails, by Newton's method on the smaller, inside a shrinking bracket."""
    upper, target = tails[1] < tails[0], jnp.minimum(*tails)
    least, most = support_ends(whole.support)
    ends = jnp.maximum(low, least), jnp.minimum(high, most)

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        steps, y, left, right, last_miss, pending = state
        tail = log_tail(whole, y, upper)
        miss, t = jnp.where(upper, target - tail, tail - target), to_real(y, *ends)
        left, right = jnp.where(miss < 0, t, left), jnp.where(miss < 0, right, t)
        newton = y - miss * jnp.exp(tail - log_density(whole, y))
        place = to_real(newton, *ends)
        trusted = (place > left) & (place < right) & (jnp.abs(miss) < last_miss / 2)
        moved = jnp.where(trusted, newton, from_real((left + right) / 2, *ends)[0])
        close = jnp.abs(miss) < 1e-9 * jnp.exp(log_mass - tail).clip(max=1.0) + 8 * EPS * jnp.abs(target)
        pending &= ~close & (moved != y) & (newton != y) & (right - left > 1e-12)
        return steps + 1, jnp.where(pending, moved, y), left, right, jnp.abs(miss), pending

    zero = jnp.zeros(pending.shape)
    start = (jnp.asarray(0), from_real(zero, *ends)[0], zero - LOG_RANGE, zero + LOG_RANGE, zero + jnp.inf, pending)
    return jax.lax.while_loop(lambda state: (state[0] < MOST_STEPS) & state[5].any(), step, start)[1]
