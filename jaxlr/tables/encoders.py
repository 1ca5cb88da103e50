"""What is learned about one column, and the features it becomes.

`look_up` turns a parsed column into one value a row, and `expand` turns a block of those values
into a (features, rows) array. `effect` is `coef @ expand(values)`, by the quickest way.
"""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from jaxlr.tables.levels import MISSING_LEVEL, Levels
from jaxlr.tables.terms import Term
from jaxlr.tables.text import MISSING_WORDS
from jaxlr.type_aliases import PerColumn, PerRow

Features = Annotated[np.ndarray, "features rows"]

FEW_ROWS = 30  # a rate or an effect that rests on fewer rows is mostly noise
REFERENCE, UNSEEN = -1, -2  # the slots of the levels that have no feature of their own


@dataclass(frozen=True)
class Penalised:
    """How each of an encoder's features is penalised.

    Standardising a feature that few rows set would all but free it of the penalty. Such a feature
    is penalised on its own scale, its unit, and its L2 penalty is at least one row's weight.
    """

    units: list[float] = field(default_factory=list, kw_only=True)  # zero to standardise
    least_l2: list[float] = field(default_factory=list, kw_only=True)  # in units of one case


@dataclass(frozen=True)
class Filled(Penalised):
    """A number. A blank takes the training mean, and may set an indicator as well."""

    fill: float
    indicator: bool
    # The training range of the nonzero values' sizes: percentiles 1, 50 and 99, if there are any.
    sizes: list[float] = field(default_factory=list)
    nonzero_share: float = 1.0
    blank_rows: float | None = None
    blank_rate: float | None = None

    def __post_init__(self) -> None:
        if len(self.sizes) not in (0, 3):
            raise ValueError("a range needs three sizes")

    @property
    def suffixes(self) -> list[str]:
        return ["", " (missing)"] if self.indicator else [""]

    def terms(self, column: str) -> list[Term]:
        blank = Term(column, "(missing)", None, self.blank_rows, self.blank_rate)
        return [Term(column), blank] if self.indicator else [Term(column)]

    def look_up(self, column: PerRow | Levels) -> PerRow:
        assert not isinstance(column, Levels)
        return column

    def expand(self, values: PerRow) -> Features:
        gaps = np.isnan(values)
        filled = np.where(gaps, self.fill, values)
        return np.stack([filled, gaps]) if self.indicator else filled[None]

    def effect(self, coef: PerColumn, values: PerRow) -> PerRow:
        # Not BLAS, whose threads would spin on every core while the next chunk is parsed.
        return np.einsum("j,jn->n", coef, self.expand(values))


@dataclass(frozen=True)
class _Category(Penalised):
    levels: list[str]
    names: list[str] = field(kw_only=True)  # each level as training spelt it

    def __post_init__(self) -> None:
        if len(self.names) != len(self.levels):
            raise ValueError("levels and their names do not pair up")

    def _by_row(self, by_level: np.ndarray, column: PerRow | Levels) -> PerRow:
        """Each row's entry, given one for each training level and then one for any other."""
        assert isinstance(column, Levels)
        known = {key: index for index, key in enumerate(self.levels)}
        if MISSING_LEVEL in known:
            known = dict.fromkeys(MISSING_WORDS, known[MISSING_LEVEL]) | known
        positions = [known.get(key, len(self.levels)) for key in column.keys]
        return by_level[positions].take(column.codes)

    def positions(self, column: Levels) -> PerRow:
        """Each row's index among the training levels, or one past the end for an unseen level."""
        return self._by_row(np.arange(len(self.levels) + 1), column)

    def count_unseen(self, column: Levels) -> int:
        return int(np.count_nonzero(self.positions(column) == len(self.levels)))


@dataclass(frozen=True)
class OneHot(_Category):
    """A 0/1 feature for each level or pool of levels. An unseen level takes their `shares`."""

    slots: list[int]  # each level's feature
    suffixes: list[str]
    shares: list[float]  # of the training weight, by feature
    reference: str = ""  # the level that others are compared with
    reference_slot: int = 0  # REFERENCE if it has no feature
    # By slot, and last the reference's if it has none. A rate is left out where rows are few.
    rows: list[float] = field(default_factory=list)
    rates: list[float | None] = field(default_factory=list)

    def __post_init__(self) -> None:
        super().__post_init__()
        width = len(self.suffixes)
        in_range = all(REFERENCE <= slot < width for slot in (*self.slots, self.reference_slot))
        if not in_range or len(self.slots) != len(self.levels) or len(self.shares) != width:
            raise ValueError("levels and features do not pair up")
        if len(self.rows) != len(self.rates) or 0 < len(self.rows) < width:
            raise ValueError("levels and their counts do not pair up")

    def terms(self, column: str) -> list[Term]:
        if not self.rows:  # an old model kept no counts
            return [Term(column, suffix[1:], self.reference) for suffix in self.suffixes]
        base = self.rows[self.reference_slot], self.rates[self.reference_slot]
        return [
            Term(column, suffix[1:], self.reference, self.rows[slot], self.rates[slot], *base)
            for slot, suffix in enumerate(self.suffixes)
        ]

    def look_up(self, column: PerRow | Levels) -> PerRow:
        return self._by_row(np.array([*self.slots, UNSEEN], np.int32), column)

    def expand(self, slots: PerRow) -> Features:
        flags = slots == np.arange(len(self.shares), dtype=slots.dtype)[:, None]
        unseen = slots == UNSEEN
        return np.where(unseen, np.array(self.shares)[:, None], flags) if unseen.any() else flags

    def effect(self, coef: PerColumn, slots: PerRow) -> PerRow:
        return np.append(coef, [coef @ self.shares, 0])[slots]  # ends: UNSEEN, REFERENCE


@dataclass(frozen=True)
class Target(_Category):
    """One feature: how far a level's smoothed log odds lie from those of all rows."""

    effects: list[float]
    recurring_share: float = 1.0  # of the training rows, whose level is one of these
    # By level. A rate is left out where rows are few.
    rows: list[float] = field(default_factory=list)
    rates: list[float | None] = field(default_factory=list)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.effects) != len(self.levels):
            raise ValueError("levels and effects do not pair up")
        if len(self.rows) != len(self.rates) or len(self.rows) not in (0, len(self.levels)):
            raise ValueError("levels and their counts do not pair up")

    @property
    def suffixes(self) -> list[str]:
        return [" (target encoded)"]

    def terms(self, column: str) -> list[Term]:
        return [Term(column, "(target encoded)")]

    def look_up(self, column: PerRow | Levels) -> PerRow:
        return self._by_row(np.array([*self.effects, 0.0]), column)

    def expand(self, effects: PerRow) -> Features:
        return effects[None]

    def effect(self, coef: PerColumn, effects: PerRow) -> PerRow:
        return coef * effects


Encoder = Filled | OneHot | Target
