"""A first look at a table: its labels, its columns and what each says about the labels."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jaxlr.assess.ranking import rank
from jaxlr.tables.encoder_fitting import cross_fitted_effects
from jaxlr.tables.faults import WHOLE_TABLE, Faults
from jaxlr.tables.frames import as_frame, find_column
from jaxlr.tables.labels import Labels
from jaxlr.tables.levels import MISSING_LEVEL, Levels
from jaxlr.tables.options import ColumnOptions
from jaxlr.tables.schema import Column
from jaxlr.tables.schema_inference import infer_schema
from jaxlr.tables.summaries import Table
from jaxlr.tables.text import printable
from jaxlr.tables.training import TrainingRows
from jaxlr.type_aliases import PerRow

_LONGEST_LEVEL = 20  # characters, so that four levels fit on a line


def _shortened(level: str) -> str:
    return level if len(level) <= _LONGEST_LEVEL else f"{level[: _LONGEST_LEVEL - 3]}..."


@dataclass(frozen=True)
class ColumnSummary:
    name: str
    kind: str
    left_out: str
    missing_rate: float
    mean: float | None = None
    deviation: float | None = None
    levels: dict[str, int] | None = None  # Rows by level, commonest first.
    auc: float | None = None  # Of this column alone; 0.5 is no signal.

    @property
    def detail(self) -> str:
        if self.levels is not None:
            commonest = ", ".join(map(_shortened, list(self.levels)[:4]))
            return f"{len(self.levels):,} levels: {commonest}{', ...' * (len(self.levels) > 4)}"
        if self.mean is not None:
            return f"mean {self.mean:.4g}, deviation {self.deviation:.4g}"
        return f"left out: {self.left_out}" if self.left_out else ""


@dataclass(frozen=True)
class Description:
    rows: int
    target: str | None
    labels: Labels | None  # None without a target, or if it does not hold two classes.
    positives: int
    unlabelled: int
    duplicate_rows: int  # Repeats of an earlier row, id columns aside.
    columns: list[ColumnSummary]
    notes: list[str]  # How the file was read.
    refusals: list[str]  # What would stop training.

    def __str__(self) -> str:
        labelled = self.rows - self.unlabelled
        width = min(40, max(len("column"), *(len(column.name) for column in self.columns), 0))
        lines = [
            f"{self.rows:,} rows, {len(self.columns) + (self.target is not None):,} columns, "
            f"{self.duplicate_rows:,} duplicate rows"
        ]
        if self.labels:
            lines.append(
                f"{self.target}: {self.positives:,} {self.labels.positive!r} (positive, "
                f"{self.positives / labelled:.1%}), {labelled - self.positives:,} "
                f"{self.labels.negative!r}, {self.unlabelled:,} without a label"
            )
        auc = "    AUC" if self.labels else ""
        lines += [*self.notes, "", f"{'column':{width}}  {'kind':9}  missing{auc}  values"]
        for column in self.columns:
            shown = "" if column.auc is None else f"{column.auc:.3f}"
            lines.append(
                f"{column.name:{width}}  {column.kind:9}  {column.missing_rate:7.1%}"
                f"{shown:>{len(auc)}}  {column.detail}"
            )
        if self.refusals:
            lines += ["", "train would refuse this table:", *(f"  {r}" for r in self.refusals)]
        return "\n".join(map(printable, lines))


def describe(
    table: object,
    target: str | int | None = None,
    positive: object = None,
    options: ColumnOptions | None = None,
    faults: Faults | None = None,
) -> Description:
    """Summarise a table before training on it.

    Args:
        table: A pandas, Polars or Arrow table.
        target: The label column, by name or by position from 1. With it, each column gets an AUC.
        positive: The positive class, if the labels do not make it plain.
        options: The column options that training would be given.
        faults: Errors that were noted while the file was read, to be listed with the others.

    Returns:
        A description that prints as a table. Its `columns` give each column's kind, missing rate
        and AUC, and its `refusals` list what would stop training.

    >>> import jaxlr
    >>> from jaxlr.tables.synthetic import churn_table
    >>> jaxlr.describe(churn_table(200), "churn").columns[0].kind
    'id'
    """
    frame, faults = as_frame(table), faults or Faults({})
    features, labels = frame, None
    y = labelled = np.zeros(len(frame), bool)
    if target is not None:
        features = frame.drop(columns=(target := find_column(frame, target)))
        with faults.noting(target):
            labels, y, labelled = Labels.infer_and_encode(frame[target], positive)
    columns, parsed = Table(features), {}
    schema = infer_schema(columns, options, faults)
    with faults.noting(WHOLE_TABLE):
        parsed = schema.parse(columns).columns if schema.used or not faults.found else {}
    summaries = [
        _summarise(column, columns.series[column.name], parsed.get(column.name), y, labelled)
        for column in schema.columns
    ]
    return Description(
        len(frame),
        target,
        labels,
        int(y.sum()),
        int((~labelled).sum()),
        _count_duplicates(frame.drop(columns=schema.id_columns)),
        summaries,
        schema.origin.notes(),
        list((faults.found or {}).values()),
    )


def _count_duplicates(frame: pd.DataFrame) -> int:
    # Numbers are quick to hash, and leave few rows whose text must be compared.
    if not (numbers := frame.select_dtypes("number", exclude="timedelta")).empty:
        hashes = pd.util.hash_pandas_object(numbers + 0, index=False)  # -0.0 + 0 is 0.0
        frame = frame[hashes.duplicated(keep=False).to_numpy()]
    nested = {name: str for name, dtype in frame.dtypes.items() if dtype == np.object_}
    return int(frame.astype(nested).duplicated().sum())


def _summarise(
    column: Column,
    cells: pd.Series,
    values: PerRow | Levels | None,
    y: PerRow,
    labelled: PerRow,
) -> ColumnSummary:
    summary = ColumnSummary(column.name, column.kind, column.left_out, float(cells.isna().mean()))
    if isinstance(values, Levels):
        counts = np.bincount(values.codes, minlength=len(values.keys))
        codes = [code for code in np.argsort(-counts) if values.keys[code] != MISSING_LEVEL]
        return replace(
            summary,
            missing_rate=float(1 - counts[codes].sum() / len(y)),
            levels={values.names[code]: int(counts[code]) for code in codes},
            auc=_auc_of_levels(values[labelled], y[labelled]) if labelled.any() else None,
        )
    if values is None or not (filled := ~np.isnan(values)).any():
        return summary
    auc = _auc(values[filled & labelled], y[filled & labelled])
    return replace(
        summary,
        missing_rate=float(1 - filled.mean()),
        mean=float(values[filled].mean()),
        deviation=float(values[filled].std()),
        auc=max(auc, 1 - auc) if labelled.any() else None,
    )


def _auc_of_levels(column: Levels, y: PerRow) -> float:
    """Cross-fitted, so that many levels earn no signal by memorising their rows."""
    effects = cross_fitted_effects(column.codes, len(column.keys), TrainingRows.of(y), seed=0)
    return max(0.5, _auc(effects, y))


def _auc(scores: PerRow, y: PerRow) -> float:
    return 0.5 if y.all() or not y.any() else rank(y, scores).roc_auc()
