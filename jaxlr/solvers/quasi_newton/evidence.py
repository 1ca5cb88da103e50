"""The evidence that a lane is at the optimum, or that there is none."""

from typing import NamedTuple

from jaxlr.kernels import sums
from jaxlr.kernels.arrays import PerLane, Points, inner, namespace
from jaxlr.solvers.lanes import Lanes
from jaxlr.solvers.problem import Problem
from jaxlr.solvers.quasi_newton.preconditioners import Factored, Preconditioner

# Curvature is a sum of terms that are never negative, so a sample can overstate it only this
# many times. The default tolerance is five times finer than the gap that we promise.
SAMPLE_STRIDE = 8
_WORTH_SAMPLING = 2**17  # cells of X: on fewer, the calls of a check cost more than its sums
_LEAST_SAMPLE = 500  # rows: a smaller sample would seldom pass
_SAFE_COST = (
    30  # times the promised gain: ordinary steps stay under this, and outliers go far beyond
)
_SETTLED = (
    2e-3  # a logit's relative move. On the way to infinity, each Newton step moves one by about 1
)
_RESOLVED_MOVE = 16  # eps of a direction's largest entry: a smaller move of a logit is rounding
_NO_CURVATURE = 1e6  # an inverse curvature: that of rows whose logits are past 14 or so


def strides(problem: Problem) -> tuple[int, ...]:
    """A check is tried on a sample of the rows, and only the lanes that fail it need them all."""
    count, width = problem.rows.count, problem.size
    is_large = count * width >= _WORTH_SAMPLING and count >= _LEAST_SAMPLE * SAMPLE_STRIDE
    return (SAMPLE_STRIDE, 1) if is_large else (1,)


def ridge_bound(problem: Problem, slope: Points) -> PerLane:
    """A sure bound on the gap: no valley is flatter than the L2 penalty makes it."""
    xp = namespace(slope)
    centred = (slope - slope[:, -1:] * problem.mean)[:, :-1]
    bound = inner(centred, centred / xp.maximum(problem.ridge[:, :-1], xp.finfo(slope.dtype).tiny))
    return bound / 2


def is_safe_step(problem: Problem, step: Points, loss: PerLane, gain: PerLane) -> PerLane:
    """Whether a step is safe to take unseen, since no outlier can turn it into a large move.

    A row's curvature is under half of the mean loss, on average, so this compares the step's
    cost if the outliers' rows had that curvature too with the `gain` that it promises.
    """
    return inner(step * step, problem.spread) * loss / 4 <= _SAFE_COST * gain


def audit(
    problem: Problem,
    point: Points,
    slope: Points,
    slack: PerLane,
    noise: Points,
    asked: PerLane,
    lanes: Lanes,
) -> tuple[PerLane, Points]:
    """Whether no single coefficient could gain more than `slack`; and the Hessian's diagonal.

    A claim of convergence rests on a rough Hessian. A column that nearly separates its rows can
    have far less curvature than that says, and so much further to go.
    """
    xp = namespace(point)
    passed, diagonal = xp.zeros_like(asked), xp.full_like(point, xp.inf)
    for stride in strides(problem):
        pending = asked & ~passed

        def check(stride: int = stride, pending: PerLane = pending) -> tuple[PerLane, Points]:
            some = problem.sampled(stride)
            (summed,) = some.rows.total(sums.hessian_diagonal, some.sets, point, where=pending)
            diagonal = summed / some.total[:, None] + problem.ridge
            return xp.all(slope**2 <= 2 * slack[:, None] * diagonal + noise, axis=-1), diagonal

        passed, diagonal = lanes.when(pending, check, (passed, diagonal))
    return passed, diagonal


def optimum_exists(
    problem: Problem, point: Points, gradient: Points, asked: PerLane, lanes: Lanes
) -> PerLane:
    """A proof for unpenalised lanes that needs no Hessian of their own, and holds at any point.

    Let g be the sum of the rows' gradients, and G the sum of their outer products over any of
    the rows. Along a direction v that separates the classes all rows pull the same way, so
    (g . v)^2 >= v G v. There is therefore no such direction if g G^-1 g < 1.
    """
    xp, free = (
        namespace(point),
        problem.free if problem.unrestrained is None else problem.unrestrained,
    )
    gradient = xp.where(free, problem.steepest(point, gradient), 0)
    summed = gradient * problem.total[:, None]
    proven = xp.zeros_like(asked)
    for stride in strides(problem):
        pending = asked & ~proven

        def check(stride: int = stride, pending: PerLane = pending) -> PerLane:
            rows = problem.rows.sample(stride)
            (gram,) = rows.total(sums.gradient_gram, problem.sets, point, where=pending)
            inverse = Factored.of(problem, gram / problem.total[:, None, None], free, lanes)
            # The floor under the diagonal must not stand in for rows that have stopped pulling.
            own = gram.diagonal(axis1=-2, axis2=-1) / problem.total[:, None]
            is_real = ((2 * own > inverse.diagonal) | ~free).all(axis=-1)
            score = inner(gradient, inverse.solve(summed, free))
            return inverse.resolved & is_real & (score < 0.5)  # not 1, to allow for rounding

        proven = lanes.when(pending, check, proven)
    return proven


class Separation(NamedTuple):
    separated: PerLane  # so that there is no optimum
    settled: PerLane  # whether the direction hardly moves any logit


def probe(problem: Problem, point: Points, direction: Points, asked: PerLane) -> Separation:
    """One pass, for lanes without a penalty.

    There is no optimum if the point classifies every row rightly, or if the direction helps some
    rows and hurts none: either can then be followed for ever.
    """
    xp = namespace(point)
    point, direction = problem.receding(point), problem.receding(direction)
    wrongest, benefit, harm, movement = problem.rows.total(
        sums.margin_extremes, problem.sets, point, direction, where=asked
    )
    # An outlier alone can gain a lot from a step that is too small for other rows to feel.
    ordinary, rounding = xp.abs(direction).max(axis=-1), float(xp.finfo(problem.rows.dtype).eps)
    is_harmless = harm <= rounding**0.5 * xp.minimum(benefit, ordinary)
    # Along repeated columns a direction cancels, and leaves only its rounding.
    is_helpful = benefit > _RESOLVED_MOVE * rounding * ordinary
    return Separation((wrongest < 0) | (is_harmless & is_helpful), movement < _SETTLED)


def flat_part(
    problem: Problem, preconditioner: Preconditioner, point: Points, free: Points
) -> tuple[Points, PerLane]:
    """The part of a point along which the loss has no curvature left, and whether there is one.

    Rows that are fitted far beyond doubt pull at nothing, so a Newton step cannot show that they
    are separated. One round of inverse iteration finds the direction that they alone feel.
    """
    xp = namespace(point)
    weighted = xp.where(free, problem.moments.mean_square * point, 0)
    flat = preconditioner.solve(weighted, free)
    is_flat = inner(flat, weighted) > _NO_CURVATURE * inner(point, weighted)
    return flat / xp.abs(flat).max(axis=-1, keepdims=True), is_flat
