"""`jaxlr export`: a saved model as SQL."""

from argparse import Namespace

from jaxlr.cli.saved_model import open_model, standard_output
from jaxlr.system.files import replacing


def run(flags: Namespace) -> None:
    query = open_model(flags).to_sql(flags.sql) + "\n"
    if flags.out is None:
        standard_output().write(query)
        return
    with replacing(flags.out) as scratch:
        scratch.write_text(query, encoding="utf-8", newline="")
