"""Tables in memory: one kind of frame, its columns found by name, its cells as text."""

import difflib
import re
from collections.abc import Iterable
from datetime import timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxlr.errors import InputError
from jaxlr.hosts.group import ALONE, Hosts
from jaxlr.system.limits import check_columns
from jaxlr.tables.text import canonical, listing

_PADDING = " \t\r\n\0"


def as_frame(table: Any) -> pd.DataFrame:
    """A pandas, Polars or Arrow table as a pandas frame with unique text names."""
    if not isinstance(table, pd.DataFrame):
        if not hasattr(table, "to_pandas"):
            kind = type(table).__name__
            raise InputError(f"Expected a pandas, Polars or Arrow table, not a {kind}.")
        table = table.to_pandas()
    check_columns(table.shape[1])
    names = pd.Index([str(name) for name in table.columns])
    if names.has_duplicates:
        repeated = listing(list(names[names.duplicated()]))
        raise InputError(f"The column name {repeated} is repeated. Rename or remove the repeat.")
    return table if names.equals(table.columns) else table.set_axis(names, axis=1)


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


def cell_text(value: Any) -> str:
    """A value as text. A true number is written so that it can be read in only one way."""
    value = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(value, float | Decimal):
        return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    text = str(value).removesuffix(".0")
    return text + "0" if text[-4:-3] == "." and text[-3:].isdecimal() else text


def as_cells(column: pd.Series) -> pa.Array:
    """A column as trimmed Arrow text, with null for a blank."""
    if isinstance(column.dtype, pd.StringDtype):
        return trimmed(in_one_piece(pa.array(column, pa.large_string())))
    try:
        codes, values = pd.factorize(column)
    except (TypeError, NotImplementedError):  # Lists and dicts cannot be hashed.
        codes, values = pd.factorize(column.map(str, na_action="ignore"))
    texts = pa.array([cell_text(value) for value in values.tolist()], pa.large_string())
    return trimmed(texts).take(pa.array(codes, mask=codes < 0))


def in_one_piece(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Copied only if it is in several."""
    if isinstance(cells, pa.Array):
        return cells
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()


def trimmed(cells: pa.Array) -> pa.Array:
    """Large strings without padding, and with null for a blank."""
    _, offsets, data = cells.buffers()
    lowest = 0
    if data and len(cells):
        # Trimming copies the column, so look first at each cell's end bytes. Past ASCII is < 0.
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


def spread_sample(cells: pa.Array, size: int = 500, hosts: Hosts = ALONE) -> list[str]:
    """Filled cells from all along a column."""
    rows = spread_rows(len(cells) - cells.null_count, size, hosts)
    rows = np.flatnonzero(cells.is_valid())[rows] if cells.null_count else rows
    if isinstance(cells, pa.Array):
        own = cells.take(rows).to_pylist()
    else:  # Taking from pieces would join them first.
        own = [cells[row].as_py() for row in rows.tolist()]
    return [text for part in hosts.gather(own) for text in part]


def spread_rows(rows: int, size: int, hosts: Hosts) -> np.ndarray:
    """Those of this process's `rows` that are among about `size` evenly spread over all."""
    count = hosts.sum(rows)
    return hosts.holding(rows).take(np.arange(0, count, max(1, count // size)))[0]
