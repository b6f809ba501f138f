"""A progress bar on standard error, for work that turns out to be long."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import Progress

QUIET_SECONDS = 1.0

_showing = threading.Lock()


@contextlib.contextmanager
def progress(label: str, total: int) -> Iterator[Callable[..., None]]:
    """Yield ``advance(amount, label=None)``. Only the outermost bar shows, and only in a terminal or notebook."""
    watched = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
    if not watched or not _showing.acquire(blocking=False):
        yield lambda amount, label=None: None
        return
    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False)
    task = bar.add_task(label, total=total)

    def show() -> None:
        bar.start()
        # Ctrl-C ends the command at once, which would leave a hidden cursor hidden.
        bar.console.show_cursor()

    delay = threading.Timer(QUIET_SECONDS, show)
    delay.start()
    try:
        yield lambda amount, label=None: bar.update(task, advance=amount, description=label)
    finally:
        delay.cancel()
        delay.join()
        if bar.live.is_started:
            bar.stop()
        _showing.release()
