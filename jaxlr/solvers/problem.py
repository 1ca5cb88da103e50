"""The penalised objective of each lane, as every solver sees it."""

from typing import Any, NamedTuple

import numpy as np

from jaxlr.kernels import sums
from jaxlr.kernels.arrays import Array, PerLane, Points, append, inner, namespace
from jaxlr.kernels.rows import Moments, Rows


def soft_threshold(values: Array, amount: Array) -> Array:
    xp = namespace(values)
    return values - xp.minimum(xp.maximum(values, -amount), amount)


def least_subgradient(point: Points, gradient: Points, lasso: Points | None) -> Points:
    """The optimality condition: this is zero at the optimum, with or without an L1 penalty."""
    if lasso is None:
        return gradient
    xp = namespace(point)
    at_zero = (point == 0).astype(point.dtype)
    return soft_threshold(gradient + lasso * xp.sign(point), lasso * at_zero)


class Evaluated(NamedTuple):
    """Points, with their losses and the gradients of the losses' smooth part."""

    point: Points
    loss: PerLane
    gradient: Points


class ColumnRules(NamedTuple):
    """Where columns are not all penalised alike. Each is (..., columns), in the input's units."""

    unit: Array = None  # what is penalised in place of a standard deviation; zero for none
    least_l2: Array = None  # on that unit, whenever there is any penalty

    @classmethod
    def stacked(cls, each: list["ColumnRules"], places: list[Array], width: int) -> "ColumnRules":
        """A row for each of these, whose columns stand at `places` among `width`."""
        fields = {}
        for name, neutral in _NEUTRAL.items():
            given = [getattr(rules, name) for rules in each]
            if any(values is not None for values in given):
                fields[name] = np.full((len(each), width), neutral)
                for row, columns, values in zip(fields[name], places, given, strict=True):
                    row[columns] = neutral if values is None else values
        return cls(**fields)


NO_RULES = ColumnRules()
_NEUTRAL = {"unit": 0.0, "least_l2": 0.0}


class Problem(NamedTuple):
    """Points are in the conditioned units of `rows`, and losses are means."""

    rows: Rows
    sets: PerLane  # the row set that each lane trains on
    moments: Moments
    total: PerLane  # the weight of those rows
    scale: Points  # turns a point into standardised coefficients, if those are asked for
    unit: Points  # turns a point into the coefficients that are penalised
    l2: PerLane  # over `total`
    least_ridge: Points | None
    ridge: Points  # the L2 penalty's curvature along each entry
    lasso: Points | None  # the L1 penalty's slope along each entry; None if no lane has one
    free: Points  # whether each entry may move
    mean: Points  # what the intercept takes off each column; its own entry is zero
    spread: Points  # each column's mean square about that
    unpenalised: PerLane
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
        scale, unpenalised = unit, l2 == 0 if l1 is None else (l2 == 0) & (l1 == 0)
        if rules.unit is not None and standardize:
            unit = xp.where(rules.unit > 0, rules.unit * gain, unit)
        # Capped, so that its products with a point stay finite.
        root, cap = xp.sqrt(l2 / total)[..., None] * unit, xp.finfo(l2.dtype).max ** 0.75
        ridge, least_ridge = xp.minimum(root**2, cap), None
        if rules.unit is not None:
            least_ridge = (
                rules.least_l2 * (rules.unit * gain) ** 2 * (~unpenalised / total)[..., None]
            )
            ridge = xp.maximum(ridge, least_ridge)
            if standardize:  # so that a strong penalty does not make descent overshoot
                scale = xp.where(rules.unit > 0, xp.sqrt(scale**2 + ridge), scale)
        lasso = None if l1 is None else append((l1 / total)[..., None] * unit, 0)
        spread = variance if fit_intercept else moments.mean_square[..., :-1]
        return cls(
            rows=rows,
            sets=sets,
            moments=moments,
            total=total,
            scale=append(scale, 1),
            unit=append(unit, 1),
            l2=l2 / total,
            least_ridge=None if least_ridge is None else append(least_ridge, 0),
            ridge=append(ridge, 0),
            lasso=lasso,
            free=append(spread != 0, fit_intercept),  # the intercept does a constant's work
            mean=append(moments.mean[..., :-1] * float(fit_intercept), 0),
            spread=append(spread, 1),
            unpenalised=unpenalised,
            has_one_class=((moments.positives == 0) | (moments.negatives == 0)) & fit_intercept,
            fit_intercept=fit_intercept,
        )

    @property
    def base_rate(self) -> Evaluated:
        """At the best points whose coefficients are all zero.

        All rows share one probability there, so the survey's sums take the place of a pass.
        """
        xp, moments = namespace(self.total), self.moments
        shares = xp.stack([moments.positives, moments.negatives]) / moments.total
        predicted = xp.where(self.has_one_class | (not self.fit_intercept), 0.5, shares)
        logs = xp.log(predicted)
        gradient = predicted[0][..., None] * moments.mean - moments.mean_times_y
        point = append(xp.zeros_like(self.ridge[..., :-1]), logs[0] - logs[1])
        # The penalty is zero here, unless it is no number.
        return Evaluated(point, self.penalty(point) - (shares * logs).sum(axis=0), gradient)

    def sampled(self, stride: Any) -> "Problem":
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
        return value if self.lasso is None else value + inner(self.lasso, abs(point))

    def penalised(self, point: Points, loss_sum: PerLane, gradient_sum: Points) -> Evaluated:
        """From the sums of a pass to the objective."""
        gradient = gradient_sum / self.total[..., None] + self.ridge * point
        loss = loss_sum / self.total + self.penalty(point)
        return Evaluated(point, loss, gradient)

    def evaluate(self, point: Points) -> Evaluated:
        return self.penalised(point, *self.rows.total(sums.loss_and_gradient, self.sets, point))
