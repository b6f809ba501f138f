"""Whether the data look like the model's own: diagnostics calibrated on refitted simulations, and what causes alarms.

Each statistic is computed for the data and for replicates of the fit, and standardised among them. One is an alarm if
it is further out than the furthest statistic of nearly every replicate (Westfall and Young 1993). That holds the
chance of any false alarm at ``FALSE_ALARM``, for every model and at every sample size.
"""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import special

from likelab.comparisons.checks.evidence import Case, Unavailable
from likelab.comparisons.checks.influence import Outliers, outliers
from likelab.comparisons.checks.simulation import BUDGET, replicate_cost, source_at_estimate
from likelab.comparisons.checks.statistics import MOST_AXES, TWO_SIDED, Statistics, Test, standard_residuals
from likelab.comparisons.checks.structure import Lag, lagged_response
from likelab.comparisons.panels import panels_of
from likelab.inference.estimation import route_for
from likelab.inference.fitted import Fitted
from likelab.inference.optimise.search import is_laborious
from likelab.inference.resampling.replicates import Source, refits
from likelab.inference.results import raw_residuals
from likelab.inference.solution import MAXIMA
from likelab.models.arrays import Floats, Ints, quietly

FALSE_ALARM = 0.03
REPLICATES, FEWEST = 999, 39
FEWEST_DOF = 4
# Changing the signs of fewer clusters gives too few data sets for an alarm to be rare among them.
FEWEST_CLUSTERS = 7
PATTERNS = ("curvature", "grouping", "serial correlation")
NOISE = ("misfit", "uneven noise", "skewed noise", "heavy tails", "sandwich")
# Scatter this many times the model's is gross.
GROSS = 2.0


class Alarm(NamedTuple):
    test: Test
    observed: float
    usual: float
    score: float
    """How far out it lies, where 1 is the statistic's own 95% quantile."""
    blames_mean: bool = False
    """For a misfit: whether a wrong mean is as likely as wrong noise."""

    @property
    def kind(self) -> str:
        return self.test.kind


Cause: TypeAlias = Alarm | Outliers | Lag


@dataclass(frozen=True)
class Diagnosis:
    causes: Sequence[Cause] = ()
    symptoms: Sequence[Alarm] = ()
    """The alarms that the causes explain."""
    tested: Sequence[str] = ()
    untested: dict[str, str] = field(default_factory=dict)
    """By kind, with the reason."""
    obstacle: str = ""
    """Why no residual could be tested, if none could."""
    lag: Lag | None = None


class _Calibration(NamedTuple):
    tests: list[Test]
    quantiles: Floats
    """Of each statistic: 5%, 50% and 95%. The data's own statistic cannot hide by inflating these."""
    threshold: float

    @classmethod
    def of(cls, tests: list[Test], pooled: Floats) -> "_Calibration":
        """The first row is the data's."""
        if not (allowed := int(FALSE_ALARM * len(pooled))):
            raise Unavailable("too few simulated data sets have a maximum")
        masked = np.ma.masked_invalid(pooled)
        quantiles = np.quantile(masked.filled(masked.mean(axis=0).filled(0.0)), [0.05, 0.5, 0.95], axis=0)
        furthest = cls(tests, quantiles, 0.0).scores(pooled[1:]).max(axis=1, initial=0.0)
        return cls(tests, quantiles, np.sort(furthest)[-allowed])

    def scores(self, values: Floats) -> Floats:
        """Minus infinity where a statistic does not exist or does not vary."""
        low, middle, high = self.quantiles
        scores = (values - middle) / np.where(values > middle, high - middle, middle - low)
        usable = np.isfinite(scores) & (np.minimum(high - middle, middle - low) > 1e-4)
        two_sided = [test.kind in TWO_SIDED for test in self.tests]
        return np.where(usable, np.where(two_sided, np.abs(scores), scores), -np.inf)

    def furthest(self, values: Floats) -> dict[str, Alarm]:
        """Of each kind of test, the one that lies furthest out."""
        scores = self.scores(values)
        return {
            self.tests[k].kind: Alarm(self.tests[k], values[k], self.quantiles[1, k], scores[k])
            for k in np.argsort(scores)
            if np.isfinite(scores[k])
        }


@quietly
def examine(case: Case) -> Diagnosis:
    lag = lagged_response(panels_of(case.problem), case.fit.fitted.y[0])
    try:
        found = _calibrated(case)
    except Unavailable as obstacle:
        found = Diagnosis(obstacle=obstacle.reason)
    causes = found.causes if lag is None or lag.harmless else [lag, *found.causes]
    return dataclasses.replace(found, causes=causes, lag=lag)


def _calibrated(case: Case) -> Diagnosis:
    source = source_at_estimate(case)
    if case.maximum.solution.cause[0] not in MAXIMA:
        raise Unavailable("the likelihood has no maximum")
    if case.problem.dof < FEWEST_DOF:
        raise Unavailable("there are too few rows")
    problem, fitted = source.expanded, case.maximum.expanded
    cost = replicate_cost(case) * (100 if is_laborious(fitted.objective, fitted.solution) else 1)
    cost += problem.design.n * (problem.size**2 / 2 + 10 * min(len(problem.design.columns), MOST_AXES))
    cost += 60 * problem.cost if problem.linear else 60 * problem.term.residual_cost
    count = int(np.clip(BUDGET / cost, FEWEST, REPLICATES))
    if count * cost > 2 * BUDGET:
        raise Unavailable("calibrating the diagnostics on so large a problem takes minutes")

    statistics = Statistics.of(case.maximum, case.seed)
    untested = statistics.untested
    if problem.design.cluster is not None:
        source, statistics = _by_signs_of_clusters(source, fitted), statistics.only("curvature")
        untested = {"clusters": "the intervals assume none"}
    if not (observed := statistics(fitted)).size:
        raise Unavailable("the model has no predictor to test its mean along")
    pooled = np.vstack([observed, *refits(source, route_for(problem, "auto"), count, statistics)])
    calibration = _Calibration.of(statistics.tests, pooled)
    if not (furthest := calibration.furthest(observed[0])):
        raise Unavailable("the model has no residuals or scores that can be calibrated")
    if list(furthest) == ["sandwich"]:
        untested = {"residuals": "this model has none"}
    tested = [kind for kind in (*PATTERNS, *NOISE) if kind in furthest]
    alarms = [furthest[kind] for kind in tested if furthest[kind].score > calibration.threshold]

    causes: list[Any] = []
    if alarms and problem.design.cluster is None:
        causes += _few_rows(fitted, statistics, calibration, alarms)
    causes = causes or _patterns(fitted, alarms, case.seed) or _noise(alarms, furthest, problem.dof)
    named = [cause.kind for cause in causes]
    return Diagnosis(causes, [alarm for alarm in alarms if alarm.kind not in named], tested, untested)


def _flipped(mean: Floats, residuals: Floats, cluster: Ints, shaped: Any, rng: np.random.Generator, x: Any) -> Any:
    return shaped(mean + residuals * rng.choice([-1.0, 1.0], cluster.max() + 1)[cluster])


def _by_signs_of_clusters(source: Source, fitted: Fitted) -> Source:
    """The wild cluster bootstrap (Cameron, Gelbach and Miller 2008), which keeps the dependence within each cluster."""
    design = fitted.problem.design
    assert design.cluster is not None
    if not (fitted.problem.model.returns_mean and design.fully_observed and design.xerr is None):
        raise Unavailable("the model does not say how the rows of a cluster depend on each other")
    if len(np.unique(design.cluster)) < FEWEST_CLUSTERS:
        raise Unavailable(f"calibrating a test takes {FEWEST_CLUSTERS} clusters")
    residuals, cluster = raw_residuals(fitted), np.repeat(design.cluster, design.width)
    draw = functools.partial(_flipped, fitted.y[0] - residuals, residuals, cluster, design.users_y)
    return dataclasses.replace(source, generate=draw)


def _few_rows(fitted: Fitted, statistics: Statistics, calibration: _Calibration, alarms: list[Alarm]) -> list[Outliers]:
    """The fewest outliers without which no alarm is left. A pattern must vanish, and not just fall short of one."""
    patterns = [alarm.kind for alarm in alarms if alarm.kind in PATTERNS]
    for found in outliers(fitted, statistics.seed):
        left = calibration.furthest(statistics(found.without)[0])
        if all(alarm.score <= (1.0 if kind in patterns else calibration.threshold) for kind, alarm in left.items()):
            return [found]
    return []


def _patterns(fitted: Fitted, alarms: list[Alarm], seed: int) -> list[Alarm]:
    """A bend, groups and serial correlation each mimic the others. A cause still shows with the others taken out."""
    found = [alarm for alarm in alarms if alarm.kind in PATTERNS]
    if len(found) < 2:
        return found
    residuals = standard_residuals(fitted, seed)[0]

    def persists(alarm: Alarm) -> bool:
        panel, pattern = alarm.test.panel, alarm.test.pattern
        assert panel is not None and alarm.test.statistic is not None
        left, removed = residuals[panel.observations], fitted.problem.size
        for other in found:
            if other is not alarm and other.test.panel is panel and other.test.pattern is not None:
                left, removed = other.test.pattern.removed_from(left), removed + other.test.pattern.size
        if pattern is None:
            # Each column that is taken out lowers the correlation of independent noise by up to 1 / N.
            excess = (alarm.test.statistic(left) + removed / len(left)) * np.sign(alarm.observed)
            return bool(excess > 2.3 / np.sqrt(len(left)))
        return special.betaincc(pattern.size / 2, (len(left) - pattern.size) / 2, pattern.share(left)) < 0.01

    def rank(alarm: Alarm) -> int:
        """Dependent noise wanders, and so looks bent, unless the bend is nearly all that there is."""
        return PATTERNS.index(alarm.kind) or (0 if alarm.test.pattern is None or alarm.observed**3 > 0.8 else 3)

    return sorted(filter(persists, found), key=rank) or found[:1]


def _noise(alarms: list[Alarm], furthest: dict[str, Alarm], dof: int) -> list[Alarm]:
    """A gross misfit is laid to the noise only where there are rows enough to show a trend, and none is hinted at."""
    hinted = any(furthest[kind].score > 1 for kind in ("curvature", "serial correlation") if kind in furthest)
    gross = [alarm for alarm in alarms if alarm.kind == "misfit" and (alarm.observed / alarm.usual) ** 1.5 > GROSS]
    if gross and (dof < 10 or hinted):
        return [gross[0]._replace(blames_mean=True)]
    return [alarm for alarm in alarms if alarm.kind != "sandwich"] or alarms
