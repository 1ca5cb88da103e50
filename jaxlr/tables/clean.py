"""The fast way through a large, clean file: Arrow types the plain numbers on every core."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxlr.tables.blocks import Block, is_total
from jaxlr.tables.delimited import is_zipped
from jaxlr.tables.frames import trimmed
from jaxlr.tables.numbers import GAPS, Numbers, matches, may_be_codes, plain_floats
from jaxlr.tables.origin import Origin

MIN_BYTES = 2**20


def read_clean(
    path: Path, origin: Origin, head: Block, decimal: str | None
) -> list[np.ndarray | pa.Array] | None:
    """Each column as numbers or as text, or None if anything calls for the careful way."""
    separator = origin.separator or " "
    if separator == " " or not separator.isascii() or path.stat().st_size < MIN_BYTES:
        return None
    if is_zipped(path) or any(map(_has_quoting, head.columns)):
        return None
    types = {str(index): _type(c, separator, decimal) for index, c in enumerate(head.columns)}
    try:
        with pa.OSFile(str(path)) as file:
            table = pyarrow.csv.read_csv(
                file,
                pyarrow.csv.ReadOptions(
                    column_names=list(types), skip_rows=head.lines[0] - 1, encoding=origin.encoding
                ),
                pyarrow.csv.ParseOptions(delimiter=separator),
                pyarrow.csv.ConvertOptions(column_types=types, null_values=GAPS),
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


def _type(head: pa.Array, separator: str, decimal: str | None) -> pa.DataType:
    head = head.filter(pc.invert(pc.is_in(head, pa.array(GAPS)))).drop_null()
    if len(head) and not may_be_codes(head):
        if matches(head, r"^-?\d{1,15}$").all():
            return pa.int64()
        has_points = decimal != "," and plain_floats(head) is not None
        if has_points and (separator == "," or Numbers(head, None).proven == {"."}):
            return pa.float64()
    return pa.large_string()


def _has_quoting(cells: pa.Array) -> bool:
    """Quotes or line ends inside cells, which a split among threads may have misread."""
    data = bytes(cells.buffers()[2] or b"")
    return b'"' in data or b"\n" in data or b"\r" in data
