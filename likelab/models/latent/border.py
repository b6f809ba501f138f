"""Large crossed designs. The values of one colour never meet in a unit, so their block of the curvature is diagonal."""

import jax.numpy as jnp
import numpy as np

from likelab.models.arrays import Array, Ints, pytree, static
from likelab.models.latent.algebra import Bordered, Factored
from likelab.models.limits import MAX_BORDER, MAX_TIED_EFFECTS

# Measured: how many steps of a dense factorisation take as long as one scattered product, and one element of B.
PAIR_COST, ELEMENT_COST = 200, 20


@pytree
class Border:
    """All the latent values make one group, in which those of the *leading* colour come first."""

    cells: Array
    """2 x E: the elements of B that are not 0, in order of their rows."""
    pairs: Array
    """2 x F: every pair of those that share a row."""
    leading: int = static()
    shape: tuple[int, int] = static()
    """That of B."""

    @classmethod
    def of(cls, touched: Ints, colour: Ints, dense_cost: int) -> tuple["Border", Ints] | None:
        """With each value's slot. None if this would cost more than dense matrices do, or pass a limit."""
        leading = int(np.argmax(np.bincount(colour)))
        slot = np.argsort(np.argsort(colour != leading, kind="stable"))
        first, rest = int((colour == leading).sum()), int((colour != leading).sum())
        if not 0 < rest <= MAX_TIED_EFFECTS or first * rest > MAX_BORDER:
            return None
        own, others = np.broadcast_arrays(touched[:, [leading]], np.delete(touched, leading, axis=1))
        met = (own >= 0) & (others >= 0)
        cells = np.array(np.divmod(np.unique(slot[own[met]] * rest + slot[others[met]] - first), rest))
        sizes = np.bincount(cells[0], minlength=first)
        count = int((sizes**2).sum())
        if count > MAX_BORDER or rest**3 + PAIR_COST * count + ELEMENT_COST * first * rest > dense_cost:
            return None
        partners = sizes[cells[0]]
        left = np.repeat(np.arange(len(partners)), partners)
        right = (np.cumsum(sizes) - sizes)[cells[0][left]] + np.arange(count) - (np.cumsum(partners) - partners)[left]
        return cls(cells, np.array([left, right], np.int32), leading, (first, rest)), slot

    @property
    def cost(self) -> int:
        return self.shape[1] ** 3 + PAIR_COST * self.pairs.shape[1] + ELEMENT_COST * self.shape[0] * self.shape[1]

    def curvature(self, slots: Array, by_colours: Array) -> Bordered:
        """The identity plus the units' U x r x r matrices. Where a unit has no value of a colour, those hold 0."""
        (first, rest), lead = self.shape, self.leading
        others = np.delete(np.arange(slots.shape[1]), lead)
        own, columns = slots[:, lead], slots[:, others] - first
        diagonal = jnp.ones(first).at[own].add(by_colours[:, lead, lead])
        border = jnp.zeros(self.shape).at[own[:, None], columns].add(by_colours[:, lead, others])
        corner = jnp.eye(rest).at[columns[:, :, None], columns[:, None, :]].add(by_colours[:, others][:, :, others])
        (rows, places), (left, right) = jnp.asarray(self.cells), self.pairs
        values = border[rows, places]
        schur = corner.at[places[left], places[right]].add(-(values / diagonal[rows])[left] * values[right])
        return Bordered(diagonal[None], border[None], Factored.of(schur[None]))
