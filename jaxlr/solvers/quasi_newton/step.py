"""One step of `QuasiNewton`, for any number of lanes, on NumPy arrays or inside a JAX program.

A step is given the loss and gradient at each lane's `trial_point`, which cost one pass. It
moves there if that is lower, plans the next move, and decides whether the lane is done.
"""

from jaxlr.kernels.arrays import Array, PerLane, inner, namespace
from jaxlr.solvers.lanes import Lanes, select
from jaxlr.solvers.problem import Evaluated, Problem
from jaxlr.solvers.quasi_newton.curvature import Own
from jaxlr.solvers.quasi_newton.direction import (
    MEMORY,
    Secant,
    movable,
    quasi_newton_step,
    within_box,
)
from jaxlr.solvers.quasi_newton.preconditioners import Dense
from jaxlr.solvers.quasi_newton.state import Goal, Proposal, State
from jaxlr.solvers.quasi_newton.verdict import judge, read_signs
from jaxlr.solvers.solution import Status, first_status

_IDLE_STEPS = 25  # without progress in the loss or the gap, a lane has stalled
_BACKTRACKS = 40  # each at least halves the step, so that nothing of it is left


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


def _plan(problem: Problem, state: State, lanes: Lanes) -> Proposal:
    (point, _, gradient), preconditioner = state.here, state.curvature.preconditioner
    slope = problem.steepest(point, gradient)
    if isinstance(preconditioner, Dense):
        preconditioner = preconditioner.damped(slope, state.here.loss)
    free = movable(problem, preconditioner, point, slope)
    step = quasi_newton_step(problem, preconditioner, state.extra_inverse, state.pairs, slope, free)
    gain = abs(inner(slope, step)) / 2
    if not problem.is_smooth:
        step = within_box(problem, preconditioner, point, slope, free, step, lanes)  # type: ignore[arg-type]
    return Proposal(slope, free, step, gain)


def _learn(problem: Problem, old: State, here: Evaluated, lanes: Lanes) -> State:
    """Bring the curvature and the BFGS pairs up to `here`."""
    curvature = old.curvature.at(problem, here, lanes)
    pair = Secant.of(here.point - old.here.point, here.gradient - old.here.gradient)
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
    gap, signs = read_signs(problem, old, state, plan, moved, clock, goal)
    state = state._replace(gap=gap, last_gap=select(moved, old.gap, old.last_gap))
    verdict = judge(problem, state, plan, signs, clock, goal, lanes)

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
    lost = (here.loss > 0.7) & (clock == 0) & problem.zero_is_plain
    direction = select(lost, -here.point, plan.direction)
    if isinstance(curvature, Own):
        pace = xp.maximum(xp.log(old.gap / gap), 0.01)
        steps_left = xp.where(moved, xp.log(gap / signs.allowed) / pace, 0)
        curvature = curvature.planned(
            problem, clock, steps_left, verdict.wants_exact_hessian, lanes
        )
        curvature = curvature._replace(
            due=(curvature.due | lost) & (status == Status.RUNNING.value)
        )
    last_step = here._replace(
        point=problem.feasible(here.point, plan.direction), loss=here.loss - plan.gain
    )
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
