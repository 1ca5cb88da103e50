"""What a solver is given, and what it must offer. A new solver is one class like this."""

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from jaxlr.errors import InputError
from jaxlr.kernels.arrays import Array, PerLane, map_arrays
from jaxlr.kernels.rows import Moments, Rows
from jaxlr.solvers.problem import Problem
from jaxlr.solvers.rules import NO_RULES, ColumnRules
from jaxlr.solvers.solution import Ending, Fits
from jaxlr.system.progress import Progress


class Candidates(NamedTuple):
    """An entry per candidate. A field is None where it plays no part."""

    l2: np.ndarray
    l1: np.ndarray | None = None
    learning_rate: np.ndarray | None = None
    options: tuple[tuple[str, np.ndarray], ...] = ()  # of a descent's optimizer, and its seed

    @classmethod
    def one(cls, l2: float) -> "Candidates":
        return cls(np.array([l2], np.float64))

    @property
    def strength(self) -> np.ndarray:
        return self.l2 if self.l1 is None else self.l2 + self.l1

    @property
    def settings(self) -> dict[str, np.ndarray]:
        """What varies in the solver itself."""
        rate = {} if self.learning_rate is None else {"learning_rate": self.learning_rate}
        return rate | dict(self.options)

    def take(self, chosen: np.ndarray | list[int]) -> "Candidates":
        return map_arrays(lambda values: values[chosen], self)


class Watched(NamedTuple):
    """Validation rows, and each fold's set among them."""

    rows: Rows
    sets: np.ndarray


@dataclass(frozen=True)
class Batch:
    """Every candidate on every fold. Lanes are numbered with the candidate changing fastest."""

    rows: Rows
    moments: Moments  # of the row sets, from `ALL_ROWS` up to the last of `folds`
    folds: np.ndarray  # the row sets to train on
    candidates: Candidates
    standardize: bool
    fit_intercept: bool
    start: np.ndarray | None = None  # (folds or 1, candidates or 1, columns + 1)
    watched: Watched | None = None
    log_every: int | None = None
    sweep_lanes: int = 1  # of all the batches that make up the job
    progress: Progress = field(default_factory=Progress)
    cache: dict[str, object] = field(
        default_factory=dict
    )  # left for later batches on the same rows
    rules: ColumnRules = NO_RULES  # by row set, like `moments`
    full_sets: np.ndarray | None = None  # each fold's set of all rows, if labels differ by set
    precision: np.dtype | None = None  # that the user asked for, if the passes' is finer

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.folds), len(self.candidates.l2)

    def problem_of(self, sets: np.ndarray, candidates: Candidates) -> Problem:
        """One lane for each pair of a row set and a candidate."""
        moments, rules = map_arrays(lambda values: values[sets], (self.moments, self.rules))
        penalties = candidates.l2, candidates.l1
        return Problem.of(
            self.rows, sets, moments, *penalties, self.standardize, self.fit_intercept, rules
        )

    def problem(self) -> Problem:
        fold, candidate = np.indices(self.shape).reshape(2, -1)
        return self.problem_of(self.folds[fold], self.candidates.take(candidate))

    def fits(self, ending: Ending, rescued: PerLane | None = None) -> Fits:
        """From results that have a row for each lane."""
        coef, intercept = self.rows.units.to_params(ending.point.astype(np.float64))
        if self.rules.lower is not None:
            rules = map_arrays(lambda values: values[self.folds.repeat(self.shape[1])], self.rules)
            coef = rules.snapped(coef, ending.point.dtype)

        def by_fold(values: Array) -> np.ndarray:
            return np.asarray(values).reshape(self.shape + values.shape[1:])

        return Fits(
            coef=by_fold(coef),
            intercept=by_fold(intercept),
            loss=by_fold(ending.loss),
            steps=by_fold(ending.steps),
            status=by_fold(ending.status),
            history=map_arrays(by_fold, ending.history),
            rescued=np.zeros(self.shape, bool) if rescued is None else by_fold(rescued),
        )


class Solver(Protocol):
    # Whether it takes steps of a size that the user sets, and so may stop short of the optimum.
    # Only such a solver has a learning rate, counts epochs, and can watch validation rows.
    descends: ClassVar[bool]
    # Whether it is a JAX program, which needs the rows on a device and in their own order.
    is_compiled: ClassVar[bool]

    def run(self, batch: Batch) -> Fits:
        """Fit every lane. A failure is a status, not an exception."""

    def for_refit(self, candidate: Candidates, fits: Fits) -> Self:
        """The solver that fits one candidate to all rows, given its `fits` to the folds."""


def check_solver(solver: Solver, has_validation: bool) -> None:
    parts = "run", "for_refit", "descends", "is_compiled"
    if not all(hasattr(solver, part) for part in parts) or isinstance(solver, type):
        raise InputError(f"solver must be QuasiNewton() or Descent(); got {solver!r}.")
    if has_validation and not solver.descends:
        raise InputError("QuasiNewton goes to the optimum, so validation rows need a Descent.")
