"""Indexing without the operations that allow for a negative index."""

from jax import Array, lax


def gather(values: Array, index: Array) -> Array:
    return values.at[index].get(mode="clip", wrap_negative_indices=False)


def window(values: Array, start: Array, size: int, axis: int = 0) -> Array:
    return lax.dynamic_slice_in_dim(values, start, size, axis, allow_negative_indices=False)


def at(values: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(values, index, keepdims=False, allow_negative_indices=False)


def put(values: Array, value: Array, index: Array) -> Array:
    return lax.dynamic_update_index_in_dim(values, value, index, 0, allow_negative_indices=False)
