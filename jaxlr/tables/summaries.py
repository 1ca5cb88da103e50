"""What a table's columns hold, summarised over the rows of every process.

The rules that judge and parse a column read these summaries. They give the same answer on every
process without knowing that there are several.
"""

from collections.abc import Collection
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxlr.errors import InputError
from jaxlr.hosts.group import ALONE, Hosts
from jaxlr.tables.faults import Faults
from jaxlr.tables.frames import NUMERIC_KINDS, as_cells, as_frame, concatenated, filled_cells_at
from jaxlr.tables.number_columns import NumberColumn, NumberReader, merged_commas
from jaxlr.type_aliases import PerRow

_SAMPLE_CELLS = 500  # enough to tell what most of a column's cells look like


def _count_distinct(values: np.ndarray, hosts: Hosts) -> int:
    distinct = np.unique(values)
    return len(np.unique(hosts.concatenate(distinct)) if hosts.many else distinct)


def _hashes(texts: pa.Array) -> np.ndarray:
    """Processes exchange these, since the texts themselves may be most of the table."""
    return pd.util.hash_array(texts.to_numpy(False))


class NumberSummary:
    """A column of floats, with NaN for a blank. `low` and `high` are NaN if all are blank."""

    def __init__(self, values: PerRow, hosts: Hosts) -> None:
        self._values, self._hosts = values, hosts
        ends = [np.fmin.reduce(values, initial=np.nan), np.fmax.reduce(values, initial=np.nan)]
        all_ends = hosts.concatenate(np.array(ends))
        self.low, self.high = float(np.fmin.reduce(all_ends)), float(np.fmax.reduce(all_ends))
        self.rows = hosts.sum(len(values))

    def _count(self, mask: PerRow) -> int:
        return self._hosts.sum(int(np.count_nonzero(mask)))

    def count(self, value: float) -> int:
        return self._count(self._values == value)

    def count_filled(self) -> int:
        return self.rows - self._count(np.isnan(self._values))

    def count_distinct(self) -> int:
        return _count_distinct(self._values[~np.isnan(self._values)], self._hosts)

    def has_fractions(self) -> bool:
        return self._count(np.floor(self._values) < self._values) > 0

    def sample(self, size: int) -> np.ndarray:
        """The filled values among about `size` rows from all along the column."""
        sample = self._hosts.sample(self._values, size)
        return sample[~np.isnan(sample)]


class Spellings(NamedTuple):
    """A column's distinct texts, among which a blank is the empty one."""

    texts: list[str]
    counts: Annotated[np.ndarray, "texts"]
    codes: PerRow  # which text each of this process's rows has


class TextSummary:
    """A column of trimmed text, with null for a blank."""

    def __init__(self, cells: pa.Array, hosts: Hosts) -> None:
        self._cells, self._hosts = cells, hosts

    def count_blanks(self) -> int:
        return self._hosts.sum(int(self._cells.null_count))

    def count_filled(self) -> int:
        return self._hosts.sum(len(self._cells)) - self.count_blanks()

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        return self._cells.dictionary_encode(null_encoding="encode")

    def sample(self) -> list[str]:
        """Filled cells from all along the column."""
        rows = self._hosts.spread(len(self._cells) - self._cells.null_count, _SAMPLE_CELLS)
        return self._hosts.chain(filled_cells_at(self._cells, rows))

    def count_distinct(self) -> int:
        texts = self._encoded.dictionary.drop_null()
        return _count_distinct(_hashes(texts), self._hosts) if self._hosts.many else len(texts)

    def rows_per_text(self) -> float:
        """How many rows share the text of an average filled row."""
        texts, counts = self._cells.drop_null().value_counts().flatten()
        codes = np.unique(self._hosts.concatenate(_hashes(texts)), return_inverse=True)[1]
        sizes = np.bincount(codes, self._hosts.concatenate(counts.to_numpy()))
        return float(sizes @ sizes / sizes.sum())

    def spellings(self) -> Spellings:
        texts = [text or "" for text in self._encoded.dictionary.to_pylist()]
        codes = self._encoded.indices.to_numpy()
        if self._hosts.many:
            texts, places = self._hosts.union(texts)
            codes = places[codes]
        return Spellings(texts, self._hosts.sum(np.bincount(codes, minlength=len(texts))), codes)


class Table:
    """A data frame, or this process's share of one. It keeps the summaries that it has made."""

    def __init__(self, frame: object, hosts: Hosts = ALONE) -> None:
        self.frame, self.hosts = as_frame(frame), hosts
        self.series: dict[str, pd.Series] = dict(self.frame.items())
        self._cells: dict[str, pa.Array] = {}
        self._texts: dict[str, TextSummary] = {}

    @classmethod
    def of(cls, table: object) -> "Table":
        return table if isinstance(table, Table) else cls(table)

    def cells(self, name: str) -> pa.Array:
        """This process's cells of a column, as text."""
        if name not in self._cells:
            self._cells[name] = as_cells(self.series[name])
        return self._cells[name]

    def text(self, name: str) -> TextSummary:
        if name not in self._texts:
            self._texts[name] = self.summarise_text(self.cells(name))
        return self._texts[name]

    def summarise_text(self, cells: pa.Array) -> TextSummary:
        return TextSummary(cells, self.hosts)

    def summarise_numbers(self, values: PerRow) -> NumberSummary:
        return NumberSummary(values, self.hosts)

    def nested_columns(self) -> set[str]:
        """Those whose cells are lists or records."""
        return set(self.hosts.chain([n for n, column in self.series.items() if _is_nested(column)]))

    def numbers_in_text(
        self, names: Collection[str], lenient: Collection[str], faults: Faults
    ) -> dict[str, NumberColumn]:
        """Of these text columns, those that hold numbers."""
        reader = NumberReader({name: self.cells(name) for name in names})
        return reader.read(self.hosts.chain(reader.clues), lenient, faults=faults)

    def decimal_commas(self, own: list[str]) -> list[str]:
        """The columns with a decimal comma, given those in which this process has seen one."""
        return merged_commas(self.hosts.gather(own))

    def holds_numbers(self, column: pd.Series, may_mix: bool) -> bool:
        """A process on which the column is blank has no say."""
        here = column.dtype.kind in NUMERIC_KINDS
        if not self.hosts.many:
            return here
        votes = set(self.hosts.gather(None if column.isna().all() else here)) - {None}
        if len(votes) > 1 and not may_mix:
            raise InputError(
                f"Column {column.name!r} holds numbers on one process and text on another. Correct "
                "the cells, or name the column under --categorical or --drop."
            )
        return all(votes)

    def distinct_values(self, column: pd.Series) -> pd.Series:
        return whole_column(column.drop_duplicates(), self.hosts)

    def declared_levels(self, name: str) -> list[str]:
        """The categories of a `pandas.Categorical`, in the order that the first process has."""
        categories = pd.Series(self.series[name].cat.categories)
        return self.hosts.chain(as_cells(categories).fill_null("").to_pylist())


def _is_nested(column: pd.Series) -> bool:
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.StringDtype):
        return False
    return any(isinstance(cell, list | dict | np.ndarray) for cell in column.dropna()[:1].tolist())


def whole_column(column: pd.Series, hosts: Hosts) -> pd.Series:
    """A column of keys, such as groups or times, with the rows of all processes."""
    if not hosts.many:
        return column
    is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufM"
    parts = hosts.gather(column.to_numpy() if is_plain else as_cells(column).to_pylist())
    return concatenated([pd.Series(part) for part in parts]).rename(column.name)
