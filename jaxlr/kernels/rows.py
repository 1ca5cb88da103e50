"""All the rows of a problem, and sums over them block by block.

X is never copied: a block is centred, scaled and masked as it is read.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from math import gcd
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlr.kernels.in_place import InPlace
from jaxlr.kernels.indexing import at, gather, window
from jaxlr.kernels.objective import Block

Sums = TypeVar("Sums")
_NARROW = 32  # columns
_STATIC = {"static": True}
_PLAIN_SUM_BLOCKS = 64  # past this many blocks, float32 sums need compensation


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def block_rows(lanes: int, columns: int, one_core: bool = False) -> int:
    """Rows per block: a CPU wants rows x lanes in cache, a GPU enough work for each launch.

    XLA spreads a large block over all cores, so a program that has only one takes small ones.
    """
    if on_cpu():
        results, cells = (2**16, 2**18) if one_core else (2**18, 2**20)
        rows = min(max(results // lanes, 256), max(cells // columns, 128, 8 * min(lanes, 64)))
        rows = min(rows, 2**14)
    else:
        rows = max(2**26 // max(lanes, columns), 256)
    return 1 << (rows.bit_length() - 1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rows:
    """The first `count` rows of X are real; any others have weight zero, and pad it to a
    size that is already compiled for.

    Solvers see the columns as (X - centre) * gain. A row's weight is `weight * uses`, where
    `uses` counts how often one fold or resample takes the row. Across devices, each holds
    rows `first` to `first + count` of the whole, and `axis` names the mesh axis.
    """

    X: Any  # a matrix, or an `InPlace` one
    y: Array
    weight: Array
    count: Any
    first: Any = 0
    uses: Array | None = None
    centre: Any = None
    gain: Any = None
    by_column: Array | None = None
    lanes: int = field(default=1, metadata=_STATIC)
    one_core: bool = field(default=False, metadata=_STATIC)
    axis: str | None = field(default=None, metadata=_STATIC)

    @property
    def capacity(self) -> int:
        return self.X.shape[0]

    @property
    def columns(self) -> int:
        return self.X.shape[1]

    @property
    def shards(self) -> int:
        return 1 if self.axis is None else lax.axis_size(self.axis)

    @property
    def real_count(self) -> Array:
        """The number of real rows on all devices."""
        return self.across_devices(self.count)

    def with_column_major_copy(self, most_cells: float = 2**22) -> "Rows":
        """Add X in conditioned, transposed blocks, if its rows are too short to vectorise."""
        if not on_cpu() or self.columns > _NARROW or self.X.size > most_cells:
            return self
        size, blocks = _blocks(self)
        X = self.X
        if self.capacity % size:
            X = jnp.concatenate([X[: size * (blocks - 1)], X[-size:]])
        by_column = self._conditioned(X).reshape(blocks, size, -1).transpose(0, 2, 1)
        return replace(self, by_column=by_column)

    def across_devices(self, sums: Sums, combine: Callable[..., Any] = lax.psum) -> Sums:
        return sums if self.axis is None else combine(sums, self.axis)

    def _conditioned(self, X: Array) -> Array:
        return X if self.centre is None else (X - self.centre) * self.gain

    def _block(self, X: Array, pick: Callable[[Array], Array], live: Array | None) -> Block:
        weight = pick(self.weight)
        if self.uses is not None:
            weight = weight * pick(self.uses).astype(weight.dtype)
        weight = weight if live is None else jnp.where(live, weight, 0)
        slow_products = self.lanes == 1 and on_cpu() and jax.__version_info__ >= (0, 12)
        return Block(X, pick(self.y), weight, multiplies_out=slow_products)

    def block(self, number: Array, size: int) -> Block:
        """A last block that would overhang slides back, and masks the rows already seen."""
        start, live = number * size, None
        if self.capacity % size:
            seen = jnp.maximum(start + size - self.capacity, 0)
            start, live = start - seen, jnp.arange(size, dtype=seen.dtype) >= seen

        pick = partial(window, start=start, size=size)
        if self.by_column is not None:
            return self._block(at(self.by_column, number), pick, live)._replace(row_axis=1)
        if isinstance(self.X, InPlace):
            return self._block(self.X.window(start, size, self._conditioned), pick, live)
        return self._block(self._conditioned(pick(self.X)), pick, live)

    def take(self, index: Array) -> Block:
        """The rows at `index`; an index outside X gets weight zero."""
        pick = partial(gather, index=index)
        inside = (index >= 0) & (index < self.capacity)
        X = self.X.gather(index) if isinstance(self.X, InPlace) else pick(self.X)
        return self._block(self._conditioned(X), pick, inside)


def _blocks(rows: Rows) -> tuple[int, int]:
    """The size and the greatest number of blocks: ones that divide the rows evenly, if any do."""
    capacity, wanted = rows.capacity, block_rows(rows.lanes, rows.columns, rows.one_core)
    if rows.by_column is not None:
        return rows.by_column.shape[2], rows.by_column.shape[0]
    if isinstance(rows.X, InPlace):
        size = gcd(capacity, rows.X.shared, wanted)
        return size, capacity // size
    if capacity <= max(wanted, 512):
        return capacity, 1
    size = gcd(capacity, wanted)
    if size < wanted // 2:
        size = -(-capacity // (-(-capacity // wanted) * 128)) * 128
    return size, -(-capacity // size)


def accumulate(term: Callable[[Any], Sums], count: Array, most: int) -> Sums:
    """term(0) + ... + term(count - 1), where count <= most."""
    if most == 1:
        return term(jnp.int32(0))
    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, count))
    if most <= _PLAIN_SUM_BLOCKS:
        return lax.fori_loop(0, count, lambda i, sums: jax.tree.map(jnp.add, sums, term(i)), zero)

    def kahan(i: Array, carry: tuple[Sums, Sums]) -> tuple[Sums, Sums]:
        sums, excess = carry
        added = jax.tree.map(jnp.subtract, term(i), excess)
        grown = jax.tree.map(jnp.add, sums, added)
        return grown, jax.tree.map(lambda new, old, step: (new - old) - step, grown, sums, added)

    return lax.fori_loop(0, count, kahan, (zero, zero))[0]


def sum_blocks(rows: Rows, summand: Callable[..., Sums], beside: Rows | None = None) -> Sums:
    """One pass: the sum of `summand` over all blocks, each with its match in `beside`, if any."""
    size, most = _blocks(rows)

    def term(number: Array) -> Sums:
        return summand(*(each.block(number, size) for each in (rows, beside) if each is not None))

    return rows.across_devices(accumulate(term, -(-rows.count // size), most))


def max_blocks(rows: Rows, largest: Callable[[Block], Array], floor: Array) -> Array:
    """One pass over the rows: the elementwise maximum of `floor` and each block's `largest`."""
    size, _ = _blocks(rows)

    def grow(i: Array, so_far: Array) -> Array:
        return jnp.maximum(so_far, largest(rows.block(i, size)))

    return rows.across_devices(lax.fori_loop(0, -(-rows.count // size), grow, floor), lax.pmax)


def scramble(bits: Array) -> Array:
    """A cheap uint32 hash."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def spread_index(slots: Array, stride: Array) -> Array:
    """One row from each run of `stride`, at an irregular offset so that no pattern is missed."""
    offset = lax.rem(scramble(slots.astype(jnp.uint32) + 1), stride.astype(jnp.uint32))
    return slots * stride + offset.astype(slots.dtype)
