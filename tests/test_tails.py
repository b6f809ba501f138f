"""Tails and windows, with two derivatives, against mpmath: far out, narrow, and around point masses."""

import jax.numpy as jnp
import mpmath as mp
import numpy as np
import numpyro.distributions as dist
import pytest
from exact_derivatives import exactly, with_derivatives
from numpyro.distributions import transforms

from benchmarks.distributions import swapped
from likelab.models.distributions.tails import log_between

INF = np.inf


def normal(scale, low, high):
    low, high = (low, high) if low > 0 else (-high, -low)
    return mp.ncdf(-low / scale) - mp.ncdf(-high / scale)


def gamma(shape, low, high):
    low = max(low, 0)
    if low > shape:
        return mp.gammainc(shape, low, regularized=True) - mp.gammainc(shape, high, regularized=True)
    return mp.gammainc(shape, 0, high, regularized=True) - mp.gammainc(shape, 0, low, regularized=True)


def poisson(rate, low, high):
    counts = range(int(max(mp.floor(low) + 1, 0)), int(min(high, max(low, 0) + 2500)) + 1)
    return mp.fsum(mp.exp(-rate) * rate**k / mp.factorial(k) for k in counts)


def hurdle(rate, low, high):
    return 0.25 * (low < 0 <= high) + 0.75 * poisson(rate, max(low, 0), high) / -mp.expm1(-rate)


def reversed_pareto(alpha, low, high):
    """5 - X, for a Pareto X above 2."""
    return (2 / max(5 - high, 2)) ** alpha - (2 / (5 - low)) ** alpha


WINDOWS = {
    "normal": (
        lambda scale: dist.Normal(0.0, scale),
        normal,
        2.0,
        [(-1, 1), (0, 3), (50, 51), (-3000, -2999), (1, 1 + 2**-40), (90, 90 + 2**-30), (-INF, -70), (-70, INF)],
    ),
    "gamma": (
        lambda shape: dist.Gamma(shape, 1.0),
        gamma,
        0.05,
        [(0, 1e-200), (-1, 2), (0.5, 3), (900, 901), (900, INF), (2, 2 + 2**-35), (-INF, INF)],
    ),
    "poisson": (dist.Poisson, poisson, 40.0, [(-1, 0), (39, 40), (2.5, 30.5), (2000, INF), (-INF, 3), (300, 301)]),
    "hurdle": (lambda rate: dist.HurdlePoisson(0.25, rate), hurdle, 0.5, [(-1, 0), (0, 2), (-INF, 3), (60, INF)]),
    "reversed pareto": (
        lambda alpha: dist.TransformedDistribution(dist.Pareto(2.0, alpha), transforms.AffineTransform(5.0, -1.0)),
        reversed_pareto,
        3.0,
        [(-INF, -1e9), (0, 1), (2, 9), (2, INF)],
    ),
}


@pytest.mark.parametrize("name", WINDOWS)
def test_a_window_keeps_its_digits_and_derivatives(name):
    family, chance, at, windows = WINDOWS[name]
    low, high = np.array(windows, float).T
    ours = with_derivatives(lambda point: log_between(swapped(family(point)), low, high), at, compiled=True)
    right = [exactly(lambda point, w=window: mp.log(chance(point, *map(mp.mpf, w))), at) for window in windows]
    np.testing.assert_allclose(ours.T, right, rtol=1e-9, atol=1e-11)


def test_an_empty_window_is_impossible_and_harms_no_other_row():
    low, high = np.array([2.0, 3.0, -5.0, INF, 1.0]), np.array([2.0, 1.0, -1.0, INF, INF])

    def rows(rate):
        return log_between(dist.Exponential(rate), low, high)

    ours = with_derivatives(lambda rate: jnp.append(rows(rate), rows(rate)[-1]), 3.0, compiled=True)
    np.testing.assert_array_equal(ours[0, :4], -INF)
    np.testing.assert_allclose(ours[:, -1], [-3, -1, 0])
