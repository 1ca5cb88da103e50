"""An Excel sheet as one block of text cells."""

from decimal import Decimal
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from jaxlr.errors import InputError
from jaxlr.tables.blocks import Block
from jaxlr.tables.frames import cell_text
from jaxlr.tables.layout import HEAD_ROWS, find_header
from jaxlr.tables.limits import check_bytes
from jaxlr.tables.options import ReadOptions
from jaxlr.tables.origin import Origin
from jaxlr.tables.percent_cells import percent_cells
from jaxlr.tables.text import canonical, listing

_NOTES_ROWS = 100
_BYTES_PER_CELL = 150


def read_sheet(path: Path, options: ReadOptions, saved: Origin) -> tuple[Origin, Block]:
    try:
        with path.open("rb") as file:
            sheet = _sheet(CalamineWorkbook.from_filelike(file), options.sheet)
    except CalamineError as error:
        raise InputError(f"It is damaged or not a table ({error}).") from None
    check_bytes(_BYTES_PER_CELL * sheet.height * sheet.width, "The sheet")
    top, left = sheet.start or (0, 0)
    values: Any = sheet.to_python(preserve_errors=True)
    # A model of format 1 learned a sheet's 12% as 0.12, and must go on seeing it so.
    if not (saved.is_sheet and saved.percent_signs is None):
        try:
            for row, column in percent_cells(path, sheet.name):
                if 0 <= row - top < len(values) and 0 <= column - left < len(values[0]):
                    values[row - top][column - left] = _as_percent(values[row - top][column - left])
        except (BadZipFile, ParseError, KeyError, ValueError) as error:
            raise InputError(f"Its number formats are damaged ({error}).") from None
    rows = [(line, list(map(cell_text, row))) for line, row in enumerate(values, top + 1)]
    head = rows[: HEAD_ROWS + (options.header_row or 0)]
    columns, has_header, above = find_header(head, options.header_row, saved)
    block = Block.of_rows((row for row in rows if row[0] > above), len(columns))
    return Origin(columns, has_header), block


def _as_percent(value: Any) -> Any:
    """As CSV would have it. Decimal keeps 0.07 from becoming 7.000000000000001."""
    if type(value) not in (int, float):
        return value
    return cell_text(float(Decimal(repr(value)) * 100)) + "%"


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
