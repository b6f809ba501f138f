"""Refuse an output path before the long work, if it cannot be written or would destroy an input."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from likelab.comparisons.outputs import report_format
from likelab.models.errors import DataError


def full_path(path: str | Path) -> Path:
    """With ~ expanded, which the shell leaves alone in --out=~/report.html."""
    return Path(os.path.expanduser(path)).absolute()


def check_report(out: str, inputs: Iterable[str | Path]) -> None:
    if out == "-":
        raise DataError("--out takes the name of a file. For the result on standard output, use --json.")
    target = Path(os.path.realpath(full_path(out)))
    exists = os.path.lexists(target)
    if not os.path.basename(out) or (exists and not target.is_file()):
        raise DataError(f"--out {out!r} is not a plain file. Give a name such as report.html.")
    for source in inputs:
        if _is_same_file(target, source):
            raise DataError(f"--out {out!r} would overwrite the input {str(source)!r}. Give another name.")
    if exists and not os.access(target, os.W_OK):
        raise DataError(f"--out {out!r} is read-only. Give another name.")
    report_format(out)
    check_folder(target.parent, out)


def check_folder(folder: Path, shown: str | Path) -> None:
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise DataError(f"Cannot write {str(shown)!r}: {error.strerror}.") from None


def _is_same_file(target: Path, source: str | Path) -> bool:
    """By the file itself and not its name, which sees through links and through `< data.csv`."""
    # A closed standard input is None, and the reader reports that.
    with contextlib.suppress(OSError, AttributeError):
        return os.path.samestat(target.stat(), os.stat(sys.stdin.fileno() if source == "-" else source))
    return False
