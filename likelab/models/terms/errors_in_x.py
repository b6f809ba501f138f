"""A curve whose one predictor is measured with known errors, as in York's line and orthogonal distance regression."""

import jax
import jax.numpy as jnp

from likelab.models.arrays import Array, pytree, static
from likelab.models.response import Response
from likelab.models.terms.gaussian import HALF_LOG_2PI, LeastSquares
from likelab.models.terms.protocol import Stages, Term

# In units of xerr.
TOLERANCE = 1e-10
MOST_STEPS = 60


@pytree
class ErrorsInX(LeastSquares):
    """Each true x is maximised over. A row's misfit is then its distance from the curve, in units of its errors."""

    xerr: Array = None
    predictor: str | None = static(default=None)
    """Its name, where x is a table."""

    @property
    def design_x(self) -> Array:
        x = self.given[0][0]
        return (x if self.predictor is None else x[self.predictor]).reshape(-1)

    def curve(self, z: Array, at: Array) -> Array:
        x = self.given[0][0]
        return self.at(at.reshape(x.shape) if self.predictor is None else x | {self.predictor: at}).mean(z)

    def _gap(self, z: Array, y: Response, shift: Array) -> tuple[Array, Array, Array]:
        """The height of y above the curve, with its two derivatives in the shift of x, in units of the errors."""

        def gap(u: Array) -> Array:
            return (y.values - self.curve(z, y.x + self.xerr * u)) / self.errors

        ones = jnp.ones_like(shift)
        (value, slope), (_, bend) = jax.jvp(lambda u: jax.jvp(gap, (u,), (ones,)), (shift,), (ones,))
        return value, slope, bend

    def _nearest(self, z: Array, y: Response) -> Array:
        """The shift of each x to its nearest point of the curve, by Newton steps that are cut until they gain."""

        def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
            shift, distance, step, steps = state
            gap, slope, bend = self._gap(z, y, trial := shift + step)
            newton = -(trial + gap * slope) / jnp.maximum(1 + slope**2 + gap * bend, (1 + slope**2) / 10)
            nearer = gap**2 + trial**2 <= distance * (1 + 1e-12)
            kept = (trial, gap**2 + trial**2, newton), (shift, distance, step / 3)
            return *(jnp.where(nearer, new, old) for new, old in zip(*kept, strict=True)), steps + 1

        def unfinished(state: tuple[Array, ...]) -> Array:
            return (state[3] == 0) | (jnp.abs(state[2]) > TOLERANCE).any() & (state[3] < MOST_STEPS)

        zero = jnp.zeros(self.observations)
        return jax.lax.while_loop(unfinished, advance, (zero, zero + jnp.inf, zero, jnp.asarray(0)))[0]

    def misfit(self, z: Array, y: Response) -> Array:
        # The distance is stationary in the shift, so one differentiable Newton step makes three derivatives right.
        shift = self._nearest(*jax.lax.stop_gradient((z, y)))
        gap, slope, bend = self._gap(z, y, shift)
        shift -= (shift + gap * slope) / (1 + slope**2 + gap * bend)
        gap, slope, _ = self._gap(z, y, shift)
        return (gap - slope * shift) / jnp.sqrt(1 + slope**2)

    def residuals(self, z: Array, y: Response, key: Array) -> Array:
        return self.misfit(z, y) / self.scale(z)

    def loglik(self, z: Array, y: Response) -> Array:
        return -((self.misfit(z, y) / self.scale(z)) ** 2) / 2 - jnp.log(self.scale(z) * self.errors) - HALF_LOG_2PI

    def sample(self, z: Array, key: Array) -> Response:
        """The design's x stand for the true ones, and are measured again."""
        errors = self.scale(z) * self.xerr * jax.random.normal(jax.random.fold_in(key, 1), (self.observations,))
        return Response(self.draw(z, key), x=self.design_x + errors)

    expected_loglik = Term.expected_loglik

    def obstacle(self, need: str) -> str | None:
        return (
            "a fit with xerr maximises over each true x, which rules out any expectation"
            if need == "expectation"
            else None
        )

    @property
    def cost(self) -> int:
        return 20 * super().cost

    def stages(self, z: Array, y: Response) -> Stages:
        def misfit(*blocks: Array) -> list[Array]:
            return [self.misfit(jnp.concatenate([*map(jnp.ravel, blocks), jnp.ones(int(self.free_noise))]), y)]

        return Stages(misfit, lambda residuals: y.weighted(-(residuals**2) / 2))
