"""Each peer's fastest settings that reach the gap, found on the first fold."""

from itertools import product
from typing import Any

import numpy as np

from bench.contenders import LIBRARIES, THREADS
from bench.judge import GAP, Judge
from bench.problems import FOLDS, Problem
from bench.timing import SHORT_SECONDS
from bench.worker import Worker

Settings = dict[str, Any]
# Settings; or else the seconds that the job would exceed, or None if no setting reaches the gap.
Choice = Settings | float | None

_CLEARLY_SLOWER = 1.2  # times the fastest peer's seconds on one fold, plus _GRACE
_NOISE, _GRACE, _MOST_LIMIT = 0.15, 0.4, 30.0  # seconds


def _seconds(worker: Worker, settings: Settings, limit: float, first_fold_only: bool) -> float:
    """The least of up to three short runs."""
    times = [worker.run(settings, limit, first_fold_only)["seconds"]]
    while len(times) < 3 and sum(times) < SHORT_SECONDS:
        times.append(worker.run(settings, limit, first_fold_only)["seconds"])
    return min(times)


class Tuner:
    """Tunes the peers of one problem in turn. The fastest so far sets the others' time limit."""

    def __init__(self, problem: Problem, judge: Judge) -> None:
        self._problem, self._judge = problem, judge
        self._record = dict.fromkeys(problem.dtypes, np.inf)
        self._missed: set[tuple[str, str, float]] = set()  # at any dtype and threads

    def tune(self, worker: Worker) -> dict[str, Choice]:
        """A choice for each of the problem's dtypes. For float32 a peer may use float64."""
        library, job = LIBRARIES[worker.name], self._problem.job
        solvers = library.l1_solvers if job == "lasso" else library.l2_solvers
        rounds = 1 if job == "fit" else -(-FOLDS // library.folds_at_once)
        choices: dict[str, Choice] = {}
        best: Settings | None = None
        fastest, was_cut = np.inf, False
        for dtype in ("float64", "float32"):
            record = self._record.get(dtype, min(self._record.values()))
            limit = min(_CLEARLY_SLOWER * record + _GRACE, _MOST_LIMIT)
            for solver, threads in product(solvers, THREADS):
                family = {"dtype": dtype, "solver": solver, "threads": threads}
                seconds, settings = self._loosest(worker, family, min(limit, fastest + _NOISE))
                was_cut |= seconds == np.inf
                if seconds < fastest:
                    fastest, best = seconds, settings
            if dtype in self._record:
                self._record[dtype] = min(record, fastest)
                choices[dtype] = best or (limit * rounds if was_cut else None)

        if best and job != "fit" and library.folds_at_once > 1:
            shared = self._threads_for_all_folds(worker, best)
            return {d: c | shared if isinstance(c, dict) else c for d, c in choices.items()}
        return choices

    def _loosest(self, worker: Worker, family: Settings, limit: float) -> tuple[float, Settings]:
        """Tighten the tolerance until it reaches the gap. Seconds are NaN if it never does."""
        for tol in LIBRARIES[worker.name].tolerances:
            if (key := (worker.name, family["solver"], tol)) in self._missed:
                continue
            settings = family | {"tol": tol}
            seconds = _seconds(worker, settings, limit, first_fold_only=True)
            if not np.isfinite(seconds) or self._judge.gap(worker.last_fit()) <= GAP:
                return seconds, settings
            self._missed.add(key)
        return np.nan, family

    def _threads_for_all_folds(self, worker: Worker, settings: Settings) -> Settings:
        """One fold cannot show whether the cores do better on a fold each."""
        best, fastest = 1, FOLDS * _MOST_LIMIT
        for threads in THREADS:
            trial = settings | {"threads": threads}
            if (seconds := _seconds(worker, trial, fastest, first_fold_only=False)) < fastest:
                best, fastest = threads, seconds
        return {"threads": best}
