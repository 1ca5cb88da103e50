"""`jaxlr export`: a saved model as SQL."""

from argparse import Namespace
from dataclasses import replace

from jaxlr.cli.saved_model import standard_output
from jaxlr.model import file as model_file
from jaxlr.model import load
from jaxlr.system.files import check_destination, replacing


def run(flags: Namespace) -> None:
    model = load(flags.model)
    if flags.threshold is not None:
        model = replace(model, threshold=flags.threshold)
    query = model.to_sql(flags.sql) + "\n"
    if flags.out is None:
        standard_output().write(query)
        return
    check_destination(flags.out, model_file.located(flags.model))
    with replacing(flags.out) as scratch:
        scratch.write_text(query, encoding="utf-8", newline="")
