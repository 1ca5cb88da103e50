"""What a model records of how, when and on what it was fitted."""

import hashlib
import math
import time
from datetime import UTC, datetime
from typing import Any

import numpy as np

from jaxlr.fitting.data import Dataset
from jaxlr.fitting.trainer import Trainer
from jaxlr.kernels.matrices import Matrix, Sparse, rows_at
from jaxlr.solvers.firth import Firth
from jaxlr.solvers.protocol import Candidates, Solver
from jaxlr.solvers.rules import ColumnRules
from jaxlr.type_aliases import Array, Json

_FINGERPRINT_CELLS = 2**13  # enough to tell tables apart, and hashed in microseconds


def _fingerprint(X: Matrix, y: np.ndarray, moments: tuple[np.ndarray, ...]) -> str:
    """Of the labels, the columns' moments and spread-out rows: hashing all of X outlasts a fit."""
    if isinstance(X, Sparse):
        sample = X.csr.data[:: max(X.csr.nnz // _FINGERPRINT_CELLS, 1)]
        moments = tuple(np.add.reduceat(m, np.arange(0, len(m), 64)) for m in moments)
    else:
        sample = rows_at(X, np.arange(0, len(X), -(-len(X) * X.shape[1] // _FINGERPRINT_CELLS)))
    parts = np.packbits(y), sample, *moments
    return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()


def _describe(solver: Solver) -> dict[str, Json]:
    def plain(value: Any) -> Json:
        if isinstance(value, dict):
            return {name: plain(each) for name, each in value.items()}
        if callable(value):
            return getattr(value, "__name__", type(value).__name__)
        if "key" in str(getattr(value, "dtype", "")):  # a JAX key has no plain form
            return str(value.dtype)
        return value.tolist() if hasattr(value, "tolist") else value

    values = {name: plain(value) for name, value in vars(solver).items() if name[0] != "_"}
    return {"name": type(solver).__name__, **values}


def _listed(values: Array | None) -> Json:
    """One number if all are alike. JSON has no infinity, so an open end is None."""
    if values is None:
        return None
    is_uniform = (values == values[0]).all()
    listed = [v if math.isfinite(v) else None for v in values[: 1 if is_uniform else None].tolist()]
    return listed[0] if is_uniform else listed


def settings(trainer: Trainer, candidate: Candidates, rules: ColumnRules) -> dict[str, Json]:
    return {
        "l2": candidate.l2.item(),
        "l1": 0.0 if candidate.l1 is None else candidate.l1.item(),
        "firth": trainer.solver == Firth(),
        "standardize": bool(trainer.standardize),
        "fit_intercept": bool(trainer.fit_intercept),
        "class_weight": trainer.class_weight,
        "undersample": None if trainer.undersample is None else float(trainer.undersample),
        "counts": trainer.data.sampling.counts,
        "has_offset": trainer.data.offset is not None,
        "penalty_factor": _listed(rules.factor),
        "bounds": None if rules.lower is None else [_listed(rules.lower), _listed(rules.upper)],
        "seed": int(trainer.seed),
        "dtype": trainer.data.dtype.name,
        "solver": _describe(trainer.solver),
    }


def run(
    data: Dataset, X: Matrix, moments: tuple[np.ndarray, ...], started: float
) -> dict[str, Json]:
    return {
        "rows": len(data),
        "rows_without_label": len(data.labelled) - int(np.count_nonzero(data.labelled)),
        "fingerprint": _fingerprint(X, data.y, moments),
        "finished_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "seconds": time.perf_counter() - started,
    }
