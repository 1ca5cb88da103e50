"""Central differences of a loss, in batches. Call these under `jax.enable_x64(True)`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial
from numpy.typing import ArrayLike, DTypeLike

from jaxlr.assess.probes import Point, Problem, as_params, checked_problem, probe_points
from jaxlr.errors import InputError
from jaxlr.kernels import objective
from jaxlr.kernels.units import Params

Callback = Callable[..., Any]
BATCH_CELLS = 2**22  # rows x parameter vectors held at once
BLOCK_COLUMNS = 32


def value_at(function: Callback, theta: Any, X: Any, y: Any, sample_weight: Any) -> Any:
    return function(as_params(theta), X, y, sample_weight=sample_weight)


_values_at = jax.jit(jax.vmap(value_at, in_axes=(None, 0, None, None, None)))


def _check_signature(name: str, function: Callback) -> None:
    try:
        inspect.signature(function, follow_wrapped=False).bind(0, 0, 0, l2=0, sample_weight=0)
    except TypeError as error:
        raise InputError(
            f"The {name} must take (params, X, y, *, l2, sample_weight): {error}."
        ) from None
    except ValueError:  # a compiled function may show no signature
        pass


class Evaluator:
    """Calls a loss and a gradient, written in JAX or in NumPy, on one problem's rows."""

    def __init__(
        self, problem: Problem, gradient: Callback, loss: Callback, dtype: DTypeLike = np.float64
    ) -> None:
        _check_signature("gradient", gradient)
        _check_signature("loss", loss)
        self.problem, self.gradient, self.loss, self.dtype = problem, gradient, loss, dtype
        rows = (problem.X, problem.y, problem.sample_weight)
        self.host_rows = jax.tree.map(lambda part: np.asarray(part, dtype), rows)
        self.rows = jax.device_put(self.host_rows)
        self._bound: dict[float, Partial] = {}
        self.loss_is_jax = loss is objective.loss or self._can_trace_loss()

    def _can_trace_loss(self) -> bool:
        theta = np.append(*self.problem.params).astype(self.dtype)
        try:
            jax.eval_shape(value_at, self.loss_with(self.problem.l2), theta, *self.rows)
        except (TypeError, ValueError, IndexError):  # a real fault shows when it is called plainly
            return False
        return True

    def loss_with(self, l2: float) -> Partial:
        """The loss at one penalty. Only ours is sure not to branch on it, and can trace it."""
        if self.loss is objective.loss:
            return Partial(self.loss, l2=l2)
        return self._bound.setdefault(l2, Partial(partial(self.loss, l2=l2)))

    def _call(self, function: Callback, theta: np.ndarray) -> Any:
        try:
            return value_at(function, np.array(theta, self.dtype), *self.host_rows)
        except AttributeError:  # such as `.at`, which only JAX arrays have
            return value_at(function, jax.device_put(np.array(theta, self.dtype)), *self.rows)

    def gradient_at(self, point: Point) -> np.ndarray:
        """The gradient under test as one vector, in the dtype that it came in."""
        if self.gradient is objective.gradient:
            thetas = point.theta[None].astype(self.dtype)
            return np.append(*_values_at(Partial(self.gradient, l2=point.l2), thetas, *self.rows))
        result = self._call(partial(self.gradient, l2=point.l2), point.theta)
        sizes = [np.size(part) for part in result] if isinstance(result, tuple | list) else None
        if sizes != [len(point.theta) - 1, 1]:
            raise InputError(
                f"The gradient must return Params(coef, intercept), with {len(point.theta) - 1} "
                f"values and 1, but it returned a {type(result).__name__}"
                + (f" of sizes {sizes}." if sizes else ".")
            )
        return np.append(*result)

    def losses(self, point: Point, moves: np.ndarray) -> np.ndarray:
        """The loss at the point plus each row of `moves`, which are in the point's scale."""
        thetas = (point.theta + moves / point.scale).astype(self.dtype)
        loss = self.loss_with(point.l2)
        if self.loss_is_jax:
            values = _batched_losses(loss, thetas, self.rows)
        else:
            values = np.array([self._call(loss, theta) for theta in thetas])
        if values.size != len(thetas) or values.dtype.itemsize < np.dtype(self.dtype).itemsize:
            raise InputError(
                f"The loss returned {values.dtype} of shape {values.shape[1:]}. Differences need "
                "one number in the precision of its input: remove any cast, and sum the rows."
            )
        return values.ravel()

    def slopes(self, point: Point, directions: np.ndarray, step: float) -> np.ndarray:
        return _central(partial(self.losses, point), step * directions) / step

    def coordinate_slopes(self, point: Point, step: float) -> np.ndarray:
        """The difference along each coordinate, in the point's scale."""
        X, coef = self.problem.X, point.theta[:-1]
        if self.loss is not objective.loss or len(coef) <= 2 * BLOCK_COLUMNS:
            return self.slopes(point, np.eye(len(point.theta)), step)
        # Our loss sees columns that are not moved only through their sum and the norm of their
        # coefficients, so one column can stand for them all: the cost is linear in the width.
        slopes, logits = np.empty(len(point.theta)), X @ coef
        for start in range(0, len(coef), BLOCK_COLUMNS):
            start = min(start, len(coef) - BLOCK_COLUMNS)
            block = slice(start, start + BLOCK_COLUMNS)
            norm = np.linalg.norm(np.delete(coef, block))
            narrow = np.column_stack([X[:, block], logits])
            narrow[:, -1] = (logits - narrow[:, :-1] @ coef[block]) / norm if norm else 0
            theta = np.r_[coef[block], norm, point.theta[-1]]
            moves = np.diag(step / np.r_[point.scale[block], 1, 1])
            rows = jax.device_put(narrow), *self.rows[1:]
            losses = partial(_batched_losses, self.loss_with(point.l2), rows=rows)
            changes = _central(losses, np.delete(moves, -2, axis=0), theta) / step
            slopes[block], slopes[-1] = changes[:-1], changes[-1]
        return slopes


def _central(losses: Callback, moves: np.ndarray, centre: np.ndarray | float = 0) -> np.ndarray:
    ahead, behind = np.split(losses(centre + np.concatenate([moves, -moves])), 2)
    return (ahead - behind) / 2


def _batched_losses(loss: Partial, thetas: np.ndarray, rows: tuple) -> np.ndarray:
    size = min(max(1, BATCH_CELLS // len(rows[0])), max(32, min(len(thetas), 128)))
    # Whole batches only, so that one compiled program serves them all.
    batches = np.resize(thetas, (-(-len(thetas) // size), size, thetas.shape[1]))
    return np.concatenate([np.asarray(_values_at(loss, b, *rows)) for b in batches])[: len(thetas)]


@dataclass(frozen=True)
class StepSizeStudy:
    """Along one direction: the error of a central difference, and the Taylor remainder, by step."""

    steps: np.ndarray
    float32_error: np.ndarray
    float64_error: np.ndarray
    taylor_remainder: np.ndarray  # |J(t + h) - J(t) - h * gradient(t)|, in float64
    taylor_order: float  # 2 for a right gradient, 1 for a wrong one


def step_size_study(
    params: Params,
    X: ArrayLike,
    y: ArrayLike,
    *,
    l2: float = 0.0,
    sample_weight: ArrayLike | None = None,
    gradient: Callback = objective.gradient,
    loss: Callback = objective.loss,
    seed: int = 0,
) -> StepSizeStudy:
    """Error against step, a seeded way off `params`: at zero or the optimum there is no V."""
    problem = checked_problem(params, X, y, l2, sample_weight)
    given, seeded, *_ = probe_points(problem, seed)
    point = given._replace(theta=given.theta + seeded.theta * seeded.scale / given.scale)
    steps = np.logspace(-12, 0, 25)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        single, double = (Evaluator(problem, gradient, loss, t) for t in (np.float32, np.float64))
        claimed = double.gradient_at(point) / point.scale
        # With the gradient's signs, the slope cannot cancel to nothing.
        direction = np.copysign(np.random.default_rng(seed).uniform(0.5, 1, len(claimed)), claimed)
        direction /= np.linalg.norm(direction)
        slope, moves = claimed @ direction, np.outer(steps, direction)
        measured = np.array([each.slopes(point, moves, 1) / steps for each in (single, double)])
        errors = np.abs(measured - slope) / (np.abs(measured) + abs(slope))
        change = double.losses(point, moves) - double.losses(point, 0 * moves[:1])
        remainder = np.abs(change - steps * slope)
        clean = (steps > 9e-6) & (steps < 2e-3)  # above round-off, below the cubic term
        order = np.median(np.diff(np.log(remainder[clean])) / np.diff(np.log(steps[clean])))
    return StepSizeStudy(steps, errors[0], errors[1], remainder, float(order))
