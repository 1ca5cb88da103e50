"""A text file, plain or gzip, as blocks of text cells."""

import gzip
import io
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.csv

from jaxlr.errors import InputError
from jaxlr.tables import layout, limits
from jaxlr.tables.blocks import Block
from jaxlr.tables.options import ReadOptions
from jaxlr.tables.origin import Origin

BLOCK_CHARACTERS = 2**22
_HEAD_CHARACTERS = 2**21
_UNICODE = ["utf_8", "utf_16"]
# Accented letters stand among plain ones, while a Chinese character is two high bytes.
_CHINESE = re.compile(rb"[\x80-\xff]{4,}|(?<![a-z\x80-\xff])[\x80-\xff]{2}(?![A-Za-z\x80-\xff])")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def read_text(path: Path, options: ReadOptions, saved: Origin) -> tuple[Origin, Iterator[Block]]:
    encoding = options.encoding or _encoding(path, saved.encoding)
    head = _head(path, encoding, layout.HEAD_ROWS + (options.header_row or 0))
    separator = _SEPARATOR_NAMES.get(options.separator or "", options.separator)
    if separator is None:
        separator = layout.find_separator(head, saved)
    if len(separator) != 1 or separator in '"\r\n\0':
        raise InputError(f"The separator must be one character, 'tab' or 'space': {separator!r}.")
    rows = layout.split_rows(head, separator)
    names, has_header, above = layout.find_header(rows, options.header_row, saved)
    blocks = _split_text(path, encoding, separator, above, len(names))
    return Origin(names, has_header, separator, encoding), blocks


def is_zipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def _open_bytes(path: Path) -> Any:
    return gzip.open(path) if is_zipped(path) else path.open("rb")


def _open_text(path: Path, encoding: str) -> IO[str]:
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise InputError(f"Unknown encoding {encoding!r}. Try utf-8, cp1252 or gbk.") from None
    return io.TextIOWrapper(_open_bytes(path), encoding)


def _encoding(path: Path, saved: str | None) -> str:
    with _open_bytes(path) as file:
        # Only a stretch that is not plain ASCII tells encodings apart.
        while (sample := file.read(2**18) + file.readline(2**18)) and sample.isascii():
            pass
        if len(sample) % 2 and file.peek(1)[:1] == b"\0":  # Half a UTF-16 line end.
            sample += b"\0"
    if not sample:
        return "utf_8"
    high = np.count_nonzero(np.frombuffer(sample, np.uint8) > 127)
    is_chinese = 2 * sum(map(len, _CHINESE.findall(sample))) > high
    legacy = saved if saved and saved not in _UNICODE else "gb18030" if is_chinese else "cp1252"
    # Rows of digits and punctuation look like noise to the detector, so none is refused as such.
    ranked = charset_normalizer.from_bytes(sample, cp_isolation=[*_UNICODE, legacy], threshold=10)
    if not (names := [match.encoding for match in ranked]):
        raise InputError("The file is not text in a common encoding. Name one with --encoding.")
    return "utf_8" if "utf_8" in names else names[0]


def _head(path: Path, encoding: str, count: int) -> list[str]:
    lines: list[str] = []
    with _open_text(path, encoding) as stream:
        size = 0
        while len(lines) < count and size < _HEAD_CHARACTERS and (line := _read_block(stream, 0)):
            lines.append(line.lstrip("\ufeff"))
            size += len(line)
    return lines


def _read_block(stream: IO[str], size: int) -> str:
    """About `size` characters, up to a line end."""
    text, rest = stream.read(size), stream.readline(limits.MAX_LINE_CHARACTERS)
    if len(rest) == limits.MAX_LINE_CHARACTERS:
        raise InputError(f"A line is over {len(rest):,} characters long. Is this file a table?")
    return text + rest


def _split_text(
    path: Path, encoding: str, separator: str, above: int, width: int
) -> Iterator[Block]:
    with _open_text(path, encoding) as stream:
        for _ in range(above):
            stream.readline()
        done, size = above, BLOCK_CHARACTERS // 128  # The first block may serve only as a sample.
        while text := _read_block(stream, size).lstrip("\ufeff"):
            last = done + text.count("\n") + (not text.endswith("\n"))
            open_quote = '"' in text and text.count('"') % 2 == 1
            table = None if open_quote else _split_regular(text, separator, width)
            if table is not None and len(table) == last - done:
                columns = [column.combine_chunks() for column in table.columns]
                block = Block.of(np.arange(done, last) + 1, columns)
            else:
                # A quoted field may run on past the block's end.
                lines, rows = chain(io.StringIO(text), stream), []
                for row in layout.split_rows(lines, separator, done + 1, strict=open_quote):
                    rows.append(row)
                    if row[0] >= last:
                        break
                block, last = Block.of_rows(rows, width), rows[-1][0]
            done, size = last, BLOCK_CHARACTERS
            yield block


def _split_regular(text: str, separator: str, width: int) -> pa.Table | None:
    """The fast way, for rows of one width without padding before their quotes."""
    if separator == " " or not separator.isascii() or ('"' in text and f'{separator} "' in text):
        return None
    names, data = list(map(str, range(width))), text.encode()
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=separator),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
