"""Time each step from a file to a design matrix and back, on a small and on a large table."""

import argparse
import gzip
import io
import tempfile
import timeit
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import jaxlr
from jaxlr.assess.describe import describe
from jaxlr.tables.dates import sortable_times
from jaxlr.tables.encoding import Encoding
from jaxlr.tables.labels import Labels
from jaxlr.tables.read import read_chunks, read_table
from jaxlr.tables.schema_inference import infer_schema
from jaxlr.tables.splits import plan_validation, stratified_folds
from jaxlr.tables.synthetic import churn_table
from jaxlr.tables.text import aligned
from jaxlr.tables.write import write_csv

Steps = dict[str, Callable[[], object]]


def mixed_table(rows: int) -> pd.DataFrame:
    """The demo's table, with a date, a category of 2,000 levels and free text."""
    rng = np.random.default_rng(0)
    days = pd.date_range("2018-01-01", periods=2500).strftime("%d/%m/%Y")
    return churn_table(rows).assign(
        joined=days[rng.integers(len(days), size=rows)],
        town=[f"Town {town}" for town in rng.integers(2000, size=rows)],
        note=[f"called about bill {bill}, no answer" for bill in rng.integers(10**7, size=rows)],
    )


def reading_steps(path: Path, folder: Path) -> Steps:
    european, zipped = folder / "european.csv", folder / "table.csv.gz"
    read_table(path).to_csv(european, sep=";", decimal=",", index=False)
    zipped.write_bytes(gzip.compress(path.read_bytes(), 1))
    return {
        "pandas.read_csv": lambda: pd.read_csv(path),
        "read_table": lambda: read_table(path),
        "read_table, decimal commas": lambda: read_table(european),
        "read_table, gzip": lambda: read_table(zipped),
    }


def table_steps(path: Path, target: str) -> Steps:
    table = read_table(path)
    features = table.drop(columns=target)
    y = Labels.infer_and_encode(table[target])[1]
    flags = y.astype(np.int64)
    schema = infer_schema(features)
    parsed = schema.parse(features)
    encoding = Encoding.fit(parsed, y)
    matrix = encoding.training_matrix(parsed, y)
    in_fold = (stratified_folds(y, 5, 0) > 0).astype(float)
    first = table.iloc[:, 0]
    scores = np.random.default_rng(0).random(len(y))
    scored = pd.DataFrame({"id": first, "probability": scores, "prediction": table[target]})
    steps: Steps = {
        "describe": lambda: describe(table, target),
        "labels, text": lambda: Labels.infer_and_encode(table[target]),
        "labels, 0/1 array": lambda: Labels.infer_and_encode(flags),
        "infer kinds": lambda: infer_schema(features),
        "parse columns": lambda: schema.parse(features),
        "stratified_folds": lambda: stratified_folds(y, 5, 0),
        "kfold design": lambda: plan_validation(y, "kfold"),
        "grouped design, by id": lambda: plan_validation(y, "grouped", groups=first),
        "a fold's encoding": lambda: Encoding.fit(parsed, y, in_fold),
        "a fold's matrix": lambda: encoding.training_matrix(parsed, y, in_fold),
        "read and encode new rows": lambda: [
            encoding.transform(chunk)[1] for chunk in read_chunks(path, encoding)
        ],
        "fit, from the table": lambda: jaxlr.fit(features, y),
        "fit, from its matrix": lambda: jaxlr.fit(matrix, y),
        "write predictions": lambda: write_csv([scored], io.StringIO()),
    }
    if "joined" in table:
        steps["time design"] = lambda: plan_validation(
            y, "time", times=sortable_times(table["joined"])
        )
    return steps


def milliseconds(path: Path, target: str, folder: Path, repeats: int) -> dict[str, float]:
    steps = reading_steps(path, folder) | table_steps(path, target)
    return {
        name: float(f"{1000 * min(timeit.repeat(step, number=1, repeat=repeats)):.3g}")
        for name, step in steps.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only check that each step runs")
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the generated table")
    parser.add_argument("--table", nargs=2, metavar=("FILE", "TARGET"), help="a small table too")
    args = parser.parse_args()
    warnings.simplefilter("ignore", jaxlr.JaxlrWarning)
    rows = 5000 if args.quick else args.rows
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        mixed_table(rows).to_csv(path := folder / "table.csv", index=False)
        results = {f"{rows:,} rows": milliseconds(path, "churn", folder, 1 if args.quick else 7)}
        if args.table:
            path, target = Path(args.table[0]), args.table[1]
            results[path.name] = milliseconds(path, target, folder, 1 if args.quick else 20)
    steps = next(iter(results.values()))
    lines = [[step, *(times.get(step) for times in results.values())] for step in steps]
    print(aligned([["milliseconds", *results], *lines]))


if __name__ == "__main__":
    main()
