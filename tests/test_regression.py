"""Regressions against R, statsmodels and SciPy's densities, and through the routes that every model has."""

import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import optimize, special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import likelab as lk
from likelab.models.distributions.ordinal import Ordinal
from likelab.models.kinds.formulas.families import LINKS

REFERENCE = Path(__file__).parent / "reference"
N = 90
links = sm.families.links


def case(name):
    return pd.read_csv(REFERENCE / f"{name}.csv"), json.loads((REFERENCE / f"{name}.json").read_text())


def as_in_r(series, wanted):
    named = {name.replace("[", "").replace("]", ""): value for name, value in series.items()}
    return {name: named[name.strip("()")] for name in wanted}


def assert_matches_r(fit, reference):
    assert as_in_r(fit.estimate, reference["estimate"]) == pytest.approx(reference["estimate"], rel=1e-5)
    assert as_in_r(fit.stderr, reference["se"]) == pytest.approx(reference["se"], rel=1e-5)
    assert fit.loglik == pytest.approx(reference["loglik"], rel=1e-9)


def test_warpbreaks_has_the_exact_theory_and_compiles_nothing():
    data, reference = case("warpbreaks")
    fit = lk.fit(lk.Regression("breaks ~ wool * tension"), data=data)
    assert_matches_r(fit, reference["fit"])
    assert "term" not in vars(fit.problem)
    peer = smf.ols("breaks ~ wool * tension", data).fit().conf_int()
    assert lk.intervals(fit)[["lower", "upper"]].to_numpy()[:6] == pytest.approx(peer.to_numpy())


def test_insurance_and_its_predictions():
    data, reference = case("insurance")
    # R's locale sorts signs before digits.
    data["Age"] = pd.Categorical(data["Age"], ["<25", ">35", "25-29", "30-35"])
    fit = lk.fit(lk.Regression("Claims ~ District + Age + offset(log(Holders))", "poisson"), data=data)
    assert_matches_r(fit, reference["fit"])
    found = lk.predict(fit, {"District": ["d1", "d4"], "Age": ["<25", "<25"], "Holders": [1, 50]}, covariance="hessian")
    known = reference["fit"]["estimate"]
    expected = np.exp(known["(Intercept)"] + np.array([0, known["Districtd4"]])) * [1, 50]
    assert found["mean"].to_numpy() == pytest.approx(expected, rel=1e-6)
    assert found["stderr"].iloc[0] == pytest.approx(expected[0] * reference["fit"]["se"]["(Intercept)"], rel=1e-5)


def test_housing_by_numbers_or_by_labels():
    data, reference = case("housing")
    fit = lk.fit(lk.Regression("Sat ~ Infl + Cont", "ordinal"), data=data, counts="Freq")
    assert_matches_r(fit, reference["fit"])
    names = ["low", "medium", "high"]
    data["Sat"] = np.array(names)[data["Sat"]]
    labelled = lk.fit(lk.Regression("Sat ~ Infl + Cont", "ordinal", categories=names), data=data, counts="Freq")
    cuts = labelled.estimate[["cut[low|medium]", "cut[medium|high]"]]
    assert list(cuts) == pytest.approx(reference["fit"]["cuts"], rel=1e-5)
    for alphabetical in (data, data.astype({"Sat": "category"})):
        with pytest.raises(lk.DataError, match="order of the categories of 'Sat'"):
            lk.fit(lk.Regression("Sat ~ Infl", "ordinal"), data=alphabetical)


def test_chickweight_has_cr2_errors():
    data, reference = case("chickweight")
    fit = lk.fit(lk.Regression("weight ~ Time + Diet"), data=data, cluster="Chick")
    assert as_in_r(fit.stderr, reference["se"]) == pytest.approx(reference["se"], rel=1e-5)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"g": np.repeat(list("abc"), N // 3), "year": rng.uniform(2000, 2020, N)})
    eta = 0.06 * (data["year"] - 2010) + 0.5 * (data["g"] == "b")
    n, chance = rng.integers(3, 12, N), special.expit(eta - 0.5)
    return data.assign(
        n=n,
        real=5 + eta + rng.standard_t(3, N) / 2,
        positive=rng.gamma(4, np.exp(eta)),
        count=rng.negative_binomial(3, 3 / (3 + 8 * np.exp(eta))),
        wins=rng.binomial(n, chance),
        answer=np.where(rng.uniform(size=N) < chance, "yes", "no"),
        share=rng.beta(8 * chance, 8 * (1 - chance)),
        grade=1 + np.digitize(eta + rng.normal(size=N), [-0.5, 0.3, 1]),
    )


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
@pytest.mark.parametrize(
    ("model", "left", "family"),
    [
        (lk.Regression("answer ~ g + year", "binomial"), "I(1.0 * (answer == 'yes'))", sm.families.Binomial()),
        *(
            (lk.Regression("wins ~ g + year", "binomial", name, "n"), "wins + I(n - wins)", sm.families.Binomial(link))
            for name, link in [("cloglog", links.CLogLog()), ("log", links.Log())]
        ),
        (lk.Regression("count ~ g + year", "poisson", "identity"), "count", sm.families.Poisson(links.Identity())),
        (lk.Regression("positive ~ g + year", "gamma", "inverse"), "positive", sm.families.Gamma()),
        (lk.Regression("positive ~ g + year", "normal", "log"), "positive", sm.families.Gaussian(links.Log())),
    ],
    ids=lambda value: f"{value.family}-{value.link}" if isinstance(value, lk.Regression) else "",
)
def test_links_match_statsmodels(model, left, family, table):
    fit, peer = lk.fit(model, data=table), smf.glm(f"{left} ~ g + year", table, family=family).fit(tol=1e-13)
    assert list(fit.estimate[:4]) == pytest.approx(list(peer.params), rel=1e-5)
    if model.family in ("binomial", "poisson"):
        assert fit.loglik == pytest.approx(peer.llf, rel=1e-10)
        hessian = peer.model.hessian(peer.params, observed=True)
        assert list(fit.stderr) == pytest.approx(np.sqrt(np.diag(np.linalg.inv(-hessian))), rel=1e-4)


def peer_columns(table):
    return np.column_stack([np.ones(N), table["g"] == "b", table["g"] == "c", table["year"] - 2010])


@pytest.mark.parametrize(
    ("family", "left", "extras", "density"),
    [
        ("student", "real", ["sigma", "nu"], lambda y, eta, sigma, nu: stats.t.logpdf(y, nu, eta, sigma)),
        ("negative-binomial", "count", ["theta"], lambda y, eta, k: stats.nbinom.logpmf(y, k, k / (k + np.exp(eta)))),
        ("gamma", "positive", ["shape"], lambda y, eta, k: stats.gamma.logpdf(y, k, scale=np.exp(eta) / k)),
        ("weibull", "positive", ["shape"], lambda y, eta, k: stats.weibull_min.logpdf(y, k, scale=np.exp(eta))),
        ("log-normal", "positive", ["sigma"], lambda y, eta, s: stats.lognorm.logpdf(y, s, scale=np.exp(eta))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_families_match_scipy(family, left, extras, density, table):
    fit, columns, y = lk.fit(lk.Regression(f"{left} ~ g + year", family), data=table), peer_columns(table), table[left]
    start = np.r_[y.mean() if family == "student" else np.log(y.mean()), np.zeros(3 + len(extras))]
    with np.errstate(all="ignore"):
        peer = optimize.minimize(lambda v: -density(y, columns @ v[:4], *np.exp(v[4:])).sum(), start, jac="3-point")
    assert fit.loglik == pytest.approx(-peer.fun, abs=1e-7)
    assert list(fit.estimate[["g[b]", "g[c]", "year", *extras]]) == pytest.approx(
        [*peer.x[1:4], *np.exp(peer.x[4:])], rel=1e-4, abs=1e-6
    )


def test_student_is_not_held_by_outliers_far_out_in_x(table):
    rng, far = np.random.default_rng(2), np.arange(N) % 6 == 0
    year = np.where(far, 2060, table["year"]) + rng.normal(0, 1, N)
    data = table.assign(year=year, real=np.where(far, -5, (year - 2010) / 3) + rng.normal(0, 0.1, N))
    fit = lk.fit(lk.Regression("real ~ g + year", "student"), data=data)
    assert fit.estimate["year"] == pytest.approx(1 / 3, abs=0.01)


def test_beta_and_ordered_probit_match_statsmodels(table):
    columns, options = peer_columns(table), {"method": "bfgs", "gtol": 1e-8, "disp": False, "warn_convergence": False}
    for model, peer, slopes in [
        (lk.Regression("share ~ g + year", "beta"), BetaModel(table["share"].to_numpy(), columns), slice(1, 4)),
        (lk.Regression("grade ~ g + year", "ordinal", "probit"), OrderedModel(table.grade, columns[:, 1:]), slice(3)),
    ]:
        fit, peer = lk.fit(model, data=table), peer.fit(**options)
        assert fit.loglik == pytest.approx(peer.llf, abs=1e-8)
        assert list(fit.estimate[slopes]) == pytest.approx(np.asarray(peer.params)[slopes], abs=1e-5)
        assert list(fit.stderr[slopes]) == pytest.approx(np.asarray(peer.bse)[slopes], rel=1e-3)


@pytest.mark.parametrize(
    ("link", "latent"),
    [("logit", "logistic"), ("probit", "norm"), ("cloglog", "gumbel_l"), ("loglog", "gumbel_r"), ("cauchit", "cauchy")],
)
def test_links_keep_their_digits_in_both_tails(link, latent):
    eta, latent = np.array([-30, -5, -0.3, 0, 2, 5]), getattr(stats, latent)
    with jax.enable_x64():
        below, above = np.array(jax.jit(LINKS[link].log_tails)(eta))
    assert below == pytest.approx(latent.logcdf(eta), rel=1e-9)
    assert above == pytest.approx(latent.logsf(eta), rel=1e-9)
    assert LINKS[link].of(latent.cdf(eta[2:5])) == pytest.approx(eta[2:5], abs=1e-9)


def test_ordinal_draws_follow_its_probabilities():
    cuts, count = np.array([-1.0, 0.2, 1.5]), 20_000
    chances = np.diff([0, *special.expit(cuts - 0.4), 1])
    with jax.enable_x64():
        ordinal = Ordinal(np.array(0.4), cuts, LINKS["logit"].log_tails, 1)
        draws, mean = jax.jit(lambda key: (ordinal.sample(key, (count,)), ordinal.mean))(jax.random.key(0))
    assert stats.chisquare(np.bincount(draws)[1:], count * chances).pvalue > 0.001
    assert float(mean) == pytest.approx(chances @ [1, 2, 3, 4])


def test_aliased_columns_leave_the_other_errors_standing(table):
    with pytest.warns(lk.FitWarning, match=r"cannot determine 'n' and 'I\(2 \* n\)'"):
        fit = lk.fit(lk.Regression("real ~ year + n + I(2 * n)"), data=table)
    peer = smf.ols("real ~ year + n", table).fit()
    assert fit.status == "unidentified"
    assert list(fit.stderr[:2]) == pytest.approx(list(peer.bse[:2]), rel=1e-6)


def test_separation_sends_only_the_right_coefficients_to_infinity(table):
    model = lk.Regression("answer ~ g + year", "binomial")
    with pytest.warns(lk.FitWarning, match=r"no finite estimate of 'g\[b\]':"):
        fit = lk.fit(model, data=table.assign(answer=table["answer"].where(table["g"] != "b", "no")))
    peer = smf.logit("I(1.0 * (answer == 'yes')) ~ g + year", table[table["g"] != "b"]).fit(disp=False)
    assert (fit.status, fit.estimate["g[b]"]) == ("unbounded", -np.inf)
    assert list(fit.estimate.drop("g[b]")) == pytest.approx(list(peer.params), rel=1e-5)
    for threshold in (2004, 2016):
        with pytest.warns(lk.FitWarning):
            fit = lk.fit(model, data=table.assign(answer=table["year"] > threshold))
        assert list(fit.estimate[["Intercept", "year"]]) == [-np.inf, np.inf]


def test_known_errors_fixed_coefficients_and_quantities(table):
    model = lk.Regression("real ~ g + year").fix(year=0.05).derive(gap=lambda **named: named["g[b]"] - named["g[c]"])
    fit = lk.fit(model, data=table, yerr="n")
    peer = smf.wls("I(real - 0.05 * year) ~ g", table, weights=table["n"] ** -2.0).fit(cov_type="fixed scale")
    assert list(fit.estimate) == pytest.approx(list(peer.params))
    assert list(fit.stderr) == pytest.approx(list(peer.bse))
    assert lk.intervals(fit, method="wald").loc["gap", "estimate"] == pytest.approx(np.dot(peer.params, [0, 1, -1]))


def test_a_joint_fit_shares_coefficients_by_name(table):
    model = lk.Regression("count ~ year", "poisson")
    joint = lk.fit({"first": model.on(data=table[:40]), "second": model.on(data=table[40:])})
    peer = smf.poisson("count ~ year", table).fit(disp=False)
    assert list(joint.estimate) == pytest.approx(list(peer.params), rel=1e-6)


def test_selection_and_a_study_with_no_response(table):
    formulas = ["real ~ 1", "real ~ g", "real ~ g * year"]
    ranked = lk.select(list(map(lk.Regression, formulas)), data=table)
    assert list(ranked["loglik"]) == pytest.approx([smf.ols(formula, table).fit().llf for formula in formulas])
    truth, replicates = {"Intercept": 1, "g[b]": 2, "g[c]": -1, "sigma": 3}, 4000
    design = table[["g", "n"]]
    summary = lk.study(lk.Regression("y ~ g + offset(n)"), data=design, truth=truth, replicates=replicates).summary
    spread = 3 * np.sqrt(2 / 30)
    assert summary.loc["g[b]", "bias"] == pytest.approx(0, abs=4 * spread / np.sqrt(replicates))
    assert summary.loc["g[b]", "sd"] == pytest.approx(spread, rel=4 / np.sqrt(2 * replicates))


def test_simulated_successes_have_the_stated_mean(table):
    model, truth = lk.Regression("y ~ g", "binomial", trials="n"), {"Intercept": -1, "g[b]": 2, "g[c]": 0}
    draws, chance = lk.simulate(model, data=table, truth=truth, size=400), special.expit(2 * (table["g"] == "b") - 1)
    scores = (draws.mean(axis=0) - table["n"] * chance) / np.sqrt(table["n"] * chance * (1 - chance) / 400)
    assert stats.chi2.sf((scores**2).sum(), N) > 0.001


@pytest.mark.parametrize(
    ("arguments", "data", "cause"),
    [
        (("count ~ g", "Poisson"), {}, "family must be one of normal"),
        (("count ~ g", "poisson", "logit"), {}, "link of the poisson family"),
        (("count ~ g", "poisson", None, "n"), {}, "trials belongs to the binomial"),
        (("wins ~ g", "binomial", None, "share"), {}, "trials must be whole"),
        (("wins ~ g", "binomial"), {}, "'wins' is .* outside the support"),
        (("g ~ year", "binomial"), {}, "limit is 2; there are 3"),
        (("count ~ g", "poisson"), {"yerr": 1.0}, "yerr"),
        (("real ~ g",), {"x": "year"}, "takes no x"),
        (("real ~ g",), {"y": "count"}, "formula's response is real"),
        (("log(positive) ~ g",), {"truncated": (0, None)}, "on the scale of log"),
    ],
)
def test_refusals(arguments, data, cause, table):
    with pytest.raises((lk.DataError, lk.ModelError), match=cause):
        lk.fit(lk.Regression(*arguments), data=table, **data)
