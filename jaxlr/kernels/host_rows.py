"""Rows in a NumPy array. A pass runs the kernel as it is, block by block."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import ClassVar

import numpy as np

from jaxlr.kernels.arrays import map_arrays, spread_index
from jaxlr.kernels.blocks import Block
from jaxlr.kernels.rows import ALL_ROWS, HostSums, Outcomes
from jaxlr.kernels.segments import Segment, in_segments
from jaxlr.kernels.storage import Storage, store
from jaxlr.kernels.sums import Kernel
from jaxlr.kernels.threads import in_threads, thread_count
from jaxlr.kernels.units import Units
from jaxlr.type_aliases import Array

# A block's rows x lanes, and its rows x columns. A thread that wants the GIL back after an
# operation sleeps for tens of microseconds, so blocks are larger than a core's own cache.
_RESULT_BYTES, _BLOCK_BYTES = 2**20, 2**22
_MOST_ROWS = 2**15  # in a block, whose sums are rounded in the precision of the pass
_LEAST_ROWS = 128  # a product on fewer spends its time packing its other side
_WORK_PER_THREAD = 2**24  # multiply-adds: half a millisecond, below which a thread gains nothing
_ROW_WORK, _READ_WORK = 64, 4  # in the same measure: a row's exp and log, and reading a cell
_TINY_WORK = 2**20  # BLAS starts no thread of its own for so little, and need not be held to one
_LEAST_KEPT_STRIDE = 4  # a denser sample is too large a copy to keep
_ONE_SET = np.ones(1, np.uint8)


@dataclass(frozen=True)
class HostRows:
    units: Units
    dtype: np.dtype
    mean_offset: float | None
    _storage: Storage
    _weights: np.ndarray | None
    _offset: np.ndarray | None
    _segments: list[Segment]
    _has_no_extra_rows: bool  # beyond those of `ALL_ROWS`
    _samples: dict[int, "HostRows"] = field(default_factory=dict)

    is_sparse: ClassVar[bool] = False
    samples_freely: ClassVar[bool] = True
    on_cpu: ClassVar[bool] = True
    device: ClassVar[str] = "cpu"

    @classmethod
    def of(
        cls,
        X: np.ndarray,
        outcomes: Outcomes,
        masks: np.ndarray | None,
        units: Units,
        dtype: np.dtype,
        may_copy: bool = True,
    ) -> "HostRows":
        """`masks` is (sets, rows), or None if all rows are the only set."""
        order, segments = None, [Segment(0, len(X), _ONE_SET if masks is None else masks)]
        if masks is not None and outcomes.y.ndim == 1:
            order, segments = in_segments(masks)
        weights, offset = map_arrays(
            lambda values: (values if order is None else values[order]).astype(dtype, copy=False),
            (outcomes.weights, outcomes.offset),
        )
        return cls(
            units,
            dtype,
            outcomes.mean_offset,
            store(X, outcomes.y, order, units, dtype, masks is not None, may_copy),
            weights,
            offset,
            segments,
            masks is None or bool((masks[ALL_ROWS] == 1).all()),
        )

    @property
    def count(self) -> int:
        return self._segments[-1].stop

    def sample(self, stride: Array | int) -> "HostRows":
        if (stride := int(stride)) == 1:
            return self
        if stride in self._samples:
            return self._samples[stride]
        slots = np.arange(max(self.count // stride, 1))
        places = np.asarray(spread_index(slots, min(stride, self.count)))
        segments = (segment.sampled(places) for segment in self._segments)
        weights, offset = map_arrays(lambda values: values[places], (self._weights, self._offset))
        sample = replace(
            self,
            _storage=self._storage.take(places),
            _weights=weights,
            _offset=offset,
            _segments=[segment for segment in segments if segment.size],
            _samples={},
        )
        if stride >= _LEAST_KEPT_STRIDE:
            self._samples[stride] = sample
        return sample

    def _segments_for(self, sets: np.ndarray) -> list[Segment]:
        """Lanes that all take every row need no division by fold."""
        if self._has_no_extra_rows and not np.count_nonzero(sets):
            return [Segment(0, self.count, _ONE_SET)]
        return self._segments

    def _block(self, segment: Segment, sets: np.ndarray, rows: slice) -> Block:
        """Some rows of one segment, as these row sets use them."""
        block = self._storage.block(rows, sets)
        weight = None if self._weights is None else self._weights[rows]
        if not segment.is_uniform:
            masks = segment.masks[sets, rows.start - segment.start : rows.stop - segment.start]
            weight = (masks if weight is None else masks * weight).astype(self.dtype, copy=False)
        if weight is None and self._offset is None:
            return block
        offset = None if self._offset is None else self._offset[rows]
        return block._replace(weight=weight, offset=offset)

    def _plan(
        self, kernel: Kernel, segments: list[Segment], lanes: list[int]
    ) -> tuple[list[tuple[int, slice]], int]:
        """The segment and the rows of each block, and how many threads they can keep busy."""
        width = len(self.units.gain) + 1
        lane_work = (width**2 // 2 + 8 * width if kernel.copies_rows else width) + _ROW_WORK
        works = [
            segment.size * (count * lane_work + _READ_WORK * width)
            for segment, count in zip(segments, lanes, strict=True)
        ]
        most_threads = thread_count() if sum(works) > _TINY_WORK else 1
        threads, blocks = max(min(sum(works) // _WORK_PER_THREAD, most_threads), 1), []
        for index, (segment, count, work) in enumerate(zip(segments, lanes, works, strict=True)):
            if not count:
                continue
            cells = width * (2 * count if kernel.copies_rows else 1)
            most = min(_RESULT_BYTES // count, _BLOCK_BYTES // cells) // self.dtype.itemsize
            pieces = -(-segment.size // min(max(most, _LEAST_ROWS), _MOST_ROWS))
            if work > _WORK_PER_THREAD // 4:  # then each thread gets an equal part of it
                pieces = min(pieces + -pieces % threads, segment.size)
            edges = [segment.start + segment.size * piece // pieces for piece in range(pieces + 1)]
            blocks += [(index, slice(*span)) for span in pairwise(edges)]
        return blocks, threads

    def _by_segment(
        self,
        kernel: Kernel,
        segments: list[Segment],
        lanes: list[int],
        summand: Callable[[int, slice], tuple[Array, ...]],
    ) -> dict[int, HostSums]:
        """Combine `summand(segment, rows)` over the blocks of each segment that has `lanes`."""
        combine = getattr(np, kernel.combine)

        def add(totals: dict[int, HostSums], index: int, parts: tuple[Array, ...]) -> None:
            if index not in totals:
                totals[index] = tuple([np.array(part, np.float64) for part in parts])
                return
            for total, part in zip(totals[index], parts, strict=True):
                combine(total, part, out=total)

        def add_up(blocks: Iterator[tuple[int, slice]]) -> dict[int, HostSums]:
            totals: dict[int, HostSums] = {}
            for index, rows in blocks:
                add(totals, index, summand(index, rows))
            return totals

        totals, *others = in_threads(add_up, *self._plan(kernel, segments, lanes))
        for other in others:
            for index, parts in other.items():
                add(totals, index, parts)
        return totals

    def total(
        self, kernel: Kernel, sets: Array, *per_lane: Array, where: Array | None = None
    ) -> HostSums:
        sets = np.asarray(sets)
        segments = self._segments_for(sets)
        asked = np.arange(len(sets)) if where is None else np.flatnonzero(where)
        lanes = [
            asked[segment.masks[sets[asked]] > 0] if segment.is_uniform else asked
            for segment in segments
        ]
        if not any(map(len, lanes)):  # a sample can miss a small set altogether
            empty = self._storage.block(slice(0, 1), sets)._replace(weight=np.zeros((len(sets), 1)))
            sums = kernel(empty, *(values.astype(self.dtype) for values in per_lane))
            return tuple(map(np.asarray, sums))
        arguments = [[values[own].astype(self.dtype) for values in per_lane] for own in lanes]

        def summand(index: int, rows: slice) -> tuple[Array, ...]:
            return kernel(self._block(segments[index], sets[lanes[index]], rows), *arguments[index])

        by_segment = self._by_segment(kernel, segments, [len(own) for own in lanes], summand)
        some = next(iter(by_segment.values()))
        if len(by_segment) == 1 and len(some[0]) == len(sets):
            return some
        combine, nothing = getattr(np, kernel.combine), 0 if kernel.combine == "add" else -np.inf
        totals = tuple(np.full((len(sets), *part.shape[1:]), nothing, float) for part in some)
        for index, parts in by_segment.items():
            for total, part in zip(totals, parts, strict=True):
                total[lanes[index]] = combine(total[lanes[index]], part)
        return totals

    def total_by_set(self, kernel: Kernel, sets: Array, *per_lane: Array) -> HostSums:
        sets = np.asarray(sets)
        segments = self._segments_for(sets)
        arguments = [values.astype(self.dtype) for values in per_lane]
        count = len(arguments[0]) if arguments else 1

        def summand(index: int, rows: slice) -> tuple[Array, ...]:
            return kernel(self._block(segments[index], sets[:, None], rows), *arguments)

        def for_each_set(segment: Segment, part: np.ndarray) -> np.ndarray:
            """A uniform segment is summed once, for all the sets that take it."""
            return np.multiply.outer(segment.masks[sets], part) if segment.is_uniform else part

        lanes = [count if segment.is_uniform else count * len(sets) for segment in segments]
        parts = [
            [for_each_set(segments[index], part) for part in sums]
            for index, sums in self._by_segment(kernel, segments, lanes, summand).items()
        ]
        return tuple(sum(each[1:], each[0]) for each in zip(*parts, strict=True))
