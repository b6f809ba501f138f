"""A batch of estimates with their information and status, and the sentences that explain a status."""

import enum
from dataclasses import dataclass, fields

import numpy as np

from likelab.models.advice import advice
from likelab.models.arrays import Floats, Ints, Mask, quietly
from likelab.models.parameters import quoted
from likelab.models.problem import Problem

STATUSES = ("ok", "boundary", "unidentified", "unbounded", "non-smooth", "not-converged")


class Cause(enum.IntEnum):
    """How a search ended. Several causes share a status."""

    OK = 0
    ON_BOUND = enum.auto()
    ON_EDGE = enum.auto()
    UNIDENTIFIED = enum.auto()
    INFINITE = enum.auto()
    DEGENERATE = enum.auto()
    NO_RESIDUALS = enum.auto()
    KINK = enum.auto()
    STALLED = enum.auto()
    NOT_FINITE = enum.auto()
    NOT_STATIONARY = enum.auto()
    VANISHING = enum.auto()


ENDINGS = {
    Cause.OK: ("ok", "The maximum was found, and the likelihood is curved in every direction."),
    Cause.ON_BOUND: (
        "boundary",
        "The estimate of {names} lies on a bound, where a standard error has no meaning; the other errors take it as "
        "fixed there. Use the one-sided interval from {advice.intervals}, or widen the bound.",
    ),
    Cause.ON_EDGE: (
        "boundary",
        "The estimate of {names} lies at the edge of the values for which these data are possible, where a standard "
        "error has no meaning. The usual theory does not hold there: measure the spread with {advice.study}.",
    ),
    Cause.VANISHING: (
        "boundary",
        "The likelihood keeps rising as {names} shrinks to 0, where a rate allows no events, or a width makes a step "
        "between the rows. The data give only an upper limit: see {advice.intervals}, or hold it with {advice.fix}.",
    ),
    Cause.UNIDENTIFIED: (
        "unidentified",
        "The data cannot determine {names}: other values fit exactly as well, so there is no effect or only a joint "
        "one. Hold one with {advice.fix}, or remove it. The errors of the other parameters stand.",
    ),
    Cause.INFINITE: (
        "unbounded",
        "There is no finite estimate of {names}: the likelihood keeps rising towards infinity, as under separation. "
        "Use the one-sided interval from {advice.intervals}, {advice.firth}, or a simpler model.",
    ),
    Cause.DEGENERATE: (
        "unbounded",
        "The likelihood has no maximum: it grows without limit as {names} close in on single data points, as when a "
        "mixture component collapses or a threshold meets the smallest value. Bound them, or start elsewhere.",
    ),
    Cause.NO_RESIDUALS: (
        "unbounded",
        "The residuals are all zero (y is constant, or the curve passes through every point), so {names} is 0, the "
        "likelihood has no finite maximum, and no error can be given. Add data, use fewer parameters, "
        "or give {advice.yerr}.",
    ),
    Cause.KINK: (
        "non-smooth",
        "The likelihood has a kink at its maximum in {names}, so its curvature gives no standard error there. "
        "Use the profile interval from {advice.intervals}.",
    ),
    Cause.STALLED: (
        "not-converged",
        "The search for {names} stopped short of a maximum. Start nearer the answer, add bounds, or check any "
        "hand-written derivative.",
    ),
    Cause.NOT_FINITE: (
        "not-converged",
        "The likelihood or its derivatives are not finite at the start of {names}, nor anywhere tried around it. "
        "Check that the data lie in the model's support, and give a start at which they are possible.",
    ),
    Cause.NOT_STATIONARY: (
        "not-converged",
        "The closed form's {names} is not a maximum of the likelihood. {advice.compare} shows how far off it is.",
    ),
}
LEFT_LOWER_MAXIMUM = (
    "The start led to a lower maximum. This is the highest found from many starts, and it differs in {names}. "
    "Add bounds if the other one was meant."
)
STATUS_CODES = np.array([STATUSES.index(ENDINGS[cause][0]) for cause in Cause], dtype=np.int8)
# In these the estimate is a true maximum, even where it has no standard error.
MAXIMA = (Cause.OK, Cause.ON_BOUND, Cause.ON_EDGE, Cause.KINK)


@dataclass(frozen=True)
class Solution:
    """B fits of P parameters. A *root* is a matrix R whose R R' is a covariance of the coordinates."""

    z: Floats
    """B x P, finite even where the estimate is not."""
    theta: Floats
    loglik: Floats
    root: Floats
    """B x P x P, for the inverse of the observed information."""
    error_root: Floats
    """The same for the covariance that ``stderr`` reports."""
    cause: Ints
    named: Mask
    """B x P: the parameters that the message names."""
    null: Floats
    """B x P x P: its columns are the directions in which the estimate has no error."""

    @classmethod
    def regular(cls, z: Floats, theta: Floats, loglik: Floats, root: Floats, error_root: Floats) -> "Solution":
        count = len(z)
        return cls(
            z, theta, loglik, root, error_root, np.zeros(count, np.int8), np.zeros(z.shape, bool), np.zeros(root.shape)
        )

    def take(self, members: Ints | Mask) -> "Solution":
        return Solution(*(getattr(self, item.name)[members] for item in fields(self)))

    def put(self, members: Ints | Mask, other: "Solution") -> None:
        for item in fields(self):
            getattr(self, item.name)[members] = getattr(other, item.name)

    @property
    def ok(self) -> Mask:
        return self.cause == Cause.OK.value

    @property
    def status(self) -> Ints:
        return STATUS_CODES[self.cause]

    def message(self, member: int, problem: Problem) -> str:
        names = [label for label, named in zip(problem.layout.labels, self.named[member], strict=True) if named]
        cause = Cause(self.cause[member])
        template = LEFT_LOWER_MAXIMUM if names and cause == Cause.OK else ENDINGS[cause][1]
        return template.format(names=quoted(names), advice=advice())

    @quietly
    def spread(self, gradient: Floats, root: Floats | None = None) -> Floats:
        """``gradient @ root``, B x K x P, for K functions of the coordinates. NaN for those that have no error."""
        factor = gradient @ (self.error_root if root is None else root)
        if self.cause.any():
            drift, size = np.abs(gradient @ self.null), np.abs(gradient) @ np.abs(self.null)
            factor[(drift > 1e-6 * size).any(axis=-1)] = np.nan
        return factor


@quietly
def lengths(vectors: Floats) -> Floats:
    """The length along the last axis, also where the squares would overflow or vanish."""
    if 0 < vectors.size <= 64:
        return np.asarray(np.hypot.reduce(vectors, axis=-1, initial=0.0))
    length = np.sqrt(np.einsum("...k,...k->...", vectors, vectors))
    extreme = (length < 1e-140) | (length > 1e140)
    if extreme.any():
        length[extreme] = np.hypot.reduce(vectors[extreme], axis=-1)
    return length
