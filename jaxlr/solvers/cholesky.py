"""The inverse of a Cholesky factor, so that applying a preconditioner is two matrix products.

On a CPU it is written out in XLA operations. LAPACK's threads keep spinning after each call,
and would slow the passes over the rows that follow by half.
"""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from jaxlr.kernels.indexing import window
from jaxlr.kernels.objective import matmul
from jaxlr.kernels.rows import on_cpu

_update = partial(lax.dynamic_update_slice_in_dim, allow_negative_indices=False)


def inverse_root(matrix: Array) -> Array:
    """Lower triangular W with W @ matrix @ W.T = I. Its last entry is NaN if there is none."""
    size = len(matrix)
    if not on_cpu():
        factor, identity = lax.linalg.cholesky(matrix), jnp.eye(size, dtype=matrix.dtype)
        return lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)
    if size == 1:
        return jnp.where(matrix > 0, lax.rsqrt(matrix), jnp.nan)
    block = 1 if size <= 128 else 64
    index = jnp.arange(size + -size % block, dtype=jnp.int32)
    padding = (index[:, None] == index) & (index >= size)
    matrix = jnp.pad(matrix, (0, len(index) - size)) + padding.astype(matrix.dtype)

    def extend(step: Array, done: Array) -> Array:
        """The next rows of W, from those that are `done`; the rest are still zero."""
        start = jnp.int32(step) * block
        rows = window(matrix, start, block)
        factor = matmul(rows, done.T)
        corner = inverse_root(window(rows, start, block, axis=1) - matmul(factor, factor.T))
        unscaled = _update(-matmul(factor, done), jnp.eye(block, dtype=done.dtype), start, axis=1)
        return _update(done, matmul(corner, unscaled), start, axis=0)

    root: Array = lax.fori_loop(0, len(index) // block, extend, jnp.zeros_like(matrix))
    return root[:size, :size]
