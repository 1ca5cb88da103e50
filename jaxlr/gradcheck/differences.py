"""A function near one point: its values, central differences and autodiff.

Call these under `jax.enable_x64(True)`. Moves and slopes are in the point's own scale, where
round-off is about the same size in every coordinate.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial
from numpy.typing import DTypeLike

from jaxlr.errors import InputError
from jaxlr.gradcheck.flattening import Flattening
from jaxlr.kernels.compiling import compiled, is_small_job
from jaxlr.kernels.traced_rows import runs_on_cpu
from jaxlr.type_aliases import Array

Callback = Callable[..., Any]  # a function of the user's, which may return anything
RowArrays = tuple[Array | None, ...]  # what such a function takes after the parameters

EPS = float(np.finfo(np.float64).eps)
_BATCH_CELLS = 2**22  # rows x parameter vectors held at once: 32 MB for each temporary
# Vectors in a batch. With only two sizes, a function is compiled at most twice.
_FEW_VECTORS, _MANY_VECTORS = 32, 128
_SHORTER_STEPS = (1e-2, 1e-4)  # as shares of the first; round-off swamps any below these
_SETTLED = 1e-8  # of a slope: far enough below the cut for "ok" to need no shorter step
_UNSETTLED = 1e-4  # of a slope: so much, if no shorter step lessens it, is a kink


class Point(NamedTuple):
    """Parameters as one vector."""

    name: str
    theta: np.ndarray
    scale: np.ndarray  # a move of 1 / scale[j] in theta[j] is a large one
    l2: float | None = None  # the penalty that `check_gradient` uses there


class Slopes(NamedTuple):
    value: np.ndarray
    uncertainty: np.ndarray  # a bound on each one's error; infinite at a kink


class RoundOff(NamedTuple):
    """Bounds on the rounding errors at a point; NaN if the function is not finite there."""

    of_gradient: float
    of_difference: float


class Compilation(NamedTuple):
    """What a function's programs are compiled for, beside shapes."""

    layout: Flattening
    is_small: bool


@compiled
def _values(static: Compilation, function: Partial, thetas: Array, arguments: RowArrays) -> Array:
    return jax.vmap(lambda theta: function(static.layout.tree(theta), *arguments))(thetas)


@compiled
def _autodiff(static: Compilation, function: Partial, theta: Array, arguments: RowArrays) -> Array:
    return jax.grad(lambda at: function(static.layout.tree(at), *arguments).sum())(theta)


def batched_values(
    static: Compilation, function: Partial, thetas: np.ndarray, arguments: RowArrays, rows: int
) -> np.ndarray:
    size = _MANY_VECTORS if len(thetas) > _MANY_VECTORS else _FEW_VECTORS
    size = min(size, max(1, _BATCH_CELLS // rows))
    # Whole batches only, so that one compiled program serves them all.
    batches = np.resize(thetas, (-(-len(thetas) // size), size, thetas.shape[1]))
    values = [np.asarray(_values(static, function, batch, arguments)) for batch in batches]
    return np.concatenate(values)[: len(thetas)]


@dataclass(frozen=True)
class Probe:
    """A function and its claimed gradient, each written in JAX or NumPy, at one point.

    Both take the parameters and then `arguments`, of which `on_device` is JAX's copy.
    """

    function: Partial
    gradient: Callback
    layout: Flattening
    point: Point
    arguments: RowArrays = ()
    on_device: RowArrays = ()
    rows: int = 2**17  # that the function sums over; a generous guess where that is unknown
    dtype: DTypeLike = np.float64

    @property
    def compilation(self) -> Compilation:
        width = len(self.point.theta)  # a check takes four values for each coordinate
        is_small = is_small_job(self.rows, width, 4 * width + _FEW_VECTORS)
        return Compilation(self.layout, is_small and runs_on_cpu(self.on_device))

    @cached_property
    def automatic(self) -> np.ndarray | None:
        """The gradient by autodiff, unless JAX cannot trace the function."""
        theta = self.point.theta.astype(self.dtype)
        try:
            return np.asarray(_autodiff(self.compilation, self.function, theta, self.on_device))
        except Exception:  # a real fault shows when it is called plainly
            return None

    def _call(self, function: Callback, theta: np.ndarray) -> object:
        theta = np.array(theta, self.dtype)
        try:
            return function(self.layout.tree(theta), *self.arguments)
        except (AttributeError, jax.errors.TracerArrayConversionError):  # it needs JAX arrays
            return function(self.layout.tree(jax.device_put(theta)), *self.on_device)

    @cached_property
    def claimed(self) -> np.ndarray:
        """The gradient under test, in the precision that it came in."""
        return self.layout.vector(self._call(self.gradient, self.point.theta))

    def values(self, moves: np.ndarray) -> np.ndarray:
        """The function at the point plus each row of `moves`."""
        thetas = (self.point.theta + moves / self.point.scale).astype(self.dtype)
        if self.automatic is None:
            values = np.array([self._call(self.function, theta) for theta in thetas])
        else:
            values = batched_values(
                self.compilation, self.function, thetas, self.on_device, self.rows
            )
        is_precise = values.dtype.kind == "f" and values.itemsize >= thetas.itemsize
        if values.size != len(thetas) or not is_precise:
            raise InputError(
                f"The function returned {values.dtype} of shape {values.shape[1:]}. Differences "
                "need one number in the precision of its input: remove any cast, and sum the rows."
            )
        return values.ravel()

    @cached_property
    def value(self) -> float:
        return float(self.values(np.zeros((1, len(self.point.theta))))[0])

    @property
    def magnitude(self) -> float:
        """The size of the terms that the function adds up."""
        return abs(self.value)

    def round_off(self, step: float) -> RoundOff:
        """The factors are margins, wide enough that no right gradient in the tests is faulted."""
        rng, point, magnitude = np.random.default_rng(0), self.point, self.magnitude
        offsets, direction = rng.uniform(0, 16, 16), rng.normal(size=len(point.theta))
        # On one side only, so that a kink at the point is not taken for noise.
        nearby = self.values(np.outer(offsets, step * direction / np.linalg.norm(direction)))
        if not np.isfinite(nearby.sum() + magnitude):
            return RoundOff(np.nan, np.nan)
        # Large terms that cancel, as in a logit, leave their round-off behind.
        length = np.linalg.norm(point.theta * point.scale)
        size = abs(nearby[0]) + magnitude * (1 + length)
        # A function written carelessly is noisier than that: measure its scatter about a cubic.
        rise = nearby - nearby[0]
        cubic = np.polyfit(offsets, rise, 3)
        scatter = np.abs(rise - np.polyval(cubic, offsets)).max()
        summing = magnitude * 10 * np.sqrt(self.rows)
        # Even where the function is zero, rounding its argument moves a gradient by the curvature.
        curvature = 2 * abs(cubic[1]) / step**2
        return RoundOff(
            of_gradient=16 * EPS * (size + summing + curvature * length),
            of_difference=(8 * EPS * size + 4 * scatter) / step + magnitude * step**2,
        )

    def differences(self, directions: np.ndarray, step: float) -> Slopes:
        """Central differences. A second step, twice as long, shows their uncertainty."""
        moves = np.concatenate([directions * step * times for times in (1, -1, 2, -2)])
        ahead, behind, far_ahead, far_behind = np.split(self.values(moves) - self.value, 4)
        slope, far_slope = (ahead - behind) / (2 * step), (far_ahead - far_behind) / (4 * step)
        # Curvature cancels from this, which leaves the jump in slope at a kink.
        jump = (4 * (ahead + behind) - (far_ahead + far_behind)) / (2 * step)
        return Slopes(slope, np.nan_to_num(2 * abs(slope - far_slope) + abs(jump), nan=np.inf))

    def slopes(self, directions: np.ndarray, step: float, noise: float) -> Slopes:
        """Along each direction, with shorter steps where it curves sharply or a kink is near."""
        slope, uncertainty = self.differences(directions, step)
        # The uncertainty is a sum of five values, each with its noise.
        is_settled = uncertainty <= 8 * noise + _SETTLED * abs(slope)
        uncertainty = np.where(is_settled, 0, uncertainty) + noise
        first_uncertainty = uncertainty.copy()
        for share in _SHORTER_STEPS:
            if len(again := np.flatnonzero(~is_settled & (uncertainty > noise / share))):
                closer, left = self.differences(directions[again], step * share)
                better = left + noise / share < uncertainty[again] / 2
                slope[again[better]] = closer[better]
                uncertainty[again[better]] = left[better] + noise / share
        is_stuck = ~is_settled & (uncertainty == first_uncertainty)
        is_kink = is_stuck & ~(uncertainty <= _UNSETTLED * abs(slope))
        return Slopes(slope, np.where(is_kink, np.inf, uncertainty))

    def coordinate_slopes(self, step: float, noise: float) -> Slopes:
        return self.slopes(np.eye(len(self.point.theta)), step, noise)
