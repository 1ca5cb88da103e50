"""The main job: split, sweep, choose a threshold, refit, test once, and look for faults."""

import time
import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxlr.assess.remedies import with_flags
from jaxlr.assess.thresholds import (
    check_threshold_rule,
    choose_threshold,
    threshold_table,
    top_share_table,
)
from jaxlr.errors import InputError, check_count, warn
from jaxlr.fitting.data import Dataset
from jaxlr.fitting.run import MOST_LANES
from jaxlr.fitting.shaping import curve_advice
from jaxlr.fitting.trainer import Trainer
from jaxlr.hosts.exchange import hosts_of
from jaxlr.jobs import inputs, recording
from jaxlr.jobs.bands import number_bands
from jaxlr.jobs.costs import scores, with_costs
from jaxlr.jobs.diagnosis import diagnose, is_explained, pooled
from jaxlr.jobs.results import Scores, StudyRecord
from jaxlr.jobs.settings import DescentOptions, TrainSettings, flat
from jaxlr.jobs.validating import Splitting, split_rows, validate
from jaxlr.model import Model
from jaxlr.solvers.firth import Firth
from jaxlr.solvers.protocol import Solver
from jaxlr.solvers.quasi_newton import QuasiNewton
from jaxlr.tables.frames import find_column
from jaxlr.tables.schema import Schema
from jaxlr.type_aliases import Json
from jaxlr.version import __version__

if TYPE_CHECKING:
    from jax.sharding import Mesh


@dataclass(frozen=True)
class Study:
    """`record` is what metrics.json holds, and all that the report needs."""

    model: Model
    record: StudyRecord


def _solver(settings: TrainSettings) -> Solver:
    if settings.descent == DescentOptions():
        return Firth() if settings.model.firth else QuasiNewton()
    if settings.model.firth:
        raise InputError("Firth's fit has its own solver. Leave out the settings of descent.")
    from jaxlr.jobs.descents import descent

    return descent(settings.descent, settings.validation.seed)


def _trainer(frame: pd.DataFrame, settings: TrainSettings, mesh: "Mesh | None") -> Trainer:
    """On all labelled rows."""
    options, validation = settings.model, settings.validation
    check_count("bootstrap", options.bootstrap, MOST_LANES)
    if options.firth and mesh is not None:
        raise InputError("Firth's fit runs on one process and one device. Use a penalty instead.")
    solver = _solver(settings)
    data = inputs.dataset(
        frame,
        settings,
        validation.group,
        validation.time,
        dtype="float64" if options.firth else options.dtype,
        hosts=hosts_of(mesh),
    )
    return Trainer(
        data,
        solver,
        standardize=options.standardize,
        class_weight=options.class_weight,
        undersample=options.undersample,
        seed=validation.seed,
        mesh=mesh,
        constraints=inputs.constraints(frame, data, options),
    )


def _test_scores(model: Model, test: Dataset, costs: tuple[float, ...]) -> Scores | None:
    if not len(test):
        return None
    logits = test.with_offset(model.score_table(test.table).logits)
    return scores(test.y, logits, test.weights, test.sampling, model.threshold, costs)


def _job(frame: pd.DataFrame, settings: TrainSettings) -> dict[str, Json]:
    """Every setting. Scoring looks columns up in other files, so positions become names."""
    job = flat(settings)
    roles = (role for role in ("group", "weight", "offset") if job[role])
    return recording.plain(job | {role: find_column(frame, job[role]) for role in roles})


def _reading(schema: Schema, job: dict[str, Json], splitting: Splitting) -> list[str]:
    """How the columns were read. One that has a role is left out for that reason."""
    roles = {job[role]: f"the {role}" for role in ("group", "weight", "offset")}
    roles[splitting.time] = "the time"
    columns = (replace(c, left_out=roles.get(c.name, c.left_out)) for c in schema.columns)
    notes, id_note = replace(schema, columns=tuple(columns)).notes(), splitting.grouping.id_note
    return [*notes, with_flags(id_note)] if id_note else notes


def run_study(frame: pd.DataFrame, settings: TrainSettings, mesh: "Mesh | None" = None) -> Study:
    """If `mesh` spans processes, `frame` holds this one's rows; call it in `Hosts.together`."""
    started, costs = time.perf_counter(), settings.threshold.costs
    rule: dict[str, Any] = vars(settings.threshold) | {"costs": costs or None}
    check_threshold_rule(**rule, as_flags=True)
    trainer = _trainer(frame, settings, mesh)
    splitting = split_rows(frame, trainer.data, settings.validation)
    grouping, is_test = splitting.grouping, splitting.plan.test
    data = grouping.data
    train, test = data.take(np.flatnonzero(~is_test)), data.take(np.flatnonzero(is_test))
    trainer = replace(trainer, data=replace(train, labelled=np.ones(len(train), bool)))

    with warnings.catch_warnings(record=True) as warned:  # held until the findings are known
        model, sweep, splits = validate(trainer, splitting.plan, settings)
    held_out, job = pooled(splits), _job(frame, settings)
    scored = held_out.y, held_out.logits, held_out.weights
    threshold = choose_threshold(*scored, **rule)
    saved_settings = model.settings | {"job": job | {"group": splitting.group}}
    model = replace(model, threshold=threshold, settings=saved_settings)

    assert model.encoding is not None
    schema, summary = data.table.schema, model.summary()
    findings = diagnose(trainer, model, summary, splits, held_out, grouping.copies)
    for warning in warned:
        if not is_explained(str(warning.message), findings):
            warn(str(warning.message), warning.category)
    record: StudyRecord = {
        "jaxlr_version": __version__,
        "target": str(data.target),
        "positive": model.positive,
        "negative": model.labels.negative,
        "rows": len(data),
        "rows_without_label": len(data.labelled) - len(data),
        "training_rows": len(train),
        "positive_rate": float(np.average(data.y, weights=data.weights)),
        "positive_rows": int(np.count_nonzero(data.y)),
        "test": _test_scores(model, test, costs),
        "findings": [
            {"code": each.code, "columns": list(each.columns), "message": each.message}
            for each in findings
        ],
        "advice": curve_advice(model.encoding, train),
        "reading": _reading(schema, job, splitting),
        "columns": [
            {"name": c.name, "kind": c.kind, "left_out": c.left_out} for c in schema.columns
        ],
        "validation": {
            "design": splitting.design,
            "group": splitting.group,
            "time": splitting.time,
            "metric": settings.validation.metric,
            "splits": len(splits),
            "metrics": recording.spreads(splits, threshold),
        },
        "out_of_fold": scores(*scored, train.sampling.take(held_out.rows), threshold, costs),
        "threshold": threshold,
        "threshold_rule": {name: value for name, value in rule.items() if value} or {"best": "f1"},
        "threshold_table": with_costs(threshold_table(*scored), costs),
        "top_shares": with_costs(top_share_table(*scored), costs),
        "sweep": recording.sweep_record(sweep) if sweep else None,
        "descents": recording.descent_curves(sweep) if sweep and trainer.solver.descends else [],
        "model": recording.last_fit(model),
        "history": recording.loss_curve(model.history) if model.history else None,
        "coefficients": recording.coefficients(model, summary, splits),
        "bands": number_bands(train, summary),
        "coefficient_notes": [*map(with_flags, summary.notes)],
        "settings": job,
        "device": model.training["device"],
        "seconds": time.perf_counter() - started,
    }
    return Study(model, recording.plain(record))
