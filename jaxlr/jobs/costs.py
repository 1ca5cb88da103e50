"""Metrics as plain values, with what the decisions cost where costs are known."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxlr.assess.metrics import Confusion, evaluate
from jaxlr.assess.thresholds import threshold_table, top_share_table
from jaxlr.tables.sampling import Sampling


def cost(counts: Mapping[str, Any], costs: Sequence[float] | None) -> dict[str, float] | None:
    """The mean cost of a row, from confusion counts, beside that of using no model."""
    if not costs:
        return None
    alarm, miss = costs
    total = sum(counts[outcome] for outcome in Confusion._fields)
    share = Confusion(*(counts[outcome] / total for outcome in Confusion._fields))
    return {
        "per_row": alarm * share.false_positive + miss * share.false_negative,
        "flagging_all": alarm * (share.false_positive + share.true_negative),
        "flagging_none": miss * (share.false_negative + share.true_positive),
    }


def scores(
    y: np.ndarray,
    logits: np.ndarray,
    weights: np.ndarray,
    sampling: Sampling,
    threshold: float,
    costs: Sequence[float] | None,
) -> dict[str, Any]:
    metrics = evaluate(y, logits, weights, threshold, *sampling).to_dict()
    return metrics | {"cost": cost(metrics["confusion"], costs)}


def threshold_tables(
    y: np.ndarray, logits: np.ndarray, weights: np.ndarray, costs: Sequence[float] | None
) -> dict[str, list[dict[str, Any]]]:
    tables = {"threshold_table": threshold_table, "top_shares": top_share_table}
    return {
        key: [row | {"cost": cost(row, costs)} for row in table(y, logits, weights)]
        for key, table in tables.items()
    }
