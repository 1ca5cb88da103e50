"""The penalised objective of each lane, as every solver sees it."""

from typing import NamedTuple

import numpy as np

from jaxlr.kernels import sums
from jaxlr.kernels.arrays import Array, PerLane, Points, append, inner, namespace
from jaxlr.kernels.rows import Moments, Rows
from jaxlr.solvers.rules import NO_RULES, ColumnRules, onto_bounds


def soft_threshold(values: Array, amount: Array) -> Array:
    xp = namespace(values)
    return values - xp.minimum(xp.maximum(values, -amount), amount)


class Evaluated(NamedTuple):
    """Points, with their losses and the gradients of the losses' smooth part."""

    point: Points
    loss: PerLane
    gradient: Points


class Bounds(NamedTuple):
    lower: Points
    upper: Points


def _penalties(
    unit: Points, gain: Points, l2: PerLane, l1: PerLane | None, rules: ColumnRules, total: PerLane
) -> tuple[Points, Points | None, Points | None]:
    """For each column: the ridge, the least ridge that the rules allow, and the lasso."""
    xp, factor = namespace(l2), 1 if rules.factor is None else rules.factor
    # Capped, so that its products with a point stay finite.
    root, cap = xp.sqrt(l2 / total)[..., None] * unit, xp.finfo(l2.dtype).max ** 0.75
    ridge, least = xp.minimum(root**2 * factor, cap), None
    if rules.unit is not None and rules.least_l2 is not None:
        is_penalised = (l2 if l1 is None else l2 + l1)[..., None] * factor > 0
        least = rules.least_l2 * (rules.unit * gain) ** 2 * is_penalised / total[..., None]
        ridge = xp.maximum(ridge, least)
    return ridge, least, None if l1 is None else (l1 / total)[..., None] * unit * factor


class Problem(NamedTuple):
    """Points are in the conditioned units of `rows`, and losses are means."""

    rows: Rows
    sets: PerLane  # the row set that each lane trains on
    moments: Moments
    total: PerLane  # the weight of those rows
    scale: Points  # turns a point into standardised coefficients, if those are asked for
    unit: Points  # turns a point into the coefficients that are penalised
    factor: Points | None  # on the penalties
    l2: PerLane  # over `total`
    least_ridge: Points | None
    ridge: Points  # the L2 penalty's curvature along each entry
    lasso: Points | None  # the L1 penalty's slope along each entry; None if no lane has one
    bounds: Bounds | None
    free: Points  # whether each entry may move
    unrestrained: Points | None  # whether nothing holds it, where entries differ in that
    mean: Points  # what the intercept takes off each column; its own entry is zero
    spread: Points  # each column's mean square about that
    unpenalised: PerLane  # in some entry at least, so that there may be no optimum
    has_one_class: PerLane  # so that the intercept, which no penalty holds, has no optimum
    fit_intercept: bool

    @classmethod
    def of(
        cls,
        rows: Rows,
        sets: PerLane,
        moments: Moments,
        l2: PerLane,
        l1: PerLane | None,
        standardize: bool,
        fit_intercept: bool,
        rules: ColumnRules = NO_RULES,
    ) -> "Problem":
        xp, variance, total = namespace(l2), moments.variance[..., :-1], moments.total
        unit = gain = xp.broadcast_to(rows.units.gain, variance.shape)
        if standardize:
            unit = xp.where(variance > 0, xp.sqrt(variance), gain)
        scale, bounds, unrestrained = unit, None, None
        if rules.unit is not None and standardize:
            unit = xp.where(rules.unit > 0, rules.unit * gain, unit)
        ridge, least_ridge, lasso = _penalties(unit, gain, l2, l1, rules, total)
        if rules.unit is not None and standardize:  # lest a strong penalty make descent overshoot
            scale = xp.where(rules.unit > 0, xp.sqrt(scale**2 + ridge), scale)
        spread = variance if fit_intercept else moments.mean_square[..., :-1]
        unpenalised = l2 == 0 if l1 is None else (l2 == 0) & (l1 == 0)
        if rules.lower is not None and rules.upper is not None:
            bounds = Bounds(append(rules.lower / gain, -xp.inf), append(rules.upper / gain, xp.inf))
        if rules.factor is not None or bounds is not None:
            unrestrained = (spread != 0) & (ridge == 0) & (True if lasso is None else lasso == 0)
            if rules.lower is not None and rules.upper is not None:
                unrestrained &= xp.isinf(rules.upper - rules.lower)
            unpenalised, unrestrained = (
                unrestrained.any(axis=-1),
                append(unrestrained, fit_intercept),
            )
        return cls(
            rows=rows,
            sets=sets,
            moments=moments,
            total=total,
            scale=append(scale, 1),
            unit=append(unit, 1),
            factor=None if rules.factor is None else append(rules.factor, 1),
            l2=l2 / total,
            least_ridge=None if least_ridge is None else append(least_ridge, 0),
            ridge=append(ridge, 0),
            lasso=None if lasso is None else append(lasso, 0),
            bounds=bounds,
            unrestrained=unrestrained,
            free=append(spread != 0, fit_intercept),  # the intercept does a constant's work
            mean=append(moments.mean[..., :-1] * float(fit_intercept), 0),
            spread=append(spread, 1),
            unpenalised=unpenalised,
            has_one_class=((moments.positives == 0) | (moments.negatives == 0)) & fit_intercept,
            fit_intercept=fit_intercept,
        )

    @property
    def size(self) -> int:
        """The entries of a point: one for each column, and the intercept."""
        return self.free.shape[-1]

    @property
    def is_smooth(self) -> bool:
        """Whether no coefficient has a place at which it stops: zero under L1, or a bound."""
        return self.lasso is None and self.bounds is None

    @property
    def zero_is_plain(self) -> bool:
        """Whether the point zero is allowed, and gives every row the probability one half."""
        return self.bounds is None and self.rows.mean_offset is None

    def feasible(self, point: Points, step: Points | None = None) -> Points:
        """`point` + `step` within the bounds, and exactly on any that the step aimed at."""
        xp, end = namespace(point), point if step is None else point + step
        if self.bounds is None:
            return end
        slack = 0 if step is None else 2 * np.finfo(end.dtype).eps * (xp.abs(point) + xp.abs(step))
        return onto_bounds(end, *self.bounds, slack)

    def as_start(self, point: Points) -> Points:
        return self.feasible(namespace(point).where(self.free, point, 0))

    def steepest(self, point: Points, gradient: Points) -> Points:
        """The optimality condition: the least subgradient, which is zero at the optimum."""
        xp, slope = namespace(point), gradient
        if self.lasso is not None:
            at_zero = (point == 0).astype(point.dtype)
            slope = soft_threshold(gradient + self.lasso * xp.sign(point), self.lasso * at_zero)
        if self.bounds is not None:
            is_held = xp.where(slope > 0, point <= self.bounds.lower, point >= self.bounds.upper)
            slope = xp.where(is_held, 0, slope)
        return slope

    def receding(self, direction: Points) -> Points:
        """The part of a direction that can be followed for ever at no penalty."""
        if self.unrestrained is None:
            return direction
        xp, is_open = namespace(direction), self.unrestrained
        if self.bounds is not None:
            is_open = is_open & xp.isinf(
                xp.where(direction > 0, self.bounds.upper, self.bounds.lower)
            )
        return xp.where(is_open, direction, 0)

    @property
    def base_rate(self) -> Evaluated:
        """At the best points whose coefficients are all zero, or as near to those as may be.

        All rows share one probability there, so the column moments take the place of a pass.
        """
        xp, moments = namespace(self.total), self.moments
        shares = xp.stack([moments.positives, moments.negatives]) / moments.total
        predicted = xp.where(self.has_one_class | (not self.fit_intercept), 0.5, shares)
        logs, offset = xp.log(predicted), self.rows.mean_offset
        intercept = logs[0] - logs[1] - (0 if offset is None else offset * self.fit_intercept)
        point = append(xp.zeros_like(self.ridge[..., :-1]), intercept)
        if self.bounds is not None:
            point = self.feasible(point)
            return self.evaluate(append(point[..., :-1], intercept - inner(point, self.mean)))
        if offset is not None:
            return self.evaluate(point)
        gradient = predicted[0][..., None] * moments.mean - moments.mean_times_y
        # The penalty is zero here, unless it is no number.
        return Evaluated(point, self.penalty(point) - (shares * logs).sum(axis=0), gradient)

    def sampled(self, stride: Array | int) -> "Problem":
        """The same objective, estimated from one row in every `stride`."""
        share = namespace(self.total).asarray(stride, self.total.dtype)
        return self._replace(rows=self.rows.sample(stride), total=self.total / share)

    def slope(self, point: Points, gradient: Points, step: Points) -> PerLane:
        """What `step` adds to the objective if the smooth part keeps this gradient."""
        if self.lasso is None:
            return inner(gradient, step)
        # |point + step| - |point|, without cancellation where the sign holds.
        xp = namespace(point)
        side, end = xp.sign(point), point + step
        return inner(gradient, step) + inner(self.lasso, side * step + (abs(end) - side * end))

    def penalty(self, point: Points) -> PerLane:
        value = inner(self.ridge * point, point) / 2
        if self.lasso is None:
            return value
        return value + inner(self.lasso, namespace(point).abs(point))

    def penalised(self, point: Points, loss_sum: PerLane, gradient_sum: Points) -> Evaluated:
        """From the sums of a pass to the objective."""
        gradient = gradient_sum / self.total[..., None] + self.ridge * point
        loss = loss_sum / self.total + self.penalty(point)
        return Evaluated(point, loss, gradient)

    def evaluate(self, point: Points) -> Evaluated:
        return self.penalised(point, *self.rows.total(sums.loss_and_gradient, self.sets, point))
