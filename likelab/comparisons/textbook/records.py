"""What a lesson yields: claims, each with its theory, measurement and tolerance, and pictures."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from matplotlib.figure import Figure

# With about 150 simulated figures in all, a right answer fails one of them in under 1 run in 1,000.
STANDARD_ERRORS = 5
REPLICATES = 100_000


class Claim(NamedTuple):
    claim: str
    theory: float
    measured: float
    tolerance: float
    checked_by: str

    @property
    def passed(self) -> bool:
        return bool(abs(self.measured - self.theory) <= self.tolerance)


class Picture(NamedTuple):
    number: int
    name: str
    caption: str
    figure: Figure


Lesson: TypeAlias = Iterator[Claim | Picture]


def within(claim: str, theory: Any, measured: Any, tolerance: Any, checked_by: str) -> Claim:
    """A claim about a number or an array. An array stands or falls by the entry that uses most of its tolerance."""
    theory, measured, tolerance = (np.ravel(part) for part in np.broadcast_arrays(theory, measured, tolerance))
    with np.errstate(all="ignore"):
        used = np.where(measured == theory, 0.0, np.abs(measured - theory) / tolerance)
    # argmax picks a NaN first, and a NaN fails.
    worst = np.argmax(used)
    checked_by += f"; worst of {len(used)}" if len(used) > 1 else ""
    return Claim(claim, float(theory[worst]), float(measured[worst]), float(tolerance[worst]), checked_by)


def agrees(claim: str, theory: Any, measured: Any, checked_by: str, digits: int = 8) -> Claim:
    """A claim with no randomness in it, which must hold to so many significant digits."""
    return within(claim, theory, measured, 10.0**-digits * np.abs(theory), checked_by)


def simulated(claim: str, theory: Any, measured: Any, standard_error: Any) -> Claim:
    return within(claim, theory, measured, STANDARD_ERRORS * np.asarray(standard_error), "simulation")


def on_average(claim: str, theory: Any, draws: Any) -> Claim:
    """A claim about the expectation of independent draws, which lie along the first axis."""
    draws = np.asarray(draws, float)
    return simulated(claim, theory, draws.mean(axis=0), draws.std(axis=0, ddof=1) / np.sqrt(len(draws)))


def new_figure(rows: int = 1, columns: int = 1, *, height: float = 4.0, **sharing: Any) -> tuple[Figure, Any]:
    """A figure that pyplot does not know of, with its Axes."""
    figure = Figure(figsize=(6.4 if columns == 1 else 9.0, height), layout="constrained")
    axes = figure.subplots(rows, columns, **sharing)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def legend_below(figure: Figure, columns: int = 4) -> None:
    """One legend for the whole figure, in place of each panel's own."""
    entries: dict[str, Any] = {}
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
        if legend := ax.get_legend():
            legend.remove()
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False)
