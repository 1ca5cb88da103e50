"""`check_gradient`: the general check, at points and in scales that suit a logistic loss."""

import inspect
from functools import cached_property, partial

import jax
import numpy as np
from jax.tree_util import Partial
from numpy.typing import ArrayLike, DTypeLike

from jaxlr.errors import InputError
from jaxlr.gradcheck.conclusion import conclude
from jaxlr.gradcheck.differences import (
    EPS,
    Callback,
    Compilation,
    Point,
    Probe,
    RowArrays,
    Slopes,
    batched_values,
)
from jaxlr.gradcheck.flattening import Flattening
from jaxlr.gradcheck.mistakes import mistaken_gradients
from jaxlr.gradcheck.point_errors import MAX_COORDINATES, check_step, errors_at, relative_errors
from jaxlr.gradcheck.problems import Example, checked_problem, probe_points, split_params
from jaxlr.gradcheck.result import GradientCheck
from jaxlr.kernels import objective
from jaxlr.kernels.compiling import compiled
from jaxlr.kernels.units import Params
from jaxlr.type_aliases import Array

_LARGE_CELLS = 2**21  # above this, seeded points leave single coordinates to autodiff
_HESSIAN_WORK = 2**29  # rows x columns^2; the Hessian is checked on a spread of rows within it
_BLOCK_COLUMNS = 31  # with the intercept, a move each way fills two batches of vectors
_HESSIAN_ROUND_OFF = 1e4 * EPS  # of the product's largest entry, which is a sum over all cells


def _check_signature(name: str, function: Callback) -> None:
    try:
        inspect.signature(function, follow_wrapped=False).bind(0, 0, 0, l2=0, sample_weight=0)
    except TypeError as error:
        raise InputError(
            f"The {name} must take (params, X, y, *, l2, sample_weight): {error}."
        ) from None
    except ValueError:  # a compiled function may show no signature
        pass


def _on_rows(
    function: Callback, l2: float, params: Params, X: Array, y: Array, weights: Array | None
) -> object:
    return function(params, X, y, l2=l2, sample_weight=weights)


_our_loss = partial(_on_rows, objective.loss)


def _gradient_on_rows(gradient: Callback, l2: float, params: Params, *rows: Array) -> Params:
    result, width = _on_rows(gradient, l2, params, *rows), len(params.coef)
    parts = result if isinstance(result, tuple | list) else ()
    if (sizes := [np.size(part) for part in parts]) != [width, 1]:
        raise InputError(
            f"The gradient must return Params(coef, intercept), with {width} values and 1, but it "
            f"returned a {type(result).__name__}" + (f" of sizes {sizes}." if sizes else ".")
        )
    return split_params(np.append(*parts))


class _LossProbe(Probe):
    @cached_property
    def magnitude(self) -> float:
        """The loss at zero, since the loss at the point may be tiny or huge."""
        return abs(self.values(-(self.point.theta * self.point.scale)[None])[0])


class _WideProbe(Probe):
    """jaxlr's own loss on many columns. It is smooth, so two values suffice for each slope."""

    @property
    def magnitude(self) -> float:
        """The loss at zero."""
        return np.log(2)

    def slopes(self, directions: np.ndarray, step: float, noise: float) -> Slopes:
        ahead, behind = np.split(self.values(step * np.concatenate([directions, -directions])), 2)
        return Slopes((ahead - behind) / (2 * step), np.full(len(directions), noise))

    def coordinate_slopes(self, step: float, noise: float) -> Slopes:
        """At a cost that is linear in the width.

        Our loss sees the columns that are not moved only through their sum and the norm of their
        coefficients, so one column can stand for them all.
        """
        X, point, coef = np.asarray(self.arguments[0]), self.point, self.point.theta[:-1]
        slopes, logits = np.empty(len(point.theta)), X @ coef
        for start in range(0, len(coef), _BLOCK_COLUMNS):
            start = min(start, len(coef) - _BLOCK_COLUMNS)
            block = slice(start, start + _BLOCK_COLUMNS)
            norm = np.linalg.norm(np.delete(coef, block))
            narrow = np.column_stack([X[:, block], logits])
            narrow[:, -1] = (logits - narrow[:, :-1] @ coef[block]) / norm if norm else 0
            theta = np.r_[coef[block], norm, point.theta[-1]]
            moves = np.delete(np.diag(step / np.r_[point.scale[block], 1, 1]), -2, axis=0)
            static = Compilation(Flattening.of(split_params(theta)), is_small=False)
            rows = jax.device_put(narrow), *self.on_device[1:]
            thetas = theta + np.concatenate([moves, -moves])
            ahead, behind = np.split(batched_values(static, self.function, thetas, rows, len(X)), 2)
            changes = (ahead - behind) / (2 * step)
            slopes[block], slopes[-1] = changes[:-1], changes[-1]
        return Slopes(slopes, np.full_like(slopes, noise))


def probes_at(
    points: list[Point],
    problem: Example,
    gradient: Callback,
    loss: Callback,
    dtype: DTypeLike = np.float64,
) -> list[Probe]:
    _check_signature("gradient", gradient)
    _check_signature("loss", loss)
    given = problem.X, problem.y, problem.sample_weight
    rows = jax.tree.map(lambda part: np.asarray(part, dtype), given)
    on_device, layout = jax.device_put(rows), Flattening.of(problem.params)
    if gradient is objective.gradient and loss is objective.loss:
        rows = on_device  # or each call would copy X again

    def probe(point: Point) -> Probe:
        assert point.l2 is not None
        claim = partial(_gradient_on_rows, gradient, point.l2)
        shared = claim, layout, point, rows, on_device, len(problem.y), dtype
        if loss is objective.loss:  # only it is sure not to branch on l2, and so can trace it
            is_wide = problem.X.shape[1] > 2 * _BLOCK_COLUMNS
            return (_WideProbe if is_wide else _LossProbe)(Partial(_our_loss, point.l2), *shared)
        return _LossProbe(Partial(partial(_on_rows, loss, point.l2)), *shared)

    return [probe(point) for point in points]


@compiled
def _hessian_products(
    static: Compilation,
    loss: Partial,
    hessian: Partial,
    theta: Array,
    vector: Array,
    rows: RowArrays,
) -> tuple[Array, Array]:
    """The hand-derived Hessian times a vector, and the same product by autodiff."""
    gradient = jax.grad(lambda at: loss(static.layout.tree(at), *rows))
    _, automatic = jax.jvp(gradient, (theta,), (vector,))
    return hessian(static.layout.tree(theta), *rows) @ vector, automatic


def _hessian_error(probe: Probe, rng: np.random.Generator) -> float:
    (X, y, weights), point = jax.tree.map(np.asarray, probe.arguments), probe.point
    weighed = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
    kept = weighed[:: -(-len(weighed) * len(point.theta) ** 2 // _HESSIAN_WORK)]
    rows = jax.tree.map(lambda part: part[kept], (X, y, weights))
    vector = rng.normal(size=len(point.theta)) / point.scale
    functions = probe.function, Partial(_on_rows, Partial(objective.hessian), point.l2)
    products = np.array(_hessian_products(probe.compilation, *functions, point.theta, vector, rows))
    by_hand, automatic = products / point.scale
    return float(
        relative_errors(by_hand, automatic, _HESSIAN_ROUND_OFF * abs(automatic).max()).max()
    )


def check_gradient(
    params: Params,
    X: ArrayLike,
    y: ArrayLike,
    *,
    l2: float = 0.0,
    sample_weight: ArrayLike | None = None,
    gradient: Callback | None = None,
    loss: Callback | None = None,
    step: float = 1e-6,
    seed: int = 0,
) -> GradientCheck:
    """Check a gradient of the logistic loss, in float64, at `params` and at seeded points.

    Args:
        params: Where to check: the coefficients and the intercept.
        X: The features, as (rows, columns).
        y: A label of 0 or 1 for each row.
        l2: The L2 penalty. Give one above 0 to have that term checked; others are then tried too.
        sample_weight: A weight for each row. Give unequal ones to have their use checked.
        gradient: The function to check, by default jaxlr's. It takes `(params, X, y, *, l2,
            sample_weight)` and returns `Params`. It may use JAX or NumPy.
        loss: The function that it should be the gradient of, by default jaxlr's. It takes the same
            arguments. Both must use the `l2` and the weights that they are passed.
        step: The step of the differences, from 1e-9 to 1e-3. For each coefficient it is divided
            by the root mean square of its column.
        seed: Chooses the other points.

    Returns:
        A `GradientCheck`, with the verdict, the worst coordinates and the likely mistake.

    >>> import jaxlr
    >>> jaxlr.check_gradient(jaxlr.Params([0.3], -1.0), [[1], [2], [3]], [0, 1, 0]).verdict
    'ok'
    """
    gradient, loss = gradient or objective.gradient, loss or objective.loss
    problem = checked_problem(params, X, y, l2, sample_weight)
    check_step(step)
    rng, notes = np.random.default_rng(seed), []
    if not problem.l2:
        notes.append("the L2 term (l2 is 0)")
    if not problem.has_unequal_weights:
        notes.append("row weights (none, or all equal)")

    with jax.enable_x64(True), np.errstate(all="ignore"):
        probes = probes_at(probe_points(problem, seed), problem, gradient, loss)
        is_large = problem.X.size > _LARGE_CELLS
        found = [errors_at(p, step, rng, notes, is_large and p is not probes[0]) for p in probes]
        hessian_error = None
        if gradient is objective.gradient and loss is objective.loss:
            if problem.X.shape[1] < MAX_COORDINATES:
                hessian_error = _hessian_error(probes[-1], rng)
            else:
                notes.append("the Hessian (too many columns)")
        known = partial(mistaken_gradients, problem)
        return conclude([*filter(None, found)], notes, known=known, hessian_error=hessian_error)
