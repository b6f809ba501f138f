"""Running a program with chosen values at its sites, and reading what it did."""

import copy
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers

from likelab.models.arrays import Array
from likelab.models.errors import ModelError
from likelab.models.kinds.programs.supports import from_line, line_shape
from likelab.models.parameters import quoted
from likelab.models.tracing import jaxprs
from likelab.models.tracing.parts import assemble, dismantle
from likelab.models.tracing.reverse_mode import run_opened
from likelab.models.tracing.user_code import user_errors

WHAT = "The NumPyro program"
Message = Mapping[str, Any]
Choose = Callable[[Message], Array]
"""From NumPyro's message for a sample site to its value, or to None for the value that the program observes."""


@dataclass(frozen=True, eq=False)
class Stored:
    """An argument that was a JAX array, which would lose its digits if it were pickled as one."""

    values: np.ndarray


def stored(arguments: Any, as_jax: bool = False) -> Any:
    """A copy in double precision, so that a fit keeps its meaning when the user later writes into an array."""

    def own(leaf: Any) -> Any:
        if not isinstance(leaf, jax.Array | np.ndarray):
            return copy.copy(leaf) if hasattr(leaf, "to_numpy") else leaf
        values = np.array(leaf, np.float64 if leaf.dtype.kind == "f" else None)
        return Stored(values) if as_jax or isinstance(leaf, jax.Array) else values

    return jax.tree.map(own, arguments)


class Site(NamedTuple):
    """What one run did at a site. A deterministic one has only a value."""

    fn: Any
    value: Array
    scale: Array


class Role(NamedTuple):
    kind: str
    """"observed", "factor", "deterministic", "discrete" or "continuous"."""
    shape: tuple[int, ...]
    dtype: Any
    line_shape: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Call:
    """A program with its arguments."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    opened: bool = False
    """Whether ``odeint``, which has only reverse-mode derivatives, is differentiated step by step."""

    def messages(self, choose: Choose) -> dict[str, Message]:
        def chosen(message: Message) -> Array:
            return choose(message) if message["type"] == "sample" and not _is_factor(message) else None

        with jax.ensure_compile_time_eval():
            args, kwargs = jax.tree.map(
                lambda leaf: jnp.asarray(leaf.values) if isinstance(leaf, Stored) else leaf, (self.args, self.kwargs)
            )
        program = handlers.trace(handlers.substitute(handlers.seed(self.function, 0), substitute_fn=chosen))
        messages = program.get_trace(*args, **kwargs)
        if learned := [name for name, own in messages.items() if own["type"] == "param"]:
            raise ModelError(f"{quoted(learned)} must be declared with numpyro.sample, not numpyro.param.")
        plates = {name: own["args"] for name, own in messages.items() if own["type"] == "plate"}
        if partial := [name for name, (size, taken) in plates.items() if taken not in (None, size)]:
            raise ModelError(f"The plate {quoted(partial)} takes a subsample, but a likelihood needs all the data.")
        return {name: own for name, own in messages.items() if own["type"] in ("sample", "deterministic")}

    def run(self, choose: Choose) -> dict[str, Site]:
        def sites() -> dict[str, Any]:
            found = self.messages(choose).items()
            return {name: (own.get("fn"), own["value"], own.get("scale")) for name, own in found}

        return {name: Site(*parts) for name, parts in (_opened(sites) if self.opened else sites()).items()}

    def outline(self) -> tuple[dict[str, Role], bool]:
        """Each site's role, and whether the program needs to be ``opened``. Nothing is computed."""
        roles = {}

        def middle(message: Message) -> Array:
            if message["is_observed"]:
                return None
            return from_line(message["fn"], np.zeros(line_shape(message["fn"], shape_of(message))))

        def look() -> None:
            for name, own in self.messages(middle).items():
                value = jnp.asarray(own["value"].to_numpy() if hasattr(own["value"], "to_numpy") else own["value"])
                roles[name] = Role(kind := _kind(own), value.shape, value.dtype)
                if kind in ("discrete", "continuous"):
                    roles[name] = roles[name]._replace(line_shape=line_shape(own["fn"], value.shape))

        with user_errors(WHAT):
            equations = list(jaxprs.equations(jax.make_jaxpr(look)().jaxpr))
        solvers = sum(equation.params.get("name") == "_odeint_wrapper" for equation in equations)
        # Another function's steps, such as a bisection's, may not have its derivative.
        return roles, 0 < solvers == sum(equation.primitive.name == "custom_vjp_call" for equation in equations)


def _opened(function: Callable[[], Any]) -> Any:
    skeletons: list[Hashable] = []

    def flattened() -> list[Array]:
        arrays: list[Array] = []
        skeletons.append(dismantle(function(), arrays))
        return arrays

    closed = jax.make_jaxpr(flattened)()
    return assemble(skeletons[0], run_opened(closed.jaxpr, closed.consts), {})


def _is_factor(message: Message) -> bool:
    return isinstance(peeled(message["fn"])[0], dist.Unit)


def _kind(message: Message) -> str:
    if message["type"] == "deterministic":
        return "deterministic"
    if message["is_observed"]:
        return "factor" if _is_factor(message) else "observed"
    return "discrete" if message["fn"].support.is_discrete else "continuous"


def shape_of(message: Message) -> tuple[int, ...]:
    return message["fn"].shape(message["kwargs"]["sample_shape"])


def step_of(message: Message) -> Array:
    """The turn of NumPyro's ``scan`` that a site is in, if any."""
    return message["infer"].get("_scan_current_index")


def own_part(message: Message, values: Array) -> Array:
    """Of all a site's values, those that this message asks for."""
    return values if step_of(message) is None else jnp.asarray(values)[step_of(message)]


def peeled(distribution: Any) -> tuple[Any, Array]:
    """The distribution inside any plates, events and masks, and the mask of its batch; True if there is none."""
    mask: Array = True
    while isinstance(distribution, dist.ExpandedDistribution | dist.Independent | dist.MaskedDistribution):
        if isinstance(distribution, dist.MaskedDistribution):
            mask = distribution._mask if mask is True else mask & distribution._mask
        elif isinstance(distribution, dist.Independent) and np.ndim(mask):
            mask = mask[(..., *[None] * distribution.reinterpreted_batch_ndims)]
        distribution = distribution.base_dist
    return distribution, mask
