"""The posterior against posteriordb, conjugate answers and quadrature, and as ArviZ reads it."""

import json

import arviz
import arviz_stats
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from figure_tools import bare_axes, drawn
from scipy import stats
from shared_data import shared

import likelab as lk

FLAT = dist.ImproperUniform(dist.constraints.positive, (), ())
POSTERIORDB = {
    "earnings-earn_height": {"sigma": FLAT},
    "kidiq-kidscore_momiq": {"sigma": dist.HalfCauchy(2.5)},
    "kilpisjarvi_mod-kilpisjarvi": {
        "w0": dist.Normal(9.31290322580645, 100),
        "w1": dist.Normal(0, 1 / 30),
        "sigma": FLAT,
    },
    "mesquite-logmesquite_logvolume": {"sigma": FLAT},
    "sblri-blr": {f"w{k}": dist.Normal(0, 10) for k in range(1, 6)} | {"sigma": dist.HalfNormal(10)},
}


def draws_of(tree, name):
    return tree["posterior"][name].to_numpy().ravel()


def assert_moments(tree, name, mean, sd):
    assert draws_of(tree, name).mean() == pytest.approx(mean, abs=0.1 * sd)
    assert draws_of(tree, name).std() == pytest.approx(sd, rel=0.08)


@pytest.fixture(scope="module")
def line():
    return lk.fit(lk.Polynomial(1), data=lk.datasets.olympics(), x="year", y="seconds")


@pytest.mark.parametrize("name", POSTERIORDB)
def test_posteriordb(name):
    known, data = (
        json.loads(shared(f"posteriordb/{name}.json").read_text()),
        pd.read_csv(shared(f"posteriordb/{name}.csv")),
    )
    x = np.column_stack([data.eval(term) for term in known["terms"].values() if term != "1"])
    fit = lk.fit(lk.Linear(intercept="1" in known["terms"].values()), x=x, y=data.eval(known["response"]))
    tree = lk.posterior(fit, priors=POSTERIORDB[name])
    for ours, theirs in zip(fit.estimate.index, known["reference"].values(), strict=True):
        assert_moments(tree, ours, theirs["mean"], theirs["sd"])


def test_a_raw_degree_8_polynomial_samples_well():
    fit = lk.fit(lk.Polynomial(8), data=lk.datasets.olympics(), x="year", y="seconds")
    tree = lk.posterior(fit)
    assert arviz_stats.rhat(tree).to_dataset().to_dataarray().max() < 1.01
    assert arviz_stats.ess(tree).to_dataset().to_dataarray().min() >= 2000
    assert not tree["sample_stats"]["diverging"].any()
    assert_moments(tree, "w8", fit.estimate["w8"], fit.stderr["w8"] * stats.t(fit.dof).std())


def test_the_tree_has_what_arviz_expects(line):
    tree = lk.posterior(line)
    assert set(tree["posterior"].data_vars) == {"w0", "w1", "sigma", "sigma2"}
    assert json.loads(tree.attrs["priors"]) == {"w0": "flat", "w1": "flat", "sigma": "1 / sigma"}
    w0, w1, sigma = (draws_of(tree, name)[7] for name in ("w0", "w1", "sigma"))
    expected = stats.norm.logpdf(line.y, w0 + w1 * line.x, sigma)
    np.testing.assert_allclose(tree["log_likelihood"]["y"][0, 7], expected, atol=1e-10)
    readable = arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree
    assert float(arviz.summary(readable).loc["w0", "mean"]) == pytest.approx(line.estimate["w0"], abs=0.6)


def test_the_tree_serves_predictive_checks_and_prior_sensitivity(line):
    prior = dist.Normal(-0.01, 0.001)
    tree = lk.posterior(line, priors={"w1": prior})
    w0, w1, sigma = (draws_of(tree, name)[:, None] for name in ("w0", "w1", "sigma"))
    terms = {name: tree["log_prior"][name].to_numpy().reshape(-1, 1) for name in ("w0", "w1", "sigma")}
    np.testing.assert_allclose(terms["w1"], stats.norm.logpdf(w1, -0.01, 0.001), rtol=1e-6, atol=1e-5)
    np.testing.assert_allclose([terms["w0"], terms["sigma"]], [0 * w0, -np.log(sigma)])
    assert float(arviz_stats.psense(tree, var_names=["w1"])["w1"]) > 0.05
    drawn_y = tree["posterior_predictive"]["y"].to_numpy().reshape(-1, line.n)
    assert stats.kstest(((drawn_y - w0 - w1 * line.x) / sigma).ravel(), "norm").pvalue > 1e-3
    values, shares = drawn(lk.plot.predictive(tree, ax=bare_axes()), "data").get_data()
    assert shares == pytest.approx(stats.ecdf(line.y).cdf.evaluate(values))


def test_any_column_name_can_be_sampled():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(28, 2)), columns=["mg/L", "draw"])
    fit = lk.fit(lk.Linear(intercept=False), x=x, y=x["draw"] + np.sin(np.arange(28)))
    tree = lk.posterior(fit)
    assert_moments(tree, "mg\N{DIVISION SLASH}L", fit.estimate["mg/L"], fit.stderr["mg/L"] * stats.t(26).std())
    assert_moments(tree, "draw_", fit.estimate["draw"], fit.stderr["draw"] * stats.t(26).std())


def test_a_posterior_far_from_normal_is_sampled_again_until_it_is_healthy():
    y = np.random.default_rng(0).uniform(size=12)
    with pytest.warns(lk.FitWarning, match="boundary"):
        fit = lk.fit(lk.Model(lambda x, p: dist.Bernoulli(probs=p), {"p": 0.5}, bounds={"p": (0, 1)}), y=y > 2)
    tree = lk.posterior(fit, priors={"p": dist.Beta(0.3, 1.0)})
    assert_moments(tree, "p", stats.beta(0.3, 13).mean(), stats.beta(0.3, 13).std())


def test_a_model_that_needs_library_calls_is_sampled_too():
    group, y = np.arange(28) % 2, np.random.default_rng(0).normal(size=28)
    fit = lk.fit(lk.Curve(lambda x, means: means[x.astype(int)], {"means": [0.0, 0.0]}), x=group, y=y, yerr=1.0)
    draws = lk.posterior(fit)["posterior"]["means"].to_numpy()[..., 1]
    assert [draws.mean(), draws.std()] == pytest.approx([y[1::2].mean(), 14**-0.5], abs=0.08 * 14**-0.5)


def test_fifty_predictors_are_sampled_without_a_word_from_the_compiler(capfd):
    rng = np.random.default_rng(0)
    fit = lk.fit(lk.Linear(), x=rng.normal(size=(80, 50)), y=rng.normal(size=80))
    assert_moments(lk.posterior(fit), "w50", fit.estimate["w50"], fit.stderr["w50"] * stats.t(29).std())
    assert capfd.readouterr().err == ""


def test_a_study_scores_credible_intervals_and_a_rivals_own():
    """With known noise and a normal prior, the credible interval has a closed form, which the rival gives."""

    def conjugate(x, y):
        centre, sd = y.sum() / 4 / 8, 8**-0.5
        return {"mu": (centre, *stats.norm.interval(0.95, centre, sd))}

    options = {"truth": {"mu": 1.3}, "n": 16, "yerr": 2.0, "replicates": 60, "estimators": {"conjugate": conjugate}}
    study = lk.study(lk.Gaussian(), intervals=["posterior"], priors={"mu": dist.Normal(0, 0.5)}, **options)
    y = lk.simulate(lk.Gaussian(), truth={"mu": 1.3}, n=16, yerr=2.0, size=60)
    covered = np.mean(np.abs(y.sum(axis=1) / 32 - 1.3) < stats.norm.ppf(0.975) * 8**-0.5)
    assert 0.3 < covered < 0.8 and study.summary.loc[("conjugate", "mu"), "coverage"] == pytest.approx(covered)
    assert study.summary.loc[("likelab", "mu"), "coverage_posterior"] == pytest.approx(covered, abs=4 / 60)
    with pytest.raises(lk.ModelError, match="leaves out 'posterior'"):
        lk.study(lk.Gaussian(), priors={"mu": dist.Normal()}, **options)


def test_a_seed_repeats(line):
    first, again, other = (draws_of(lk.posterior(line, seed=seed), "w1") for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).all()


def test_a_prior_far_from_the_data_gives_the_conjugate_answer():
    y = np.random.default_rng(0).normal(10, 2, 16)
    tree = lk.posterior(lk.fit(lk.Gaussian(), y=y, yerr=2.0), priors={"mu": dist.Normal(0, 0.1)})
    precision = 16 / 4 + 100
    assert_moments(tree, "mu", y.sum() / 4 / precision, precision**-0.5)


def test_a_numpyro_program_is_sampled_under_its_own_priors():
    def program(x, y=None):
        rate = numpyro.sample("rate", dist.Gamma(3.0, 2.0))
        numpyro.sample("count", dist.Poisson(rate * x), obs=y)

    x, y = np.array([1.0, 2, 1, 3, 2]), np.array([0, 1, 0, 2, 1])
    tree = lk.posterior(lk.fit(lk.Model.from_numpyro(program), x=x, y=y))
    exact = stats.gamma(3 + y.sum(), scale=1 / (2 + x.sum()))
    assert_moments(tree, "rate", exact.mean(), exact.std())


def test_a_curve_gets_proper_default_priors_and_matches_quadrature():
    data = lk.datasets.puromycin()
    fit = lk.fit(lk.Curve(lambda x, v, k: v * x / (k + x), start={"v": 200, "k": 0.1}), data=data, x="conc", y="rate")
    tree = lk.posterior(fit)
    assert all("Normal(" in text for text in json.loads(tree.attrs["priors"]).values())
    v, k, sigma = np.meshgrid(
        np.linspace(160, 280, 90), np.linspace(0.02, 0.16, 90), np.linspace(4, 45, 90), sparse=True
    )
    density = sum(stats.norm.logpdf(y, v * x / (k + x), sigma) for x, y in zip(data["conc"], data["rate"], strict=True))
    density += stats.lognorm.logpdf(sigma, 3, scale=fit.estimate["sigma"])
    for name, grid in (("v", v), ("k", k)):
        density += stats.norm.logpdf(grid, fit.estimate[name], 20 * fit.stderr[name])
    weights = np.exp(density - density.max()) / np.exp(density - density.max()).sum()
    for name, grid in (("v", v), ("k", k), ("sigma", sigma)):
        mean = (weights * grid).sum()
        assert_moments(tree, name, mean, np.sqrt((weights * (grid - mean) ** 2).sum()))


@pytest.mark.parametrize(
    ("priors", "cause"),
    [
        ({"slope": dist.Normal()}, "priors names 'slope'"),
        ({"w1": 3.0}, "continuous NumPyro distribution"),
        ({"sigma": dist.Uniform(-2, -1)}, "no mass within"),
    ],
)
def test_bad_priors_are_refused(line, priors, cause):
    with pytest.raises(lk.ModelError, match=cause):
        lk.posterior(line, priors=priors)
