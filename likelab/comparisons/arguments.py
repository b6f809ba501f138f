"""Arguments that take one value or several."""

from typing import Any

import numpy as np


def listed(given: Any) -> list[Any]:
    """The items of ``given``. A lone name or number is one item, which the caller then checks like any other."""
    return list(given) if np.iterable(given) and not isinstance(given, str) else [given]
