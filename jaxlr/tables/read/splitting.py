"""Lines of text to cells. Arrow splits them, once their quotes and padding are those of CSV."""

import re
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxlr.errors import InputError
from jaxlr.system.limits import check_columns
from jaxlr.tables.frames import in_one_piece, trimmed
from jaxlr.tables.numbers import GAPS, is_number
from jaxlr.tables.read.cell_blocks import CellBlock

_QUOTE, _LINE_END = b'"\n'
_STAND_IN = "\x1f"  # Arrow's separator must be one byte.
_NO_ROW = re.compile(r"[ \xa0\x1a\ufeff]*|```\w* *")
_WORD = re.compile(r'(?:"[^"]*")+(?![^ \t])|[^ \t]+')

_Handler = Callable[[pyarrow.csv.InvalidRow], str]
Types = dict[int, pa.DataType]  # of the columns of plain numbers, by position


class NotPlain(Exception):
    """A file that began with plain numbers and regular rows does not go on so."""


def split_table(data: bytes, separator: str, lines: range, width: int, types: Types) -> CellBlock:
    """The rows on these lines, which must have `width` fields, or further blank ones."""
    if separator != " " and separator.isascii() and width > 1 and _quotes_pair(data, separator):
        with suppress(pa.ArrowInvalid):  # Some row has another width, or some cell another type.
            block = CellBlock(
                np.arange(lines.start, lines.stop), _parse(data, separator, width, types)
            )
            # Among plain numbers "NA" is null too, so a row may only seem blank.
            if len(block.columns[0]) == len(lines) and (not types or block.filled().all()):
                return block
    if types:
        raise NotPlain
    blocks, ragged = [CellBlock.blank(np.zeros(0, np.int64), width)], []
    for block in split_by_width(data.decode(), separator, lines.start):
        fields = len(block.columns)
        if fields != width and (odd := block.filled(width if fields > width else 0)).any():
            ragged.append((block.lines[odd][0], fields))
        elif fields >= width:
            blocks.append(CellBlock(block.lines, block.columns[:width]))
    if ragged:
        line, fields = min(ragged)
        raise InputError(
            f"Line {line:,} has {fields:,} fields where the table has {width:,}: column "
            f"{min(fields, width) + 1:,} is {'missing' if fields < width else 'extra'}. Correct "
            "the line, and quote values that hold the separator. If the layout was misjudged, "
            "give --separator or --header-row."
        )
    return CellBlock.merged(blocks)


def split_by_width(
    text: str, separator: str, first_line: int, strict: bool = True
) -> list[CellBlock]:
    """A block for each number of fields. Unless `strict`, an open quote is text in any file."""
    mark = separator if separator.isascii() else _STAND_IN
    if separator == " ":
        text = "\n".join(" ".join(_WORD.findall(line)) for line in text.split("\n"))
    text = _with_csv_quotes(text.replace(separator, mark), mark, separator, first_line, strict)
    records = np.array(text.split("\n"), object)
    lines = first_line - 1 + np.cumsum([1 + record.count("\r") for record in records])
    is_row = np.array([not _NO_ROW.fullmatch(record) for record in records])
    records, lines, widths = records[is_row], lines[is_row], np.ones(is_row.sum(), int)

    def parse(
        rows: np.ndarray | slice, width: int, on_ragged: _Handler | None = None
    ) -> list[pa.Array]:
        data = "\n".join([*records[rows], ""]).replace("\r", "\n").encode()
        return _parse(data, mark, width, {}, on_ragged)

    def note_width(row: pyarrow.csv.InvalidRow) -> str:
        widths[row.number - 1] = row.actual_columns
        return "skip"

    if len(records):
        parse(slice(None), 1, note_width)  # as one column, so that Arrow reports each wider row
        check_columns(widths.max())
    return [CellBlock(lines[widths == n], parse(widths == n, n)) for n in set(widths.tolist())]


def _parse(
    data: bytes, separator: str, width: int, types: Types, on_ragged: _Handler | None = None
) -> list[pa.Array]:
    names = list(map(str, range(width)))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=separator, invalid_row_handler=on_ragged),
        pyarrow.csv.ConvertOptions(
            column_types={name: types.get(i, pa.large_string()) for i, name in enumerate(names)},
            check_utf8=False,
            null_values=GAPS if types else [""],
            strings_can_be_null=not types,
        ),
    )
    columns = list(map(in_one_piece, table.columns))
    if any(types[i] == pa.float64() and pc.is_inf(columns[i]).true_count for i in types):
        raise NotPlain
    return [cells if i in types else trimmed(cells) for i, cells in enumerate(columns)]


def _quotes_pair(data: bytes, separator: str) -> bool:
    """Whether quotes stand only in pairs around whole fields, or doubled inside them."""
    if _QUOTE not in data:
        return True
    text = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(text == _QUOTE)
    quotes[::2] -= 1
    quotes[1::2] += 1
    beside = text.take(quotes)
    is_edge = (beside == ord(separator)) | (beside == _LINE_END) | (beside == _QUOTE)
    return len(quotes) % 2 == 0 and bool(is_edge.all())


def _with_csv_quotes(text: str, mark: str, separator: str, first_line: int, strict: bool) -> str:
    """Quotes that enclose no field become text, and line breaks in a field become returns."""
    pad, ends = "" if mark == " " else " *", re.escape(mark) + r"\n"
    start = rf'(?<![^{ends}]){pad}"'
    stray_field = re.compile(rf"{start}[^{ends}]*")
    any_field = re.compile(rf'{start}(?:((?:[^"]++|"")*+)"{pad}(?=[{ends}])|[^{ends}]*)')
    pieces, done = [], 0
    while '"' in text and (field := any_field.search(text, done)):
        inside = field[1]
        if inside is None or ("\n" in inside and _swallows_rows(field, mark)):
            field = stray_field.match(text, field.start()) or field
            if strict and mark != "\t" and field[0].count('"') % 2:
                line = first_line + text.count("\n", 0, field.start())
                raise InputError(
                    f"Line {line:,} has a quote that is not closed at the end of its field. "
                    'Close it, and write a quote inside a quoted field as "".'
                )
            inside = field[0].replace('"', '""')
        inside = inside.replace("\n", "\r").replace(mark, separator)
        pieces += [text[done : field.start()], f'"{inside}"']
        done = field.end()
    return "".join([*pieces, text[done:]])


def _swallows_rows(field: re.Match[str], mark: str) -> bool:
    """Whether the lines of a quoted field are like rows, so that two stray quotes only paired."""
    text = field.string
    start, end = text.rfind("\n", 0, field.start()) + 1, text.index("\n", field.end())
    rows = [line.split(mark) for line in text[start:end].split("\n") if line.strip()]
    if len({len(row) for row in rows}) > 1 or len(rows[0]) == 1:
        return False
    # Two lines of an address may happen to hold as many commas, but not numbers in one place.
    alike = (is_number(a) and is_number(b) for a, b in zip(rows[0], rows[-1], strict=True))
    return mark == "\t" or len(rows) > 3 or any(alike)
