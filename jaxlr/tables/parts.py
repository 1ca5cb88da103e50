"""Several files, on one process or on many, as one table."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxlr.errors import InputError
from jaxlr.tables.frames import as_cells
from jaxlr.tables.hosts import Hosts
from jaxlr.tables.text import listing


def _joined(pieces: list[pd.Series]) -> pd.Series:
    """Numbers beside text become text, so that 12.0 in one part and "12" in another are alike."""
    if len({piece.dtype.kind in "biuf" for piece in pieces if piece.notna().any()}) > 1:
        pieces = [as_cells(piece).to_pandas() for piece in pieces]
    return pd.concat(pieces, ignore_index=True)


def join_parts(parts: Sequence[tuple[str, pd.DataFrame]], hosts: Hosts) -> pd.DataFrame:
    """This process's named parts end to end, once all parts are known to be laid out alike."""
    own = [(name, list(part), part.attrs.get("origin")) for name, part in parts]
    layouts = [layout for each in hosts.gather(own) for layout in each]
    if len(layouts) == 1:
        return parts[0][1]
    first, columns, _ = layouts[0]
    for name, others, _ in layouts:
        if odd := sorted(set(columns) ^ set(others)):
            raise InputError(
                f"Only one of {first} and {name} has the column {listing(odd)}. Every part needs "
                "the same columns, and a header if any has one."
            )
    origins = [json.loads(origin) for *_, origin in layouts if origin]
    commas = merged_commas([origin["decimal_commas"] for origin in origins])
    frame = pd.DataFrame({name: _joined([part[name] for _, part in parts]) for name in columns})
    frame.attrs = {"origin": json.dumps(origins[0] | {"decimal_commas": commas})} if origins else {}
    return frame


def merged_commas(by_part: list[list[str]]) -> list[str]:
    """The columns with a decimal comma. If only some parts show one, others may be misread."""
    if any(by_part) and not all(by_part):
        raise InputError(
            "Some parts were read with a decimal comma and some with a point. Write them all "
            "with one mark, and give it (--decimal . or --decimal ,)."
        )
    return list(dict.fromkeys(name for names in by_part for name in names))


def whole_column(column: pd.Series, hosts: Hosts) -> pd.Series:
    """A column of keys, such as groups or times, with the rows of all processes."""
    if not hosts.many:
        return column
    is_plain = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufM"
    own: Any = column.to_numpy() if is_plain else as_cells(column).to_pylist()
    return _joined([pd.Series(part) for part in hosts.gather(own)]).rename(column.name)
