"""The rules by which a table's columns become numbers and level codes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxlr.errors import InputError
from jaxlr.tables.dates import to_days
from jaxlr.tables.frames import NUMERIC_KINDS, as_cells, as_floats, match_names
from jaxlr.tables.kinds import CATEGORY, DATE, ID, NUMBER, SENTENCES
from jaxlr.tables.levels import LevelReader, Levels
from jaxlr.tables.numbers import Numbers
from jaxlr.tables.options import ColumnOptions
from jaxlr.tables.origin import GIVEN_DECIMAL, Origin
from jaxlr.tables.parsed import Parsed
from jaxlr.tables.summaries import Table
from jaxlr.tables.text import listing, printable
from jaxlr.type_aliases import PerRow


@dataclass(frozen=True)
class Column:
    """How one column of the training table is read."""

    name: str
    kind: str
    left_out: str = ""  # Why it is not a feature.
    decimal: str = "."
    date_format: str = ""
    exact: bool = False  # Levels that differ in letter case, or as 3.1 and 3.10 do, stay apart.
    percent_points: bool = False  # 12% is 12 to the model.
    reference: str | None = None  # The key of the baseline level, if the user chose it.

    def level_reader(self, decimal: str, options: ColumnOptions) -> LevelReader:
        return LevelReader(decimal, self.exact, self.percent_points, options.missing_in(self.name))


@dataclass(frozen=True)
class Schema:
    """`infer_schema` chooses one, and a model saves it so that new rows are read alike."""

    columns: tuple[Column, ...]
    options: ColumnOptions = field(default_factory=ColumnOptions)
    origin: Origin = field(default_factory=Origin)

    @cached_property
    def _level_readers(self) -> dict[tuple[str, str], LevelReader]:
        """By column and decimal mark. They are kept because they remember spellings."""
        return {}

    @property
    def used(self) -> list[Column]:
        return [column for column in self.columns if not column.left_out]

    @property
    def id_columns(self) -> list[str]:
        return [column.name for column in self.columns if column.kind == ID]

    def notes(self) -> list[str]:
        """Short lines on how the columns were read, and why any was left out."""
        groups: dict[str, list[str]] = {}
        for column in sorted(self.columns, key=lambda column: bool(column.left_out)):
            title = f"Read as {column.kind}"
            if column.left_out:
                title = f"Left out, {column.kind} ({column.left_out})"
            elif column.kind == NUMBER and column.decimal == ",":
                title += " with a decimal comma"
            elif column.exact:
                title += " with each spelling a level"
            groups.setdefault(title, []).append(column.name)
        lines = [printable(f"{title}: {listing(names, 20)}") for title, names in groups.items()]
        return self.origin.notes() + lines

    def check_features(self) -> None:
        if self.used:
            return
        remedy = "Name the columns to use under --features."
        if any(column.left_out == SENTENCES for column in self.columns):
            remedy = (
                "jaxlr does not learn from sentences. Turn them into word counts, as "
                "scikit-learn's CountVectorizer does, and pass that matrix to jaxlr.fit."
            )
        raise InputError(f"No column is left to learn from. {'. '.join(self.notes())}. {remedy}")

    def match(self, names: Sequence[str]) -> dict[str, str]:
        """Each known column's spelling among `names`. A missing feature is an error."""
        found = match_names((column.name for column in self.columns), names)
        if missing := [column.name for column in self.used if column.name not in found]:
            raise InputError(
                f"The table has no column {listing(missing)}, which the model needs. "
                f"Its columns are {listing(names, 30)}."
            )
        return found

    def parse(self, frame: object) -> Parsed:
        """Read a `Table` or data frame by these rules alone, counting the cells that fit none."""
        table = Table.of(frame)
        self.check_features()
        found, given = self.match(list(table.series)), table.frame.attrs.get(GIVEN_DECIMAL)
        columns: dict[str, PerRow | Levels] = {}
        unreadable, disproved = {}, set()
        for rule in self.used:
            name, decimal = rule.name, given or rule.decimal
            if rule.kind == CATEGORY:
                reader = rule.level_reader(decimal, self.options)
                reader = self._level_readers.setdefault((name, decimal), reader)
                columns[name] = reader.read(name, table.text(found[name]).spellings())
                continue
            values, failed, marks = _read_numbers(rule, table, found[name], decimal)
            if codes := self.options.missing_in(name):
                values = np.where(np.isin(values, codes), np.nan, values)
            columns[name] = values
            if failed.any():
                unreadable[name] = int(failed.sum())
            if marks and decimal not in marks and not given:
                disproved.add(decimal)
        for rule in self.used:
            if rule.kind == NUMBER and rule.decimal in disproved:
                _refuse_ambiguous_cells(rule, table.series[found[rule.name]])
        return Parsed(self, len(table.frame), columns, unreadable, table.hosts)


class _Reading(NamedTuple):
    values: PerRow
    unreadable: PerRow
    decimal_marks: set[str]  # those that the cells prove


def _read_numbers(rule: Column, table: Table, name: str, decimal: str) -> _Reading:
    column = table.series[name]
    if rule.kind == DATE:
        days = to_days(column, rule.date_format)
        return _Reading(days, np.isnan(days) & column.notna().to_numpy(), set())
    if column.dtype.kind in NUMERIC_KINDS:
        infinite = np.isinf(values := as_floats(column))
        return _Reading(np.where(infinite, np.nan, values), infinite, set())
    numbers = Numbers(table.cells(name), decimal, rule.percent_points)
    if numbers.contradicts(decimal):
        raise numbers.ambiguity(rule.name, lambda row: "where other cells use another decimal mark")
    return _Reading(numbers.values(decimal), numbers.unreadable, numbers.proven)


def _refuse_ambiguous_cells(rule: Column, column: pd.Series) -> None:
    """Once other columns have changed their mark, training no longer says what 10.911 means."""
    if column.dtype.kind not in NUMERIC_KINDS:
        numbers = Numbers(as_cells(column), None)
        if numbers.ambiguous.any() and rule.decimal not in numbers.proven:
            raise numbers.ambiguity(rule.name, lambda row: "in a table with a new decimal mark")
