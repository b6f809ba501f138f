"""Random effects, against lme4, nlme and metafor, exact integrals, and simulation."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from r_cases import answers, data, numbers
from scipy import integrate, stats

import likelab as lk
from likelab.inference.integration import effects
from likelab.inference.optimise.newton import maximise
from likelab.models.arrays import float64
from likelab.models.latent.pattern import Pattern
from likelab.models.limits import MAX_TIED_EFFECTS
from likelab.models.problem import Problem

LINEAR = ("sleepstudy", "dyestuff", "penicillin", "pastes")
FEW = pd.DataFrame(
    {"g": list("aabbbcc"), "h": list("xyxyyxy"), "t": [0.0, 1, 0, 1, 3, 1, 2], "y": [1, 0, 2, 4, 9, 1, 1]}
)


def growth(x, asym, xmid, scal):
    return asym / (1 + jnp.exp((xmid - x) / scal))


ORANGE = lk.Curve(growth, {"asym": 200, "xmid": 700, "scal": 350}).random("Tree", "asym")


@functools.cache
def linear_fit(name, method="auto"):
    return lk.fit(lk.Regression(answers(name)["model"]), data=data(name), method=method)


@functools.cache
def cbpp():
    return lk.fit(lk.Regression("incidence ~ period + (1 | herd)", "binomial", trials="size"), data=data("cbpp"))


def assert_matches(fit, exact):
    np.testing.assert_allclose(fit.estimate, numbers(exact["estimate"]), rtol=1e-5)
    np.testing.assert_allclose(fit.stderr, numbers(exact["se_observed"]), rtol=1e-4)
    assert fit.loglik == pytest.approx(exact["loglik"], abs=1e-4)


def assert_matches_lme4(fit, lme4):
    size = len(lme4["fixed"])
    np.testing.assert_allclose(fit.estimate[:size], numbers(lme4["fixed"]), rtol=1e-6)
    # lme4 lists the groupings by their number of levels.
    np.testing.assert_allclose(np.sort(fit.estimate[size:]), np.sort(numbers(lme4["sd_cor"])), rtol=3e-5)
    assert fit.loglik == pytest.approx(lme4["loglik"], abs=1e-6)


@pytest.mark.parametrize("name", LINEAR)
def test_linear_mixed_models_match_lme4(name):
    assert_matches_lme4(linear_fit(name), answers(name)["ml"])
    assert "integrated out exactly" in repr(linear_fit(name))


@pytest.mark.parametrize("name", ["sleepstudy", "dyestuff"])
def test_reml_matches_lme4(name):
    fit, lme4 = linear_fit(name, "reml"), answers(name)["reml"]
    assert_matches_lme4(fit, lme4)
    np.testing.assert_allclose(fit.stderr[: len(lme4["fixed"])], numbers(lme4["se_gls"]), rtol=1e-5)
    assert np.isnan(fit.aic)


@pytest.mark.parametrize("method", ["auto", "reml"])
def test_an_sd_of_zero_is_a_boundary(method):
    with pytest.warns(lk.FitWarning, match=r"boundary.*sd\(Intercept\|Batch\)"):
        fit = linear_fit("dyestuff2", method)
    assert_matches_lme4(fit, answers("dyestuff2")["ml" if method == "auto" else method])


def test_rows_are_named_and_effects_match_lme4():
    fit = linear_fit("sleepstudy")
    assert list(fit.estimate.index[2:]) == [
        *("sd(Intercept|Subject)", "sd(Days|Subject)", "cor(Intercept,Days|Subject)", "sigma")
    ]
    for row in answers("sleepstudy")["first_effects_ml"]:
        modes = fit.effects["mode"].xs(row["level"], level="level")
        np.testing.assert_allclose(modes, [row["(Intercept)"], row["Days"]], rtol=1e-5)
    _, sd, sigma = linear_fit("dyestuff").estimate
    np.testing.assert_allclose(linear_fit("dyestuff").effects["sd"], (1 / sd**2 + 5 / sigma**2) ** -0.5)


def test_a_curve_with_a_random_parameter_matches_its_exact_marginal():
    assert_matches(lk.fit(ORANGE, data=data("orange"), x="age", y="circumference"), answers("orange")["exact"])


@pytest.mark.parametrize("method", ["ml", "reml"])
def test_a_meta_analysis_matches_metafor(method):
    model, table = lk.Gaussian().random("trial", "mu"), data("bcg").assign(trial=range(13))
    fit = lk.fit(model, data=table, y="effect", yerr="se", method="auto" if method == "ml" else method)
    np.testing.assert_allclose(fit.estimate, [answers("bcg")[method][name] for name in ("mu", "tau")], rtol=1e-5)


def test_reml_of_a_series_matches_nlme():
    bounds = {"sigma": (0, None), "rho": (-1, 1)}
    model = lk.Model(
        lambda x, a, b, sigma, rho: lk.AR1(a + b * x, sigma, rho),
        {"a": 600, "b": 0, "sigma": 1, "rho": 0.5},
        bounds=bounds,
    )
    fit = lk.fit(model, data=data("lake_huron"), x="t", y="y", method="reml")
    np.testing.assert_allclose(fit.estimate, numbers(answers("lake_huron")["reml"]), rtol=1e-5)


def test_reml_of_a_curve_divides_by_the_degrees_of_freedom():
    curve, given = lk.Curve(lambda x, vm, k: vm * x / (k + x), {"vm": 200, "k": 0.1}), {"x": "conc", "y": "rate"}
    plain, restricted = (lk.fit(curve, data=data("puromycin"), method=m, **given) for m in ("auto", "reml"))
    np.testing.assert_allclose(restricted.estimate, [*plain.estimate[:2], plain.residual_sd], rtol=1e-7)
    np.testing.assert_allclose(restricted.stderr[:2], plain.stderr[:2], rtol=1e-6)
    assert restricted.residual_sd == pytest.approx(plain.residual_sd)


def test_a_binomial_model_matches_the_exact_integral():
    assert_matches(cbpp(), answers("cbpp")["exact"])
    with pytest.raises(lk.ModelError, match=r"reml.*normal data"):
        lk.fit(cbpp().model, data=data("cbpp"), method="reml")


def test_nodes_are_added_for_sparse_binary_data():
    fit = lk.fit(lk.Regression("severe ~ treatment * time + (1 | patient)", "binomial"), data=data("toenail"))
    assert_matches(fit, answers("toenail")["exact"])


@float64
def test_censored_rows_and_a_nonlinear_effect_match_scipy():
    model = lk.Curve(lambda x, a, k: a * jnp.exp(k * x), {"a": 1.0, "k": 0.3}).random("g", "k")
    subject = model.on(data=FEW, x="t", y="y", censored=[0, 0, 0, 0, 1, 0, 0])
    term = Problem.bind(model, subject.design, rung=3).term

    def integrand(k, rows):
        noise = stats.norm(1.2 * np.exp(k * rows.t), 2.0)
        return np.where(rows.y == 9, noise.sf(rows.y), noise.pdf(rows.y)).prod() * stats.norm(0.4, 0.2).pdf(k)

    exact = [np.log(integrate.quad(integrand, -2, 3, (rows,), epsabs=1e-14)[0]) for _, rows in FEW.groupby("g")]
    np.testing.assert_allclose(jax.jit(term.loglik)(np.array([1.2, 0.4, 0.2, 2.0]), subject.y), exact, atol=1e-4)


@pytest.mark.parametrize(
    ("model", "given", "error", "words"),
    [
        (lk.Regression("y ~ t + (1 | g)"), {"data": FEW.assign(g="a")}, lk.DataError, "only one level"),
        (lk.Regression("y ~ t + (1 | g)"), {"data": FEW.assign(g=range(7))}, lk.DataError, "told from the noise"),
        (lk.Regression("y ~ (1 | g)"), {"data": FEW.assign(g=[*"aabbcc", None])}, lk.DataError, "row 6.*label"),
        (lk.Regression("y ~ (1 | g) + (t | g)"), {"data": FEW}, lk.ModelError, "Two bars"),
        (lk.Regression("y ~ (1 | g)"), {"data": FEW, "counts": [2] * 7}, lk.DataError, "'counts' cannot"),
        (lk.Gaussian().random("g", "mu"), {"data": FEW, "y": "y", "cluster": "h"}, lk.DataError, "'cluster' cannot"),
        (lk.Gaussian().random("k", "mu"), {"data": FEW, "y": "y"}, lk.DataError, "'k'"),
        (
            lk.Model(lambda x, a, r: lk.AR1(a + x, 1.0, r), {"a": 0, "r": 0.1}).random("g", "a"),
            {"data": FEW, "x": "t", "y": "y"},
            lk.ModelError,
            "each row on its own",
        ),
    ],
)
def test_bad_groupings_are_refused_by_name(model, given, error, words):
    with pytest.raises(error, match=words):
        lk.fit(model, **given)


def test_bad_calls_of_random_are_refused():
    counts = lk.Model(lambda x, a: dist.Poisson(a), {"a": 1.0})
    for call, words in [
        (lambda: ORANGE.random("Tree", "height"), "'height'"),
        (lambda: ORANGE.random("Tree", "asym"), "already"),
        (lambda: ORANGE.random("Tree", "sigma"), "negative"),
        (lambda: counts.random("g"), "column's name"),
        (lambda: lk.Regression("y ~ t").random("g", "t"), "formula"),
        (lambda: lk.fit(lk.Gaussian(), y=[1.0, 2, 4]).effects, "no random effects"),
    ]:
        with pytest.raises(lk.ModelError, match=words):
            call()


def test_too_many_crossed_effects_are_refused():
    chain = np.arange(MAX_TIED_EFFECTS + 1)
    touched = np.column_stack([np.tile(chain, 2), len(chain) + np.append(chain, np.roll(chain, 1))])
    with pytest.raises(lk.ModelError, match="tied together"):
        Pattern.of(touched, np.repeat([0, 1], len(chain)))


def test_a_known_group_is_predicted_at_its_effect_and_a_new_one_at_the_mean():
    fit, lme4 = linear_fit("dyestuff"), answers("dyestuff")
    table = lk.predict(fit, {"Batch": ["A", "unseen"]})
    np.testing.assert_allclose(table["mean"], 1527.5 + np.array([lme4["first_effects_ml"][0]["(Intercept)"], 0]))
    assert table.attrs["notes"] == ["The 'Batch' of 1 row(s) is new, so its effects are unknown."]
    # The design is balanced, so the mean's exact interval is Kenward and Roger's.
    exact = np.ptp(lme4["kenward_roger95"]["(Intercept)"])
    assert 0.85 * exact < (table.upper - table.lower).iloc[1] < 1.25 * exact
    widths = table.obs_upper - table.obs_lower
    assert widths.iloc[1] > 1.2 * widths.iloc[0] > 1.2 * 2 * 1.96 * fit.estimate["sigma"]


@float64
def test_a_large_crossed_design_has_the_dense_likelihood_and_effects():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": np.arange(600) % 200, "b": rng.integers(30, size=600), "y": rng.normal(size=600)})
    subject = lk.Regression("y ~ (1 | b) + (1 | a)").on(data=table)
    term, z = Problem.bind(subject.model, subject.design).term, np.array([0.0, 0.5, 0.8, 1.1])
    assert term.pattern.border is not None
    columns = np.hstack([0.5 * pd.get_dummies(table.b).to_numpy(), 0.8 * pd.get_dummies(table.a).to_numpy()])
    exact = stats.multivariate_normal(cov=columns @ columns.T + 1.1**2 * np.eye(600)).logpdf(table.y)
    assert jax.jit(term.total)(z, subject.y) == pytest.approx(exact, rel=1e-12)
    covariance, sds = np.linalg.inv(np.eye(230) + columns.T @ columns / 1.1**2), np.repeat([0.5, 0.8], [30, 200])
    expected = sds * [covariance @ columns.T @ table.y / 1.1**2, np.sqrt(covariance.diagonal())]
    np.testing.assert_allclose(np.vstack(effects._modes(term, z[None], subject.y[None])), expected, atol=1e-10)


def test_crossed_rows_make_one_unit_which_has_no_sandwich_and_cannot_be_left_out():
    fit = linear_fit("penicillin")
    assert lk.covariance(fit, method="sandwich").isna().all(axis=None)
    assert np.isnan(lk.select([fit.model], data=data("penicillin"))["loo"]).all()


def test_a_search_leaves_an_sd_of_zero_where_that_is_no_maximum():
    fitted = linear_fit("dyestuff").fitted
    optimum = maximise(fitted.objective, fitted.solution.z * [1, 0, 1])
    assert optimum.converged[0]
    assert optimum.value[0] == pytest.approx(answers("dyestuff")["ml"]["loglik"], abs=1e-6)


def test_laplace_on_sparse_crossed_outcomes_warns():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"a": np.repeat(np.arange(40), 3), "b": rng.integers(8, size=120)})
    table["y"] = (rng.normal(0, 3, 40)[table.a] + np.linspace(-3, 3, 8)[table.b] + rng.logistic(size=120) > 0) * 1
    with pytest.warns(lk.FitWarning, match="Laplace's approximation. By importance sampling"):
        lk.fit(lk.Regression("y ~ (1 | a) + (1 | b)", "binomial"), data=table)
