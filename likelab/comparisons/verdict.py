"""What the evidence of a comparison comes to: its tables, its verdict, and the intervals to quote."""

import numpy as np
import pandas as pd

from likelab.comparisons.checks import assumptions
from likelab.comparisons.checks.differences import differences
from likelab.comparisons.checks.evidence import Case, Evidence, Finding
from likelab.models.advice import advice

INTERVAL_ORDER = ("wald", "profile", "rstar", "exact", "sandwich", "posterior")


class Verdict:
    """A comparison, apart from the forms that it is written in."""

    def __init__(self, case: Case, evidence: Evidence, examined: assumptions.Assumptions | str) -> None:
        self.fit, self.level, self.seed, self.priors = case.fit, case.level, case.seed, evidence.priors
        self.skipped = evidence.skipped
        self.replicates = evidence.replicates
        self.notes = list(case.problem.design.date_notes)
        """Sentences about the data, which every form of the report shows. Callers may add to them."""
        self._evidence, self._names, self._examined = evidence, case.problem.names, examined
        self.doubts: list[Finding] = [] if isinstance(examined, str) else examined.findings
        """The findings that put the model's assumptions in doubt."""
        urgent = [finding for finding in evidence.findings if finding.kind == "local maximum"]
        self.findings: list[Finding] = list(
            dict.fromkeys([*urgent, *self.doubts, *differences(case, evidence), *evidence.findings])
        )
        self.verdict = self._numerics_line(), self._assumptions_line()
        """Two lines: do the numerics agree, and do the assumptions hold."""
        self.message = case.fit.message

    @property
    def checks(self) -> pd.DataFrame:
        """``discrepancy, tolerance, passed``, and a ``detail`` that says what the discrepancy is."""
        rows = [(c.name, c.discrepancy, c.tolerance, c.passed, c.detail) for c in self._evidence.checks]
        return pd.DataFrame(rows, columns=["check", "discrepancy", "tolerance", "passed", "detail"]).set_index("check")

    @property
    def passed(self) -> bool:
        """Whether checks were made and all held. Findings never change this."""
        return bool(self._evidence.checks) and all(check.passed for check in self._evidence.checks)

    def assert_passed(self) -> None:
        """Raise ``AssertionError`` with each failed check, so that a comparison is a one-line test."""
        __tracebackhide__ = True
        if not self.passed:
            failed = [check for check in self._evidence.checks if not check.passed]
            lines = [f"- {check.name}: {check.detail} (tolerance {check.tolerance:.3g})" for check in failed]
            raise AssertionError("\n".join([self.verdict[0], *lines]))

    @property
    def estimates(self) -> pd.DataFrame:
        return pd.DataFrame(self._evidence.estimates, self._names)

    @property
    def stderrs(self) -> pd.DataFrame:
        return pd.DataFrame(self._evidence.stderrs, self._names)

    @property
    def intervals(self) -> pd.DataFrame:
        """The columns have two levels: the method, then ``lower`` and ``upper``."""
        methods = [method for method in INTERVAL_ORDER if method in self._evidence.intervals]
        ends = np.reshape([self._evidence.intervals[method] for method in methods], (-1, len(self._names)))
        return pd.DataFrame(ends.T, self._names, pd.MultiIndex.from_product([methods, ["lower", "upper"]]))

    @property
    def coverage(self) -> pd.DataFrame:
        """How often each interval covered in the simulation, which takes the model as true."""
        simulated, best = self._evidence.simulated, self._evidence.best
        if simulated is None:
            return pd.DataFrame(index=self._names)
        columns = {m: simulated[f"coverage_{m}"] for m in ("wald", "profile", "auto") if f"coverage_{m}" in simulated}
        if "auto" in columns and best is not None:
            default = columns.pop("auto")
            for method in best["method"].unique():
                columns.setdefault(method, default.where(best["method"] == method))
        return pd.DataFrame(columns)

    @property
    def needs_sandwich(self) -> bool:
        """Whether the assumptions fail, and only in ways that the sandwich interval survives."""
        return bool(self.doubts) and all(doubt.kind in assumptions.REPAIRABLE for doubt in self.doubts)

    @property
    def best(self) -> pd.DataFrame | None:
        """What to quote: the default intervals, or the sandwich's where the noise is not as the model says."""
        best = self._evidence.best
        if best is None or not self.needs_sandwich or "sandwich" not in self._evidence.intervals:
            return best
        lower, upper = self._evidence.intervals["sandwich"]
        return best.assign(lower=lower, upper=upper, method="sandwich")

    def _numerics_line(self) -> str:
        checks = self._evidence.checks
        failed = [check.name for check in checks if not check.passed]
        if "regular maximum" in failed:
            return f"Numerics: FAILED. The fit is {self.fit.status}. {self.fit.message}"
        if failed:
            return f"Numerics: FAILED. {len(failed)} of {len(checks)} checks fail: {'; '.join(failed)}."
        if not checks:
            return "Numerics: not checked, since none of these routes can run on this fit."
        return f"Numerics: the routes agree. {len(checks)} of {len(checks)} checks pass."

    def _assumptions_line(self) -> str:
        if isinstance(self._examined, str):
            return f"Assumptions: not tested, since {self._examined}."
        if not self.doubts:
            count = len(self._examined.tested)
            return f"Assumptions: they hold, as far as {count} diagnostic{'s' * (count > 1)} of these data can tell."
        remedy = f"Quote {advice().sandwich}" if self.needs_sandwich else "Change the model before you quote one"
        kinds = ", ".join(doubt.kind for doubt in self.doubts)
        return f"Assumptions: IN DOUBT ({kinds}), and so are the model's own intervals. {remedy}."
