"""The space that the sampler moves in: unbounded, and whitened by the curvature at the posterior's mode."""

import dataclasses
import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy.linalg import solve_triangular

from likelab.inference.bayes.priors import Priors
from likelab.inference.fitted import Fitted
from likelab.inference.optimise.whitening import whitener
from likelab.inference.runtime.batching import compiled
from likelab.inference.solution import lengths
from likelab.models.arrays import Array, Floats, quietly
from likelab.models.distributions.tails import from_real
from likelab.models.errors import ModelError
from likelab.models.response import Response
from likelab.models.terms.derivatives import second_order
from likelab.models.terms.protocol import Term

# A bound more standard errors away than this is left as a wall, since a transform would bend a straight ridge.
NEAR_BOUND = 40.0


@functools.partial(
    jax.tree_util.register_dataclass,
    meta_fields=["bounded", "follows_noise"],
    data_fields=[
        "log_likelihood",
        "log_prior",
        "z",
        "theta",
        "root",
        "spread",
        "unwhiten",
        "line",
        "line_spread",
        "low",
        "high",
        "own",
        "mode",
        "frame",
    ],
)
@dataclass(frozen=True)
class Space:
    """A point ``u`` gives ``mode + frame @ u``, whose first entries place the bounded parameters on the real line.

    The other entries then move the rest about their linear regression on those, which keeps every ridge straight.
    """

    log_likelihood: Partial
    log_prior: Partial
    z: Array
    theta: Array
    root: Array
    spread: Array
    """The roots of the covariances of ``z`` and ``theta``, lower-triangular in the bounded parameters."""
    bounded: tuple[int, ...]
    unwhiten: Array
    line: Array
    line_spread: Array
    low: Array
    high: Array
    own: Array
    """Which coordinates are parameters."""
    follows_noise: bool
    """Whether the unbounded directions widen with the noise, which removes the funnel of a small sample."""
    mode: Array
    frame: Array

    def place(self, u: Array) -> tuple[Array, Array, Array]:
        """The coordinates, the parameters, and the log of the map's Jacobian."""
        v, count, rows = self.mode + _times(self.frame, u), len(self.bounded), np.array(self.bounded, int)
        log_jacobian = 0.0
        if count:
            values, log_slopes = from_real(
                self.line + _times(self.line_spread, v[:count]), self.low[rows], self.high[rows]
            )
            widening = values[-1] / self.theta[-1] if self.follows_noise else 1.0
            v = jnp.concatenate([_times(self.unwhiten, values - self.theta[rows]), v[count:] * widening])
            log_jacobian = log_slopes.sum() + (u.size - count) * jnp.log(widening)
        theta = self.theta + _times(self.spread, v)
        if count:
            chosen = np.eye(u.size)[:, rows]
            theta = jnp.where(chosen.any(axis=1), _times(chosen, values), theta)
        return jnp.where(self.own, theta, self.z + _times(self.root, v)), theta, log_jacobian

    def potential(self, u: Array) -> Array:
        z, theta, log_jacobian = self.place(u)
        density = self.log_likelihood(z) + self.log_prior(theta) + log_jacobian
        return jnp.where(((theta >= self.low) & (theta <= self.high)).all() & jnp.isfinite(density), -density, jnp.inf)


def _times(matrix: Array, vector: Array) -> Array:
    # Written out, a small product fuses with its neighbours; as a dot it is a call of its own on every step.
    return (matrix * vector).sum(axis=1) if matrix.size < 400 else matrix @ vector


def _sum_of_rows(term: Term, y: Response, z: Array) -> Array:
    return term.total(z, y)


def _from_squares(top: Array, estimate: Array, whiten: Array, n: Array, z: Array) -> Array:
    """A linear model's log-likelihood, from its maximum and its curvature there. ``n`` is None for known noise."""
    distance = _times(whiten, z - estimate)
    if n is None:
        return top - jnp.sum(distance**2) / 2
    ratio = z[-1] / estimate[-1]
    return top + n / 2 - n * jnp.log(ratio) - (n + jnp.sum(distance[:-1] ** 2)) / (2 * ratio**2)


def _linear_maximum(fitted: Fitted) -> tuple[float, Floats, Floats]:
    """A linear model's greatest log-likelihood, with its place and its root, from the term's derivatives on the data.

    The sum of squares is quadratic, so one Newton step is exact from anywhere. The fit only says where that step
    starts: were its own answer taken, a fault in it would pass into the posterior that is meant to check it.
    """
    problem, z, n = fitted.problem, fitted.solution.z[0].copy(), fitted.problem.n
    weights, basis = slice(problem.size - problem.has_noise), np.diag(z)
    basis[weights, weights] = fitted.solution.root[0, weights, weights]
    local = fitted.objective.fixing(np.ones(problem.size, bool)).local(z[None], basis[None])
    change = whitener(local.information[:, weights, weights]).change[0]
    score, root = local.score[0, weights] @ change, basis.copy()
    root[weights, weights] = basis[weights, weights] @ change
    z[weights] += root[weights, weights] @ score
    if not problem.has_noise:
        return local.value[0] + score @ score / 2, z, root
    # Along sigma itself the score is RSS / sigma**2 - N.
    squares = n + local.score[0, -1]
    ratio = np.sqrt((squares - score @ score) / n)
    z[-1], root[-1, -1] = ratio * z[-1], z[-1] / np.sqrt(2 * n)
    return local.value[0] + (squares - n) / 2 - n * np.log(ratio), z, ratio * root


@compiled
def _curvature(space: Space) -> tuple[Array, Array, Array]:
    return second_order(space.potential, jnp.zeros(space.z.size), jnp.eye(space.z.size))


@quietly
def space_for(fitted: Fitted, priors: Priors) -> Space:
    problem, solution, (low, high) = fitted.problem, fitted.solution, (priors.low, priors.high)
    z, root, theta = solution.z[0], solution.root[0], priors.centre
    log_likelihood = Partial(_sum_of_rows, problem.term, fitted.objective.responses[0])
    if problem.linear and solution.ok[0]:
        # These are sufficient statistics, so the cost of a draw does not grow with the rows.
        top, z, root = _linear_maximum(fitted)
        theta, n = problem.to_parameters(z), np.float64(problem.n) if problem.has_noise else None
        log_likelihood = Partial(_from_squares, top, z, np.linalg.inv(root), n)
    elif not solution.ok[0]:
        z, root = problem.coordinate_change(theta - problem.shift), problem.coordinate_change(np.diag(priors.scale)).T
    errors = lengths(problem.transform.T @ root)
    near = np.minimum(theta - low, high - theta) < NEAR_BOUND * errors
    near[-1] |= problem.has_noise
    rows, count = np.flatnonzero(near), int(near.sum())
    root = root @ np.linalg.qr((problem.transform.T @ root)[rows].T, mode="complete")[0]
    spread = problem.transform.T @ root
    triangle = np.tril(spread[rows, :count])

    margin = np.minimum(errors, (high - low) / 2)[rows] / 2
    inside = np.clip(theta[rows], low[rows] + margin, high[rows] - margin)
    below, above = inside - low[rows], high[rows] - inside
    line = np.log(np.where(np.isinf(below), 1.0, below)) - np.log(np.where(np.isinf(above), 1.0, above))
    space = Space(
        log_likelihood=log_likelihood,
        log_prior=priors.log_density,
        z=z,
        theta=theta,
        root=root,
        spread=spread,
        bounded=tuple(map(int, rows)),
        unwhiten=solve_triangular(triangle, np.eye(count), lower=True) if count else triangle,
        line=line,
        line_spread=triangle * np.minimum(1 / below + 1 / above, 2 / errors[rows])[:, None],
        low=low,
        high=high,
        own=np.array([problem.coordinate_of(k) is not None for k in range(problem.size)]),
        follows_noise=bool(problem.free_noise and not priors.stated[:-1].any()),
        mode=np.zeros(problem.size),
        frame=np.eye(problem.size),
    )
    if space.log_likelihood.func is not _from_squares or priors.stated.any():
        return _at_mode(space)
    if problem.has_noise:
        # With flat priors the mode is known: sigma**2 is RSS / (N - D), and its log has the variance 2 / (N - D).
        widening = np.sqrt(problem.n / problem.dof)
        space.mode[0], space.frame[0, 0] = np.log(widening) / space.line_spread[0, 0], widening
    return space


def whitened_by(space: Space, points: Floats) -> tuple[Space, Floats]:
    """The space in which these draws, chains x draws x P, are standard; and where each chain's last draw lies in it."""
    pooled = points.reshape(-1, points.shape[-1])
    centre, covariance = pooled.mean(axis=0), np.atleast_2d(np.cov(pooled.T))
    # Shrinking towards the diagonal keeps a frame that few or stuck draws give from collapsing.
    ridge = covariance.diagonal() * len(centre) / len(pooled) + 1e-6
    root = np.linalg.cholesky(covariance + np.diag(ridge))
    moved = dataclasses.replace(space, mode=space.mode + space.frame @ centre, frame=space.frame @ root)
    return moved, solve_triangular(root, (points[:, -1] - centre).T, lower=True).T


def _at_mode(space: Space) -> Space:
    """Newton's method with step halving. The mode need not be exact: it only centres and scales the sampler."""
    value, slope, hessian = map(np.asarray, _curvature(space))
    if not np.isfinite(value + hessian.sum()):
        raise ModelError(
            "The posterior is not finite near the estimate. Check that each prior gives the estimate some weight."
        )
    for _ in range(100):
        change = whitener(hessian[None] + 1e-4 * np.eye(len(slope))).change[0]
        step = -change @ (change.T @ slope)
        moved = dataclasses.replace(space, frame=space.frame @ change)
        if -step @ slope < 1e-2 and np.abs(np.log(change.diagonal())).max() < 1:
            return moved
        for share in 0.25 ** np.arange(12):
            trial = dataclasses.replace(moved, mode=space.mode + share * space.frame @ step)
            found = tuple(map(np.asarray, _curvature(trial)))
            if found[0] <= value and np.isfinite(found[2]).all():
                space, (value, slope, hessian) = trial, found
                break
        else:
            break
    return space
