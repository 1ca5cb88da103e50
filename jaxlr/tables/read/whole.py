"""A table read whole, with each column typed."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxlr.errors import InputError
from jaxlr.system.limits import check_bytes
from jaxlr.tables.faults import RAISING, WHOLE_TABLE, Faults
from jaxlr.tables.frames import match_names
from jaxlr.tables.number_columns import Clue, NumberReader
from jaxlr.tables.options import ColumnOptions, ReadOptions
from jaxlr.tables.origin import Origin
from jaxlr.tables.read.cell_blocks import table_rows
from jaxlr.tables.read.sources import from_arrow, is_parquet, naming, open_blocks, open_parquet
from jaxlr.tables.read.splitting import NotPlain
from jaxlr.tables.roles import Roles
from jaxlr.type_aliases import PerRow

BYTES_TO_TYPE_EARLY = 2**20  # in a smaller file, looking ahead costs more than it saves
_ROWS_UNDER_A_HEADER = 3  # that may be further rows of it


def read_table(
    path: str | os.PathLike[str],
    columns: ColumnOptions | None = None,
    faults: Faults = RAISING,
    **options: Any,
) -> pd.DataFrame:
    """Read a text, gzip, Parquet or Excel table, detecting its format and layout.

    Args:
        path: The file. Its content says which format it has, whatever its name.
        columns: A stray word among numbers is an error, unless these options make that column
            categorical or leave it out.
        faults: Where to note such errors instead of raising them, as `jaxlr describe` does.
        **options: What to use in place of the detected `separator`, `decimal` mark, `encoding`,
            `header_row` (from 1, or 0 for none) or `sheet`.

    Returns:
        A data frame with number columns as numbers, and all others as trimmed text.

    >>> import jaxlr, pathlib
    >>> _ = pathlib.Path("fees.csv").write_text("fee;left\\n1.234,5;ja\\n20;nein\\n")
    >>> jaxlr.read_table("fees.csv").fee.tolist()
    [1234.5, 20.0]
    """
    return read_file(Path(path), columns or ColumnOptions(), ReadOptions(**options), faults)


def read_file(
    path: Path, columns: ColumnOptions, options: ReadOptions, faults: Faults = RAISING
) -> pd.DataFrame:
    if is_parquet(path):
        with naming(path), open_parquet(path) as file:
            check_bytes(8 * file.metadata.num_rows * file.metadata.num_columns, "The table")
            return from_arrow(file.read())
    try:
        typed = path.stat().st_size >= BYTES_TO_TYPE_EARLY and not columns.exact_levels
        cells = read_cells(path, options, faults, typed)
    except NotPlain:
        cells = read_cells(path, options, faults)
    with naming(path):
        table = UntypedTable([cells], columns, options, faults)
        return table.typed(table.clues)


@dataclass(frozen=True)
class FileCells:
    """A file's columns in pieces, as text or as plain numbers, and the line of each row."""

    name: str
    origin: Origin
    lines: PerRow
    columns: dict[str, list[pa.Array]]


def read_cells(
    path: Path, options: ReadOptions, faults: Faults = RAISING, typed: bool = False
) -> FileCells:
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
    return FileCells(path.name, origin, np.concatenate([block.lines for block in blocks]), columns)


class UntypedTable:
    """Files' cells end to end. Its `clues`, with those of any other parts, settle their types."""

    def __init__(
        self,
        parts: list[FileCells],
        columns: ColumnOptions,
        options: ReadOptions,
        faults: Faults = RAISING,
        names_files: bool = False,
    ) -> None:
        self._parts, self._faults, self._names_files = parts, faults, names_files
        names = list(parts[0].columns)
        with faults.noting(WHOLE_TABLE):
            _check_header(parts[0], columns)
        columns = ColumnOptions() if WHOLE_TABLE in faults else columns
        self._roles = Roles.of(pd.DataFrame(columns=names), columns)
        self._columns = {
            name: pa.chunked_array([cells for part in parts for cells in part.columns[name]])
            for name in names
        }
        texts = {
            name: cells
            for name, cells in self._columns.items()
            if cells.type == pa.large_string() and name not in self._roles.exact
        }
        self._reader = NumberReader(texts, options.decimal)
        floats = [name for name, cells in self._columns.items() if cells.type == pa.float64()]
        self.clues = self._reader.clues + [Clue(name, False, ["."]) for name in floats]

    def _place(self, row: int) -> str:
        for part in self._parts:
            if row < len(part.lines):
                break
            row -= len(part.lines)
        return f"line {part.lines[row]:,}" + (f" of {part.name}" if self._names_files else "")

    def typed(self, clues: Iterable[Clue]) -> pd.DataFrame:
        origin, lenient = self._parts[0].origin, self._roles.lenient
        numbers = self._reader.read(clues, lenient, self._place, origin.separator, self._faults)
        table = {}
        for name, cells in self._columns.items():
            if name in numbers:
                table[name] = _narrowed(numbers[name].values, cells)
            elif cells.type == pa.large_string():
                table[name] = cells.to_pandas()
            else:
                table[name] = _narrowed(cells.to_numpy(), cells)
        commas = [name for name, column in numbers.items() if column.decimal == ","]
        origin = replace(origin, columns=list(table), decimal_commas=commas)
        return origin.stamp(pd.DataFrame(table, copy=False))


def _check_header(cells: FileCells, columns: ColumnOptions) -> None:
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


def _narrowed(values: PerRow, cells: pa.ChunkedArray) -> PerRow:
    """Whole numbers as integers. Those too long for a float stay exact, or two keys could merge."""
    head = values[:1000]  # which spares most columns of fractions a full pass
    if values.dtype.kind == "f" and not (head % 1).any() and (values == np.rint(values)).all():
        if np.abs(values).max() < 2**53:
            return values.astype(np.int64)
        with suppress(pa.ArrowInvalid):
            values = cells.cast(pa.int64()).to_numpy()
    return np.require(values, requirements="W")
