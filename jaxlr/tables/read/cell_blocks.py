"""A run of a file's rows, as columns of text, each row with its line number."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxlr.errors import InputError, warn
from jaxlr.tables.text import canonical

_TOTALS = re.compile(r"((grand )?totals?|sum|summe|gesamt|totale|итого|合计|总计|合計) ?:?")
_ROWS_FOR_A_TOTAL = 3  # in a shorter table, "total" may well be an ordinary value


@dataclass(frozen=True)
class CellBlock:
    lines: np.ndarray
    columns: list[pa.Array]  # trimmed, with null for a blank

    @classmethod
    def blank(cls, lines: np.ndarray, width: int) -> "CellBlock":
        return cls(lines, [pa.nulls(len(lines), pa.large_string())] * width)

    @classmethod
    def merged(cls, blocks: Sequence["CellBlock"]) -> "CellBlock":
        """Blocks of one width, with their rows in the order of the lines."""
        if len(blocks) == 1:
            return blocks[0]
        columns = zip(*(block.columns for block in blocks), strict=True)
        lines = np.concatenate([block.lines for block in blocks])
        return cls(lines, list(map(pa.concat_arrays, columns)))[lines.argsort()]

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: np.ndarray | slice) -> "CellBlock":
        indices = np.arange(len(self))[rows]
        return CellBlock(self.lines[rows], [column.take(indices) for column in self.columns])

    def filled(self, first_column: int = 0) -> np.ndarray:
        """Which rows hold anything, from that column on."""
        if not all(column.null_count for column in self.columns[first_column:]):
            return np.ones(len(self), bool)
        return np.any([column.is_valid() for column in self.columns[first_column:]], axis=0)


def table_rows(blocks: Iterable[CellBlock], keep_blank: bool) -> Iterator[CellBlock]:
    """Drop a last row of totals, and blank rows. `keep_blank` keeps those among other rows."""
    waiting = np.zeros(0, np.int64)  # Blank rows, until a later row shows that they are inside.

    def filled_blocks() -> Iterator[CellBlock]:
        nonlocal waiting
        for block in blocks:
            filled = block.filled()
            waiting = np.append(waiting, block.lines[~filled]) if keep_blank else waiting
            if filled.any():
                yield block if filled.all() else block[filled]

    for block in filter(len, _without_totals(filled_blocks())):
        inside, waiting = np.split(waiting, [waiting.searchsorted(block.lines[-1])])
        blank = [CellBlock.blank(inside, len(block.columns))] if len(inside) else []
        yield CellBlock.merged([block, *blank])


def _without_totals(blocks: Iterator[CellBlock]) -> Iterator[CellBlock]:
    if (last := next(blocks, None)) is None:
        raise InputError("The file has a header but no rows.")
    for block in blocks:
        if len(block) < _ROWS_FOR_A_TOTAL and _ends_in_total(block):
            block = CellBlock.merged([last, block])  # A total is judged beside the rows above it.
        else:
            yield last
        last = block
    if len(last) >= _ROWS_FOR_A_TOTAL and _ends_in_total(last):
        warn(f"Line {last.lines[-1]:,} is a totals row and is left out.")
        last = last[:-1]
    yield last


def _ends_in_total(block: CellBlock) -> bool:
    first = next(column for column in block.columns if column[-1].is_valid)
    is_total = _TOTALS.fullmatch(canonical(str(first[-1].as_py())))
    return bool(is_total) and pc.equal(first, first[-1]).true_count == 1
