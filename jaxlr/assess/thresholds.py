"""Where to cut probabilities into decisions. Use validation rows, never test rows."""

from typing import Any

import numpy as np

from jaxlr.assess.metrics import Confusion, probabilities, scored_rows
from jaxlr.assess.ranking import Ranking, rank
from jaxlr.errors import InputError

TOP_SHARES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.5)


def check_threshold_rule(
    min_recall: float | None,
    min_precision: float | None,
    costs: tuple[float, float] | None,
    top_share: float | None = None,
) -> None:
    """Raise unless at most one rule is given and its values make sense."""
    shares = {"min_recall": min_recall, "min_precision": min_precision, "top_share": top_share}
    given = [name for name, value in (shares | {"costs": costs}).items() if value is not None]
    if len(given) > 1:
        raise InputError(f"{' and '.join(given)} each decide the threshold. Give only one.")
    for name, share in shares.items():
        if share is not None and not 0 < share <= 1:
            raise InputError(f"{name} is {share}. Give a share above 0 and up to 1, such as 0.8.")
    if costs is not None and not (len(costs) == 2 and all(0 < cost < np.inf for cost in costs)):
        raise InputError(
            f"costs is {costs}. Give two positive numbers: the cost of a false positive, then "
            "that of a false negative."
        )


def _by_probability(y: np.ndarray, logits: np.ndarray, weights: np.ndarray | None) -> Ranking:
    """Not by logit: no threshold can part two logits that round to the same probability."""
    y, logits, weights = scored_rows(y, logits, weights)
    return rank(y, probabilities(logits), weights)


def _cut_within(ranking: Ranking, share: float) -> int:
    """The lowest cut that flags no more than this share of the weight, or -1."""
    budget = share * ranking.flagged[-1] * (1 + 1e-12)  # 0.29 * 100 falls just short of 29
    return int(np.searchsorted(ranking.flagged, budget, side="right")) - 1


def choose_threshold(
    y: np.ndarray,
    logits: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    min_recall: float | None = None,
    min_precision: float | None = None,
    costs: tuple[float, float] | None = None,
    top_share: float | None = None,
) -> float:
    """The best of all cuts by one rule; of equally good cuts, the highest.

    With `min_recall`, the best precision that keeps that recall; with `min_precision`, the
    reverse; with `costs` (of a false positive, of a false negative), the least total cost;
    with `top_share`, as much of the weight as that share allows; otherwise the best F1.
    """
    check_threshold_rule(min_recall, min_precision, costs, top_share)
    ranking = _by_probability(y, logits, weights)
    if not ranking.has_both_classes:
        raise InputError("A threshold cannot be chosen on one class. Give rows of both.")
    positives = ranking.true_positives[-1]

    if top_share is not None:
        if (cut := _cut_within(ranking, top_share)) < 0:
            least = ranking.flagged[0] / ranking.flagged[-1]
            raise InputError(
                f"No threshold flags as small a share as {top_share:g}: the likeliest rows, which "
                f"have one probability, make up {least:.4g}. Raise top_share."
            )
        return _threshold_below(ranking, cut)
    if min_recall is not None:
        merit = np.where(ranking.recall >= min_recall, ranking.precision, -1)
    elif min_precision is not None:
        merit = np.where(ranking.precision >= min_precision, ranking.recall, -1)
        if merit.max() < 0:
            raise InputError(
                f"No threshold reaches a precision of {min_precision:g}; the best is "
                f"{ranking.precision.max():.4g}. Lower min_precision."
            )
    elif costs is not None:
        # The saving over flagging no row at all.
        merit = costs[1] * ranking.true_positives - costs[0] * ranking.false_positives
        if merit.max() <= 0 and ranking.scores[0] < 1:
            return 1.0
    else:
        merit = 2 * ranking.true_positives / (ranking.flagged + positives)
    return _threshold_below(ranking, int(np.argmax(merit)))


def _threshold_below(ranking: Ranking, cut: int) -> float:
    """A short decimal, about midway to the next probability down.

    Midway, so that round-off in a logit flips no decision. Short, so that it can be printed whole:
    typing it back then gives the very same cut.
    """
    upper = float(ranking.scores[cut])
    lower = float(ranking.scores[cut + 1]) if cut + 1 < len(ranking.scores) else 0.0
    middle = (upper + lower) / 2
    for digits in range(1, 18):
        short = float(f"{middle:.{digits}g}")
        if short > lower and abs(short - middle) <= (upper - lower) / 4:
            return short
    return upper


def _outcomes(threshold: float, counts: Confusion) -> dict[str, Any]:
    flagged = (counts.true_positive + counts.false_positive) / sum(counts)
    return {"threshold": threshold, "flagged": flagged} | counts.rates() | counts._asdict()


def threshold_table(
    y: np.ndarray, logits: np.ndarray, weights: np.ndarray | None = None
) -> list[dict[str, Any]]:
    """The outcomes and rates at thresholds 0.05, 0.10, ..., 0.95."""
    y, logits, weights = scored_rows(y, logits, weights)
    thresholds = np.arange(1, 20) / 20
    # One pass serves them all: count each class by how many thresholds its rows reach.
    reached = np.searchsorted(thresholds, probabilities(logits), side="right")
    bands = np.bincount(2 * reached + y, weights, minlength=2 * len(thresholds) + 2).reshape(-1, 2)
    table = []
    for band, threshold in enumerate(thresholds.tolist(), 1):
        below, above = bands[:band].sum(axis=0).tolist(), bands[band:].sum(axis=0).tolist()
        table.append(_outcomes(threshold, Confusion(below[0], above[0], below[1], above[1])))
    return table


def top_share_table(
    y: np.ndarray, logits: np.ndarray, weights: np.ndarray | None = None
) -> list[dict[str, Any]]:
    """The same for each of `TOP_SHARES`, less any that flags nothing more than the one before."""
    ranking, table, last = _by_probability(y, logits, weights), [], -1
    hits, alarms = ranking.true_positives, ranking.false_positives
    for share in TOP_SHARES:
        if (cut := _cut_within(ranking, share)) > last:
            counts = alarms[-1] - alarms[cut], alarms[cut], hits[-1] - hits[cut], hits[cut]
            row = _outcomes(_threshold_below(ranking, cut), Confusion(*map(float, counts)))
            table.append({"top_share": share} | row)
            last = cut
    return table
