"""Interval ends on likelihoods with several maxima, and the root search and the constraint beneath them."""

import dataclasses
import warnings

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import optimize, special, stats

import likelab as lk
from likelab.inference.confidence import methods
from likelab.inference.confidence.root_search import crossings
from likelab.inference.optimise.constraints import optimum_under
from likelab.inference.optimise.newton import maximise
from likelab.inference.optimise.status import regular_solution
from likelab.inference.results import Fit

HALF_CHI2 = stats.chi2.ppf(0.95, 1) / 2


def test_the_root_search_finds_roots_edges_and_open_ends():
    rng = np.random.default_rng(0)
    root, power = 10 ** rng.uniform(-3, 6, 200), rng.uniform(0.3, 3, 200)
    found = crossings(lambda live, at: (at / root[live]) ** power[live] - 1, np.ones(200), (0.0, -1.0))
    np.testing.assert_allclose(found.distance, root, rtol=1e-6)
    past = np.array([np.inf, np.nan, -np.inf, -1.0])
    found = crossings(lambda live, at: np.where(at < 2.5, -1.0, past[live]), np.ones(4), (0.0, -1.0))
    np.testing.assert_allclose(found.distance, [2.5, 2.5, np.inf, np.inf], rtol=1e-6)
    np.testing.assert_array_equal(found.beyond, [np.inf, np.nan, 0, 0])


def test_a_mixtures_weight_keeps_its_labelling():
    def mixture(x, p, first, second, s):
        return dist.MixtureSameFamily(
            dist.Categorical(jnp.stack([p, 1 - p])), dist.Normal(jnp.stack([first, second]), s)
        )

    y = np.random.default_rng(0).normal(np.repeat([0, 6], [66, 54]))
    fit = lk.fit(lk.Model(mixture, {"p": 0.5, "first": 1, "second": 5, "s": 1}), y=y)
    # The other ends start from a model whose own start has the labels the other way round.
    swapped = lk.fit(lk.Model(mixture, {"p": 0.5, "first": 5, "second": 1, "s": 1}), y=y)
    table = lk.intervals(Fit(dataclasses.replace(fit.fitted, problem=swapped.problem)), method="profile")

    def fall(p):
        def cost(free):
            return -special.logsumexp(stats.norm.logpdf(y[:, None], free[:2], free[2]), b=[p, 1 - p], axis=1).sum()

        return fit.loglik + optimize.minimize(cost, [0, 6, 1]).fun

    np.testing.assert_allclose([fall(table.lower["p"]), fall(table.upper["p"])], HALF_CHI2, atol=1e-4)


def test_an_interval_takes_in_a_higher_maximum_beyond_a_valley():
    x = np.linspace(0, 10, 41)
    y = np.exp(-((x - 2) ** 2)) + 1.3 * np.exp(-((x - 8) ** 2))
    model = lk.Curve(lambda x, height, place: height * jnp.exp(-((x - place) ** 2)), {"height": 1, "place": 7.5})
    best = lk.fit(model, x=x, y=y, yerr=0.2).fitted
    lower = regular_solution(best.problem, maximise(best.objective, np.array([[1.0, 2.0]])))
    with pytest.warns(lk.FitWarning, match="only a local maximum"):
        table = lk.intervals(Fit(dataclasses.replace(best, solution=lower)), method="profile")
    assert table.lower["place"] < 2 and table.upper["place"] > 8


def test_a_study_counts_a_weak_ratio_as_its_intervals_do():
    model, x = lk.Polynomial(1).derive(root=lambda w0, w1: -w0 / w1), np.arange(8.0)
    truth, count = {"w0": -0.3, "w1": 0.1, "sigma": 0.5}, 40
    counted = lk.study(model, truth=truth, x=x, replicates=count, intervals="auto", level=0.6).to_frame()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lk.FitWarning)
        tables = [
            lk.intervals(lk.fit(model, x=x, y=y), level=0.6) for y in lk.simulate(model, truth=truth, x=x, size=count)
        ]
    assert any(np.isinf(table.upper["root"]) for table in tables)
    looped = [table.lower["root"] <= 3 <= table.upper["root"] for table in tables]
    assert list(counted.query("name == 'root'").covered_auto) == looped


def test_several_constraints_at_once_against_scipy():
    x, y = np.linspace(0, 4, 12), np.random.default_rng(0).normal(3 * np.exp(-np.linspace(0, 4, 12)) + 1, 0.1)
    model = lk.Curve(lambda x, a, k, c, d: a * jnp.exp(-k * x) + c + d * x, {"a": 3, "k": 1, "c": 1, "d": 0})
    fitted = lk.fit(model.derive(top=lambda a, c: a + c, slope=lambda a, k: a * k), x=x, y=y, yerr=0.1).fitted
    targets, z = methods.each_target(fitted, np.array([3, 4, 5]), 1), fitted.solution.z
    found = optimum_under(fitted.objective, targets, np.array([[0.02, 4.1, 3.3]]), [z], fitted.parameter_errors())
    best = optimize.minimize_scalar(
        lambda a: -stats.norm.logpdf(y, a * np.exp(-3.3 / a * x) + 4.1 - a + 0.02 * x, 0.1).sum(), (2.5, 3.5)
    )
    assert found.converged[0]
    np.testing.assert_allclose([found.z[0, 0], found.value[0]], [best.x, -best.fun], rtol=1e-6)
