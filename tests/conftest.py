"""What all tests share: no windows, nothing written to the home folder, and a browser."""

import os
import shutil
from pathlib import Path

import pytest

# These go in the environment so that subprocesses get them too.
os.environ["MPLBACKEND"] = "Agg"
os.environ["XDG_CACHE_HOME"] = str(Path(__file__).parents[1] / ".test_cache")
os.environ["MPLCONFIGDIR"] = str(Path(__file__).parents[1] / ".test_cache" / "matplotlib")
os.environ["LIKELAB_CACHE"] = "off"


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if executable is None:
        pytest.skip("no Chromium is on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-background-networking"])
