"""A diagnosis in words: what each cause is, what shows it, and what mends it. The decision says what to quote."""

import functools

import numpy as np

from likelab.comparisons.checks.assumptions import PATTERNS, Alarm, Cause, Diagnosis
from likelab.comparisons.checks.evidence import Case, Finding
from likelab.comparisons.checks.influence import Outliers
from likelab.comparisons.checks.statistics import is_series, standard_residuals
from likelab.comparisons.checks.structure import Lag
from likelab.comparisons.panels import Panel, panels_of
from likelab.inference.display import number
from likelab.models.advice import advice
from likelab.models.arrays import quietly

# What a kind of test looks for, where its name does not say.
FAULTS = {
    "grouping": "dependence within groups",
    "misfit": "too much or too little scatter",
    "skewed noise": "skew",
    "sandwich": "errors unlike the sandwich's",
    "clusters": "dependence among clusters",
    "residuals": "patterns in residuals",
}
# With fewer groups than this, their effects are better estimated than treated as noise.
FEWEST_GROUPS = 6


def listing(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def scope(diagnosis: Diagnosis, dof: int) -> str:
    """What was tested, and what could not be."""
    text = f"Tested for {listing([FAULTS.get(kind, kind) for kind in diagnosis.tested])}."
    if untested := [f"{FAULTS.get(kind, kind)} ({reason})" for kind, reason in diagnosis.untested.items()]:
        text += f" Not tested: {listing(untested)}."
    return text + " So few rows show only gross faults." * (dof < 20)


def doubts(case: Case, diagnosis: Diagnosis) -> list[Finding]:
    """The causes, and then their symptoms."""

    def of_cause(cause: Cause) -> str:
        return f"{_evidence(case, cause)} {remedy(case, cause)}"

    def of_symptom(alarm: Alarm) -> str:
        causes = listing([cause.kind for cause in diagnosis.causes])
        otherwise = f" If it remains: {remedy(case, alarm)}" * (alarm.kind in PATTERNS)
        return f"{_evidence(case, alarm)} The {causes} can account for this.{otherwise}"

    return [Finding(functools.partial(of_cause, cause), cause.kind) for cause in diagnosis.causes] + [
        Finding(functools.partial(of_symptom, alarm), alarm.kind) for alarm in diagnosis.symptoms
    ]


def harmless_lag(lag: Lag) -> Finding:
    sentence = f"{_lag(lag)}, so no interval is exact. In so long a series the error is small."
    return Finding(sentence, lag.kind)


def _lag(lag: Lag) -> str:
    return f"'{lag.predictor}' is '{lag.response}' itself, lagged by {lag.rows} row{'s' * (lag.rows > 1)}"


def _row(case: Case, observation: int) -> str:
    """Such as "row 0 (year = 1896)", for a place among the rows as they are repeated by their counts."""
    problem = case.problem
    observation = int(problem.expansion[1][observation])
    panel = next(panel for panel in panels_of(problem) if observation in panel.observations)
    row, name = np.searchsorted(panel.observations, observation), problem.design.row_name(observation)
    places = [f"{x} = {number(values[row])}" for x, values in panel.predictors.items() if x not in panel.design.origins]
    return f"{name} ({places[0]})" if len(places) == 1 else name


def _rows(case: Case, found: Outliers) -> str:
    return listing(list(dict.fromkeys(_row(case, observation) for observation in found.observations)))


def remedy(case: Case, cause: Cause) -> str:
    if isinstance(cause, Lag):
        return f"Model the series itself, with {advice().series} noise, and leave '{cause.predictor}' out."
    if isinstance(cause, Outliers):
        return f"Check {_rows(case, cause)}, and drop a row only for a reason outside the data."
    test, problem = cause.test, case.problem
    known = test.panel is not None and test.panel.design.known_noise
    if cause.kind == "curvature":
        return f"Give the mean another shape along {test.subject}."
    if cause.kind == "grouping":
        if problem.design.parts or is_series(problem) or (test.pattern and test.pattern.size < FEWEST_GROUPS):
            return f"Put '{test.subject}' in the model."
        return f"Refit with {advice().cluster} on '{test.subject}', or put that column in the model."
    if cause.kind == "serial correlation":
        noise = "change the correlation that the model states" if is_series(problem) else f"use {advice().series} noise"
        return f"Look for a feature that the mean lacks. If there is none, {noise}."
    if cause.kind == "misfit" and test.panel and test.panel.measured:
        return f"Find out why '{test.panel.name}' and the other data disagree."
    if cause.blames_mean:
        return "Suspect the mean before the noise: look for a feature that it lacks."
    if cause.kind == "misfit":
        free = "Use a distribution with a free spread, such as the negative binomial for counts."
        return f"Check the stated errors. If they are only relative, use {advice().rescale}." if known else free
    return {
        "uneven noise": "Let the noise vary in the model, or transform the response.",
        "heavy tails": "Try a distribution with heavier tails, such as Student's t.",
        "skewed noise": "Try a skewed distribution, or transform the response.",
        "sandwich": "Look at the residuals for noise that the model does not describe.",
    }[cause.kind]


@quietly
def _evidence(case: Case, cause: Cause) -> str:
    if isinstance(cause, Lag):
        return (
            f"{_lag(cause)}. Every interval here takes the predictors as fixed, but this one depends on earlier noise, "
            "which in so short or persistent a series biases the estimates."
        )
    if isinstance(cause, Outliers):
        return _moves(case, cause)
    (kind, panel, subject, pattern, _), observed, usual = cause.test, cause.observed, cause.usual
    if panel is None:
        return (
            f"The sandwich error of '{subject}' is {np.exp(observed):.2f} times its Hessian error, where the model "
            f"expects {np.exp(usual):.2f}."
        )
    residuals = f"The residuals of '{panel.name}'" if panel.name else "The residuals"
    shares = f"explains {observed**3:.0%} of their variation, where the model expects {usual**3:.1%}"
    if kind == "curvature":
        shown = f"a smooth trend {shares}" if pattern else f"neighbours have a correlation of {observed:.2f}"
        return f"{residuals} show curvature along {subject}: {shown}."
    if kind == "grouping":
        return f"{residuals} are alike within each '{subject}', so the rows are not independent: that column {shares}."
    if kind == "serial correlation":
        return f"{residuals} show serial correlation: {observed:.2f} between neighbouring rows."
    if kind == "uneven noise":
        return f"{residuals} are uneven: {subject} explains {observed**3:.0%} of the variation in their size."
    own = standard_residuals(case.maximum.expanded, case.seed)[0, panel.observations]
    if kind == "heavy tails":
        return (
            f"{residuals} have heavy tails or outliers: their kurtosis is {-1 / observed:.3g} where the model expects "
            f"{-1 / usual:.3g}, and {_row(case, panel.observations[np.argmax(np.abs(own))])} is furthest out."
        )
    if kind == "skewed noise":
        return (
            f"{residuals} lean further to the {'right' if observed > usual else 'left'} than the model allows, with a "
            f"skewness of {np.mean(own**3) / np.mean(own**2) ** 1.5:.2f}."
        )
    return _misfit(case, panel, (observed / usual) ** 1.5, residuals)


def _misfit(case: Case, panel: Panel, ratio: float, residuals: str) -> str:
    fit = case.fit
    if panel.measured:
        return f"The fit lies {ratio:.2g} times as far from the measurement '{panel.name}' as its error allows for."
    scatter = (
        f"{residuals} are {'over' if ratio > 1 else 'under'}dispersed, with {ratio:.2f} times the expected scatter."
    )
    if panel.name or not np.isfinite(fit.chi2):
        return scatter
    if panel.design.known_noise:
        scatter = f"The scatter is {np.sqrt(fit.chi2 / fit.dof):.2f} times the stated errors."
    return f"Chi-square is {fit.chi2:.4g} on {fit.dof:,} degrees of freedom (p = {fit.pvalue:.3g}). {scatter}"


def _moves(case: Case, found: Outliers) -> str:
    """Which rows, and the three parameters that move furthest without them."""
    fitted, labels, one = case.maximum, case.problem.layout.labels, len(found.observations) == 1
    before, after, errors = fitted.solution.theta[0], found.without.solution.theta[0], fitted.parameter_errors()[0]
    shifts = np.nan_to_num(np.abs(after - before) / errors)
    moves = [
        f"'{labels[k]}' from {number(before[k], errors[k] * 10, 4)} to {number(after[k], errors[k] * 10, 4)} "
        f"({shifts[k]:.2g} standard errors)"
        for k in np.sort(np.argsort(-shifts)[:3])
    ]
    return (
        f"Every alarm comes from {_rows(case, found)}: without {'it' if one else 'them'} the diagnostics pass. "
        f"Leaving {'it' if one else 'them'} out moves {listing(moves)}."
    )
