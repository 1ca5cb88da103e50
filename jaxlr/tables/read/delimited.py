"""A text file, plain or gzip, as blocks of text cells."""

import io
import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import IO

import charset_normalizer
import numpy as np

from jaxlr.errors import InputError
from jaxlr.system import limits
from jaxlr.system.machine import cores
from jaxlr.tables.faults import Faults
from jaxlr.tables.number_columns import plain_type
from jaxlr.tables.options import ReadOptions
from jaxlr.tables.origin import Origin
from jaxlr.tables.read import sniffing
from jaxlr.tables.read.cell_blocks import CellBlock
from jaxlr.tables.read.formats import open_bytes
from jaxlr.tables.read.splitting import Types, split_by_width, split_table

BLOCK_CHARACTERS = 2**21  # repays a call of Arrow, and keeps the memory for scoring small
_HEAD_CHARACTERS = 2**21  # bounds what is searched for a header, or for a closing quote
_MOST_THREADS = 8  # One thread decodes for all, and each holds a block in memory.
_STRETCH_BYTES, _MOST_STRETCHES = 2**18, 2**10  # text that is ASCII for 256 MiB counts as UTF-8
_SAMPLE_WORDS = 200  # fewer are repeated, since the detector does not judge a short text
_UNICODE = ["utf_8", "utf_16"]
# In GBK, a pair of bytes outside a Latin word. Without one, as in "°C" or "AÇÃO", it is no option.
_MAY_BE_CHINESE = re.compile(rb"(?<![a-z])[\x80-\xff]{2}(?![A-Za-z])")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def read_text(
    path: Path, options: ReadOptions, saved: Origin, faults: Faults, typed: bool
) -> tuple[Origin, Iterator[CellBlock]]:
    """If `typed`, plain numbers come as numbers, which is faster but may end in `NotPlain`."""
    encoding = options.encoding or _encoding(path, saved.legacy_encoding)
    head = _head(path, encoding, sniffing.HEAD_ROWS + (options.header_row or 0))

    @cache
    def rows(separator: str) -> list[sniffing.FileRow]:
        return sniffing.filled_rows(split_by_width(head, separator, 1, strict=False))

    separator = _SEPARATOR_NAMES.get(options.separator or "", options.separator)
    if separator is None:
        # One that never occurs leaves the lines whole, so a single such trial stands for all.
        present = [each for each in sniffing.SEPARATORS if each in head]
        absent = [each for each in (saved.separator, *sniffing.SEPARATORS) if each not in present]
        trials = [*filter(None, absent)][:1] + present
        separator = sniffing.find_separator({each: rows(each) for each in trials}, saved)
    if len(separator) != 1 or separator in '"\r\n\0':
        raise InputError(f"The separator must be one character, 'tab' or 'space': {separator!r}.")
    names, has_header, start = sniffing.find_header(rows(separator), options, saved, faults)
    blocks = _blocks(path, encoding, separator, start, len(names), typed, options.decimal)
    return Origin(names, has_header, separator, encoding), blocks


def _encoding(path: Path, trained: str | None) -> str:
    sample = _sample(path)
    legacy = ["cp1252", "gb18030"] if _MAY_BE_CHINESE.search(sample) else ["cp1252"]
    names = _UNICODE + ([trained] if trained else legacy)
    # Digits and punctuation look like noise to the detector, so no sample is refused as such.
    ranked = charset_normalizer.from_bytes(sample, cp_isolation=names, threshold=10)
    if not ranked:
        raise InputError("The file is not text in a common encoding. Name one with --encoding.")
    return min((match.encoding for match in ranked), key=lambda name: name not in _UNICODE)


def _sample(path: Path) -> bytes:
    """Enough of the first words that are not ASCII, as only they tell encodings apart."""
    with open_bytes(path) as file:
        for _ in range(_MOST_STRETCHES):
            if not (stretch := file.read(_STRETCH_BYTES)) or b"\0" in stretch:
                return stretch  # UTF-16 has no ASCII words.
            if not stretch.isascii():
                stretch += file.readline(_STRETCH_BYTES)
                words = re.findall(rb"[@-~]{0,20}+[\x80-\xff][0-9@-\xff]*", stretch)
                return b" ".join(words * (1 + _SAMPLE_WORDS // len(words)))
    return b""


def _open_text(path: Path, encoding: str) -> IO[str]:
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise InputError(f"Unknown encoding {encoding!r}. Try utf-8, cp1252 or gbk.") from None
    return io.TextIOWrapper(open_bytes(path), encoding)


def _whole_lines(stream: IO[str], size: int) -> str:
    """About `size` characters, up to a line end."""
    text, rest = stream.read(size), stream.readline(limits.MAX_LINE_CHARACTERS)
    if len(rest) == limits.MAX_LINE_CHARACTERS:
        raise InputError(f"A line is over {len(rest):,} characters long. Is this file a table?")
    text = (text + rest).lstrip("\ufeff")
    return text + "\n" if text and not text.endswith("\n") else text


def _head(path: Path, encoding: str, count: int) -> str:
    lines: list[str] = []
    size = 0
    with _open_text(path, encoding) as stream:
        while size < _HEAD_CHARACTERS and len(lines) < count and (line := _whole_lines(stream, 0)):
            lines.append(line)
            size += len(line)
    return "".join(lines)


def _whole_rows(stream: IO[str], characters: int) -> bytes:
    """A block of lines in UTF-8, carried on past any line breaks inside a quoted field."""
    data = _whole_lines(stream, characters).encode()
    is_open, more, size = _count(data, '"') % 2, [], 0
    while is_open and size < _HEAD_CHARACTERS and (line := _whole_lines(stream, 0)):
        more.append(line.encode())
        is_open, size = (is_open + line.count('"')) % 2, size + len(line)
    return b"".join([data, *more])


def _count(data: bytes, character: str) -> int:
    """Several times as fast as `bytes.count`, and other threads may run meanwhile."""
    code = ord(character)
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == code)) if code in data else 0


def _blocks(
    path: Path,
    encoding: str,
    separator: str,
    line: int,
    width: int,
    typed: bool,
    decimal: str | None,
) -> Iterator[CellBlock]:
    """From that line on."""
    threads = min(cores(), _MOST_THREADS)
    ahead: deque[Future[CellBlock]] = deque()
    with _open_text(path, encoding) as stream, ThreadPoolExecutor(threads) as pool:
        for _ in range(1, line):
            stream.readline()
        types: Types = {}
        while data := _whole_rows(stream, BLOCK_CHARACTERS // 64 if typed else BLOCK_CHARACTERS):
            lines = range(line, line := line + _count(data, "\n"))
            if typed:  # A small first block shows the types.
                sample = enumerate(split_table(data, separator, lines, width, {}).columns)
                types = {i: kind for i, c in sample if (kind := plain_type(c, separator, decimal))}
                typed = False
            ahead.append(pool.submit(split_table, data, separator, lines, width, types))
            if len(ahead) > 2 * threads:
                yield ahead.popleft().result()
        yield from (block.result() for block in ahead)
