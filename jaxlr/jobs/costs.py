"""Metrics as plain values, with what the decisions cost where costs are known."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from jaxlr.assess.metrics import Confusion, evaluate
from jaxlr.assess.thresholds import ThresholdRow
from jaxlr.jobs.results import Cost, Scores
from jaxlr.tables.sampling import Sampling
from jaxlr.type_aliases import PerRow


def _cost(counts: Mapping[str, Any], costs: Sequence[float] | None) -> Cost | None:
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
    y: PerRow,
    logits: PerRow,
    weights: PerRow,
    sampling: Sampling,
    threshold: float,
    costs: Sequence[float] | None,
) -> Scores:
    metrics = evaluate(y, logits, weights, threshold, sampling.groups, sampling.counts).to_dict()
    metrics["cost"] = _cost(metrics["confusion"], costs)
    return cast(Scores, metrics)


def with_costs(table: list[ThresholdRow], costs: Sequence[float] | None) -> list[dict[str, Any]]:
    return [{**row, "cost": _cost(row, costs)} for row in table]
