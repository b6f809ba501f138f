"""What the evidence of a comparison comes to: its tables, its verdict, and the intervals to quote."""

import numpy as np
import pandas as pd

from likelab.comparisons.checks import wording
from likelab.comparisons.checks.decision import Decision
from likelab.comparisons.checks.differences import differences
from likelab.comparisons.checks.evidence import Case, Evidence, Finding
from likelab.comparisons.sentences import Sentence
from likelab.inference.display import number
from likelab.models.advice import advice
from likelab.models.arrays import Mask
from likelab.models.parameters import quoted

INTERVAL_ORDER = ("wald", "profile", "rstar", "calibrated", "exact", "cluster", "sandwich", "posterior")


class Verdict:
    """A comparison, apart from the forms that it is written in."""

    def __init__(self, case: Case, evidence: Evidence, decision: Decision) -> None:
        self.fit, self.level, self.seed, self.priors = case.fit, case.level, case.seed, evidence.priors
        self.skipped, self.replicates = evidence.skipped, evidence.replicates
        self.posterior_points = evidence.posterior_points
        self.notes = list(case.problem.design.date_notes)
        """Sentences about the data, which every form of the report shows. Callers may add to them."""
        self._case, self._evidence, self._names = case, evidence, case.problem.names
        self.decision, diagnosis = decision, decision.diagnosis
        self.tested, self.untested = list(diagnosis.tested), dict(diagnosis.untested)
        """The kinds of doubt that were tested for; and those that could not be, with the reason."""
        self.doubts: list[Finding] = wording.doubts(case, diagnosis)
        """The findings that put the model's assumptions in doubt: causes, and then their symptoms."""
        urgent = [finding for finding in evidence.findings if finding.kind == "local maximum"]
        lag = [wording.harmless_lag(diagnosis.lag)] if diagnosis.lag and diagnosis.lag.harmless else []
        self.findings: list[Finding] = list(
            dict.fromkeys([*urgent, *self.doubts, *lag, *differences(case, evidence, decision), *evidence.findings])
        )
        self.verdict = Sentence(self._numerics_line), Sentence(self._assumptions_line)
        """Two lines: do the numerics agree, and do the data look like the model's."""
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
        methods = [
            method
            for method in dict.fromkeys([*INTERVAL_ORDER, *self._evidence.intervals])
            if method in self._evidence.intervals
        ]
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
    def best(self) -> pd.DataFrame | None:
        """What to quote: ``estimate, lower, upper, method``. Where no interval is known to cover, the method is "none".

        None if nothing is in doubt and none of the routes computed the default intervals.
        """
        return None if self.decision.best is None else self.decision.best.copy()

    def _numerics_line(self) -> str:
        checks = self._evidence.checks
        failed = [check.name for check in checks if not check.passed]
        if "regular maximum" in failed:
            return f"Numerics: FAILED. The fit is {self.fit.status}. {self.fit.message}"
        if failed:
            return f"Numerics: FAILED. {len(failed)} of {len(checks)} checks fail: {'; '.join(failed)}."
        if not checks:
            return "Numerics: not checked, since none of these routes can run on this fit."
        return f"Numerics: the routes agree. {len(checks)} of {len(checks)} checks pass.{self._limits()}"

    def _limits(self) -> str:
        """An estimate on a bound is a result: the other end of its interval is a limit."""
        if not self._case.on_bound:
            return ""
        best, limits = self.decision.best, []
        names = [name for name, named in zip(self._names, self._case.subject.solution.named[0], strict=False) if named]
        for name, (estimate, lower, upper, _) in () if best is None else best.loc[names].iterrows():
            side, end = ("an upper", upper) if upper - estimate > estimate - lower else ("a lower", lower)
            limits += [f"{side} limit of {number(end, digits=4)} for '{name}'"] * bool(np.isfinite(end))
        result = f"{wording.listing(limits)}, at {100 * self.level:g}%" if limits else "a one-sided limit"
        return f" The estimate of {quoted(names)} lies on a bound, so the result is {result}."

    def _assumptions_line(self) -> str:
        diagnosis = self.decision.diagnosis
        if diagnosis.causes:
            kinds = ", ".join(cause.kind for cause in diagnosis.causes)
            found = f"IN DOUBT ({kinds}). {wording.remedy(self._case, diagnosis.causes[0])}"
        elif diagnosis.obstacle:
            found = f"not tested, since {diagnosis.obstacle}."
        else:
            found = f"no alarm. {wording.scope(diagnosis, self.fit.dof)}"
        return f"Assumptions: {found}{self._what_to_quote()}"

    def _what_to_quote(self) -> str:
        decision, text = self.decision, ""

        def named(rows: Mask) -> str:
            names = [f"'{name}'" for name in np.array(self._names)[rows]]
            return wording.listing(names if len(names) <= 6 else [*names[:5], f"{len(names) - 5} more"])

        if decision.withdrawn.all():
            return " As the fit stands, no interval is known to cover."
        if decision.sandwich.any():
            text = f" As the fit stands, quote {advice().sandwich} for {named(decision.sandwich)}."
        if decision.withdrawn.any():
            text += f" No interval is known to cover for {named(decision.withdrawn)}."
        return text
