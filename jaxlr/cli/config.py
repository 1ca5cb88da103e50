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
from typing import Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin, get_type_hints

from jaxlr.errors import InputError
from jaxlr.jobs.settings import Experiment, Settings, TableSettings, ThresholdOptions, TrainSettings
from jaxlr.tables.options import COLUMN_LISTS
from jaxlr.tables.text import listing

SomeSettings = TypeVar("SomeSettings", bound=Settings)
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes"}
_NAMING_COLUMNS = ("target", "weight", "offset", "group", "time", "increasing", "decreasing")
_METAVARS = dict.fromkeys((*_NAMING_COLUMNS, *COLUMN_LISTS), "COLUMN")
_METAVARS |= {"interactions": "A:B", "bounds": "COLUMN=LOW:HIGH"}
_SELF_CHECKED = ("interactions", "missing")  # each has several forms
_FLAGS_ONLY = (
    "out", "config", "device", "all_devices", "coordinator", "processes", "process_index", "slurm"
)  # fmt: skip
NO_THRESHOLD = (
    "train chooses the threshold, by F1 or by a rule such as --top-share or --costs. To set one "
    "yourself, give --threshold to predict, evaluate or export."
)


class _Form(NamedTuple):
    """What an option's type annotation allows."""

    kind: type  # of one value
    choices: tuple[str, ...] | None = None
    is_list: bool = False
    is_mapping: bool = False  # from columns to such values


def _form(option: Field[object]) -> _Form:
    if option.name in _SELF_CHECKED:
        return _Form(str, is_list=True)
    annotation: Any = option.type
    if get_origin(annotation) in (Union, UnionType):
        (annotation,) = (part for part in get_args(annotation) if part is not NoneType)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return _Form(str, choices=arguments)
    if origin is Mapping:
        return _Form(arguments[1], is_mapping=True)
    return _Form(arguments[0], is_list=True) if origin is tuple else _Form(annotation)


def _flag(option: Field[object]) -> str:
    return "--" + option.name.replace("_", "-")


def _pair(kind: type, text: str) -> tuple[str, object]:
    column, equals, value = text.partition("=")
    with suppress(ValueError):
        if equals:
            return column, kind(value)
    raise argparse.ArgumentTypeError(f"give COLUMN=VALUE, not {text!r}")


def _number_or_text(text: str) -> float | str:
    with suppress(ValueError):
        return float(text)
    return text


def _parsing(option: Field[object]) -> dict[str, Any]:
    """The keywords that tell `add_argument` how to read this option."""
    form, several = _form(option), {"nargs": "+", "action": "extend"}
    if form.kind is bool:
        return {"action": argparse.BooleanOptionalAction if option.default else "store_true"}
    if form.choices:
        return {"choices": form.choices}
    if form.is_mapping:
        metavar = _METAVARS.get(option.name, "COLUMN=VALUE")
        return {"type": partial(_pair, form.kind), "metavar": metavar, **several}
    if option.name == "missing":
        return {"type": _number_or_text, "metavar": "COLUMN=N", **several}
    if option.name == "costs":
        return {"type": float, "metavar": ("FP", "FN"), "nargs": 2}
    metavar = _METAVARS.get(option.name, "TEXT" if form.kind is str else "N")
    return {"type": form.kind, "metavar": metavar, **(several if form.is_list else {})}


def add_flags(parser: argparse.ArgumentParser, *groups: type) -> None:
    """A flag for each field. One not given leaves no attribute, so a file's value stands."""
    for group in groups:
        title, _, note = (group.__doc__ or "").partition("\n")[0].partition(".")
        section = parser.add_argument_group(title, note.strip() or None)
        for option in fields(group):
            is_unset = option.default in (None, (), False, MISSING)
            help_ = option.metadata["help"] + ("" if is_unset else f" (default: {option.default})")
            section.add_argument(
                _flag(option), default=argparse.SUPPRESS, help=help_, **_parsing(option)
            )


def groups_of(settings: type) -> list[type]:
    """The classes of options that these settings are made of."""
    return list(get_type_hints(settings).values())


def _checked(option: Field[object], value: object) -> object:
    if option.name in _SELF_CHECKED:
        return value
    form = _form(option)

    def one(item: object) -> object:
        # A column or a label may be given by number, and 1 is as good as 1.0.
        if type(item) is int and form.kind in (str, float) and abs(item) < 2**63:
            item = form.kind(item)
        if form.kind is str and not form.choices and isinstance(item, bool):
            item = str(item)
        if type(item) is not form.kind or (form.choices and item not in form.choices):
            wanted = f"one of {listing(form.choices)}" if form.choices else _KINDS[form.kind]
            raise InputError(f"{option.name} must be {wanted}; got {item!r}.")
        return item

    if form.is_mapping:
        if not isinstance(value, dict):
            raise InputError(f"{option.name} must be like {{column = value}}; got {value!r}.")
        return {column: one(item) for column, item in value.items()}
    if form.is_list:
        return tuple(map(one, value if isinstance(value, list) else [value]))
    return one(value)


def keys_of(settings: type) -> list[str]:
    return [option.name for group in groups_of(settings) for option in fields(group)]


def build(settings: type[SomeSettings], values: Mapping[str, object]) -> SomeSettings:
    """`settings` from values by key. An unknown key is an error that suggests a known one."""
    known = keys_of(settings)
    for key in (key for key in values if key not in known):
        close = difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.5)
        hint = f"Did you mean {close[0]!r}?" if close else f"The keys are {listing(known, 60)}."
        if isinstance(values[key], dict):
            hint = f"Keys stand at the top of the file, without a [{key}] heading."
        elif key in _FLAGS_ONLY:
            hint = f"Give it on the command line, as --{key.replace('_', '-')}."
        elif key == "threshold":
            hint = NO_THRESHOLD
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
    settings: type[SomeSettings], flags: argparse.Namespace, file: Mapping[str, object]
) -> SomeSettings:
    """Flags override the file."""
    known = keys_of(settings)
    given = {key: value for key, value in vars(flags).items() if key in known}
    for option in (option for group in groups_of(settings) for option in fields(group)):
        if _form(option).is_mapping and option.name in given:
            given[option.name] = dict(given[option.name])
    return build(settings, {**file, **given})


def as_flags(settings: Settings) -> list[str]:
    """The words of a command line that give these settings. Defaults are left out."""
    words = []
    for group in vars(settings).values():
        for option in fields(group):
            value, flag = getattr(group, option.name), _flag(option)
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


def _word(value: object) -> str:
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
