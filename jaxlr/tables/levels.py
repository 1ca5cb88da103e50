"""A category column as a code for each row, with all spellings of a level merged."""

import re
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxlr.errors import InputError, JaxlrWarning
from jaxlr.hosts.group import Hosts
from jaxlr.system import limits
from jaxlr.tables.frames import cell_text
from jaxlr.tables.numbers import CODE, Numbers, matches
from jaxlr.tables.text import canonical, listing, spelling

MISSING_LEVEL = ""
Place = tuple[int, float, str]
_MOST_REMEMBERED = 2**17
_SLIP_SHARE, _SLIP_ROWS = 0.1, 2  # A spelling no commoner than either is a slip.


@dataclass(frozen=True)
class Levels:
    """A category column. `keys` identify the levels and are sorted; `names` display them."""

    codes: np.ndarray
    keys: list[str]
    names: list[str]

    def __getitem__(self, rows: Any) -> "Levels":
        return replace(self, codes=self.codes[rows])


def read_levels(
    name: str,
    cells: pa.Array,
    place_all: Callable[[list[str]], dict[str, Place]],
    hosts: Hosts,
    known: dict[str, Place],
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
    fresh = place_all([text for text, place in found.items() if place is None])
    if len(known) < _MOST_REMEMBERED:
        known.update(fresh)
    placed = [place or fresh[text] for text, place in found.items()]
    counts = hosts.sum(np.bincount(codes, minlength=len(texts)))
    rarest_first = np.argsort(counts, kind="stable").tolist()
    names = {placed[index]: texts[index] for index in rarest_first}
    code_of = {place: code for code, place in enumerate(sorted(names))}
    return Levels(
        np.array([code_of[place] for place in placed], dtype=np.int32)[codes],
        [place[2] for place in code_of],
        [names[place] if place[2] else "(missing)" for place in code_of],
    )


def places(
    texts: list[str],
    decimal: str = ".",
    exact: bool = False,
    percent_points: bool = False,
    missing: tuple[float, ...] = (),
) -> dict[str, Place]:
    """What sorts each spelling, ending in its key: numbers by value, then words, then a blank."""
    keys = [spelling(text) if exact else canonical(text).rstrip(".") or text for text in texts]
    found = [(1 if key else 2, 0.0, key) for key in keys]
    if re.search(r"\d|true|false", " ".join(keys)):
        # A level that is a number is known by its value, so that 12 and 12.0 are one level.
        cells = pa.array(texts, pa.large_string())
        numbers = Numbers(pc.if_else(matches(cells, CODE), None, cells), decimal, percent_points)
        for index, value in enumerate(numbers.values(decimal).tolist()):
            if value in missing:
                found[index] = 2, 0.0, MISSING_LEVEL
            elif value == value:
                found[index] = 0, value, keys[index] if exact else cell_text(value)
    return dict(zip(texts, found, strict=True))


def spellings_differ(name: str, cells: pa.Array, is_declared: bool, hosts: Hosts) -> bool:
    """Whether spellings that would merge are levels of their own. Warns if that stays open.

    `is_declared` says that the user listed the levels, as in a `pandas.Categorical`.
    """
    counted = cells.drop_null().value_counts()
    own = dict(zip(*(field.to_pylist() for field in counted.flatten()), strict=True))
    groups: dict[str, Counter[str]] = {}
    for part in hosts.gather(own):
        keys = places(list(part)) if is_declared else None
        for text, rows in part.items():
            key = keys[text][2] if keys else canonical(text)
            groups.setdefault(key, Counter())[spelling(text).rstrip(".")] += rows
    rivals: list[str] = []
    for key, rows_by_spelling in groups.items():
        if len(rows_by_spelling) > 1:
            slip = max(_SLIP_ROWS, _SLIP_SHARE * rows_by_spelling.total())
            common = [text for text, rows in rows_by_spelling.items() if rows > slip]
            rivals += common if len(common) > 1 else []
            has_mixed_case = any(not (t.islower() or t.isupper()) for t in rows_by_spelling)
            is_genotype = re.fullmatch(r"(([a-z])\2)+", key) and has_mixed_case
            if is_genotype or (is_declared and key[-1].isdigit()):
                return True
    if rivals and not is_declared and len(groups) > 1:
        warnings.warn(
            f"Column {name!r}: the spellings {listing(sorted(rivals))} are all common, and those "
            "that differ only in letter case are taken as one level. Name the column under "
            "--exact-levels to keep them apart, or under --merge-levels to confirm this.",
            JaxlrWarning,
            stacklevel=2,
        )
        return False
    return bool(rivals)
