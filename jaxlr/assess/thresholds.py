"""Where to cut probabilities into decisions. Use validation rows, never test rows."""

from typing import NotRequired

import numpy as np

from jaxlr.assess.metrics import Confusion, Rates, probabilities, scored_rows, warn_of_probabilities
from jaxlr.assess.ranking import Ranking, rank
from jaxlr.errors import InputError
from jaxlr.type_aliases import PerRow

TOP_SHARES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.5)  # the budgets that people usually ask about


class ThresholdRow(Rates):
    """What one threshold does: its rates, and the weight of each of the four outcomes."""

    threshold: float
    flagged: float  # the share of the weight that reaches it
    true_negative: float
    false_positive: float
    false_negative: float
    true_positive: float
    top_share: NotRequired[float]


def check_threshold_rule(
    min_recall: float | None,
    min_precision: float | None,
    costs: tuple[float, float] | None,
    top_share: float | None = None,
    as_flags: bool = False,
) -> None:
    """Raise unless at most one rule is given and its values make sense."""

    def spelled(name: str) -> str:
        return f"--{name.replace('_', '-')}" if as_flags else name

    shares = {"min_recall": min_recall, "min_precision": min_precision, "top_share": top_share}
    rules = shares | {"costs": costs}
    given = [spelled(name) for name, value in rules.items() if value is not None]
    if len(given) > 1:
        raise InputError(f"{' and '.join(given)} each decide the threshold. Give only one.")
    for name, share in shares.items():
        if share is not None and not 0 < share <= 1:
            example = 0.1 if name == "top_share" else 0.8
            raise InputError(
                f"{spelled(name)} is {share:g}. Give a share above 0 and up to 1, "
                f"such as {example}."
            )
    if costs is not None and not (len(costs) == 2 and all(0 < cost < np.inf for cost in costs)):
        raise InputError(
            f"{spelled('costs')} takes two positive numbers: the cost of a false positive, then "
            "that of a false negative."
        )


def _by_probability(y: PerRow, logits: PerRow, weights: PerRow | None) -> Ranking:
    """Not by logit: no threshold can part two logits that round to the same probability."""
    y, logits, weights = scored_rows(y, logits, weights)
    return rank(y, probabilities(logits), weights)


def _cut_within(ranking: Ranking, share: float) -> int:
    """The lowest cut that flags no more than this share of the weight, or -1."""
    budget = share * ranking.flagged[-1] * (1 + 1e-12)  # 0.29 * 100 falls just short of 29
    return int(np.searchsorted(ranking.flagged, budget, side="right")) - 1


def choose_threshold(
    y: PerRow,
    logits: PerRow,
    weights: PerRow | None = None,
    *,
    min_recall: float | None = None,
    min_precision: float | None = None,
    costs: tuple[float, float] | None = None,
    top_share: float | None = None,
) -> float:
    """The best of all cuts by one rule; of equally good cuts, the highest.

    Args:
        y, logits, weights: Each row's label as 0 or 1, its logit, and how much it matters.
        min_recall: Take the best precision that keeps this recall.
        min_precision: Take the best recall that keeps this precision.
        costs: Of a false positive and of a false negative. Take the least total cost.
        top_share: Flag as much of the weight as this share allows.

    Returns:
        The probability from which to flag a row. Without a rule, it gives the best F1.

    >>> from jaxlr.assess.thresholds import choose_threshold
    >>> choose_threshold([0, 1, 0, 1], [-2.0, -1.0, 1.0, 2.0], min_recall=1.0)
    0.2
    """
    check_threshold_rule(min_recall, min_precision, costs, top_share)
    ranking = _by_probability(y, logits, weights)
    warn_of_probabilities(logits)
    if not ranking.has_both_classes:
        raise InputError("A threshold cannot be chosen on one class. Give rows of both.")
    positives = ranking.true_positives[-1]

    if top_share is not None:
        if (cut := _cut_within(ranking, top_share)) < 0:
            least = ranking.flagged[0] / ranking.flagged[-1]
            raise InputError(
                f"No threshold flags as small a share as {top_share:g}: the likeliest rows, which "
                f"have one probability, make up {least:.4g}. Give a larger share."
            )
        return _threshold_below(ranking, cut)
    if min_recall is not None:
        merit = np.where(ranking.recall >= min_recall, ranking.precision, -1)
    elif min_precision is not None:
        merit = np.where(ranking.precision >= min_precision, ranking.recall, -1)
        if merit.max() < 0:
            raise InputError(
                f"No threshold reaches a precision of {min_precision:g}; the best is "
                f"{ranking.precision.max():.4g}. Ask for less."
            )
    elif costs is not None:
        # The saving over flagging no row at all.
        alarm, miss = costs
        merit = miss * ranking.true_positives - alarm * ranking.false_positives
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
    for digits in range(1, 18):  # 17 digits hold any float
        short = float(f"{middle:.{digits}g}")
        if short > lower and abs(short - middle) <= (upper - lower) / 4:
            return short
    return upper


def _outcomes(threshold: float, counts: Confusion) -> ThresholdRow:
    return {
        "threshold": threshold,
        "flagged": (counts.true_positive + counts.false_positive) / sum(counts),
        **counts.rates(),
        "true_negative": counts.true_negative,
        "false_positive": counts.false_positive,
        "false_negative": counts.false_negative,
        "true_positive": counts.true_positive,
    }


def threshold_table(y: PerRow, logits: PerRow, weights: PerRow | None = None) -> list[ThresholdRow]:
    """The outcomes and rates at thresholds 0.05, 0.10, ..., 0.95.

    Args:
        y, logits, weights: As for `choose_threshold`.

    Returns:
        A dict for each threshold, with the keys of `ThresholdRow`.

    >>> from jaxlr.assess.thresholds import threshold_table
    >>> row = threshold_table([0, 1, 0, 1], [-2.0, -1.0, 1.0, 2.0])[3]
    >>> row["threshold"], row["flagged"], row["recall"]
    (0.2, 0.75, 1.0)
    """
    y, logits, weights = scored_rows(y, logits, weights)
    warn_of_probabilities(logits)
    thresholds = np.arange(1, 20) / 20
    # One pass serves them all: count each class by how many thresholds its rows reach.
    reached = np.searchsorted(thresholds, probabilities(logits), side="right")
    bands = np.bincount(2 * reached + y, weights, minlength=2 * len(thresholds) + 2).reshape(-1, 2)
    table = []
    for band, threshold in enumerate(thresholds.tolist(), 1):
        true_negative, false_negative = bands[:band].sum(axis=0).tolist()
        false_positive, true_positive = bands[band:].sum(axis=0).tolist()
        counts = Confusion(true_negative, false_positive, false_negative, true_positive)
        table.append(_outcomes(threshold, counts))
    return table


def top_share_table(y: PerRow, logits: PerRow, weights: PerRow | None = None) -> list[ThresholdRow]:
    """The outcomes and rates of flagging the likeliest 1%, 5%, 10%, 20%, 30% and 50% of the weight.

    Args:
        y, logits, weights: As for `choose_threshold`.

    Returns:
        A `ThresholdRow` with its `top_share` for each share that flags more than the one before.

    >>> from jaxlr.assess.thresholds import top_share_table
    >>> rows = top_share_table([0, 1, 0, 1], [-2.0, -1.0, 1.0, 2.0])
    >>> [(row["top_share"], row["precision"]) for row in rows]
    [(0.3, 1.0), (0.5, 0.5)]
    """
    ranking, last = _by_probability(y, logits, weights), -1
    warn_of_probabilities(logits)
    table: list[ThresholdRow] = []
    hits, alarms = ranking.true_positives, ranking.false_positives
    for share in TOP_SHARES:
        if (cut := _cut_within(ranking, share)) > last:
            counts = alarms[-1] - alarms[cut], alarms[cut], hits[-1] - hits[cut], hits[cut]
            row = _outcomes(_threshold_below(ranking, cut), Confusion(*map(float, counts)))
            table.append({"top_share": share, **row})
            last = cut
    return table
