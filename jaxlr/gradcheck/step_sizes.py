"""How the error of a central difference depends on its step."""

from dataclasses import dataclass

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxlr.gradcheck.differences import Callback
from jaxlr.gradcheck.logistic import probes_at
from jaxlr.gradcheck.problems import checked_problem, probe_points
from jaxlr.kernels import objective
from jaxlr.kernels.units import Params


@dataclass(frozen=True)
class StepSizeStudy:
    """Central differences along one direction, with an entry of each array for each step.

    Attributes:
        steps: The steps h, from 1e-12 to 1.
        float32_error, float64_error: The relative gap between the difference and the gradient.
        taylor_remainder: |J(t + h) - J(t) - h * gradient(t)|, in float64.
        taylor_order: The power of h by which that falls: 2 for a right gradient, 1 for a wrong one.
    """

    steps: np.ndarray
    float32_error: np.ndarray
    float64_error: np.ndarray
    taylor_remainder: np.ndarray
    taylor_order: float


def step_size_study(
    params: Params,
    X: ArrayLike,
    y: ArrayLike,
    *,
    l2: float = 0.0,
    sample_weight: ArrayLike | None = None,
    gradient: Callback | None = None,
    loss: Callback | None = None,
    seed: int = 0,
) -> StepSizeStudy:
    """The error of finite differences against their step, which makes a V if the gradient is right.

    It is taken at a seeded distance from `params`, since at zero or the optimum there is no V.

    Args:
        params: The coefficients and the intercept.
        X: The features, as (rows, columns).
        y: A label of 0 or 1 for each row.
        l2: The L2 penalty.
        sample_weight: A weight for each row.
        gradient: The function to study, by default jaxlr's. It takes `(params, X, y, *, l2,
            sample_weight)` and returns `Params`.
        loss: The function that it should be the gradient of, with the same arguments.
        seed: Chooses the point and the direction.

    Returns:
        A `StepSizeStudy`, with the errors and the Taylor remainder at each step.

    >>> import jaxlr
    >>> X, y = [[1], [2], [3], [4], [5], [6], [7], [8]], [0, 0, 1, 0, 1, 0, 1, 1]
    >>> study = jaxlr.step_size_study(jaxlr.Params([0.0], 0.0), X, y)
    >>> round(study.taylor_order)
    2
    """
    gradient, loss = gradient or objective.gradient, loss or objective.loss
    problem = checked_problem(params, X, y, l2, sample_weight)
    given, seeded, *_ = probe_points(problem, seed)
    point = given._replace(theta=given.theta + seeded.theta * seeded.scale / given.scale)
    steps = np.logspace(-12, 0, 25)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        (single,), (double,) = (
            probes_at([point], problem, gradient, loss, dtype) for dtype in (np.float32, np.float64)
        )
        claimed = double.claimed / point.scale
        # With the gradient's signs, the slope cannot cancel to nothing.
        direction = np.copysign(np.random.default_rng(seed).uniform(0.5, 1, len(claimed)), claimed)
        direction /= np.linalg.norm(direction)
        slope, moves = claimed @ direction, np.outer(steps, direction)
        rises = np.array([each.values(moves) - each.values(-moves) for each in (single, double)])
        measured = rises / (2 * steps)
        errors = np.abs(measured - slope) / (np.abs(measured) + abs(slope))
        change = double.values(moves) - double.value
        remainder = np.abs(change - steps * slope)
        clean = (steps > 9e-6) & (steps < 2e-3)  # above round-off, below the cubic term
        order = np.median(np.diff(np.log(remainder[clean])) / np.diff(np.log(steps[clean])))
    return StepSizeStudy(steps, errors[0], errors[1], remainder, float(order))
