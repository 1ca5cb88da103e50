"""One step of `QuasiNewton`, for any number of lanes, on NumPy arrays or inside a JAX program.

A step is given the loss and gradient at each lane's `trial_point`, which cost one pass. It
moves there if that is lower, plans the next move, and decides whether the lane is done.
"""

from jaxlr.kernels.arrays import Array, PerLane, inner, namespace
from jaxlr.solvers.lanes import Lanes, select
from jaxlr.solvers.problem import Evaluated, Problem
from jaxlr.solvers.quasi_newton.convergence import (
    GapEstimate,
    Verdict,
    check_convergence,
    estimate_gap,
)
from jaxlr.solvers.quasi_newton.curvature import OwnHessian
from jaxlr.solvers.quasi_newton.direction import (
    Secant,
    memory,
    movable,
    quasi_newton_step,
    within_box,
)
from jaxlr.solvers.quasi_newton.preconditioners import Dense, LowRank
from jaxlr.solvers.quasi_newton.state import Goal, Proposal, State
from jaxlr.solvers.solution import Status, first_status

_IDLE_STEPS = 25  # without progress in the loss or the gap, a lane has stalled
_BACKTRACKS = 40  # each at least halves the step, so that nothing of it is left
_SUFFICIENT_DECREASE = 1e-4  # of the expected one: Armijo's rule, with its usual constant
_SHORTENING = 0.1, 0.5  # the usual safeguards on a step that is found by a parabola
_WORSE_THAN_ZERO = 0.7  # a little over log(2), the loss at zero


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
    is_lower = (change <= _SUFFICIENT_DECREASE * expected + round_off) | (
        (trapezoid < 0) & (change < 200 * round_off)
    )
    parabola, (least, most) = expected / (2 * (expected - change)), _SHORTENING
    return is_lower | (old.loss == xp.inf), xp.fmin(xp.fmax(parabola, least), most)


def _plan(problem: Problem, state: State, lanes: Lanes) -> Proposal:
    (point, _, gradient), preconditioner = state.here, state.curvature.preconditioner
    slope = problem.steepest(point, gradient)
    if isinstance(preconditioner, Dense):
        preconditioner = preconditioner.damped(slope, state.here.loss)
    free = movable(problem, preconditioner, point, slope)
    step = quasi_newton_step(problem, preconditioner, state.extra_inverse, state.pairs, slope, free)
    gain = namespace(step).abs(inner(slope, step)) / 2
    if not problem.is_smooth:
        assert isinstance(preconditioner, Dense | LowRank)
        step = within_box(problem, preconditioner, point, slope, free, step, lanes)
    return Proposal(slope, free, step, gain)


def _learn(problem: Problem, old: State, here: Evaluated, lanes: Lanes) -> State:
    """Bring the curvature and the BFGS pairs up to `here`."""
    curvature = old.curvature.at(problem, here, lanes)
    pair = Secant.of(here.point - old.here.point, here.gradient - old.here.gradient)
    pairs = (pair, *old.pairs)[: memory(problem, curvature.preconditioner)]
    if isinstance(curvature, OwnHessian):  # a new Hessian outdates them
        kept = (~curvature.due).astype(here.loss.dtype)
        pairs = tuple(each._replace(inverse=each.inverse * kept) for each in pairs)
    return old._replace(here=here, curvature=curvature, pairs=pairs)


def _count_progress(
    problem: Problem, old: State, state: State, estimate: GapEstimate, moved: PerLane
) -> State:
    """Bring up to date the counters by which a stalled lane is known."""
    xp, loss, gap = namespace(moved), state.here.loss, estimate.gap
    # The gap is only an estimate, so it has to fall by a tenth to count.
    improved = (loss < old.here.loss - _round_off(problem, loss)) | (gap < 0.9 * old.least_gap)
    return state._replace(
        gap=gap,
        last_gap=select(moved, old.gap, old.last_gap),
        least_gap=xp.where(estimate.near, gap, xp.fmin(gap, old.least_gap)),
        idle=xp.where(improved, 0, old.idle + moved.astype("int32")),
        backtracks=xp.where(moved, 0, old.backtracks + 1),
    )


def _status(problem: Problem, state: State, verdict: Verdict, is_last: Array | bool) -> PerLane:
    xp, here = namespace(state.gap), state.here
    has_stalled = (state.idle >= _IDLE_STEPS) | (state.backtracks >= _BACKTRACKS)
    return first_status(
        (~xp.isfinite(here.loss + here.gradient.sum(axis=-1)), Status.NON_FINITE),
        (verdict.separated | problem.has_one_class, Status.SEPARATED),
        (verdict.converged, Status.CONVERGED),
        (verdict.gives_up | has_stalled, Status.STALLED),
        (xp.asarray(is_last), Status.STEP_LIMIT),
    )


def _steps_left(old: State, estimate: GapEstimate, moved: PerLane) -> PerLane:
    """If each shrinks the gap as the last one did, and by a hundredth at least."""
    xp = namespace(moved)
    pace = xp.maximum(xp.log(old.gap / estimate.gap), 0.01)
    return xp.where(moved, xp.log(estimate.gap / estimate.allowed) / pace, 0)


def step(
    problem: Problem, old: State, trial: Evaluated, iteration: Array | int, goal: Goal, lanes: Lanes
) -> State:
    """`iteration` counts the steps before this one."""
    # Move to the trial point if it is lower, and plan the next step.
    trial = trial._replace(gradient=namespace(trial.loss).where(problem.free, trial.gradient, 0))
    is_lower, shortening = _line_search(problem, old, trial)
    moved = is_lower & old.running
    state = _learn(problem, old, select(moved, trial, old.here), lanes)
    here, plan = state.here, _plan(problem, state, lanes)

    # Decide which lanes are done.
    estimate = estimate_gap(problem, old, state, plan, moved, iteration, goal)
    state = _count_progress(problem, old, state, estimate, moved)
    verdict = check_convergence(problem, state, plan, estimate, iteration, goal, lanes)
    status = _status(problem, state, verdict, iteration >= goal.max_steps)

    # A start that is worse than zero can be so saturated that its curvature says nothing.
    restarts = (here.loss > _WORSE_THAN_ZERO) & ((iteration == 0) & problem.zero_is_plain)
    direction = select(restarts, -here.point, plan.direction)

    curvature = state.curvature
    if isinstance(curvature, OwnHessian):
        steps_left, urgent = _steps_left(old, estimate, moved), verdict.wants_exact_hessian
        curvature = curvature.planned(problem, iteration, steps_left, urgent, lanes)
        is_due = (curvature.due | restarts) & (status == Status.RUNNING.value)
        curvature = curvature._replace(due=is_due)

    # A lane that has converged takes its last step without a pass to confirm it.
    arrived = here._replace(
        point=problem.feasible(here.point, plan.direction), loss=here.loss - plan.gain
    )
    return state._replace(
        here=select(verdict.converged & estimate.is_safe, arrived, here),
        direction=select(moved, direction, shortening[:, None] * old.direction),
        curvature=curvature,
        extra_inverse=verdict.extra_inverse,
        status=status,
    )
