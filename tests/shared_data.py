"""Reference files that may not be committed. They are read from beside the checkout, or the test is skipped."""

import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("LIKELAB_REFERENCE", Path(__file__).parents[2] / "shared" / "reference"))


def shared(name):
    path = FOLDER / name
    if not path.exists():
        pytest.skip(f"the reference file {name} is absent; set LIKELAB_REFERENCE to its folder")
    return path
