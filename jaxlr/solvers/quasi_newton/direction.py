"""The next step: limited-memory BFGS on top of a preconditioner, within bounds and L1's orthant."""

from typing import NamedTuple

from jaxlr.kernels.arrays import PerLane, Points, inner, namespace
from jaxlr.solvers.lanes import Lanes, select
from jaxlr.solvers.problem import Problem
from jaxlr.solvers.quasi_newton.preconditioners import Dense, LowRank, Preconditioner

_MEMORY = 8  # pairs. Few lanes take more steps, and each pair costs eight vector operations
_SHORT_MEMORY = 3  # which took as few steps on sparse text, and on wide data under L1
_MOST_CORRECTIONS = 12  # each solves a system; few steps need more than three


class Secant(NamedTuple):
    """A step, and the change in the gradient that it made."""

    step: Points
    change: Points
    inverse: PerLane  # 1 / (step . change), or zero if the pair is to be ignored

    @classmethod
    def of(cls, step: Points, change: Points) -> "Secant":
        xp, curvature = namespace(step), inner(step, change)
        is_usable = curvature > xp.finfo(curvature.dtype).tiny ** 0.75
        return cls(step, change, is_usable.astype(step.dtype) / xp.where(is_usable, curvature, 1))

    def among(self, mask: Points) -> "Secant":
        """For the entries that may move. A pair that was to be ignored still is."""
        masked = Secant.of(self.step * mask, self.change * mask)
        return masked._replace(inverse=masked.inverse * (self.inverse > 0))


def memory(problem: Problem, preconditioner: Preconditioner) -> int:
    """How many pairs to keep: fewer where they would cost as much as a pass."""
    has_dear_pairs = problem.rows.is_sparse or not problem.is_smooth
    return _SHORT_MEMORY if has_dear_pairs and isinstance(preconditioner, LowRank) else _MEMORY


def movable(
    problem: Problem, preconditioner: Preconditioner, point: Points, slope: Points
) -> Points:
    """Which entries the next step may move. Under L1, a zero stays unless its slope is steep."""
    free = problem.free
    if problem.bounds is not None:
        free = free & (slope != 0) | (
            (point > problem.bounds.lower) & (point < problem.bounds.upper)
        )
    if problem.lasso is None:
        return free
    pull = (
        namespace(slope).abs(slope)
        * preconditioner.diagonal**-0.5
        * (point == 0).astype(slope.dtype)
    )
    # Without a full Hessian, most of those that left zero together would be sent back.
    least = pull.max(axis=-1, keepdims=True) / 2 if isinstance(preconditioner, LowRank) else 0
    return free & ((point != 0) | (pull > least) | (problem.lasso == 0))


def quasi_newton_step(
    problem: Problem,
    preconditioner: Preconditioner,
    extra_inverse: Points,
    pairs: tuple[Secant, ...],
    slope: Points,
    free: Points,
) -> Points:
    """The two-loop recursion. `pairs` come newest first; `extra_inverse` is a diagonal."""
    xp, mask = namespace(slope), free.astype(slope.dtype)
    if not problem.is_smooth:
        pairs = tuple(pair.among(mask) for pair in pairs)
    vector, shares = slope * mask, []
    for pair in pairs:
        shares.append(pair.inverse * inner(pair.step, vector))
        vector = vector - shares[-1][:, None] * pair.change

    # The preconditioner is scaled so that it would have got the last step's length right.
    both = xp.stack([vector, pairs[0].change * mask])
    vector, solved = preconditioner.solve(both, free) + extra_inverse * both
    overshoot = pairs[0].inverse * inner(pairs[0].change, solved)
    vector = vector / xp.where(overshoot > 0, overshoot, 1)[:, None]

    for pair, share in zip(reversed(pairs), reversed(shares), strict=True):
        vector = vector + (share - pair.inverse * inner(pair.change, vector))[:, None] * pair.step
    return -vector * mask


class _Search(NamedTuple):
    reached: Points  # a step that stays in the box
    target: Points  # the best step, now that some coefficients have stopped
    free: Points
    rounds_left: PerLane


def _room(problem: Problem, point: Points, slope: Points) -> tuple[Points, Points]:
    """How far down and up each entry may step. Under L1 it leaves zero only downhill."""
    xp = namespace(point)
    lower, upper = (-xp.inf, xp.inf) if problem.bounds is None else problem.bounds
    if problem.lasso is not None:
        side = xp.sign(point - slope * (point == 0).astype(point.dtype)) * xp.sign(problem.lasso)
        lower = xp.where(side > 0, xp.maximum(lower, 0), lower)
        upper = xp.where(side < 0, xp.minimum(upper, 0), upper)
    return lower - point, upper - point


def within_box(
    problem: Problem,
    preconditioner: Dense | LowRank,
    point: Points,
    slope: Points,
    free: Points,
    step: Points,
    lanes: Lanes,
) -> Points:
    """A coefficient stops at its bound, and under L1 at zero.

    The columns move together, so each time some stop, the others are solved for again.
    """
    xp, dtype, is_dense = namespace(point), point.dtype, isinstance(preconditioner, Dense)
    down, up = _room(problem, point, slope)

    def clipped(step: Points) -> Points:
        return xp.minimum(xp.maximum(step, down), up)

    def overrun(step: Points) -> Points:
        return step - clipped(step)

    def crosses(search: _Search) -> PerLane:
        return (overrun(search.target) != 0).any(axis=-1) & (search.rounds_left > 0)

    def is_huge(step: Points) -> PerLane:
        """As along nearly repeated columns. Only the first crossing of such a step is real."""
        return inner(overrun(step) ** 2, preconditioner.diagonal) > 2 * xp.abs(inner(slope, step))

    def first_crossing(search: _Search) -> tuple[Points, Points]:
        """Which entries stop first on the way to the target, and the step up to there."""
        ahead, edge = search.target - search.reached, clipped(search.target)
        crossing = edge != search.target
        shares = xp.where(
            crossing, abs(edge - search.reached) / xp.where(crossing, abs(ahead), 1), 1
        )
        least = shares.min(axis=-1, keepdims=True)
        first = crossing & (shares <= least)
        return first, xp.where(first, edge, search.reached + least * ahead)

    def correct(search: _Search) -> _Search:
        cut, reached = overrun(search.target), search.reached
        if is_dense:
            first, reached = first_crossing(search)
            cut = select(is_huge(search.target), xp.where(first, cut, 0), cut)
        free = search.free & (cut == 0)
        made_up = preconditioner.solve(preconditioner.coupling(cut) * free.astype(dtype), free)
        target = xp.where(cut != 0, clipped(search.target), search.target + made_up)
        return _Search(reached, target, free, search.rounds_left - 1)

    rounds = xp.full(len(step), _MOST_CORRECTIONS if is_dense else 1)
    search = lanes.repeat(crosses, correct, _Search(0 * step, step, free, rounds))
    stopped = clipped(search.target)
    if is_dense:
        stopped = select(
            is_huge(search.target) | (inner(slope, stopped) >= 0),
            first_crossing(search)[1],
            stopped,
        )
    # Stopping some coefficients can turn a step uphill. Its downhill entries alone never are.
    return select(inner(slope, stopped) >= 0, xp.where(slope * stopped > 0, 0, stopped), stopped)
