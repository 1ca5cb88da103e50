"""One problem: tune the peers, time everyone in turn, and write a row for each."""

import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bench.contenders import LIBRARIES, OURS, Task
from bench.judge import Judge
from bench.problems import FOLDS, Problem
from bench.timing import SETTLE_SECONDS, SHORT_SECONDS, Row, rounded
from bench.tuning import Choice, Settings, Tuner
from bench.worker import Worker

Workers = dict[tuple[str, str], Worker]  # by library and dtype
Tuned = dict[str, dict[str, Choice]]  # by library, then dtype

# In float64 jaxlr would otherwise go on to sixteen digits.
_TOL = 2e-7
_ENOUGH_SECONDS = 6  # of warm runs, after which an entrant is not repeated
_COLUMNS = (
    *("warm s", "over s", "spread s", "runs", "times ours", "first s", "first, times ours"),
    *("peak MB", "peak / X", "gap", "our share"),
)


@dataclass
class _Entrant:
    """Making one is its first call, in a fresh process."""

    worker: Worker
    settings: Settings
    times: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.worker.stop()
        time.sleep(SETTLE_SECONDS)
        self.first = self.worker.run(self.settings)
        self.fit = self.worker.last_fit()

    def time_again(self) -> None:
        if sum(self.times) < _ENOUGH_SECONDS:
            time.sleep(SETTLE_SECONDS)
            if (seconds := self.worker.run(self.settings)["seconds"]) < SHORT_SECONDS:
                seconds = self.worker.run(self.settings)["seconds"]  # with its threads awake
            self.times.append(seconds)

    @property
    def warm(self) -> float:
        return float(np.median(self.times))

    def measures(self, task: Task, ours: "_Entrant", judge: Judge | None) -> Row:
        peak, runs = self.first["peak bytes"], len(self.times)
        values = {
            "warm s": self.warm,
            "times ours": self.warm / ours.warm,
            "first s": self.first["seconds"],
            "peak MB": peak / 1e6,
            "peak / X": peak / self.bytes_of_X(task),
            "first, times ours": self.first["seconds"] / ours.first["seconds"],
        }
        if judge is not None:
            values["gap"] = judge.gap(self.fit)
        if runs > 1:
            values["spread s"] = np.ptp(self.times)
        return {name: rounded(value) for name, value in values.items()} | {"runs": runs}

    def bytes_of_X(self, task: Task) -> int:
        return task.X.size * np.dtype(self.settings["dtype"]).itemsize

    def share_of_peak(self, task: Task, peaks: dict[str, float]) -> str:
        """Counts only a gradient at each lane's start, and after each of its steps."""
        gradients = np.sum(self.fit.steps + 1)
        if task.folds is None:
            rate = gradients * self.bytes_of_X(task) / self.warm / 1e9
            return f"{rate / peaks['GB/s']:.1%} of bandwidth"
        rate = gradients * 4 * task.X.size * (1 - 1 / FOLDS) / self.warm / 1e9
        return f"{rate / peaks[self.settings['dtype'] + ' GFLOP/s']:.1%} of matmul peak"


def _peers(problem: Problem, workers: Workers) -> list[str]:
    """The likely winner first, since it sets the others' time limit."""
    names = [name for name in LIBRARIES if name not in OURS and (name, "float64") in workers]
    if problem.job == "lasso":
        return [name for name in reversed(names) if LIBRARIES[name].l1_solvers]
    return names


def _describe(choice: Choice) -> str:
    if isinstance(choice, dict):
        return " ".join(v if isinstance(v, str) else f"{k}={v}" for k, v in choice.items() if v)
    return "none reached the gap" if choice is None else "cut off"


def race(
    problem: Problem,
    task: Task,
    workers: Workers,
    tuned: Tuned,
    repeats: int,
    peaks: dict[str, float],
) -> list[Row]:
    """The workers' folder must hold `task`. Peers that `tuned` lacks are tuned and added to it."""
    forms = OURS if task.table else OURS[:2]
    choices: Tuned = {
        name: {d: {"dtype": d, "tol": _TOL} for d in problem.dtypes} for name in forms
    }
    entrants: dict[tuple[str, str], _Entrant] = {}

    def enter(name: str, settings: Settings) -> _Entrant:
        if (key := (name, settings["dtype"])) not in entrants:
            entrants[key] = _Entrant(workers[key], settings)
        return entrants[key]

    ours = {dtype: enter("jaxlr", settings) for dtype, settings in choices["jaxlr"].items()}
    start = ours[problem.dtypes[-1]].fit
    our_judge, judge = (Judge(task, start, standardised) for standardised in (True, False))
    tuner = Tuner(problem, judge)
    for name in _peers(problem, workers):
        if not set(problem.dtypes) <= set(tuned.get(name, ())):
            tuned[name] = tuner.tune(workers[name, "float64"])
        choices[name] = {dtype: tuned[name][dtype] for dtype in problem.dtypes}
    for name, chosen in choices.items():
        for choice in chosen.values():
            if isinstance(choice, dict):
                enter(name, choice)
    for _ in range(repeats):
        for entrant in entrants.values():
            entrant.time_again()
    for worker in workers.values():
        worker.stop()  # lets go of this task

    rows = []
    for dtype in problem.dtypes:
        shape = "x".join(map(str, task.X.shape))
        key = {"job": problem.job, "size": shape, "data": Path(problem.data).name, "dtype": dtype}
        for name, chosen in choices.items():
            choice = chosen[dtype]
            row = key | {"library": name, **dict.fromkeys(_COLUMNS)}
            if isinstance(choice, dict):
                entrant = enter(name, choice)
                # Each fold of a raw frame has its own encoding, so no one matrix can judge it.
                own_judge = None if name == OURS[2] else our_judge if name in OURS else judge
                row |= entrant.measures(task, ours[dtype], own_judge)
            elif choice is not None:
                row["over s"] = rounded(choice, 2)
            if name == "jaxlr":
                row["our share"] = ours[dtype].share_of_peak(task, peaks)
            rows.append(row | {"settings": _describe(choice)})
    return rows
