"""What is odd about the cells of rows that are scored."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from jaxlr.tables.encoders import Encoder, Filled
from jaxlr.tables.levels import Levels
from jaxlr.tables.parsed import Parsed
from jaxlr.tables.shifts import Tally
from jaxlr.tables.text import printable


@dataclass(frozen=True)
class Notes:
    """Cells scored as the training average, counted by column. Add them up over chunks."""

    unseen: Counter[str] = field(default_factory=Counter)
    unreadable: Counter[str] = field(default_factory=Counter)
    blank: Counter[str] = field(default_factory=Counter)  # in numbers that have no indicator
    tallies: dict[str, Tally] = field(default_factory=dict)

    @classmethod
    def of(cls, parsed: Parsed, encoders: Mapping[str, Encoder], with_tallies: bool) -> "Notes":
        notes = cls(unreadable=Counter(parsed.unreadable))
        for name, encoder in encoders.items():
            column, unreadable = parsed.columns[name], notes.unreadable[name]
            if isinstance(column, Levels):
                assert not isinstance(encoder, Filled)
                if unseen := encoder.count_unseen(column):
                    notes.unseen[name] = unseen
            elif isinstance(encoder, Filled) and not encoder.indicator:
                blank = int(np.isnan(column).sum()) - unreadable
                if blank > 0:
                    notes.blank[name] = blank
            if with_tallies:
                notes.tallies[name] = Tally.of(column, encoder, unreadable)
        return notes

    def __add__(self, other: "Notes") -> "Notes":
        tallies = {name: self.tallies.get(name, Tally()) + t for name, t in other.tallies.items()}
        return Notes(
            self.unseen + other.unseen,
            self.unreadable + other.unreadable,
            self.blank + other.blank,
            self.tallies | tallies,
        )

    def __bool__(self) -> bool:
        return bool(self.unseen or self.unreadable or self.blank)

    def lines(self) -> list[str]:
        causes = (
            (self.unseen, "with a level that training saw too seldom or never, scored as average"),
            (self.unreadable, "unreadable, scored as missing"),
            (
                self.blank,
                "blank, which training saw too seldom or never, scored as the training mean",
            ),
        )
        return [
            printable(f"Column {name!r}: {count:,} cell{'s' * (count > 1)} {cause}")
            for counts, cause in causes
            for name, count in counts.items()
        ]
