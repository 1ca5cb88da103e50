"""Which cells of an .xlsx sheet are shown as percentages. calamine gives no number formats."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import fromstring, iterparse
from zipfile import ZipFile, is_zipfile

_BUILT_IN = {"9": "0%", "10": "0.00%"}
# A sign that is quoted, escaped or used as padding does not multiply by 100.
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*]')


def percent_cells(path: Path, sheet: str) -> Iterator[tuple[int, int]]:
    """The row and column of each, from 0. Other kinds of workbook give none."""
    if not is_zipfile(path):
        return
    with ZipFile(path) as book:
        if not (styles := _percent_styles(book)):
            return
        with book.open(_part(book, sheet)) as stream:
            row = -1
            for _, element in iterparse(stream):
                if element.tag.endswith("}row"):
                    row, column = int(element.get("r", row + 2)) - 1, -1
                    for cell in element:
                        column = _column(cell.get("r", "")) if cell.get("r") else column + 1
                        if cell.get("s", "0") in styles:
                            yield row, column
                    element.clear()


def _percent_styles(book: ZipFile) -> set[str]:
    if "xl/styles.xml" not in book.namelist():
        return set()
    root = fromstring(book.read("xl/styles.xml"))
    own = root.iterfind("{*}numFmts/{*}numFmt")
    codes = _BUILT_IN | {form.get("numFmtId", ""): form.get("formatCode", "") for form in own}
    return {
        str(index)
        for index, style in enumerate(root.iterfind("{*}cellXfs/{*}xf"))
        if "%" in _LITERAL.sub("", codes.get(style.get("numFmtId", ""), ""))
    }


def _part(book: ZipFile, sheet: str) -> str:
    sheets = fromstring(book.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    entry = {each.get("name"): each for each in sheets}[sheet]
    (key,) = (value for name, value in entry.items() if name.endswith("}id"))
    links = fromstring(book.read("xl/_rels/workbook.xml.rels"))
    target = {link.get("Id"): link.attrib["Target"] for link in links}[key]
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _column(reference: str) -> int:
    letters = reference.rstrip("0123456789").upper()
    return sum((ord(letter) - 64) * 26**place for place, letter in enumerate(letters[::-1])) - 1
