"""Finding a learning rate by short trial runs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxlr.errors import InputError
from jaxlr.fitting.data import Dataset
from jaxlr.fitting.grid import as_candidates, product
from jaxlr.fitting.run import run
from jaxlr.fitting.trainer import Trainer
from jaxlr.solvers.descent import Descent
from jaxlr.solvers.solution import is_broken
from jaxlr.tables.text import aligned

FIRST_RATES = (0.001, 0.01, 0.1)
TRIAL_EPOCHS = 200
_MOST_MOVES = 6  # outward, by three decades each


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
    X: Any,
    y: Any,
    *,
    l2: float = 1.0,
    solver: Descent | None = None,
    sample_weight: Any = None,
    standardize: bool = True,
    fit_intercept: bool = True,
    dtype: Any = None,
    positive: Any = None,
) -> RateSearch:
    """Try 0.001, 0.01 and 0.1, move outward while the best is at an edge, then refine around it.

    Args:
        solver: Gives the batch size and the optimizer, and may give a length other than 200 epochs.
        X, y, l2, sample_weight, standardize, fit_intercept, dtype, positive: As for `fit`.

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
    epochs = solver.epochs or TRIAL_EPOCHS
    solver = replace(
        solver, epochs=epochs, loss_tol=None, grad_tol=None, judge="full", patience=None
    )
    trials: dict[float, tuple[float, float]] = {}

    def best_after(rates: Any) -> float:
        lanes = as_candidates(product({"learning_rate": rates, "l1": 0, "l2": l2}, {}))
        fits = run(design, solver, lanes)
        for rate, curve, status in zip(rates, fits.history.loss[0], fits.status[0], strict=True):
            # The late losses show where a rate settles; among those that arrive, the quickest wins.
            cost = curve[len(curve) // 2 :].mean() + 0.01 * curve.mean()
            trials[float(rate)] = (np.inf,) * 2 if is_broken(status) else (cost, curve[-1])
        return min(sorted(trials), key=lambda rate: trials[rate][0])

    encoding = trainer.encoding(reference_level=False)
    design = trainer.design(data.matrix(encoding), trainer.rules(encoding))
    best = best_after(FIRST_RATES)
    for _ in range(_MOST_MOVES):
        if min(trials) < best < max(trials):
            break
        best = best_after(best * 10.0 ** (np.arange(1, 4) * (1 if best == max(trials) else -1)))
    best = best_after(best * np.array([0.3, 2, 4]))
    best = best_after(best * np.array([0.5, 0.7, 1.4]))
    if np.isinf(trials[best][0]):
        raise InputError("Descent diverged at every rate tried. Standardise the columns.")
    rates = sorted(trials)
    return RateSearch(np.array(rates), np.array([trials[rate][1] for rate in rates]), best)
