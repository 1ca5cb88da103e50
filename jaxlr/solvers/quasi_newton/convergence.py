"""When a lane is done: an estimate of its gap, and then the evidence for that."""

from typing import NamedTuple

from jaxlr.kernels.arrays import Array, PerLane, Points, namespace
from jaxlr.solvers.lanes import Lanes, select
from jaxlr.solvers.problem import Problem
from jaxlr.solvers.quasi_newton import evidence
from jaxlr.solvers.quasi_newton.curvature import (
    Curvature,
    OwnHessian,
    SharedHessian,
    SketchedHessian,
)
from jaxlr.solvers.quasi_newton.evidence import Separation
from jaxlr.solvers.quasi_newton.state import Goal, Proposal, State

_SLOW = 0.05  # of the last gap: a good Hessian leaves less than this after a step
_TINY = 1000  # cells of X: one more pass costs nothing, and examples are read to many digits
_CHECK_EVERY = 25  # steps: whether a lane that is still far off can arrive at all
_FLAT = 1e-6  # as a gap: slow progress this close to the end may be a drift to infinity
_COLLAPSED = 4  # times: a curvature so far under the preconditioner's is corrected

# These allow for the error in an estimate of the gap. With them, no lane of the random problems in
# tests/hard_problems.py claims convergence falsely.
_SKETCH_DOUBT = 50  # times the gain that a sketch promises
_STEPS_SQUARED_PER_DOUBT = 30
_FURTHEST_TRUSTED = 25  # times the allowed gap: from further out, a last step is not counted on


def _gap(
    curvature: Curvature, plan: Proposal, bound: PerLane, iteration: Array | int, goal: Goal
) -> PerLane:
    """The plan's gain, allowing for the flat valleys that a rough Hessian overlooks.

    Steps grow as the root of the condition number, so their count shows how flat those may be.
    """
    xp, is_sketched = namespace(bound), isinstance(curvature, SketchedHessian)
    if goal.is_rough or goal.needs_proof:
        return plan.gain if goal.is_rough else xp.maximum(plan.gain, bound)
    doubt = _SKETCH_DOUBT if is_sketched else 1
    doubt += xp.asarray(iteration, bound.dtype) ** 2 / _STEPS_SQUARED_PER_DOUBT
    if isinstance(curvature, OwnHessian):
        doubt = xp.where(curvature.is_exact, 1, doubt)
    return xp.maximum(plan.gain, xp.fmin(bound, doubt * plan.gain))


def _is_near(
    gap: PerLane, old: State, allowed: PerLane, is_safe: PerLane, iteration: Array | int
) -> PerLane:
    """Where steps shrink the gap fast, the next is counted on, though less so late in a run."""
    xp = namespace(gap)
    # One good step may be luck, so the one before it counts too.
    pace = xp.maximum(gap / old.gap, xp.sqrt(gap / old.last_gap))
    next_gap = gap * pace * (2 + xp.asarray(iteration, gap.dtype) ** 2 / 4)
    arrives = (old.gap < xp.inf) & (gap <= _FURTHEST_TRUSTED * allowed) & (next_gap <= allowed)
    return (gap <= allowed) | (arrives & is_safe)


class GapEstimate(NamedTuple):
    """How far a lane seems to be from its optimum, before any further pass checks that."""

    gap: PerLane
    allowed: PerLane
    near: PerLane  # within what is allowed, or sure to be after the next step
    proven: PerLane  # to be near, by the L2 penalty alone
    is_slow: PerLane
    is_safe: PerLane  # whether the next step may be taken unseen


def estimate_gap(
    problem: Problem,
    old: State,
    state: State,
    plan: Proposal,
    moved: PerLane,
    iteration: Array | int,
    goal: Goal,
) -> GapEstimate:
    xp, loss = namespace(moved), state.here.loss
    bound = plan.gain if goal.is_rough else evidence.ridge_bound(problem, plan.slope)
    gap = select(moved, _gap(state.curvature, plan, bound, iteration, goal), old.gap)
    allowed, is_safe = (
        goal.tol * loss,
        evidence.is_safe_step(problem, plan.direction, loss, plan.gain),
    )
    may_arrive = is_safe & (problem.rows.count * problem.size > _TINY)
    if isinstance(state.curvature, SharedHessian) and not goal.is_rough:
        # The proof that an optimum exists has to see past the pull of any one row in a sample.
        fine = 0.1 / (problem.rows.count * evidence.strides(problem)[0])
        allowed = xp.where(problem.unpenalised, xp.minimum(allowed, fine), allowed)
        may_arrive = may_arrive & ~problem.unpenalised
    near = moved & _is_near(gap, old, allowed, may_arrive, iteration)
    proven = near & (bound <= xp.maximum(allowed, gap)) & ~problem.unpenalised
    return GapEstimate(gap, allowed, near, proven, moved & (gap > _SLOW * old.gap), is_safe)


class _Existence(NamedTuple):
    """What is known of the optimum of a lane without a penalty."""

    shown: PerLane
    disproved: PerLane
    in_doubt: PerLane


def _probe(
    problem: Problem, state: State, plan: Proposal, asked: PerLane, lanes: Lanes
) -> Separation:
    """Look for separation along the Newton step, and then along any direction without curvature."""
    point = state.here.point
    found = evidence.probe(problem, point, plan.direction, asked)
    flat, has_flat = evidence.flat_part(problem, state.curvature.preconditioner, point, plan.free)
    again = asked & has_flat & ~found.separated
    separated = lanes.when(
        again, lambda: evidence.probe(problem, point, flat, again).separated, found.separated
    )
    return found._replace(separated=separated)


def _existence(
    problem: Problem, state: State, plan: Proposal, near: PerLane, is_slow: PerLane, lanes: Lanes
) -> _Existence:
    (point, loss, gradient), curvature, no = state.here, state.curvature, near & False
    near = near & problem.unpenalised
    # A row on the wrong side costs log(2), so under this sum there may be none.
    fits_all = problem.unpenalised & (loss * problem.rows.count < 0.5)
    if isinstance(curvature, SharedHessian):
        shown = evidence.optimum_exists(problem, point, gradient, near, lanes)
        return _Existence(shown, no, (near & ~shown) | fits_all)
    # The loss also flattens on the way to infinity.
    is_slow = is_slow | (state.backtracks > 0)
    is_flat = near | (problem.unpenalised & is_slow & (state.gap <= _FLAT * loss))
    is_best = curvature.is_exact if isinstance(curvature, OwnHessian) else ~no  # that can be had
    asked = state.running & ((is_flat & is_best) | fits_all)
    found = lanes.when(
        asked, lambda: _probe(problem, state, plan, asked, lanes), Separation(no, no)
    )
    return _Existence(found.settled & is_best, found.separated, is_flat)


class Verdict(NamedTuple):
    converged: PerLane
    separated: PerLane
    gives_up: PerLane  # since this precision, or this preconditioner, cannot show the optimum
    wants_exact_hessian: PerLane
    extra_inverse: Points


def _check_claims(
    problem: Problem,
    state: State,
    plan: Proposal,
    estimate: GapEstimate,
    is_overdue: PerLane,
    lanes: Lanes,
) -> Verdict:
    """A lane that seems near needs an optimum, a Hessian clear of rounding, and a clean audit."""
    xp, curvature, no = namespace(plan.gain), state.curvature, estimate.near & False
    preconditioner, is_own = curvature.preconditioner, isinstance(curvature, OwnHessian)
    exact = curvature.is_exact if isinstance(curvature, OwnHessian) else no
    eps = float(xp.finfo(problem.rows.dtype).eps)
    optimum = lanes.when(
        problem.unpenalised,
        lambda: _existence(problem, state, plan, estimate.near, estimate.is_slow, lanes),
        _Existence(~no, no, no),
    )
    claims = estimate.near & ~estimate.proven
    resolved = lanes.when(
        claims | is_overdue, lambda: preconditioner.is_resolved(problem, plan.free, lanes), ~no
    )
    # Even so, an L2 penalty soon proves a lane right if its steps are quick.
    is_hopeful = (problem.ridge > 0).any(axis=-1) & ~estimate.is_slow & ~is_overdue
    gives_up = ~resolved & ~is_hopeful & (exact | is_overdue | (not is_own))
    if is_own and problem.rows.dtype == "float64":  # nothing is finer, and columns may repeat
        resolved, gives_up = resolved | exact, no

    asked = claims & resolved & optimum.shown
    passed, extra_inverse = no, state.extra_inverse

    def audit() -> tuple[PerLane, Points]:
        # Outliers make the gradient noisy, but only an exact Hessian can say if they count here.
        noise = ((4 * eps) ** 2 * exact.astype(plan.gain.dtype))[:, None] * preconditioner.diagonal
        slack = estimate.allowed + 1.5 * plan.gain
        passed, diagonal = evidence.audit(
            problem, state.here.point, plan.slope, slack, noise, asked, lanes
        )
        collapsed = (
            problem.free & (diagonal > 0) & (_COLLAPSED * diagonal < preconditioner.diagonal)
        )
        return passed, xp.where(collapsed & (not is_own), 1 / diagonal, 0)

    passed, extra_inverse = lanes.when(asked, audit, (passed, extra_inverse))
    return Verdict(
        converged=estimate.proven | passed,
        separated=optimum.disproved,
        gives_up=gives_up | (optimum.in_doubt & isinstance(curvature, SharedHessian)),
        wants_exact_hessian=optimum.in_doubt | (claims & (resolved | ~exact)),
        extra_inverse=extra_inverse,
    )


def check_convergence(
    problem: Problem,
    state: State,
    plan: Proposal,
    estimate: GapEstimate,
    iteration: Array | int,
    goal: Goal,
    lanes: Lanes,
) -> Verdict:
    """Most steps of most lanes leave nothing to check."""
    no = estimate.near & False
    unchecked = Verdict(
        estimate.near if goal.is_rough else estimate.proven, no, no, no, state.extra_inverse
    )
    if goal.is_rough:
        return unchecked
    is_overdue = state.running & (iteration % _CHECK_EVERY == _CHECK_EVERY - 1)
    return lanes.when(
        (estimate.near & ~estimate.proven) | is_overdue | problem.unpenalised,
        lambda: _check_claims(problem, state, plan, estimate, is_overdue, lanes),
        unchecked,
    )
