"""From a job's settings to its dataset."""

import pandas as pd

from jaxlr.errors import InputError
from jaxlr.fitting.constraints import Constraints
from jaxlr.fitting.data import Dataset
from jaxlr.hosts.group import ALONE, Hosts
from jaxlr.jobs.reading import roles
from jaxlr.jobs.settings import ModelOptions, TableSettings
from jaxlr.tables.frames import find_column


def dataset(
    frame: pd.DataFrame,
    settings: TableSettings,
    *others: str | None,
    dtype: str | None = None,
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
        offset=None if label.offset is None else frame[find_column(frame, label.offset)],
    )


def constraints(frame: pd.DataFrame, data: Dataset, options: ModelOptions) -> Constraints:
    factors = {find_column(frame, name): value for name, value in options.penalty_factor.items()}
    bounds = {find_column(frame, name): ends for name, ends in options.ranges()}
    if len(bounds) < len(options.ranges()):
        raise InputError(
            "A column may be named under only one of increasing, decreasing and bounds."
        )
    return Constraints.of(factors or None, bounds or None, data.features)
