"""report.html: one file, with no script and no outside resource, made from metrics.json alone."""

import json
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from jaxlr.report import charts
from jaxlr.report.names import METRICS, SWEPT, amount, positive_share, threshold_rule
from jaxlr.report.svg import svg
from jaxlr.tables.text import printable

_MOST_COEFFICIENTS = 200
_FAILED_TRAINING = "Do not use this model: its training failed."
_ALARMS = {
    "leakage": "Do not trust these scores yet: a column seems to give the answer away.",
    "diverged": _FAILED_TRAINING,
    "oscillating": _FAILED_TRAINING,
    "flat": _FAILED_TRAINING,
    "no_signal": "Do not use this model: it is not clearly better than guessing.",
}
_GRADES = {0.9: "very well", 0.8: "well", 0.7: "fairly well", 0.0: "only weakly"}  # by ROC AUC


def _verdict(record: dict[str, Any], scores: dict[str, Any]) -> tuple[str, str]:
    """The tone and the headline."""
    for finding in record["findings"]:
        if finding["code"] in _ALARMS:
            return "bad", _ALARMS[finding["code"]]
    if scores["roc_auc"] is None:
        return "fair", "This model cannot be judged: the rows that scored it are all of one class."
    least, _ = scores["intervals"]["roc_auc"] or (0, 1)
    if least <= 0.5:
        return "fair", "Unproven: too few rows, or too weak a signal, to rule out a lucky score."
    # A few lucky test rows must not earn a grade that validation does not support.
    auc = min(scores["roc_auc"], record["out_of_fold"]["roc_auc"] or 1)
    grade = next(words for floor, words in _GRADES.items() if auc >= floor)
    headline = f"The model tells “{record['positive']}” from “{record['negative']}” {grade}."
    return "good" if auc >= 0.7 else "fair", headline


def _number(value: float | None, form: str = ".3f") -> str:
    return "–" if value is None else format(value, form).replace("-", "−")


def _thresholds(record: dict[str, Any]) -> list[dict[str, Any]]:
    """The table's rows, with the chosen threshold in its place among them."""
    scores = record["out_of_fold"]
    counts = scores["confusion"]
    flagged = (counts["true_positive"] + counts["false_positive"]) / sum(counts.values())
    rows = [scores | counts | {"flagged": flagged, "chosen": True}, *record["threshold_table"]]
    return sorted(rows, key=lambda row: row["threshold"])


def _as_text(value: Any) -> Any:
    """Escaping stops markup, but not the characters that would reorder a line."""
    return printable(value) if type(value) is str else value


def _toml(settings: dict[str, Any]) -> list[str]:
    def escaped(char: str) -> str:
        return char if char.isprintable() else f"\\U{ord(char):08x}"

    given = {key: value for key, value in settings.items() if value not in (None, [], {})}
    lines = (
        f"{key} = {json.dumps(value, ensure_ascii=False, separators=(', ', ' = '))}"
        for key, value in given.items()
    )
    return ["".join(map(escaped, line)) for line in lines]


def render(record: dict[str, Any]) -> str:
    """The page for the record that `jaxlr train` writes as metrics.json."""
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, finalize=_as_text, trim_blocks=True
    )
    environment.filters.update(n=_number, svg=svg, amount=amount, rule=threshold_rule)
    folder = Path(__file__).parent
    template = environment.from_string((folder / "page.html").read_text("utf-8"))
    scores = record["test"] or record["out_of_fold"]
    sweep, history = record["sweep"], record["history"]
    tone, headline = _verdict(record, scores)
    features = [row for row in record["coefficients"] if row["standardised"] is not None]
    intercept = record["coefficients"][len(features) :]
    chosen = {"learning_rate": record["model"]["solver"].get("learning_rate"), **record["model"]}
    return template.render(
        record,
        style=(folder / "page.css").read_text("utf-8"),
        names=METRICS,
        scores=scores,
        tone=tone,
        positive_share=positive_share(record),
        whole="weight" if record["settings"]["weight"] else "rows",
        headline=headline,
        chosen={name: chosen[key] for key, name in SWEPT.items() if chosen[key]},
        training_charts=[
            *(charts.sweep_charts(sweep) if sweep else []),
            *([charts.loss_chart([("training", history)])] if history else []),
        ],
        score_charts=charts.score_charts(scores),
        ranked=features[:_MOST_COEFFICIENTS] + intercept,
        unlisted=len(features[_MOST_COEFFICIENTS:]),
        strongest=max((row["influence"] for row in features), default=0) or 1,
        thresholds=_thresholds(record),
        warned=record.get("warnings", []),
        toml=_toml(record["settings"]),
    )
