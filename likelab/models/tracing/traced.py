"""A user's function, recorded as what it computes, so that compiled kernels are never stale.

``jax.jit`` keys on a function's identity, which stays the same when a value that it captured changes. Here the
function is traced afresh for each problem, and kernels are keyed on the trace. Captured arrays are arguments.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxprs_in_params, subjaxprs

from likelab.models.arrays import Array
from likelab.models.tracing.parts import assemble, dismantle

# Where these meet a zero or an infinity, their derivative is NaN although the function as a whole is smooth.
SINGULAR = ("pow", "log", "sqrt", "rsqrt", "div")
PASS_INFINITY_ON = ("mul", "exp", "integer_pow", "logistic", "tanh")
CORNERS = ("abs", "ceil", "clamp", "floor", "ge", "gt", "le", "lt", "max", "min", "sign")
EXP_OVERFLOW = 700.0
# How often a while loop is taken to go round, since nothing says. One inside another loop is taken to go round once.
USUAL_TURNS = 50


@dataclass(frozen=True)
class Program:
    """What a function computes. Two are equal when they compute the same from the same shapes."""

    fingerprint: Hashable
    skeleton: Hashable
    jaxpr: Any = field(compare=False)

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.fingerprint, self.skeleton))

    def has_corners(self) -> bool:
        """An adaptive solver's comparisons steer its steps, and leave no corner in its result."""
        return _uses(self.jaxpr, CORNERS) and not _uses(self.jaxpr, ("while",))

    @functools.cached_property
    def looped_operations(self) -> int:
        """Roughly how many numbers the function computes inside loops, such as the steps of an ODE solver."""
        return _looped_operations(self.jaxpr, False)

    def sources(self) -> list[frozenset[int]]:
        """For each output array, the positions of the input arrays that it depends on."""
        return dependencies(self.jaxpr)


@functools.partial(jax.tree_util.register_dataclass, data_fields=["captured"], meta_fields=["program"])
@dataclass(frozen=True)
class Traced:
    """A recorded function and the arrays that it captured. It can be passed into a kernel, and called there."""

    program: Program
    captured: list[Array]

    def arrays(self, *args: Any) -> list[Array]:
        """The arrays inside the function's result."""
        return _run(self.program.jaxpr, self.captured, jax.tree.leaves(args))

    def __call__(self, *args: Any) -> Any:
        return assemble(self.program.skeleton, self.arrays(*args), {})


def trace(function: Callable[..., Any], *examples: Any) -> Traced:
    """Record ``function`` for arguments shaped like the examples."""
    skeletons = []

    def flattened(*args: Any) -> list[Array]:
        arrays: list[Array] = []
        skeletons.append(dismantle(function(*args), arrays))
        return arrays

    closed = jax.make_jaxpr(flattened)(*examples)
    # A copy, so that a fit keeps its meaning when the user later writes into a captured array.
    captured = [np.array(value) for value in closed.consts]
    return Traced(Program(_fingerprint(closed.jaxpr, True), skeletons[0], closed.jaxpr), captured)


def dependencies(jaxpr: Any) -> list[frozenset[int]]:
    """For each output of ``jaxpr``, the positions of the inputs that can reach it."""
    reach = {variable: frozenset([position]) for position, variable in enumerate(jaxpr.invars)}

    def of(atom: Any) -> frozenset[int]:
        return frozenset() if isinstance(atom, Literal) else reach.get(atom, frozenset())

    for equation in jaxpr.eqns:
        reach.update(dict.fromkeys(equation.outvars, frozenset().union(*map(of, equation.invars))))
    return [of(atom) for atom in jaxpr.outvars]


def _uses(jaxpr: Any, primitives: tuple[str, ...]) -> bool:
    return any(equation.primitive.name in primitives for equation in jaxpr.eqns) or any(
        _uses(part, primitives) for part in subjaxprs(jaxpr)
    )


def _looped_operations(jaxpr: Any, looping: bool) -> int:
    count = 0
    for equation in jaxpr.eqns:
        name, parts = equation.primitive.name, list(jaxprs_in_params(equation.params))
        turns = equation.params["length"] if name == "scan" else USUAL_TURNS if name == "while" and not looping else 1
        count += turns * sum(_looped_operations(part, looping or name in ("scan", "while")) for part in parts)
        if looping and not parts:
            count += sum(getattr(variable.aval, "size", 0) for variable in equation.outvars)
    return count


def _fingerprint(jaxpr: Any, with_rules: bool) -> Hashable:
    numbers = {variable: k for k, variable in enumerate([*jaxpr.constvars, *jaxpr.invars])}

    def name(atom: Any) -> Hashable:
        return (atom.aval, np.asarray(atom.val).tobytes()) if isinstance(atom, Literal) else numbers[atom]

    lines: list[Hashable] = [len(jaxpr.constvars), tuple(variable.aval for variable in numbers)]
    for equation in jaxpr.eqns:
        settings = tuple(_setting(key, value, equation, with_rules) for key, value in equation.params.items())
        lines.append((equation.primitive, tuple(map(name, equation.invars)), settings))
        for variable in equation.outvars:
            numbers[variable] = len(numbers)
    return (*lines, tuple(map(name, jaxpr.outvars)))


@functools.lru_cache(maxsize=256)
def _nested_fingerprint(jaxpr: Any, with_rules: bool) -> Hashable:
    return _fingerprint(getattr(jaxpr, "jaxpr", jaxpr), with_rules), _values(getattr(jaxpr, "consts", ()))


def _values(arrays: Sequence[Array]) -> Hashable:
    return tuple(np.asarray(array).tobytes() for array in arrays)


def _setting(key: str, value: Any, equation: Any, with_rules: bool) -> Hashable:
    if isinstance(value, Jaxpr | ClosedJaxpr):
        return _nested_fingerprint(value, with_rules)
    if isinstance(value, tuple | list):
        return tuple(_setting(key, item, equation, with_rules) for item in value)
    if key != "jvp_jaxpr_fun":
        return value
    # Two functions can agree and their custom derivatives differ. A rule calls its own function, so stop there.
    if not with_rules:
        return None
    try:
        rule, captured, _ = value.call_wrapped(*[False] * (len(equation.invars) - equation.params["num_consts"]))
    except RuntimeError:
        # Equinox marks a value that must not be differentiated by a rule that raises.
        return None
    return _fingerprint(rule, False), _values(captured)


def _run(jaxpr: Any, captured: Sequence[Array], args: Sequence[Array]) -> list[Array]:
    """Evaluate ``jaxpr``, giving a derivative of 0 to the rows that pass through a singular point.

    ``(x / K)**n`` at ``x = 0`` is 0 for all ``K`` and ``n``, but the chain rule makes its derivative 0 times infinity.
    """
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*captured, *args], strict=True))
    guarding = any(equation.primitive.name in SINGULAR and equation.outvars[0].aval.ndim for equation in jaxpr.eqns)
    may_be_infinite: set[Any] = set()

    def read(atom: Any) -> Array:
        return atom.val if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        name, inputs = equation.primitive.name, [read(atom) for atom in equation.invars]
        suspect = [not isinstance(atom, Literal) and atom in may_be_infinite for atom in equation.invars]
        singular = None
        if guarding and equation.outvars and getattr(equation.outvars[0].aval, "ndim", 0):
            singular = _singular_rows(name, inputs, suspect)
        if singular is not None or any(suspect):
            may_be_infinite.update(equation.outvars)
        if singular is not None:
            inputs = [_frozen(value, singular) for value in inputs]
        result = _apply(equation, inputs)
        if singular is not None:
            result = _frozen(result, singular)
        values.update(zip(equation.outvars, result if equation.primitive.multiple_results else [result], strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _apply(equation: Any, inputs: list[Array]) -> Any:
    if equation.primitive.name == "dot_general" and equation.params["dimension_numbers"] == (((1,), (0,)), ((), ())):
        matrix, vector = inputs
        if matrix.ndim == 2 and vector.shape == (1,):
            # Given a product with one column, XLA lays a batch out crosswise, and the whole kernel takes twice as long.
            return (matrix[:, 0] * vector[0]).astype(equation.outvars[0].aval.dtype)
    return equation.primitive.bind(*inputs, **equation.primitive.get_bind_params(equation.params))


def _singular_rows(name: str, inputs: list[Array], suspect: list[bool]) -> Array | None:
    if name not in SINGULAR + PASS_INFINITY_ON or not all(jnp.result_type(value).kind == "f" for value in inputs):
        return None
    tests = [jnp.isinf(value) for value, flagged in zip(inputs, suspect, strict=True) if flagged]
    if name in SINGULAR:
        tests.append(inputs[1 if name == "div" else 0] == 0)
    elif name == "exp":
        tests.append(inputs[0] > EXP_OVERFLOW)
    return functools.reduce(jnp.logical_or, tests) if tests else None


def _frozen(value: Array, rows: Array) -> Array:
    return jnp.where(rows, jax.lax.stop_gradient(value), value) if isinstance(value, jax.core.Tracer) else value
