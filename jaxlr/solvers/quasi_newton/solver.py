"""The settings of `QuasiNewton`, and its side of the solver protocol."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from jaxlr.errors import check_count, check_number
from jaxlr.kernels.arrays import Points
from jaxlr.solvers.problem import Problem
from jaxlr.solvers.protocol import Batch, Candidates
from jaxlr.solvers.pytrees import register_pytree
from jaxlr.solvers.quasi_newton.schedule import minimise_batch
from jaxlr.solvers.quasi_newton.screening import is_worth_screening, minimise_screened
from jaxlr.solvers.quasi_newton.state import Goal
from jaxlr.solvers.solution import Ending, Fits, History

if TYPE_CHECKING:
    from jaxlr.solvers.traced_lanes import TracedLanes


@dataclass(frozen=True)
class QuasiNewton:
    """Go to the optimum, by L-BFGS steps on top of a rough Hessian.

    Args:
        tol: Bounds the estimated distance of the objective from its minimum, relative to the
            objective. The default is 2e-7 in float32 and 1e-16 in float64.
        max_steps: The most passes over all rows, after the first.

    >>> import jaxlr
    >>> solver = jaxlr.QuasiNewton(tol=1e-9)
    >>> jaxlr.fit([[1], [2], [3], [4]], [0, 1, 0, 1], solver=solver).converged
    True
    """

    tol: float | None = None
    max_steps: int = 1000

    descends: ClassVar[bool] = False
    is_compiled: ClassVar[bool] = False
    traced: ClassVar[tuple[str, ...]] = ("tol",)

    def __post_init__(self) -> None:
        check_number("tol", self.tol)
        check_count("max_steps", self.max_steps)
        if "jax" in sys.modules:  # the caller may pass it through `jit`
            register_pytree(QuasiNewton)

    def tolerance(self, dtype: np.dtype) -> float:
        """By default about the precision of the loss itself."""
        return (2e-7 if dtype == np.float32 else 1e-16) if self.tol is None else self.tol

    def run(self, batch: Batch) -> Fits:
        goal = Goal(float(self.tolerance(batch.precision or batch.rows.dtype)), self.max_steps)
        minimise = minimise_screened if is_worth_screening(batch) else minimise_batch
        end = minimise(batch, goal)
        history = History(end.losses.astype(batch.rows.dtype), None, np.ones_like(end.steps))
        return batch.fits(Ending(end.point, end.loss, end.steps, end.status, history), end.rescued)

    def for_refit(self, candidate: Candidates, fits: Fits) -> Self:
        return self

    def trace(
        self, problem: Problem, start: Points | None, watched: object, lanes: "TracedLanes"
    ) -> Ending:
        """One lane inside a JAX program."""
        from jaxlr.solvers.quasi_newton.traced import minimise

        return minimise(
            problem, start, Goal(self.tolerance(problem.rows.dtype), self.max_steps), lanes
        )
