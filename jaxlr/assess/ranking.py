"""Rows sorted by score, once, and everything that depends only on their order."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, TypeAlias

import numpy as np

from jaxlr.type_aliases import PerRow

PerCut: TypeAlias = Annotated[np.ndarray, "cuts"]  # a value for each distinct score
CurvePoints: TypeAlias = dict[str, list[float]]  # of a curve, by the names of its two axes

_CURVE_POINTS = 200  # enough to draw smoothly, and to give the area to three digits


@dataclass(frozen=True)
class Ranking:
    """The distinct scores, highest first, with the weight of each class tied at each."""

    scores: PerCut
    positives: PerCut
    negatives: PerCut

    @cached_property
    def true_positives(self) -> PerCut:
        """At each cut, the weight of the positives that score at least `scores[cut]`."""
        return np.cumsum(self.positives)

    @cached_property
    def false_positives(self) -> PerCut:
        return np.cumsum(self.negatives)

    @cached_property
    def flagged(self) -> PerCut:
        return self.true_positives + self.false_positives

    @cached_property
    def precision(self) -> PerCut:
        return self.true_positives / self.flagged

    @cached_property
    def recall(self) -> PerCut:
        return self.true_positives / self.true_positives[-1]

    @cached_property
    def false_positive_rate(self) -> PerCut:
        return self.false_positives / self.false_positives[-1]

    @property
    def has_both_classes(self) -> bool:
        return bool(self.true_positives[-1] > 0 and self.false_positives[-1] > 0)

    @cached_property
    def _positives_above(self) -> PerCut:
        """The share of positives above each score; a tie counts half."""
        return (self.true_positives - self.positives / 2) / self.true_positives[-1]

    def roc_auc(self) -> float:
        if not self.has_both_classes:
            return np.nan
        return min(1.0, float(self.negatives @ self._positives_above / self.false_positives[-1]))

    @cached_property
    def _negatives_below(self) -> PerCut:
        return 1 - (self.false_positives - self.negatives / 2) / self.false_positives[-1]

    def influences(self, y: PerRow, scores: PerRow) -> tuple[PerRow, PerRow]:
        """How fast each row's weight moves the AUC, and the average precision."""
        cut = np.searchsorted(-self.scores, -scores).clip(max=len(self.scores) - 1)
        auc, positives, negatives = self.roc_auc(), self.true_positives, self.false_positives
        on_auc = np.where(
            y,
            (self._negatives_below[cut] - auc) / positives[-1],
            (self._positives_above[cut] - auc) / negatives[-1],
        )
        # A row joins the flagged rows of every positive that scores no higher.
        shares = self.positives / self.flagged
        gain, loss = (
            np.cumsum(each[::-1])[::-1][cut] for each in (shares, shares * self.precision)
        )
        own = self.precision[cut] - self.average_precision()
        return on_auc, (y * (own + gain) - loss) / positives[-1]

    def roc_auc_variance(self, positive_rows: float, negative_rows: float) -> float:
        """DeLong's estimate; NaN unless each class has more than one row."""
        if min(positive_rows, negative_rows) <= 1:
            return np.nan
        auc, positives, negatives = self.roc_auc(), self.true_positives, self.false_positives
        among_positives = self.positives @ (self._negatives_below - auc) ** 2 / positives[-1]
        among_negatives = self.negatives @ (self._positives_above - auc) ** 2 / negatives[-1]
        return float(among_positives / (positive_rows - 1) + among_negatives / (negative_rows - 1))

    def average_precision(self) -> float:
        if not self.has_both_classes:
            return np.nan
        return min(1.0, float(self.positives @ self.precision / self.true_positives[-1]))

    def curves(self) -> tuple[CurvePoints, CurvePoints]:
        """The ROC and precision-recall curves, thinned to points evenly spread along the ROC."""
        distance = self.recall + self.false_positive_rate
        cuts = np.unique(np.searchsorted(distance, np.linspace(0, 2, _CURVE_POINTS)))
        recall = [0.0, *self.recall[cuts].tolist()]
        false_positive_rate = [0.0, *self.false_positive_rate[cuts].tolist()]
        precision = [float(self.precision[0]), *self.precision[cuts].tolist()]
        return (
            {"false_positive_rate": false_positive_rate, "true_positive_rate": recall},
            {"recall": recall, "precision": precision},
        )

    def decile_means(self, totals: PerCut) -> np.ndarray:
        """Per tenth of the weight, the mean of a quantity whose sum at each score is `totals`.

        Tied rows that straddle an edge are shared out, so that row order cannot matter.
        """
        edges = np.linspace(0, self.flagged[-1], 11)
        running = np.interp(edges, np.append(0, self.flagged), np.append(0, np.cumsum(totals)))
        return np.diff(running) / np.diff(edges)


def rank(y: PerRow, scores: PerRow, weights: PerRow | None = None) -> Ranking:
    """Group rows by score. Rows of weight zero are left out, so they make no cut."""
    y, scores = np.asarray(y, bool), np.asarray(scores)
    if weights is not None and not np.all(weights):
        kept = np.flatnonzero(weights)
        y, scores, weights = y[kept], scores[kept], np.asarray(weights)[kept]
    order = np.argsort(-scores)
    scores = scores[order]
    weights = np.ones(len(y)) if weights is None else np.asarray(weights, np.float64)[order]
    positives = weights * y[order]
    negatives = weights - positives
    is_first = np.append(True, scores[1:] != scores[:-1])
    if is_first.all():
        return Ranking(scores, positives, negatives)
    starts = np.flatnonzero(is_first)
    return Ranking(
        scores[starts], np.add.reduceat(positives, starts), np.add.reduceat(negatives, starts)
    )
