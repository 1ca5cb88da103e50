"""How good a set of predictions is. Every metric takes labels, logits and optional row weights.

Ranks and losses come from the logits: large ones all round to a probability of 1.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxlr.assess.intervals import (
    Interval,
    average_precision_interval,
    effective_rows,
    f1_interval,
    mean_loss_interval,
    roc_auc_interval,
    share_interval,
)
from jaxlr.assess.ranking import Ranking, rank
from jaxlr.errors import InputError
from jaxlr.kernels import sums
from jaxlr.tables.sampling import Sampling
from jaxlr.tables.splits import group_codes


def probabilities(logits: np.ndarray) -> np.ndarray:
    """The sigmoid, in float64."""
    with np.errstate(over="ignore", under="ignore"):  # 1 / (1 + inf) is the right answer
        odds = np.asarray(np.negative(logits, dtype=np.float64))
        np.exp(odds, out=odds)  # in place: fresh memory would take as long as the arithmetic
        return np.reciprocal(np.add(odds, 1, out=odds), out=odds)


def decide(logits: np.ndarray, threshold: float) -> np.ndarray:
    """Which rows are predicted positive."""
    return probabilities(logits) >= threshold


def _wrong_way(y: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """The logit of the class that each row does not have."""
    return np.asarray(logits, np.float64) * (1.0 - 2.0 * np.asarray(y))


def row_log_losses(y: np.ndarray, logits: np.ndarray) -> np.ndarray:
    return np.asarray(sums.row_losses(_wrong_way(y, logits)))


def row_squared_errors(y: np.ndarray, logits: np.ndarray) -> np.ndarray:
    return probabilities(_wrong_way(y, logits)) ** 2


def log_loss(y: np.ndarray, logits: np.ndarray, weights: np.ndarray | None = None) -> float:
    return float(np.average(row_log_losses(y, logits), weights=weights))


def brier(y: np.ndarray, logits: np.ndarray, weights: np.ndarray | None = None) -> float:
    return float(np.average(row_squared_errors(y, logits), weights=weights))


def roc_auc(y: np.ndarray, logits: np.ndarray, weights: np.ndarray | None = None) -> float:
    """NaN unless both classes are present."""
    return rank(y, logits, weights).roc_auc()


def average_precision(
    y: np.ndarray, logits: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """NaN unless both classes are present."""
    return rank(y, logits, weights).average_precision()


class SelectionMetric(NamedTuple):
    score: Callable[[np.ndarray, np.ndarray, np.ndarray | None], float]
    higher_is_better: bool


SELECTION_METRICS = {
    "log_loss": SelectionMetric(log_loss, higher_is_better=False),
    "roc_auc": SelectionMetric(roc_auc, higher_is_better=True),
    "average_precision": SelectionMetric(average_precision, higher_is_better=True),
    "brier": SelectionMetric(brier, higher_is_better=False),
}


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole > 0 else None


class Confusion(NamedTuple):
    """The weight of each outcome."""

    true_negative: float
    false_positive: float
    false_negative: float
    true_positive: float

    @classmethod
    def tally(cls, y: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> "Confusion":
        return cls(*np.bincount(2 * y + predicted, weights, minlength=4).tolist())

    def rates(self) -> dict[str, Any]:
        """Accuracy, precision, recall and F1; None where the denominator is empty."""
        hits, errors = self.true_positive, self.false_positive + self.false_negative
        return {
            "accuracy": (hits + self.true_negative) / (hits + self.true_negative + errors),
            "precision": _ratio(hits, hits + self.false_positive),
            "recall": _ratio(hits, hits + self.false_negative),
            "f1": _ratio(2 * hits, 2 * hits + errors),
        }


@dataclass(frozen=True)
class Metrics:
    """Scores of one set of rows. None stands for undefined, such as an AUC on one class."""

    rows: int
    positive_rate: float
    threshold: float
    roc_auc: float | None
    average_precision: float | None
    log_loss: float
    brier: float
    accuracy: float
    baseline_accuracy: float  # of always predicting the commoner class
    precision: float | None
    recall: float | None
    f1: float | None
    confusion: dict[str, float]
    intervals: dict[str, Interval | None]  # 95%, by the metric's name
    calibration: list[dict[str, float]]  # per decile, lowest scores first
    lift: list[dict[str, Any]]  # per decile, highest scores first
    roc_curve: dict[str, list[float]] | None
    precision_recall_curve: dict[str, list[float]] | None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def scored_rows(
    y: np.ndarray, logits: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Checked labels, logits and weights, as bool, float64 and float64."""
    y, logits = np.asarray(y), np.asarray(logits, np.float64)
    weights = np.ones(y.shape) if weights is None else np.asarray(weights, np.float64)
    if y.ndim != 1 or not y.shape == logits.shape == weights.shape:
        raise InputError(
            f"Labels, logits and weights have shapes {y.shape}, {logits.shape} and "
            f"{weights.shape}. Give one of each per row."
        )
    if y.dtype != bool and not np.isin(y, (0, 1)).all():
        raise InputError("Labels must be 0 and 1. Pass `y == positive_label`.")
    if not np.isfinite(logits).all():
        raise InputError("Some logits are NaN or infinite. Check the rows for such values.")
    if not (0 < weights.sum() < np.inf and weights.min() >= 0):
        raise InputError("There is nothing to score. Give rows with finite, positive weights.")
    return y.astype(bool, copy=False), logits, weights


def _intervals(
    y: np.ndarray,
    logits: np.ndarray,
    weights: np.ndarray,
    flagged: np.ndarray,
    ranking: Ranking,
    sampling: Sampling,
) -> dict[str, Interval | None]:
    """Each as for independent rows, but of fewer rows by the design effect of any groups."""
    is_clustered, variances = sampling.clusters(weights) is not None, sampling.variances(weights)
    outcomes, (tn, fp, fn, tp) = 2 * y + flagged, range(4)
    totals, scatter = (np.bincount(outcomes, each, minlength=4) for each in (weights, variances))

    def share(hits: list[int], misses: list[int]) -> Interval | None:
        effect = 1.0
        if is_clustered and (total := totals[hits + misses].sum()):
            deviations = np.isin(outcomes, hits) - totals[hits].sum() / total
            effect = sampling.design_effect(deviations, weights * np.isin(outcomes, hits + misses))
        return share_interval(totals, scatter * effect, hits, misses)

    def mean(losses: np.ndarray) -> Interval | None:
        effect = sampling.design_effect(losses - np.average(losses, weights=weights), weights)
        return mean_loss_interval(losses, weights, variances * effect)

    classes = np.array(
        [effective_rows(totals[c].sum(), scatter[c].sum()) for c in ([tp, fn], [tn, fp])]
    )
    on_auc = on_precision = 1.0
    if is_clustered and ranking.has_both_classes:
        influences = ranking.influences(y, logits)
        on_auc, on_precision = (sampling.design_effect(each, weights) for each in influences)
    return {
        "roc_auc": roc_auc_interval(ranking, *(classes / on_auc).tolist()),
        "average_precision": average_precision_interval(
            ranking, *(classes / on_precision).tolist()
        ),
        "log_loss": mean(row_log_losses(y, logits)),
        "brier": mean(row_squared_errors(y, logits)),
        "accuracy": share([tp, tn], [fp, fn]),
        "precision": share([tp], [fp]),
        "recall": share([tp], [fn]),
        "f1": f1_interval(share([tp], [fp, fn])),
    }


def evaluate(
    y: np.ndarray,
    logits: np.ndarray,
    weights: np.ndarray | None = None,
    threshold: float = 0.5,
    groups: Any = None,
    counts: bool = False,
) -> Metrics:
    """Every metric, with intervals, calibration, lift and curves.

    Intervals take the rows of one of `groups` as one case, and with `counts` a weight as that
    many cases.
    """
    y, logits, weights = scored_rows(y, logits, weights)
    sampling = Sampling(None if groups is None else group_codes(groups, len(y)), counts)
    ranking, flagged = rank(y, logits, weights), decide(logits, threshold)
    confusion = Confusion.tally(y, flagged, weights)
    rates, total = confusion.rates(), sum(confusion)
    positive_rate = (confusion.true_positive + confusion.false_negative) / total
    auc, mean_precision = ranking.roc_auc(), ranking.average_precision()
    roc, precision_recall = ranking.curves() if ranking.has_both_classes else (None, None)
    observed = ranking.decile_means(ranking.positives).tolist()
    tied = ranking.positives + ranking.negatives
    predicted = ranking.decile_means(tied * probabilities(ranking.scores)).tolist()
    return Metrics(
        rows=len(y),
        positive_rate=positive_rate,
        threshold=float(threshold),
        roc_auc=None if math.isnan(auc) else auc,
        average_precision=None if math.isnan(mean_precision) else mean_precision,
        log_loss=log_loss(y, logits, weights),
        brier=brier(y, logits, weights),
        baseline_accuracy=max(positive_rate, 1 - positive_rate),
        **rates,
        confusion=confusion._asdict(),
        intervals=_intervals(y, logits, weights, flagged, ranking, sampling),
        calibration=[
            {"predicted": mean, "observed": rate}
            for mean, rate in zip(predicted[::-1], observed[::-1], strict=True)
        ],
        lift=[
            {
                "decile": decile,
                "positive_rate": rate,
                "lift": _ratio(rate, positive_rate),
                "captured": _ratio(sum(observed[:decile]), sum(observed)),
            }
            for decile, rate in enumerate(observed, 1)
        ],
        roc_curve=roc,
        precision_recall_curve=precision_recall,
    )
