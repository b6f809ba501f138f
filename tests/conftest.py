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

# These files test formulas, and spend their time compiling many small kernels, which takes half as long unoptimised.
# Those that test the search, interval ends, the sampler and the docs' samples compile as a user's process does.
COMPILE_BOUND = {
    "test_command_models", "test_compound", "test_density_check", "test_distributions", "test_real_data",
    "test_regression", "test_stand_ins", "test_tails", "test_terms",
}  # fmt: skip


@pytest.fixture(scope="module", autouse=True)
def quick_compilation(request):
    if request.path.stem not in COMPILE_BOUND:
        yield
        return
    import jax

    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if executable is None:
        pytest.skip("no Chromium is on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-background-networking"])
