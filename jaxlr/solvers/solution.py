"""What a solver returns."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxlr.kernels.objective import Params


class Status(IntEnum):
    """Why a lane stopped."""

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


def is_converged(status: Any) -> Any:
    return (status >= Status.CONVERGED.value) & (status <= Status.LOSS_TOL.value)


class History(NamedTuple):
    """Losses at the start and after every `every` updates; NaN after the stop.

    The last finite entry is the loss at the stop, even if that came between two records.
    """

    loss: Any
    validation_loss: Any  # None without validation rows
    every: Any

    @property
    def step(self) -> np.ndarray:
        """The number of updates behind each entry."""
        return np.arange(self.loss.shape[-1]) * int(np.ravel(self.every)[0])


class Solution(NamedTuple):
    """Arrays only, so that it passes through `jit` and `vmap`. `status` is a `Status` code."""

    params: Params
    loss: Array
    steps: Array
    status: Array
    converged: Array
    history: History
