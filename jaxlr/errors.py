"""What jaxlr raises and warns with."""

import inspect
import warnings


class InputError(ValueError):
    """The user's data or settings cannot be used. The message gives the cause and a remedy."""


class JaxlrWarning(UserWarning):
    """The result stands, but the user should know something about it."""


class ConvergenceWarning(JaxlrWarning):
    """A fit ended away from the optimum, or no optimum exists."""


def warn(message: str, category: type[Warning] = JaxlrWarning) -> None:
    """Warn at the caller's own line, however deep within jaxlr the cause was found."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in ("jaxlr", "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
