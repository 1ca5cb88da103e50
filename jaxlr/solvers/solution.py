"""What a solver returns."""

from enum import IntEnum
from operator import itemgetter
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jaxlr.kernels.arrays import Array, PerLane, Points, map_arrays, namespace
from jaxlr.kernels.units import Params

PerFit: TypeAlias = Annotated[np.ndarray, "folds candidates"]


class Status(IntEnum):
    """Why a fit stopped. Each member's `message` says it in words.

    >>> import jaxlr
    >>> X, y = [[1], [2], [3], [4], [5], [6], [7], [8]], [0, 0, 1, 0, 1, 0, 1, 1]
    >>> jaxlr.fit(X, y).status is jaxlr.Status.CONVERGED
    True
    """

    RUNNING = 0
    CONVERGED = 1
    GRAD_TOL = 2
    LOSS_TOL = 3
    EARLY_STOPPED = 4
    STEP_LIMIT = 5
    FLAT = 6
    STALLED = 7
    SEPARATED = 8
    DIVERGED = 9
    NON_FINITE = 10
    INVALID_INPUT = 11

    @property
    def message(self) -> str:
        return _MESSAGES[self]


_MESSAGES = {
    Status.RUNNING: "still running",
    Status.CONVERGED: "reached the optimum",
    Status.GRAD_TOL: "the gradient fell below grad_tol",
    Status.LOSS_TOL: "the loss change fell below loss_tol",
    Status.EARLY_STOPPED: "the validation loss stopped improving",
    Status.STEP_LIMIT: "reached the step limit",
    Status.FLAT: "the loss change fell below loss_tol, but away from the optimum",
    Status.STALLED: "stalled short of the tolerance, at the limit of this precision",
    Status.SEPARATED: "no optimum exists, because the classes are separated",
    Status.DIVERGED: "diverged: the learning rate is too large",
    Status.NON_FINITE: "met a NaN or an infinity",
    Status.INVALID_INPUT: "a weight, penalty, rate or label is out of its range",
}


def is_among(status: Array, *codes: Status) -> Array:
    found = status == codes[0].value
    for code in codes[1:]:
        found = found | (status == code.value)
    return found


def is_converged(status: Array) -> Array:
    return is_among(status, Status.CONVERGED, Status.GRAD_TOL, Status.LOSS_TOL)


def is_broken(status: Array) -> Array:
    """Whether the parameters mean nothing at all."""
    return is_among(status, Status.DIVERGED, Status.NON_FINITE, Status.INVALID_INPUT)


def is_failure(status: Array, descends: bool) -> Array:
    """A step limit is how a descent usually ends, but a failure for any other solver."""
    unfinished = (Status.STALLED, Status.SEPARATED) + (() if descends else (Status.STEP_LIMIT,))
    return is_broken(status) | is_among(status, *unfinished)


def first_status(*rules: tuple[PerLane, Status]) -> PerLane:
    """For each lane, the status of the first rule that holds, or RUNNING."""
    xp = namespace(rules[0][0])
    status = xp.asarray(Status.RUNNING.value, np.int32)
    for holds, outcome in reversed(rules):
        status = xp.where(holds, np.int32(outcome.value), status)
    return status


class History(NamedTuple):
    """Losses at the start and after every `every` updates; NaN after the stop.

    The last finite entry is the loss at the stop, even if that came between two records.
    """

    loss: Array
    validation_loss: Array | None  # None without validation rows
    every: Array

    @property
    def step(self) -> np.ndarray:
        """The number of updates behind each entry."""
        return np.arange(self.loss.shape[-1]) * int(np.ravel(self.every)[0])

    def lengthened(self, length: int) -> "History":
        curves = self.loss, self.validation_loss
        loss, validation_loss = map_arrays(lambda each: lengthened(each, length), curves)
        return History(loss, validation_loss, self.every)


class Ending(NamedTuple):
    """Where lanes stopped, in the conditioned units of their rows."""

    point: Points
    loss: PerLane
    steps: PerLane
    status: PerLane
    history: History

    @classmethod
    def at(cls, point: Points, loss: PerLane, steps: ArrayLike, status: ArrayLike) -> "Ending":
        """For a solver that keeps no loss curve. One count or status may serve all lanes."""
        ones = np.ones(len(point), np.int32)
        history = History(loss[:, None], None, ones)
        return cls(point, loss, ones * np.asarray(steps), ones * np.asarray(status), history)


class Solution(NamedTuple):
    """Arrays only, so that it passes through `jit` and `vmap`. `status` is a `Status` code.

    Attributes:
        params, loss: Where the fit ended, and its objective there.
        steps, status, converged: How long it ran, and why it stopped.
        history: The loss along the way.

    >>> import jaxlr
    >>> X, y = [[1], [2], [3], [4], [5], [6], [7], [8]], [0, 0, 1, 0, 1, 0, 1, 1]
    >>> bool(jaxlr.solve(X, y).converged)
    True
    """

    params: Params
    loss: Array
    steps: Array
    status: Array
    converged: Array
    history: History


class Fits(NamedTuple):
    """A batch of results as NumPy arrays, each (folds, candidates, ...), in the units of X.

    `rescued` marks the lanes that shared passes did not finish, and that went on with a Hessian
    of their own or in float64.
    """

    coef: Annotated[np.ndarray, "folds candidates columns"]
    intercept: PerFit
    loss: PerFit
    steps: PerFit
    status: PerFit
    history: History
    rescued: PerFit
    held_out_loss: PerFit | None = None

    @property
    def params(self) -> Params:
        return Params(self.coef, self.intercept)

    def take(self, index: object) -> "Fits":
        """The same index into every array, such as `np.s_[:, 3]` for one candidate."""
        return map_arrays(itemgetter(index), self)


def lengthened(curves: Array, length: int) -> np.ndarray:
    """Loss curves, continued with NaN."""
    longer = np.full((*curves.shape[:-1], length), np.nan, curves.dtype)
    longer[..., : curves.shape[-1]] = curves
    return longer
