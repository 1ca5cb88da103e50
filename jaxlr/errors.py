"""What jaxlr raises and warns with."""

import inspect
import warnings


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
