"""The commands and their flags. Nothing here imports JAX, so `--help` is instant."""

import argparse
import re
from pathlib import Path
from typing import NoReturn

from jaxlr.cli.config import NO_THRESHOLD, add_flags, groups_of
from jaxlr.jobs.settings import TableSettings, TrainSettings
from jaxlr.tables.options import ReadOptions
from jaxlr.tables.text import printable
from jaxlr.version import __version__

_TABLE = "a CSV, text, gzip, Parquet or Excel table"
_PURPOSE = (
    "Predict a yes-or-no column of a table by logistic regression, and see what drives it. Start "
    "with `jaxlr demo`, or with `jaxlr describe` on your own file."
)
_DEVICE = "where to compute (default: any GPU, but the CPU for a small training job)"
_HINTS = {  # by what argparse says
    "unrecognized arguments:.* --threshold": NO_THRESHOLD,
    "are required: (data|config)": "Put the file before the flags: one that takes a list, such as "
    "--drop, also takes any file that follows it.",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """With a hint in place of the usage, which for `train` fills a screen."""
        hints = (hint for pattern, hint in _HINTS.items() if re.search(pattern, message))
        hint = next(hints, f"See `{self.prog} --help`.")
        self.exit(2, f"error: {printable(message)}. {hint}\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="jaxlr", description=_PURPOSE)
    parser.add_argument("--version", action="version", version=f"jaxlr {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str, summary: str, *groups: type, computes: bool = True
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add_flags(sub, *groups)
        if computes:
            sub.add_argument("--device", choices=("cpu", "gpu"), help=_DEVICE)
        return sub

    def folder(sub: argparse.ArgumentParser, default: str) -> None:
        sub.add_argument(
            "--out",
            type=Path,
            default=default,
            metavar="DIR",
            help=f"where to write (default: {default})",
        )

    def saved_model(sub: argparse.ArgumentParser) -> None:
        sub.add_argument("model", type=Path, help="a model.json, or the folder that holds it")
        sub.add_argument("--threshold", type=float, metavar="P", help="in place of the model's")

    def scoring(name: str, summary: str) -> argparse.ArgumentParser:
        sub = command(name, summary, ReadOptions, computes=False)
        saved_model(sub)
        sub.add_argument("data", type=Path, help=_TABLE)
        sub.add_argument(
            "--allow-shift",
            action="store_true",
            help="go on although a column's scale or levels differ from those of training",
        )
        return sub

    table = groups_of(TableSettings)
    folder(command("demo", "Run the whole job on a generated churn table."), "jaxlr-demo")

    sub = command(
        "describe", "Show how a table is read, and what it holds.", *table, computes=False
    )
    sub.add_argument("data", type=Path, help=_TABLE)

    sub = command("train", "Cross-validate, fit and test a model.", *groups_of(TrainSettings))
    sub.add_argument("data", type=Path, nargs="+", help=f"{_TABLE}, or several parts of one")
    sub.add_argument(
        "--config", type=Path, metavar="FILE", help="TOML settings; flags override them"
    )
    folder(sub, "jaxlr-run")
    spread = sub.add_argument_group("Several devices or processes").add_argument
    spread("--all-devices", action="store_true", help="divide the rows among all devices")
    spread("--coordinator", metavar="HOST:PORT", help="where process 0 listens for the others")
    spread("--processes", type=int, metavar="N", help="how many processes divide the parts")
    spread("--process-index", type=int, metavar="I", help="which of them this is, from 0")
    spread("--slurm", action="store_true", help="let JAX find the processes of a Slurm job")

    sub = scoring("predict", "Score each row of a table.")
    sub.add_argument(
        "--out", type=Path, metavar="FILE", help="a .csv or .parquet file (default: CSV on stdout)"
    )
    sub.add_argument(
        "--reasons", type=int, metavar="N", help="add the N columns that move each score most"
    )

    sub = scoring("evaluate", "Measure a model on labelled rows.")
    sub.add_argument("--target", metavar="COLUMN", help="the labels (default: as in training)")
    sub.add_argument("--weight", metavar="COLUMN", help="the row weights (default: as in training)")
    sub.add_argument(
        "--unweighted", action="store_const", const="", dest="weight", help="weigh all rows alike"
    )
    sub.add_argument("--out", type=Path, metavar="FILE", help="also write every metric as JSON")

    sub = command("export", "Write a model as one SQL query.", computes=False)
    saved_model(sub)
    sub.add_argument("--sql", required=True, metavar="TABLE", help="the table that it scores")
    sub.add_argument("--out", type=Path, metavar="FILE", help="where to write (default: stdout)")

    sub = command("experiment", "Run a list of gradient descent experiments.", *table)
    sub.add_argument("config", type=Path, help="a TOML file of [[experiment]] tables")
    sub.add_argument(
        "data", type=Path, nargs="?", help=f"{_TABLE} (default: generated exam scores)"
    )
    folder(sub, "jaxlr-experiments")

    sub = command("gradcheck", "Check a gradient against autodiff and differences.", *table)
    sub.add_argument("data", type=Path, nargs="?", help=f"{_TABLE} (default: built-in problems)")
    sub.add_argument("--gradient", metavar="MODULE:FUNCTION", help="your gradient (default: ours)")
    sub.add_argument("--loss", metavar="MODULE:FUNCTION", help="your loss (default: ours)")
    sub.add_argument("--plot", type=Path, metavar="FILE", help="draw the step-size study here")
    return parser
