"""What the solvers need to know about the columns: origins, units and moments."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlr.kernels.objective import Block, Params, sum_rows
from jaxlr.kernels.rows import Rows, spread_index, sum_blocks

_SAMPLE_ROWS = 63


class Columns(NamedTuple):
    """Weighted statistics of one fold's training rows, in the units that the solvers see."""

    total: Array  # S, the sum of the row weights
    positives: Array  # the weights of the positive rows, summed
    negatives: Array
    mean: Array
    variance: Array  # exactly 0 for a constant column
    mean_times_y: Array

    @property
    def mean_square(self) -> Array:
        return self.variance + self.mean**2


class Units(NamedTuple):
    """The map between the columns of X and the conditioned ones, for NumPy and JAX arrays."""

    centre: Any
    gain: Any

    def to_params(self, conditioned: Params) -> Params:
        coef = conditioned.coef * self.gain
        return Params(coef, conditioned.intercept - (coef * self.centre).sum(-1))

    def from_params(self, params: Params) -> Params:
        shift = (params.coef * self.centre).sum(-1)
        return Params(params.coef / self.gain, params.intercept + shift)


def _sample(rows: Rows) -> Array:
    """A few spread-out rows, the same ones however the rows are divided among devices."""
    count = rows.real_count
    slots = jnp.arange(_SAMPLE_ROWS, dtype=count.dtype)
    index = spread_index(slots, jnp.maximum(count // _SAMPLE_ROWS, 1)) % count - rows.first
    held = (index >= 0) & (index < rows.count)
    return rows.across_devices(jnp.where(held[:, None], rows.take(index).X, 0))


def _log_sizes(X: Array) -> tuple[Array, Array]:
    """For each column, the sum of log2 of its non-zero sizes, roughly, and their number."""
    info = jnp.finfo(X.dtype)
    bits = lax.bitcast_convert_type(jnp.abs(X), f"int{info.bits}")
    exponents = jnp.where(X != 0, (bits >> info.nmant) - (info.maxexp - 1), 0).astype(X.dtype)
    return exponents.sum(0), (X != 0).astype(X.dtype).sum(0)


def condition(rows: Rows, centred: bool, in_any_lane: Callable[[Array], Array] = jnp.any) -> Rows:
    """Shift each column by a median, and scale it so that an ordinary non-zero value is near 1.

    A median is one of the column's own values: constants become exact zeros and rare flags
    stay sparse. Weights play no part, so all lanes share the result.
    """
    sample = _sample(rows)
    centre = jnp.zeros_like(sample[0])
    if centred:
        few = sample[::3]
        below = (few[:, None] > few[None]).sum(1)
        centre = jnp.where(below <= len(few) // 2, few, -jnp.inf).max(0)
    sample, shifted = sample - centre, replace(rows, centre=centre, gain=jnp.ones_like(centre))
    logs, counts = lax.cond(
        in_any_lane((sample == 0).all(axis=0).any()),
        lambda: sum_blocks(shifted, lambda block: _log_sizes(block.X)),
        lambda: _log_sizes(sample),
    )
    # A geometric mean, which outliers do not move; but not so small that squares overflow.
    size = jnp.maximum(jnp.exp2(logs / jnp.maximum(counts, 1)), 1e-9 * jnp.abs(sample).max(0))
    return replace(shifted, gain=1 / size)


def survey(rows: Rows) -> Columns:
    """One pass over conditioned rows."""

    def moments(block: Block) -> tuple[Array, ...]:
        weight, positive = block.weight, block.weight * block.y
        classes = sum_rows(positive), sum_rows(weight * (1 - block.y))
        squares = block.column_sums(weight, block.X**2)
        return *classes, block.column_sums(weight), squares, block.column_sums(positive)

    positives, negatives, sums, squares, positive_sums = sum_blocks(rows, moments)
    total = positives + negatives
    mean = sums / total
    variance = squares / total - mean**2

    eps = jnp.finfo(mean.dtype).eps
    round_off = 64 * eps * mean**2 + (eps * rows.centre * rows.gain) ** 2
    variance = jnp.where(variance <= round_off, 0, variance)
    return Columns(total, positives, negatives, mean, variance, positive_sums / total)
