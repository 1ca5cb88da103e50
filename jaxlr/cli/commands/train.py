"""`jaxlr train`: a model, its metrics and its report."""

import os
import textwrap
from argparse import Namespace
from pathlib import Path
from typing import Any

from jaxlr import config, summary
from jaxlr.cli import cluster, printing, runtime
from jaxlr.files import check_destination, replacing_in, write_json
from jaxlr.fitting.processes import hosts_of
from jaxlr.jobs.reading import read_parts
from jaxlr.jobs.study import run_study
from jaxlr.model_file import MODEL_NAME
from jaxlr.report.names import METRICS, by_weight, positive_share, threshold_rule
from jaxlr.report.page import render
from jaxlr.settings import DescentOptions, TrainSettings, flat

_METRICS_NAME, _REPORT_NAME = "metrics.json", "report.html"
_STRONGEST = 12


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
            **model["solver"].get("options", {}),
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
    rule = threshold_rule(record["threshold_rule"])
    return [*lines, f"  Threshold {record['threshold']:.3g}, for {rule}"]


def _outcome(record: dict[str, Any]) -> str:
    unlabelled, test = record["rows_without_label"], record["test"]
    left_out = f" ({unlabelled:,} without a label left out)" if unlabelled else ""
    lines = [
        f"{record['rows']:,} labelled rows{left_out}; positive class {record['positive']!r} "
        f"({positive_share(record)}) in {record['target']!r}",
        *map(printing.wrapped, record["reading"]),
        "",
        *_choice(record),
    ]
    if test:
        heading = f"Test on {test['rows']:,} rows that were set aside"
        lines += ["", heading + by_weight(record["settings"]["weight"]), printing.metrics(test)]
    strongest = [row for row in record["coefficients"] if row["influence"]][:_STRONGEST]
    lines += ["", "Strongest effects", textwrap.indent(summary.table(strongest), "  ")]
    if any(row["unreliable"] for row in strongest):
        lines.append(printing.wrapped(summary.UNRELIABLE))
    lines.append("")
    findings = [printing.wrapped(f"{f['code']}: {f['message']}") for f in record["findings"]]
    lines += ["Findings", *findings] if findings else ["No findings."]
    return "\n".join([*lines, "", f"Trained on {record['device']} in {record['seconds']:.1f} s."])


def train(parts: list[Path], settings: TrainSettings, out: Path, mesh: Any = None) -> None:
    hosts = hosts_of(mesh)
    hosts.agree(**flat(settings))
    with printing.noting_warnings() as warned:
        frame = read_parts(parts, settings, hosts, settings.validation.group)
        study = run_study(frame, settings, mesh)
    hosts.check_in()
    if hosts.index:
        return
    others = f" and {len(parts) - 1:,} more" if len(parts) > 1 else ""
    record = {"data": parts[0].name + others, **study.record, "warnings": warned}
    with replacing_in(out) as scratch:
        study.model.save(scratch / MODEL_NAME)
        write_json(scratch / _METRICS_NAME, record)
        (scratch / _REPORT_NAME).write_text(render(record), "utf-8", errors="backslashreplace")
    printing.show(
        _outcome(record), f"Wrote {MODEL_NAME}, {_METRICS_NAME} and {_REPORT_NAME} in {out}"
    )


def run(flags: Namespace) -> None:
    mesh = cluster.mesh(flags)
    hosts = hosts_of(mesh)
    with cluster.leaving_at_once(hosts.many), hosts.together():
        settings = config.train_settings(flags)
        if settings.descent != DescentOptions():
            runtime.start_jax(flags.device)
        elif flags.device == "cpu":  # however large the job, and without importing JAX to say so
            os.environ["JAX_PLATFORMS"] = "cpu"
        if not hosts.index:
            for name in (MODEL_NAME, _METRICS_NAME, _REPORT_NAME):
                check_destination(flags.out / name, *flags.data, flags.config)
        train(flags.data, settings, flags.out, mesh)
