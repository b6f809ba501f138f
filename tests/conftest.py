"""What all tests share: no windows, and nothing written to the home folder."""

import os
from pathlib import Path

# These go in the environment so that subprocesses get them too.
os.environ["MPLBACKEND"] = "Agg"
os.environ["XDG_CACHE_HOME"] = str(Path(__file__).parents[1] / ".test_cache")
os.environ["MPLCONFIGDIR"] = str(Path(__file__).parents[1] / ".test_cache" / "matplotlib")
os.environ["LIKELAB_CACHE"] = "off"
