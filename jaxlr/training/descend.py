"""Driving `Descent` in short stretches, so that it can show progress and hear Ctrl-C."""

import sys
import time
from collections.abc import Callable

import numpy as np

from jaxlr.kernels.objective import Params
from jaxlr.kernels.rows import Rows
from jaxlr.solvers.descent import Descent, Timetable
from jaxlr.solvers.settings import with_values
from jaxlr.solvers.solution import Status
from jaxlr.training import programs
from jaxlr.training.design import Design, Fits
from jaxlr.training.programs import Candidates, Descents

_STRETCH_SECONDS = 0.2
_BAR_AFTER_SECONDS = 1.0


def _show_bar(share: float | None) -> None:
    """Draw the bar on a terminal, or wipe it for None."""
    if sys.stderr is not None and sys.stderr.isatty():
        bar = "" if share is None else f"descent [{'#' * int(30 * share):<30}] {share:4.0%}"
        print(f"\r\x1b[K{bar}", end="", file=sys.stderr, flush=True)


def descend(
    design: Design,
    uses: np.ndarray,
    watched: Rows | None,
    candidates: Candidates,
    solver: Descent,
    timetable: Timetable,
    init: Params | None = None,
    held: np.ndarray | None = None,
    log_every: int | None = None,
) -> Fits:
    """Run folds x candidates. The history follows the `watched` rows; `held` ones are scored."""
    static = design.static._replace(timetable=timetable)
    if candidates.learning_rate is not None:
        solver = with_values(solver, learning_rate=None)
    job = Descents(design.folded(uses), watched, design.cast(candidates), solver)
    surveyed, run = programs.begin_descents(static, job, design.surveyed.units, design.placed(init))

    lanes = len(uses) * len(candidates.l2)
    stretch = max(int(2e8 / ((timetable.batch + 100) * (design.width + 10) * lanes)), 1)
    next_log = log_interval = (log_every or timetable.limit) * timetable.per_epoch
    clock, running, elapsed = 0, True, None
    try:
        while running:
            started, until = time.perf_counter(), min(clock + stretch, next_log, timetable.limit)
            run, progress = programs.advance_descents(static, job, surveyed, run, until)
            running = bool((np.asarray(progress.status) == Status.RUNNING).any())
            done, took = int(np.asarray(run.clock).max()), time.perf_counter() - started
            took = max(design.hosts.gather(took))  # all must choose the same next stretch
            # The first stretch includes compiling, so it says nothing about the pace.
            if elapsed is not None:
                stretch = int((done - clock) * min(_STRETCH_SECONDS / took, 16)) + 1
            clock, elapsed = done, 0.0 if elapsed is None else elapsed + took
            if log_every and (clock >= next_log or not running):
                next_log += log_interval
                point = progress.point[0, 0]
                right = programs.training_accuracy(
                    design.static, design.rows, surveyed.units, point
                )
                print(
                    f"epoch {clock / timetable.per_epoch:>8,.0f}  "
                    f"loss {progress.loss.item():.6f}  accuracy {right.item():.4f}",
                    file=sys.stderr,
                )
            elif elapsed > _BAR_AFTER_SECONDS and not log_every:
                _show_bar(clock / timetable.limit)
    finally:
        if elapsed is not None and elapsed > _BAR_AFTER_SECONDS:
            _show_bar(None)

    scores = None
    if held is not None:
        arguments = design.folded(held), surveyed.units, progress.point
        scores = programs.held_out_losses(design.static, *arguments)
    return design.fits(progress, run.history, scores)


def descents_on(
    design: Design,
    solver: Descent,
    records: int,
    score: bool,
    uses: np.ndarray,
    held: np.ndarray | None,
) -> Callable[[Candidates], Fits]:
    """A function that fits candidates to these folds. `patience` watches the `held` rows."""
    timetable = solver.timetable(design.layout.count, records)
    watched = None if held is None or not solver.patience else design.folded(held)
    scored = held if score else None
    return lambda some: descend(design, uses, watched, some, solver, timetable, held=scored)
