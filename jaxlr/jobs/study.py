"""The main job: split, sweep, choose a threshold, refit, test once, and look for faults."""

import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxlr.assess.remedies import with_flags
from jaxlr.assess.thresholds import check_threshold_rule, choose_threshold
from jaxlr.errors import InputError
from jaxlr.fitting.cross_validation import CrossValidation
from jaxlr.fitting.data import Dataset
from jaxlr.fitting.folds import as_folds
from jaxlr.fitting.grid import option_axes
from jaxlr.fitting.grouping import Grouping, find_groups, grouped
from jaxlr.fitting.refit import choose_and_refit, refit
from jaxlr.fitting.run import MOST_LANES
from jaxlr.fitting.shaping import curve_advice
from jaxlr.fitting.sweep_result import Sweep
from jaxlr.fitting.trainer import Trainer
from jaxlr.hosts.exchange import hosts_of
from jaxlr.jobs import inputs, record
from jaxlr.jobs.bands import number_bands
from jaxlr.jobs.costs import scores, threshold_tables
from jaxlr.jobs.diagnosis import Split, diagnose, pooled
from jaxlr.jobs.settings import DescentOptions, TrainSettings, ValidationOptions, flat
from jaxlr.model import Model
from jaxlr.solvers.firth import Firth
from jaxlr.solvers.protocol import Solver
from jaxlr.solvers.quasi_newton import QuasiNewton
from jaxlr.solvers.settings import check_count
from jaxlr.solvers.solution import Status
from jaxlr.tables.dates import sortable_times
from jaxlr.tables.frames import find_column
from jaxlr.tables.splits import Plan, plan_validation
from jaxlr.tables.summaries import whole_column
from jaxlr.version import __version__


@dataclass(frozen=True)
class Study:
    """`record` is what metrics.json holds, and all that the report needs."""

    model: Model
    record: dict[str, Any]


class _Validated(NamedTuple):
    model: Model
    sweep: Sweep | None
    splits: list[Split]


def _grouping(frame: pd.DataFrame, data: Dataset, options: ValidationOptions) -> Grouping:
    if options.group:
        labels = whole_column(frame[find_column(frame, options.group)], data.hosts)
        data = grouped(data, labels[data.labelled])
    # A split by time keeps to the order of the rows, wherever their copies lie.
    return find_groups(data, frame, not options.time) if options.auto_group else Grouping(data)


def _plan(
    frame: pd.DataFrame, grouping: Grouping, options: ValidationOptions
) -> tuple[Plan, dict[str, Any]]:
    data, when = grouping.data, options.time and find_column(frame, options.time)
    design = options.design or ("time" if when else None)
    if (when and design != "time") or (options.group and design == "time"):
        raise InputError("A time column goes with the time design, and a group with any other.")
    check_count("repeats", options.repeats, 1000)
    check_count("folds", options.folds, 1000)
    design = design or ("kfold" if data.sampling.groups is None else "grouped")
    plan = plan_validation(
        data.y,
        design,
        folds=options.folds,
        test_share=options.test_share,
        repeats=options.repeats,
        seed=options.seed,
        groups=data.sampling.groups,
        times=sortable_times(whole_column(frame[when], data.hosts))[data.labelled]
        if when
        else None,
    )
    named = options.group and find_column(frame, options.group)
    group = None if when else named or grouping.id_column
    return plan, {"design": design, "group": group, "time": when, "metric": options.metric}


def _swept(trainer: Trainer, plan: Plan, settings: TrainSettings) -> _Validated:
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
    splits = [
        Split(
            *validation.held_out(fold, sweep.best),
            dict(zip(sweep.feature_names, coef, strict=True)),
            plan.folds[fold][1],
        )
        for fold, coef in enumerate(sweep.coef[:, sweep.best])
    ]
    return _Validated(sweep.model, None if options.firth else sweep, splits)


def _solver(settings: TrainSettings) -> Solver:
    if settings.descent == DescentOptions():
        return Firth() if settings.model.firth else QuasiNewton()
    if settings.model.firth:
        raise InputError("Firth's fit has its own solver. Leave out the settings of descent.")
    from jaxlr.jobs.descents import descent

    return descent(settings.descent, settings.validation.seed)


def _logits(model: Model, rows: Dataset) -> np.ndarray:
    return rows.with_offset(model.logits_and_notes(rows.features)[0])


def run_study(frame: pd.DataFrame, settings: TrainSettings, mesh: Any = None) -> Study:
    """If `mesh` spans processes, `frame` holds this one's rows; call it in `Hosts.together`."""
    started, options, splitting = time.perf_counter(), settings.model, settings.validation
    rule: dict[str, Any] = {
        name: None if value == () else value for name, value in vars(settings.threshold).items()
    }
    check_threshold_rule(**rule)
    check_count("bootstrap", options.bootstrap, MOST_LANES)
    if options.firth and mesh is not None:
        raise InputError("Firth's fit runs on one process and one device. Use a penalty instead.")
    solver = _solver(settings)
    data = inputs.dataset(
        frame,
        settings,
        splitting.group,
        splitting.time,
        dtype="float64" if options.firth else options.dtype,
        hosts=hosts_of(mesh),
    )
    trainer = Trainer(
        data,
        solver,
        standardize=options.standardize,
        class_weight=options.class_weight,
        undersample=options.undersample,
        seed=splitting.seed,
        mesh=mesh,
        constraints=inputs.constraints(frame, data, options),
    )
    grouping = _grouping(frame, data, splitting)
    data, (plan, design) = grouping.data, _plan(frame, grouping, splitting)
    train, test = (data.take(np.flatnonzero(side)) for side in (~plan.test, plan.test))
    trainer = replace(trainer, data=replace(train, labelled=np.ones(len(train), bool)))

    model, sweep, splits = _swept(trainer, plan, settings)
    y, logits, weights, judged = pooled(splits)
    threshold = choose_threshold(y, logits, weights, **rule)
    # Scoring looks these up in other files, where a position would mean another column.
    job = flat(settings)
    job |= {
        role: find_column(frame, job[role]) for role in ("group", "weight", "offset") if job[role]
    }
    job_of_model = job | {"group": design["group"]}
    model = replace(
        model, threshold=threshold, settings={**model.settings, "job": record.plain(job_of_model)}
    )
    costs = settings.threshold.costs
    scored = partial(scores, threshold=threshold, costs=costs)

    assert model.encoding is not None
    schema, summary = data.features.schema, model.summary()
    results = {
        "jaxlr_version": __version__,
        "target": data.target,
        "positive": model.positive,
        "negative": model.labels.negative,
        "rows": len(data),
        "rows_without_label": len(data.labelled) - len(data),
        "training_rows": len(train),
        "positive_rate": np.average(data.y, weights=data.weights),
        "positive_rows": np.count_nonzero(data.y),
        "test": scored(test.y, _logits(model, test), test.weights, test.sampling)
        if len(test)
        else None,
        "findings": [
            finding.to_dict() for finding in diagnose(model, train, splits, grouping.copies, mesh)
        ],
        "advice": curve_advice(model.encoding, train),
        "reading": [*schema.notes(), *([with_flags(grouping.id_note)] if grouping.id_note else [])],
        "columns": [
            {"name": c.name, "kind": c.kind, "left_out": c.left_out} for c in schema.columns
        ],
        "validation": design | record.spread(splits, threshold),
        "out_of_fold": scored(y, logits, weights, train.sampling.take(judged)),
        "threshold": threshold,
        "threshold_rule": {name: value for name, value in rule.items() if value} or {"best": "f1"},
        **threshold_tables(y, logits, weights, costs),
        "sweep": sweep and record.sweep(sweep),
        "descents": record.descents(sweep) if sweep and solver.descends else [],
        "model": {name: model.settings[name] for name in ("l2", "l1", "firth", "solver")}
        | model.training
        | {"separated": model.status == Status.SEPARATED or model.inference.cause == "separation"},
        "history": model.history and record.history(model.history),
        "coefficients": record.coefficients(model, summary, splits),
        "bands": number_bands(train, summary),
        "coefficient_notes": [*map(with_flags, summary.notes)],
        "settings": job,
        "device": model.training["device"],
        "seconds": time.perf_counter() - started,
    }
    return Study(model, record.plain(results))
