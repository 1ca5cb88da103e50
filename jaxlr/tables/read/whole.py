"""A table read whole, from one file or from parts, with each column typed."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxlr.errors import InputError
from jaxlr.hosts.group import ALONE, Hosts
from jaxlr.system.limits import check_bytes
from jaxlr.tables.faults import RAISING, Faults
from jaxlr.tables.frames import match_names
from jaxlr.tables.numbers import read_number_columns
from jaxlr.tables.options import ColumnOptions, ReadOptions
from jaxlr.tables.origin import Origin
from jaxlr.tables.parts import check_same_columns, join_parts
from jaxlr.tables.read.blocks import table_rows
from jaxlr.tables.read.sources import from_arrow, is_parquet, naming, open_blocks, open_parquet
from jaxlr.tables.read.splitting import NotPlain
from jaxlr.tables.schema import Roles

BYTES_TO_TYPE_EARLY = 2**20
_ROWS_UNDER_A_HEADER = 3  # that may be further rows of it


@dataclass(frozen=True)
class _Cells:
    """A file's columns in pieces, as text or as plain numbers, and the line of each row."""

    name: str
    origin: Origin
    lines: np.ndarray
    columns: dict[str, list[pa.Array]]


def read_table(
    path: str | os.PathLike[str],
    columns: ColumnOptions | None = None,
    faults: Faults = RAISING,
    **options: Any,
) -> pd.DataFrame:
    """Read a text, gzip, Parquet or Excel table. `options` are the fields of `ReadOptions`.

    Number columns come back as numbers, and all others as trimmed text. A stray word among
    numbers is an error, unless `columns` makes that column categorical or leaves it out, or
    `faults` is there to note it.

    >>> import jaxlr, pathlib
    >>> _ = pathlib.Path("fees.csv").write_text("fee;left\\n1.234,5;ja\\n20;nein\\n")
    >>> jaxlr.read_table("fees.csv").fee.tolist()
    [1234.5, 20.0]
    """
    path, settings = Path(path), ReadOptions(**options)
    if is_parquet(path):
        with naming(path), open_parquet(path) as file:
            check_bytes(8 * file.metadata.num_rows * file.metadata.num_columns, "The table")
            return from_arrow(file.read())
    columns = columns or ColumnOptions()
    try:
        typed = path.stat().st_size >= BYTES_TO_TYPE_EARLY and not columns.exact_levels
        cells = _read_cells(path, settings, faults, typed)
    except NotPlain:
        cells = _read_cells(path, settings, faults)
    with naming(path):
        return _typed([cells], columns, settings, ALONE, faults)


def read_parts(
    paths: Sequence[Path], columns: ColumnOptions | None, hosts: Hosts = ALONE, **options: Any
) -> pd.DataFrame:
    """This process's parts of a table, end to end.

    Parts of one format decide together how a column is read, as the rows of one file do. Others
    were written by different programs, so the marks in one say nothing about the next.
    """
    settings, parts = ReadOptions(**options), []
    if hosts.sum(len(paths)) > 1 and not hosts.sum(any(map(is_parquet, paths))):
        parts = [_read_cells(path, settings, RAISING) for path in paths]
    if len(set(chain(*hosts.gather([part.origin.separator for part in parts])))) != 1:
        return join_parts([(p.name, read_table(p, columns, **options)) for p in paths], hosts)
    check_same_columns([(part.name, [*part.columns]) for part in parts], hosts)
    frame = _typed(parts, columns or ColumnOptions(), settings, hosts, RAISING)
    return join_parts([(paths[0].name, frame)], hosts)


def _read_cells(path: Path, options: ReadOptions, faults: Faults, typed: bool = False) -> _Cells:
    with naming(path):
        check_bytes(path.stat().st_size, "The file")
        origin, rows = open_blocks(path, options, Origin(), faults, typed)
        blocks, size = [], 0
        for block in table_rows(rows, keep_blank=False):
            size += sum(column.get_total_buffer_size() for column in block.columns)
            check_bytes(2 * size, "The table")  # Its text, and the columns made from that.
            blocks.append(block)
    columns = {name: [b.columns[i] for b in blocks] for i, name in enumerate(origin.columns)}
    # A separator at the end of each row leaves an empty column without a name.
    for name in origin.columns if origin.has_header else origin.columns[-1:]:
        is_nameless = name.startswith("Unnamed: ") or not origin.has_header
        if is_nameless and all(cells.null_count == len(cells) for cells in columns[name]):
            del columns[name]
    return _Cells(path.name, origin, np.concatenate([block.lines for block in blocks]), columns)


def _typed(
    parts: list[_Cells], columns: ColumnOptions, options: ReadOptions, hosts: Hosts, faults: Faults
) -> pd.DataFrame:
    def place(row: int) -> str:
        for part in parts:
            if row < len(part.lines):
                break
            row -= len(part.lines)
        return f"line {part.lines[row]:,}" + f" of {part.name}" * (len(parts) > 1 or hosts.many)

    first = parts[0]
    with faults.noting(""):
        _check_header(first, columns)
    columns = ColumnOptions() if "" in faults else columns
    roles = Roles.of(pd.DataFrame(columns=list(first.columns)), columns)
    pieces = {name: [c for part in parts for c in part.columns[name]] for name in first.columns}
    table = {name: pa.chunked_array(cells) for name, cells in pieces.items()}
    texts = {name: cells for name, cells in table.items() if cells.type == pa.large_string()}
    numbers = read_number_columns(
        {name: cells for name, cells in texts.items() if name not in roles.exact},
        lenient=roles.lenient,
        place=place,
        decimal=options.decimal,
        separator=first.origin.separator,
        proven={"."} if any(cells.type == pa.float64() for cells in table.values()) else (),
        hosts=hosts,
        faults=faults,
    )
    for name, cells in table.items():
        if name in numbers:
            table[name] = _narrowed(numbers[name].values, cells)
        else:
            table[name] = cells.to_pandas() if name in texts else _narrowed(cells.to_numpy(), cells)
    commas = [name for name, column in numbers.items() if column.decimal == ","]
    origin = replace(first.origin, columns=list(table), decimal_commas=commas)
    return origin.stamp(pd.DataFrame(table, copy=False))


def _check_header(cells: _Cells, columns: ColumnOptions) -> None:
    """Point out a column that the user names, and that stands in a row below the header."""
    named = {*columns.categorical, *columns.drop, *columns.features}
    absent = {name for name in map(str, named) if not name.isdecimal()}
    absent -= match_names(absent, cells.columns).keys()
    for row, line in enumerate(cells.lines[:_ROWS_UNDER_A_HEADER] if absent else ()):
        texts = (pa.chunked_array(pieces)[row].as_py() for pieces in cells.columns.values())
        for name in match_names(absent, map(str, texts)):
            raise InputError(
                f"The column name {name!r} stands on line {line:,}, which was read as a row. If "
                f"that line is the header, give --header-row {line}."
            )


def _narrowed(values: np.ndarray, cells: pa.ChunkedArray) -> np.ndarray:
    """Whole numbers as integers. Those too long for a float stay exact, or two keys could merge."""
    if (
        values.dtype.kind == "f"
        and not (values[:1000] % 1).any()
        and (values == np.rint(values)).all()
    ):
        if np.abs(values).max() < 2**53:
            return values.astype(np.int64)
        with suppress(pa.ArrowInvalid):
            values = cells.cast(pa.int64()).to_numpy()
    return np.require(values, requirements="W")
