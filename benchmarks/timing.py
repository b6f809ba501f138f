"""What the speed benchmarks share: a clock, a row of the table, and the test that two answers agree."""

import subprocess
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np


class Row(NamedTuple):
    """``ours`` and ``theirs`` are seconds for one unit of the work. With no peer, ``theirs`` is a time limit."""

    work: str
    ours: float
    peer: str
    theirs: float
    target: float
    """The least ratio of ``theirs`` to ``ours`` that is aimed at."""

    def __str__(self) -> str:
        ratio = self.theirs / self.ours
        verdict = "met" if ratio >= self.target else "missed"
        cells = (self.work, duration(self.ours), self.peer, duration(self.theirs), f"{ratio:.3g}", f"{self.target:.3g}")
        return f"| {' | '.join(cells)} | {verdict} |"


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def timed(call: Callable[[], Any], repeats: int = 3, warm: bool = True) -> tuple[float, Any]:
    """The shortest wall time, after one call that is not timed if ``warm``, and the call's result."""
    if warm:
        call()
    times = []
    for _ in range(repeats):
        begin = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - begin)
    return min(times), result


def timed_process(command: Sequence[str], repeats: int = 3, **options: Any) -> tuple[float, str]:
    def run() -> str:
        return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout

    return timed(run, repeats, warm=False)


def agree(ours: Any, theirs: Any, scale: Any, tolerance: float) -> None:
    """Stop unless two answers lie within ``tolerance`` times ``scale``, which is usually a standard error."""
    gap = np.max(np.abs(np.asarray(ours) - np.asarray(theirs)) / np.asarray(scale))
    if not gap <= tolerance:
        raise AssertionError(f"likelab and its peer differ by {gap:.3g}, and the tolerance is {tolerance:g}.")
