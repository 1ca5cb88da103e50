"""What a logistic gradient is checked on: a problem, and the points to probe."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxlr.assess.metrics import probabilities
from jaxlr.errors import InputError
from jaxlr.gradcheck.differences import Point
from jaxlr.kernels.units import Params

_MAX_SEEDED_LOGIT = 4.0  # beyond this a textbook log(1 - p) starts to lose digits


class Example(NamedTuple):
    """The arguments of a loss or a gradient."""

    params: Params
    X: np.ndarray
    y: np.ndarray
    l2: float
    sample_weight: np.ndarray | None

    @property
    def total_weight(self) -> float:
        return len(self.y) if self.sample_weight is None else float(self.sample_weight.sum())

    @property
    def has_unequal_weights(self) -> bool:
        return self.sample_weight is not None and bool(np.ptp(self.sample_weight))


def split_params(theta: np.ndarray) -> Params:
    """Unlike `unpack`, this gives a NumPy vector's intercept as a scalar, as callbacks expect."""
    return Params(theta[:-1], theta[-1])


def as_numbers(name: str, given: ArrayLike) -> np.ndarray:
    try:
        if np.iscomplexobj(given) or np.ma.is_masked(given):
            raise TypeError("it has complex or masked values")
        values = np.asarray(given, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Give {name} as numbers: {error}.") from None
    if not np.isfinite(np.vdot(values, values)):
        raise InputError(
            f"{name} holds NaN, infinity or values too large to square. Fill or drop those values."
        )
    # A view is a new array to JAX. For one that the caller's own jitted function has captured,
    # it would use the float32 copy that it made then.
    return values.view()


def checked_problem(
    params: Params, X: ArrayLike, y: ArrayLike, l2: float, sample_weight: ArrayLike | None
) -> Example:
    """The caller's arguments in float64, or an InputError."""
    if not isinstance(params, tuple | list) or len(params) != 2:
        raise InputError(f"params is a {type(params).__name__}. Give Params(coef, intercept).")
    named = {"coef": params[0], "intercept": params[1], "X": X, "y": y, "l2": l2}
    coef, intercept, X, y, penalty = (as_numbers(*each) for each in named.items())
    weights = (
        np.ones(y.shape) if sample_weight is None else as_numbers("sample_weight", sample_weight)
    )
    if X.ndim != 2 or not X.size or not y.shape == weights.shape == X.shape[:1]:
        raise InputError(
            f"X, y and sample_weight have shapes {X.shape}, {y.shape} and {weights.shape}. "
            "Give X as (rows, columns), and one label and weight per row."
        )
    if coef.shape != X.shape[1:] or intercept.size != 1:
        raise InputError(
            f"coef and intercept have shapes {coef.shape} and {intercept.shape}. "
            f"Give one coefficient for each of the {X.shape[1]} columns, and one intercept."
        )
    if not np.isin(y, (0, 1)).all():
        raise InputError("y must hold only 0 and 1. Pass `y == positive_label`.")
    if weights.min() < 0 or not weights.any():
        raise InputError("sample_weight is negative or all zero. Give weights of 0 or more.")
    if penalty.ndim or penalty < 0:
        raise InputError(f"l2 is {l2}. Give one penalty, of 0 or more.")
    params = split_params(np.append(coef, intercept))
    return Example(params, X, y, float(penalty), None if sample_weight is None else weights)


def probe_points(problem: Example, seed: int) -> list[Point]:
    """The given point, a seeded one for the data term, and one for the penalty if there is any."""
    X, total = problem.X, problem.total_weight
    mean_squares = np.einsum("ij,ij->j", X, X) / len(X)
    rng = np.random.default_rng(seed)

    def scale_at(l2: float) -> np.ndarray:
        scale = np.sqrt(np.append(mean_squares + l2 / total, 1))
        return np.where(scale > 0, scale, 1)

    def seeded(name: str, l2: float) -> Point:
        scale = scale_at(l2)
        # No coordinate is near zero, where a penalty's gradient vanishes.
        theta = rng.uniform(0.5, 1, len(scale)) * rng.choice([-1, 1], len(scale)) / scale
        largest_logit = np.abs(X @ theta[:-1] + theta[-1]).max()
        theta *= _MAX_SEEDED_LOGIT / max(largest_logit, _MAX_SEEDED_LOGIT + 1)
        return Point(name, theta, scale, l2)

    given = Point("given", np.append(*problem.params), scale_at(problem.l2), problem.l2)
    points = [given, seeded("seeded", 0.0)]
    if problem.l2:
        # On many rows or large columns, the caller's own penalty is lost in round-off.
        points.append(seeded("strong l2", max(problem.l2, total * max(1, mean_squares.max()))))
    return points


def builtin_problems(seed: int = 0) -> dict[str, Example]:
    """Small problems, by name, that between them reach every term and the awkward ranges."""
    rng = np.random.default_rng(seed)
    X, theta, weights = rng.normal(size=(200, 5)), rng.normal(size=6), rng.uniform(0, 3, 200)
    y = (rng.random(200) < probabilities(X @ theta[:-1] + theta[-1])).astype(float)
    units = np.array([1e-6, 1e-3, 1, 1e3, 1e6, 1])
    return {
        "plain": Example(split_params(theta), X, y, 0.0, None),
        "penalised and weighted": Example(split_params(theta), X, y, 2.0, weights),
        "zero parameters": Example(split_params(0 * theta), X, y, 2.0, weights),
        "mixed units": Example(split_params(theta / units), X * units[:-1], y, 2.0, weights),
        "saturated logits": Example(split_params(theta * 300), X, y, 0.0, weights),
    }
