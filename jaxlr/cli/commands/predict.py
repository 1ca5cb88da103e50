"""`jaxlr predict`: a probability and a label for each row of a file."""

import shutil
from argparse import Namespace
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import IO

import pandas as pd

from jaxlr.assess.findings import distinct
from jaxlr.cli import printing
from jaxlr.cli.saved_model import open_scorer, standard_output
from jaxlr.errors import InputError, check_count, warn
from jaxlr.model import Model
from jaxlr.report.drivers import is_reversed
from jaxlr.system.files import replacing
from jaxlr.tables.text import listing
from jaxlr.tables.write import write_csv, write_parquet

_NOT_WRITTEN = (".xlsx", ".xls", ".xlsm", ".xlsb", ".ods", ".json", ".tsv", ".gz", ".zip")
_HELD_BYTES = 2**25  # about a million rows of scores; more wait in a temporary file


def _write_csv(frames: Iterator[pd.DataFrame], stream: IO[str]) -> None:
    for name, count in write_csv(frames, stream).items():
        warn(
            f"Column {name!r}: {count:,} cell{'s' * (count > 1)} altered, so that no spreadsheet "
            "runs a formula. --out scores.parquet alters none"
        )


def _warn_of_doubtful_reasons(model: Model) -> None:
    rows = (row for row in model.summary().rows if row["unreliable"] or is_reversed(row))
    if columns := distinct(row["column"] for row in rows):
        warn(
            f"A reason that names {listing(columns, 20)} may point the wrong way: training left "
            "the sign of such an effect in doubt. The probabilities are unharmed."
        )


def run(flags: Namespace) -> None:
    out = flags.out
    check_count("reasons", flags.reasons)
    with open_scorer(flags) as scorer:
        if flags.reasons:
            _warn_of_doubtful_reasons(scorer.model)
        frames = scorer.predictions(flags.reasons)
        if out is None:
            # Scores are held back until the whole file has passed its checks.
            with SpooledTemporaryFile(_HELD_BYTES, "w+", encoding="utf-8", newline="") as held:
                _write_csv(frames, held)
                held.seek(0)
                shutil.copyfileobj(held, standard_output())
            return
        if out.suffix.lower() in _NOT_WRITTEN:
            raise InputError(
                f"Scores are written as CSV, which Excel opens, or as Parquet, so {out.name} would "
                f"not be what its name says. Give --out {out.with_suffix('.csv')}."
            )
        with replacing(out) as scratch:
            if out.suffix.lower() in (".parquet", ".pq"):
                write_parquet(frames, scratch)
            else:
                with scratch.open("w", encoding="utf-8", newline="") as file:
                    _write_csv(frames, file)
    printing.show(
        f"Wrote {out}: {scorer.flagged:,} of {scorer.rows:,} rows are predicted "
        f"{scorer.model.positive!r} at threshold {scorer.model.threshold}"
    )
