"""Advice that names a setting, as one sentence each, for Python and for the command line.

A message lists every remedy for its cause, in Python's words. `untaken` then drops those that a
fit has taken already, and `with_flags` rewords the rest for the command line.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jaxlr.model import Model

_PYTHON_ASIDE = re.compile(r" \((\S+=\S+|ColumnOptions\(.+?\)) in Python\)")


@dataclass(frozen=True)
class Remedy:
    python: str
    flags: str  # empty if no flag does it
    is_open: Callable[["Model"], bool] = lambda model: True  # not yet taken, and possible

    def __str__(self) -> str:
        return self.python


def _is_penalised(model: "Model") -> bool:
    return bool(model.settings["l1"] or model.settings["l2"])


def _is_plain(model: "Model") -> bool:
    return not (_is_penalised(model) or model.settings["firth"])


def _descends(model: "Model") -> bool:
    return "learning_rate" in model.settings["solver"]


def _has_threshold_rule(model: "Model") -> bool:
    rules = "costs", "top_share", "min_recall", "min_precision"
    return any(model.settings.get("job", {}).get(rule) for rule in rules)


FINITE_FIT = Remedy(
    "For a finite fit, give firth=True, or a penalty such as l2=1.",
    "For a finite fit, give --firth, or a penalty such as --l2 1.",
    _is_plain,
)
PENALTY = Remedy("Try a penalty, such as l2=1.", "Try a penalty, such as --l2 1.", _is_plain)
STRONGER_PENALTY = Remedy("Try a larger l2.", "Try a larger --l2.", _is_penalised)
NO_PENALTY = Remedy(
    "For p-values, fit with l2=0 and l1=0.", "For p-values, train with --l2 0 and no L1 penalty."
)
BOOTSTRAP = Remedy(
    "For intervals, fit with bootstrap=200.",
    "For intervals, give --bootstrap 200.",
    lambda model: not (model.bootstrap or model.settings["firth"]),
)
DEFAULT_SOLVER = Remedy(
    "To reach the optimum, give solver=QuasiNewton().",
    "To reach the optimum, leave out the settings of descent.",
    _descends,
)
SMALLER_TOLERANCE = Remedy(
    "Give the solver a smaller tol.", "", lambda model: "tol" in model.settings["solver"]
)
DOUBLE_PRECISION = Remedy(
    'For more precision, give dtype="float64".',
    "For more precision, give --dtype float64.",
    lambda model: model.settings["dtype"] != "float64",
)
STANDARDISE = Remedy(
    "Give standardize=True.",
    "Leave out --no-standardize.",
    lambda model: not model.settings["standardize"],
)
LOWER_RATE = Remedy("Try a lower learning_rate.", "Try a lower --learning-rate.")
HIGHER_RATE = Remedy("Try a higher learning_rate.", "Try a higher --learning-rate.")
LONGER = Remedy(
    "Train for longer, with epochs or steps.", "Train for longer, with --epochs or --steps."
)
LARGER_BATCHES = Remedy(
    "Try a larger batch_size.",
    "Try a larger --batch-size.",
    lambda model: bool(model.settings["solver"].get("batch_size")),
)
THRESHOLD_RULE = Remedy(
    "Choose the threshold by costs or top_share.",
    "Choose the threshold with --costs or --top-share.",
    lambda model: not _has_threshold_rule(model),
)
MORE_PENALTY = f"{PENALTY} {STRONGER_PENALTY}"  # at most one of them is open
_REMEDIES = [value for value in globals().values() if isinstance(value, Remedy)]


def untaken(message: str, model: "Model") -> str:
    """The message without the remedies that this model has taken, or cannot take."""
    for remedy in _REMEDIES:
        if not remedy.is_open(model):
            message = message.replace(f" {remedy}", "")
    return message


def with_flags(message: str) -> str:
    """The message as the command line gives it."""
    for remedy in _REMEDIES:
        message = message.replace(f" {remedy}", f" {remedy.flags}".rstrip())
    return _PYTHON_ASIDE.sub("", message)
