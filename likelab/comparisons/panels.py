"""A data set cut into the pieces that are examined and drawn apart: each response of each part of a joint fit."""

from typing import NamedTuple

import numpy as np

from likelab.models.arrays import Floats, Ints
from likelab.models.design import Design, columns_of
from likelab.models.problem import Problem


class Panel(NamedTuple):
    """One observation from each row of a design."""

    part: str | None
    design: Design
    response: int
    observations: Ints
    """Their places in the fit's flat y."""
    measured: bool
    """Whether they are outside measurements of parameters."""

    @property
    def name(self) -> str:
        """Empty where it is the only one."""
        return ", ".join(filter(None, [self.part, *self.design.responses[self.response : self.response + 1]]))

    @property
    def y_name(self) -> str:
        design = self.design
        if design.is_complex:
            return f"{design.responses[self.response]} part of {design.y_name}"
        return design.responses[self.response] if design.responses else design.y_name

    @property
    def columns(self) -> dict[str, Floats]:
        """Every column of x, with a value for each row."""
        return columns_of(self.design.x, self.design.x_name)

    @property
    def predictors(self) -> dict[str, Floats]:
        """The columns that hold numbers."""
        return {name: values for name, values in self.columns.items() if name not in self.design.levels}

    @property
    def factors(self) -> dict[str, Ints]:
        """The columns that hold positions among labels."""
        return {name: values.astype(int) for name, values in self.columns.items() if name in self.design.levels}

    def own(self, by_observation: Floats) -> Floats:
        """This panel's share of an array that has a value for each observation of its design."""
        return by_observation[self.response :: self.design.width]


def panels_of(problem: Problem) -> list[Panel]:
    panels, begin = [], 0
    parts: dict[str | None, Design] = dict(problem.design.parts.items()) or {None: problem.design}
    for part, design in parts.items():
        measured = part is not None and bool(problem.term.auxiliary[problem.term.unit_of(np.array([begin]))][0])
        for response in range(design.width):
            observations = np.arange(begin + response, begin + design.n, design.width)
            panels.append(Panel(part, design, response, observations, measured))
        begin += design.n
    return panels
