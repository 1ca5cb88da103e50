"""Tables in memory: one kind of frame, its columns found by name, its cells as text."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from decimal import Decimal
from os import PathLike

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxlr.errors import InputError
from jaxlr.system.limits import check_columns
from jaxlr.tables.text import canonical, listing
from jaxlr.type_aliases import PerRow

NUMERIC_KINDS = "biufm"  # NumPy's letters for flags, whole numbers, floats and durations
_PADDING = " \t\r\n\0"


def as_frame(table: object) -> pd.DataFrame:
    """A pandas, Polars or Arrow table as a pandas frame with unique text names."""
    if isinstance(table, pd.DataFrame):
        frame = table
    elif hasattr(table, "to_pandas"):
        frame = table.to_pandas()
    else:
        hint = " Read a file with jaxlr.read_table." if isinstance(table, str | PathLike) else ""
        kind = type(table).__name__
        raise InputError(f"Expected a pandas, Polars or Arrow table, not a {kind}.{hint}")
    check_columns(frame.shape[1])
    given = frame.columns.tolist()
    names = list(map(str, given))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"The column name {listing(repeated)} is repeated. Rename or remove the repeat."
        )
    return frame if names == given else frame.set_axis(names, axis=1)


def name_key(name: str) -> str:
    """What "TotalCharges", "total charges " and "TOTAL_CHARGES" share."""
    return re.sub("[ _]", "", canonical(name))


def match_names(wanted: Iterable[str], present: Iterable[str]) -> dict[str, str]:
    """Pair each wanted name with itself or else its only other spelling; omit those not found."""
    wanted, present = list(wanted), set(present)
    spellings: dict[str, list[str]] = {}
    for name in present.difference(wanted):
        spellings.setdefault(name_key(name), []).append(name)
    found = {
        name: [name] if name in present else spellings.pop(name_key(name), []) for name in wanted
    }
    return {name: options[0] for name, options in found.items() if len(options) == 1}


def find_column(frame: pd.DataFrame, name_or_position: str | int) -> str:
    """The name of the column that a user means by a name or a position counted from 1."""
    wanted, names = str(name_or_position), frame.columns
    if wanted in names:
        return wanted
    if found := match_names([wanted], names):
        return found[wanted]
    if wanted.isdecimal() and len(wanted) < 10 and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    by_key = {name_key(name): name for name in names}
    close = difflib.get_close_matches(name_key(wanted), by_key, n=1)
    hint = f"Did you mean {by_key[close[0]]!r}? " if close else ""
    raise InputError(
        f"There is no column {listing([wanted])}. {hint}The columns are {listing(list(names), 30)}."
    )


def row_name(index: int) -> str:
    return f"row {index + 1:,}"


def cell_text(value: object) -> str:
    """A value as text. The float 1.234 becomes 1.2340, so that its point is surely decimal."""
    value = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(value, float | Decimal):
        return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    text = str(value).removesuffix(".0")
    return text + "0" if text[-4:-3] == "." and text[-3:].isdecimal() else text


def as_floats(column: pd.Series) -> PerRow:
    """A numeric or wholly blank column as float64, with NaN for a blank."""
    if column.dtype.kind not in NUMERIC_KINDS:
        return np.full(len(column), np.nan)
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy(np.float64)
    return column.to_numpy(np.float64, na_value=np.nan)


def as_cells(column: pd.Series) -> pa.Array:
    """A column as trimmed Arrow text, with null for a blank."""
    if isinstance(column.dtype, pd.StringDtype):
        return trimmed(in_one_piece(pa.array(column.array, pa.large_string())))
    try:
        codes, values = pd.factorize(column)
    except (TypeError, NotImplementedError):  # Lists and dicts cannot be hashed.
        codes, values = pd.factorize(column.map(str, na_action="ignore"))
    texts = pa.array([cell_text(value) for value in values.tolist()], pa.large_string())
    return trimmed(texts).take(pa.array(codes, mask=codes < 0))


def in_one_piece(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The cells as one array. They are copied only if they are in several."""
    if isinstance(cells, pa.Array):
        return cells
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()


def trimmed(cells: pa.Array) -> pa.Array:
    """Large strings without padding, and with null for a blank."""
    _, offsets, data = cells.buffers()
    lowest = 0
    if data and len(cells):
        # Trimming copies the column, so look first at each cell's first and last bytes.
        # As signed numbers, the bytes that are not ASCII are negative.
        bounds = np.frombuffer(offsets, np.int64, len(cells) + 1, 8 * cells.offset)
        text = np.frombuffer(data, np.int8)
        lowest = min(text.take(at, mode="clip").min() for at in (bounds[:-1], bounds[1:] - 1))
        if lowest > ord(" ") and np.count_nonzero(bounds[1:] == bounds[:-1]) == cells.null_count:
            return cells
    if lowest < 0:
        cells = pc.utf8_trim(cells, _PADDING + "\xa0\u3000\ufeff")
    else:
        cells = pc.ascii_trim(cells, _PADDING)
    blank = pc.equal(pc.binary_length(cells), 0)
    return pc.if_else(blank, None, cells) if blank.true_count else cells


def concatenated(pieces: list[pd.Series]) -> pd.Series:
    """Numbers beside text become text, so that 12.0 in one piece and "12" in another are alike."""
    if len({piece.dtype.kind in "biuf" for piece in pieces if piece.notna().any()}) > 1:
        pieces = [as_cells(piece).to_pandas() for piece in pieces]
    return pd.concat(pieces, ignore_index=True)


def spread_sample(cells: pa.Array | pa.ChunkedArray, size: int = 500) -> list[str]:
    """About `size` filled cells from all along a column."""
    filled = len(cells) - cells.null_count
    return filled_cells_at(cells, np.arange(0, filled, max(1, filled // size)))


def filled_cells_at(cells: pa.Array | pa.ChunkedArray, places: np.ndarray) -> list[str]:
    """`places` count only the cells that are not blank."""
    rows = np.flatnonzero(cells.is_valid())[places] if cells.null_count else places
    if isinstance(cells, pa.ChunkedArray) and cells.num_chunks > 1:  # `take` would join them first
        return [cells[row].as_py() for row in rows.tolist()]
    return cells.take(rows).to_pylist()
