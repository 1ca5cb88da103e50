"""What the column options say about a table, in the table's own column names."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from jaxlr.errors import InputError
from jaxlr.tables.frames import find_column, match_names
from jaxlr.tables.kinds import is_named_as_id
from jaxlr.tables.options import AUTO, ColumnOptions, Interactions


@dataclass(frozen=True)
class Roles:
    categorical: set[str]
    unused: set[str]
    wanted: set[str]  # named under `features`
    exact: set[str]
    merged: set[str]
    lenient: set[str]  # may mix numbers with words
    reference: dict[str, str]

    @classmethod
    def of(cls, frame: pd.DataFrame, options: ColumnOptions) -> "Roles":
        def find(names: str | Iterable[str]) -> set[str]:
            return {find_column(frame, n) for n in ([names] if isinstance(names, str) else names)}

        categorical, unused = find(options.categorical), find(options.drop)
        wanted = find(options.features)
        exact, merged = find(options.exact_levels), find(options.merge_levels)
        reference = {find_column(frame, name): level for name, level in options.reference.items()}
        categorical |= exact | merged | set(reference)
        if wanted:
            unused |= set(frame.columns) - wanted
        lenient = categorical | unused | set(filter(is_named_as_id, frame.columns))
        return cls(categorical, unused, wanted, exact, merged, lenient, reference)


def find_missing(frame: pd.DataFrame, missing: Iterable[float | str]) -> tuple[float | str, ...]:
    """`ColumnOptions.missing`, in the frame's own names."""

    def named(code: str) -> str:
        column, _, number = code.rpartition("=")
        return f"{find_column(frame, column)}={number}"

    return tuple(named(code) if isinstance(code, str) else code for code in missing)


def find_pairs(frame: pd.DataFrame, interactions: Interactions) -> Interactions:
    """`ColumnOptions.interactions`, with each pair once and in the frame's own names."""
    if interactions == AUTO:
        return AUTO
    pairs: dict[frozenset[str], tuple[str, ...]] = {}
    for given in interactions:
        names = _split_pair(given, frame) if isinstance(given, str) else given
        pair = tuple(find_column(frame, name) for name in names)
        if pair[0] == pair[1]:
            raise InputError(f"A pair needs two columns. For a bend in {pair[0]!r}, give --curves.")
        pairs.setdefault(frozenset(pair), pair)
    return tuple(pairs.values())


def _split_pair(text: str, frame: pd.DataFrame) -> Sequence[str]:
    """Split at the colon that leaves two columns' names, since a name may hold a colon itself."""
    splits = [(text[:at], text[at + 1 :]) for at, char in enumerate(text) if char == ":"]
    return max(splits, key=lambda names: len(match_names(names, frame.columns)))
