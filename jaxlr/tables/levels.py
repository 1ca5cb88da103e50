"""A category column as a code for each row, with all spellings of a level merged."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxlr.errors import InputError, warn
from jaxlr.system import limits
from jaxlr.tables.frames import cell_text
from jaxlr.tables.numbers import CODE, Numbers, matches
from jaxlr.tables.summaries import Spellings
from jaxlr.tables.text import canonical, listing, spelling
from jaxlr.type_aliases import PerRow

MISSING_LEVEL = ""
_NUMBERS, _WORDS, _BLANK = range(3)  # the order in which levels are sorted
_MOST_REMEMBERED = 2**17  # spellings; more would make memory grow with the file that is scored
_TYPO_SHARE, _TYPO_ROWS = 0.1, 2  # a spelling that is no commoner than either is a typing error


@dataclass(frozen=True)
class Levels:
    """A category column. `keys` identify the levels and are sorted; `names` display them."""

    codes: PerRow
    keys: list[str]
    names: list[str]

    def __getitem__(self, rows: np.ndarray | slice) -> "Levels":
        return Levels(self.codes[rows], self.keys, self.names)

    def is_blank(self) -> PerRow:
        return (np.array(self.keys) == MISSING_LEVEL).take(self.codes)

    def each_once(self) -> "Levels":
        """A column with one row for each level."""
        return Levels(np.arange(len(self.keys)), self.keys, self.names)


class Place(NamedTuple):
    """Where a level is sorted: numbers come first, by value, then words, and then the blank."""

    section: int
    value: float
    key: str


@dataclass(frozen=True)
class LevelReader:
    """The rules by which the spellings in one column become levels."""

    decimal: str = "."
    exact: bool = False  # letter case counts, and 3.1 differs from 3.10
    percent_points: bool = False
    missing: tuple[float, ...] = ()
    # The spellings met so far, since a file's chunks mostly repeat them.
    _known: dict[str, Place] = field(default_factory=dict, compare=False, repr=False)

    def places(self, texts: Sequence[str]) -> dict[str, Place]:
        keys = [spelling(t) if self.exact else canonical(t).rstrip(".") or t for t in texts]
        found = [Place(_WORDS if key else _BLANK, 0.0, key) for key in keys]
        if re.search(r"\d|true|false", " ".join(keys)):
            # A level that is a number is known by its value, so that 12 and 12.0 are one level.
            cells = pa.array(texts, pa.large_string())
            cells = pc.if_else(matches(cells, CODE), None, cells)
            values = Numbers(cells, self.decimal, self.percent_points).values(self.decimal)
            for index, value in enumerate(values.tolist()):
                if value in self.missing:
                    found[index] = Place(_BLANK, 0.0, MISSING_LEVEL)
                elif not math.isnan(value):
                    key = keys[index] if self.exact else cell_text(value)
                    found[index] = Place(_NUMBERS, value, key)
        return dict(zip(texts, found, strict=True))

    def read(self, name: str, spellings: Spellings) -> Levels:
        texts = spellings.texts
        if len(texts) > limits.MAX_LEVELS:
            raise InputError(
                f"Column {name!r} has {len(texts):,} levels and the limit is "
                f"{limits.MAX_LEVELS:,}. Merge levels, or name the column under --drop."
            )
        fresh = self.places([text for text in texts if text not in self._known])
        places = [fresh.get(text) or self._known[text] for text in texts]
        if len(self._known) < _MOST_REMEMBERED:
            self._known.update(fresh)
        # The commonest spelling of a level comes last, and so names it.
        rarest_first = np.argsort(spellings.counts, kind="stable").tolist()
        names = {places[index]: texts[index] for index in rarest_first}
        code_of = {place: code for code, place in enumerate(sorted(names))}
        return Levels(
            np.array([code_of[place] for place in places], np.int32).take(spellings.codes),
            [place.key for place in code_of],
            [names[place] if place.key else "(missing)" for place in code_of],
        )


def spellings_differ(name: str, spellings: Spellings, is_declared: bool) -> bool:
    """Whether spellings that would merge are levels of their own. Warns if that stays open.

    `is_declared` says that the user listed the levels, as in a `pandas.Categorical`.
    """
    places = LevelReader().places(spellings.texts) if is_declared else None
    levels: dict[str, Counter[str]] = {}
    for text, rows in zip(spellings.texts, spellings.counts.tolist(), strict=True):
        if text:
            key = places[text].key if places else canonical(text)
            levels.setdefault(key, Counter())[spelling(text).rstrip(".")] += rows
    rivals: list[str] = []
    for key, rows_by_spelling in levels.items():
        if len(rows_by_spelling) == 1:
            continue
        has_mixed_case = any(not (t.islower() or t.isupper()) for t in rows_by_spelling)
        is_genotype = re.fullmatch(r"(([a-z])\2)+", key) and has_mixed_case
        if is_genotype or (is_declared and key[-1].isdigit()):
            return True
        typos = max(_TYPO_ROWS, _TYPO_SHARE * rows_by_spelling.total())
        if len(common := [text for text, rows in rows_by_spelling.items() if rows > typos]) > 1:
            rivals += common
    if rivals and not is_declared and len(levels) > 1:
        warn(
            f"Column {name!r}: the spellings {listing(sorted(rivals))} are all common, and those "
            "that differ only in letter case are taken as one level. Name the column under "
            "--exact-levels to keep them apart, or under --merge-levels to confirm this."
        )
        return False
    return bool(rivals)
