"""Turn the text of an option into numbers, lists and values by name."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from likelab.models.errors import ModelError
from likelab.models.limits import whole_number

Value = TypeVar("Value")


def items(texts: Iterable[str] | None) -> list[str]:
    """The parts of an option that may be repeated, or hold a list with commas."""
    found: list[str] = []
    for text in texts or ():
        depth = 0
        for part in text.removesuffix(",").split(","):
            found.append(f"{found.pop()},{part}" if depth > 0 else part)
            depth += sum(map(part.count, "([")) - sum(map(part.count, ")]"))
    return [part.strip() for part in found]


def number(option: str, text: str) -> float:
    try:
        value = float(text.replace("−", "-"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ModelError(f"{option} needs a finite number, such as 0.5 or 1e-3, not {text!r}.")
    return value


def number_or_list(option: str, text: str) -> float | list[float]:
    if text.startswith("[") and text.endswith("]"):
        return [number(option, part) for part in text[1:-1].split(",")]
    return number(option, text)


def count(option: str, text: str, lowest: int, highest: int) -> int:
    """A whole number in range, which may be written as 1e6."""
    return whole_number(option, number(option, text), lowest, highest)


def counts(option: str, texts: Iterable[str] | None, lowest: int, highest: int, *, most: int = 1000) -> list[int]:
    """Distinct whole numbers from a list such as 1-4,8."""
    found: list[int] = []
    for part in items(texts):
        span = re.fullmatch(r"(\d+) *(?:-|–|\.\.|:) *(\d+)", part)
        first, last = (count(option, end, lowest, highest) for end in (span.groups() if span else (part, part)))
        if first > last:
            raise ModelError(f"{option} {part} runs backwards. Write {last}-{first}.")
        if len(found) + last - first >= most:
            raise ModelError(f"{option} lists too many values; the limit is {most:,}.")
        found += range(first, last + 1)
    if len(set(found)) < len(found):
        raise ModelError(f"{option} lists {max(found, key=found.count)} twice.")
    return found


def spans(option: str, texts: Iterable[str] | None) -> list[slice]:
    """Slices for a list such as 2-20,22,25-, which counts from 1 and includes its ends."""
    found = []
    for part in items(texts):
        span = re.fullmatch(r"([1-9]\d{0,11})(?: *[-–:] *([1-9]\d{0,11})?)?", part)
        if not span or int(span[2] or span[1]) < int(span[1]):
            raise ModelError(f"{option} takes numbers from 1 and rising ranges, as in 2-20,22,25-, not {part!r}.")
        last = part if part.isdigit() else span[2]
        found.append(slice(int(span[1]) - 1, int(last) if last else None))
    return found


def by_name(option: str, texts: Iterable[str] | None, read: Callable[[str, str], Value]) -> dict[str, Value]:
    """Values from a list such as a=5,k=0.5. `read(what, text)` reads each."""
    found = {}
    for part in items(texts):
        name, equals, text = (piece.strip() for piece in part.partition("="))
        if not (name and equals):
            raise ModelError(f"{option} takes name=value, with commas between and points for decimals, not {part!r}.")
        if name in found:
            raise ModelError(f"{option} gives {name!r} twice.")
        found[name] = read(f"{name!r} in {option}", text)
    return found


def bounds(option: str, text: str) -> tuple[float | None, float | None]:
    """low:high, where an open end is empty or infinite."""
    if text.count(":") != 1:
        raise ModelError(f"{option} needs low:high, as in 0:1, or 0: for an open end, not {text!r}.")
    low, high = (end.strip() for end in text.split(":"))
    return (
        None if low in ("", "-inf") else number(option, low),
        None if high in ("", "inf", "+inf") else number(option, high),
    )


def interval(option: str, text: str) -> tuple[float, float]:
    ends = [number(option, end) for end in re.split("[,:]", text)]
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ModelError(f"{option} needs low,high with low < high, as in -5,5, not {text!r}.")
    return ends[0], ends[1]


def distribution(option: str, text: str) -> Any:
    """A NumPyro distribution of one number, from text such as Normal(0, 10)."""
    import numpy as np
    import numpyro.distributions as dist

    from likelab.models.arrays import float64

    call = re.fullmatch(r"(\w+) *\((.*)\)", text)
    kind = getattr(dist, call[1], None) if call else None
    if not (call and isinstance(kind, type) and issubclass(kind, dist.Distribution)):
        raise ModelError(f"{option} needs a NumPyro distribution, such as Normal(0,10) or HalfCauchy(1), not {text!r}.")
    arguments = [np.float64(number(option, part)) for part in call[2].split(",")]
    try:
        return float64(kind)(*arguments, validate_args=True)
    except Exception as error:
        # Each distribution refuses wrong arguments in its own way.
        raise ModelError(f"{option} cannot be {text}: {error}") from None
