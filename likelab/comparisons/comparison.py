"""``compare``: every route to one fit's estimates and errors, side by side, with a verdict."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from likelab.comparisons import assumptions, exact_checks, posterior_checks, report, simulation_checks
from likelab.comparisons.arguments import listed
from likelab.comparisons.differences import differences
from likelab.comparisons.evidence import Case, Evidence, Finding, Unavailable
from likelab.comparisons.outputs import report_format, strict_json, write_whole
from likelab.inference.progress import progress
from likelab.inference.results import Fit, checked
from likelab.models.arrays import quietly
from likelab.models.errors import ModelError
from likelab.models.limits import confidence, one_of, whole_number

ROUTES = {
    "analytic": exact_checks.analytic,
    "autodiff": exact_checks.autodiff,
    "hessian": exact_checks.hessian,
    "numerical": exact_checks.numerical,
    "profile": exact_checks.profile,
    "simulation": simulation_checks.simulation,
    "posterior": posterior_checks.posterior,
}
INTERVAL_ORDER = ("wald", "profile", "rstar", "exact", "sandwich", "posterior")


class Comparison:
    """The result of ``compare``. Each table has a row for each parameter and quantity, and a column for each route.

    The posterior's estimate is its median. The simulation's is the mean of refits to data drawn from the fit, so its
    distance from the others is the bias.
    """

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

    def reword(self, wording: Callable[[str], str]) -> None:
        """Pass every sentence through ``wording``, for a front end that has its own names for the calls advised."""
        self.verdict, self.message = (wording(self.verdict[0]), wording(self.verdict[1])), wording(self.message)
        self.doubts = [Finding(wording(doubt), doubt.kind) for doubt in self.doubts]
        self.findings = [Finding(wording(finding), finding.kind) for finding in self.findings]
        self.skipped = {route: wording(reason) for route, reason in self.skipped.items()}
        self._evidence.checks = [check._replace(detail=wording(check.detail)) for check in self._evidence.checks]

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
        line = f"Numerics: the routes agree. {len(checks)} of {len(checks)} checks pass."
        local = any(finding.kind == "local maximum" for finding in self.findings)
        return line + " But another start finds a higher maximum." * local

    def _assumptions_line(self) -> str:
        if isinstance(self._examined, str):
            return f"Assumptions: not tested, since {self._examined}."
        if not self.doubts:
            count = len(self._examined.tested)
            return f"Assumptions: they hold, as far as {count} diagnostic{'s' * (count > 1)} of these data can tell."
        advice = f"Quote {assumptions.USE_SANDWICH}" if self.needs_sandwich else "Change the model before you quote one"
        kinds = ", ".join(doubt.kind for doubt in self.doubts)
        return f"Assumptions: IN DOUBT ({kinds}), and so are the model's own intervals. {advice}."

    def to_json(self) -> str:
        """Everything in the report, as strict JSON."""
        return strict_json(report.record(self))

    def to_html(self) -> str:
        """One page with its plots, which needs no other file and no network."""
        return report.page(self)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the page to a ``.html`` name, or JSON to a ``.json`` name. A failure leaves an earlier file whole."""
        return write_whole(path, self.to_json() if report_format(path) == "json" else self.to_html())

    def __repr__(self) -> str:
        return report.summary(self).text()

    def _repr_html_(self) -> str:
        return report.summary(self).html()


@quietly
def compare(
    fit: Fit,
    *,
    routes: Iterable[str] | None = None,
    priors: Mapping[str, Any] | None = None,
    level: float = 0.95,
    seed: int = 0,
) -> Comparison:
    """Reach the fit's estimates, errors and intervals by independent routes, check them, and explain the differences.

    Parameters
    ----------
    routes
        Some of ``analytic``, ``autodiff``, ``hessian``, ``numerical``, ``profile``, ``simulation`` and ``posterior``;
        by default all. One that cannot run is listed in ``.skipped`` with its reason.
    priors
        For the posterior route, as in ``lk.posterior``.

    Examples
    --------
    >>> compare(fit).assert_passed()
    """
    wanted = list(ROUTES) if routes is None else listed(routes)
    for route in wanted or [""]:
        one_of("Each route", route, tuple(ROUTES))
    if priors and "posterior" not in wanted:
        raise ModelError("priors were given, but routes leaves out 'posterior', the only route that uses them.")
    case, evidence = Case(checked(fit), confidence(level), whole_number("seed", seed, 0, 2**63), priors), Evidence()
    if fit.method == "firth":
        evidence.estimates["firth"] = fit.fitted.values[0]
    examined: assumptions.Assumptions | str
    with progress("Comparing", len(set(wanted)) + 1) as advance:
        exact_checks.maximum(case, evidence)
        for route in (route for route in ROUTES if route in wanted):
            advance(0, f"Comparing: the {route} route")
            try:
                ROUTES[route](case, evidence)
            except Unavailable as reason:
                evidence.skipped[route] = str(reason)
            advance(1)
        advance(0, "Testing the assumptions")
        try:
            examined = assumptions.examine(case)
        except Unavailable as reason:
            examined = str(reason)
    return Comparison(case, evidence, examined)
