"""One contender in a process of its own, with its own threads, memory and environment.

It answers each line of settings on stdin with a line of timings, and leaves its fit in a file.
"""

import json
import os
import re
import sys
import time
import warnings
from importlib import import_module
from pathlib import Path

import numpy as np

from bench.contenders import CONTENDERS, MODULES


def memory(field):
    """Resident megabytes now (VmRSS) or at their peak (VmHWM); NaN off Linux."""
    status = Path("/proc/self/status")
    if not status.exists():
        return float("nan")
    return int(re.search(rf"{field}:\s*(\d+)", status.read_text())[1]) / 1024


def main(name, folder):
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # some libraries print
    warnings.simplefilter("ignore")
    library = import_module(MODULES.get(name, name))
    getattr(library, "sweep", None)  # jaxlr imports lazily
    problem = dict(np.load(folder / "problem.npz"))
    X = problem.pop("X")
    arguments = [problem["y"], problem.get("folds"), problem["l1"], problem["l2"]]
    for line in sys.stdin:
        settings = json.loads(line)
        given = X.astype(settings.pop("dtype"), copy=False)
        idle, started = memory("VmRSS"), time.perf_counter()
        try:
            coef, intercept = CONTENDERS[name](given, *arguments, **settings)
        except Exception as error:  # a setting that the library refuses is simply not its best
            print(json.dumps({"error": repr(error)}), file=answers)
            continue
        answer = {"seconds": time.perf_counter() - started, "peak_mb": memory("VmHWM") - idle}
        np.savez(folder / f"{name}.npz", coef=coef, intercept=intercept)
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
