"""Dataclasses from JSON, with every field's type checked."""

import math
from dataclasses import fields
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

Record = TypeVar("Record")


def from_record(cls: type[Record], record: dict[str, Any]) -> Record:
    for field in fields(cls):  # type: ignore[arg-type]
        if not _is(record[field.name], field.type):
            raise TypeError(f"{field.name} has the wrong type")
    return cls(**record)


def _is(value: Any, kind: Any) -> bool:
    if get_origin(kind) is UnionType:
        return any(_is(value, option) for option in get_args(kind))
    if get_origin(kind) is list:
        (item_kind,) = get_args(kind)
        return isinstance(value, list) and all(_is(item, item_kind) for item in value)
    if kind is float:
        return isinstance(value, int | float) and math.isfinite(value)
    return isinstance(value, kind)
