"""The objective in the coordinates that a descent moves in.

The path of a descent, unlike the optimum, depends on the units of the columns. So its points are
for the columns that the user asked for, raw or standardised, while `Problem` and its passes work
on conditioned columns. This module converts between the two.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxlr.kernels import sums
from jaxlr.kernels.arrays import append, inner
from jaxlr.kernels.blocks import PlainBlock, weighted
from jaxlr.kernels.traced_rows import TracedRows, gather
from jaxlr.kernels.units import Params, pack, unpack
from jaxlr.solvers.problem import Problem, soft_threshold
from jaxlr.type_aliases import Array


class ValidationSet(NamedTuple):
    rows: TracedRows
    row_set: Array | int


class PassSums(NamedTuple):
    """The sums over rows at one point, before any penalty."""

    loss: Array
    gradient: Array
    validation_loss: Array | None  # a mean already


class Measured(NamedTuple):
    """A point, and the objective there on all rows."""

    point: Array
    loss: Array
    gradient: Array  # for the conditioned columns
    validation_loss: Array | None


class BatchRows(NamedTuple):
    """The fields of a `PlainBlock` that have an entry for each row, for a loop to slice."""

    X: Array
    sign: Array
    weight: Array
    softness: Array | None
    offset: Array | None


@dataclass(frozen=True)
class LossSurface:
    problem: Problem
    standardize: bool
    validation: ValidationSet | None

    @property
    def rows(self) -> TracedRows:
        assert isinstance(self.problem.rows, TracedRows)
        return self.problem.rows

    @property
    def _origin(self) -> Array:
        """The conditioned values at which the descent's columns are zero."""
        if self.standardize and self.problem.fit_intercept:
            return self.problem.mean
        return append(-self.rows.units.centre * self.rows.units.gain, 0)

    @property
    def _is_free(self) -> Array:
        """A raw constant column moves like any other; a standardised one is all zeros."""
        return append(self.problem.free[:-1] | (not self.standardize), self.problem.fit_intercept)

    @property
    def _rescaled(self) -> Problem:
        """The problem with its L1 penalty and its bounds in the descent's coordinates."""
        scale = self.problem.scale
        lasso = None if self.problem.lasso is None else self.problem.lasso / scale
        bounds = jax.tree.map(lambda bound: bound * scale, self.problem.bounds)
        return self.problem._replace(lasso=lasso, bounds=bounds)

    def to_conditioned(self, point: Array) -> Array:
        point = point / self.problem.scale
        return append(point[:-1], point[-1] - inner(point, self._origin))

    def from_conditioned(self, point: Array) -> Array:
        """The nearest point that is within the bounds."""
        shifted = append(point[:-1], point[-1] + inner(point, self._origin))
        return self._rescaled.feasible(shifted * self.problem.scale)

    def measure(self, point: Array, totals: PassSums | None = None) -> Measured:
        """One pass over all rows, unless their `totals` are known."""
        conditioned = self.to_conditioned(point)
        if totals is None:
            loss, gradient = self.rows.total(sums.loss_and_gradient, self.problem.sets, conditioned)
            totals = PassSums(loss, gradient, self._validation_loss(conditioned))
        penalised = self.problem.penalised(conditioned, totals.loss, totals.gradient)
        return Measured(point, penalised.loss, penalised.gradient, totals.validation_loss)

    def totals_at_zero(self) -> PassSums | None:
        """Without an offset every probability is one half there, so no pass is needed."""
        if not self.problem.zero_is_plain:
            return None
        zero, total = self.problem._replace(fit_intercept=False).base_rate, self.problem.total
        validation_loss = None if self.validation is None else zero.loss
        return PassSums(zero.loss * total, zero.gradient * total, validation_loss)

    def _validation_loss(self, conditioned: Array) -> Array | None:
        if self.validation is None:
            return None
        loss, weight = self.validation.rows.total(sums.loss, self.validation.row_set, conditioned)
        return loss / weight

    def gradient(self, at: Measured) -> Array:
        """In the descent's coordinates."""
        gradient = (at.gradient - at.gradient[-1] * self._origin) / self.problem.scale
        return jnp.where(self._is_free, gradient, 0)

    def gradient_norm(self, point: Array, gradient: Array) -> Array:
        """It is zero at the optimum, even under an L1 penalty or on a bound."""
        return jnp.linalg.norm(self._rescaled.steepest(point, gradient))

    def certain_gain(self, at: Measured) -> Array:
        """How far the loss is sure to fall if the best single coefficient is moved."""
        problem, centred = self.problem, at.gradient - at.gradient[-1] * self.problem.mean
        slope = self._rescaled._replace(lasso=problem.lasso).steepest(at.point, centred)
        most_curvature = problem.spread / 4 + problem.ridge  # since p (1 - p) is at most 1/4
        return jnp.where(problem.free, slope**2 / (2 * most_curvature), 0).max()

    def proximal(self, params: Params, rate: ArrayLike) -> Params:
        """Apply the L1 penalty and the bounds, which the gradient leaves out."""
        coef, lasso, bounds = params.coef, self._rescaled.lasso, self._rescaled.bounds
        if lasso is not None:
            coef = soft_threshold(coef, jnp.asarray(rate, coef.dtype) * lasso[:-1])
        if bounds is not None:
            coef = coef.clip(bounds.lower[:-1], bounds.upper[:-1])
        return params._replace(coef=coef)

    def take(self, index: Array, stands_for: Array) -> BatchRows:
        """The rows at `index` in the descent's columns. Each `stands_for` so many of all rows."""
        problem, rows = self.problem, self.rows
        block, X = rows.take(index, problem.sets), gather(rows.X, index).astype(rows.dtype)
        if self.standardize:
            gain = jnp.where(self._is_free[:-1], rows.units.gain / problem.scale[:-1], 0)
            X = (X - rows.units.centre - self._origin[:-1] / rows.units.gain) * gain
        weight = weighted(block, stands_for / problem.total)
        return BatchRows(X, block.sign, weight, block.softness, block.offset)

    def on_batch(self, batch: BatchRows, params: Params) -> tuple[Array, Params]:
        """The objective and its gradient, as one batch estimates them."""
        problem, block = self.problem, PlainBlock(**batch._asdict())
        loss, summed = self.rows.across_devices(sums.loss_and_gradient(block, pack(params)))
        decay, (coef, intercept) = (problem.ridge / problem.scale**2)[:-1], unpack(summed)
        gradient = Params(coef + decay * params.coef, intercept * float(problem.fit_intercept))
        return loss + problem.penalty(pack(params) / problem.scale), gradient
