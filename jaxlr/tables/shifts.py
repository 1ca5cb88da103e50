"""Noticing that a column no longer holds what it held in training: other units, or other codes."""

from dataclasses import astuple, dataclass

import numpy as np

from jaxlr.tables.encoders import Encoder, Filled, Target
from jaxlr.tables.levels import Levels
from jaxlr.tables.text import printable
from jaxlr.type_aliases import PerRow

# Units differ by 10, 12, 60, 100 or 1,000, and populations seldom by this much.
_FACTOR = 8
# Of a column's cells: a change of units or codes moves all, and a change of customers only some.
_MOST, _NEARLY_ALL = 2 / 3, 0.9
# Fewer cells than these may be outliers, or one new customer.
_FEWEST_FAR, _FEWEST_UNKNOWN = 3, 10


@dataclass(frozen=True)
class Tally:
    """Counts of one column's cells, added over all chunks: a sorted file's first is not typical."""

    filled: int = 0
    unknown: int = 0  # unseen levels, or unreadable numbers
    nonzero: int = 0
    small: int = 0
    large: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*np.add(astuple(self), astuple(other)).tolist())

    @classmethod
    def of(cls, column: PerRow | Levels, encoder: Encoder, unreadable: int) -> "Tally":
        if isinstance(column, Levels):
            assert not isinstance(encoder, Filled)
            filled = ~column.is_blank()
            return cls(int(filled.sum()), encoder.count_unseen(column[filled]))
        assert isinstance(encoder, Filled)
        sizes = np.abs(column[~np.isnan(column)])
        nonzero = sizes[sizes > 0]
        low, typical, high = encoder.sizes or (0, 0, np.inf)
        small = np.count_nonzero(nonzero < min(low, typical / _FACTOR))
        large = np.count_nonzero(nonzero > max(high, typical * _FACTOR))
        return cls(len(sizes) + unreadable, unreadable, len(nonzero), int(small), int(large))

    def shift(self, name: str, encoder: Encoder) -> str | None:
        """What has plainly changed, if anything."""
        recurring = encoder.recurring_share if isinstance(encoder, Target) else 1
        expected, known = recurring * self.filled, self.filled - self.unknown
        if expected >= _FEWEST_UNKNOWN and known <= (1 - _NEARLY_ALL) * expected:
            what = "no numbers" if isinstance(encoder, Filled) else "levels that training never saw"
            return printable(
                f"Column {name!r}: {self.unknown:,} of {self.filled:,} cells are {what}"
            )
        if not isinstance(encoder, Filled):
            return None
        far = max(self.small, self.large)
        if far < _FEWEST_FAR or far <= _MOST * max(self.nonzero, encoder.nonzero_share * known):
            return None
        return printable(
            f"Column {name!r} is on another scale: {far:,} of {known:,} numbers are far "
            f"{'smaller' if far == self.small else 'larger'} than in training, where a typical "
            f"one was {encoder.sizes[1]:.3g}"
        )
