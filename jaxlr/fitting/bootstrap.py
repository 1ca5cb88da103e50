"""Intervals from refits on resampled rows, run as the lanes of one batch."""

from typing import Any

import numpy as np

from jaxlr.errors import InputError
from jaxlr.fitting.data import Dataset
from jaxlr.fitting.design import RowSets
from jaxlr.fitting.folds import check_size
from jaxlr.fitting.run import run
from jaxlr.fitting.trainer import Trainer
from jaxlr.solvers.protocol import Candidates
from jaxlr.solvers.solution import is_failure


def resamples(count: int, data: Dataset, seed: int) -> np.ndarray:
    """Bootstrap counts, drawn within each class so that none loses a class."""
    check_size(count, len(data))
    rng, uses = np.random.default_rng(seed), np.zeros((count, len(data)), np.uint8)
    classes = [np.flatnonzero((data.y == label) & (data.weights > 0)) for label in (False, True)]
    for resample in uses:
        for rows in classes:
            resample[rows] = np.bincount(
                rng.integers(len(rows), size=len(rows)), minlength=len(rows)
            )
    return uses


def bootstrap_intervals(
    trainer: Trainer, X: Any, candidate: Candidates, count: int
) -> dict[str, Any]:
    """Percentile intervals of the coefficients, then the intercept."""
    uses = resamples(count, trainer.data, trainer.seed)
    fits = run(trainer.design(X, RowSets(uses)), trainer.solver, candidate)
    failed = is_failure(fits.status, trainer.solver.descends).mean()
    if failed > 0.01:
        raise InputError(
            f"{failed:.0%} of the bootstrap refits have no optimum or failed, so the intervals "
            "would mislead. Use a penalty."
        )
    intercept = fits.intercept[:, 0] + trainer.base_rate_shift(uses)
    lower, upper = np.percentile(np.column_stack([fits.coef[:, 0], intercept]), [2.5, 97.5], axis=0)
    return {"resamples": count, "lower": lower.tolist(), "upper": upper.tolist()}
