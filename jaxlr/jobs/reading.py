"""From a job's settings to its table, and the roles of its columns. Nothing here needs JAX."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from jaxlr.errors import InputError
from jaxlr.jobs.settings import TableSettings
from jaxlr.tables.faults import RAISING, Faults
from jaxlr.tables.frames import as_cells, find_column
from jaxlr.tables.options import AUTO, COLUMN_LISTS, COLUMN_MAPS, ColumnOptions
from jaxlr.tables.read.whole import read_file
from jaxlr.tables.roles import find_missing, find_pairs
from jaxlr.tables.text import listing


def lenient_columns(settings: TableSettings, *as_text: str | None) -> ColumnOptions:
    """Options under which the labels, and the `as_text` columns, may mix numbers with words."""
    lenient = tuple(name for name in (settings.label.target, *as_text) if name is not None)
    return replace(settings.columns, drop=settings.columns.drop + lenient)


def read(
    path: Path, settings: TableSettings, *as_text: str | None, faults: Faults = RAISING
) -> pd.DataFrame:
    return read_file(path, lenient_columns(settings, *as_text), settings.read, faults)


def ask_for_target(frame: pd.DataFrame) -> str:
    """A request for the label column, which offers those that could be one."""
    two = [name for name, cells in frame.items() if len(as_cells(cells).drop_null().unique()) == 2]
    choices = "These have two values" if two else "The columns are"
    return f"Name the label column with --target. {choices}: {listing(two or [*frame], 30)}."


def roles(
    frame: pd.DataFrame, settings: TableSettings, *others: str | None
) -> tuple[str, ColumnOptions]:
    """The label column, and options under which the weights and `others` are not features."""
    label = settings.label
    if label.target is None:
        raise InputError(ask_for_target(frame))
    target = find_column(frame, label.target)
    # Positions count in the file, so they become names before the label is taken out.
    named: dict[str, Any] = {
        option: tuple(find_column(frame, name) for name in getattr(settings.columns, option))
        for option in COLUMN_LISTS
    }
    for option in COLUMN_MAPS:
        given = getattr(settings.columns, option)
        named[option] = {find_column(frame, name): value for name, value in given.items()}
    named["drop"] += tuple(
        find_column(frame, name) for name in (label.weight, label.offset, *others) if name
    )
    pairs = find_pairs(frame, settings.columns.interactions)
    missing = find_missing(frame, settings.columns.missing)
    coded = [str(code).rpartition("=")[0] for code in missing]
    if any(
        target in names for names in (*named.values(), coded, *(() if pairs == AUTO else pairs))
    ):
        raise InputError(f"{target!r} is the label, so it can have no other role.")
    return target, replace(settings.columns, interactions=pairs, missing=missing, **named)
