"""All the findings about one trained model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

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
from jaxlr.solvers.protocol import Candidates
from jaxlr.solvers.quasi_newton import QuasiNewton
from jaxlr.solvers.rules import NO_RULES
from jaxlr.solvers.solution import Status
from jaxlr.tables.codes import find_codes
from jaxlr.tables.text import listing

_NEARLY_SEPARATED = 0.99  # the AUC from which a search for separation is worth its time
_QUOTABLE = 0.1  # a column of less influence moves the odds by under a tenth


class Split(NamedTuple):
    """One split's validation rows, as scored by the model that was fitted without them."""

    y: np.ndarray
    logits: np.ndarray
    weights: np.ndarray
    coef: dict[str, float]
    rows: np.ndarray


def pooled(splits: list[Split]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The labels, logits, weights and numbers of the validation rows, each from its first split.

    A repeat is no new evidence, and a mean of logits would score an ensemble, not the model.
    """
    rows = np.concatenate([split.rows for split in splits])
    first = np.sort(np.unique(rows, return_index=True)[1])
    y, logits, weights = map(np.concatenate, zip(*(split[:3] for split in splits), strict=True))
    return y[first], logits[first], weights[first], rows[first]


def split_coefficients(splits: list[Split], names: Sequence[str]) -> np.ndarray:
    return np.array([[split.coef.get(name, 0.0) for name in names] for split in splits])


def _is_separable(train: Dataset, X: np.ndarray, logits: np.ndarray, mesh: Any) -> bool:
    """Whether the solver, without a penalty, finds a plane that parts the classes completely."""
    if not roc_auc(train.y, logits, train.weights) > _NEARLY_SEPARATED:
        return False
    trainer = Trainer(
        replace(train, dtype=np.dtype(np.float64), offset=None), QuasiNewton(), mesh=mesh
    )
    best = fit_all_rows(trainer.design(X, NO_RULES), trainer.solver, Candidates.one(0))
    is_right = (X @ best.coef + best.intercept > 0) == train.y
    return bool(best.status == Status.SEPARATED and is_right[train.weights > 0].all())


def _unreliable(model: Model, explained: list[Finding]) -> list[Finding]:
    """Of the marked effects that are large enough to be quoted, and that no other finding names."""
    named = {name for f in explained if f.code in ("collinear", "leakage") for name in f.columns}
    rows = [row for row in model.summary().rows if row["unreliable"]]
    columns = distinct(row["column"] for row in rows if row["influence"] > _QUOTABLE)
    if not (columns := tuple(name for name in columns if name not in named)):
        return []
    message = (
        f"Other columns all but determine {listing(columns)}, so the size and even the sign of "
        "such an effect are unreliable. Predictions are unharmed. To quote one, drop the columns "
        "that it follows from."
    )
    return [Finding("collinear", columns, message)]


def diagnose(
    model: Model, train: Dataset, splits: list[Split], copies: str | None, mesh: Any
) -> list[Finding]:
    assert model.encoding is not None
    X, names, sources = train.matrix(model.encoding), model.feature_names, model.encoding.sources
    logits = train.with_offset(X @ model.coef + model.intercept)
    is_separable = _is_separable(train, X, logits, mesh)
    # The data are judged as they are: ramps and products repeat their columns by design.
    straight = model.encoding.straight()
    if not model.encoding.schema.options.is_straight:
        X = train.matrix(straight)
    y, held_logits, weights, judged = pooled(splits)
    aucs = np.array([roc_auc(*split[:3]) for split in splits])
    positives = np.mean([split.y.sum() for split in splits])
    negatives = np.mean([len(split.y) for split in splits]) - positives
    groups = [
        data_findings(
            *(X, train.y, train.weights, straight.feature_names, straight.sources),
            train.features.missing_rates,
            completely_separated=is_separable,
        ),
        score_findings(
            y,
            held_logits,
            weights,
            log_loss(train.y, logits, train.weights),
            train.sampling.take(judged),
        ),
        model_findings(
            model.coef * model.scale,
            sources,
            split_coefs=split_coefficients(splits, names) * model.scale,
            split_aucs=aucs,
            rarer_rows=max(float(min(positives, negatives)), 1),
        ),
    ]
    groups.append(_unreliable(model, groups[0]))
    groups.append([Finding("code", (c.column,), str(c)) for c in find_codes(train.features)])
    groups.append([Finding("copies", (), copies)] if copies else [])
    least = model.training["optimum_loss"]
    if least is not None and model.history is not None and model.status != Status.EARLY_STOPPED:
        loss, watched = model.history.loss, model.history.validation_loss
        groups.append([diagnose_curve(loss, least, watched)])
    return [
        replace(finding, message=with_flags(untaken(finding.message, model)))
        for finding in merge_findings(*groups)
    ]
