"""Files to frames: whole and typed for training, or in chunks of raw cells for scoring."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxlr.errors import InputError
from jaxlr.tables.blocks import Block
from jaxlr.tables.clean import read_clean
from jaxlr.tables.encoding import Encoding
from jaxlr.tables.frames import as_frame
from jaxlr.tables.hosts import ALONE, Hosts
from jaxlr.tables.limits import check_bytes
from jaxlr.tables.numbers import read_number_columns
from jaxlr.tables.options import ColumnOptions, ReadOptions
from jaxlr.tables.origin import GIVEN_DECIMAL, Origin
from jaxlr.tables.parts import check_same_columns, join_parts
from jaxlr.tables.schema import Roles, Schema
from jaxlr.tables.sources import is_parquet, naming, open_blocks, open_parquet
from jaxlr.tables.text import listing

_PARQUET_CHUNK_CELLS = 2**20


@dataclass(frozen=True)
class _Cells:
    """A file's columns as text, or as numbers where they can be nothing else."""

    origin: Origin
    columns: dict[str, np.ndarray | pa.Array]

    @property
    def texts(self) -> dict[str, pa.Array]:
        return {name: c for name, c in self.columns.items() if isinstance(c, pa.Array)}


def read_table(
    path: str | os.PathLike[str], columns: ColumnOptions | None = None, **options: Any
) -> pd.DataFrame:
    """Read a text, gzip, Parquet or Excel table. `options` are the fields of `ReadOptions`.

    Number columns come back as numbers, and all others as trimmed text. A stray word among
    numbers is an error, unless `columns` makes that column categorical or leaves it out.
    """
    path, settings = Path(path), ReadOptions(**options)
    if is_parquet(path):
        with naming(path), open_parquet(path) as file:
            check_bytes(8 * file.metadata.num_rows * file.metadata.num_columns, "The table")
            return _from_arrow(file.read())
    cells = _read_cells(path, settings)
    with naming(path):
        return _typed(cells, columns, settings, partial(_place, [path], settings))


def read_parts(
    paths: Sequence[Path], columns: ColumnOptions | None, hosts: Hosts = ALONE, **options: Any
) -> pd.DataFrame:
    """This process's parts of a table, end to end.

    Parts of one format decide together how a column is read, as the rows of one file do. Others
    were written by different programs, so the marks in one say nothing about the next.
    """
    settings, parts = ReadOptions(**options), []
    if hosts.sum(len(paths)) > 1 and not hosts.sum(any(map(is_parquet, paths))):
        parts = [_read_cells(path, settings) for path in paths]
    if len(set(chain(*hosts.gather([part.origin.separator for part in parts])))) != 1:
        return join_parts([(p.name, read_table(p, columns, **options)) for p in paths], hosts)
    check_same_columns([(p.name, [*c.columns]) for p, c in zip(paths, parts, strict=True)], hosts)
    texts = chain(*hosts.gather([sorted(part.texts) for part in parts]))
    if len(set(map(tuple, texts))) > 1:  # What is a number in one part may be a code in all.
        parts = [_read_cells(path, settings, all_as_text=True) for path in paths]
    first, texts_of_first, joined = parts[0], parts[0].texts, {}
    for name in first.columns:
        join = pa.concat_arrays if name in texts_of_first else np.concatenate
        joined[name] = join([part.columns[name] for part in parts])
    place = partial(_place, paths, settings, named=True)
    frame = _typed(replace(first, columns=joined), columns, settings, place, hosts)
    return join_parts([(paths[0].name, frame)], hosts)


def _from_arrow(table: pa.Table | pa.RecordBatch, **options: Any) -> pd.DataFrame:
    table.validate(full=True)
    return as_frame(table.replace_schema_metadata().to_pandas(**options))


def _read_cells(path: Path, options: ReadOptions, all_as_text: bool = False) -> _Cells:
    with naming(path):
        check_bytes(path.stat().st_size, "The file")
        origin, blocks = open_blocks(path, options)
        head = next(blocks)
        found = None if all_as_text else read_clean(path, origin, head, options.decimal)
        columns = dict(zip(origin.columns, found or _all_text(head, blocks), strict=True))
    # A separator at the end of each row leaves an empty column without a name.
    for name in origin.columns if origin.has_header else origin.columns[-1:]:
        is_nameless, cells = name.startswith("Unnamed: ") or not origin.has_header, columns[name]
        if is_nameless and isinstance(cells, pa.Array) and cells.null_count == len(cells):
            del columns[name]
    return _Cells(origin, columns)


def _all_text(head: Block, rest: Iterator[Block]) -> list[pa.Array]:
    blocks, size = [], 0
    for block in chain([head], rest):
        size += sum(column.nbytes for column in block.columns)
        check_bytes(size, "The table")
        blocks.append(block)
    return Block.joined(blocks).columns


def _typed(
    cells: _Cells,
    columns: ColumnOptions | None,
    options: ReadOptions,
    place: Callable[[int], str],
    hosts: Hosts = ALONE,
) -> pd.DataFrame:
    names = list(cells.columns)
    numbers = read_number_columns(
        cells.texts,
        lenient=Roles.of(pd.DataFrame(columns=names), columns or ColumnOptions()).lenient,
        place=place,
        decimal=options.decimal,
        separator=cells.origin.separator,
        proven={"."} if any(map(_is_fractional, cells.columns.values())) else set(),
        hosts=hosts,
    )
    table = cells.columns | {n: _exact(c.values, cells.columns[n]) for n, c in numbers.items()}
    frame = pd.DataFrame({name: _for_pandas(column) for name, column in table.items()}, copy=False)
    commas = [name for name, column in numbers.items() if column.decimal == ","]
    signs = [name for name, column in numbers.items() if column.has_percent]
    origin = replace(cells.origin, columns=names, decimal_commas=commas, percent_signs=signs)
    return origin.stamp(frame)


def _place(paths: Sequence[Path], options: ReadOptions, row: int, named: bool = False) -> str:
    """Only a message needs this, so the files are walked again rather than every line kept."""
    blocks = ((path, block) for path in paths for block in open_blocks(path, options)[1])
    lines = ((path, line) for path, block in blocks for line in block.lines)
    path, line = next(islice(lines, row, None))
    return f"line {line:,} of {path.name}" if named else f"line {line:,}"


def _exact(values: np.ndarray, cells: pa.Array) -> np.ndarray:
    """Whole numbers too long for a float stay whole, or two keys could become one."""
    if np.abs(values).max() >= 2**53:
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.int64()).to_numpy()
    return values


def _is_fractional(column: np.ndarray | pa.Array) -> bool:
    return isinstance(column, np.ndarray) and bool((column[:1000] % 1 > 0).any())


def _for_pandas(column: np.ndarray | pa.Array) -> np.ndarray | pd.Series:
    if isinstance(column, pa.Array):
        return column.to_pandas()
    if column.dtype.kind == "f" and not (column[:1000] % 1).any():
        is_whole = (column == np.rint(column)).all() and np.abs(column).max() < 2**53
        column = column.astype(np.int64) if is_whole else column
    return np.require(column, requirements="W")


def read_chunks(
    path: str | os.PathLike[str], rules: Encoding | Schema, options: ReadOptions | None = None
) -> Iterator[pd.DataFrame]:
    """Yield all of a file's columns, a few megabytes at a time, under the names the model knows.

    Text stays text, for the saved rules to read. An Excel sheet comes as one chunk.
    """
    path, options = Path(path), options or ReadOptions()
    schema = rules.schema if isinstance(rules, Encoding) else rules
    frames = _parquet_chunks(path) if is_parquet(path) else _text_chunks(path, options, schema)
    with naming(path):
        for frame in frames:
            spellings = schema.match(list(frame.columns))
            frame = frame.rename(columns={found: name for name, found in spellings.items()})
            if options.decimal:
                frame.attrs[GIVEN_DECIMAL] = options.decimal
            yield frame


def _parquet_chunks(path: Path) -> Iterator[pd.DataFrame]:
    with open_parquet(path) as file:
        for batch in file.iter_batches(_PARQUET_CHUNK_CELLS // file.metadata.num_columns):
            yield _from_arrow(batch, integer_object_nulls=True)


def _text_chunks(path: Path, options: ReadOptions, schema: Schema) -> Iterator[pd.DataFrame]:
    saved = replace(schema.origin, columns=[column.name for column in schema.columns])
    if not schema.origin.columns:  # Trained on a frame, which those names must not make a sheet.
        saved = replace(saved, percent_signs=[])
    origin, blocks = open_blocks(path, options, saved)
    names = list(origin.columns)
    if schema.origin.has_header and not origin.has_header and options.header_row != 0:
        raise InputError(
            f"No header names the columns {listing([column.name for column in schema.used])}. "
            "If the file has none, and its columns are in training order, give --header-row 0."
        )
    for index, block in enumerate(blocks):
        if index == 0 and not origin.has_header:
            names = _names_by_position(block, schema)
        yield origin.stamp(pa.table(block.columns[: len(names)], names).to_pandas())


def _names_by_position(block: Block, schema: Schema) -> list[str]:
    """Without a header, the columns are those of the training file, with or without its labels."""
    width = len(block.columns)
    layouts = list(schema.origin.columns), [column.name for column in schema.columns]
    ends_blank = block.columns[-1].null_count == len(block.lines)
    for count in (width, width - ends_blank):
        for names in layouts:
            if len(names) == count:
                return names
    raise InputError(
        f"The file has no header and {width:,} columns, so they cannot be matched to the model's "
        f"{len(layouts[1]):,}. Give the training file's columns, with or without the labels."
    )
