"""From a job's settings to its dataset."""

from typing import Any

import pandas as pd

from jaxlr.errors import InputError
from jaxlr.fitting.data import Dataset
from jaxlr.jobs.reading import roles
from jaxlr.settings import TableSettings
from jaxlr.tables.frames import find_column
from jaxlr.tables.hosts import ALONE, Hosts


def dataset(
    frame: pd.DataFrame,
    settings: TableSettings,
    *others: str | None,
    dtype: Any = None,
    hosts: Hosts = ALONE,
) -> Dataset:
    (target, columns), label = roles(frame, settings, *others), settings.label
    weights = None if label.weight is None else frame[find_column(frame, label.weight)]
    if label.counts and weights is None:
        raise InputError("counts says what the weights are. Name their column with --weight.")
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
        counts=label.counts,
    )
