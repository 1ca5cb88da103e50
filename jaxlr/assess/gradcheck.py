"""Compare a hand-written gradient with autodiff and with central differences.

This is the only place in the package that uses autodiff. Gradients are compared in each point's
own scale, where round-off is about the same size in every coordinate.
"""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from jaxlr.assess.differences import Callback, Evaluator, step_size_study, value_at
from jaxlr.assess.gradcheck_result import OK_UP_TO, Coordinate, GradientCheck, PointCheck
from jaxlr.assess.mistakes import mistaken_gradients
from jaxlr.assess.probes import Point, Problem, checked_problem, probe_points
from jaxlr.errors import InputError
from jaxlr.kernels import objective
from jaxlr.kernels.units import Params

__all__ = ["GradientCheck", "check_gradient", "step_size_study"]

MAX_COORDINATES = 2048  # wider problems use random directions, and skip the Hessian
DIRECTIONS = 16
LARGE_CELLS = 2**21  # above this, seeded points leave single coordinates to autodiff
HESSIAN_WORK = 2**29  # rows x columns^2; the Hessian is checked on a spread of rows within it
EPS = float(np.finfo(np.float64).eps)

_autodiff = jax.jit(jax.grad(value_at, argnums=1))


@jax.jit
def _curvatures(loss: Partial, hessian: Partial, theta: Any, vector: Any, *rows: Any) -> Any:
    """The hand-derived Hessian times a vector, and the same product by autodiff."""
    automatic = jax.jvp(lambda at: _autodiff(loss, at, *rows), (theta,), (vector,))[1]
    return objective.matmul(value_at(hessian, theta, *rows), vector), automatic


def relative_errors(a: np.ndarray, b: np.ndarray, round_off: float) -> np.ndarray:
    """|a - b| / (|a| + |b|), except that a gap within round-off is "ok" however small both are."""
    gap, size = np.abs(a - b), np.abs(a) + np.abs(b)
    floored = gap / np.maximum(size, round_off / OK_UP_TO)
    errors = np.where(gap == 0, 0, np.maximum(floored, (gap - round_off) / size))
    return np.where(np.isfinite(errors), errors, np.inf)


@dataclass(frozen=True)
class _Comparison:
    """The gradient under test at one point, with its best reference per coordinate, if any."""

    point: Point
    summary: PointCheck
    claimed: np.ndarray
    reference: np.ndarray | None
    round_off: float

    def errors_from(self, other: np.ndarray, tolerance: float = 0) -> np.ndarray:
        a, b = self.claimed / self.point.scale, other / self.point.scale
        return relative_errors(a, b, self.round_off + tolerance * np.abs(a).max())


def _round_off(evaluator: Evaluator, point: Point, step: float) -> tuple[float, float]:
    """Bounds on the error of a computed gradient and of a difference; NaN if the loss is."""
    rng = np.random.default_rng(0)
    offsets, direction = rng.uniform(-8, 8, 16), rng.normal(size=len(point.theta))
    line = np.outer(offsets, step * direction / np.linalg.norm(direction))
    values = evaluator.losses(point, np.vstack([-point.theta * point.scale, line]))
    if not np.isfinite(values).all():
        return np.nan, np.nan
    unit, nearby = abs(values[0]), values[1:]  # the loss at zero sets the unit
    # Large terms that cancel in a logit leave their round-off behind.
    size = abs(nearby[0]) + unit * (1 + np.linalg.norm(point.theta * point.scale))
    # A loss that is written carelessly is noisier than that: measure its scatter about a cubic.
    rise = nearby - nearby[0]
    scatter = np.abs(rise - np.polyval(np.polyfit(offsets, rise, 3), offsets)).max()
    summing = unit * 10 * np.sqrt(len(evaluator.problem.y))
    return 16 * EPS * (size + summing), (8 * EPS * size + 4 * scatter) / step + unit * step**2


def _compare(
    evaluator: Evaluator, point: Point, step: float, rng: np.random.Generator, notes: list[str]
) -> _Comparison | None:
    claimed = evaluator.gradient_at(point)
    scaled, width = claimed / point.scale, len(point.theta)
    gradient_noise, difference_noise = _round_off(evaluator, point, step)
    if np.isnan(gradient_noise) and point.name == "given" and np.isfinite(claimed).all():
        notes.append("the given point, where the loss is not finite")
        return None
    if claimed.dtype == np.float32:
        gradient_noise += 8 * np.finfo(np.float32).eps * (1 + np.linalg.norm(scaled))
    difference_noise += gradient_noise

    is_large = evaluator.problem.X.size > LARGE_CELLS
    reference, round_off, directions = None, difference_noise, None
    if width > MAX_COORDINATES or (is_large and evaluator.loss_is_jax and point.name != "given"):
        directions = DIRECTIONS
        signs = rng.choice([-1, 1], (directions, width)) / np.sqrt(width)
        pair = signs @ scaled, evaluator.slopes(point, signs, step)
    else:
        reference = evaluator.coordinate_slopes(point, step)
        pair = scaled, reference
    difference_error = float(relative_errors(*pair, difference_noise).max())

    autodiff_error = None
    if evaluator.loss_is_jax:
        automatic = _autodiff(evaluator.loss_with(point.l2), point.theta, *evaluator.rows)
        automatic = np.asarray(automatic) / point.scale
        if (
            point.name == "given"
            and evaluator.loss is not objective.loss
            and reference is not None
            and relative_errors(automatic, reference, difference_noise).max() > OK_UP_TO
        ):
            notes.append("autodiff at the given point, where it fails on this loss (abs or max?)")
        else:
            reference, round_off = automatic, gradient_noise
            autodiff_error = float(relative_errors(scaled, automatic, round_off).max())
    summary = PointCheck(point.name, point.l2, difference_error, autodiff_error, directions)
    unscaled = None if reference is None else reference * point.scale
    return _Comparison(point, summary, claimed, unscaled, round_off)


def _hessian_error(evaluator: Evaluator, point: Point, rng: np.random.Generator) -> float:
    (_, y, weights), width = evaluator.host_rows, len(point.theta)
    weighed = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
    kept = weighed[:: -(-len(weighed) * width**2 // HESSIAN_WORK)]
    rows = jax.tree.map(lambda part: part[kept], evaluator.host_rows)
    functions = evaluator.loss_with(point.l2), Partial(objective.hessian, l2=point.l2)
    vector = rng.normal(size=width) / point.scale
    products = np.array(_curvatures(*functions, point.theta, vector, *rows)) / point.scale
    round_off = 1e4 * EPS * np.abs(products[1]).max()
    return float(relative_errors(products[0], products[1], round_off).max())


def _worst_coordinates(comparisons: list[_Comparison]) -> list[Coordinate]:
    """The five worst coordinates, each at its worst point."""
    worst: dict[int, Coordinate] = {}
    for each in comparisons:
        if each.reference is None:
            continue
        errors = each.errors_from(each.reference)
        for j in np.argsort(-errors, kind="stable")[:5].tolist():
            if j not in worst or errors[j] > worst[j].error:
                name = "intercept" if j == len(errors) - 1 else f"coef[{j}]"
                values = map(float, (each.claimed[j], each.reference[j], errors[j]))
                worst[j] = Coordinate(name, each.point.name, *values)
    return sorted(worst.values(), key=lambda entry: -entry.error)[:5]


def _likely_mistake(
    problem: Problem, comparisons: list[_Comparison], worst: list[Coordinate]
) -> str | None:
    if not all(np.isfinite(each.claimed).all() for each in comparisons):
        return "the gradient holds NaN or infinity"
    if any(np.isnan(each.round_off) for each in comparisons):
        return "the loss is NaN or infinite"
    offenders = [entry.name for entry in worst if entry.error > OK_UP_TO]
    if not offenders:
        return None
    misfit: dict[str, float] = {}
    factor = np.divide(worst[0].gradient, worst[0].reference)
    for each in comparisons:
        if each.reference is not None:
            mistakes = mistaken_gradients(problem, each.point, each.reference, factor)
            for mistake, wrong in mistakes.items():
                # A mistake can magnify the reference's own error, so the match is loose.
                error = each.errors_from(wrong, tolerance=1e-6).max()
                misfit[mistake] = max(misfit.get(mistake, 0), error)
    limit = min(1e-4, worst[0].error / 100)
    if matches := [mistake for mistake, error in misfit.items() if error <= limit]:
        return matches[0]
    if len(offenders) < len(worst):
        return f"the error is confined to {', '.join(offenders)}"
    return None


def check_gradient(
    params: Params,
    X: ArrayLike,
    y: ArrayLike,
    *,
    l2: float = 0.0,
    sample_weight: ArrayLike | None = None,
    gradient: Callback = objective.gradient,
    loss: Callback = objective.loss,
    step: float = 1e-6,
    seed: int = 0,
) -> GradientCheck:
    """Check `gradient` against `loss`, in float64, at `params` and at seeded points.

    Both callbacks take `(params, X, y, *, l2, sample_weight)` and may be written in JAX or NumPy.
    They must use the arguments they are given: if `l2` is not 0, other penalties are tried too.
    `step` is divided by each column's root mean square.
    """
    problem = checked_problem(params, X, y, l2, sample_weight)
    if not 1e-9 <= step <= 1e-3:
        raise InputError(f"step is {step}. Give one from 1e-9 to 1e-3: others measure nothing.")
    rng, notes = np.random.default_rng(seed), []
    if not problem.l2:
        notes.append("the L2 term (l2 is 0)")
    if problem.sample_weight is None or not np.ptp(problem.sample_weight):
        notes.append("row weights (none, or all equal)")

    with jax.enable_x64(True), np.errstate(all="ignore"):
        evaluator, points = Evaluator(problem, gradient, loss), probe_points(problem, seed)
        if not evaluator.loss_is_jax:
            notes.append("autodiff (JAX cannot trace the loss)")
        comparisons = [c for point in points if (c := _compare(evaluator, point, step, rng, notes))]
        hessian_error = None
        if gradient is objective.gradient and loss is objective.loss:
            if len(points[-1].theta) <= MAX_COORDINATES:
                hessian_error = _hessian_error(evaluator, points[-1], rng)
            else:
                notes.append("the Hessian (too many columns)")
        worst = _worst_coordinates(comparisons)
        mistake = _likely_mistake(problem, comparisons, worst)
    summaries = tuple(each.summary for each in comparisons)
    return GradientCheck(summaries, tuple(worst), hessian_error, mistake, tuple(notes))
