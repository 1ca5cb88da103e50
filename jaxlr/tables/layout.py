"""Finding the separator and the header in the first rows of a file."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from jaxlr.errors import InputError
from jaxlr.tables.frames import name_key
from jaxlr.tables.limits import MAX_LINE_CHARACTERS, check_columns
from jaxlr.tables.numbers import is_number
from jaxlr.tables.text import MISSING_WORDS, canonical

Row = tuple[int, list[str]]  # The line on which a row ends, and its cells.

SEPARATORS = ("\t", ";", "|", ",", " ")
_JUDGED_COLUMNS = 200


def split_rows(
    lines: Iterable[str], separator: str, first_line: int = 1, strict: bool = False
) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = first_line - 1
    try:
        for cells in reader:
            line = first_line - 1 + reader.line_num
            yield line, cells
    except csv.Error as error:
        raise InputError(
            f"Line {line + 1:,} has a quote that is not closed at the end of its field. "
            'Close it, and write a quote inside a quoted field as "".'
        ) from error


def filled_rows(rows: Iterable[Row]) -> list[Row]:
    """Without blank rows and code fences."""
    return [
        (line, cells)
        for line, cells in rows
        if "".join(cells).strip(" \t\xa0\x1a") and not (len(cells) == 1 and cells[0][:3] == "```")
    ]


def find_separator(
    lines: list[str], names: Collection[str], widths: Collection[int], usual: str | None
) -> str:
    """The separator that shows the most known `names`, and then the evenest, most numeric rows."""

    def merit(separator: str) -> tuple[int, float]:
        rows = []
        with suppress(InputError):
            rows = filled_rows(split_rows(lines, separator))
        if not rows:
            return 0, 0
        known, (_, header) = _best_known_row(rows, names)
        width = len(header) if known else _usual_width(rows)
        if width == 1 and not known and 1 not in widths:
            return 0, 0.25
        cells = [cell for _, row in rows[-20:] for cell in row[:_JUDGED_COLUMNS]]
        evenness = sum(len(row) == width for _, row in rows) / len(rows)
        # Spaces also stand inside values and after other separators, so they must win clearly.
        handicap = 0.1 * (separator == " ")
        return known, evenness + 0.5 * sum(map(is_number, cells)) / len(cells) - handicap

    return max([usual, *SEPARATORS] if usual in SEPARATORS else SEPARATORS, key=merit)


def find_header(
    rows: list[Row], header_row: int | None, names: Collection[str], expected: bool
) -> tuple[list[str], bool, int]:
    """The column names, whether the file gave them, and the number of lines above the data.

    `names` are those a saved model knows, and `expected` says whether its file had a header.
    """
    known, row = _best_known_row(rows, names)
    if header_row:
        row = next((row for row in rows if row[0] >= header_row), (0, []))
        if row[0] != header_row:
            raise InputError(f"Line {header_row} holds no column names. Check --header-row.")
    elif header_row == 0 or not known:
        index, is_header = (0, False) if header_row == 0 else _first_row(rows, expected)
        row = rows[index]
        if not is_header:
            width = _usual_width(rows[index:])
            check_columns(width)
            above = rows[index - 1][0] if index else 0
            return [str(position + 1) for position in range(width)], False, above
    line, cells = row
    check_columns(len(cells))
    cells = [cell.strip() for cell in cells]
    while len(cells) > _usual_width(rows) and not cells[-1]:
        cells.pop()
    header = [cell or f"Unnamed: {position}" for position, cell in enumerate(cells)]
    for name, count in Counter(header).most_common(1):
        if count > 1:
            raise InputError(
                f"Line {line}, column {header.index(name, header.index(name) + 1) + 1} repeats the "
                f"column name {name!r}. Rename it or, if this is not the header, give --header-row."
            )
    below = next((row for row in rows if row[0] > line), (line, []))
    is_rule = len(below[1]) > 1 and not "".join(below[1]).strip("-=: ")
    return header, True, below[0] if is_rule else line


def _usual_width(rows: list[Row]) -> int:
    """The commonest number of fields. A tie goes to the wider rows, as titles are narrow."""
    counts = Counter(len(cells) for _, cells in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _best_known_row(rows: list[Row], names: Collection[str]) -> tuple[int, Row]:
    keys = set(map(name_key, names))
    hits = [len(keys.intersection(map(name_key, cells))) for _, cells in rows[:50] if keys] or [0]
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
    unlike = alike = 0
    for cell, column in zip(
        cells, zip(*body, strict=True) if body else [()] * len(cells), strict=False
    ):
        values = [value for value in map(canonical, column) if value not in MISSING_WORDS]
        if (cell := canonical(cell)) in MISSING_WORDS:
            continue
        if cell in values:
            alike += 1
        elif len(values) >= 10 and len(set(values)) <= 2:
            unlike += 1
        elif is_number(cell):
            alike += 1
        elif 2 * sum(map(is_number, values)) > len(values) or 2 * len(set(values)) <= len(values):
            unlike += 1
    # Years, or pandas' 0, 1, 2, are names although they look like data.
    counted = [int(cell) for cell in cells if cell.strip().isdecimal() and len(cell) < 9]
    counts_up = len(counted) > 1 and all(b == a + 1 for a, b in pairwise(counted))
    return unlike + on_a_tie > alike or (
        unlike > 0 and counts_up and len(counted) == sum(map(is_number, cells))
    )
