"""What jaxlr raises and warns with."""


class InputError(ValueError):
    """The user's data or settings cannot be used. The message gives the cause and a remedy."""


class JaxlrWarning(UserWarning):
    """The result stands, but the user should know something about it."""


class ConvergenceWarning(JaxlrWarning):
    """A fit ended away from the optimum, or no optimum exists."""
