"""What results are called when they are shown to people."""

from typing import Any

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


def threshold_rule(rule: dict[str, Any]) -> str:
    """What the threshold was chosen for."""
    match rule:
        case {"costs": [alarm, miss]}:
            return f"the least cost, at {amount(alarm)} a false alarm and {amount(miss)} a miss"
        case {"min_recall": least}:
            return f"the best precision with a recall of {least:g} or more"
        case {"min_precision": least}:
            return f"the best recall with a precision of {least:g} or more"
    return "the best F1"


def positive_share(record: dict[str, Any]) -> str:
    if not record["settings"]["weight"]:
        return f"{record['positive_rate']:.1%}"
    of_rows = record["positive_rows"] / record["rows"]
    return f"{of_rows:.1%} of rows, {record['positive_rate']:.1%} of weight"


def by_weight(column: str | None) -> str:
    return f"; shares and rates are of weight ({column!r}), not of rows" if column else ""
