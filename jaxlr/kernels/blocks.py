"""A block of rows, in the two layouts that kernels can read.

A row's sign is 1 - 2y. Its logit times that sign is its *wrong logit*, the logit of the class
that it does not have. In those terms the labels drop out of every formula.
"""

from typing import NamedTuple

from jaxlr.kernels.arrays import Array, PerLane, PerRow, Points, append, dot, namespace
from jaxlr.kernels.units import Units, unpack


class PlainBlock(NamedTuple):
    """Rows of X as they lie. Any `units` are applied to the parameters, so X is not copied."""

    X: Array  # (rows, columns)
    sign: Array  # (rows,)
    weight: Array | None = None  # (rows,) or (lanes, rows); None for all ones
    units: Units | None = None
    softness: Array | None = None  # how far each label lies from 0 or 1

    @classmethod
    def of_labels(cls, X: Array, y: Array, weight: Array) -> "PlainBlock":
        """For labels anywhere from 0 to 1."""
        xp = namespace(y)
        sign = xp.where(y >= 0.5, -1, xp.ones_like(y))
        return cls(X, sign, weight, softness=xp.minimum(y, 1 - y))

    def wrong_logits(self, points: Points) -> PerRow:
        coef, intercept = unpack(points) if self.units is None else self.units.to_params(points)
        return (dot(coef, self.X.T) + intercept[..., None]) * self.sign

    def signed_sum(self, per_row: PerRow) -> Points:
        """The weighted sum of the signed rows, each times `per_row`: `wrong_logits` transposed."""
        per_row = per_row * weighted(self, self.sign)
        sums, total = dot(per_row, self.X), _sum_rows(per_row)
        if self.units is not None:
            sums = (sums - total[..., None] * self.units.centre) * self.units.gain
        return append(sums, total)

    def powers(self, weights: PerRow) -> tuple[Points, Points]:
        """The sums of the conditioned columns, and of their squares, under these weights."""
        total, sums, squares = _sum_rows(weights), dot(weights, self.X), dot(weights, self.X**2)
        if self.units is not None:
            centre, gain = self.units
            shifted = sums - total[..., None] * centre
            sums, squares = shifted * gain, (squares - centre * (sums + shifted)) * gain**2
        return append(sums, total), append(squares, total)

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
    softness: None = None

    @property
    def sign(self) -> Array:
        return self.X[:, -1]

    def wrong_logits(self, points: Points) -> PerRow:
        return dot(points, self.X.T)

    def signed_sum(self, per_row: PerRow) -> Points:
        return dot(weighted(self, per_row), self.X)

    def powers(self, weights: PerRow) -> tuple[Points, Points]:
        return dot(weights * self.sign, self.X), dot(weights, self.X**2)

    def design(self) -> Array:
        return self.X


Block = PlainBlock | SignedBlock


def weighted(block: Block, per_row: PerRow) -> PerRow:
    return per_row if block.weight is None else per_row * block.weight


def weighted_sum(block: Block, per_row: PerRow) -> PerLane:
    if block.weight is not None and block.weight.ndim == 1:
        return dot(per_row, block.weight)
    return _sum_rows(weighted(block, per_row))


def _sum_rows(per_row: PerRow) -> PerLane:
    """As a product with ones, which is several times faster than either library's `sum`."""
    return dot(per_row, namespace(per_row).ones(per_row.shape[-1], per_row.dtype))
