"""Opening a file as the format that its first bytes show."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from jaxlr.errors import InputError
from jaxlr.tables.blocks import Block, without_totals
from jaxlr.tables.delimited import read_text
from jaxlr.tables.limits import check_columns
from jaxlr.tables.options import ReadOptions
from jaxlr.tables.origin import Origin

_PARQUET, _EXCEL = b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def open_blocks(
    path: Path, options: ReadOptions, saved: Origin | None = None
) -> tuple[Origin, Iterator[Block]]:
    """A text or Excel file's layout and rows. `saved` is that of a model's training file."""
    if _signature(path) in _EXCEL:
        from jaxlr.tables.excel import read_sheet  # Most runs need not load it.

        origin, block = read_sheet(path, options, saved or Origin())
        return origin, without_totals([block])
    origin, blocks = read_text(path, options, saved or Origin())
    return origin, without_totals(blocks)


def is_parquet(path: Path) -> bool:
    with naming(path):
        return _signature(path) == _PARQUET


def open_parquet(path: Path) -> Any:
    from pyarrow.parquet import ParquetFile  # Most runs need not load it.

    file = ParquetFile(path, page_checksum_verification=True)
    check_columns(file.metadata.num_columns)
    if not file.metadata.num_rows:
        raise InputError("The file has no rows.")
    return file


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn every way in which a file can be unreadable into an InputError that names it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    except UnicodeError as error:
        raise InputError(f"{path.name}: {error}. Name its encoding with --encoding.") from None
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or not a table ({error})"
        raise InputError(f"Cannot read {path}: {cause}.") from None


def _signature(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise InputError("This is a folder or a pipe. Give the path of a table saved as a file.")
    with path.open("rb") as file:
        return file.read(4)
