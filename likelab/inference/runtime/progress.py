"""A progress bar on standard error, for work that turns out to be long."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import Progress

QUIET_SECONDS = 1.0

_showing = threading.Lock()


class _Bar:
    """For a terminal."""

    def __init__(self, label: str, total: int) -> None:
        self.bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False)
        self.task = self.bar.add_task(label, total=total)

    def show(self) -> None:
        self.bar.start()
        # Ctrl-C ends the command at once, which would leave a hidden cursor hidden.
        self.bar.console.show_cursor()

    def advance(self, amount: float, label: str | None = None) -> None:
        self.bar.update(self.task, advance=amount, description=label)

    def close(self) -> None:
        if self.bar.live.is_started:
            self.bar.stop()


class _Line:
    """For a notebook, where Rich's bar needs ipywidgets: one line of text, written over itself."""

    def __init__(self, label: str, total: int) -> None:
        self.label, self.total, self.done, self.written = label, total, 0.0, ""

    def _write(self, text: str) -> None:
        if text != self.written:
            print(f"\r{text:{len(self.written)}}", end="" if text else "\r", file=sys.stderr, flush=True)
            self.written = text

    def show(self) -> None:
        self._write(f"{self.label}: {self.done / max(self.total, 1):.0%}")

    def advance(self, amount: float, label: str | None = None) -> None:
        self.done, self.label = self.done + amount, label or self.label
        if self.written:
            self.show()

    def close(self) -> None:
        self._write("")


@contextlib.contextmanager
def progress(label: str, total: int) -> Iterator[Callable[..., None]]:
    """Yield ``advance(amount, label=None)``. Only the outermost bar shows, and only in a terminal or notebook."""
    in_notebook = "ipykernel" in sys.modules
    watched = sys.stderr is not None and (in_notebook or sys.stderr.isatty())
    if not watched or not _showing.acquire(blocking=False):
        yield lambda amount, label=None: None
        return
    display = _Line(label, total) if in_notebook else _Bar(label, total)
    delay = threading.Timer(QUIET_SECONDS, display.show)
    delay.start()
    try:
        yield display.advance
    finally:
        delay.cancel()
        delay.join()
        display.close()
        _showing.release()
