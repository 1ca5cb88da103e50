"""The cores and the memory that this process may use, which a container may cap."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_ASSUMED_MEMORY = 2**35  # where the system has no sysconf to ask


def cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([usable or 1, *_core_caps()])


@cache
def memory_bytes() -> int:
    physical = _ASSUMED_MEMORY
    if os.name == "posix":
        physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    caps = [*_caps("", "memory.max"), *_caps("memory", "memory.limit_in_bytes")]
    return min([physical, *(size for (size,) in caps)])


@cache
def _core_caps() -> list[int]:
    caps = [*_caps("", "cpu.max"), *_caps("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return [math.ceil(quota / period) for quota, period in caps]


def _caps(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for each control group around the process that sets a cap.

    Version 2 of cgroups has one tree, for which `controller` is empty.
    """
    for folder in _folders(controller):
        # A group without a cap has no such file, or says "max" or -1.
        with suppress(OSError, ValueError):
            words = [word for name in names for word in (folder / name).read_text().split()]
            if min(numbers := list(map(int, words))) > 0:
                yield numbers


def _folders(controller: str) -> Iterator[Path]:
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                group = Path(path.lstrip("/"))
                yield from (_GROUPS / controller / each for each in (group, *group.parents))
