"""`jaxlr experiment`: a list of descents, printed and drawn."""

from argparse import Namespace
from dataclasses import replace

from jaxlr.cli import config, printing
from jaxlr.fitting.data import Dataset
from jaxlr.fitting.descent_comparison import Comparison
from jaxlr.jobs import inputs
from jaxlr.jobs.experiments import run_experiments
from jaxlr.jobs.reading import read
from jaxlr.report.figures import experiment_figures, save
from jaxlr.system.files import check_destination, replacing_in
from jaxlr.tables.synthetic import exam_scores
from jaxlr.tables.text import printable


def _outcomes(data: Dataset, outcomes: Comparison) -> str:
    names = ", ".join(["intercept", *map(printable, outcomes[0].model.feature_names)])
    lines = [f"{len(data):,} rows; positive class {data.labels.positive!r} in {data.target!r}"]
    lines += [*map(printing.wrapped, data.table.schema.notes()), f"  Parameters: {names}", ""]
    for number, outcome in enumerate(outcomes, 1):
        training = outcome.model.training
        lines += [
            f"{number}. {printable(outcome.name)}",
            "   parameters " + "  ".join(f"{value:.8f}" for value in outcome.parameters),
            f"   {training['steps']:,} steps, loss {training['loss']:.6f} "
            f"(optimum {training['optimum_loss']:.6f}), accuracy {outcome.accuracy:.1%}, "
            f"{outcome.seconds:.2f} s",
            f"   {outcome.model.status.message}",
        ]
    return "\n".join([*lines, "", repr(outcomes), ""])


def run(flags: Namespace) -> None:
    settings, experiments = config.experiment_settings(flags)
    for name in ("loss.png", "comparison.png", "boundary.png"):
        check_destination(flags.out / name, flags.data, flags.config)
    frame = exam_scores() if flags.data is None else read(flags.data, settings)
    if settings.label.target is None:
        settings = replace(settings, label=replace(settings.label, target=frame.columns[-1]))
    data = inputs.dataset(frame, settings)
    outcomes = run_experiments(data, experiments)
    figures = experiment_figures(outcomes, data)
    with replacing_in(flags.out) as scratch:
        for name, figure in figures.items():
            save(figure, scratch / f"{name}.png")
    written = ", ".join(f"{name}.png" for name in figures)
    printing.show(_outcomes(data, outcomes), f"Wrote {written} in {flags.out}")
