"""`QuasiNewton`: preconditioned BFGS steps to the optimum, for one lane or many."""

from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlr.kernels.passes import sample_stride, sampled_hessian
from jaxlr.solvers import lbfgs, proximal
from jaxlr.solvers.curvature import Dense, Wide, common_factors, is_wide
from jaxlr.solvers.lanes import Lanes, select
from jaxlr.solvers.loop import Progress, Run, advance, begin, first_status
from jaxlr.solvers.optimality import (
    Audit,
    audit,
    is_near,
    probe_separation,
    remaining_gap,
    round_off,
)
from jaxlr.solvers.problem import Problem
from jaxlr.solvers.settings import check_count, check_number, solver_pytree
from jaxlr.solvers.solution import Status

_IDLE_STEPS = 25  # without progress in the loss or the gap, a lane has stalled
_BACKTRACKS = 40


@solver_pytree(traced=("tol",))
@dataclass(frozen=True)
class QuasiNewton:
    """Go to the optimum.

    `tol` bounds the estimated distance of the objective from its minimum, relative to the
    objective. The default is 2e-7 in float32 and 1e-16 in float64.
    """

    tol: float | None = None
    max_steps: int = 1000

    def __post_init__(self) -> None:
        check_number("tol", self.tol)
        check_count("max_steps", self.max_steps)


class _Refresh(NamedTuple):
    """A lane's own curvature, which it samples anew, from more rows, when progress is slow."""

    curvature: Dense
    stride: Array
    age: Array
    due: Array


class _Memory(NamedTuple):
    gradient: Array
    direction: Array
    pairs: Any
    boost: Array
    gap: Array
    least_gap: Array
    idle: Array
    refresh: _Refresh | None


def directions(problem: Problem) -> ModuleType:
    return lbfgs if problem.l1 is None or is_wide(problem.rows) else proximal


def _line_search(
    problem: Problem, lanes: Lanes, progress: Progress, memory: _Memory
) -> tuple[Array, Array, Array, Array]:
    """Shorten the step until it lowers the objective: (point, loss, gradient, whether it did)."""
    start, loss, direction = progress.point, progress.loss, memory.direction
    unevaluated = jnp.isinf(loss)

    def attempt(carry: Any) -> Any:
        tries, length, *_ = carry
        point = start + length * direction
        new_loss, gradient = problem.evaluate(point)
        change = new_loss - loss
        expected = problem.slope(start, memory.gradient, length * direction)
        # Where round-off hides the change in the loss, the slopes at both ends still show it.
        trapezoid = problem.slope(start, (memory.gradient + gradient) / 2, length * direction)
        hidden = (trapezoid < 0) & (change < 200 * round_off(loss))
        done = (change <= 1e-4 * expected + round_off(loss)) | hidden
        done = done | unevaluated | ~progress.running
        parabola = jnp.nan_to_num(expected / (2 * (expected - change)))
        length = jnp.where(done, length, length * jnp.clip(parabola, 0.1, 0.5))
        return tries + 1, length, point, new_loss, gradient, done

    _, _, *trial, done = lax.while_loop(
        lambda carry: lanes.any(~carry[-1]) & (carry[0] < _BACKTRACKS),
        attempt,
        (jnp.int32(0), jnp.ones_like(loss), start, loss, memory.gradient, jnp.bool_(False)),
    )
    point, loss, gradient = select(done, trial, [start, loss, memory.gradient])
    return point, loss, gradient, done


def _refreshed(problem: Problem, lanes: Lanes, old: _Refresh, point: Array) -> _Refresh:
    def sample() -> Dense:
        stride = -lanes.most(jnp.where(old.due, -old.stride, -(2**30)))
        hessian = sampled_hessian(problem.rows, point, problem.columns, stride)
        return directions(problem).prepare(Dense.of(problem, hessian), lanes)

    curvature = lanes.when(old.due, sample, old.curvature)
    return old._replace(curvature=curvature, age=jnp.where(old.due, 0, old.age + 1))


def _step(
    problem: Problem,
    tol: Array,
    limit: int,
    lanes: Lanes,
    fixed: Dense | None,
    factors: Array | None,
    progress: Progress,
    memory: _Memory,
    clock: Array,
) -> tuple[Progress, _Memory, Array]:
    clock, method, running = clock + 1, directions(problem), progress.running
    point, loss, gradient, moved = _line_search(problem, lanes, progress, memory)
    gradient = jnp.where(problem.free, gradient, 0)

    curvature: Any = fixed
    refresh, pairs, boost = memory.refresh, memory.pairs, memory.boost
    taken, exact = point - progress.point, jnp.bool_(fixed is None)
    if refresh is not None:
        refresh = _refreshed(problem, lanes, refresh, point)
        curvature, exact = refresh.curvature, refresh.due & (refresh.stride == 1)
        pairs, taken = select(refresh.due, (method.blank(point), 0 * taken), (pairs, taken))
    elif factors is not None:
        curvature = Wide.of(problem, factors, loss - problem.penalty(point))
    pairs = method.remember(pairs, curvature, taken, gradient - memory.gradient, clock)
    direction = method.propose(problem, curvature, pairs, boost, point, gradient, clock, lanes)
    gap = remaining_gap(problem, point, gradient, direction)
    near, slow = is_near(gap, memory.gap, tol * loss), gap > 0.05 * memory.gap

    # Without a penalty the loss also flattens on the way to infinity.
    suspect = problem.unpenalised & (near | (slow & (gap <= 1e-6 * loss)))
    separated = settled = jnp.bool_(False)
    if fixed is None:
        fitted = problem.unpenalised & (loss * problem.rows.real_count.astype(loss.dtype) < 0.5)
        separated, settled = lanes.when(
            running & ((suspect & exact) | fitted),
            lambda: probe_separation(problem, point, direction),
            (separated, settled),
        )
    claims = running & near & (~problem.unpenalised | (settled & exact))
    # One audit serves all lanes, so those that are ready wait a little for the rest.
    audited = claims & (~lanes.any(running & ~claims) | (clock % 8 == 7) | (clock >= limit))
    converged, final_loss, boost, validation_loss = lanes.when(
        audited,
        lambda: audit(problem, curvature, point, loss, gradient, direction, tol * loss, exact),
        Audit(jnp.bool_(False), loss, boost, progress.validation_loss),
    )

    improved = (loss < progress.loss - round_off(loss)) | (gap < 0.9 * memory.least_gap)
    idle = jnp.where(improved, 0, memory.idle + 1)
    status = first_status(
        (~jnp.isfinite(loss) | ~jnp.isfinite(gradient).all(), Status.NON_FINITE),
        (separated | problem.has_one_class, Status.SEPARATED),
        (converged, Status.CONVERGED),
        (~moved | (idle >= _IDLE_STEPS), Status.STALLED),
        (clock >= limit, Status.STEP_LIMIT),
    )
    # A start that is worse than zero can be so saturated that its curvature says nothing.
    restart = (clock == 0) & (loss > 0.7)
    if refresh is not None:
        urgent = suspect | audited
        # Late in a run the Hessian has done what it can, and BFGS needs its memory kept.
        wait = min(problem.rows.columns // 40 + 2 * (lanes.count > 1), 5) + clock // 12
        due = (status == Status.RUNNING.value) & (urgent | restart | (slow & (refresh.age >= wait)))
        stride = jnp.where(refresh.due, -(-refresh.stride // 3), refresh.stride)
        refresh = refresh._replace(due=due, stride=jnp.where(urgent, 1, stride))
        boost = memory.boost  # the exact Hessian takes its place

    point, loss = select(converged, (point + direction, final_loss), (point, loss))
    direction = jnp.where(restart, -point, direction)
    direction = jnp.where(status == Status.RUNNING.value, direction, 0)
    least_gap = jnp.where(audited, gap, jnp.minimum(gap, memory.least_gap))
    memory = _Memory(gradient, direction, pairs, boost, gap, least_gap, idle, refresh)
    return Progress(point, loss, clock, status, validation_loss), memory, clock


def tolerance(solver: QuasiNewton, dtype: Any) -> Any:
    return (2e-7 if dtype == jnp.float32 else 1e-16) if solver.tol is None else solver.tol


def start_near(problem: Problem, shared: Dense, anchor: Array, lanes: Lanes) -> Array:
    """A guess at a lane's optimum, from passes that all the penalties of a fold have in common.

    It is a Newton step from `anchor`, bent to match the gradient at the fit without columns,
    near which strong penalties end.
    """
    method, zero, clock = directions(problem), jnp.zeros_like(anchor), jnp.int32(1)
    ends = jnp.stack([jnp.where(problem.free, anchor, 0), problem.without_columns])
    per_fold = replace(problem, rows=replace(problem.rows, lanes=max(lanes.count // 8, 1)))
    start, slopes = ends[0], jnp.where(problem.free, jax.vmap(per_fold.evaluate)(ends)[1], 0)
    pairs = method.remember(
        method.blank(start), shared, start - ends[1], slopes[0] - slopes[1], clock
    )
    step: Array = method.propose(problem, shared, pairs, zero, start, slopes[0], clock, lanes)
    return start + step


def minimise(
    problem: Problem,
    solver: QuasiNewton,
    start: Array,
    lanes: Lanes,
    shared: Dense | None = None,
) -> Run:
    """Run one lane from `start`. With a `shared` curvature it forms no Hessian of its own.

    Such a lane cannot tell whether an optimum exists, so it stops at once if it has no penalty.
    `problem.validation` is the same rows under other weights, scored once the lane converges.
    """
    start = jnp.where(problem.free, start, 0)
    zero, infinite = jnp.zeros_like(start), jnp.asarray(jnp.inf, start.dtype)
    refresh = None
    if shared is None and not is_wide(problem.rows):
        unformed = Dense(zero, jnp.zeros((len(start),) * 2, start.dtype))
        stride = sample_stride(problem.rows, 6 * len(start))
        refresh = _Refresh(unformed, stride, jnp.int32(0), jnp.bool_(True))
    pairs = directions(problem).blank(start)
    memory = _Memory(zero, zero, pairs, zero, infinite, infinite, jnp.int32(0), refresh)

    status = first_status((problem.unpenalised & (shared is not None), Status.STALLED))
    unscored = None if problem.validation is None else infinite
    progress = Progress(start, infinite, jnp.int32(0), status, unscored)
    run = begin(progress, memory, solver.max_steps, clock=-1)
    tol = jnp.asarray(tolerance(solver, start.dtype), start.dtype)
    factors = common_factors(problem) if is_wide(problem.rows) else None
    return advance(
        partial(_step, problem, tol, solver.max_steps, lanes, shared, factors), run, lanes
    )
