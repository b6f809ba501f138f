"""Settings that a command may make for its whole process, and a library may not."""

import contextlib
import gc
import io
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator

from likelab.cli.cache import use_cache

INTERRUPTED = 128 + signal.SIGINT
# Imports and tracing make millions of objects that live to the end, and looking them over is wasted time.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


@contextlib.contextmanager
def own_process() -> Iterator[None]:
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A column's name need not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        _exit_on_interrupt()
    use_cache()
    yield
    gc.freeze()


def _exit_on_interrupt() -> None:
    """Stop from a second thread, because Python's own handler waits until a compilation or a kernel has ended."""
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())
    signal.signal(signal.SIGINT, lambda number, frame: None)

    def watch() -> None:
        while receiver.recv(1)[0] != signal.SIGINT:
            continue
        with contextlib.suppress(OSError):
            # A progress bar may have hidden the cursor.
            os.write(2, b"\x1b[?25h\nInterrupted.\n" if os.isatty(2) else b"Interrupted.\n")
        os._exit(INTERRUPTED)

    threading.Thread(target=watch, daemon=True).start()
