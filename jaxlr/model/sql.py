"""A model as one standard SELECT.

The encoders are asked for their values at each knot and level, so no rule is written twice.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from jaxlr.errors import InputError
from jaxlr.model.sql_columns import (
    Function,
    as_number,
    cell,
    identifier,
    number,
    of_levels,
    of_number,
    string,
)
from jaxlr.tables.curves import Curve
from jaxlr.tables.encoders import Filled
from jaxlr.tables.encoding import Encoding
from jaxlr.tables.labels import Label
from jaxlr.tables.pairs import Pair, Side
from jaxlr.type_aliases import PerColumn

if TYPE_CHECKING:
    from jaxlr.model import Model

_LOGIT = "jaxlr_logit"
_ADDED = (_LOGIT, "probability", "prediction")
_LARGEST_LOGIT = 700  # past this, EXP overflows or underflows, which some databases refuse
_LONGEST_SUM = 100  # databases refuse an expression that nests 1,000 deep, as a longer one would


def _sum(terms: Sequence[str]) -> str:
    if len(terms) <= _LONGEST_SUM:
        return "\n    + ".join(terms)
    starts = range(0, len(terms), _LONGEST_SUM)
    return _sum([f"({_sum(terms[start : start + _LONGEST_SUM])})" for start in starts])


def _table_terms(encoding: Encoding, coef: PerColumn) -> Iterator[str]:
    columns = {column.name: column for column in encoding.schema.used}

    def of_column(name: str, function: Function, knots: Sequence[float]) -> str:
        missing = encoding.schema.options.missing_in(name)
        if isinstance(encoder := encoding.encoders[name], Filled):
            return of_number(columns[name], missing, function, knots)
        return of_levels(columns[name], missing, function, encoder)

    def of_side(side: Side, weights: np.ndarray) -> str:
        return of_column(side.column, lambda values: weights @ side.expand(values), side.knots)

    for name, part, span in encoding.spans():
        if not coef[span].any():
            continue
        if not isinstance(part, Pair):
            knots = part.knots if isinstance(part, Curve) else ()
            yield of_column(name, partial(part.effect, coef[span]), knots)
            continue
        # A product for each feature of the smaller side.
        small, large, weights = part.first, part.second, coef[span].reshape(part.shape)
        if len(small.means) > len(large.means):
            small, large, weights = large, small, weights.T
        for feature, row in zip(np.eye(len(weights)), weights, strict=True):
            yield f"{of_side(small, feature)}\n    * {of_side(large, row)}"


def _label(value: Label) -> str:
    return string(value) if isinstance(value, str) else str(value).upper()


def _kept(names: list[str]) -> list[str]:
    """All of the table's columns, unless some would pass for those that are added."""
    if not any(name.lower() in _ADDED for name in names):
        return ["t.*"]
    return [cell(name) for name in names if name.lower() not in _ADDED]


def to_sql(model: "Model", table: str, offset: str | None) -> str:
    if not isinstance(table, str) or not all(table.split(".")):
        raise InputError(
            f"Name the table to score, as customers or sales.customers; got {table!r}."
        )
    if model.encoding is None:
        names = list(model.feature_names)
        terms = [
            f"{number(c)} * {as_number(n)}" for n, c in zip(names, model.coef, strict=True) if c
        ]
    else:
        names = [column.name for column in model.encoding.schema.columns]
        terms = list(_table_terms(model.encoding, model.coef))
    if offset := offset or model.settings.get("job", {}).get("offset"):
        terms.append(as_number(offset))
    elif model.settings.get("has_offset"):
        raise InputError(
            "The model was trained with an offset. Name its column: to_sql(table, offset=...)."
        )
    logit, limit = _sum([number(model.intercept), *terms]), _LARGEST_LOGIT
    probability = (
        f"CASE WHEN {_LOGIT} < -{limit} THEN 0e0 WHEN {_LOGIT} > {limit} THEN 1e0\n"
        f"    ELSE 1 / (1 + EXP(-{_LOGIT})) END"
    )
    positive, negative = _label(model.positive), _label(model.labels.negative)
    return (
        f"SELECT scored.*,\n  {probability} AS probability,\n"
        f"  CASE WHEN {_LOGIT} IS NULL THEN NULL\n"
        f"    WHEN {probability} >= {number(model.threshold)} THEN {positive}\n"
        f"    ELSE {negative} END AS prediction\n"
        f"FROM (\n  SELECT {''.join(f'{kept}, ' for kept in _kept(names))}{logit} AS {_LOGIT}\n"
        f"  FROM {'.'.join(map(identifier, table.split('.')))} t\n) scored"
    )
