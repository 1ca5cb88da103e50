"""One function per command."""

import importlib
import sys
import warnings
from argparse import Namespace
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import jaxlr
from jaxlr import config
from jaxlr.cli import cluster, printing
from jaxlr.errors import InputError, JaxlrWarning
from jaxlr.files import replacing, replacing_in, write_json
from jaxlr.jobs import checks, inputs
from jaxlr.jobs.experiments import run_experiments
from jaxlr.jobs.scoring import FileScorer
from jaxlr.jobs.study import run_study
from jaxlr.settings import LabelOptions, TableSettings, TrainSettings, flat
from jaxlr.tables.options import ReadOptions
from jaxlr.tables.synthetic import churn_table, exam_scores
from jaxlr.tables.write import write_csv
from jaxlr.training.processes import hosts_of


def _train(parts: list[Path], settings: TrainSettings, out: Path, mesh: Any = None) -> None:
    from jaxlr.report.page import render

    hosts = hosts_of(mesh)
    hosts.agree(**flat(settings))
    frame = inputs.read_parts(parts, settings, hosts, settings.validation.group)
    study = run_study(frame, settings, mesh)
    hosts.check_in()
    if hosts.index:
        return
    others = f" and {len(parts) - 1:,} more" if len(parts) > 1 else ""
    record = {"data": parts[0].name + others, **study.record}
    with replacing_in(out) as scratch:
        study.model.save(scratch / "model.json")
        write_json(scratch / "metrics.json", record)
        (scratch / "report.html").write_text(render(record), "utf-8", errors="backslashreplace")
    printing.show(
        printing.study(record), f"Wrote model.json, metrics.json and report.html in {out}"
    )


def train(flags: Namespace) -> None:
    mesh = cluster.mesh(flags.all_devices)
    hosts = hosts_of(mesh)
    with cluster.leaving_at_once(hosts.many), hosts.together():
        _train(flags.data, config.train_settings(flags), flags.out, mesh)


def demo(flags: Namespace) -> None:
    table, settings = churn_table(), TrainSettings(LabelOptions(target="churn"))
    with replacing(flags.out / "churn.csv") as scratch:
        table.to_csv(scratch, index=False)
    printing.show(f"Generated {flags.out / 'churn.csv'}\n")
    _train([flags.out / "churn.csv"], settings, flags.out)
    data = inputs.dataset(table, settings)
    printing.show("", printing.rate_gaps(checks.rate_gaps(data)))
    printing.show(
        "", printing.checks({"churn": jaxlr.check_gradient(**checks.gradient_problem(data))})
    )


def describe(flags: Namespace) -> None:
    settings = config.from_flags(TableSettings, flags, {})
    frame = inputs.read(flags.data, settings)
    target, columns = inputs.roles(frame, settings)
    printing.show(str(jaxlr.describe(frame, target, settings.label.positive, columns)))


def _scorer(flags: Namespace) -> FileScorer:
    if flags.out and flags.out.exists() and any(map(flags.out.samefile, (flags.data, flags.model))):
        raise InputError(
            f"--out would overwrite {flags.out}, which is an input. Name another file."
        )
    given = {f.name: getattr(flags, f.name) for f in fields(ReadOptions) if hasattr(flags, f.name)}
    return FileScorer(jaxlr.load(flags.model), flags.data, ReadOptions(**given))


def _warn_of_odd_cells(scorer: FileScorer) -> None:
    for line in scorer.notes.lines():
        warnings.warn(line, JaxlrWarning, stacklevel=1)


def predict(flags: Namespace) -> None:
    scorer = _scorer(flags)
    if flags.out is None:
        stream: Any = printing.SafeForTerminal() if sys.stdout.isatty() else sys.stdout
        write_csv(scorer.predictions(), stream)
    else:
        with (
            replacing(flags.out) as scratch,
            scratch.open("w", encoding="utf-8", newline="") as file,
        ):
            write_csv(scorer.predictions(), file)
    _warn_of_odd_cells(scorer)


def evaluate(flags: Namespace) -> None:
    scorer = _scorer(flags)
    metrics = scorer.metrics(flags.target, flags.weight).to_dict()
    _warn_of_odd_cells(scorer)
    if flags.out is not None:
        with replacing(flags.out) as scratch:
            write_json(scratch, metrics)
    heading = (
        f"{metrics['rows']:,} labelled rows, {scorer.rows - metrics['rows']:,} without a label; "
        f"positive class {scorer.model.positive!r}; threshold {metrics['threshold']:.3g}"
    )
    printing.show(heading, printing.metrics(metrics))


def experiment(flags: Namespace) -> None:
    from jaxlr.report.figures import experiment_figures, save

    settings, experiments = config.experiment_settings(flags)
    frame = exam_scores() if flags.data is None else inputs.read(flags.data, settings)
    if settings.label.target is None:
        settings = replace(settings, label=replace(settings.label, target=frame.columns[-1]))
    data = inputs.dataset(frame, settings)
    outcomes = run_experiments(data, experiments)
    figures = experiment_figures(outcomes, data)
    with replacing_in(flags.out) as scratch:
        for name, figure in figures.items():
            save(figure, scratch / f"{name}.png")
    written = " and ".join(f"{name}.png" for name in figures)
    printing.show(printing.experiments(data, outcomes), f"Wrote {written} in {flags.out}")


def _imported(reference: str) -> Any:
    """The function that `module:function` names. The current folder is searched first."""
    module, _, name = reference.rpartition(":")
    folder = str(Path(module).parent.resolve())
    sys.path.insert(0, folder)
    try:
        return getattr(importlib.import_module(Path(module).name.removesuffix(".py")), name)
    except Exception as error:  # whatever the user's module raises
        raise InputError(f"Cannot load {reference!r} as module:function ({error!r}).") from None
    finally:
        sys.path.remove(folder)


def gradcheck(flags: Namespace) -> int:
    own = {
        name: _imported(given) for name in ("gradient", "loss") if (given := getattr(flags, name))
    }
    problems = checks.builtin_gradient_problems()
    if flags.data is not None:
        settings = config.from_flags(TableSettings, flags, {})
        data = inputs.dataset(inputs.read(flags.data, settings), settings)
        problems = {flags.data.name: checks.gradient_problem(data)}
    results = {name: jaxlr.check_gradient(**problem, **own) for name, problem in problems.items()}
    printing.show(printing.checks(results))
    if flags.plot is not None:
        from jaxlr.report.figures import plot_step_sizes, save

        save(
            plot_step_sizes(jaxlr.step_size_study(**next(iter(problems.values())), **own)),
            flags.plot,
        )
    return int(any(result.verdict != "ok" for result in results.values()))
