"""Dataclasses from JSON, with every field's type checked."""

import math
from dataclasses import fields
from types import UnionType
from typing import TYPE_CHECKING, Any, TypeVar, get_args, get_origin

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Record = TypeVar("Record", bound="DataclassInstance")


def from_record(cls: type[Record], record: dict[str, Any]) -> Record:
    for field in fields(cls):
        if not _has_type(record[field.name], field.type):
            raise TypeError(f"{field.name} has the wrong type")
    return cls(**record)


def _has_type(value: object, kind: object) -> bool:
    if get_origin(kind) is UnionType:
        return any(_has_type(value, option) for option in get_args(kind))
    if get_origin(kind) is list:
        (item_kind,) = get_args(kind)
        return isinstance(value, list) and all(_has_type(item, item_kind) for item in value)
    if kind is float:
        return isinstance(value, int | float) and math.isfinite(value)
    return isinstance(kind, type) and isinstance(value, kind)
