"""The passes over the rows that solvers are made of. A `point` is packed parameters."""

import jax.numpy as jnp
from jax import Array

from jaxlr.kernels.columns import Columns
from jaxlr.kernels.objective import (
    Block,
    Params,
    contract,
    curvature,
    gradient_sum,
    hessian_sum,
    logits,
    loss_sum,
    pack,
    sum_rows,
    unpack,
)
from jaxlr.kernels.rows import (
    Rows,
    accumulate,
    block_rows,
    max_blocks,
    on_cpu,
    spread_index,
    sum_blocks,
)

_LEAST_SAMPLE = 2000
_OUTLIER = 100  # times a column's ordinary size


def mean_loss(rows: Rows, point: Array) -> Array:
    """The weighted mean log loss, without a penalty."""
    params = unpack(point)
    summed, total = sum_blocks(
        rows, lambda block: (loss_sum(logits(params, block), block), sum_rows(block.weight))
    )
    return summed / total


def accuracy(rows: Rows, point: Array) -> Array:
    """The weighted share of rows on the right side of a probability of one half."""

    def summand(block: Block) -> tuple[Array, Array]:
        right = jnp.where(logits(unpack(point), block) >= 0, block.y, 1 - block.y)
        return sum_rows(block.weight * right), sum_rows(block.weight)

    right, total = sum_blocks(rows, summand)
    return right / total


def loss_and_gradient_sums(rows: Rows, point: Array) -> tuple[Array, Array]:
    params = unpack(point)

    def summand(block: Block) -> tuple[Array, tuple[Array, Array]]:
        z = logits(params, block)
        return loss_sum(z, block), gradient_sum(z, block)

    summed, slopes = sum_blocks(rows, summand)
    return summed, pack(slopes)  # type: ignore[arg-type]


def audit_sums(
    rows: Rows, point: Array, held_out: Rows | None
) -> tuple[Array, Array, Array | None]:
    """The loss, the Hessian's diagonal with outliers clipped, and the mean held-out loss.

    `held_out` is the same rows under other weights.
    A well-fitted outlier has huge curvature that vanishes a step further on. Counting it
    would make a coefficient look settled while the ordinary rows still pull at it.
    """
    params = unpack(point)

    def summand(block: Block, other: Block | None = None) -> tuple[Array, ...]:
        z = logits(params, block)
        bend = block.weight * curvature(z)
        diagonal = block.column_sums(bend, jnp.minimum(block.X**2, _OUTLIER**2))
        sums = loss_sum(z, block), diagonal, sum_rows(bend)
        return sums if other is None else (*sums, loss_sum(z, other), sum_rows(other.weight))

    summed, diagonal, corner, *held = sum_blocks(rows, summand, beside=held_out)
    return summed, jnp.append(diagonal, corner), held[0] / held[1] if held else None


def sample_stride(rows: Rows, wanted: int | Array) -> Array:
    return jnp.maximum(rows.real_count // jnp.maximum(wanted, _LEAST_SAMPLE), 1).astype(jnp.int32)


def sampled_hessian(rows: Rows, point: Array, columns: Columns, stride: Array) -> Array:
    """The Hessian of the mean log loss, from one row in every `stride`."""
    params = unpack(point)
    if rows.capacity * rows.shards < 2 * _LEAST_SAMPLE:  # the stride is 1, so spare the gather
        summed = sum_blocks(rows, lambda block: hessian_sum(logits(params, block), block))
        return summed / columns.total
    # Each lane weighs its own copy of a block.
    size = block_rows(rows.lanes * rows.columns // 16 + 1, 1)
    size = min(size, 1024 if on_cpu() else 2**14, rows.capacity)

    def term(i: Array) -> tuple[Array, Array, Array]:
        block = rows.take(spread_index(i * size + jnp.arange(size, dtype=jnp.int32), stride))
        hessian = hessian_sum(logits(params, block), block)
        return hessian, block.column_sums(block.weight, block.X**2), sum_rows(block.weight)

    sums = accumulate(term, -(-rows.count // (size * stride)), -(-rows.capacity // size))
    hessian, squares, weight = rows.across_devices(sums)
    weight = jnp.where(weight > 0, weight, 1)
    # Rare values that the sample missed count as if their rows had the mean curvature.
    missed = jnp.maximum(columns.mean_square - 2 * squares / weight, 0) * hessian[-1, -1]
    return (hessian + jnp.diag(jnp.append(missed, 0))) / weight


def covariance_times(rows: Rows, mean: Array, vector: Array) -> Array:
    """C.T @ (s * (C @ vector)), where C is X less its weighted `mean` (or less zero)."""
    centred = Params(vector, -contract(vector, mean))
    return sum_blocks(rows, lambda block: block.column_sums(block.weight * logits(centred, block)))


def margin_extremes(rows: Rows, point: Array, step: Array) -> Array:
    """Four maxima over the weighted rows; a margin is a logit signed towards the row's label.

    They are: minus a margin, what `step` adds to a margin, what it takes from one, and what
    it moves a logit as a share of 1 + |logit|.
    """

    def largest(block: Block) -> Array:
        z, move = logits(unpack(point), block), logits(unpack(step), block)

        def against(values: Array) -> Array:
            # A label strictly between 0 and 1 is hurt by a move either way.
            return jnp.where(block.y == 1, -values, jnp.where(block.y == 0, values, abs(values)))

        each = jnp.stack([against(z), -against(move), against(move), abs(move) / (1 + abs(z))])
        return jnp.where(block.weight > 0, each, -jnp.inf).max(1)

    return max_blocks(rows, largest, jnp.full(4, -jnp.inf, point.dtype))
