"""`compare_descents`: several descents side by side, each a program of its own."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jaxlr.errors import ConvergenceWarning, InputError
from jaxlr.fitting.data import Dataset
from jaxlr.fitting.final_fit import fit_candidate
from jaxlr.fitting.grid import as_values
from jaxlr.fitting.trainer import Trainer
from jaxlr.kernels.matrices import linear_scores
from jaxlr.model import Model
from jaxlr.solvers.descent import Descent
from jaxlr.solvers.descent.stretches import SECONDS
from jaxlr.solvers.protocol import Candidates
from jaxlr.tables.text import aligned

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Outcome:
    """One descent of a comparison.

    Attributes:
        name: Its key in `solvers`.
        model: Where it ended. `model.history` has its loss along the way.
        epochs: How many it ran; a fraction if it stopped within one.
        seconds: The time of its updates and records, without any compiling.
        accuracy: On the training rows, at a threshold of one half.
    """

    name: str
    model: Model
    epochs: float
    seconds: float
    accuracy: float

    @property
    def parameters(self) -> np.ndarray:
        """The intercept and coefficients, on the columns that it descended on."""
        model = self.model
        if not model.settings["standardize"]:
            return np.append(model.intercept, model.coef)
        return np.append(model.intercept + model.coef @ model.mean, model.coef * model.scale)


class Comparison(list[Outcome]):
    """A list of outcomes that prints as a table. `plot_comparison` draws it."""

    def __repr__(self) -> str:
        lines: list[list[object]] = [
            ["", "epochs", "steps", "seconds", "loss", "above optimum", "status", "descent"]
        ]
        for number, run in enumerate(self, 1):
            steps, loss, least, status = (
                run.model.training[key] for key in ("steps", "loss", "optimum_loss", "status")
            )
            lines.append(
                [number, run.epochs, steps, run.seconds, loss, loss - least, status, run.name]
            )
        return aligned(lines)


def timed_descent(
    name: str, trainer: Trainer, l2: float, init: Model | None = None, log_every: int | None = None
) -> Outcome:
    data, solver = trainer.data, trainer.solver
    assert isinstance(solver, Descent)
    placed = trainer.place(reference_level=not l2)
    # Falling short of the optimum is often the point; the outcome says how far.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = fit_candidate(
            trainer, Candidates.one(l2), placed=placed, init=init, log_every=log_every
        )
    right = linear_scores(placed.X, model.coef, model.intercept) >= 0
    accuracy = float(np.average(right == data.y, weights=data.weights))
    epochs = model.training["steps"] / solver.timetable(len(data)).per_epoch
    seconds = placed.design.cache[SECONDS]
    assert isinstance(seconds, float)
    return Outcome(name, model, epochs, seconds, accuracy)


def compare_descents(
    X: "ArrayLike | pd.DataFrame",
    y: ArrayLike,
    solvers: Mapping[str, Descent],
    *,
    l2: float = 1.0,
    sample_weight: ArrayLike | None = None,
    standardize: bool = True,
    dtype: DTypeLike | None = None,
) -> Comparison:
    """Train with each of several descents, to compare optimizers and batch sizes.

    Args:
        X: The features: a matrix, or a data frame, whose columns are encoded.
        y: A label for each row, of any two values.
        solvers: The descents to run, each under the name that the table and the plot will show.
        l2: The L2 penalty of every run.
        sample_weight: A weight for each row.
        standardize: Whether to descend on standardised columns.
        dtype: "float32" or "float64", if not that of X.

    Returns:
        A list that prints as a table, and that `plot_comparison` draws. Each entry has the `name`,
        `model`, `epochs`, `seconds` and `accuracy` of one descent.

    >>> import jaxlr
    >>> solvers = {"full": jaxlr.Descent(epochs=9), "pairs": jaxlr.Descent(epochs=9, batch_size=2)}
    >>> runs = jaxlr.compare_descents([[1], [2], [3], [4]], [0, 1, 0, 1], solvers)
    >>> [run.model.training["steps"] for run in runs]
    [9, 18]
    """
    is_named = isinstance(solvers, Mapping) and solvers
    if not (is_named and all(isinstance(solver, Descent) for solver in solvers.values())):
        raise InputError(f"solvers must map names to Descent(...); got {solvers!r}.")
    if len(penalty := as_values("l2", l2)) > 1:
        raise InputError("compare_descents takes one value of l2. For several, use sweep.")
    data = Dataset.of(X, y, sample_weight, dtype=dtype)
    return Comparison(
        timed_descent(str(name), Trainer(data, solver, standardize), penalty.item())
        for name, solver in solvers.items()
    )
