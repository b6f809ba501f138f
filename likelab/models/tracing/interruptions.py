"""Stopping a user's function that a kernel has called back: for Ctrl-C, for our own errors, and when it never ends."""

import contextlib
import contextvars
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any, TypeVar

import jax

from likelab.models.arrays import float64

Result = TypeVar("Result")

_stops: list[None] = []


class TooSlow(BaseException):
    """A function has used up its allowance. It is no ``Exception``, so that the function does not catch it."""


class Allowance:
    """Counts the Python calls that this thread makes, and stops it after ``most`` of them or at an interruption.

    At absurd trial values an explicit ODE solver takes steps for hours. Unlike a clock, a count stops it at the same
    place on every machine.
    """

    def __init__(self, most: float) -> None:
        self.most, self.calls = most, 0

    def _count(self, frame: Any, *_: Any) -> None:
        self.calls += 1
        if _stops:
            raise KeyboardInterrupt
        if self.calls > self.most:
            raise TooSlow

    def run(self, function: Callable[..., Result], *args: Any) -> Result:
        previous = sys.gettrace()
        sys.settrace(self._count)
        try:
            return function(*args)
        finally:
            sys.settrace(previous)


class _Watch(Allowance):
    saw_jax = False

    def _count(self, frame: Any, *_: Any) -> None:
        self.saw_jax |= frame.f_globals.get("__name__", "").startswith(
            ("jax._src.numpy", "jax._src.array", "jax._src.pjit")
        )


def calls_jax(function: Callable[..., Any], *args: Any) -> bool:
    """Whether a function computes with JAX, which inside a callback can wait for ever on its own thread."""
    watch = _Watch(0)
    with contextlib.suppress(Exception):
        watch.run(function, *args)
    return watch.saw_jax


@contextlib.contextmanager
def interrupting() -> Iterator[None]:
    """Meanwhile, black boxes on other threads stop. Python tells only the main thread of Ctrl-C."""
    _stops.append(None)
    try:
        yield
    finally:
        _stops.pop()


def run_interruptibly(boxes: list[Any], kernel: Callable[..., Result], *args: Any) -> Result:
    """Run a kernel that calls black boxes. Inside XLA the main thread would not see Ctrl-C, so it waits outside."""

    @float64
    def run() -> Result:
        earlier = [box.failure for box in boxes]
        try:
            return jax.block_until_ready(kernel(*args))
        except Exception:
            if not (errors := [box.failure for box in boxes if box.failure and box.failure not in earlier]):
                raise
        raise errors[0]

    if threading.current_thread() is not threading.main_thread():
        return run()
    # Ctrl-C may come while the thread is being started, so the future is made first.
    future: Future[Result] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(run())
            except BaseException as error:
                future.set_exception(error)

    try:
        threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
        # One long wait would miss a signal that came just as it began.
        while not wait([future], timeout=0.05).done:
            pass
        return future.result()
    except KeyboardInterrupt:
        if not future.cancel() and not future.done():
            with interrupting():
                future.exception()
        raise
