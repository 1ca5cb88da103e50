"""A user's `penalty_factor` and `bounds`, checked, as a value for each feature."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from jaxlr.errors import InputError
from jaxlr.solvers.rules import ColumnRules

if TYPE_CHECKING:
    from jaxlr.kernels.matrices import Matrix
    from jaxlr.tables.encoding import Encoding
    from jaxlr.tables.parsed import Parsed
    from jaxlr.tables.schema import Schema

# As a user gives them: one for all columns, one for each, or by the names of a table's columns.
PerColumnLike = ArrayLike | Mapping[str, float | None]
BoundsLike = Sequence[PerColumnLike | None] | Mapping[str, Sequence[float | None]]

Value = TypeVar("Value")
_BOUNDS = "bounds must be (lower, upper), each a number or one for each column"


def _named(given: Mapping[str, Value], name: str, schema: "Schema | None") -> dict[int, Value]:
    """By the position of each column."""
    from jaxlr.tables.frames import match_names

    if schema is None:
        raise InputError(f"{name} names columns, but X is an array. Give a value for each column.")
    places = {column.name: place for place, column in enumerate(schema.columns)}
    found = match_names(map(str, given), [column.name for column in schema.used])
    if unknown := [key for key in given if str(key) not in found]:
        raise InputError(f"{name} names {unknown[0]!r}, which is not among the model's columns.")
    return {places[found[str(key)]]: value for key, value in given.items()}


def _per_column(
    given: PerColumnLike | None, name: str, neutral: float, width: int, schema: "Schema | None"
) -> np.ndarray:
    values = np.full(width, neutral)
    named = _named(given, name, schema) if isinstance(given, Mapping) else {...: given}
    try:
        for place, value in named.items():
            value = neutral if value is None else value
            values[place] = value if np.shape(value) in ((), values[place].shape) else np.nan
    except (TypeError, ValueError):
        values[:] = np.nan
    if np.isnan(values).any():
        raise InputError(f"{name} must hold a number, or one for each of the {width:,} columns.")
    return values


def _bounds(given: Any, width: int, schema: "Schema | None") -> tuple[np.ndarray, np.ndarray]:
    try:
        if isinstance(given, Mapping):
            pairs = {column: (lower, upper) for column, (lower, upper) in given.items()}
            given = [{column: pair[side] for column, pair in pairs.items()} for side in (0, 1)]
        sides = dict(zip((-np.inf, np.inf), given, strict=True))
    except (TypeError, ValueError):
        raise InputError(f"{_BOUNDS}; for a table, it may map columns to such pairs.") from None
    lower, upper = (_per_column(side, "bounds", end, width, schema) for end, side in sides.items())
    if len(empty := np.flatnonzero((lower > upper) | (lower == np.inf) | (upper == -np.inf))):
        j = empty[0]
        column = f"column {j}" if schema is None else repr(schema.columns[j].name)
        raise InputError(
            f"No number lies within the bounds of {column}: {lower[j]} and {upper[j]}."
        )
    for side in sides.values():
        for j in _named(side, "bounds", schema) if isinstance(side, Mapping) else ():
            if schema is not None and schema.columns[j].kind == "category":
                raise InputError(
                    f"{schema.columns[j].name!r} is a category, whose levels have no order. Only "
                    "a number's coefficient can have bounds."
                )
    return lower, upper


class Constraints(NamedTuple):
    """A value for each column of X as it was given, or None where the user set none."""

    factor: np.ndarray | None = None
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        penalty_factor: PerColumnLike | None,
        bounds: BoundsLike | None,
        features: "Matrix | Parsed",
    ) -> "Constraints":
        """`features` is a matrix, or a table's parsed columns."""
        schema, factor = getattr(features, "schema", None), None
        width = features.shape[1] if hasattr(features, "shape") else len(features.schema.columns)
        if penalty_factor is not None:
            factor = _per_column(penalty_factor, "penalty_factor", 1.0, width, schema)
            if not ((factor >= 0) & (factor < np.inf)).all():
                raise InputError("Each penalty_factor must be a finite number, zero or more.")
        return cls(factor, *(() if bounds is None else _bounds(bounds, width, schema)))

    @property
    def is_empty(self) -> bool:
        return self.factor is None and self.lower is None

    def bounded(self, schema: "Schema") -> set[str]:
        """The columns of amounts that have a bound."""
        if self.lower is None or self.upper is None:
            return set()
        columns = compress(schema.columns, np.isfinite(self.lower) | np.isfinite(self.upper))
        return {column.name for column in columns if column.kind != "category"}

    def straight(self, schema: "Schema") -> set[str]:
        """The columns whose rule is about one coefficient: no penalty, or a bound other than 0."""
        marks = [
            np.isfinite(side) & (side != 0) for side in (self.lower, self.upper) if side is not None
        ]
        marks += [] if self.factor is None else [self.factor == 0]
        return {column.name for mark in marks for column in compress(schema.columns, mark)}

    def rules(self, encoding: "Encoding | None") -> ColumnRules:
        """A factor holds for all features of its column, and bounds for those that are amounts."""
        factor, lower, upper = self
        if encoding is not None and not self.is_empty:
            places = {column.name: place for place, column in enumerate(encoding.schema.columns)}
            terms = encoding.terms(True)
            sources = np.array([places.get(term.column, -1) for term in terms])
            factor = None if factor is None else np.append(factor, 1)[sources]
            if lower is not None and upper is not None:
                sources[[term.level is not None for term in terms]] = -1
                lower, upper = np.append(lower, -np.inf)[sources], np.append(upper, np.inf)[sources]
        return ColumnRules(factor=factor, lower=lower, upper=upper)


UNCONSTRAINED = Constraints()
