"""Findings fire on clear violations, and rarely on data from the true model."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import signal, stats

import likelab as lk

X = np.linspace(0, 1, 100)
POISSON = lk.Model(lambda x, a, b: dist.Poisson(jnp.exp(a + b * x)), {"a": 0.0, "b": 0.0})


def examined(model, routes=("autodiff",), **data):
    return lk.compare(lk.fit(model, **data), routes=routes)


def kinds(findings):
    return {finding.kind for finding in findings}


@pytest.mark.parametrize("n", [8, 100])
def test_false_alarms_are_rare(n):
    count, x = 150, np.linspace(0, 1, n)
    data = lk.simulate(lk.Polynomial(1), truth={"w0": 1, "w1": 2, "sigma": 0.3}, x=x, size=count)
    reports = (
        lk.compare(lk.fit(lk.Polynomial(1), x=x, y=y), routes=["autodiff"], seed=k + 1) for k, y in enumerate(data)
    )
    assert sum(bool(report.doubts) for report in reports) <= stats.binom.ppf(0.99, count, 0.03)


@pytest.mark.parametrize(
    ("kind", "noise"),
    [
        ("curvature", lambda rng: 8 * (X - 0.5) ** 2 + 0.5 * rng.normal(size=100)),
        ("uneven noise", lambda rng: (0.1 + X) * rng.normal(size=100)),
        ("heavy tails", lambda rng: rng.standard_t(2, size=100)),
        ("skewed noise", lambda rng: rng.exponential(size=100)),
        ("serial correlation", lambda rng: signal.lfilter([1], [1, -0.7], rng.normal(size=100))),
        ("sandwich", lambda rng: (0.05 + 8 * np.abs(X - 0.5) ** 3) * rng.normal(size=100)),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_each_diagnostic_fires_on_a_clear_violation(kind, noise, seed):
    report = examined(lk.Polynomial(1), x=X, y=1 + 2 * X + noise(np.random.default_rng(seed)))
    assert kind in kinds(report.doubts)
    assert report.passed and "IN DOUBT" in report.verdict[1]


def test_uneven_noise_points_to_the_interval_that_holds():
    fit = lk.fit(lk.Polynomial(1), x=X, y=X + (0.1 + X) * np.random.default_rng(0).normal(size=100))
    report = lk.compare(fit, routes=["analytic", "hessian"])
    assert 'method="sandwich"' in report.verdict[1]
    assert report.best.iloc[:2].equals(lk.intervals(fit, method="sandwich").iloc[:2])
    assert list(report.best["method"].iloc[2:]) == ["none"] * 2 and report.best.iloc[2:, 1:3].isna().all(axis=None)


@pytest.mark.parametrize("stated", [0.5, 2.0])
def test_wrong_stated_errors_are_a_misfit(stated):
    y = np.random.default_rng(0).normal(size=100)
    (finding,) = [f for f in examined(lk.Polynomial(1), x=X, y=y, yerr=stated).doubts if f.kind == "misfit"]
    chi2 = np.polyfit(X, y, 1, full=True)[1][0] / stated**2
    assert f"Chi-square is {chi2:.4g} on 98 degrees of freedom" in finding


def test_overdispersed_counts_are_a_misfit_and_true_ones_are_not():
    rng, mean = np.random.default_rng(0), np.exp(2 + X)
    assert "misfit" in kinds(examined(POISSON, ["hessian"], x=X, y=rng.poisson(mean * rng.gamma(4, 0.25, 100))).doubts)
    assert "no alarm" in examined(POISSON, ["hessian"], x=X, y=rng.poisson(mean)).verdict[1]


def test_sorting_a_sample_is_not_serial_correlation():
    assert not examined(lk.Gaussian(), y=np.sort(np.random.default_rng(0).normal(size=100))).doubts


def test_a_prior_that_moves_the_answer_is_found_and_a_wide_one_is_not():
    fit = lk.fit(lk.Polynomial(1), data=lk.datasets.olympics(), x="year", y="seconds")
    tight, wide = (
        lk.compare(fit, routes=["analytic", "posterior"], priors={"w1": dist.Normal(0, s)}) for s in (1e-3, 1)
    )
    assert "prior" in kinds(tight.findings) and "prior" not in kinds(wide.findings)
    assert tight.passed


def test_a_small_sample_rate_is_found_biased_and_skewed():
    model = lk.Model(lambda x, rate: dist.Exponential(rate), {"rate": 1.0}, bounds={"rate": (0, None)})
    report = examined(model, ["profile", "simulation"], y=[0.3, 1.9, 0.8, 0.1, 2.7, 1.2])
    assert {"bias", "skew", "coverage"} <= kinds(report.findings)
    rate = report.fit.estimate["rate"]
    # E[1 / mean] is N / (N - 1) times the rate, and its standard deviation is N / (N - 1) / sqrt(N - 2) times.
    assert report.estimates.loc["rate", "simulation"] == pytest.approx(1.2 * rate, abs=4 * 0.6 * rate / np.sqrt(4000))


def test_a_higher_maximum_elsewhere_fails_a_check(monkeypatch):
    y = np.array([-3.1, -3.0, -2.9, 2.95, 3.0, 3.05])
    with monkeypatch.context() as patched:
        patched.setattr("likelab.inference.optimise.search.multistart", lambda *arguments: None)
        fit = lk.fit(lk.Model(lambda x, m: dist.Cauchy(m, 0.3), {"m": -3.0}), y=y)
    report = lk.compare(fit, routes=["autodiff"])
    gain = stats.cauchy.logpdf(y, np.linspace(2.9, 3.1, 2001)[:, None], 0.3).sum(axis=1).max() - fit.loglik
    assert f"only a local maximum: the log-likelihood is higher by {gain:.3g} at m=2.98" in report.findings[0]
    assert not report.passed and "no higher maximum" in report.verdict[0]
    assert lk.compare(lk.fit(fit.model, y=y), routes=["autodiff"]).passed
