"""The posterior: warm beside nutpie, and cold beside NumPyro's defaults. Run as a program, it makes one cold run."""

import importlib.util
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import likelab as lk
from benchmarks.timing import Row, agree, timed, timed_process


def _effective_draws(draws: Any) -> float:
    """The least bulk effective size of chains x draws x parameters."""
    from arviz_stats.base import array_stats

    return float(array_stats.ess(np.moveaxis(draws, -1, 0)).min())


def _draws(tree: Any, names: Any) -> Any:
    return np.stack([tree["posterior"][name] for name in names], axis=-1)


def _warm_row(name: str, fit: Any, mean: Callable[[Any], Any], priors: Callable[[Any], list[Any]]) -> Row:
    """nutpie samples the same model, compiled from PyMC by Numba. ``priors(pm)`` makes the mean's parameters."""
    import nutpie
    import pymc as pm

    with pm.Model() as model:
        parameters = priors(pm)
        sigma = pm.math.exp(pm.Flat("log_sigma"))
        pm.Normal("y", mean(parameters), sigma, observed=fit.y)
        pm.Deterministic("all", pm.math.concatenate([pm.math.stack(parameters).ravel(), sigma[None]]))
    compiled = nutpie.compile_pymc_model(model)
    ours, tree = timed(lambda: lk.posterior(fit))
    theirs, trace = timed(lambda: nutpie.sample(compiled, chains=4, seed=1, adaptation="low_rank", progress_bar=False))
    mine, found = _draws(tree, fit.estimate.index), np.array(trace["posterior"]["all"])
    agree(mine.mean(axis=(0, 1)), found.mean(axis=(0, 1)), found.std(axis=(0, 1)), 0.15)
    work = f"`posterior`, warm, an effective draw, {name}"
    return Row(work, ours / _effective_draws(mine), "nutpie, low rank", theirs / _effective_draws(found), 2)


def _linear_row(name: str, model: Any, x: Any, y: Any, design: Any) -> Row:
    fit = lk.fit(model, x=x, y=y)
    return _warm_row(name, fit, lambda w: design @ w[0], lambda pm: [pm.Flat("w", shape=design.shape[1])])


def warm_posteriors() -> Iterator[Row]:
    if importlib.util.find_spec("nutpie") is None:
        print("The warm posterior rows need nutpie, which needs Python 3.12 or later.", file=sys.stderr)
        return
    rng, (year, seconds) = np.random.default_rng(0), lk.datasets.olympics().to_numpy().T
    yield _linear_row("the Olympic line", lk.Polynomial(1), year, seconds, np.vander(year, 2, increasing=True))
    x = rng.uniform(-5, 5, 80)
    y = 5 * x**3 - x**2 + x + rng.normal(0, 17.3, 80)
    yield _linear_row("degree 8, N = 80", lk.Polynomial(8), x, y, np.vander(x, 9, increasing=True))
    x = rng.normal(size=(1000, 5))
    y = x.sum(axis=1) + rng.normal(size=1000)
    yield _linear_row("5 predictors, N = 1,000", lk.Linear(), x, y, np.column_stack([np.ones(1000), x]))
    conc, rate = lk.datasets.puromycin()[["conc", "rate"]].to_numpy().T
    fit = lk.fit(lk.Curve(lambda x, v, k: v * x / (k + x), {"v": 200, "k": 0.1}), x=conc, y=rate)

    def priors(pm: Any) -> list[Any]:
        return [pm.Normal(name, fit.estimate[name], 20 * fit.stderr[name]) for name in ("v", "k")]

    yield _warm_row("an enzyme's curve", fit, lambda p: p[0] * conc / (p[1] + conc), priors)


def _cold_run(sampler: str, degree: int) -> str:
    """Sample a raw polynomial in the Olympic years. Returns the worst R-hat."""
    from arviz_stats.base import array_stats

    year, seconds = lk.datasets.olympics().to_numpy().T
    if sampler == "likelab":
        fit = lk.fit(lk.Polynomial(degree), x=year, y=seconds)
        draws = _draws(lk.posterior(fit), fit.estimate.index)
    else:
        import jax
        import numpyro
        import numpyro.distributions as dist

        def program() -> None:
            weights = numpyro.sample("w", dist.ImproperUniform(dist.constraints.real, (), (degree + 1,)))
            log_sigma = numpyro.sample("log_sigma", dist.ImproperUniform(dist.constraints.real, (), ()))
            mean = np.vander(year, degree + 1, increasing=True) @ weights
            numpyro.sample("y", dist.Normal(mean, jax.numpy.exp(log_sigma)), obs=seconds)

        numpyro.enable_x64()
        mcmc = numpyro.infer.MCMC(numpyro.infer.NUTS(program), num_warmup=1000, num_samples=1000, num_chains=4)
        mcmc.run(jax.random.key(0))
        draws = np.asarray(mcmc.get_samples(group_by_chain=True)["w"])
    return f"{array_stats.rhat(np.moveaxis(draws, -1, 0)).max():.3f}"


def cold_posteriors() -> Iterator[Row]:
    for degree in (1, 8):
        (ours, our_r_hat), (theirs, their_r_hat) = (
            timed_process([sys.executable, "-m", __name__, sampler, str(degree)], repeats)
            for sampler, repeats in (("likelab", 2), ("numpyro", 1))
        )
        work = f"`posterior`, a new process, raw years, degree {degree} (R-hat {our_r_hat.strip()})"
        yield Row(work, ours, f"NumPyro's defaults (R-hat {their_r_hat.strip()})", theirs, 5)


if __name__ == "__main__":
    print(_cold_run(sys.argv[1], int(sys.argv[2])))
