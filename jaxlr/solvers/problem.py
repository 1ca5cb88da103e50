"""One lane's problem, as every solver sees it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlr.kernels.columns import Columns
from jaxlr.kernels.objective import sigmoid
from jaxlr.kernels.passes import loss_and_gradient_sums
from jaxlr.kernels.rows import Rows

_STATIC = {"static": True}


def soft_threshold(values: Array, amount: Array) -> Array:
    return values - jnp.clip(values, -amount, amount)


def least_subgradient(point: Array, gradient: Array, lasso: Array | None) -> Array:
    """The optimality condition: this is zero at the optimum, with or without an L1 penalty."""
    if lasso is None:
        return gradient
    at_zero = soft_threshold(gradient, lasso)
    return jnp.where(point == 0, at_zero, gradient + lasso * jnp.sign(point))


class Evaluated(NamedTuple):
    """A point, with its loss and the gradient of that loss's smooth part."""

    point: Array
    loss: Array  # infinite until it is known
    gradient: Array

    @classmethod
    def pending(cls, point: Array) -> "Evaluated":
        return cls(point, jnp.asarray(jnp.inf, point.dtype), jnp.zeros_like(point))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """The objective on conditioned rows. A `point` is packed parameters in those rows' units.

    `l1` is None where there is no such penalty, so that no code is compiled for it.
    """

    rows: Rows
    columns: Columns
    l2: Array
    l1: Array | None = None
    validation: Rows | None = None
    standardize: bool = field(default=False, metadata=_STATIC)
    fit_intercept: bool = field(default=True, metadata=_STATIC)

    @property
    def scale(self) -> Array:
        """What turns a point's coefficients into the ones that are penalised."""
        if not self.standardize:
            return self.rows.gain
        variance = self.columns.variance
        return jnp.where(variance > 0, jnp.sqrt(variance), self.rows.gain)

    @property
    def free(self) -> Array:
        """Which entries of a point may move. The intercept does a constant column's work."""
        spread = self.columns.variance if self.fit_intercept else self.columns.mean_square
        return jnp.append(spread != 0, self.fit_intercept)

    @property
    def ridge(self) -> Array:
        """The L2 penalty's curvature along each entry of a point."""
        root = jnp.sqrt(self.l2 / self.columns.total) * self.scale
        return jnp.append(jnp.minimum(root**2, jnp.finfo(root.dtype).max ** 0.75), 0)

    @property
    def lasso(self) -> Array | None:
        """The L1 penalty's slope along each entry of a point."""
        return None if self.l1 is None else jnp.append(self.l1 / self.columns.total * self.scale, 0)

    @property
    def unpenalised(self) -> Array:
        return self.l2 == 0 if self.l1 is None else (self.l2 == 0) & (self.l1 == 0)

    @property
    def has_one_class(self) -> Array:
        """Then the intercept, which no penalty holds, has no finite optimum."""
        lone = (self.columns.positives == 0) | (self.columns.negatives == 0)
        return lone & self.fit_intercept

    def at_intercept(self, intercept: Array) -> Evaluated:
        """With every coefficient zero all rows share one p, so the survey's sums replace a pass."""
        total, positives, negatives, mean, _, mean_times_y = self.columns
        losses = positives * jnp.logaddexp(0, -intercept) + negatives * jnp.logaddexp(0, intercept)
        gradient = sigmoid(intercept) * jnp.append(mean, 1)
        gradient -= jnp.append(mean_times_y, positives / total)
        point = jnp.append(jnp.zeros_like(mean), intercept)
        return self.penalised(Evaluated(point, losses / total, gradient))

    @property
    def without_columns(self) -> Evaluated:
        """The best point whose coefficients are all zero."""
        prior = jnp.log(self.columns.positives / self.columns.negatives)
        return self.at_intercept(prior if self.fit_intercept else jnp.zeros_like(prior))

    def slope(self, point: Array, gradient: Array, step: Array) -> Array:
        """What `step` adds to the objective if the smooth part keeps this gradient."""
        change = jnp.sum(gradient * step)
        if self.lasso is None:
            return change
        # |point + step| - |point|, without cancellation where the sign holds.
        same_sign = point * (point + step) > 0
        growth = jnp.where(same_sign, jnp.sign(point) * step, abs(point + step) - abs(point))
        return change + jnp.sum(self.lasso * growth)

    def penalty(self, point: Array) -> Array:
        value = jnp.sum(self.ridge * point * point) / 2
        return value if self.lasso is None else value + jnp.sum(self.lasso * abs(point))

    def penalised(self, plain: Evaluated) -> Evaluated:
        """From the mean log loss to the objective."""
        point, loss, gradient = plain
        return Evaluated(point, loss + self.penalty(point), gradient + self.ridge * point)

    def evaluate(self, point: Array) -> Evaluated:
        summed, slopes = loss_and_gradient_sums(self.rows, point)
        total = self.columns.total
        return self.penalised(Evaluated(point, summed / total, slopes / total))
