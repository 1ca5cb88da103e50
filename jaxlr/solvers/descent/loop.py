"""The loop of a descent: it stops, freezes finished lanes and keeps the history."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlr.kernels.traced_rows import window
from jaxlr.solvers.lanes import select
from jaxlr.solvers.solution import History, Status
from jaxlr.solvers.traced_lanes import TracedLanes


class Position(NamedTuple):
    """Where a lane stands. It freezes when the lane stops."""

    point: Array
    loss: Array
    steps: Array
    status: Array
    validation_loss: Array | None = None

    @property
    def running(self) -> Array:
        return self.status == Status.RUNNING.value


class Run(NamedTuple):
    """All that the loop carries. `clock` counts updates, and is the same in every lane."""

    position: Position
    memory: Any
    clock: Array
    history: History


Step = Callable[[Position, Any, Array], tuple[Position, Any, Array]]


def begin(position: Position, memory: Any, limit: int, every: int = 1) -> Run:
    """A run of at most `limit` updates, with a record after each `every`."""

    def track(first: Array) -> Array:
        return jnp.pad(first[None], (0, -(-limit // every)), constant_values=jnp.nan)

    loss, validation_loss = jax.tree.map(track, (position.loss, position.validation_loss))
    return Run(position, memory, jnp.int32(0), History(loss, validation_loss, jnp.int32(every)))


def advance(step: Step, run: Run, lanes: TracedLanes, until: Array | None = None) -> Run:
    """Take steps until every lane has stopped, or until the clock reaches `until`."""
    every = lanes.least(run.history.every)

    def unfinished(run: Run) -> Array:
        running = lanes.any(run.position.running)
        return running if until is None else running & (run.clock < until)

    def one_step(run: Run) -> Run:
        position, memory, clock = step(run.position, run.memory, run.clock)
        running, slot = run.position.running, lax.div(clock + every - 1, every)

        def record(track: Array, value: Array) -> Array:
            if lanes.axes:
                value = jnp.where(running, value, window(track, slot, 1)[0])
            return lax.dynamic_update_index_in_dim(
                track, value, slot, 0, allow_negative_indices=False
            )

        history = run.history._replace(
            loss=record(run.history.loss, position.loss),
            validation_loss=jax.tree.map(
                record, run.history.validation_loss, position.validation_loss
            ),
        )
        if lanes.axes:
            position = select(running, position, run.position)
        return Run(position, memory, clock, history)

    return lax.while_loop(unfinished, one_step, run._replace(clock=lanes.least(run.clock)))
