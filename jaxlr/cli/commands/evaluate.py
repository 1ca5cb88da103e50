"""`jaxlr evaluate`: a saved model's metrics on labelled rows."""

from argparse import Namespace

from jaxlr.cli import printing
from jaxlr.cli.saved_model import open_scorer
from jaxlr.report.names import by_weight
from jaxlr.system.files import replacing, write_json


def run(flags: Namespace) -> None:
    with open_scorer(flags) as scorer:
        metrics = scorer.metrics(flags.target, flags.weight)
    if flags.out is not None:
        with replacing(flags.out) as scratch:
            write_json(scratch, metrics)
    heading = (
        f"{metrics['rows']:,} labelled rows, {scorer.rows - metrics['rows']:,} without a label; "
        f"positive class {scorer.model.positive!r}; threshold {metrics['threshold']}"
    )
    printing.show(heading + by_weight(metrics["weight"]), printing.metrics(metrics))
