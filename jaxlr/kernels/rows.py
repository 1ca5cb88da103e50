"""All the rows of a problem, and sums over them block by block.

X is never copied: a block is centred, scaled and masked as it is read.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlr.kernels.objective import Block

Sums = TypeVar("Sums")
_STATIC = {"static": True}
_PLAIN_SUM_BLOCKS = 64  # past this many blocks, float32 sums need compensation


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def block_rows(lanes: int, columns: int) -> int:
    """Rows per block: a CPU wants rows x lanes in cache, a GPU enough work for each launch."""
    if on_cpu():
        return min(max(2**18 // lanes, 256), max(2**20 // max(columns, 1), 128), 2**14)
    return max(2**26 // max(lanes, columns), 256)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rows:
    """The first `count` rows of X are real; any others pad it to a size already compiled for.

    Solvers see the columns as (X - centre) * gain. A row's weight is `weight * uses`, where
    `uses` counts how often one fold or resample takes the row. Across devices, each holds
    rows `first` to `first + count` of the whole, and `axis` names the mesh axis.
    """

    X: Array
    y: Array
    weight: Array
    count: Array
    first: Array | int = 0
    uses: Array | None = None
    centre: Array | None = None
    gain: Array | None = None
    by_column: Array | None = None
    lanes: int = field(default=1, metadata=_STATIC)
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

    def with_column_major_copy(self) -> "Rows":
        """Add a transposed X. It nearly halves a pass of few lanes, so long runs repay the copy."""
        return replace(self, by_column=self.X.T)

    def across_devices(self, sums: Sums, combine: Callable[..., Any] = lax.psum) -> Sums:
        return sums if self.axis is None else combine(sums, self.axis)

    def _block(self, X: Array, pick: Callable[[Array], Array], live: Array) -> Block:
        if self.centre is not None:
            X = X - self.centre
        if self.gain is not None:
            X = X * self.gain
        weight = jnp.where(live, pick(self.weight), 0)
        if self.uses is not None:
            weight = weight * pick(self.uses).astype(weight.dtype)
        return Block(X, pick(self.y), weight)

    def window(self, begin: Array | int, size: int) -> Block:
        """`size` rows from `begin`. A window past the end slides back, and masks the overlap."""
        start = jnp.minimum(begin, self.capacity - size)

        def pick(values: Array, axis: int = 0) -> Array:
            return lax.dynamic_slice_in_dim(values, start, size, axis, allow_negative_indices=False)

        index = start + jnp.arange(size, dtype=start.dtype)
        X = pick(self.X) if self.by_column is None else pick(self.by_column, 1).T
        return self._block(X, pick, (index >= begin) & (index < self.count))

    def take(self, index: Array) -> Block:
        """The rows at `index`; an index outside the real rows gets weight zero."""
        inside = jnp.clip(index, 0, self.capacity - 1)

        def pick(values: Array) -> Array:
            return values.at[inside].get(mode="promise_in_bounds", wrap_negative_indices=False)

        return self._block(pick(self.X), pick, (index >= 0) & (index < self.count))


def _blocks(rows: Rows) -> tuple[int, int]:
    """The size and the greatest number of evenly sized blocks."""
    most = -(-rows.capacity // block_rows(rows.lanes, rows.columns))
    return min(-(-rows.capacity // (16 * most)) * 16, rows.capacity), most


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


def sum_blocks(rows: Rows, summand: Callable[[Block], Sums]) -> Sums:
    """One pass over the rows: the sum of `summand` over all blocks on all devices."""
    size, most = _blocks(rows)
    sums = accumulate(lambda i: summand(rows.window(i * size, size)), -(-rows.count // size), most)
    return rows.across_devices(sums)


def max_blocks(rows: Rows, largest: Callable[[Block], Array], floor: Array) -> Array:
    """One pass over the rows: the elementwise maximum of `floor` and each block's `largest`."""
    size, _ = _blocks(rows)

    def grow(i: Array, so_far: Array) -> Array:
        return jnp.maximum(so_far, largest(rows.window(i * size, size)))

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
