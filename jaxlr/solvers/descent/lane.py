"""One fit by gradient descent, inside a JAX program. Any `vmap` around it supplies more lanes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from jaxlr.errors import InputError
from jaxlr.kernels.compiling import quick_products
from jaxlr.kernels.traced_rows import window
from jaxlr.kernels.units import Params, pack, unpack
from jaxlr.solvers.descent.loss_surface import LossSurface, Measured, PassSums
from jaxlr.solvers.descent.minibatches import MiniBatches, Updated
from jaxlr.solvers.descent.optimizer import LossAt
from jaxlr.solvers.descent.stopping import BestEpoch, LastEpoch, is_flat, loss_ceiling
from jaxlr.solvers.descent.timetable import Timetable
from jaxlr.solvers.lanes import select
from jaxlr.solvers.solution import Ending, History, Status, first_status
from jaxlr.solvers.traced_lanes import TracedLanes
from jaxlr.type_aliases import Array

if TYPE_CHECKING:
    from jaxlr.solvers.descent.gradient_descent import Descent


class Position(NamedTuple):
    """Where a lane stands. It freezes when the lane stops, while other lanes go on."""

    here: Measured
    steps: Array
    status: Array
    last_epoch: LastEpoch | None  # under `loss_tol`
    best_epoch: BestEpoch | None  # under `patience`

    @property
    def running(self) -> Array:
        return self.status == Status.RUNNING.value


class Run(NamedTuple):
    """All that the loop carries."""

    position: Position
    optimizer_state: optax.OptState
    loss_ceiling: Array
    clock: Array  # counts updates, and is the same in every lane
    history: History


@dataclass(frozen=True)
class Lane:
    """`init`, then `advance` once or in stretches, then `ending`."""

    surface: LossSurface
    solver: "Descent"
    timetable: Timetable
    lanes: TracedLanes

    def __post_init__(self) -> None:
        if self.solver.patience is not None and self.surface.validation is None:
            raise InputError("patience watches the validation loss: give validation rows or folds.")
        if self.surface.problem.lasso is not None and not self.solver.is_plain:
            raise InputError(
                "With l1, Descent takes only its plain optimizer: thresholding after Adam or "
                "momentum does not minimise the objective. Leave optimizer out, or use QuasiNewton."
            )

    def init(self, start: Array, totals: PassSums | None = None) -> Run:
        """Start from a conditioned point. Its `totals`, if known, spare a pass to compile."""
        if self.surface.problem.bounds is not None:  # which may move the start
            totals = None
        here = self._measure(self.surface.from_conditioned(start), totals)
        position = Position(
            here=here,
            steps=jnp.int32(0),
            status=first_status((~jnp.isfinite(here.loss), Status.NON_FINITE)),
            last_epoch=None if self.solver.loss_tol is None else LastEpoch.at(here),
            best_epoch=None if self.solver.patience is None else BestEpoch.at(here),
        )

        def curve(first: Array) -> Array:
            return jnp.pad(first[None], (0, self.timetable.records - 1), constant_values=jnp.nan)

        every = jnp.int32(self.timetable.record_every)
        history = History(curve(here.loss), jax.tree.map(curve, here.validation_loss), every)
        state = self.solver.update_rule.init(unpack(here.point))
        return Run(position, state, loss_ceiling(here), jnp.int32(0), history)

    def advance(self, run: Run, until: Array | None = None) -> Run:
        """Take steps until every lane has stopped, or until the clock reaches `until`."""

        def is_unfinished(run: Run) -> Array:
            running = self.lanes.any(run.position.running)
            return running if until is None else running & (run.clock < until)

        # This tells `vmap` that the clock is shared, so that lanes share their batches too.
        run = run._replace(clock=self.lanes.least(run.clock))
        with quick_products():
            return lax.while_loop(is_unfinished, self._step, run)

    def ending(self, run: Run) -> Ending:
        """Where the run ended: at its best epoch, if it watched for one."""
        last = run.position
        end = last.here if last.best_epoch is None else last.best_epoch.measured
        point = self.surface.to_conditioned(end.point)
        return Ending(point, end.loss, last.steps, last.status, run.history)

    def _step(self, run: Run) -> Run:
        """Update the parameters, measure the loss on all rows, judge it, and record it."""
        if self.timetable.has_batches:
            clock, updated = self._update_in_batches(run)
        else:
            clock, updated = run.clock + 1, self._update_on_all_rows(run)
        here = self._measure(pack(updated.params))
        position = self._judge(run, updated, here, clock)
        history = self._record(run, here, clock)
        if self.lanes.axes:  # a lone lane's loop ends when it stops
            position = select(run.position.running, position, run.position)
        return Run(position, updated.optimizer_state, run.loss_ceiling, clock, history)

    def _update_on_all_rows(self, run: Run) -> Updated:
        """One update, by the gradient that the last step measured."""
        old = run.position.here
        gradient = self.surface.gradient(old)
        params, state = self._update(
            unpack(old.point),
            run.optimizer_state,
            run.clock,
            old.loss,
            unpack(gradient),
            lambda params: self._measure(pack(params)).loss,
        )
        return Updated(params, state, run.clock + 1, self._meets_grad_tol(old))

    def _update_in_batches(self, run: Run) -> tuple[Array, Updated]:
        """The clock at the next record or the epoch's end, and the updates up to there."""
        batches = MiniBatches(self.surface, self.solver, self.timetable)
        stop = self.timetable.next_pause(run.clock, batches.longest)
        params = unpack(run.position.here.point)
        return stop, batches.run(self._update, params, run.optimizer_state, run.clock, stop)

    def _update(
        self,
        params: Params,
        state: optax.OptState,
        clock: Array,
        loss: Array,
        gradient: Params,
        loss_at: LossAt,
    ) -> tuple[Params, optax.OptState]:
        """The optimizer's move, and then the L1 penalty and the bounds."""
        rule = self.solver.update_rule
        moves, state = rule.update(params, gradient, state, loss, loss_at)
        params = jax.tree.map(jnp.add, params, moves)
        return self.surface.proximal(params, rule.rate_at(clock)), state

    def _measure(self, point: Array, totals: PassSums | None = None) -> Measured:
        here, solver = self.surface.measure(point, totals), self.solver
        if self.timetable.has_batches and solver.grad_tol is None and solver.loss_tol is None:
            # Nothing reads the gradient on all rows, and so XLA need not compute it.
            return here._replace(gradient=jnp.zeros_like(point))
        return here

    def _meets_grad_tol(self, at: Measured) -> Array:
        if self.solver.grad_tol is None:
            return jnp.bool_(False)
        norm = self.surface.gradient_norm(at.point, self.surface.gradient(at))
        return norm < self.solver.grad_tol

    def _judge(self, run: Run, updated: Updated, here: Measured, clock: Array) -> Position:
        """Apply the stop rules. The first that holds gives the status."""
        epochs = clock // self.timetable.per_epoch
        ends_epoch = clock == epochs * self.timetable.per_epoch
        last_epoch, best_epoch = run.position.last_epoch, run.position.best_epoch

        meets_grad_tol = updated.meets_grad_tol
        if self.timetable.has_batches and self.solver.judge == "full":
            meets_grad_tol = ends_epoch & self._meets_grad_tol(here)
        rules = [
            (~(here.loss <= run.loss_ceiling), Status.DIVERGED),
            (meets_grad_tol, Status.GRAD_TOL),
        ]

        if last_epoch is not None:
            flat = is_flat(self.surface, here)
            settled = ends_epoch & last_epoch.has_settled(here, epochs, flat, self.solver)
            rules += [(settled & flat, Status.FLAT), (settled, Status.LOSS_TOL)]
            last_epoch = select(ends_epoch, last_epoch.followed_by(here), last_epoch)

        if best_epoch is not None and self.solver.patience is not None:
            best_epoch = select(ends_epoch, best_epoch.followed_by(here), best_epoch)
            rules.append((best_epoch.epochs_since >= self.solver.patience, Status.EARLY_STOPPED))

        status = first_status(*rules, (clock >= self.timetable.limit, Status.STEP_LIMIT))
        return Position(here, updated.steps, status, last_epoch, best_epoch)

    def _record(self, run: Run, here: Measured, clock: Array) -> History:
        """A loss between two records goes into the later one's slot, until that overwrites it."""
        every = self.timetable.record_every
        slot = lax.div(clock + (every - 1), jnp.int32(every))

        def write(curve: Array, loss: Array) -> Array:
            if self.lanes.axes:
                loss = jnp.where(run.position.running, loss, window(curve, slot, 1)[0])
            return lax.dynamic_update_index_in_dim(
                curve, loss, slot, 0, allow_negative_indices=False
            )

        return run.history._replace(
            loss=write(run.history.loss, here.loss),
            validation_loss=jax.tree.map(write, run.history.validation_loss, here.validation_loss),
        )
