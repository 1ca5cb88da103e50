"""How a `Descent` lane moves: updates, evaluations on all rows, and stop rules.

Its points are in the frame that the user asked for: standardised columns, or raw ones.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlr.errors import InputError
from jaxlr.kernels import sums
from jaxlr.kernels.arrays import append, inner
from jaxlr.kernels.blocks import PlainBlock
from jaxlr.kernels.compiling import quick_products
from jaxlr.kernels.traced_rows import TracedRows, gather
from jaxlr.kernels.units import Params, pack, unpack
from jaxlr.solvers.descent.loop import Position, Run, advance, begin
from jaxlr.solvers.descent.shuffle import shuffled
from jaxlr.solvers.lanes import select
from jaxlr.solvers.problem import Problem, soft_threshold
from jaxlr.solvers.solution import Ending, Status, first_status
from jaxlr.solvers.traced_lanes import TracedLanes

if TYPE_CHECKING:
    from jaxlr.solvers.descent.solver import Descent, Timetable

_DIVERGED = 100  # times the starting loss
_FLAT = 1e-3  # the share of the loss that is certainly still to be gained
# An epoch that moves so many times the mean of those before it is gathering speed. A linear warm-up
# gives 2, and the noise of batches seldom reaches this.
_SPEEDING = 1.25
# Cells of the batches gathered at once: a CPU wants them in cache, a GPU few launches.
_GATHERED_ON_CPU, _GATHERED_ELSEWHERE = 2**15, 2**23


class Passes(NamedTuple):
    """The sums at one point."""

    trained: tuple[Array, ...]  # the loss and the gradient
    watched: tuple[Array, ...] | None  # the validation rows' loss and weight


class _Memory(NamedTuple):
    gradient: Array  # on all rows, in the solvers' units
    optimizer: Any
    ceiling: Array
    epoch_loss: Array
    epoch_point: Array
    travelled: Array  # the summed lengths of the epochs' moves
    best: Any  # the `Position` of the best epoch, if `patience` is set
    epochs_since_best: Array


@dataclass(frozen=True)
class Lane:
    """One lane of descent."""

    problem: Problem
    watched: tuple[TracedRows, Any] | None  # validation rows, and this lane's set among them
    standardize: bool
    solver: "Descent"
    timetable: "Timetable"
    lanes: TracedLanes

    def __post_init__(self) -> None:
        if self.solver.patience is not None and self.watched is None:
            raise InputError("patience watches the validation loss: give validation rows or folds.")
        if self.problem.lasso is not None and not self.solver.is_plain:
            raise InputError(
                "With l1, Descent takes only its plain optimizer: thresholding after Adam or "
                "momentum does not minimise the objective. Leave optimizer out, or use QuasiNewton."
            )

    @property
    def _rows(self) -> TracedRows:
        assert isinstance(self.problem.rows, TracedRows)
        return self.problem.rows

    @property
    def _origin(self) -> Array:
        """Where this frame's zero lies among the conditioned columns."""
        if self.standardize and self.problem.fit_intercept:
            return self.problem.mean
        return append(-self._rows.units.centre * self._rows.units.gain, 0)

    @property
    def _moves(self) -> Array:
        """A raw constant column moves like any other; a standardised one is all zeros."""
        return append(self.problem.free[:-1] | (not self.standardize), self.problem.fit_intercept)

    def _conditioned(self, point: Array) -> Array:
        point = point / self.problem.scale
        return append(point[:-1], point[-1] - inner(point, self._origin))

    def _own(self, point: Array) -> Array:
        return append(point[:-1], point[-1] + inner(point, self._origin)) * self.problem.scale

    def _own_gradient(self, gradient: Array) -> Array:
        gradient = (gradient - gradient[-1] * self._origin) / self.problem.scale
        return jnp.where(self._moves, gradient, 0)

    def _norm(self, point: Array, gradient: Array) -> Array:
        return jnp.sqrt(jnp.sum(self._in_own_frame.steepest(point, gradient) ** 2))

    @property
    def _in_own_frame(self) -> Problem:
        """The problem, as far as its L1 penalty and bounds go."""
        scale = self.problem.scale
        lasso = None if self.problem.lasso is None else self.problem.lasso / scale
        bounds = jax.tree.map(lambda bound: bound * scale, self.problem.bounds)
        return self.problem._replace(lasso=lasso, bounds=bounds)

    def _update(
        self,
        params: Params,
        slope: Params,
        state: Any,
        clock: Array,
        loss: Array,
        loss_at: Callable[[Params], Array],
    ) -> tuple[Params, Any]:
        rate = self.solver.learning_rate
        moves, state = self.solver.update_rule.update(params, slope, state, loss, loss_at)
        params = jax.tree.map(jnp.add, params, moves)
        lasso, bounds = self._in_own_frame.lasso, self._in_own_frame.bounds
        if lasso is not None:
            now = jnp.asarray(rate(clock) if callable(rate) else rate, params.coef.dtype)
            params = params._replace(coef=soft_threshold(params.coef, now * lasso[:-1]))
        if bounds is not None:
            params = params._replace(coef=params.coef.clip(bounds.lower[:-1], bounds.upper[:-1]))
        return params, state

    def _passes(self, conditioned: Array) -> Passes:
        trained = self._rows.total(sums.loss_and_gradient, self.problem.sets, conditioned)
        if self.watched is None:
            return Passes(trained, None)
        return Passes(trained, self.watched[0].total(sums.loss, self.watched[1], conditioned))

    def _measure(self, point: Array, made: Passes | None = None) -> tuple[Array, Array, Any]:
        """The loss and gradient on all rows, and the validation loss."""
        solver, conditioned = self.solver, self._conditioned(point)
        trained, watched = made or self._passes(conditioned)
        _, loss, gradient = self.problem.penalised(conditioned, *trained)
        if self._in_batches and solver.grad_tol is None and solver.loss_tol is None:
            gradient = jnp.zeros_like(gradient)  # unused, so not computed
        return loss, gradient, watched and watched[0] / watched[1]

    @property
    def _in_batches(self) -> bool:
        return self.timetable.per_epoch > 1

    @property
    def _pause(self) -> int:
        """A long epoch is cut after so many updates, so that its driver can hear Ctrl-C."""
        cells = self.timetable.batch * self._rows.X.shape[1] * (self.lanes.count + 8)
        return max(2**18 // (1 + cells // 10_000), self.timetable.per_epoch // 16, 1)

    def _on_batch(self, block: PlainBlock, params: Params) -> tuple[Array, Params]:
        """The objective and its gradient, as one batch estimates them."""
        problem = self.problem
        loss, summed = self._rows.across_devices(sums.loss_and_gradient(block, pack(params)))
        decay, (coef, intercept) = (problem.ridge / problem.scale**2)[:-1], unpack(summed)
        slope = Params(coef + decay * params.coef, intercept * float(problem.fit_intercept))
        return loss + problem.penalty(pack(params) / problem.scale), slope

    def _gathered(self, positions: Array, order: Array) -> Any:
        """The batches at (batches, rows) `positions` of an epoch, weighted to give their means."""
        problem, rows, (count, batch, *_) = self.problem, self._rows, self.timetable
        block = rows.take(order.ravel(), problem.sets)
        X = gather(rows.X, order.ravel()).astype(rows.dtype)
        if self.standardize:
            gain = jnp.where(self._moves[:-1], rows.units.gain / problem.scale[:-1], 0)
            X = (X - rows.units.centre - self._origin[:-1] / rows.units.gain) * gain
        length = jnp.where(positions < count - count % batch, batch, max(count % batch, 1))
        weight = block.weight * (count / problem.total) / length.ravel().astype(rows.dtype)
        parts = X, block.sign, weight, block.softness, block.offset
        return jax.tree.map(lambda part: part.reshape(order.shape + part.shape[1:]), parts)

    def _batches(self, position: Position, state: Any, clock: Array, stop: Array) -> Any:
        """Update up to `stop`, within one epoch: (point, state, steps, whether grad_tol held).

        The loops have static counts, since a GPU waits for the host at each turn of any other.
        """
        solver, rows, (count, batch, per_epoch, limit, every) = (
            self.solver,
            self._rows,
            self.timetable,
        )
        longest = min(per_epoch, every, limit, self._pause)
        # Gathering many batches at once leaves each update only its own arithmetic.
        cells = _GATHERED_ON_CPU if rows.on_cpu else _GATHERED_ELSEWHERE
        gathers = -(-longest // max(cells // (batch * rows.X.shape[1]), 1))
        together = -(-longest // gathers)
        overshoots = any(span % (gathers * together) for span in (per_epoch, every, limit))
        judges = solver.judge == "batch"

        def update(carry: Any, given: Any) -> tuple[Any, None]:
            (params, state, *judged), (now, (X, sign, weight, softness, offset)) = carry, given
            on_batch = partial(
                self._on_batch, PlainBlock(X, sign, weight, softness=softness, offset=offset)
            )
            loss, slope = on_batch(params)
            moved: Any = self._update(params, slope, state, now, loss, lambda at: on_batch(at)[0])
            if judges and solver.grad_tol is not None:
                moved += now + 1, self._norm(pack(params), pack(slope)) < solver.grad_tol
            if not (judges or overshoots):
                return moved, None
            is_over = (now >= stop) | (judges and judged[1])
            return jax.tree.map(partial(jnp.where, is_over), carry, moved), None

        def stretch(carry: Any, given: Any) -> tuple[Any, None]:
            times, order = given
            return lax.scan(update, carry, (times, self._gathered(places(times), order)))

        def places(times: Array) -> Array:
            first = times - clock // per_epoch * per_epoch
            return first[..., None] * batch + jnp.arange(batch, dtype=jnp.int32)

        times = clock + jnp.arange(gathers * together, dtype=jnp.int32).reshape(gathers, together)
        order = shuffled(places(times), count, solver.seed, clock // per_epoch) - rows.first
        begun = unpack(position.point), state, *((clock, jnp.bool_(False)) if judges else ())
        (params, state, *judged), _ = lax.scan(stretch, begun, (times, order))
        return pack(params), state, *(judged or (stop, jnp.bool_(False)))

    def _is_flat(self, point: Array, loss: Array, gradient: Array) -> Array:
        """Whether moving one standardised coefficient is sure to gain a share of the loss."""
        problem = self.problem
        centred = gradient - gradient[-1] * problem.mean
        slope = jnp.where(
            problem.free,
            self._in_own_frame._replace(lasso=problem.lasso).steepest(point, centred),
            0,
        )
        most_curvature = problem.spread / 4 + problem.ridge
        return jnp.any(slope**2 > 2 * _FLAT * loss * most_curvature)

    def _step(self, old: Position, memory: _Memory, clock: Array) -> tuple[Position, Any, Array]:
        """One update on all rows, or the batches up to the next record or the epoch's end."""
        solver, (_, _, per_epoch, limit, every) = self.solver, self.timetable
        small_gradient = small_change = patience_over = flat = jnp.bool_(False)
        if self._in_batches:
            stop = jnp.minimum((clock // every + 1) * every, (clock // per_epoch + 1) * per_epoch)
            stop = jnp.minimum(jnp.minimum(stop, clock + self._pause), limit)
            point, state, steps, small_gradient = self._batches(old, memory.optimizer, clock, stop)
            loss, gradient, validation_loss = self._measure(point)
            judged = point, self._own_gradient(gradient)
        else:
            steps = stop = clock + 1
            judged = old.point, self._own_gradient(memory.gradient)
            params, state = self._update(
                unpack(old.point),
                unpack(judged[1]),
                memory.optimizer,
                clock,
                old.loss,
                lambda at: self._measure(pack(at))[0],
            )
            point = pack(params)
            loss, gradient, validation_loss = self._measure(point)

        epoch_ends = stop % per_epoch == 0
        if solver.grad_tol is not None and not (self._in_batches and solver.judge == "batch"):
            small_gradient = epoch_ends & (self._norm(*judged) < solver.grad_tol)
        if solver.loss_tol is not None:
            small_change = epoch_ends & (abs(loss - memory.epoch_loss) < solver.loss_tol)
            flat = self._is_flat(point, loss, gradient)
            if callable(solver.learning_rate) or not solver.is_plain:  # it may be warming up
                move = jnp.linalg.norm(point - memory.epoch_point)
                earlier = (stop // per_epoch - 1).astype(move.dtype)
                is_steady = (earlier > 0) & (move * earlier <= _SPEEDING * memory.travelled)
                small_change &= is_steady & ((memory.travelled > 0) | ~flat)
                memory = memory._replace(
                    epoch_point=jnp.where(epoch_ends, point, memory.epoch_point),
                    travelled=memory.travelled + jnp.where(epoch_ends, move, 0),
                )
            flat &= small_change

        new = Position(point, loss, steps, old.status, validation_loss)
        best, waited = memory.best, memory.epochs_since_best
        if solver.patience is not None:
            improved = old.running & epoch_ends & (validation_loss < best.validation_loss)
            best, waited = select(
                improved, (new, 0 * waited), (best, jnp.where(epoch_ends, waited + 1, waited))
            )
            patience_over = waited >= solver.patience
        status = first_status(
            (~(loss <= memory.ceiling), Status.DIVERGED),
            (small_gradient, Status.GRAD_TOL),
            (flat, Status.FLAT),
            (small_change, Status.LOSS_TOL),
            (patience_over, Status.EARLY_STOPPED),
            (stop >= limit, Status.STEP_LIMIT),
        )
        epoch_loss = jnp.where(epoch_ends, loss, memory.epoch_loss)
        memory = memory._replace(
            gradient=gradient,
            optimizer=state,
            epoch_loss=epoch_loss,
            best=best,
            epochs_since_best=waited,
        )
        return new._replace(status=status), memory, stop

    def begin(self, start: Array, made: Passes | None = None) -> Run:
        """Start from a conditioned point, where the passes may be `made` already."""
        point = self._in_own_frame.feasible(self._own(start))
        made = made if self.problem.bounds is None else None  # bounds may have moved the start
        loss, gradient, validation_loss = self._measure(point, made)
        status = first_status((~jnp.isfinite(loss), Status.NON_FINITE))
        position = Position(point, loss, jnp.int32(0), status, validation_loss)
        state = self.solver.update_rule.init(unpack(point))
        best = None if self.solver.patience is None else position
        ceiling = _DIVERGED * jnp.maximum(loss, 0.7)
        memory = _Memory(
            gradient, state, ceiling, loss, point, jnp.zeros_like(loss), best, jnp.int32(0)
        )
        return begin(position, memory, self.timetable.limit, self.timetable.record_every)

    def begin_at_zero(self) -> Run:
        """Without an offset every probability is one half there, so no pass is needed."""
        if not self.problem.zero_is_plain:
            return self.begin(jnp.zeros_like(self.problem.ridge))
        total = self.problem.total
        point, loss, gradient = self.problem._replace(fit_intercept=False).base_rate
        watched = self.watched and (loss, jnp.ones_like(loss))
        return self.begin(point, Passes((loss * total, gradient * total), watched))

    def advance(self, run: Run, until: Array | None = None) -> Run:
        rows = self._rows.with_column_major_copy(many_passes=until is None)
        lane = replace(self, problem=self.problem._replace(rows=rows))
        with quick_products():
            return advance(lane._step, run, self.lanes, until)

    def ending(self, run: Run) -> Ending:
        """Where the run ended: at its best epoch, if it watched for one."""
        last, best = run.position, run.memory.best or run.position
        return Ending(
            self._conditioned(best.point), best.loss, last.steps, last.status, run.history
        )
