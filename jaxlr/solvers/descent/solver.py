"""`Descent`: the settings of gradient descent, and the schedule of updates that they imply."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxlr.errors import InputError
from jaxlr.kernels.rows import ALL_ROWS
from jaxlr.kernels.traced_rows import TracedRows
from jaxlr.solvers.descent.batches import descend
from jaxlr.solvers.descent.lane import Lane
from jaxlr.solvers.problem import Problem
from jaxlr.solvers.protocol import Batch, Candidates
from jaxlr.solvers.settings import check_count, check_number, register_pytree
from jaxlr.solvers.solution import Ending, Fits
from jaxlr.solvers.traced_lanes import TracedLanes

MOST_UPDATES = 2**30
MOST_RECORDS = 2**20
_SWEEP_RECORDS = 2**26  # of all lanes together
_UPDATES_UNDER_TOLERANCES = 1_000_000


class Timetable(NamedTuple):
    """A run's shape, in updates."""

    rows: int
    batch: int
    per_epoch: int
    limit: int
    record_every: int


@dataclass(frozen=True)
class Descent:
    """Gradient descent: full batch, or mini-batch and stochastic by `batch_size`.

    A run ends at the first of `epochs`, `steps`, `loss_tol`, `grad_tol` and `patience`. With none
    of the first four it takes 3,000 epochs, or 50 with a `batch_size`; tolerances alone allow a
    million updates. `optimizer` is an optax factory such as `optax.adam`, called with the rate.
    """

    learning_rate: Any = 0.1
    epochs: int | None = None
    steps: int | None = None
    batch_size: int | None = None
    loss_tol: float | None = None
    grad_tol: float | None = None
    judge: Literal["full", "batch"] = "full"
    patience: int | None = None
    optimizer: Callable[[Any], optax.GradientTransformation] = optax.sgd
    record_every: int | None = None
    seed: int = 0

    descends: ClassVar[bool] = True
    is_compiled: ClassVar[bool] = True
    traced: ClassVar[tuple[str, ...]] = ("learning_rate", "loss_tol", "grad_tol", "seed")

    def __post_init__(self) -> None:
        for name in ("epochs", "steps", "batch_size", "patience", "record_every"):
            check_count(name, getattr(self, name))
        check_number("loss_tol", self.loss_tol)
        check_number("grad_tol", self.grad_tol)
        if not callable(self.learning_rate):
            rate = self.learning_rate
            check_number("learning_rate", 0 if rate is None else rate)
        if not callable(self.optimizer):
            raise InputError(
                "optimizer must be a function of the learning rate: pass optax.adam, "
                "not optax.adam(0.1), and give the rate as learning_rate."
            )
        if self.judge not in ("full", "batch"):
            raise InputError(f'judge must be "full" or "batch"; got {self.judge!r}.')
        if self.judge == "batch" and (self.batch_size is None or self.grad_tol is None):
            raise InputError(
                'judge="batch" tests the current batch\'s gradient, so it has no effect '
                "without both batch_size and grad_tol."
            )
        if isinstance(self.seed, Integral):
            if not 0 <= self.seed < 2**31:
                raise InputError(f"seed must be from 0 to {2**31 - 1}; got {self.seed}.")
            if self.batch_size is None and self.seed != 0:
                raise InputError("seed orders the batches, so it has no effect without batch_size.")

    def timetable(self, rows: int, most_records: int = MOST_RECORDS) -> Timetable:
        """The history is thinned to `most_records` entries, unless `record_every` forbids it."""
        batch = min(self.batch_size or rows, rows)
        per_epoch = -(-rows // batch)
        limits = [count for count in (self.steps, (self.epochs or 0) * per_epoch) if count]
        if limits:
            limit = min(limits)
        elif self.loss_tol is not None or self.grad_tol is not None:
            limit = _UPDATES_UNDER_TOLERANCES
        else:
            limit = (3000 if self.batch_size is None else 50) * per_epoch
        if limit > MOST_UPDATES:
            raise InputError(
                f"This run would make {limit:,} updates, and the limit is {MOST_UPDATES:,}. "
                "Use fewer epochs or a larger batch_size."
            )
        sparsest = -(-limit // most_records)
        if self.record_every is not None and self.record_every < sparsest:
            raise InputError(
                f"A record every {self.record_every:,} of {limit:,} updates is more than the "
                f"history holds. Set record_every to {sparsest:,} or more."
            )
        every = self.record_every or -(-sparsest // per_epoch) * per_epoch
        return Timetable(rows, batch, per_epoch, limit, every)

    def run(self, batch: Batch) -> Fits:
        records = min(_SWEEP_RECORDS // batch.sweep_lanes, MOST_RECORDS)
        return descend(batch, self, self.timetable(batch.rows.count, records))

    def for_refit(self, candidate: Candidates, fits: Fits) -> Self:
        """With `patience`, no rows are left to watch, so it stops where the folds did."""
        solver = self
        if candidate.learning_rate is not None:
            solver = replace(solver, learning_rate=candidate.learning_rate.item())
        if self.patience is not None:
            steps = np.nanargmin(fits.history.validation_loss, axis=-1) * fits.history.every
            solver = replace(solver, patience=None, steps=max(int(np.median(steps)), 1))
        return solver

    def trace(
        self, problem: Problem, start: Array | None, watched: TracedRows | None, lanes: TracedLanes
    ) -> Ending:
        """One lane inside a JAX program."""
        timetable = self.timetable(problem.rows.count)
        validation = None if watched is None else (watched, ALL_ROWS)
        lane = Lane(problem, validation, False, self, timetable, lanes)
        return lane.ending(
            lane.advance(lane.begin(jnp.zeros_like(problem.ridge) if start is None else start))
        )


register_pytree(Descent)
