"""How a batch of lanes is started, and what they share.

1. A rough fit to a sample of the rows gives the *anchor*, and one Hessian there serves all lanes.
2. Each candidate is fitted roughly to all rows. One more pass gives every fold's gradient there.
3. The lanes of all folds go on from those points, together.
4. A lane that the shared Hessian does not finish goes on with one of its own.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxlr.kernels import sums
from jaxlr.kernels.arrays import Array, Matrices, PerLane, Points, append, map_arrays
from jaxlr.kernels.rows import ALL_ROWS
from jaxlr.solvers.lanes import Lanes, select
from jaxlr.solvers.problem import Evaluated, Problem
from jaxlr.solvers.protocol import Batch, Candidates
from jaxlr.solvers.quasi_newton.curvature import (
    MOST_HESSIAN_COLUMNS,
    Curvature,
    Own,
    Shared,
    Sketched,
    is_wide,
    sample_stride,
)
from jaxlr.solvers.quasi_newton.direction import Secant
from jaxlr.solvers.quasi_newton.loop import Reached, minimise, take_lanes
from jaxlr.solvers.quasi_newton.preconditioners import (
    Dense,
    Spectrum,
    common_factors,
    sampled_hessians,
)
from jaxlr.solvers.quasi_newton.state import Goal, State, init
from jaxlr.solvers.solution import Status, is_among, lengthened

_SHARED_STEPS = 60  # a lane that needs more is better off with a Hessian of its own
_SKETCHED_STEPS = 500  # the same for a sketch, whose steps are many but cheap
_SKETCH_FROM = 200  # columns: a Hessian then costs more passes than a well-posed fit needs
_MOST_EIGENVECTORS = 1500  # more take over a second, in a call that Ctrl-C cannot stop
_WORTH_A_PILOT = 2**21  # cells of X: a smaller pass costs less than the rest of a step
_MATRIX_BYTES = 2**26  # for the Hessians of all the lanes that have their own at one time
_LANES = Lanes()


def _size(problem: Problem) -> tuple[int, int]:
    return problem.rows.count, problem.free.shape[-1]


def _rough(problem: Problem, share: float) -> Goal:
    """Sampling alone puts a fit about columns / rows from the optimum of other such rows."""
    rows, size = _size(problem)
    return Goal(min(share * size / rows, 0.03), _SHARED_STEPS, is_rough=True)


def _sketch(problem: Problem) -> Array:
    """The common factors of one lane's rows. Strong ones show in a sample."""
    rows, size = _size(problem)
    if problem.rows.is_sparse:  # such columns seldom meet, and factors would double a step's cost
        return np.zeros((1, 0, size))
    stride = sample_stride(rows, 10 * size)
    return common_factors(problem.sampled(stride), _LANES)


def _pilot_stride(problem: Problem) -> int:
    """For ten rows a column, and three of the rarer class; 1 if that would save little."""
    (rows, size), moments = _size(problem), problem.moments
    rarer = float(min(moments.positives[0], moments.negatives[0]) / problem.total[0])
    stride = sample_stride(rows, int(size * max(10, 3 / max(rarer, 1e-9))))
    return stride if stride >= 3 and problem.rows.samples_freely else 1


def _anchor(batch: Batch, problem: Problem, factors: Array | None) -> Evaluated:
    """A rough fit of one lane, to a sample if that is much quicker; and its plain log loss."""
    stride = _pilot_stride(problem)
    some = problem.sampled(stride)
    # The sample might be separated, so its penalty is worth at least one row.
    least = append(problem.spread[:, :-1] / some.rows.count / 4, 0)
    some, base_rate = some._replace(ridge=np.maximum(some.ridge, least)), problem.base_rate
    curvature: Curvature = Own.of(some, sample_stride(some.rows.count, 10 * some.free.shape[-1]))
    if factors is not None:
        curvature = Sketched.of(some, factors)
    state, first = init(some, base_rate.point, curvature), base_rate if stride == 1 else None
    point, loss, *_ = minimise(some, state, _rough(some, 0.1), batch.progress, first)
    return Evaluated(np.nan_to_num(point), loss - some.penalty(point), None)


def _hessian_rows(problem: Problem, lanes: int) -> int:
    """As many as cost a pass or two of the lanes that it serves."""
    rows, size = _size(problem)
    return max(min(15 * rows * lanes // size, 400 * size), 10 * size)


def _with_own_hessians(batch: Batch, problem: Problem, start: Points | None, goal: Goal) -> Reached:
    """From `start`, or else from the base rate."""
    (rows, size), count = _size(problem), len(problem.sets)
    stride, most = sample_stride(rows, _hessian_rows(problem, 1)), _MATRIX_BYTES // (8 * size**2)
    parts = []
    for lanes in np.array_split(np.arange(count), -(-count // max(most, 1))):
        some = take_lanes(problem, lanes) if count > 1 else problem
        first = some.base_rate if start is None else some.evaluate(some.as_start(start[lanes]))
        parts.append(
            minimise(
                some, init(some, first.point, Own.of(some, stride)), goal, batch.progress, first
            )
        )
    longest = max(part.losses.shape[1] for part in parts)
    parts = [part._replace(losses=lengthened(part.losses, longest)) for part in parts]
    return parts[0] if len(parts) == 1 else map_arrays(lambda *each: np.concatenate(each), *parts)


def _finish(
    batch: Batch, problem: Problem, reached: Reached, unfinished: PerLane, goal: Goal
) -> Reached:
    """Let the `unfinished` lanes go on with Hessians of their own."""
    lanes = np.flatnonzero(unfinished)
    some, taken = take_lanes(problem, lanes), reached.steps[lanes]
    # Far out, where a lane without a penalty may have gone, separation is hard to see.
    afresh = some.unpenalised | ~np.isfinite(reached.loss[lanes])
    start = select(afresh, some.base_rate.point, reached.point[lanes])
    more = _with_own_hessians(
        batch, some, start, goal._replace(max_steps=goal.max_steps - taken.max())
    )
    losses = lengthened(
        reached.losses, max(taken.max() + more.losses.shape[1], reached.losses.shape[1])
    )
    losses[lanes[:, None], taken[:, None] + np.arange(more.losses.shape[1])] = more.losses
    point, loss, steps, status = (part.copy() for part in reached[:4])
    point[lanes], loss[lanes], status[lanes] = more.point, more.loss, more.status
    steps[lanes] += more.steps
    return Reached(point, loss, steps, status, losses, reached.pair)


def _with_rescue(
    batch: Batch,
    problem: Problem,
    state: State,
    first: Evaluated,
    brief: Goal,
    goal: Goal,
    is_misled: Any = False,
) -> tuple[Reached, PerLane]:
    """Step towards `brief`. Lanes that fall short get Hessians of their own, if those fit."""
    if _size(problem)[1] > MOST_HESSIAN_COLUMNS:
        return minimise(problem, state, goal, batch.progress, first), np.zeros_like(
            problem.unpenalised
        )
    brief = brief._replace(max_steps=min(brief.max_steps, goal.max_steps))
    reached = minimise(problem, state, brief, batch.progress, first)
    is_done = is_among(reached.status, Status.CONVERGED, Status.SEPARATED) & np.logical_not(
        is_misled
    )
    unfinished = ~is_done & (reached.steps < goal.max_steps)
    return _finish(
        batch, problem, reached, unfinished, goal
    ) if unfinished.any() else reached, unfinished


def _alone(batch: Batch, goal: Goal) -> tuple[Reached, PerLane]:
    problem = batch.problem()
    rows, size = _size(problem)
    is_cheap = problem.rows.is_sparse and size > _SKETCH_FROM and not problem.unpenalised[0]
    wide = is_cheap or is_wide(rows, size - 1)
    # Only an L2 penalty can prove that a sketch has missed nothing.
    tries_sketch = size > _SKETCH_FROM and bool(batch.candidates.l2[0] > 0)
    factors = _sketch(problem) if wide or tries_sketch else None
    start = None if batch.start is None else batch.start[0]
    if start is None and rows * size >= _WORTH_A_PILOT and _pilot_stride(problem) > 1:
        start = _anchor(batch, problem, factors).point
    if factors is None:
        return _with_own_hessians(batch, problem, start, goal), np.zeros(1, bool)
    first = problem.base_rate if start is None else problem.evaluate(problem.as_start(start))
    state = init(problem, first.point, Sketched.of(problem, factors))
    brief = Goal(goal.tol, _SKETCHED_STEPS if wide else 15 + size // 50, needs_proof=not wide)
    return _with_rescue(batch, problem, state, first, brief, goal)


class _Common(NamedTuple):
    """What all lanes on some rows can share: a Hessian in some form, or else common factors."""

    anchor: Points | None
    log_loss: PerLane
    factors: Array | None
    hessian: Matrices | None
    spectrum: Spectrum | None

    def curvature(self, problem: Problem, here: Evaluated) -> Curvature:
        if self.hessian is None:
            return Sketched.of(problem, self.factors)
        if not problem.is_smooth or self.spectrum is None:
            return Shared(Dense.of(problem, self.hessian))
        # A lane that fits worse than the anchor has more curvature, in about this proportion.
        share = np.nan_to_num((here.loss - problem.penalty(here.point)) / self.log_loss, nan=1)
        return Shared(self.spectrum.factored(problem, share.clip(0.2, 5)))


def _shares_a_hessian(batch: Batch) -> bool:
    """On few rows each lane has a very different one, and under L1 a step with it is dear."""
    rows, columns = batch.rows.count, len(batch.rows.units.gain)
    least_width, rows_per_column = (
        (32, 2) if batch.candidates.l1 is None and batch.rules.lower is None else (64, 100)
    )
    if batch.rows.is_sparse and columns > _SKETCH_FROM and batch.candidates.strength.all():
        return False
    return columns <= least_width or (
        rows >= rows_per_column * columns and columns <= _MOST_EIGENVECTORS
    )


def _common(batch: Batch) -> _Common:
    # Weak penalties have nearly the same Hessian, and are the ones that depend on it most.
    middling = np.argsort(batch.candidates.strength)[[batch.shape[1] // 3]]
    problem = batch.problem_of(np.array([ALL_ROWS]), batch.candidates.take(middling))
    (rows, size), has_hessian = _size(problem), _shares_a_hessian(batch)
    factors = _sketch(problem) if size > _SKETCH_FROM or not has_hessian else None
    if not has_hessian:
        return _Common(None, np.ones(1), factors, None, None)
    # One target's fit says nothing of another's, so their Hessian is that at the base rate.
    anchor, log_loss, _ = (
        _anchor(batch, problem, factors) if batch.wholes is None else problem.base_rate
    )
    stride = sample_stride(rows, _hessian_rows(problem, int(np.prod(batch.shape)) // 5 + 1))
    hessian = sampled_hessians(problem, anchor, stride, None)
    spectrum = Spectrum.of(problem, hessian) if problem.is_smooth else None
    return _Common(anchor if batch.wholes is None else None, log_loss, None, hessian, spectrum)


def _on_all_rows(batch: Batch, common: _Common, wholes: np.ndarray) -> Reached:
    """Each candidate roughly on each of `wholes`, under the penalty per row that a fold has."""
    count, totals = batch.shape[1], batch.moments.total
    growth = totals[wholes].mean() / totals[batch.folds].mean()
    penalties = Candidates(*batch.candidates[:2])
    candidates = map_arrays(lambda penalty: np.tile(penalty * growth, len(wholes)), penalties)
    problem = batch.problem_of(wholes.repeat(count), candidates)

    # Weak penalties end near the anchor, and strong ones near the fit without columns.
    first = problem.base_rate
    pairs: tuple[Secant, ...] = ()
    if common.anchor is not None:
        summed = problem.rows.total(sums.loss_and_gradient, problem.sets[:1], common.anchor)
        anchor = problem.penalised(common.anchor.repeat(count, axis=0), *summed)
        pairs = (Secant.of(anchor.point - first.point, anchor.gradient - first.gradient),)
        first = select(anchor.loss < first.loss, anchor, first)
    state = init(problem, first.point, common.curvature(problem, first), pairs)
    return minimise(problem, state, _rough(problem, 2), batch.progress, first)


def _warm_start(
    batch: Batch, common: _Common, problem: Problem
) -> tuple[Evaluated, tuple[Secant, ...]]:
    """Where each lane starts, and what a like lane has learned on the way there."""
    (folds, count), start = batch.shape, batch.start
    pairs: tuple[Secant, ...] = ()
    if start is None:
        if batch.wholes is not None and (batch.wholes == batch.folds).all():
            return problem.base_rate, pairs
        given = np.full(folds, ALL_ROWS) if batch.wholes is None else batch.wholes
        wholes, places = np.unique(given, return_inverse=True)
        rough = _on_all_rows(batch, common, wholes)
        pairs = (take_lanes(rough.pair, (places[:, None] * count + np.arange(count)).ravel()),)
        start = rough.point.reshape(len(wholes), count, -1)
        start = start[places] if len(wholes) > 1 else start
    given = np.broadcast_to(start, (folds, count, start.shape[-1])).reshape(folds * count, -1)
    points = problem.as_start(np.nan_to_num(given))
    if len(start) == 1 and folds > 1 and (points == given).all():
        summed = batch.rows.total_by_set(sums.loss_and_gradient, batch.folds, points[:count])
        by_lane = (part.reshape(-1, *part.shape[2:]) for part in summed)
        return problem.penalised(points, *by_lane), pairs
    return problem.evaluate(points), pairs


def _together(batch: Batch, goal: Goal) -> tuple[Reached, PerLane]:
    if "common" not in batch.notes:
        batch.notes["common"] = _common(batch)
    common, problem = batch.notes["common"], batch.problem()
    first, pairs = _warm_start(batch, common, problem)
    state = init(problem, first.point, common.curvature(problem, first), pairs)
    if common.hessian is None:
        return _with_rescue(batch, problem, state, first, Goal(goal.tol, _SKETCHED_STEPS), goal)
    # A fold that lacks a column's outliers sees far too much curvature along it, and cannot tell.
    own, whole = problem.moments.variance, batch.moments.variance[ALL_ROWS]
    is_misled = ((own > 0) & (own < whole / 100)).any(axis=-1)
    return _with_rescue(
        batch, problem, state, first, Goal(goal.tol, _SHARED_STEPS), goal, is_misled
    )


def minimise_batch(batch: Batch, goal: Goal) -> tuple[Reached, PerLane]:
    """Where each lane ended, and whether it needed a Hessian of its own after all."""
    if batch.shape == (1, 1) and ("common" not in batch.notes or not batch.candidates.strength[0]):
        return _alone(batch, goal)
    return _together(batch, goal)
