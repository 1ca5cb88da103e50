"""Parameters in the units of X, and in the conditioned units that solvers work in."""

from typing import NamedTuple

import numpy as np

from jaxlr.kernels.arrays import Array, Points, append, inner, namespace

# Where the sample's rows lie. Multiples of the golden ratio are even, yet follow no period.
# So few are enough for a median and a typical size, which need only be rough.
_SAMPLE_PLACES = (np.arange(1, 64) * (5**0.5 - 1) / 2) % 1
_LEAST_SHARE = 1e-9  # of a column's largest value: scaled by less, its square could overflow


class Params(NamedTuple):
    """A coefficient per column, and the intercept, as JAX or NumPy values.

    Args:
        coef: The change in the logit for one unit of each column, as (columns,).
        intercept: The logit where every column is zero.

    >>> import jaxlr
    >>> jaxlr.Params(coef=[2.0, -1.0], intercept=0.5).intercept
    0.5
    """

    coef: Array
    intercept: Array


def pack(params: Params) -> Points:
    return append(params.coef, params.intercept)


def unpack(points: Points) -> Params:
    return Params(points[..., :-1], points[..., -1])


class Units(NamedTuple):
    """Solvers see the conditioned columns (X - centre) * gain.

    The centre is a median, and so one of the column's own values: a constant becomes exactly
    zero, and a rare flag stays sparse. The gain brings an ordinary non-zero value near 1.
    """

    centre: Array
    gain: Array

    def to_params(self, points: Points) -> Params:
        coef = points[..., :-1] * self.gain
        return Params(coef, points[..., -1] - inner(coef, self.centre))

    def to_points(self, params: Params) -> Points:
        return append(params.coef / self.gain, params.intercept + inner(params.coef, self.centre))


def sample_index(count: int, weights: Array | None) -> Array:
    """Some rows, drawn by weight: those without any may hold a code that stands for nothing."""
    if weights is None:
        return (_SAMPLE_PLACES * count).astype(np.int32)
    running = weights.cumsum()
    places = _SAMPLE_PLACES.astype(weights.dtype) * running[-1]
    return running.searchsorted(places).clip(0, count - 1)


def medians(sample: Array) -> Array:
    """Of a third of the sample's rows, since sorting is the dearest part of conditioning."""
    few = sample[::3]
    if isinstance(few, np.ndarray):
        return np.sort(few, axis=0)[len(few) // 2]
    xp, below = namespace(few), (few[:, None] > few).sum(axis=1)  # XLA sorts ten times slower
    return xp.where(below <= len(few) // 2, few, -xp.inf).max(axis=0)


def log_sizes(cells: Array, counted: Array) -> tuple[Array, Array]:
    """For each column, the sum of the logs of its non-zero sizes, and their number.

    `counted` weighs the rows.
    """
    xp = namespace(cells)
    is_zero = (cells == 0).astype(cells.dtype)
    return counted @ xp.log(xp.abs(cells) + is_zero), counted @ (1 - is_zero)


def gains(logs: Array, counts: Array, centred_sample: Array) -> Array:
    """From a geometric mean, which outliers do not move; but never so large as to overflow."""
    xp = namespace(logs)
    typical = xp.exp(logs / xp.maximum(counts, 1))
    return 1 / xp.maximum(typical, _LEAST_SHARE * xp.abs(centred_sample).max(axis=0))
