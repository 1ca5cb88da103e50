"""`Rows`: all that a solver knows of the data."""

from typing import NamedTuple, Protocol

import numpy as np

from jaxlr.kernels import sums
from jaxlr.kernels.arrays import Array, PerLane, Points, append, namespace
from jaxlr.kernels.sums import Kernel
from jaxlr.kernels.units import Units

ALL_ROWS = 0  # the row set that every `Rows` has
HostSums = tuple[np.ndarray, ...]  # a kernel's results, over all blocks and in float64

# A variance is the difference of two sums, and carries an error of a few eps times the mean square.
_ROUNDING = 64  # eps: a variance under this is no more than that error
_THREE_DIGITS = 4000  # eps: one over this has three right digits


class Outcomes(NamedTuple):
    """What is known of each row beside its columns."""

    y: np.ndarray  # (rows,), or (sets, rows) if each row set has labels of its own
    weights: np.ndarray | None = None  # None for all ones
    offset: np.ndarray | None = None

    @property
    def mean_offset(self) -> float | None:
        return None if self.offset is None else float(np.average(self.offset, weights=self.weights))


class Rows(Protocol):
    """Weighted, labelled rows, and numbered *row sets* that say how often each row is used.

    A fold's training rows are a row set, and so are its held-out rows, and a bootstrap resample.
    """

    @property
    def samples_freely(self) -> bool:
        """Whether a pass over a sample needs no program of its own."""

    @property
    def is_sparse(self) -> bool:
        """Whether a pass costs far less than rows x columns."""

    @property
    def on_cpu(self) -> bool:
        """Whether passes run on a CPU, whose cache limits how many lanes pay."""

    @property
    def count(self) -> int:
        """The number of rows on all devices."""

    @property
    def units(self) -> Units:
        """How the columns that kernels see follow from those of X."""

    @property
    def dtype(self) -> np.dtype:
        """The precision of a pass."""

    @property
    def mean_offset(self) -> Array | float | None:
        """None if the rows have no offset."""

    def total(
        self, kernel: Kernel, sets: PerLane, *per_lane: Array, where: PerLane | None = None
    ) -> tuple[Array, ...]:
        """One pass: each lane's sums over its row set. Lanes outside `where` may be skipped."""

    def total_by_set(self, kernel: Kernel, sets: Array, *per_lane: Array) -> tuple[Array, ...]:
        """Every lane's sums over every one of `sets`, as (sets, lanes, ...)."""

    def sample(self, stride: Array | int) -> "Rows":
        """About one row in every `stride`."""


class Moments(NamedTuple):
    """Weighted statistics of row sets, in conditioned units. The intercept's column comes last."""

    positives: PerLane  # the summed weight of that class
    negatives: PerLane
    mean: Points
    variance: Points  # exactly zero for a constant column
    mean_times_y: Points
    lacks_digits: (
        PerLane  # whether rounding may hide a column's spread, as it lies far from its centre
    )

    @property
    def total(self) -> PerLane:
        return self.positives + self.negatives

    @property
    def mean_square(self) -> Points:
        return self.variance + self.mean**2


def column_moments(rows: Rows, sets: Array, input_eps: float) -> Moments:
    """One pass. A spread within `input_eps` of a column's size is the rounding of a constant."""
    positives, negatives, first, second, with_y = (
        part[:, 0] for part in rows.total_by_set(sums.moment_sums, sets)
    )
    xp = namespace(first)
    total, eps = (positives + negatives)[:, None], xp.finfo(rows.dtype).eps
    mean, mean_square = first / total, second / total
    variance = mean_square - mean**2
    lacks_digits = (variance < _THREE_DIGITS * eps * mean_square)[:, :-1].any(axis=-1)
    offset = append(rows.units.centre * rows.units.gain, 0)
    is_constant = variance <= _ROUNDING * eps * mean_square + (input_eps * (offset + mean)) ** 2
    return Moments(
        positives, negatives, mean, xp.where(is_constant, 0, variance), with_y / total, lacks_digits
    )
