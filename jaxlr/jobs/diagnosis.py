"""All the findings about one trained model."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from jaxlr.assess.data_findings import data_findings
from jaxlr.assess.findings import Finding, distinct, merge_findings
from jaxlr.assess.fit_findings import diagnose_curve, model_findings, score_findings
from jaxlr.assess.metrics import log_loss, roc_auc
from jaxlr.assess.remedies import untaken, with_flags
from jaxlr.fitting.data import Dataset
from jaxlr.fitting.run import fit_all_rows
from jaxlr.fitting.trainer import Trainer
from jaxlr.model import Model
from jaxlr.model.summary import Summary
from jaxlr.solvers.protocol import Candidates
from jaxlr.solvers.quasi_newton import QuasiNewton
from jaxlr.solvers.rules import NO_RULES
from jaxlr.solvers.solution import Status
from jaxlr.tables.codes import find_codes
from jaxlr.tables.encoding import Encoding
from jaxlr.tables.text import listing
from jaxlr.type_aliases import DenseMatrix, PerRow

_NEARLY_SEPARATED = 0.99  # the AUC from which a search for separation is worth its time
_QUOTABLE = 0.1  # a column of less influence moves the odds by under a tenth
# Warnings of the fit that follow from leakage or separation.
_SYMPTOM = re.compile(r"The best l[12], \S+ is the smallest|The classes are separated")


class Split(NamedTuple):
    """One split's validation rows, as scored by the model that was fitted without them."""

    y: PerRow
    logits: PerRow
    weights: PerRow
    rows: PerRow  # their numbers among the training rows
    coef: dict[str, float]


def pooled(splits: list[Split]) -> Split:
    """All validation rows as one split without coefficients, each row from its first split.

    A repeat is no new evidence, and a mean of logits would score an ensemble, not the model.
    """
    rows = np.concatenate([split.rows for split in splits])
    first = np.sort(np.unique(rows, return_index=True)[1])
    return Split(
        y=np.concatenate([split.y for split in splits])[first],
        logits=np.concatenate([split.logits for split in splits])[first],
        weights=np.concatenate([split.weights for split in splits])[first],
        rows=rows[first],
        coef={},
    )


def split_coefficients(splits: list[Split], names: Sequence[str]) -> np.ndarray:
    return np.array([[split.coef.get(name, 0.0) for name in names] for split in splits])


def _dense(table: Dataset, encoding: Encoding) -> DenseMatrix:
    """A table's matrix is never sparse, nor on a device."""
    return cast(DenseMatrix, table.matrix(encoding))


def _is_separable(trainer: Trainer, X: DenseMatrix, logits: PerRow) -> bool:
    """Whether the solver, without a penalty, finds a plane that parts the classes completely."""
    train = trainer.data
    if not roc_auc(train.y, logits, train.weights) > _NEARLY_SEPARATED:
        return False
    plain = Trainer(
        replace(train, dtype=np.dtype(np.float64), offset=None), QuasiNewton(), mesh=trainer.mesh
    )
    best = fit_all_rows(plain.design(X, NO_RULES), plain.solver, Candidates.one(0))
    is_right = (X @ best.coef + best.intercept > 0) == train.y
    return bool(best.status == Status.SEPARATED and is_right[train.weights > 0].all())


def _unreliable(summary: Summary, explained: list[Finding]) -> list[Finding]:
    """Of the marked effects that are large enough to be quoted, and that no other finding names."""
    named = {name for f in explained if f.code in ("collinear", "leakage") for name in f.columns}
    rows = [row for row in summary.rows if row["unreliable"]]
    columns = distinct(row["column"] for row in rows if (row["influence"] or 0) > _QUOTABLE)
    if not (columns := tuple(name for name in columns if name not in named)):
        return []
    message = (
        f"Other columns all but determine {listing(columns)}, so the size and even the sign of "
        "such an effect are unreliable. Predictions are unharmed. To quote one, drop the columns "
        "that it follows from."
    )
    return [Finding("collinear", columns, message)]


def _has_parted_classes(findings: list[Finding]) -> bool:
    return any(finding.code in ("leakage", "separation") for finding in findings)


def is_explained(warning: str, findings: list[Finding]) -> bool:
    """Whether a finding gives the cause of this warning, which would only repeat or mislead."""
    return _has_parted_classes(findings) and bool(_SYMPTOM.match(warning))


def _separation(model: Model, explained: list[Finding]) -> list[Finding]:
    """The solver also meets separation in so few rows that the data alone raise no suspicion."""
    assert model.encoding is not None
    inference, sources = model.inference, model.encoding.sources
    if inference.cause != "separation" or _has_parted_classes(explained):
        return []
    columns = distinct(sources[j] for j in inference.columns)
    return [Finding("separation", columns, str(inference.withheld))]


def _coefficient_findings(model: Model, splits: list[Split]) -> list[Finding]:
    assert model.encoding is not None
    positives = np.mean([split.y.sum() for split in splits])
    negatives = np.mean([len(split.y) for split in splits]) - positives
    return model_findings(
        model.coef * model.scale,
        model.encoding.sources,
        split_coefs=split_coefficients(splits, model.feature_names) * model.scale,
        split_aucs=np.array([roc_auc(split.y, split.logits, split.weights) for split in splits]),
        rarer_rows=max(float(min(positives, negatives)), 1),
    )


def _descent_findings(model: Model) -> list[Finding]:
    least, history = model.training["optimum_loss"], model.history
    if least is None or history is None or model.status == Status.EARLY_STOPPED:
        return []
    return [diagnose_curve(history.loss, least, history.validation_loss)]


def diagnose(
    trainer: Trainer,
    model: Model,
    summary: Summary,
    splits: list[Split],
    held_out: Split,
    copies: str | None,
) -> list[Finding]:
    """`held_out` is the splits pooled, and `copies` any sentence on copied rows."""
    assert model.encoding is not None
    train = trainer.data
    X = _dense(train, model.encoding)
    logits = train.with_offset(X @ model.coef + model.intercept)
    is_separable = _is_separable(trainer, X, logits)
    # The data are judged as they are: ramps and products repeat their columns by design.
    straight = model.encoding.straight()
    if not model.encoding.schema.options.is_straight:
        X = _dense(train, straight)
    in_data = data_findings(
        *(X, train.y, train.weights, straight.feature_names, straight.sources),
        train.table.missing_rates,
        completely_separated=is_separable,
    )
    in_scores = score_findings(
        held_out.y,
        held_out.logits,
        held_out.weights,
        training_loss=log_loss(train.y, logits, train.weights),
        sampling=train.sampling.take(held_out.rows),
    )
    findings = merge_findings(
        in_data,
        _separation(model, in_data),
        in_scores,
        _coefficient_findings(model, splits),
        _unreliable(summary, in_data),
        [Finding("code", (code.column,), str(code)) for code in find_codes(train.table)],
        [Finding("copies", (), copies)] if copies else [],
        _descent_findings(model),
    )
    return [
        replace(finding, message=with_flags(untaken(finding.message, model)))
        for finding in findings
    ]
