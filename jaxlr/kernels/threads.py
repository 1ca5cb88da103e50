"""One Python thread for each core, with BLAS held to one thread so that they do not compete."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from jaxlr.system.machine import cores

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _blas() -> Any:
    # glibc returns freed memory to the system at once until it has seen a large block freed.
    # Without this one, the page faults of each block's temporaries take longer than its sums.
    np.empty(2**24, np.uint8)
    return ThreadpoolController().select(user_api="blas")


class _BlasHold:
    """The limit is the whole process's, so the first fit to start sets it and the last lifts it."""

    def __init__(self) -> None:
        self._lock, self._holders = threading.Lock(), 0

    @contextmanager
    def held(self) -> Iterator[int]:
        """Yields the threads that BLAS was allowed, which the user or joblib may have capped."""
        with self._lock:
            if not self._holders:
                counts = [library.num_threads for library in _blas().lib_controllers]
                self._allowed, self._limit = min(counts, default=cores()), _blas().limit(limits=1)
            self._holders += 1
        try:
            yield self._allowed
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limit.restore_original_limits()

    def after_fork(self) -> None:
        self._lock = threading.Lock()  # the thread that held it is gone


_hold, _local = _BlasHold(), threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_hold.after_fork)


@contextmanager
def at_work() -> Iterator[None]:
    """Keep a pool for the length of one call: a forked child would inherit a dead one."""
    if hasattr(_local, "pool"):
        yield
        return
    with _hold.held() as allowed, ThreadPoolExecutor(max(cores() - 1, 1)) as pool:
        _local.pool, _local.count = pool, min(allowed, cores())
        try:
            yield
        finally:
            del _local.pool, _local.count


def thread_count() -> int:
    """How many threads `share_out` may use here."""
    return getattr(_local, "count", 1)


def share_out(
    work: Callable[[Iterator[Item]], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """`work` of each thread's share of `items`. Shares are fixed, so that sums are repeatable."""
    if (outer := getattr(_local, "stopped", None)) is not None and outer.is_set():
        raise CancelledError  # this pass is part of a share that nobody waits for any more
    threads = min(threads, len(items), thread_count())
    if threads <= 1:
        return [work(iter(items))]
    stopped = threading.Event()

    def share(index: int) -> Result:
        _local.stopped = stopped
        try:
            with np.errstate(all="ignore"):  # solvers look for what is not finite
                return work(item for item in items[index::threads] if not stopped.is_set())
        finally:
            _local.stopped = None

    count, _local.count = _local.count, 1  # the others are busy, so nothing within is shared out
    try:
        others = [_local.pool.submit(share, index) for index in range(1, threads)]
        return [share(0), *(future.result() for future in others)]
    finally:
        stopped.set()  # so that Ctrl-C waits for one pass at most
        _local.count = count
