"""`Descent` for `fit` and `sweep`: folds x candidates, run in stretches of a fraction of a second.

Between two stretches Python can hear Ctrl-C, show progress and write log lines.
"""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from jaxlr.kernels import sums
from jaxlr.kernels.arrays import Array, Tree, map_arrays
from jaxlr.kernels.compiling import is_small_job
from jaxlr.kernels.device_rows import DeviceRows
from jaxlr.kernels.rows import Moments
from jaxlr.kernels.threads import in_threads, thread_count
from jaxlr.kernels.traced_rows import TracedRows
from jaxlr.kernels.units import Params
from jaxlr.solvers.descent.lane import Lane, Run
from jaxlr.solvers.descent.loss_surface import LossSurface, PassSums, ValidationSet
from jaxlr.solvers.descent.timetable import Timetable
from jaxlr.solvers.problem import Problem
from jaxlr.solvers.protocol import Batch
from jaxlr.solvers.pytrees import with_values
from jaxlr.solvers.rules import ColumnRules
from jaxlr.solvers.solution import Ending, Fits, Status
from jaxlr.solvers.traced_lanes import TracedLanes

if TYPE_CHECKING:
    from jaxlr.solvers.descent.gradient_descent import Descent

SECONDS = "descent seconds"  # in a batch's notes: how long it ran, without compiling
_STRETCH_SECONDS = 0.2  # short enough for Ctrl-C to feel immediate
_FIRST_STRETCH_WORK = 2e8  # multiply-adds, which take less than that on any machine
_MOST_GROWTH = 16  # from one stretch to the next, since a very short one is timed badly
_WORTH_THREADS = 2**19  # multiply-adds in an epoch of all lanes; with fewer, a thread only waits


class _Static(NamedTuple):
    """What a program is compiled for, beside shapes."""

    timetable: Timetable
    standardize: bool
    fit_intercept: bool
    is_small: bool


class _PerCandidate(NamedTuple):
    l2: Array
    l1: Array | None
    settings: Mapping[str, Array]  # of the solver


class _PerFold(NamedTuple):
    row_set: Array
    moments: Moments
    rules: ColumnRules
    validation_set: Array | None
    at_start: PassSums  # summed outside the program, which halves the time to compile it


class _Job(NamedTuple):
    """The arguments of a program that trains each of its candidates on each of its folds."""

    rows: TracedRows
    validation_rows: TracedRows | None
    solver: "Descent"
    candidates: _PerCandidate
    folds: _PerFold

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.candidates.l2), len(self.folds.row_set)

    @property
    def lanes(self) -> int:
        return self.shape[0] * self.shape[1]


def _lane(static: _Static, job: _Job, candidate: _PerCandidate, fold: _PerFold) -> Lane:
    problem = Problem.of(
        replace(job.rows, lanes=job.lanes),
        fold.row_set,
        fold.moments,
        candidate.l2,
        candidate.l1,
        static.standardize,
        static.fit_intercept,
        fold.rules,
    )
    validation = None
    if job.validation_rows is not None and fold.validation_set is not None:
        validation = ValidationSet(
            replace(job.validation_rows, lanes=job.lanes), fold.validation_set
        )
    return Lane(
        LossSurface(problem, static.standardize, validation),
        job.solver.with_candidate(candidate.settings),
        static.timetable,
        TracedLanes(job.lanes, ("candidate", "fold") if job.lanes > 1 else ()),
    )


def _each_lane(job: _Job, function: Callable[..., Tree], *per_lane: Run) -> Tree:
    """`function(candidate, fold, *per_lane)`, with results of shape (candidates, folds, ...)."""
    if job.lanes == 1:  # `vmap` would turn its matrix-vector products into slower ones
        candidate, fold = jax.tree.map(lambda values: values[0], (job.candidates, job.folds))
        result = function(candidate, fold, *jax.tree.map(lambda values: values[0, 0], per_lane))
        return jax.tree.map(lambda value: value[None, None], result)
    others = (0,) * len(per_lane)
    over_folds = jax.vmap(function, (None, 0, *others), axis_name="fold")
    over_both = jax.vmap(over_folds, (0, None, *others), axis_name="candidate")
    return over_both(job.candidates, job.folds, *per_lane)


def _init(static: _Static, job: _Job, start: jax.Array) -> Run:
    def init(candidate: _PerCandidate, fold: _PerFold) -> Run:
        return _lane(static, job, candidate, fold).init(start, fold.at_start)

    return _each_lane(job, init)


def _advance(static: _Static, job: _Job, run: Run, until: jax.Array) -> tuple[Run, Ending]:
    # Small jobs and rows on a mesh have no lasting copy. Narrow ones make one for the stretch.
    job = job._replace(rows=replace(job.rows, lanes=job.lanes).with_column_major_copy())

    def advance(candidate: _PerCandidate, fold: _PerFold, run: Run) -> tuple[Run, Ending]:
        lane = _lane(static, job, candidate, fold)
        run = lane.advance(run, until)
        return run, lane.ending(run)

    return _each_lane(job, advance, run)


def _column_major_copy(_: None, rows: TracedRows) -> tuple[Array, ...]:
    return rows.with_column_major_copy(many_passes=True).by_column


def _job(batch: Batch, rows: DeviceRows, solver: "Descent", start: Array) -> _Job:
    starts = np.tile(start, (len(batch.folds), 1))
    loss, gradient = rows.total(sums.loss_and_gradient, batch.folds, starts)
    validation_rows = validation_sets = validation_loss = None
    if batch.watched is not None:
        assert isinstance(batch.watched.rows, DeviceRows)
        validation_rows = batch.watched.rows.traced
        validation_sets = batch.watched.sets.astype(np.int32)
        validation_loss = np.divide(*batch.watched.rows.total(sums.loss, validation_sets, starts))
    moments, rules = map_arrays(lambda values: values[batch.folds], (batch.moments, batch.rules))
    at_start = PassSums(loss, gradient, validation_loss)

    def narrowed(values: np.ndarray) -> np.ndarray:
        return values.astype(rows.dtype) if values.dtype.kind == "f" else values

    folds = _PerFold(batch.folds.astype(np.int32), moments, rules, validation_sets, at_start)
    candidates = _PerCandidate(batch.candidates.l2, batch.candidates.l1, batch.candidates.settings)
    if "learning_rate" in candidates.settings:  # so that the unused rate is no part of the program
        solver = with_values(solver, learning_rate=None)
    return _Job(rows.traced, validation_rows, solver, *jax.tree.map(narrowed, (candidates, folds)))


def _divided(job: _Job, threads: int) -> tuple[list[_Job], int]:
    """A job for each thread, and the axis of (candidates, folds) that they divide.

    All have one shape, and so one program: the last may repeat its final lane.
    """
    candidates, folds = job.shape
    axis = int(folds > 1 and candidates < threads)
    size = job.shape[axis]
    each = -(-size // threads)
    shares = np.minimum(np.arange(size + -size % each), size - 1).reshape(-1, each)

    def share(own: np.ndarray) -> _Job:
        if axis:
            return job._replace(folds=jax.tree.map(lambda values: values[own], job.folds))
        return job._replace(candidates=jax.tree.map(lambda values: values[own], job.candidates))

    return [share(own) for own in shares], axis


class _ThreadedRun:
    """The lanes of a batch, shared among threads: XLA's own gain little on blocks in cache."""

    def __init__(self, batch: Batch, rows: DeviceRows, solver: "Descent", timetable: Timetable):
        columns, is_local = len(rows.units.gain), rows.on_cpu and rows.mesh is None
        zero = rows.units.to_points(Params(np.zeros(columns), np.zeros(())))
        start = (zero if batch.start is None else batch.start[0, 0]).astype(rows.dtype)
        job = _job(batch, rows, solver, start)
        is_large = rows.count * columns * job.lanes > _WORTH_THREADS
        jobs, self._axis = _divided(job, thread_count() if is_local and is_large else 1)
        self._rows, self._shape = rows, job.shape
        is_small = is_local and is_small_job(rows.count, columns, timetable.passes * job.lanes)
        self._static = _Static(timetable, batch.standardize, batch.fit_intercept, is_small)
        # Without bounds the start needs no pass, and is a small job whatever the rows.
        at_start = self._static._replace(
            is_small=is_small or (is_local and batch.rules.lower is None)
        )

        traced = replace(job.rows, lanes=jobs[0].lanes, one_core=len(jobs) > 1)
        if is_local and not is_small:  # once, for all stretches and threads
            traced = replace(traced, by_column=rows.call(_column_major_copy, None, 1, traced))
        self._jobs = [job._replace(rows=traced) for job in jobs]
        self._runs = [rows.call(_init, at_start, job.lanes, job, start) for job in self._jobs]

    def advance(self, until: int) -> tuple[int, Ending]:
        """The clock, and where the lanes stand, as NumPy arrays of (candidates, folds, ...)."""

        def advance_one(indices: Iterator[int]) -> tuple[np.ndarray, Ending]:
            index = next(indices)
            job, run = self._jobs[index], self._runs[index]
            run, ending = self._rows.call(
                _advance, self._static, job.lanes, job, run, np.int32(until)
            )
            self._runs[index] = run
            return jax.tree.map(np.asarray, (run.clock, ending))

        def joined(*parts: np.ndarray) -> np.ndarray:
            return np.concatenate(parts, self._axis)[: self._shape[0], : self._shape[1]]

        count = len(self._jobs)
        clocks, ending = map_arrays(joined, *in_threads(advance_one, range(count), count))
        return int(clocks.max()), ending


def _log(batch: Batch, epoch: float, ending: Ending) -> None:
    (right,) = batch.rows.total(sums.right_answers, batch.folds, np.asarray(ending.point)[0])
    accuracy = right.item() / batch.moments.total[batch.folds].item()
    line = f"epoch {epoch:>8,.0f}  loss {ending.loss.item():.6f}  accuracy {accuracy:.4f}"
    print(line, file=sys.stderr)


def descend(batch: Batch, solver: "Descent", timetable: Timetable) -> Fits:
    rows = batch.rows
    assert isinstance(rows, DeviceRows)
    run = _ThreadedRun(batch, rows, solver, timetable)
    clock, ending = run.advance(0)  # which only compiles
    begun = time.perf_counter()

    # An update's fixed costs are about those of 100 more rows and 10 more columns.
    work = (timetable.batch_size + 100) * (len(rows.units.gain) + 10) * np.prod(batch.shape)
    stretch = max(int(_FIRST_STRETCH_WORK / work), 1)
    # Processes must all choose the same stretches, which their clocks would not.
    is_timed = rows.mesh is None or not rows.mesh.is_multi_process
    next_log = log_interval = (batch.log_every or timetable.limit) * timetable.per_epoch
    while (ending.status == Status.RUNNING).any():
        started, before = time.perf_counter(), clock
        clock, ending = run.advance(min(clock + stretch, next_log, timetable.limit))
        if is_timed:
            growth = min(_STRETCH_SECONDS / (time.perf_counter() - started), _MOST_GROWTH)
            stretch = int((clock - before) * growth) + 1
        if not batch.log_every:
            batch.progress.show("descent", clock / timetable.limit)
        elif clock >= next_log or (ending.status != Status.RUNNING).all():
            next_log += log_interval
            _log(batch, clock / timetable.per_epoch, ending)
    batch.cache[SECONDS] = time.perf_counter() - begun

    def by_lane(values: np.ndarray) -> np.ndarray:
        return values.swapaxes(0, 1).reshape(-1, *values.shape[2:])

    return batch.fits(map_arrays(by_lane, ending))
