"""Arguments that take one value or several."""

from collections.abc import Iterable
from typing import Any


def listed(given: Any) -> list[Any]:
    """The items of ``given``. A lone name or number is one item, which the caller then checks like any other."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
