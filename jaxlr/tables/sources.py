"""Text and Excel files as blocks of text cells, each row with its line number."""

import gzip
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from python_calamine import CalamineSheet, CalamineWorkbook

from jaxlr.errors import InputError, JaxlrWarning
from jaxlr.tables import layout, limits
from jaxlr.tables.frames import cell_text, trimmed
from jaxlr.tables.options import ReadOptions
from jaxlr.tables.schema import Origin, Schema
from jaxlr.tables.text import canonical, listing

BLOCK_CHARACTERS = 2**22
_HEAD_ROWS = 200
_NOTES_ROWS = 100
_BYTES_PER_EXCEL_CELL = 150
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "gb18030"]
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_TOTALS = re.compile(r"((grand )?totals?|sum|summe|gesamt|totale|итого|合计|总计|合計) ?:?")


@dataclass(frozen=True)
class Block:
    lines: np.ndarray
    columns: list[pa.Array]

    @classmethod
    def of(cls, lines: np.ndarray, columns: list[pa.Array]) -> "Block":
        """With trimmed cells, and without blank rows."""
        block = cls(lines, list(map(trimmed, columns)))
        if all(column.null_count for column in block.columns):
            return block.where(np.any([column.is_valid() for column in block.columns], axis=0))
        return block

    def where(self, mask: np.ndarray) -> "Block":
        return Block(self.lines[mask], [column.filter(mask) for column in self.columns])


def text_blocks(
    path: Path, options: ReadOptions, schema: Schema | None
) -> tuple[Origin, Iterator[Block]]:
    saved = schema.origin if schema else Origin()
    encoding = options.encoding or _encoding(path, saved.encoding)
    with _open_text(path, encoding) as stream:
        head = [_read_block(stream, 0).lstrip("\ufeff")]
        while len(head) < _HEAD_ROWS + (options.header_row or 0) and sum(map(len, head)) < 2**21:
            head.append(_read_block(stream, 0))
    separator = _SEPARATOR_NAMES.get(options.separator or "", options.separator)
    if separator is None:
        widths = (len(saved.columns), len(schema.columns)) if schema else ()
        separator = layout.find_separator(head, _known_names(schema), widths, saved.separator)
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(f"The separator must be one character, 'tab' or 'space': {separator!r}.")
    names, has_header, above = _header(layout.split_rows(head, separator), options, schema)
    blocks = _split_text(path, encoding, separator, above, len(names))
    return Origin(names, has_header, separator, encoding), _without_totals(blocks)


def excel_blocks(
    path: Path, options: ReadOptions, schema: Schema | None
) -> tuple[Origin, Iterator[Block]]:
    with path.open("rb") as file:
        sheet = _sheet(CalamineWorkbook.from_filelike(file), options.sheet)
    limits.check_bytes(_BYTES_PER_EXCEL_CELL * sheet.height * sheet.width, "The sheet")
    top = sheet.start[0] if sheet.start else 0
    values: Any = sheet.to_python(preserve_errors=True)
    rows = [(line, list(map(cell_text, row))) for line, row in enumerate(values, top + 1)]
    columns, has_header, above = _header(
        rows[: _HEAD_ROWS + (options.header_row or 0)], options, schema
    )
    block = _block_of_rows([row for row in rows if row[0] > above], len(columns))
    return Origin(columns, has_header), _without_totals([block])


def _sheet(book: CalamineWorkbook, wanted: str | None) -> CalamineSheet:
    """The sheet asked for, or the only one that is more than a page of notes."""
    names = book.sheet_names
    if wanted is not None:
        known = {str(position): name for position, name in enumerate(names, 1)}
        known |= {canonical(name): name for name in names}
        if (name := known.get(canonical(str(wanted)))) is None:
            raise InputError(f"There is no sheet {wanted!r}, only {listing(names)}.")
        names = [name]
    sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    tallest, *others = sorted(sheets, key=lambda sheet: -sheet.height)
    if rivals := [s.name for s in others if s.height > min(_NOTES_ROWS, tallest.height / 2)]:
        listed = listing([tallest.name, *rivals])
        raise InputError(f"The sheets {listed} all hold data. Choose one with --sheet.")
    return tallest


def _known_names(schema: Schema | None) -> list[str]:
    return [column.name for column in schema.columns] if schema and schema.origin.has_header else []


def _header(
    head: Iterable[layout.Row], options: ReadOptions, schema: Schema | None
) -> tuple[list[str], bool, int]:
    if not (rows := layout.filled_rows(head)):
        raise InputError("The file is empty: it has no header and no rows.")
    expected = schema.origin.has_header if schema else True
    return layout.find_header(rows, options.header_row, _known_names(schema), expected)


def is_zipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def is_total(text: str) -> bool:
    return bool(_TOTALS.fullmatch(canonical(text)))


def _open_bytes(path: Path) -> Any:
    return gzip.open(path) if is_zipped(path) else path.open("rb")


def _open_text(path: Path, encoding: str) -> IO[str]:
    try:
        "".encode(encoding)
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Try utf-8, cp1252 or gbk.") from None
    return io.TextIOWrapper(_open_bytes(path), encoding)


def _encoding(path: Path, saved: str | None) -> str:
    with _open_bytes(path) as file:
        # Only a stretch that is not plain ASCII tells encodings apart.
        while (sample := file.read(2**18) + file.readline(2**18)) and sample.isascii():
            pass
        if len(sample) % 2 and file.peek(1)[:1] == b"\0":  # Half a UTF-16 line end.
            sample += b"\0"
    candidates = _ENCODINGS if saved in (None, *_ENCODINGS[:2]) else [*_ENCODINGS[:2], str(saved)]
    # Rows of digits and punctuation look like noise to the detector, so none is refused as such.
    ranked = charset_normalizer.from_bytes(sample, cp_isolation=candidates, threshold=10)
    if not (names := [match.encoding for match in ranked]):
        raise InputError("The file is not text in a common encoding. Name one with --encoding.")
    return "utf_8" if "utf_8" in names else names[0]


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
        done, size = above, BLOCK_CHARACTERS // 128  # The first blocks may serve only as a sample.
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
                block, last = _block_of_rows(rows, width), rows[-1][0]
            done, size = last, min(2 * size + 1, BLOCK_CHARACTERS)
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


def _block_of_rows(rows: list[layout.Row], width: int) -> Block:
    rows = layout.filled_rows(rows)
    for line, cells in rows:
        if len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
            fault = "missing" if len(cells) < width else "extra"
            raise InputError(
                f"Line {line:,} has {len(cells):,} fields where the table has {width:,}: column "
                f"{min(len(cells), width) + 1:,} is {fault}. "
                "Correct the line, and quote values that hold the separator. If the layout was "
                "misjudged, give --separator or --header-row."
            )
    columns = ([cells[index] for _, cells in rows] for index in range(width))
    lines = np.array([line for line, _ in rows], dtype=np.int64)
    return Block.of(lines, [pa.array(cells, pa.large_string()) for cells in columns])


def _without_totals(blocks: Iterable[Block]) -> Iterator[Block]:
    """The blocks that have rows, less a last row that calls itself a total."""
    filled = (block for block in blocks if len(block.lines))
    if (last := next(filled, None)) is None:
        raise InputError("The file has a header but no rows.")
    for block in filled:
        yield last
        last = block
    first = next(column for column in last.columns if column[-1].is_valid)
    is_alone = len(first) > 2 and pc.equal(first, first[-1]).true_count == 1
    if is_alone and is_total(first[-1].as_py()):
        message = f"Line {last.lines[-1]:,} is a totals row and is left out."
        warnings.warn(message, JaxlrWarning, stacklevel=2)
        last = last.where(last.lines < last.lines[-1])
    yield last
