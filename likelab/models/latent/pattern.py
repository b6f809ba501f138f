"""Which latent values each unit of a likelihood depends on, and the independent groups that follow from that."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from likelab.models.arrays import Array, Ints, pytree, static
from likelab.models.errors import ModelError
from likelab.models.latent.algebra import Bordered, Factored
from likelab.models.latent.border import Border
from likelab.models.limits import MAX_BORDER, MAX_TIED_EFFECTS

# With more colours than this, products with the Hessian cost less than each unit's second derivatives.
MOST_COLOURS = 5
# Groups up to this size are dense matrices, whatever zeros they hold.
MOST_DENSE = 150


@pytree
class Pattern:
    """Q latent values and U units, in G *groups* that share nothing. Kernels hold the values as G x q, with padding.

    No unit depends on two values of one *colour*, so r directional derivatives give all of a sparse Jacobian (Curtis,
    Powell and Reid 1974).
    """

    places: Array
    """Q: where each value lies in the flattened G x q."""
    colours: Array
    """G x q, with -1 for padding."""
    group: Array
    """U."""
    slots: Array | None
    """U x r: the place in its group of each value that a unit depends on. None if that is the colour itself."""
    width: int = static()
    """r."""
    border: Border | None = None

    @classmethod
    def of(cls, touched: Ints, colour: Ints) -> "Pattern":
        """``touched`` is U x r: the value of each colour that a unit depends on, or -1. ``colour`` has Q entries."""
        count, width, first = len(colour), touched.shape[1], touched.max(axis=1)
        units, columns = np.nonzero(touched >= 0)
        links = sparse.coo_array((np.ones(len(units)), (first[units], touched[units, columns])), (count, count))
        groups, home = connected_components(links, directed=False)
        # The units that depend on no latent value make one more group.
        group, sizes = np.where(first >= 0, home[first], groups), np.bincount(home)
        groups += bool((first < 0).any())
        by_colour = len(np.unique(home.astype(np.int64) * width + colour)) == count
        size = width if by_colour else int(sizes.max())
        work = groups * size**3
        if size > MOST_DENSE and width <= MOST_COLOURS and (found := Border.of(touched, colour, work)):
            border, slot = found
            return cls(slot, colour[np.argsort(slot)][None], np.zeros_like(group), slot[touched], width, border)
        if work > MAX_TIED_EFFECTS**3:
            raise ModelError(
                f"{size:,} latent values are tied together, as crossed effects are. Beside the grouping with the most "
                f"levels, the limit is {MAX_TIED_EFFECTS:,} effects, and {MAX_BORDER:,} for their number times its own."
            )
        rank = np.empty(count, int)
        rank[np.argsort(home, kind="stable")] = np.arange(count) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        slot, colours = colour if by_colour else rank, np.full((groups, size), -1)
        colours[home, slot] = colour
        return cls(home * size + slot, colours, group, None if by_colour else slot[touched], width)

    @property
    def shape(self) -> tuple[int, int]:
        return self.colours.shape

    @property
    def directions(self) -> Array:
        """G x r x q: each moves all the values of one colour."""
        return (self.colours[:, None, :] == np.arange(self.width)[:, None]) * 1.0

    def flat(self, u: Array) -> Array:
        """From G x q to Q."""
        return jnp.ravel(u)[self.places]

    def summed(self, by_unit: Array) -> Array:
        """From U x ... to G x ..."""
        if self.shape[0] == 1:
            return by_unit.sum(axis=0, keepdims=True)
        return jax.ops.segment_sum(by_unit, self.group, self.shape[0], mode="promise_in_bounds")

    def by_unit(self, u: Array) -> Array:
        """From G x q to U x r."""
        return u[self.group] if self.slots is None else u[self.group[:, None], self.slots]

    def vectors(self, by_colour: Array) -> Array:
        """The sum over units, from U x r to G x q."""
        if self.slots is None:
            return self.summed(by_colour)
        return jnp.zeros(self.shape).at[self.group[:, None], self.slots].add(by_colour)

    def matrices(self, by_colours: Array) -> Array:
        """The sum over units, from U x r x r to G x q x q."""
        if self.slots is None:
            return self.summed(by_colours)
        places = self.group[:, None, None], self.slots[:, :, None], self.slots[:, None, :]
        return jnp.zeros((*self.shape, self.shape[1])).at[places].add(by_colours)

    def curvature(self, by_colours: Array) -> Factored | Bordered:
        """The identity plus the sum over units of U x r x r."""
        if self.border is not None:
            return self.border.curvature(self.slots, by_colours)
        return Factored.of(jnp.eye(self.shape[1]) + self.matrices(by_colours))

    @property
    def cost(self) -> int:
        """That of factorising the curvature, in rows of a plain formula."""
        count, size = self.shape
        return (count * size**2 * (size + 30) if self.border is None else self.border.cost) // 60

    def gram(self, left: Array, right: Array) -> Array:
        """``left' right`` in each group, for sparse matrices held as U x r."""
        if self.slots is None and self.shape[0] == 1:
            return (left.T @ right)[None]
        return self.matrices(left[:, :, None] * right[:, None, :])
