"""Model functions and a design that the solver's tests share, so that each is compiled once."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import likelab as lk

N = 50
X = np.linspace(0, 5, N)
NOISE = np.random.default_rng(0).normal(size=N)
RISING = 3 + 5 * X + 0.4 * NOISE
DECAYING = 5 * np.exp(-0.8 * X) + 1 + 0.1 * NOISE


def line(x, a, b):
    return a + b * x


def decay(x, a, k, c):
    return a * jnp.exp(-k * x) + c


def peak(x, a, m, w, c):
    return a * jnp.exp(-0.5 * ((x - m) / w) ** 2) + c


def logistic(x, a, b):
    return dist.Bernoulli(logits=a + b * x)


def normal_line(x, a, b, s):
    return dist.Normal(a + b * x, s)


def gamma(x, shape, rate):
    return dist.Gamma(shape, rate)


def failed(status, names, model, **data):
    """The fit, checked to warn with this status and to name just these parameters."""
    with pytest.warns(lk.FitWarning, match=status):
        fit = lk.fit(model, **data)
    assert fit.status == status
    assert [name for name in fit.estimate.index if f"'{name}'" in fit.message] == names
    assert fit.stderr[names].isna().all()
    assert not (fit.stderr == 0).any()
    return fit
