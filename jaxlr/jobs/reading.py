"""From a job's settings to its table, and the roles of its columns. Nothing here needs JAX."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd

from jaxlr.errors import InputError
from jaxlr.hosts.group import Hosts
from jaxlr.jobs.settings import TableSettings
from jaxlr.tables import read as files
from jaxlr.tables.faults import RAISING, Faults
from jaxlr.tables.frames import as_cells, find_column
from jaxlr.tables.options import AUTO, COLUMN_LISTS, COLUMN_MAPS, ColumnOptions
from jaxlr.tables.pairs import find_pairs
from jaxlr.tables.text import listing


def _columns(settings: TableSettings, as_text: Sequence[str | None]) -> ColumnOptions:
    """The labels, and the `as_text` columns, may mix numbers with words."""
    lenient = tuple(name for name in (settings.label.target, *as_text) if name is not None)
    return replace(settings.columns, drop=settings.columns.drop + lenient)


def read(
    path: Path, settings: TableSettings, *as_text: str | None, faults: Faults = RAISING
) -> pd.DataFrame:
    return files.read_table(path, _columns(settings, as_text), faults, **asdict(settings.read))


def read_parts(
    paths: Sequence[Path], settings: TableSettings, hosts: Hosts, *as_text: str | None
) -> pd.DataFrame:
    """This process's run of the parts, as one table."""
    hosts.agree(parts=[path.name for path in paths])
    count = hosts.sum(1)
    if len(paths) < count:
        raise InputError(f"{count} processes need at least {count} parts; got {len(paths)}.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("A part is named twice, so its rows would both train and test.")
    own = paths[hosts.index * len(paths) // count : (hosts.index + 1) * len(paths) // count]
    return files.read_parts(own, _columns(settings, as_text), hosts, **asdict(settings.read))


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
    if any(target in names for names in (*named.values(), *(() if pairs == AUTO else pairs))):
        raise InputError(f"{target!r} is the label, so it can have no other role.")
    return target, replace(settings.columns, interactions=pairs, **named)
