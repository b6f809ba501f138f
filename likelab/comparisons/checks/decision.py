"""The one decision on what to quote, which the verdict, ``.best``, the findings and the plots all follow."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from likelab.comparisons.checks.assumptions import NOISE, Alarm, Cause, Diagnosis
from likelab.comparisons.checks.evidence import Case, Evidence
from likelab.comparisons.checks.influence import Outliers, sandwich_covers
from likelab.comparisons.checks.statistics import is_binary
from likelab.inference.confidence import methods as interval_methods
from likelab.models.arrays import Ints, Mask

NONE = "none"
# An interval is withdrawn if its simulated coverage is surely this far below its level.
SHORTFALL = 0.05


@dataclass(frozen=True)
class Decision:
    diagnosis: Diagnosis
    default: Mask
    sandwich: Mask
    """The parameters and quantities that get each interval. For the others none is known to cover."""
    best: pd.DataFrame | None

    @property
    def withdrawn(self) -> Mask:
        return ~(self.default | self.sandwich)

    @property
    def outliers(self) -> Ints:
        """Their places among the observations, with each row repeated as often as it counts."""
        found = [cause.observations for cause in self.diagnosis.causes if isinstance(cause, Outliers)]
        return found[0] if found else np.arange(0)


def _spares_the_mean(cause: Cause) -> bool:
    if isinstance(cause, Alarm):
        return cause.kind in NOISE and not cause.blames_mean and not (cause.test.panel and cause.test.panel.measured)
    return isinstance(cause, Outliers)


def decide(case: Case, evidence: Evidence, diagnosis: Diagnosis) -> Decision:
    fitted, names, causes = case.subject, case.problem.names, diagnosis.causes
    default = sandwich = np.zeros(len(names), bool)
    if not causes:
        default = ~_falls_short(case, evidence) & ~_clustered_noise(case)
    # A yes or no has no noise apart from its mean.
    elif all(map(_spares_the_mean, causes)) and not is_binary(fitted.y):
        sandwich = sandwich_covers(case.maximum.expanded, any(cause.kind == "skewed noise" for cause in causes))

    best = evidence.best
    if causes:
        best = pd.DataFrame({"estimate": fitted.values[0], "lower": np.nan, "upper": np.nan, "method": NONE}, names)
    if best is not None and sandwich.any():
        found = interval_methods.table(fitted, case.level, "sandwich", 0, case.seed)
        sandwich = sandwich & np.isfinite(found.upper - found.lower)
        best = best.assign(lower=found.lower, upper=found.upper, method="sandwich")
    if best is not None:
        best = best.replace({"method": {"exact": "approximate"} if diagnosis.lag else {}})
        best.loc[~(default | sandwich), ["lower", "upper", "method"]] = np.nan, np.nan, NONE
    return Decision(diagnosis, default, sandwich, best)


def _falls_short(case: Case, evidence: Evidence) -> Mask:
    table, count = evidence.simulated, evidence.replicates
    if table is None or "coverage_auto" not in table:
        return np.zeros(len(case.problem.names), bool)
    # A replicate with no maximum may have been counted as a miss, and gets the benefit of the doubt.
    most = table["coverage_auto"] + 3 * table["coverage_auto_mcse"] + 1 - table["n_used"] / count
    return (most < case.level - SHORTFALL).to_numpy()


def _clustered_noise(case: Case) -> Mask:
    """The cluster interval is a sandwich too, and covers a curve's noise no better."""
    problem = case.problem
    return (case.subject.gradients[0, :, -1] != 0) & (problem.has_noise and problem.design.cluster is not None)
