"""A model bound to a design: what the routes on the host know about it."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy.linalg import solve_triangular

from likelab.models.arrays import EPS, Array, Floats, Ints, float64
from likelab.models.design import Design
from likelab.models.errors import DataError, ModelError
from likelab.models.kinds.base import BaseModel, Parameters
from likelab.models.kinds.basis import Basis
from likelab.models.latent.parts import on_rung
from likelab.models.limits import MAX_SIMULATED_ROWS
from likelab.models.parameters import Layout, labels_of
from likelab.models.quantities import Quantities, trace_quantities
from likelab.models.response import Response
from likelab.models.terms.protocol import Term
from likelab.models.tracing.traced import Traced
from likelab.models.tracing.user_code import boxes_in

# Larger arrays go to the device once; for smaller ones that costs more than sending them with each call.
RESIDENT_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Problem:
    """Kernels take its ``term``, and work in *coordinates* ``z``.

    For a user's model those are the parameters themselves. A built-in model has a well-conditioned ``basis``: its
    parameters are then ``z @ transform + shift``. The exact linear theory needs no term, so it traces nothing.
    """

    model: BaseModel
    design: Design
    parameters: Parameters
    basis: Basis | None
    level: float = 0.0
    """What is taken off a built-in model's response, so that a large offset costs no digits."""
    rung: int = 0
    """How many times the rule for any integral over latent values has been refined."""

    @classmethod
    @float64
    def bind(cls, model: BaseModel, design: Design, level: float = 0.0, rung: int = 0) -> "Problem":
        parameters = model.parameters_on(design)
        if not parameters.layout.parameters:
            raise ModelError("The model has 0 free parameters; it needs one.")
        basis = model.basis(design)
        level = level if basis and basis.has_level and basis.is_mean else 0.0
        problem = cls(model, design, parameters, basis, level, rung)
        if basis is None:
            _ = problem.term  # A fault in the user's function shows now.
        return problem

    def on(self, design: Design) -> "Problem":
        """The same model and coordinates on other rows."""
        return dataclasses.replace(self, design=design)

    @functools.cached_property
    def expansion(self) -> tuple["Problem", Ints]:
        """The problem with each row repeated as often as it counts, and where its observations come from."""
        design, sources = self.design.expanded()
        return self if self.design.repeats is None else self.on(design), sources

    @functools.cached_property
    @float64
    def term(self) -> Term:
        baseline = 0.0 if self.linear else self.baseline
        term = self.model.term(self.design, self.parameters, self.basis, baseline)
        term = on_rung(term, self.rung) if self.rung else term
        return jax.tree.map(jnp.asarray, term) if term.cost > RESIDENT_ROWS else term

    @property
    def layout(self) -> Layout:
        return self.parameters.layout

    @property
    def fixed(self) -> dict[str, Floats]:
        return self.parameters.fixed

    @property
    def size(self) -> int:
        return len(self.layout.labels)

    @property
    def n(self) -> int:
        """The sample size of the formulas. ``design.n`` is the length of y, and ``cost`` is for budgets."""
        return self.design.sample_size

    @functools.cached_property
    def precision(self) -> float:
        """The relative rounding of the model's values. It is coarser where they come from a noisy black box."""
        return EPS if self.linear else max([EPS, *(box.precision for box in boxes_in(self.term))])

    @property
    def cost(self) -> int:
        """How many rows of a plain formula take as long as one evaluation of the likelihood."""
        return self.design.n if self.linear else self.term.cost

    @functools.cached_property
    def least_squares(self) -> bool:
        """Whether the term is a ``LeastSquares``: the solver then has its residuals, and t and F apply."""
        return self.model.is_least_squares(self.design)

    @property
    def linear(self) -> bool:
        """Whether this is least squares in a built-in model, for which the exact theory holds."""
        return self.mean_basis is not None and self.least_squares

    @property
    def mean_basis(self) -> Basis | None:
        """The basis, if the mean is linear in it. Under a link it is not."""
        return self.basis if self.basis and self.basis.is_mean else None

    @property
    def has_noise(self) -> bool:
        """Whether the last parameter is the one scale of a curve's noise."""
        return self.layout.shapes.get(self.model.noise or "") == ()

    @property
    def free_noise(self) -> bool:
        """Whether that scale has a closed form for every mean, and so is never searched for."""
        return self.least_squares and self.has_noise

    @property
    def has_plain_noise(self) -> bool:
        """Whether a curve's true values are its mean plus independent normal noise, in y alone and of one scale."""
        design = self.design
        others = design.window, design.xerr, design.decorrelation
        return all(part is None for part in others) and self.model.has_one_scale(design)

    @property
    def dof(self) -> int:
        """The sample size, less the parameters other than a curve's noise."""
        return self.n - self.size + self.has_noise

    @property
    def fixed_noise(self) -> float:
        return float(self.fixed.get(self.model.noise or "", 1.0))

    @functools.cached_property
    def transform(self) -> Floats:
        matrix = np.eye(self.size)
        if self.basis:
            weights = len(self.basis.free)
            with np.errstate(all="ignore"):
                matrix[:weights, :weights] = self.basis.transform()
            if not (np.abs(matrix).max() < 1e290 and np.diagonal(matrix).all()):
                raise DataError("In these units of x the weights pass the range of float64. Rescale x.")
        return matrix

    @functools.cached_property
    def shift(self) -> Floats:
        return np.eye(1, self.size)[0] * self.level

    def to_parameters(self, z: Floats) -> Floats:
        return z @ self.transform + self.shift if self.basis else z

    def infinite_parameters(self, z: Floats, signs: Floats) -> Floats:
        """B x P: the signs of the infinite parameters, or 0, given those of the coordinates that run off from ``z``.

        The intercept is at x = 0, so the weight of a centred column takes it along, perhaps the other way.
        """
        signs, dragged = signs.copy(), ((signs[:, 1:] != 0) & (self.transform[1:, 0] != 0)).any(axis=1)
        signs[dragged, 0] = np.sign(self.to_parameters(z[dragged])[:, 0])
        return signs

    def coordinate_change(self, change: Floats) -> Floats:
        """The change of coordinates that makes the given change of parameters."""
        return solve_triangular(self.transform.T, change.T, check_finite=False).T if self.basis else change

    def coordinate_of(self, row: int) -> int | None:
        """The coordinate that is the given parameter, if one is."""
        return row if row < self.size and (not self.basis or row >= len(self.basis.free)) else None

    @functools.cached_property
    def baseline(self) -> Any:
        """What a basis leaves out of the mean: the level, and the part that the fixed weights give."""
        return self.level + self.basis.offset(self.design.x, self.design.n) if self.basis else 0.0

    @functools.cached_property
    def _weights(self) -> Floats | None:
        if self.design.repeats is None or self.linear:
            return self.design.repeats
        weights = np.empty(self.term.units)
        weights[self.term.unit_of(np.arange(self.design.n))] = self.design.repeats
        return weights

    def for_kernels(self, y: Response) -> Response:
        """A batch as the term takes it: with the design's counts, and in a linear model, less the baseline."""
        if self._weights is not None:
            y = dataclasses.replace(y, weights=np.broadcast_to(self._weights, (len(y), len(self._weights))))
        return y.with_values(y.values - self.baseline) if self.linear else y

    def starts(self, y: Response) -> Floats:
        """B x P: where the search begins for each data set."""
        layout, start = self.layout, np.tile(self.layout.start, (len(y), 1))
        needless = self.linear if self.free_noise and self.model.finds_starts else self.free_noise
        given = {} if needless else self.model.starts(self.design, y)
        for parameter in layout.parameters if given else ():
            if (values := given.get(parameter.name, given.get((parameter.copy_of or ("",))[0]))) is not None:
                first = layout.labels.index(labels_of(parameter.name, parameter.start.shape)[0])
                start[:, first : first + parameter.start.size] = values.reshape(len(y), -1)
        if given and self.model.finds_starts:
            start = self.coordinate_change(start - self.shift)
        return np.clip(start, layout.low, layout.high) if given else start

    @functools.cached_property
    @float64
    def has_mean(self) -> bool:
        try:
            return self.linear or bool(jax.eval_shape(self.term.mean, self.layout.start).size)
        except NotImplementedError:
            return False

    @property
    def support_moves(self) -> bool:
        return not self.linear and self.term.support_moves

    @functools.cached_property
    @float64
    def quantities(self) -> Quantities:
        functions = dict(self.model.quantities)
        if self.variance_name:
            functions = {self.variance_name: lambda **values: values[self.model.noise] ** 2} | functions
        return trace_quantities(functions, self.parameters)

    @property
    def variance_name(self) -> str | None:
        """The quantity that is the square of a curve's noise, unless the user has taken its name."""
        name = f"{self.model.noise}2"
        return name if self.has_noise and name not in self.layout.shapes | self.fixed | self.model.quantities else None

    @property
    def names(self) -> list[str]:
        """The rows of a table: parameters, then quantities."""
        return self.layout.labels + self.quantities.labels

    @functools.cached_property
    def targets(self) -> Partial:
        """For kernels: ``targets(z, row)`` is the parameter or quantity in that row."""
        return Partial(_target, self.quantities.function, (self.transform, self.shift) if self.basis else None)

    def obstacle(self, need: str) -> str | None:
        """Why a route that needs a "closed form", "simulation" or "expectation" cannot run, if it cannot."""
        if need == "closed form":
            if self.linear or self.model.closed_form is not None:
                return None
            if self.basis and not self.design.fully_observed:
                return "some rows are censored or truncated, which rules out a closed form"
            return "this model has no closed form; give one with closed_form="
        if need == "simulation" and self.n > max(self.design.n, MAX_SIMULATED_ROWS):
            return f"the counts stand for {self.n:,} rows, and the limit of a simulation is {MAX_SIMULATED_ROWS:,}"
        return None if self.linear else self.term.obstacle(need)

    def require(self, need: str, purpose: str) -> None:
        if reason := self.obstacle(need):
            raise ModelError(f"{purpose} is not available: {reason}.")

    def __reduce__(self) -> tuple[Any, ...]:
        # Traces do not pickle, so a worker binds the model again.
        return Problem.bind, (self.model, self.design, self.level, self.rung)


def _target(extended: Traced, chart: tuple[Array, Array] | None, z: Array, row: Array) -> Array:
    return extended(z if chart is None else z @ chart[0] + chart[1])[row]
