"""A model bound to a design. It alone says which routes the two allow, and why not."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.tree_util import Partial
from scipy.linalg import solve_triangular

from likelab.models.arrays import Array, Floats, float64
from likelab.models.data import Design
from likelab.models.distributions.densities import support_ends
from likelab.models.distributions.tails import CLOSED_TAILS, OFFSETS
from likelab.models.errors import DataError, ModelError
from likelab.models.kinds.base import BaseModel
from likelab.models.kinds.basis import Basis
from likelab.models.kinds.logpdf import LogDensity
from likelab.models.limits import MAX_PARAMETERS
from likelab.models.parameters import Layout, quoted, split
from likelab.models.quantities import Quantities, trace_quantities
from likelab.models.terms.likelihood import Likelihood, gaussian_law, law_of_rows
from likelab.models.tracing.parts import kinds
from likelab.models.tracing.traced import Program, Traced, trace
from likelab.models.tracing.user_code import trace_user_code

# Larger arrays go to the device once; for smaller ones that costs more than sending them with each call.
RESIDENT_ROWS = 20_000
# Measured on ODE solvers. The steps of a loop do not fuse, so a few take as long as a whole row of a formula.
OPERATIONS_A_ROW = 3
CENSORING_WRAPPERS = (dist.LeftCensoredDistribution, dist.RightCensoredDistribution, dist.IntervalCensoredDistribution)


@dataclass(frozen=True, eq=False)
class Problem:
    """Kernels work in coordinates ``z``, on the centred response.

    For a user's model, those are the parameters and the response themselves. A built-in model has a ``basis``:
    its parameters are then ``z @ transform + shift``.
    """

    model: BaseModel
    design: Design
    layout: Layout
    fixed: dict[str, Floats]
    basis: Basis | None
    level: float = 0.0
    """What is taken off a built-in model's response, so that a large offset costs no digits."""

    @classmethod
    @float64
    def bind(cls, model: BaseModel, design: Design, level: float = 0.0) -> "Problem":
        if not isinstance(model, BaseModel):
            raise ModelError(f"Expected a model, such as lk.Polynomial(1) or lk.Curve(f, start), not {model!r}.")
        parameters = model.parameters(design)
        model.check_fixed(parameter.name for parameter in parameters)
        fixed = {held.name: _fixed_value(held, model) for held in parameters if held.name in model.fixed}
        layout = Layout([parameter for parameter in parameters if parameter.name not in fixed])
        size = sum(parameter.start.size for parameter in layout.parameters)
        if not 0 < size <= MAX_PARAMETERS:
            raise ModelError(
                f"The model has {size:,} free parameters; it needs one, and the limit is {MAX_PARAMETERS}."
            )
        basis = model.basis(design)
        problem = cls(model, design, layout, fixed, basis, level if basis and basis.has_level else 0.0)
        if basis is None:
            _ = problem.likelihood  # A fault in the user's function shows now.
        return problem

    def on(self, design: Design) -> "Problem":
        """The same model and coordinates on other rows."""
        return dataclasses.replace(self, design=design)

    @property
    def size(self) -> int:
        return len(self.layout.labels)

    @property
    def least_squares(self) -> bool:
        return self.model.returns_mean and self.design.censored is None

    @property
    def linear(self) -> bool:
        """Whether this is a built-in model on uncensored data, for which the exact theory holds."""
        return self.basis is not None and self.least_squares

    @property
    def has_noise(self) -> bool:
        """Whether the last parameter is the scale of a curve's noise."""
        return self.model.noise in self.layout.shapes

    @property
    def free_noise(self) -> bool:
        return self.least_squares and self.has_noise

    @property
    def dof(self) -> int:
        """The rows, less the parameters other than a curve's noise."""
        return self.design.n - self.size + self.has_noise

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

    def coordinate_change(self, change: Floats) -> Floats:
        """The change of coordinates that makes the given change of parameters."""
        return solve_triangular(self.transform.T, change.T, check_finite=False).T if self.basis else change

    @functools.cached_property
    def baseline(self) -> Any:
        """What the kernels' response lacks: the level, and the fixed weights' part of the mean."""
        return self.level + self.basis.offset(self.design.x, self.design.n) if self.basis else 0.0

    def centred(self, y: Floats) -> Floats:
        return y - self.baseline if self.basis else y

    def coordinate_of(self, row: int) -> int | None:
        """The coordinate that is the given parameter, if one is."""
        return row if row < self.size and (not self.basis or row >= len(self.basis.free)) else None

    @functools.cached_property
    @float64
    def likelihood(self) -> Likelihood:
        model, design, n = self.model, self.design, self.design.n
        shapes = self.layout.shapes
        given: Any = (design.x, self.fixed)
        if self.basis:
            shapes = {"weights": (len(self.basis.free),)} | {name: () for name in shapes if name == model.noise}
            given = (self.basis.columns(design.x, n), self.fixed)

        def law(blocks: list[Array], given: Any, yerr: Array | None) -> dist.Distribution:
            x, fixed = given
            values = dict(zip(shapes, blocks, strict=True)) | fixed
            # JAX sorts a dict's keys, and users expect the columns in their own order.
            x = {name: x[name] for name in design.columns} if isinstance(x, dict) else x
            if not model.returns_mean:
                return law_of_rows(model.observe(x, values, n), n)
            mean = blocks[0] @ x if self.basis else model.observe(x, values, n)
            scale = values.get(model.noise or "", 1.0)
            return gaussian_law(mean, scale if yerr is None else scale * yerr, n)

        starts = (
            [np.zeros(shape) for shape in shapes.values()] if self.basis else split(self.layout.start, shapes.values())
        )
        traced = trace_user_code(law, "The model's function", starts, given, design.yerr, names=list(shapes))
        likelihood = Likelihood(
            traced, given, design.yerr, design.censored, tuple(shapes.values()), n, self.least_squares, self.free_noise
        )
        if design.censored is not None and next(kinds(traced.program.skeleton)) is LogDensity:
            raise ModelError("A log-density has no tail to censor. Write the censored rows' terms into it.")
        return jax.tree.map(jnp.asarray, likelihood) if n > RESIDENT_ROWS else likelihood

    @property
    def is_logpdf(self) -> bool:
        return next(kinds(self.likelihood.law.program.skeleton)) is LogDensity

    @property
    def has_mean(self) -> bool:
        return self.model.returns_mean or (self.design.censored is None and _has_mean(self.likelihood))

    @functools.cached_property
    def row_cost(self) -> int:
        """Roughly how many densities one row takes: a censored one may need an integral."""
        if self.design.censored is None or self.model.returns_mean:
            return 1
        return 1 if issubclass(next(kinds(self.likelihood.law.program.skeleton)), CLOSED_TAILS) else len(OFFSETS)

    @property
    def load(self) -> int:
        """For budgets: how many rows of a plain formula take as long as these rows of this model."""
        looped = 0 if self.basis else self.likelihood.law.program.looped_operations
        return self.design.n * self.row_cost + looped // OPERATIONS_A_ROW

    @property
    def support_moves(self) -> bool:
        """Whether the values that y can take depend on the parameters."""
        return not self.model.returns_mean and _support_moves(self.likelihood)

    @functools.cached_property
    @float64
    def quantities(self) -> Quantities:
        functions = dict(self.model.quantities)
        if self.variance_name:
            functions = {self.variance_name: lambda **values: values[self.model.noise] ** 2} | functions
        return trace_quantities(functions, self.layout, self.fixed)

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
        if need == "closed form" and self.model.closed_form is not None:
            return None
        if need == "closed form" and not self.basis:
            return "this model has no closed form; give one with closed_form="
        if self.design.censored is not None:
            return f"some rows are censored, which rules out {'a' if need == 'closed form' else 'any'} {need}"
        if self.basis:
            return None
        if any(issubclass(kind, CENSORING_WRAPPERS) for kind in kinds(self.likelihood.law.program.skeleton)):
            return f"the distribution is censored, which rules out any {need}"
        if need == "simulation" and not self.can_sample:
            return (
                "the model cannot draw data; give from_logpdf a sample= function, or the distribution a sample method"
            )
        return None

    def require(self, need: str, purpose: str) -> None:
        if reason := self.obstacle(need):
            raise ModelError(f"{purpose} is not available: {reason}.")

    @functools.cached_property
    @float64
    def can_sample(self) -> bool:
        try:
            if not self.least_squares:
                likelihood = self.likelihood
                jax.eval_shape(lambda z: likelihood.distribution(z).sample(jax.random.key(0)), self.layout.start)
        except NotImplementedError:
            return False
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        # Traces do not pickle, so a worker binds the model again.
        return Problem.bind, (self.model, self.design, self.level)


def _target(extended: Traced, chart: tuple[Array, Array] | None, z: Array, row: Array) -> Array:
    return extended(z if chart is None else z @ chart[0] + chart[1])[row]


def _once_a_program(question: Callable[[Likelihood], bool]) -> Callable[[Likelihood], bool]:
    """Remember an answer that takes a trace to find, and depends only on what the model computes."""
    answers: dict[Program, bool] = {}

    def remembered(likelihood: Likelihood) -> bool:
        if (program := likelihood.law.program) not in answers:
            answers[program] = float64(question)(likelihood)
        return answers[program]

    return remembered


@_once_a_program
def _support_moves(likelihood: Likelihood) -> bool:
    ends = trace(lambda z: support_ends(likelihood.distribution(z).support), np.zeros(likelihood.size))
    return any(ends.program.sources())


@_once_a_program
def _has_mean(likelihood: Likelihood) -> bool:
    try:
        jax.eval_shape(likelihood.mean, np.zeros(likelihood.size))
    except NotImplementedError:
        return False
    return True


def _fixed_value(parameter: Any, model: BaseModel) -> Floats:
    value = model.fixed[parameter.name]
    if value.shape not in ((), parameter.start.shape):
        raise ModelError(f"'{parameter.name}' has shape {parameter.start.shape}, but is fixed at shape {value.shape}.")
    if ((value < parameter.low) | (value > parameter.high)).any() or (parameter.name == model.noise and value <= 0):
        raise ModelError(f"{quoted([parameter.name])} is fixed at {value}, outside its range.")
    return np.broadcast_to(value, parameter.start.shape)
