"""Sizes past which a request is refused at once. All lie well above real use."""

import numbers
from typing import Any

from likelab.models.errors import ModelError

MAX_DEGREE = 50
MAX_PARAMETERS = 500
MAX_REPLICATES = 100_000_000
MAX_DRAWS = 1_000_000
MAX_CHAINS = 256
MAX_RESPONSES = 200
MAX_CATEGORIES = 100
MAX_FORMULA_LENGTH = 50_000
MAX_DENSE_ROWS = 10_000
MAX_TIED_EFFECTS = 2000
MAX_BORDER = 30_000_000
MAX_ENUMERATED = 200
MAX_JACOBIAN = 2_000_000_000
MAX_COUNT = 1e15
MAX_SIMULATED_ROWS = 10_000_000
MAX_VALUES = 1_000_000_000


def whole_number(name: str, value: object, lowest: int, highest: int) -> int:
    """Return ``value`` if it is a whole number in range."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0:
        raise ModelError(f"{name} must be a whole number, not {value!r}.")
    number = int(value if isinstance(value, int) else float(value))
    if not lowest <= number <= highest:
        raise ModelError(f"{name} must be at least {lowest}, and the limit is {highest:,}; it is {number:,}.")
    return number


def confidence(level: object) -> float:
    """Return ``level`` if it is a probability."""
    if not isinstance(level, numbers.Real) or not 0 < level < 1:  # type: ignore[operator]
        raise ModelError(f"level must lie between 0 and 1, such as 0.95; it is {level!r}.")
    return float(level)


def flag(name: str, value: Any) -> bool:
    """Return ``value`` if it is true or false. The text "no", for one, would count as true."""
    if not (isinstance(value, numbers.Integral) or (getattr(value, "dtype", None) == "bool" and value.ndim == 0)):
        raise ModelError(f"{name} must be True or False, not {value!r:.80}.")
    return bool(value)


def one_of(name: str, value: object, choices: tuple[str, ...]) -> None:
    """Refuse a ``value`` that is not among the choices."""
    if not isinstance(value, str) or value not in choices:
        raise ModelError(f"{name} must be one of {', '.join(choices)}; it is {value!r}.")
