"""`jaxlr predict`: a probability and a label for each row of a file."""

import sys
from argparse import Namespace
from typing import IO, Any

from jaxlr.cli import printing
from jaxlr.cli.scorer import open_scorer
from jaxlr.errors import InputError
from jaxlr.files import replacing
from jaxlr.tables.write import write_csv

_NOT_CSV = (".xlsx", ".xls", ".xlsm", ".xlsb", ".ods", ".parquet", ".json", ".tsv", ".gz", ".zip")


def _standard_output() -> IO[str]:
    stream: Any = sys.stdout
    if stream.isatty():
        stream = printing.SafeForTerminal()
    else:  # the same bytes as under --out, whatever the locale
        stream.reconfigure(encoding="utf-8", newline="")
    return stream


def run(flags: Namespace) -> None:
    out = flags.out
    with open_scorer(flags) as scorer:
        if out is None:
            write_csv(scorer.predictions(), _standard_output())
            return
        if out.suffix.lower() in _NOT_CSV:
            raise InputError(
                f"Scores are written as CSV, which Excel opens, so {out.name} would not be what "
                f"its name says. Give --out {out.with_suffix('.csv')}."
            )
        with replacing(out) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            write_csv(scorer.predictions(), file)
    printing.show(
        f"Wrote {out}: {scorer.flagged:,} of {scorer.rows:,} rows are predicted "
        f"{scorer.model.positive!r} at threshold {scorer.model.threshold:.3g}"
    )
