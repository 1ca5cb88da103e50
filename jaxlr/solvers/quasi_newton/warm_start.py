"""Cheap work that brings lanes near their optima, and gives them a Hessian to share.

1. A *pilot* fit to a sample of the rows says where to take the shared Hessian.
2. Each candidate is fitted roughly to all rows, and its lanes on the folds start from there.
"""

from typing import NamedTuple

import numpy as np

from jaxlr.kernels import sums
from jaxlr.kernels.arrays import Array, Matrices, PerLane, Points, append, map_arrays
from jaxlr.kernels.rows import ALL_ROWS
from jaxlr.solvers.lanes import Lanes, select
from jaxlr.solvers.problem import Evaluated, Problem
from jaxlr.solvers.protocol import Batch, Candidates
from jaxlr.solvers.quasi_newton.curvature import (
    ROWS_PER_COLUMN,
    SKETCH_FROM,
    Curvature,
    OwnHessian,
    SharedHessian,
    SketchedHessian,
    hessian_stride,
    sample_stride,
)
from jaxlr.solvers.quasi_newton.direction import Secant
from jaxlr.solvers.quasi_newton.loop import Results, minimise, take_lanes
from jaxlr.solvers.quasi_newton.preconditioners import (
    Dense,
    Spectrum,
    common_factors,
    sampled_hessians,
)
from jaxlr.solvers.quasi_newton.state import Goal, init

_ROUGH_STEPS = 60  # a start need not be reached, so no more is spent on it
_ROUGHEST = 0.03  # as a gap: a rougher start leaves the real fit no nearer than it was
_RARE_ROWS_PER_COLUMN = 3  # of the rarer class: a pilot with fewer would be mostly noise
_LEAST_PILOT_STRIDE = 3  # a denser sample saves too little to repay its own steps
_MOST_EIGENVECTORS = 1500  # more take over a second, in a call that Ctrl-C cannot stop
_CURVATURE_RANGE = 0.2, 5  # how far a lane's loss is trusted to scale the shared Hessian


def _rough_goal(problem: Problem, share: float) -> Goal:
    """A `share` of size / rows, which is how far sampling alone puts a fit from the optimum."""
    gap = min(share * problem.size / problem.rows.count, _ROUGHEST)
    return Goal(gap, _ROUGH_STEPS, is_rough=True)


def sketch(problem: Problem) -> Array:
    """The common factors of one lane's rows. Strong ones show in a sample."""
    if problem.rows.is_sparse:  # such columns seldom meet, and factors would double a step's cost
        return np.zeros((1, 0, problem.size))
    stride = sample_stride(problem.rows.count, ROWS_PER_COLUMN * problem.size)
    return common_factors(problem.sampled(stride), Lanes())


def pilot_stride(problem: Problem) -> int:
    """A pilot fit takes one row in so many."""
    moments = problem.moments
    rarer = float(min(moments.positives[0], moments.negatives[0]) / problem.total[0])
    per_column = max(ROWS_PER_COLUMN, _RARE_ROWS_PER_COLUMN / max(rarer, 1e-9))
    stride = sample_stride(problem.rows.count, int(problem.size * per_column))
    return stride if stride >= _LEAST_PILOT_STRIDE and problem.rows.samples_freely else 1


def pilot_fit(batch: Batch, problem: Problem, factors: Array | None) -> tuple[Points, PerLane]:
    """A rough fit of one lane, to a sample if that is much quicker; and its plain log loss."""
    stride, base_rate = pilot_stride(problem), problem.base_rate
    sample = problem.sampled(stride)
    # The sample might be separated, so its penalty is worth at least one row.
    one_row = append(problem.spread[:, :-1] / sample.rows.count / 4, 0)
    sample = sample._replace(ridge=np.maximum(sample.ridge, one_row))
    curvature: Curvature
    if factors is None:
        curvature = OwnHessian.of(
            sample, sample_stride(sample.rows.count, ROWS_PER_COLUMN * sample.size)
        )
    else:
        curvature = SketchedHessian.of(sample, factors)
    state, first = init(sample, base_rate.point, curvature), base_rate if stride == 1 else None
    end = minimise(sample, state, _rough_goal(sample, 0.1), batch.progress, first)
    return np.nan_to_num(end.point), end.loss - sample.penalty(end.point)


class CommonFactors(NamedTuple):
    """All that lanes can share where a Hessian would cost too much."""

    factors: Array
    pilot: None = None

    def curvature(self, problem: Problem, here: Evaluated) -> Curvature:
        return SketchedHessian.of(problem, self.factors)


class CommonHessian(NamedTuple):
    """One Hessian for all lanes on some rows, and the log loss where it was taken."""

    hessian: Matrices
    spectrum: Spectrum | None
    log_loss: PerLane
    pilot: Points | None  # the point where it was taken, if that is a good start

    def curvature(self, problem: Problem, here: Evaluated) -> Curvature:
        if not problem.is_smooth or self.spectrum is None:
            return SharedHessian(Dense.of(problem, self.hessian))
        # A lane that fits worse than the pilot has more curvature, in about this proportion.
        share = np.nan_to_num((here.loss - problem.penalty(here.point)) / self.log_loss, nan=1)
        return SharedHessian(self.spectrum.factored(problem, share.clip(*_CURVATURE_RANGE)))


Common = CommonFactors | CommonHessian


def _shares_a_hessian(batch: Batch) -> bool:
    """On few rows each lane has a very different one, and under L1 a step with it is dear."""
    rows, columns = batch.rows.count, len(batch.rows.units.gain)
    if batch.rows.is_sparse and columns > SKETCH_FROM and batch.candidates.strength.all():
        return False
    # Up to `cheap` columns it always pays. The numbers are where the two ways took equally long.
    is_smooth = batch.candidates.l1 is None and batch.rules.lower is None
    cheap, rows_per_column = (32, 2) if is_smooth else (64, 100)
    return columns <= cheap or (rows >= rows_per_column * columns and columns <= _MOST_EIGENVECTORS)


def common_curvature(batch: Batch) -> Common:
    # Weak penalties have nearly the same Hessian, and are the ones that depend on it most.
    weak = np.argsort(batch.candidates.strength)[[batch.shape[1] // 3]]
    problem = batch.problem_of(np.array([ALL_ROWS]), batch.candidates.take(weak))
    if not _shares_a_hessian(batch):
        return CommonFactors(sketch(problem))
    if batch.full_sets is None:
        factors = sketch(problem) if problem.size > SKETCH_FROM else None
        point, log_loss = pilot_fit(batch, problem, factors)
    else:  # one target's fit says nothing of another's
        point, log_loss, _ = problem.base_rate
    # In a batch, five lanes' pass costs about as much as a lone lane's.
    stride = hessian_stride(problem, lanes=batch.shape[0] * batch.shape[1] // 5 + 1)
    hessian = sampled_hessians(problem, point, stride, None)
    spectrum = Spectrum.of(problem, hessian) if problem.is_smooth else None
    return CommonHessian(hessian, spectrum, log_loss, point if batch.full_sets is None else None)


def _on_all_rows(batch: Batch, common: Common, full_sets: np.ndarray) -> Results:
    """Each candidate roughly on each of `full_sets`, under the penalty per row that a fold has."""
    count, totals = batch.shape[1], batch.moments.total
    growth = totals[full_sets].mean() / totals[batch.folds].mean()
    penalties = Candidates(batch.candidates.l2, batch.candidates.l1)
    candidates = map_arrays(lambda penalty: np.tile(penalty * growth, len(full_sets)), penalties)
    problem = batch.problem_of(full_sets.repeat(count), candidates)

    # Weak penalties end near the pilot, and strong ones near the fit without columns.
    first = problem.base_rate
    pairs: tuple[Secant, ...] = ()
    if common.pilot is not None:
        summed = problem.rows.total(sums.loss_and_gradient, problem.sets[:1], common.pilot)
        pilot = problem.penalised(common.pilot.repeat(count, axis=0), *summed)
        pairs = (Secant.of(pilot.point - first.point, pilot.gradient - first.gradient),)
        first = select(pilot.loss < first.loss, pilot, first)
    state = init(problem, first.point, common.curvature(problem, first), pairs)
    return minimise(problem, state, _rough_goal(problem, 2), batch.progress, first)


def warm_start(
    batch: Batch, common: Common, problem: Problem
) -> tuple[Evaluated, tuple[Secant, ...]]:
    """Where each lane starts, and what a like lane has learned on the way there."""
    (folds, count), start = batch.shape, batch.start
    pairs: tuple[Secant, ...] = ()
    if start is None:
        if batch.full_sets is not None and (batch.full_sets == batch.folds).all():
            return problem.base_rate, pairs
        given = np.full(folds, ALL_ROWS) if batch.full_sets is None else batch.full_sets
        full_sets, places = np.unique(given, return_inverse=True)
        rough = _on_all_rows(batch, common, full_sets)
        pairs = (take_lanes(rough.pair, (places[:, None] * count + np.arange(count)).ravel()),)
        start = rough.point.reshape(len(full_sets), count, -1)
        start = start[places] if len(full_sets) > 1 else start
    given = np.broadcast_to(start, (folds, count, start.shape[-1])).reshape(folds * count, -1)
    points = problem.as_start(np.nan_to_num(given))
    if len(start) == 1 and folds > 1 and (points == given).all():
        # All folds start at the same points, so they share one pass.
        summed = batch.rows.total_by_set(sums.loss_and_gradient, batch.folds, points[:count])
        by_lane = (part.reshape(-1, *part.shape[2:]) for part in summed)
        return problem.penalised(points, *by_lane), pairs
    return problem.evaluate(points), pairs
