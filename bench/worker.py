"""One library in a process of its own, with its own threads, memory and environment.

It answers each line of JSON on stdin with a line of timings, and leaves its fit in a file. The
work is done in a fork of a process that has only imported the library, so that starting afresh,
or cutting a run off, costs no second import. Linux only.
"""

import json
import os
import re
import signal
import subprocess
import sys
import time
import warnings
from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, Self, TextIO

import numpy as np

from bench.contenders import LIBRARIES, Fit, Library, Task, thread_limits
from bench.reference import make_problem

_NO_MORE_REQUESTS = 3


class Worker:
    """The caller's end. Tasks and fits pass through `folder`; the library prints to `log`."""

    def __init__(self, name: str, python: str, folder: Path, log: TextIO) -> None:
        self.name, self._folder = name, folder
        self._process = subprocess.Popen(
            [python, "-m", "bench.worker", name, folder],
            cwd=Path(__file__).parents[1],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        )
        self._log = log

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def _ask(self, request: object) -> dict[str, float]:
        assert self._process.stdout is not None
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"{self.name} did not start. See {self._log.name}.")
        return json.loads(line)

    def start_afresh(self) -> None:
        self._ask(None)

    def run(
        self, settings: dict[str, Any], limit: float = 0, first_fold_only: bool = False
    ) -> dict[str, float]:
        """{seconds, peak bytes}. Seconds are infinite past a `limit`, and NaN after an error."""
        answer = self._ask([settings, limit, first_fold_only])
        run = f"{self.name} {settings}" + " on one fold" * first_fold_only
        print(f"{time.strftime('%X')} {run}: {answer['seconds']:.3g} s", file=self._log, flush=True)
        return answer

    def last_fit(self) -> Fit:
        with np.load(self._folder / "fit.npz") as fit:
            return Fit(**fit)


def save_task(task: Task, folder: Path) -> None:
    arrays = {
        name: value
        for name, value in task._asdict().items()
        if np.ndim(value) or isinstance(value, str)
    }
    np.savez(folder / "task.npz", **arrays)


@lru_cache(maxsize=1)
def _load_task(folder: Path, dtype: str, library: Library) -> Task:
    task = Task(**np.load(folder / "task.npz"))
    return library.prepare(task._replace(X=np.asarray(task.X, dtype, library.order)))


@cache
def _wake(library: Library, job: tuple[bool, bool, bool], dtype: str, **settings: Any) -> None:
    """Do a tiny task, so that a time limit is not spent on starting threads and processes."""
    has_l1, has_folds, first_fold_only = job
    X, y = make_problem(200, 3, dtype=dtype)
    l1, l2 = np.array([[has_l1], [not has_l1]], float)
    folds = np.arange(len(y)) % 4 if has_folds else None
    X = np.asarray(X, order=library.order)
    library.run(Task(X, y, l1, l2, folds, first_fold_only), **settings)


def _resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _time(
    library: Library, folder: Path, settings: dict[str, Any], limit: float, first_fold_only: bool
) -> dict[str, float]:
    dtype = settings.pop("dtype")
    task = _load_task(folder, dtype, library)._replace(first_fold_only=first_fold_only)
    with thread_limits(settings.get("threads"), settings.get("solver")):
        if limit:
            job = task.l1.any(), task.folds is not None, first_fold_only
            _wake(library, job, dtype, **settings)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        idle = _resident_bytes("VmRSS")
        signal.setitimer(signal.ITIMER_REAL, limit)  # its signal ends even compiled code
        started = time.perf_counter()
        fit = library.run(task, **settings)
        seconds = time.perf_counter() - started
        signal.setitimer(signal.ITIMER_REAL, 0)
    np.savez(folder / "fit.npz", **fit._asdict())
    return {"seconds": seconds, "peak bytes": _resident_bytes("VmHWM") - idle}


def _serve(library: Library, folder: Path, answers: TextIO) -> int:
    for line in sys.stdin:
        if (request := json.loads(line)) is None:
            return 0
        print(json.dumps(_time(library, folder, *request)), file=answers)
    return _NO_MORE_REQUESTS


def main(library: Library, folder: Path) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # some libraries print
    import_module(library.module)
    if library.module.startswith("jaxlr"):
        import_module("jaxlr.fitting.sweep")
    warnings.simplefilter("ignore")
    while True:
        if not (child := os.fork()):
            os.setpgid(0, 0)
            os._exit(_serve(library, folder, answers))  # a tidy exit is slow
        try:
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        finally:
            with suppress(ProcessLookupError):  # joblib's processes would outlive it
                os.killpg(child, signal.SIGTERM)
        if code == _NO_MORE_REQUESTS:
            return
        print(json.dumps({"seconds": np.inf if code == -signal.SIGALRM else np.nan}), file=answers)


if __name__ == "__main__":
    main(LIBRARIES[sys.argv[1]], Path(sys.argv[2]))
