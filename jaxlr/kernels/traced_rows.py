"""Rows inside a JAX program. A pass is a loop over blocks, each conditioned as it is read."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import accumulate
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlr.kernels.arrays import Tree, spread_index
from jaxlr.kernels.block_sizes import IS_NEWER_XLA, block_rows, one_lane_block_rows
from jaxlr.kernels.blocks import ColumnMajorBlock, PlainBlock
from jaxlr.kernels.sums import Kernel
from jaxlr.kernels.units import Units
from jaxlr.type_aliases import Array

Sums = tuple[Array, ...]
Index = Array | int | np.integer

_STATIC = {"static": True}
_NARROW = 32  # columns: shorter rows than this do not fill a CPU's vectors
_MOST_COPIED = 2**28  # cells: beyond this, memory matters more than a copy's speed
_WORTH_TWO_CORES = 2**18  # cells: a smaller pass ends before a second core wakes
_SAMPLE_LANES = 64  # a sample's blocks are as short as for so many lanes, as it has few rows
_PLAIN_SUM_BLOCKS = 64  # past this many blocks, float32 sums need compensation


def gather(values: Array, index: Index) -> jax.Array:
    """`values[index]`, without the code that negative indices would need."""
    return jnp.asarray(values).at[index].get(mode="clip", wrap_negative_indices=False)


def window(values: Array, start: Index, size: int, axis: int = 0) -> jax.Array:
    """`values[start : start + size]`, for a traced start."""
    return lax.dynamic_slice_in_dim(values, start, size, axis, allow_negative_indices=False)


def runs_on_cpu(arrays: object) -> bool:
    """Where a program on these arrays will run. A tracer does not say, so the default decides."""
    for array in jax.tree.leaves(arrays):
        if isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer):
            return next(iter(array.devices())).platform == "cpu"
    chosen = jax.default_device.value or jax.default_backend()
    return getattr(chosen, "platform", chosen) == "cpu"


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TracedRows:
    """Under `shard_map`, `axis` names the mesh axis, and each device holds some of the rows.

    Those start at row `first` of the whole, and any padding after them has weight zero.
    """

    X: jax.Array
    y: Array  # (rows,), or (sets, rows)
    weight: Array
    masks: Array | None  # (sets, rows): how often each row set holds each row
    units: Units
    first: Array = field(default_factory=lambda: np.zeros((), np.int32))
    stride: Index | None = None  # read only one row in every so many
    offset: Array | None = None
    mean_offset: Array | None = None
    share: Array | None = None  # (i, n): read only every nth block, from block i
    by_column: tuple[Array, ...] = ()  # the parts of a copy, each (blocks, columns + 1, rows)
    lanes: int = field(default=1, metadata=_STATIC)  # of the `vmap`s around a pass
    on_cpu: bool = field(default=True, metadata=_STATIC)
    one_core: bool = field(default=False, metadata=_STATIC)  # as other threads have the rest
    soft_labels: bool = field(default=True, metadata=_STATIC)  # which may lie between 0 and 1
    axis: str | None = field(default=None, metadata=_STATIC)

    is_sparse: ClassVar[bool] = False
    samples_freely: ClassVar[bool] = False

    @property
    def count(self) -> int:
        return len(self.X) * (1 if self.axis is None else lax.axis_size(self.axis))

    @property
    def dtype(self) -> np.dtype:
        return self.weight.dtype

    def total(
        self, kernel: Kernel, sets: Index, *per_lane: Array, where: Array | None = None
    ) -> Sums:
        lanes = len(per_lane[0]) if per_lane and per_lane[0].ndim > 1 else 1
        return self._pass(kernel, sets, lanes, per_lane)

    def total_by_set(self, kernel: Kernel, sets: Array, *per_lane: Array) -> Sums:
        lanes = len(sets) * (len(per_lane[0]) if per_lane else 1)
        sums = self._pass(kernel, sets[:, None], lanes, per_lane)
        return sums if self.masks is not None else tuple(part[None] for part in sums)

    def sample(self, stride: Array | int) -> "TracedRows":
        is_whole = isinstance(stride, int) and stride == 1
        return self if is_whole else replace(self, stride=jnp.asarray(stride, jnp.int32))

    def take(self, index: Array, sets: Index) -> PlainBlock:
        """The rows at `index`. An index outside X gets weight zero."""
        pick = partial(jnp.take, indices=index, axis=0, mode="clip")
        inside = (index >= 0) & (index < len(self.X))
        return self._block(self._conditioned(pick(self.X)), pick, inside, sets)

    def across_devices(self, sums: Tree, combine: Callable[..., Tree] = lax.psum) -> Tree:
        return sums if self.axis is None else combine(sums, self.axis)

    def with_column_major_copy(self, many_passes: bool = False) -> "TracedRows":
        """Add X in conditioned, transposed blocks, if its rows are too short to vectorise.

        `many_passes` repay a copy at any width. For one lane it is then made in two parts, which
        XLA runs on a core each.
        """
        (rows, columns), X = self.X.shape, self.X
        is_repaid = columns <= _NARROW or (many_passes and X.size <= _MOST_COPIED)
        if self.by_column or not (self.on_cpu and is_repaid):
            return self
        parts, size = 1, self._block_rows(self.lanes)
        if many_passes and self.lanes == 1:
            parts = 2 if X.size > _WORTH_TWO_CORES and not self.one_core else 1
            size = one_lane_block_rows(rows, columns, parts)

        def part(numbers: np.ndarray) -> Array:
            first, last = numbers[0] * size, numbers[-1] * size
            own = X[first : last + size]
            if last + size > rows:  # the last block slides back
                own = jnp.vstack([X[first:last], X[-size:]])
            blocks = self._conditioned(own).reshape(-1, size, columns).mT
            return jnp.concatenate([blocks, jnp.ones_like(blocks[:, :1])], axis=1)

        numbers = np.arange(-(-rows // size))
        shares = np.array_split(numbers, min(parts, len(numbers)))
        return replace(self, by_column=tuple(map(part, shares)))

    def _block_rows(self, lanes: int) -> int:
        rows, columns = self.X.shape
        return block_rows(rows, columns, lanes, self.on_cpu, self.one_core)

    def _conditioned(self, X: Array) -> Array:
        return (X.astype(self.dtype) - self.units.centre) * self.units.gain

    def _block(
        self, X: Array, pick: Callable[..., Array], counted: Array | bool, sets: Index
    ) -> PlainBlock:
        """`pick` takes this block's entries from an array that has one for each row."""
        weight = jnp.where(counted, pick(self.weight), 0)
        if self.masks is not None:
            weight = weight * gather(pick(self.masks, axis=1), sets).astype(self.dtype)
        y = pick(self.y) if self.y.ndim == 1 else gather(pick(self.y, axis=1), sets)
        offset = None if self.offset is None else pick(self.offset)
        block = PlainBlock.of_labels(X, y, weight, offset)
        return block if self.soft_labels else block._replace(softness=None)

    def _numbered_block(self, number: Array, size: int, sets: Index) -> PlainBlock:
        places = jnp.arange(size, dtype=jnp.int32)
        if self.stride is not None:
            return self.take(spread_index(number * size + places, jnp.asarray(self.stride)), sets)
        # A last block that would overhang slides back, and masks the rows already seen.
        seen = jnp.maximum((number + 1) * size - len(self.X), 0)
        pick = partial(window, start=number * size - seen, size=size)
        counted = places >= seen if len(self.X) % size else True
        return self._block(self._conditioned(pick(self.X)), pick, counted, sets)

    def _pass(self, kernel: Kernel, sets: Index, lanes: int, per_lane: Sums) -> Sums:
        # A kernel that copies its rows needs short blocks, and the copy's may be long.
        suits_copy = not kernel.copies_rows or self._pass_rows(kernel, lanes) == len(self.X)
        if self.by_column and lanes == 1 and self.stride is None and suits_copy:
            sums = self._pass_over_copy(kernel, sets, per_lane)
        else:
            sums = self._pass_over_X(kernel, sets, lanes, per_lane)
        return self.across_devices(sums, lax.psum if kernel.combine == "add" else lax.pmax)

    def _pass_rows(self, kernel: Kernel, lanes: int) -> int:
        """The rows in each block of a pass over X."""
        results = lanes * self.lanes  # for each row
        if kernel.copies_rows:  # a copy is read only once, and so may overflow the cache a little
            results = results * self.X.shape[1] // 4
        if kernel.copies_rows or self.stride is not None:
            results = max(results, _SAMPLE_LANES)
        return self._block_rows(results)

    def _pass_over_X(self, kernel: Kernel, sets: Index, lanes: int, per_lane: Sums) -> Sums:
        size = self._pass_rows(kernel, lanes)
        most = -(-len(self.X) // size)
        count = most if self.stride is None else -(-len(self.X) // (size * self.stride))
        first, step = (0, 1) if self.share is None else self.share
        multiplies_out = lanes * self.lanes == 1 and self.on_cpu and IS_NEWER_XLA

        def of_block(turn: Index) -> Sums:
            block = self._numbered_block(jnp.asarray(first + turn * step, jnp.int32), size, sets)
            return kernel(block._replace(multiplies_out=multiplies_out), *per_lane)

        if most == 1 and self.share is None:
            return of_block(0)
        return _combined(kernel, of_block, -((first - count) // step), most)

    def _pass_over_copy(self, kernel: Kernel, sets: Index, per_lane: Sums) -> Sums:
        def of_part(blocks: Array, first: int) -> Sums:
            count, _, size = blocks.shape

            def of_block(turn: Index) -> Sums:
                turn = jnp.asarray(turn, jnp.int32)
                rows = self._numbered_block(first + turn, size, sets)  # its X is never computed
                X = blocks[0] if count == 1 else window(blocks, turn, 1)[0]
                block = ColumnMajorBlock(X, rows.sign, rows.weight, rows.softness, rows.offset)
                return kernel(block, *per_lane)

            return of_block(0) if count == 1 else _combined(kernel, of_block, count, count)

        firsts = accumulate(map(len, self.by_column), initial=0)
        parts = zip(*map(of_part, self.by_column, firsts), strict=True)
        return tuple(reduce(getattr(jnp, kernel.combine), each) for each in parts)


def _combined(kernel: Kernel, of_block: Callable[[Index], Sums], count: Index, most: int) -> Sums:
    """The results of blocks 0 to count - 1. The count may be traced, and is at most `most`."""
    nothing, combine = (0, jnp.add) if kernel.combine == "add" else (-jnp.inf, jnp.maximum)
    start = tuple(jnp.full_like(part, nothing) for part in jax.eval_shape(of_block, 0))

    def plain(turn: Array, sums: Sums) -> Sums:
        return jax.tree.map(combine, sums, of_block(turn))

    def kahan(turn: Array, carry: tuple[Sums, Sums]) -> tuple[Sums, Sums]:
        sums, excess = carry
        added = jax.tree.map(jnp.subtract, of_block(turn), excess)
        grown = jax.tree.map(jnp.add, sums, added)
        return grown, jax.tree.map(lambda new, old, step: (new - old) - step, grown, sums, added)

    if most <= _PLAIN_SUM_BLOCKS or kernel.combine != "add":
        return lax.fori_loop(0, count, plain, start)
    return lax.fori_loop(0, count, kahan, (start, start))[0]
