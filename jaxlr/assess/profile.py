"""Profile-likelihood intervals for Firth's fit, whose likelihood is far from a parabola."""

import math
from dataclasses import replace

import numpy as np

from jaxlr.assess.inference import Inference
from jaxlr.solvers.firth import LocalModel, PenalisedLikelihood
from jaxlr.solvers.problem import Problem
from jaxlr.system.progress import Progress
from jaxlr.tables.sampling import Z_95
from jaxlr.type_aliases import PerColumn

# Each coefficient takes about twenty Hessians. Up to this much work, that is seconds in all.
_MOST_WORK = 3e9  # rows x coefficients^2 x (coefficients + 30)
_ROUGH = 1e-4  # the tolerance of the inner fits, whose cost is then good to its square
_MOST_ROUNDS = 50  # of the search for one end; enough even if each only halves the bracket
_BEYOND_DOUBT = 10  # standard errors from zero: no p-value this small needs a refit


class _Profile:
    """The best fits with one coefficient, `axis` @ place, held at other values."""

    def __init__(self, likelihood: PenalisedLikelihood, best: LocalModel, axis: np.ndarray) -> None:
        self.likelihood, self.best, self.axis = likelihood, best, axis
        self.others = np.linalg.svd(axis[None])[2][1:].T

    def _along(self, here: LocalModel) -> np.ndarray:
        """The move that adds 1 to the coefficient, with the others following it."""
        move = np.linalg.solve(here.curvature, self.axis)
        return move / (move @ self.axis)

    def at(self, value: float, near: LocalModel) -> tuple[LocalModel, float]:
        """The fit, and the root of its likelihood-ratio statistic."""
        start = near.place + (value - near.place @ self.axis) * self._along(near)
        try:
            here = self.likelihood.minimise(start, Progress(), self.others, _ROUGH)[0]
        except np.linalg.LinAlgError:  # so far out that every row is saturated
            return near, math.inf
        excess = here.cost - self.best.cost
        return here, math.sqrt(2 * max(excess, 0)) if math.isfinite(excess) else math.inf

    def end(self, guess: float) -> float:
        """Where that root reaches 1.96, by Newton's method within a bracket.

        `guess` and the result are signed distances from the estimate.
        """
        estimate, side = self.best.place @ self.axis, math.copysign(1, guess)
        near, inside, outside, distance = self.best, 0.0, math.inf, abs(guess)
        for _ in range(_MOST_ROUNDS):
            here, root = self.at(estimate + side * distance, near)
            if root < Z_95:
                near, inside = here, distance
            else:
                outside = distance
            slope = side * here.slope @ self._along(here) if root < math.inf else 0
            step = (Z_95 - root) * root / slope if slope > 0 else math.inf
            if abs(step) < _ROUGH * distance:
                return side * (distance + step)
            highest = min(outside, 3 * distance)
            distance = (
                distance + step if inside < distance + step < highest else (inside + highest) / 2
            )
        return side * distance


def profiled(wald: Inference, problem: Problem, point: PerColumn) -> Inference:
    """`wald` with profile intervals and likelihood-ratio p-values, unless the job is too large."""
    count = len(wald.standard_errors)
    if problem.rows.count * count**2 * (count + 30) > _MOST_WORK:
        return wald
    likelihood, units = PenalisedLikelihood(problem), problem.rows.units
    best = likelihood.model_at(np.linalg.lstsq(likelihood.basis, point)[0])
    coef_axes, intercept_axis = units.to_params(likelihood.basis.T)
    axes = [*coef_axes.T[: count - problem.fit_intercept], intercept_axis][:count]
    estimates = zip(axes, np.array(wald.standard_errors), np.array(wald.z), strict=True)
    lower, upper, p_values = list(wald.lower), list(wald.upper), list(wald.p_values)
    for j, (axis, error, z) in enumerate(estimates):
        profile = _Profile(likelihood, best, np.asarray(axis))
        lower[j] = float(z * error + profile.end(-Z_95 * error))
        upper[j] = float(z * error + profile.end(Z_95 * error))
        if abs(z) < _BEYOND_DOUBT and (root := profile.at(0, best)[1]) < math.inf:
            p_values[j] = math.erfc(root / math.sqrt(2))
    return replace(wald, lower=lower, upper=upper, p_values=p_values, method="profile")
