"""What results are called when they are shown to people."""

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
