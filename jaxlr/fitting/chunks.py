"""Dividing a large batch into chunks of lanes, and putting their results together."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from jaxlr.kernels.arrays import map_arrays
from jaxlr.kernels.threads import in_threads, thread_count
from jaxlr.solvers.protocol import Batch
from jaxlr.solvers.solution import Fits

_CPU_LANES = 256  # more gain nothing, as their blocks of rows would be too short
_ACCELERATOR_LANES = 4096  # which has no cache to stay within
_MOST_BYTES = 2**29  # of solver state: little beside any X that needs so much
_CPU_BYTES = 2**27  # with more, the allocator hands memory back and faults it in at every step
_FEW_LANES = 5  # fewer would share too little of a pass
_BYTES_PER_PARAMETER = 8 * 64  # a lane's state and its temporaries, in float64
_WORTH_OWN_THREADS = 5000  # columns: NumPy then holds the GIL for little of each operation


class Chunk(NamedTuple):
    """Some candidates on some folds, by their places in a batch."""

    folds: np.ndarray
    candidates: np.ndarray

    def of(self, batch: Batch) -> Batch:
        if (len(self.folds), len(self.candidates)) == batch.shape:
            return batch
        start, watched = batch.start, batch.watched
        if start is not None:  # an axis of length one serves all
            start = start if start.shape[0] == 1 else start[self.folds]
            start = start if start.shape[1] == 1 else start[:, self.candidates]
        return replace(
            batch,
            folds=batch.folds[self.folds],
            candidates=batch.candidates.take(self.candidates),
            start=start,
            watched=watched and watched._replace(sets=watched.sets[self.folds]),
            full_sets=None if batch.full_sets is None else batch.full_sets[self.folds],
        )


def merged(parts: list[tuple[Chunk, Fits]], shape: tuple[int, int]) -> Fits:
    """One result from those of chunks. A later one overrules an earlier."""
    if len(parts) == 1 and parts[0][1].loss.shape == shape:
        return parts[0][1]
    longest = max(fits.history.loss.shape[-1] for _, fits in parts)

    def fill(*values: np.ndarray) -> np.ndarray:
        whole = np.zeros(shape + values[0].shape[2:], values[0].dtype)
        for (chunk, _), part in zip(parts, values, strict=True):
            whole[np.ix_(chunk.folds, chunk.candidates)] = part
        return whole

    padded = (fits._replace(history=fits.history.lengthened(longest)) for _, fits in parts)
    return map_arrays(fill, *padded)


def _chunks(batch: Batch, most: int) -> list[Chunk]:
    """Of up to `most` lanes each."""
    folds, count = batch.shape
    # A target's folds share a warm start, so they share a chunk.
    together = (
        folds if batch.full_sets is None else int(np.sum(batch.full_sets == batch.full_sets[0]))
    )
    length = most if together > most else together * max(most // (together * count), 1)
    fold_runs = np.split(np.arange(folds), range(length, folds, length))
    # So do neighbouring penalties, which take about as many steps.
    order = np.lexsort([values for values in batch.candidates if isinstance(values, np.ndarray)])
    candidate_runs = np.array_split(order, -(-count // (most // len(fold_runs[0]))))
    return [Chunk(*pair) for pair in product(fold_runs, candidate_runs)]


def _most_lanes(batch: Batch, size: int) -> int:
    lane_bytes = _BYTES_PER_PARAMETER * size
    wanted = _ACCELERATOR_LANES
    if batch.rows.on_cpu:
        wanted = min(max(_CPU_BYTES // lane_bytes, _FEW_LANES), _CPU_LANES)
    return max(min(wanted, _MOST_BYTES // lane_bytes), 1)


def in_chunks(fit: Callable[[Batch], Fits], batch: Batch) -> Fits:
    lanes, size = batch.shape[0] * batch.shape[1], len(batch.rows.units.gain) + 1
    # A sparse pass costs no more than the rest of a step, so each thread takes whole fits.
    threads = thread_count() if batch.rows.is_sparse and size > _WORTH_OWN_THREADS else 1
    most = min(_most_lanes(batch, size), -(-lanes // threads))
    if lanes <= most:
        return fit(batch)

    def fit_chunks(chunks: Iterator[Chunk]) -> list[tuple[Chunk, Fits]]:
        return [(chunk, fit(chunk.of(batch))) for chunk in chunks]

    shares = in_threads(fit_chunks, _chunks(batch, most), threads)
    return merged([part for share in shares for part in share], batch.shape)
