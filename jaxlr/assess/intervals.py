"""Closed-form 95% intervals. A weight counts as that many rows; None stands for undefined."""

import math
from statistics import NormalDist

import numpy as np

from jaxlr.assess.ranking import Ranking

Interval = tuple[float, float]
Z_95 = NormalDist().inv_cdf(0.975)


def proportion_interval(share: float | None, rows: float) -> Interval | None:
    """Wilson's score interval, which stays honest at 0 and at 1."""
    if share is None or math.isnan(share):
        return None
    prior = Z_95**2 / rows
    centre = (share + prior / 2) / (1 + prior)
    half = math.sqrt(prior * share * (1 - share) + prior**2 / 4) / (1 + prior)
    return max(0.0, min(share, centre - half)), min(1.0, max(share, centre + half))


def f1_interval(hits: float, errors: float) -> Interval | None:
    """F1 is 2J / (1 + J), and J = hits / (hits + errors) is a proportion."""
    rows = hits + errors
    ends = proportion_interval(hits / rows if rows else None, rows)
    return ends and (2 * ends[0] / (1 + ends[0]), 2 * ends[1] / (1 + ends[1]))


def mean_loss_interval(losses: np.ndarray, weights: np.ndarray) -> Interval | None:
    """The normal interval of a mean, on the log scale: losses are positive and skewed."""
    rows = float(weights.sum())
    mean = float(weights @ losses / rows)
    if rows < 2 or mean == 0:
        return None
    relative_error = math.sqrt(weights @ (losses / mean - 1) ** 2 / (rows * (rows - 1)))
    # Only fractional weights can push it past 1, and then without limit.
    factor = math.exp(Z_95 * min(relative_error, 1))
    return mean / factor, mean * factor


def roc_auc_interval(ranking: Ranking) -> Interval | None:
    """DeLong's interval, on the logit scale so that it stays within 0 and 1."""
    auc, variance = ranking.roc_auc(), ranking.roc_auc_variance()
    if not (variance > 0 and 1e-12 < auc < 1 - 1e-12):
        # A perfect ranking has no DeLong variance. A proportion of the rarer class bounds it.
        rarer = min(ranking.true_positives[-1], ranking.false_positives[-1])
        return proportion_interval(auc, float(rarer))
    centre, half = math.log(auc / (1 - auc)), Z_95 * math.sqrt(variance) / (auc * (1 - auc))
    return (1 + math.tanh((centre - half) / 2)) / 2, (1 + math.tanh((centre + half) / 2)) / 2
