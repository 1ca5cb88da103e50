"""From a job's settings to its dataset and its solver."""

from functools import cache, partial
from typing import Any

import optax
import pandas as pd

from jaxlr.jobs.reading import roles
from jaxlr.settings import DescentOptions, TableSettings
from jaxlr.solvers.descent import Descent
from jaxlr.solvers.settings import check_count
from jaxlr.tables.frames import find_column
from jaxlr.tables.hosts import ALONE, Hosts
from jaxlr.training.dataset import Dataset

_MOMENTUM = 0.9
_OPTIMIZERS = {
    "sgd": optax.sgd,
    "momentum": partial(optax.sgd, momentum=_MOMENTUM),
    "nesterov": partial(optax.sgd, momentum=_MOMENTUM, nesterov=True),
    "adam": optax.adam,
}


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
