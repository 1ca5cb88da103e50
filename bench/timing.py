"""Timing, and writing down results with the machine that gave them."""

import json
import os
import platform
import re
import time
from importlib import metadata
from pathlib import Path

import jax
import numpy as np

from jaxlr.tables.text import aligned

RESULTS = Path(__file__).parent / "results"
_LIBRARIES = ("jaxlr", "jax", "numpy", "scikit-learn", "scikit-learn-intelex", "glum")
# OpenBLAS and OpenMP threads spin for a moment after their work, which would slow whoever is next.
SETTLE_SECONDS = 0.15


def seconds(function):
    started = time.perf_counter()
    result = function()
    jax.block_until_ready(result)
    return time.perf_counter() - started, result


def interleaved(functions, repeats, settle=SETTLE_SECONDS):
    """For each name: the first call's seconds, the median of the later ones, and the result."""
    first = {name: seconds(function) for name, function in functions.items()}
    later = {name: [] for name in functions}
    for _ in range(repeats):
        for name, function in functions.items():
            time.sleep(settle)
            if first[name][0] < 0.1 or min(later[name], default=1) < 0.1:
                function()  # wakes the threads, which a short run would mostly wait for
            later[name].append(seconds(function)[0])
    return {name: (first[name][0], float(np.median(later[name])), first[name][1]) for name in first}


def machine():
    info = Path("/proc/cpuinfo")
    model = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    installed = {package.name: package.version for package in metadata.distributions()}
    return {
        "cpu": f"{model[1] if model else platform.processor()}, {os.cpu_count()} cores",
        "device": jax.devices()[0].device_kind,
        "python": platform.python_version(),
        **{name: installed[name] for name in _LIBRARIES if name in installed},
    }


def publish(name, rows, folder=RESULTS, **extra):
    """Print rows of like keys as a table, and write them as text and JSON."""
    about = machine() | extra
    table = aligned([rows[0].keys(), *(row.values() for row in rows)])
    text = f"{table}\n\n{', '.join(f'{key} {value}' for key, value in about.items())}\n"
    print(text)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.txt").write_text(text)
    (folder / f"{name}.json").write_text(json.dumps({"machine": about, "rows": rows}, indent=1))


def size(text):
    """'50000x8' as (50000, 8)."""
    rows, columns = map(int, text.split("x"))
    return rows, columns


def rounded(value):
    return float(f"{value:.3g}")
