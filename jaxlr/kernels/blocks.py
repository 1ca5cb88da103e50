"""A block of rows, in the layouts that kernels can read.

A row's sign is 1 - 2y. Its logit times that sign is its *wrong logit*, the logit of the class
that it does not have. In those terms the labels drop out of every formula.
"""

from copy import copy
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxlr.kernels.arrays import Array, PerLane, PerRow, Points, append, dot, namespace
from jaxlr.kernels.units import Units, unpack

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

_WIDE = 32  # columns, from which multiplying out beats XLA's matrix-vector product
_CACHED_BYTES = 2**20  # a temporary as large as a whole block of X would be written to memory


class PlainBlock(NamedTuple):
    """Rows of X as they lie. Any `units` are applied to the parameters, so X is not copied."""

    X: Array  # (rows, columns)
    sign: Array  # (rows,), or (lanes, rows) if lanes differ in their labels
    weight: Array | None = None  # (rows,) or (lanes, rows); None for all ones
    units: Units | None = None
    softness: Array | None = None  # how far each label lies from 0 or 1
    multiplies_out: bool = False  # for one lane, where XLA's matrix-vector products are slow
    offset: Array | None = None  # (rows,), added to the logits

    @classmethod
    def of_labels(
        cls, X: Array, y: Array, weight: Array, offset: Array | None = None
    ) -> "PlainBlock":
        """For labels anywhere from 0 to 1."""
        xp = namespace(y)
        sign = xp.where(y >= 0.5, -1, xp.ones_like(y))
        return cls(X, sign, weight, softness=xp.minimum(y, 1 - y), offset=offset)

    def _times(self, vector: Array, axis: int) -> Array:
        if self.multiplies_out and vector.shape[-1] > _WIDE:
            spread = vector[..., None, :] if axis else vector[..., None]
            return (self.X * spread).sum(axis - 2)
        return dot(vector, self.X, axis)

    def signed_product(self, points: Points) -> PerRow:
        coef, intercept = unpack(points) if self.units is None else self.units.to_params(points)
        return (self._times(coef, 1) + intercept[..., None]) * self.sign

    def signed_sum(self, per_row: PerRow) -> Points:
        """The weighted sum of the signed rows, each times `per_row`."""
        return self._sum(per_row * weighted(self, self.sign))

    def _sum(self, per_row: PerRow) -> Points:
        sums, total = self._times(per_row, 0), _sum_rows(per_row)
        if self.units is not None:
            sums = (sums - total[..., None] * self.units.centre) * self.units.gain
        return append(sums, total)

    def column_sums(self, weights: PerRow, y: Array) -> tuple[Points, Points, Points]:
        """Under these weights: of the conditioned columns, their squares, and them times y."""
        sums, squares = self._sum(weights), _squares(weights, self.X)
        if self.units is not None:
            centre, gain = self.units
            offset = centre * gain
            squares = squares * gain**2 - offset * (2 * sums[..., :-1] + sums[..., -1:] * offset)
        return sums, append(squares, sums[..., -1]), self._sum(weights * y)

    def sum_squares(self, per_row: PerRow, cap: float) -> Points:
        """Of the conditioned columns, cut off at `cap`, with each row times `per_row`."""
        return dot(per_row, namespace(per_row).minimum(self.design() ** 2, cap**2))

    def design(self) -> Array:
        """The conditioned columns and a column of ones. A row may have either sign."""
        X = self.X if self.units is None else (self.X - self.units.centre) * self.units.gain
        return append(X, 1)


class SignedBlock(NamedTuple):
    """A copy that spares three operations for each row and lane.

    It holds the conditioned columns and a column of ones, with each row times its sign.
    """

    X: Array  # (rows, columns + 1)
    weight: Array | None = None
    offset: Array | None = None
    softness: None = None

    @property
    def sign(self) -> Array:
        return self.X[:, -1]

    def signed_product(self, points: Points) -> PerRow:
        return dot(points, self.X, 1)

    def signed_sum(self, per_row: PerRow) -> Points:
        return dot(weighted(self, per_row), self.X)

    def column_sums(self, weights: PerRow, y: Array) -> tuple[Points, Points, Points]:
        if weights.size > 3 * self.X.size:  # with so many row sets, one wide product is less work
            plain = self.X * self.sign[:, None]
            stacked = np.hstack([plain, plain**2, plain * y[:, None]])
            sums, squares, with_y = np.split(dot(weights, stacked), 3, axis=-1)
            return sums, squares, with_y
        signed = weights * self.sign
        return dot(signed, self.X), _squares(weights, self.X), dot(signed * y, self.X)

    def sum_squares(self, per_row: PerRow, cap: float) -> Points:
        return dot(per_row, np.minimum(self.X**2, cap**2))

    def design(self) -> Array:
        return self.X


class ColumnMajorBlock(NamedTuple):
    """A transposed copy for JAX programs, since XLA vectorises only along the last axis."""

    X: Array  # (columns + 1, rows): the conditioned columns, and a column of ones
    sign: Array
    weight: Array | None
    softness: Array | None
    offset: Array | None

    def signed_product(self, points: Points) -> PerRow:
        return dot(points, self.X) * self.sign

    def signed_sum(self, per_row: PerRow) -> Points:
        return dot(per_row * weighted(self, self.sign), self.X, 1)

    def column_sums(self, weights: PerRow, y: Array) -> tuple[Points, Points, Points]:
        return dot(weights, self.X, 1), dot(weights, self.X**2, 1), dot(weights * y, self.X, 1)

    def sum_squares(self, per_row: PerRow, cap: float) -> Points:
        return dot(per_row, (self.X**2).clip(max=cap**2), 1)

    def design(self) -> Array:
        return self.X.T


class SparseBlock(NamedTuple):
    """Conditioned rows as a SciPy CSR array."""

    X: "csr_array"
    transposed: "csc_array"
    sign: Array
    weight: Array | None = None
    offset: Array | None = None
    softness: None = None

    def signed_product(self, points: Points) -> PerRow:
        return ((self.X @ points[:, :-1].T).T + points[:, -1:]) * self.sign

    def _sum(self, per_row: PerRow, transposed: "csc_array") -> Points:
        flat = per_row.reshape(-1, per_row.shape[-1])
        return append((transposed @ flat.T).T, flat.sum(axis=-1)).reshape(*per_row.shape[:-1], -1)

    def signed_sum(self, per_row: PerRow) -> Points:
        return self._sum(per_row * weighted(self, self.sign), self.transposed)

    def sum_squares(self, per_row: PerRow, cap: float) -> Points:
        squares = copy(self.transposed)
        squares.data = squares.data**2 if cap == np.inf else np.minimum(squares.data**2, cap**2)
        return self._sum(per_row, squares)

    def column_sums(self, weights: PerRow, y: Array) -> tuple[Points, Points, Points]:
        sums, with_y = self._sum(np.stack([weights, weights * y]), self.transposed)
        return sums, self.sum_squares(weights, np.inf), with_y

    def design(self) -> Array:
        return append(self.X.toarray(), 1)


Block = PlainBlock | SignedBlock | ColumnMajorBlock | SparseBlock


def wrong_logits(block: Block, points: Points) -> PerRow:
    """`signed_product` is their part that is linear in the points."""
    moves = block.signed_product(points)
    return moves if block.offset is None else moves + block.offset * block.sign


def weighted(block: Block, per_row: PerRow) -> PerRow:
    return per_row if block.weight is None else per_row * block.weight


def weighted_sum(block: Block, per_row: PerRow) -> PerLane:
    if isinstance(block.weight, np.ndarray) and block.weight.ndim == 1:
        return dot(per_row, block.weight)
    return _sum_rows(weighted(block, per_row))


def _sum_rows(per_row: PerRow) -> PerLane:
    """As a product with ones, which is several times faster than either library's `sum`."""
    xp, rows = namespace(per_row), per_row.shape[-1]
    if xp is np or per_row.size > rows or rows % 128 or rows < 1024:
        return dot(per_row, xp.ones(rows, per_row.dtype))
    # XLA is slow at one long vector. Keep the ones a vector: jaxlib 0.10.2 miscompiles a sum that
    # is fused onto a matrix product.
    return dot(per_row.reshape(*per_row.shape[:-1], -1, 128), xp.ones(128, per_row.dtype)).sum(-1)


def _squares(weights: PerRow, X: Array) -> Array:
    if not isinstance(X, np.ndarray):
        return dot(weights, X**2)
    step = max(_CACHED_BYTES // X[0].nbytes, 64)
    pieces = (slice(start, start + step) for start in range(0, len(X), step))
    return reduce(np.add, (dot(weights[..., rows], X[rows] ** 2) for rows in pieces))
