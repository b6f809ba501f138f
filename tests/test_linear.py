"""The built-in models against certified values, books, R, statsmodels and exact arithmetic."""

import json
import re
from pathlib import Path

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from shared_data import shared

import likelab as lk

REFERENCE = Path(__file__).parent / "reference"
NIST_MODELS = {
    "Norris": lk.Polynomial(1),
    "Pontius": lk.Polynomial(2),
    "NoInt1": lk.Polynomial(1, intercept=False),
    "Filip": lk.Polynomial(10),
    "Longley": lk.Linear(),
    "Wampler4": lk.Polynomial(5),
}


def nist_linear(name):
    path = shared(f"nist/linear/{name}.dat")
    certified = np.array(re.findall(r"^\s*B\d+\s+(\S+)\s+(\S+)", path.read_text(), re.MULTILINE), float)
    data = np.loadtxt(path, skiprows=60)
    return data[:, 1:].squeeze(), data[:, 0], certified


def exact_least_squares(columns, y):
    """Weights and their least-squares errors, from the normal equations in 200 digits."""
    with mpmath.workdps(200):
        design, target = mpmath.matrix(columns).T, mpmath.matrix(list(y))
        inverse = (design.T * design) ** -1
        weights = inverse * (design.T * target)
        variance = mpmath.norm(target - design * weights) ** 2 / (len(y) - len(columns))
        errors = [mpmath.sqrt(variance * inverse[k, k]) for k in range(len(columns))]
        return np.array(list(weights), float), np.array(errors, float)


def powers(x, degree):
    with mpmath.workdps(200):
        return [[mpmath.mpf(float(value)) ** k for value in x] for k in range(degree + 1)]


def hard_design(name):
    rng = np.random.default_rng(1)
    if name == "Filip":
        return (10, *nist_linear("Filip")[:2])
    if name == "years":
        return 5, *lk.datasets.olympics().to_numpy().T
    x = 1.7e9 + 60 * np.arange(28.0)
    return 2, x, 20 + 1e-3 * (x - x[0]) + rng.normal(size=28)


@pytest.mark.parametrize("method", ["analytic", "autodiff"])
def test_the_olympic_line_matches_the_book(method):
    data = lk.datasets.olympics().query("year <= 2008")
    fit = lk.fit(lk.Polynomial(1), data=data, x="year", y="seconds", method=method)
    found = [fit.estimate["w0"], fit.estimate["w1"], fit.estimate["sigma"] ** 2]
    assert found == pytest.approx([36.4164559025, -0.0133308857110, 0.0503071105], rel=1e-9)


@pytest.mark.parametrize("degree", [0, 1, 3, 9])
@pytest.mark.filterwarnings("ignore:The fit is unbounded")
def test_bishops_table(degree):
    data = pd.read_csv(shared("bishop_curvefitting.csv"))
    table = json.loads(shared("bishop_table_1_1.json").read_text())["coefficients"][str(degree)]
    fit = lk.fit(lk.Polynomial(degree), data=data, x="x", y="t")
    assert list(fit.estimate[:-1]) == pytest.approx(table, abs=0.005, rel=2e-5 if degree == 9 else 0)
    assert fit.status == ("unbounded" if degree == 9 else "ok")


def test_cars_matches_r():
    known, data = json.loads((REFERENCE / "cars.json").read_text()), pd.read_csv(REFERENCE / "cars.csv")
    fit, lm = lk.fit(lk.Polynomial(2), data=data, x="speed", y="dist"), known["lm"]
    assert list(fit.estimate) == pytest.approx(list(known["estimate"].values()), rel=1e-12)
    assert [fit.loglik, fit.aic, fit.bic] == pytest.approx([known["loglik"], known["aic"], known["bic"]], rel=1e-13)
    assert list(fit.stderr[:3]) == pytest.approx(list(lm["se"].values()), rel=1e-12)
    assert (fit.residual_sd, fit.dof) == (pytest.approx(lm["sigma"], rel=1e-13), lm["df_residual"])
    np.testing.assert_allclose(lk.covariance(fit, "analytic"), known["cov_observed"], rtol=1e-11, atol=1e-13)
    ends = lk.intervals(fit)[["lower", "upper"]].iloc[:4]
    np.testing.assert_allclose(ends, [*lm["t_ci95"].values(), lm["sigma_ci95"]], rtol=1e-11)


@pytest.mark.parametrize("name", NIST_MODELS)
def test_nist_linear_sets_to_13_digits(name):
    x, y, certified = nist_linear(name)
    fit = lk.fit(NIST_MODELS[name], x=x, y=y)
    np.testing.assert_allclose(np.column_stack([fit.estimate, fit.stderr])[:-1], certified, rtol=1e-13)


def test_an_exact_polynomial_is_recovered_and_has_no_errors():
    x, y, certified = nist_linear("Wampler1")
    with pytest.warns(lk.FitWarning, match="residuals are all zero"):
        fit = lk.fit(lk.Polynomial(5), x=x, y=y)
    np.testing.assert_allclose(fit.estimate[:-1], certified[:, 0], rtol=1e-14)
    assert fit.status == "unbounded" and fit.stderr.isna().all()


@pytest.mark.parametrize(
    "name", ["Lew", "Lottery", "Mavro", "Michelso", "NumAcc1", "NumAcc2", "NumAcc3", "NumAcc4", "PiDigits"]
)
def test_nist_univariate_sets_reach_the_float64_ceiling(name):
    path = shared(f"nist/univariate/{name}.dat")
    y = np.loadtxt(path, skiprows=60)
    mean, spread = (float(re.search(rf"{label}:\s+(\S+)", path.read_text())[1]) for label in ("ybar", " s"))
    (exact_mean,), (exact_error,) = exact_least_squares([[1] * len(y)], y)
    fit = lk.fit(lk.Gaussian(), y=y)
    assert [fit.estimate["mu"], fit.stderr["mu"]] == pytest.approx([exact_mean, exact_error], rel=4e-15)
    assert [fit.estimate["mu"], fit.residual_sd] == pytest.approx([mean, spread], rel=1e-8)


@pytest.mark.parametrize("seed", range(8))
def test_generated_ill_conditioned_polynomials_keep_13_digits(seed):
    rng = np.random.default_rng(seed)
    degree, offset, noise = int(rng.integers(1, 9)), 10 ** rng.uniform(0, 5), 10 ** rng.uniform(-8, 2)
    unit = rng.uniform(-1, 1, 25)
    x, y = (
        offset + unit * rng.uniform(1, 20),
        np.polyval(rng.normal(size=degree + 1), unit) + noise * rng.normal(size=25),
    )
    fit = lk.fit(lk.Polynomial(degree), x=x, y=y)
    np.testing.assert_allclose(
        [fit.estimate[:-1], fit.stderr[:-1]], exact_least_squares(powers(x, degree), y), rtol=1e-13
    )


@pytest.mark.parametrize("name", ["Filip", "years", "timestamps"])
def test_three_covariances_agree_on_hard_designs(name):
    degree, x, y = hard_design(name)
    fit = lk.fit(lk.Polynomial(degree), x=x, y=y)
    analytic = lk.covariance(fit, "analytic").to_numpy()
    errors = np.sqrt(analytic.diagonal())
    exact = exact_least_squares(powers(x, degree), y)[1] * np.sqrt(fit.dof / fit.n)
    np.testing.assert_allclose(errors[:-1], exact, rtol=1e-12)
    for method, tolerance in (("hessian", 1e-9), ("numerical", 1e-6)):
        assert np.abs((lk.covariance(fit, method).to_numpy() - analytic) / np.outer(errors, errors)).max() < tolerance


@pytest.mark.parametrize("seed", range(10))
def test_units_and_origins_change_no_conclusion(seed):
    rng = np.random.default_rng(seed)
    # Multiples of a power of two survive the shifts unrounded, so every difference is the fit's own.
    x, y = np.arange(28.0), np.round(256 * (0.02 * np.arange(28.0) ** 2 + rng.normal(size=28))) / 256
    x_unit, y_unit = 10.0 ** rng.integers(-30, 30, 2)
    x_shift, y_shift = 2.0 ** rng.integers(0, 31, 2)
    x_unit, y_unit = 2.0 ** np.round(np.log2([x_unit, y_unit]))
    plain = lk.fit(lk.Polynomial(2), x=x, y=y)
    for method in ("analytic", "autodiff"):
        moved = lk.fit(lk.Polynomial(2), x=(x + x_shift) * x_unit, y=(y + y_shift) * y_unit, method=method)
        assert moved.status == "ok"
        assert moved.loglik + 28 * np.log(y_unit) == pytest.approx(plain.loglik, abs=1e-8)
        for table in (lambda fit: lk.intervals(fit)[["estimate", "lower", "upper"]], lambda fit: fit.stderr):
            np.testing.assert_allclose(table(moved).loc["w2"] * x_unit**2 / y_unit, table(plain).loc["w2"], rtol=1e-8)
            np.testing.assert_allclose(table(moved).loc["sigma"] / y_unit, table(plain).loc["sigma"], rtol=1e-8)
    assert lk.compare(moved, routes=["analytic", "autodiff", "hessian", "numerical"]).passed


@pytest.mark.parametrize("rescale", [False, True])
def test_errors_match_weighted_least_squares(rescale):
    rng = np.random.default_rng(2)
    x, yerr = pd.DataFrame(rng.normal(size=(30, 2)), columns=["dose", "age"]), rng.uniform(0.5, 2, 30)
    y = 1 + x @ [2, -1] + yerr * rng.normal(size=30)
    peer = sm.WLS(y, sm.add_constant(x), weights=yerr**-2).fit(cov_type="nonrobust" if rescale else "fixed scale")
    fit = lk.fit(lk.Linear(), x=x, y=y, yerr=yerr, rescale=rescale)
    assert list(fit.estimate.index) == ["w0", "dose", "age", *["sigma"] * rescale]
    np.testing.assert_allclose([fit.estimate[:3], fit.stderr[:3]], [peer.params, peer.bse], rtol=1e-12)
    np.testing.assert_allclose(fit.residuals, peer.resid, atol=1e-12)
    if rescale:
        assert fit.loglik == pytest.approx(peer.llf, rel=1e-12)
    else:
        assert [fit.chi2, fit.pvalue] == pytest.approx([peer.ssr, stats.chi2.sf(peer.ssr, 27)], rel=1e-11)
        assert fit.loglik == pytest.approx(stats.norm.logpdf(peer.resid, scale=yerr).sum(), rel=1e-12)


@pytest.mark.parametrize("held", ["w0", "w1", "w2"])
def test_a_fixed_weight_is_an_offset(held):
    rng = np.random.default_rng(3)
    x, y, power = rng.uniform(1, 3, 20), rng.normal(size=20), int(held[1])
    peer = sm.OLS(y - 0.7 * x**power, np.delete(np.vander(x, 3, increasing=True), power, axis=1)).fit()
    fit = lk.fit(lk.Polynomial(2).fix(**{held: 0.7}), x=x, y=y)
    np.testing.assert_allclose([fit.estimate[:-1], fit.stderr[:-1]], [peer.params, peer.bse], rtol=1e-11)


def test_loglik_broadcasts_and_has_all_its_constants():
    data = lk.datasets.olympics()
    fit = lk.fit(lk.Polynomial(1), data=data, x="year", y="seconds")
    w0, sigma = np.array([[36.0], [36.5], [37.0]]), np.array([0.2, 0.4])
    mean = w0[..., None] + fit.estimate["w1"] * data["year"].to_numpy()
    expected = stats.norm.logpdf(data["seconds"].to_numpy(), mean, sigma[:, None]).sum(axis=-1)
    np.testing.assert_allclose(lk.loglik(fit, w0=w0, sigma=sigma), expected, rtol=1e-11)
    assert lk.loglik(fit) == pytest.approx(fit.loglik, rel=1e-13)


def test_fit_many_matches_numpy_and_keeps_a_hopeless_row_apart():
    rng = np.random.default_rng(4)
    x, y = np.linspace(0, 3, 12), rng.normal(size=(6000, 12))
    y[17] = 4.0
    with pytest.warns(lk.FitWarning, match="1 unbounded"):
        fits = lk.fit_many(lk.Polynomial(2), x=x, y=y)
    np.testing.assert_allclose(fits.estimate.iloc[:, :3].T, np.polynomial.polynomial.polyfit(x, y.T, 2), atol=1e-12)
    np.testing.assert_allclose(fits.stderr.iloc[-1, :3], sm.OLS(y[-1], np.vander(x, 3, True)).fit().bse, rtol=1e-12)
    assert list(np.flatnonzero(fits.status != "ok")) == [17]


def test_many_rows_go_through_in_blocks():
    rng = np.random.default_rng(5)
    x = rng.uniform(-1, 2, 300_001)
    y = np.sin(3 * x) + rng.normal(size=len(x))
    peer = sm.OLS(y, np.vander(x, 5, increasing=True)).fit(method="qr")
    fit = lk.fit(lk.Polynomial(4), x=x, y=y)
    np.testing.assert_allclose([fit.estimate[:-1], fit.stderr[:-1]], [peer.params, peer.bse], rtol=1e-9)
    np.testing.assert_allclose(fit.residuals, peer.resid, atol=1e-10)


def test_a_fit_prints_how_its_errors_were_made():
    fit = lk.fit(lk.Polynomial(1), data={"<b>x</b>": [1, 2, 3, 5], "y": [1, 3, 2, 6]}, x="<b>x</b>", y="y")
    assert all(word in str(fit) for word in ("least-squares", "residual_sd", "status: ok", "<b>x</b>"))
    assert "&lt;b&gt;x&lt;/b&gt;" in fit._repr_html_() and "<b>x</b>" not in fit._repr_html_()


def test_the_noise_alone_can_be_fitted():
    y = np.random.default_rng(5).normal(size=20)
    assert lk.fit(lk.Gaussian().fix(mu=0), y=y).estimate["sigma"] == pytest.approx(np.sqrt(np.mean(y**2)), rel=1e-12)
