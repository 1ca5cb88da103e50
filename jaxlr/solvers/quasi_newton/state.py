"""What `QuasiNewton` aims for, and what it carries from one step to the next."""

from typing import NamedTuple

from jaxlr.kernels.arrays import PerLane, Points, namespace
from jaxlr.solvers.problem import Evaluated, Problem
from jaxlr.solvers.quasi_newton.curvature import Curvature
from jaxlr.solvers.quasi_newton.direction import Secant
from jaxlr.solvers.solution import Status


class Goal(NamedTuple):
    tol: float  # of the gap, which is the objective's distance from its minimum, as a share of it
    max_steps: int
    is_rough: bool = False  # a warm start, which needs no evidence
    needs_proof: bool = False  # that the gap is small: an estimate will not do


class State(NamedTuple):
    here: Evaluated  # the best point so far
    direction: Points  # the step from there to the next trial point
    curvature: Curvature
    pairs: tuple[Secant, ...]  # for L-BFGS, newest first
    extra_inverse: Points  # added to the inverse Hessian, where an audit found it too small
    gap: PerLane  # as estimated here
    last_gap: PerLane  # as estimated one move ago
    least_gap: PerLane
    idle: PerLane  # moves since the loss or the gap last fell
    backtracks: PerLane  # trial points refused in a row
    status: PerLane

    def trial_point(self, problem: Problem) -> Points:
        return problem.feasible(self.here.point, self.direction)

    @property
    def running(self) -> PerLane:
        return self.status == Status.RUNNING.value


def init(
    problem: Problem, start: Points, curvature: Curvature, pairs: tuple[Secant, ...] = ()
) -> State:
    """The state before the first pass. `pairs` are what a like problem has learned."""
    xp = namespace(start)
    zeros, counts = xp.zeros_like(start), xp.zeros(len(start), "int32")
    unknown = xp.full_like(problem.total, xp.inf)
    here = Evaluated(problem.as_start(start), unknown, zeros)
    return State(
        here=here,
        direction=zeros,
        curvature=curvature,
        pairs=pairs,
        extra_inverse=zeros,
        gap=unknown,
        last_gap=unknown,
        least_gap=unknown,
        idle=counts,
        backtracks=counts,
        status=counts + Status.RUNNING.value,
    )


class Proposal(NamedTuple):
    """The next step, as planned at the current point."""

    slope: Points  # zero at the optimum
    free: Points  # whether each entry may move
    direction: Points
    gain: PerLane  # what the quadratic model says is left to gain
