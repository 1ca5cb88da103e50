"""Intervals from refits on resampled rows, run as the lanes of one batch."""

import numpy as np

from jaxlr.errors import InputError
from jaxlr.fitting.data import Dataset
from jaxlr.fitting.design import RowSets
from jaxlr.fitting.folds import check_size
from jaxlr.fitting.run import run
from jaxlr.fitting.trainer import Placed, Trainer
from jaxlr.model.summary import contrasts
from jaxlr.solvers.protocol import Candidates
from jaxlr.solvers.solution import Fits, is_failure
from jaxlr.tables.sampling import FEWEST_GROUPS
from jaxlr.type_aliases import Json

Intervals = dict[str, Json]  # as a model file holds them

_MOST_FAILED = 0.01  # they lie in the tails, so leaving out more would narrow the intervals


def _draw(count: int, units: int, rng: np.random.Generator) -> np.ndarray:
    """`count` times, how often each of `units` comes up in as many draws with replacement.

    Poisson counts that fall short, topped up with plain draws, have exactly that distribution,
    and a table of quantiles gives them five times faster.
    """
    mean = max(1 - 6 / np.sqrt(units), 0)  # six deviations short
    chances = np.exp(-mean) * np.cumprod([1, *(mean / np.arange(1, 12))])
    quantiles = chances.cumsum().searchsorted((np.arange(2**16) + 0.5) / 2**16).astype(np.uint8)
    draws = np.empty((count, units), np.uint8)
    for resample in draws:
        uniform = rng.bit_generator.random_raw(units // 4 + 1).view(np.uint16)[:units]
        quantiles.take(uniform, out=resample, mode="wrap")
        shortfall = max(units - int(resample.sum(dtype=np.uint32)), 0)
        np.add.at(resample, rng.integers(units, size=shortfall), np.uint8(1))
    return draws


def _resample(count: int, data: Dataset, rng: np.random.Generator) -> np.ndarray:
    """Whole groups are drawn if there are any, or the single cases that counts stand for."""
    groups, present = data.sampling.groups, np.flatnonzero(data.weights > 0)
    if groups is not None:
        names, members = np.unique(groups[present], return_inverse=True)
        drawn = _draw(count, len(names), rng)[:, members]
    elif data.sampling.counts:
        cases = data.weights[present].astype(np.float64)
        drawn = rng.multinomial(int(cases.sum()), cases / cases.sum(), count) / cases
    else:
        drawn = _draw(count, len(present), rng)
    if len(present) == len(data):
        return drawn
    masks = np.zeros((count, len(data)), drawn.dtype)
    masks[:, present] = drawn
    return masks


def resamples(count: int, data: Dataset, seed: int) -> np.ndarray:
    """How often each of `count` resamples takes each row. Every one has both classes."""
    check_size(count, len(data))
    if (data.sampling.clusters(data.weights) or FEWEST_GROUPS) < FEWEST_GROUPS:
        raise InputError(f"The bootstrap draws whole groups, and needs {FEWEST_GROUPS} or more.")
    rng = np.random.default_rng(seed)
    masks = _resample(count, data, rng)
    while len(wanted := np.flatnonzero(~data.has_both_classes(masks))):
        masks[wanted] = _resample(len(wanted), data, rng)
    return masks


def _ends(estimates: np.ndarray, held: list[int]) -> Intervals:
    """Resamples pile up on a bound, so a coefficient that is `held` there gets no interval."""
    lower, upper = np.percentile(estimates, [2.5, 97.5], axis=0).tolist()
    for place in held:
        lower[place] = upper[place] = None
    return {"lower": lower, "upper": upper}


def bootstrap_intervals(
    trainer: Trainer, placed: Placed, candidate: Candidates, count: int, fitted: Fits
) -> Intervals:
    """Percentile intervals of the coefficients and then the intercept, and of their contrasts.

    `fitted` is the candidate's fit to all rows.
    """
    masks, encoding = resamples(count, trainer.data, trainer.seed), placed.encoding
    design = trainer.design(placed.X, trainer.rules(encoding), RowSets(masks))
    fits = run(design, trainer.solver, candidate)
    is_finished = ~is_failure(fits.status[:, 0], trainer.solver.descends)
    if (failed := 1 - is_finished.mean()) > _MOST_FAILED:
        raise InputError(
            f"{failed:.0%} of the bootstrap refits have no optimum or failed, so the intervals "
            "would mislead. Use a penalty."
        )
    intercept = fits.intercept[:, 0] + trainer.base_rate_shift(masks)
    estimates = np.column_stack([fits.coef[:, 0], intercept])[is_finished]
    held = placed.design.at_bounds(fitted.coef[: design.width])
    intervals: Intervals = {"resamples": len(estimates), **_ends(estimates, held)}
    if encoding is not None:
        baselines = encoding.baselines(trainer.fit_intercept)
        intervals["contrasts"] = _ends(contrasts(estimates, baselines), held)
    return intervals
