"""Predictions from a JAX array, which stay on its devices."""

from contextlib import AbstractContextManager

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlr.kernels.compiling import compiled
from jaxlr.kernels.objective import sigmoid


def _in_precision_of(values: Array) -> AbstractContextManager[None]:
    return jax.enable_x64(values.dtype.itemsize == 8 or jax.enable_x64.value)


@compiled
def _logits(_: None, X: Array, centre: Array, coef: Array, at_centre: Array) -> tuple[Array, Array]:
    logits = (X.astype(coef.dtype) - centre) @ coef + at_centre
    return logits, jnp.isfinite(logits).all()


def logits(X: Array, coef: np.ndarray, intercept: float, mean: np.ndarray) -> tuple[Array, bool]:
    """And whether all are finite, which a traced X is taken to be."""
    dtype = np.float64 if X.dtype.itemsize == 8 else np.float32
    # In float32, a column far from zero would cancel the intercept and leave no digits.
    centre = mean.astype(dtype)
    with _in_precision_of(X):
        found, is_finite = _logits(
            None, X, centre, coef.astype(dtype), dtype(intercept + centre @ coef)
        )
    return found, isinstance(is_finite, jax.core.Tracer) or bool(jax.device_get(is_finite))


def probabilities(logits: Array) -> Array:
    with _in_precision_of(logits):
        return sigmoid(logits)


def labels(logits: Array, threshold: float, pair: np.ndarray) -> Array | np.ndarray:
    """`pair` is the negative label and the positive. Those that JAX cannot hold come as NumPy."""
    with _in_precision_of(logits):
        is_positive = probabilities(logits) >= threshold
        if pair.dtype.kind in "biuf":
            held = pair.astype(jax.dtypes.canonicalize_dtype(pair.dtype))
            if (held == pair).all():
                return jnp.where(is_positive, held[1], held[0])
    return pair[np.asarray(is_positive, np.intp)]
