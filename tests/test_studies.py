"""Studies against exact sampling theory, in one process and on executors."""

import functools
import multiprocessing
import os
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import likelab as lk

X = np.linspace(0, 1, 30)
LINE = {"w0": 1.0, "w1": 2.0, "sigma": 0.5}


def assert_within_error(row, column, expected):
    assert row[column] == pytest.approx(expected, abs=4 * row[f"{column}_mcse"])


def test_a_sweep_matches_the_gaussians_sampling_theory():
    summary = lk.study(lk.Gaussian(), truth={"mu": 3, "sigma": 2}, n=[2, 5, 20], replicates=20_000).summary
    for n in (2, 5, 20):
        mu, variance = summary.loc[n, "mu"], summary.loc[n, "sigma2"]
        assert_within_error(mu, "bias", 0)
        assert_within_error(mu, "sd", 2 / np.sqrt(n))
        assert_within_error(mu, "coverage_wald", 2 * stats.t.cdf(stats.norm.ppf(0.975) * np.sqrt(1 - 1 / n), n - 1) - 1)
        assert_within_error(mu, "mean_stderr", 2 * stats.chi(n - 1).mean() / np.sqrt(n * (n - 1)))
        assert_within_error(variance, "bias", -4 / n)
        assert_within_error(variance, "rmse", 4 * np.sqrt(2 * n - 1) / n)
        assert_within_error(variance, "coverage_auto", 0.95)


def test_monte_carlo_errors_match_the_spread_between_seeds():
    summaries = (
        lk.study(lk.Gaussian(), truth={"mu": 0, "sigma": 1}, n=5, replicates=400, seed=k).summary for k in range(150)
    )
    rows = pd.DataFrame([summary.loc["sigma2"] for summary in summaries])
    for column in ("mean", "sd", "rmse", "mean_stderr", "coverage_wald"):
        assert rows[column].std() == pytest.approx(rows[f"{column}_mcse"].mean(), rel=4 / np.sqrt(2 * 150))


def test_a_study_fits_the_data_that_simulate_draws():
    result = lk.study(lk.Polynomial(1), truth=LINE, x=X, replicates=7000, seed=3)
    y = lk.simulate(lk.Polynomial(1), truth=LINE, x=X, size=7000, seed=3)
    np.testing.assert_allclose(
        result.estimates[["w0", "w1"]].T, np.polynomial.polynomial.polyfit(X, y.T, 1), atol=1e-12
    )
    assert result.summary.loc["w1", "sd"] == pytest.approx(result.estimates["w1"].std(), rel=1e-10)
    assert stats.kstest(((y - 1 - 2 * X) / 0.5).ravel(), "norm").pvalue > 1e-3


def test_with_uneven_noise_the_exact_interval_fails_and_the_sandwich_holds():
    def generate(rng, x):
        return 1 + 2 * x + (0.05 + 8 * np.abs(x - 0.5) ** 3) * rng.normal(size=len(x))

    x = np.linspace(0, 1, 100)
    result = lk.study(
        lk.Polynomial(1),
        truth={"w0": 1, "w1": 2},
        x=x,
        generate=generate,
        intervals=["exact", "sandwich"],
        replicates=4000,
    )
    slope = result.summary.loc["w1"]
    assert slope["coverage_exact"] < 0.85
    assert_within_error(slope, "coverage_sandwich", 0.95)
    assert np.isnan(result.summary.loc["sigma", "coverage_exact"])


def test_with_t_noise_the_interval_for_sigma_fails():
    def generate(rng, x):
        return 1 + 2 * x + 0.5 * rng.standard_t(4, size=len(x)) / np.sqrt(2)

    summary = lk.study(lk.Polynomial(1), truth=LINE, x=X, generate=generate, replicates=4000).summary
    assert summary.loc["sigma", "coverage_auto"] < 0.85
    assert_within_error(summary.loc["w1"], "coverage_auto", 0.95)


def test_rivals_get_the_same_draws():
    rivals = {"mean": lambda x, y: {"mu": y.mean()}, "unbiased": lambda x, y: {"sigma2": y.var(ddof=1)}}
    result = lk.study(lk.Gaussian(), truth={"mu": 0, "sigma": 1}, n=4, replicates=3000, estimators=rivals)
    assert_within_error(result.summary.loc["unbiased", "sigma2"], "bias", 0)
    wide = result.to_frame().pivot(index="replicate", columns=["estimator", "name"], values="estimate")
    np.testing.assert_allclose(wide["mean", "mu"], wide["likelab", "mu"], atol=1e-14)
    np.testing.assert_allclose(wide["unbiased", "sigma2"], wide["likelab", "sigma2"] * 4 / 3, rtol=1e-12)


def test_failed_replicates_are_kept_and_count_as_misses():
    model = lk.Model(lambda x, a: dist.Bernoulli(logits=a), {"a": 0.0})
    result = lk.study(model, truth={"a": 1.0}, n=5, replicates=300, intervals=["wald"])
    y = lk.simulate(model, truth={"a": 1.0}, n=5, size=300)
    mixed = np.ptp(y, axis=1) > 0
    assert list(result.status) == list(np.where(mixed, "ok", "unbounded"))
    p = y[mixed].mean(axis=1)
    hits = np.abs(np.log(p / (1 - p)) - 1) <= stats.norm.ppf(0.975) / np.sqrt(5 * p * (1 - p))
    assert list(result.summary.loc["a", ["n_used", "coverage_wald"]]) == pytest.approx([mixed.sum(), hits.sum() / 300])


def test_memory_beyond_the_estimates_does_not_grow_with_the_replicates():
    def peak(replicates):
        tracemalloc.start()
        lk.study(lk.Polynomial(1), truth=LINE, x=np.linspace(0, 1, 200), replicates=replicates)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    # Both are large enough for the largest tasks. Keeping the data would take 1,600 bytes a replicate.
    assert peak(800_000) - peak(200_000) < 600_000 * 200


def test_an_interrupt_stops_a_long_study_at_once():
    calls = []

    def generate(rng, x):
        calls.append(1)
        if len(calls) == 5000:
            raise KeyboardInterrupt
        return rng.normal(size=5)

    with pytest.raises(KeyboardInterrupt):
        lk.study(lk.Gaussian(), truth={"mu": 0}, n=5, replicates=10_000_000, generate=generate)
    assert len(calls) < 200_000


def decay_study(**options):
    model = lk.Curve(lambda x, a, k: a * jnp.exp(-k * x), {"a": 1.0, "k": 1.0})
    return lk.study(
        model, truth={"a": 2, "k": 1.5, "sigma": 0.1}, x=X, replicates=30_000, intervals=["wald"], **options
    )


@functools.cache
def local_decay_study():
    return decay_study()


def test_threads_give_the_local_results():
    with ThreadPoolExecutor(3) as executor:
        assert decay_study(executor=executor).summary.equals(local_decay_study().summary)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_processes_give_the_local_results():
    local = local_decay_study()
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        assert decay_study(executor=executor).summary.equals(local.summary)


def test_dask_gives_the_local_results_when_a_worker_dies(tmp_path):
    from dask.distributed import Client, LocalCluster

    class Saboteur:
        """Passes work on, and makes the worker that takes the third task die in it, once."""

        def __init__(self, executor):
            self.executor, self.count = executor, 0

        def submit(self, function, *args):
            def task(*args, fatal=self.count == 2, marker=tmp_path / "died"):
                if fatal and not marker.exists():
                    marker.write_text(str(time.time()))
                    os._exit(1)
                return function(*args)

            self.count += 1
            return self.executor.submit(task, *args)

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options, local_directory=tmp_path) as cluster, Client(cluster) as client:
        remote = decay_study(executor=Saboteur(client.get_executor()))
    assert (tmp_path / "died").exists()
    assert remote.estimates.equals(local_decay_study().estimates) and remote.summary.equals(local_decay_study().summary)


@pytest.mark.parametrize("x", [None, np.ones])
def test_generate_learns_the_size_of_a_sweep_in_a_model_with_no_x(x):
    result = lk.study(
        lk.Gaussian(),
        truth={"mu": 1},
        x=x,
        n=[4, 25],
        generate=lambda rng, x: rng.exponential(size=len(x)),
        replicates=500,
    )
    mean = result.summary.xs("mu", level=1)
    assert (np.abs(mean["sd"] - [1 / 2, 1 / 5]) < 4 * mean["sd_mcse"]).all()


@pytest.mark.parametrize("bad", [{"generate": 3}, {"estimators": [np.mean]}, {"estimators": {"mean": 1}}])
def test_what_should_be_a_function_is_named(bad):
    with pytest.raises(lk.ModelError, match=next(iter(bad))):
        lk.study(lk.Gaussian(), truth={"mu": 0, "sigma": 1}, n=5, **bad)
