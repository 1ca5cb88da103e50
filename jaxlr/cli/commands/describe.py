"""`jaxlr describe`: how a table is read, and what it holds."""

from argparse import Namespace

from jaxlr.assess.describe import describe
from jaxlr.cli import config, printing
from jaxlr.jobs.reading import ask_for_target, read, roles
from jaxlr.jobs.settings import TableSettings
from jaxlr.tables.faults import Faults
from jaxlr.tables.options import ColumnOptions


def run(flags: Namespace) -> None:
    settings, faults = config.from_flags(TableSettings, flags, {}), Faults({})
    frame = read(flags.data, settings, faults=faults)
    target, columns = None, ColumnOptions()
    if "" not in faults:  # Otherwise the header lacks the names that were given.
        columns = settings.columns
        if settings.label.target is not None:
            target, columns = roles(frame, settings)
    printing.show(str(describe(frame, target, settings.label.positive, columns, faults)))
    if settings.label.target is None:
        printing.show("", ask_for_target(frame))
