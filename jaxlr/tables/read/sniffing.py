"""Finding the separator and the header in the first rows of a file."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from jaxlr.errors import InputError
from jaxlr.system.limits import check_columns
from jaxlr.tables.faults import Faults
from jaxlr.tables.frames import name_key
from jaxlr.tables.numbers import is_number
from jaxlr.tables.options import ReadOptions
from jaxlr.tables.origin import Origin
from jaxlr.tables.read.cell_blocks import CellBlock
from jaxlr.tables.text import MISSING_WORDS, canonical

SEPARATORS = ("\t", ";", "|", ",", " ")
HEAD_ROWS = 200  # far more than any title takes, so that the table's own rows outnumber it
_HEADER_ROWS = 50  # a header that a model knows is sought among so many
_JUDGED_ROWS, _JUDGED_COLUMNS = 20, 200  # enough cells to tell numbers from words
_ONE_COLUMN_MERIT = 0.25  # a separator must give a quarter of the rows one width to beat this
_NUMBER_MERIT = 0.5  # so that even rows count for more than cells that are numbers
_SPACE_HANDICAP = 0.1  # spaces also stand inside values, so they must win clearly
_CELLS_OF_A_FLAG = 10  # so many cells with only two values show that a third is no value


class FileRow(NamedTuple):
    line: int  # on which it ends
    cells: list[str]


class Header(NamedTuple):
    names: list[str]
    is_in_file: bool  # or else the names are the columns' positions
    first_line: int  # of the data


def filled_rows(blocks: Iterable[CellBlock]) -> list[FileRow]:
    rows = []
    for block in blocks:
        cells = zip(*(column.to_pylist() for column in block.columns), strict=True)
        for line, row in zip(block.lines.tolist(), cells, strict=True):
            if any(row):
                rows.append(FileRow(line, [cell or "" for cell in row]))
    return sorted(rows)


def find_separator(splits: Mapping[str, list[FileRow]], saved: Origin) -> str:
    """The separator that shows the most `saved` names, and then the evenest, most numeric rows."""

    def merit(separator: str) -> tuple[int, float]:
        if not (rows := splits[separator]):
            return 0, 0
        known, (_, header) = _best_known_row(rows, saved)
        width = len(header) if known else _usual_width(rows)
        if width == 1 and not known and len(saved.columns) != 1:
            return 0, _ONE_COLUMN_MERIT
        cells = [cell for _, row in rows[-_JUDGED_ROWS:] for cell in row[:_JUDGED_COLUMNS]]
        evenness = sum(len(row) == width for _, row in rows) / len(rows)
        numbers = sum(map(is_number, cells)) / len(cells)
        return known, evenness + _NUMBER_MERIT * numbers - _SPACE_HANDICAP * (separator == " ")

    return max(sorted(splits, key=lambda separator: separator != saved.separator), key=merit)


def find_header(rows: list[FileRow], options: ReadOptions, saved: Origin, faults: Faults) -> Header:
    """`saved` has the columns that a model knows, and says whether its file had a header."""
    if not rows:
        raise InputError("The file is empty: it has no header and no rows.")
    check_columns(max(len(row.cells) for row in rows))
    given, (known, header) = options.header_row, _best_known_row(rows, saved)
    if given:
        if not (found := [row for row in rows if row.line == given]):
            raise InputError(f"Line {given} holds no column names. Check --header-row.")
        header = found[0]
    elif given == 0 or not known:
        index, is_header = (0, False) if given == 0 else _first_row(rows, saved.has_header)
        if not is_header:
            positions = [str(place + 1) for place in range(_usual_width(rows[index:]))]
            return Header(positions, False, rows[index - 1].line + 1 if index else 1)
        header = rows[index]
    below = next((row for row in rows if row.line > header.line), None)
    last = below if below and _is_underline(below) else header
    return Header(_names(header, _usual_width(rows), faults), True, last.line + 1)


def _is_underline(row: FileRow) -> bool:
    """Whether it is a row of dashes, as under the header of a Markdown table."""
    return len(row.cells) > 1 and not "".join(row.cells).strip("-=: ")


def _names(header: FileRow, width: int, faults: Faults) -> list[str]:
    line, cells = header.line, list(header.cells)
    while len(cells) > width and not cells[-1]:
        cells.pop()
    names: dict[str, None] = {}
    for position, cell in enumerate(cells):
        name = cell or f"Unnamed: {position}"
        while name in names:
            with faults.noting(f"{name}'"):
                raise InputError(
                    f"Line {line}, column {position + 1} repeats the column name {name!r}. Rename "
                    "it or, if this is not the header, give --header-row."
                )
            name += "'"
        names[name] = None
    return list(names)


def _usual_width(rows: list[FileRow]) -> int:
    """The commonest number of fields. A tie goes to the wider rows, as titles are narrow."""
    counts = Counter(len(cells) for _, cells in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _best_known_row(rows: list[FileRow], saved: Origin) -> tuple[int, FileRow]:
    """The row that holds the most of the saved column names, and how many it holds."""
    if not (saved.has_header and saved.columns):
        return 0, rows[0]
    keys, rows = set(map(name_key, saved.columns)), rows[:_HEADER_ROWS]
    texts = {cell for row in rows for cell in row.cells}
    known = {text for text in texts if name_key(text) in keys}
    hits = [len(set(map(name_key, known.intersection(row.cells)))) for row in rows]
    return max(hits), rows[hits.index(max(hits))]


def _first_row(rows: list[FileRow], expected: bool) -> tuple[int, bool]:
    """Where the table starts, below any titles, and whether that row is a header."""
    width = _usual_width(rows)
    table = [cells for _, cells in rows]
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in table]
    full = (i for i, cells in enumerate(table) if len(cells) == width and 2 * filled[i] > width)
    index = next(full, 0)
    body = [cells[:_JUDGED_COLUMNS] for cells in table[index + 1 :] if len(cells) == width]
    while not _is_header(table[index], body, expected):
        # A sparse or ragged row just above the data belongs to the table, unlike a title.
        if not index or (filled[index - 1] < 2 and not any(map(is_number, table[index - 1]))):
            return index, False
        index -= 1
    return index, True


def _is_header(cells: Sequence[str], body: list[list[str]], on_a_tie: bool) -> bool:
    """Whether a row's cells differ in kind from the columns below them more often than not."""
    columns = zip(*body, strict=True) if body else [()] * len(cells)
    votes = Counter(map(_fits_in, cells, columns))
    alike, unlike = votes[True], votes[False]
    # Years, or pandas' 0, 1, 2, are names although they look like data.
    counted = [int(cell) for cell in cells if cell.strip().isdecimal() and len(cell) < 9]
    counts_up = len(counted) > 1 and all(b == a + 1 for a, b in pairwise(counted))
    return unlike + on_a_tie > alike or (
        unlike > 0 and counts_up and len(counted) == sum(map(is_number, cells))
    )


def _fits_in(cell: str, column: Sequence[str]) -> bool | None:
    """Whether a cell is like the values below it, or None if they do not tell."""
    if (cell := canonical(cell)) in MISSING_WORDS:
        return None
    values: Counter[str] = Counter()
    for text, count in Counter(column).items():
        if (value := canonical(text)) not in MISSING_WORDS:
            values[value] += count
    if cell in values:
        return True
    if values.total() >= _CELLS_OF_A_FLAG and len(values) <= 2:
        return False
    if is_number(cell):
        return True
    numbers = sum(count for value, count in values.items() if is_number(value))
    return False if 2 * numbers > values.total() or 2 * len(values) <= values.total() else None
