"""What jaxlr raises and warns with, and the checks that many settings share."""

import inspect
import warnings
from math import isfinite
from numbers import Integral, Real


class InputError(ValueError):
    """The user's data or settings cannot be used. The message gives the cause and a remedy."""


class JaxlrWarning(UserWarning):
    """The result stands, but the user should know something about it."""


class ConvergenceWarning(JaxlrWarning):
    """A fit ended away from the optimum, or no optimum exists."""


def call_depth() -> int:
    """How deep within jaxlr the caller is: 1 if the user's own code called it."""
    frame, count = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in ("jaxlr", "contextlib"):
        frame, count = frame.f_back, count + 1
    return count - 1


def warn(message: str, category: type[Warning] = JaxlrWarning) -> None:
    """Warn at the caller's own line, however deep within jaxlr the cause was found."""
    warnings.warn(message, category, stacklevel=call_depth() + 1)


def check_number(name: str, value: object) -> None:
    """Arrays pass, since they may be traced; a solver reports a bad one as a status."""
    if value is None or (hasattr(value, "shape") and not isinstance(value, Real)):
        return
    if not (isinstance(value, Real) and isfinite(value) and float(value) > 0):
        raise InputError(f"{name} must be a positive number; got {value!r}.")


def check_count(name: str, value: object, most: int = 2**30) -> None:
    if value is not None and not (isinstance(value, Integral) and 1 <= int(value) <= most):
        raise InputError(f"{name} must be a whole number from 1 to {most:,}; got {value!r}.")
