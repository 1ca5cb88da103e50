"""A file to score, a few megabytes at a time, under the column names that a model knows."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa

from jaxlr.errors import InputError
from jaxlr.tables.encoding import Encoding
from jaxlr.tables.frames import match_names
from jaxlr.tables.options import ReadOptions
from jaxlr.tables.origin import GIVEN_DECIMAL
from jaxlr.tables.read.cell_blocks import CellBlock, table_rows
from jaxlr.tables.read.sources import from_arrow, is_parquet, naming, open_blocks, open_parquet
from jaxlr.tables.schema import Schema
from jaxlr.tables.text import listing

_PARQUET_CHUNK_CELLS = 2**20  # a few megabytes, as in a block of text


def read_chunks(
    path: str | os.PathLike[str],
    rules: Encoding | Schema,
    options: ReadOptions | None = None,
    keep_blank: bool = True,
) -> Iterator[pd.DataFrame]:
    """Yield all of a file's columns. Text stays text, for the saved rules to read.

    With `keep_blank`, a blank row among the others stays, unless ids tell the rows apart.
    """
    path, options = Path(path), options or ReadOptions()
    schema = rules.schema if isinstance(rules, Encoding) else rules
    frames = _parquet(path) if is_parquet(path) else _cells(path, options, schema, keep_blank)
    with naming(path):
        for frame in frames:
            spellings = schema.match(list(frame.columns))
            frame = frame.rename(columns={found: name for name, found in spellings.items()})
            if options.decimal:
                frame.attrs[GIVEN_DECIMAL] = options.decimal
            yield frame


def _parquet(path: Path) -> Iterator[pd.DataFrame]:
    def exact_type(kind: pa.DataType) -> pd.ArrowDtype | None:
        """An id keeps its type in every chunk, with or without blanks."""
        is_key = pa.types.is_integer(kind) or pa.types.is_decimal(kind) or "binary" in str(kind)
        return pd.ArrowDtype(kind) if is_key and not pa.types.is_dictionary(kind) else None

    with open_parquet(path) as file:
        for batch in file.iter_batches(_PARQUET_CHUNK_CELLS // file.metadata.num_columns):
            yield from_arrow(batch, types_mapper=exact_type)


def _cells(
    path: Path, options: ReadOptions, schema: Schema, keep_blank: bool
) -> Iterator[pd.DataFrame]:
    saved = replace(schema.origin, columns=[column.name for column in schema.columns])
    origin, blocks = open_blocks(path, options, saved)
    names = list(origin.columns)
    if schema.origin.has_header and not origin.has_header and options.header_row != 0:
        raise InputError(
            f"No header names the columns {listing([column.name for column in schema.used])}. "
            "If the file has none, and its columns are in training order, give --header-row 0."
        )
    keep_blank = keep_blank and not match_names(schema.id_columns, names)
    for index, block in enumerate(table_rows(blocks, keep_blank)):
        if index == 0 and not origin.has_header:
            names = _names_by_position(block, schema)
        yield origin.stamp(pa.table(block.columns[: len(names)], names).to_pandas())


def _names_by_position(block: CellBlock, schema: Schema) -> list[str]:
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
