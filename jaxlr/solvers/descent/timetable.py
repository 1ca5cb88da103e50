"""How long a descent runs, and when it records its loss."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxlr.type_aliases import Array

_EPOCH_IN_BATCHES = 10  # what it costs at most, in passes, with its shuffle and its gathering


class Timetable(NamedTuple):
    """The counts that a program is compiled for. All but the first two are in updates."""

    rows: int
    batch_size: int
    per_epoch: int
    limit: int
    record_every: int

    @property
    def has_batches(self) -> bool:
        return self.per_epoch > 1

    @property
    def records(self) -> int:
        """The length of the history, which begins with the loss at the start."""
        return 1 + -(-self.limit // self.record_every)

    @property
    def passes(self) -> float:
        """The most that a run costs, in passes over all rows."""
        epochs = self.limit / self.per_epoch
        return self.records + _EPOCH_IN_BATCHES * epochs if self.has_batches else epochs

    def next_pause(self, clock: Array, longest: int) -> Array:
        """The next record or end of an epoch, but at most `longest` updates after `clock`."""
        record, epoch = ((clock // span + 1) * span for span in (self.record_every, self.per_epoch))
        return jnp.minimum(jnp.minimum(record, epoch), jnp.minimum(clock + longest, self.limit))
