"""What all tests share: no windows, nothing written to the home folder, and room to compile."""

import os
import sys
from pathlib import Path

import pytest

# These go in the environment so that subprocesses get them too.
os.environ["MPLBACKEND"] = "Agg"
os.environ["XDG_CACHE_HOME"] = str(Path(__file__).parents[1] / ".test_cache")
os.environ["MPLCONFIGDIR"] = str(Path(__file__).parents[1] / ".test_cache" / "matplotlib")
os.environ["LIKELAB_CACHE"] = "off"

MEMORY_MAPS = Path("/proc/self/maps")


@pytest.fixture(scope="module", autouse=True)
def room_to_compile():
    """Each compiled kernel holds memory maps, and Linux allows a process 65,530 by default."""
    if "jax" in sys.modules and MEMORY_MAPS.exists() and MEMORY_MAPS.read_bytes().count(b"\n") > 25_000:
        sys.modules["jax"].clear_caches()
