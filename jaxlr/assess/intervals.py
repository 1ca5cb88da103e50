"""Closed-form 95% intervals. None stands for undefined."""

import math

import numpy as np

from jaxlr.assess.ranking import Ranking
from jaxlr.tables.sampling import Z_95
from jaxlr.type_aliases import PerRow

Interval = tuple[float, float]


def effective_rows(weight: float, variance: float) -> float:
    """Kish's count of the unweighted rows that would tell as much, from sums over some rows."""
    return weight * (weight / variance) if variance else 0.0


def proportion_interval(share: float, rows: float) -> Interval | None:
    """Wilson's score interval, which stays honest at 0 and at 1."""
    if math.isnan(share) or not rows:
        return None
    prior = Z_95**2 / rows
    centre = (share + prior / 2) / (1 + prior)
    half = math.sqrt(prior * share * (1 - share) + prior**2 / 4) / (1 + prior)
    return max(0.0, min(share, centre - half)), min(1.0, max(share, centre + half))


def share_interval(
    weights: np.ndarray, variances: np.ndarray, hits: list[int], misses: list[int]
) -> Interval | None:
    """Of hits / (hits + misses), which index the outcomes' summed weights and variances."""
    total = float(weights[hits + misses].sum())
    if not total:
        return None
    share = float(weights[hits].sum()) / total
    variance = variances[hits + misses].sum()
    if 0 < share < 1:
        # Where the outcomes weigh differently, the rarer one's weights matter more.
        odds = share / (1 - share)
        variance = variances[hits].sum() / odds + variances[misses].sum() * odds
    return proportion_interval(share, effective_rows(total, float(variance)))


def f1_interval(ends: Interval | None) -> Interval | None:
    """From the interval of J = hits / (hits + errors), since F1 is 2J / (1 + J)."""
    return ends and (2 * ends[0] / (1 + ends[0]), 2 * ends[1] / (1 + ends[1]))


def mean_loss_interval(losses: PerRow, weights: PerRow, variances: PerRow) -> Interval | None:
    """The normal interval of a mean, on the log scale: losses are positive and skewed."""
    total = float(weights.sum())
    mean, rows = float(weights @ losses / total), effective_rows(total, variances.sum())
    if rows < 2 or mean == 0:
        return None
    spread = math.sqrt(variances @ (losses / mean - 1) ** 2 * rows / (rows - 1))
    factor = math.exp(Z_95 * spread / total)
    return mean / factor, mean * factor


def roc_auc_interval(ranking: Ranking, positives: float, negatives: float) -> Interval | None:
    """DeLong's interval for classes of so many rows, on the logit scale to stay within 0 and 1."""
    auc, variance = ranking.roc_auc(), ranking.roc_auc_variance(positives, negatives)
    if not (variance > 0 and 1e-12 < auc < 1 - 1e-12):
        # A perfect ranking has no DeLong variance. A proportion of the rarer class bounds it.
        return proportion_interval(auc, min(positives, negatives))
    centre, half = math.log(auc / (1 - auc)), Z_95 * math.sqrt(variance) / (auc * (1 - auc))
    return (1 + math.tanh((centre - half) / 2)) / 2, (1 + math.tanh((centre + half) / 2)) / 2


def average_precision_interval(
    ranking: Ranking, positives: float, negatives: float
) -> Interval | None:
    """As for a share of the positives, but wider where a few heavy negatives stand for many."""
    if not (positives and negatives):
        return None
    precision = ranking.average_precision()
    heavier = (ranking.false_positives[-1] / negatives) / (ranking.true_positives[-1] / positives)
    return proportion_interval(precision, positives / (1 + precision * max(float(heavier) - 1, 0)))


def independent_auc_interval(ranking: Ranking, y: PerRow, weights: PerRow) -> Interval | None:
    """For rows that are independent, and weights that are amounts."""
    rows = (
        effective_rows(float(own.sum()), float(own @ own)) for own in (weights * y, weights * ~y)
    )
    return roc_auc_interval(ranking, *rows)
