"""Opening a file in its format, and saying why it cannot be opened."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import BadZipFile

import pandas as pd
import pyarrow as pa

from jaxlr.errors import InputError
from jaxlr.system.limits import check_columns
from jaxlr.tables.faults import RAISING, Faults
from jaxlr.tables.frames import as_frame
from jaxlr.tables.options import ReadOptions
from jaxlr.tables.origin import Origin
from jaxlr.tables.read.cell_blocks import CellBlock
from jaxlr.tables.read.delimited import read_text
from jaxlr.tables.read.formats import PARQUET, WORKBOOK, format_of

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile


def open_blocks(
    path: Path, options: ReadOptions, saved: Origin, faults: Faults = RAISING, typed: bool = False
) -> tuple[Origin, Iterator[CellBlock]]:
    """A text or Excel file's layout and rows. `saved` is that of a model's training file."""
    if format_of(path) != WORKBOOK:
        return read_text(path, options, saved, faults, typed)
    from jaxlr.tables.read.excel import read_sheet  # Most runs need not load it.

    return read_sheet(path, options, saved, faults)


def is_parquet(path: Path) -> bool:
    with naming(path):
        return format_of(path) == PARQUET


def open_parquet(path: Path) -> "ParquetFile":
    from pyarrow.parquet import ParquetFile  # Most runs need not load it.

    file = ParquetFile(path, page_checksum_verification=True)
    check_columns(file.metadata.num_columns)
    if not file.metadata.num_rows:
        raise InputError("The file has no rows.")
    return file


def from_arrow(
    table: pa.Table | pa.RecordBatch, types_mapper: Callable[[pa.DataType], object] | None = None
) -> pd.DataFrame:
    table.validate(full=True)
    return as_frame(table.replace_schema_metadata().to_pandas(types_mapper=types_mapper))


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn every way in which a file can be unreadable into an InputError that names it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    except UnicodeError as error:
        raise InputError(f"{path.name}: {error}. Name its encoding with --encoding.") from None
    except MemoryError:  # Arrow's is an ArrowException too, but no fault of the file.
        raise
    except (OSError, EOFError, zlib.error, BadZipFile, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or not a table ({error})"
        raise InputError(f"Cannot read {path}: {cause}.") from None
