"""Load the user's own models from a Python file, and report that file's faults by line."""

import contextlib
import os
import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import likelab as lk
from likelab.models.errors import ModelError

if TYPE_CHECKING:
    from likelab.models.kinds.base import BaseModel


def model_path(reference: str) -> Path:
    """The file of a reference such as models.py:decay."""
    file, _, name = reference.rpartition(":")
    if not (file and name.isidentifier()):
        raise ModelError(f"--model takes a file and a name in it, as in models.py:decay, not {reference!r}.")
    return Path(os.path.expanduser(file))


def load_models(reference: str) -> dict[str, "BaseModel"]:
    """Run the file, and return by name the model, or the list or dict of models, that the reference names."""
    from likelab.models.kinds.base import BaseModel

    path, name = model_path(reference), reference.rpartition(":")[2]
    if not path.is_file():
        raise ModelError(f"--model: there is no file {str(path)!r}.")
    # The file may import its neighbours. They come last, so that they shadow no library.
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    try:
        defined = runpy.run_path(str(path), run_name="likelab_model")
    except (Exception, SystemExit) as error:
        raise ModelError(_fault(error, [path]) or f"Cannot run {str(path)!r}: {error}") from None

    if name not in defined:
        there = ", ".join(repr(key) for key, value in defined.items() if isinstance(value, BaseModel))
        raise ModelError(f"{str(path)!r} does not define {name!r}. Its models are: {there or 'none'}.")
    found = defined[name]
    if isinstance(found, list | tuple):
        found = {f"{name}[{index}]": model for index, model in enumerate(found)}
    models = {str(key): model for key, model in found.items()} if isinstance(found, Mapping) else {name: found}
    if not models or not all(isinstance(model, BaseModel) for model in models.values()):
        raise ModelError(
            f"{name!r} in {str(path)!r} is not a model. Make one with lk.Curve(f, start) if f returns a mean, "
            "or lk.Model(f, start) if it returns a distribution."
        )
    return models


@contextlib.contextmanager
def faults_of(references: Sequence[str]) -> Iterator[None]:
    """Turn whatever is raised inside a model file's functions into a `ModelError` that gives the line."""
    paths = [model_path(reference) for reference in references]
    try:
        yield
    except (Exception, SystemExit) as error:
        if message := _fault(error, paths):
            raise ModelError(message) from None
        raise


def _fault(error: BaseException, paths: Sequence[Path]) -> str | None:
    """The error with the last line of those files that it, or its cause, passed through. None if there is none."""
    frames = [
        frame
        for raised in (error, error.__cause__)
        if raised is not None
        for frame in traceback.extract_tb(raised.__traceback__)
        if Path(frame.filename) in paths
    ]
    if not frames:
        return None
    kind = "" if isinstance(error, lk.ModelError | lk.DataError) else f"{type(error).__name__}: "
    return f"{frames[-1].filename}, line {frames[-1].lineno}: {kind}{error}"
