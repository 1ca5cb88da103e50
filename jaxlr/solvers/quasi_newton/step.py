"""One step of `QuasiNewton`, for any number of lanes, on NumPy arrays or inside a JAX program.

A step is given the loss and gradient at each lane's `trial_point`, which cost one pass. It
moves there if that is lower, plans the next move, and decides whether the lane is done.
"""

from typing import Any, NamedTuple

from jaxlr.kernels.arrays import Array, PerLane, Points, inner, namespace
from jaxlr.solvers.lanes import Lanes, select
from jaxlr.solvers.problem import Evaluated, Problem, least_subgradient
from jaxlr.solvers.quasi_newton import evidence
from jaxlr.solvers.quasi_newton.curvature import Curvature, Own, Shared, Sketched
from jaxlr.solvers.quasi_newton.direction import (
    MEMORY,
    Pair,
    movable,
    quasi_newton_step,
    within_orthant,
)
from jaxlr.solvers.solution import Status, first_status

_IDLE_STEPS = 25  # without progress in the loss or the gap, a lane has stalled
_BACKTRACKS = 40  # each at least halves the step, so that nothing of it is left
_SLOW = 0.05  # of the last gap: a good Hessian leaves less than this after a step


class Goal(NamedTuple):
    tol: Any  # of the gap, which is the objective's distance from its minimum, as a share of it
    max_steps: int
    is_rough: bool = False  # a warm start, which needs no evidence
    needs_proof: bool = False  # that the gap is small: an estimate will not do


class State(NamedTuple):
    here: Evaluated
    direction: Points
    curvature: Curvature
    pairs: tuple[Pair, ...]
    extra_inverse: Points  # added to the inverse Hessian, where an audit found it too small
    gap: PerLane
    least_gap: PerLane
    idle: PerLane
    backtracks: PerLane
    status: PerLane

    @property
    def trial_point(self) -> Points:
        return self.here.point + self.direction

    @property
    def running(self) -> PerLane:
        return self.status == Status.RUNNING.value


def init(
    problem: Problem, start: Points, curvature: Curvature, pairs: tuple[Pair, ...] = ()
) -> State:
    """The state before the first pass. `pairs` are what a like problem has learned."""
    xp = namespace(start)
    zeros, counts = xp.zeros_like(start), xp.zeros(len(start), "int32")
    unknown = xp.full_like(problem.total, xp.inf)
    here = Evaluated(xp.where(problem.free, start, 0), unknown, zeros)
    return State(here, zeros, curvature, pairs, zeros, unknown, unknown, counts, counts, counts)


def _round_off(problem: Problem, loss: PerLane) -> PerLane:
    """How much two computed losses may differ and still be equal."""
    return (4 * float(namespace(loss).finfo(problem.rows.dtype).eps) + 1e-13) * loss


def _line_search(problem: Problem, state: State, trial: Evaluated) -> tuple[PerLane, PerLane]:
    """Whether the trial point is lower; and if not, by what to multiply the step."""
    xp, old, step = namespace(trial.loss), state.here, state.direction
    change, expected = trial.loss - old.loss, problem.slope(old.point, old.gradient, step)
    round_off = _round_off(problem, old.loss)
    # Where round-off hides the change in the loss, the slopes at both ends still show it.
    trapezoid = expected + inner(trial.gradient - old.gradient, step) / 2
    is_lower = (change <= 1e-4 * expected + round_off) | (
        (trapezoid < 0) & (change < 200 * round_off)
    )
    parabola = expected / (2 * (expected - change))
    return is_lower | (old.loss == xp.inf), xp.fmin(xp.fmax(parabola, 0.1), 0.5)


class _Plan(NamedTuple):
    slope: Points  # zero at the optimum
    free: Points
    direction: Points
    gain: PerLane  # what the quadratic model says is left to gain


def _plan(problem: Problem, state: State, lanes: Lanes) -> _Plan:
    (point, _, gradient), preconditioner = state.here, state.curvature.preconditioner
    slope = least_subgradient(point, gradient, problem.lasso)
    free = movable(problem, preconditioner, point, slope)
    step = quasi_newton_step(problem, preconditioner, state.extra_inverse, state.pairs, slope, free)
    gain = abs(inner(slope, step)) / 2
    if problem.lasso is not None:
        step = within_orthant(problem, preconditioner, point, slope, free, step, lanes)  # type: ignore[arg-type]
    return _Plan(slope, free, step, gain)


def _gap(curvature: Curvature, plan: _Plan, bound: PerLane, clock: Array, goal: Goal) -> PerLane:
    """The plan's gain, allowing for the flat valleys that a rough Hessian overlooks.

    Steps grow as the root of the condition number, so their count shows how flat those may be.
    """
    xp, is_sketched = namespace(bound), isinstance(curvature, Sketched)
    if goal.is_rough or goal.needs_proof:
        return plan.gain if goal.is_rough else xp.maximum(plan.gain, bound)
    doubt = (50 if is_sketched else 1) + xp.asarray(clock, bound.dtype) ** 2 / 30
    if isinstance(curvature, Own):
        doubt = xp.where(curvature.is_exact, 1, doubt)
    return xp.maximum(plan.gain, xp.fmin(bound, doubt * plan.gain))


def _is_near(
    gap: PerLane, last_gap: PerLane, allowed: PerLane, tame: PerLane, clock: Array
) -> PerLane:
    """Where steps shrink the gap fast, the next is counted on, though less so late in a run."""
    xp = namespace(gap)
    next_gap = gap * (gap / last_gap) * (2 + xp.asarray(clock, gap.dtype) ** 2 / 4)
    arrives = (last_gap < xp.inf) & (gap <= 25 * allowed) & (next_gap <= allowed)
    return (gap <= allowed) | (arrives & tame)


class _Existence(NamedTuple):
    """What is known of the optimum of a lane without a penalty."""

    shown: PerLane
    disproved: PerLane
    in_doubt: PerLane


def _existence(
    problem: Problem, state: State, plan: _Plan, near: PerLane, is_slow: PerLane, lanes: Lanes
) -> _Existence:
    (point, loss, gradient), curvature, no = state.here, state.curvature, near & False
    near = near & problem.unpenalised
    fits_all = problem.unpenalised & (loss * problem.rows.count < 0.5)
    if isinstance(curvature, Shared):
        shown = evidence.optimum_exists(problem, point, gradient, near, lanes)
        return _Existence(shown, no, (near & ~shown) | fits_all)
    # The loss also flattens on the way to infinity.
    is_flat = near | (problem.unpenalised & is_slow & (state.gap <= 1e-6 * loss))
    is_best = curvature.is_exact if isinstance(curvature, Own) else ~no  # that can be had
    asked = state.running & ((is_flat & is_best) | fits_all)
    separated, settled = lanes.when(
        asked, lambda: evidence.probe_separation(problem, point, plan.direction, asked), (no, no)
    )
    return _Existence(settled & is_best, separated, is_flat)


class _Verdict(NamedTuple):
    converged: PerLane
    separated: PerLane
    gives_up: PerLane  # since this precision, or this preconditioner, cannot show the optimum
    wants_exact_hessian: PerLane
    extra_inverse: Points


def _judge(
    problem: Problem, state: State, plan: _Plan, signs: "_Signs", clock: Array, lanes: Lanes
) -> _Verdict:
    """Check the claims of the lanes that are near."""
    xp, curvature, no = namespace(plan.gain), state.curvature, signs.near & False
    preconditioner, is_own = curvature.preconditioner, isinstance(curvature, Own)
    exact = curvature.is_exact if isinstance(curvature, Own) else no
    eps = float(xp.finfo(problem.rows.dtype).eps)
    optimum = lanes.when(
        problem.unpenalised,
        lambda: _existence(problem, state, plan, signs.near, signs.is_slow, lanes),
        _Existence(~no, no, no),
    )
    claims, is_overdue = (
        signs.near & ~signs.proven,
        state.running & (clock % _IDLE_STEPS == _IDLE_STEPS - 1),
    )
    resolved = lanes.when(
        claims | is_overdue, lambda: preconditioner.is_resolved(problem, plan.free, lanes), ~no
    )
    # Even so, an L2 penalty soon proves a lane right if its steps are quick.
    is_hopeful = (problem.ridge > 0).any(axis=-1) & ~signs.is_slow & ~is_overdue
    gives_up = ~resolved & ~is_hopeful & (exact | is_overdue | (not is_own))
    if is_own and problem.rows.dtype == "float64":  # nothing is finer, and columns may repeat
        resolved, gives_up = resolved | exact, no

    asked = claims & resolved & optimum.shown
    stands, extra_inverse = no, state.extra_inverse

    def audit() -> tuple[PerLane, Points]:
        # Outliers make the gradient noisy, but only an exact Hessian can say if they count here.
        noise = ((4 * eps) ** 2 * exact.astype(plan.gain.dtype))[:, None] * preconditioner.diagonal
        slack = signs.allowed + 1.5 * plan.gain
        stands, diagonal = evidence.audit(
            problem, state.here.point, plan.slope, slack, noise, asked, lanes
        )
        collapsed = problem.free & (diagonal > 0) & (4 * diagonal < preconditioner.diagonal)
        return stands, xp.where(collapsed & (not is_own), 1 / diagonal, 0)

    stands, extra_inverse = lanes.when(asked, audit, (stands, extra_inverse))
    return _Verdict(
        signs.proven | stands,
        optimum.disproved,
        gives_up | (optimum.in_doubt & isinstance(curvature, Shared)),
        optimum.in_doubt | (claims & (resolved | ~exact)),
        extra_inverse,
    )


class _Signs(NamedTuple):
    """What the gap says of a lane."""

    allowed: PerLane
    near: PerLane
    proven: PerLane  # to be near, by the L2 penalty alone
    is_slow: PerLane
    tame: PerLane  # whether the next step may be taken unseen


def _signs(
    problem: Problem,
    old: State,
    state: State,
    plan: _Plan,
    moved: PerLane,
    clock: Array,
    goal: Goal,
) -> tuple[PerLane, _Signs]:
    """The gap, and what it says."""
    xp, loss = namespace(moved), state.here.loss
    bound = plan.gain if goal.is_rough else evidence.ridge_bound(problem, plan.slope)
    gap = select(moved, _gap(state.curvature, plan, bound, clock, goal), old.gap)
    allowed, tame = goal.tol * loss, evidence.is_tame(problem, plan.direction, loss, plan.gain)
    may_arrive = tame
    if isinstance(state.curvature, Shared) and not goal.is_rough:
        # The proof that an optimum exists has to see past the pull of any one row in a sample.
        fine = 0.1 / (problem.rows.count * evidence.strides(problem)[0])
        allowed = xp.where(problem.unpenalised, xp.minimum(allowed, fine), allowed)
        may_arrive = tame & ~problem.unpenalised
    near = moved & _is_near(gap, old.gap, allowed, may_arrive, clock)
    proven = near & (bound <= xp.maximum(allowed, gap)) & ~problem.unpenalised
    return gap, _Signs(allowed, near, proven, moved & (gap > _SLOW * old.gap), tame)


def _learn(problem: Problem, old: State, here: Evaluated, lanes: Lanes) -> State:
    """Bring the curvature and the BFGS pairs up to `here`."""
    curvature = old.curvature.at(problem, here, lanes)
    pair = Pair.of(here.point - old.here.point, here.gradient - old.here.gradient)
    pairs = (pair, *old.pairs)[:MEMORY]
    if isinstance(curvature, Own):  # a new Hessian outdates them
        kept = (~curvature.due).astype(here.loss.dtype)
        pairs = tuple(each._replace(inverse=each.inverse * kept) for each in pairs)
    return old._replace(here=here, curvature=curvature, pairs=pairs)


def step(
    problem: Problem, old: State, trial: Evaluated, clock: Array, goal: Goal, lanes: Lanes
) -> State:
    """`clock` counts the steps before this one."""
    xp = namespace(trial.loss)
    trial = trial._replace(gradient=xp.where(problem.free, trial.gradient, 0))
    is_lower, shortening = _line_search(problem, old, trial)
    moved = is_lower & old.running
    state = _learn(problem, old, select(moved, trial, old.here), lanes)
    here, curvature = state.here, state.curvature

    plan = _plan(problem, state, lanes)
    gap, signs = _signs(problem, old, state, plan, moved, clock, goal)
    state, no = state._replace(gap=gap), moved & False
    verdict = _Verdict(signs.near, no, no, no, state.extra_inverse)
    if not goal.is_rough:
        verdict = _judge(problem, state, plan, signs, clock, lanes)

    improved = (here.loss < old.here.loss - _round_off(problem, here.loss)) | (
        gap < 0.9 * old.least_gap
    )
    idle = xp.where(improved, 0, old.idle + moved.astype("int32"))
    backtracks = xp.where(moved, 0, old.backtracks + 1)
    status = first_status(
        (~xp.isfinite(here.loss + here.gradient.sum(axis=-1)), Status.NON_FINITE),
        (verdict.separated | problem.has_one_class, Status.SEPARATED),
        (verdict.converged, Status.CONVERGED),
        (verdict.gives_up | (idle >= _IDLE_STEPS) | (backtracks >= _BACKTRACKS), Status.STALLED),
        (clock >= goal.max_steps, Status.STEP_LIMIT),
    )

    # A start that is worse than zero can be so saturated that its curvature says nothing.
    lost = (here.loss > 0.7) & (clock == 0)
    direction = select(lost, -here.point, plan.direction)
    if isinstance(curvature, Own):
        pace = xp.maximum(xp.log(old.gap / gap), 0.01)
        steps_left = xp.where(moved, xp.log(gap / signs.allowed) / pace, 0)
        curvature = curvature.planned(problem, clock, steps_left, verdict.wants_exact_hessian)
        curvature = curvature._replace(
            due=(curvature.due | lost) & (status == Status.RUNNING.value)
        )
    last_step = here._replace(point=here.point + plan.direction, loss=here.loss - plan.gain)
    return state._replace(
        here=select(verdict.converged & signs.tame, last_step, here),
        direction=select(moved, direction, shortening[:, None] * old.direction),
        curvature=curvature,
        extra_inverse=verdict.extra_inverse,
        least_gap=xp.where(signs.near, gap, xp.fmin(gap, old.least_gap)),
        idle=idle,
        backtracks=backtracks,
        status=status,
    )
