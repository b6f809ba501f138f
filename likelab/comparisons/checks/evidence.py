"""The records of a comparison: the fit under examination, and what the routes have found out about it."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from likelab.comparisons.sentences import Sentence, Writer
from likelab.inference.confidence.methods import maximum_likelihood
from likelab.inference.covariances import determined
from likelab.inference.estimation import estimate
from likelab.inference.fitted import Fitted
from likelab.inference.information.observed import observed_roots
from likelab.inference.results import Fit
from likelab.inference.solution import MAXIMA, lengths
from likelab.models.arrays import Floats, quietly
from likelab.models.problem import Problem

# The chance that one Monte Carlo check fails a right answer. A report has at most six, so the total is under 1e-3.
FALSE_FAILURE = 5e-5


class Unavailable(Exception):
    """A route cannot run on this fit."""

    def __init__(self, reason: Writer) -> None:
        self.reason = Sentence(reason)
        super().__init__(self.reason)


class Check(NamedTuple):
    """Two routes that mathematics says must agree, and how far apart they are."""

    name: str
    discrepancy: float
    tolerance: float
    detail: str

    @property
    def passed(self) -> bool:
        return bool(self.discrepancy <= self.tolerance)


def worst(gaps: Floats) -> tuple[int, float]:
    """The place and size of the largest gap. One that could not be computed counts as infinite."""
    sizes = np.where(np.isnan(gaps), np.inf, np.abs(gaps)).ravel()
    return int(np.argmax(sizes)), float(sizes.max())


def monte_carlo_check(name: str, scores: Floats, labels: list[str], margin: float = 1.0) -> Check:
    """From scores that are standard normal if all is well. ``margin`` allows for their errors being estimates too."""
    place, gap = worst(scores)
    tolerance = -margin * float(special.ndtri(FALSE_FAILURE / 2 / len(labels)))
    return Check(name, gap, tolerance, f"{labels[place]} is off by {gap:.3g} Monte Carlo errors")


class Finding(Sentence):
    """A sentence about a difference that means something. ``kind`` names its sort, such as "coverage"."""

    kind: str

    def __new__(cls, sentence: Writer, kind: str = "") -> "Finding":
        finding = super().__new__(cls, sentence)
        finding.kind = kind
        return finding


@dataclass(frozen=True, eq=False)
class Case:
    """A fit and the settings of its comparison, with what several routes need worked out once."""

    fit: Fit
    level: float
    seed: int
    priors: Mapping[str, Any] | None

    @property
    def problem(self) -> Problem:
        return self.fit.problem

    @property
    def linear(self) -> bool:
        return self.problem.linear

    @functools.cached_property
    def optimised(self) -> Fitted:
        """The autodiff route's answer."""
        if self.fit.method == "autodiff":
            return self.fit.fitted
        y = self.fit.fitted.response
        return Fitted(self.problem, y, estimate(self.problem, y, "autodiff"), "autodiff")

    @property
    def subject(self) -> Fitted:
        """Where errors and intervals are taken: at the fit, unless that is a user's derivation, which is on trial."""
        return self.optimised if self.fit.method == "analytic" and not self.linear else self.fit.fitted

    @functools.cached_property
    def maximum(self) -> Fitted:
        return maximum_likelihood(self.subject)

    @functools.cached_property
    def hessian_root(self) -> Floats:
        solution = self.subject.solution
        if np.isnan(solution.root).any():
            return solution.root
        return observed_roots(determined(self.subject), solution.z)[0]

    @functools.cached_property
    @quietly
    def rounding(self) -> float:
        """How many standard errors the rounding of float64 amounts to. It matters only in a near-perfect fit."""
        solution = self.maximum.solution
        root = solution.root[0]
        if np.isnan(root).any():
            return 0.0
        free = root.diagonal() != 0
        stiffness = lengths(np.linalg.inv(root[np.ix_(free, free)]).T)
        return float(self.problem.precision * np.abs(solution.z[0, free]) @ stiffness)

    @property
    def slack(self) -> float:
        """What each exact check adds to its tolerance, so that rounding alone cannot fail it."""
        return 30 * self.rounding

    @property
    def on_bound(self) -> bool:
        return Fit(self.subject).status == "boundary"

    def require_maximum(self) -> None:
        if self.subject.solution.cause[0] not in MAXIMA:
            raise Unavailable(f"the fit's status is {Fit(self.subject).status}")

    def require_likelihood(self) -> None:
        """For routes that take the likelihood as the whole truth about the data."""
        if self.problem.design.cluster is not None:
            raise Unavailable("it would take the rows of a cluster as independent")


@dataclass
class Evidence:
    """Filled in by the routes. Each array has an entry for each parameter and quantity."""

    estimates: dict[str, Floats] = field(default_factory=dict)
    stderrs: dict[str, Floats] = field(default_factory=dict)
    intervals: dict[str, tuple[Floats, Floats]] = field(default_factory=dict)
    best: pd.DataFrame | None = None
    """The default interval, as ``lk.intervals`` gives it."""
    simulated: pd.DataFrame | None = None
    """The summary of a study at the estimate."""
    replicates: int = 0
    priors: dict[str, str] = field(default_factory=dict)
    posterior_points: Floats | None = None
    """The posterior's draws, as coordinates."""
    checks: list[Check] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
