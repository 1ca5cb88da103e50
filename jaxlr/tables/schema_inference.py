"""Choosing a schema: each column's kind by its values, unless the options say otherwise."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jaxlr.errors import InputError
from jaxlr.tables import kinds
from jaxlr.tables.dates import date_format
from jaxlr.tables.faults import RAISING, Faults
from jaxlr.tables.frames import NUMERIC_KINDS, as_cells, as_floats, row_name
from jaxlr.tables.kinds import CATEGORY, DATE, NUMBER
from jaxlr.tables.levels import MISSING_LEVEL, spellings_differ
from jaxlr.tables.options import ColumnOptions
from jaxlr.tables.origin import Origin
from jaxlr.tables.roles import Roles, find_missing, find_pairs
from jaxlr.tables.schema import Column, Schema
from jaxlr.tables.summaries import Table
from jaxlr.tables.text import listing

_TIMESTAMPS_JUDGED = 1000  # writing them all as text would be slow, and would show no more


def infer_schema(
    frame: object,
    options: ColumnOptions | None = None,
    faults: Faults = RAISING,
    keeps_constant: bool = False,
) -> Schema:
    """Judge every column of a `Table` or data frame, which must not include the labels.

    With `keeps_constant`, the first column of one nonzero number stays, to act as an intercept.
    """
    table, options = Table.of(frame), options or ColumnOptions()
    pairs = find_pairs(table.frame, options.interactions)
    options = replace(
        options, interactions=pairs, missing=find_missing(table.frame, options.missing)
    )
    origin, roles = Origin.of(table.frame), Roles.of(table.frame, options)
    nested = table.nested_columns()
    declared = roles.exact | {n for n, column in table.series.items() if _is_categorical(column)}
    texts = [
        name
        for name, column in table.series.items()
        if column.dtype.kind not in NUMERIC_KINDS + "M" and name not in nested | declared
    ]
    numbers = table.numbers_in_text(texts, roles.lenient, faults)
    commas = [name for name in origin.decimal_commas if name not in numbers]
    commas += [name for name, column in numbers.items() if column.decimal == ","]
    with_comma = set(table.decimal_commas(commas))

    rules = []
    for name, column in table.series.items():
        if name in numbers:
            column = pd.Series(numbers[name].values, name=name, copy=False)
        if (codes := options.missing_in(name)) and column.dtype.kind in "iuf":
            column = column.mask(column.isin(codes))
        rule = Column(name, kinds.NESTED, "its cells are lists or records; give each a column")
        if name not in nested:
            with faults.noting(name):
                rule = _judge(table, column, roles, name == "1" and not origin.has_header)
        if name in faults:
            rule = Column(name, kinds.FAULTY, "train would refuse it")
        if name in with_comma:
            rule = replace(rule, decimal=",")
        if rule.kind == CATEGORY and not rule.left_out:
            rule = _with_reference(_with_case_rule(rule, table, roles), table, roles, options)
        is_number = table.series[name].dtype.kind in NUMERIC_KINDS
        if keeps_constant and rule.left_out == kinds.ONE_VALUE and is_number and column.any():
            rule, keeps_constant = replace(rule, kind=NUMBER, left_out=""), False
        rules.append(rule)
    return Schema(tuple(rules), options, origin)


def _is_categorical(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def _judge(table: Table, column: pd.Series, roles: Roles, leads_headerless: bool) -> Column:
    name = column.name
    if column.dtype.kind == "c" and name not in roles.unused | roles.categorical:
        raise InputError(
            f"Column {name!r} holds complex numbers. Give its real and imaginary parts as two "
            "columns, or leave it out."
        )
    if is_numeric := table.holds_numbers(column, may_mix=name in roles.lenient):
        values = as_floats(column)
        if name not in roles.unused and (infinite := np.isinf(values)).any():
            place = row_name(int(infinite.argmax()))
            raise InputError(f"Column {name!r}, {place} is infinite. Correct or blank it.")
        summary = table.summarise_numbers(values)
        kind, reason = kinds.kind_of_numbers(name, summary, leads_headerless)
    elif column.dtype.kind == "M":
        cells = as_cells(column.dropna()[:_TIMESTAMPS_JUDGED])
        kind, reason = kinds.kind_of_text(name, table.summarise_text(cells))
    else:
        kind, reason = kinds.kind_of_text(name, table.text(name))

    if name in roles.unused:
        return Column(name, kind, "as asked")
    if name in roles.categorical:
        return Column(name, CATEGORY)
    if name not in roles.wanted or not reason:
        return Column(name, kind, reason)
    # The user wants a column that would have been left out.
    if kind == DATE:
        return Column(name, DATE, date_format=date_format(table.distinct_values(column)))
    return Column(name, NUMBER if is_numeric else CATEGORY)


def _with_case_rule(rule: Column, table: Table, roles: Roles) -> Column:
    """Decide whether spellings such as "a" and "A" are different levels."""
    name = rule.name
    if name in roles.merged:
        return rule
    is_declared = _is_categorical(table.series[name])
    if name in roles.exact or spellings_differ(name, table.text(name).spellings(), is_declared):
        return replace(rule, exact=True)
    return rule


def _with_reference(rule: Column, table: Table, roles: Roles, options: ColumnOptions) -> Column:
    """Set the baseline that the options name, or else a `pandas.Categorical`'s first in use."""
    name, is_named = rule.name, rule.name in roles.reference
    if not is_named and not _is_categorical(table.series[name]):
        return rule
    reader = rule.level_reader(rule.decimal, options)
    levels = reader.read(name, table.text(name).spellings())
    if len(levels.keys) > options.max_one_hot_levels:
        if is_named:
            raise InputError(
                f"Column {name!r} has so many levels that it is target encoded, and has no "
                "baseline. Raise --max-one-hot-levels, or leave it out of --reference."
            )
        return rule
    if is_named:
        wanted = as_cells(pd.Series([roles.reference[name]])).fill_null(MISSING_LEVEL).to_pylist()
    else:
        wanted = table.declared_levels(name)
    found = [place.key for place in reader.places(wanted).values() if place.key in levels.keys]
    if is_named and not found:
        raise InputError(
            f"Column {name!r} has no level {wanted[0]!r} to be the reference. Its levels are "
            f"{listing(levels.names, 30)}."
        )
    return replace(rule, reference=found[0] if found else None)
