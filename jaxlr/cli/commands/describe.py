"""`jaxlr describe`: how a table is read, and what it holds."""

from argparse import Namespace

from jaxlr import config
from jaxlr.cli import printing
from jaxlr.jobs.reading import ask_for_target, read, roles
from jaxlr.settings import TableSettings
from jaxlr.tables.describe import describe
from jaxlr.tables.schema import Schema


def run(flags: Namespace) -> None:
    settings = config.from_flags(TableSettings, flags, {})
    frame = read(flags.data, settings)
    if settings.label.target is None:
        printing.show(
            f"{len(frame):,} rows, {frame.shape[1]:,} columns",
            *map(printing.wrapped, Schema.infer(frame, settings.columns).notes()),
            ask_for_target(frame),
        )
    else:
        target, columns = roles(frame, settings)
        printing.show(str(describe(frame, target, settings.label.positive, columns)))
