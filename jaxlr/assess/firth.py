"""Firth's fit: maximise log likelihood + log det(information) / 2, finite under separation.

Its score is the ordinary gradient once each row's leverage is added to its weight, half as a
positive and half as a negative.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlr.assess.gram import MAX_COLUMNS, column_correlations, split_spectrum
from jaxlr.errors import InputError
from jaxlr.kernels.objective import Params, gradient, hessian, loss, matmul, sigmoid

MAX_STEPS = 2000
TOLERANCE = 1e-9  # on the length of a step, in standard errors


@partial(jax.jit, static_argnames="fit_intercept")
def _cost_and_step(
    theta: Array, X: Array, y: Array, weights: Array, fit_intercept: bool
) -> tuple[Array, Array, Array]:
    """Minus the penalised log likelihood, the step to take, and the square of its length."""
    n, total = X.shape[1], weights.sum()
    fitted = slice(n + fit_intercept)
    params = Params(theta[:n], theta[n:].sum())
    design = jnp.column_stack([X, jnp.ones(len(y))])[:, fitted]
    logits = matmul(design, theta)

    information = total * hessian(params, X, y, sample_weight=weights)[fitted, fitted]
    values, vectors = jnp.linalg.eigh(information)
    cost = total * loss(params, X, y, sample_weight=weights) - jnp.log(values).sum() / 2

    variances = (matmul(design, vectors) ** 2 / values).sum(axis=1)
    leverages = weights * sigmoid(logits) * sigmoid(-logits) * variances
    heavier = weights + leverages
    softer = (weights * y + leverages / 2) / jnp.where(heavier > 0, heavier, 1)
    slope = jnp.append(*gradient(params, X, softer, sample_weight=heavier))[fitted]
    step = -jnp.linalg.solve(hessian(params, X, y, sample_weight=heavier)[fitted, fitted], slope)
    return cost, step, -matmul(step, slope) * heavier.sum()


def fit_firth(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None, fit_intercept: bool = True
) -> tuple[np.ndarray, float, bool]:
    """Coefficients in X's own units, the intercept, and whether the iteration converged.

    Columns that determine one another share their effect; a constant column gets 0.
    """
    if X.shape[1] > MAX_COLUMNS:
        raise InputError(f"Firth's fit takes up to {MAX_COLUMNS:,} columns. Use a penalty instead.")
    weights = np.ones(len(X)) if weights is None else np.asarray(weights, np.float64)
    # The estimate follows any linear change of columns, so fit uncorrelated ones of unit size.
    correlations, scales, centre = column_correlations(X, weights, fit_intercept)
    whitening = split_spectrum(correlations)[0] / np.where(scales > 0, scales, np.inf)[:, None]
    rank = whitening.shape[1]

    with jax.enable_x64(True):
        rows = jax.device_put(((X - centre) @ whitening, np.asarray(y, np.float64), weights))
        theta = np.zeros(rank + fit_intercept)
        cost, step, length = jax.device_get(_cost_and_step(theta, *rows, fit_intercept))
        for _ in range(MAX_STEPS):
            if not length > TOLERANCE**2:
                break
            trial = jax.device_get(_cost_and_step(theta + step, *rows, fit_intercept))
            if trial[0] <= cost + 1e-12 * (1 + abs(cost)):
                theta = theta + step
                cost, step, length = trial
            else:
                step = step / 2
    coef = whitening @ theta[:rank]
    return coef, float(theta[rank:].sum() - centre @ coef), bool(length <= TOLERANCE**2)
