"""Putting rows on devices once, and running a function of them there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, wraps
from itertools import pairwise
from math import prod
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxlr.kernels.in_place import ALIGNMENT, MARGIN, InPlace
from jaxlr.kernels.rows import Rows, on_cpu

# XLA's older CPU emitters compile in half the time, and are gone from later versions.
QUICK = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
# These speed up the arithmetic of many lanes, but slow down one lane on few columns.
WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}
_AXIS = "rows"
_WORTH_SHARING = 2**22  # bytes


def _bucket_step(rows: int) -> int:
    return max(1 << max(rows.bit_length() - 3, 0), 256)


def bucket(rows: int) -> int:
    """The next of four sizes per octave, so that a nearby row count compiles nothing."""
    return max(-(-rows // _bucket_step(rows)), 1) * _bucket_step(rows)


def _can_share(X: Any, dtype: Any) -> bool:
    plain = isinstance(X, np.ndarray) and X.dtype == dtype and X.flags.c_contiguous
    return plain and X.flags.aligned and X.nbytes >= _WORTH_SHARING and X.size < 2**31 and on_cpu()


def row_mesh(mesh: Mesh | None) -> Mesh | None:
    """All of a mesh's devices along one axis, in the order of their processes."""
    if mesh is None:
        return None
    return Mesh(sorted(mesh.devices.flat, key=lambda device: device.process_index), (_AXIS,))


def _aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    size = prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


@dataclass(frozen=True)
class Layout:
    """How `count` rows are padded, and divided among a mesh's devices."""

    bounds: np.ndarray  # device d holds the rows from bounds[d] up to bounds[d + 1]
    capacity: int  # of one device
    mesh: Mesh | None = None
    shared: int = 0  # rows of X that are read in place; if any are, the first MARGIN come last

    @classmethod
    def of(
        cls,
        X: Any,
        dtype: Any,
        mesh: Mesh | None,
        processes: Sequence[int] = (),
        any_order: bool = False,
    ) -> "Layout":
        """`processes` holds the bounds of each one's rows, if the mesh spans several."""
        if mesh is None and isinstance(X, jax.Array) and X.dtype == dtype:
            return cls(np.array([0, len(X)]), len(X))  # on its device, and used where it lies
        if mesh is None and any_order and _can_share(X, dtype):
            shared = max(len(X) - 2 * MARGIN, 0) // _bucket_step(len(X)) * _bucket_step(len(X))
            return cls(np.array([0, len(X)]), bucket(len(X)), None, shared)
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

    def _put(self, values: np.ndarray, axis: int = 0) -> Any:
        if self.mesh is None:  # a CPU program takes aligned NumPy arrays as they are
            return values if on_cpu() else jax.device_put(values)
        sharding = NamedSharding(self.mesh, PartitionSpec(*[None] * axis, _AXIS))
        return jax.make_array_from_process_local_data(sharding, values)

    def _padded(
        self, values: np.ndarray, dtype: Any, axis: int, fill: Any, less: Any, skip: int = 0
    ) -> jax.Array:
        """Each device's rows but the first `skip`, minus `less`, followed by `fill`."""
        bounds, capacity = self._own_bounds - self._own_bounds[0], self.capacity - skip
        shape = list(values.shape)
        shape[axis] = capacity * (len(bounds) - 1)
        padded = _aligned_empty(tuple(shape), dtype)
        source, target = values.swapaxes(0, axis), padded.swapaxes(0, axis)
        moved = MARGIN if self.shared else 0
        for shard, (start, stop) in enumerate(pairwise(bounds.tolist())):
            part, main = target[shard * capacity :][:capacity], source[start + moved + skip : stop]
            if less is None:
                part[: len(main)] = main
            else:
                np.subtract(main, less, out=part[: len(main)], casting="unsafe")
            part[len(main) :] = fill
            part[len(main) :][:moved] = source[:moved]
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
        if self.shared:
            X = InPlace.of(X, self.shared, self._padded(X, dtype, 0, X[0], None, self.shared))
        elif not (isinstance(X, jax.Array) and X.dtype == dtype and self.mesh is None):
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


def program(function: Callable[..., Any], options: dict[str, Any] = QUICK) -> Callable[..., Any]:
    """Compile `function(static, *args)`. If `static.mesh` is set, each device gets its own rows.

    Other arguments, and all results, are the same on every device.
    """

    @partial(jax.jit, static_argnums=0, compiler_options=options)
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
