"""The marginal likelihood, by adaptive Gauss-Hermite quadrature (Liu and Pierce 1994) in each independent group.

With ``h(u)`` a group's conditional log-likelihood less ``u'u / 2``, ``m`` its mode and ``L L'`` its curvature there,

    log-likelihood = log sum_k w[k] exp(e[k]'e[k] / 2 + h(m + inv(L') e[k])) - log|L|

for the nodes ``e`` and weights ``w`` of the standard normal. One node gives Laplace's approximation. The nodes move
with the parameters, and derivatives follow them, so that a rule of any size is one smooth function for every route.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

from likelab.models.arrays import Array, Floats, Ints, pytree, static
from likelab.models.latent.algebra import Bordered, Factored
from likelab.models.latent.nodes import gauss_hermite, ladder
from likelab.models.latent.pattern import MOST_COLOURS, Pattern
from likelab.models.response import Response
from likelab.models.terms.derivatives import along
from likelab.models.terms.protocol import Rule, Term
from likelab.models.tracing.traced import Traced

# The search for a mode ends when the square of Newton's step, in conditional sds, is under this.
SETTLED, MOST_STEPS = 1e-12, 100
# A step is at most this many prior sds, or as long as the way so far.
LONGEST_STEP = 3.0
# A node this far below the mode adds nothing, and its derivatives may overflow.
NEGLIGIBLE = 200.0
# Past this many values, the nodes are taken one at a time, so that memory does not grow with their number.
MOST_AT_ONCE = 1_000_000
# For a draw from the conditional distribution, and for the mean over one, two or more colours.
CANDIDATES = 64
MEAN_NODES = (31, 15, 7, 5, 3, 3)


class Mode(NamedTuple):
    """Of the latent values' distribution given the data."""

    centre: Array
    """G x q."""
    curvature: Factored | Bordered
    height: Array
    """G."""

    def at(self, white: Array) -> Array:
        """K x G x q: the values that lie ``white``, K x G x q or K x 1 x q, conditional sds from the mode."""
        return self.centre + self.curvature.spread(white.transpose(1, 2, 0)).transpose(2, 0, 1)


class Prior(NamedTuple):
    """For latent values that are not standard normal. Both take the blocks and the latent values."""

    log_ratios: Traced
    """The logs of their densities over the normal one, which count as further units of the conditional term."""
    sampler: Traced | None
    """It takes a key too, and replaces standard normal values by a draw."""


@pytree
class Marginal(Term):
    """Each group is a unit. The latent values are standard normal, so that an sd of 0 is an ordinary point."""

    conditional: Any
    """A term of the same coordinates, whose ``given`` starts with the Q latent values."""
    pattern: Pattern
    effects: Traced
    """From the blocks and the latent values to what the user knows them as."""
    prior: Prior | None = None
    rung: int = static(default=0)
    """The rule's place on the ladder."""

    def given(self, latent: Array) -> Any:
        """The conditional term at Q latent values."""
        return dataclasses.replace(self.conditional, given=(latent, *self.conditional.given[1:]))

    def _rows(self, z: Array, y: Response) -> Callable[[Array], Array]:
        def rows(u: Array) -> Array:
            own = self.given(latent := self.pattern.flat(u)).loglik(z, dataclasses.replace(y, weights=None))
            return own if self.prior is None else jnp.append(own, self.prior.log_ratios(self.blocks(z), latent))

        return rows

    def height(self, z: Array, y: Response, u: Array) -> Array:
        """``h(u)`` for each group."""
        return self.pattern.summed(self._rows(z, y)(u)) - (u**2).sum(axis=1) / 2

    def _slope(self, z: Array, y: Response, u: Array) -> Array:
        if self.pattern.width > MOST_COLOURS:
            return jax.grad(lambda point: self.height(z, y, point).sum())(u)
        return self.pattern.vectors(along(self._rows(z, y), u, self.pattern.directions)[1]) - u

    def _quadratic(self, z: Array, y: Response, u: Array) -> tuple[Mode, Array]:
        """The height and the curvature at any point, and the slope there."""
        pattern = self.pattern
        if pattern.width > MOST_COLOURS:
            axes = jnp.tile(jnp.eye(u.shape[1]), (len(u), 1, 1))
            slope, change = along(lambda point: self._slope(z, y, point), u, axes)
            return Mode(u, Factored.of(-change), self.height(z, y, u)), slope
        rows, directions = self._rows(z, y), pattern.directions
        (values, slopes), (_, bends) = along(lambda point: along(rows, point, directions), u, directions)
        height = pattern.summed(values) - (u**2).sum(axis=1) / 2
        return Mode(u, pattern.curvature(-bends), height), pattern.vectors(slopes) - u

    def _search(self, z: Array, y: Response) -> Mode:
        """Newton's method in all the groups at once. A group whose step does not raise it shortens the step."""

        def advance(state: tuple[Mode, Array, Array, int]) -> tuple[Mode, Array, Array, int]:
            mode, step, left, steps = state
            (trial, curvature, height), slope = self._quadratic(z, y, mode.centre + step)
            newton = (curvature := curvature.safeguarded()).solve_fixed(slope)
            gain, reach = (newton * slope).sum(axis=1), jnp.maximum(LONGEST_STEP, jnp.abs(trial).max(axis=1))
            newton *= jnp.minimum(1.0, reach / jnp.abs(newton).max(axis=1))[:, None]
            better = jnp.isfinite(gain + height) & (height >= mode.height - 1e-10 * (1 + jnp.abs(height)))
            mode, step, left = jax.tree.map(
                lambda new, old: jnp.where(better.reshape(-1, *[1] * (new.ndim - 1)), new, old),
                (Mode(trial, curvature, height), newton, gain),
                (mode, step / 4, left / 16),
            )
            return mode, step, left, steps + 1

        shapes = jax.eval_shape(self._quadratic, z, y, np.zeros(self.pattern.shape))[0]
        start = jax.tree.map(jnp.zeros_like, shapes)._replace(height=jnp.full(self.units, -jnp.inf))
        state = start, start.centre, jnp.ones(self.units), 0
        return jax.lax.while_loop(lambda now: (now[2].max() > SETTLED) & (now[3] < MOST_STEPS), advance, state)[0]

    def mode(self, z: Array, y: Response) -> Mode:
        """No derivative passes through the search. Each further step from its end makes one more order right."""
        found = self._search(*jax.lax.stop_gradient((z, y)))
        centre = jax.lax.fori_loop(
            0, 2, lambda _, u: u + found.curvature.solve_fixed(self._slope(z, y, u)), found.centre
        )
        return self._quadratic(z, y, centre)[0]

    def _over_nodes(self, function: Callable[[Array], Array], nodes: Array) -> Array:
        if len(nodes) * self.conditional.cost <= MOST_AT_ONCE:
            return jax.vmap(function)(nodes)
        return jax.lax.map(jax.checkpoint(function), nodes)

    def _heights(self, z: Array, y: Response, mode: Mode, nodes: Array) -> Array:
        """K x G. Latent values at which the model is not defined have no likelihood."""

        def at_node(u: Array) -> Array:
            matters = self.height(*jax.lax.stop_gradient((z, y, u))) > mode.height - NEGLIGIBLE
            return jnp.where(matters, self.height(z, y, jnp.where(matters[:, None], u, mode.centre)), -1e300)

        return self._over_nodes(at_node, mode.at(nodes))

    def log_integrand(self, z: Array, y: Response, nodes: Array) -> Array:
        """K x G, at nodes as ``Mode.at`` takes them."""
        mode = self.mode(z, y)
        return self._heights(z, y, mode, nodes) - mode.curvature.half_log_determinant

    def loglik(self, z: Array, y: Response) -> Array:
        if self.nodes == 1:
            mode = self.mode(z, y)
            return mode.height - mode.curvature.half_log_determinant
        nodes, log_weights = gauss_hermite(self.nodes, self.pattern.shape[1])
        return logsumexp(self.log_integrand(z, y, nodes[:, None]) + log_weights[:, None], axis=0)

    def draw(self, z: Array, key: Array) -> Array:
        keys = jax.random.split(jax.random.fold_in(key, 2), 3)
        latent = jax.random.normal(keys[0], self.pattern.places.shape)
        if self.prior is not None:
            if self.prior.sampler is None:
                raise NotImplementedError
            latent = self.prior.sampler(self.blocks(z), latent, keys[1])
        return self.given(latent).draw(z, keys[2])

    def record(self, values: Array, key: Array) -> Response:
        return self.conditional.record(values, key)

    def mean(self, z: Array) -> Array:
        return self.average(z, np.zeros(len(self.pattern.places)), False)

    def average(self, z: Array, latent: Array, known: Array) -> Array:
        """The mean over the latent values that are not known. In a nonlinear model it is not that at their centre."""
        if self.prior is not None or self.pattern.width > len(MEAN_NODES):
            raise NotImplementedError
        nodes, log_weights = gauss_hermite(MEAN_NODES[self.pattern.width - 1], self.pattern.width)
        weights, colour = np.exp(log_weights - (nodes**2).sum(axis=1) / 2), self.pattern.flat(self.pattern.colours)
        means = self._over_nodes(lambda node: self.given(jnp.where(known, latent, node[colour])).mean(z), nodes)
        return jnp.where((weights < 1e-9)[:, None] & ~jnp.isfinite(means), 0.0, means).T @ weights

    def conditional_draw(self, z: Array, y: Response, key: Array) -> Array:
        """G x q latent values given the data, by importance resampling."""
        mode, keys = self.mode(z, y), jax.random.split(key)
        white = jax.random.normal(keys[0], (CANDIDATES, *self.pattern.shape))
        chosen = jax.random.categorical(keys[1], self._heights(z, y, mode, white) + (white**2).sum(axis=2) / 2, axis=0)
        return mode.at(white)[chosen, np.arange(self.units)]

    def residuals(self, z: Array, y: Response, key: Array) -> Array:
        """Those at one draw of the latent values given the data, which are distributed as at the true ones."""
        u = self.conditional_draw(z, y, jax.random.fold_in(key, 2))
        return self.given(self.pattern.flat(u)).residuals(z, dataclasses.replace(y, weights=None), key)

    def support(self, z: Array) -> tuple[Array, Array, Array]:
        return self.conditional.support(z)

    @property
    def ladder(self) -> list[int]:
        """The rules to choose among, by their nodes for each latent value. An exact integral has none."""
        return ladder(self.pattern.shape[1], self.conditional.cost)

    @property
    def nodes(self) -> int:
        return self.ladder[self.rung]

    def on_rung(self, rung: int) -> Self:
        return dataclasses.replace(self, rung=min(rung, len(self.ladder) - 1)) if self.ladder else self

    @property
    def method(self) -> str:
        if self.nodes == 1:
            return "by Laplace's approximation"
        return f"by adaptive Gauss-Hermite quadrature, with {self.nodes} nodes for each"

    @property
    def cost(self) -> int:
        size, width = self.pattern.shape[1], self.pattern.width
        passes = self.nodes**size + 4 * (width**2 if width <= MOST_COLOURS else size) + 4
        return self.conditional.cost * passes + 3 * self.pattern.cost

    @property
    def residual_cost(self) -> int:
        return self.cost + CANDIDATES * self.conditional.cost + self.conditional.residual_cost

    @property
    def support_moves(self) -> bool:
        return self.conditional.support_moves

    def unit_of(self, observations: Ints) -> Ints:
        return np.asarray(self.pattern.group)[self.conditional.unit_of(observations)]

    def rules(self, values: Floats) -> Sequence[Rule]:
        return [Rule("continuous", self.nodes)]

    def obstacle(self, need: str) -> str | None:
        if need == "expectation":
            return "expectations over a group's rows have a closed form only where they and the effects are Gaussian"
        if self.prior is not None and self.prior.sampler is None:
            return "the latent values cannot be drawn from their prior"
        return self.conditional.obstacle(need)
