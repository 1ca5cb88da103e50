"""`Descent`: the settings of gradient descent, and its side of the solver protocol."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, ClassVar, Literal, Self

import jax.numpy as jnp
import numpy as np
import optax

from jaxlr.errors import InputError, check_count, check_number
from jaxlr.kernels.rows import ALL_ROWS
from jaxlr.kernels.traced_rows import TracedRows
from jaxlr.kernels.units import Params
from jaxlr.solvers.descent.lane import Lane
from jaxlr.solvers.descent.loss_surface import LossSurface, ValidationSet
from jaxlr.solvers.descent.optimizer import Optimizer, Rate, with_closures_as_leaves
from jaxlr.solvers.descent.shuffle import as_seed
from jaxlr.solvers.descent.stretches import descend
from jaxlr.solvers.descent.timetable import Timetable
from jaxlr.solvers.problem import Problem
from jaxlr.solvers.protocol import Batch, Candidates
from jaxlr.solvers.pytrees import register_pytree, with_values
from jaxlr.solvers.solution import Ending, Fits
from jaxlr.solvers.traced_lanes import TracedLanes
from jaxlr.type_aliases import Array

_MOST_UPDATES = 2**30  # so that the clock, and sums of it, fit 32 bits
# A history is allocated whole at the start: in float32, up to 4 MB a lane and 256 MB a sweep.
_LANE_RECORDS, _SWEEP_RECORDS = 2**20, 2**26
_DEFAULT_EPOCHS, _DEFAULT_EPOCHS_IN_BATCHES = 3000, 50
_UPDATES_UNDER_TOLERANCES = 1_000_000  # ends a run whose tolerance is out of reach


def _checked_options(options: object) -> dict[str, Any]:
    if not (isinstance(options, Mapping) and all(isinstance(name, str) for name in options)):
        raise InputError(f"options must map keywords to values; got {options!r}.")
    if lists := [name for name, value in options.items() if isinstance(value, list)]:
        raise InputError(f"Descent takes one {lists[0]}. Give several to sweep, as options.")
    return dict(options)


@dataclass(frozen=True)
class Descent:
    """Gradient descent: full batch, or mini-batch and stochastic by `batch_size`.

    A run ends at the first of `epochs`, `steps`, `loss_tol`, `grad_tol` and `patience`. With none
    of the first four it takes 3,000 epochs, or 50 with a `batch_size`; tolerances alone allow a
    million updates.

    Args:
        learning_rate: The size of a step: a number, or an optax schedule of the update count.
        epochs: The most passes over the rows.
        steps: The most updates.
        batch_size: The rows for each update. If it is left out, each update uses all rows.
        loss_tol: Stop when an epoch changes the loss by less than this.
        grad_tol: Stop when the Euclidean norm of the gradient is less than this.
        judge: Which gradient `grad_tol` tests: "full", that on all rows at the end of each epoch,
            or "batch", that of each batch.
        patience: Stop after so many epochs without a better validation loss, and return the best
            epoch. It needs validation rows, or the folds of a sweep.
        optimizer: An optax factory such as `optax.adam`, called as `optimizer(rate, **options)`.
        record_every: The updates between two records of the loss; by default, an epoch's.
        seed: A whole number or a JAX key, which shuffles the rows into batches.
        options: Keywords for `optimizer`. Floats and arrays are traced, so new values compile
            nothing, and `vmap` can vary them.

    >>> import jaxlr
    >>> solver = jaxlr.Descent(0.5, epochs=200, options={"momentum": 0.9})
    >>> round(float(jaxlr.solve([[1.0], [2], [3], [4]], [0, 1, 0, 1], solver=solver).loss), 3)
    0.587
    """

    learning_rate: Rate = 0.1
    epochs: int | None = None
    steps: int | None = None
    batch_size: int | None = None
    loss_tol: float | None = None
    grad_tol: float | None = None
    judge: Literal["full", "batch"] = "full"
    patience: int | None = None
    optimizer: Callable[..., optax.GradientTransformation] = optax.sgd
    record_every: int | None = None
    seed: int | Array = 0
    options: Mapping[str, object] = field(default_factory=dict, hash=False)

    descends: ClassVar[bool] = True
    is_compiled: ClassVar[bool] = True
    traced: ClassVar[tuple[str, ...]] = (
        "learning_rate",
        "loss_tol",
        "grad_tol",
        "optimizer",
        "seed",
        "options",
    )

    def __post_init__(self) -> None:
        options = _checked_options(self.options)
        # The class is frozen. A sweep lists seeds among the options, so one may come that way.
        vars(self).update(seed=as_seed(options.pop("seed", self.seed)), options=options)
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
            if not 0 <= int(self.seed) < 2**31:
                raise InputError(f"seed must be from 0 to {2**31 - 1}; got {self.seed}.")
            if self.batch_size is None and self.seed != 0:
                raise InputError("seed orders the batches, so it has no effect without batch_size.")

    @property
    def update_rule(self) -> Optimizer:
        return Optimizer(self.optimizer, self.learning_rate, self.options)

    @property
    def is_plain(self) -> bool:
        """Whether each update is the gradient times the rate."""
        return self.optimizer is optax.sgd and not self.options

    @property
    def has_constant_rate(self) -> bool:
        """Whether it is plain, and has no schedule either."""
        return self.is_plain and not callable(self.learning_rate)

    def with_candidate(self, values: Mapping[str, object]) -> Self:
        """With one lane's learning rate, seed and options, which may be traced."""
        options = dict(values)
        own = {name: options.pop(name) for name in ("learning_rate", "seed") if name in options}
        return with_values(self, **own, options={**self.options, **options})

    def for_tracing(self, params: Params) -> Self:
        """With all that a caller's `vmap` may vary among its leaves. `params` gives the shapes."""
        rule = with_closures_as_leaves(self.update_rule, params)
        return with_values(
            self, optimizer=rule.factory, learning_rate=rule.rate, options=rule.options
        )

    def timetable(self, rows: int, most_records: int = _LANE_RECORDS) -> Timetable:
        """The history is thinned to `most_records` entries, unless `record_every` forbids it."""
        batch = min(self.batch_size or rows, rows)
        per_epoch = -(-rows // batch)
        limits = [count for count in (self.steps, (self.epochs or 0) * per_epoch) if count]
        if limits:
            limit = min(limits)
        elif self.loss_tol is not None or self.grad_tol is not None:
            limit = _UPDATES_UNDER_TOLERANCES
        else:
            epochs = _DEFAULT_EPOCHS if self.batch_size is None else _DEFAULT_EPOCHS_IN_BATCHES
            limit = epochs * per_epoch
        if limit > _MOST_UPDATES:
            raise InputError(
                f"This run would make {limit:,} updates, and the limit is {_MOST_UPDATES:,}. "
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
        records = min(_SWEEP_RECORDS // batch.sweep_lanes, _LANE_RECORDS)
        return descend(batch, self, self.timetable(batch.rows.count, records))

    def for_refit(self, candidate: Candidates, fits: Fits) -> Self:
        """With `patience`, no rows are left to watch, so it stops where the folds did."""
        solver = self.with_candidate({k: v.item() for k, v in candidate.settings.items()})
        if self.patience is not None:
            assert fits.history.validation_loss is not None
            steps = np.nanargmin(fits.history.validation_loss, axis=-1) * fits.history.every
            solver = replace(solver, patience=None, steps=max(int(np.median(steps)), 1))
        return solver

    def trace(
        self, problem: Problem, start: Array | None, watched: TracedRows | None, lanes: TracedLanes
    ) -> Ending:
        """One lane inside a JAX program, from a conditioned `start` or from zero."""
        assert isinstance(problem.rows, TracedRows)
        problem = problem._replace(rows=problem.rows.with_column_major_copy(many_passes=True))
        validation = None if watched is None else ValidationSet(watched, ALL_ROWS)
        surface = LossSurface(problem, standardize=False, validation=validation)
        lane = Lane(surface, self, self.timetable(problem.rows.count), lanes)
        if start is None:
            run = lane.init(jnp.zeros_like(problem.ridge), surface.totals_at_zero())
        else:
            run = lane.init(start)
        return lane.ending(lane.advance(run))


register_pytree(Descent)
