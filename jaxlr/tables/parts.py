"""Several files, on one process or on many, as one table."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from jaxlr.errors import InputError
from jaxlr.hosts.group import Hosts
from jaxlr.tables.frames import as_cells
from jaxlr.tables.origin import ORIGIN, Origin
from jaxlr.tables.text import listing


def _joined(pieces: list[pd.Series]) -> pd.Series:
    """Numbers beside text become text, so that 12.0 in one part and "12" in another are alike."""
    if len({piece.dtype.kind in "biuf" for piece in pieces if piece.notna().any()}) > 1:
        pieces = [as_cells(piece).to_pandas() for piece in pieces]
    return pd.concat(pieces, ignore_index=True)


def check_same_columns(own: Sequence[tuple[str, list[str]]], hosts: Hosts) -> None:
    """`own` has the name and the columns of each of this process's parts."""
    (first, columns), *rest = chain(*hosts.gather(own))
    for name, others in rest:
        if odd := sorted(set(columns) ^ set(others)):
            raise InputError(
                f"Only one of {first} and {name} has the column {listing(odd)}. Every part needs "
                "the same columns, and a header if any has one."
            )


def join_parts(parts: Sequence[tuple[str, pd.DataFrame]], hosts: Hosts) -> pd.DataFrame:
    """This process's named parts end to end, with the columns in the order of the very first."""
    if hosts.sum(len(parts)) == 1:
        return parts[0][1]
    check_same_columns([(name, list(part)) for name, part in parts], hosts)
    names = hosts.gather(list(parts[0][1]))[0]
    frame = pd.DataFrame({name: _joined([part[name] for _, part in parts]) for name in names})
    own = [asdict(Origin.of(part)) for _, part in parts if ORIGIN in part.attrs]
    if not (origins := [Origin(**origin) for origin in chain(*hosts.gather(own))]):
        return frame
    commas = merged_commas([origin.decimal_commas for origin in origins])
    return replace(origins[0], decimal_commas=commas).stamp(frame)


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
