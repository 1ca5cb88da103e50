"""A workbook's sheet as one block of text cells."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import ParseError, fromstring
from zipfile import ZipFile, is_zipfile

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from jaxlr.errors import InputError
from jaxlr.system.limits import check_bytes
from jaxlr.tables.faults import Faults
from jaxlr.tables.frames import cell_text, trimmed
from jaxlr.tables.options import ReadOptions
from jaxlr.tables.origin import Origin
from jaxlr.tables.read.cell_blocks import CellBlock
from jaxlr.tables.read.sniffing import HEAD_ROWS, filled_rows, find_header
from jaxlr.tables.text import canonical, listing

_NOTES_ROWS = 100  # a longer sheet is data, and not notes on the data
_BYTES_PER_CELL = 150  # in calamine, as a Python object and as Arrow text, together
# calamine allocates a sheet's whole rectangle, so a stray far cell could exhaust the memory.
_MOST_EMPTY_CELLS, _EMPTY_PER_FILLED_CELL = 5_000_000, 20
_PIECE_BYTES = 2**22  # of a sheet's XML, which may be too large to hold at once
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^>/]*>(?!</c>)')
_BARE_FORMULA = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>/]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def read_sheet(
    path: Path, options: ReadOptions, saved: Origin, faults: Faults
) -> tuple[Origin, Iterator[CellBlock]]:
    try:
        with path.open("rb") as file:
            sheet, was_chosen = _sheet(path, CalamineWorkbook.from_filelike(file), options.sheet)
    except (CalamineError, ParseError, KeyError) as error:
        raise InputError(
            f"It is damaged or not a workbook ({error}). If it is a zip archive, unpack it."
        ) from None
    check_bytes(_BYTES_PER_CELL * sheet.height * sheet.width, "The sheet")
    values = zip(*sheet.to_python(preserve_errors=True), strict=True)
    texts = [trimmed(pa.array(map(cell_text, column), pa.large_string())) for column in values]
    top, _ = sheet.start or (0, 0)
    block = CellBlock(top + 1 + np.arange(sheet.height), texts)
    head = filled_rows([block[: HEAD_ROWS + (options.header_row or 0)]])
    names, has_header, start = find_header(head, options, saved, faults)
    origin = Origin(names, has_header, sheet=sheet.name if was_chosen else None)
    return origin, iter([block[block.lines >= start]])


def _sheet(path: Path, book: CalamineWorkbook, wanted: str | None) -> tuple[CalamineSheet, bool]:
    """The sheet to read, and whether it was chosen among several that are not empty."""
    names = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
    if wanted is not None:
        known = {str(position): name for position, name in enumerate(names, 1)}
        known |= {canonical(name): name for name in book.sheet_names}
        names = [known[key]] if (key := canonical(str(wanted))) in known else []
    if not names:
        raise InputError(f"Give --sheet with one of the sheets {listing(book.sheet_names)}.")
    bare_formulas = {name: _scan(path, name) for name in names}
    sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    tallest, *others = sorted(sheets, key=lambda sheet: -sheet.height)
    if rivals := [s.name for s in others if s.height > min(_NOTES_ROWS, tallest.height / 2)]:
        listed = listing([tallest.name, *rivals])
        raise InputError(f"The sheets {listed} all hold data. Choose one with --sheet.")
    if cell := bare_formulas[tallest.name]:
        raise InputError(
            f"Cell {cell} holds a formula that was saved without its value. Open the file in a "
            "spreadsheet program and save it again, or write values in place of formulas."
        )
    return tallest, any(sheet.height for sheet in others)


def _scan(path: Path, sheet: str) -> str | None:
    """Refuse a sheet too large to load, and find its first formula without a value.

    calamine shows neither: it allocates the whole rectangle, and gives such a formula as a blank.
    """
    count, last_row, last_letters, formula = 0, 0, b"A", None
    for xml in _sheet_xml(path, sheet):
        formula = formula or (b"<f" in xml and _BARE_FORMULA.search(xml))
        if cells := _FILLED_CELL.findall(xml):
            count, last_row = count + len(cells), max(last_row, int(cells[-1][1]))
            letters = {last_letters, *(cell[0] for cell in cells)}
            last_letters = max(letters, key=lambda each: each.rjust(3))
        width = sum((code - 64) * 26**place for place, code in enumerate(last_letters[::-1]))
        if last_row * width > _MOST_EMPTY_CELLS + _EMPTY_PER_FILLED_CELL * count:
            raise InputError(
                f"Sheet {sheet!r} reaches {last_letters.decode()}{last_row} but is almost empty. "
                "Delete the stray cells outside the table, or copy the table to a new workbook."
            )
        check_bytes(_BYTES_PER_CELL * last_row * width, "The sheet")
    return formula[1].decode() if formula else None


def _sheet_xml(path: Path, sheet: str) -> Iterator[bytes]:
    """A sheet's XML, in pieces that end with a row. Workbooks other than .xlsx give none."""
    if not is_zipfile(path):
        return
    with ZipFile(path) as book:
        if "xl/workbook.xml" not in book.namelist():
            return
        sheets = fromstring(book.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
        entry = {each.get("name"): each for each in sheets}[sheet]
        key = {name.rpartition("}")[2]: value for name, value in entry.items()}["id"]
        links = fromstring(book.read("xl/_rels/workbook.xml.rels"))
        target = {link.get("Id"): link.attrib["Target"] for link in links}[key]
        with book.open(target[1:] if target.startswith("/") else f"xl/{target}") as stream:
            rest = b""
            while piece := stream.read(_PIECE_BYTES):
                rows, _, rest = (rest[-_PIECE_BYTES:] + piece).rpartition(b"</row>")
                yield rows
