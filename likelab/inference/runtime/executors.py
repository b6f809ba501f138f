"""Mapping a job over a user's ``concurrent.futures`` executor, whose workers may be other processes or machines.

A worker imports this file first, and learns then whether it has inherited JAX. So JAX is imported only in functions.
"""

import functools
import io
import multiprocessing.util
import os
import pickle
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from likelab.models.errors import ModelError

IN_FLIGHT = 128
_IMPORTING_PROCESS = os.getpid()
_FORKED_BEFORE_IMPORT = (
    "jax" in sys.modules
    and multiprocessing.parent_process() is not None
    and multiprocessing.get_start_method(allow_none=True) == "fork"
)


def on_executor(job: Callable[[Any], Any], items: Iterable[Any], executor: Any) -> Iterator[Any]:
    """``map``, in order, and with few enough tasks in flight that memory stays bounded."""
    import jax

    if isinstance(executor, type) or not hasattr(executor, "submit"):
        raise ModelError(f"executor must be a concurrent.futures executor, not {executor!r}.")
    payload, pending = _pickled(job), deque[Any]()
    try:
        for item in items:
            pending.append(executor.submit(_work, payload, bool(jax.enable_x64.value), item))
            if len(pending) > IN_FLIGHT:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def _pickled(job: Callable[[Any], Any]) -> bytes:
    """Pickled here, so that a lambda reaches the workers of any executor, and a JAX array keeps its precision."""
    import cloudpickle
    import jax

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, jax.Array):
                return _array_as_saved, (pickle.dumps(value),)
            return super().reducer_override(value)

    try:
        Pickler(content := io.BytesIO()).dump(job)
    except (TypeError, pickle.PicklingError) as error:
        raise ModelError(f"The model, generate or an estimator cannot be sent to a worker: {error}.") from error
    return content.getvalue()


def _array_as_saved(content: bytes) -> Any:
    import jax

    with jax.enable_x64(True):
        return pickle.loads(content)


def _work(payload: bytes, x64: bool, item: Any) -> Any:
    if _FORKED_BEFORE_IMPORT or os.getpid() != _IMPORTING_PROCESS:
        # This worker was forked, which is how Linux pools start. JAX's threads did not come along, so it would hang.
        return _fresh_process().submit(_work, payload, x64, item).result()
    import jax

    # The user's modules are imported, and their functions run, under the caller's setting.
    with jax.enable_x64(x64):
        return _unpickled(payload)(item)


_unpickled = functools.lru_cache(maxsize=2)(pickle.loads)


@functools.cache
def _fresh_process() -> ProcessPoolExecutor:
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    # A worker waits for its children as it exits, before any atexit function could stop them.
    multiprocessing.util.Finalize(None, pool.shutdown, exitpriority=100)
    return pool
