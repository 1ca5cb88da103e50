"""What lets one function serve NumPy and JAX arrays alike."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypeGuard, TypeVar

import numpy as np

from jaxlr.type_aliases import Array

if TYPE_CHECKING:
    import jax

# NumPy or JAX arrays, named for their shapes. A lane is one fit in a batch of fits, and its point
# has `size` entries: a coefficient for each column, and then the intercept.
PerLane: TypeAlias = Annotated[Array, "lanes"]
PerRow: TypeAlias = Annotated[Array, "lanes rows"]
Points: TypeAlias = Annotated[Array, "lanes size"]
Matrices: TypeAlias = Annotated[Array, "lanes size size"]

Tree = TypeVar("Tree")


def namespace(array: Array) -> ModuleType:
    """`numpy` or `jax.numpy`, whichever `array` belongs to."""
    return array.__array_namespace__()


def is_jax(array: object) -> "TypeGuard[jax.Array]":
    """Whether this is a JAX array. It does not import JAX to find out."""
    return isinstance(array, getattr(sys.modules.get("jax"), "Array", ()))


def dot(left: Array, right: Array, axis: int = 0) -> Array:
    """The last axis of `left` summed against one axis of a matrix or vector."""
    if not isinstance(left, np.ndarray):  # XLA would copy a transposed operand
        return namespace(left).tensordot(left, right, ([-1], [axis]))
    # NumPy's `@` keeps the GIL when the result is small, and `dot` uses BLAS only for matrices.
    right = right.T if axis else right
    if left.ndim <= 2:
        return np.dot(left, right)
    return np.dot(left.reshape(-1, left.shape[-1]), right).reshape(
        left.shape[:-1] + right.shape[1:]
    )


def inner(left: Array, right: Array) -> Array:
    """The inner product along the last axis."""
    return np.vecdot(left, right) if isinstance(left, np.ndarray) else (left * right).sum(-1)


def append(values: Array, last: Array | float) -> Array:
    """`values` with one more entry along the last axis."""
    xp = namespace(values)
    if xp is np:  # in a third of the time
        longer = np.empty((*values.shape[:-1], values.shape[-1] + 1), values.dtype)
        longer[..., :-1], longer[..., -1] = values, last
        return longer
    return xp.concatenate([values, xp.full(values.shape[:-1], last, values.dtype)[..., None]], -1)


def map_arrays(function: Callable[..., Any], tree: Tree, *others: Any) -> Tree:
    """`function` of the matching arrays in nested tuples. Anything else is left as it is."""
    if isinstance(tree, tuple):
        parts = [map_arrays(function, *each) for each in zip(tree, *others, strict=True)]
        return tree._make(parts) if hasattr(tree, "_make") else tuple(parts)  # type: ignore[return-value]
    return function(tree, *others) if hasattr(tree, "ndim") else tree


def scramble(bits: Array) -> Array:
    """A cheap hash of uint32 values: the finaliser of MurmurHash3."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def spread_index(slots: Array, stride: Array | int) -> Array:
    """One row from each run of `stride`, at an irregular offset so that no pattern is missed."""
    offset = scramble(slots.astype("uint32") + 1) % namespace(slots).asarray(stride, "uint32")
    return slots * stride + offset.astype(slots.dtype)
