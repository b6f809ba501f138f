"""What a plot is of: the fit behind its first argument, and the rows that were asked for."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from likelab.comparisons.arguments import listed
from likelab.inference.results import Fit, checked
from likelab.models.arrays import Floats
from likelab.models.errors import ModelError
from likelab.models.parameters import quoted

Names: TypeAlias = str | Sequence[str] | None

MOST_PANELS = 60


def fit_of(source: Any) -> Fit:
    """The fit itself, or that of a comparison."""
    return checked(inner if isinstance(inner := getattr(source, "fit", None), Fit) else source)


def status_note(fit: Fit | None) -> str:
    return "" if fit is None or fit.status == "ok" else f"The fit's status is {fit.status}."


def joined(*notes: str) -> str:
    return " ".join(filter(None, notes))


def chosen(names: Names, known: Sequence[str], most: int = MOST_PANELS) -> tuple[list[str], str]:
    """The rows that were named, or else the first ``most``, with a note if that leaves some out.

    An array's name stands for all its elements.
    """
    if names is None:
        note = f"The first {most} of {len(known)} are shown; names= chooses others." if len(known) > most else ""
        return list(known[:most]), note
    asked = listed(names)
    if not asked or not all(isinstance(name, str) for name in asked):
        raise ModelError(f"names must be one or more of {quoted(known)}; it is {names!r}.")
    rows = []
    for name in asked:
        matches = [name] if name in known else [row for row in known if row.startswith(f"{name}[")]
        if not matches:
            raise ModelError(f"There is no {name!r} to plot. The names are {quoted(known)}.")
        rows += matches
    return list(dict.fromkeys(rows)), ""


def hessian_spread(fit: Fit, names: Sequence[str]) -> Floats:
    """K x P: a root of the rows' covariance by the observed information. NaN for a row that has no error."""
    rows, solution = [fit.problem.names.index(name) for name in names], fit.fitted.solution
    return solution.spread(fit.fitted.gradients[0, rows], solution.root)[0]
