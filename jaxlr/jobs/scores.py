"""Metrics as plain values, with what the decisions cost where costs are known."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxlr.assess.metrics import evaluate


def cost(counts: Mapping[str, Any], costs: Sequence[float] | None) -> dict[str, float] | None:
    """The mean cost of a row, from confusion counts, beside that of using no model."""
    if not costs:
        return None
    (alarm, miss), alarms, misses = costs, counts["false_positive"], counts["false_negative"]
    negatives, positives = alarms + counts["true_negative"], misses + counts["true_positive"]
    totals = {
        "per_row": alarm * alarms + miss * misses,
        "flagging_all": alarm * negatives,
        "flagging_none": miss * positives,
    }
    return {name: total / (negatives + positives) for name, total in totals.items()}


def scores(
    y: np.ndarray,
    logits: np.ndarray,
    weights: np.ndarray,
    threshold: float,
    costs: Sequence[float] | None,
) -> dict[str, Any]:
    metrics = evaluate(y, logits, weights, threshold).to_dict()
    return metrics | {"cost": cost(metrics["confusion"], costs)}
