"""Putting rows on devices once, and running a function of them there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, wraps
from itertools import pairwise
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxlr.kernels.rows import Rows

_AXIS = "rows"
_ALIGNMENT = 64  # bytes: the CPU backend uses a buffer so aligned without copying it


def bucket(rows: int) -> int:
    """The next of four sizes per octave, so that a nearby row count compiles nothing."""
    step = max(1 << max(rows.bit_length() - 3, 0), 256)
    return max(-(-rows // step), 1) * step


def row_mesh(mesh: Mesh | None) -> Mesh | None:
    """All of a mesh's devices along one axis, in the order of their processes."""
    if mesh is None:
        return None
    return Mesh(sorted(mesh.devices.flat, key=lambda device: device.process_index), (_AXIS,))


def _aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


@dataclass(frozen=True)
class Layout:
    """How `count` rows are padded, and divided among a mesh's devices."""

    bounds: np.ndarray  # device d holds the rows from bounds[d] up to bounds[d + 1]
    capacity: int  # of one device
    mesh: Mesh | None = None

    @classmethod
    def of(cls, X: Any, dtype: Any, mesh: Mesh | None, processes: Sequence[int] = ()) -> "Layout":
        """`processes` holds the bounds of each one's rows, if the mesh spans several."""
        if mesh is None and isinstance(X, jax.Array) and X.dtype == dtype:
            return cls(np.array([0, len(X)]), len(X))  # on its device, and used where it lies
        edges = processes or (0, len(X))
        each = 1 if mesh is None else mesh.size // (len(edges) - 1)
        starts = [a + d * (b - a) // each for a, b in pairwise(edges) for d in range(each)]
        bounds = [*starts, edges[-1]]
        return cls(np.array(bounds), bucket(max(b - a for a, b in pairwise(bounds))), mesh)

    @property
    def count(self) -> int:
        return int(self.bounds[-1])

    @property
    def _own_bounds(self) -> np.ndarray:
        """Those of this process's devices."""
        if self.mesh is None or not self.mesh.is_multi_process:
            return self.bounds
        each = len(self.mesh.local_devices)
        return self.bounds[jax.process_index() * each :][: each + 1]

    def _put(self, values: np.ndarray, axis: int = 0) -> jax.Array:
        if self.mesh is None:
            return jax.device_put(values)
        sharding = NamedSharding(self.mesh, PartitionSpec(*[None] * axis, _AXIS))
        return jax.make_array_from_process_local_data(sharding, values)

    def _padded(self, values: np.ndarray, dtype: Any, axis: int, fill: Any, less: Any) -> jax.Array:
        bounds = self._own_bounds - self._own_bounds[0]
        shape = list(values.shape)
        shape[axis] = self.capacity * (len(bounds) - 1)
        padded = _aligned_empty(tuple(shape), dtype)
        source, target = values.swapaxes(0, axis), padded.swapaxes(0, axis)
        for shard, (start, stop) in enumerate(pairwise(bounds)):
            part = target[shard * self.capacity : (shard + 1) * self.capacity]
            if less is None:
                part[: stop - start] = source[start:stop]
            else:
                np.subtract(source[start:stop], less, out=part[: stop - start], casting="unsafe")
            part[stop - start :] = fill
        return self._put(padded, axis)

    def per_row(self, values: np.ndarray, dtype: Any = None) -> jax.Array:
        """Place an array whose last axis runs over the rows of all processes. Padding is zero."""
        own = values[..., self._own_bounds[0] : self._own_bounds[-1]]
        return self._padded(own, dtype or values.dtype, values.ndim - 1, 0, None)

    def rows(
        self, X: Any, y: np.ndarray, weights: np.ndarray, dtype: Any, less: Any, filler: Any = None
    ) -> Rows:
        """Place this process's X minus `less`, which is subtracted before rounding to `dtype`.

        Padding repeats a real row: `filler`, or else the first.
        """
        if not (isinstance(X, jax.Array) and X.dtype == dtype and self.mesh is None):
            X = np.asarray(X)
            filler = X[0] if filler is None else filler
            with np.errstate(over="ignore", invalid="ignore"):  # the solver reports these
                X = self._padded(X, dtype, 0, filler if less is None else filler - less, less)
        bounds = self._own_bounds.astype(np.int32)
        shards: Any = np.diff(bounds), bounds[:-1]
        count, first = shards if self.mesh is None else map(self._put, shards)
        return Rows(X, self.per_row(y, dtype), self.per_row(weights, dtype), count, first)


def _is_rows(node: Any) -> bool:
    return isinstance(node, Rows)


def _spec(node: Any) -> Any:
    if not _is_rows(node):
        return PartitionSpec()
    split, whole = PartitionSpec(_AXIS), PartitionSpec()
    specs = replace(jax.tree.map(lambda _: whole, node), X=split, y=split, weight=split)
    uses = None if node.uses is None else PartitionSpec(None, _AXIS)
    return replace(specs, count=split, first=split, uses=uses)


def program(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function(static, *args)`. If `static.mesh` is set, each device gets its own rows.

    Other arguments, and all results, are the same on every device.
    """

    @partial(jax.jit, static_argnums=0)
    @wraps(function)
    def compiled(static: Any, *args: Any) -> Any:
        axis = None if static.mesh is None else _AXIS

        def own(node: Any) -> Any:
            if not _is_rows(node):
                return node
            return replace(node, count=node.count[0], first=node.first[0], axis=axis)

        def local(*args: Any) -> Any:
            return function(static, *jax.tree.map(own, args, is_leaf=_is_rows))

        if static.mesh is None:
            return local(*args)
        specs = jax.tree.map(_spec, args, is_leaf=_is_rows)
        return jax.shard_map(
            local, mesh=static.mesh, in_specs=specs, out_specs=PartitionSpec(), check_vma=False
        )(*args)

    return compiled
