"""Derivatives of a fit, derived by hand from the condition that holds at its optimum.

With a = (x, 1), r = p - y and weights s, the entries that are free to move satisfy

    G = sum(s * r * a) + factor * (l2 * coef + l1 * sign(coef)) = 0

A change in the inputs moves G by dG at fixed parameters, so the parameters move by
-inverse(Hessian) @ dG. One that rests on a bound moves with it.
The least loss changes only through the inputs themselves.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve

from jaxlr.errors import InputError
from jaxlr.kernels import sums
from jaxlr.kernels.arrays import append
from jaxlr.kernels.blocks import PlainBlock, weighted, wrong_logits
from jaxlr.kernels.compiling import our_arithmetic
from jaxlr.kernels.objective import Labelled
from jaxlr.kernels.units import Params, Units
from jaxlr.solvers.rules import ColumnRules
from jaxlr.solvers.solution import Solution
from jaxlr.type_aliases import Array

# In units of eps. A smaller pivot of the unit-diagonal Hessian is mostly rounding.
_LEAST_PIVOT = 100


class Inputs(NamedTuple):
    """What a fit has derivatives in."""

    data: Labelled
    l2: Array
    l1: Array | None
    rules: ColumnRules


def _solve_among(hessian: Array, right_side: Array, free: Array) -> Array:
    """Zero outside the `free` entries, and NaN if the optimum is not unique."""
    hessian = jnp.where(free[:, None] & free, hessian, jnp.eye(len(free), dtype=hessian.dtype))
    scale = jnp.diag(hessian) ** -0.5
    factor = jnp.linalg.cholesky(hessian * scale[:, None] * scale)
    is_regular = jnp.diag(factor).min() ** 2 > _LEAST_PIVOT * jnp.finfo(hessian.dtype).eps
    solved = cho_solve((factor, True), jnp.where(free, right_side, 0) * scale)
    return solved * jnp.where(is_regular, scale, jnp.nan)


def _centre(data: Labelled) -> Array:
    """The weighted mean, taken from one of the rows so that a constant column's is exact."""
    row = data.X[data.weight.argmax()]
    return jax.lax.stop_gradient(row + data.weight @ (data.X - row) / data.weight.sum())


def _data_changes(
    block: PlainBlock, point: Array, coef: Array, by: Labelled
) -> tuple[Array, Array]:
    """Of the summed loss and its gradient at a fixed point, when the data change `by` so much."""
    wrong = wrong_logits(block, point)
    residuals = weighted(block, block.sign * sums.row_residuals(block, wrong))  # s * (p - y)
    logits = by.X @ coef + (0 if by.offset is None else by.offset)
    # Both are linear in the weights, so their part is a pass with the changes as weights.
    loss, gradient = sums.loss_and_gradient(block._replace(weight=by.weight), point)
    loss += residuals @ logits - weighted(block, block.sign * wrong) @ by.y
    gradient += block.signed_sum(block.sign * (sums.curvatures(wrong) * logits - by.y))
    return loss, gradient + append(residuals @ by.X, 0)


def _penalties(at: Inputs) -> tuple[Array, Array]:
    """The L2 and the L1 penalty of each column."""
    factor = at.rules.factor
    if factor is None:
        factor = jnp.ones(at.data.X.shape[1], at.l2.dtype)
    return at.l2 * factor, jnp.zeros_like(factor) if at.l1 is None else at.l1 * factor


def _changes(fit: Solution, at: Inputs, by: Inputs, fit_intercept: bool) -> tuple[Params, Array]:
    """Of the parameters and of the loss, when the inputs `at` change `by` so much."""
    data, coef = at.data, fit.params.coef
    # Centred columns keep the Hessian's digits.
    centre = _centre(data) if fit_intercept else jnp.zeros_like(coef)
    units = Units(centre, jnp.ones_like(centre))
    block = PlainBlock.of_labels(data.X - centre, data.y, data.weight, data.offset)
    point = units.to_points(fit.params)

    ridge, lasso = _penalties(at)
    by_ridge, by_lasso = _penalties(by._replace(rules=at.rules))
    if at.rules.factor is not None:  # by the product rule
        more_ridge, more_lasso = _penalties(at._replace(rules=by.rules))
        by_ridge, by_lasso = by_ridge + more_ridge, by_lasso + more_lasso
    loss_change, gradient_change = _data_changes(block, point, coef, by.data)
    loss_change += by_ridge @ coef**2 / 2 + by_lasso @ jnp.abs(coef)
    loss_change -= fit.loss * by.data.weight.sum()  # since the loss is a mean
    gradient_change += append(by_ridge * coef + by_lasso * jnp.sign(coef), 0)

    hessian = sums.hessian(block, point)[0] + jnp.diag(append(ridge, 0))
    free = (coef != 0) | (lasso == 0)
    pushed: Array = jnp.zeros_like(point)  # the moves of those that rest on a bound
    if by.rules.lower is not None and by.rules.upper is not None:
        is_low, is_high = coef == at.rules.lower, coef == at.rules.upper
        pushed = append(jnp.where(is_low, by.rules.lower, jnp.where(is_high, by.rules.upper, 0)), 0)
        free &= ~is_low & ~is_high
        gradient_change += hessian @ pushed
        gradient = sums.loss_and_gradient(block, point)[1][:-1]
        loss_change += (gradient + ridge * coef + lasso * jnp.sign(coef)) @ pushed[:-1]

    move = pushed - _solve_among(hessian, gradient_change, append(free, fit_intercept))
    one_or_nan = jnp.where(fit.converged, jnp.ones_like(fit.loss), jnp.nan)
    return units.to_params(move * one_or_nan), loss_change * (one_or_nan / data.weight.sum())


def differentiable(
    minimise: Callable[..., Solution], fit_intercept: bool, descends: bool
) -> Callable[..., Solution]:
    """`minimise(inputs, extras)` with derivatives. An optimum does not depend on the extras."""
    function = jax.custom_jvp(minimise)

    @function.defjvp
    def rule(
        arguments: tuple[Inputs, object], tangents: tuple[Inputs, object]
    ) -> tuple[Solution, Solution]:
        if descends:
            raise InputError(
                "Descent stops short of the optimum, so solve has no derivative with it. Use "
                "QuasiNewton, or put jax.lax.stop_gradient around the arguments of solve."
            )
        fit = function(*arguments)
        with our_arithmetic():
            params, loss = _changes(fit, arguments[0], tangents[0], fit_intercept)
        unchanged = jax.tree.map(lambda leaf: np.zeros(leaf.shape, jax.dtypes.float0), fit)
        # The path to the optimum has no derivative.
        history = unchanged.history._replace(loss=loss * jnp.full_like(fit.history.loss, jnp.nan))
        return fit, unchanged._replace(params=params, loss=loss, history=history)

    return function
