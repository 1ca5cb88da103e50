"""Rows in a SciPy CSR array, which is never made dense. Passes are in float64."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from jaxlr.kernels.arrays import map_arrays, spread_index
from jaxlr.kernels.blocks import SparseBlock
from jaxlr.kernels.rows import HostSums, Outcomes
from jaxlr.kernels.sums import Kernel
from jaxlr.kernels.threads import in_threads, thread_count
from jaxlr.kernels.units import Units
from jaxlr.type_aliases import Array

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

_ORDINARY = 1e-6, 100  # values of these sizes need no conditioning, so X is read in place
_WORK_PER_THREAD = 2**18  # stored values x lanes: about half a millisecond
_BLOCK_CELLS = 2**22  # of a block's rows x lanes, or of its dense form: 32 MB
_MOSTLY_USED = 0.9  # of the columns: dropping fewer would not repay renumbering the rest


def without_empty_columns(X: "csr_array") -> "tuple[csr_array, np.ndarray | None]":
    """And the columns that are left, if any were dropped. Hashed text leaves most of them empty."""
    is_used = np.zeros(X.shape[1], bool)
    is_used[X.indices] = is_used[0] = True
    if is_used.mean() > _MOSTLY_USED:
        return X, None
    places = (is_used.cumsum() - 1).astype(X.indices.dtype)
    narrow = type(X)((X.data, places[X.indices], X.indptr), (X.shape[0], places[-1] + 1))
    return narrow, np.flatnonzero(is_used)


def sparse_units(X: "csr_array", centred: bool) -> Units:
    """Only a column that is stored in every row can have a centre: any other would fill up."""
    centre, gain = np.zeros(X.shape[1]), np.ones(X.shape[1])
    first = slice(*X.indptr[:2])
    if centred and len(full := _full_columns(X)):
        centre[full] = X.data[first][np.isin(X.indices[first], full)]
    sizes = abs(X.data - centre[X.indices]) if centre.any() else abs(X.data)
    is_ordinary = sizes.max(initial=0) <= _ORDINARY[1] and not sizes[sizes < _ORDINARY[0]].any()
    if centre.any() or not is_ordinary:
        logs = np.bincount(X.indices, np.log(sizes + (sizes == 0)), len(gain))
        counts = np.bincount(X.indices, sizes > 0, len(gain))
        gain = np.nan_to_num(np.exp(-logs / np.maximum(counts, 1)), nan=1, posinf=1)
    return Units(centre, gain)


def _full_columns(X: "csr_array") -> np.ndarray:
    some = np.linspace(0, X.shape[0] - 1, 16).astype(int)
    suspects, counts = np.unique(X[some].indices, return_counts=True)
    if not len(suspects := suspects[counts == len(some)]):
        return suspects
    return suspects[np.bincount(X.indices)[suspects] == X.shape[0]]


@dataclass(frozen=True)
class SparseRows:
    units: Units
    X: "csr_array"  # conditioned
    outcomes: Outcomes
    masks: np.ndarray | None
    mean_offset: float | None
    _samples: dict[int, "SparseRows"] = field(default_factory=dict)
    _views: dict[tuple[int, int], "tuple[csr_array, csc_array]"] = field(default_factory=dict)

    is_sparse: ClassVar[bool] = True
    samples_freely: ClassVar[bool] = True
    on_cpu: ClassVar[bool] = True
    device: ClassVar[str] = "cpu"
    dtype: ClassVar[np.dtype] = np.dtype(np.float64)

    @classmethod
    def of(
        cls, X: "csr_array", outcomes: Outcomes, masks: np.ndarray | None, units: Units
    ) -> "SparseRows":
        data = X.data.astype(cls.dtype, copy=False)
        if units.centre.any() or (units.gain != 1).any():
            data = (data - units.centre[X.indices]) * units.gain[X.indices]
        X = type(X)((data, X.indices, X.indptr), X.shape)
        signs = outcomes._replace(y=1 - 2 * outcomes.y.view(np.int8))
        return cls(units, X, signs, masks, outcomes.mean_offset)

    @property
    def count(self) -> int:
        return self.X.shape[0]

    def with_columns(self, columns: np.ndarray) -> "SparseRows":
        units = Units(self.units.centre[columns], self.units.gain[columns])
        return replace(self, X=self.X[:, columns], units=units, _samples={}, _views={})

    def sample(self, stride: Array | int) -> "SparseRows":
        if (stride := int(stride)) > 1 and stride not in self._samples:
            rows = spread_index(np.arange(max(self.count // stride, 1)), min(stride, self.count))
            outcomes, masks = map_arrays(
                lambda values: values[..., rows], (self.outcomes, self.masks)
            )
            self._samples[stride] = replace(
                self, X=self.X[rows], outcomes=outcomes, masks=masks, _samples={}, _views={}
            )
        return self._samples.get(stride, self)

    def _block(self, sets: Array, span: tuple[int, int]) -> SparseBlock:
        X, rows = self.X, slice(*span)
        if span not in self._views:  # as views, where slicing and transposing would copy
            stored, shape = slice(*X.indptr[list(span)]), (span[1] - span[0], X.shape[1])
            part = type(X)(shape)
            for each in (both := (part, part.T)):
                each.data, each.indices = X.data[stored], X.indices[stored]
                each.indptr = X.indptr[span[0] : span[1] + 1] - stored.start
            self._views[span] = both
        part, transposed = self._views[span]
        signs, weight, offset = map_arrays(lambda values: values[..., rows], self.outcomes)
        if self.masks is not None:
            weight = self.masks[sets, rows] * (1.0 if weight is None else weight)
        sign = (signs if signs.ndim == 1 else signs[sets]).astype(self.dtype)
        return SparseBlock(part, transposed, sign, weight, offset)

    def _pass(
        self, kernel: Kernel, sets: Array, lanes: int, per_lane: tuple[Array, ...]
    ) -> HostSums:
        """Each block ends in a dense sum for every column, so blocks are as few as can be."""
        threads = int(np.clip(self.X.nnz * lanes // _WORK_PER_THREAD, 1, thread_count()))
        cells = self.count * lanes * (self.X.shape[1] if kernel.copies_rows else 1)
        pieces = min(max(threads, 1 << (cells // _BLOCK_CELLS).bit_length()), self.count)
        edges = [self.count * piece // pieces for piece in range(pieces + 1)]

        def combined(parts: Iterator[tuple[Array, ...]]) -> HostSums:
            totals = next(parts)
            for more in parts:
                totals = tuple(map(getattr(np, kernel.combine), totals, more))
            return tuple(map(np.asarray, totals))

        def add_up(spans: Iterator[tuple[int, int]]) -> HostSums:
            return combined(kernel(self._block(sets, span), *per_lane) for span in spans)

        return combined(iter(in_threads(add_up, list(pairwise(edges)), threads)))

    def total(
        self, kernel: Kernel, sets: Array, *per_lane: Array, where: Array | None = None
    ) -> HostSums:
        if where is None or where.all() or not where.any():
            return self._pass(kernel, sets, len(sets), per_lane)
        sums = self.total(kernel, sets[where], *(values[where] for values in per_lane))
        return tuple(part[np.maximum(where.cumsum() - 1, 0)] for part in sums)

    def total_by_set(self, kernel: Kernel, sets: Array, *per_lane: Array) -> HostSums:
        lanes = len(sets) * (len(per_lane[0]) if per_lane else 1)
        sums = self._pass(kernel, sets[:, None], lanes, per_lane)
        return sums if self.masks is not None else tuple(part[None] for part in sums)
