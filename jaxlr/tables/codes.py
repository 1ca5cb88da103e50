"""Numbers such as -9999 that stand for "unknown", found by how far they lie from the rest."""

import re
from typing import NamedTuple

import numpy as np

from jaxlr.hosts.group import Hosts
from jaxlr.tables.frames import cell_text, spread_rows
from jaxlr.tables.schema import Parsed
from jaxlr.tables.text import printable

_SAMPLE_ROWS = 1000
_MOST_CODES = 3  # at one end of a column, as in -9999, -9998 and -9997
_FAR = 5  # times the range of the other values
_FEWEST_OTHERS = 5  # distinct values: among fewer, a gap says nothing
_FEWEST_ROWS = 3  # a rarer value is an outlier, unless it is written like a code


class Code(NamedTuple):
    column: str
    value: float
    share: float  # of the rows
    nearest: float  # the closest ordinary value

    def __str__(self) -> str:
        value = cell_text(self.value)
        return printable(
            f"In {self.column!r}, {self.share:.1%} of rows hold {value}, far from the other "
            f"values, of which the nearest is {self.nearest:.4g}. If it stands for unknown, give "
            f"--missing {value} (ColumnOptions(missing=[{value}]) in Python)."
        )


def _far_below(distinct: np.ndarray) -> int:
    """How many of the lowest values a wide gap parts from the others."""
    for count in range(min(_MOST_CODES, len(distinct) - _FEWEST_OTHERS), 0, -1):
        others = distinct[count:]
        top = others[
            max(len(others) - 1 - _MOST_CODES, _FEWEST_OTHERS - 1)
        ]  # it may have codes too
        if others[0] - distinct[count - 1] > _FAR * (top - others[0]):
            return count
    return 0


def _codes(name: str, values: np.ndarray, hosts: Hosts) -> list[Code]:
    ends = [np.fmin.reduce(values, initial=np.nan), np.fmax.reduce(values, initial=np.nan)]
    sample = np.append(values[spread_rows(len(values), _SAMPLE_ROWS, hosts)], ends)
    distinct = np.unique(hosts.concatenate(sample[~np.isnan(sample)]))
    codes = []
    for sign, rising in ((1, distinct), (-1, -distinct[::-1])):
        count = _far_below(rising)
        for value in (sign * rising[:count]).tolist():
            rows, total = hosts.sum([np.count_nonzero(values == value), len(values)])
            is_plausible = rows >= _FEWEST_ROWS or re.fullmatch(r"-?9{2,}", cell_text(value))
            # A column that is mostly zero holds an amount that most rows lack.
            if is_plausible and value.is_integer() and (value or rows < total / 2):
                codes.append(Code(name, value, rows / total, sign * rising[count]))
    return codes


def find_codes(parsed: Parsed) -> list[Code]:
    return [
        code
        for name, values in parsed.columns.items()
        if isinstance(values, np.ndarray)
        for code in _codes(name, values, parsed.hosts)
    ]
