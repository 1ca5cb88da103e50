"""Where a lane gets its preconditioner: it shares one, sketches one, or samples its own."""

from typing import NamedTuple

from jaxlr.kernels.arrays import Array, PerLane, namespace
from jaxlr.solvers.lanes import Lanes
from jaxlr.solvers.problem import Evaluated, Problem
from jaxlr.solvers.quasi_newton.preconditioners import (
    Dense,
    Factored,
    LowRank,
    common_factors,
    sampled_hessians,
)

MOST_HESSIAN_COLUMNS = 4096  # one such matrix takes 130 MB, and half a second to factor
_LEAST_SAMPLE = 2000  # rows: fewer would cost little less, and give a much rougher Hessian
ROWS_PER_COLUMN = 10  # the fewest from which a sampled Hessian is within a factor of two or so
_PLENTY_PER_COLUMN = 400  # rows, which give one within a tenth
SKETCH_FROM = 200  # columns: a Hessian then costs more passes than a well-posed fit needs
_NEVER_WIDE = 512  # columns: so small a Hessian is quick to factor, however few the rows
_REFINEMENT = (
    3  # each new Hessian takes so many times the rows, so that all cost little more than the last
)
_OLDEST = 10  # steps: however dear a new Hessian is, it is considered after so many


def is_wide(rows: int, columns: int) -> bool:
    """Whether an n x n matrix would cost more than it saves."""
    return columns > MOST_HESSIAN_COLUMNS or columns > max(_NEVER_WIDE, rows // 2)


def sample_stride(rows: int, wanted: int) -> int:
    return max(rows // max(wanted, _LEAST_SAMPLE), 1)


def hessian_stride(problem: Problem, lanes: int) -> int:
    """For a sample whose Hessian costs a pass or two of the `lanes` that it serves."""
    rows, size = problem.rows.count, problem.size
    affordable = 15 * rows * lanes // size
    wanted = max(min(affordable, _PLENTY_PER_COLUMN * size), ROWS_PER_COLUMN * size)
    return sample_stride(rows, wanted)


class SharedHessian(NamedTuple):
    """A Hessian that serves many lanes, and never changes."""

    preconditioner: Factored | Dense

    def at(self, problem: Problem, here: Evaluated, lanes: Lanes) -> "SharedHessian":
        return self


class SketchedHessian(NamedTuple):
    """No Hessian, but the columns' common factors, scaled to each lane's loss at each step."""

    preconditioner: LowRank

    @classmethod
    def of(cls, problem: Problem, factors: Array) -> "SketchedHessian":
        return cls(LowRank.of(problem, factors, 0 * problem.total + 1))

    def at(self, problem: Problem, here: Evaluated, lanes: Lanes) -> "SketchedHessian":
        log_loss = namespace(here.loss).abs(here.loss - problem.penalty(here.point))
        return self._replace(preconditioner=self.preconditioner.at(log_loss))


class OwnHessian(NamedTuple):
    """Each lane's own Hessian, which it samples anew, from more rows, when progress is slow."""

    preconditioner: Factored | Dense
    stride: PerLane  # the next one takes a row in so many
    age: PerLane  # in steps
    due: PerLane  # whether the next step begins with a new one

    @classmethod
    def of(cls, problem: Problem, stride: int) -> "OwnHessian":
        xp, vectors, flags = namespace(problem.ridge), problem.ridge * 0, problem.unpenalised | True
        matrices = xp.zeros(vectors.shape + vectors.shape[-1:], vectors.dtype)
        unformed: Factored | Dense = Dense(vectors, matrices)
        if problem.is_smooth:
            unformed = Factored(vectors, matrices, vectors, flags)
        counts = xp.zeros(len(flags), "int32")
        return cls(unformed, counts + stride, counts, flags)

    @property
    def is_exact(self) -> PerLane:
        """Whether it is the Hessian of all rows at the current point."""
        return self.due & (self.stride == 1)

    def at(self, problem: Problem, here: Evaluated, lanes: Lanes) -> "OwnHessian":
        xp = namespace(self.age)

        def sample() -> Factored | Dense:
            stride: Array | int = 1
            if sample_stride(problem.rows.count, 0) > 1:
                stride = lanes.least(xp.where(self.due, self.stride, problem.rows.count))
            hessians = sampled_hessians(problem, here.point, stride, self.due)
            if problem.is_smooth:
                return Factored.of(problem, hessians, problem.free, lanes)
            return Dense.of(problem, hessians)

        renewed = lanes.when(self.due, sample, self.preconditioner)
        return self._replace(preconditioner=renewed, age=xp.where(self.due, 0, self.age + 1))

    def planned(
        self,
        problem: Problem,
        iteration: Array | int,
        steps_left: PerLane,
        urgent: PerLane,
        lanes: Lanes,
    ) -> "OwnHessian":
        """Sample again if that costs less than the steps it saves. `urgent` takes every row."""
        xp, rows, size = namespace(self.age), problem.rows.count, problem.size
        stride = xp.where(self.due, -(-self.stride // _REFINEMENT), self.stride)
        # In steps. A Hessian reads each cell some three times, and its products do forty
        # operations while a pass reads one.
        work = rows / stride.astype(steps_left.dtype) * size * (3 + size / 40) + size**3 / 20
        cost = work / (rows * size + lanes.step_overhead)
        # Late in a run the Hessian has done what it can, and BFGS needs its memory kept.
        is_old = self.age >= xp.minimum(cost, _OLDEST).astype("int32") + iteration // 12
        # A new Hessian still leaves a few steps, and `steps_left` is only a guess.
        due = urgent | (is_old & (steps_left > 4 + 2 * cost))
        return self._replace(due=due, stride=xp.where(urgent, 1, stride))


Curvature = SharedHessian | SketchedHessian | OwnHessian


def lone_curvature(problem: Problem, lanes: Lanes) -> Curvature:
    """For one lane that has nothing to share."""
    rows, size = problem.rows.count, problem.size
    if is_wide(rows, size - 1):
        return SketchedHessian.of(problem, common_factors(problem, lanes))
    return OwnHessian.of(problem, sample_stride(rows, ROWS_PER_COLUMN * size))
