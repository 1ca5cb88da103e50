"""The parts of a study's results, as plain values for JSON."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from jaxlr.assess.metrics import evaluate
from jaxlr.errors import InputError
from jaxlr.fitting.sweep_result import Sweep
from jaxlr.jobs.diagnosis import Split, split_coefficients
from jaxlr.model import Model
from jaxlr.model.summary import Summary, contrasts
from jaxlr.solvers.solution import History

_CURVE_POINTS = 500
_DESCENTS, _DESCENT_POINTS = 30, 150  # more of either would only blur the chart
_PATH_FEATURES = 50
_SPLIT_METRICS = ("roc_auc", "log_loss", "average_precision", "brier", "accuracy", "f1")


def plain(value: Any) -> Any:
    """Lists, dicts and numbers only, with None for what is not finite."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def history(
    curves: History, lane: tuple[int, ...] = (), points: int = _CURVE_POINTS
) -> dict[str, Any]:
    """One lane's curves, thinned for drawing."""
    loss, watched = np.asarray(curves.loss)[lane], curves.validation_loss
    end = np.flatnonzero(~np.isnan(loss)).max(initial=0)
    shown = np.unique(np.linspace(0, end, points).round().astype(int))
    return {
        "step": curves.step[shown],
        "loss": loss[shown],
        "validation_loss": None if watched is None else np.asarray(watched)[lane][shown],
    }


def sweep(result: Sweep) -> dict[str, Any]:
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
        scores = {"mean": result.scores.mean(axis=0), "deviation": result.scores.std(axis=0)}
    chosen = {"usable": result.usable, "best": best, "path": path}
    return {"metric": result.metric, "candidates": result.candidates, **scores, **chosen}


def descents(result: Sweep) -> list[dict[str, Any]]:
    """The first fold's loss curve of the best candidate, then of the others with its penalties."""
    l1, l2, best = result.candidates["l1"], result.candidates["l2"], result.best
    alike = np.flatnonzero((l1 == l1[best]) & (l2 == l2[best])).tolist()
    rivals = [index for index in alike if index != best]
    return [
        {"candidate": index} | history(result.history, (0, index), _DESCENT_POINTS)
        for index in [best, *rivals][:_DESCENTS]
    ]


def spread(splits: list[Split], threshold: float) -> dict[str, Any]:
    """Each metric's value on every split, with their mean and standard deviation."""
    scored = [evaluate(*split[:3], threshold) for split in splits]
    metrics = {}
    for name in _SPLIT_METRICS:
        values = [value for each in scored if (value := getattr(each, name)) is not None]
        deviation = np.std(values, ddof=1) if len(values) > 1 else None
        metrics[name] = {
            "values": values,
            "mean": np.mean(values) if values else None,
            "deviation": deviation,
        }
    return {"splits": len(splits), "metrics": metrics}


def coefficients(model: Model, summary: Summary, splits: list[Split]) -> list[dict[str, Any]]:
    """The summary's rows, each with its coefficient's standard deviation between the splits."""
    assert model.encoding is not None
    estimates = np.pad(split_coefficients(splits, model.feature_names), ((0, 0), (0, 1)))
    deviations = {}
    if len(splits) > 1:
        spread = contrasts(estimates, model.encoding.baselines(True)).std(axis=0, ddof=1)
        deviations = dict(zip(model.feature_names, spread[:-1], strict=True))
    return [
        row | {"split_deviation": None if row["coef"] is None else deviations.get(row["feature"])}
        for row in summary.rows
    ]
