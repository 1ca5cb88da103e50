"""A category column as a code for each row, with all spellings of a level merged."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxlr.errors import InputError
from jaxlr.tables import limits
from jaxlr.tables.frames import cell_text
from jaxlr.tables.hosts import Hosts
from jaxlr.tables.numbers import CODE, Numbers, matches
from jaxlr.tables.text import canonical

MISSING_LEVEL = ""
Place = tuple[int, float, str]
_MOST_REMEMBERED = 2**17


@dataclass(frozen=True)
class Levels:
    """A category column. `keys` identify the levels and are sorted; `names` display them."""

    codes: np.ndarray
    keys: list[str]
    names: list[str]

    def __getitem__(self, rows: Any) -> "Levels":
        return replace(self, codes=self.codes[rows])


def read_levels(
    name: str, cells: pa.Array, decimal: str, hosts: Hosts, known: dict[str, Place]
) -> Levels:
    """`known` keeps the spellings met so far, since a file's chunks mostly repeat them."""
    encoded = cells.fill_null(MISSING_LEVEL).dictionary_encode()
    spellings, codes = encoded.dictionary, encoded.indices.to_numpy()
    if hosts.many:
        everywhere, positions = hosts.union(spellings.to_pylist())
        spellings, codes = pa.array(everywhere, pa.large_string()), positions[codes]
    if len(spellings) > limits.MAX_LEVELS:
        raise InputError(
            f"Column {name!r} has {len(spellings):,} levels and the limit is "
            f"{limits.MAX_LEVELS:,}. Merge levels, or name the column under --drop."
        )
    texts = spellings.to_pylist()
    found = {text: known.get(text) for text in texts}
    fresh = _places([text for text, place in found.items() if place is None], decimal)
    if len(known) < _MOST_REMEMBERED:
        known.update(fresh)
    places = [place or fresh[text] for text, place in found.items()]
    counts = hosts.sum(np.bincount(codes, minlength=len(texts)))
    rarest_first = np.argsort(counts, kind="stable").tolist()
    names = {places[index]: texts[index] for index in rarest_first}
    code_of = {place: code for code, place in enumerate(sorted(names))}
    return Levels(
        np.array([code_of[place] for place in places], dtype=np.int32)[codes],
        [place[2] for place in code_of],
        [names[place] or "(missing)" for place in code_of],
    )


def _places(texts: list[str], decimal: str) -> dict[str, Place]:
    """What sorts each spelling, ending in its key: numbers by value, then words, then a blank."""
    keys = [canonical(text).rstrip(".") or text for text in texts]
    places = [(1 if key else 2, 0.0, key) for key in keys]
    if re.search(r"\d|true|false", " ".join(keys)):
        # A level that is a number is known by its value, so that 12 and 12.0 are one level.
        spellings = pa.array(texts, pa.large_string())
        numbers = Numbers(pc.if_else(matches(spellings, CODE), None, spellings), decimal)
        for index, value in enumerate(numbers.values(decimal).tolist()):
            if value == value:
                places[index] = 0, value, cell_text(value)
    return dict(zip(texts, places, strict=True))
