"""`jaxlr train`: a model, its metrics and its report."""

import os
import shlex
import subprocess
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from jaxlr.cli import cluster, config, printing, runtime
from jaxlr.cli.training_summary import training_summary
from jaxlr.hosts.exchange import hosts_of
from jaxlr.jobs.reading import lenient_columns
from jaxlr.jobs.results import RunRecord
from jaxlr.jobs.settings import DescentOptions, TrainSettings, flat
from jaxlr.jobs.study import run_study
from jaxlr.model.file import MODEL_NAME
from jaxlr.report.page import render
from jaxlr.system.files import check_destination, replacing_in, write_json
from jaxlr.tables.read import read_parts

if TYPE_CHECKING:
    from jax.sharding import Mesh

_METRICS_NAME, _REPORT_NAME = "metrics.json", "report.html"


def _typed(*words: object) -> str:
    """As this system's shell takes them."""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join([str(word) for word in words])


def _commands(parts: list[Path], settings: TrainSettings, out: Path) -> dict[str, str]:
    """The one that repeats this run without any file of settings, and the one to run next."""
    *data, folder = (f"./{path}" if str(path).startswith("-") else path for path in (*parts, out))
    return {
        "train": _typed("jaxlr", "train", *data, *config.as_flags(settings), "--out", folder),
        "predict": _typed("jaxlr", "predict", folder, "NEW.csv", "--out", "scores.csv"),
    }


def train(
    parts: list[Path], settings: TrainSettings, out: Path, mesh: "Mesh | None" = None
) -> None:
    hosts = hosts_of(mesh)
    hosts.agree(**flat(settings))
    with printing.noting_warnings() as warned:
        columns = lenient_columns(settings, settings.validation.group)
        frame = read_parts(parts, columns, settings.read, hosts)
        study = run_study(frame, settings, mesh)
    hosts.check_in()
    if hosts.index:
        return
    others = f" and {len(parts) - 1:,} more" if len(parts) > 1 else ""
    record: RunRecord = {
        "data": parts[0].name + others,
        **study.record,
        "warnings": warned,
        "commands": _commands(parts, settings, out),
    }
    with replacing_in(out) as scratch:
        study.model.save(scratch / MODEL_NAME)
        write_json(scratch / _METRICS_NAME, record)
        (scratch / _REPORT_NAME).write_text(render(record), "utf-8", errors="backslashreplace")
    wrote = f"Wrote {MODEL_NAME}, {_METRICS_NAME} and {_REPORT_NAME} in {out}"
    printing.show(training_summary(record, wrote))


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
