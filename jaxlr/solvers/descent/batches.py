"""Folds x candidates of `Descent`, run in short stretches that let Python hear Ctrl-C."""

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxlr.kernels import sums
from jaxlr.kernels.arrays import Array, map_arrays
from jaxlr.kernels.device_rows import DeviceRows
from jaxlr.kernels.rows import Moments
from jaxlr.kernels.threads import share_out, thread_count
from jaxlr.kernels.traced_rows import TracedRows
from jaxlr.kernels.units import Params
from jaxlr.solvers.descent.lane import Lane, Passes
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
_WORTH_THREADS = (
    2**19
)  # multiply-adds for an epoch of all lanes; XLA runs less on one core at full speed


class _Program(NamedTuple):
    """What a program is compiled for, beside shapes."""

    timetable: "Timetable"
    standardize: bool
    fit_intercept: bool


class _PerFold(NamedTuple):
    sets: Array
    moments: Moments
    rules: ColumnRules
    watched_sets: Array | None
    at_start: Passes  # made outside, which halves the time to compile


class _Job(NamedTuple):
    rows: TracedRows
    watched: TracedRows | None
    folds: _PerFold
    candidates: Candidates
    settings: dict[str, Array]
    solver: "Descent"


def _each_lane(plan: _Program, job: _Job, act: Callable[..., Any], *states: Any) -> Any:
    """`act(lane, fold, *states)`, as (candidates, folds, ...). A fold's lanes share its batches."""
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

        def for_fold(fold: _PerFold, states: Any) -> Any:
            rows, penalties = replace(job.rows, lanes=count), (candidate.l2, candidate.l1)
            problem = Problem.of(rows, fold.sets, fold.moments, *penalties, *plan[1:], fold.rules)
            watched = (
                None
                if job.watched is None
                else (replace(job.watched, lanes=count), fold.watched_sets)
            )
            return act(
                Lane(problem, watched, plan.standardize, solver, plan.timetable, lanes),
                fold,
                *states,
            )

        return each(for_fold, "fold", job.folds, states)

    return each(for_candidate, "candidate", job.candidates, job.settings, states)


def _begin(plan: _Program, job: _Job, start: Array) -> Run:
    return _each_lane(plan, job, lambda lane, fold: lane.begin(start, fold.at_start))


def _advance(plan: _Program, job: _Job, run: Run, until: Array) -> tuple[Run, Ending]:
    def advance(lane: Lane, _: _PerFold, run: Run) -> tuple[Run, Ending]:
        run = lane.advance(run, until)
        return run, lane.ending(run)

    return _each_lane(plan, job, advance, run)


def _job(batch: Batch, solver: "Descent", start: np.ndarray) -> _Job:
    rows: Any = batch.rows
    watched: Any = batch.watched

    def cast(values: np.ndarray) -> np.ndarray:
        return values.astype(rows.dtype) if values.dtype.kind == "f" else values

    by_fold = map_arrays(lambda values: cast(values[batch.folds]), (batch.moments, batch.rules))
    starts = np.tile(start, (len(batch.folds), 1))
    at_start = Passes(
        rows.total(sums.loss_and_gradient, batch.folds, starts),
        watched and watched.rows.total(sums.loss, watched.sets, starts),
    )
    watched_sets = watched and watched.sets.astype(np.int32)
    folds = _PerFold(
        batch.folds.astype(np.int32), *by_fold, watched_sets, map_arrays(cast, at_start)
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


def _shares(job: _Job, threads: int) -> tuple[list[_Job], int]:
    """A job for each thread, and the axis of (candidates, folds) that they divide.

    All have one shape, and so one program: the last may repeat its final lane.
    """
    sizes = len(job.candidates.l2), len(job.folds.sets)
    axis = int(sizes[1] > 1 and sizes[0] < threads)
    each = -(-sizes[axis] // threads)
    places = np.minimum(np.arange(sizes[axis] + -sizes[axis] % each), sizes[axis] - 1)

    def share(own: np.ndarray) -> _Job:
        names = ("folds",) if axis else ("candidates", "settings")
        parts = {name: getattr(job, name) for name in names}
        return job._replace(**jax.tree.map(lambda values: values[own], parts))

    return [share(own) for own in places.reshape(-1, each)], axis


def _with_blocks(_: None, rows: TracedRows) -> Array:
    return rows.with_column_major_copy(many_passes=True).by_column


class _Runs:
    """The lanes of a batch, shared among threads: XLA's own gain little on blocks in cache."""

    def __init__(self, batch: Batch, solver: "Descent", timetable: "Timetable") -> None:
        rows = batch.rows
        assert isinstance(rows, DeviceRows)
        width, is_local = len(rows.units.gain), rows.on_cpu and rows.mesh is None
        zero = rows.units.to_points(Params(np.zeros(width), 0))
        start = (zero if batch.start is None else batch.start[0, 0]).astype(rows.dtype)
        job = _job(batch, solver, start)
        is_large = rows.count * width * np.prod(batch.shape) > _WORTH_THREADS
        jobs, self._axis = _shares(job, thread_count() if is_local and is_large else 1)
        self._rows, self._shape = rows, batch.shape[::-1]
        self._plan = _Program(timetable, batch.standardize, batch.fit_intercept)
        self._lanes = len(jobs[0].candidates.l2) * len(jobs[0].folds.sets)

        traced = replace(job.rows, lanes=self._lanes, one_core=len(jobs) > 1)
        if is_local:  # once, for all stretches and threads
            traced = replace(traced, by_column=rows.call(_with_blocks, None, 1, traced))
        self._jobs = [each._replace(rows=traced) for each in jobs]
        self._runs = [rows.call(_begin, self._plan, self._lanes, own, start) for own in self._jobs]

    def advance(self, until: int) -> tuple[int, Ending]:
        """The clock, and where the lanes stand, as NumPy arrays of (candidates, folds, ...)."""

        def advance_one(shares: Iterator[int]) -> Any:
            index = next(shares)
            given = self._jobs[index], self._runs[index], np.int32(until)
            self._runs[index], ending = self._rows.call(_advance, self._plan, self._lanes, *given)
            return jax.tree.map(np.asarray, (self._runs[index].clock, ending))

        def joined(*parts: np.ndarray) -> np.ndarray:
            return np.concatenate(parts, self._axis)[: self._shape[0], : self._shape[1]]

        count = len(self._jobs)
        clocks, ending = map_arrays(joined, *share_out(advance_one, range(count), count))
        return int(clocks.max()), ending


def descend(batch: Batch, solver: "Descent", timetable: "Timetable") -> Fits:
    runs, log_every = _Runs(batch, solver, timetable), batch.log_every
    clock, ending = runs.advance(0)  # which only compiles
    begun = time.perf_counter()

    work = (timetable.batch + 100) * (len(batch.rows.units.gain) + 10) * np.prod(batch.shape)
    stretch = max(int(_STRETCH_WORK / work), 1)
    # Processes must all choose the same stretches, which their clocks would not.
    is_timed = not getattr(getattr(batch.rows, "mesh", None), "is_multi_process", False)
    next_log = log_interval = (log_every or timetable.limit) * timetable.per_epoch
    while (ending.status == Status.RUNNING).any():
        started, before = time.perf_counter(), clock
        clock, ending = runs.advance(min(clock + stretch, next_log, timetable.limit))
        if is_timed:
            growth = min(_STRETCH_SECONDS / (time.perf_counter() - started), 16)
            stretch = int((clock - before) * growth) + 1
        if not log_every:
            batch.progress.show("descent", clock / timetable.limit)
        elif clock >= next_log or (ending.status != Status.RUNNING).all():
            next_log += log_interval
            _log(batch, clock / timetable.per_epoch, ending)
    batch.notes[SECONDS] = time.perf_counter() - begun

    def by_lane(values: np.ndarray) -> np.ndarray:
        return values.swapaxes(0, 1).reshape(-1, *values.shape[2:])

    return batch.fits(map_arrays(by_lane, ending))
