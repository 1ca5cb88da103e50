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


def _draw(count: int, units: int, rng: np.random.Generator) -> np.ndarray:
    """`count` times, how often each of `units` comes up in as many draws with replacement.

    Poisson counts that fall short, topped up with plain draws, have exactly that distribution,
    and a table of quantiles gives them five times faster.
    """
    mean = max(1 - 6 / np.sqrt(units), 0)  # six deviations short
    chances = np.exp(-mean) * np.cumprod([1, *(mean / np.arange(1, 12))])
    quantiles = chances.cumsum().searchsorted((np.arange(2**16) + 0.5) / 2**16).astype(np.uint8)
    uses = np.empty((count, units), np.uint8)
    for resample in uses:
        quantiles.take(
            rng.bit_generator.random_raw(units // 4 + 1).view(np.uint16)[:units],
            out=resample,
            mode="wrap",
        )
        np.add.at(
            resample,
            rng.integers(units, size=max(units - int(resample.sum(dtype=np.uint32)), 0)),
            np.uint8(1),
        )
    return uses


def resamples(count: int, data: Dataset, seed: int) -> np.ndarray:
    """How often each of `count` resamples takes each row. Every one has both classes."""
    check_size(count, len(data))
    rng, present = np.random.default_rng(seed), np.flatnonzero(data.weights > 0)
    uses, wanted = np.zeros((count, len(data)), np.uint8), np.arange(count)
    while len(wanted):
        drawn = _draw(len(wanted), len(present), rng)
        uses[wanted if len(present) == len(data) else np.ix_(wanted, present)] = drawn
        wanted = wanted[~data.has_both_classes(uses[wanted])]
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
