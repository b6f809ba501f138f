"""How a message spells what it advises: as a Python call, or as an option when the command is running."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple


class Spellings(NamedTuple):
    intervals: str = "lk.intervals(fit)"
    sandwich: str = 'lk.intervals(fit, method="sandwich")'
    compare: str = "lk.compare(fit)"
    study: str = "lk.study"
    bias: str = "lk.bias(fit)"
    posterior: str = "lk.posterior(fit)"
    firth: str = 'method="firth"'
    rescale: str = "rescale=True"
    fix: str = "model.fix"
    yerr: str = "yerr"
    categories: str = 'categories=["low", "medium", "high"]'
    cluster: str = "cluster="
    series: str = "lk.AR1"


PYTHON = Spellings()
COMMAND = Spellings(
    intervals="`likelab fit --intervals auto`",
    sandwich="`likelab fit --intervals sandwich`",
    compare="`likelab compare`",
    study="`likelab study`",
    bias=f"Python's {PYTHON.bias}",
    posterior=f"Python's {PYTHON.posterior}",
    firth="--method firth",
    rescale="--rescale",
    fix="--fix",
    yerr="--yerr",
    categories="--categories low,medium,high",
    cluster="--cluster",
    series="--ar1",
)

_current = ContextVar("spellings", default=PYTHON)


def advice() -> Spellings:
    """Call this as a sentence is written, and not at import, as in ``f"Quote {advice().intervals}."``."""
    return _current.get()


@contextlib.contextmanager
def advising(spellings: Spellings) -> Iterator[None]:
    token = _current.set(spellings)
    try:
        yield
    finally:
        _current.reset(token)
