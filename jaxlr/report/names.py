"""What results are called when they are shown to people."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # `--help` loads this module, and does without the rest
    from jaxlr.jobs.results import Scores, StudyRecord

METRICS = {
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "log_loss": "log loss",
    "brier": "Brier score",
    "accuracy": "accuracy",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
}
SWEPT = {"learning_rate": "learning rate", "l1": "L1 penalty", "l2": "L2 penalty"}


def amount(value: float) -> str:
    """A cost, without an exponent at any size that money has."""
    return f"{value:,.0f}" if 1e3 <= value < 1e15 else f"{value:.4g}"


def quoted(name: object) -> str:
    return f"“{name}”"


def percent(share: float) -> str:
    """In whole points, except near the ends, where that would read as none or all."""
    if 0 < share < 0.0005 or 0.9995 <= share < 1:
        return "under 0.1%" if share < 0.5 else "over 99.9%"
    return f"{share:.1%}" if 0 < share < 0.1 or 0.99 < share < 1 else f"{share:.0%}"


def whole(record: "StudyRecord") -> str:
    """What shares are of."""
    return "weight" if record["settings"]["weight"] else "rows"


def flagged_share(scores: "Scores") -> float:
    counts = scores["confusion"]
    return (counts["true_positive"] + counts["false_positive"]) / sum(counts.values())


def threshold_rule(rule: Mapping[str, Any], whole: str) -> str:
    """What the threshold was chosen for."""
    match rule:
        case {"costs": [alarm, miss]}:
            return f"the least cost, at {amount(alarm)} a false alarm and {amount(miss)} a miss"
        case {"min_recall": least}:
            return f"the best precision with a recall of {least:g} or more"
        case {"min_precision": least}:
            return f"the best recall with a precision of {least:g} or more"
        case {"top_share": share}:
            return f"flagging the likeliest {100 * share:g}% of {whole}"
    return "the best F1"


def positive_share(record: "StudyRecord") -> str:
    if not record["settings"]["weight"]:
        return f"{record['positive_rate']:.1%}"
    of_rows = record["positive_rows"] / record["rows"]
    return f"{of_rows:.1%} of rows, {record['positive_rate']:.1%} of weight"


def by_weight(column: str | None) -> str:
    return f"; shares and rates are of weight ({column!r}), not of rows" if column else ""
