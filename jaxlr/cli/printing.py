"""Results as text for a terminal."""

import io
import sys
import textwrap
from typing import Any

import numpy as np

from jaxlr.assess.gradcheck_result import GradientCheck
from jaxlr.jobs.checks import EPOCHS, PENALTIES, RATES
from jaxlr.jobs.experiments import Outcome
from jaxlr.report.names import METRICS
from jaxlr.tables.text import aligned, printable
from jaxlr.training.dataset import Dataset

_STRONGEST = 8


class SafeForTerminal(io.TextIOBase):
    """Standard output, with control characters, and those that it cannot encode, spelled out."""

    def write(self, text: str) -> int:
        shown, encoding = "\n".join(map(printable, text.split("\n"))), sys.stdout.encoding
        return sys.stdout.write(shown.encode(encoding, "backslashreplace").decode(encoding))


def show(*parts: str) -> None:
    SafeForTerminal().write("\n".join(parts) + "\n")


def _wrapped(text: str) -> str:
    return textwrap.fill(printable(text), 100, initial_indent="  ", subsequent_indent="    ")


def metrics(scores: dict[str, Any]) -> str:
    lines = []
    for key, name in METRICS.items():
        value, interval = scores[key], scores["intervals"][key]
        note = "" if interval is None else f"95%: {interval[0]:.3f} to {interval[1]:.3f}"
        if key == "accuracy":
            note += f"; always guessing the commoner class: {scores['baseline_accuracy']:.3f}"
        lines.append([name, "undefined" if value is None else f"{value:.3f}", note])
    return textwrap.indent(aligned(lines), "  ")


def _choice(record: dict[str, Any]) -> list[str]:
    validation, sweep, model = record["validation"], record["sweep"], record["model"]
    by = validation["group"] or validation["time"]
    design = validation["design"] + (f" by {by!r}" if by else "")
    if validation["splits"] > 1:
        design += f", {validation['splits']} splits"
    lines = [f"Validation on {record['training_rows']:,} rows ({design})"]
    if sweep:
        values = {
            "rate": model["solver"].get("learning_rate"),
            "l1": model["l1"] or None,
            "l2": model["l2"],
        }
        best = ", ".join(
            f"{name} {value:.4g}" for name, value in values.items() if value is not None
        )
        count = len(sweep["mean"])
        how = f"Best of {count} by {METRICS[sweep['metric']]}" if count > 1 else "As given"
        lines.append(f"  {how}: {best}")
    for key in ("roc_auc", "log_loss"):
        if (spread := validation["metrics"][key])["mean"] is not None:
            deviation = "" if spread["deviation"] is None else f" +/- {spread['deviation']:.3f}"
            lines.append(f"  {METRICS[key]} {spread['mean']:.3f}{deviation}")
    ((rule, value),) = record["threshold_rule"].items()
    return [*lines, f"  Threshold {record['threshold']:.3g} ({rule.replace('_', ' ')} {value})"]


def study(record: dict[str, Any]) -> str:
    unlabelled = record["rows_without_label"]
    left_out = f" ({unlabelled:,} without a label left out)" if unlabelled else ""
    lines = [
        f"{record['rows']:,} labelled rows{left_out}; positive class {record['positive']!r} "
        f"({record['positive_rate']:.1%}) in {record['target']!r}",
        *map(_wrapped, record["reading"]),
        "",
        *_choice(record),
    ]
    if record["test"]:
        lines += [
            "",
            f"Test on {record['test']['rows']:,} rows that informed nothing",
            metrics(record["test"]),
        ]
    columns = {
        "feature": "feature",
        "coef": "coef",
        "odds_ratio": "odds ratio",
        "standardised": "per SD",
    }
    strongest = [row for row in record["coefficients"] if row["standardised"]][:_STRONGEST]
    table = aligned([columns.values(), *([row[key] for key in columns] for row in strongest)])
    lines += ["", "Strongest effects", textwrap.indent(table, "  "), ""]
    findings = [_wrapped(f"{each['code']}: {each['message']}") for each in record["findings"]]
    lines += ["Findings", *findings] if findings else ["No findings."]
    return "\n".join([*lines, "", f"Trained on {record['device']} in {record['seconds']:.1f} s."])


def experiments(data: Dataset, outcomes: list[Outcome]) -> str:
    names = ", ".join(["intercept", *map(printable, outcomes[0].model.feature_names)])
    lines = [f"{len(data):,} rows; positive class {data.labels.positive!r} in {data.target!r}"]
    lines += [*map(_wrapped, data.features.schema.notes()), f"  Parameters: {names}", ""]
    for number, outcome in enumerate(outcomes, 1):
        run = outcome.model.training
        lines += [
            f"{number}. {printable(outcome.name)}",
            "   parameters " + "  ".join(f"{value:.8f}" for value in outcome.parameters),
            f"   {run['steps']:,} steps, loss {run['loss']:.6f} "
            f"(optimum {run['optimum_loss']:.6f}), accuracy {outcome.accuracy:.1%}, "
            f"{outcome.seconds:.2f} s",
            f"   {outcome.model.status.message}",
        ]
    return "\n".join([*lines, ""])


def rate_gaps(gaps: np.ndarray) -> str:
    lines = [["rate", *(f"l2 = {l2:g}" for l2 in PENALTIES)]]
    lines += [
        [f"{rate:g}", *(f"{gap:.1e}" for gap in row)] for rate, row in zip(RATES, gaps, strict=True)
    ]
    heading = (
        f"Gradient descent, {gaps.size} runs at once: loss above the optimum after {EPOCHS} epochs"
    )
    return f"{heading}\n{textwrap.indent(aligned(lines), '  ')}"


def checks(results: dict[str, GradientCheck]) -> str:
    """A line for each problem, then the details of the first that is not ok."""
    lines: list[list[Any]] = [["problem", "verdict", "differences", "autodiff", "Hessian"]]
    for name, result in results.items():
        errors = result.finite_difference_error, result.autodiff_error, result.hessian_error
        lines.append([name, result.verdict, *("-" if e is None else f"{e:.1e}" for e in errors)])
    details = [f"\n{name}\n{result}" for name, result in results.items() if result.verdict != "ok"]
    table = textwrap.indent(aligned(lines), "  ")
    return "\n".join(["Gradient check: relative error against each reference", table, *details[:1]])
