"""Hold every NumPyro distribution with scalar rows to SciPy, in each form and through each call.

    python -m benchmarks.distributions [name ...] [--forms plain ...] [--stages density ...] [--limit seconds]

The cases run in a child process, which is replaced if one passes the time limit, so that a hang shows as one.
"""

import argparse
import collections
import contextlib
import functools
import itertools
import multiprocessing
import sys
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

import likelab as lk
from benchmarks.distribution_cases import FAMILIES, FORMS, case
from likelab.comparisons.checks.density import density as against_numpyro
from likelab.comparisons.checks.evidence import Case, Evidence
from likelab.models.distributions.densities import log_density
from likelab.models.distributions.swaps import SWAPS
from likelab.models.distributions.tails import censored_density, log_between, log_tail
from likelab.models.tracing.parts import assemble, dismantle

DRAWS, CASES_A_CHILD = 2000, 60
# The chance that a right sampler fails one case.
FALSE_FAILURE = 1e-6
EXTREMES = (0.0, -1.0, 1e-300, 1e-12, 1e12, 1e300, np.inf, np.nan)


class NotApplicable(Exception):
    pass


def swapped(distribution):
    arrays = []
    return assemble(dismantle(distribution, arrays), arrays, SWAPS)


def close(what, ours, right, rtol, atol):
    gap = np.where(ours == right, 0, np.abs(ours - right) / (atol + rtol * np.abs(right)))
    assert (gap <= 1).all(), f"{what} is off by {np.max(gap):.3g} tolerances"


def differences(function, steps):
    """The gradient and Hessian at 0 in units of the steps, by Richardson's extrapolation."""
    origin = np.zeros(len(steps))

    def scaled(move):
        return function(move * steps)

    fine, coarse = (approx_hess3(origin, scaled, step) for step in (2e-3, 4e-3))
    return approx_fprime(origin, scaled, 1e-4, centered=True).ravel(), (4 * fine - coarse) / 3


def check_draws(drawn, peer):
    """By the Dvoretzky-Kiefer-Wolfowitz inequality, which holds with point masses too."""
    drawn = np.sort(np.ravel(drawn))
    assert np.isfinite(drawn).all(), "some draws are not finite"
    points = drawn[:: len(drawn) // 200]
    gap = np.abs(np.searchsorted(drawn, points) / len(drawn) - peer.below(points)).max()
    assert gap < np.sqrt(np.log(2 / FALSE_FAILURE) / 2 / len(drawn)), f"the draws' cdf is off by {gap:.3f}"


def density(c, _=None):
    """The rows, two derivatives and a tail. A plain family must also draw rightly, and end at absurd parameters."""

    def rows(values):
        ours = swapped(c.family.ours(*values))
        if c.side is not None:
            return censored_density(ours, c.y, c.side)
        return log_density(ours, c.y) - (log_between(ours, *c.window) if c.window else 0)

    def gradient(values):
        # Reverse mode shows a NaN that a mask hides from forward mode.
        each, pull_back = jax.vjp(rows, values)
        (slope,) = pull_back(jnp.ones_like(each))
        return slope, {"rows": each, "gradient": slope}

    def everything(values):
        ours, key = swapped(c.family.ours(*values)), jax.random.key(0)
        hessian, found = jax.jacfwd(gradient, has_aux=True)(values)
        found["hessian"] = hessian
        if c.side is None and c.window is None:
            found["tail"] = log_tail(ours, c.y[:20], np.arange(20) % 2 == 0)
        if c.form == "plain":
            found["draws"] = ours.sample(key, (DRAWS,))
            with contextlib.suppress(NotImplementedError):
                found["mean"] = ours.mean
        return found

    truth = np.array(list(c.family.truth.values()), float)
    with jax.enable_x64(True):
        program = jax.jit(everything, compiler_options={"xla_backend_optimization_level": 0})
        found, peer = jax.tree.map(np.asarray, program(truth)), c.peer(truth)
        close("a row", found["rows"], c.rows(truth), 1e-9, 1e-9 + 10 * c.family.roughness)
        if len(truth):
            steps = np.full(len(truth), 0.1 if c.family.regular else 1e-3)
            gradient, hessian = differences(lambda move: c.rows(truth + move).sum(), steps)
            close("the gradient", found["gradient"] * steps, gradient, 1e-6, 1e-6)
            close("the Hessian", found["hessian"] * np.outer(steps, steps), hessian, 1e-5, 1e-5)
        if "tail" in found:
            right = np.where(np.arange(20) % 2, peer.below(c.y[:20]), peer.above(c.y[:20]))
            close("a tail", np.exp(found["tail"]), right, 1e-8, 1e-12 + c.family.roughness)
        if "draws" in found:
            check_draws(found["draws"], peer)
        for place, value in itertools.product(range(len(truth)), EXTREMES if "draws" in found else ()):
            jax.block_until_ready(program(jnp.asarray(truth).at[place].set(value)))


def model_of(c):
    if not c.family.truth:
        raise NotApplicable("no parameters")
    # Away from the truth, but inside the support.
    start = {name: 1.1 * value for name, value in c.family.truth.items()}
    return lk.Model(lambda x, **values: c.family.ours(*(values[name] for name in start)), start)


def fit_of(c):
    options = {"truncated": c.window} if c.window else {"censored": c.side}
    return lk.fit(model_of(c), y=c.y, **options)


def fit(c, fitted):
    estimate = fitted().estimate.to_numpy()
    assert fitted().status == "ok" or not c.family.regular, f"{fitted().status}: {fitted().message}"
    close("the log-likelihood", fitted().loglik, c.rows(estimate).sum(), 1e-10, 1e-8 + c.family.roughness)
    assert fitted().loglik >= c.rows(list(c.family.truth.values())).sum(), "the truth is likelier than the estimate"
    evidence = Evidence()
    against_numpyro(Case(fitted(), 0.95, 0, None), evidence)
    assert all(check.passed for check in evidence.checks), evidence.checks[0].detail
    if c.family.regular:
        gradient, hessian = differences(lambda move: c.rows(estimate + move).sum(), fitted().stderr.to_numpy())
        close("SciPy's score", gradient, 0, 0, 1e-4)
        close("a variance", np.diag(np.linalg.inv(-hessian)), 1, 1e-3, 0)


def intervals(c, fitted):
    table, truth = lk.intervals(fitted(), level=0.9999), np.array(list(c.family.truth.values()))
    assert ((table["lower"] < truth) & (truth < table["upper"])).all(), "a 99.99% interval misses the truth"
    assert (table["lower"] < table["upper"]).all() and np.isfinite(table[["lower", "upper"]]).any(axis=1).all()


def simulate(c, _):
    if c.side is not None:
        raise NotApplicable("the draws are the plain form's")
    options = {"truncated": c.window} if c.window else {}
    check_draws(lk.simulate(model_of(c), truth=c.family.truth, n=DRAWS, **options), c.peer(c.family.truth.values()))


def predict(c, fitted):
    """The band of a new value should leave about 10% on each side, under the fitted distribution."""
    band = lk.predict(fitted(), level=0.8).iloc[0]
    peer, low, high = c.family.peer(*fitted().estimate), band["obs_lower"], band["obs_upper"]
    if np.isnan(low) and not c.family.regular:
        raise NotApplicable("no band without standard errors")
    outside = np.array([peer.below(low), peer.above(high)])
    reaching = 1 - np.array([peer.above(low), peer.below(high)])
    assert (outside < 0.14).all() and (reaching > 0.06).all(), f"the band leaves {outside} outside"


def compare(_, fitted):
    lk.compare(fitted()).assert_passed()


STAGES = {stage.__name__: stage for stage in (density, fit, intervals, simulate, predict, compare)}


@functools.lru_cache(maxsize=1)
def prepared(name, form):
    c = case(name, form)
    return c, functools.cache(lambda: fit_of(c))


def run(name, form, stage):
    """The outcome of one case, what there is to say about it, and the CPU time that it took."""
    began, outcome = time.process_time(), ("passed", "")
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore", lk.FitWarning)
            STAGES[stage](*prepared(name, form))
    except NotApplicable as reason:
        outcome = "not applicable", str(reason)
    except (lk.ModelError, lk.DataError) as error:
        outcome = "refused", str(error)
    except AssertionError as error:
        outcome = "WRONG", str(error)
    except Exception as error:
        outcome = "CRASHED", f"{type(error).__name__}: {error}"
    return *outcome, time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", choices=[[], *FAMILIES], metavar="name", help="all by default")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--limit", type=float, default=180, help="seconds for one case")
    options, context, tally = parser.parse_args(), multiprocessing.get_context("spawn"), collections.Counter()
    # Compiled programs pile up, so a child is also replaced now and then.
    child = context.Pool(1, maxtasksperchild=CASES_A_CHILD)
    for job in itertools.product(options.names or FAMILIES, options.forms, options.stages):
        try:
            outcome, detail, seconds = child.apply_async(run, job).get(options.limit)
        except multiprocessing.TimeoutError:
            outcome, detail, seconds = "HUNG", "", options.limit
            child.terminate()
            child = context.Pool(1, maxtasksperchild=CASES_A_CHILD)
        tally[outcome] += 1
        print(*job, outcome, f"{seconds:.1f} s", " ".join(detail.split())[:240], sep=" | ", flush=True)
    child.terminate()
    print(", ".join(f"{count} {outcome}" for outcome, count in tally.items()))
    return any(outcome.isupper() for outcome in tally)


if __name__ == "__main__":
    sys.exit(main())
