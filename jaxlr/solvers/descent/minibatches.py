"""The updates from one pause of a mini-batch descent to the next.

Its loops have static counts, since a GPU waits for the host at each turn of any other.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from jaxlr.kernels.units import Params, pack
from jaxlr.solvers.descent.loss_surface import BatchRows, LossSurface
from jaxlr.solvers.descent.optimizer import LossAt
from jaxlr.solvers.descent.shuffle import shuffled
from jaxlr.solvers.descent.timetable import Timetable
from jaxlr.type_aliases import Array

if TYPE_CHECKING:
    from jaxlr.solvers.descent.gradient_descent import Descent

# Cells of the batches gathered at once: a CPU wants them in cache, a GPU few launches.
_GATHERED_ON_CPU, _GATHERED_ELSEWHERE = 2**15, 2**23
# A long epoch pauses after so many small updates, about a tenth of a second, to hear Ctrl-C.
_UPDATES_PER_PAUSE = 2**18
_SMALL_UPDATE = 10_000  # multiply-adds, which take as long as an update's fixed cost
_GATHER_COST = 8  # in lanes: gathering a batch takes as long as that many use on it
_MOST_PAUSES = 16  # in an epoch, since each costs a pass over all rows


class Updated(NamedTuple):
    """Where some updates led."""

    params: Params
    optimizer_state: optax.OptState
    steps: Array
    meets_grad_tol: Array


# Takes the parameters, the optimizer's state, the clock, the loss, its gradient, and its function.
Update = Callable[
    [Params, optax.OptState, Array, Array, Params, LossAt], tuple[Params, optax.OptState]
]


@dataclass(frozen=True)
class MiniBatches:
    surface: LossSurface
    solver: "Descent"
    timetable: Timetable

    @property
    def _cells(self) -> int:
        return self.timetable.batch_size * self.surface.rows.X.shape[1]

    @property
    def longest(self) -> int:
        """The most updates between two pauses."""
        plan, work = self.timetable, self._cells * (self.surface.rows.lanes + _GATHER_COST)
        brief = _UPDATES_PER_PAUSE // (1 + work // _SMALL_UPDATE)
        longest = max(brief, plan.per_epoch // _MOST_PAUSES, 1)
        return min(longest, plan.per_epoch, plan.record_every, plan.limit)

    def _gathered(self, places: Array, order: Array) -> BatchRows:
        """With a leading axis of batches. Both arguments are (batches, batch size)."""
        rows, size = self.timetable.rows, self.timetable.batch_size
        length = jnp.where(places < rows - rows % size, size, max(rows % size, 1))
        stands_for = rows / length.astype(self.surface.rows.dtype)
        taken = self.surface.take(order.ravel(), stands_for.ravel())
        return jax.tree.map(lambda part: part.reshape(order.shape + part.shape[1:]), taken)

    def run(
        self, update: Update, params: Params, state: optax.OptState, clock: Array, stop: Array
    ) -> Updated:
        """Make the updates from `clock` up to `stop`, which lie within one epoch."""
        surface, solver, plan = self.surface, self.solver, self.timetable
        # Gathering a group of batches at once leaves each update only its own arithmetic.
        cells = _GATHERED_ON_CPU if surface.rows.on_cpu else _GATHERED_ELSEWHERE
        groups = -(-self.longest // max(cells // self._cells, 1))
        count = groups * -(-self.longest // groups)
        spans = self.longest, plan.per_epoch, plan.record_every, plan.limit
        may_pass_stop = any(span % count for span in spans)
        judges_batches = solver.judge == "batch"

        def one_batch(old: Updated, given: tuple[Array, BatchRows]) -> tuple[Updated, None]:
            now, batch = given
            on_batch = partial(surface.on_batch, batch)
            loss, gradient = on_batch(old.params)
            params, state = update(
                old.params, old.optimizer_state, now, loss, gradient, lambda at: on_batch(at)[0]
            )
            new = Updated(params, state, now + 1, old.meets_grad_tol)
            if judges_batches and solver.grad_tol is not None:
                norm = surface.gradient_norm(pack(old.params), pack(gradient))
                new = new._replace(meets_grad_tol=norm < solver.grad_tol)
            if judges_batches or may_pass_stop:
                is_over = (now >= stop) | (judges_batches and old.meets_grad_tol)
                new = jax.tree.map(partial(jnp.where, is_over), old, new)
            return new, None

        def places(times: Array) -> Array:
            """Where the rows of these updates stand in the epoch's order."""
            first = (times - epoch * plan.per_epoch) * plan.batch_size
            return first[..., None] + jnp.arange(plan.batch_size, dtype=jnp.int32)

        def one_group(old: Updated, given: tuple[Array, Array]) -> tuple[Updated, None]:
            times, order = given
            return lax.scan(one_batch, old, (times, self._gathered(places(times), order)))

        epoch = clock // plan.per_epoch
        times = clock + jnp.arange(count, dtype=jnp.int32).reshape(groups, -1)
        order = shuffled(places(times), plan.rows, solver.seed, epoch) - surface.rows.first
        begun = Updated(params, state, clock, jnp.bool_(False))
        end, _ = lax.scan(one_group, begun, (times, order))
        if judges_batches:
            return end
        # Left unread, these two cost the loop nothing.
        return end._replace(steps=stop, meets_grad_tol=begun.meets_grad_tol)
