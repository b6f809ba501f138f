"""Questions about a jaxpr: what it computes, what that costs, and where its parts come from."""

import functools
import math
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
import numpyro
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxprs_in_params

from likelab.models.arrays import Array

# How often a while loop is taken to go round, since nothing says. One inside another loop is taken to go round once.
USUAL_TURNS = 50
# A black box is called some twenty times for the derivatives that cost a traced function about one evaluation.
OPERATIONS_A_NANOSECOND = 1.5
LIBRARIES = tuple(os.path.dirname(module.__file__ or "") + os.sep for module in (jax, numpyro))


def equations(jaxpr: Any) -> Iterator[Any]:
    """Every equation, those inside loops and calls included."""
    for equation in jaxpr.eqns:
        yield equation
        for part in jaxprs_in_params(equation.params):
            yield from equations(part)


def uses(jaxpr: Any, primitives: tuple[str, ...]) -> bool:
    return any(equation.primitive.name in primitives for equation in equations(jaxpr))


def is_library_call(equation: Any) -> bool:
    """Whether this calls a compiled function of JAX's or NumPyro's own, such as ``jnp.where``."""
    if equation.primitive.name != "jit":
        return False
    return (equation.params["jaxpr"].jaxpr.debug_info.func_filename or "").startswith(LIBRARIES)


def has_cached_parts(jaxpr: Any) -> bool:
    """Whether JAX may have remembered the trace of a user's function in it: a jitted one, or a loop's body."""
    for equation in jaxpr.eqns:
        parts = list(jaxprs_in_params(equation.params))
        if equation.primitive.name == "custom_jvp_call":
            if any(map(has_cached_parts, parts)):
                return True
        elif parts and not is_library_call(equation):
            return True
    return False


def nested_constants(jaxpr: Any) -> Iterator[Array]:
    """The arrays that calls inside ``jaxpr`` have captured."""
    for equation in jaxpr.eqns:
        if not is_library_call(equation):
            yield from getattr(equation.params.get("jaxpr"), "consts", ())
            for part in jaxprs_in_params(equation.params):
                yield from nested_constants(part)


def apply(equation: Any, inputs: Sequence[Array]) -> list[Array]:
    result = equation.primitive.bind(*inputs, **equation.primitive.get_bind_params(equation.params))
    return result if equation.primitive.multiple_results else [result]


def scan(body: Callable[..., Any], inputs: list[Array], settings: dict[str, Any]) -> tuple[list[Array], Any]:
    """Run a scan's equation with another body, which returns its results and anything more to be stacked."""
    if "ft_in" in settings:  # JAX 0.12
        fixed, carried, _ = map(len, settings["ft_in"].unpack())
    else:
        fixed, carried = settings["num_consts"], settings["num_carry"]

    def step(state: list[Array], items: list[Array]) -> tuple[list[Array], Any]:
        results, more = body(*inputs[:fixed], *state, *items)
        return results[:carried], (results[carried:], more)

    state, items = inputs[fixed : fixed + carried], inputs[fixed + carried :]
    state, (stacked, more) = jax.lax.scan(step, state, items, settings["length"], settings["reverse"])
    return [*state, *stacked], more


class Values(dict[Any, Array]):
    """The values of a jaxpr's variables, as it is evaluated."""

    def __init__(self, jaxpr: Any, captured: Sequence[Array], args: Sequence[Array]) -> None:
        super().__init__(zip([*jaxpr.constvars, *jaxpr.invars], [*captured, *args], strict=True))

    def read(self, atoms: Sequence[Any]) -> list[Array]:
        return [atom.val if isinstance(atom, Literal) else self[atom] for atom in atoms]

    def write(self, equation: Any, results: Sequence[Array]) -> None:
        self.update(zip(equation.outvars, results, strict=True))


def is_inlined(equation: Any) -> bool:
    """A user's jitted function is opened. A solver's is not: its loop hides the model anyway."""
    if equation.primitive.name != "jit" or is_library_call(equation):
        return False
    return not uses(equation.params["jaxpr"].jaxpr, ("while",))


def run_inlined(jaxpr: Any, captured: Sequence[Array], *args: Array) -> list[Array]:
    """Evaluate ``jaxpr`` as if the user had not written ``jax.jit``."""
    values = Values(jaxpr, captured, args)
    for equation in jaxpr.eqns:
        inputs, called = values.read(equation.invars), equation.params.get("jaxpr")
        inlined = is_inlined(equation)
        values.write(
            equation, run_inlined(called.jaxpr, called.consts, *inputs) if inlined else apply(equation, inputs)
        )
    return values.read(jaxpr.outvars)


def dependencies(jaxpr: Any) -> list[frozenset[int]]:
    """For each output of ``jaxpr``, the positions of the inputs that can reach it."""
    reach = {variable: frozenset([position]) for position, variable in enumerate(jaxpr.invars)}

    def of(atom: Any) -> frozenset[int]:
        return frozenset() if isinstance(atom, Literal) else reach.get(atom, frozenset())

    for equation in jaxpr.eqns:
        reach.update(dict.fromkeys(equation.outvars, frozenset().union(*map(of, equation.invars))))
    return [of(atom) for atom in jaxpr.outvars]


def looped_operations(jaxpr: Any, looping: bool = False) -> int:
    count = 0
    for equation in jaxpr.eqns:
        name, parts = equation.primitive.name, list(jaxprs_in_params(equation.params))
        turns = equation.params["length"] if name == "scan" else USUAL_TURNS if name == "while" and not looping else 1
        count += turns * sum(looped_operations(part, looping or name in ("scan", "while")) for part in parts)
        if name == "black_box":
            count += int(OPERATIONS_A_NANOSECOND * equation.params["cost"]) * math.prod(equation.invars[0].aval.shape)
        elif looping and not parts:
            count += sum(getattr(variable.aval, "size", 0) for variable in equation.outvars)
    return count


def fingerprint(jaxpr: Any, with_rules: bool = True) -> Hashable:
    """Equal for jaxprs that compute the same from the same shapes."""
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
    return fingerprint(getattr(jaxpr, "jaxpr", jaxpr), with_rules), contents(getattr(jaxpr, "consts", ()))


def contents(arrays: Sequence[Array]) -> Hashable:
    return tuple(np.asarray(array).tobytes() for array in arrays)


def _setting(key: str, value: Any, equation: Any, with_rules: bool) -> Hashable:
    if isinstance(value, Jaxpr | ClosedJaxpr):
        return _nested_fingerprint(value, with_rules)
    if isinstance(value, tuple | list):
        return tuple(_setting(key, item, equation, with_rules) for item in value)
    if key in ("fwd_jaxpr_thunk", "bwd", "out_trees"):
        # No parameter is differentiated by a custom_vjp rule.
        return None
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
    return fingerprint(rule, False), contents(captured)
