"""Rows that stay on a JAX device or mesh. Each pass is one small compiled program."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, TypeGuard

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxlr.kernels.compiling import compiled, is_small_job
from jaxlr.kernels.host_rows import HostRows
from jaxlr.kernels.rows import HostSums, Outcomes
from jaxlr.kernels.sums import Kernel, loss_and_gradient
from jaxlr.kernels.threads import in_threads, thread_count
from jaxlr.kernels.traced_rows import TracedRows, gather, runs_on_cpu
from jaxlr.kernels.units import Units
from jaxlr.type_aliases import Array

_AXIS = "rows"
_LEAST_WIDTH = 20  # lanes: fewer take nearly as long, and the default grid has this many
_USUAL_PASSES = 4  # of a lane that has a good start or few columns
_WORTH_THREADS = 2**20  # rows x (lanes + columns): a smaller pass ends before a thread wakes


def _row_mesh(devices: Iterable[jax.Device]) -> Mesh:
    """The devices along one axis, in the order of their processes."""
    return Mesh(sorted(devices, key=lambda device: (device.process_index, device.id)), (_AXIS,))


def _is_rows(node: object) -> TypeGuard[TracedRows]:
    return isinstance(node, TracedRows)


def _spec(node: object) -> object:
    """How an argument is divided over the mesh: by row if it is rows, and else not at all."""
    if not _is_rows(node):
        return PartitionSpec()
    split, whole = PartitionSpec(_AXIS), jax.tree.map(lambda _: PartitionSpec(), node)
    per_row = {
        name: PartitionSpec(*[None] * (values.ndim - 1), _AXIS)
        for name in ("y", "weight", "masks", "offset")
        if (values := getattr(node, name)) is not None
    }
    return replace(whole, X=split, first=split, **per_row)


class _Call(NamedTuple):
    function: Callable[..., Any]
    static: Hashable
    mesh: Mesh | None
    has_many_lanes: bool
    is_small: bool

    @property
    def options(self) -> dict[str, int]:
        """Wide vectors halve the time of many lanes, but slow down one lane on few columns."""
        return {"xla_cpu_prefer_vector_width": 512} if self.has_many_lanes else {}


@compiled
def on_rows(call: _Call, *args: object) -> Any:
    """On a mesh each device gets its own rows. Other arguments, and all results, are shared."""

    def own(node: object) -> object:
        axis = None if call.mesh is None else _AXIS
        return replace(node, first=node.first[0], axis=axis) if _is_rows(node) else node

    def local(*args: object) -> Any:
        return call.function(call.static, *jax.tree.map(own, args, is_leaf=_is_rows))

    if call.mesh is None:
        return local(*args)
    specs = jax.tree.map(_spec, args, is_leaf=_is_rows)
    return jax.shard_map(
        local, mesh=call.mesh, in_specs=specs, out_specs=PartitionSpec(), check_vma=False
    )(*args)


def _total(
    kernel: Kernel, rows: TracedRows, sets: jax.Array, *per_lane: jax.Array
) -> tuple[Array, ...]:
    return rows.total(kernel, sets, *per_lane)


def _total_by_set(
    kernel: Kernel, rows: TracedRows, sets: jax.Array, *per_lane: jax.Array
) -> tuple[Array, ...]:
    return rows.total_by_set(kernel, sets, *per_lane)


@compiled
def _gather(_: None, X: jax.Array, index: jax.Array) -> jax.Array:
    return gather(X, index)


def fetch_rows(X: jax.Array, index: np.ndarray) -> np.ndarray:
    """A few rows of X, on the host."""
    if len(devices := X.devices()) > 1 or next(iter(devices)).platform == "cpu":
        return np.asarray(X)[index]
    with jax.enable_x64(X.dtype.itemsize == 8), jax.set_mesh(None):
        return jax.device_get(_gather(None, X, index.astype(np.int32)))


class _Placement(NamedTuple):
    """How this process's rows are divided among its devices, each padded to `capacity` rows."""

    mesh: Mesh | None
    bounds: np.ndarray  # its device d holds the rows from bounds[d] up to bounds[d + 1]
    capacity: int
    device: jax.Device | None = None

    @classmethod
    def of(cls, mesh: Mesh, processes: Sequence[int]) -> "_Placement":
        each = mesh.size // (len(processes) - 1)
        starts = [a + d * (b - a) // each for a, b in pairwise(processes) for d in range(each)]
        bounds = np.array([*starts, processes[-1]])
        own = bounds[jax.process_index() * each :][: each + 1] if mesh.is_multi_process else bounds
        return cls(mesh, own, max(int(np.diff(bounds).max()), 1))

    def put(self, values: Array, axis: int = 0) -> jax.Array:
        if self.mesh is None:
            return jax.device_put(values, self.device)
        sharding = NamedSharding(self.mesh, PartitionSpec(*[None] * axis, _AXIS))
        if isinstance(values, jax.Array):
            return jax.device_put(values, sharding)
        return jax.make_array_from_process_local_data(sharding, values)

    def padded(self, own: Array, axis: int = 0, fill: Array | int = 0) -> jax.Array:
        """Place an array whose `axis` runs over this process's rows."""
        sizes = np.diff(self.bounds)
        if (sizes == self.capacity).all():
            return self.put(own, axis)
        own = np.asarray(own).swapaxes(0, axis)
        padded = np.full((len(sizes) * self.capacity, *own.shape[1:]), fill, own.dtype)
        padded[(np.arange(self.capacity) < sizes[:, None]).ravel()] = own
        return self.put(padded.swapaxes(0, axis), axis)

    def per_row(self, values: np.ndarray) -> jax.Array:
        """Place an array whose last axis runs over the rows of all processes."""
        return self.padded(values[..., self.bounds[0] : self.bounds[-1]], values.ndim - 1)


@contextmanager
def _scope(dtype: np.dtype, X: Array, mesh: Mesh | None) -> Iterator[None]:
    """Our precision and our mesh, whatever the caller's are. Both are set for each thread."""
    is_wide = dtype == np.float64 or (isinstance(X, jax.Array) and X.dtype.itemsize == 8)
    with jax.enable_x64(is_wide), jax.set_mesh(mesh):
        yield


@dataclass(frozen=True)
class DeviceRows:
    """`traced` holds the arrays. Its units allow for any shift that was made on the host."""

    traced: TracedRows
    count: int
    units: Units
    dtype: np.dtype
    mesh: Mesh | None
    in_memory: HostRows | None = None  # the same X, where the device is the host's own CPU
    is_read_in_memory: bool = False  # by every pass that is not part of a larger program
    stride: int | None = None
    _widths: set[int] = field(default_factory=set)  # the lane counts that are compiled for

    is_sparse: ClassVar[bool] = False

    @classmethod
    def of(
        cls,
        X: Array,
        outcomes: Outcomes,
        masks: np.ndarray | None,
        units: Units,
        dtype: np.dtype,
        mesh: Mesh | None = None,
        processes: Sequence[int] = (),
        few_passes: bool = False,
    ) -> "DeviceRows":
        """X holds this process's rows, whose bounds are among `processes`; the rest hold all.

        `few_passes`, as around a descent, repay no program, so NumPy makes them if it can.
        """
        (y, weights, offset), count = outcomes, outcomes.y.shape[-1]
        devices = list(X.devices()) if isinstance(X, jax.Array) else [None]
        if mesh is not None or len(devices) > 1:
            mesh = _row_mesh(devices if mesh is None else mesh.devices.flat)
            layout = _Placement.of(mesh, processes or (0, count))
        else:
            layout = _Placement(None, np.array([0, count]), count, devices[0])
        centre, in_memory = units.centre, None
        if mesh is None and (few_passes or isinstance(X, jax.Array)) and runs_on_cpu(X):
            in_memory = HostRows.of(np.asarray(X), outcomes, masks, units, dtype, may_copy=False)
        if isinstance(X, np.ndarray) and X.dtype != dtype:
            # Subtracting the centre comes before any rounding, or a timestamp would lose digits.
            with np.errstate(all="ignore"):  # the column moments show these
                X = np.subtract(X, centre, out=np.empty(X.shape, dtype), casting="unsafe")
            centre = np.zeros_like(centre)
        weights = np.ones(count, dtype) if weights is None else weights.astype(dtype)
        with _scope(dtype, X, mesh):
            placed = layout.padded(X, fill=centre)
            traced = TracedRows(
                placed,
                layout.per_row(y.astype(dtype)),
                layout.per_row(weights),
                None if masks is None else layout.per_row(masks),
                Units(centre.astype(dtype), units.gain.astype(dtype)),
                layout.put(layout.bounds[:-1].astype(np.int32)),
                on_cpu=next(iter(placed.devices())).platform == "cpu",
                soft_labels=False,
                offset=None if offset is None else layout.per_row(offset.astype(dtype)),
                mean_offset=None if offset is None else np.asarray(outcomes.mean_offset, dtype),
            )
        return cls(traced, count, units, dtype, mesh, in_memory, few_passes)

    @property
    def on_cpu(self) -> bool:
        return self.traced.on_cpu

    @property
    def mean_offset(self) -> Array | float | None:
        return self.traced.mean_offset

    @property
    def device(self) -> str:
        kind = next(iter(self.traced.X.devices())).device_kind
        return kind if self.mesh is None else f"{self.mesh.size} x {kind}"

    def call(
        self, function: Callable[..., Any], static: Hashable, lanes: int, *args: object
    ) -> Any:
        """Compile and run `function(static, *args)`, where `args` hold `traced` rows."""
        is_small = getattr(static, "is_small", False)
        if isinstance(static, Kernel):
            passes = lanes * _USUAL_PASSES
            is_small = self.on_cpu and is_small_job(self.count, len(self.units.gain), passes)
        with _scope(self.dtype, self.traced.X, self.mesh):
            return on_rows(_Call(function, static, self.mesh, lanes > 1, is_small), *args)

    @property
    def samples_freely(self) -> bool:
        return self.in_memory is not None

    def sample(self, stride: Array | int) -> "DeviceRows | HostRows":
        """A sample is too small to repay a program, if NumPy can read it where it lies."""
        if self.in_memory is not None:
            return self.in_memory.sample(stride)
        return replace(self, stride=int(stride))

    def _repays_a_program(self, kernel: Kernel) -> bool:
        """Only the solver's own pass is made often. Compiling takes longer than any other runs."""
        return kernel is loss_and_gradient and not self.is_read_in_memory

    def _pass(
        self,
        function: Callable[..., object],
        kernel: Kernel,
        sets: Array,
        per_lane: Sequence[Array],
    ) -> HostSums:
        rows = replace(self.traced, stride=self.stride and np.int32(self.stride))
        arguments = sets.astype(np.int32), *(values.astype(self.dtype) for values in per_lane)
        # XLA's own threads gain little on blocks that fit in cache, so each core takes its own.
        is_large = self.count * (len(sets) + len(self.units.gain)) > _WORTH_THREADS
        threads = thread_count() if is_large and rows.on_cpu and self.mesh is None else 1

        def run(shares: Iterator[int]) -> HostSums:
            share = None if threads == 1 else np.array([next(shares), threads], np.int32)
            own = replace(rows, share=share, one_core=threads > 1)
            return jax.device_get(self.call(function, kernel, len(sets), own, *arguments))

        combine = getattr(np, kernel.combine).reduce
        parts = zip(*in_threads(run, range(threads), threads), strict=True)
        return tuple(combine(each, dtype=np.float64) for each in parts)

    def _is_alone(self, kernel: Kernel) -> bool:
        """Whether one lane gets a program of its own. In a sweep, its usual pass borrows one."""
        return self.traced.masks is None or kernel is not loss_and_gradient

    def _width_for(self, count: int) -> int:
        """As lanes finish, those that are left fill a program that is compiled already."""
        wide_enough = (width for width in self._widths if width >= count)
        self._widths.add(width := min(wide_enough, default=max(count, _LEAST_WIDTH)))
        return width

    def total(
        self, kernel: Kernel, sets: Array, *per_lane: Array, where: Array | None = None
    ) -> HostSums:
        if self.in_memory is not None and not self._repays_a_program(kernel):
            return self.in_memory.total(kernel, sets, *per_lane, where=where)
        count = len(sets)
        width = 1 if count == 1 and self._is_alone(kernel) else self._width_for(count)
        lanes = np.minimum(np.arange(width), count - 1)
        sums = self._pass(_total, kernel, sets[lanes], [values[lanes] for values in per_lane])
        return tuple(part[:count] for part in sums)

    def total_by_set(self, kernel: Kernel, sets: Array, *per_lane: Array) -> HostSums:
        if self.in_memory is not None and not self._repays_a_program(kernel):
            return self.in_memory.total_by_set(kernel, sets, *per_lane)
        if not per_lane:
            return self._pass(_total_by_set, kernel, sets, per_lane)
        # As plain lanes, whose program the next pass needs anyway.
        chosen, lanes = np.indices((len(sets), len(per_lane[0]))).reshape(2, -1)
        sums = self.total(kernel, sets[chosen], *(values[lanes] for values in per_lane))
        return tuple(part.reshape(len(sets), -1, *part.shape[1:]) for part in sums)
