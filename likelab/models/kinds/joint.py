"""Several data sets fitted together, and outside measurements of their parameters."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd

from likelab.models.arrays import Array, Floats
from likelab.models.data import Data
from likelab.models.design import Design
from likelab.models.errors import DataError, ModelError
from likelab.models.kinds.base import BaseModel, Bound, Parameters
from likelab.models.kinds.basis import Basis
from likelab.models.parameters import Layout, Parameter, finite_array, labels_of, quoted
from likelab.models.response import Response
from likelab.models.terms.gaussian import Measurement
from likelab.models.terms.joint import OPTIONAL, Joint, joined
from likelab.models.terms.protocol import Term
from likelab.models.tracing.traced import trace

Subject = BaseModel | Bound | Mapping[Any, Bound]
"""What the public calls take: a model, one bound to its data, or several of those by name."""


class _Measured(BaseModel):
    def __init__(self, values: Mapping[str, Floats], errors: Floats) -> None:
        self._begin()
        self._declared, self.errors = [Parameter.checked(name, value) for name, value in values.items()], errors

    def term(self, design: Design, parameters: Parameters, basis: Basis | None = None, baseline: Any = 0.0) -> Term:
        def normal(blocks: list[Array], errors: Array) -> dist.Distribution:
            return dist.Normal(jnp.concatenate([block.ravel() for block in blocks]), errors, validate_args=False)

        traced = trace(normal, [parameter.start for parameter in self._declared], self.errors)
        return Measurement(
            tuple(parameters.layout.shapes.values()), design.n, design.n, traced, (self.errors,), (design.n,)
        )

    def _title(self) -> str:
        return f"measured({', '.join(self._names())})"


def measured(**values: tuple[Any, Any]) -> Bound:
    """An outside measurement of some parameters, as one part of a joint fit. It is data: simulations draw it again.

    Parameters
    ----------
    **values
        For each parameter, its measured value and the standard deviation of that.

    Returns
    -------
    A bound model, for the dict that ``fit`` or ``study`` takes.

    Raises
    ------
    ModelError
        If a measurement is not a finite value with a positive error.

    Examples
    --------
    >>> scaled = lk.Curve(lambda x, gain, level: gain * level, {"gain": 1, "level": 1}).on(y=[4.1, 3.9, 4.0])
    >>> fit = lk.fit({"readings": scaled, "calibration": lk.measured(gain=(2.0, 0.1))})
    >>> fit.estimate["level"].round(6).item()
    2.0
    """
    centres, errors = {}, []
    for name, pair in values.items() or [("gain", None)]:
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise ModelError(f"measured takes a value and its error for each parameter, as in {name}=(1.0, 0.1).")
        centres[name], error = (finite_array(part, f"The measurement of '{name}'") for part in pair)
        if (error <= 0).any() or error.shape not in ((), centres[name].shape):
            raise ModelError(f"The error of '{name}' must be greater than 0, and one number or one for each value.")
        errors.append(np.broadcast_to(error, centres[name].shape).ravel())
    labels = pd.Index(
        [label for name, centre in centres.items() for label in labels_of(name, centre.shape)], name="measured"
    )
    y = np.concatenate([centre.ravel() for centre in centres.values()])
    return Bound(
        _Measured(centres, np.concatenate(errors)), Design(len(y), y_name="measured", labels=labels), Response(y)
    )


class JointModel(BaseModel):
    """Parameters of one name are shared, except that each curve has its own noise."""

    def __init__(self, parts: Mapping[str, BaseModel]) -> None:
        self._begin()
        self.parts = parts
        for model in parts.values():
            self.quantities |= model.quantities

    def _renamed(self, part: str, parameter: Parameter) -> Parameter:
        own = parameter.copy_of[0] if parameter.copy_of else parameter.name
        return parameter.copy(part) if own == self.parts[part].noise else parameter

    def _by_part(self, design: Design) -> dict[str, Parameters]:
        return {part: self.parts[part].parameters_on(own) for part, own in design.parts.items()}

    def parameters(self, design: Design) -> list[Parameter]:
        merged: dict[str, Parameter] = {}
        # A measurement comes last, so that starts and order are those of the models.
        for part, own in sorted(
            self._by_part(design).items(), key=lambda item: isinstance(self.parts[item[0]], _Measured)
        ):
            for parameter in (self._renamed(part, parameter) for parameter in own.layout.parameters):
                if parameter.name in merged:
                    parameter = _shared(merged[parameter.name], parameter, part)
                elif isinstance(self.parts[part], _Measured):
                    raise ModelError(
                        f"'{part}' measures '{parameter.name}', but the free parameters are {quoted(merged)}."
                    )
                merged[parameter.name] = parameter
        return list(merged.values())

    def starts(self, design: Design, y: Response) -> dict[str, Floats]:
        found, begin = {}, 0
        for part, model in self.parts.items():
            own = design.parts[part]
            for name, start in model.starts(own, Response(y.values[:, begin : begin + own.n])).items():
                found[f"{name}[{part}]" if name == model.noise else name] = start
            begin += own.n
        return found

    def term(self, design: Design, parameters: Parameters, basis: Basis | None = None, baseline: Any = 0.0) -> Term:
        labels, terms, places, lacking = parameters.layout.labels, [], [], []
        for part, own in self._by_part(design).items():
            terms.append(self.parts[part].term(own_design := design.parts[part], own))
            renamed = Layout([self._renamed(part, parameter) for parameter in own.layout.parameters])
            places.append(tuple(map(labels.index, renamed.labels)))
            has = ({} if own_design.censoring is None else vars(own_design.censoring)) | {"x": own_design.xerr}
            lacking.append(tuple(name for name in OPTIONAL if has.get(name) is None))
        shapes, units = tuple(parameters.layout.shapes.values()), sum(term.units for term in terms)
        return Joint(shapes, design.n, units, tuple(terms), tuple(places), tuple(lacking))

    def inputs(self, design: Design, basis: Basis | None, baseline: Any) -> Any:
        """Those of the one part that ``design.only`` has left."""
        ((part, own),) = design.parts.items()
        return self.parts[part].inputs(own, None, 0.0)

    def priors(self, design: Design) -> dict[str, Any]:
        return {
            name: prior
            for part, model in self.parts.items()
            for name, prior in model.priors(design.parts[part]).items()
        }

    def effect_labels(self, design: Design) -> pd.MultiIndex:
        own = ((part, model.effect_labels(design.parts[part])) for part, model in self.parts.items())
        pairs = [(f"{effect}[{part}]", level) for part, labels in own for effect, level in labels]
        return pd.MultiIndex.from_tuples(pairs, names=["effect", "level"])

    def _title(self) -> str:
        return f"Joint({', '.join(f'{part}: {model!r}' for part, model in self.parts.items())})"


def _shared(first: Parameter, other: Parameter, part: str) -> Parameter:
    if first.start.shape != other.start.shape:
        raise ModelError(
            f"'{first.name}' is shared, but has shape {other.start.shape} in '{part}', and {first.start.shape} too."
        )
    low, high = np.maximum(first.low, other.low), np.minimum(first.high, other.high)
    if not (low < high).all():
        raise ModelError(f"'{first.name}' is shared, but its bounds in '{part}' conflict with those before it.")
    inside = [start for start in (first.start, other.start) if ((low <= start) & (start <= high)).all()]
    return dataclasses.replace(
        first, start=inside[0] if inside else np.clip(first.start, low, high), low=low, high=high
    )


def bound(model: Any, data: Data, *, n: int | None = None) -> Bound:
    """What a call was given, as one model with its data: a model and data, a bound model, or a dict of those."""
    if isinstance(model, BaseModel):
        return Bound(model, *model.read(data, n=n))
    parts = dict(model) if isinstance(model, Mapping) else {"": model}
    if not parts or not all(isinstance(part, Bound) for part in parts.values()):
        raise ModelError(
            "Expected a model, such as lk.Polynomial(1) or lk.Curve(f, start), or for a joint fit a dict of "
            f"model.on(...), not {model!r:.200}."
        )
    if extra := [name for name, value in {**data, "n": n}.items() if value is not None and value is not False]:
        raise DataError(f"A bound model has its data already, so {quoted(extra)} belongs in model.on(...).")
    if isinstance(model, Bound):
        return model
    designs = {str(name): part.design for name, part in parts.items()}
    if any(design.cluster is not None for design in designs.values()):
        raise DataError("A joint fit takes no cluster. Put the data in one table, and use model.by.")
    responses = [part.y for part in parts.values()]
    return Bound(
        JointModel({str(name): part.model for name, part in parts.items()}),
        Design(sum(design.n for design in designs.values()), y_name=" and ".join(designs), parts=designs),
        None if None in responses else joined(responses),
    )
