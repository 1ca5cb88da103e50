"""Rows in a NumPy array. A pass runs the kernel as it is, on blocks that stay in cache."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from jaxlr.kernels.arrays import spread_index
from jaxlr.kernels.blocks import Block, PlainBlock, SignedBlock
from jaxlr.kernels.sums import Kernel
from jaxlr.kernels.threads import share_out, thread_count
from jaxlr.kernels.units import Units

Sums = tuple[np.ndarray, ...]

# A block's rows x lanes, and its rows x columns. Smaller blocks wait more for the GIL, and larger
# ones leave the cache between one operation and the next.
_RESULT_BYTES, _BLOCK_BYTES = 2**18, 2**20
_LEAST_SEGMENT = 256  # rows: a shorter one costs more in calls than it saves in arithmetic
_WORK_PER_THREAD = 2**21  # in multiply-adds: about what waking a thread costs, three times over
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


class HostRows:
    """`uses` is (sets, rows), or None if the only set is all rows. `weights` may be None for ones.

    X is read in place where that is accurate and no `copy` is asked for. `chosen` lists the rows
    to hold, if not all.
    """

    samples_freely: ClassVar[bool] = True
    on_cpu, device = True, "cpu"

    def __init__(
        self,
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray | None,
        uses: np.ndarray | None,
        units: Units,
        dtype: np.dtype,
        copy: bool = False,
        chosen: np.ndarray | None = None,
    ) -> None:
        self._given, self.units, self.dtype = (X, y, weights, uses), units, dtype
        self.count = len(X) if chosen is None else len(chosen)
        self._samples: dict[int, HostRows] = {}
        self._order, self._segments = chosen, [_Segment(0, self.count, np.ones(1, np.uint8))]
        if uses is not None:
            order, self._segments = _segments(uses if chosen is None else uses.take(chosen, axis=1))
            if order is not None:
                self._order = order if chosen is None else chosen[order]
        held: Any = slice(None) if self._order is None else self._order
        self._sign = (1 - 2 * y[held].view(np.int8)).astype(dtype)
        self._weights = None if weights is None else weights[held].astype(dtype, copy=False)

        self._X, self._signed = X, None
        self._in_place = self._order is None and not copy and _can_read_in_place(X, units, dtype)
        # Subtracting the centre comes before any rounding, or a timestamp would lose its digits.
        self._exact_units = Units(*(part.astype(np.result_type(X, dtype)) for part in units))
        # A copy in a wider type would be several times X, so that one is made block by block.
        is_affordable = self.count * X.shape[1] * dtype.itemsize <= max(X.nbytes, 2**26)
        if is_affordable and not self._in_place:
            self._signed = self._copy()

    def _write_signed(self, span: slice, out: np.ndarray) -> np.ndarray:
        X = self._X[span] if self._order is None else self._X[self._order[span]]
        centre, gain = self._exact_units
        cells = np.subtract(X, centre, dtype=centre.dtype)
        cells *= gain
        np.multiply(cells, self._sign[span, None], out=out[:, :-1], casting="unsafe")
        out[:, -1] = self._sign[span]
        return out

    def _copy(self) -> np.ndarray:
        signed = np.empty((self.count, self._X.shape[1] + 1), self.dtype)
        size = max(_RESULT_BYTES // signed[0].nbytes, 16)

        def write(starts: Iterator[int]) -> None:
            for start in starts:
                self._write_signed(slice(start, start + size), signed[start : start + size])

        share_out(write, range(0, self.count, size), signed.size * 16 // _WORK_PER_THREAD)
        return signed

    def _block(self, span: slice, uses: np.ndarray | None) -> Block:
        weight = None if self._weights is None else self._weights[span]
        if uses is not None:
            weight = uses.astype(self.dtype) if weight is None else uses * weight
        if self._in_place:
            return PlainBlock(self._X[span], self._sign[span], weight, self._exact_units)
        if self._signed is not None:
            return SignedBlock(self._signed[span], weight)
        out = np.empty((span.stop - span.start, self._X.shape[1] + 1), self.dtype)
        return SignedBlock(self._write_signed(span, out), weight)

    def _by_segment(
        self, kernel: Kernel, lanes: list[int], summand: Callable[[int, slice], Sums]
    ) -> dict[int, Sums]:
        """Combine `summand(segment, span)` over the blocks of each segment that has `lanes`."""
        width, combine = self._X.shape[1] + 1, getattr(np, kernel.combine)
        sizes = [segment.stop - segment.start for segment in self._segments]
        lane_work = (width**2 // 4 if kernel.copies_rows else width) + _ROW_WORK
        work = sum(size * (n * lane_work + 4 * width) for size, n in zip(sizes, lanes, strict=True))
        threads = max(min(work // _WORK_PER_THREAD, thread_count()), 1)
        blocks = []
        for index, (segment, size, count) in enumerate(
            zip(self._segments, sizes, lanes, strict=True)
        ):
            if count:
                cells = count * width if kernel.copies_rows else width
                most = min(_RESULT_BYTES // count, _BLOCK_BYTES // cells) // self.dtype.itemsize
                # A matrix product on fewer rows than this spends its time packing the other side.
                pieces = -(-size // max(most, 512 if kernel.copies_rows and count == 1 else 128))
                pieces = min(pieces + -pieces % threads, size)
                edges = [segment.start + size * piece // pieces for piece in range(pieces + 1)]
                blocks += [(index, slice(*edges[i : i + 2])) for i in range(pieces)]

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

        totals, *others = share_out(add_up, blocks, threads)
        for other in others:
            for index, parts in other.items():
                add(totals, index, parts)
        return totals

    def _uses_within(self, index: int, sets: np.ndarray, span: slice) -> np.ndarray | None:
        start, _, uses = self._segments[index]
        return None if uses.ndim == 1 else uses[sets, span.start - start : span.stop - start]

    def total(
        self, kernel: Kernel, sets: np.ndarray, *per_lane: np.ndarray, where: Any = None
    ) -> Sums:
        asked = np.arange(len(sets)) if where is None else np.flatnonzero(where)
        lanes = [
            asked if segment.uses.ndim == 2 else asked[segment.uses[sets[asked]] > 0]
            for segment in self._segments
        ]
        if not any(map(len, lanes)):  # a sample can miss a small set altogether
            empty = self._block(slice(0, 1), np.zeros((len(sets), 1), np.uint8))
            return kernel(empty, *(values.astype(self.dtype) for values in per_lane))
        arguments = [[values[own].astype(self.dtype) for values in per_lane] for own in lanes]

        def summand(index: int, span: slice) -> Sums:
            uses = self._uses_within(index, sets[lanes[index]], span)
            return kernel(self._block(span, uses), *arguments[index])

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
            uses = self._uses_within(index, sets[:, None], span)
            return kernel(self._block(span, uses), *arguments)

        lanes = [count * len(sets) ** (segment.uses.ndim - 1) for segment in self._segments]
        parts = [
            [np.multiply.outer(uses[sets], part) if uses.ndim == 1 else part for part in sums]
            for index, sums in self._by_segment(kernel, lanes, summand).items()
            for uses in [self._segments[index].uses]
        ]
        return tuple(sum(each[1:], each[0]) for each in zip(*parts, strict=True))

    def sample(self, stride: int) -> "HostRows":
        if (stride := int(stride)) == 1:
            return self
        if stride not in self._samples:
            chosen = spread_index(np.arange(len(self._X) // stride), stride)
            sample = HostRows(*self._given, self.units, self.dtype, chosen=chosen)
            self._samples = {stride: sample}  # only the latest, to bound the memory
        return self._samples[stride]
