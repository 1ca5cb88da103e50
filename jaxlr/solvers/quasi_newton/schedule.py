"""Which curvature the lanes of a batch try first, and what they fall back on.

Lanes begin with the cheapest that is likely to do: a shared Hessian, or a sketch. One that this
does not finish is *rescued*, and goes on with a Hessian of its own.
"""

import numpy as np

from jaxlr.kernels.arrays import PerLane, Points, map_arrays
from jaxlr.kernels.rows import ALL_ROWS
from jaxlr.solvers.lanes import select
from jaxlr.solvers.problem import Evaluated, Problem
from jaxlr.solvers.protocol import Batch
from jaxlr.solvers.quasi_newton.curvature import (
    MOST_HESSIAN_COLUMNS,
    SKETCH_FROM,
    OwnHessian,
    SketchedHessian,
    hessian_stride,
    is_wide,
)
from jaxlr.solvers.quasi_newton.loop import Results, minimise, take_lanes
from jaxlr.solvers.quasi_newton.preconditioners import Factored
from jaxlr.solvers.quasi_newton.state import Goal, State, init
from jaxlr.solvers.quasi_newton.warm_start import (
    Common,
    CommonFactors,
    common_curvature,
    pilot_fit,
    pilot_stride,
    sketch,
    warm_start,
)
from jaxlr.solvers.solution import Status, is_among, lengthened

_SHARED_STEPS = 60  # a lane that needs more is better off with a Hessian of its own
_SKETCHED_STEPS = 500  # the same for a sketch, whose steps are many but cheap
_WORTH_A_PILOT = 2**21  # cells of X: a smaller pass costs less than the rest of a step
_MATRIX_BYTES = 2**26  # for the Hessians of all the lanes that have their own at one time
_MISLEADING = 100  # times a fold's own variance: so much lies in outliers that the fold lacks


def _with_own_hessians(batch: Batch, problem: Problem, start: Points | None, goal: Goal) -> Results:
    """From `start`, or else from the base rate."""
    count, stride = len(problem.sets), hessian_stride(problem, lanes=1)
    most = max(_MATRIX_BYTES // (8 * problem.size**2), 1)
    parts = []
    for lanes in np.array_split(np.arange(count), -(-count // most)):
        some = take_lanes(problem, lanes) if count > 1 else problem
        first = some.base_rate if start is None else some.evaluate(some.as_start(start[lanes]))
        state = init(some, first.point, OwnHessian.of(some, stride))
        parts.append(minimise(some, state, goal, batch.progress, first))
    if len(parts) == 1:
        return parts[0]
    longest = max(part.losses.shape[1] for part in parts)
    parts = [part._replace(losses=lengthened(part.losses, longest)) for part in parts]
    return map_arrays(lambda *each: np.concatenate(each), *parts)


def _rescue(
    batch: Batch, problem: Problem, results: Results, lanes: np.ndarray, goal: Goal
) -> Results:
    """Let these lanes go on with Hessians of their own."""
    some, taken = take_lanes(problem, lanes), results.steps[lanes]
    # Far out, where a lane without a penalty may have gone, separation is hard to see.
    afresh = some.unpenalised | ~np.isfinite(results.loss[lanes])
    start = select(afresh, some.base_rate.point, results.point[lanes])
    rest = goal._replace(max_steps=goal.max_steps - taken.max())
    more = _with_own_hessians(batch, some, start, rest)

    added = more.losses.shape[1]
    losses = lengthened(results.losses, max(taken.max() + added, results.losses.shape[1]))
    losses[lanes[:, None], taken[:, None] + np.arange(added)] = more.losses
    ends = map_arrays(np.copy, results)
    ends.point[lanes], ends.loss[lanes], ends.status[lanes] = more.point, more.loss, more.status
    ends.steps[lanes] += more.steps
    ends.rescued[lanes] = True
    return ends._replace(losses=losses)


def _with_rescue(
    batch: Batch,
    problem: Problem,
    state: State,
    first: Evaluated,
    brief: Goal,
    goal: Goal,
    is_misled: PerLane | bool = False,
) -> Results:
    """Step towards `brief`. Lanes that fall short get Hessians of their own, if those fit."""
    if problem.size > MOST_HESSIAN_COLUMNS:
        return minimise(problem, state, goal, batch.progress, first)
    brief = brief._replace(max_steps=min(brief.max_steps, goal.max_steps))
    results = minimise(problem, state, brief, batch.progress, first)
    is_unfinished = ~is_among(results.status, Status.CONVERGED, Status.SEPARATED) | is_misled
    preconditioner = state.curvature.preconditioner
    if problem.rows.dtype == np.float32 and isinstance(preconditioner, Factored):
        # A Hessian of its own would be as deep in rounding. Such a lane goes on in float64.
        is_too_fine = (results.status == Status.STALLED) & ~preconditioner.resolved
        is_unfinished &= ~is_too_fine | problem.unpenalised
    lanes = np.flatnonzero(is_unfinished & (results.steps < goal.max_steps))
    return _rescue(batch, problem, results, lanes, goal) if len(lanes) else results


def _alone(batch: Batch, goal: Goal) -> Results:
    problem = batch.problem()
    rows, size = problem.rows.count, problem.size
    has_cheap_passes = problem.rows.is_sparse and size > SKETCH_FROM and not problem.unpenalised[0]
    must_sketch = has_cheap_passes or is_wide(rows, size - 1)
    # Only an L2 penalty can prove that a sketch has missed nothing.
    may_sketch = size > SKETCH_FROM and bool(batch.candidates.l2[0] > 0)
    factors = sketch(problem) if must_sketch or may_sketch else None
    start = None if batch.start is None else batch.start[0]
    if start is None and rows * size >= _WORTH_A_PILOT and pilot_stride(problem) > 1:
        start, _ = pilot_fit(batch, problem, factors)
    if factors is None:
        return _with_own_hessians(batch, problem, start, goal)
    first = problem.base_rate if start is None else problem.evaluate(problem.as_start(start))
    state = init(problem, first.point, SketchedHessian.of(problem, factors))
    brief = Goal(goal.tol, _SKETCHED_STEPS)
    if not must_sketch:  # it gets about as many passes as a Hessian would cost
        brief = Goal(goal.tol, 15 + size // 50, needs_proof=True)
    return _with_rescue(batch, problem, state, first, brief, goal)


def _together(batch: Batch, common: Common, goal: Goal) -> Results:
    problem = batch.problem()
    first, pairs = warm_start(batch, common, problem)
    state = init(problem, first.point, common.curvature(problem, first), pairs)
    if isinstance(common, CommonFactors):
        return _with_rescue(batch, problem, state, first, Goal(goal.tol, _SKETCHED_STEPS), goal)
    # A fold that lacks a column's outliers sees far too much curvature along it, and cannot tell.
    own, whole = problem.moments.variance, batch.moments.variance[ALL_ROWS]
    is_misled = np.any((own > 0) & (own < whole / _MISLEADING), axis=-1)
    brief = Goal(goal.tol, _SHARED_STEPS)
    return _with_rescue(batch, problem, state, first, brief, goal, is_misled)


def minimise_batch(batch: Batch, goal: Goal) -> Results:
    """A sweep's refit and its later chunks reuse the curvature that its first lanes shared."""
    common = batch.cache.get("curvature")
    if batch.shape == (1, 1) and (common is None or not batch.candidates.strength[0]):
        return _alone(batch, goal)
    if not isinstance(common, Common):
        common = batch.cache["curvature"] = common_curvature(batch)
    return _together(batch, common, goal)
