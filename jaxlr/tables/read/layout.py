"""Finding the separator and the header in the first rows of a file."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from jaxlr.errors import InputError
from jaxlr.system.limits import check_columns
from jaxlr.tables.faults import Faults
from jaxlr.tables.frames import name_key
from jaxlr.tables.numbers import is_number
from jaxlr.tables.options import ReadOptions
from jaxlr.tables.origin import Origin
from jaxlr.tables.read.blocks import Block
from jaxlr.tables.text import MISSING_WORDS, canonical

Row = tuple[int, list[str]]  # The line on which a row ends, and its cells.

SEPARATORS = ("\t", ";", "|", ",", " ")
HEAD_ROWS = 200
_JUDGED_COLUMNS = 200


def filled_rows(blocks: Iterable[Block]) -> list[Row]:
    rows = []
    for block in blocks:
        cells = zip(*(column.to_pylist() for column in block.columns), strict=True)
        for line, row in zip(block.lines.tolist(), cells, strict=True):
            rows += [(line, [cell or "" for cell in row])] if any(row) else []
    return sorted(rows)


def find_separator(splits: Mapping[str, list[Row]], saved: Origin) -> str:
    """The separator that shows the most `saved` names, and then the evenest, most numeric rows."""

    def merit(separator: str) -> tuple[int, float]:
        if not (rows := splits[separator]):
            return 0, 0
        known, (_, header) = _best_known_row(rows, saved)
        width = len(header) if known else _usual_width(rows)
        if width == 1 and not known and len(saved.columns) != 1:
            return 0, 0.25
        cells = [cell for _, row in rows[-20:] for cell in row[:_JUDGED_COLUMNS]]
        evenness = sum(len(row) == width for _, row in rows) / len(rows)
        # Spaces also stand inside values and after other separators, so they must win clearly.
        handicap = 0.1 * (separator == " ")
        return known, evenness + 0.5 * sum(map(is_number, cells)) / len(cells) - handicap

    return max(sorted(splits, key=lambda separator: separator != saved.separator), key=merit)


def find_header(
    rows: list[Row], options: ReadOptions, saved: Origin, faults: Faults
) -> tuple[list[str], bool, int]:
    """The column names, whether the file gave them, and the line on which the data start.

    `saved` has the columns that a model knows, and says whether its file had a header.
    """
    header_row = options.header_row
    if not rows:
        raise InputError("The file is empty: it has no header and no rows.")
    check_columns(max(len(cells) for _, cells in rows))
    known, row = _best_known_row(rows, saved)
    if header_row:
        row = next((row for row in rows if row[0] >= header_row), (0, []))
        if row[0] != header_row:
            raise InputError(f"Line {header_row} holds no column names. Check --header-row.")
    elif header_row == 0 or not known:
        index, is_header = (0, False) if header_row == 0 else _first_row(rows, saved.has_header)
        row = rows[index]
        if not is_header:
            positions = range(1, _usual_width(rows[index:]) + 1)
            return list(map(str, positions)), False, rows[index - 1][0] + 1 if index else 1
    below = next((other for other in rows if other[0] > row[0]), (0, []))
    is_rule = len(below[1]) > 1 and not "".join(below[1]).strip("-=: ")
    return _names(row, _usual_width(rows), faults), True, below[0] + 1 if is_rule else row[0] + 1


def _names(header: Row, width: int, faults: Faults) -> list[str]:
    line, cells = header[0], list(header[1])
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


def _usual_width(rows: list[Row]) -> int:
    """The commonest number of fields. A tie goes to the wider rows, as titles are narrow."""
    counts = Counter(len(cells) for _, cells in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _best_known_row(rows: list[Row], saved: Origin) -> tuple[int, Row]:
    if not (saved.has_header and saved.columns):
        return 0, rows[0]
    keys = set(map(name_key, saved.columns))
    known = {
        cell for cell in {c for _, cells in rows[:50] for c in cells} if name_key(cell) in keys
    }
    hits = [len({name_key(cell) for cell in known.intersection(cells)}) for _, cells in rows[:50]]
    return max(hits), rows[hits.index(max(hits))]


def _first_row(rows: list[Row], expected: bool) -> tuple[int, bool]:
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
    if values.total() >= 10 and len(values) <= 2:
        return False
    if is_number(cell):
        return True
    numbers = sum(count for value, count in values.items() if is_number(value))
    return False if 2 * numbers > values.total() or 2 * len(values) <= values.total() else None
