"""Each check passes on right answers, and fails on a fault planted for it."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import nist_curves
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats
from shared_data import shared

import likelab as lk
from likelab.comparisons.checks import exact
from likelab.inference import least_squares
from likelab.inference.bayes import nuts
from likelab.inference.confidence import pivots
from likelab.inference.resampling.replicates import Source
from likelab.models.kinds.basis import Chebyshev

EXACT_ROUTES = ["analytic", "autodiff", "hessian", "numerical"]
WAITS = np.random.default_rng(0).exponential(2.0, 28)


def olympic_line():
    return lk.fit(lk.Polynomial(1), data=lk.datasets.olympics(), x="year", y="seconds")


def exponential(**derivation):
    return lk.Model(lambda x, rate: dist.Exponential(rate), {"rate": 1.0}, bounds={"rate": (0, None)}, **derivation)


def pareto(x, low):
    return dist.Pareto(low, 3.0)


def failed(report):
    assert not report.passed
    return set(report.checks.index[~report.checks["passed"]])


@pytest.fixture(scope="module")
def report():
    return lk.compare(olympic_line())


def test_every_route_agrees_on_the_olympic_line(report):
    report.assert_passed()
    assert not report.skipped and len(report.checks) == 11
    # A check passes for nothing if its tolerance is wide. Random ones count Monte Carlo errors.
    random = report.checks.index.str.contains("simulated|sampled|chains")
    assert report.checks["tolerance"][random].max() < 6 and report.checks["tolerance"][~random].max() < 1e-4
    peer = stats.linregress(report.fit.x, report.fit.y)
    assert list(report.estimates.loc["w1", ["analytic", "autodiff"]]) == pytest.approx([peer.slope] * 2, rel=1e-10)
    errors = report.stderrs.loc["w1"]
    assert list(errors[["analytic", "hessian", "numerical"]]) == pytest.approx(
        [peer.stderr * np.sqrt(26 / 28)] * 3, rel=1e-7
    )
    assert list(report.intervals.loc["w1", "exact"]) == pytest.approx(
        stats.t.interval(0.95, 26, peer.slope, peer.stderr)
    )
    wald_coverage = 2 * stats.t.cdf(stats.norm.ppf(0.975) * np.sqrt(26 / 28), 26) - 1
    assert report.coverage.loc["w1", "wald"] == pytest.approx(wald_coverage, abs=4 * np.sqrt(0.07 * 0.93 / 4000))


def test_the_text_starts_with_the_verdict_and_explains_the_differences(report):
    lines = [line for line in str(report).splitlines() if line]
    assert lines[1].startswith("Numerics: the routes agree") and lines[2].startswith("Assumptions:")
    assert any("understates the variance by D/N = 2/28" in finding for finding in report.findings)


def test_json_is_strict_and_a_seed_repeats(report):
    record = json.loads(report.to_json(), parse_constant=pytest.fail)
    assert record["passed"] is True and record["priors"]["sigma"] == "1 / sigma"
    assert record["estimates"]["analytic"]["w1"] == report.fit.estimate["w1"]
    assert lk.compare(olympic_line()).to_json() == report.to_json()


def test_a_right_derivation_passes():
    model = exponential(
        closed_form=lambda x, y: {"rate": 1 / y.mean()}, closed_form_cov=lambda x, y: y.mean() ** -2 / len(y)
    )
    report = lk.compare(lk.fit(model, y=WAITS))
    report.assert_passed()
    assert {"closed form = optimiser", "analytic = hessian covariance", "simulated = exact moments"} <= set(
        report.checks.index
    )


@pytest.mark.parametrize("method", ["auto", "analytic"])
@pytest.mark.filterwarnings("ignore:The fit is not-converged")
def test_a_wrong_derivation_fails_and_says_by_how_much(method):
    fit = lk.fit(exponential(closed_form=lambda x, y: {"rate": (len(y) - 1) / y.sum()}), y=WAITS, method=method)
    with pytest.raises(
        AssertionError, match=rf"'rate' is .* off by {-1 / WAITS.sum():.3g}, or {28**-0.5:.3g} standard errors"
    ):
        lk.compare(fit, routes=EXACT_ROUTES).assert_passed()


def test_a_mis_scaled_derived_covariance_fails():
    fit = lk.fit(exponential(closed_form_cov=lambda x, y: y.mean() ** -2 / (len(y) - 1)), y=WAITS)
    with pytest.raises(AssertionError, match=rf"variance of 'rate'.*ratio of {28 / 27:.6g}"):
        lk.compare(fit, routes=EXACT_ROUTES).assert_passed()


@pytest.mark.parametrize(("centre", "right"), [(np.median, True), (np.mean, False)])
def test_a_derivation_is_checked_where_there_are_no_standard_errors(centre, right):
    model = lk.Model(lambda x, m: dist.Laplace(m, 1.0), {"m": 1.0}, closed_form=lambda x, y: {"m": centre(y)})
    with pytest.warns(lk.FitWarning):
        fit = lk.fit(model, y=WAITS[:27])
    assert lk.compare(fit, routes=["analytic", "autodiff"]).passed is right


@pytest.mark.filterwarnings("ignore:The fit is")
@pytest.mark.parametrize(("factor", "right"), [(1, True), (1 + 2e-16, True), (1.001, False)])
def test_a_derived_threshold_passes_though_rounding_puts_it_outside_the_support(factor, right):
    model = lk.Model(pareto, {"low": 0.5}, closed_form=lambda x, y: {"low": factor * y.min()})
    assert lk.compare(lk.fit(model, y=[2.3, 2.9, 4.1]), routes="analytic").passed is right


def test_rounding_in_a_near_perfect_fit_is_no_higher_maximum():
    data = nist_curves.read(shared("nist/nonlinear/Lanczos1.dat"))
    fit = lk.fit(lk.Curve(nist_curves.lanczos, {"b": data.starts[1]}), x=data.x, y=data.y)
    report = lk.compare(fit, routes=["autodiff"])
    assert report.passed and "higher maximum" not in report.verdict[0]


@pytest.mark.parametrize(
    ("derivative", "check"),
    [
        (lambda t: 1.01 / t, "autodiff = finite-difference score"),
        (lambda t: 1 / t + 0.05 * (t - 1 / WAITS.mean()), "autodiff = finite-difference Hessian"),
    ],
)
@pytest.mark.filterwarnings("ignore:The fit is")
def test_a_wrong_gradient_fails(derivative, check):
    log = jax.custom_jvp(jnp.log)
    log.defjvp(lambda primals, tangents: (jnp.log(*primals), derivative(*primals) * tangents[0]))
    model = lk.Model.from_logpdf(lambda x, y, rate: log(rate) - rate * y, {"rate": 1.0}, bounds={"rate": (0, None)})
    assert check in failed(lk.compare(lk.fit(model, y=WAITS), routes=EXACT_ROUTES))


@pytest.mark.parametrize(
    "draw",
    [lambda key, rate: 1.05 * jax.random.exponential(key) / rate, lambda key, rate: 2 * jax.random.uniform(key) / rate],
)
def test_a_sampler_that_disagrees_with_its_density_fails(draw):
    model = lk.Model.from_logpdf(
        lambda x, y, rate: jnp.log(rate) - rate * y,
        {"rate": 1.0},
        sample=lambda key, x, rate: draw(key, rate),
        bounds={"rate": (0, None)},
    )
    assert failed(lk.compare(lk.fit(model, y=WAITS), routes=["simulation"])) == {"simulated = exact moments"}


def plant(monkeypatch, owner, name, distort):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: distort(original(*args, **kwargs)))


def test_a_wrong_closed_form_fails(monkeypatch):
    plant(monkeypatch, least_squares, "solve", lambda found: dataclasses.replace(found, z=found.z + 1e-5))
    assert failed(lk.compare(olympic_line(), routes=["analytic"])) >= {
        "closed form = optimiser",
        "zero score at the estimate",
    }


def test_a_mis_scaled_analytic_covariance_fails(monkeypatch):
    plant(monkeypatch, least_squares, "solve", lambda found: dataclasses.replace(found, root=found.root * (1 + 1e-8)))
    assert failed(lk.compare(olympic_line(), routes=EXACT_ROUTES)) == {"analytic = hessian covariance"}


def test_a_wrong_map_to_the_users_units_fails(monkeypatch):
    plant(monkeypatch, Chebyshev, "transform", lambda matrix: matrix * 1.001)
    assert failed(lk.compare(olympic_line(), routes=EXACT_ROUTES)) == {"log-likelihood in the user's units"}


def test_a_wrong_profile_fails(monkeypatch):
    plant(monkeypatch, exact.interval_methods, "table", lambda found: found._replace(upper=found.upper * 1.001))
    assert failed(lk.compare(olympic_line(), routes=["profile"])) == {"profile = its closed form"}


def test_a_profile_above_the_maximum_fails():
    fit = lk.fit(exponential(), y=WAITS)
    fit.fitted.solution.loglik[:] -= 3
    assert failed(lk.compare(fit, routes=["profile"])) == {"profiles stay below the maximum"}


def test_a_biased_simulator_fails(monkeypatch):
    plant(monkeypatch, Source, "draw", lambda y: y.with_values(y.values + 0.01))
    assert "simulated = exact moments" in failed(lk.compare(olympic_line(), routes=["simulation"]))


def test_an_exact_interval_that_does_not_cover_fails(monkeypatch):
    plant(monkeypatch, pivots, "t_quantile", lambda quantile: 0.9 * quantile)
    assert failed(lk.compare(olympic_line(), routes=["simulation"])) == {"simulated = exact coverage"}


@pytest.mark.parametrize("distort", [lambda u: u + 0.15, lambda u: u * 1.12])
def test_a_biased_posterior_sampler_fails(monkeypatch, distort):
    fit, original = olympic_line(), nuts._run_chain
    centre = np.stack([np.zeros((1, 3)), fit.fitted.solution.z, fit.fitted.solution.theta])
    scale = np.stack([np.ones((1, 3)), np.linalg.norm(fit.fitted.solution.root, axis=2), fit.stderr.to_numpy()[None]])

    def run_chain(*args):
        points, statistics = original(*args)
        return centre + scale * distort((np.asarray(points) - centre) / scale), statistics

    monkeypatch.setattr(nuts, "_run_chain", run_chain)
    assert failed(lk.compare(fit, routes=["posterior"])) == {"sampled = exact posterior"}


@pytest.mark.parametrize("fields", [("z", "theta"), ("z",), ("theta",), ("root", "error_root")])
def test_a_wrong_closed_form_does_not_move_the_posterior_and_fails_its_check(monkeypatch, fields):
    right = olympic_line()
    move = 20 * right.fitted.solution.root[:, :, 1]
    moves = {"z": move, "theta": move @ right.problem.transform}

    def distort(found):
        wrong = {name: getattr(found, name) + moves.get(name, getattr(found, name)) for name in fields}
        return dataclasses.replace(found, **wrong)

    plant(monkeypatch, least_squares, "solve", distort)
    report, peer = lk.compare(olympic_line(), routes=["posterior"]), stats.linregress(right.x, right.y)
    assert "sampled = exact posterior" in failed(report)
    assert report.estimates.loc["w1", "posterior"] == pytest.approx(peer.slope, abs=0.1 * peer.stderr)
    assert report.stderrs.loc["w1", "posterior"] == pytest.approx(peer.stderr * stats.t(26).std(), rel=0.08)


def test_stuck_chains_fail(monkeypatch):
    plant(monkeypatch, nuts, "_run_chain", lambda chain: (np.repeat(chain[0][:, :25], 40, axis=1), chain[1]))
    assert "healthy chains" in failed(lk.compare(olympic_line(), routes=["posterior"]))


def test_a_failed_fit_fails_and_its_routes_say_why():
    model = lk.Model(lambda x, a, b: dist.Bernoulli(logits=a + b * x), {"a": 0.0, "b": 0.0})
    with pytest.warns(lk.FitWarning):
        fit = lk.fit(model, x=np.arange(8.0) - 3.5, y=[0, 0, 0, 0, 1, 1, 1, 1])
    report = lk.compare(fit, routes=[*EXACT_ROUTES, "profile", "simulation"])
    assert failed(report) == {"regular maximum"}
    assert "unbounded" in report.verdict[0] and "not tested" in report.verdict[1]
    assert "unbounded" in report.skipped["simulation"] and "closed form" in report.skipped["analytic"]
    assert json.loads(report.to_json(), parse_constant=pytest.fail)["best"]["b"]["upper"] == "inf"


def test_intervals_that_overlap_skip_what_they_rule_out():
    fit = lk.fit(exponential(), between=(0.9 * WAITS, 1.2 * WAITS))
    report = lk.compare(fit, routes=["numerical", "simulation"])
    assert report.passed and "overlap" in report.skipped["simulation"] and "overlap" in report.verdict[1]


def test_large_data_scale_the_simulation_and_say_so(monkeypatch):
    monkeypatch.setattr("likelab.comparisons.checks.simulation.BUDGET", 2e5)
    report = lk.compare(olympic_line(), routes=["simulation"])
    assert report.passed and 100 <= report.replicates < 4000
    assert any(f"scaled down from 4,000 to {report.replicates}" in finding for finding in report.findings)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"routes": ["hesian"]}, "must be one of analytic"),
        ({"routes": []}, "must be one of"),
        ({"routes": ["hessian"], "priors": {"w0": dist.Normal()}}, "leaves out 'posterior'"),
        ({"routes": ["posterior"], "priors": {"w7": dist.Normal()}}, "priors names 'w7'"),
        ({"level": 95}, "between 0 and 1"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(lk.ModelError, match=cause):
        lk.compare(olympic_line(), **options)
