"""Settings that a command may make for its whole process, and a library may not."""

import contextlib
import gc
import io
import signal
import sys
from collections.abc import Iterator

from likelab.cli.cache import use_cache

# Imports and tracing make millions of objects that live to the end, and looking them over is wasted time.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


@contextlib.contextmanager
def own_process() -> Iterator[None]:
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A column's name need not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        # Python's own handler waits until a compilation or a kernel has ended.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    use_cache()
    yield
    gc.freeze()
