"""Point masses, limits and trials through the public calls, and a sample of the sweep in benchmarks/."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import likelab as lk
from benchmarks import distribution_cases, distributions
from benchmarks.distribution_cases import shares


@pytest.mark.parametrize(
    "job",
    [
        ("HurdleLogNormal", "censored", "density"),
        ("ZeroInflatedPoisson", "transform", "density"),
        ("LeftTruncatedDistribution", "mixture", "density"),
        ("Kumaraswamy", "truncated", "density"),
        ("BetaBinomial", "plain", "simulate"),
        ("HurdleLogNormal", "truncated", "simulate"),
    ],
    ids=" ".join,
)
def test_a_sample_of_the_sweep(job):
    assert distributions.run(*job)[:2] == ("passed", "")


def test_the_sweep_names_every_distribution():
    kinds = {
        name for name, kind in vars(dist).items() if isinstance(kind, type) and issubclass(kind, dist.Distribution)
    }
    assert kinds <= distribution_cases.FAMILIES.keys() | distribution_cases.OTHERS


def test_a_weight_stops_at_zero():
    def mixture(x, weight):
        return dist.MixtureSameFamily(shares(weight), dist.Normal(jnp.array([3.0, 0.0]), 1.0))

    with pytest.warns(lk.FitWarning, match="weight"):
        fit = lk.fit(lk.Model(mixture, {"weight": 0.1}), y=np.random.default_rng(0).normal(size=60).clip(max=1.4))
    assert fit.status == "boundary" and 0 <= fit.estimate["weight"] < 1e-8


def test_an_interval_from_zero_holds_a_hurdles_zeros():
    low, high = np.repeat([[0.0, 0.5], [0.5, 4.0], [4.0, np.inf]], [40, 45, 15], axis=0).T
    model = lk.Model(lambda x, zeros: dist.HurdleLogNormal(zeros, 1.0, 1.0), {"zeros": 0.3})
    small = stats.norm.cdf(np.log(0.5) - 1)
    assert lk.fit(model, between=(low, high)).estimate["zeros"] == pytest.approx((0.4 - small) / (1 - small))


def test_numpyros_own_intervals():
    """Below 2, above 1, between 1 and 3, outside that, and exactly 2."""
    y, x = [[0, 2], [1, 9], [1, 3], [1, 3], [2, 2]], {"left": [1, 0, 0, 1, 0], "right": [0, 1, 0, 1, 0]}
    model = lk.Model(lambda x, r: dist.IntervalCensoredDistribution(dist.Exponential(r), *x.values()), {"r": 1.0})
    fit = lk.fit(model, x=x, y=y)
    waits = stats.expon(0, 1 / fit.estimate["r"])
    middle = waits.cdf(3) - waits.cdf(1)
    assert fit.loglik == pytest.approx(np.log([waits.cdf(2), waits.sf(1), middle, 1 - middle, waits.pdf(2)]).sum())


def test_a_band_uses_the_parameters_that_are_possible_at_its_own_row():
    x, y = np.arange(10.0), np.array([31, 25, 27, 21, 22, 15, 16, 14, 8, 8])
    fit = lk.fit(lk.Model(lambda x, a, b: dist.Poisson(a + b * x), {"a": 20, "b": -1}), x=x, y=y)
    band = lk.predict(fit, [5.0, 11.0, 40.0])[["obs_lower", "obs_upper"]].to_numpy()
    usual = stats.poisson(fit.estimate["a"] + 5 * fit.estimate["b"]).interval(0.95)
    np.testing.assert_allclose(band[0], usual, atol=1)
    assert band[1, 0] == 0 and 5 < band[1, 1] < 15 and np.isnan(band[2]).all()


def test_a_negative_scale_draws_nothing():
    model = lk.Model(lambda x, a, b: dist.Normal(0.0, a + b * x), {"a": 1.0, "b": 0.0})
    with pytest.raises(lk.ModelError, match="not finite"):
        lk.simulate(model, truth={"a": 1.0, "b": -1.0}, x=[0.0, 0.5, 2.0])
