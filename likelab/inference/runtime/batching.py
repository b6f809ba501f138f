"""Running a function of one data set over many: compiled in a few fixed widths, on all cores and devices."""

import contextlib
import contextvars
import functools
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

from likelab.models.arrays import float64
from likelab.models.response import Response
from likelab.models.terms.protocol import Term
from likelab.models.tracing.interruptions import interrupting
from likelab.models.tracing.user_code import run_kernel

Item = TypeVar("Item")
Result = TypeVar("Result")

# Few widths mean few compilations. The budgets are the array elements that one call may touch.
WIDTHS = {"cpu": (16, 256, 2560), "accelerator": (16, 1024, 65_536)}
BUDGETS = {"cpu": 2**19, "accelerator": 2**27}

_worker, _crowded = threading.local(), threading.Event()
_jitted: list[Any] = []


def platform() -> str:
    return "cpu" if jax.default_backend() == "cpu" else "accelerator"


@functools.cache
def _compiler_options() -> dict[str, Any]:
    """The older CPU code generator, where XLA still has it: it compiles our kernels sooner, and they run faster."""
    options = {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(lambda: (), compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return options


def has_older_code_generator() -> bool:
    return bool(_compiler_options())


def _short_of_memory_maps() -> bool:
    """Each compiled kernel holds some, and Linux kills a process that reaches its limit, by default 65,530."""
    try:
        return (
            Path("/proc/self/maps").read_bytes().count(b"\n") > int(Path("/proc/sys/vm/max_map_count").read_text()) / 2
        )
    except OSError:
        return False


def compiled(function: Callable[..., Result], static: tuple[int, ...] = ()) -> Callable[..., Result]:
    """``jax.jit`` in float64. The backend is left alone until the first call.

    A long-lived process that tries many models would run out of room for kernels, so the old ones are then dropped.
    """

    @functools.wraps(function)
    def traced(*args: Any) -> Result:
        if _short_of_memory_maps():
            _crowded.set()
        return function(*args)

    @functools.cache
    def jitted() -> Any:
        _jitted.append(made := jax.jit(traced, static_argnums=static, compiler_options=_compiler_options()))
        return made

    @float64
    @functools.wraps(function)
    def call(*args: Any) -> Result:
        if _crowded.is_set():
            _crowded.clear()
            for other in _jitted:
                other.clear_cache()
        return run_kernel(jitted(), *args)

    return call


def widest(work: int) -> int:
    """The most members that one call can afford, when each touches ``work`` elements."""
    return 1 << max(BUDGETS[platform()] // work, 1).bit_length() - 1


def width_for(count: int, work: int) -> int:
    """How many of ``count`` members go into one call, when each touches ``work`` elements."""
    if count == 1:
        return 1
    smallest, *larger = WIDTHS[platform()]
    affordable = widest(work)
    return min(max([smallest, *(width for width in larger if width // 2 < count and width <= affordable)]), affordable)


def in_chunks(function: Callable[..., Any], shared: Any, members: Any, width: int) -> Any:
    """Call ``function(shared, chunk)`` on chunks of exactly ``width`` members, and join the results as NumPy arrays."""
    count = len(jax.tree.leaves(members)[0])
    if count == width:
        return jax.tree.map(np.array, function(shared, members))
    results = []
    for begin in range(0, count, width):
        end = begin + width
        rows = slice(begin, end) if end <= count else np.minimum(np.arange(begin, end), count - 1)
        chunk = jax.tree.map(lambda leaf, rows=rows: leaf[rows], members)
        results.append(function(shared, chunk))
    # Calls return before they finish, so the device works on one chunk while the host sends the next.
    return jax.tree.map(lambda *parts: np.concatenate(list(map(np.asarray, parts)))[:count], *results)


def _for_member(shared: Any, member: tuple[Any, ...]) -> Any:
    """What is shared, with the member's own predictors and errors in the term, if its response brings them."""
    y = next((part for part in member if isinstance(part, Response) and part.design is not None), None)
    if y is None:
        return shared
    return jax.tree.map(lambda part: part.with_design_of(y) if _is_term(part) else part, shared, is_leaf=_is_term)


def _is_term(part: Any) -> bool:
    return isinstance(part, Term)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turn ``function(shared, *member)`` into a host function of a whole batch, whose members lie along axis 0."""

    def over_members(shared: Any, members: Any) -> Any:
        return jax.vmap(lambda member: function(_for_member(shared, member), *member))(members)

    over_members.__name__ = function.__name__
    batched = compiled(over_members)

    @functools.wraps(function)
    def call(shared: Any, *members: Any, work: int = 1) -> Any:
        return in_chunks(batched, shared, members, width_for(len(members[0]), work))

    return call


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class _OneBlasThread:
    """BLAS threads would only compete with ours. The setting is the process's, so the last call to end restores it."""

    def __init__(self) -> None:
        self.lock, self.users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.limit = _thread_pools().limit(limits=1, user_api="blas")
            self.users += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.limit.restore_original_limits()


_one_blas_thread = _OneBlasThread()


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """``map`` on host threads, in order and with little work in flight, so that Ctrl-C stops it soon.

    XLA uses about one core on small kernels, and NumPy releases the interpreter, so threads are what fill the machine.
    """
    queue = iter(items)
    first = list(itertools.islice(queue, 2))
    if len(first) < 2 or cores() == 1 or getattr(_worker, "busy", False):
        yield from map(function, itertools.chain(first, queue))
        return
    devices = jax.local_devices()

    def on_device(number: int, item: Item) -> Result:
        _worker.busy = True
        with jax.default_device(devices[number % len(devices)]) if devices[1:] else contextlib.nullcontext():
            return function(item)

    pool, pending = ThreadPoolExecutor(cores()), deque[Any]()
    try:
        with _one_blas_thread:
            for number, item in enumerate(itertools.chain(first, queue)):
                pending.append(pool.submit(contextvars.copy_context().run, on_device, number, item))
                if len(pending) > 2 * cores():
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
    except KeyboardInterrupt:
        with interrupting():
            pool.shutdown(cancel_futures=True)
        raise
    finally:
        pool.shutdown(cancel_futures=True)
