"""Using a CPU's cores for separate jobs. XLA's own threads gain little on cache-sized blocks."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax

Result = TypeVar("Result")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def side_by_side(job: Callable[[Any], Result], items: Sequence[Any], workers: int) -> list[Result]:
    """`job` of each item, under the caller's precision and device, which are set per thread."""
    if min(workers, len(items)) <= 1:
        return [job(item) for item in items]
    x64, device = jax.enable_x64.value, jax.default_device.value

    def scoped(item: Any) -> Result:
        with jax.enable_x64(x64), jax.default_device(device):
            return job(item)

    pool = ThreadPoolExecutor(workers)
    try:
        return list(pool.map(scoped, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # so that Ctrl-C need not wait for a job
