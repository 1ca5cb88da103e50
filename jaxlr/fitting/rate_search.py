"""Finding a learning rate by short trial runs."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jaxlr.errors import InputError
from jaxlr.fitting.data import Dataset
from jaxlr.fitting.grid import as_candidates, product
from jaxlr.fitting.run import run
from jaxlr.fitting.trainer import Trainer
from jaxlr.solvers.descent import Descent
from jaxlr.solvers.solution import is_broken
from jaxlr.tables.text import aligned

if TYPE_CHECKING:
    import pandas as pd

    from jaxlr.tables.labels import Label

# Every round tries three rates, so that one compiled program serves them all.
_FIRST_RATES = np.array([0.001, 0.01, 0.1])
_OUTWARD = np.array([10.0, 100, 1000])
_REFINEMENTS = np.array([[0.3, 2, 4], [0.5, 0.7, 1.4]])  # times the best so far
_MOST_MOVES = 6  # outward: 18 decades, which cover raw columns as large as timestamps
_TRIAL_EPOCHS = 200  # enough for a good rate to arrive, and for a bad one to show it
_EARLY_WEIGHT = 0.01  # so small that speed decides only among rates that arrive alike


class _Trial(NamedTuple):
    cost: float
    last_loss: float

    @classmethod
    def of(cls, curve: np.ndarray) -> "_Trial":
        """The late losses show where a rate settles; among those that arrive, the quickest wins."""
        return cls(curve[len(curve) // 2 :].mean() + _EARLY_WEIGHT * curve.mean(), curve[-1])


@dataclass(frozen=True, repr=False)
class RateSearch:
    """The rates tried, in rising order, with each one's last loss (infinite if it diverged)."""

    rates: np.ndarray
    losses: np.ndarray
    recommended: float

    def __repr__(self) -> str:
        marks = ("recommended" if rate == self.recommended else "" for rate in self.rates)
        return aligned(
            [("rate", "last loss", ""), *zip(self.rates, self.losses, marks, strict=True)]
        )


def search_learning_rate(
    X: "ArrayLike | pd.DataFrame",
    y: ArrayLike,
    *,
    l2: float = 1.0,
    solver: Descent | None = None,
    sample_weight: ArrayLike | None = None,
    standardize: bool = True,
    fit_intercept: bool = True,
    dtype: DTypeLike | None = None,
    positive: "Label | None" = None,
) -> RateSearch:
    """Find a learning rate for `Descent` by short trial runs.

    It tries 0.001, 0.01 and 0.1, moves outward while the best is at an edge, and then refines.

    Args:
        X: The features: a matrix, or a data frame, whose columns are encoded.
        y: A label for each row, of any two values.
        l2: The L2 penalty.
        solver: The descent to find a rate for, with its batch size and optimizer. A trial takes
            its `epochs`, or 200. Its own rate and its tolerances are not used.
        sample_weight: A weight for each row.
        standardize: Whether to descend on standardised columns. Train with the same choice.
        fit_intercept: Whether to fit an intercept, or hold it at zero.
        dtype: "float32" or "float64", if not that of X.
        positive: The label that counts as positive, if the labels do not show it.

    Returns:
        A result that prints as a table. It has the `recommended` rate, and all the `rates` that
        were tried, with their last `losses`.

    >>> import jaxlr
    >>> X, y = [[1], [2], [3], [4], [5], [6], [7], [8]], [0, 0, 1, 0, 1, 0, 1, 1]
    >>> jaxlr.search_learning_rate(X, y).recommended > 0.01
    True
    """
    data = Dataset.of(X, y, sample_weight, positive, dtype)
    return search_rates(Trainer(data, solver or Descent(), standardize, fit_intercept), l2)


def search_rates(trainer: Trainer, l2: float) -> RateSearch:
    solver, data = trainer.solver, trainer.data
    if not isinstance(solver, Descent) or np.ndim(l2):
        raise InputError("A rate search takes a Descent as its solver, and one value of l2.")
    epochs = solver.epochs or _TRIAL_EPOCHS
    solver = replace(
        solver, epochs=epochs, loss_tol=None, grad_tol=None, judge="full", patience=None
    )
    encoding = trainer.encoding(reference_level=False)
    design = trainer.design(data.matrix(encoding), trainer.rules(encoding))
    trials: dict[float, _Trial] = {}

    def best_after(rates: np.ndarray) -> float:
        lanes = as_candidates(product({"learning_rate": rates, "l1": 0, "l2": l2}, {}))
        fits = run(design, solver, lanes)
        for rate, curve, status in zip(rates, fits.history.loss[0], fits.status[0], strict=True):
            trials[float(rate)] = _Trial(np.inf, np.inf) if is_broken(status) else _Trial.of(curve)
        return min(sorted(trials), key=lambda rate: trials[rate].cost)

    best = best_after(_FIRST_RATES)
    for _ in range(_MOST_MOVES):
        if min(trials) < best < max(trials):
            break
        best = best_after(best * _OUTWARD if best == max(trials) else best / _OUTWARD)
    for factors in _REFINEMENTS:
        best = best_after(best * factors)
    if np.isinf(trials[best].cost):
        raise InputError("Descent diverged at every rate tried. Standardise the columns.")
    rates = sorted(trials)
    return RateSearch(np.array(rates), np.array([trials[rate].last_loss for rate in rates]), best)
