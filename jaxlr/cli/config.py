"""Settings from TOML files and command-line flags."""

import argparse
import difflib
import io
import json
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import MISSING, Field, fields
from functools import partial
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from jaxlr.errors import InputError
from jaxlr.jobs.settings import Experiment, TableSettings, ThresholdOptions, TrainSettings
from jaxlr.tables.options import COLUMN_LISTS
from jaxlr.tables.text import listing

Settings = TypeVar("Settings")
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes"}
_COLUMNS = (
    "target",
    "weight",
    "offset",
    "group",
    "time",
    "increasing",
    "decreasing",
    *COLUMN_LISTS,
)


def _kind(option: Field[Any]) -> tuple[Any, tuple[str, ...] | None, bool]:
    """An option's plain type, its choices, and whether it is a list."""
    kind: Any = option.type
    if option.name == "interactions":
        return str, None, True
    if get_origin(kind) in (Union, UnionType):
        (kind,) = (part for part in get_args(kind) if part is not NoneType)
    if get_origin(kind) is Literal:
        return str, get_args(kind), False
    if get_origin(kind) is Mapping:
        return get_args(kind)[1], None, False
    return (get_args(kind)[0], None, True) if get_origin(kind) is tuple else (kind, None, False)


def _is_mapping(option: Field[Any]) -> bool:
    return get_origin(option.type) is Mapping


def _pair(kind: Any, text: str) -> tuple[str, Any]:
    column, equals, value = text.partition("=")
    with suppress(ValueError):
        if equals:
            return column, kind(value)
    raise argparse.ArgumentTypeError(f"give COLUMN=VALUE, not {text!r}")


def add_flags(parser: argparse.ArgumentParser, *groups: Any) -> None:
    """A flag for each field. One not given leaves no attribute, so a file's value stands."""
    for group in groups:
        title, _, note = group.__doc__.splitlines()[0].partition(".")
        section = parser.add_argument_group(title, note.strip() or None)
        for option in fields(group):
            kind, choices, many = _kind(option)
            how: dict[str, Any] = {"type": kind, "choices": choices}
            if kind is bool:
                how = {"action": argparse.BooleanOptionalAction if option.default else "store_true"}
            elif many:
                how = {"type": kind, "nargs": "+", "action": "extend"}
            if not choices and kind is not bool:
                how["metavar"] = (
                    "COLUMN" if option.name in _COLUMNS else "TEXT" if kind is str else "N"
                )
            if option.name == "interactions":
                how["metavar"] = "A:B"
            if _is_mapping(option):
                how = {
                    "type": partial(_pair, kind),
                    "nargs": "+",
                    "action": "extend",
                    "metavar": "COLUMN=VALUE",
                }
            is_unset = option.default in (None, (), False, MISSING)
            default = "" if is_unset else f" (default: {option.default})"
            flag, help_ = "--" + option.name.replace("_", "-"), option.metadata["help"] + default
            section.add_argument(flag, default=argparse.SUPPRESS, help=help_, **how)


def groups_of(settings: Any) -> list[Any]:
    return [group.type for group in fields(settings)]


def _checked(option: Field[Any], value: Any) -> Any:
    if option.name == "interactions":  # which has several forms, and checks them itself
        return value
    kind, choices, many = _kind(option)

    def one(item: Any) -> Any:
        # A column or a label may be given by number, and 1 is as good as 1.0.
        if type(item) is int and kind in (str, float) and abs(item) < 2**63:
            item = kind(item)
        if kind is str and not choices and isinstance(item, bool):
            item = str(item)
        if type(item) is not kind or (choices and item not in choices):
            wanted = f"one of {listing(choices)}" if choices else _KINDS[kind]
            raise InputError(f"{option.name} must be {wanted}; got {item!r}.")
        return item

    if _is_mapping(option):
        if not isinstance(value, dict):
            raise InputError(f"{option.name} must be like {{column = value}}; got {value!r}.")
        return {column: one(item) for column, item in value.items()}
    return tuple(map(one, value if isinstance(value, list) else [value])) if many else one(value)


def keys_of(settings: Any) -> list[str]:
    return [option.name for group in groups_of(settings) for option in fields(group)]


def build(settings: type[Settings], values: Mapping[str, Any]) -> Settings:
    """`settings` from values by key. An unknown key is an error that suggests a known one."""
    known = keys_of(settings)
    for key in (key for key in values if key not in known):
        close = difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.5)
        hint = f"Did you mean {close[0]!r}?" if close else f"The keys are {listing(known, 60)}."
        if isinstance(values[key], dict):
            hint = f"Keys stand at the top of the file, without a [{key}] heading."
        raise InputError(f"Unknown setting {key!r}. {hint}")
    return settings(
        *(
            group(
                **{o.name: _checked(o, values[o.name]) for o in fields(group) if o.name in values}
            )
            for group in groups_of(settings)
        )
    )


def read_toml(path: Path) -> dict[str, Any]:
    try:
        # JSON's rule for telling UTF-8 from the UTF-16 that PowerShell writes.
        encoding = json.detect_encoding(content := path.read_bytes())
        return tomllib.loads(io.TextIOWrapper(io.BytesIO(content), encoding).read())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}.") from None


def from_flags(
    settings: type[Settings], flags: argparse.Namespace, file: Mapping[str, Any]
) -> Settings:
    """Flags override the file."""
    given = {key: value for key, value in vars(flags).items() if key in keys_of(settings)}
    for option in (option for group in groups_of(settings) for option in fields(group)):
        if _is_mapping(option) and option.name in given:
            given[option.name] = dict(given[option.name])
    return build(settings, {**file, **given})


def as_flags(settings: Any) -> list[str]:
    """The words of a command line that give these settings. Defaults are left out."""
    words = []
    for group in vars(settings).values():
        for option in fields(group):
            value, flag = getattr(group, option.name), "--" + option.name.replace("_", "-")
            if value == option.default or value == {}:
                continue
            if isinstance(value, bool):
                words.append(flag if value else f"--no-{flag[2:]}")
                continue
            if isinstance(value, Mapping):
                texts = [f"{column}={_word(item)}" for column, item in value.items()]
            else:
                texts = [_word(item) for item in (value if isinstance(value, tuple) else [value])]
            if any(text.startswith("-") for text in texts):  # these would pass for flags
                words += [f"{flag}={text}" for text in texts]
            else:
                words += [flag, *texts]
    return words


def _word(value: Any) -> str:
    if isinstance(value, tuple):
        return ":".join(map(_word, value))
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def train_settings(flags: argparse.Namespace) -> TrainSettings:
    file = read_toml(flags.config) if flags.config else {}
    rules = {option.name for option in fields(ThresholdOptions)}
    if rules & vars(flags).keys():  # only one rule can hold, so a flag replaces any in the file
        file = {key: value for key, value in file.items() if key not in rules}
    return from_flags(TrainSettings, flags, file)


def experiment_settings(flags: argparse.Namespace) -> tuple[TableSettings, list[Experiment]]:
    file = read_toml(flags.config)
    tables = file.pop("experiment", [])
    table_settings = from_flags(TableSettings, flags, file)
    if not (tables and isinstance(tables, list) and all(isinstance(t, dict) for t in tables)):
        raise InputError(f"{flags.config} lists no experiments. Start each with [[experiment]].")
    experiments = []
    for number, table in enumerate(tables, 1):
        try:
            experiments.append(build(Experiment, table))
        except InputError as error:
            raise InputError(f"Experiment {number}: {error}") from None
    return table_settings, experiments
