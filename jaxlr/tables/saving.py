"""An encoding as the JSON in a model's file, and back."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from jaxlr.errors import InputError
from jaxlr.tables.curves import Curve
from jaxlr.tables.dates import DATE_FORMATS
from jaxlr.tables.encoders import Encoder, Filled, OneHot, Target
from jaxlr.tables.encoding import Encoding
from jaxlr.tables.kinds import CATEGORY, DATE, NUMBER
from jaxlr.tables.options import ColumnOptions
from jaxlr.tables.origin import Origin
from jaxlr.tables.pairs import Pair, Side
from jaxlr.tables.records import from_record
from jaxlr.tables.schema import Column, Schema
from jaxlr.type_aliases import Json

_ENCODERS: dict[str, type[Encoder]] = {e.__name__: e for e in (Filled, Curve, OneHot, Target)}


def encoding_to_json(encoding: Encoding) -> dict[str, Json]:
    schema = encoding.schema
    return {
        "columns": [asdict(column) for column in schema.columns],
        "origin": asdict(schema.origin),
        "min_level_rows": schema.options.min_level_rows,
        "max_one_hot_levels": schema.options.max_one_hot_levels,
        "missing": list(schema.options.missing),
        "encoders": [{"type": type(e).__name__, **vars(e)} for e in encoding.encoders.values()],
        "pairs": [asdict(pair) for pair in encoding.pairs],
        "seed": encoding.seed,
    }


def encoding_from_json(saved: Mapping[str, Any]) -> Encoding:
    try:
        columns = tuple(from_record(Column, column) for column in saved["columns"])
        options = ColumnOptions(
            min_level_rows=saved["min_level_rows"],
            max_one_hot_levels=saved["max_one_hot_levels"],
            missing=saved["missing"],
        )
        schema = Schema(columns, options, from_record(Origin, saved["origin"]))
        encoders = {}
        for column, record in zip(schema.used, saved["encoders"], strict=True):
            fields = dict(record)
            encoder = from_record(_ENCODERS[fields.pop("type")], fields)
            if column.name in encoders or not _suits(encoder, column):
                raise ValueError(f"the rule for column {column.name!r} is impossible")
            encoders[column.name] = encoder
        pairs = tuple(_pair(record, encoders) for record in saved["pairs"])
        return Encoding(schema, encoders, int(saved["seed"]), pairs)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"The model's column encoding is damaged ({error}). Train the model again."
        ) from error


def _pair(record: dict[str, Any], encoders: dict[str, Encoder]) -> Pair:
    sides = {key: from_record(Side, record[key]) for key in ("first", "second")}
    if any(bool(s.slots) != isinstance(encoders[s.column], OneHot) for s in sides.values()):
        raise ValueError("a pair does not suit its columns")
    return from_record(Pair, record | sides)


def _suits(encoder: Encoder, column: Column) -> bool:
    if column.decimal not in (".", ","):
        return False
    if not isinstance(encoder, Filled):
        return column.kind == CATEGORY
    return column.kind == NUMBER or (column.kind == DATE and column.date_format in DATE_FORMATS)
