"""From a job's settings to its dataset and its solver."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import optax
import pandas as pd

from jaxlr.errors import InputError
from jaxlr.settings import DescentOptions, TableSettings
from jaxlr.solvers.descent import Descent
from jaxlr.solvers.settings import check_count
from jaxlr.tables.frames import find_column
from jaxlr.tables.hosts import ALONE, Hosts
from jaxlr.tables.options import ColumnOptions
from jaxlr.tables.parts import join_parts
from jaxlr.tables.read import read_table
from jaxlr.tables.text import listing
from jaxlr.training.dataset import Dataset

_MOMENTUM = 0.9
_OPTIMIZERS = {
    "sgd": optax.sgd,
    "momentum": partial(optax.sgd, momentum=_MOMENTUM),
    "nesterov": partial(optax.sgd, momentum=_MOMENTUM, nesterov=True),
    "adam": optax.adam,
}


def read(path: Path, settings: TableSettings, *as_text: str | None) -> pd.DataFrame:
    """The labels, and the `as_text` columns, may mix numbers with words."""
    lenient = tuple(name for name in (settings.label.target, *as_text) if name is not None)
    columns = replace(settings.columns, drop=settings.columns.drop + lenient)
    return read_table(path, columns, **asdict(settings.read))


def read_parts(
    paths: Sequence[Path], settings: TableSettings, hosts: Hosts, *as_text: str | None
) -> pd.DataFrame:
    """This process's run of the parts, as one table."""
    hosts.agree(parts=[path.name for path in paths])
    count = hosts.sum(1)
    if len(paths) < count:
        raise InputError(f"{count} processes need at least {count} parts; got {len(paths)}.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("A part is named twice, so its rows would both train and test.")
    own = paths[hosts.index * len(paths) // count : (hosts.index + 1) * len(paths) // count]
    return join_parts([(path.name, read(path, settings, *as_text)) for path in own], hosts)


def roles(
    frame: pd.DataFrame, settings: TableSettings, *others: str | None
) -> tuple[str, ColumnOptions]:
    """The label column, and options under which the weights and `others` are not features."""
    label = settings.label
    if label.target is None:
        raise InputError(f"Name the label column with --target: one of {listing([*frame], 30)}.")
    target = find_column(frame, label.target)
    # Positions count in the file, so they become names before the label is taken out.
    named: dict[str, Any] = {
        option: tuple(find_column(frame, name) for name in getattr(settings.columns, option))
        for option in ("categorical", "drop", "features")
    }
    named["drop"] += tuple(find_column(frame, name) for name in (label.weight, *others) if name)
    if any(target in names for names in named.values()):
        raise InputError(f"{target!r} is the label, so it can have no other role.")
    return target, replace(settings.columns, **named)


def dataset(
    frame: pd.DataFrame,
    settings: TableSettings,
    *others: str | None,
    dtype: Any = None,
    hosts: Hosts = ALONE,
) -> Dataset:
    (target, columns), label = roles(frame, settings, *others), settings.label
    weights = None if label.weight is None else frame[find_column(frame, label.weight)]
    features = frame.drop(columns=target)
    return Dataset.of(
        features,
        frame[target],
        weights,
        label.positive,
        dtype,
        columns,
        announce=False,
        hosts=hosts,
    )


@cache
def _optimizer(name: str, decay: int | None) -> Any:
    """Cached, since a new function would compile anew."""
    if name == "sgd" and decay is None:
        return optax.sgd

    def factory(rate: Any) -> optax.GradientTransformation:
        return _OPTIMIZERS[name](
            rate if decay is None else optax.cosine_decay_schedule(rate, decay)
        )

    factory.__name__ = name if decay is None else f"{name}, cosine decay over {decay} updates"
    return factory


def descent(options: DescentOptions, seed: int) -> Descent:
    """With the first of the learning rates, if any is given."""
    check_count("cosine_decay", options.cosine_decay)
    check_count("log_every", options.log_every)
    shared = vars(options).keys() & vars(Descent()).keys()
    given = {name: value for name in shared if (value := getattr(options, name)) not in (None, ())}
    given["optimizer"] = _optimizer(options.optimizer or "sgd", options.cosine_decay)
    if options.learning_rate:
        given["learning_rate"] = options.learning_rate[0]
    return Descent(**given, seed=seed if options.batch_size else 0)
