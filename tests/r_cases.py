"""The data sets in tests/reference as likelab fits, each beside the answers that R gave."""

import functools
import json
import warnings
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd

import likelab as lk

FOLDER = Path(__file__).parent / "reference"
POSITIVE = (0, None)


def data(name):
    return pd.read_csv(FOLDER / f"{name}.csv")


def answers(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def numbers(by_name):
    """R's values in the order of its parameters. Infinity is stored as text."""
    return np.array(list(by_name.values()), dtype=float)


def _glm(family, slopes):
    return lk.Model(lambda x, b0, b: family(b0 + x @ b), {"b0": 0.0, "b": np.zeros(slopes)})


def _logistic(logits):
    return dist.Bernoulli(logits=logits)


def _poisson(log_rate):
    return dist.Poisson(jnp.exp(log_rate))


def _weibull(x, b0, b_age, b_rx2, sigma):
    return dist.Weibull(jnp.exp(b0 + b_age * x["age"] + b_rx2 * x["rx2"]), 1 / sigma)


def arguments(name):
    """The model, and the keywords for lk.fit."""
    table = data(name)
    if name == "aircondit_gamma":
        bounds = {"shape": POSITIVE, "rate": POSITIVE}
        model = lk.Model(lambda x, shape, rate: dist.Gamma(shape, rate), {"shape": 1, "rate": 0.01}, bounds=bounds)
        return model, {"y": table.hours}
    if name == "bod":
        bounds = {"A": POSITIVE, "k": POSITIVE}
        model = lk.Curve(lambda x, A, k: A * (1 - jnp.exp(-k * x)), {"A": 20, "k": 0.5}, bounds=bounds)
        return model, {"x": table.Time, "y": table.demand}
    if name == "cars":
        return lk.Polynomial(2), {"x": table.speed, "y": table.dist}
    if name == "ovarian_weibull":
        model = lk.Model(_weibull, {"b0": 7, "b_age": 0, "b_rx2": 0, "sigma": 1}, bounds={"sigma": POSITIVE})
        return model, {"x": table[["age", "rx2"]], "y": table.futime, "censored": 1 - table.fustat}
    if name == "portpirie_gev":
        model = lk.Model(lambda x, mu, sigma, xi: lk.GEV(mu, sigma, xi), {"mu": 4, "sigma": 0.3, "xi": 0})
        return model.derive(level=lambda mu, sigma, xi: lk.GEV(mu, sigma, xi).icdf(0.99)), {"y": table.sea_level}
    if name == "puromycin":
        return lk.Curve(lambda x, Vm, K: Vm * x / (K + x), {"Vm": 200, "K": 0.1}), {"x": table.conc, "y": table.rate}
    family, response = {"dobson": (_poisson, "counts"), "endometrial": (_logistic, "HG"), "mtcars": (_logistic, "am")}[
        name
    ]
    x = table.drop(columns=response).to_numpy()
    return _glm(family, x.shape[1]), {"x": x, "y": table[response]}


@functools.cache
def fitted(name, method="auto"):
    model, keywords = arguments(name)
    with warnings.catch_warnings():
        if (name, method) == ("endometrial", "auto"):
            warnings.filterwarnings("ignore", "The fit is unbounded")
        return lk.fit(model, method=method, **keywords)
