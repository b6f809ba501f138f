"""Ways to write a model, checked against R, statsmodels and iminuit."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import statsmodels.api as sm
from curve_cases import DECAYING, NOISE, RISING, N, X, decay, failed, gamma, line, logistic
from iminuit import Minuit
from iminuit.cost import LeastSquares
from numpy.testing import assert_allclose
from scipy import stats

import likelab as lk

REFERENCE = Path(__file__).parent / "reference"


def linear(x, b):
    return b[0] + jnp.stack(list(x.values()), axis=1) @ b[1:]


def logit(x, b):
    return dist.Bernoulli(logits=linear(x, b))


def poisson(x, b):
    return dist.Poisson(jnp.exp(linear(x, b)))


def lifetime(x, b, sigma):
    return dist.Weibull(jnp.exp(linear(x, b)), 1 / sigma)


# The model, and the columns of y and x.
R_CASES = {
    "aircondit_gamma": (lk.Model(gamma, {"shape": 1, "rate": 1}), "hours", None),
    "bod": (lk.Curve(lambda x, A, k: A * (1 - jnp.exp(-k * x)), {"A": 1, "k": 1}), "demand", "Time"),
    "cars": (lk.Curve(lambda x, b: jnp.polyval(b[::-1], x), {"b": np.zeros(3)}), "dist", "speed"),
    "dobson": (lk.Model(poisson, {"b": np.zeros(5)}), "counts", ["outcome2", "outcome3", "treatment2", "treatment3"]),
    "endometrial": (lk.Model(logit, {"b": np.zeros(4)}), "HG", ["NV", "PI", "EH"]),
    "mtcars": (lk.Model(logit, {"b": np.zeros(3)}), "am", ["wt", "hp"]),
    "ovarian_weibull": (lk.Model(lifetime, {"b": np.zeros(3), "sigma": 1}), "futime", ["age", "rx2"]),
    "portpirie_gev": (lk.Model(lambda x, m, s, xi: lk.GEV(m, s, xi), {"m": 0, "s": 1, "xi": 0}), "sea_level", None),
    "puromycin": (lk.Curve(lambda x, Vm, K: Vm * x / (K + x), {"Vm": 1, "K": 1}), "rate", "conc"),
}


@pytest.mark.parametrize("name", sorted(R_CASES))
def test_agreement_with_r(name):
    (model, y, x), table = R_CASES[name], pd.read_csv(REFERENCE / f"{name}.csv")
    expected = json.loads((REFERENCE / f"{name}.json").read_text())
    data = {"data": table, "y": y, "x": x, "censored": 1 - table["fustat"] if "fustat" in table else None}
    fit = failed("unbounded", ["b[1]"], model, **data) if name == "endometrial" else lk.fit(model, **data)
    estimate, stderr = (np.array(list(expected[key].values()), float) for key in ("estimate", "se_observed"))
    assert_allclose(fit.estimate, estimate, rtol=1e-6, atol=1e-12)
    assert fit.loglik == pytest.approx(expected["loglik"], abs=1e-8)
    observed = np.sqrt(np.diag(lk.covariance(fit, "hessian"))) if isinstance(model, lk.Curve) else fit.stderr
    assert_allclose(observed, np.where(np.isinf(stderr), np.nan, stderr), rtol=1e-6)
    if "nls" in expected:
        assert_allclose(fit.stderr.iloc[:-1], list(expected["nls"]["se_gauss_newton"].values()), rtol=1e-6)


@pytest.mark.parametrize(("function", "peer"), [(logit, sm.Logit), (poisson, sm.Poisson)])
def test_agreement_with_statsmodels(function, peer):
    model, rng = lk.Model(function, {"b": np.zeros(4)}), np.random.default_rng(0)
    for seed in range(8):
        units = 10 ** rng.uniform(-3, 3, 3)
        x = pd.DataFrame(rng.normal(size=(79, 3)) * units, columns=["NV", "PI", "EH"])
        y = lk.simulate(model, truth={"b": rng.normal(0, 0.5, 4) / np.append(1, units)}, x=x, seed=seed)
        fit, other = lk.fit(model, x=x, y=y), peer(y, sm.add_constant(x)).fit(disp=0, tol=1e-12)
        assert_allclose([*fit.estimate, *fit.stderr, fit.loglik], [*other.params, *other.bse, other.llf], rtol=1e-7)


def test_known_errors_agree_with_iminuit():
    rng = np.random.default_rng(0)
    for _ in range(8):
        truth, yerr = rng.uniform([2, 0.5, -1], [8, 2, 1]), rng.uniform(0.05, 0.3, N)
        y = truth[0] * np.exp(-truth[1] * X) + truth[2] + yerr * rng.normal(size=N)
        fit = lk.fit(lk.Curve(decay, {"a": 1, "k": 1, "c": 0}), x=X, y=y, yerr=yerr)
        peer = Minuit(LeastSquares(X, y, yerr, lambda x, a, k, c: a * np.exp(-k * x) + c), *truth)
        peer.tol, peer.strategy = 1e-7, 2
        peer.migrad().hesse()
        assert_allclose((fit.estimate - np.array(peer.values)) / fit.stderr, 0, atol=1e-4)
        assert_allclose(fit.stderr, peer.errors, rtol=1e-3)
        assert fit.chi2 == pytest.approx(peer.fval, abs=1e-7)


def test_fix_and_derive():
    model = lk.Curve(line, {"a": 1, "b": 1}).fix(a=3.0).derive(run=lambda a, b: a / b)
    fit, peer = lk.fit(model, x=X, y=RISING), sm.OLS(RISING - 3, X).fit()
    assert list(fit.estimate.index) == ["b", "sigma"]
    assert_allclose([fit.estimate["b"], fit.stderr["b"]], [*peer.params, *peer.bse], rtol=1e-10)
    assert lk.intervals(fit, method="wald").loc["run", "estimate"] == pytest.approx(3 / peer.params[0])


def test_a_log_density_gets_its_columns_in_order_and_can_simulate():
    def density(x, y, a, b):
        return jax.scipy.stats.norm.logpdf(y, a + b * next(iter(x.values())))

    def sample(key, x, a, b):
        return a + b * x["z"] + jax.random.normal(key, x["z"].shape)

    model, x = lk.Model.from_logpdf(density, {"a": 0, "b": 0}, sample), {"z": X, "other": NOISE}
    y = lk.simulate(model, truth={"a": 1, "b": 2}, x=x)
    assert stats.kstest(y - 1 - 2 * X, "norm").pvalue > 1e-3
    assert_allclose(lk.fit(model, x=x, y=y).estimate, np.polyfit(X, y, 1)[::-1], rtol=1e-10)


def test_a_numpyro_program_is_fitted_without_its_priors():
    def program(x, y=None):
        with numpyro.plate("weights", 2):
            b = numpyro.sample("b", dist.Normal(0, 0.01))
        s = numpyro.sample("s", dist.TruncatedNormal(0, 1, low=0.0))
        mean = numpyro.deterministic("mean", b[0] + b[1] * x)
        with numpyro.plate("rows", len(x)):
            numpyro.sample("y", dist.Normal(mean, s), obs=y)

    fit, peer = lk.fit(lk.Model.from_numpyro(program), x=X, y=RISING), sm.OLS(RISING, sm.add_constant(X)).fit()
    assert list(fit.estimate.index) == ["b[0]", "b[1]", "s"]
    assert_allclose([*fit.estimate, fit.loglik], [*peer.params, np.sqrt(peer.ssr / N), peer.llf], rtol=1e-9)


def hierarchy(x, y=None):
    effect = numpyro.sample("effect", dist.Normal(0, numpyro.sample("spread", dist.HalfNormal(1))).expand([2]))
    numpyro.sample("y", dist.Normal(effect[(x > 2).astype(int)], 1), obs=y)


def non_centred_hierarchy(x, y=None):
    spread = jnp.exp(numpyro.sample("log_spread", dist.Normal(0, 1)))
    unit = numpyro.sample("unit", dist.Normal(0, 1).expand([2]))
    numpyro.sample("y", dist.Normal(spread * unit[(x > 2).astype(int)], 1), obs=y)


def prior_from_data(x, y=None):
    numpyro.sample("y", dist.Normal(numpyro.sample("m", dist.Normal(y.mean(), 1)), 1), obs=y)


def transformed_response(x, y=None):
    numpyro.sample("y", dist.Normal(numpyro.sample("m", dist.Normal(0, 1)), 1), obs=jnp.log(y))


def test_a_hierarchy_is_integrated_out_whether_centred_or_not():
    one, other = (lk.fit(lk.Model.from_numpyro(f), x=X, y=RISING) for f in (hierarchy, non_centred_hierarchy))
    same = (X > 2)[:, None] == (X > 2)
    exact = stats.multivariate_normal(cov=np.eye(N) + one.estimate["spread"] ** 2 * same).logpdf(RISING)
    assert_allclose([one.loglik, other.loglik], exact, rtol=1e-10)


@pytest.mark.parametrize(
    ("program", "complaint"),
    [
        (prior_from_data, "'m' is computed from y"),
        (transformed_response, "must observe y as it is given"),
    ],
)
def test_numpyro_programs_that_have_no_plain_likelihood(program, complaint):
    with pytest.raises(lk.ModelError, match=complaint):
        lk.fit(lk.Model.from_numpyro(program), x=X, y=RISING)


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (jax.jit(lambda x, a: x if a > 0 else -x), "jnp.where"),
        (lambda x, a: x[x > a], r"shape \(\d\d,\)"),
        (lambda x, a: (a * x)[:, None], r"shape \(50, 1\)"),
        (lambda x, a: a * x[1:], r"shape \(49,\)"),
        (lambda x, a: None, "returns None"),
        (lambda x, a: logistic(x, a, a), "use Model"),
        (lambda x, a: jax.scipy.special.gammainc(a, x + 1), "second derivatives in 'a'"),
    ],
)
def test_functions_that_cannot_be_fitted(function, complaint):
    with pytest.raises(lk.ModelError, match=complaint):
        lk.fit(lk.Curve(function, {"a": 1}), x=X, y=DECAYING)


def test_numpy_may_touch_x():
    fit = lk.fit(lk.Curve(lambda x, a, b: a + b * np.exp(-x), {"a": 0, "b": 0}), x=X, y=DECAYING)
    assert_allclose(fit.estimate[["b", "a"]], np.polyfit(np.exp(-X), DECAYING, 1), rtol=1e-10)
