"""Files to frames: whole and typed for training, or in chunks of raw cells for scoring."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError

from jaxlr.errors import InputError
from jaxlr.tables.clean import read_clean
from jaxlr.tables.encoding import Encoding
from jaxlr.tables.frames import as_frame
from jaxlr.tables.kinds import is_named_as_id
from jaxlr.tables.limits import check_bytes, check_columns
from jaxlr.tables.numbers import read_number_columns
from jaxlr.tables.options import ColumnOptions, ReadOptions
from jaxlr.tables.schema import Origin, Schema, chosen_columns
from jaxlr.tables.sources import Block, excel_blocks, text_blocks
from jaxlr.tables.text import listing

_PARQUET, _EXCEL = b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PARQUET_CHUNK_CELLS = 2**20


def read_table(
    path: str | os.PathLike[str], columns: ColumnOptions | None = None, **options: Any
) -> pd.DataFrame:
    """Read a text, gzip, Parquet or Excel table. `options` are the fields of `ReadOptions`.

    Number columns come back as numbers, and all others as trimmed text. A stray word among
    numbers is an error, unless `columns` makes that column categorical or leaves it out.
    """
    path, settings = Path(path), ReadOptions(**options)
    with _naming(path):
        check_bytes(path.stat().st_size, "The file")
        if _signature(path) == _PARQUET:
            with _parquet(path) as file:
                check_bytes(8 * file.metadata.num_rows * file.metadata.num_columns, "The table")
                return as_frame(file.read().to_pandas(ignore_metadata=True))
        origin, blocks = _blocks(path, settings, None)
        head = next(blocks)
        found = None if settings.decimal == "," else read_clean(path, origin, head)
        table = dict(zip(origin.columns, found or _joined(chain([head], blocks)), strict=True))
        cells = {name: column for name, column in table.items() if isinstance(column, pa.Array)}
        # A separator at the end of each row leaves an empty column without a name.
        for name in origin.columns if origin.has_header else origin.columns[-1:]:
            is_nameless = name.startswith("Unnamed: ") or not origin.has_header
            if is_nameless and name in cells and cells[name].null_count == len(cells[name]):
                del cells[name], table[name]
        header = pd.DataFrame(columns=list(table))
        categorical, unused, _ = chosen_columns(header, columns or ColumnOptions())
        numbers = read_number_columns(
            cells,
            lenient=categorical | unused | set(filter(is_named_as_id, cells)),
            place=partial(_line_of_row, path, settings),
            decimal=settings.decimal,
            separator=origin.separator,
            proven={"."} if any(_is_fractional(column) for column in table.values()) else set(),
        )
    table |= {name: values for name, (values, _) in numbers.items()}
    frame = pd.DataFrame({name: _for_pandas(column) for name, column in table.items()}, copy=False)
    commas = [name for name, (_, decimal) in numbers.items() if decimal == ","]
    # One string, since pandas deep-copies attrs for every column it hands out.
    facts = asdict(origin) | {"columns": list(table), "decimal_commas": commas}
    frame.attrs["origin"] = json.dumps(facts)
    return frame


def read_chunks(
    path: str | os.PathLike[str], rules: Encoding | Schema, options: ReadOptions | None = None
) -> Iterator[pd.DataFrame]:
    """Yield all of a file's columns, a few megabytes at a time, under the names the model knows.

    Text stays text, for the saved rules to read. An Excel sheet comes as one chunk.
    """
    path, options = Path(path), options or ReadOptions()
    schema = rules.schema if isinstance(rules, Encoding) else rules
    with _naming(path):
        for frame in _raw_frames(path, options, schema):
            spellings = schema.match(list(frame.columns))
            frame = frame.rename(columns={found: name for name, found in spellings.items()})
            if options.decimal:
                frame.attrs["decimal"] = options.decimal
            yield frame


def _raw_frames(path: Path, options: ReadOptions, schema: Schema) -> Iterator[pd.DataFrame]:
    if _signature(path) == _PARQUET:
        with _parquet(path) as file:
            for batch in file.iter_batches(_PARQUET_CHUNK_CELLS // file.metadata.num_columns):
                yield as_frame(batch.to_pandas(ignore_metadata=True, integer_object_nulls=True))
        return
    origin, blocks = _blocks(path, options, schema)
    names = list(origin.columns)
    if schema.origin.has_header and not origin.has_header and options.header_row != 0:
        raise InputError(
            f"No header names the columns {listing([column.name for column in schema.used])}. "
            "If the file has none, and its columns are in training order, give --header-row 0."
        )
    for index, block in enumerate(blocks):
        if index == 0 and not origin.has_header:
            names = _names_by_position(block, schema)
        yield pa.table(block.columns[: len(names)], names).to_pandas()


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


def _signature(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise InputError("This is a folder or a pipe. Give the path of a table saved as a file.")
    with path.open("rb") as file:
        return file.read(4)


def _blocks(
    path: Path, options: ReadOptions, schema: Schema | None
) -> tuple[Origin, Iterator[Block]]:
    return (excel_blocks if _signature(path) in _EXCEL else text_blocks)(path, options, schema)


def _parquet(path: Path) -> pq.ParquetFile:
    file = pq.ParquetFile(path)
    check_columns(file.metadata.num_columns)
    if not file.metadata.num_rows:
        raise InputError("The file has no rows.")
    return file


def _joined(blocks: Iterator[Block]) -> list[pa.Array]:
    parts, size = [], 0
    for block in blocks:
        size += sum(column.nbytes for column in block.columns)
        check_bytes(size, "The table")
        parts.append(block.columns)
    return [pa.concat_arrays(pieces) for pieces in zip(*parts, strict=True)]


def _line_of_row(path: Path, options: ReadOptions, row: int) -> str:
    """Only a message needs this, so the file is walked again rather than every line kept."""
    lines = chain.from_iterable(block.lines for block in _blocks(path, options, None)[1])
    return f"line {next(islice(lines, row, None)):,}"


def _is_fractional(column: np.ndarray | pa.Array) -> bool:
    return isinstance(column, np.ndarray) and bool((column[:1000] % 1 > 0).any())


def _for_pandas(column: np.ndarray | pa.Array) -> np.ndarray | pd.Series:
    if isinstance(column, pa.Array):
        return column.to_pandas()
    if column.dtype.kind == "f" and not (column[:1000] % 1).any():
        is_whole = (column == np.rint(column)).all() and np.abs(column).max() < 2**53
        column = column.astype(np.int64) if is_whole else column
    return np.require(column, requirements="W")


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Turn every way in which a file can be unreadable into an InputError that names it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    except UnicodeError as error:
        raise InputError(f"{path.name}: {error}. Name its encoding with --encoding.") from None
    except (OSError, EOFError, zlib.error, pa.ArrowException, CalamineError) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or not a table ({error})"
        raise InputError(f"Cannot read {path}: {cause}.") from None
