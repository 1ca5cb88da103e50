"""Numbers such as -9999 that stand for "unknown", found by how far they lie from the rest."""

import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxlr.tables.frames import cell_text
from jaxlr.tables.parsed import Parsed
from jaxlr.tables.summaries import NumberSummary
from jaxlr.tables.text import printable

_SAMPLE_ROWS = 1000  # with the two extremes, enough to show the range of the ordinary values
_MOST_CODES = 3  # at one end of a column, as in -9999, -9998 and -9997
_FAR = 5  # times the range of the other values
_FEWEST_OTHERS = 5  # distinct values: among fewer, a gap says nothing
_FEWEST_ROWS = 3  # a rarer value is an outlier, unless it is written like a code
_CLEAR_OF_ZERO = 10  # beside amounts that all reach this, such as ages, -1 is no measurement


class Code(NamedTuple):
    column: str
    value: float
    share: float  # of the rows
    nearest: float  # the closest ordinary value

    def __str__(self) -> str:
        value = cell_text(self.value)
        code = f"{self.column}={value}"
        return printable(
            f"In {self.column!r}, {self.share:.1%} of rows hold {value}, far from the other "
            f"values, of which the nearest is {self.nearest:.4g}. If it stands for unknown, give "
            f"--missing {shlex.quote(code)} (ColumnOptions(missing=[{code!r}]) in Python)."
        )


def _count_far_below(rising: np.ndarray) -> int:
    """How many of the lowest distinct values a wide gap parts from the others."""
    for count in range(min(_MOST_CODES, len(rising) - _FEWEST_OTHERS), 0, -1):
        others = rising[count:]
        # The other end may have codes too, which must not widen the range.
        top = others[max(len(others) - 1 - _MOST_CODES, _FEWEST_OTHERS - 1)]
        if others[0] - rising[count - 1] > _FAR * (top - others[0]):
            return count
    return 0


def _codes(name: str, column: NumberSummary) -> Iterator[Code]:
    distinct = np.unique(np.append(column.sample(_SAMPLE_ROWS), [column.low, column.high]))
    for sign, rising in ((1, distinct), (-1, -distinct[::-1])):
        count = _count_far_below(rising)
        if sign == 1 and len(rising) > _FEWEST_OTHERS and rising[0] == -1:
            count = count or int(rising[1] >= _CLEAR_OF_ZERO)
        for value in (sign * rising[:count]).tolist():
            rows = column.count(value)
            is_plausible = rows >= _FEWEST_ROWS or re.fullmatch(r"-?9{2,}", cell_text(value))
            # A column that is mostly zero holds an amount that most rows lack.
            if is_plausible and value.is_integer() and (value or rows < column.rows / 2):
                yield Code(name, value, rows / column.rows, sign * rising[count])


def find_codes(parsed: Parsed) -> list[Code]:
    summaries = ((name, parsed.summarise(values)) for name, values in parsed.numbers.items())
    return [code for name, summary in summaries for code in _codes(name, summary)]
