"""What a model's formula says about its maxima, before any data are seen."""

import enum
import functools
import math
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist
from jax.extend.core import Literal, jaxprs_in_params

from likelab.models.arrays import Floats, Ints, Mask
from likelab.models.design import Design
from likelab.models.kinds.logpdf import LogDensity
from likelab.models.problem import Problem
from likelab.models.terms.distributed import Distributed
from likelab.models.terms.gaussian import Gaussian
from likelab.models.terms.joint import Joint
from likelab.models.terms.protocol import Term
from likelab.models.tracing.parts import Slot, kinds
from likelab.models.tracing.traced import Program

SUMS = {"add", "sub", "add_any"}
PRODUCTS = {"mul", "div", "dot_general"}
REARRANGEMENTS = {
    *("neg", "reshape", "broadcast_in_dim", "squeeze", "transpose", "slice", "dynamic_slice", "gather", "split"),
    *("concatenate", "stack", "unstack", "pad", "rev", "copy", "convert_element_type", "select_n"),
}
MONOTONE = {"exp", "exp2", "expm1", "log", "log1p", "logistic", "tanh", "sqrt", "rsqrt", "pow", "softplus", "logaddexp"}
CORNERS = {"abs", "ceil", "clamp", "floor", "ge", "gt", "le", "lt", "max", "min", "sign"}
CALLS = {"jit", "pjit", "closed_call", "custom_jvp_call"}
# These compare values only to choose a method or a step, which leaves no corner in the result.
SMOOTH_INSIDE = {"while", "erf", "erfc"}
# Even a location alone can have several maxima in these.
MULTIMODAL_FAMILIES = (dist.MixtureSameFamily, dist.MixtureGeneral, dist.Cauchy, dist.StudentT, dist.VonMises)
MOST_PREDICTORS = 4


class Structure(NamedTuple):
    unimodal: bool
    """Whether this is a generalised linear model or the like, in which a maximum is taken to be the only one."""
    regular_family: bool
    """Whether the distribution is a known one that does not itself bring several maxima."""
    corners: bool
    """Whether a corner moves across the rows, as in a broken line, which has a maximum between many pairs of them."""
    nonlinear: Mask
    """P: the coordinates that are not simply added in, times a constant."""
    gaussian: bool = False
    """Whether the term has cheap whitened residuals, and a Gauss-Newton matrix that predicts its values."""


class _Form(enum.IntEnum):
    """How a value depends on the parameters."""

    CONSTANT = 0
    AFFINE = 1
    SCALED = 2
    """Affine, times or over another parameter."""
    LINKED = 3
    """A monotone function of one of those."""
    NONLINEAR = 4


class _Value(NamedTuple):
    form: _Form = _Form.CONSTANT
    blocks: frozenset[int] = frozenset()


class _Reader:
    """Follows each parameter through a trace."""

    def __init__(self) -> None:
        self.nonlinear: set[int] = set()
        self.primitives: set[str] = set()
        self.corners = False

    def read(self, jaxpr: Any, inputs: list[_Value]) -> list[_Value]:
        known = dict(zip(jaxpr.invars, inputs, strict=False))

        def of(atoms: list[Any]) -> list[_Value]:
            return [_Value() if isinstance(atom, Literal) else known.get(atom, _Value()) for atom in atoms]

        for equation in jaxpr.eqns:
            name, operands = equation.primitive.name, of(equation.invars)
            if not (blocks := frozenset[int]().union(*(operand.blocks for operand in operands))):
                continue
            if name in CALLS and equation.params.get("name") not in MONOTONE:
                results = self.read(next(jaxprs_in_params(equation.params)), operands)
            else:
                name = equation.params["name"] if name in CALLS else name
                form, linear = self._form(name, operands, [atom.aval.size for atom in equation.invars])
                self.nonlinear |= set() if linear else blocks
                self.primitives.add(name)
                results = [_Value(form, blocks)] * len(equation.outvars)
            known.update(zip(equation.outvars, results, strict=True))
        return of(jaxpr.outvars)

    def _form(self, name: str, operands: list[_Value], sizes: list[int]) -> tuple[_Form, bool]:
        """That of an operation's result, and whether the operation is linear."""
        moving = [operand for operand in operands if operand.blocks]
        form, alone = max(operand.form for operand in moving), len(moving) == 1
        if name in REARRANGEMENTS or name in SUMS or name in ("reduce_sum", "cumsum"):
            keeps = form == _Form.AFFINE or name in REARRANGEMENTS or (alone and name in SUMS)
            return form if keeps else _Form.NONLINEAR, True
        if name in PRODUCTS and alone and not (name == "div" and operands[1].blocks):
            return form if name != "dot_general" or form == _Form.AFFINE else _Form.NONLINEAR, True
        if name in PRODUCTS and not alone and min(sizes) == 1 and not moving[0].blocks & moving[1].blocks:
            return max(form, _Form.SCALED), False
        # A floor under a rate or a probability is a guard, which the fit does not reach.
        guard = name in CORNERS and name != "abs" and alone and form >= _Form.LINKED
        self.corners |= name in CORNERS and max(sizes) > 1 and not guard
        linked = alone and (name in MONOTONE or name == "div" or (guard and name in ("max", "min", "clamp")))
        return max(form, _Form.LINKED) if linked else _Form.NONLINEAR, False


@functools.lru_cache(maxsize=256)
def _of_program(program: Program, shapes: tuple[tuple[int, ...], ...]) -> Structure:
    reader = _Reader()
    arrays = reader.read(program.jaxpr, [_Value(_Form.AFFINE, frozenset([k])) for k in range(len(shapes))])
    families = [kind for kind in kinds(program.skeleton) if issubclass(kind, dist.Distribution)]
    known = all(kind.__module__.startswith(("numpyro", "likelab")) and kind is not LogDensity for kind in families)
    regular = known and not any(issubclass(kind, MULTIMODAL_FAMILIES) for kind in families)
    # A link suits counts and proportions. On a location it makes a curve, whose sum of squares may have several minima.
    location = dict(getattr(program.skeleton, "fields", ())).get("loc")
    curved = isinstance(location, Slot) and arrays[location.number].form > _Form.AFFINE
    unimodal = regular and not curved and all(array.form <= _Form.LINKED for array in arrays)
    corners = known and reader.corners and not reader.primitives & SMOOTH_INSIDE
    sizes = [math.prod(shape) for shape in shapes]
    return Structure(unimodal, regular, corners, np.repeat([k in reader.nonlinear for k in range(len(sizes))], sizes))


def structure(term: Term) -> Structure:
    """That of a sum or a wrapper follows from the terms inside it. Of any other term nothing is assumed."""
    if isinstance(term, Distributed):
        return _of_program(term.traced.program, term.shapes)._replace(gaussian=isinstance(term, Gaussian))
    inner = jax.tree.leaves(term, is_leaf=lambda node: node is not term and isinstance(node, Term))
    parts = [structure(part) for part in inner if isinstance(part, Term)]
    if not parts:
        return Structure(False, False, False, np.ones(term.size, bool))
    unimodal, regular, corners, _, gaussian = zip(*parts, strict=True)
    if not isinstance(term, Joint):
        return Structure(all(unimodal), False, any(corners), np.ones(term.size, bool))
    nonlinear = np.zeros(term.size, bool)
    for places, part in zip(term.places, parts, strict=True):
        nonlinear[list(places)] |= part.nonlinear
    return Structure(all(unimodal), all(regular), any(corners), nonlinear, all(gaussian))


class Series(NamedTuple):
    """One response of one data set against one predictor."""

    observations: slice | Ints
    """In the order of x."""
    x: Floats


def series(design: Design, first: int = 0) -> list[Series]:
    """The ways to put the observations in order, along which a missed feature would show."""
    found: list[Series] = []
    for part in design.parts.values():
        found, first = found + series(part, first), first + part.n
    columns = [x[:: design.width] for name, x in design.columns.items() if name not in design.levels]
    for x in [np.arange(float(design.rows))] if design.hides_x else columns[:MOST_PREDICTORS]:
        rows = None if (x[1:] >= x[:-1]).all() else np.argsort(x, kind="stable")
        for begin in range(first, first + min(design.width, MOST_PREDICTORS)):
            if rows is None:
                found.append(Series(slice(begin, first + design.n, design.width), x))
            else:
                found.append(Series(begin + design.width * rows, x[rows]))
    return [each for each in found if each.x[-1] > each.x[0]]


def has_residuals(problem: Problem) -> bool:
    """Whether y less its mean shows how good a fit is."""
    form, designs = structure(problem.term), [problem.design, *problem.design.parts.values()]
    return form.gaussian or (form.regular_family and all(each.fully_observed for each in designs) and problem.has_mean)
