"""Each distribution, whole and censored, fitted through ``lk.fit`` and judged by SciPy's own densities."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

import likelab as lk

N = 120


class Mixture:
    """Two normal components, with the methods of a SciPy distribution that these tests use."""

    def __init__(self, w, m1, m2, s):
        self.w, self.parts = w, (stats.norm(m1, s), stats.norm(m2, s))

    def __getattr__(self, method):
        return lambda y: special.logsumexp([getattr(p, method)(y) for p in self.parts], 0, [[self.w], [1 - self.w]])

    def rvs(self, n, random_state):
        first, second = (part.rvs(n, random_state=random_state) for part in self.parts)
        return np.where(random_state.random(n) < self.w, first, second)


def mixture(x, w, m1, m2, s):
    return dist.MixtureSameFamily(dist.Categorical(jnp.array([w, 1 - w])), dist.Normal(jnp.array([m1, m2]), s))


def general_mixture(x, w, m1, m2, s):
    return dist.MixtureGeneral(dist.Categorical(jnp.array([w, 1 - w])), [dist.Normal(m1, s), dist.Normal(m2, s)])


# Our function, SciPy's, the truth and the start.
LAWS = {
    "normal": (lambda x, m, s: dist.Normal(m, s), stats.norm, (3, 2), {"m": 0, "s": 1}),
    "student": (lambda x, df, m, s: dist.StudentT(df, m, s), stats.t, (1.2, 1, 2), {"df": 10, "m": 0, "s": 1}),
    "poisson": (lambda x, r: dist.Poisson(r), stats.poisson, (7,), {"r": 1}),
    "bernoulli": (lambda x, t: dist.Bernoulli(logits=t), lambda t: stats.bernoulli(special.expit(t)), (1,), {"t": 0}),
    "binomial": (lambda x, p: dist.Binomial(20, p), lambda p: stats.binom(20, p), (0.3,), {"p": 0.5}),
    "binomial logits": (
        lambda x, t: dist.Binomial(20, logits=t),
        lambda t: stats.binom(20, special.expit(t)),
        (-1,),
        {"t": 0},
    ),
    "negative binomial": (
        lambda x, m, k: dist.NegativeBinomial2(m, k),
        lambda m, k: stats.nbinom(k, k / (k + m)),
        (12, 3),
        {"m": 1, "k": 1},
    ),
    "gamma": (lambda x, a, r: dist.Gamma(a, r), lambda a, r: stats.gamma(a, 0, 1 / r), (0.7, 0.1), {"a": 1, "r": 1}),
    "weibull": (lambda x, s, k: dist.Weibull(s, k), lambda s, k: stats.weibull_min(k, 0, s), (90, 2), {"s": 1, "k": 1}),
    "lognormal": (
        lambda x, m, s: dist.LogNormal(m, s),
        lambda m, s: stats.lognorm(s, 0, np.exp(m)),
        (3, 0.5),
        {"m": 0, "s": 1},
    ),
    "beta": (lambda x, a, b: dist.Beta(a, b), stats.beta, (0.8, 4), {"a": 1, "b": 1}),
    "gev": (
        lambda x, m, s, xi: lk.GEV(m, s, xi),
        lambda m, s, xi: stats.genextreme(-xi, m, s),
        (10, 2, 0.1),
        {"m": 8, "s": 1, "xi": 0},
    ),
    "mixture": (mixture, Mixture, (0.4, 0, 4, 1), {"w": 0.5, "m1": -1, "m2": 3, "s": 2}),
    "general mixture": (general_mixture, Mixture, (0.4, 0, 4, 1), {"w": 0.5, "m1": -1, "m2": 3, "s": 2}),
}


def scipy_loglik(law, y, side):
    discrete = isinstance(getattr(law, "dist", None), stats.rv_discrete)
    rows = [law.logcdf(y - discrete), law.logpmf(y) if discrete else law.logpdf(y), law.logsf(y)]
    return np.choose(side + 1, rows).sum()


def assert_is_scipys_maximum(fit, peer, y, side):
    assert fit.status == "ok"
    estimate, stderr = fit.estimate.to_numpy(), fit.stderr.to_numpy()

    def loglik(move):
        return scipy_loglik(peer(*(estimate + move * stderr)), y, side)

    origin = np.zeros(len(estimate))
    assert fit.loglik == pytest.approx(loglik(origin), abs=1e-9)
    assert np.abs(approx_fprime(origin, loglik, 1e-4, centered=True)).max() < 1e-6
    fine, coarse = (approx_hess3(origin, loglik, step) for step in (2e-3, 4e-3))
    variances = np.diag(np.linalg.inv((coarse - 4 * fine) / 3))
    np.testing.assert_allclose(variances, 1, rtol=2e-5)


# A censored fit also has observed rows, so it checks the density too.
WHOLE = ("bernoulli", "binomial logits", "negative binomial", "student", "mixture")
CENSORED = [name for name in LAWS if name not in ("bernoulli", "binomial logits", "negative binomial", "mixture")]


@pytest.mark.parametrize("name", WHOLE)
def test_a_fit_is_the_maximum_of_scipys_likelihood(name):
    function, peer, truth, start = LAWS[name]
    y = peer(*truth).rvs(N, random_state=np.random.default_rng(1))
    assert_is_scipys_maximum(lk.fit(lk.Model(function, start), y=y), peer, y, np.zeros(N, int))


@pytest.mark.parametrize("name", CENSORED)
def test_censoring_on_both_sides(name):
    function, peer, truth, start = LAWS[name]
    y = peer(*truth).rvs(N, random_state=np.random.default_rng(1))
    low, high = np.quantile(y, [0.1, 0.85], method="lower")
    side = (y > high) * 1 - (y < low)
    y = np.clip(y, low, high)
    assert_is_scipys_maximum(lk.fit(lk.Model(function, start), y=y, censored=side), peer, y, side)
