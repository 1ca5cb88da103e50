"""Settings for reading a file and choosing its columns. Flags and TOML keys mirror the fields."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Real

from jaxlr.errors import InputError

DESIGNS = ("kfold", "holdout", "time", "grouped", "repeated")
# The fields of `ColumnOptions` that name columns.
COLUMN_LISTS = ("categorical", "drop", "features", "exact_levels", "merge_levels")
COLUMN_MAPS = ("reference",)
AUTO = "auto"
# "auto", or pairs of columns, each as two names or as the text "a:b".
Interactions = str | Sequence[Sequence[str]]


def _interactions(given: object) -> Interactions:
    items = given if isinstance(given, list | tuple) else [given]
    if len(items) == 1 and isinstance(items[0], str) and items[0] == AUTO:
        return AUTO
    pairs: list[Sequence[str]] = []
    for item in items:
        if isinstance(item, str) and ":" in item:
            pairs.append(item)
        elif isinstance(item, list | tuple) and len(item) == 2:
            pairs.append(tuple(item))
        else:
            raise InputError(
                f"interactions must be auto, or pairs of columns such as a:b c:d (in Python, "
                f'[("a", "b"), ("c", "d")]); got {given!r}.'
            )
    return tuple(pairs)


def _missing_code(given: object) -> float | str:
    with suppress(ValueError, OverflowError):
        if isinstance(given, str):
            column, _, number = given.rpartition("=")
            if column and math.isfinite(float(number)):
                return given
        elif isinstance(given, Real) and not isinstance(given, bool) and math.isfinite(given):
            return float(given)
    raise InputError(
        f"missing takes finite numbers, alone or after a column, as in pdays=999; got {given!r}."
    )


def _missing_codes(given: object) -> tuple[float | str, ...]:
    if isinstance(given, Iterable) and not isinstance(given, str | Mapping):
        return tuple(map(_missing_code, given))
    return (_missing_code(given),)


@dataclass(frozen=True)
class ReadOptions:
    """How a file is laid out. What is not given is detected."""

    separator: str | None = field(
        default=None, metadata={"help": "field separator: one character, 'tab' or 'space'"}
    )
    decimal: str | None = field(default=None, metadata={"help": "decimal mark: '.' or ','"})
    encoding: str | None = field(default=None, metadata={"help": "text encoding, such as cp1251"})
    header_row: int | None = field(
        default=None, metadata={"help": "line that holds the column names, from 1; 0 for none"}
    )
    sheet: str | None = field(default=None, metadata={"help": "Excel sheet, by name or from 1"})

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")
        if self.header_row is not None and self.header_row < 0:
            raise InputError("The header row counts from 1; give 0 for a file without a header.")


@dataclass(frozen=True)
class ColumnOptions:
    """Which columns become features, and how they are encoded.

    Pass it as `columns=` to `fit` or `sweep`. Each field is also a flag of `jaxlr train`.

    Args:
        categorical: Columns to treat as categories, whatever they hold.
        drop: Columns to leave out.
        features: Use these columns and no others, even ids and dates.
        min_level_rows: Levels with fewer rows than this, and under 1% of the rows, are pooled.
            With 0, every level and every blank keeps a feature of its own.
        max_one_hot_levels: A category with more levels is target encoded.
        exact_levels: Categories in which "a" and "A", or 3.1 and 3.10, are different levels.
        merge_levels: Categories in which "a" and "A" are surely one level.
        reference: For each of some categories, the level that the others are compared with.
        missing: Numbers that stand for unknown: "pdays=999" in one column, or -9999 in all.
        curves: Fit a curve to each number, in place of a straight line.
        interactions: Pairs of columns that act together, or "auto" to search for them.

    >>> import jaxlr, pandas as pd
    >>> table = pd.DataFrame({"plan": [1, 2, 1, 2]})
    >>> columns = jaxlr.ColumnOptions(categorical=["plan"])
    >>> jaxlr.fit(table, [0, 1, 1, 0], columns=columns).feature_names
    ['plan=1', 'plan=2']
    """

    categorical: tuple[str, ...] = field(
        default=(), metadata={"help": "columns to treat as categories, whatever they hold"}
    )
    drop: tuple[str, ...] = field(default=(), metadata={"help": "columns to leave out"})
    features: tuple[str, ...] = field(
        default=(), metadata={"help": "use these columns and no others"}
    )
    min_level_rows: int = field(
        default=10,
        metadata={"help": "pool levels with fewer rows than this and under 1 in 100; 0 for never"},
    )
    max_one_hot_levels: int = field(
        default=50, metadata={"help": "a category with more levels is target encoded"}
    )
    exact_levels: tuple[str, ...] = field(
        default=(), metadata={"help": "categories in which a and A, or 3.1 and 3.10, differ"}
    )
    merge_levels: tuple[str, ...] = field(
        default=(), metadata={"help": "categories in which a and A are surely one level"}
    )
    reference: Mapping[str, str] = field(
        default_factory=dict,
        metadata={"help": "the level that a column's other levels are compared with"},
    )
    missing: tuple[float | str, ...] = field(
        default=(), metadata={"help": "codes for unknown: pdays=999 in one column, -9999 in all"}
    )
    curves: bool = field(
        default=False, metadata={"help": "fit a curve to each number, in place of a straight line"}
    )
    interactions: Interactions = field(
        default=(), metadata={"help": "pairs of columns that act together, as a:b c:d; or auto"}
    )

    @property
    def is_straight(self) -> bool:
        return not (self.curves or self.interactions)

    def missing_in(self, column: str) -> tuple[float, ...]:
        """The numbers that stand for unknown in the column of exactly this name."""
        codes = (str(code).rpartition("=") for code in self.missing)
        return tuple(float(number) for name, _, number in codes if name in ("", column))

    def __post_init__(self) -> None:
        object.__setattr__(self, "interactions", _interactions(self.interactions))
        if self.curves not in (True, False):
            raise InputError(f"curves must be True or False; got {self.curves!r}.")
        object.__setattr__(self, "missing", _missing_codes(self.missing))
        if not isinstance(self.reference, Mapping):
            raise InputError(f"reference must map columns to levels; got {self.reference!r}.")
        if self.min_level_rows < 0 or self.max_one_hot_levels < 0:
            raise InputError("min_level_rows and max_one_hot_levels cannot be negative.")
