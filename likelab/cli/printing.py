"""The commands' results as text and as JSON."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from likelab.comparisons.outputs import strict_json
from likelab.inference.display import Summary, number
from likelab.inference.results import fit_summary

if TYPE_CHECKING:
    from likelab.comparisons.studies import Study
    from likelab.inference.batches.fits import Fits
    from likelab.inference.results import Fit

CRITERIA = ("aic", "aicc", "bic", "loo")

Tests = Mapping[str, Mapping[str, Any]]


def _intervals_text(table: pd.DataFrame, level: float) -> str:
    # Each number gets the digits that its interval's width calls for.
    reach = (table["upper"] - table["lower"]) / 4
    shown = table.assign(**{name: list(map(number, table[name], reach)) for name in ("estimate", "lower", "upper")})
    return Summary(f"{100 * level:.10g}% intervals", [shown]).text()


def fit_text(fit: "Fit", intervals: Mapping[str, pd.DataFrame], tests: Tests, level: float, *, hint: bool) -> str:
    parts = [fit_summary(fit).text(), *(_intervals_text(table, level) for table in intervals.values())]
    if tests:
        table = pd.DataFrame.from_dict(dict(tests), orient="index")
        figures = {name: [number(value, digits=4) for value in table[name]] for name in ("statistic", "pvalue")}
        parts.append(Summary("Likelihood-ratio tests", [table.assign(**figures)]).text())
    if hint:
        parts.append("Add --intervals auto for the best intervals that this model allows; they take a few seconds.")
    return "\n\n".join(parts)


def fit_json(
    fit: "Fit", intervals: Mapping[str, pd.DataFrame], tests: Tests, level: float, notes: Sequence[str]
) -> str:
    record = {"model": repr(fit.model), "estimate": fit.estimate.to_dict(), "stderr": fit.stderr.to_dict()}
    scalars = ("stderr_method", "n", "status", "method", "loglik", "aic", "bic", "dof", "residual_sd")
    return strict_json(
        record
        | {name: getattr(fit, name) for name in (*scalars, "chi2", "pvalue")}
        | {"message": fit.message, "cov": fit.cov.to_dict("index"), "level": level, "tests": tests}
        | {"intervals": {method: table.to_dict("index") for method, table in intervals.items()}, "notes": notes}
    )


def fits_text(fits: "Fits", intervals: Mapping[str, pd.DataFrame], level: float) -> str:
    columns = {}
    for name in fits.estimate:
        columns[name] = list(map(number, fits.estimate[name], fits.stderr[name]))
        columns[f"se({name})"] = [number(error, digits=3) for error in fits.stderr[name]]
    table = pd.concat([pd.DataFrame(columns, fits.status.index), fits.n, fits.status], axis="columns")
    parts = [Summary(f"{len(fits):,} fits of {fits.model!r}", [table]).text()]
    return "\n\n".join([*parts, *(_intervals_text(table, level) for table in intervals.values())])


def fits_json(fits: "Fits", intervals: Mapping[str, pd.DataFrame], level: float, notes: Sequence[str]) -> str:
    tables = {name: getattr(fits, name).to_dict("index") for name in ("estimate", "stderr")}
    tables |= {name: getattr(fits, name).to_dict() for name in ("n", "status", "loglik", "chi2")}
    records = [
        {"label": label}
        | {name: table[label] for name, table in tables.items()}
        | {"intervals": {method: table.loc[label].to_dict("index") for method, table in intervals.items()}}
        for label in fits.status.index.tolist()
    ]
    shared = {"model": repr(fits.model), "stderr_method": fits.stderr_method, "level": level, "notes": notes}
    return strict_json(shared | {"fits": records})


def _best(table: pd.DataFrame) -> dict[str, Any]:
    """The model that each criterion prefers, or None where it ranks none."""
    ranked = {name: table[name][table[name] < float("inf")] for name in CRITERIA}
    return {name: None if scores.empty else scores.idxmin() for name, scores in ranked.items()}


def selection_text(table: pd.DataFrame, rows: int) -> str:
    # Only differences matter, so large values must keep their decimals.
    formats = dict.fromkeys(("loglik", *CRITERIA), "{:.2f}") | {"weight": "{:.3f}"}
    shown = table[["parameters", *formats, "status"]].rename_axis(None)
    shown = shown.assign(**{name: table[name].map(form.format).replace("nan", "-") for name, form in formats.items()})
    lines = [f"lowest {name}: {model}" for name, model in _best(table).items() if model is not None]
    lines += [f"{name} is {row.status}. {row.message}" for name, row in table.iterrows() if row.status != "ok"]
    return Summary(f"Models of {rows:,} rows; lower is better, and the weights are from aicc", [shown, *lines]).text()


def selection_json(table: pd.DataFrame, degrees: Sequence[int], rows: int, notes: Sequence[str]) -> str:
    """The first rows of the table are the polynomials of `degrees`."""
    records = itertools.zip_longest(table.reset_index().to_dict("records"), degrees)
    models = [record | {"degree": degree} for record, degree in records]
    return strict_json({"n": rows, "models": models, "best": _best(table), "notes": notes})


def study_json(study: "Study", sizes: Sequence[int], replicates: int) -> str:
    rows, endings = [], []
    for size in sizes:
        summary, status = (part.loc[size] if study.swept else part for part in (study.summary, study.status))
        rows += [{"n": size, "name": name} | row for name, row in summary.to_dict("index").items()]
        endings.append({"n": size} | status.value_counts().to_dict())
    settings = {"model": repr(study.model), "replicates": replicates, "level": study.level, "seed": study.seed}
    return strict_json(settings | {"summary": rows, "status": endings})


def claims_text(claims: pd.DataFrame) -> str:
    def shown(value: Any) -> str:
        return number(value) if isinstance(value, float) else str(value)

    lines = [
        f"{'ok    ' if row.passed else 'FAILED'} {row.claim}\n"
        f"         theory {shown(row.theory)}, measured {shown(row.measured)}, tolerance {shown(row.tolerance)}"
        for row in claims.itertuples()
    ]
    return "\n".join([*lines, "", f"{claims['passed'].sum()} of {len(claims)} claims hold."])


def claims_json(claims: pd.DataFrame) -> str:
    return strict_json({"passed": claims["passed"].all(), "claims": claims.to_dict("records")})
