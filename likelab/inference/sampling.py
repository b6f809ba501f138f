"""The posterior route: NumPyro's NUTS in a whitened space, checked, and returned as an ArviZ tree."""

import functools
import json
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc import hmc

from likelab.inference.batching import compiled, in_parallel, kernel
from likelab.inference.fitted import Fitted, with_quantities
from likelab.inference.interval_routes import maximum_likelihood
from likelab.inference.one_call import in_one_call, is_plain
from likelab.inference.priors import priors_for
from likelab.inference.progress import progress
from likelab.inference.replicates import generator
from likelab.inference.results import Fit, checked
from likelab.inference.sampler_space import Space, space_for
from likelab.models.arrays import Array, Floats, quietly
from likelab.models.errors import FitWarning, ModelError
from likelab.models.limits import MAX_CHAINS, MAX_DRAWS, MAX_VALUES, whole_number
from likelab.models.parameters import split

# The pointwise log-likelihood is left out when it would have more values than this.
MOST_POINTWISE = 50_000_000
STATISTICS = ("diverging", "n_steps", "acceptance_rate", "energy", "lp", "step_size")


class Tuning(NamedTuple):
    warmup: int
    adapt_mass: bool
    acceptance: float


# The whitening does the mass matrix's job, unless the posterior is far from normal.
QUICK, THOROUGH = Tuning(150, False, 0.8), Tuning(1000, True, 0.95)


def _chain(tuning: Tuning, draws: int, space: Space, seed: Array, start: Array) -> tuple[Array, Array]:
    run = functools.partial(_transitions, tuning, draws)
    plain = is_plain(jax.grad(space.potential), start)
    record = in_one_call(run, space, seed, start) if plain else run(space, seed, start)
    z, theta, _ = jax.vmap(space.place)(record[:, : start.size])
    return jnp.stack([z, theta]), record[:, start.size :]


def _transitions(tuning: Tuning, draws: int, space: Space, seed: Array, start: Array) -> Array:
    """A row for each draw: its point, then its statistics."""
    begin, transition = hmc(space.potential)
    state = begin(
        jnp.where(jnp.isfinite(space.potential(start)), start, 0.0),
        tuning.warmup,
        step_size=0.8,
        adapt_mass_matrix=tuning.adapt_mass,
        dense_mass=tuning.adapt_mass,
        target_accept_prob=tuning.acceptance,
        max_tree_depth=10 if tuning.adapt_mass else 7,
        rng_key=jax.random.key(seed),
    )

    def advance(state: Any, _: None) -> tuple[Any, Array]:
        state = transition(state)
        statistics = (state.diverging, state.num_steps, state.accept_prob, state.energy, -state.potential_energy)
        return state, jnp.concatenate([state.z, jnp.array([*statistics, state.adapt_state.step_size], float)])

    return jax.lax.scan(advance, state, length=tuning.warmup + draws)[1][tuning.warmup :]


_run_chain = compiled(_chain, static=(0, 1))


class Health(NamedTuple):
    r_hat: float
    ess: float
    """The worst bulk or tail effective size."""
    divergences: int
    r_hat_limit: float
    ess_limit: float

    @property
    def good(self) -> bool:
        return self.r_hat < self.r_hat_limit and self.ess >= self.ess_limit and not self.divergences

    def __str__(self) -> str:
        return f"R-hat is {self.r_hat:.3f}, the effective size {self.ess:.0f}, and {self.divergences} draws diverged"


class Draws(NamedTuple):
    """Arrays are chains x draws x something."""

    z: Floats
    theta: Floats
    statistics: Floats
    health: Health
    priors: dict[str, str]
    tuning: Tuning


def effective_size(values: Floats) -> Floats:
    """For the mean of each of the values on the last axis."""
    from arviz_stats.base import array_stats

    return array_stats.ess(np.moveaxis(values, -1, 0), method="mean")


@quietly
def health_of(theta: Floats, divergences: int) -> Health:
    """Rank-normalised split R-hat and effective sizes (Vehtari and others 2021)."""
    from arviz_stats.base import array_stats

    chains, draws, _ = theta.shape
    by_parameter = np.moveaxis(theta, -1, 0)
    halves = by_parameter if chains > 1 else by_parameter[:, 0, : draws // 2 * 2].reshape(len(by_parameter), 2, -1)
    ess = min(
        array_stats.ess(by_parameter).min(), array_stats.ess(by_parameter, method="tail", prob=(0.05, 0.95)).min()
    )
    # Short runs have a noisy R-hat, even when they are right.
    limits = 1 + max(0.01, 30 / (chains * draws)), min(400, chains * draws / 10)
    return Health(float(array_stats.rhat(halves).max()), float(ess), divergences, *limits)


def sample(fitted: Fitted, priors: Mapping[str, Any] | None, draws: int, chains: int, seed: int) -> Draws:
    fitted = maximum_likelihood(fitted)
    if not np.isfinite(fitted.solution.loglik[0]):
        raise ModelError(f"There is no posterior to sample. {fitted.solution.message(0, fitted.problem)}")
    chosen = priors_for(fitted, priors)
    space, rng = space_for(fitted, chosen), generator(seed)
    for tuning in (QUICK, THOROUGH):
        starts = zip(rng.integers(2**63, size=chains), rng.normal(size=(chains, fitted.problem.size)), strict=True)

        def run(start: tuple[Any, Any], tuning: Tuning = tuning) -> Any:
            return jax.tree.map(np.asarray, _run_chain(tuning, draws, space, *start))

        results = []
        with progress("Sampling the posterior", chains) as advance:
            for result in in_parallel(run, starts):
                results.append(result)
                advance(1)
        points, statistics = (np.stack(part) for part in zip(*results, strict=True))
        health = health_of(points[:, 1], int(statistics[..., 0].sum()))
        if health.good:
            break
    return Draws(points[:, 0], points[:, 1], statistics, health, chosen.descriptions, tuning)


def posterior(
    fit: Fit, *, priors: Mapping[str, Any] | None = None, draws: int = 1000, chains: int = 4, seed: int = 0
) -> Any:
    """Sample the posterior with NUTS. Returns an ArviZ ``DataTree``, and warns if the chains are not healthy.

    ``priors`` maps names to NumPyro distributions. In a linear model the other weights are flat and ``sigma`` has the
    prior ``1 / sigma``. Elsewhere an unnamed parameter gets a wide proper prior scaled from the fit. The tree's
    ``attrs`` record every prior, as JSON, with ``r_hat``, ``ess`` and ``divergences``.
    """
    draws, chains = whole_number("draws", draws, 20, MAX_DRAWS), whole_number("chains", chains, 1, MAX_CHAINS)
    whole_number("draws x chains x parameters", draws * chains * checked(fit).problem.size, 1, MAX_VALUES // 10)
    result = sample(fit.fitted, priors, draws, chains, seed)
    if not (health := result.health).good:
        message = f"The chains are not healthy: {health}. Give narrower priors or bounds, or take more draws."
        warnings.warn(message, FitWarning, stacklevel=2)
    return as_tree(fit.fitted, result, seed)


def as_tree(fitted: Fitted, result: Draws, seed: int) -> Any:
    import xarray as xr

    problem, shape = fitted.problem, result.z.shape[:2]
    coords = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}

    def dataset(arrays: Mapping[str, Any], leading: Mapping[str, Any]) -> Any:
        # ArviZ's conventions: chain and draw lead, and a variable's other axes are named after it.
        axes = {name: [f"{name}_dim_{k}" for k in range(array.ndim - len(leading))] for name, array in arrays.items()}
        own = {
            axis: np.arange(size)
            for name in arrays
            for axis, size in zip(axes[name], arrays[name].shape[len(leading) :], strict=True)
        }
        return xr.Dataset(
            {name: ([*leading, *axes[name]], array) for name, array in arrays.items()}, {**leading, **own}
        )

    shapes = problem.layout.shapes | problem.quantities.shapes
    values = with_quantities(problem, result.theta.reshape(-1, problem.size)).reshape(*shape, -1)
    statistics = dict(zip(STATISTICS, np.moveaxis(result.statistics, -1, 0), strict=True))
    statistics |= {"diverging": statistics["diverging"] > 0, "n_steps": statistics["n_steps"].astype(int)}
    groups = {
        "posterior": dataset(dict(zip(shapes, split(values, shapes.values()), strict=True)), coords),
        "sample_stats": dataset(statistics, coords),
        "observed_data": dataset({"y": fitted.y[0]}, {}),
    }
    attrs = {
        "priors": json.dumps(result.priors),
        "seed": seed,
        "inference_library": "numpyro",
        **result.health._asdict(),
    }
    if result.z[..., 0].size * problem.design.n <= MOST_POINTWISE:
        z = result.z.reshape(-1, problem.size)
        rows = _pointwise((problem.likelihood, fitted.objective.y[0]), z, work=problem.design.n)
        groups["log_likelihood"] = dataset({"y": rows.reshape(*shape, -1)}, coords)
    else:
        attrs["log_likelihood"] = f"left out, since it would have more than {MOST_POINTWISE:,} values"
    tree = xr.DataTree.from_dict(groups)
    tree.attrs, tree["posterior"].attrs = attrs, dict(attrs)
    return tree


@kernel
def _pointwise(shared: tuple[Any, Array], z: Array) -> Array:
    return shared[0].rows(z, shared[1])
