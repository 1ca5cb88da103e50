"""The objective and its hand-derived derivatives.

With row weights s, S = sum(s), z = X @ coef + intercept and p = sigmoid(z):

    J           = (sum(s * logloss(z, y)) + l2/2 * |coef|^2) / S
    d coef      = (X.T @ (s * (p - y)) + l2 * coef) / S
    d intercept = sum(s * (p - y)) / S

X is (rows, n); y and s are (rows,); y holds 0 and 1.
"""

from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxlr.errors import InputError

# GPUs multiply float32 in TF32, with three digits, unless told otherwise.
matmul = partial(jnp.matmul, precision="highest")


class Params(NamedTuple):
    """A coefficient per column, and the intercept, as JAX or NumPy values."""

    coef: Any
    intercept: Any


def pack(params: Params) -> Array:
    """Parameters as one vector, intercept last."""
    return jnp.append(params.coef, params.intercept)


def unpack(point: Array | np.ndarray) -> Params:
    return Params(point[..., :-1], point[..., -1])


class Block(NamedTuple):
    """Some rows. The sums below are over one block, before the penalty and the division by S."""

    X: Array
    y: Array
    weight: Array
    row_axis: int = 0  # of X
    multiplies_out: bool = False  # for one lane, where that beats a matrix-vector product

    def column_sums(self, per_row: Array, cells: Array | None = None) -> Array:
        """X.T @ per_row, or the same of other `cells` that are laid out like X."""
        return self._times(per_row, self.X if cells is None else cells, self.row_axis)

    def row_sums(self, coef: Array) -> Array:
        """X @ coef."""
        return self._times(coef, self.X, 1 - self.row_axis)

    def _times(self, vector: Array, cells: Array, axis: int) -> Array:
        if self.multiplies_out and len(vector) > 32:
            return (cells * jnp.expand_dims(vector, 1 - axis)).sum(axis)
        return contract(vector, cells, axis)


def contract(vector: Array, other: Array, axis: int = 0) -> Array:
    """Sum a lane's `vector` against one axis of `other`.

    With the lane's operand first, `vmap` keeps rows on the last axis, where the CPU
    vectorises them. The other order costs a transpose per block and triples the time.
    """
    return lax.dot_general(vector, other, (((0,), (axis,)), ((), ())), precision="highest")


def sum_rows(values: Array) -> Array:
    """A sum, as a matrix-vector product where it is long: XLA's reductions are slower on a CPU."""
    if len(values) % 128 or len(values) < 1024:
        return contract(values, jnp.ones_like(values))
    # Keep this a vector of ones. jaxlib 0.10.2 miscompiles a sum fused onto a matrix product.
    return matmul(values.reshape(-1, 128), jnp.ones(128, values.dtype)).sum()


def logits(params: Params, block: Block) -> Array:
    return block.row_sums(params.coef) + params.intercept


def sigmoid(z: ArrayLike) -> Array:
    """1 / (1 + exp(-z)), finite at any logit."""
    z = jnp.asarray(z)
    return lax.logistic(z.astype(jnp.result_type(z, float)))


def _lesser_probability(z: Array) -> Array:
    """min(p, 1 - p): the one exponential from which loss, residual and curvature all follow."""
    return sigmoid(-jnp.abs(z))


@cache
def _log_polynomial(bits: int) -> list[float]:
    """Coefficients in 4q - 1, highest first, of -log(1 - q) / q on [0, 1/2], to rounding."""
    series = np.polynomial.Chebyshev.interpolate(
        lambda q: -np.log1p(-q) / q, deg=9 if bits <= 32 else 19, domain=[0, 0.5]
    )
    return np.polynomial.chebyshev.cheb2poly(series.coef)[::-1].tolist()


def _rounded_error(z: Array, y: Array) -> Array:
    return jnp.where(z >= 0, 1 - y, -y)


def loss_sum(z: Array, block: Block) -> Array:
    """sum(s * logloss(z, y)). A polynomial stands in for log1p, which costs more than the rest."""
    q = _lesser_probability(z)
    highest, *rest = _log_polynomial(jnp.finfo(z.dtype).bits)
    centred, series = 4 * q - 1, jnp.full_like(q, highest)
    for coefficient in rest:
        series = series * centred + coefficient
    return sum_rows(block.weight * (_rounded_error(z, block.y) * z + q * series))


def gradient_sum(z: Array, block: Block) -> Params:
    """X.T @ (s * (p - y)) and sum(s * (p - y)), with p - y accurate where p rounds to y."""
    q = _lesser_probability(z)
    residual = block.weight * (_rounded_error(z, block.y) + jnp.where(z >= 0, -q, q))
    return Params(block.column_sums(residual), sum_rows(residual))


def curvature(z: Array) -> Array:
    """p * (1 - p), accurate where p rounds to 1."""
    q = _lesser_probability(z)
    return q * (1 - q)


def hessian_sum(z: Array, block: Block) -> Array:
    """A.T @ diag(s * p * (1 - p)) @ A, where A is X with a last column of ones."""
    bend = block.weight * curvature(z)
    edge = jnp.append(block.column_sums(bend), sum_rows(bend))
    by_column = block.X if block.row_axis else block.X.T
    inner = matmul(by_column * bend, by_column.T)
    return jnp.block([[inner, edge[:-1, None]], [edge]])


def as_block(
    X: ArrayLike, y: ArrayLike, weight: ArrayLike | None, params: Params | None = None
) -> Block:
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
    return Block(X.astype(dtype), y.astype(dtype), weight.astype(dtype))


def as_params(params: Params, X: Array) -> Params:
    """Check that `params` fit the columns of X, and give them its type."""
    coef, intercept = (jnp.asarray(part, X.dtype) for part in params)
    if coef.shape != X.shape[1:] or intercept.size != 1:
        raise InputError(
            f"X has {X.shape[1]} columns, so coef must be ({X.shape[1]},) and the intercept "
            f"one number; got {coef.shape} and {intercept.shape}."
        )
    return Params(coef, intercept.reshape(()))


def is_invalid(y: Array, *unsigned: Any) -> Array:
    """Whether a label is outside 0 to 1, or any of the others (weights, penalties) is negative."""
    leaves = jax.tree.leaves((y, 1 - y, unsigned))
    return jnp.stack([jnp.any(leaf < 0) for leaf in leaves]).any()


def _evaluate(
    params: Params, X: ArrayLike, y: ArrayLike, weight: ArrayLike | None, l2: ArrayLike
) -> tuple[Params, Block, Array, Array]:
    """The checked arguments, the logits, and S. For invalid input S is NaN, and so the result."""
    if jnp.ndim(l2):
        raise InputError(f"l2 must be one number; got shape {jnp.shape(l2)}. Use vmap for several.")
    block = as_block(X, y, weight, params)
    params = as_params(params, block.X)
    total = jnp.where(is_invalid(block.y, block.weight, l2), jnp.nan, block.weight.sum())
    return params, block, logits(params, block), total


@jax.jit
def loss(
    params: Params,
    X: ArrayLike,
    y: ArrayLike,
    *,
    l2: ArrayLike = 0.0,
    sample_weight: ArrayLike | None = None,
) -> Array:
    """The objective J. It shares no formula with `gradient`, so autodiff of it checks that."""
    params, block, z, total = _evaluate(params, X, y, sample_weight, l2)
    against_label = jnp.where(block.y >= 0.5, -z, z)
    rows = jnp.logaddexp(0, against_label) - jnp.minimum(block.y, 1 - block.y) * against_label
    return (contract(rows, block.weight) + l2 * jnp.sum(params.coef**2) / 2) / total


@jax.jit
def gradient(
    params: Params,
    X: ArrayLike,
    y: ArrayLike,
    *,
    l2: ArrayLike = 0.0,
    sample_weight: ArrayLike | None = None,
) -> Params:
    """The hand-derived gradient of J."""
    params, block, z, total = _evaluate(params, X, y, sample_weight, l2)
    summed = gradient_sum(z, block)
    return Params((summed.coef + l2 * params.coef) / total, summed.intercept / total)


@jax.jit
def hessian(
    params: Params,
    X: ArrayLike,
    y: ArrayLike,
    *,
    l2: ArrayLike = 0.0,
    sample_weight: ArrayLike | None = None,
) -> Array:
    """The hand-derived (n + 1, n + 1) second derivative of J, intercept last."""
    params, block, z, total = _evaluate(params, X, y, sample_weight, l2)
    penalty = jnp.diag(jnp.append(jnp.full_like(params.coef, l2), 0))
    return (hessian_sum(z, block) + penalty) / total
