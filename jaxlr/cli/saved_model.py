"""What the commands on a saved model share: opening it on a file, and their output."""

import io
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import IO

from jaxlr.cli import printing
from jaxlr.errors import warn
from jaxlr.jobs.scoring import FileScorer
from jaxlr.model import Model, load
from jaxlr.model import file as model_file
from jaxlr.system.files import check_destination
from jaxlr.tables.options import ReadOptions


def standard_output() -> IO[str] | printing.SafeForTerminal:
    if sys.stdout.isatty():
        return printing.SafeForTerminal()
    if isinstance(sys.stdout, io.TextIOWrapper):  # the bytes of --out, whatever the locale
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    return sys.stdout


def open_model(flags: Namespace, *inputs: Path) -> Model:
    """With any --threshold. It refuses an --out that would overwrite the model or `inputs`."""
    model = load(flags.model)
    if flags.out is not None:
        check_destination(flags.out, *inputs, model_file.located(flags.model))
    return model if flags.threshold is None else replace(model, threshold=flags.threshold)


@contextmanager
def open_scorer(flags: Namespace) -> Iterator[FileScorer]:
    """Once the block has read the file, this warns of its odd cells and of drift."""
    model = open_model(flags, flags.data)
    given = {f.name: getattr(flags, f.name) for f in fields(ReadOptions) if hasattr(flags, f.name)}
    scorer = FileScorer(model, flags.data, ReadOptions(**given), flags.allow_shift)
    yield scorer
    drift = scorer.drift.lines() if scorer.drift else []
    for line in scorer.origin.notes() + scorer.notes.lines() + drift:
        warn(line)
