"""Finding the integrals inside any term, which may be a sum of others."""

from collections.abc import Iterator

import jax
import numpy as np

from likelab.models.arrays import Ints
from likelab.models.latent.marginal import Marginal
from likelab.models.response import Response
from likelab.models.terms.joint import Joint
from likelab.models.terms.protocol import Term


def _is_integral(part: object) -> bool:
    return isinstance(part, Marginal)


def has_quadrature(term: Term) -> bool:
    """Whether the term holds an integral that is not exact."""
    parts = term.terms if isinstance(term, Joint) else [term]
    return any(isinstance(part, Marginal) and part.ladder for part in parts)


def on_rung(term: Term, rung: int) -> Term:
    """The term with each integral this many steps up its ladder, or at the top."""
    return jax.tree.map(lambda part: part.on_rung(rung) if _is_integral(part) else part, term, is_leaf=_is_integral)


def integrals(term: Term, y: Response) -> Iterator[tuple[Marginal, Ints, Response]]:
    """Each integral, with the places of its coordinates among the term's, and its own part of the data."""
    if isinstance(term, Marginal):
        yield term, np.arange(term.size), y
    elif isinstance(term, Joint):
        for part, places, own in zip(term.terms, term.places, term.split(y), strict=True):
            yield from ((integral, np.array(places)[inner], data) for integral, inner, data in integrals(part, own))
