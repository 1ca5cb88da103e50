"""What `predict` and `evaluate` share: a saved model, opened on a file."""

import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace

from jaxlr import model_file
from jaxlr.errors import JaxlrWarning
from jaxlr.files import check_destination
from jaxlr.jobs.scoring import FileScorer
from jaxlr.model import load
from jaxlr.tables.options import ReadOptions


@contextmanager
def open_scorer(flags: Namespace) -> Iterator[FileScorer]:
    """Once the block has read the file, this warns of its odd cells."""
    model = load(flags.model)
    if flags.out is not None:
        check_destination(flags.out, flags.data, model_file.located(flags.model))
    if flags.threshold is not None:
        model = replace(model, threshold=flags.threshold)
    given = {f.name: getattr(flags, f.name) for f in fields(ReadOptions) if hasattr(flags, f.name)}
    scorer = FileScorer(model, flags.data, ReadOptions(**given), flags.allow_shift)
    yield scorer
    for line in scorer.origin.notes() + scorer.notes.lines():
        warnings.warn(line, JaxlrWarning, stacklevel=1)
