"""Intervals cover as often as they claim, and a study counts the very intervals that a user would get."""

import warnings

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from r_cases import POSITIVE

import likelab as lk

DECAY = lk.Curve(lambda x, a, k, c: a * jnp.exp(-k * x) + c, {"a": 4, "k": 0.3, "c": 0.5})
TRUTH = {"a": 5, "k": 0.5, "c": 1, "sigma": 0.2}
X = np.linspace(0, 10, 10)
LOGISTIC = lk.Model(lambda x, a, b: dist.Bernoulli(logits=a + b * x), {"a": 0, "b": 0})


def test_the_default_interval_covers_where_walds_does_not():
    summary = lk.study(DECAY, truth=TRUTH, x=X, replicates=10_000).summary
    assert (np.abs(summary.coverage_auto - 0.95) < 0.005 + 3 * summary.coverage_auto_mcse).all()
    assert (summary.coverage_wald < 0.88).all()


def test_the_default_interval_covers_for_a_skewed_distribution():
    model = lk.Model(lambda x, loc, scale: dist.Gumbel(loc, scale), {"loc": 0, "scale": 1}, bounds={"scale": POSITIVE})
    summary = lk.study(model, truth={"loc": 1, "scale": 2}, n=10, replicates=5120, intervals="auto").summary
    assert (np.abs(summary.coverage_auto - 0.95) < 3.5 * summary.coverage_auto_mcse).all()


@pytest.mark.parametrize(
    ("model", "truth", "x", "method", "statuses"),
    [
        (DECAY, TRUTH, X, "auto", {"ok"}),
        (LOGISTIC, {"a": 0.3, "b": 2.0}, np.linspace(-2, 2, 8), "profile", {"ok", "unbounded"}),
    ],
)
def test_a_study_agrees_with_the_intervals_of_its_own_replicates(model, truth, x, method, statuses):
    """At a low level about half of the intervals miss, so each replicate tests the agreement."""
    count, level = 24, 0.6
    study = lk.study(model, truth=truth, x=x, replicates=count, intervals=method, level=level)
    assert set(study.status) == statuses
    counted = study.to_frame().pivot(index="replicate", columns="name", values=f"covered_{method}")
    for replicate, y in enumerate(lk.simulate(model, truth=truth, x=x, size=count)):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The fit is unbounded")
            table = lk.intervals(lk.fit(model, x=x, y=y), level=level, method=method)
        for name, value in truth.items():
            assert counted[name][replicate] == (table.lower[name] <= value <= table.upper[name]), (replicate, name)
