"""A comparison as people and programs read it: in the terminal, as one HTML page, and as a record for JSON."""

import base64
import contextlib
import io
import platform
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from likelab.comparisons.outputs import render
from likelab.comparisons.sentences import pieces_of
from likelab.comparisons.verdict import Verdict
from likelab.inference.display import Summary, number
from likelab.inference.results import fit_title
from likelab.models.errors import ModelError

# Each line of the side-by-side table: its label, and the columns of estimates, errors and intervals that it shows.
LINES = (
    ("firth", "firth", "", ""),
    ("reml", "reml", "reml", ""),
    ("analytic", "analytic", "analytic", ""),
    ("autodiff", "autodiff", "", ""),
    ("hessian (Wald)", "", "hessian", "wald"),
    ("numerical", "", "numerical", ""),
    ("profile", "", "", "profile"),
    ("r*", "", "", "rstar"),
    ("calibrated", "", "", "calibrated"),
    ("least-squares", "", "least-squares", ""),
    ("exact", "", "", "exact"),
    ("cluster", "", "cluster", "cluster"),
    ("sandwich", "", "", "sandwich"),
    ("simulation", "simulation", "simulation", ""),
    ("posterior", "posterior", "posterior", "posterior"),
)
COLUMNS = ["estimate", "stderr", "lower", "upper", "coverage"]
LEGEND = "The simulation's estimate is the mean of its refits, and the posterior's is its median."


def side_by_side(comparison: Verdict) -> pd.DataFrame:
    """Text cells, with a row for each name and route."""
    estimates, stderrs, intervals = comparison.estimates, comparison.stderrs, comparison.intervals
    coverage, errors, rows = comparison.coverage, comparison.fit.fitted.errors()[0], {}
    for name, error in zip(comparison.fit.problem.names, errors, strict=True):
        for label, estimate, stderr, method in LINES:
            cells = dict.fromkeys(COLUMNS, "")
            if estimate in estimates:
                cells["estimate"] = number(estimates.at[name, estimate], error)
            if stderr in stderrs:
                cells["stderr"] = number(stderrs.at[name, stderr], digits=4)
            if (method, "lower") in intervals:
                cells |= {end: number(intervals.at[name, (method, end)], error, 4) for end in ("lower", "upper")}
            if set(cells.values()) - {"", "NaN"}:
                covered = coverage.at[name, method] if method in coverage else np.nan
                rows[name, label] = cells | {"coverage": "" if np.isnan(covered) else f"{covered:.1%}"}
    index = pd.MultiIndex.from_tuples(list(rows), names=[None, None])
    return pd.DataFrame(list(rows.values()), index, COLUMNS)


def to_quote(comparison: Verdict) -> pd.DataFrame:
    """Text cells: the estimates with the best intervals, or with their errors where no interval was computed."""
    fitted, best = comparison.fit.fitted, comparison.best
    errors = fitted.errors()[0]
    cells = {"estimate": list(map(number, fitted.values[0], errors))}
    if best is None:
        cells["stderr"] = [number(error, digits=4) for error in errors]
    else:
        for end in ("lower", "upper"):
            shown = [number(value, error, 4) for value, error in zip(best[end], errors, strict=True)]
            cells[end] = list(np.where(comparison.decision.withdrawn, "", shown))
        cells["method"] = list(best["method"])
    return pd.DataFrame(cells, comparison.fit.problem.names)


def _quote_heading(comparison: Verdict) -> str:
    reliable = comparison.passed and not comparison.decision.withdrawn.all()
    reliable &= all(finding.kind != "local maximum" for finding in comparison.findings)
    heading = "What to quote" if reliable else "The estimates, which the verdict puts in doubt"
    return (
        heading
        if comparison.best is None or comparison.decision.withdrawn.all()
        else f"{heading}, with {100 * comparison.level:g}% intervals"
    )


def _checks(comparison: Verdict) -> pd.DataFrame:
    checks = comparison.checks
    cells = {column: checks[column].map("{:.2g}".format) for column in ("discrepancy", "tolerance")}
    return pd.DataFrame(cells | {"result": checks["passed"].map({True: "pass", False: "FAIL"})}).rename_axis(None)


def summary(comparison: Verdict) -> Summary:
    checks, routes = comparison.checks, side_by_side(comparison)
    parts: list[Any] = ["", *comparison.verdict, "", f"{_quote_heading(comparison)}:", to_quote(comparison)]
    parts += comparison.notes
    if len(routes):
        parts += [f"The routes side by side. {LEGEND}", routes]
    if len(checks):
        parts += ["Checks:", _checks(comparison)]
    parts += [
        f"Failed, {name}: {detail}." for name, detail in checks.loc[~checks["passed"].astype(bool), "detail"].items()
    ]
    parts += [f"Skipped the {route} route: {reason}." for route, reason in comparison.skipped.items()]
    if comparison.findings:
        parts += ["", "Findings:", *(f"- {finding}" for finding in comparison.findings)]
    return Summary(fit_title(comparison.fit), parts)


def versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("jax", "numpyro", "numpy", "scipy")}
    return {"likelab": version("likelab"), "python": platform.python_version()} | packages


def record(comparison: Verdict) -> dict[str, Any]:
    fit, intervals, best = comparison.fit, comparison.intervals, comparison.best
    return {
        "model": repr(fit.model),
        "n": fit.n,
        "status": fit.status,
        "message": comparison.message,
        "passed": comparison.passed,
        "verdict": dict(zip(("numerics", "assumptions"), comparison.verdict, strict=True)),
        "level": comparison.level,
        "best": None if best is None else best.to_dict("index"),
        "estimates": comparison.estimates.to_dict(),
        "stderrs": comparison.stderrs.to_dict(),
        "intervals": {method: intervals[method].to_dict("index") for method in intervals.columns.unique(0)},
        "coverage": comparison.coverage.to_dict(),
        "checks": comparison.checks.reset_index().to_dict("records"),
        "skipped": comparison.skipped,
        "findings": [{"kind": finding.kind, "text": str(finding)} for finding in comparison.findings],
        "tested": comparison.tested,
        "untested": comparison.untested,
        "notes": comparison.notes,
        "seed": comparison.seed,
        "replicates": comparison.replicates,
        "priors": comparison.priors,
        "versions": versions(),
    }


def page(comparison: Verdict) -> str:
    fit, checks = comparison.fit, comparison.checks
    moods = (
        "good" if comparison.passed else "bad",
        "bad" if comparison.doubts else "good" if comparison.tested else "",
    )
    return render(
        "report.html",
        title=fit_title(fit),
        comparison=comparison,
        verdict=zip(comparison.verdict, moods, strict=True),
        quote_heading=_quote_heading(comparison),
        quote=to_quote(comparison),
        routes=side_by_side(comparison),
        legend=LEGEND,
        checks=_checks(comparison).assign(detail=checks["detail"]),
        pictures=_pictures(comparison),
        versions=versions(),
        pieces=pieces_of,
    )


def _pictures(comparison: Verdict) -> dict[str, str]:
    """PNG files in base 64, by the name of their plot."""
    from matplotlib.figure import Figure

    from likelab.comparisons import plot
    from likelab.comparisons.plot.drawing.palette import on_white
    from likelab.comparisons.plot.posterior_checks import MOST_ROWS

    fit, pictures = comparison.fit, {}
    drawings: dict[str, Callable[[Any], Any]] = {
        "fit": lambda figure: plot.fit(comparison, level=comparison.level, figure=figure),
        "residuals": lambda figure: plot.residuals(comparison, seed=comparison.seed, figure=figure),
    }
    if comparison.intervals.size:
        drawings["intervals"] = lambda figure: plot.intervals(comparison, figure=figure)
    if comparison.posterior_points is not None and not fit.problem.obstacle("simulation") and fit.n <= MOST_ROWS:
        drawings["predictive"] = lambda figure: plot.predictive(comparison, figure=figure)
    if any(finding.kind in ("skew", "open end") for finding in comparison.findings):
        drawings["profile"] = lambda figure: plot.profile(fit, level=comparison.level, figure=figure)
    for name, draw in drawings.items():
        # A fit that failed may have nothing to draw, and the verdict has said why.
        with on_white(), contextlib.suppress(*[ModelError] * (fit.status != "ok")):
            figure, png = Figure(layout="constrained"), io.BytesIO()
            draw(figure)
            figure.savefig(png, format="png", dpi=130)
            pictures[name] = base64.b64encode(png.getvalue()).decode()
    return pictures
