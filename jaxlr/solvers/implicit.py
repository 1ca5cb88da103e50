"""Derivatives of a fit, derived by hand from the condition that holds at its optimum.

With a = (x, 1), r = p - y and weights s, the entries that are free to move satisfy

    G = sum(s * r * a) + factor * (l2 * coef + l1 * sign(coef)) = 0

A change in the inputs moves G by dG at fixed parameters, so the parameters move by
-inverse(Hessian) @ dG. One that rests on a bound moves with it.
The least loss changes only through the inputs themselves.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_solve

from jaxlr.errors import InputError
from jaxlr.kernels import sums
from jaxlr.kernels.arrays import append
from jaxlr.kernels.blocks import PlainBlock, wrong_logits
from jaxlr.kernels.compiling import our_arithmetic
from jaxlr.kernels.units import Params, Units
from jaxlr.solvers.rules import ColumnRules
from jaxlr.solvers.solution import Solution

# In units of eps. A smaller pivot of the unit-diagonal Hessian is mostly rounding.
_LEAST_PIVOT = 100


class Inputs(NamedTuple):
    """What a fit has derivatives in."""

    X: Array
    y: Array
    weight: Array
    l2: Array
    l1: Array | None
    offset: Array | None
    rules: ColumnRules


def _solve_among(hessian: Array, right_side: Array, free: Array) -> Array:
    """Zero outside the `free` entries, and NaN if the optimum is not unique."""
    hessian = jnp.where(free[:, None] & free, hessian, jnp.eye(len(free), dtype=hessian.dtype))
    scale = jnp.diag(hessian) ** -0.5
    factor = jnp.linalg.cholesky(hessian * scale[:, None] * scale)
    is_regular = jnp.diag(factor).min() ** 2 > _LEAST_PIVOT * jnp.finfo(hessian.dtype).eps
    solved = cho_solve((factor, True), jnp.where(free, right_side, 0) * scale)
    return solved * jnp.where(is_regular, scale, jnp.nan)


def _changes(fit: Solution, at: Inputs, by: Inputs, fit_intercept: bool) -> tuple[Params, Array]:
    """Of the parameters and of the loss, when the inputs `at` change `by` so much."""
    coef, total = fit.params.coef, at.weight.sum()
    centre = jnp.zeros_like(coef)
    if fit_intercept:  # which keeps the Hessian's digits, and makes a constant column exactly zero
        row = at.X[at.weight.argmax()]
        centre = jax.lax.stop_gradient(row + at.weight @ (at.X - row) / total)
    units = Units(centre, jnp.ones_like(centre))
    block, point = (
        PlainBlock.of_labels(at.X - centre, at.y, at.weight, at.offset),
        units.to_points(fit.params),
    )
    wrong = wrong_logits(block, point)
    residuals, logit_change = block.sign * sums.row_residuals(block, wrong), by.X @ coef

    if by.offset is not None:
        logit_change += by.offset
    factor, by_factor = (1, 0) if at.rules.factor is None else (at.rules.factor, by.rules.factor)
    l1, by_l1 = (0 if each is None else each for each in (at.l1, by.l1))
    ridge, by_ridge = at.l2 * factor + 0 * coef, by.l2 * factor + at.l2 * by_factor
    by_lasso = by_l1 * factor + l1 * by_factor

    # The gradient is linear in the weights, so their part is a pass with the changes as weights.
    loss_change, change = sums.loss_and_gradient(block._replace(weight=by.weight), point)
    change += block.signed_sum(block.sign * (sums.curvatures(wrong) * logit_change - by.y))
    change += append(
        (at.weight * residuals) @ by.X + by_ridge * coef + by_lasso * jnp.sign(coef), 0
    )
    loss_change += at.weight @ (residuals * logit_change - block.sign * wrong * by.y)
    loss_change += (
        by_ridge * coef**2 / 2 + by_lasso * abs(coef)
    ).sum() - fit.loss * by.weight.sum()
    hessian = sums.hessian(block, point)[0] + jnp.diag(append(ridge, 0))
    free, pushed = (coef != 0) | (l1 * factor == 0), jnp.zeros_like(point)
    if at.rules.lower is not None:
        is_low, is_high = coef == at.rules.lower, coef == at.rules.upper
        pushed = append(jnp.where(is_low, by.rules.lower, jnp.where(is_high, by.rules.upper, 0)), 0)
        free, change = free & ~is_low & ~is_high, change + hessian @ pushed
        slope = sums.loss_and_gradient(block, point)[1][:-1] + ridge * coef
        loss_change += (slope + l1 * factor * jnp.sign(coef)) @ pushed[:-1]

    move = pushed - _solve_among(hessian, change, append(free, fit_intercept))
    is_optimum = jnp.where(fit.converged, jnp.ones_like(total), jnp.nan)
    return units.to_params(move * is_optimum), loss_change * (is_optimum / total)


def differentiable(
    minimise: Callable[..., Solution], fit_intercept: bool, descends: bool
) -> Callable[..., Solution]:
    """`minimise(inputs, *others)` with derivatives. An optimum does not depend on the others."""
    function = jax.custom_jvp(minimise)

    @function.defjvp
    def rule(arguments: Any, tangents: Any) -> tuple[Solution, Solution]:
        if descends:
            raise InputError(
                "Descent stops short of the optimum, so solve has no derivative with it. Use "
                "QuasiNewton, or put jax.lax.stop_gradient around the arguments of solve."
            )
        fit = function(*arguments)
        with our_arithmetic():
            params, loss = _changes(fit, arguments[0], tangents[0], fit_intercept)
        still = jax.tree.map(lambda leaf: np.zeros(leaf.shape, jax.dtypes.float0), fit)
        # The way to the optimum has no derivative.
        history = still.history._replace(loss=loss * jnp.full_like(fit.history.loss, jnp.nan))
        return fit, still._replace(params=params, loss=loss, history=history)

    return function
