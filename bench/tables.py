"""Time `read_table` beside `pandas.read_csv`, and the steps from a table to a matrix."""

import argparse
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from jaxlr.tables.encoding import Encoding
from jaxlr.tables.labels import Labels
from jaxlr.tables.read import read_table
from jaxlr.tables.schema import Schema
from jaxlr.tables.splits import stratified_folds
from jaxlr.tables.synthetic import churn_table


def seconds(job: Callable[[], object]) -> float:
    return min(timeit.repeat(job, number=1, repeat=3))


def time_reading(name: str, table: pd.DataFrame) -> None:
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder, "table.csv"), index=False)
        ours, theirs = seconds(partial(read_table, path)), seconds(partial(pd.read_csv, path))
    print(f"{name:20} read_table {ours:.2f} s, pandas {theirs:.2f} s, ratio {ours / theirs:.2f}")


def time_encoding(table: pd.DataFrame) -> None:
    _, y, _ = Labels.infer_and_encode(table.pop("churn"))
    schema = Schema.infer(table)
    parsed = schema.parse(table)
    encoding = Encoding.fit(parsed, y)
    steps: dict[str, Callable[[], object]] = {
        "labels": partial(Labels.infer_and_encode, y.astype(np.float32)),
        "stratified_folds": partial(stratified_folds, y, 5, 0),
        "Schema.infer": partial(Schema.infer, table),
        "Schema.parse": partial(schema.parse, table),
        "Encoding.fit": partial(Encoding.fit, parsed, y),
        "training_matrix": partial(encoding.training_matrix, parsed, y),
    }
    for name, step in steps.items():
        print(f"{name:20} {1000 * seconds(step):.2f} ms for {len(table):,} rows")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows, rng = parser.parse_args().rows, np.random.default_rng(0)
    time_reading("churn table", churn_table(rows))
    time_reading(
        "8 decimal columns", pd.DataFrame(rng.normal(size=(rows, 8)).round(4)).add_prefix("x")
    )
    time_reading(
        "8 integer columns", pd.DataFrame(rng.integers(100, size=(rows, 8))).add_prefix("x")
    )
    time_encoding(churn_table())
