"""The fast way through a large, clean file: Arrow types the plain numbers on every core."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxlr.tables.frames import text_bytes, trimmed
from jaxlr.tables.numbers import Numbers, may_be_codes
from jaxlr.tables.schema import Origin
from jaxlr.tables.sources import Block, is_total, is_zipped

MIN_BYTES = 2**20
_GAPS = ["", " ", "?", "NA", "N/A", "n/a", "#N/A", "null", "NULL"]


def read_clean(path: Path, origin: Origin, head: Block) -> list[np.ndarray | pa.Array] | None:
    """Each column as numbers or as text, or None if anything calls for the careful way."""
    separator = origin.separator or " "
    if separator == " " or not separator.isascii() or path.stat().st_size < MIN_BYTES:
        return None
    if is_zipped(path) or any(map(_has_quoting, head.columns)):
        return None
    types = {str(index): _type(cells, separator) for index, cells in enumerate(head.columns)}
    try:
        with pa.OSFile(str(path)) as file:
            table = pyarrow.csv.read_csv(
                file,
                pyarrow.csv.ReadOptions(
                    column_names=list(types), skip_rows=head.lines[0] - 1, encoding=origin.encoding
                ),
                pyarrow.csv.ParseOptions(delimiter=separator),
                pyarrow.csv.ConvertOptions(column_types=types, null_values=_GAPS),
            )
    except pa.ArrowInvalid:
        return None
    columns, blank = [], np.ones(len(table), dtype=bool)
    for column in table.columns:
        if column.type == pa.large_string():
            column = trimmed(column.combine_chunks())
            if _has_quoting(column) or is_total(column[-1].as_py() or ""):
                return None
            columns.append(column)
        else:
            columns.append(values := column.to_numpy())
            if values.dtype.kind == "f" and np.isinf(values).any():
                return None
        blank &= pc.is_null(column).to_numpy(False) if column.null_count else False
    return None if blank.any() else columns


def _type(head: pa.Array, separator: str) -> pa.DataType:
    head = head.filter(pc.invert(pc.is_in(head, pa.array(_GAPS)))).drop_null()
    if len(head) and not may_be_codes(head):
        for kind in (pa.int64(), pa.float64()):
            try:
                head.cast(kind)
            except pa.ArrowInvalid:
                continue
            if kind == pa.int64() or separator == "," or Numbers(head, None).proven == {"."}:
                return kind
    return pa.large_string()


def _has_quoting(cells: pa.Array) -> bool:
    """Quotes or line ends inside cells, which a split among threads may have misread."""
    data = text_bytes(cells)
    return any((data == byte).any() for byte in b'"\n\r')
