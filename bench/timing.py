"""Timing, and writing down results with the machine that gave them."""

import json
import os
import platform
import re
import time
from collections.abc import Callable, Mapping
from functools import partial
from importlib import metadata
from operator import matmul
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import numpy as np

from jaxlr.tables.text import aligned

Row = dict[str, Any]
Result = TypeVar("Result")

RESULTS = Path(__file__).parent / "results"
_LIBRARIES = ("jaxlr", "jax", "numpy", "scikit-learn", "scikit-learn-intelex", "glum")
# OpenBLAS and OpenMP threads spin for a moment after their work, which would slow whoever is next.
SETTLE_SECONDS = 0.15
# A shorter run is mostly noise, or a wait for threads to wake, unless it is run twice.
SHORT_SECONDS = 0.1


class Timed(NamedTuple, Generic[Result]):
    first: float
    warm: float  # the median of the later calls
    result: Result


def seconds(function: Callable[[], Result]) -> tuple[float, Result]:
    started = time.perf_counter()
    result = function()
    jax.block_until_ready(result)
    return time.perf_counter() - started, result


def interleaved(
    functions: Mapping[str, Callable[[], Result]], repeats: int
) -> dict[str, Timed[Result]]:
    first = {name: seconds(function) for name, function in functions.items()}
    later: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(repeats):
        for name, function in functions.items():
            time.sleep(SETTLE_SECONDS)
            if min([first[name][0], *later[name]]) < SHORT_SECONDS:
                seconds(function)  # which waits for it, as JAX would go on in the background
            later[name].append(seconds(function)[0])
    return {
        name: Timed(took, float(np.median(later[name])), result)
        for name, (took, result) in first.items()
    }


def machine_peaks() -> dict[str, float]:
    """The rates of a large matrix product and of reading memory: the better of JAX and NumPy."""

    def rate(work: float, *operands: np.ndarray) -> float:
        with jax.enable_x64(True):
            ways = operands, jax.device_put(operands, jax.devices("cpu")[0])
            times = [seconds(partial(matmul, *way))[0] for way in ways for _ in range(5)]
        return round(work / min(times) / 1e9)

    side, long = 1536, np.ones((2**17, 512), np.float32)
    peaks = {"GB/s": rate(long.nbytes, long, long[0])}
    for dtype in ("float32", "float64"):
        peaks[f"{dtype} GFLOP/s"] = rate(2 * side**3, *np.ones((2, side, side), dtype))
    return peaks


def machine() -> dict[str, str]:
    info = Path("/proc/cpuinfo")
    model = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    installed = {package.name: package.version for package in metadata.distributions()}
    return {
        "cpu": f"{model[1] if model else platform.processor()}, {os.cpu_count()} cores",
        "device": jax.devices()[0].device_kind,
        "python": platform.python_version(),
        **{name: installed[name] for name in _LIBRARIES if name in installed},
    }


def write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, indent=1))


def publish(
    name: str, rows: list[Row], folder: Path = RESULTS, show: bool = True, **extra: object
) -> None:
    """Write rows of like keys as a table and as JSON."""
    about = machine() | extra
    table = aligned([rows[0].keys(), *(row.values() for row in rows)])
    text = f"{table}\n\n{', '.join(f'{key} {value}' for key, value in about.items())}\n"
    if show:
        print(text)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.txt").write_text(text)
    write_json(folder / f"{name}.json", {"machine": about, "rows": rows})


def size(text: str) -> tuple[int, int]:
    """'50000x8' as (50000, 8)."""
    rows, columns = map(int, text.split("x"))
    return rows, columns


def rounded(value: float, digits: int = 3) -> float:
    return float(f"{value:.{digits}g}")
