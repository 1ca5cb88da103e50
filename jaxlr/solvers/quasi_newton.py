"""`QuasiNewton`: preconditioned BFGS steps to the optimum, for one lane or many."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxlr.solvers.guides import Guidance, Guide, Sampled, directions, own_guide
from jaxlr.solvers.lanes import Lanes, select
from jaxlr.solvers.line_search import Trial, line_search
from jaxlr.solvers.loop import Progress, Run, advance, begin, first_status
from jaxlr.solvers.optimality import (
    Audit,
    audit,
    is_near,
    probe_separation,
    remaining_gap,
    round_off,
)
from jaxlr.solvers.problem import Evaluated, Problem
from jaxlr.solvers.settings import check_count, check_number, solver_pytree
from jaxlr.solvers.solution import Status

_IDLE_STEPS = 25  # without progress in the loss or the gap, a lane has stalled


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


def tolerance(solver: QuasiNewton, dtype: Any) -> Any:
    return (2e-7 if dtype == jnp.float32 else 1e-16) if solver.tol is None else solver.tol


class _Memory(NamedTuple):
    gradient: Array
    direction: Array
    guide: Guide
    pairs: Any
    boost: Array
    gap: Array
    least_gap: Array
    idle: Array


class _Verdict(NamedTuple):
    audit: Audit
    audited: Array
    separated: Array
    suspect: Array  # of being on the way to infinity


@dataclass(frozen=True)
class _Lane:
    problem: Problem
    solver: QuasiNewton
    lanes: Lanes
    start: Evaluated
    probes: bool  # for separation

    def _allowed_gap(self, loss: Array) -> Array:
        return jnp.asarray(tolerance(self.solver, loss.dtype), loss.dtype) * loss

    def _judge(
        self,
        old: Progress,
        here: Evaluated,
        guidance: Guidance,
        memory: _Memory,
        last_gap: Array,
        clock: Array,
    ) -> _Verdict:
        """Whether the step in `memory` reaches the optimum, or shows that there is none."""
        problem, lanes, direction, gap = self.problem, self.lanes, memory.direction, memory.gap
        allowed = self._allowed_gap(here.loss)
        near = is_near(gap, last_gap, allowed)
        # Without a penalty the loss also flattens on the way to infinity.
        flat = near | (_is_slow(gap, last_gap) & (gap <= 1e-6 * here.loss))
        suspect = problem.unpenalised & flat
        separated = settled = jnp.bool_(False)
        if self.probes:
            rows = problem.rows.real_count.astype(here.loss.dtype)
            fitted = problem.unpenalised & (here.loss * rows < 0.5)
            separated, settled = lanes.when(
                old.running & ((suspect & guidance.exact) | fitted),
                lambda: probe_separation(problem, here.point, direction),
                (separated, settled),
            )
        claims = old.running & near & (~problem.unpenalised | (settled & guidance.exact))
        # One audit serves all lanes, so those that are ready wait a little for the rest.
        overdue = (clock % 8 == 7) | (clock >= self.solver.max_steps)
        audited = claims & (~lanes.any(old.running & ~claims) | overdue)
        outcome = lanes.when(
            audited,
            lambda: audit(problem, guidance.curvature, here, direction, allowed, guidance.exact),
            Audit(jnp.bool_(False), here.loss, memory.boost, old.validation_loss),
        )
        return _Verdict(outcome, audited, separated, suspect)

    def _plan(
        self, last: Evaluated, here: Evaluated, memory: _Memory, clock: Array
    ) -> tuple[Guidance, _Memory]:
        """Learn from the step that led `here`, and propose the next."""
        problem, method = self.problem, directions(self.problem, memory.guide)
        guide, guidance = memory.guide.at(problem, self.lanes, here)
        pairs, taken = memory.pairs, here.point - last.point
        if guidance.fresh is not None:
            pairs, taken = select(guidance.fresh, (method.blank(taken), 0 * taken), (pairs, taken))
        curvature = guidance.curvature
        pairs = method.remember(pairs, curvature, taken, here.gradient - last.gradient, clock)
        direction = method.propose(problem, curvature, pairs, memory.boost, here, clock, self.lanes)
        gap = remaining_gap(problem, curvature, here, direction, clock)
        return guidance, memory._replace(
            gradient=here.gradient, direction=direction, guide=guide, pairs=pairs, gap=gap
        )

    def step(self, old: Progress, before: _Memory, clock: Array) -> tuple[Progress, _Memory, Array]:
        """Move along the last direction, and plan the next. At clock 0 it only finds the start."""
        problem, clock = self.problem, clock + 1
        last = Evaluated(old.point, old.loss, before.gradient)
        known = Trial(self.start, (clock == 0) & ~jnp.isinf(self.start.loss))
        here, moved = line_search(problem, self.lanes, last, before.direction, old.running, known)
        here = _freely(problem, here)
        guidance, memory = self._plan(last, here, before, clock)
        verdict = self._judge(old, here, guidance, memory, before.gap, clock)

        (point, loss, gradient), gap, converged = here, memory.gap, verdict.audit.stands
        improved = (loss < old.loss - round_off(loss)) | (gap < 0.9 * memory.least_gap)
        idle = jnp.where(improved, 0, memory.idle + 1)
        status = first_status(
            (~jnp.isfinite(loss) | ~jnp.isfinite(gradient).all(), Status.NON_FINITE),
            (verdict.separated | problem.has_one_class, Status.SEPARATED),
            (converged, Status.CONVERGED),
            (~moved | (idle >= _IDLE_STEPS), Status.STALLED),
            (clock >= self.solver.max_steps, Status.STEP_LIMIT),
        )
        running = status == Status.RUNNING.value
        # A start that is worse than zero can be so saturated that its curvature says nothing.
        lost = (clock == 0) & (loss > 0.7)
        if isinstance(memory.guide, Sampled):
            slow, urgent = _is_slow(gap, before.gap), verdict.suspect | verdict.audited
            guide = memory.guide.planned(problem.rows, clock, slow, lost, urgent)
            memory = memory._replace(guide=guide._replace(due=guide.due & running))
        else:
            memory = memory._replace(boost=verdict.audit.boost)

        final = point + memory.direction, verdict.audit.loss
        progress = Progress(
            *select(converged, final, (point, loss)), clock, status, verdict.audit.validation_loss
        )
        memory = memory._replace(
            direction=jnp.where(running, jnp.where(lost, -point, memory.direction), 0),
            least_gap=jnp.where(verdict.audited, gap, jnp.minimum(gap, memory.least_gap)),
            idle=idle,
        )
        return progress, memory, clock


def _is_slow(gap: Array, last_gap: Array) -> Array:
    return gap > 0.05 * last_gap


def _freely(problem: Problem, evaluated: Evaluated) -> Evaluated:
    return evaluated._replace(gradient=jnp.where(problem.free, evaluated.gradient, 0))


def minimise(
    problem: Problem,
    solver: QuasiNewton,
    lanes: Lanes,
    start: Evaluated,
    behind: Evaluated | None = None,
    shared: Guide | None = None,
    probes: bool = False,
) -> Run:
    """Run one lane from `start`, as if it had come there from `behind`.

    Only a lane with its own guide and `probes` can tell whether an optimum exists; any other
    stops at once if it has no penalty. `problem.validation` is the same rows under other
    weights, scored at the optimum.
    """
    start = start._replace(point=jnp.where(problem.free, start.point, 0))
    behind = _freely(problem, behind or start)
    _, infinite, zero = Evaluated.pending(start.point)
    guide = shared or own_guide(problem)
    pairs = directions(problem, guide).blank(zero)
    memory = _Memory(behind.gradient, zero, guide, pairs, zero, infinite, infinite, jnp.int32(0))

    status = first_status((problem.unpenalised & (not probes), Status.STALLED))
    unscored = None if problem.validation is None else infinite
    progress = Progress(behind.point, infinite, jnp.int32(0), status, unscored)
    lane = _Lane(problem, solver, lanes, start, probes)
    return advance(lane.step, begin(progress, memory, solver.max_steps, clock=-1), lanes)
