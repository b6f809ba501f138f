"""The command from a cold start, with its compilation cache off."""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Row, timed_process

OLYMPICS = [
    str(Path(__file__).parents[1] / "examples" / "olympics.csv"),
    "--x",
    "year",
    "--y",
    "seconds",
    "--degree",
    "1",
]


def commands() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for work, arguments, limit in (
            ("`likelab --help`", ["--help"], 0.3),
            ("`likelab fit`, the Olympic line", ["fit", *OLYMPICS], 3),
            ("`likelab compare --out`, the Olympic line", ["compare", *OLYMPICS, "--out", f"{folder}/report.html"], 15),
            ("`likelab reproduce`", ["reproduce", folder], 90),
        ):
            command = [sys.executable, "-m", "likelab", *arguments]
            seconds, _ = timed_process(command, 3 if limit < 90 else 1, env=os.environ | {"LIKELAB_CACHE": "off"})
            yield Row(work, seconds, "the limit", limit, 1)
