"""The posterior route: NumPyro's NUTS in a whitened space, checked, and returned as an ArviZ tree."""

import functools
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc import hmc

from likelab.inference.bayes.priors import Priors, log_prior_by_element, priors_for
from likelab.inference.bayes.reparameterisation import Space, space_for, whitened_by
from likelab.inference.confidence.methods import maximum_likelihood
from likelab.inference.fitted import Fitted, with_quantities
from likelab.inference.resampling.replicates import generator, replicated
from likelab.inference.results import Fit, checked
from likelab.inference.runtime.alerts import warn_user
from likelab.inference.runtime.batching import compiled, in_parallel, kernel
from likelab.inference.runtime.one_call import in_one_call, is_plain
from likelab.inference.runtime.progress import progress
from likelab.models.arrays import Array, Floats, quietly
from likelab.models.errors import ModelError
from likelab.models.limits import MAX_CHAINS, MAX_DRAWS, MAX_VALUES, whole_number
from likelab.models.parameters import split
from likelab.models.problem import Problem
from likelab.models.response import Response

# The pointwise log-likelihood and the predictive draws are left out when each would have more values than this.
MOST_POINTWISE = 50_000_000
STATISTICS = ("diverging", "n_steps", "acceptance_rate", "energy", "lp", "step_size")


# The whitening does the mass matrix's job, so a short warm-up finds the step size.
WARMUP = 150
# Where the chains are not healthy, each later round is whitened by the draws of the last, and takes smaller steps.
ACCEPTANCE_RATES = (0.8, 0.95, 0.99)


def _chain(
    draws: int, try_one_call: bool, space: Space, acceptance: Array, seed: Array, start: Array
) -> tuple[Array, Array]:
    """The draws as points of the space, as coordinates and as parameters; and their statistics."""
    try:
        gradient = jax.make_jaxpr(jax.grad(space.potential))(start)
    except ValueError:
        # As in value_and_gradient: an adaptive solver's loop can be differentiated only in forward mode.
        gradient = None
    run, arguments = functools.partial(_transitions, draws, gradient is None), (space, acceptance, seed, start)
    plain = try_one_call and gradient is not None and is_plain(gradient)
    record = in_one_call(run, *arguments) if plain else run(*arguments)
    points = record[:, : start.size]
    return jnp.stack([points, *jax.vmap(space.place)(points)[:2]]), record[:, start.size :]


def _transitions(draws: int, forward: bool, space: Space, acceptance: Array, seed: Array, start: Array) -> Array:
    """A row for each draw: its point, then its statistics."""
    begin, transition = hmc(space.potential)
    state = begin(
        jnp.where(jnp.isfinite(space.potential(start)), start, 0.0),
        WARMUP,
        step_size=0.8,
        adapt_mass_matrix=False,
        target_accept_prob=acceptance,
        max_tree_depth=9,
        forward_mode_differentiation=forward,
        rng_key=jax.random.key(seed),
    )

    def advance(state: Any, _: None) -> tuple[Any, Array]:
        state = transition(state)
        statistics = (state.diverging, state.num_steps, state.accept_prob, state.energy, -state.potential_energy)
        return state, jnp.concatenate([state.z, jnp.array([*statistics, state.adapt_state.step_size], float)])

    return jax.lax.scan(advance, state, length=WARMUP + draws)[1][WARMUP:]


_run_chain = compiled(_chain, static=(0, 1))


class Health(NamedTuple):
    r_hat: float
    ess: float
    """The worst bulk or tail effective size."""
    divergences: int
    r_hat_limit: float
    ess_limit: float
    divergence_limit: int

    @property
    def good(self) -> bool:
        return (
            self.r_hat < self.r_hat_limit and self.ess >= self.ess_limit and self.divergences <= self.divergence_limit
        )

    def __str__(self) -> str:
        return f"R-hat is {self.r_hat:.3f}, the effective size {self.ess:.0f}, and {self.divergences} draws diverged"


class Draws(NamedTuple):
    """Arrays are chains x draws x something."""

    z: Floats
    theta: Floats
    statistics: Floats
    health: Health
    priors: Priors


def effective_size(values: Floats) -> Floats:
    """For the mean of each of the values on the last axis."""
    from arviz_stats.base import array_stats

    return array_stats.ess(np.moveaxis(values, -1, 0), method="mean")


@quietly
def health_of(theta: Floats, divergences: int, has_wall: bool) -> Health:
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
    # Where the support moves, a path that runs into its edge counts as divergent, but is rightly rejected.
    allowed = chains * draws // 100 * has_wall
    return Health(float(array_stats.rhat(halves).max()), float(ess), divergences, *limits, allowed)


def _run_chains(draws: int, space: Space, acceptance: float, seeds: Any, starts: Floats) -> tuple[Floats, Floats]:
    def run(chain: int) -> Any:
        arguments = (space, np.float64(acceptance), seeds[chain], starts[chain])
        try:
            return jax.tree.map(np.asarray, _run_chain(draws, True, *arguments))
        except jax.errors.JaxRuntimeError:
            # Which loops XLA can emit as one function is not documented, and changes between releases.
            return jax.tree.map(np.asarray, _run_chain(draws, False, *arguments))

    results = []
    with progress("Sampling the posterior", len(starts)) as advance:
        for result in in_parallel(run, range(len(starts))):
            results.append(result)
            advance(1)
    return np.stack([points for points, _ in results], axis=1), np.stack([statistics for _, statistics in results])


def sample(fitted: Fitted, priors: Mapping[str, Any] | None, draws: int, chains: int, seed: int) -> Draws:
    fitted = maximum_likelihood(fitted)
    if not np.isfinite(fitted.solution.loglik[0]):
        raise ModelError(f"There is no posterior to sample. {fitted.solution.message(0, fitted.problem)}")
    chosen = priors_for(fitted, priors)
    space, rng = space_for(fitted, chosen), generator(seed)
    starts = rng.normal(size=(chains, fitted.problem.size))
    for acceptance in ACCEPTANCE_RATES:
        (points, z, theta), statistics = _run_chains(draws, space, acceptance, rng.integers(2**63, size=chains), starts)
        health = health_of(theta, int(statistics[..., 0].sum()), fitted.problem.support_moves)
        if health.good:
            break
        space, starts = whitened_by(space, points)
    return Draws(z, theta, statistics, health, chosen)


def posterior(
    fit: Fit, *, priors: Mapping[str, Any] | None = None, draws: int = 1000, chains: int = 4, seed: int = 0
) -> Any:
    """Sample the posterior with NUTS, and warn if the chains are not healthy.

    Parameters
    ----------
    fit
        The result of ``lk.fit``.
    priors
        NumPyro distributions, by name. In a linear model the other weights are flat and ``sigma`` has the prior
        ``1 / sigma``. Elsewhere an unnamed parameter gets a wide proper prior scaled from the fit.
    draws, chains
        The number of draws in each chain, and of chains.
    seed
        The same seed gives the same draws.

    Returns
    -------
    DataTree
        In ArviZ's form, with ``posterior``, ``sample_stats``, ``observed_data``, ``log_likelihood``, ``log_prior`` and
        ``posterior_predictive``. Its ``attrs`` have the priors, as JSON, and ``r_hat``, ``ess`` and ``divergences``.

    Raises
    ------
    ModelError
        If a prior names no parameter or gives the estimate no weight, or the likelihood has no finite maximum.

    Examples
    --------
    >>> fit = lk.fit(lk.Polynomial(1), data=lk.datasets.olympics(), x="year", y="seconds")
    >>> tree = lk.posterior(fit)
    >>> round(float(tree["posterior"]["w1"].mean()), 3)
    -0.013
    """
    draws, chains = whole_number("draws", draws, 20, MAX_DRAWS), whole_number("chains", chains, 1, MAX_CHAINS)
    whole_number("draws x chains x parameters", draws * chains * checked(fit).problem.size, 1, MAX_VALUES // 10)
    result = sample(fit.fitted, priors, draws, chains, seed)
    if not (health := result.health).good:
        warn_user(f"The chains are not healthy: {health}. Give narrower priors or bounds, or take more draws.")
    if fit.problem.design.cluster is not None:
        warn_user("The posterior takes the rows of a cluster as independent, so it may be far too narrow.")
    return as_tree(fit.fitted, result, seed)


def predictive(problem: Problem, z: Floats, seed: int) -> Floats:
    """A data set from each point, censored as the data are, and with each row repeated as often as it counts."""
    problem = problem.expansion[0]
    return replicated(problem, z, generator(seed, 1)).values + (problem.baseline if problem.linear else 0.0)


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

    # A tree reads a slash in a name as a path, and keeps two names for its own axes.
    named = problem.layout.shapes | problem.quantities.shapes
    shapes = {name.replace("/", "\N{DIVISION SLASH}") + "_" * (name in coords): shape for name, shape in named.items()}
    values = with_quantities(problem, result.theta.reshape(-1, problem.size)).reshape(*shape, -1)
    statistics = dict(zip(STATISTICS, np.moveaxis(result.statistics, -1, 0), strict=True))
    statistics |= {"diverging": statistics["diverging"] > 0, "n_steps": statistics["n_steps"].astype(int)}
    terms = log_prior_by_element(result.priors.log_density, result.theta.reshape(-1, problem.size))
    by_name = (part.reshape(*shape, -1).sum(axis=-1) for part in split(terms, problem.layout.shapes.values()))
    pointwise = result.z[..., 0].size * problem.n <= MOST_POINTWISE
    if pointwise:
        fitted = fitted.expanded
    groups = {
        "posterior": dataset(dict(zip(shapes, split(values, shapes.values()), strict=True)), coords),
        "sample_stats": dataset(statistics, coords),
        "log_prior": dataset(dict(zip(shapes, by_name, strict=False)), coords),
        "observed_data": dataset({"y": fitted.y[0].reshape(y_shape := fitted.problem.design.y_shape)}, {}),
    }
    attrs = {
        "priors": json.dumps(result.priors.descriptions),
        "seed": seed,
        "inference_library": "numpyro",
        **result.health._asdict(),
    }
    z, too_many = result.z.reshape(-1, problem.size), f"it would have more than {MOST_POINTWISE:,} values"
    if pointwise:
        rows = _pointwise((fitted.problem.term, fitted.objective.responses[0]), z, work=fitted.problem.cost)
        by_unit = y_shape if rows[0].size == problem.n else (-1,)
        groups["log_likelihood"] = dataset({"y": rows.reshape(*shape, *by_unit)}, coords)
    else:
        attrs["log_likelihood"] = f"left out, since {too_many}"
    if reason := problem.obstacle("simulation") if pointwise else too_many:
        attrs["posterior_predictive"] = f"left out, since {reason}"
    else:
        groups["posterior_predictive"] = dataset({"y": predictive(problem, z, seed).reshape(*shape, *y_shape)}, coords)
    tree = xr.DataTree.from_dict(groups)
    tree.attrs, tree["posterior"].attrs = attrs, dict(attrs)
    return tree


@kernel
def _pointwise(shared: tuple[Any, Response], z: Array) -> Array:
    return shared[0].loglik(z, shared[1])
