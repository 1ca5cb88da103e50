"""Several files, on one process or on many, as one table."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd

from jaxlr.errors import InputError
from jaxlr.hosts.group import ALONE, Hosts
from jaxlr.tables.frames import concatenated
from jaxlr.tables.number_columns import merged_commas
from jaxlr.tables.options import ColumnOptions, ReadOptions
from jaxlr.tables.origin import ORIGIN, Origin
from jaxlr.tables.read.sources import is_parquet
from jaxlr.tables.read.whole import UntypedTable, read_cells, read_file
from jaxlr.tables.text import listing


def read_parts(
    paths: Sequence[Path],
    columns: ColumnOptions | None = None,
    options: ReadOptions | None = None,
    hosts: Hosts = ALONE,
) -> pd.DataFrame:
    """This process's share of the parts, end to end. Every process gives the same `paths`.

    Parts of one format decide together how a column is read, as the rows of one file do. Others
    were written by different programs, so the marks in one say nothing about the next.
    """
    columns, options, own = (
        columns or ColumnOptions(),
        options or ReadOptions(),
        _deal(paths, hosts),
    )
    if len(paths) == 1:
        return read_file(paths[0], columns, options)
    if not any(hosts.gather(any(map(is_parquet, own)))):
        parts = [read_cells(path, options) for path in own]
        if len(set(hosts.chain([part.origin.separator for part in parts]))) == 1:
            _check_same_columns(own, [list(part.columns) for part in parts], hosts)
            table = UntypedTable(parts, columns, options, names_files=True)
            return _joined([table.typed(hosts.chain(table.clues))], hosts)
    frames = [read_file(path, columns, options) for path in own]
    _check_same_columns(own, [list(frame) for frame in frames], hosts)
    return _joined(frames, hosts)


def _deal(paths: Sequence[Path], hosts: Hosts) -> Sequence[Path]:
    """Each process takes a consecutive run of the parts."""
    hosts.agree(parts=[path.name for path in paths])
    count = hosts.sum(1)
    if len(paths) < count:
        raise InputError(f"{count} processes need at least {count} parts; got {len(paths)}.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("A part is named twice, so its rows would both train and test.")
    return paths[hosts.index * len(paths) // count : (hosts.index + 1) * len(paths) // count]


def _check_same_columns(paths: Sequence[Path], columns: list[list[str]], hosts: Hosts) -> None:
    own = [(path.name, names) for path, names in zip(paths, columns, strict=True)]
    (first, expected), *rest = hosts.chain(own)
    for name, found in rest:
        if odd := sorted(set(expected) ^ set(found)):
            raise InputError(
                f"Only one of {first} and {name} has the column {listing(odd)}. Every part needs "
                "the same columns, and a header if any has one."
            )


def _joined(parts: list[pd.DataFrame], hosts: Hosts) -> pd.DataFrame:
    """This process's parts end to end, with the columns in the order of the very first."""
    names = hosts.gather(list(parts[0]))[0]
    frame = pd.DataFrame({name: concatenated([part[name] for part in parts]) for name in names})
    own = [asdict(Origin.of(part)) for part in parts if ORIGIN in part.attrs]
    if not (origins := [Origin(**origin) for origin in hosts.chain(own)]):
        return frame
    commas = merged_commas([origin.decimal_commas for origin in origins])
    return replace(origins[0], decimal_commas=commas).stamp(frame)
