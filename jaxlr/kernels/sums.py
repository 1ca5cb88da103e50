"""The objective's hand-derived sums over one block of rows, for NumPy and JAX alike.

With u a row's wrong logit, a its signed row and s its weight:

    loss     = sum(s * log(1 + exp(u)))
    gradient = sum(s * sigmoid(u) * a)                      which is X.T @ (s * (p - y))
    Hessian  = sum(s * sigmoid(u) * sigmoid(-u) * a a.T)

Penalties, and the division by the total weight, are the solver's business.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from jaxlr.kernels import units
from jaxlr.kernels.arrays import Array, Matrices, PerLane, PerRow, Points, dot, inner, namespace
from jaxlr.kernels.blocks import Block, weighted, weighted_sum, wrong_logits

# Past this, sigmoid(u) is 1 and log(1 + exp(u)) is u to rounding, and exp(u) still fits float32.
_SATURATED = 60
_OUTLIER = 100  # times a column's ordinary size


@dataclass(frozen=True)
class Kernel:
    """A function of a block and of arrays with a row per lane, whose results combine by block."""

    function: Callable[..., tuple[Array, ...]]
    combine: Literal["add", "maximum"] = "add"
    copies_rows: bool = False  # for each lane, so that it needs smaller blocks

    def __call__(self, block: Block, *per_lane: Array) -> tuple[Array, ...]:
        return self.function(block, *per_lane)


def _odds(wrong: PerRow) -> tuple[PerRow, bool]:
    """The one exponential behind a row's loss and residual, and whether any may be capped."""
    xp = namespace(wrong)
    if isinstance(wrong, np.ndarray) and wrong.max() < _SATURATED:  # looking is cheaper
        return xp.exp(wrong), False
    return xp.exp(xp.minimum(wrong, _SATURATED)), True


@cache
def _log_polynomial(bits: int) -> list[float]:
    """Coefficients in 4q - 1, highest first, of -log(1 - q) / q on [0, 1/2], to rounding."""
    series = np.polynomial.Chebyshev.interpolate(
        lambda q: -np.log1p(-q) / q, deg=9 if bits <= 32 else 19, domain=[0, 0.5]
    )
    return np.polynomial.chebyshev.cheb2poly(series.coef)[::-1].tolist()


def _hard_losses(wrong: PerRow, odds: PerRow, is_capped: bool) -> PerRow:
    xp = namespace(wrong)
    if xp is np:
        losses = np.maximum(np.log1p(odds), wrong) if is_capped else np.log1p(odds)
    else:  # XLA's log1p would double the time of a pass on few columns
        lesser = xp.minimum(odds, 1) / (1 + odds)
        centred, (series, *rest) = 4 * lesser - 1, _log_polynomial(8 * wrong.dtype.itemsize)
        for coefficient in rest:
            series = series * centred + coefficient
        losses = xp.maximum(wrong, 0) + lesser * series
    return losses


def _losses(block: Block, wrong: PerRow, odds: PerRow, is_capped: bool) -> PerRow:
    losses = _hard_losses(wrong, odds, is_capped)
    return losses if block.softness is None else losses - block.softness * wrong


def row_losses(wrong: PerRow) -> PerRow:
    """Each row's log loss, for labels of 0 and 1."""
    return _hard_losses(wrong, *_odds(wrong))


def _residuals(block: Block, odds: PerRow) -> PerRow:
    """|p - y|, accurate where p rounds to y."""
    residuals = odds / (1 + odds)
    return residuals if block.softness is None else residuals - block.softness


def row_residuals(block: Block, wrong: PerRow) -> PerRow:
    """p - y, times the row's sign."""
    return _residuals(block, _odds(wrong)[0])


def curvatures(wrong: PerRow) -> PerRow:
    """p * (1 - p), accurate where p rounds to 1."""
    xp = namespace(wrong)
    odds = xp.exp(-xp.abs(wrong))
    return odds / (1 + odds) ** 2


def gram(design: Array, roots: PerRow) -> Matrices:
    """design.T @ diag(roots**2) @ design, in the symmetric form that BLAS does in half the time."""
    by_column = design.T
    if isinstance(design, np.ndarray) and roots.size > len(design):  # long runs, for many lanes
        by_column = by_column.copy()
    rooted = by_column * roots[..., None, :]
    if isinstance(design, np.ndarray):
        return rooted @ rooted.mT
    return namespace(design).einsum("...im,...jm", rooted, rooted)  # which transposes nothing


def _unit_weights(block: Block) -> PerRow:
    if block.weight is None:
        return namespace(block.sign).ones_like(block.sign)[None]
    return block.weight if block.weight.ndim > 1 else block.weight[None]


def _weight(block: Block, like: PerLane) -> PerLane:
    xp = namespace(like)
    return xp.zeros_like(like) + weighted_sum(block, xp.ones_like(block.sign))


@Kernel
def loss(block: Block, points: Points) -> tuple[PerLane, PerLane]:
    """With the rows' weight, by which to divide it."""
    wrong = wrong_logits(block, points)
    losses = weighted_sum(block, _losses(block, wrong, *_odds(wrong)))
    return losses, _weight(block, losses)


@Kernel
def loss_and_gradient(block: Block, points: Points) -> tuple[PerLane, Points]:
    wrong = wrong_logits(block, points)
    odds, is_capped = _odds(wrong)
    losses = weighted_sum(block, _losses(block, wrong, odds, is_capped))
    return losses, block.signed_sum(_residuals(block, odds))


@Kernel
def right_answers(block: Block, points: Points) -> tuple[PerLane]:
    """The weight of the rows on their own side of one half, which itself counts as positive."""
    wrong = wrong_logits(block, points)
    is_right = (wrong < 0) | ((wrong == 0) & (block.sign < 0))
    return (weighted_sum(block, is_right.astype(wrong.dtype)),)


@Kernel
def moment_sums(block: Block) -> tuple[PerLane, PerLane, Points, Points, Points]:
    """The weight of each class; and the sums of the columns, their squares, and them times y."""
    weights, y = _unit_weights(block), (1 - block.sign) / 2
    if block.softness is not None:
        y = y + block.sign * block.softness
    positives, negatives = (
        dot(weights, c) if y.ndim == 1 else inner(weights, c) for c in (y, 1 - y)
    )
    return positives, negatives, *block.column_sums(weights, y)


@Kernel
def log_sizes(block: Block) -> tuple[Points, Points]:
    return units.log_sizes(block.design(), (_unit_weights(block) > 0).astype(block.X.dtype))


@Kernel
def gram_times(block: Block, vectors: Points) -> tuple[Points]:
    """The weighted Gram matrix of the columns times each vector, without forming the matrix."""
    return (block.signed_sum(block.signed_product(vectors)),)


@Kernel
def hessian_diagonal(block: Block, points: Points) -> tuple[Points]:
    """With outliers clipped.

    A well-fitted outlier has a huge curvature that vanishes one step further on. Counting it
    would make a coefficient look settled while the ordinary rows still pull at it.
    """
    return (block.sum_squares(weighted(block, curvatures(wrong_logits(block, points))), _OUTLIER),)


def _hessian(block: Block, points: Points) -> tuple[Matrices, PerLane]:
    """With the rows' weight, by which to divide it."""
    row_curvatures = weighted(block, curvatures(wrong_logits(block, points)))
    hessians = gram(block.design(), namespace(points).sqrt(row_curvatures))
    return hessians, _weight(block, hessians[..., 0, 0])


def _gradient_gram(block: Block, points: Points) -> tuple[Matrices]:
    """The sum of each row's gradient times its own transpose."""
    residuals = _residuals(block, _odds(wrong_logits(block, points))[0])
    return (gram(block.design(), weighted(block, residuals)),)


def _firth(block: Block, points: Points, roots: Matrices) -> tuple[PerLane, Points, Matrices]:
    """The loss; and its derivatives once each row's leverage is added, half to each class.

    `roots @ roots.T` is the inverse of the Hessian.
    """
    wrong, design = wrong_logits(block, points), block.design()
    (odds, is_capped), row_curvatures = _odds(wrong), curvatures(wrong)
    residuals = _residuals(block, odds)
    leverages = row_curvatures * ((design @ roots) ** 2).sum(axis=-1)
    heavier = weighted(block, row_curvatures * (1 + leverages))
    return (
        weighted_sum(block, _losses(block, wrong, odds, is_capped)),
        block.signed_sum(residuals + leverages * (residuals - 0.5)),
        gram(design, heavier**0.5),
    )


def _margin_extremes(block: Block, points: Points, steps: Points) -> tuple[PerLane, ...]:
    """Four maxima over the rows that have weight.

    They are: the wrong logit without any offset, how much the step lowers it, how much the step
    raises it, and that move as a share of 1 + |logit|.
    """
    xp = namespace(points)
    wrong, move = block.signed_product(points), block.signed_product(steps)
    each = [wrong, -move, move, xp.abs(move) / (1 + xp.abs(wrong))]
    if block.softness is not None:  # such a row is hurt by a move either way
        each[0] = xp.where(block.softness > 0, abs(wrong), wrong)
        each[2] = xp.where(block.softness > 0, abs(move), move)
    if block.weight is not None:
        each = [xp.where(block.weight > 0, values, -xp.inf) for values in each]
    return tuple(values.max(axis=-1) for values in each)


hessian = Kernel(_hessian, copies_rows=True)
gradient_gram = Kernel(_gradient_gram, copies_rows=True)
firth = Kernel(_firth, copies_rows=True)
margin_extremes = Kernel(_margin_extremes, combine="maximum")
