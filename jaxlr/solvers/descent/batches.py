"""Folds x candidates of `Descent`, run in short stretches that let Python hear Ctrl-C."""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxlr.kernels import sums
from jaxlr.kernels.arrays import Array, map_arrays
from jaxlr.kernels.device_rows import DeviceRows
from jaxlr.kernels.rows import Moments
from jaxlr.kernels.traced_rows import TracedRows
from jaxlr.kernels.units import Params
from jaxlr.solvers.descent.lane import Lane
from jaxlr.solvers.descent.loop import Run
from jaxlr.solvers.problem import Problem
from jaxlr.solvers.protocol import Batch, Candidates
from jaxlr.solvers.rules import ColumnRules
from jaxlr.solvers.settings import with_values
from jaxlr.solvers.solution import Ending, Fits, Status
from jaxlr.solvers.traced_lanes import TracedLanes

if TYPE_CHECKING:
    from jaxlr.solvers.descent.solver import Descent, Timetable

SECONDS = "descent seconds"  # in a batch's notes: how long it ran, without compiling
_STRETCH_SECONDS = 0.2
_STRETCH_WORK = 2e8  # multiply-adds, for as long as the pace is not known


class _Plan(NamedTuple):
    """What a program is compiled for, beside shapes."""

    timetable: "Timetable"
    standardize: bool
    fit_intercept: bool


class _Folds(NamedTuple):
    sets: Array
    moments: Moments
    rules: ColumnRules
    watched_sets: Array | None


class _Job(NamedTuple):
    rows: TracedRows
    watched: TracedRows | None
    folds: _Folds
    candidates: Candidates
    settings: dict[str, Array]
    solver: "Descent"


def _each_lane(plan: _Plan, job: _Job, act: Callable[..., Any], *states: Any) -> Any:
    """`act(lane, *its states)`, as (candidates, folds, ...). A fold's lanes share its batches."""
    count = len(job.candidates.l2) * len(job.folds.sets)
    lanes = TracedLanes(count, ("candidate", "fold") if count > 1 else ())

    def each(function: Callable[..., Any], name: str, *args: Any) -> Any:
        if count > 1:
            return jax.vmap(function, axis_name=name)(*args)
        # `vmap` would turn a lone lane's matrix-vector products into slower ones.
        result = function(*jax.tree.map(lambda values: values[0], args))
        return jax.tree.map(lambda value: value[None], result)

    def for_candidate(candidate: Candidates, settings: Any, states: Any) -> Any:
        solver = job.solver.with_candidate(settings)

        def for_fold(fold: _Folds, states: Any) -> Any:
            rows, penalties = replace(job.rows, lanes=count), (candidate.l2, candidate.l1)
            problem = Problem.of(rows, fold.sets, fold.moments, *penalties, *plan[1:], fold.rules)
            watched = (
                None
                if job.watched is None
                else (replace(job.watched, lanes=count), fold.watched_sets)
            )
            return act(
                Lane(problem, watched, plan.standardize, solver, plan.timetable, lanes), *states
            )

        return each(for_fold, "fold", job.folds, states)

    return each(for_candidate, "candidate", job.candidates, job.settings, states)


def _begin(plan: _Plan, job: _Job, start: Array) -> Run:
    return _each_lane(plan, job, lambda lane: lane.begin(start))


def _advance(plan: _Plan, job: _Job, run: Run, until: Array) -> tuple[Run, Ending]:
    def advance(lane: Lane, run: Run) -> tuple[Run, Ending]:
        run = lane.advance(run, until)
        return run, lane.ending(run)

    return _each_lane(plan, job, advance, run)


def _job(batch: Batch, solver: "Descent") -> _Job:
    rows: Any = batch.rows
    watched: Any = batch.watched

    def cast(values: np.ndarray) -> np.ndarray:
        return values.astype(rows.dtype) if values.dtype.kind == "f" else values

    by_fold = map_arrays(lambda values: cast(values[batch.folds]), (batch.moments, batch.rules))
    folds = _Folds(
        batch.folds.astype(np.int32), *by_fold, watched and watched.sets.astype(np.int32)
    )
    candidates = map_arrays(cast, batch.candidates)
    if candidates.learning_rate is not None:
        solver = with_values(solver, learning_rate=None)
    return _Job(
        rows.traced,
        watched and watched.rows.traced,
        folds,
        candidates._replace(learning_rate=None, options=()),
        candidates.settings,
        solver,
    )


def _log(batch: Batch, epoch: float, ending: Ending) -> None:
    (right,) = batch.rows.total(sums.right_answers, batch.folds, np.asarray(ending.point)[0])
    accuracy = right.item() / batch.moments.total[batch.folds].item()
    line = f"epoch {epoch:>8,.0f}  loss {ending.loss.item():.6f}  accuracy {accuracy:.4f}"
    print(line, file=sys.stderr)


def descend(batch: Batch, solver: "Descent", timetable: "Timetable") -> Fits:
    rows, job, log_every = batch.rows, _job(batch, solver), batch.log_every
    assert isinstance(rows, DeviceRows)
    plan, width = _Plan(timetable, batch.standardize, batch.fit_intercept), len(rows.units.gain)
    start = (
        rows.units.to_points(Params(np.zeros(width), 0))
        if batch.start is None
        else batch.start[0, 0]
    )
    lanes = int(np.prod(batch.shape))
    run = rows.call(_begin, plan, lanes, job, start.astype(rows.dtype))

    run, ending = rows.call(_advance, plan, lanes, job, run, np.int32(0))  # which only compiles
    begun = time.perf_counter()

    work = (timetable.batch + 100) * (width + 10) * lanes
    stretch = max(int(_STRETCH_WORK / work), 1)
    # Processes must all choose the same stretches, which their clocks would not.
    is_timed = rows.mesh is None or not rows.mesh.is_multi_process
    next_log = log_interval = (log_every or timetable.limit) * timetable.per_epoch
    clock, running = 0, True
    while running:
        started, until = time.perf_counter(), min(clock + stretch, next_log, timetable.limit)
        run, ending = rows.call(_advance, plan, lanes, job, run, np.int32(until))
        running = bool((np.asarray(ending.status) == Status.RUNNING).any())
        done, took = int(np.asarray(run.clock).max()), time.perf_counter() - started
        if is_timed:
            stretch = int((done - clock) * min(_STRETCH_SECONDS / took, 16)) + 1
        clock = done
        if not log_every:
            batch.progress.show("descent", clock / timetable.limit)
        elif clock >= next_log or not running:
            next_log += log_interval
            _log(batch, clock / timetable.per_epoch, ending)

    batch.notes[SECONDS] = time.perf_counter() - begun

    def by_lane(values: Array) -> np.ndarray:
        return np.array(values).swapaxes(0, 1).reshape(-1, *values.shape[2:])

    return batch.fits(map_arrays(by_lane, ending))
