"""`jaxlr demo`: a sweep of rates, a gradient check and training, on a generated table."""

import textwrap
from argparse import Namespace

import numpy as np

from jaxlr.cli import printing
from jaxlr.cli.commands.gradcheck import verdicts
from jaxlr.cli.commands.train import train
from jaxlr.errors import InputError
from jaxlr.gradcheck.logistic import check_gradient
from jaxlr.jobs import inputs
from jaxlr.jobs.checks import EPOCHS, PENALTIES, RATES, gradient_problem, rate_gaps
from jaxlr.jobs.settings import LabelOptions, TrainSettings
from jaxlr.system.files import replacing
from jaxlr.tables.synthetic import churn_table
from jaxlr.tables.text import aligned


def _gap_table(gaps: np.ndarray) -> str:
    lines = [["rate", *(f"l2 = {l2:g}" for l2 in PENALTIES)]]
    lines += [
        [f"{rate:g}", *(f"{gap:.1e}" for gap in row)] for rate, row in zip(RATES, gaps, strict=True)
    ]
    heading = (
        f"Gradient descent, {gaps.size} runs at once: loss above the optimum after {EPOCHS} epochs"
    )
    return f"{heading}\n{textwrap.indent(aligned(lines), '  ')}"


def run(flags: Namespace) -> None:
    table, settings = churn_table(), TrainSettings(LabelOptions(target="churn"))
    path, text = flags.out / "churn.csv", table.to_csv(index=False).encode()
    if path.exists() and path.read_bytes() != text:
        raise InputError(f"The demo would overwrite {path}. Move it, or give another --out.")
    with replacing(path) as scratch:
        scratch.write_bytes(text)
    printing.show(f"Generated {path}\n")
    data = inputs.dataset(table, settings)
    printing.show(_gap_table(rate_gaps(data)))
    printing.show("", verdicts({"churn": check_gradient(**gradient_problem(data))}), "")
    train([path], settings, flags.out)
