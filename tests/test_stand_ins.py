"""Each stand-in is right, by mpmath, at a point where NumPyro's own class is wrong.

When a release of NumPyro mends one, its test fails, and the stand-in can go.
"""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import numpyro.distributions as dist
import pytest
from exact_derivatives import exactly, with_derivatives
from numpyro.distributions import constraints, transforms
from scipy import stats

from benchmarks.distribution_cases import cut, nbinom, peer, shares
from benchmarks.distributions import check_draws, swapped
from likelab.models.distributions.densities import log_density
from likelab.models.distributions.swaps import SWAPS

log, lgamma, TINY, HUGE = mp.log, mp.loggamma, 2.0**-400, 2.0**40


def expit(t):
    return 1 / (1 + mp.exp(-t))


def log_beta(a, b):
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def log_gamma_density(shape, y):
    return (shape - 1) * log(y) - y - lgamma(shape)


def shifted_lognormal(m):
    return dist.TransformedDistribution(dist.LogNormal(m), transforms.AffineTransform(2.0, 1.0))


def beside_a_normal(part):
    return dist.MixtureGeneral(shares(0.5), [part, dist.Normal()], support=constraints.real)


def cut_gamma(low, high):
    return (
        lambda a: dist.TruncatedGamma(a, 1.0, low=low, high=high),
        3.0,
        2.0,
        lambda a: log_gamma_density(a, 3) - log(mp.gammainc(a, low or 0, high or mp.inf, regularized=True)),
    )


# The distribution as a function of one number; y; that number; and the exact log-density.
FAULTS = {
    "normal in tiny units": (
        lambda t: dist.Normal(0.0, t * TINY),
        TINY,
        2.0,
        lambda t: log(mp.npdf(TINY, 0, t * TINY)),
    ),
    "weibull in tiny units": (
        lambda t: dist.Weibull(t * TINY, 2.0),
        TINY,
        2.0,
        lambda t: log(2 / t**2 / TINY) - t**-2,
    ),
    "nearly normal student": (
        lambda t: dist.StudentT(t * HUGE),
        0.0,
        2.0,
        lambda t: -log_beta(t * HUGE / 2, 0.5) - log(t * HUGE) / 2,
    ),
    "tight gamma": (
        lambda t: dist.Gamma(t * HUGE, t * HUGE),
        1.0,
        2.0,
        lambda t: log_gamma_density(t * HUGE, t * HUGE) + log(t * HUGE),
    ),
    "tight beta": (
        lambda t: dist.Beta(t * HUGE, t * HUGE),
        0.5,
        2.0,
        lambda t: (2 * t * HUGE - 2) * log(0.5) - log_beta(t * HUGE, t * HUGE),
    ),
    "tight angle": (
        lambda t: dist.VonMises(0.0, t * HUGE),
        1e-6,
        2.0,
        lambda t: t * HUGE * mp.cos(1e-6) - log(2 * mp.pi * mp.besseli(0, t * HUGE)),
    ),
    "power near -1": (
        lambda a: dist.DoublyTruncatedPowerLaw(a, 1.0, 8.0),
        2.0,
        -1 + 2.0**-30,
        lambda a: log(2**a * (a + 1) / (8 ** (a + 1) - 1)),
    ),
    "bernoulli at logit 0": (dist.BernoulliLogits, 1.0, 0.0, lambda t: log(expit(t))),
    "bernoulli at chance 1": (dist.BernoulliProbs, 1.0, 1.0, log),
    "binomial at logit 0": (lambda t: dist.BinomialLogits(t, 3), 3.0, 0.0, lambda t: 3 * log(expit(t))),
    "binomial at chance 1": (lambda p: dist.BinomialProbs(p, 3), 3.0, 1.0, lambda p: 3 * log(p)),
    "geometric at chance 1": (dist.GeometricProbs, 0.0, 1.0, log),
    "geometric at a large logit": (dist.GeometricLogits, 0.0, 40.0, lambda t: log(expit(t))),
    "poisson at rate 0": (dist.Poisson, 0.0, 0.0, lambda rate: -rate),
    "negative binomial": (
        lambda k: dist.GammaPoisson(k, 1.0),
        7.0,
        8.5,
        lambda k: -log_beta(k, 8) - log(k + 7) - (k + 7) * log(2),
    ),
    "beta-binomial": (
        lambda a: dist.BetaBinomial(a, 8.5, 2),
        2.0,
        8.0,
        lambda a: log(a * (a + 1) / (a + 8.5) / (a + 9.5)),
    ),
    "beta negative binomial": (
        lambda a: dist.BetaNegativeBinomial(a, 8.5, 1.0),
        0.0,
        8.0,
        lambda a: log(8.5 / (a + 8.5)),
    ),
    "category as a float": (shares, 0.0, 0.25, log),
    "logit category as a float": (
        lambda t: dist.Categorical(logits=jnp.stack([t, 0])),
        0.0,
        1.0,
        lambda t: log(expit(t)),
    ),
    "unlikely rank": (
        lambda t: dist.OrderedLogistic(t, np.array([0.0, 1.0])),
        1,
        -40.0,
        lambda t: log(expit(1 - t) - expit(-t)),
    ),
    "weight 0": (
        lambda w: dist.MixtureSameFamily(shares(w), dist.Normal(np.array([1.0, 0.0]))),
        1.0,
        0.0,
        lambda w: log(w * mp.npdf(0) + (1 - w) * mp.npdf(1)),
    ),
    "beyond the first component's support": (
        lambda b: dist.MixtureGeneral(shares(0.5), [dist.Uniform(0.0, 1.0), dist.Uniform(0.0, b)]),
        2.0,
        4.0,
        lambda b: log(0.5 / b),
    ),
    "below a shifted support": (
        lambda m: beside_a_normal(shifted_lognormal(m)),
        1.0,
        0.0,
        lambda _: log(mp.npdf(1) / 2),
    ),
    "fold of a transform": (
        lambda m: dist.FoldedDistribution(
            dist.TransformedDistribution(dist.Normal(), transforms.AffineTransform(m, 2))
        ),
        3.0,
        1.0,
        lambda m: log(mp.npdf(3, m, 2) + mp.npdf(-3, m, 2)),
    ),
    "zero with no inflation": (lambda r: dist.ZeroInflatedPoisson(0.0, r), 0.0, 800.0, lambda rate: -rate),
    "hurdle at its zero": (lambda g: dist.HurdleDistribution(dist.Weibull(1.0, 2.0), gate=g), 0.0, 0.25, log),
    "normal far above a floor": (
        lambda t: dist.TruncatedNormal(-t * 1e6, 1e3, low=0.0),
        1.0,
        2.0,
        lambda t: log(mp.npdf(1, -t * 1e6, 1e3) / mp.ncdf(-t * 1e3)),
    ),
    "normal far below a ceiling": (
        lambda t: dist.TruncatedNormal(t, 1.0, high=0.0),
        -0.01,
        50.0,
        lambda t: log(mp.npdf(-0.01, t) / mp.ncdf(-t)),
    ),
    "normal in a far window": (
        lambda t: dist.TruncatedNormal(-t * 1e8, 1e4, low=0.0, high=0.5),
        0.125,
        2.0,
        lambda t: log(mp.npdf(0.125, -t * 1e8, 1e4) / (mp.ncdf(-t * 1e4) - mp.ncdf(-t * 1e4 - mp.mpf(0.5) / 10**4))),
    ),
    "gamma above a floor": cut_gamma(1.0, None),
    "gamma below a ceiling": cut_gamma(None, 4.0),
    "gamma in a window": cut_gamma(1.0, 4.0),
    "far right-censored": (
        lambda r: dist.RightCensoredDistribution(dist.Exponential(r), True),
        50.0,
        2.0,
        lambda r: -50 * r,
    ),
    "far interval": (
        lambda r: dist.IntervalCensoredDistribution(dist.Exponential(r), False, False),
        [50.0, 51.0],
        2.0,
        lambda r: log(mp.exp(-50 * r) - mp.exp(-51 * r)),
    ),
    "far left-censored count": (
        lambda r: dist.LeftCensoredDistribution(dist.Poisson(r), True),
        1.0,
        900.0,
        lambda r: log(1 + r) - r,
    ),
}


def agree(found, right):
    return np.allclose(found, right, rtol=1e-9, atol=1e-12 * np.abs(right).max())


@pytest.mark.filterwarnings("ignore:Out-of-support")
@pytest.mark.parametrize("name", FAULTS)
def test_a_stand_in_is_right_where_numpyro_is_wrong(name):
    distribution, y, at, exact = FAULTS[name]
    right = exactly(exact, at)
    ours = with_derivatives(lambda t: log_density(swapped(distribution(t)), jnp.asarray(y)), at)
    assert agree(ours, right), (ours, right)
    try:
        theirs = with_derivatives(lambda t: distribution(t).log_prob(jnp.asarray(y)), at)
    except (TypeError, ValueError, NotImplementedError):
        return
    assert not agree(theirs, right)


def test_every_stand_in_has_its_reason():
    """The discrete uniform's is its sampler, below."""
    shown = {type(swapped(distribution(at))) for distribution, _, at, _ in FAULTS.values()}
    others = shifted_lognormal(0.0), dist.DiscreteUniform()
    assert shown | {type(swapped(other)) for other in others} == set(SWAPS.values())


def draws(distribution):
    with jax.enable_x64(True):
        return np.asarray(jax.jit(lambda key: swapped(distribution()).sample(key, (4000,)))(jax.random.key(0)))


# NumPyro's own samplers raise an error, lose their digits or never end on these.
HARD_DRAWS = {
    "rare hurdle": (lambda: dist.HurdlePoisson(0.0, 1e-15), stats.randint(1, 2)),
    "long hurdle": (lambda: dist.HurdleNegativeBinomial2(0.0, 50.0, 0.01), cut(nbinom(50.0, 0.01), 0, np.inf)),
    "rare hurdle of a binomial": (
        lambda: dist.HurdleDistribution(dist.Binomial(40.0, 1e-3), gate=0.0),
        cut(stats.binom(40, 1e-3), 0, np.inf),
    ),
    "far normal": (lambda: dist.TruncatedNormal(-50.0, 1.0, low=0.0), stats.truncnorm(50, np.inf, -50)),
    "far student": (lambda: dist.TruncatedDistribution(dist.StudentT(3.0), high=-5.0), cut(stats.t(3), -np.inf, -5)),
}


@pytest.mark.parametrize("name", HARD_DRAWS)
def test_a_sampler_ends_with_the_right_distribution(name):
    distribution, right = HARD_DRAWS[name]
    check_draws(draws(distribution), peer(right))


def test_whole_numbers_may_arrive_as_floats():
    low, high = np.array([2.0, 2.0]), np.array([5.0, 5.0])
    check_draws(draws(lambda: dist.DiscreteUniform(low, high)), peer(stats.randint(2, 6)))


def test_a_stand_in_masks_inside_a_users_own_wrapper():
    with jax.enable_x64(True):
        parts = dist.Gamma(2.0), dist.Poisson(2.0), dist.TruncatedNormal(low=0.0), dist.Binomial(3, 0.5)
        rows = jax.jit(lambda y: [swapped(part).log_prob(y) for part in parts])(-0.5)
    assert np.array_equal(rows, [-np.inf] * 4)
