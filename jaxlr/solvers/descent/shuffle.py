"""A seeded order of the rows, at a tenth of the cost of sorting random keys."""

from numbers import Integral

import jax
import jax.numpy as jnp

from jaxlr.errors import InputError
from jaxlr.kernels.arrays import scramble
from jaxlr.type_aliases import Array

# Rounds of rotation. A small grid has few lines to mix, and so needs more of them.
_ROUNDS, _SMALL_GRID_ROUNDS, _SMALL_GRID = 3, 6, 1000


def as_seed(seed: int | Array) -> int | Array:
    """A whole number for each JAX key, such that `jax.random.key(n)` is the seed n."""
    if isinstance(seed, Integral | int):
        return seed
    dtype = getattr(seed, "dtype", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key):
        words: Array = jax.random.key_data(seed)
    elif dtype == jnp.uint32 and seed.shape == (2,):  # from `jax.random.PRNGKey`
        words = seed
    elif dtype is not None and dtype.kind in "iu":
        return seed
    else:
        raise InputError(f"seed must be a whole number or a JAX key; got {seed!r}.")
    return ((scramble(words[..., -2]) ^ words[..., -1]) & (2**31 - 1)).astype(jnp.int32)


def shuffled(positions: Array, count: int, seed: Array | int, epoch: Array) -> Array:
    """The row at each of `positions` in one epoch's order; -1 for a position past the end.

    The rows are laid out on a square grid with a short last line. Rotating every line, then
    every column, by a hashed amount is a bijection, and a few rounds of it mix well.
    """
    bits = max((count.bit_length() + 1) // 2 - 1, 0)
    width, (lines, spare) = 1 << bits, divmod(count, 1 << bits)
    index = positions.astype(jnp.uint32)
    line, column = index >> bits, index & (width - 1)
    key = scramble(scramble(jnp.asarray(seed).astype(jnp.uint32) + 1) + epoch.astype(jnp.uint32))

    def rotate(value: Array, by: Array, size: Array, turn: int) -> Array:
        moved = value + ((scramble(by + scramble(key + turn)) >> 16) * size >> 16)
        return jnp.minimum(moved, moved - size)  # unsigned, so this is `moved % size`

    for turn in range(0, 2 * (_ROUNDS if count > _SMALL_GRID else _SMALL_GRID_ROUNDS), 2):
        line_length = jnp.where(line < lines, jnp.uint32(width), jnp.uint32(spare))
        column = rotate(column, line, line_length, turn)
        line = rotate(line, column, lines + (column < spare).astype(jnp.uint32), turn + 1)
    return jnp.where(positions < count, (line << bits | column).astype(jnp.int32), -1)
