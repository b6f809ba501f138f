"""NumPyro programs with their own arguments, against closed forms, R and statsmodels."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import programs
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from numpyro.contrib.control_flow import scan
from r_cases import answers, data
from scipy import integrate, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import likelab as lk
from likelab.comparisons.checks import integral
from likelab.comparisons.checks.evidence import Case, Evidence
from likelab.inference.integration import accuracy
from likelab.models.arrays import float64
from likelab.models.problem import Problem

model = lk.Model.from_numpyro


@functools.cache
def studies(program=programs.centred):
    return lk.fit(model(program).on(*programs.STUDIES))


@float64
def loglik_at(bound, z):
    """Each unit's, which compiles far sooner than a fit does."""
    return np.asarray(jax.jit(Problem.bind(bound.model, bound.design).term.loglik)(np.array(z, float), bound.y))


@pytest.mark.parametrize(("program", "site"), [(programs.centred, "theta"), (programs.non_centred, "theta_decentered")])
def test_a_hierarchy_matches_metafor_whether_centred_or_not(program, site):
    fit, metafor = studies(program), answers("bcg")["ml"]
    assert_allclose([*fit.estimate, fit.loglik], list(metafor.values()), rtol=1e-6)
    assert f"'{site}' integrated out; the other priors are left out" in repr(fit)
    assert fit.problem.names == ["mu", "tau", "ratio"]
    _, errors, y = programs.STUDIES
    precision = 1 / errors**2 + 1 / metafor["tau"] ** 2
    modes = (y / errors**2 + metafor["mu"] / metafor["tau"] ** 2) / precision
    assert_allclose(fit.effects.loc["theta"], np.column_stack([modes, precision**-0.5]), rtol=1e-5)


def evidence_from(check):
    check(Case(studies(), 0.95, 0, None), evidence := Evidence())
    return evidence


def test_a_right_integral_passes_its_check_and_a_wrong_one_fails(monkeypatch):
    assert [check.passed for check in evidence_from(integral.integral).checks] == [True]
    right = accuracy._own
    monkeypatch.setattr(accuracy, "_own", lambda *args: (right(*args)[0] + 0.3, right(*args)[1]))
    assert [check.passed for check in evidence_from(integral.integral).checks] == [False]


def test_reml_stands_beside_maximum_likelihood():
    evidence = evidence_from(integral.restricted)
    assert evidence.estimates["reml"][1] == pytest.approx(answers("bcg")["reml"]["tau"], rel=1e-5)
    assert "'tau' is 0.5292 against 0.5597" in evidence.findings[0]


def test_beta_effects_give_the_beta_binomial():
    bound = model(programs.beta_pooled).on(programs.AT_BATS, programs.HITS)
    exact = stats.betabinom(programs.AT_BATS, 0.3 * 20, 0.7 * 20)
    assert_allclose(loglik_at(bound, [0.3, 20]), exact.logpmf(programs.HITS), atol=1e-6)
    drawn = lk.simulate(bound, truth={"m": 0.3, "kappa": 20}, size=4000)
    assert_allclose((drawn.mean(axis=0) - exact.mean()) / exact.std() * np.sqrt(4000), 0, atol=4)
    assert_allclose(drawn.std(axis=0), exact.std(), rtol=0.05)


def test_correlated_slopes_have_the_likelihood_of_lme4():
    table, lme4 = data("sleepstudy"), answers("sleepstudy")["ml"]
    bound = model(programs.slopes).on(pd.factorize(table.Subject)[0], table.Days.to_numpy(), table.Reaction)
    by_subject = loglik_at(bound, [*lme4["fixed"].values(), *lme4["sd_cor"].values()])
    assert by_subject.shape == (18,)
    assert by_subject.sum() == pytest.approx(lme4["loglik"], abs=1e-6)


def test_ordered_cuts_match_statsmodels():
    y = np.digitize(2 * programs.X + np.random.default_rng(0).logistic(size=60), [-1, 1])
    peer = OrderedModel(y, programs.X[:, None], distr="logit").fit(method="newton", disp=False)
    bound = model(programs.ordinal).on(programs.X, y)
    cuts = peer.model.transform_threshold_params(peer.params)[1:-1]
    assert loglik_at(bound, [peer.params[0], *cuts]).sum() == pytest.approx(peer.llf)
    assert not np.isfinite(loglik_at(bound, [1, 1, -1])).any()


def test_a_series_by_scan_is_its_regression_on_lags_and_draws_its_own_lags():
    y = np.random.default_rng(0).normal(size=30)
    bound, peer = model(programs.ar2).on(y), sm.OLS(y[2:], sm.add_constant(np.column_stack([y[1:-1], y[:-2]]))).fit()
    assert loglik_at(bound, [*peer.params, np.sqrt(peer.ssr / 28)]).sum() == pytest.approx(peer.llf)
    drawn = lk.simulate(bound, truth={"a": [0, 0.8, 0], "sigma": 1}, size=2000)
    assert np.corrcoef(drawn[:, -1], drawn[:, -2])[0, 1] == pytest.approx(0.8, abs=0.04)


def test_lags_taken_from_the_argument_rule_out_simulation():
    def lagged(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("a", dist.Normal()) * y[:-1]), obs=y[1:])

    with pytest.raises(lk.ModelError, match="outside obs="):
        lk.simulate(model(lagged).on(programs.X), truth={"a": 0.5})


def test_labels_are_summed_out():
    exact = np.log(0.3 * stats.norm.pdf(programs.X, -1) + 0.7 * stats.norm.pdf(programs.X, 2))
    assert_allclose(loglik_at(model(programs.mixture).on(programs.X), [0.3, -1, 2]), exact)


def test_masks_several_sites_and_a_factor_add_up():
    fit = lk.fit(model(programs.two_sites).on(np.array([1, np.nan, 2]), np.array([3.0, 4]), pull=0.0))
    assert (fit.n, fit.estimate["mu"], fit.stderr["mu"]) == pytest.approx((4, (3 + 7 / 4) / 3.5, 3.5**-0.5))


def chain(y):
    stay = numpyro.sample("stay", dist.Uniform())

    def step(before, value):
        state = numpyro.sample("state", dist.Bernoulli(jnp.where(before, stay, 1 - stay)))
        numpyro.sample("y", dist.Normal(state), obs=value)
        return state, None

    scan(step, 0, y)


def subsampled(y):
    with numpyro.plate("rows", len(y), subsample_size=5) as rows:
        numpyro.sample("y", dist.Normal(numpyro.sample("m", dist.Normal())), obs=jnp.asarray(y)[rows])


def unscaled(y):
    effect = numpyro.sample("effect", dist.Normal().expand([len(y)]))
    numpyro.sample("y", dist.Normal(numpyro.sample("m", dist.Normal()) + effect), obs=y)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: model(chain).on(programs.X[:6]), lk.ModelError, "'state' cannot be summed out"),
        (lambda: model(subsampled).on(programs.X), lk.ModelError, "'rows' takes a subsample"),
        (lambda: model(unscaled).on(programs.X), lk.ModelError, r"latent=\['effect'\]"),
        (lambda: model(unscaled, latent=["efect"]).on(programs.X), lk.ModelError, "latent names 'efect'"),
        (lambda: model(unscaled).on(np.array([1.0, np.nan])), lk.DataError, "'y' is not finite in element 1"),
        (lambda: model(programs.centred).on(*programs.STUDIES[:2]), lk.ModelError, "observes nothing"),
        (lambda: model(programs.centred).on(3), lk.ModelError, "missing 1 required"),
    ],
)
def test_programs_that_cannot_be_fitted_are_refused_by_name(call, error, words):
    with pytest.raises(error, match=words):
        lk.fit(call())


def test_latent_names_the_sites_to_integrate():
    exact = stats.norm.logpdf(programs.X, 0.2, np.sqrt(2))
    assert_allclose(loglik_at(model(unscaled, latent=["effect"]).on(programs.X), [0.2]), exact)


def test_odeint_has_the_likelihood_of_scipys_solution():
    t, first, theta = np.arange(8.0), [34, 6], [0.55, 0.028, 0.8, 0.024]
    path = integrate.odeint(lambda z, _: [(0.55 - 0.028 * z[1]) * z[0], (0.024 * z[0] - 0.8) * z[1]], first, t)
    found = loglik_at(model(programs.predator_prey).on(t, 1.1 * path), [*first, *theta, 0.2, 0.3])
    assert_allclose(found, stats.lognorm([0.2, 0.3], scale=path).logpdf(1.1 * path).ravel(), atol=1e-3)
