"""The one loop: it stops, freezes finished lanes and keeps the history for every solver."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlr.kernels.indexing import at, put
from jaxlr.solvers.lanes import Lanes, select
from jaxlr.solvers.solution import History, Status


class Progress(NamedTuple):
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

    progress: Progress
    memory: Any
    clock: Array
    history: History


Step = Callable[[Progress, Any, Array], tuple[Progress, Any, Array]]


def first_status(*rules: tuple[Array | bool, Status]) -> Array:
    """The status of the first rule that holds, or RUNNING."""
    status = jnp.int32(Status.RUNNING.value)
    for holds, outcome in reversed(rules):
        status = jnp.where(holds, jnp.int32(outcome.value), status)
    return status


def begin(progress: Progress, memory: Any, limit: int, every: int = 1, clock: int = 0) -> Run:
    """A run of at most `limit` updates, with a record after each `every`."""

    def track(first: Array) -> Array:
        return jnp.pad(first[None], (0, -(-limit // every)), constant_values=jnp.nan)

    loss, validation_loss = jax.tree.map(track, (progress.loss, progress.validation_loss))
    return Run(progress, memory, jnp.int32(clock), History(loss, validation_loss, jnp.int32(every)))


def advance(step: Step, run: Run, lanes: Lanes, until: Array | None = None) -> Run:
    """Take steps until every lane has stopped, or until the clock reaches `until`."""
    every = lanes.most(run.history.every)

    def unfinished(run: Run) -> Array:
        running = lanes.any(run.progress.running)
        return running if until is None else running & (run.clock < until)

    def one_step(run: Run) -> Run:
        progress, memory, clock = step(run.progress, run.memory, run.clock)
        running, slot = run.progress.running, lax.div(clock + every - 1, every)

        def record(track: Array, value: Array) -> Array:
            if lanes.axes:
                value = jnp.where(running, value, at(track, slot))
            return put(track, value, slot)

        history = run.history._replace(
            loss=record(run.history.loss, progress.loss),
            validation_loss=jax.tree.map(
                record, run.history.validation_loss, progress.validation_loss
            ),
        )
        if lanes.axes:
            progress = select(running, progress, run.progress)
        return Run(progress, memory, clock, history)

    return lax.while_loop(unfinished, one_step, run._replace(clock=lanes.most(run.clock)))
