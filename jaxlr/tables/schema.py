"""The rules by which a table's columns become numbers and level codes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxlr.errors import InputError
from jaxlr.hosts.group import ALONE, Hosts
from jaxlr.tables import kinds
from jaxlr.tables.dates import date_format, to_days
from jaxlr.tables.faults import RAISING, Faults
from jaxlr.tables.frames import as_cells, as_frame, find_column, match_names
from jaxlr.tables.kinds import CATEGORY, DATE, ID, NUMBER
from jaxlr.tables.levels import MISSING_LEVEL, Levels, Place, places, read_levels, spellings_differ
from jaxlr.tables.numbers import Numbers, read_number_columns
from jaxlr.tables.options import COLUMN_LISTS, ColumnOptions
from jaxlr.tables.origin import GIVEN_DECIMAL, Origin
from jaxlr.tables.pairs import find_pairs
from jaxlr.tables.parts import merged_commas, whole_column
from jaxlr.tables.text import listing, printable

_NUMERIC = "biufm"  # NumPy kinds: flags, whole numbers, floats and durations.
_NO_CELLS = pa.array([], pa.large_string())


@dataclass(frozen=True)
class Column:
    name: str
    kind: str
    left_out: str = ""  # Why it is not a feature.
    decimal: str = "."
    date_format: str = ""
    exact: bool = False  # Levels that differ in letter case, or as 3.1 and 3.10 do, stay apart.
    percent_points: bool = False  # 12% is 12 to the model.
    reference: str | None = None  # The key of the baseline level, if the user chose it.


@dataclass(frozen=True)
class Roles:
    """What the options say about a table's columns, by their names in it."""

    categorical: set[str]
    unused: set[str]
    wanted: set[str]
    exact: set[str]
    merged: set[str]
    lenient: set[str]  # may mix numbers with words
    reference: dict[str, Any]

    @classmethod
    def of(cls, frame: pd.DataFrame, options: ColumnOptions) -> "Roles":
        named = (getattr(options, option) for option in COLUMN_LISTS)
        categorical, unused, wanted, exact, merged = (
            {find_column(frame, name) for name in ([names] if isinstance(names, str) else names)}
            for names in named
        )
        reference = {find_column(frame, name): level for name, level in options.reference.items()}
        categorical |= exact | merged | set(reference)
        unused |= set(frame.columns) - wanted if wanted else set()
        ids = set(filter(kinds.is_named_as_id, frame.columns))
        return cls(
            categorical, unused, wanted, exact, merged, categorical | unused | ids, reference
        )


@dataclass(frozen=True)
class Parsed:
    """The feature columns, as float64 with NaN for a gap or as `Levels`."""

    schema: "Schema"
    rows: int
    columns: dict[str, np.ndarray | Levels]
    unreadable: dict[str, int]
    hosts: Hosts = ALONE

    def __len__(self) -> int:
        return self.rows

    def take(self, rows: Any) -> "Parsed":
        """The rows at these indices, or under this mask."""
        rows, hosts = self.hosts.take(rows)
        rows = np.arange(self.rows)[rows]
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, rows=len(rows), columns=columns, hosts=hosts)

    @property
    def missing_rates(self) -> dict[str, float]:
        def gaps(column: np.ndarray | Levels) -> np.ndarray:
            if not isinstance(column, Levels):
                return np.isnan(column)
            return (np.array(column.keys) == MISSING_LEVEL)[column.codes]

        counts = self.hosts.sum(np.array([gaps(column).sum() for column in self.columns.values()]))
        return dict(zip(self.columns, (counts / self.hosts.sum(self.rows)).tolist(), strict=True))

    @property
    def is_plain(self) -> bool:
        """Whether all are straight numbers without gaps, so that any rows give one encoding."""
        odd = any(isinstance(c, Levels) or np.isnan(c).any() for c in self.columns.values())
        return self.schema.options.is_straight and not self.hosts.sum(odd)


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    options: ColumnOptions = field(default_factory=ColumnOptions)
    origin: Origin = field(default_factory=Origin)

    @classmethod
    def infer(
        cls,
        frame: Any,
        options: ColumnOptions | None = None,
        hosts: Hosts = ALONE,
        faults: Faults = RAISING,
    ) -> "Schema":
        """Judge every column of `frame`, which must not include the labels."""
        frame, options = as_frame(frame), options or ColumnOptions()
        options = replace(options, interactions=find_pairs(frame, options.interactions))
        origin, roles = Origin.of(frame), Roles.of(frame, options)
        series = dict(frame.items())
        nested = set().union(*hosts.gather([n for n, c in series.items() if _is_nested(c)]))
        texts = {
            name: as_cells(column)
            for name, column in series.items()
            if column.dtype.kind not in _NUMERIC + "M" and name not in nested
        }
        declared = {name for name in texts if series[name].dtype == "category"} | roles.exact
        numbers = read_number_columns(
            {name: cells for name, cells in texts.items() if name not in declared},
            lenient=roles.lenient,
            place=_row,
            hosts=hosts,
            faults=faults,
        )
        commas = [name for name in origin.decimal_commas if name not in numbers]
        commas += [name for name, column in numbers.items() if column.decimal == ","]
        with_comma = set(merged_commas(hosts.gather(commas)))
        columns = []
        for name, column in series.items():
            if name in numbers:
                column = pd.Series(numbers[name].values, name=name, copy=False)
            if options.missing and column.dtype.kind in "iuf":
                column = column.mask(column.isin(options.missing))
            rule = Column(name, kinds.NESTED, "its cells are lists or records; give each a column")
            with faults.noting(name):
                leads = not origin.has_header and name == "1"
                rule = (
                    rule if name in nested else _judge(column, texts.get(name), roles, leads, hosts)
                )
            if name in faults:
                rule = Column(name, kinds.FAULTY, "train would refuse it")
            elif rule.kind == CATEGORY and not rule.left_out and name not in roles.merged:
                cells = texts.get(name, _NO_CELLS)
                exact = name in roles.exact or spellings_differ(
                    name, cells, name in declared, hosts
                )
                rule = replace(rule, exact=exact)
            rule = replace(rule, decimal=",") if name in with_comma else rule
            if rule.kind == CATEGORY and not rule.left_out:
                rule = _with_reference(rule, series[name], roles, options, hosts)
            columns.append(rule)
        return cls(tuple(columns), options, origin)

    def with_constant(self, frame: Any) -> "Schema":
        """Keeping the first column of one number, which does the work of an intercept."""
        frame, columns = as_frame(frame), list(self.columns)
        for place, rule in enumerate(columns):
            is_constant = rule.left_out == kinds.ONE_VALUE
            if is_constant and frame[rule.name].dtype.kind in _NUMERIC and frame[rule.name].any():
                columns[place] = replace(rule, kind=NUMBER, left_out="")
                break
        return replace(self, columns=tuple(columns))

    @cached_property
    def _spellings(self) -> dict[tuple[str, str], dict[str, Place]]:
        """By column and decimal mark."""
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
        if any(column.left_out == kinds.SENTENCES for column in self.columns):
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

    def parse(self, frame: Any, hosts: Hosts = ALONE) -> Parsed:
        """Read the feature columns by these rules alone, counting the cells that fit none."""
        frame = as_frame(frame)
        self.check_features()
        found, series = self.match(list(frame.columns)), dict(frame.items())
        columns: dict[str, np.ndarray | Levels] = {}
        unreadable, disproved, given = {}, set(), frame.attrs.get(GIVEN_DECIMAL)
        for rule in self.used:
            column, decimal = series[found[rule.name]], given or rule.decimal
            if rule.kind == CATEGORY:
                known = self._spellings.setdefault((rule.name, decimal), {})
                place = _placing(rule, decimal, self.options)
                columns[rule.name] = read_levels(rule.name, as_cells(column), place, hosts, known)
                continue
            values, failed, proven = _numbers(rule, column, decimal)
            if self.options.missing:
                values = np.where(np.isin(values, self.options.missing), np.nan, values)
            columns[rule.name] = values
            if failed.any():
                unreadable[rule.name] = int(failed.sum())
            if proven and decimal not in proven and not given:
                disproved.add(decimal)
        for rule in self.used:
            if rule.kind == NUMBER and rule.decimal in disproved:
                _refuse_open_mark(rule, series[found[rule.name]])
        return Parsed(self, len(frame), columns, unreadable, hosts)


def _placing(rule: Column, decimal: str, options: ColumnOptions) -> Callable[..., dict[str, Place]]:
    how: dict[str, Any] = {"exact": rule.exact, "percent_points": rule.percent_points}
    return partial(places, decimal=decimal, missing=options.missing, **how)


def _with_reference(
    rule: Column, column: pd.Series, roles: Roles, options: ColumnOptions, hosts: Hosts
) -> Column:
    """The baseline that the options name, or else a `pandas.Categorical`'s first level in use."""
    is_named = rule.name in roles.reference
    if not is_named and column.dtype != "category":
        return rule
    place = _placing(rule, rule.decimal, options)
    levels = read_levels(rule.name, as_cells(column), place, hosts, {})
    if len(levels.keys) > options.max_one_hot_levels:
        if is_named:
            raise InputError(
                f"Column {rule.name!r} has so many levels that it is target encoded, and has no "
                "baseline. Raise --max-one-hot-levels, or leave it out of --reference."
            )
        return rule
    wanted = pd.Series([roles.reference[rule.name]] if is_named else column.cat.categories)
    texts = as_cells(wanted).fill_null(MISSING_LEVEL).to_pylist()
    found = [key for *_, key in place(texts).values() if key in levels.keys]
    if is_named and not found:
        raise InputError(
            f"Column {rule.name!r} has no level {texts[0]!r} to be the reference. Its levels are "
            f"{listing(levels.names, 30)}."
        )
    return replace(rule, reference=hosts.gather(found[0] if found else None)[0])


def _is_nested(column: pd.Series) -> bool:
    first = (
        column.dropna()[:1].tolist() if column.dtype.kind == "O" and column.dtype != "str" else []
    )
    return any(isinstance(cell, list | dict | np.ndarray) for cell in first)


def _judge(
    column: pd.Series, cells: pa.Array | None, roles: Roles, leads_headerless: bool, hosts: Hosts
) -> Column:
    """The kind that a column's values show, unless the options say otherwise."""
    name, is_numeric = column.name, column.dtype.kind in _NUMERIC
    if column.dtype.kind == "c" and name not in roles.unused | roles.categorical:
        raise InputError(
            f"Column {name!r} holds complex numbers. Give its real and imaginary parts as two "
            "columns, or leave it out."
        )
    if hosts.many:
        is_numeric = _is_numeric_everywhere(column, is_numeric, name in roles.lenient, hosts)
    if is_numeric:
        values = _floats(column) if column.dtype.kind in _NUMERIC else np.full(len(column), np.nan)
        if name not in roles.unused and (infinite := np.isinf(values)).any():
            place = _row(int(infinite.argmax()))
            raise InputError(f"Column {name!r}, {place} is infinite. Correct or blank it.")
        kind, reason = kinds.kind_of_numbers(name, values, leads_headerless, hosts)
    else:
        if cells is None:
            cells = as_cells(column.dropna()[:1000] if column.dtype.kind == "M" else column)
        kind, reason = kinds.kind_of_text(name, cells, hosts)
    if name in roles.unused:
        return Column(name, kind, "as asked")
    if name in roles.categorical:
        return Column(name, CATEGORY)
    if name not in roles.wanted:
        return Column(name, kind, reason)
    if kind == DATE:
        form = date_format(whole_column(column.drop_duplicates(), hosts))
        return Column(name, DATE, date_format=form)
    return Column(name, (NUMBER if is_numeric else CATEGORY) if reason else kind)


def _is_numeric_everywhere(column: pd.Series, here: bool, may_mix: bool, hosts: Hosts) -> bool:
    """A process on which the column is blank has no say."""
    votes = set(hosts.gather(None if column.isna().all() else here)) - {None}
    if len(votes) > 1 and not may_mix:
        raise InputError(
            f"Column {column.name!r} holds numbers on one process and text on another. Correct "
            "the cells, or name the column under --categorical or --drop."
        )
    return all(votes)


def _row(index: int) -> str:
    return f"row {index + 1:,}"


def _floats(column: pd.Series) -> np.ndarray:
    column = column.dt.total_seconds() if column.dtype.kind == "m" else column
    return column.to_numpy(np.float64, na_value=np.nan)


def _numbers(
    rule: Column, column: pd.Series, decimal: str
) -> tuple[np.ndarray, np.ndarray, set[str]]:
    """The values, a mask of the unreadable cells, and the decimal marks shown."""
    if rule.kind == DATE:
        days = to_days(column, rule.date_format)
        return days, np.isnan(days) & column.notna().to_numpy(), set()
    if column.dtype.kind in _NUMERIC:
        infinite = np.isinf(values := _floats(column))
        return np.where(infinite, np.nan, values), infinite, set()
    numbers = Numbers(as_cells(column), decimal, rule.percent_points)
    if numbers.contradicts(decimal):
        raise numbers.ambiguity(rule.name, lambda row: "where other cells use another decimal mark")
    return numbers.values(decimal), numbers.unreadable, numbers.proven


def _refuse_open_mark(rule: Column, column: pd.Series) -> None:
    """Once other columns have changed their mark, training no longer says what 10.911 means."""
    if column.dtype.kind not in _NUMERIC:
        numbers = Numbers(as_cells(column), None)
        if numbers.twofold.any() and rule.decimal not in numbers.proven:
            raise numbers.ambiguity(rule.name, lambda row: "in a table with a new decimal mark")
