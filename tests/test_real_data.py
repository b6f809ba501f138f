"""Groups, joint fits, correlated noise, errors in x, and values that are not seen as they are."""

import pickle

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import statsmodels.api as sm
from r_cases import answers, data, numbers
from scipy import optimize, stats

import likelab as lk

enzyme = lk.Curve(lambda x, vmax, k: vmax * x / (k + x), {"vmax": 200, "k": 0.1})
line = lk.Curve(lambda x, a, b: a + b * x, {"a": 1, "b": 0})
weibull = lk.Model(lambda x, scale, shape: dist.Weibull(scale, shape), {"scale": 1000, "shape": 2})
X = np.linspace(0, 3, 12)
Y = 1 + 2 * X + np.random.default_rng(0).normal(0, 0.3, 12)


def close(found, wanted, rtol=1e-5):
    np.testing.assert_allclose(found, numbers(wanted) if isinstance(wanted, dict) else wanted, rtol=rtol)


def test_copies_by_a_factor_match_r():
    wanted, frame = answers("puromycin_both")["shared_k"], data("puromycin_both")
    model = enzyme.by("state", "vmax").derive(peak=lambda vmax: 2 * vmax, gap=lambda vmax: vmax[0] - vmax[1])
    fit = lk.fit(model, data=frame, x="conc", y="rate")
    assert fit.problem.names[:3] == ["vmax[treated]", "vmax[untreated]", "k"]
    assert fit.problem.names[-3:] == ["peak[treated]", "peak[untreated]", "gap"]
    close(fit.estimate.iloc[:3], wanted["estimate"])
    close(fit.stderr.iloc[:3], wanted["se_least_squares"])
    close(fit.loglik, wanted["loglik"])
    band = lk.predict(fit, {"conc": [1e9], "state": ["untreated"]}, covariance="least-squares")
    close(band.loc[0, ["mean", "stderr"]], [wanted["estimate"]["v2"], wanted["se_least_squares"]["v2"]])
    with pytest.raises(lk.DataError, match=r"'boiled'.*fitted levels are 'treated', 'untreated'"):
        lk.predict(fit, {"conc": [1.0], "state": ["boiled"]})


def test_a_function_that_runs_along_x_gets_each_group_alone():
    def running(x, rate):
        return jax.lax.scan(lambda total, step: (total + rate * step,) * 2, jnp.zeros(()), x)[1]

    frame = pd.DataFrame({"x": X, "g": list("ab") * 6, "y": Y})
    fit = lk.fit(lk.Curve(running, {"rate": 1}).by("g", "rate", "sigma"), data=frame, x="x", y="y")
    for name, group in frame.groupby("g"):
        alone = sm.OLS(group.y, group.x.cumsum()).fit()
        close(fit.estimate[[f"rate[{name}]", f"sigma[{name}]"]], [alone.params.item(), np.sqrt(alone.ssr / 6)], 1e-7)


def test_a_joint_fit_with_a_measurement():
    """With known errors, this is weighted least squares with one more row."""
    parts = {
        "a": line.on(x=X[:7], y=Y[:7], yerr=0.3),
        "b": lk.Curve(lambda x, b: b * x, {"b": 1}).on(x=X, y=Y - 1, yerr=0.5),
    }
    fit = lk.fit(parts | {"slope": lk.measured(b=(1.9, 0.05))})
    columns = np.vstack([np.column_stack([np.ones(7), X[:7]]), np.column_stack([0 * X, X]), [0, 1]])
    errors = np.r_[[0.3] * 7, [0.5] * 12, 0.05]
    wanted = sm.WLS(np.r_[Y[:7], Y - 1, 1.9], columns, errors**-2).fit(cov_type="fixed scale")
    close(fit.estimate, wanted.params, 1e-8)
    close(fit.cov, wanted.cov_params(), 1e-8)
    close(lk.intervals(fit)[["lower", "upper"]], wanted.conf_int(), 1e-6)
    band = lk.predict(fit, [2.0], part="b").iloc[0]
    close(band[["mean", "lower", "upper"]], 2 * np.r_[wanted.params[1], wanted.conf_int()[1]], 1e-6)
    assert band["obs_upper"] - band["mean"] == pytest.approx(1.96 * np.hypot(0.5, 2 * wanted.bse[1]), rel=0.05)
    drawn = lk.simulate(parts | {"slope": lk.measured(b=(1.9, 0.05))}, truth={"a": 1, "b": 2}, size=2000)
    assert drawn["a"].shape == (2000, 7) and drawn["slope"].std() == pytest.approx(0.05, rel=0.08)
    assert pickle.loads(cloudpickle.dumps(fit.problem)).names == ["a", "b"]


def test_each_curve_of_a_joint_fit_has_its_own_noise():
    fit = lk.fit({"near": lk.Gaussian().on(y=[9.9, 10.1, 10.2]), "far": lk.Gaussian().on(y=[7.0, 12.0, 14.0, 9.0])})

    def profile(mu):
        return 3 * np.log(np.mean((mu - np.array([9.9, 10.1, 10.2])) ** 2)) + 4 * np.log(
            np.mean((mu - np.array([7, 12, 14, 9])) ** 2)
        )

    assert list(fit.estimate.index) == ["mu", "sigma[near]", "sigma[far]"]
    close(fit.estimate["mu"], optimize.minimize_scalar(profile, (9.9, 10.1), tol=1e-12).x, 1e-7)


def test_autoregressive_noise_matches_r():
    wanted, frame = answers("lake_huron")["ml"], data("lake_huron").sample(frac=1, random_state=0)
    start = {"a": 0, "b": 0, "sigma": 1, "rho": 0}
    model = lk.Model(lambda x, a, b, sigma, rho: lk.AR1(a + b * x, sigma, rho, time=x), start)
    fit = lk.fit(model, data=frame, x="t", y="y")
    close([*fit.estimate, fit.loglik], wanted)
    with pytest.raises(lk.DataError, match="time 1875 is repeated, in row 0 and row 1"):
        lk.fit(model, x=np.r_[1875, np.arange(1875, 1972)], y=frame.y.to_numpy())


@pytest.mark.parametrize(
    ("rho", "times"), [(0.7, [0, 0.3, 2, 2.1, 7]), (-0.6, [0, 1, 4, 6, 7]), (0.0, [0, 1, 4, 6, 7])]
)
def test_the_density_of_ar1_with_gaps(rho, times):
    times, sigma = np.array(times, float), np.array([1, 2, 0.5, 1, 3])
    covariance = np.outer(sigma, sigma) * rho ** np.abs(times - times[:, None])
    with jax.enable_x64(True):
        found = jax.jit(lambda rho: lk.AR1(1.0, sigma, rho, times).log_prob(Y[:5]))(rho)
    close(found, stats.multivariate_normal(np.ones(5), covariance).logpdf(Y[:5]), 1e-12)


@pytest.mark.parametrize("model", [lk.Polynomial(1), line])
def test_a_known_covariance_is_generalised_least_squares(model):
    covariance = np.outer(1 + X, 1 + X) * 0.5 ** np.abs(X - X[:, None])
    fit, wanted = (
        lk.fit(model, x=X, y=Y, ycov=covariance, rescale=True),
        sm.GLS(Y, sm.add_constant(X), covariance).fit(),
    )
    close([*fit.estimate.iloc[:2], *fit.stderr.iloc[:2], fit.loglik], [*wanted.params, *wanted.bse, wanted.llf], 1e-8)
    if fit.method == "analytic":
        close(lk.intervals(fit).iloc[:2, 1:3], wanted.conf_int(), 1e-8)
        close(lk.fit(model, x=X, y=Y, ycov=covariance).chi2, wanted.ssr, 1e-10)


def test_errors_in_x_give_yorks_line():
    wanted = answers("pearson_york")
    fit = lk.fit(lk.Polynomial(1), data=data("pearson_york"), x="x", y="y", xerr="xerr", yerr="yerr")
    close(fit.estimate, wanted["estimate"])
    close(fit.stderr, wanted["se_observed"])
    close(fit.chi2, wanted["chi2"])


def test_errors_in_x_on_a_curve_match_a_fit_of_every_true_x():
    rng = np.random.default_rng(1)
    x, y = X + rng.normal(0, 0.1, 12), 5 * np.exp(-X) + rng.normal(0, 0.05, 12)
    fit = lk.fit(lk.Curve(lambda x, a, k: a * jnp.exp(-k * x), {"a": 1, "k": 0.3}), x=x, y=y, xerr=0.1, yerr=0.05)

    def misfit(p):
        return np.r_[(y - p[0] * np.exp(-p[1] * p[2:])) / 0.05, (x - p[2:]) / 0.1]

    wanted = optimize.least_squares(misfit, np.r_[5, 1, x], xtol=1e-14, ftol=1e-14, gtol=1e-14)
    close([*fit.estimate, fit.chi2], [*wanted.x[:2], 2 * wanted.cost], 1e-6)


def test_delayed_entry_matches_r():
    frame, wanted = data("channing"), answers("channing")["exact"]
    fit = lk.fit(weibull, data=frame, y="exit", censored=1 - frame.died, truncated=("entry", None))
    close(fit.estimate, wanted["estimate"])
    close(fit.stderr, wanted["se_observed"])
    close(fit.loglik, wanted["loglik"])
    assert f"457 rows, {457 - frame.died.sum()} of them censored" in repr(fit)


def test_intervals_with_counts_match_r():
    wanted = answers("cracks")
    fit = lk.fit(weibull, data=data("cracks"), between=("low", "high"), counts="count")
    close([*fit.estimate, fit.loglik], [*numbers(wanted["estimate"]), wanted["loglik"]])
    assert fit.n == 167


def test_the_ends_of_a_window_and_of_an_interval_hold_their_counts():
    low, high = np.array([1, 2, 3, 5, 1.0]), np.array([1, 4, 3, np.inf, 2])
    fit = lk.fit(lk.Model(lambda x, m: dist.Poisson(m), {"m": 1}), between=(low, high), truncated=(1, None))

    def cost(m):
        return -np.log((stats.poisson.cdf(high, m) - stats.poisson.cdf(low - 1, m)) / -np.expm1(-m)).sum()

    wanted = optimize.minimize_scalar(cost, (1, 4), tol=1e-12)
    close([fit.estimate["m"], fit.loglik], [wanted.x, -wanted.fun], 1e-7)


@pytest.mark.parametrize(
    "model", [lk.Polynomial(1), lk.Model(lambda x, a, b: dist.Poisson(jnp.exp(a + b * x)), {"a": 1, "b": 0})]
)
def test_counts_equal_the_expanded_rows(model):
    counts, y = np.array([3, 1, 0, 5, 2, 9, 4, 1, 7, 6, 2, 8]), np.round(10 * Y)
    short, long = ({"x": X, "y": y, "counts": counts}, {"x": X.repeat(counts), "y": y.repeat(counts)})

    def results(given):
        fit = lk.fit(model, **given)
        return [
            [*fit.estimate, *fit.stderr, fit.bic, fit.dof, fit.residual_sd],
            lk.intervals(fit).iloc[:, :3],
            lk.covariance(fit, "hc3"),
            lk.bias(fit)["bias"] + 1,
            lk.covariance(fit, "bootstrap", replicates=20),
            lk.select([model], **given)["loo"],
        ]

    for found, wanted in zip(results(short), results(long), strict=True):
        close(found, wanted, 1e-6)


def test_clusters_match_r():
    frame, wanted = data("chickweight"), answers("chickweight")
    x = pd.get_dummies(frame[["Time", "Diet"]], drop_first=True)
    fit = lk.fit(lk.Linear(), x=x, y=frame.weight, cluster=frame.Chick)
    close(fit.stderr.iloc[:5], wanted["se"])
    table = lk.intervals(fit)
    close(table.iloc[:5, 1:3], wanted["ci95"])
    assert fit.stderr_method == "cluster" and set(table["method"]) == {"cluster"}
    close(lk.predict(fit, np.zeros((1, 4))).loc[0, ["lower", "upper"]], wanted["ci95"]["(Intercept)"])


def test_several_responses_and_complex_data():
    y = np.column_stack([Y, 3 - X + np.random.default_rng(1).normal(0, 2, 12)])
    alone = [sm.OLS(column, sm.add_constant(X)).fit() for column in y.T]
    start, weights = {"a": np.zeros(2), "b": np.zeros(2)}, np.array([fit.params for fit in alone]).T.ravel()
    both = lk.fit(lk.Curve(lambda x, a, b: a + b * x[:, None], start), x=X, y=y)
    close(both.estimate, [*weights, *(np.sqrt(fit.ssr / 12) for fit in alone)], 1e-7)
    close(both.residuals, np.column_stack([fit.resid for fit in alone]), 1e-6)
    model = lk.Curve(lambda x, a, b: a[0] + 1j * a[1] + (b[0] + 1j * b[1]) * x, start)
    fit = lk.fit(model, x=X, y=y @ [1, 1j])
    close(fit.estimate, [*weights, np.sqrt(sum(fit.ssr for fit in alone) / 24)], 1e-7)
    close(lk.predict(fit, [0.0], covariance="hessian").loc[(0.0, "imaginary"), "mean"], weights[1], 1e-7)
    assert lk.simulate(model, truth=fit.estimate, x=X, size=3).dtype == complex


def test_a_study_censors_the_draws_of_simulate():
    truth, waits = {"rate": 1.0}, lk.Model(lambda x, rate: dist.Exponential(rate), {"rate": 1})
    y = lk.simulate(waits, truth=truth, n=30, size=40)
    study = lk.study(waits, truth=truth, n=30, censor_at=0.8, replicates=40, intervals=())
    close(study.estimates["rate"], (y <= 0.8).sum(axis=1) / np.minimum(y, 0.8).sum(axis=1), 1e-7)


UNEVEN = np.eye(12) + np.eye(12, k=1) / 2
OTHER = lk.Curve(lambda x, a: a[0] * x, {"a": np.ones(2)})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"ycov": UNEVEN}, r"not symmetric: entry \(0, 1\)"),
        ({"ycov": np.ones((12, 12))}, "not positive definite: the rows before it leave row 1"),
        ({"ycov": np.eye(11)}, r"shape \(12, 12\)"),
        ({"ycov": np.eye(12), "yerr": 1}, "cannot be given together"),
        ({"y": None, "between": (Y, Y - 1)}, "row 0 .* low end of between is above"),
        ({"y": None, "between": (Y, np.where(X > 1, np.nan, Y))}, "NaN in row 4"),
        ({"truncated": (2, None)}, "row 0, outside its window of 2 to inf"),
        ({"counts": -np.ones(12)}, "counts must be whole numbers, and not negative"),
        ({"counts": X}, "row 1 .* counts must be whole"),
        ({"cluster": ["a"] * 12}, "only one cluster"),
        ({"cluster": ["a", None, "b"] * 4}, "row 1 .* needs a label"),
        ({"xerr": 0.1}, "yerr beside it"),
        ({"y": np.ones((12, 3))}, "fit_many"),
        ({"y": Y + 1j}, "returns real numbers, but y holds complex"),
    ],
)
def test_bad_data_are_named(given, message):
    with pytest.raises((lk.DataError, lk.ModelError), match=message):
        lk.fit(line, **{"x": X, "y": Y} | given)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: OTHER.on(x=X, y=Y), "'a' is shared, but has shape"),
        (lambda: lk.Curve(lambda x, a: a, {"a": -2}, bounds={"a": (None, -1)}).on(y=Y), "bounds in 'two' conflict"),
        (lambda: lk.measured(c=(1, 0.1)), "measures 'c', but the free parameters"),
        (lambda: lk.measured(a=(1, 0)), "greater than 0"),
        (lambda: line, r"dict of model.on"),
    ],
)
def test_a_bad_joint_fit_is_named(other, message):
    with pytest.raises(lk.ModelError, match=message):
        lk.fit({"one": lk.Curve(lambda x, a: a, {"a": 2}, bounds={"a": (0, None)}).on(y=Y), "two": other()})


def test_errors_in_x_refuse_a_curve_that_mixes_its_rows():
    with pytest.raises(lk.ModelError, match="that row's x alone"):
        lk.fit(lk.Curve(lambda x, a, b: a + b * (x - x.mean()), {"a": 1, "b": 1}), x=X, y=Y, xerr=0.1, yerr=0.1)
