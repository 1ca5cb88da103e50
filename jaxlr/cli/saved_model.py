"""What the commands on a saved model share: opening it on a file, and their output."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import IO, Any

from jaxlr.cli import printing
from jaxlr.errors import JaxlrWarning
from jaxlr.jobs.scoring import FileScorer
from jaxlr.model import file as model_file
from jaxlr.model import load
from jaxlr.system.files import check_destination
from jaxlr.tables.options import ReadOptions


def standard_output() -> IO[str]:
    stream: Any = sys.stdout
    if stream.isatty():
        stream = printing.SafeForTerminal()
    else:  # the same bytes as under --out, whatever the locale
        stream.reconfigure(encoding="utf-8", newline="")
    return stream


@contextmanager
def open_scorer(flags: Namespace) -> Iterator[FileScorer]:
    """Once the block has read the file, this warns of its odd cells and of drift."""
    model = load(flags.model)
    if flags.out is not None:
        check_destination(flags.out, flags.data, model_file.located(flags.model))
    if flags.threshold is not None:
        model = replace(model, threshold=flags.threshold)
    given = {f.name: getattr(flags, f.name) for f in fields(ReadOptions) if hasattr(flags, f.name)}
    scorer = FileScorer(model, flags.data, ReadOptions(**given), flags.allow_shift)
    yield scorer
    drift = scorer.drift.lines() if scorer.drift else []
    for line in scorer.origin.notes() + scorer.notes.lines() + drift:
        warnings.warn(line, JaxlrWarning, stacklevel=1)
