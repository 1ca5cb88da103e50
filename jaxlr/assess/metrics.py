"""How good a set of predictions is. Every metric takes labels, logits and optional row weights.

Ranks and losses come from the logits: large ones all round to a probability of 1.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from jaxlr.assess.intervals import (
    Interval,
    average_precision_interval,
    effective_rows,
    f1_interval,
    mean_loss_interval,
    roc_auc_interval,
    share_interval,
)
from jaxlr.assess.ranking import CurvePoints, Ranking, rank
from jaxlr.errors import InputError, call_depth, warn
from jaxlr.kernels import sums
from jaxlr.tables.sampling import Sampling
from jaxlr.tables.splits import group_codes
from jaxlr.type_aliases import PerRow

_ROWS_TO_SUSPECT = 20  # fewer true logits may well all lie between 0 and 1


def warn_of_probabilities(logits: PerRow) -> None:
    """For a public function that takes logits. What jaxlr itself passes is never in doubt."""
    is_the_users = call_depth() == 2
    if is_the_users and np.size(logits) >= _ROWS_TO_SUSPECT:
        values = np.asarray(logits)
        if 0 <= values.min() < values.max() <= 1:
            warn(
                "All the logits lie between 0 and 1. If they are probabilities, the result is "
                "wrong: pass decision_function(X), not predict_proba(X)."
            )


def probabilities(logits: ArrayLike) -> np.ndarray:
    """The sigmoid of `logits`, in float64 and in their shape.

    >>> from jaxlr.assess.metrics import probabilities
    >>> probabilities([-1000, 0, 1000])
    array([0. , 0.5, 1. ])
    """
    with np.errstate(over="ignore", under="ignore"):  # 1 / (1 + inf) is the right answer
        odds = np.asarray(np.negative(logits, dtype=np.float64))
        np.exp(odds, out=odds)  # in place: fresh memory would take as long as the arithmetic
        return np.reciprocal(np.add(odds, 1, out=odds), out=odds)


def decide(logits: PerRow, threshold: float) -> PerRow:
    """Which rows are predicted positive: those whose `logits` reach the probability `threshold`.

    >>> from jaxlr.assess.metrics import decide
    >>> decide([-2, 0, 2], threshold=0.5)
    array([False,  True,  True])
    """
    warn_of_probabilities(logits)
    return probabilities(logits) >= threshold


def _wrong_logits(y: PerRow, logits: PerRow) -> PerRow:
    """The logit of the class that each row does not have."""
    return np.asarray(logits, np.float64) * (1.0 - 2.0 * np.asarray(y))


def row_log_losses(y: PerRow, logits: PerRow) -> PerRow:
    """The log loss of each row, from its label and its logit."""
    return np.asarray(sums.row_losses(_wrong_logits(y, logits)))


def _row_squared_errors(y: PerRow, logits: PerRow) -> PerRow:
    return probabilities(_wrong_logits(y, logits)) ** 2


def log_loss(y: PerRow, logits: PerRow, weights: PerRow | None = None) -> float:
    """The weighted mean of minus the log of the probability that each row's own class is given.

    Args:
        y: Each row's label, as 0 or 1.
        logits: Each row's logit, as from `Model.decision_function`.
        weights: How much each row matters; all alike if None.

    >>> from jaxlr.assess.metrics import log_loss
    >>> round(log_loss([0, 1], [0.0, 0.0]), 4)
    0.6931
    """
    warn_of_probabilities(logits)
    return float(np.average(row_log_losses(y, logits), weights=weights))


def brier(y: PerRow, logits: PerRow, weights: PerRow | None = None) -> float:
    """The weighted mean squared error of the probabilities.

    Args:
        y, logits, weights: As for `log_loss`.

    >>> from jaxlr.assess.metrics import brier
    >>> brier([0, 1], [0.0, 0.0])
    0.25
    """
    warn_of_probabilities(logits)
    return float(np.average(_row_squared_errors(y, logits), weights=weights))


def roc_auc(y: PerRow, logits: PerRow, weights: PerRow | None = None) -> float:
    """The chance that a positive row outranks a negative one; NaN for rows of one class.

    Args:
        y, logits, weights: As for `log_loss`.

    >>> from jaxlr.assess.metrics import roc_auc
    >>> roc_auc([0, 1, 0, 1], [-2.0, -1.0, 1.0, 2.0])
    0.75
    """
    return rank(y, logits, weights).roc_auc()


def average_precision(y: PerRow, logits: PerRow, weights: PerRow | None = None) -> float:
    """The precision at each positive row's score, averaged; NaN for rows of one class.

    Args:
        y, logits, weights: As for `log_loss`.

    >>> from jaxlr.assess.metrics import average_precision
    >>> round(average_precision([0, 1, 0, 1], [-2.0, -1.0, 1.0, 2.0]), 3)
    0.833
    """
    return rank(y, logits, weights).average_precision()


Metric = Callable[[PerRow, PerRow, PerRow | None], float]  # of labels, logits and weights


class SelectionMetric(NamedTuple):
    score: Metric
    higher_is_better: bool


SELECTION_METRICS = {
    "log_loss": SelectionMetric(log_loss, higher_is_better=False),
    "roc_auc": SelectionMetric(roc_auc, higher_is_better=True),
    "average_precision": SelectionMetric(average_precision, higher_is_better=True),
    "brier": SelectionMetric(brier, higher_is_better=False),
}


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole > 0 else None


class Rates(TypedDict):
    """None stands for a rate whose denominator is empty."""

    accuracy: float
    precision: float | None
    recall: float | None
    f1: float | None


class Confusion(NamedTuple):
    """The weight of each outcome."""

    true_negative: float
    false_positive: float
    false_negative: float
    true_positive: float

    @classmethod
    def tally(cls, y: PerRow, predicted: PerRow, weights: PerRow | None) -> "Confusion":
        return cls(*np.bincount(2 * y + predicted, weights, minlength=4).tolist())

    def rates(self) -> Rates:
        hits, errors = self.true_positive, self.false_positive + self.false_negative
        return {
            "accuracy": (hits + self.true_negative) / (hits + self.true_negative + errors),
            "precision": _ratio(hits, hits + self.false_positive),
            "recall": _ratio(hits, hits + self.false_negative),
            "f1": _ratio(2 * hits, 2 * hits + errors),
        }


class LiftDecile(TypedDict):
    decile: int  # from 1, for the highest scores
    positive_rate: float
    lift: float | None  # that rate over the rate among all rows
    captured: float | None  # the share of all positives in this decile and those before it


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
    lift: list[LiftDecile]
    roc_curve: CurvePoints | None
    precision_recall_curve: CurvePoints | None

    def to_dict(self) -> dict[str, Any]:
        """Every field by its name, ready for JSON."""
        return asdict(self)


def scored_rows(y: PerRow, logits: PerRow, weights: PerRow | None) -> tuple[PerRow, PerRow, PerRow]:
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
    y: PerRow,
    logits: PerRow,
    weights: PerRow,
    flagged: PerRow,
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

    def mean(losses: PerRow) -> Interval | None:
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
        "brier": mean(_row_squared_errors(y, logits)),
        "accuracy": share([tp, tn], [fp, fn]),
        "precision": share([tp], [fp]),
        "recall": share([tp], [fn]),
        "f1": f1_interval(share([tp], [fp, fn])),
    }


def evaluate(
    y: PerRow,
    logits: PerRow,
    weights: PerRow | None = None,
    threshold: float = 0.5,
    groups: ArrayLike | None = None,
    counts: bool = False,
) -> Metrics:
    """Every metric, with 95% intervals, calibration, lift and curves.

    Args:
        y, logits, weights: As for `log_loss`.
        threshold: The probability from which a row is predicted positive.
        groups: A label for each row. The intervals take the rows of a group as one case.
        counts: Whether each weight is a number of identical rows, and not an amount.

    Returns:
        A `Metrics`, with an attribute for each.

    >>> from jaxlr.assess.metrics import evaluate
    >>> scores = evaluate([0, 1, 0, 1], [-2.0, -1.0, 1.0, 2.0])
    >>> scores.recall, [round(end, 2) for end in scores.intervals["recall"]]
    (0.5, [0.09, 0.91])
    """
    y, logits, weights = scored_rows(y, logits, weights)
    warn_of_probabilities(logits)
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
