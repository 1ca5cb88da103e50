"""From fits and sweeps to the parts of metrics.json."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from jaxlr.assess.metrics import Confusion, brier, decide, log_loss
from jaxlr.assess.ranking import rank
from jaxlr.errors import InputError
from jaxlr.fitting.sweep_result import Sweep
from jaxlr.jobs.diagnosis import Split, split_coefficients
from jaxlr.jobs.results import LossCurve, Spread, SweepRecord
from jaxlr.model import Model
from jaxlr.model.effects import SummaryRow
from jaxlr.model.summary import Summary, contrasts
from jaxlr.solvers.solution import History, Status
from jaxlr.type_aliases import Json

_CURVE_POINTS = 500  # about one for each pixel of a chart
_DESCENTS, _DESCENT_POINTS = 30, 150  # more of either would only blur the chart
_PATH_FEATURES = 50  # more would blur the chart, and swell the file


def plain(value: object) -> Any:
    """Lists, dicts and numbers only, with None for what is not finite."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def loss_curve(
    curves: History, lane: tuple[int, ...] = (), points: int = _CURVE_POINTS
) -> LossCurve:
    """One lane's curves, thinned for drawing."""
    loss, watched = np.asarray(curves.loss)[lane], curves.validation_loss
    end = np.flatnonzero(~np.isnan(loss)).max(initial=0)
    shown = np.unique(np.linspace(0, end, points).round().astype(int))
    return {
        "step": plain(curves.step[shown]),
        "loss": plain(loss[shown]),
        "validation_loss": None if watched is None else plain(np.asarray(watched)[lane][shown]),
    }


def sweep_record(result: Sweep) -> SweepRecord:
    """Scores by candidate and, under an L1 penalty, the strongest standardised coefficients."""
    path = best = None
    with suppress(InputError):  # a sweep without folds chooses no penalty
        best = result.best
    if best is not None and result.candidates["l1"].any():
        scales = dict(zip(result.model.feature_names, result.model.scale, strict=True))
        effects = result.coef.mean(axis=0) * [scales.get(name, 0) for name in result.feature_names]
        strongest = np.argsort(-np.abs(effects[result.usable]).max(axis=0))[:_PATH_FEATURES]
        path = {result.feature_names[index]: effects[:, index] for index in strongest}
    with np.errstate(invalid="ignore", over="ignore"):  # a diverged candidate
        mean, deviation = result.scores.mean(axis=0), result.scores.std(axis=0)
    return {
        "metric": result.metric,
        "candidates": plain(result.candidates),
        "mean": plain(mean),
        "deviation": plain(deviation),
        "usable": plain(result.usable),
        "best": best,
        "path": plain(path),
    }


def descent_curves(result: Sweep) -> list[LossCurve]:
    """The first fold's loss curve of the best candidate, then of the others with its penalties."""
    l1, l2, best = result.candidates["l1"], result.candidates["l2"], result.best
    alike = np.flatnonzero((l1 == l1[best]) & (l2 == l2[best])).tolist()
    rivals = [index for index in alike if index != best]
    return [
        {"candidate": index, **loss_curve(result.history, (0, index), _DESCENT_POINTS)}
        for index in [best, *rivals][:_DESCENTS]
    ]


def _split_metrics(split: Split, threshold: float) -> dict[str, float | None]:
    y, logits, weights = split.y, split.logits, split.weights
    ranking = rank(y, logits, weights)
    rates = Confusion.tally(y, decide(logits, threshold), weights).rates()
    return {
        "roc_auc": plain(ranking.roc_auc()),
        "log_loss": log_loss(y, logits, weights),
        "average_precision": plain(ranking.average_precision()),
        "brier": brier(y, logits, weights),
        "accuracy": rates["accuracy"],
        "f1": rates["f1"],
    }


def spreads(splits: list[Split], threshold: float) -> dict[str, Spread]:
    """Each metric's value on every split, with their mean and standard deviation."""
    scored = [_split_metrics(split, threshold) for split in splits]
    found = {}
    for name in scored[0]:
        values = [value for each in scored if (value := each[name]) is not None]
        found[name] = Spread(
            values=values,
            mean=float(np.mean(values)) if values else None,
            deviation=float(np.std(values, ddof=1)) if len(values) > 1 else None,
        )
    return found


def last_fit(model: Model) -> dict[str, Json]:
    """Its penalties and solver, and how it went."""
    # A descent keeps its own status, and the search for its optimum shows in the inference.
    is_separated = model.status == Status.SEPARATED or model.inference.cause == "separation"
    settings = {name: model.settings[name] for name in ("l2", "l1", "firth", "solver")}
    return {**settings, **model.training, "separated": is_separated}


def coefficients(model: Model, summary: Summary, splits: list[Split]) -> list[SummaryRow]:
    """The summary's rows, each with its coefficient's standard deviation between the splits."""
    assert model.encoding is not None
    estimates = np.pad(split_coefficients(splits, model.feature_names), ((0, 0), (0, 1)))
    deviations = {}
    if len(splits) > 1:
        spread = contrasts(estimates, model.encoding.baselines(True)).std(axis=0, ddof=1)
        deviations = dict(zip(model.feature_names, spread[:-1], strict=True))
    return [
        {**row, "split_deviation": None if row["coef"] is None else deviations.get(row["feature"])}
        for row in summary.rows
    ]
