"""Rows in a NumPy array. A pass runs the kernel as it is, block by block."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np

from jaxlr.kernels.arrays import map_arrays, spread_index
from jaxlr.kernels.blocks import Block, PlainBlock, SignedBlock
from jaxlr.kernels.rows import Outcomes
from jaxlr.kernels.sums import Kernel
from jaxlr.kernels.threads import share_out, thread_count
from jaxlr.kernels.units import Units

Sums = tuple[np.ndarray, ...]

# A block's rows x lanes, and its rows x columns. A thread that wants the GIL back after an
# operation sleeps for tens of microseconds, so blocks are larger than a core's own cache.
_RESULT_BYTES, _BLOCK_BYTES = 2**20, 2**23
_MOST_ROWS = 2**15  # in a block, whose sums are rounded in the precision of the pass
_LEAST_ROWS = 128  # a product on fewer spends its time packing its other side
_LEAST_SEGMENT = 256  # rows: a shorter one costs more in calls than it saves in arithmetic
_WORK_PER_THREAD = 2**24  # multiply-adds: half a millisecond, below which a thread gains nothing
_ROW_WORK = 64  # one row's exponential and logarithm, in the same measure


class _Segment(NamedTuple):
    """A run of rows, in the order in which they are held."""

    start: int
    stop: int
    uses: np.ndarray  # (sets,) where each set takes all of the rows or none; or else (sets, rows)


def _segments(uses: np.ndarray) -> tuple[np.ndarray | None, list[_Segment]]:
    """An order that brings together the rows that belong to the same sets, and its segments.

    A lane can then skip the rows that it holds out, and lanes at one point can share their sums.
    """
    count = uses.shape[1]
    unordered = None, [_Segment(0, count, uses)]
    if count < 2 * _LEAST_SEGMENT or uses.max() > 1:
        return unordered
    patterns, most = np.zeros(count, np.uint16), 1
    for members in uses:
        if most > 2**15:  # renumber them, to make room for more bits
            seen = np.bincount(patterns) > 0
            patterns, most = (seen.cumsum() - 1).astype(np.uint16)[patterns], int(seen.sum())
            if most > 2**12:
                return unordered
        patterns, most = 2 * patterns + members, 2 * most
    order = patterns.argsort(kind="stable")
    edges = [0, *(np.flatnonzero(np.diff(patterns[order])) + 1).tolist(), count]
    sizes = np.diff(edges)
    is_long = sizes >= _LEAST_SEGMENT
    if not is_long.all():
        in_long = is_long.repeat(sizes)
        order = np.concatenate([order[in_long], order[~in_long]])
    stops = sizes[is_long].cumsum().tolist()
    starts = [0, *stops]
    segments = [_Segment(a, b, uses[:, order[a]]) for a, b in zip(starts, stops, strict=False)]
    if starts[-1] < count:
        segments.append(_Segment(starts[-1], count, uses.take(order[starts[-1] :], axis=1)))
    return order, segments


def _can_read_in_place(X: np.ndarray, units: Units, dtype: np.dtype) -> bool:
    """Unless a column's offset would cost digits, or its square would overflow."""
    if X.dtype != dtype or not X.flags.c_contiguous:
        return False
    most_offset = 4 if dtype == np.float32 else 64  # in ordinary sizes
    is_ordinary = (abs(units.centre * units.gain) <= most_offset) & (abs(np.log(units.gain)) < 20)
    return bool(is_ordinary.all())


@dataclass(frozen=True)
class _Conditioning:
    """The rows of X, in some order, and how to make signed blocks of them."""

    X: np.ndarray
    order: np.ndarray | None
    sign: np.ndarray
    units: Any  # in X's own precision: a timestamp must lose its centre before it is rounded

    def signed(self, rows: Any, out: np.ndarray | None = None) -> np.ndarray:
        sign, (centre, gain) = self.sign[rows], self.units
        out = np.empty((len(sign), len(centre) + 1), sign.dtype) if out is None else out
        cells = np.subtract(_take(self.X, rows if self.order is None else self.order[rows]), centre)
        cells *= gain
        np.multiply(cells, sign[:, None], out=out[:, :-1], casting="unsafe")
        out[:, -1] = sign
        return out

    def copy(self) -> np.ndarray:
        signed = np.empty((len(self.X), self.X.shape[1] + 1), self.sign.dtype)
        size = max(_RESULT_BYTES // 2 // signed[0].nbytes, 16)

        def write(starts: Iterator[int]) -> None:
            for start in starts:
                self.signed(slice(start, start + size), signed[start : start + size])

        share_out(write, range(0, len(signed), size), signed.size * 64 // _WORK_PER_THREAD)
        return signed


def _take(values: np.ndarray, rows: slice | np.ndarray) -> np.ndarray:
    """`take` is twice as fast as indexing, but would first copy all of a scattered array."""
    if isinstance(rows, np.ndarray) and values.flags.c_contiguous:
        return values.take(rows, axis=0)
    return values[rows]


def _pick(values: np.ndarray | None, rows: slice | np.ndarray) -> Any:
    return None if values is None else values[rows]


@dataclass(frozen=True)
class HostRows:
    units: Units
    _source: _Conditioning
    _in_place: bool
    _signed: np.ndarray | None  # a copy, if X is neither read in place nor made block by block
    _weights: np.ndarray | None
    _offset: np.ndarray | None
    mean_offset: float | None
    _signs: np.ndarray | None  # (sets, rows), if each row set has labels of its own
    _segments: list[_Segment]
    _picks: np.ndarray | None = None  # the rows of a sample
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
        uses: np.ndarray | None,
        units: Units,
        dtype: np.dtype,
        may_copy: bool = True,
    ) -> "HostRows":
        """`uses` is (sets, rows), or None if all rows are the only set."""
        order, segments = None, [_Segment(0, len(X), np.ones(1, np.uint8))]
        signs = 1 - 2 * outcomes.y.view(np.int8)
        if uses is not None:
            order, segments = (
                _segments(uses) if signs.ndim == 1 else (None, [_Segment(0, len(X), uses)])
            )
        held: Any = slice(None) if order is None else order
        sign, weights, offset = map_arrays(
            lambda values: _take(values, held).astype(dtype, copy=False),
            (signs if signs.ndim == 1 else np.ones(len(X)), outcomes.weights, outcomes.offset),
        )
        exact = Units(*(part.astype(np.result_type(X, dtype)) for part in units))
        source, per_row = (
            _Conditioning(X, order, sign, exact),
            (weights, offset, outcomes.mean_offset),
        )
        if signs.ndim == 2:  # no one sign can be folded into a row
            if not _can_read_in_place(X, units, dtype):
                source = _Conditioning(source.copy()[:, :-1].copy(), None, sign, None)
            return cls(units, source, True, None, *per_row, signs, segments)
        # Many lanes repay a copy. One in a wider type would be several times X, though.
        in_place = uses is None and _can_read_in_place(X, units, dtype)
        is_copied = may_copy and not in_place and X.size * dtype.itemsize <= max(X.nbytes, 2**26)
        return cls(
            units, source, in_place, source.copy() if is_copied else None, *per_row, None, segments
        )

    @property
    def count(self) -> int:
        return self._segments[-1].stop

    @property
    def dtype(self) -> np.dtype:
        return self._source.sign.dtype

    def sample(self, stride: int) -> "HostRows":
        if (stride := int(stride)) == 1:
            return self
        if stride in self._samples:
            return self._samples[stride]
        places = spread_index(np.arange(max(self.count // stride, 1)), min(stride, self.count))
        segments = []
        for start, stop, uses in self._segments:
            first, last = places.searchsorted([start, stop]).tolist()
            own = uses if uses.ndim == 1 else uses.take(places[first:last] - start, axis=1)
            segments += [_Segment(first, last, own)] * (last > first)
        picks = places if self._picks is None else self._picks[places]
        self._samples[stride] = replace(self, _segments=segments, _picks=picks, _samples={})
        return self._samples[stride]

    def _block(self, index: int, sets: np.ndarray, span: slice) -> Block:
        """Some rows of one segment, as these row sets use them."""
        rows, source = span if self._picks is None else self._picks[span], self._source
        (start, _, uses), weight = self._segments[index], _pick(self._weights, rows)
        if uses.ndim == 2:
            uses = uses[sets, span.start - start : span.stop - start]
            weight = (
                uses.astype(self.dtype)
                if weight is None
                else (uses * weight).astype(self.dtype, copy=False)
            )
        offset = _pick(self._offset, rows)
        if self._in_place:
            sign = source.sign[rows]
            if self._signs is not None:
                sign = self._signs[:, rows][sets].astype(self.dtype)
            return PlainBlock(_take(source.X, rows), sign, weight, source.units, offset=offset)
        signed = source.signed(rows) if self._signed is None else _take(self._signed, rows)
        return SignedBlock(signed, weight, offset)

    def _blocks(self, kernel: Kernel, lanes: list[int]) -> tuple[list[tuple[int, slice]], int]:
        """The segment and the span of each block, and how many threads they can keep busy."""
        width = len(self.units.gain) + 1
        lane_work = (width**2 // 2 + 8 * width if kernel.copies_rows else width) + _ROW_WORK
        sizes = [segment.stop - segment.start for segment in self._segments]
        work = sum(size * (n * lane_work + 4 * width) for size, n in zip(sizes, lanes, strict=True))
        threads = max(min(work // _WORK_PER_THREAD, thread_count()), 1)
        blocks = []
        for index, (segment, size, count) in enumerate(
            zip(self._segments, sizes, lanes, strict=True)
        ):
            if count:
                cells = width * (4 * count if kernel.copies_rows else 1)
                most = min(_RESULT_BYTES // count, _BLOCK_BYTES // cells) // self.dtype.itemsize
                pieces = -(-size // min(max(most, _LEAST_ROWS), _MOST_ROWS))
                if size * (count * lane_work + 4 * width) > _WORK_PER_THREAD // 4:
                    pieces = min(pieces + -pieces % threads, size)
                edges = [segment.start + size * piece // pieces for piece in range(pieces + 1)]
                blocks += [(index, slice(*span)) for span in pairwise(edges)]
        return blocks, threads

    def _by_segment(
        self, kernel: Kernel, lanes: list[int], summand: Callable[[int, slice], Sums]
    ) -> dict[int, Sums]:
        """Combine `summand(segment, span)` over the blocks of each segment that has `lanes`."""
        combine = getattr(np, kernel.combine)

        def add(totals: dict[int, Sums], index: int, parts: Sums) -> None:
            if index not in totals:
                totals[index] = tuple(part.astype(np.float64) for part in parts)
                return
            for total, part in zip(totals[index], parts, strict=True):
                combine(total, part, out=total)

        def add_up(own: Iterator[tuple[int, slice]]) -> dict[int, Sums]:
            totals: dict[int, Sums] = {}
            for index, span in own:
                add(totals, index, summand(index, span))
            return totals

        totals, *others = share_out(add_up, *self._blocks(kernel, lanes))
        for other in others:
            for index, parts in other.items():
                add(totals, index, parts)
        return totals

    def total(
        self, kernel: Kernel, sets: np.ndarray, *per_lane: np.ndarray, where: Any = None
    ) -> Sums:
        asked = np.arange(len(sets)) if where is None else np.flatnonzero(where)
        lanes = [
            asked if segment.uses.ndim == 2 else asked[segment.uses[sets[asked]] > 0]
            for segment in self._segments
        ]
        if not any(map(len, lanes)):  # a sample can miss a small set altogether
            empty = self._block(0, sets, slice(0, 1))._replace(weight=np.zeros((len(sets), 1)))
            return kernel(empty, *(values.astype(self.dtype) for values in per_lane))
        arguments = [[values[own].astype(self.dtype) for values in per_lane] for own in lanes]

        def summand(index: int, span: slice) -> Sums:
            return kernel(self._block(index, sets[lanes[index]], span), *arguments[index])

        by_segment = self._by_segment(kernel, [len(own) for own in lanes], summand)
        some = next(iter(by_segment.values()))
        if len(by_segment) == 1 and len(some[0]) == len(sets):
            return some
        combine, nothing = getattr(np, kernel.combine), 0 if kernel.combine == "add" else -np.inf
        totals = tuple(np.full((len(sets), *part.shape[1:]), nothing, float) for part in some)
        for index, parts in by_segment.items():
            for total, part in zip(totals, parts, strict=True):
                total[lanes[index]] = combine(total[lanes[index]], part)
        return totals

    def total_by_set(self, kernel: Kernel, sets: np.ndarray, *per_lane: np.ndarray) -> Sums:
        arguments = [values.astype(self.dtype) for values in per_lane]
        count = len(arguments[0]) if arguments else 1

        def summand(index: int, span: slice) -> Sums:
            return kernel(self._block(index, sets[:, None], span), *arguments)

        lanes = [count * len(sets) ** (segment.uses.ndim - 1) for segment in self._segments]
        parts = [
            [np.multiply.outer(uses[sets], part) if uses.ndim == 1 else part for part in sums]
            for index, sums in self._by_segment(kernel, lanes, summand).items()
            for uses in [self._segments[index].uses]
        ]
        return tuple(sum(each[1:], each[0]) for each in zip(*parts, strict=True))
