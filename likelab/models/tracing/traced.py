"""A user's function, recorded as what it computes, so that compiled kernels are never stale.

``jax.jit`` keys on a function's identity, which stays the same when a value that it captured changes. Here the
function is traced afresh for each problem, and kernels are keyed on the trace. Captured arrays are arguments.
"""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal
from numpyro.distributions import Distribution

from likelab.models.arrays import Array
from likelab.models.tracing import jaxprs
from likelab.models.tracing.parts import Node, assemble, dismantle, has_users_code, with_snapshots

# Where these meet a zero or an infinity, their derivative is NaN although the function as a whole is smooth.
SINGULAR = ("pow", "log", "sqrt", "rsqrt", "div")
PASS_ON = ("mul", "exp", "expm1", "log1p", "integer_pow", "square", "logistic", "tanh", "sin", "cos", "erf", "erfc")
EXP_OVERFLOW = 700.0
# What kernels ask of a distribution.
USES: tuple[Callable[[Any, Array], Any], ...] = (
    lambda distribution, zero: distribution.log_prob(jnp.full(distribution.shape(), zero)),
    lambda distribution, zero: distribution.cdf(jnp.full(distribution.shape(), zero)),
    lambda distribution, zero: distribution.sample(jax.random.key(zero.astype(int))),
    lambda distribution, _: distribution.mean,
    lambda distribution, _: jax.tree.leaves(distribution.support),
)

# JAX remembers the trace of a jitted function or a loop's body by its identity, and by this thread-local key.
_cache_key = jax.make_user_context()
_eras = itertools.count()
_era = next(_eras)


@dataclass(frozen=True)
class Program:
    """What a function computes. Two are equal when they compute the same from the same shapes."""

    fingerprint: Hashable
    skeleton: Hashable
    jaxpr: Any = field(compare=False)
    boxes: tuple[Any, ...] = field(default=(), compare=False)
    """The black boxes that the captured arrays name, which live as long as this does."""

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.fingerprint, self.skeleton))

    @functools.cached_property
    def looped_operations(self) -> int:
        """Roughly how many numbers the function computes inside loops, or as many as its black boxes are worth."""
        return jaxprs.looped_operations(self.jaxpr) + sum(part.looped_operations for part in self._parts())

    def uses(self, primitive: str) -> bool:
        return jaxprs.uses(self.jaxpr, (primitive,)) or any(part.uses(primitive) for part in self._parts())

    def _parts(self) -> list["Program"]:
        """The programs that the result holds, as a log-density's distribution does."""
        return [part for part in jax.tree.leaves(self.skeleton) if isinstance(part, Program)]

    def sources(self) -> list[frozenset[int]]:
        """For each output array, the positions of the input arrays that it depends on."""
        return jaxprs.dependencies(self.jaxpr)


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

    closed = _record(flattened, *examples)
    # A copy, so that a fit keeps its meaning when the user later writes into a captured array.
    captured = [np.array(value) for value in closed.consts]
    skeleton = _settled(skeletons[0], closed.out_avals)
    return Traced(Program(jaxprs.fingerprint(closed.jaxpr), skeleton, closed.jaxpr), captured)


def _record(function: Callable[..., Any], *examples: Any) -> Any:
    """The closed jaxpr of ``function`` as it is now, with the user's jitted functions opened."""
    global _era
    reusable = False
    try:
        with _cache_key(_era):
            closed = jax.make_jaxpr(function)(*examples)
        reusable = not jaxprs.has_cached_parts(closed.jaxpr)
    finally:
        # A new key for every trace would also make JAX trace its own functions again, which slows each fit.
        if not reusable:
            _era = next(_eras)
    if any(map(jaxprs.is_inlined, closed.jaxpr.eqns)):
        return jax.make_jaxpr(functools.partial(jaxprs.run_inlined, closed.jaxpr, closed.consts))(*closed.in_avals)
    return closed


def _settled(skeleton: Any, shapes: list[Any]) -> Hashable:
    """The skeleton, with each distribution that runs a user's code tied to what that code computes now.

    Kernels call such a distribution's methods themselves, and are keyed on its class.
    """
    if not isinstance(skeleton, Node) or not has_users_code(skeleton):
        return skeleton
    if not issubclass(skeleton.kind, Distribution):
        return Node(skeleton.kind, tuple((key, _settled(value, shapes)) for key, value in skeleton.fields))

    def behaviour(use: Callable[[Any, Array], Any]) -> Hashable:
        def used(arrays: list[Array], zero: Array) -> Any:
            return use(assemble(skeleton, arrays, {}), zero)

        try:
            closed = _record(used, shapes, np.zeros(()))
        except NotImplementedError:
            return None
        except Exception:
            # It may need a value of the data's shape. Nothing then shows it unchanged, so it compiles afresh.
            return object()
        return jaxprs.fingerprint(closed.jaxpr), jaxprs.contents(closed.consts)

    return _snapshot_of(skeleton, tuple(map(behaviour, USES)))


@functools.lru_cache(maxsize=64)
def _snapshot_of(skeleton: Hashable, behaviour: Hashable) -> Hashable:
    return with_snapshots(skeleton)


def _run(jaxpr: Any, captured: Sequence[Array], args: Sequence[Array]) -> list[Array]:
    """Evaluate ``jaxpr``, giving a derivative of 0 to the rows that pass through a singular point.

    ``(x / K)**n`` at ``x = 0`` is 0 for all ``K`` and ``n``, but the chain rule makes its derivative 0 times infinity.
    Rows that are NaN get 0 too, so that a ``where`` can discard them.
    """
    values = jaxprs.Values(jaxpr, captured, args)
    guarding = any(equation.primitive.name in SINGULAR and equation.outvars[0].aval.ndim for equation in jaxpr.eqns)
    may_be_infinite: set[Any] = set()

    for equation in jaxpr.eqns:
        name, inputs = equation.primitive.name, values.read(equation.invars)
        suspect = [not isinstance(atom, Literal) and atom in may_be_infinite for atom in equation.invars]
        singular = None
        if guarding and equation.outvars and getattr(equation.outvars[0].aval, "ndim", 0):
            singular = _singular_rows(name, inputs, suspect)
        if singular is not None or any(suspect):
            may_be_infinite.update(equation.outvars)
        if singular is not None:
            inputs = [_frozen(value, singular) for value in inputs]
        results = _apply(equation, inputs)
        if singular is not None:
            results = [_frozen(results[0], singular)]
        values.write(equation, results)
    return values.read(jaxpr.outvars)


def _apply(equation: Any, inputs: list[Array]) -> list[Array]:
    if equation.primitive.name == "dot_general" and equation.params["dimension_numbers"] == (((1,), (0,)), ((), ())):
        matrix, vector = inputs
        if matrix.ndim == 2 and vector.shape == (1,):
            # Given a product with one column, XLA lays a batch out crosswise, and the whole kernel takes twice as long.
            return [(matrix[:, 0] * vector[0]).astype(equation.outvars[0].aval.dtype)]
    return jaxprs.apply(equation, inputs)


def _singular_rows(name: str, inputs: list[Array], suspect: list[bool]) -> Array | None:
    if name not in SINGULAR + PASS_ON or not all(jnp.result_type(value).kind == "f" for value in inputs):
        return None
    tests = [~jnp.isfinite(value) for value, flagged in zip(inputs, suspect, strict=True) if flagged]
    if name == "div":
        tests.append(inputs[1] == 0)
    elif name == "pow":
        tests.append((inputs[0] == 0) | ((inputs[0] < 0) & (inputs[1] != jnp.floor(inputs[1]))))
    elif name in SINGULAR:
        tests.append(inputs[0] <= 0)
    elif name == "exp":
        tests.append(inputs[0] > EXP_OVERFLOW)
    return functools.reduce(jnp.logical_or, tests) if tests else None


def _frozen(value: Array, rows: Array) -> Array:
    return jnp.where(rows, jax.lax.stop_gradient(value), value) if isinstance(value, jax.core.Tracer) else value
