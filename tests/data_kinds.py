"""One small, true data set of each kind that ``fit`` takes, for tests that must hold on all of them."""

import functools

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy import signal

import likelab as lk

N = 24
X = np.linspace(0.5, 6, N)
NOISE = np.random.default_rng(5).normal(size=(2, N))
LINE = 1 + 2 * X + NOISE[0]
DOSE = np.tile(np.geomspace(0.01, 100, N // 2), 2)
DOSES = pd.DataFrame({"dose": DOSE, "drug": np.repeat(["old", "new"], N // 2)})
DOSES["effect"] = 10 * DOSE / (DOSE + np.repeat([3, 0.4], N // 2)) + 0.5 * NOISE[0]
COVARIANCE = 0.6 ** np.abs(np.subtract.outer(np.arange(N), np.arange(N)))
OMEGA = np.geomspace(0.03, 30, N)
WAITS = np.random.default_rng(5).exponential(2.0, N)
TRUNCATED = {"y": WAITS + X / 4, "truncated": (X / 4, None)}

line = lk.Polynomial(1)
exponential = lk.Model(lambda x, rate: dist.Exponential(rate), {"rate": 1.0}, bounds={"rate": (0, None)})
saturation = lk.Curve(lambda x, top, ec50: top * x / (x + ec50), {"top": 8, "ec50": 1})
scaled = lk.Curve(lambda x, gain, b: gain * (1 + b * x), {"gain": 1, "b": 1})

BUILDERS = {
    "by": lambda: lk.fit(saturation.by("drug", "ec50"), data=DOSES, x="dose", y="effect"),
    "joint": lambda: lk.fit(
        {"run": scaled.on(x=X, y=LINE), "waits": exponential.on(y=WAITS), "lab": lk.measured(gain=(1.1, 0.2))}
    ),
    "ycov": lambda: lk.fit(line, x=X, y=1 + 2 * X + np.linalg.cholesky(COVARIANCE) @ NOISE[0], ycov=COVARIANCE),
    "AR1": lambda: lk.fit(
        lk.Model(lambda x, b, sigma, rho: lk.AR1(b * x, sigma, rho), {"b": 1, "sigma": 1, "rho": 0.2}),
        x=X,
        y=2 * X + signal.lfilter([1], [1, -0.6], NOISE[0]),
    ),
    "xerr": lambda: lk.fit(line, x=X + 0.2 * NOISE[1], y=LINE, xerr=0.2, yerr=1.0),
    "between": lambda: lk.fit(line, x=X, between=(2 * np.floor(LINE / 2), 2 * np.floor(LINE / 2) + 2)),
    "truncated": lambda: lk.fit(exponential, **TRUNCATED),
    "counts": lambda: lk.fit(
        lk.Model(lambda x, rate: dist.Poisson(rate), {"rate": 1.0}), y=np.arange(5), counts=[109, 65, 22, 3, 1]
    ),
    "responses": lambda: lk.fit(
        lk.Curve(lambda x, a, k: [a * jnp.exp(-k * x), a - a * jnp.exp(-k * x)], {"a": 4, "k": 1}),
        x=X,
        y={"parent": 5 * np.exp(-X / 2) + 0.1 * NOISE[0], "product": 5 - 5 * np.exp(-X / 2) + 0.3 * NOISE[1]},
    ),
    "complex": lambda: lk.fit(
        lk.Curve(lambda x, r, tau: r / (1 + 1j * x * tau), {"r": 8, "tau": 2}),
        x=OMEGA,
        y=10 / (1 + 1j * OMEGA) + 0.2 * (NOISE[0] + 1j * NOISE[1]),
    ),
    "cluster": lambda: lk.fit(line, x=X, y=LINE + NOISE[1, np.arange(N) % 8], cluster=np.arange(N) % 8),
}


@functools.cache
def fit_of(kind):
    return BUILDERS[kind]()
