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
from jaxlr.kernels.compiling import compiled

Callback = Callable[..., Any]
EPS = float(np.finfo(np.float64).eps)
_BATCH_CELLS = 2**22  # rows x parameter vectors held at once
_SHORTER_STEPS = (1e-2, 1e-4)  # as shares of the first; round-off swamps any below these
_SETTLED = 1e-8  # of a slope: far enough below the cut for "ok" to need no shorter step
_UNSETTLED = 1e-4  # of a slope: so much doubt, which no shorter step lessens, is a kink


class Point(NamedTuple):
    """Parameters as one vector."""

    name: str
    theta: np.ndarray
    scale: np.ndarray  # a move of 1 / scale[j] in theta[j] is a large one
    l2: float | None = None  # the penalty that `check_gradient` uses there


class Slopes(NamedTuple):
    value: np.ndarray
    doubt: np.ndarray  # a bound on each one's error; infinite at a kink


def value_at(layout: Flattening, function: Callback, theta: Any, *arguments: Any) -> Any:
    return function(layout.tree(theta), *arguments)


@compiled
def _values(layout: Flattening, function: Partial, thetas: Any, *arguments: Any) -> Any:
    return jax.vmap(lambda theta: value_at(layout, function, theta, *arguments))(thetas)


@compiled
def autodiff(layout: Flattening, function: Partial, theta: Any, *arguments: Any) -> Any:
    return jax.grad(lambda at: value_at(layout, function, at, *arguments).sum())(theta)


def batched_values(
    layout: Flattening, function: Partial, thetas: np.ndarray, arguments: tuple[Any, ...], rows: int
) -> np.ndarray:
    size = min(max(1, _BATCH_CELLS // rows), 128 if len(thetas) > 128 else 32)
    # Whole batches only, so that one compiled program serves them all.
    batches = np.resize(thetas, (-(-len(thetas) // size), size, thetas.shape[1]))
    values = [np.asarray(_values(layout, function, batch, *arguments)) for batch in batches]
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
    arguments: tuple[Any, ...] = ()
    on_device: tuple[Any, ...] = ()
    rows: int = 2**17  # that the function sums over; a generous guess where that is unknown
    dtype: DTypeLike = np.float64

    @cached_property
    def automatic(self) -> np.ndarray | None:
        """The gradient by autodiff, unless JAX cannot trace the function."""
        theta = self.point.theta.astype(self.dtype)
        try:
            return np.asarray(autodiff(self.layout, self.function, theta, *self.on_device))
        except Exception:  # a real fault shows when it is called plainly
            return None

    def _call(self, function: Callback, theta: np.ndarray) -> Any:
        theta = np.array(theta, self.dtype)
        try:
            return value_at(self.layout, function, theta, *self.arguments)
        except (AttributeError, jax.errors.TracerArrayConversionError):  # it needs JAX arrays
            return value_at(self.layout, function, jax.device_put(theta), *self.on_device)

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
            values = batched_values(self.layout, self.function, thetas, self.on_device, self.rows)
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
    def unit(self) -> float:
        """The size of the terms that the function adds up."""
        return abs(self.value)

    def round_off(self, step: float) -> tuple[float, float]:
        """Bounds on the error of a computed gradient and of a difference; NaN if a value is."""
        rng, point, unit = np.random.default_rng(0), self.point, self.unit
        offsets, direction = rng.uniform(0, 16, 16), rng.normal(size=len(point.theta))
        # On one side only, so that a kink at the point is not taken for noise.
        nearby = self.values(np.outer(offsets, step * direction / np.linalg.norm(direction)))
        if not np.isfinite(nearby.sum() + unit):
            return np.nan, np.nan
        # Large terms that cancel, as in a logit, leave their round-off behind.
        size = abs(nearby[0]) + unit * (1 + np.linalg.norm(point.theta * point.scale))
        # A function written carelessly is noisier than that: measure its scatter about a cubic.
        rise = nearby - nearby[0]
        cubic = np.polyfit(offsets, rise, 3)
        scatter = np.abs(rise - np.polyval(cubic, offsets)).max()
        summing = unit * 10 * np.sqrt(self.rows)
        # Even where the function is zero, rounding its argument moves a gradient by the curvature.
        bending = 2 * abs(cubic[1]) / step**2 * np.linalg.norm(point.theta * point.scale)
        of_gradient = 16 * EPS * (size + summing + bending)
        return of_gradient, (8 * EPS * size + 4 * scatter) / step + unit * step**2

    def differences(self, directions: np.ndarray, step: float) -> Slopes:
        """With the doubt that a second step, twice as long, casts on them."""
        moves = np.concatenate([directions * step * times for times in (1, -1, 2, -2)])
        ahead, behind, far_ahead, far_behind = np.split(self.values(moves) - self.value, 4)
        slope, far_slope = (ahead - behind) / (2 * step), (far_ahead - far_behind) / (4 * step)
        # Curvature cancels from this, which leaves the jump in slope at a kink.
        jump = (4 * (ahead + behind) - (far_ahead + far_behind)) / (2 * step)
        return Slopes(slope, np.nan_to_num(2 * abs(slope - far_slope) + abs(jump), nan=np.inf))

    def slopes(self, directions: np.ndarray, step: float, noise: float) -> Slopes:
        """Along each direction, with shorter steps where it curves sharply or a kink is near."""
        slope, doubt = self.differences(directions, step)
        is_settled = doubt <= 8 * noise + _SETTLED * abs(slope)  # the doubt adds up five values
        doubt = np.where(is_settled, 0, doubt) + noise
        first_doubt = doubt.copy()
        for share in _SHORTER_STEPS:
            if len(again := np.flatnonzero(~is_settled & (doubt > noise / share))):
                closer, left = self.differences(directions[again], step * share)
                better = left + noise / share < doubt[again] / 2
                slope[again[better]] = closer[better]
                doubt[again[better]] = left[better] + noise / share
        is_kink = ~is_settled & (doubt == first_doubt) & ~(doubt <= _UNSETTLED * abs(slope))
        return Slopes(slope, np.where(is_kink, np.inf, doubt))

    def coordinate_slopes(self, step: float, noise: float) -> Slopes:
        return self.slopes(np.eye(len(self.point.theta)), step, noise)
