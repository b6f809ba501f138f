"""Mapping a job over a user's ``concurrent.futures`` executor, whose workers may be other processes or machines."""

import functools
import multiprocessing.util
import os
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from likelab.models.errors import ModelError

IN_FLIGHT = 128
_IMPORTING_PROCESS = os.getpid()


def on_executor(job: Callable[[Any], Any], items: Iterable[Any], executor: Any) -> Iterator[Any]:
    """``map``, in order, and with few enough tasks in flight that memory stays bounded."""
    import cloudpickle

    if not hasattr(executor, "submit"):
        raise ModelError(f"executor must be a concurrent.futures executor, not {executor!r}.")
    # Pickled here, so that a lambda reaches the workers of any executor.
    payload, pending = cloudpickle.dumps(job), deque[Any]()
    try:
        for item in items:
            pending.append(executor.submit(_work, payload, item))
            if len(pending) > IN_FLIGHT:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def _work(payload: bytes, item: Any) -> Any:
    if os.getpid() != _IMPORTING_PROCESS:
        # This worker was forked, which is how Linux pools start. JAX's threads did not come along, so it would hang.
        return _fresh_process().submit(_work, payload, item).result()
    return _unpickled(payload)(item)


_unpickled = functools.lru_cache(maxsize=2)(pickle.loads)


@functools.cache
def _fresh_process() -> ProcessPoolExecutor:
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    # A worker waits for its children as it exits, before any atexit function could stop them.
    multiprocessing.util.Finalize(None, pool.shutdown, exitpriority=100)
    return pool
