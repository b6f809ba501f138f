"""Findings about why the routes differ although each is computed rightly: bias, coverage, skew and priors."""

import functools
from collections.abc import Iterator

import numpy as np

from likelab.comparisons.checks.decision import Decision
from likelab.comparisons.checks.evidence import Case, Evidence, Finding
from likelab.inference.confidence import pivots
from likelab.inference.display import number
from likelab.models.advice import advice
from likelab.models.arrays import Floats
from likelab.models.parameters import quoted

# Smaller differences than these change no conclusion: in standard errors, as a ratio, and in half-widths.
NOTABLE_BIAS, NOTABLE_SKEW, NOTABLE_SHIFT = 0.15, 1.25, 0.28
INTERVAL_NAMES = {"wald": "Wald", "rstar": "r*"}


def differences(case: Case, evidence: Evidence, decision: Decision) -> list[Finding]:
    """None of these says what to quote: that is the decision's to say."""
    finders = (_variance, functools.partial(_coverage, decision=decision), _bias, _skew, _prior)
    return [finding for find in finders for finding in find(case, evidence)]


def _apart_from_noise(case: Case, values: Floats) -> Floats:
    """A curve's noise is always biased and skewed, and has a finding of its own."""
    problem = case.problem
    noise = (problem.model.noise, problem.variance_name) if problem.has_noise else ()
    return np.where([name in noise for name in problem.names], np.nan, values)


def _variance(case: Case, evidence: Evidence) -> Iterator[Finding]:
    fit, problem = case.fit, case.problem
    if not (problem.free_noise and fit.status == "ok" and not fit.fitted.adjusted and 0 < fit.dof < fit.n):
        return
    fitted = fit.n - fit.dof
    yield Finding(
        f"Maximum likelihood understates the variance by {'' if case.linear else 'about '}D/N = {fitted:,}/{fit.n:,}, "
        f"or {100 * fitted / fit.n:.3g}%, so Hessian errors are {100 * (1 - np.sqrt(fit.dof / fit.n)):.2g}% smaller "
        f"than least-squares ones. As an estimate of the noise, residual_sd = {number(fit.residual_sd, digits=4)} "
        f"allows for that, and {problem.model.noise} = {number(fit.estimate.iloc[-1], digits=4)} does not.",
        "variance",
    )


def _coverage(case: Case, evidence: Evidence, decision: Decision) -> Iterator[Finding]:
    table = evidence.simulated
    if table is None:
        return
    error = np.sqrt(case.level * (1 - case.level) / evidence.replicates)
    rows = table.iloc[: case.problem.size]
    default = ("exact" if case.linear else "the default") if evidence.best is None else evidence.best["method"].iloc[0]
    spans = {}
    for column, method in (("wald", "wald"), ("profile", "profile"), ("auto", default)):
        if f"coverage_{column}" in rows:
            low, high = (f"{100 * end:.1f}" for end in rows[f"coverage_{column}"].agg(["min", "max"]))
            spans[INTERVAL_NAMES.get(method, method)] = f"{low}%" if low == high else f"{low} to {high}%"
    sentence = (
        f"In {evidence.replicates:,} data sets simulated from this fit, the coverage of a {100 * case.level:g}% "
        f"interval is {', '.join(f'{span} for {method}' for method, span in spans.items())}, "
        f"to within {200 * error:.1f} points."
    )
    if rows["coverage_wald"].min() < case.level - 3 * error:
        least = rows["coverage_wald"].idxmin()
        sentence += f" The Wald interval covers least for '{least}'."
    if "coverage_auto" in rows and rows["coverage_auto"].min() < case.level - max(4 * error, 0.015):
        sentence += (
            f" The default interval also falls short, for '{rows['coverage_auto'].idxmin()}', as it can with discrete "
            "data, near a bound, or where the data say little."
        )
    if decision.diagnosis.causes:
        sentence += " Those data sets follow the model, and the real one does not, so these figures do not apply to it."
    yield Finding(sentence, "coverage")
    if (lost := 1 - rows["n_used"].min() / evidence.replicates) > 0.01:
        yield Finding(
            f"{lost:.0%} of the simulated data sets had no maximum, so this design can barely determine the model. "
            "The simulation's means and errors leave them out. More data, or a simpler model, would help.",
            "failures",
        )


def _bias(case: Case, evidence: Evidence) -> Iterator[Finding]:
    table = evidence.simulated
    if table is None:
        return
    measured = np.where(np.abs(table["bias"]) > 4 * table["bias_mcse"], table["bias"] / case.subject.errors()[0], 0.0)
    sizes = np.nan_to_num(_apart_from_noise(case, measured))
    row = int(np.argmax(np.abs(sizes)))
    if abs(sizes[row]) > NOTABLE_BIAS:
        amount = number(abs(table["bias"].iloc[row]), digits=3)
        way = "upward" if sizes[row] > 0 else "downward"
        yield Finding(
            lambda: (
                f"The estimate of '{table.index[row]}' is biased {way} by "
                f"{amount} on average, or {abs(sizes[row]):.2g} standard errors. "
                f"{advice().bias} gives corrected values, and {advice().firth} a fit with less bias."
            ),
            "bias",
        )


def _skew(case: Case, evidence: Evidence) -> Iterator[Finding]:
    if evidence.best is None:
        return
    best = evidence.best
    if (endless := np.isinf(best[["lower", "upper"]]).any(axis=1)).any():
        yield Finding(
            f"The interval of {quoted(best.index[endless])} has an open end: the data do not limit it on that side, "
            "however small a standard error may look.",
            "open end",
        )
    lower, upper = evidence.intervals.get("profile", (best["lower"], best["upper"]))
    ratios = _apart_from_noise(case, np.asarray((upper - best["estimate"]) / (best["estimate"] - lower)))
    sizes = np.nan_to_num(np.abs(np.log(ratios)), posinf=0.0)
    row = int(np.argmax(sizes))
    if sizes[row] > np.log(NOTABLE_SKEW):
        far, near = ("above", "below") if ratios[row] > 1 else ("below", "above")
        yield Finding(
            f"The likelihood of '{best.index[row]}' is skewed: its profile interval reaches {np.exp(sizes[row]):.2g} "
            f"times as far {far} the estimate as {near}. No symmetric error bar shows that, so both ends are needed.",
            "skew",
        )


def _prior(case: Case, evidence: Evidence) -> Iterator[Finding]:
    if "posterior" not in evidence.intervals or (case.linear and not case.priors):
        return
    ends = np.array(evidence.intervals["posterior"])
    if evidence.best is not None:
        own = evidence.best[["lower", "upper"]].to_numpy().T
    else:
        own = np.concatenate(pivots.wald(case.subject, case.level))
    # Each end's move is measured against how far that end lies from the estimate.
    shifts = np.nan_to_num(np.abs((ends - own) / (own - case.subject.values[0])), posinf=0.0).max(axis=0)
    row = int(np.argmax(shifts[: case.problem.size]))
    stated = case.priors or case.problem.model.priors(case.problem.design)
    # A wide default prior moves a skewed posterior's tail a little, and a Wald interval is a rough yardstick.
    if shifts[row] < NOTABLE_SHIFT * (1 if stated else 2) * (3 if evidence.best is None else 1):
        return
    cause = "The prior moves the answer" if stated else "The posterior depends on its default prior here"
    spans = [" to ".join(number(end, own[1, row] - own[0, row], 3) for end in pair[:, row]) for pair in (ends, own)]
    yield Finding(
        f"{cause}: it puts '{case.problem.names[row]}' at {spans[0]}, and the likelihood alone at {spans[1]}. "
        "If you quote the posterior, state the prior and try another.",
        "prior",
    )
