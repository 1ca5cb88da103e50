"""Time `predict` on a million rows: straight lines, and curves and pairs with three reasons."""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import jaxlr
from jaxlr.tables.synthetic import churn_table
from jaxlr.tables.text import aligned

_PAIRS = ["contract:tenure_months", "age:monthly_charge", "support_calls:satisfaction"]
_TRAINING_ROWS, _REPEATS = 20_000, 3


def _seconds(*words: object) -> float:
    """The least of a few runs, each in a new process."""
    times = []
    for _ in range(_REPEATS):
        started = time.perf_counter()
        command = [sys.executable, "-m", "jaxlr", "predict", *map(str, words)]
        subprocess.run(command, check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    return float(np.min(times))


def _save_models(table: pd.DataFrame, folder: Path) -> None:
    X, y = table.drop(columns="churn"), table["churn"]
    shaped = jaxlr.ColumnOptions(curves=True, interactions=_PAIRS)
    jaxlr.fit(X, y).save(folder / "lines.json")
    jaxlr.fit(X, y, columns=shaped).save(folder / "curves.json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    warnings.simplefilter("ignore", jaxlr.JaxlrWarning)  # that the id is left out
    table = churn_table(parser.parse_args().rows)
    lines: list[list[object]] = [["seconds", "lines", "curves", "with reasons", "ratio"]]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _save_models(table[:_TRAINING_ROWS], folder)
        table.to_csv(folder / "rows.csv", index=False)
        table.to_parquet(folder / "rows.parquet")
        for kind in ("csv", "parquet"):
            files = folder / f"rows.{kind}", "--out", folder / f"scores.{kind}"
            plain = _seconds(folder / "lines.json", *files)
            curves = _seconds(folder / "curves.json", *files)
            reasons = _seconds(folder / "curves.json", *files, "--reasons", 3)
            lines.append([kind, *(round(x, 2) for x in (plain, curves, reasons, reasons / plain))])
    print(aligned(lines))


if __name__ == "__main__":
    main()
