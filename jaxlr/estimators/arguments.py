"""scikit-learn's arguments: what each may be, and what it means to jaxlr."""

from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer_names

from jaxlr.errors import InputError, warn
from jaxlr.fitting.grid import as_values, paired
from jaxlr.solvers.quasi_newton import QuasiNewton

_DEFAULT_MAX_ITER = 100
_STEPS_PER_ITERATION = 10  # our tolerance is far finer, and unscaled columns need the steps
_MOST_STEPS = 10_000  # the history has an entry for each, and people give max_iter=10**9
_RATIO_OF_PENALTY = {"l2": 0.0, "l1": 1.0}


class _Rule(NamedTuple):
    wanted: str
    accepts: Callable[[object], bool]


def _is_number(value: object, low: float, high: float) -> bool:
    return isinstance(value, Real) and low <= float(value) <= high


def _one_of(*choices: str | None) -> _Rule:
    wanted = f"one of {', '.join(map(repr, choices))}"
    return _Rule(wanted, lambda value: isinstance(value, str | None) and value in choices)


_FLAG = _Rule("True or False", lambda value: isinstance(value, bool | np.bool_))
_SIZE = _Rule("a finite number, zero or more", lambda v: _is_number(v, 0, np.finfo(float).max))
# Lists of penalties and `cv` are checked where they are used. `n_jobs` and the like are not used.
_RULES = {
    "C": _Rule("a number above zero", lambda v: _is_number(v, 0, np.inf) and v != 0),
    "alpha": _SIZE,
    "l1_ratio": _Rule("a number from 0 to 1", lambda v: v is None or _is_number(v, 0, 1)),
    "penalty": _one_of("l1", "l2", "elasticnet", None),
    "tol": _SIZE,
    "max_iter": _Rule(
        "a whole number, zero or more", lambda v: isinstance(v, Integral) and int(v) >= 0
    ),
    "class_weight": _Rule(
        "a dict, 'balanced' or None",
        lambda v: isinstance(v, Mapping) or _one_of("balanced", None).accepts(v),
    ),
    "solver": _one_of(
        *("auto", "lbfgs", "liblinear", "sag", "saga"),
        *("newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky"),
    ),
    "scoring": _Rule(
        "a function, None or one of sklearn.metrics.get_scorer_names()",
        lambda v: callable(v) or _one_of(*get_scorer_names(), None).accepts(v),
    ),
    **dict.fromkeys(("fit_intercept", "warm_start", "refit", "use_legacy_attributes"), _FLAG),
}


def is_unset(value: object) -> bool:
    """scikit-learn's marks for a default that is about to change, or to go."""
    return isinstance(value, str) and value in ("warn", "deprecated")


def check_arguments(estimator: BaseEstimator) -> None:
    """Refuse an argument that is out of its range. Each version has only some of them."""
    for name, rule in _RULES.items():
        value = getattr(estimator, name, "deprecated")
        if not (is_unset(value) or rule.accepts(value)):
            raise InputError(
                f"The {name!r} parameter of {type(estimator).__name__} must be {rule.wanted}; "
                f"got {value!r}."
            )
    if estimator.solver == "liblinear" and estimator.fit_intercept:
        warn(
            "liblinear penalises the intercept and jaxlr does not, so this answer differs "
            "from liblinear's, and intercept_scaling has no effect. Leave solver out."
        )


def inverse(values: ArrayLike) -> np.ndarray:
    """Between C and alpha, which replaces it in scikit-learn 1.10."""
    with np.errstate(divide="ignore"):
        return 1 / np.asarray(values, np.float64)


def uses_alpha(estimator: BaseEstimator, c_name: str, alpha_name: str, default: int) -> bool:
    """Whether the penalty's strength is to be read from alpha, and not from C."""
    if is_unset(getattr(estimator, c_name, "deprecated")):
        return True
    if not np.array_equal(getattr(estimator, alpha_name, default), default):
        raise InputError(f"{c_name} is the inverse of {alpha_name}. Give only one of them.")
    return False


def l1_ratios(estimator: BaseEstimator, given: ArrayLike | None) -> np.ndarray:
    """Where scikit-learn still has `penalty`, it overrules the ratios."""
    penalty = getattr(estimator, "penalty", "deprecated")
    if given is None and penalty == "elasticnet":
        raise InputError('penalty="elasticnet" needs an l1_ratio between 0 and 1.')
    ratios = as_values("l1_ratios", 0 if given is None else given)
    if ratios.max() > 1:
        raise InputError(f"l1_ratios must be between 0 and 1; got {given!r}.")
    if penalty not in _RATIO_OF_PENALTY:
        return ratios
    if ratios.any() and (ratios != _RATIO_OF_PENALTY[penalty]).any():
        message = f"penalty={penalty!r} overrules the l1 ratio {given!r}. Leave penalty out."
        warn(message)
    return np.full_like(ratios, _RATIO_OF_PENALTY[penalty])


def penalties(C: float | np.ndarray, l1_ratio: np.ndarray) -> dict[str, np.ndarray]:
    return paired({"l1": l1_ratio / C, "l2": (1 - l1_ratio) / C})


def quasi_newton(tol: float, max_iter: int, dtype: np.dtype) -> QuasiNewton:
    """scikit-learn's `tol` bounds a gradient, and ours a relative gap in the objective."""
    # The default, 1e-4, must mean the optimum to rounding, and 0.1 a visibly rough fit.
    gap = max(min(float(tol), 1.0) ** 3 / 100, QuasiNewton().tolerance(dtype))
    if max_iter < _DEFAULT_MAX_ITER:  # a deliberate cut
        return QuasiNewton(gap, max(int(max_iter), 1))
    return QuasiNewton(gap, min(_STEPS_PER_ITERATION * int(max_iter), _MOST_STEPS))
