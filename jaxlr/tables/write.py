"""Scores as CSV that is safe to open in a spreadsheet, or as Parquet."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxlr.tables.frames import cell_text

# A spreadsheet set to semicolons or tabs starts a new cell after those too.
_FORMULA = r"(^|[;\t\r\n])([ \t\r\n\"]*[-=+@＝＋－＠])"
_SPECIAL = _FORMULA + r'|[,"\r\n]'
_SIGNED_NUMBER = r"[-+]\d+([.,]\d+)?([eE][-+]?\d+)?"


def write_csv(frames: Iterable[pd.DataFrame], stream: IO[str]) -> Counter[str]:
    """Write frames under one header. Text that could start a formula gets an apostrophe.

    Returns how many cells of each column were altered.
    """
    altered: Counter[str] = Counter()
    # pandas' writer is ten times slower, and Arrow's puts all text in quotes.
    for index, frame in enumerate(frames):
        if index == 0:
            stream.write(",".join(_fields(frame.columns.to_series())[0].to_pylist()) + "\n")
        columns, counts = zip(*(_fields(column) for _, column in frame.items()), strict=True)
        altered += Counter(dict(zip(frame.columns, counts, strict=True)))
        lines = pc.binary_join_element_wise(*columns, ",", null_handling="replace")
        stream.write("\n".join([*lines.to_pylist(), ""]))
    return altered


def write_parquet(frames: Iterator[pd.DataFrame], path: Path) -> None:
    from pyarrow.parquet import ParquetWriter  # Most runs need not load it.

    tables = (pa.table({name: _values(c) for name, c in frame.items()}) for frame in frames)
    first = next(tables)
    with ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))


def _values(column: pd.Series) -> pa.Array:
    return _texts(column) if column.dtype == object else pa.array(column)


def _texts(column: pd.Series) -> pa.Array:
    if column.dtype != "str":
        column = column.astype(object).map(cell_text, na_action="ignore").astype("str")
    return pa.array(column).cast(pa.string())


def _fields(column: pd.Series) -> tuple[pa.Array, int]:
    if column.dtype.kind in "iuf":
        return pa.array(column).cast(pa.string()), 0
    texts = _texts(column)
    if not pc.any(pc.match_substring_regex(texts, _SPECIAL)).as_py():
        return texts, 0
    safe = pc.replace_substring_regex(texts, "\r\n?", "\n")
    is_number = pc.match_substring_regex(safe, f"^{_SIGNED_NUMBER}$")
    safe = pc.if_else(is_number, safe, pc.replace_substring_regex(safe, _FORMULA, r"\1'\2"))
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(safe, '"', '""'), '"', "")
    fields = pc.if_else(pc.match_substring_regex(safe, '[,"\n]'), quoted, safe)
    return fields, pc.sum(pc.not_equal(safe, texts)).as_py()
