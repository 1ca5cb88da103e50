"""Rows inside a JAX program. A pass is a loop over blocks, each conditioned as it is read."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import accumulate
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlr.kernels.arrays import spread_index
from jaxlr.kernels.blocks import PlainBlock
from jaxlr.kernels.sums import Kernel
from jaxlr.kernels.units import Units

Sums = tuple[Array, ...]
_STATIC = {"static": True}
_NARROW = 32  # columns: shorter rows than this do not fill a CPU's vectors
_MOST_COPIED = 2**28  # cells: beyond this, memory matters more than a copy's speed
_WORTH_TWO_CORES = 2**18  # rows x (columns + lanes)
_LONE_BLOCK = 2**16  # rows, for one lane: the sum over a longer block would lose digits
# Older XLA copies each block that a loop reads, which costs one lane as much as its sums. Newer XLA
# does not, but is slow on a block beyond the cache.
_SLICES_FREELY, _CACHED_CELLS = jax.__version_info__ >= (0, 12), 2**19
_PLAIN_SUM_BLOCKS = 64  # past this many blocks, float32 sums need compensation


def gather(values: Array, index: Array) -> Array:
    return values.at[index].get(mode="clip", wrap_negative_indices=False)


def window(values: Array, start: Array, size: int, axis: int = 0) -> Array:
    return lax.dynamic_slice_in_dim(values, start, size, axis, allow_negative_indices=False)


def runs_on_cpu(arrays: Any) -> bool:
    """Where a program on these arrays will run. A tracer does not say, so the default decides."""
    for array in jax.tree.leaves(arrays):
        if isinstance(array, Array) and not isinstance(array, jax.core.Tracer):
            return next(iter(array.devices())).platform == "cpu"
    chosen = jax.default_device.value or jax.default_backend()
    return getattr(chosen, "platform", chosen) == "cpu"


def block_rows(lanes: int, columns: int, on_cpu: bool, one_core: bool = False) -> int:
    """Rows per block: a CPU wants rows x lanes in cache, a GPU enough work for each launch.

    XLA spreads a large block over all cores, so a program that has only one takes small ones.
    """
    if on_cpu:
        results, cells = (2**16, 2**18) if one_core else (2**18, 2**20)
        rows = min(
            max(results // lanes, 256), max(cells // columns, 128, 8 * min(lanes, 64)), 2**14
        )
    else:
        rows = max(2**26 // max(lanes, columns), 256)
    return 1 << (rows.bit_length() - 1)


def _even_size(rows: int, wanted: int) -> int:
    """Equal blocks, in multiples of 128 rows, so that the last overlaps little."""
    return rows if rows <= max(wanted, 512) else -(-rows // (-(-rows // wanted) * 128)) * 128


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TracedRows:
    """Under `shard_map`, `axis` names the mesh axis, and each device holds some of the rows.

    Those start at row `first` of the whole, and any padding after them has weight zero.
    """

    X: Array
    y: Array  # (rows,), or (sets, rows)
    weight: Array
    uses: Array | None = None  # (sets, rows)
    units: Units = None  # type: ignore[assignment]
    first: Any = 0
    stride: Any = None
    offset: Array | None = None
    mean_offset: Any = None
    share: Any = None  # (i, n): take only every nth block, from block i
    by_column: tuple[Array, ...] = ()  # parts of a copy, each (blocks, columns, rows)
    lanes: int = field(default=1, metadata=_STATIC)  # of the `vmap`s around a pass
    on_cpu: bool = field(default=True, metadata=_STATIC)
    one_core: bool = field(default=False, metadata=_STATIC)  # as other threads have the rest
    soft_labels: bool = field(default=True, metadata=_STATIC)
    axis: str | None = field(default=None, metadata=_STATIC)

    is_sparse: ClassVar[bool] = False
    samples_freely: ClassVar[bool] = False

    @property
    def count(self) -> int:
        return len(self.X) * (1 if self.axis is None else lax.axis_size(self.axis))

    @property
    def dtype(self) -> Any:
        return self.weight.dtype

    def sample(self, stride: Any) -> "TracedRows":
        is_whole = isinstance(stride, int) and stride == 1
        return self if is_whole else replace(self, stride=jnp.asarray(stride, jnp.int32))

    def across_devices(self, sums: Any, combine: Callable[..., Any] = lax.psum) -> Any:
        return sums if self.axis is None else combine(sums, self.axis)

    def with_column_major_copy(self, many_passes: bool = False) -> "TracedRows":
        """Add X in conditioned, transposed blocks, if its rows are too short to vectorise.

        `many_passes` repay a copy at any width, and one in two parts, which XLA gives a core each.
        """
        (rows, columns), X = self.X.shape, self.X
        is_repaid = columns <= _NARROW or (many_passes and X.size <= _MOST_COPIED)
        if self.by_column or not (self.on_cpu and is_repaid):
            return self
        is_large = rows * (columns + self.lanes) > _WORTH_TWO_CORES and rows > 1024
        parts = 2 if many_passes and is_large and not self.one_core else 1
        size = self._block_size(self.lanes)
        if many_passes and self.lanes == 1:
            longest = max(_CACHED_CELLS // columns, 128) if _SLICES_FREELY else _LONE_BLOCK
            size = _even_size(rows, min(-(-rows // parts), longest, _LONE_BLOCK))
        count = -(-rows // size)

        def part(numbers: np.ndarray) -> Array:
            first, last = numbers[0] * size, numbers[-1] * size
            own = (
                X[first : last + size]
                if last + size <= rows
                else jnp.vstack([X[first:last], X[-size:]])
            )
            return self._conditioned(own).reshape(-1, size, columns).mT

        shares = np.array_split(np.arange(count), min(parts, count))
        return replace(self, by_column=tuple(map(part, shares)))

    def _block_size(self, lanes: int) -> int:
        wanted = block_rows(lanes, self.X.shape[1], self.on_cpu, self.one_core)
        return _even_size(len(self.X), wanted)

    def _conditioned(self, X: Array) -> Array:
        return (X.astype(self.dtype) - self.units.centre) * self.units.gain

    def _block(self, X: Array, pick: Callable[..., Array], live: Any, sets: Any) -> PlainBlock:
        weight = jnp.where(live, pick(self.weight), 0)
        if self.uses is not None:
            weight = weight * gather(pick(self.uses, axis=1), sets).astype(self.dtype)
        y = pick(self.y) if self.y.ndim == 1 else gather(pick(self.y, axis=1), sets)
        block = PlainBlock.of_labels(
            X, y, weight, None if self.offset is None else pick(self.offset)
        )
        return block if self.soft_labels else block._replace(softness=None)

    def take(self, index: Array, sets: Any) -> PlainBlock:
        """The rows at `index`. An index outside X gets weight zero."""
        pick = partial(jnp.take, indices=index, axis=0, mode="clip")
        inside = (index >= 0) & (index < len(self.X))
        return self._block(self._conditioned(pick(self.X)), pick, inside, sets)

    def _numbered_block(
        self, number: Array, size: int, sets: Any, copied: Any = None
    ) -> PlainBlock:
        places = jnp.arange(size, dtype=jnp.int32)
        if self.stride is not None:
            return self.take(spread_index(number * size + places, self.stride), sets)
        # A last block that would overhang slides back, and masks the rows already seen.
        seen = jnp.maximum((number + 1) * size - len(self.X), 0)
        pick = partial(window, start=number * size - seen, size=size)
        live = places >= seen if len(self.X) % size else True
        if copied is not None:
            return self._block(copied, pick, live, sets)._replace(row_axis=1)
        return self._block(self._conditioned(pick(self.X)), pick, live, sets)

    def _copied_pass(self, kernel: Kernel, sets: Any, per_lane: Sums) -> Sums:
        def of_part(blocks: Array, first: int) -> Sums:
            def term(turn: Any) -> Sums:
                turn = jnp.asarray(turn, jnp.int32)
                copied = blocks[0] if len(blocks) == 1 else window(blocks, turn, 1)[0]
                block = self._numbered_block(first + turn, blocks.shape[2], sets, copied)
                return kernel(block, *per_lane)

            return (
                term(0) if len(blocks) == 1 else _accumulate(kernel, term, len(blocks), len(blocks))
            )

        firsts = accumulate(map(len, self.by_column), initial=0)
        parts = zip(*map(of_part, self.by_column, firsts), strict=True)
        return tuple(reduce(getattr(jnp, kernel.combine), each) for each in parts)

    def _pass_over_X(self, kernel: Kernel, sets: Any, lanes: int, per_lane: Sums) -> Sums:
        results = lanes * self.lanes
        multiplies_out = results == 1 and self.on_cpu and jax.__version_info__ >= (0, 12)
        if kernel.copies_rows:
            results = max(results * self.X.shape[1] // 4, 64)
        size = self._block_size(results if self.stride is None else max(results, 64))
        most = -(-len(self.X) // size)
        count = most if self.stride is None else -(-len(self.X) // (size * self.stride))
        first, step = (0, 1) if self.share is None else self.share

        def term(turn: Any) -> Sums:
            number = jnp.asarray(first + turn * step, jnp.int32)
            block = self._numbered_block(number, size, sets)
            return kernel(block._replace(multiplies_out=multiplies_out), *per_lane)

        if most == 1 and self.share is None:
            return term(0)
        return _accumulate(kernel, term, -((first - count) // step), most)

    def _pass(self, kernel: Kernel, sets: Any, lanes: int, per_lane: Sums) -> Sums:
        if self.by_column and lanes == 1 and self.stride is None and not kernel.copies_rows:
            sums = self._copied_pass(kernel, sets, per_lane)
        else:
            sums = self._pass_over_X(kernel, sets, lanes, per_lane)
        return self.across_devices(sums, lax.psum if kernel.combine == "add" else lax.pmax)

    def total(self, kernel: Kernel, sets: Any, *per_lane: Array, where: Any = None) -> Sums:
        lanes = len(per_lane[0]) if per_lane and per_lane[0].ndim > 1 else 1
        return self._pass(kernel, sets, lanes, per_lane)

    def total_by_set(self, kernel: Kernel, sets: Array, *per_lane: Array) -> Sums:
        lanes = len(sets) * (len(per_lane[0]) if per_lane else 1)
        sums = self._pass(kernel, sets[:, None], lanes, per_lane)
        return sums if self.uses is not None else tuple(part[None] for part in sums)


def _accumulate(kernel: Kernel, term: Callable[[Any], Sums], count: Any, most: int) -> Sums:
    """term(0), ..., term(count - 1) combined, where count <= most."""
    nothing, combine = (0, jnp.add) if kernel.combine == "add" else (-jnp.inf, jnp.maximum)
    start = tuple(jnp.full_like(part, nothing) for part in jax.eval_shape(term, 0))
    if most <= _PLAIN_SUM_BLOCKS or kernel.combine != "add":
        return lax.fori_loop(0, count, lambda i, sums: jax.tree.map(combine, sums, term(i)), start)

    def kahan(i: Array, carry: tuple[Sums, Sums]) -> tuple[Sums, Sums]:
        sums, excess = carry
        added = jax.tree.map(jnp.subtract, term(i), excess)
        grown = jax.tree.map(jnp.add, sums, added)
        return grown, jax.tree.map(lambda new, old, step: (new - old) - step, grown, sums, added)

    return lax.fori_loop(0, count, kahan, (start, start))[0]
