"""A run of a file's rows, as columns of text, each row with its line number."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxlr.errors import InputError, JaxlrWarning
from jaxlr.tables.frames import trimmed
from jaxlr.tables.layout import Row, filled_rows
from jaxlr.tables.text import canonical

_TOTALS = re.compile(r"((grand )?totals?|sum|summe|gesamt|totale|итого|合计|总计|合計) ?:?")
_ROWS_FOR_A_TOTAL = 3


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

    @classmethod
    def of_rows(cls, rows: Iterable[Row], width: int) -> "Block":
        rows = filled_rows(rows)
        for line, cells in rows:
            if len(cells) < width or "".join(cells[width:]).strip():
                fault = "missing" if len(cells) < width else "extra"
                raise InputError(
                    f"Line {line:,} has {len(cells):,} fields where the table has {width:,}: "
                    f"column {min(len(cells), width) + 1:,} is {fault}. Correct the line, and "
                    "quote values that hold the separator. If the layout was misjudged, give "
                    "--separator or --header-row."
                )
        columns = ([cells[index] for _, cells in rows] for index in range(width))
        lines = np.array([line for line, _ in rows], dtype=np.int64)
        return cls.of(lines, [pa.array(cells, pa.large_string()) for cells in columns])

    @classmethod
    def joined(cls, blocks: Sequence["Block"]) -> "Block":
        columns = zip(*(block.columns for block in blocks), strict=True)
        lines = np.concatenate([block.lines for block in blocks])
        return cls(lines, list(map(pa.concat_arrays, columns)))

    def where(self, mask: np.ndarray) -> "Block":
        return Block(self.lines[mask], [column.filter(mask) for column in self.columns])


def is_total(text: str) -> bool:
    return bool(_TOTALS.fullmatch(canonical(text)))


def without_totals(blocks: Iterable[Block]) -> Iterator[Block]:
    """The blocks that have rows, less a last row that calls itself a total."""
    filled = (block for block in blocks if len(block.lines))
    if (last := next(filled, None)) is None:
        raise InputError("The file has a header but no rows.")
    for block in filled:
        if len(block.lines) < _ROWS_FOR_A_TOTAL and _ends_in_total(block):
            block = Block.joined([last, block])  # A total is judged beside the rows above it.
        else:
            yield last
        last = block
    if len(last.lines) >= _ROWS_FOR_A_TOTAL and _ends_in_total(last):
        message = f"Line {last.lines[-1]:,} is a totals row and is left out."
        warnings.warn(message, JaxlrWarning, stacklevel=2)
        last = last.where(last.lines < last.lines[-1])
    yield last


def _ends_in_total(block: Block) -> bool:
    first = next(column for column in block.columns if column[-1].is_valid)
    return is_total(first[-1].as_py()) and pc.equal(first, first[-1]).true_count == 1
