"""``compare``: every route to one fit's estimates and errors, side by side, with a verdict."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from likelab.comparisons import report
from likelab.comparisons.arguments import listed
from likelab.comparisons.checks import assumptions, density, exact, integral, posterior, simulation
from likelab.comparisons.checks.decision import decide
from likelab.comparisons.checks.evidence import Case, Evidence, Unavailable
from likelab.comparisons.outputs import report_format, strict_json, write_whole
from likelab.comparisons.verdict import Verdict
from likelab.inference.results import Fit, checked
from likelab.inference.runtime.progress import progress
from likelab.models.arrays import quietly
from likelab.models.errors import ModelError
from likelab.models.limits import confidence, one_of, whole_number

ROUTES = {
    "analytic": exact.analytic,
    "autodiff": exact.autodiff,
    "hessian": exact.hessian,
    "numerical": exact.numerical,
    "profile": exact.profile,
    "simulation": simulation.simulation,
    "posterior": posterior.posterior,
}


class Comparison(Verdict):
    """The result of ``compare``. Each table has a row for each parameter and quantity, and a column for each route.

    The posterior's estimate is its median. The simulation's is the mean of refits to data drawn from the fit, so its
    distance from the others is the bias.
    """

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
    fit
        The result of ``lk.fit``.
    routes
        Some of ``analytic``, ``autodiff``, ``hessian``, ``numerical``, ``profile``, ``simulation`` and ``posterior``;
        by default all. One that cannot run is listed in ``.skipped`` with its reason.
    priors
        For the posterior route, as in ``lk.posterior``.
    level
        The confidence level of every interval.
    seed
        The same seed gives the same report.

    Returns
    -------
    Comparison
        ``.verdict`` says whether the routes agree and whether the data look like the model's, ``.best`` has the
        intervals to quote, and ``.findings`` the reasons.

    Raises
    ------
    ModelError
        If a route is unknown, or the priors cannot be used.

    Examples
    --------
    >>> fit = lk.fit(lk.Polynomial(1), data=lk.datasets.olympics(), x="year", y="seconds")
    >>> report = lk.compare(fit, routes=["analytic", "hessian"])
    >>> report.passed, report.doubts[0].kind, report.best.loc["w1", "method"]
    (True, 'influential rows', 'sandwich')
    """
    wanted = list(ROUTES) if routes is None else listed(routes)
    for route in wanted or [""]:
        one_of("Each route", route, tuple(ROUTES))
    if not isinstance(priors, Mapping | None):
        raise ModelError("priors go by name, as in priors={'k': numpyro.distributions.HalfNormal(1.0)}.")
    if priors and "posterior" not in wanted:
        raise ModelError("priors were given, but routes leaves out 'posterior', the only route that uses them.")
    case, evidence = Case(checked(fit), confidence(level), whole_number("seed", seed, 0, 2**63), priors), Evidence()
    if fit.fitted.adjusted:
        evidence.estimates[fit.method] = fit.fitted.values[0]
    with progress("Comparing", len(set(wanted)) + 1) as advance:
        exact.maximum(case, evidence)
        density.density(case, evidence)
        integral.integral(case, evidence)
        integral.restricted(case, evidence)
        for route in (route for route in ROUTES if route in wanted):
            advance(0, f"Comparing: the {route} route")
            try:
                ROUTES[route](case, evidence)
            except Unavailable as reason:
                evidence.skipped[route] = reason.reason
            advance(1)
        advance(0, "Testing the assumptions")
        decision = decide(case, evidence, assumptions.examine(case))
    return Comparison(case, evidence, decision)
