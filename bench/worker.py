"""One library in a process of its own, with its own threads, memory and environment.

It answers each line of JSON on stdin with a line of timings, and leaves its fit in a file. While
settings are tuned, the work is done in a fork, so that cutting a run off costs no second import.
A fork pays to copy each page that it touches, so the race itself uses new processes. Linux only.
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
from typing import Any, NoReturn, Self, TextIO

import numpy as np

from bench.contenders import LIBRARIES, Fit, Library, Task, thread_limits
from bench.reference import make_problem


class Worker:
    """The caller's end. Tasks and fits pass through `folder`; the library prints to `log`."""

    def __init__(self, name: str, python: str, folder: Path, log: TextIO) -> None:
        self.name, self._python, self._folder, self._log = name, python, folder, log
        self._process: subprocess.Popen[str] | None = None
        self._forks = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """The next run is then the first call of a new process."""
        if self._process is not None:
            self._process.communicate()
            _end_group(self._process.pid)
        self._process, self._forks = None, False

    def _ask(self, request: object, may_be_cut_off: bool) -> dict[str, float]:
        if may_be_cut_off and not self._forks:
            self.stop()
        if self._process is None:
            self._forks = may_be_cut_off
            arguments = [self.name, str(self._folder), *["fork"] * self._forks]
            self._process = subprocess.Popen(
                [self._python, "-m", "bench.worker", *arguments],
                cwd=Path(__file__).parents[1],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                text=True,
                process_group=0,
            )
        assert self._process.stdout is not None
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"{self.name} failed. See {self._log.name}.")
        return json.loads(line)

    def run(
        self, settings: dict[str, Any], limit: float = 0, first_fold_only: bool = False
    ) -> dict[str, float]:
        """{seconds, peak bytes}. Seconds are infinite past a `limit`, and NaN after an error."""
        answer = self._ask([settings, limit, first_fold_only], may_be_cut_off=limit > 0)
        run = f"{self.name} {settings}" + " on one fold" * first_fold_only
        print(f"{time.strftime('%X')} {run}: {answer['seconds']:.3g} s", file=self._log, flush=True)
        return answer

    def last_fit(self) -> Fit:
        with np.load(self._folder / "fit.npz") as fit:
            return Fit(**fit)


def _end_group(leader: int) -> None:
    with suppress(ProcessLookupError):  # joblib's processes would outlive their parent
        os.killpg(leader, signal.SIGTERM)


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


def _serve(library: Library, folder: Path, answers: TextIO) -> NoReturn:
    for line in sys.stdin:
        print(json.dumps(_time(library, folder, *json.loads(line))), file=answers)
    os._exit(0)  # a tidy exit is slow


def main(library: Library, folder: Path, forks: bool) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # some libraries print
    import_module(library.module)
    if library.module.startswith("jaxlr"):
        import_module("jaxlr.fitting.fit")
        import_module("jaxlr.fitting.sweep")
    warnings.simplefilter("ignore")
    if not forks:
        _serve(library, folder, answers)
    while True:
        if not (child := os.fork()):
            os.setpgid(0, 0)
            _serve(library, folder, answers)
        try:
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        finally:
            _end_group(child)
        if code == 0:
            return
        print(json.dumps({"seconds": np.inf if code == -signal.SIGALRM else np.nan}), file=answers)


if __name__ == "__main__":
    main(LIBRARIES[sys.argv[1]], Path(sys.argv[2]), forks="fork" in sys.argv[3:])
