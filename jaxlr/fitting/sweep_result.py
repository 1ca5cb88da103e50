"""`Sweep`: every lane's result, and the model that won."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxlr.errors import InputError
from jaxlr.model import Model
from jaxlr.solvers.solution import History, Status
from jaxlr.tables.text import aligned


class Winner(NamedTuple):
    candidate: int
    model: Model


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """What `sweep` returns. Arrays are (folds, candidates, ...).

    Attributes:
        candidates: "learning_rate", "l1", "l2" and any options, each with a value per candidate.
            The rate is NaN where there is none.
        coef, intercept: Each lane's fit, in the input's units.
        feature_names, metric: What the coefficients belong to, and what judged the candidates.
        scores: Each lane's `metric` on its validation rows.
        loss, steps, status, history: How each lane's training went.
        usable: For each candidate, whether it failed on no fold.
        rescued: The lanes that shared passes did not finish, which went on with their own Hessian
            or in float64.
        best, model: The index of the best candidate, and its fit to all rows.

    >>> import jaxlr
    >>> X, y = [[1], [2], [3], [4], [5], [6], [7], [8]], [0, 0, 1, 0, 1, 0, 1, 1]
    >>> result = jaxlr.sweep(X, y, l2=[1], folds=2)
    >>> result.coef.shape, result.best
    ((2, 1, 1), 0)
    """

    candidates: dict[str, np.ndarray]
    feature_names: Sequence[str]
    coef: np.ndarray
    intercept: np.ndarray
    metric: str
    scores: np.ndarray
    loss: np.ndarray
    steps: np.ndarray
    status: np.ndarray
    usable: np.ndarray
    rescued: np.ndarray
    history: History
    _choice: Winner | str  # or why there is none

    def _chosen(self) -> Winner:
        if isinstance(self._choice, str):
            raise InputError(self._choice)
        return self._choice

    @property
    def best(self) -> int:
        """The index of the best candidate."""
        return self._chosen().candidate

    @property
    def model(self) -> Model:
        """The best candidate, fitted on all rows."""
        return self._chosen().model

    def __repr__(self) -> str:
        shown = [name for name, values in self.candidates.items() if np.nansum(values)] or ["l2"]
        lines: list[list[object]] = [["", *shown, self.metric, "spread", "status"]]
        for index, scores in enumerate(self.scores.T):
            mark = "best" if not isinstance(self._choice, str) and index == self.best else ""
            values = (self.candidates[name][index] for name in shown)
            worst = Status(self.status[:, index].max()).name.lower()
            spread = scores.std() if np.isfinite(scores).all() else None
            lines.append([mark, *values, scores.mean(), spread, worst])
        return aligned(lines)
