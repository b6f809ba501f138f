"""What one panel of a plot is drawn from: its rows, their fitted means, and what a comparison has decided."""

from typing import Any, NamedTuple

import numpy as np

from likelab.comparisons.checks.decision import Decision
from likelab.comparisons.panels import Panel, panels_of
from likelab.comparisons.plot.drawing.marks import Rows
from likelab.comparisons.plot.subjects import fit_of
from likelab.inference.results import Fit, raw_residuals
from likelab.inference.solution import lengths
from likelab.models.arrays import Floats, Ints, Mask
from likelab.models.errors import ModelError
from likelab.models.parameters import quoted

# More groups than there are colours get no curve each.
MOST_GROUPS = 8


class Group(NamedTuple):
    labels: dict[str, Any]
    """By factor."""
    members: Mask

    @property
    def name(self) -> str:
        return ", ".join(f"{factor} = {label}" for factor, label in self.labels.items())


class View(NamedTuple):
    fit: Fit
    panel: Panel
    means: Floats
    decision: Decision | None

    @property
    def y(self) -> Floats:
        return self.fit.fitted.y[0, self.panel.observations]

    @property
    def rows(self) -> Rows:
        design, own = self.panel.design, self.panel.own
        side, upper = (None, None) if design.censoring is None else (design.censoring.side, design.censoring.upper)
        errors = (
            design.yerr if design.decorrelation is None else lengths(np.linalg.inv(design.decorrelation).astype(float))
        )
        factor = self._error_factor if design.rescale else 1.0
        return Rows(
            self.y,
            side=None if side is None else own(side),
            upper=None if upper is None else own(upper),
            yerr=None if errors is None else own(errors) * factor,
            xerr=None if design.xerr is None else design.xerr * factor,
            counts=design.counts,
            outliers=np.isin(self.panel.observations, self.outliers),
        )

    @property
    def outliers(self) -> Ints:
        """Their places in the fit's flat y."""
        found = np.arange(0) if self.decision is None else self.decision.outliers
        return self.fit.problem.expansion[1][found] if len(found) else found

    @property
    def _error_factor(self) -> Floats:
        """For each row, the fitted noise by which relative errors are multiplied."""
        fit, panel = self.fit, self.panel
        model = fit.model if panel.part is None else fit.model.parts[panel.part]  # type: ignore[attr-defined]
        values = {**model.fixed, **fit.problem.fixed, **fit.estimate.to_dict()}
        names = [model.noise or ""] * len(self.y)
        if factor := model.copies.get(model.noise or ""):
            names = [f"{model.noise}[{label}]" for label in panel.design.levels[factor][panel.factors[factor]]]
        elif not fit.model.has_one_scale(panel.design) and f"{model.noise}[{panel.response}]" in values:
            names = [f"{model.noise}[{panel.response}]"] * len(self.y)
        known = {name: values.get(f"{name}[{panel.part}]", values.get(name, 1.0)) for name in set(names)}
        return np.array([known[name] for name in names], float)

    @property
    def groups(self) -> list[Group]:
        """The rows that share the levels of every factor. With no factors, all of them."""
        factors, levels = self.panel.factors, self.panel.design.levels
        if not factors:
            return [Group({}, np.ones(len(self.y), bool))]
        codes, group = np.unique(np.column_stack(list(factors.values())), axis=0, return_inverse=True)
        return [
            Group({name: levels[name][code] for name, code in zip(factors, own, strict=True)}, group == k)
            for k, own in enumerate(codes[: MOST_GROUPS + 1])
        ]


def views_of(source: Any, part: str | None, measured: bool = True) -> list[View]:
    """One for each panel of a fit or a comparison, or for those of the named part or response."""
    fit = fit_of(source)
    panels = [panel for panel in panels_of(fit.problem) if measured or not panel.measured]
    if part is not None:
        names = [panel.name for panel in panels if panel.name]
        if not (panels := [panel for panel in panels if part in (panel.name, panel.part) and panel.name]):
            raise ModelError(
                f"part must name a part or a response ({quoted(names) or 'this fit has one'}), not {part!r}."
            )
    means = fit.fitted.y[0] - raw_residuals(fit.fitted)
    return [View(fit, panel, means[panel.observations], getattr(source, "decision", None)) for panel in panels]
