"""One Python thread for each core, with BLAS held to one thread so that they do not compete."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from jaxlr.system.machine import cores

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _blas() -> ThreadpoolController:
    """Finding the libraries takes longer than a small fit, so it waits until threads are wanted."""
    return ThreadpoolController().select(user_api="blas")


@cache
def _keep_freed_memory() -> None:
    # glibc returns freed memory to the system at once until it has seen a large block freed.
    # Without this one, the page faults of each block's temporaries take longer than its sums.
    np.empty(2**24, np.uint8)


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


class _Pool:
    """The threads of one call. They start when they are first wanted, and end with `exits`."""

    def __init__(self, exits: ExitStack) -> None:
        self._exits, self._size = exits, 0
        self._executor: ThreadPoolExecutor | None = None

    # Not `cached_property`: in Python 3.11 it takes a lock, which a forked child may find held.
    @property
    def size(self) -> int:
        self._size = self._size or min(self._exits.enter_context(_hold.held()), cores())
        return self._size

    @property
    def executor(self) -> ThreadPoolExecutor:
        if self._executor is None:
            self._executor = self._exits.enter_context(ThreadPoolExecutor(self.size - 1))
        return self._executor


class _ThreadState(threading.local):
    pool: _Pool | None = None
    stopped: threading.Event | None = None  # while this thread works on a share


_hold, _state = _BlasHold(), _ThreadState()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_hold.after_fork)


@contextmanager
def thread_pool() -> Iterator[None]:
    """Keep a pool for the length of one call: a forked child would inherit a dead one."""
    if _state.pool is not None or _state.stopped is not None:
        yield
        return
    _keep_freed_memory()
    with ExitStack() as exits:
        _state.pool = _Pool(exits)
        try:
            yield
        finally:
            _state.pool = None


def thread_count() -> int:
    """How many threads `in_threads` may use here. From now on, BLAS is held to one.

    Within a share the answer is one, as the others are busy.
    """
    return 1 if _state.pool is None or _state.stopped is not None else _state.pool.size


def in_threads(
    work: Callable[[Iterator[Item]], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """`work` of each thread's share of `items`. Shares are fixed, so that sums are repeatable."""
    if _state.stopped is not None and _state.stopped.is_set():
        raise CancelledError  # this pass is part of a share that nobody waits for any more
    threads, pool = min(threads, len(items)), _state.pool
    if pool is None or threads <= 1 or (threads := min(threads, thread_count())) == 1:
        return [work(iter(items))]
    stopped = threading.Event()

    def share(index: int) -> Result:
        _state.stopped = stopped
        try:
            with np.errstate(all="ignore"):  # solvers look for what is not finite
                return work(item for item in items[index::threads] if not stopped.is_set())
        finally:
            _state.stopped = None

    try:
        others = [pool.executor.submit(share, index) for index in range(1, threads)]
        return [share(0), *(future.result() for future in others)]
    finally:
        stopped.set()  # so that Ctrl-C waits for one pass at most
