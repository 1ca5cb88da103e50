"""The objective and its hand-derived derivatives, as public JAX functions.

With row weights s, S = sum(s), z = X @ coef + intercept + offset and p = sigmoid(z):

    J           = (sum(s * logloss(z, y)) + l2/2 * |coef|^2) / S
    d coef      = (X.T @ (s * (p - y)) + l2 * coef) / S
    d intercept = sum(s * (p - y)) / S

X is (rows, n); y and s are (rows,); y holds 0 and 1.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxlr.errors import InputError
from jaxlr.kernels import sums
from jaxlr.kernels.blocks import PlainBlock
from jaxlr.kernels.compiling import our_arithmetic
from jaxlr.kernels.units import Params, pack, unpack

# GPUs multiply float32 in TF32, with three digits, unless told otherwise.
matmul = partial(jnp.matmul, precision="highest")


class Labelled(NamedTuple):
    X: Array
    y: Array
    weight: Array
    offset: Array | None = None


def sigmoid(z: ArrayLike) -> Array:
    """1 / (1 + exp(-z)), finite at any logit.

    Args:
        z: Logits, of any shape.

    >>> import jaxlr
    >>> jaxlr.sigmoid([-1000, 0, 1000]).tolist()
    [0.0, 0.5, 1.0]
    """
    z = jnp.asarray(z)
    return lax.logistic(z.astype(jnp.result_type(z, float)))


def as_labelled(
    X: ArrayLike,
    y: ArrayLike,
    weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    params: Params | None = None,
) -> Labelled:
    """Check shapes, which would otherwise broadcast silently, and settle on one float type."""
    X, y = jnp.asarray(X), jnp.asarray(y)
    dtype = jnp.result_type(X, float, *(() if params is None else (jnp.asarray(params[0]),)))
    if jnp.finfo(dtype).bits < 32:
        dtype = jnp.dtype(jnp.float32)
    weight = jnp.ones(y.shape, dtype) if weight is None else jnp.asarray(weight)
    if X.ndim != 2 or X.size == 0 or y.shape != X.shape[:1] or weight.shape != y.shape:
        raise InputError(
            "X must be (rows, columns) with at least one of each, and y and sample_weight "
            f"(rows,); got {X.shape}, {y.shape} and {weight.shape}."
        )
    if any(part.kind == "c" for part in (dtype, y.dtype, weight.dtype)):
        raise InputError("X, y, sample_weight and the parameters must be real, not complex.")
    if offset is not None:
        if jnp.shape(offset := jnp.asarray(offset, dtype)) not in ((), y.shape):
            raise InputError(f"offset must be (rows,), as y is; got {offset.shape} and {y.shape}.")
        offset = jnp.broadcast_to(offset, y.shape)
    return Labelled(X.astype(dtype), y.astype(dtype), weight.astype(dtype), offset)


def as_params(params: Params, X: Array) -> Params:
    """Check that `params` fit the columns of X, and give them its type."""
    coef, intercept = (jnp.asarray(part, X.dtype) for part in params)
    if coef.shape != X.shape[1:] or intercept.size != 1:
        raise InputError(
            f"X has {X.shape[1]} columns, so coef must be ({X.shape[1]},) and the intercept "
            f"one number; got {coef.shape} and {intercept.shape}."
        )
    return Params(coef, intercept.reshape(()))


def is_invalid(y: Array, *unsigned: object) -> Array:
    """Whether a label is outside 0 to 1, or any of the others (weights, penalties) is negative."""
    leaves = jax.tree.leaves((y, 1 - y, unsigned))
    return jnp.stack([jnp.any(leaf < 0) for leaf in leaves]).any()


def _checked(
    params: Params,
    X: ArrayLike,
    y: ArrayLike,
    weight: ArrayLike | None,
    offset: ArrayLike | None,
    l2: ArrayLike,
) -> tuple[Params, Labelled, Array]:
    """The checked arguments, and S. For invalid input S is NaN, and so the result."""
    if jnp.ndim(l2):
        raise InputError(f"l2 must be one number; got shape {jnp.shape(l2)}. Use vmap for several.")
    rows = as_labelled(X, y, weight, offset, params)
    total = jnp.where(is_invalid(rows.y, rows.weight, l2), jnp.nan, rows.weight.sum())
    return as_params(params, rows.X), rows, total


def _summed(kernel: sums.Kernel, params: Params, rows: Labelled) -> tuple[Array, ...]:
    with our_arithmetic():
        return tuple(map(jnp.asarray, kernel(PlainBlock.of_labels(*rows), pack(params))))


@jax.jit
def loss(
    params: Params,
    X: ArrayLike,
    y: ArrayLike,
    *,
    l2: ArrayLike = 0.0,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Array:
    """The objective J. It shares no formula with `gradient`, so autodiff of it checks that.

    Args:
        params: The coefficients and the intercept.
        X, y: The features as (rows, columns), and labels from 0 to 1.
        l2: The L2 penalty.
        sample_weight, offset: For each row, its weight and a known part of its logit.

    >>> import jaxlr
    >>> params, X, y = jaxlr.Params([0.0], 0.0), [[1.0], [3.0]], [0, 1]
    >>> round(float(jaxlr.loss(params, X, y)), 4)
    0.6931
    """
    params, rows, total = _checked(params, X, y, sample_weight, offset, l2)
    # Not `coef @ X.T`, whose derivative would copy X to transpose it.
    z = jnp.tensordot(params.coef, rows.X, (0, 1), precision="highest") + params.intercept
    z = z if rows.offset is None else z + rows.offset
    against_label = jnp.where(rows.y >= 0.5, -z, z)
    losses = jnp.logaddexp(0, against_label) - jnp.minimum(rows.y, 1 - rows.y) * against_label
    return (matmul(losses, rows.weight) + l2 * jnp.sum(params.coef**2) / 2) / total


@jax.jit
def gradient(
    params: Params,
    X: ArrayLike,
    y: ArrayLike,
    *,
    l2: ArrayLike = 0.0,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Params:
    """The hand-derived gradient of J, as `Params`.

    Args:
        params, X, y, l2, sample_weight, offset: As for `loss`.

    >>> import jaxlr
    >>> params, X, y = jaxlr.Params([0.0], 0.0), [[1.0], [3.0]], [0, 1]
    >>> jaxlr.gradient(params, X, y).coef.tolist()
    [-0.5]
    """
    params, rows, total = _checked(params, X, y, sample_weight, offset, l2)
    summed = unpack(_summed(sums.loss_and_gradient, params, rows)[1])
    return Params((summed.coef + l2 * params.coef) / total, summed.intercept / total)


@jax.jit
def hessian(
    params: Params,
    X: ArrayLike,
    y: ArrayLike,
    *,
    l2: ArrayLike = 0.0,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Array:
    """The hand-derived second derivative of J, with the intercept last.

    Args:
        params, X, y, l2, sample_weight, offset: As for `loss`.

    >>> import jaxlr
    >>> params, X, y = jaxlr.Params([0.0], 0.0), [[1.0], [3.0]], [0, 1]
    >>> jaxlr.hessian(params, X, y).tolist()
    [[1.25, 0.5], [0.5, 0.25]]
    """
    params, rows, total = _checked(params, X, y, sample_weight, offset, l2)
    penalty = jnp.diag(jnp.append(jnp.full_like(params.coef, l2), 0))
    return (_summed(sums.hessian, params, rows)[0] + penalty) / total
