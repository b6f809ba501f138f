"""``model.by``: a copy of some parameters for each level of a factor, with the user's function unchanged."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from likelab.models.arrays import Array, quietly
from likelab.models.design import Design
from likelab.models.errors import ModelError
from likelab.models.kinds.effects import Effects, shifted
from likelab.models.limits import MAX_PARAMETERS
from likelab.models.parameters import Parameter, quoted
from likelab.models.terms.choice import Observe
from likelab.models.tracing.parts import dismantle

Factors = Mapping[str, str]
"""For each parameter that has copies, the column whose levels they go by."""

CHECKED_GROUPS = 3


def copied(parameters: Sequence[Parameter], factors: Factors, design: Design) -> list[Parameter]:
    names = [parameter.name for parameter in parameters]
    if unknown := [name for name in factors if name not in names]:
        raise ModelError(f"by names {quoted(unknown)}, but the parameters are {quoted(names)}.")
    return [
        own
        for parameter in parameters
        for own in (
            map(parameter.copy, design.levels[factors[parameter.name]]) if parameter.name in factors else [parameter]
        )
    ]


def at_codes(
    values: Mapping[str, Array], factors: Factors, design: Design, codes: Mapping[str, Array]
) -> dict[str, Array]:
    """The function's own arguments, with the copy that each code names: one for all rows, or one a row."""
    values = dict(values)
    for name, factor in factors.items():
        copies = jnp.stack([values.pop(f"{name}[{level}]") for level in design.levels[factor]])
        values[name] = copies[jnp.asarray(codes[factor]).astype(int)]
    return values


def _groups(columns: Sequence[str], design: Design) -> list[tuple[dict[str, float], np.ndarray]]:
    """The rows that share all their copies: their codes, and their places."""
    names = list(dict.fromkeys(columns))
    assert isinstance(design.x, dict)
    codes, group = np.unique(np.column_stack([design.x[name] for name in names]), axis=0, return_inverse=True)
    rows = np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])
    return [(dict(zip(names, own, strict=True)), places) for own, places in zip(codes, rows, strict=True)]


def with_copies(
    observe: Any,
    factors: Factors,
    design: Design,
    starts: Mapping[str, Array],
    is_mean: bool,
    effects: Sequence[Effects] = (),
) -> Observe:
    """``observe(x, values, rows)`` as a function of the copies, and of any random effects.

    Most formulas take a value for each row in a parameter's place. Others, such as those that integrate along x, are
    called once for each group.
    """
    varying = {name: own.grouping for own in effects for name in own.names}
    groups = _groups([*factors.values(), *(own.grouping for own in effects)], design)

    def arguments(values: Mapping[str, Array], codes: Mapping[str, Array]) -> dict[str, Array]:
        values = at_codes(values, factors, design, codes)
        return shifted(effects, values, codes) if effects else values

    def together(x: Any, values: Mapping[str, Array]) -> Any:
        return observe(design.users_x(x), arguments(values, x), design.rows)

    def of_group(x: Any, values: Mapping[str, Array], codes: dict[str, float], rows: np.ndarray) -> Any:
        own = jax.tree.map(lambda column: column[rows], x)
        return observe(design.users_x(own), arguments(values, codes), len(rows))

    def apart(x: Any, values: Mapping[str, Array]) -> Array:
        means = [jnp.asarray(of_group(x, values, *group)) for group in groups]
        means = [
            jnp.broadcast_to(mean, (len(rows), *mean.shape[1:])) for mean, (_, rows) in zip(means, groups, strict=True)
        ]
        return jnp.concatenate(means)[np.argsort(np.concatenate([rows for _, rows in groups]))]

    rng = np.random.default_rng(0)
    trial = {
        name: start + 1e-3 * rng.uniform(size=start.shape) * np.where(start, -start, 1)
        for name, start in starts.items()
    }
    try:
        whole = together(design.x, trial)
        if all(
            _agree(whole, of_group(design.x, trial, *group), group[1], design.rows)
            for group in groups[-CHECKED_GROUPS:]
        ):
            return together
    except Exception:  # Whatever is the user's own fault shows again below.
        pass
    if is_mean and len(groups) <= MAX_PARAMETERS:
        return apart
    of_group(design.x, trial, *groups[0])
    if effects:
        raise ModelError(
            f"random needs a function that takes one value a row for {quoted(varying)}, and treats each row on its "
            f"own. Only a Curve with up to {MAX_PARAMETERS} groups can be called for one group at a time."
        )
    raise ModelError(
        f"by needs a distribution that takes one value a row for {quoted(factors)}, and treats each row on its own. "
        "For others, bind the model to each group with .on, and fit them jointly."
    )


@quietly
def _agree(whole: Any, part: Any, rows: np.ndarray, count: int) -> bool:
    arrays: tuple[list[Array], list[Array]] = [], []
    dismantle(whole, arrays[0])
    dismantle(part, arrays[1])
    return getattr(whole, "event_shape", ()) != (count,) and all(
        np.allclose(
            np.asarray(own)[rows] if np.shape(own)[:1] == (count,) else own, other, rtol=1e-9, atol=0, equal_nan=True
        )
        for own, other in zip(*arrays, strict=True)
    )
