"""How a study splits its rows, and the sweep over those splits."""

from functools import partial
from typing import NamedTuple

import pandas as pd

from jaxlr.errors import InputError, check_count
from jaxlr.fitting.cross_validation import CrossValidation
from jaxlr.fitting.data import Dataset
from jaxlr.fitting.folds import as_folds
from jaxlr.fitting.grid import option_axes
from jaxlr.fitting.grouping import Grouping, find_groups, grouped
from jaxlr.fitting.refit import choose_and_refit, refit
from jaxlr.fitting.sweep_result import Sweep
from jaxlr.fitting.trainer import Trainer
from jaxlr.jobs.diagnosis import Split
from jaxlr.jobs.settings import TrainSettings, ValidationOptions
from jaxlr.model import Model
from jaxlr.tables.dates import sortable_times
from jaxlr.tables.frames import find_column
from jaxlr.tables.splits import Plan, plan_validation
from jaxlr.tables.summaries import whole_column

_MOST_SPLITS = 1000  # each has a mask over all rows, and no estimate needs more


class Splitting(NamedTuple):
    """How the rows are split, and the columns that decided it."""

    plan: Plan
    design: str
    group: str | None
    time: str | None
    grouping: Grouping


class Validated(NamedTuple):
    model: Model
    sweep: Sweep | None  # None for Firth's fit, which has nothing to choose
    splits: list[Split]


def split_rows(frame: pd.DataFrame, data: Dataset, options: ValidationOptions) -> Splitting:
    """By time; or else with the rows of a named group, a repeating id or a copy kept together."""
    group, when = (
        find_column(frame, name) if name else None for name in (options.group, options.time)
    )
    design = options.design or ("time" if when else None)
    if when and design != "time":
        raise InputError(f"--time splits the rows by time, so leave out --design {design}.")
    check_count("repeats", options.repeats, _MOST_SPLITS)
    check_count("folds", options.folds, _MOST_SPLITS)

    if group:
        data = grouped(data, whole_column(frame[group], data.hosts)[data.labelled])
    # A split by time keeps to the order of the rows, wherever their copies lie.
    grouping = find_groups(data, frame, not when) if options.auto_group else Grouping(data)
    groups = grouping.data.sampling.groups
    times = sortable_times(whole_column(frame[when], data.hosts))[data.labelled] if when else None
    design = design or ("kfold" if groups is None else "grouped")
    plan = plan_validation(
        data.y,
        design,
        folds=options.folds,
        test_share=options.test_share,
        repeats=options.repeats,
        seed=options.seed,
        groups=groups,
        times=times,
    )
    return Splitting(plan, design, group or grouping.id_column, when, grouping)


def validate(trainer: Trainer, plan: Plan, settings: TrainSettings) -> Validated:
    """Score every candidate on every split, and refit the best to all training rows."""
    options, rates = settings.model, settings.descent.learning_rate or None
    if settings.descent.search_rate:
        from jaxlr.fitting.rate_search import search_rates

        rates = (search_rates(trainer, min(options.l2, default=1.0)).recommended,)
    grid = {
        "learning_rate": rates,
        "l1": None if options.lasso else options.l1 or 0,
        "l2": options.l2 or (0 if options.lasso or options.firth or any(options.l1) else None),
        **option_axes(settings.descent.optimizer_options, trainer.solver),
    }
    folds, choice = as_folds(plan.folds, trainer.data, trainer.seed), settings.validation
    validation = CrossValidation(trainer, folds, grid, metric=choice.metric)
    last_fit = partial(refit, bootstrap=options.bootstrap, log_every=settings.descent.log_every)
    sweep = choose_and_refit(validation, choice.one_standard_error, last_fit)
    splits = []
    for fold, (_, rows) in enumerate(plan.folds):
        y, logits, weights = validation.held_out(fold, sweep.best)
        coef = dict(zip(sweep.feature_names, sweep.coef[fold, sweep.best], strict=True))
        splits.append(Split(y, logits, weights, rows, coef))
    return Validated(sweep.model, None if options.firth else sweep, splits)
